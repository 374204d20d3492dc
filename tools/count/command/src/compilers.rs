//! `bf-clang` and its kin. Each is the wrapper `cerec`, with the plugin counting and the runtime linked in.

use crate::{application, byfl_options, embedded, printing};
use anyhow::{Context, Result};
use cere_count::PLUGIN_OPTIONS;
use cere_count::options::{Disabled, Options};
use cere_dumps_format::plan::TYPED_SOURCES;
use cere_pipeline::payloads;
use cere_pipeline::toolchain::Driver;
use cere_pipeline::wrapper::arguments::Call;
use cere_pipeline::wrapper::{self, Compilation, Extension};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Becomes the compiler, and so returns only with an error.
pub fn compile(driver: Driver, arguments: Vec<OsString>, extensions: &[Extension]) -> Result<()> {
    let (options, mut arguments) = byfl_options::take(expand_response_files_if_needed(arguments))?;
    // That is Byfl's name for the runtime, which we add ourselves.
    arguments.retain(|word| word != "-lbyfl");
    let mut compilation = Compilation::new(driver, arguments);
    let call = compilation.call();
    let counts = options.disabled == Disabled::Nothing && call.compiles();
    if counts {
        prepare_for_counters(&mut compilation, &call, &options)?;
    }
    if options.disabled != Disabled::Everything {
        add_header_and_runtime(&mut compilation, &call)?;
    }
    if byfl_options::is_in_counting_build() {
        application::note_call(&call)?;
    }
    compilation.extend(extensions)?;
    if counts {
        // The counters go in last, so they count what the extensions' plugins have made of the code.
        compilation.load_plugin(&embedded::PLUGIN)?;
    }

    let command = compilation.into_command()?;
    if options.verbose {
        printing::show_command(&command);
    }
    match wrapper::exec(command)? {}
}

/// A response file is passed on as it is, unless it holds `-bf-` options, which the compiler would refuse.
fn expand_response_files_if_needed(arguments: Vec<OsString>) -> Vec<OsString> {
    let expanded = Call::parse(&arguments).words_without(&[]);
    let count_options = |words: &[OsString]| words.iter().filter(|word| byfl_options::is_option(word)).count();
    if count_options(&expanded) == count_options(&arguments) { arguments } else { expanded }
}

fn prepare_for_counters(compilation: &mut Compilation, call: &Call, options: &Options) -> Result<()> {
    compilation.leave_out_main_plugin();
    compilation.set_variable(PLUGIN_OPTIONS, options.words.join("\n"));
    compilation.set_variable(TYPED_SOURCES, call.sources().collect::<Vec<_>>().join(OsStr::new("\n")));

    let features = options.features;
    // In a build that `cere` has started, the plan adds line tables itself.
    let reports_places =
        features.by_func || features.strides || features.blocks_per_line.is_some() || options.only_static;
    if features.data_structs {
        // Only the whole debug information has the names of variables. flang lets no later `-g` raise a lower level.
        compilation.arguments.retain(|word| !["-g0", "-g1", "-gline-tables-only"].iter().any(|low| word == low));
        compilation.add_flags(["-g"]);
    } else if reports_places && !call.has_line_tables && !wrapper::is_in_planned_build() {
        compilation.add_flags(["-gline-tables-only"]);
    }
    // With link-time optimisation, half of the optimising would come after the counting.
    if call.words_without(&[]).iter().any(|word| word.as_encoded_bytes().starts_with(b"-flto")) {
        compilation.add_flags(["-fno-lto"]);
    }
    Ok(())
}

fn add_header_and_runtime(compilation: &mut Compilation, call: &Call) -> Result<()> {
    if compilation.driver != Driver::Fortran && !call.has_fortran() {
        let folder = embedded::HEADER.unpack()?.with_file_name("");
        // A call that only links would warn that the folder is unused.
        compilation.add_flags(["--start-no-unused-arguments", "-idirafter"]);
        compilation.add_flags([folder]);
        compilation.add_flags(["--end-no-unused-arguments"]);
    }
    // A partial link leaves the runtime to the final one.
    if call.links() && !call.has_flag("-r") {
        let runtime = embedded::RUNTIME.unpack()?;
        compilation.add_flags([OsString::from_iter(["-Wl,".as_ref(), runtime.as_os_str()])]);
        // Libraries that are loaded later must find this copy of the runtime.
        compilation.add_flags(["-Wl,--export-dynamic-symbol=__cere_count_runtime_2"]);
    }
    Ok(())
}

/// For a `name` such as `bf-mpicc`: becomes MPI's own `mpicc`, and has that call our wrapper as its compiler.
pub fn compile_through_mpi(name: &str, driver: Driver, arguments: Vec<OsString>) -> Result<()> {
    let (options, _) = byfl_options::take(arguments.clone())?;
    let (our_wrapper, languages): (&str, &[&str]) = match driver {
        Driver::C => ("bf-clang", &["CC"]),
        Driver::Cxx => ("bf-clang++", &["CXX"]),
        Driver::Fortran => ("bf-flang", &["FC", "F77", "F90"]),
    };
    let our_wrapper = payloads::wrappers_folder()?.join(our_wrapper);
    let program = name.trim_start_matches("bf-");
    let mut command = Command::new(program);
    command.args(arguments);
    for library in ["OMPI", "MPICH", "I_MPI"] {
        for language in languages {
            command.env(format!("{library}_{language}"), &our_wrapper);
        }
    }
    if options.verbose {
        printing::show_command(&command);
    }
    Err(command.exec()).with_context(|| format!("cannot run {program}: put an MPI library's compilers on PATH"))
}
