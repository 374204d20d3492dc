//! `cere size`: builds the application, or some files, with each technique of branch fusion, and compares the code.

mod binary;
mod plot;
mod report;

use anyhow::{Context, Result, ensure};
use binary::Binary;
use cere_dumps_format::plan::BuildPlan;
use cere_fuse::{FLAG, Technique, note};
use cere_pipeline::config::Config;
use cere_pipeline::log::{self, Progress};
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::steps::build;
use cere_pipeline::toolchain::Driver;
use cere_pipeline::wrapper::arguments::Call;
use cere_pipeline::wrapper::fusion::ADDED_FLAGS;
use cere_pipeline::{shell, table, wrapper};
use clap::Args;
use report::Report;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const MODULE: &str = "Size";
/// In the paths of the programs by which `configure` and CMake try the compiler.
const TRIALS: [&str; 4] = ["/conftest", "/CMakeScratch/", "/CMakeTmp/", "/CompilerId"];

#[derive(Args)]
pub struct Size {
    /// Source files, each compiled alone with -Oz [default: the configured application, with its own flags]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to compare with a build without fusion
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "cfm,seme,hybrid")]
    technique: Vec<Technique>,
    /// Also write the control-flow graphs of each function that changes, before and after
    #[arg(long)]
    graphs: bool,
    /// Where to write the tables and plots [default: .cere/size]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Flags to add to every compilation and link, such as -Oz
    #[arg(value_name = "FLAG", last = true)]
    flags: Vec<String>,
}

/// Each program of one build, by its name.
type Build = BTreeMap<String, Binary>;

impl Size {
    fn flags(&self, technique: Technique) -> impl Iterator<Item = String> {
        self.flags.iter().cloned().chain([format!("{FLAG}={}", technique.name())])
    }

    fn notes(&self) -> &'static str {
        if self.graphs { note::WITH_GRAPHS } else { "sizes" }
    }

    fn compile_files(&self, project: &Project, technique: Technique) -> Result<Build> {
        let _progress = Progress::start(MODULE, format_args!("Compiling with {FLAG}={}", technique.name()));
        let (scratch, log) = (project.scratch()?, project.path("logs/size.log"));
        let compile = |file: &PathBuf| {
            let (name, object) = (file.display().to_string(), scratch.path().join("object.o"));
            let mut words: Vec<OsString> =
                ["-Oz".into()].into_iter().chain(self.flags(technique).map(Into::into)).collect();
            words.extend([file.into(), "-c".into(), "-o".into(), object.clone().into()]);
            let call = Call::parse(&words);
            ensure!(file.is_file(), "{name} is no file");
            ensure!(call.compiles(), "{name} is no source file in C, C++, Fortran or LLVM's IR");
            if call.has_fortran() {
                words.extend(["-module-dir".into(), scratch.path().into()]);
            }
            let status = shell::logged(wrapper::command(Driver::C, words)?.env(note::WANTED, self.notes()), &log)?;
            ensure!(
                status.success(),
                "{name} did not compile; give the flags that it needs after `--`. {}",
                shell::tail(&log)
            );
            let binary = Binary::read(&object, technique)?;
            let advice = "leave out a flag such as -S or -m32. -flto needs a link: for that, configure the application";
            Ok((name.clone(), binary.with_context(|| format!("{name} did not become x86-64 code: {advice}"))?))
        };
        self.files.iter().map(compile).collect()
    }

    fn build_application(&self, project: &Project, technique: Technique) -> Result<Build> {
        let (flags, what) = (self.flags(technique).collect::<Vec<_>>().join("\n"), technique.name());
        let variables = [(ADDED_FLAGS, flags.as_ref()), (note::WANTED, self.notes().as_ref())];
        let built =
            build::build_with(project, &BuildPlan::Survey, &format!("Building with {FLAG}={what}"), &variables)?;
        let mut all = Build::new();
        for path in
            built.products.unchanged().filter(|path| !TRIALS.iter().any(|mark| path.to_string_lossy().contains(mark)))
        {
            let name = path.strip_prefix(&project.build_folder).unwrap_or(path).display().to_string();
            all.extend(Binary::read(path, technique)?.map(|binary| (name, binary)));
        }
        if all.values().any(|binary| binary.is_linked) {
            all.retain(|_, binary| binary.is_linked);
        }
        ensure!(
            !all.is_empty(),
            "the build left no code from cerec, cerec++ or ceref. Name them as its compilers, and give a --clean-cmd that \
             removes what is already built. {}",
            shell::tail(&project.path("logs/build.log"))
        );
        Ok(all)
    }
}

pub fn size(options: &Size, json: bool) -> Result<()> {
    let folder = working_folder()?;
    let config =
        if options.files.is_empty() { Config::load(&folder)? } else { Config::new(String::new(), String::new()) };
    let project = Project::open(folder, config)?;
    let output = options.output.clone().unwrap_or_else(|| project.path("size"));
    std::fs::create_dir_all(&output).with_context(|| format!("cannot create {}", output.display()))?;
    report::check_folder(&output)?;

    let techniques: BTreeSet<_> = options.technique.iter().copied().chain([Technique::None]).collect();
    let build = if options.files.is_empty() { Size::build_application } else { Size::compile_files };
    let builds = techniques.into_iter().map(|technique| Ok((technique, build(options, &project, technique)?)));
    let mut report = Report::of(builds.collect::<Result<_>>()?)?;
    report.write_files(&output, options.graphs)?;
    let shown = output.strip_prefix(std::env::current_dir()?).unwrap_or(&output);
    log::info(MODULE, format_args!("The tables and plots are in {}", Path::new(".").join(shown).display()));
    table::print_result(json, &report, Report::render)
}
