//! One traced thread: the `ptrace` requests that we make of it, and the reasons for which it stops.

use crate::arch::Registers;
use anyhow::{Result, bail};
use cere_process::Addr;
use nix::errno::Errno;
use nix::sys::signal::{SIGSTOP, Signal};
use std::ffi::{c_int, c_uint};

/// The kernel's signal mask has this many bytes.
const SIGNAL_MASK_BYTES: u64 = 8;
/// With `PTRACE_O_TRACESYSGOOD`, the kernel sets this bit in the signal of a stop at a system call.
const SYSTEM_CALL_BIT: i32 = 0x80;

/// Says how a thread, or the command, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It exited with this code.
    Exited(i32),
    /// This signal killed it.
    Killed(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The seccomp filter has caught a system call, which has not been made yet.
    Filtered,
    /// The thread is at the start or the end of a system call.
    SystemCall,
    /// This signal is about to be delivered.
    Signal(i32),
    /// The thread is new, or we have interrupted it, or job control has continued it.
    Paused,
    /// Job control has stopped the thread.
    Suspended,
    /// The thread has started another thread or a process.
    Spawned,
    /// The thread has run `exec`.
    Executed,
    /// The thread is about to end, and its registers and memory can still be read.
    Exiting,
    Ended(End),
}

impl Stop {
    fn from_wait_status(status: c_int) -> Self {
        if libc::WIFEXITED(status) {
            return Self::Ended(End::Exited(libc::WEXITSTATUS(status)));
        }
        if libc::WIFSIGNALED(status) {
            return Self::Ended(End::Killed(libc::WTERMSIG(status)));
        }
        let event = status >> 16;
        let signal = libc::WSTOPSIG(status);
        match event {
            libc::PTRACE_EVENT_SECCOMP => Self::Filtered,
            libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => Self::Paused,
            libc::PTRACE_EVENT_STOP => Self::Suspended,
            libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK => Self::Spawned,
            libc::PTRACE_EVENT_EXEC => Self::Executed,
            libc::PTRACE_EVENT_EXIT => Self::Exiting,
            _ if signal & SYSTEM_CALL_BIT != 0 => Self::SystemCall,
            _ => Self::Signal(signal),
        }
    }
}

/// A thread ended while it was making a system call for us. The error carries its end, which no later wait will report.
#[derive(Debug, thiserror::Error)]
#[error("the thread has ended")]
pub struct ThreadEnded(pub End);

/// The kernel's `siginfo_t`, as it is laid out for a fault.
#[derive(Default)]
#[repr(C)]
pub struct SignalInfo {
    number_and_errno: [i32; 2],
    pub code: i32,
    pub address: Addr,
    rest: [u64; 13],
}

/// Waits for any traced thread to stop. A signal to this process ends the wait with `EINTR`.
pub fn wait_for_any() -> nix::Result<(Tracee, Stop)> {
    waitpid(-1)
}

fn waitpid(id: i32) -> nix::Result<(Tracee, Stop)> {
    let mut status = 0;
    // SAFETY: the kernel writes one integer.
    let stopped = Errno::result(unsafe { libc::waitpid(id, &mut status, libc::__WALL | libc::__WNOTHREAD) })?;
    Ok((Tracee(stopped), Stop::from_wait_status(status)))
}

/// A traced thread's id. `nix` has no real-time signals, so this type makes its own requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracee(pub i32);

impl Tracee {
    /// Makes a request whose arguments are numbers.
    fn request(self, request: c_uint, address: u64, value: u64) -> nix::Result<()> {
        // SAFETY: the callers' requests touch no memory of this process.
        Errno::result(unsafe { libc::ptrace(request, self.0, address, value) }).map(drop)
    }

    /// Makes a request that reads or writes a `T`, which must be valid whatever its bytes.
    fn exchange<T>(self, request: c_uint, address: u64, mut value: T) -> nix::Result<T> {
        // SAFETY: each caller passes the type that its request takes.
        Errno::result(unsafe { libc::ptrace(request, self.0, address, &raw mut value) })?;
        Ok(value)
    }

    /// Traces the thread and all that it starts. They are killed if this process dies, since they cannot run without it.
    pub fn seize(self) -> nix::Result<()> {
        let spawns = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let events = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESECCOMP;
        let options = spawns | events | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
        self.request(libc::PTRACE_SEIZE, 0, options as u64)
    }

    /// Waits for this thread's next stop, however many signals this process gets meanwhile.
    pub fn wait(self) -> nix::Result<Stop> {
        loop {
            match waitpid(self.0) {
                Err(Errno::EINTR) => {}
                outcome => return outcome.map(|(_, stop)| stop),
            }
        }
    }

    pub fn resume(self) -> nix::Result<()> {
        self.resume_with(0)
    }

    pub fn resume_with(self, signal: i32) -> nix::Result<()> {
        self.request(libc::PTRACE_CONT, 0, signal as u64)
    }

    /// Lets the signal in, and has the thread stop again before it runs an instruction, of a handler or not.
    pub fn deliver_and_pause(self, signal: i32) -> nix::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0, 0)?;
        self.resume_with(signal)
    }

    pub fn resume_until_system_call(self) -> nix::Result<()> {
        self.request(libc::PTRACE_SYSCALL, 0, 0)
    }

    /// Leaves the thread suspended until job control continues it.
    pub fn listen(self) -> nix::Result<()> {
        self.request(libc::PTRACE_LISTEN, 0, 0)
    }

    /// Sends a signal to the thread's process.
    pub fn kill(self, signal: Signal) {
        // It may have ended already.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0), signal);
    }

    pub fn registers(self) -> nix::Result<Registers> {
        self.exchange(libc::PTRACE_GETREGS, 0, Registers::zeroed())
    }

    pub fn set_registers(self, registers: Registers) -> nix::Result<()> {
        self.exchange(libc::PTRACE_SETREGS, 0, registers).map(drop)
    }

    pub fn blocked_signals(self) -> nix::Result<u64> {
        self.exchange(libc::PTRACE_GETSIGMASK, SIGNAL_MASK_BYTES, 0u64)
    }

    pub fn set_blocked_signals(self, mask: u64) -> nix::Result<()> {
        self.exchange(libc::PTRACE_SETSIGMASK, SIGNAL_MASK_BYTES, mask).map(drop)
    }

    /// Returns the thread that this one has just spawned, or the id that this one had before `exec`.
    pub fn thread_of_event(self) -> nix::Result<Self> {
        let id = self.exchange(libc::PTRACE_GETEVENTMSG, 0, 0u64)?;
        // If the thread has been killed since it stopped, that number was its exit status.
        if self.signal_info()?.code >> 8 == libc::PTRACE_EVENT_EXIT {
            return Err(Errno::ESRCH);
        }
        Ok(Self(id as i32))
    }

    pub fn signal_info(self) -> nix::Result<SignalInfo> {
        self.exchange(libc::PTRACE_GETSIGINFO, 0, SignalInfo::default())
    }

    pub fn set_signal_info(self, info: SignalInfo) -> nix::Result<()> {
        self.exchange(libc::PTRACE_SETSIGINFO, 0, info).map(drop)
    }

    /// Writes a word of the thread's memory, even into code.
    pub fn poke(self, address: Addr, word: [u8; 8]) -> nix::Result<()> {
        self.request(libc::PTRACE_POKETEXT, address.0, u64::from_ne_bytes(word))
    }

    pub fn proc_path(self, name: impl std::fmt::Display) -> String {
        format!("/proc/{}/{name}", self.0)
    }

    /// Returns the path of the executable that the thread runs.
    pub fn program(self) -> Option<String> {
        let path = std::fs::read_link(self.proc_path("exe")).ok()?;
        Some(path.to_string_lossy().into())
    }

    /// Runs the thread to the next start or end of a system call.
    ///
    /// It must be a new thread or its process's only one. The kernel does not report the end of a first thread before
    /// that of the others, so this could otherwise wait for ever.
    pub fn run_to_system_call(self) -> Result<()> {
        let mut was_told_to_stop = false;
        loop {
            self.resume_until_system_call()?;
            match self.wait()? {
                Stop::SystemCall => break,
                Stop::Ended(end) => bail!(ThreadEnded(end)),
                Stop::Signal(libc::SIGSTOP) => was_told_to_stop = true,
                Stop::Signal(signal) => bail!("it got signal {signal} while the translator was being set up"),
                _ => {}
            }
        }
        // `SIGSTOP` cannot be blocked, so we have held it back, and now send it again.
        if was_told_to_stop {
            self.kill(SIGSTOP);
        }
        Ok(())
    }
}
