//! Starts the command under the tracer, and hands it the signals that are meant to end it.

use super::calls;
use super::tracee::{End, Stop, Tracee, wait_patiently};
use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::signal::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::ForkResult;
use std::ffi::{CString, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

/// The child's exit code in place of an `errno` from `exec`.
const NO_FILTER: i32 = 255;

/// Returns the command's thread, stopped in its `exec`.
pub fn launch(command: &[OsString]) -> Result<Tracee> {
    let name = command.first().context("there is no command")?.display();
    let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    let mut rules = calls::filter();
    let filter = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    let (gate, opener) = std::io::pipe()?;

    // `Command` waits for the `exec`, before which the tracer must be in place.
    // SAFETY: the child makes only system calls, with memory that was made ready before.
    let child = match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Tracee(child.as_raw()),
        // SAFETY: the kernel reads the filter and the words, and writes at most one byte.
        ForkResult::Child => unsafe {
            libc::close(opener.as_raw_fd());
            libc::read(gate.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1);
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            // Without the flag, older kernels slow a filtered process down with mitigations.
            let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
            if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::syscall(libc::SYS_seccomp, mode, flags, &filter) != 0
            {
                libc::_exit(NO_FILTER);
            }
            libc::execvp(pointers[0], pointers.as_ptr());
            libc::_exit(Errno::last_raw())
        },
    };
    if let Err(error) = child.seize() {
        child.kill(SIGKILL);
        wait_patiently(child)?;
        bail!(
            "cannot trace {name} ({}): ptrace must be allowed, with kernel.yama.ptrace_scope at most 1 and no other tracer",
            error.desc()
        );
    }
    drop(opener);
    loop {
        match wait_patiently(child)? {
            Stop::Executed => return Ok(child),
            Stop::Ended(End::Exited(NO_FILTER)) => {
                bail!("cannot install a seccomp filter: Linux 4.17 or later is needed")
            }
            Stop::Ended(End::Exited(errno)) => bail!("cannot start {name}: {}", Errno::from_raw(errno).desc()),
            Stop::Ended(End::Killed(signal)) => bail!("signal {signal} came before {name} had started"),
            Stop::Signal(signal) => child.resume_with(signal)?,
            _ => child.resume()?,
        }
    }
}

/// The command's process, or zero once that has ended.
static RECIPIENT: AtomicI32 = AtomicI32::new(0);
static IS_ASKED_TO_END: AtomicBool = AtomicBool::new(false);

extern "C" fn relay(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid `info`, and `kill` may be called in a handler.
    unsafe {
        match RECIPIENT.load(SeqCst) {
            0 => IS_ASKED_TO_END.store(true, SeqCst),
            // A terminal has signalled the whole group.
            _ if (*info).si_code == libc::SI_KERNEL => {}
            recipient => _ = libc::kill(recipient, signal),
        }
    }
    Errno::set_raw(errno);
}

/// While this lives, signals that would end this process go to the command, so that its counts can still be printed.
pub struct Relay(Vec<(Signal, SigAction)>);

impl Relay {
    pub fn to(recipient: Tracee) -> Result<Self> {
        RECIPIENT.store(recipient.0, SeqCst);
        IS_ASKED_TO_END.store(false, SeqCst);
        let relayed =
            [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].map(|signal| (signal, SigHandler::SigAction(relay)));
        let install = |(signal, handler)| {
            // SAFETY: the handler uses only atomics and `kill`.
            Ok((signal, unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }?))
        };
        // Shared memory counts as a file, and a limit on those should give an error.
        let all = relayed.into_iter().chain([(SIGXFSZ, SigHandler::SigIgn)]);
        Ok(Self(all.map(install).collect::<Result<_>>()?))
    }

    pub fn recipient_has_ended(&self) {
        RECIPIENT.store(0, SeqCst);
    }

    /// Whether a signal has come since then.
    pub fn is_asked_to_end(&self) -> bool {
        IS_ASKED_TO_END.load(SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // SAFETY: these are the actions that were in place before.
        self.0.iter().for_each(|(signal, before)| _ = unsafe { sigaction(*signal, before) });
    }
}

impl End {
    /// Ends this process in the same way, but without a core file.
    pub fn imitate(self) -> ! {
        if let Self::Killed(signal) = self {
            let _ = nix::sys::prctl::set_dumpable(false);
            let _ = SigSet::empty().thread_set_mask();
            // SAFETY: neither call takes memory, and the default action runs no code.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::kill(libc::getpid(), signal);
            }
        }
        std::process::exit(match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => 128 + signal,
        })
    }
}
