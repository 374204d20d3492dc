//! One traced thread, and the reasons for which it stops.

use crate::arch::Registers;
use anyhow::{Result, bail};
use cere_process::Addr;
use nix::errno::Errno;
use std::ffi::{c_long, c_uint};

/// How a thread, or the command, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    Killed(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The filter has caught a system call, which has not been made yet.
    Filtered,
    /// At the start or the end of a system call.
    Call,
    /// This signal is about to be delivered.
    Signal(i32),
    /// It is new, was interrupted by us, or goes on after job control.
    Paused,
    /// By job control.
    Suspended,
    Spawned,
    Executed,
    Exiting,
    Ended(End),
}

/// A thread ended while it was making a call for us.
#[derive(Debug)]
pub struct Gone(pub End);

impl std::fmt::Display for Gone {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the thread has ended")
    }
}

impl std::error::Error for Gone {}

/// A thread's id. `nix` has no real-time signals, so this type makes its own requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracee(pub i32);

/// Waits for that thread, or for any.
pub fn wait(which: Option<Tracee>) -> nix::Result<(Tracee, Stop)> {
    let mut status = 0;
    // SAFETY: the kernel writes one integer.
    let id = Errno::result(unsafe {
        libc::waitpid(which.map_or(-1, |one| one.0), &mut status, libc::__WALL | libc::__WNOTHREAD)
    })?;
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if libc::WIFEXITED(status) => Stop::Ended(End::Exited(libc::WEXITSTATUS(status))),
        _ if libc::WIFSIGNALED(status) => Stop::Ended(End::Killed(libc::WTERMSIG(status))),
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Filtered,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        (libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK, _) => Stop::Spawned,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
        (_, signal) if signal & 0x80 != 0 => Stop::Call,
        (_, signal) => Stop::Signal(signal),
    };
    Ok((Tracee(id), stop))
}

/// The kernel's `siginfo_t`, as it is for a fault.
#[derive(Default)]
#[repr(C)]
pub struct SignalInfo {
    number_and_errno: [i32; 2],
    pub code: i32,
    pub address: Addr,
    rest: [u64; 13],
}

impl Tracee {
    /// For a request whose arguments are numbers.
    fn ask(self, request: c_uint, address: u64, value: u64) -> nix::Result<()> {
        // SAFETY: the callers' requests touch no memory of this process.
        Errno::result(unsafe { libc::ptrace(request, self.0, address, value) }).map(drop)
    }

    /// For a request that reads or writes a `T`, which must be valid whatever its bytes.
    fn exchange<T>(self, request: c_uint, address: u64, mut value: T) -> nix::Result<T> {
        // SAFETY: each caller passes the type that its request takes.
        Errno::result(unsafe { libc::ptrace(request, self.0, address, &raw mut value) }).map(|_| value)
    }

    /// Traces it and all that it starts. They are killed if this process dies, since they cannot run without it.
    pub fn seize(self) -> nix::Result<()> {
        let spawns = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let events = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESECCOMP;
        self.ask(
            libc::PTRACE_SEIZE,
            0,
            (spawns | events | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL) as u64,
        )
    }

    pub fn resume(self) -> nix::Result<()> {
        self.resume_with(0)
    }

    pub fn resume_with(self, signal: i32) -> nix::Result<()> {
        self.ask(libc::PTRACE_CONT, 0, signal as u64)
    }

    /// Lets the signal in, and has the thread stop again before it runs an instruction, of a handler or not.
    pub fn deliver_and_pause(self, signal: i32) -> nix::Result<()> {
        self.ask(libc::PTRACE_INTERRUPT, 0, 0)?;
        self.resume_with(signal)
    }

    pub fn resume_until_call(self) -> nix::Result<()> {
        self.ask(libc::PTRACE_SYSCALL, 0, 0)
    }

    /// Leaves it suspended until job control continues it.
    pub fn listen(self) -> nix::Result<()> {
        self.ask(libc::PTRACE_LISTEN, 0, 0)
    }

    /// Sends its process a signal.
    pub fn kill(self, signal: nix::sys::signal::Signal) {
        // It may have ended already.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0), signal);
    }

    pub fn registers(self) -> nix::Result<Registers> {
        self.exchange(libc::PTRACE_GETREGS, 0, Registers::zeroed())
    }

    pub fn set_registers(self, registers: Registers) -> nix::Result<()> {
        self.exchange(libc::PTRACE_SETREGS, 0, registers).map(drop)
    }

    /// The thread that it has spawned, or that it was before `exec`.
    pub fn other(self) -> nix::Result<Self> {
        let id = self.exchange(libc::PTRACE_GETEVENTMSG, 0, 0u64)?;
        // If it has been killed since it stopped, that was its exit status.
        if self.signal_info()?.code >> 8 == libc::PTRACE_EVENT_EXIT { Err(Errno::ESRCH) } else { Ok(Self(id as i32)) }
    }

    pub fn signal_info(self) -> nix::Result<SignalInfo> {
        self.exchange(libc::PTRACE_GETSIGINFO, 0, SignalInfo::default())
    }

    pub fn set_signal_info(self, info: SignalInfo) -> nix::Result<()> {
        self.exchange(libc::PTRACE_SETSIGINFO, 0, info).map(drop)
    }

    /// Writes a word, even into code.
    pub fn poke(self, address: Addr, word: [u8; 8]) -> nix::Result<()> {
        self.ask(libc::PTRACE_POKETEXT, address.0, u64::from_ne_bytes(word))
    }

    pub fn proc_path(self, name: impl std::fmt::Display) -> String {
        format!("/proc/{}/{name}", self.0)
    }

    /// Runs it to the next start or end of a system call. It must be a new thread or its process's only one, since the
    /// end of a first thread is not reported before that of the others.
    pub fn run_to_call(self) -> Result<()> {
        let mut was_told_to_stop = false;
        loop {
            self.resume_until_call()?;
            match wait_patiently(self)? {
                Stop::Call => break,
                Stop::Ended(end) => bail!(Gone(end)),
                Stop::Signal(libc::SIGSTOP) => was_told_to_stop = true,
                Stop::Signal(signal) => bail!("it got signal {signal} while the translator was being set up"),
                _ => {}
            }
        }
        if was_told_to_stop {
            self.kill(nix::sys::signal::SIGSTOP);
        }
        Ok(())
    }
}

pub fn wait_patiently(tracee: Tracee) -> nix::Result<Stop> {
    loop {
        match wait(Some(tracee)) {
            Err(Errno::EINTR) => {}
            waited => return waited.map(|(_, stop)| stop),
        }
    }
}

/// Has a thread make system calls, through a copy of `CALL_GADGET`. Its signals wait meanwhile; its registers are left
/// for the owner to set.
pub struct Proxy {
    pub tracee: Tracee,
    pub gadget: Addr,
    registers: Registers,
    blocked: u64,
}

impl Proxy {
    pub fn new(tracee: Tracee, gadget: Addr) -> Result<Self> {
        let (registers, blocked) = (tracee.registers()?, tracee.exchange(libc::PTRACE_GETSIGMASK, 8, 0u64)?);
        tracee.exchange(libc::PTRACE_SETSIGMASK, 8, u64::MAX)?;
        Ok(Self { tracee, gadget, registers, blocked })
    }

    pub fn call<const N: usize>(&self, number: c_long, arguments: [u64; N]) -> Result<u64> {
        let mut registers = self.registers;
        registers.prepare_call(
            self.gadget,
            number,
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0)),
        );
        self.tracee.set_registers(registers)?;
        self.tracee.run_to_call()?;
        self.tracee.run_to_call()?;
        Ok(self.tracee.registers()?.result().map_err(std::io::Error::from_raw_os_error)?)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.tracee.exchange(libc::PTRACE_SETSIGMASK, 8, self.blocked);
    }
}
