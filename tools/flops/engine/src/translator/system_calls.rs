//! Says what a system call that the seccomp filter has caught means to the translator.

use crate::arch::{self, Registers};
use anyhow::{Result, bail};
use cere_process::{Addr, Span};
use std::fs::File;
use std::os::unix::fs::FileExt;

#[derive(Clone, Copy, Debug)]
pub enum SystemCall {
    Unmap(Span),
    /// The call changes the `old` spans, which may be empty, and maps `new_bytes` at the address that it returns.
    Remap {
        old: [Span; 2],
        new_bytes: u64,
        is_executable: bool,
    },
    SignalReturn,
    Exec,
    Harmless,
}

pub fn has_flag(word: u64, flag: i32) -> bool {
    word & flag as u64 != 0
}

/// Reads the call that a thread has stopped in. This fails for a call after which the counts would be wrong.
pub fn read(registers: &Registers, memory: &File) -> Result<SystemCall> {
    let (number, [first, second, third, fourth, fifth, _]) = registers.system_call();
    // The calls on memory all start with an address and a length, and most have the protection next.
    let span = Span::at(Addr(first), second);
    let is_executable = has_flag(third, libc::PROT_EXEC);
    let empty = Span::default();
    Ok(match number {
        libc::SYS_munmap => SystemCall::Unmap(span),
        libc::SYS_mmap => {
            let replaced = if has_flag(fourth, libc::MAP_FIXED) { span } else { empty };
            SystemCall::Remap { old: [replaced, empty], new_bytes: second, is_executable }
        }
        libc::SYS_mremap => {
            let replaced = if has_flag(fourth, libc::MREMAP_FIXED) { Span::at(Addr(fifth), third) } else { empty };
            SystemCall::Remap { old: [span, replaced], new_bytes: third, is_executable: false }
        }
        libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
            SystemCall::Remap { old: [span, empty], new_bytes: 0, is_executable }
        }
        libc::SYS_madvise => SystemCall::Remap { old: [span, empty], new_bytes: 0, is_executable: false },
        libc::SYS_execve | libc::SYS_execveat => SystemCall::Exec,
        libc::SYS_rt_sigreturn => SystemCall::SignalReturn,
        libc::SYS_clone | libc::SYS_clone3 if has_flag(clone_flags(registers, memory), libc::CLONE_UNTRACED) => {
            bail!("it starts a thread that cannot be traced")
        }
        libc::SYS_arch_prctl if let Some(reason) = arch::arch_prctl_conflict(first) => bail!(reason),
        libc::SYS_ptrace => {
            bail!("it calls ptrace, and is being traced already. For a leak checker, set ASAN_OPTIONS=detect_leaks=0")
        }
        libc::SYS_shmat => bail!("it attaches shared memory with SHM_REMAP"),
        libc::SYS_prctl => bail!("it intercepts its own system calls by their addresses"),
        _ => SystemCall::Harmless,
    })
}

/// Returns the `CLONE_` flags of a thread that is in `fork`, `vfork`, `clone` or `clone3`.
pub fn clone_flags(registers: &Registers, memory: &File) -> u64 {
    match registers.system_call() {
        (libc::SYS_vfork, _) => libc::CLONE_VM as u64,
        (libc::SYS_clone, [flags, ..]) => flags,
        (libc::SYS_clone3, [arguments, ..]) => {
            // If the arguments cannot be read, the call itself fails, and the flags do not matter.
            let mut flags = [0; 8];
            let _ = memory.read_at(&mut flags, arguments);
            u64::from_ne_bytes(flags)
        }
        _ => 0,
    }
}
