//! `cere count`: builds the configured application with counters, runs it once, and sums its processes.

use super::{BUILD_OPTIONS, Usage, take_options};
use crate::cli::{self, Cli, Limit};
use crate::commands::counting::Countable;
use crate::commands::report::keep;
use anyhow::{Result, bail, ensure};
use cere_count::abi::UNITS_SECTION;
use cere_count::numbers::Style;
use cere_count::options::{Disabled, Features, Options, is_option};
use cere_count::report::Report;
use cere_count::tally::Tally;
use cere_count::{TALLY_EXTENSION, TALLY_FOLDER, text};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::BuildPlan;
use cere_pipeline::config::Config;
use cere_pipeline::log::{self, Progress};
use cere_pipeline::project::{Project, files_ending_in, working_folder};
use cere_pipeline::steps::build::{self, grounds::Grounds};
use cere_pipeline::wrapper::arguments::Call;
use cere_pipeline::{files, shell, table, wrapper};
use clap::{Args, Parser};
use serde::Serialize;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const MODULE: &str = "Count";
/// In the build's tally folder: the sources that were compiled, and the objects that were linked without counters.
const COMPILED: &str = "compiled";
const UNCOUNTED: &str = "uncounted";

#[derive(Args)]
pub struct Count {
    /// Count this region on its codelet, without building or running the application again
    #[arg(long)]
    region: Option<String>,
    #[command(flatten)]
    limit: Limit,
    /// Byfl's options, such as -bf-by-func and -bf-unique-bytes. BF_OPTS adds to them
    #[arg(value_name = "-bf-OPTION", allow_hyphen_values = true)]
    options: Vec<OsString>,
}

#[derive(Serialize)]
struct Counted {
    processes: usize,
    unreported_processes: usize,
    #[serde(flatten)]
    report: Report,
}

#[derive(Serialize)]
struct OfRegion {
    region: String,
    invocations: u64,
    /// False when the region calls code of the application that its IR does not hold.
    complete: bool,
    #[serde(flatten)]
    report: Report,
}

/// For the wrappers, during the build.
pub fn note(call: &Call) -> Result<()> {
    let Some(folder) = std::env::var_os(TALLY_FOLDER).map(PathBuf::from) else { return Ok(()) };
    let lacks_counters = |path: &&Path| {
        let is_object = call.links() && path.extension().is_some_and(|extension| extension == "o" || extension == "a");
        is_object
            && std::fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, UNITS_SECTION.as_bytes()).is_none())
    };
    wrapper::append(&folder.join(COMPILED), call.sources().filter(|_| call.compiles()))?;
    wrapper::append(&folder.join(UNCOUNTED), call.linker_inputs().filter(lacks_counters).map(Path::as_os_str))
}

/// Also returns a warning about what was linked without counters.
fn build(project: &Project, options: &Options) -> Result<(Grounds, Option<String>)> {
    // The programs that the build runs report there too, and so print nothing that it does not expect.
    let (folder, words) = (project.scratch()?, options.words.join("\n"));
    let variables = [(BUILD_OPTIONS, words.as_ref()), (TALLY_FOLDER, folder.path().as_os_str())];
    let outcome = build::build_with(project, &BuildPlan::Survey, "Building with counters", &variables)?;
    ensure!(
        !files::read_paths(&folder.path().join(COMPILED)).is_empty(),
        "the build compiled nothing with cerec, cerec++ or ceref. Name them as its compilers, and give a --clean-cmd that \
         removes what is already built. {}",
        shell::tail(&project.path("logs/build.log"))
    );
    let uncounted = files::read_paths(&folder.path().join(UNCOUNTED));
    let names: Vec<_> = uncounted.iter().map(|path| path.to_string_lossy()).collect();
    let warning = format!("Not counted, since the build did not compile them with our wrappers: {}", names.join(" "));
    Ok((Grounds::before_run(project, outcome), (!names.is_empty()).then_some(warning)))
}

/// The sum, how many processes it is of, and how many ended without a report.
fn run(project: &Project, grounds: &mut Grounds) -> Result<(Tally, usize, usize)> {
    let (folder, _progress) = (project.scratch()?, Progress::start(MODULE, "Running the application"));
    let (text, log) = (&project.config.run_cmd, project.path("logs/count.log"));
    grounds.run(project, shell::script(text, &project.run_folder).env(TALLY_FOLDER, folder.path()), &log)?;
    let (reported, silent): (Vec<_>, Vec<_>) = (files_ending_in(folder.path(), TALLY_EXTENSION)?.into_iter())
        .partition(|path| path.metadata().is_ok_and(|file| file.len() > 0));
    match (reported.len(), silent.len()) {
        (0, 0) => bail!(
            "the run command `{text}` started no program that counts. Check that it runs what the build makes, and keeps \
             the variable {TALLY_FOLDER}"
        ),
        (0, _) => bail!(
            "the application ended by `_exit`, `exec` or a signal, and so reported no counts. {}",
            shell::tail(&log)
        ),
        _ => {}
    }
    let mut sum = Tally::default();
    reported.iter().try_for_each(|path| Tally::load(path).map(|tally| sum.add_process(tally)))?;
    Ok((sum, reported.len(), silent.len()))
}

fn render(report: &Report) -> String {
    let mut bytes = Vec::new();
    text::write(report, "", &Style::of_user(), &mut bytes).expect("a vector takes any bytes");
    String::from_utf8_lossy(&bytes).trim_end().into()
}

fn count_region(region: &str, limit: &Limit, options: &Options, json: bool) -> Result<()> {
    let Features { types, inst_mix, vectors, by_func, .. } = options.features;
    ensure!(
        options.features == Features { types, inst_mix, vectors, by_func, ..Features::default() },
        Usage("--region takes only the options whose counts add up over invocations: -bf-types, -bf-inst-mix, -bf-vectors \
               and -bf-by-func".into())
    );
    let (mut steps, region, _) = crate::commands::open_traced(region)?;
    let countable = Countable::of(&mut steps, region, limit.max_dump_bytes)?;
    let (mut tally, complete) = countable.in_ir(options)?;
    tally.warnings.extend(countable.caveat());
    tally.warnings.iter().for_each(|warning| log::warn(MODULE, warning));
    let (name, invocations) = (countable.subject.region.clone(), countable.invocations());
    let counted = OfRegion { region: name, invocations, complete, report: Report::of(tally) };
    table::print_result(json, &counted, |one| render(&one.report))?;
    if options.selects_all() { keep::region_counts(&steps, region, &counted, complete) } else { Ok(()) }
}

pub fn count(given: Count) -> Result<()> {
    let (options, _) = take_options(given.options)?;
    // After the first of those options clap takes every word for one, so it reads the line again without them.
    let Cli { command, json, rank } =
        Cli::parse_from(std::env::args_os().filter(|word| !is_option(word.as_encoded_bytes())));
    rank.into_iter().for_each(|rank| _ = cere_pipeline::steps::rank::NAMED.set(rank));
    let cli::Command::Counters(super::Command::Count(Count { region, limit, options: others })) = command else {
        unreachable!("the name of the command is no -bf- option")
    };
    if let Some(word) = others.first() {
        bail!(Usage(format!("unexpected argument '{}': see `cere count --help`", word.display())));
    }
    ensure!(
        !options.only_static && options.disabled == Disabled::Nothing,
        Usage("-bf-static and -bf-disable leave nothing to count in a run: give them to bf-clang".into())
    );
    if let Some(region) = region {
        return count_region(&region, &limit, &options, json);
    }
    let folder = working_folder()?;
    let config = Config::load(&folder)?;
    let project = Project::open(folder, config)?;
    let (mut grounds, uncounted) = build(&project, &options)?;
    let (mut tally, processes, unreported_processes) = run(&project, &mut grounds)?;

    tally.warnings.extend(uncounted);
    tally.warnings.extend((unreported_processes > 0).then(|| {
        format!("Not counted: the processes that ended by `_exit`, `exec` or a signal, {unreported_processes} in all.")
    }));
    tally.warnings.iter().for_each(|warning| log::warn(MODULE, warning));
    let counted = Counted { processes, unreported_processes, report: Report::of(tally) };
    table::print_result(json, &counted, |counted| render(&counted.report))?;
    if options.selects_all() { keep::application_counts(&project, grounds, &counted) } else { Ok(()) }
}
