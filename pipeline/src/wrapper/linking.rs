//! What the wrappers add to a link: the markers with a timing library, or the launcher of a capture.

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
/// Names the folder in which an instrumented run leaves its counts for `cere`.
pub const TALLY_FOLDER: &str = "CERE_MARKS_FOLDER";
/// The command that the launcher becomes.
pub const CAPTURE_COMMAND: &str = "capture-process";

/// The linker's words for the value of `--plugin-instr`, which mean the same in any folder and let the program find
/// its libraries when it runs. There are none for the built-in timer.
pub fn library(text: &str) -> Result<Vec<OsString>> {
    let whole = Path::new(text).is_file().then(|| vec![text.to_owned()]);
    let words = whole.or_else(|| shlex::split(text)).with_context(|| format!("a quote is not closed in `{text}`"))?;
    ensure!(!words.is_empty(), "no timing library is named: give what the linker needs, such as `-L. -ltimer`");
    if words == [BUILT_IN_TIMER] {
        return Ok(Vec::new());
    }
    let resolve = |path: &str| {
        let path = shellexpand::tilde_with_context(path, || std::env::var("HOME").ok());
        ensure!(Path::new(&*path).exists(), "the timing library needs {path}, which does not exist");
        Ok(std::path::absolute(&*path)?)
    };
    let search =
        |folder: &Path| ["-Xlinker", "-rpath", "-Xlinker"].map(OsString::from).into_iter().chain([folder.into()]);
    let (mut words, mut linked) = (words.into_iter(), Vec::<OsString>::new());
    while let Some(word) = words.next() {
        if let Some(folder) = word.strip_prefix("-L") {
            let folder = resolve(&if folder.is_empty() { words.next().unwrap_or_default() } else { folder.into() })?;
            linked.extend(["-L".into(), folder.clone().into()].into_iter().chain(search(&folder)));
        } else if word.starts_with('-') {
            let value = super::arguments::takes_a_value(&word).then(|| words.next()).flatten();
            linked.extend([word].into_iter().chain(value).map(OsString::from));
        } else {
            let file = resolve(&word)?;
            let is_source = super::arguments::Call::parse(&[file.clone().into()]).compiles();
            ensure!(!is_source, "{word} is a source file: compile it with `cc -fPIC -c`, and name the object");
            linked.extend(file.parent().filter(|_| word.contains(".so")).into_iter().flat_map(search));
            linked.extend(["-Xlinker".into(), file.into()]);
        }
    }
    Ok(linked)
}

/// Makes the linker take the markers from `library`, though nothing before it has asked for them.
fn pulling(library: &[OsString]) -> Vec<OsString> {
    let wanted = MARKERS.map(|name| format!("-Wl,-u,{name}"));
    let before = wanted.into_iter().chain(["-Wl,--push-state,--no-as-needed".into()]).map(OsString::from);
    before.chain(library.iter().cloned()).chain(["-Wl,--pop-state".into()]).collect()
}

pub fn markers(Markers { library, invocation, whole_run }: &Markers) -> Result<Vec<OsString>> {
    let numbers = [
        ("BUILT_IN", library.is_empty().into()),
        ("WHOLE_RUN", (*whole_run).into()),
        ("INVOCATION", *invocation),
        ("MAX_REGIONS", MAX_REGIONS as u32),
    ];
    let macros = numbers.map(|(name, value)| (name, value.to_string()));
    let object =
        compiled(include_str!("markers.c"), macros.into_iter().chain([("FOLDER_VARIABLE", literal(TALLY_FOLDER))]))?;
    // Ours comes last, so that the library's constructors have run when it is initialised.
    let mut words = if library.is_empty() { Vec::new() } else { pulling(library) };
    words.extend(["-Xlinker".into(), object.into(), "-pthread".into()]);
    words.extend([ENTER, LEAVE].map(|name| format!("-Wl,--export-dynamic-symbol={name}").into()));
    Ok(words)
}

pub fn launcher(region: &str, invocations: &[Invocation]) -> Result<Vec<OsString>> {
    let invocations: Vec<_> = invocations.iter().map(Invocation::to_string).collect();
    let macros = [
        ("CERE", literal(std::env::current_exe()?)),
        ("COMMAND", literal(CAPTURE_COMMAND)),
        ("REGION", literal(region)),
        ("INVOCATIONS", literal(format!("--invocation={}", invocations.join(",")))),
        ("RUN_FOLDER", literal(RUN_FOLDER)),
    ];
    Ok(vec!["-Xlinker".into(), compiled(include_str!("launcher.c"), macros)?.into()])
}

/// Links a timing library into one shared object in `folder`, which a codelet can load.
pub fn shared(library: &[OsString], folder: &Path) -> Result<PathBuf> {
    let path = folder.join("timing.so");
    let mut command = Command::new(Driver::C.path()?);
    command.args(["-shared", "-Wl,-Bsymbolic,-z,defs", "-o"]).arg(&path).args(pulling(library));
    succeed(&mut command)
        .context("cannot link the timing library for a replay; is it there, and compiled with -fPIC?")?;
    Ok(path)
}

/// The same for a codelet to carry.
pub fn carried(library: &[OsString], folder: &Path) -> Result<Carried> {
    let path = shared(library, folder)?;
    Ok(Carried::new(path.as_os_str().as_bytes(), &std::fs::read(&path)?)?)
}

fn literal(text: impl AsRef<OsStr>) -> String {
    format!("\"{}\"", text.as_ref().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
}

/// The object of one of our C files, which is kept beside the plugin.
fn compiled(source: &str, macros: impl IntoIterator<Item = (&'static str, String)>) -> Result<PathBuf> {
    let text = macros.into_iter().map(|(name, value)| format!("#define {name} {value}\n")).collect::<String>() + source;
    let object = payloads::PLUGIN.unpack()?.with_file_name(format!("{:016x}.o", digest(text.as_bytes())));
    if !object.exists() {
        let scratch = tempfile::tempdir_in(object.with_file_name(""))?;
        std::fs::write(scratch.path().join("cere.c"), text)?;
        succeed(Command::new(Driver::C.path()?).args(["-O2", "-fPIC", "-c", "cere.c"]).current_dir(scratch.path()))?;
        std::fs::rename(scratch.path().join("cere.o"), &object)?;
    }
    Ok(object)
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
