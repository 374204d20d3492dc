//! Starts the command under the tracer.
//!
//! `std::process::Command` cannot do that: it waits for the `exec`, before which the tracer must be in place. So we
//! fork, and the child waits on a pipe until the parent has begun to trace it.

use super::seccomp;
use super::tracee::{End, Stop, Tracee};
use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::signal::SIGKILL;
use nix::unistd::ForkResult;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

/// The child exits with this if it cannot install the filter. Any other exit code is the `errno` of its `exec`.
const NO_FILTER: i32 = 255;

/// Returns the command's thread, stopped in its `exec`.
pub fn launch(command: &[OsString]) -> Result<Tracee> {
    let program = command.first().context("there is no command")?;
    let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let arguments: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    let mut rules = seccomp::filter();
    let filter = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    let (reader, writer) = std::io::pipe()?;

    // SAFETY: the child makes only system calls, with memory that was made ready before.
    let child = match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Tracee(child.as_raw()),
        // SAFETY: this is the child, and `words` and `rules` are alive.
        ForkResult::Child => unsafe { exec_once_traced(&reader, &writer, &filter, &arguments) },
    };
    if let Err(error) = child.seize() {
        child.kill(SIGKILL);
        child.wait()?;
        bail!(
            "cannot trace {} ({}): ptrace must be allowed, with kernel.yama.ptrace_scope at most 1 and no other tracer",
            program.display(),
            error.desc()
        );
    }
    drop(writer);
    wait_for_exec(child, program)?;
    Ok(child)
}

/// Waits until the parent closes the pipe, installs the filter, and becomes the command. It allocates nothing.
///
/// # Safety
/// Only a child of `fork` may call this. `filter` must point at its rules, and `arguments` must be C strings followed
/// by a null pointer.
unsafe fn exec_once_traced(
    reader: &PipeReader,
    writer: &PipeWriter,
    filter: &libc::sock_fprog,
    arguments: &[*const c_char],
) -> ! {
    // Without this flag, older kernels slow a filtered process down with mitigations.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel reads the filter and the arguments, and writes at most one byte. The function never returns,
    // so the closed descriptor is not closed again.
    unsafe {
        libc::close(writer.as_raw_fd());
        libc::read(reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1);
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
            || libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, std::ptr::from_ref(filter)) != 0
        {
            libc::_exit(NO_FILTER);
        }
        libc::execvp(arguments[0], arguments.as_ptr());
        libc::_exit(Errno::last_raw())
    }
}

fn wait_for_exec(child: Tracee, program: &OsStr) -> Result<()> {
    let name = program.display();
    loop {
        match child.wait()? {
            Stop::Executed => return Ok(()),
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
