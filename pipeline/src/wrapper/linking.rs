//! What the wrappers add to a link: the markers with a timing library, or the launcher of a capture.
//!
//! The markers and the launcher are small C files. They are compiled on first use, with their settings as macros, and
//! their objects are kept beside the plugin.

use super::arguments::{Call, takes_a_value};
use crate::payloads;
use crate::toolchain::Driver;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::Invocation;
use cere_dumps_format::extras::Carried;
use cere_dumps_format::marks::{ENTER, LEAVE, MARKERS, Markers};
use cere_dumps_format::plan::{MAX_REGIONS, RUN_FOLDER};
use cere_dumps_format::region::digest;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// CERE's name for its own timer.
pub const BUILT_IN_TIMER: &str = "-lcere_rdtsc";
/// The variable that names the folder in which an instrumented run leaves its counts for `cere`.
pub const TALLY_FOLDER: &str = "CERE_MARKS_FOLDER";
/// The command of `cere` that the launcher runs in the program's place.
pub const CAPTURE_COMMAND: &str = "capture-process";

/// Turns the value of `--plugin-instr` into arguments for a link. There are none for the built-in timer.
///
/// Paths become absolute, because the build may link in any folder. Folders of shared libraries also go into the
/// program's search path, so that it finds them when it runs.
pub fn library(text: &str) -> Result<Vec<OsString>> {
    let words = if Path::new(text).is_file() {
        vec![text.to_owned()]
    } else {
        shlex::split(text).with_context(|| format!("a quote is not closed in `{text}`"))?
    };
    ensure!(!words.is_empty(), "no timing library is named: give what the linker needs, such as `-L. -ltimer`");
    if words == [BUILT_IN_TIMER] {
        return Ok(Vec::new());
    }

    let mut words = words.into_iter();
    let mut arguments = Vec::<OsString>::new();
    while let Some(word) = words.next() {
        if let Some(attached) = word.strip_prefix("-L") {
            let folder = if attached.is_empty() { words.next().unwrap_or_default() } else { attached.to_owned() };
            let folder = existing_path(&folder)?;
            arguments.extend(["-L".into(), folder.clone().into()]);
            arguments.extend(run_time_search(&folder));
        } else if word.starts_with('-') {
            arguments.push((&word).into());
            if takes_a_value(&word) {
                arguments.extend(words.next().map(OsString::from));
            }
        } else {
            let file = existing_path(&word)?;
            let is_source = Call::parse(&[file.clone().into()]).compiles();
            ensure!(!is_source, "{word} is a source file: compile it with `cc -fPIC -c`, and name the object");
            if word.contains(".so")
                && let Some(folder) = file.parent()
            {
                arguments.extend(run_time_search(folder));
            }
            arguments.extend(["-Xlinker".into(), file.into()]);
        }
    }
    Ok(arguments)
}

/// Makes a path of the timing library absolute. No shell has expanded a `~` in it.
fn existing_path(path: &str) -> Result<PathBuf> {
    let path = shellexpand::tilde_with_context(path, || std::env::var("HOME").ok());
    ensure!(Path::new(&*path).exists(), "the timing library needs {path}, which does not exist");
    Ok(std::path::absolute(&*path)?)
}

fn run_time_search(folder: &Path) -> [OsString; 4] {
    ["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), folder.into()]
}

/// Makes the linker take the markers from `library`, though nothing before it has asked for them.
fn force_linking(library: &[OsString]) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = MARKERS.iter().map(|name| format!("-Wl,-u,{name}").into()).collect();
    arguments.push("-Wl,--push-state,--no-as-needed".into());
    arguments.extend_from_slice(library);
    arguments.push("-Wl,--pop-state".into());
    arguments
}

/// Returns the arguments that link the markers, and the timing library that they call, into a program.
pub fn markers(markers: &Markers) -> Result<Vec<OsString>> {
    let is_built_in = markers.library.is_empty();
    let macros = [
        ("BUILT_IN", u8::from(is_built_in).to_string()),
        ("WHOLE_RUN", u8::from(markers.whole_run).to_string()),
        ("INVOCATION", markers.invocation.to_string()),
        ("MAX_REGIONS", MAX_REGIONS.to_string()),
        ("FOLDER_VARIABLE", c_string(TALLY_FOLDER)),
    ];
    let object = cached_object(include_str!("markers.c"), &macros)?;

    // Our object comes last, so that the library's constructors have run when it is initialised.
    let mut arguments = if is_built_in { Vec::new() } else { force_linking(&markers.library) };
    arguments.extend(["-Xlinker".into(), object.into(), "-pthread".into()]);
    for name in [ENTER, LEAVE] {
        arguments.push(format!("-Wl,--export-dynamic-symbol={name}").into());
    }
    Ok(arguments)
}

/// Returns the arguments that make a program capture `invocations` of `region` whenever it is run.
pub fn launcher(region: &str, invocations: &[Invocation]) -> Result<Vec<OsString>> {
    let invocations: Vec<_> = invocations.iter().map(Invocation::to_string).collect();
    let macros = [
        ("CERE", c_string(std::env::current_exe()?)),
        ("COMMAND", c_string(CAPTURE_COMMAND)),
        ("REGION", c_string(region)),
        ("INVOCATIONS", c_string(format!("--invocation={}", invocations.join(",")))),
        ("RUN_FOLDER", c_string(RUN_FOLDER)),
    ];
    let object = cached_object(include_str!("launcher.c"), &macros)?;
    Ok(vec!["-Xlinker".into(), object.into()])
}

/// Links a timing library into one shared object in `folder`, which a codelet can load.
pub fn shared(library: &[OsString], folder: &Path) -> Result<PathBuf> {
    let path = folder.join("timing.so");
    let mut command = Command::new(Driver::C.path()?);
    command.args(["-shared", "-Wl,-Bsymbolic,-z,defs", "-o"]).arg(&path).args(force_linking(library));
    run_compiler(&mut command)
        .context("cannot link the timing library for a replay; is it there, and compiled with -fPIC?")?;
    Ok(path)
}

/// Links a timing library as [`shared`] does, and packs it for a codelet to carry.
pub fn carried(library: &[OsString], folder: &Path) -> Result<Carried> {
    let path = shared(library, folder)?;
    Ok(Carried::new(path.as_os_str().as_bytes(), &std::fs::read(&path)?)?)
}

/// Writes any bytes as a string literal of C.
fn c_string(text: impl AsRef<OsStr>) -> String {
    let escaped: String = text.as_ref().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped}\"")
}

/// Returns the object of one of our C files, and compiles it unless an earlier link has done so.
fn cached_object(source: &str, macros: &[(&str, String)]) -> Result<PathBuf> {
    let mut text: String = macros.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
    text += source;
    let object = payloads::PLUGIN.unpack()?.with_file_name(format!("{:016x}.o", digest(text.as_bytes())));
    if !object.exists() {
        // Links run in parallel, so the object appears under its name only when it is whole.
        let scratch = tempfile::tempdir_in(object.with_file_name(""))?;
        std::fs::write(scratch.path().join("cere.c"), text)?;
        let mut command = Command::new(Driver::C.path()?);
        command.args(["-O2", "-fPIC", "-c", "cere.c"]).current_dir(scratch.path());
        run_compiler(&mut command)?;
        std::fs::rename(scratch.path().join("cere.o"), &object)?;
    }
    Ok(object)
}

fn run_compiler(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
