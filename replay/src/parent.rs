//! A worker's side of the conversation with its parent, and its last words when something has gone wrong.
//!
//! Everything here works inside the sandbox, and in a signal handler.

use cere_dumps_format::envelope::{Record, read_framed, write_framed};
use cere_dumps_format::replay::WRONG_RESULT;
use cere_process::sys::{self, File};
use cere_replay_protocol::{Fault, Reply};
use std::io::{self, ErrorKind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// What a worker is there for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// It answers its parent's requests.
    Serving,
    /// It makes one call between marks, for a tool that counts instructions, and takes no requests.
    Marked,
    /// A debugger, a timing library or the event counters watch it, and it takes no requests.
    Watched,
}

static MODE: OnceLock<Mode> = OnceLock::new();
static IS_IN_TIMING_LIBRARY: AtomicBool = AtomicBool::new(false);

/// Decides how [`end_with`] reports a fault.
pub fn set_mode(mode: Mode) {
    MODE.get_or_init(|| mode);
}

/// Runs a function of the user's timing library, so that a crash meanwhile is not blamed on the region.
pub fn in_timing_library(function: impl FnOnce()) {
    IS_IN_TIMING_LIBRARY.store(true, SeqCst);
    function();
    IS_IN_TIMING_LIBRARY.store(false, SeqCst);
}

/// Standard input and output, reached through the only system calls that the sandbox allows.
struct StandardFiles;

impl io::Read for StandardFiles {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        File::STDIN.read(into).map_err(|_| ErrorKind::BrokenPipe.into())
    }
}

impl io::Write for StandardFiles {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        File::STDOUT.write(bytes).map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends `reply`, and waits for the next request or order. Returns `None` when the parent has gone.
pub fn exchange<T: Record>(reply: &Reply) -> Option<T> {
    write_framed(&mut StandardFiles, reply).ok()?;
    read_framed(&mut StandardFiles)
}

/// Reports a fault, and ends the worker.
pub fn end_with(fault: Fault) -> ! {
    let mode = MODE.get().copied().unwrap_or(Mode::Serving);
    if mode == Mode::Serving {
        let _ = write_framed(&mut StandardFiles, &Reply::Fault(fault));
        sys::exit(0);
    }
    let text = if IS_IN_TIMING_LIBRARY.load(SeqCst) { "the timing library crashed".into() } else { fault.to_string() };
    let _ = File::STDERR.write(format!("error: {text}\n").as_bytes());
    sys::exit(if mode == Mode::Watched && fault.is_wrong() { WRONG_RESULT } else { 1 })
}
