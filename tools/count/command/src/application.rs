//! `cere count` for the whole application: builds it with counters, runs it once, and sums its processes.

use crate::byfl_options::BUILD_OPTIONS;
use crate::printing::{self, LOG_NAME};
use anyhow::{Result, bail, ensure};
use cere_console::log::Progress;
use cere_console::table;
use cere_count::abi::UNITS_SECTION;
use cere_count::options::Options;
use cere_count::report::Report;
use cere_count::tally::Tally;
use cere_count::{TALLY_EXTENSION, TALLY_FOLDER};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::BuildPlan;
use cere_pipeline::application::build::build_with;
use cere_pipeline::application::fingerprint::InputFingerprint;
use cere_pipeline::project::Project;
use cere_pipeline::steps::report_figures;
use cere_pipeline::system::{files, shell};
use cere_pipeline::wrapper::{self, arguments::Call};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// During the build, the wrappers list the sources that they compile in this file of the tally folder.
const COMPILED_LIST: &str = "compiled";
/// In this file they list the objects and archives that were linked without counters.
const UNCOUNTED_LIST: &str = "uncounted";

/// The command's JSON.
#[derive(Serialize)]
struct ApplicationCounts {
    processes: usize,
    unreported_processes: usize,
    #[serde(flatten)]
    report: Report,
}

pub fn count(options: &Options, json: bool) -> Result<()> {
    let project = Project::open_configured()?;
    let Built { mut fingerprint, uncounted_objects } = build(&project, options)?;
    let Sum { mut tally, processes, unreported_processes } = run(&project, &mut fingerprint)?;

    if !uncounted_objects.is_empty() {
        let names: Vec<_> = uncounted_objects.iter().map(|path| path.to_string_lossy()).collect();
        let names = names.join(" ");
        tally.warnings.insert(format!("Not counted, since the build did not compile them with our wrappers: {names}"));
    }
    if unreported_processes > 0 {
        tally.warnings.insert(format!(
            "Not counted: the processes that ended by `_exit`, `exec` or a signal, {unreported_processes} in all."
        ));
    }
    let counts = ApplicationCounts { processes, unreported_processes, report: printing::warn_and_report(tally) };
    table::print_result(json, &counts, |counts| printing::report_text(&counts.report))?;
    // `cere report` would take the counts of some functions for those of the whole application.
    if options.selects_all() {
        report_figures::application_counts(&project, fingerprint, &counts)?;
    }
    Ok(())
}

struct Built {
    fingerprint: InputFingerprint,
    uncounted_objects: Vec<PathBuf>,
}

fn build(project: &Project, options: &Options) -> Result<Built> {
    // Programs that the build itself runs report to this folder too, and so print nothing that the build does not expect.
    let folder = project.store.scratch()?;
    let words = options.words.join("\n");
    let variables = [(BUILD_OPTIONS, words.as_ref()), (TALLY_FOLDER, folder.path().as_os_str())];
    let outcome = build_with(project, &BuildPlan::Survey, "Building with counters", &variables)?;
    ensure!(
        !files::read_paths(&folder.path().join(COMPILED_LIST)).is_empty(),
        "the build compiled nothing with cerec, cerec++ or ceref. Name them as its compilers, and give a --clean-cmd that \
         removes what is already built. {}",
        shell::tail(&project.store.log("build"))
    );
    Ok(Built {
        uncounted_objects: files::read_paths(&folder.path().join(UNCOUNTED_LIST)),
        fingerprint: InputFingerprint::before_run(project, outcome),
    })
}

/// The wrappers call this during the build, to tell [`build`] what they have compiled and linked.
pub fn note_call(call: &Call) -> Result<()> {
    let Some(folder) = std::env::var_os(TALLY_FOLDER).map(PathBuf::from) else { return Ok(()) };
    if call.compiles() {
        wrapper::append(&folder.join(COMPILED_LIST), call.sources())?;
    }
    if call.links() {
        let uncounted = call.linker_inputs().filter(|path| is_object_without_counters(path));
        wrapper::append(&folder.join(UNCOUNTED_LIST), uncounted.map(Path::as_os_str))?;
    }
    Ok(())
}

fn is_object_without_counters(path: &Path) -> bool {
    let is_object = path.extension().is_some_and(|extension| extension == "o" || extension == "a");
    is_object && std::fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, UNITS_SECTION.as_bytes()).is_none())
}

/// The counts of all the application's processes.
struct Sum {
    tally: Tally,
    processes: usize,
    /// These ended without a report, and are not in the tally.
    unreported_processes: usize,
}

fn run(project: &Project, fingerprint: &mut InputFingerprint) -> Result<Sum> {
    let folder = project.store.scratch()?;
    let _progress = Progress::start(LOG_NAME, "Running the application");
    let log = project.store.log("count");
    fingerprint.run(project, project.run_command().env(TALLY_FOLDER, folder.path()), &log)?;

    // A process creates its file when it starts, and fills it when it ends.
    let (reported, unreported): (Vec<_>, Vec<_>) = files::files_ending_in(folder.path(), TALLY_EXTENSION)?
        .into_iter()
        .partition(|path| path.metadata().is_ok_and(|file| file.len() > 0));
    if reported.is_empty() && unreported.is_empty() {
        bail!(
            "the run command `{}` started no program that counts. Check that it runs what the build makes, and keeps the \
             variable {TALLY_FOLDER}",
            project.config.run_cmd
        );
    }
    ensure!(
        !reported.is_empty(),
        "the application ended by `_exit`, `exec` or a signal, and so reported no counts. It must call `exit` or return \
         from `main`. {}",
        shell::tail(&log)
    );
    let mut tally = Tally::default();
    for path in &reported {
        tally.add_process(Tally::load(path)?);
    }
    Ok(Sum { tally, processes: reported.len(), unreported_processes: unreported.len() })
}
