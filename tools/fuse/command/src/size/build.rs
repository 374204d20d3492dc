//! Builds with one technique, and has the plugin leave a note on each function.

use super::arguments::Arguments;
use super::binary::Binary;
use crate::wrapper::{ADDED_FLAGS, extend_compilation};
use anyhow::{Context, Result, ensure};
use cere_console::log::Progress;
use cere_dumps_format::plan::BuildPlan;
use cere_fuse::{FLAG, Technique, note};
use cere_pipeline::application::build::build_with;
use cere_pipeline::project::Project;
use cere_pipeline::system::shell;
use cere_pipeline::toolchain::Driver;
use cere_pipeline::wrapper::Compilation;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The name under which the command logs.
pub const LOG_NAME: &str = "Size";
/// These are in the paths of the programs with which `configure` and CMake try the compiler.
const TRIAL_MARKS: [&str; 4] = ["/conftest", "/CMakeScratch/", "/CMakeTmp/", "/CompilerId"];

/// The programs or objects of one build, by their names.
pub type Build = BTreeMap<String, Binary>;

struct Builder<'a> {
    project: &'a Project,
    technique: Technique,
    /// The flags that every compilation and link gets.
    flags: Vec<String>,
    /// The value of [`note::WANTED`].
    wanted_notes: &'static str,
}

/// Compiles the files that `arguments` name, or else builds the configured application.
pub fn build(arguments: &Arguments, project: &Project, technique: Technique) -> Result<Build> {
    let mut flags = arguments.flags.clone();
    flags.push(format!("{FLAG}={}", technique.name()));
    let wanted_notes = if arguments.graphs { note::WITH_GRAPHS } else { "sizes" };
    let builder = Builder { project, technique, flags, wanted_notes };
    if arguments.files.is_empty() { builder.build_application() } else { builder.compile_files(&arguments.files) }
}

impl Builder<'_> {
    fn compile_files(&self, files: &[PathBuf]) -> Result<Build> {
        let _progress = Progress::start(LOG_NAME, format_args!("Compiling with {FLAG}={}", self.technique.name()));
        let scratch = self.project.store.scratch()?;
        let mut build = Build::new();
        for file in files {
            build.insert(file.display().to_string(), self.compile_file(file, scratch.path())?);
        }
        Ok(build)
    }

    fn compile_file(&self, file: &Path, scratch: &Path) -> Result<Binary> {
        let name = file.display();
        ensure!(file.is_file(), "{name} is no file");
        let object = scratch.join("object.o");
        let mut words = vec!["-Oz".into()];
        words.extend(self.flags.iter().map(Into::into));
        words.extend([file.into(), "-c".into(), "-o".into(), object.clone().into()]);
        let mut compilation = Compilation::new(Driver::C, words);
        let call = compilation.call();
        ensure!(call.compiles(), "{name} is no source file in C, C++, Fortran or LLVM's IR");
        if call.has_fortran() {
            compilation.arguments.extend(["-module-dir".into(), scratch.into()]);
        }
        compilation.set_variable(note::WANTED, self.wanted_notes);
        extend_compilation(&mut compilation)?;

        let log = self.project.store.log("size");
        let status = shell::logged(&mut compilation.into_command()?, &log)?;
        ensure!(
            status.success(),
            "{name} did not compile; give the flags that it needs after `--`. {}",
            shell::tail(&log)
        );
        let advice = "leave out a flag such as -S or -m32. -flto needs a link: for that, configure the application";
        Binary::read(&object, self.technique)?.with_context(|| format!("{name} did not become x86-64 code: {advice}"))
    }

    fn build_application(&self) -> Result<Build> {
        let flags = self.flags.join("\n");
        let variables = [(ADDED_FLAGS, flags.as_ref()), (note::WANTED, self.wanted_notes.as_ref())];
        let title = format!("Building with {FLAG}={}", self.technique.name());
        let outcome = build_with(self.project, &BuildPlan::Survey, &title, &variables)?;

        let mut build = Build::new();
        for path in outcome.products.unchanged().filter(|path| !is_compiler_trial(path)) {
            if let Some(binary) = Binary::read(path, self.technique)? {
                let name = path.strip_prefix(&self.project.build_folder).unwrap_or(path);
                build.insert(name.display().to_string(), binary);
            }
        }
        // Objects would only repeat the code of what is linked from them.
        if build.values().any(|binary| binary.is_linked) {
            build.retain(|_, binary| binary.is_linked);
        }
        ensure!(
            !build.is_empty(),
            "the build left no code from cerec, cerec++ or ceref. Name them as its compilers, and give a --clean-cmd \
             that removes what is already built. {}",
            shell::tail(&self.project.store.log("build"))
        );
        Ok(build)
    }
}

fn is_compiler_trial(path: &Path) -> bool {
    TRIAL_MARKS.iter().any(|mark| path.to_string_lossy().contains(mark))
}
