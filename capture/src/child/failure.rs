//! Words for the user about why a child has failed.

use super::originals::SIGNAL_EXIT_BASE;
use cere_dumps_format::dump::Failure;
use cere_process::sys::{self, Errno};

/// Returns a function that turns the error of a system call into a failure of `step`.
pub fn failed_to(step: &'static str) -> impl Fn(Errno) -> Failure {
    move |errno| {
        let advice = if errno == Errno::ENOMEM { advice_on_memory() } else { String::new() };
        Failure::Other(format!("the capture could not {step}: {errno}{advice}"))
    }
}

/// Says why a child that ended with this wait status has left no result.
pub fn explain_silence(status: i32) -> Failure {
    let signal =
        if libc::WIFSIGNALED(status) { libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) - SIGNAL_EXIT_BASE };
    Failure::Other(match signal {
        ..=0 => "the capturing child could not write its result: is the disk full?".into(),
        libc::SIGKILL => "the capturing child was killed: is the machine or the job out of memory?".into(),
        _ => format!("the capturing child was ended by signal {signal}{}", advice_on_memory()),
    })
}

fn advice_on_memory() -> String {
    let bytes = sys::limit(libc::RLIMIT_AS);
    if bytes == u64::MAX {
        return String::new();
    }
    format!("; a capture needs a little more address space than the program, and `ulimit -v` is {}", bytes >> 10)
}
