//! What a watched worker does besides, or instead of, what any worker does.

use super::library::{self, Library};
use super::task::{VARIABLE, Watch};
use super::{counters, debugger};
use crate::worker::Replay;
use crate::{extras, symbols};
use anyhow::Result;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Snapshot;
use cere_dumps_format::replay::WRONG_RESULT;
use cere_process::sys::{self, File};
use cere_process::{Access, ForeignMemory, Span, maps};
use cere_replay_protocol::Fault;
use std::sync::OnceLock;

static WATCH: OnceLock<Watch> = OnceLock::new();
/// The stack that the kernel gave this process. The C library keeps pointers into it, such as to the program's name.
static FIRST_STACK: OnceLock<(Span, Vec<u8>)> = OnceLock::new();
static LIBRARY: OnceLock<Library> = OnceLock::new();

/// Whether this worker is watched. If so, its environment no longer depends on its first stack.
pub fn begin() -> bool {
    let Some(watch) = std::env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok()) else {
        return false;
    };
    let variables: Vec<_> = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().contains(&b'=')).collect();
    // SAFETY: this process has one thread, and holds no reference into the environment.
    unsafe {
        libc::clearenv();
        variables.into_iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
    if let Some(stack) = maps::read().unwrap_or_default().into_iter().find(|area| area.name == b"[stack]") {
        let mut bytes = vec![0; stack.span.len() as usize];
        let _ = sys::peek(stack.span.start, &mut bytes).map(|()| FIRST_STACK.set((stack.span, bytes)));
    }
    WATCH.set(watch).is_ok()
}

/// For every worker, before it enters the sandbox.
pub fn on_restored(snapshot: &Snapshot, memory: ForeignMemory) -> Result<()> {
    let is_exported = !extras::own().objects.is_empty();
    let objects =
        if is_exported || WATCH.get().is_some() { symbols::map_from_files(snapshot, memory) } else { Vec::new() };
    // Unless the application's own stack lies there now.
    if let Some((span, bytes)) = FIRST_STACK.get().filter(|(span, _)| memory.occupy(*span, Access::READ_WRITE).is_ok())
    {
        memory.write(span.start, bytes);
    }
    match WATCH.get() {
        Some(Watch::Debugger) => debugger::announce(&objects),
        Some(Watch::Library(path, _)) => Library::start(path.as_ref()).map(|library| drop(LIBRARY.set(library))),
        _ => Ok(()),
    }
}

pub fn is_debugged() -> bool {
    matches!(WATCH.get(), Some(Watch::Debugger))
}

/// In a watched worker: the code whose system calls are trapped.
pub fn captured_code(snapshot: &Snapshot) -> Option<Vec<Span>> {
    let code = snapshot.mappings.iter().filter(|mapping| mapping.access.executable()).map(|mapping| mapping.span);
    WATCH.get().map(|_| code.collect())
}

/// Ends a watched worker, which has nobody to reply to. Safe in a signal handler too.
pub fn complain(fault: &Fault) {
    if WATCH.get().is_some() {
        let text = if library::is_running() { "the timing library crashed".into() } else { fault.to_string() };
        let _ = File::STDERR.write(format!("error: {text}\n").as_bytes());
        sys::exit(if fault.is_wrong() { WRONG_RESULT } else { 1 });
    }
}

/// After the first call has been verified. Returns only if the worker is not watched.
pub fn take_over(replay: &mut Replay, codelet: &Codelet) -> Result<()> {
    let Some(watch) = WATCH.get() else { return Ok(()) };
    let region = &codelet.index.region;
    match watch {
        Watch::Debugger => println!("{region}: verified. A call under a debugger is not timed"),
        Watch::Library(_, calls) => LIBRARY.get().into_iter().try_for_each(|one| one.watch(replay, region, *calls))?,
        Watch::Counters(events, calls) => {
            let counts = events.iter().map(|event| counters::count(replay, event, *calls));
            println!("{}", serde_json::to_string(&counts.collect::<Result<Vec<_>>>()?)?);
        }
    }
    // Unlike other workers, this one has buffers to flush and exit handlers to run.
    std::process::exit(0)
}
