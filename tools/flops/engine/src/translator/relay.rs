//! Makes this process stand in for the command: it passes on the signals that are meant to end the command, and
//! afterwards it ends in the same way as the command did.

use super::tracee::{End, Tracee};
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

const RELAYED: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// The command's process, or zero once that has ended.
static RECIPIENT: AtomicI32 = AtomicI32::new(0);
static IS_ASKED_TO_END: AtomicBool = AtomicBool::new(false);

extern "C" fn pass_on(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let errno = Errno::last_raw();
    // A signal from the kernel is a terminal's, which has signalled the whole group and so the command too.
    // SAFETY: the kernel passes a valid `info`.
    let is_from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL;
    let recipient = RECIPIENT.load(SeqCst);
    if recipient == 0 {
        IS_ASKED_TO_END.store(true, SeqCst);
    } else if !is_from_terminal {
        // SAFETY: `kill` takes no memory, and may be called in a handler.
        unsafe { libc::kill(recipient, signal) };
    }
    Errno::set_raw(errno);
}

/// While this lives, signals that would end this process go to the command, so that its counts can still be printed.
pub struct SignalRelay {
    previous_actions: Vec<(Signal, SigAction)>,
}

impl SignalRelay {
    pub fn to(recipient: Tracee) -> Result<Self> {
        RECIPIENT.store(recipient.0, SeqCst);
        IS_ASKED_TO_END.store(false, SeqCst);
        let mut relay = Self { previous_actions: Vec::new() };
        for signal in RELAYED {
            relay.install(signal, SigHandler::SigAction(pass_on))?;
        }
        // Shared memory counts as a file, and a limit on the size of files should give an error instead of killing us.
        relay.install(SIGXFSZ, SigHandler::SigIgn)?;
        Ok(relay)
    }

    fn install(&mut self, signal: Signal, handler: SigHandler) -> nix::Result<()> {
        let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
        // SAFETY: the only handler is `pass_on`, which uses nothing but atomics and `kill`.
        let previous = unsafe { sigaction(signal, &action) }?;
        self.previous_actions.push((signal, previous));
        Ok(())
    }

    pub fn recipient_has_ended(&self) {
        RECIPIENT.store(0, SeqCst);
    }

    /// Says whether a signal has come since the recipient ended.
    pub fn is_asked_to_end(&self) -> bool {
        IS_ASKED_TO_END.load(SeqCst)
    }
}

impl Drop for SignalRelay {
    fn drop(&mut self) {
        for (signal, previous) in &self.previous_actions {
            // SAFETY: this is the action that was in place before.
            let _ = unsafe { sigaction(*signal, previous) };
        }
    }
}

impl End {
    /// Ends this process in the same way, but without a core file.
    pub fn imitate(self) -> ! {
        match self {
            Self::Exited(code) => std::process::exit(code),
            Self::Killed(signal) => {
                let _ = nix::sys::prctl::set_dumpable(false);
                let _ = SigSet::empty().thread_set_mask();
                // SAFETY: neither call takes memory, and the default action runs no code.
                unsafe {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::kill(libc::getpid(), signal);
                }
                // If the signal has not ended us, we report it as a shell would.
                std::process::exit(128 + signal)
            }
        }
    }
}
