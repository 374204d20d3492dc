//! Tells how a run ended: whether it was the whole run that its command asks for.

use crate::system::files::is_of_system;
use cere_footprint::Footprint;
use nix::sys::signal::Signal::{self, *};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// How `timeout` ends when it has had to signal its command.
const TIMED_OUT: i32 = 124;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The command exited by itself, with any status.
    Exited,
    /// The command cut its program short on purpose, as `timeout` does. Every run will end like that.
    CutShort(&'static str),
    /// The program crashed, or something outside the run killed it, as the kernel does when memory runs out.
    Crashed(&'static str),
}

impl Ending {
    pub fn of(status: ExitStatus, footprint: &Footprint) -> Self {
        let is_crash = |signal: &Signal| match signal {
            SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGABRT | SIGSYS | SIGTRAP | SIGXFSZ => true,
            SIGKILL | SIGTERM | SIGINT | SIGHUP | SIGQUIT => !footprint.signals_sent.contains(&(*signal as i32)),
            _ => false,
        };
        // A shell and `mpirun` report a signal as 128 and its number.
        let number = status.signal().or(status.code().map(|code| code - 128));
        let reported = number.and_then(|number| Signal::try_from(number).ok());
        // In a pipeline or a script, the status is another command's.
        let of_programs = footprint.killed.iter().filter(|(program, _)| !is_of_system(program));
        let mut signals = of_programs.filter_map(|&(_, number)| Signal::try_from(number).ok()).chain(reported);
        match (signals.find(is_crash), reported) {
            (Some(crash), _) => Self::Crashed(crash.as_str()),
            (None, Some(signal)) => Self::CutShort(signal.as_str()),
            (None, None) if status.code() == Some(TIMED_OUT) => Self::CutShort("a timeout"),
            (None, None) => Self::Exited,
        }
    }

    /// Whether the run did all that its command asks for.
    pub fn is_whole(self, status: ExitStatus) -> bool {
        match self {
            Self::Exited => status.success(),
            Self::CutShort(_) => true,
            Self::Crashed(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending(code: i32, killed: &[(&str, Signal)], sent: &[Signal]) -> Ending {
        let footprint = Footprint {
            killed: killed.iter().map(|&(program, signal)| (program.into(), signal as i32)).collect(),
            signals_sent: sent.iter().map(|&signal| signal as i32).collect(),
            ..Footprint::default()
        };
        Ending::of(ExitStatus::from_raw(code << 8), &footprint)
    }

    #[test]
    fn a_crash_counts_whatever_the_status_of_the_command() {
        assert_eq!(ending(139, &[], &[]), Ending::Crashed("SIGSEGV"));
        assert_eq!(ending(0, &[("/home/me/app", SIGABRT)], &[]), Ending::Crashed("SIGABRT"));
        assert_eq!(ending(0, &[("/usr/bin/gnuplot", SIGABRT)], &[]), Ending::Exited);
    }

    #[test]
    fn a_kill_is_a_crash_unless_the_command_itself_sent_it() {
        assert_eq!(ending(137, &[], &[]), Ending::Crashed("SIGKILL"));
        assert_eq!(ending(137, &[], &[SIGKILL]), Ending::CutShort("SIGKILL"));
        assert_eq!(ending(TIMED_OUT, &[("/home/me/app", SIGTERM)], &[SIGTERM]), Ending::CutShort("a timeout"));
    }
}
