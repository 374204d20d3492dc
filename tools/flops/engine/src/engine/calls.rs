//! The system calls that the tracer must see. All others reach the kernel without a stop.

use crate::arch::{self, Registers};
use anyhow::{Result, bail};
use cere_process::{Addr, Span};
use libc::{BPF_JEQ, BPF_JSET, sock_filter};
use std::ffi::c_long;
use std::fs::File;
use std::os::unix::fs::FileExt;

const TRACE: u32 = libc::SECCOMP_RET_TRACE;

/// A test of the low half of an argument: its index, the comparison, and the value.
type Condition = Option<(u32, u32, u32)>;

const RULES: [(c_long, Condition, u32); 19] = [
    (arch::TRAP_CALL, Some((5, BPF_JEQ, arch::TRAP_KEY)), TRACE),
    (libc::SYS_mmap, Some((2, BPF_JSET, libc::PROT_EXEC as u32)), TRACE),
    (libc::SYS_mmap, Some((3, BPF_JSET, libc::MAP_FIXED as u32)), TRACE),
    (libc::SYS_munmap, None, TRACE),
    (libc::SYS_mremap, None, TRACE),
    (libc::SYS_mprotect, None, TRACE),
    (libc::SYS_pkey_mprotect, None, TRACE),
    (libc::SYS_madvise, Some((2, BPF_JEQ, libc::MADV_DONTNEED as u32)), TRACE),
    (libc::SYS_madvise, Some((2, BPF_JEQ, libc::MADV_FREE as u32)), TRACE),
    (libc::SYS_execve, None, TRACE),
    (libc::SYS_execveat, None, TRACE),
    (libc::SYS_shmat, Some((2, BPF_JSET, libc::SHM_REMAP as u32)), TRACE),
    (libc::SYS_rt_sigreturn, None, TRACE),
    (libc::SYS_clone, Some((0, BPF_JSET, libc::CLONE_UNTRACED as u32)), TRACE),
    (libc::SYS_clone3, None, TRACE),
    (libc::SYS_ptrace, None, TRACE),
    (libc::SYS_arch_prctl, None, TRACE),
    (libc::SYS_prctl, Some((0, BPF_JEQ, SET_SYSCALL_USER_DISPATCH)), TRACE),
    // The kernel would not see that translated code is in a restartable sequence. Their users do without.
    (libc::SYS_rseq, None, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
];

const SET_SYSCALL_USER_DISPATCH: u32 = 59;

pub fn filter() -> Vec<sock_filter> {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let skip_unless = |test: u32, value, skipped| step(libc::BPF_JMP | test, value, 0, skipped);
    let (give, allow) = (|verdict| step(libc::BPF_RET, verdict, 0, 0), libc::SECCOMP_RET_ALLOW);
    let is_native = step(libc::BPF_JMP | BPF_JEQ, arch::AUDIT_ARCHITECTURE, 1, 0);
    let mut program = vec![load(std::mem::offset_of!(libc::seccomp_data, arch)), is_native, give(allow)];
    for (number, condition, verdict) in RULES {
        let argument = |index: u32| load(std::mem::offset_of!(libc::seccomp_data, args) + 8 * index as usize);
        let check: Vec<_> = condition
            .into_iter()
            .flat_map(|(index, test, value)| [argument(index), skip_unless(test, value, 1)])
            .collect();
        program.extend([
            load(std::mem::offset_of!(libc::seccomp_data, nr)),
            skip_unless(BPF_JEQ, number as u32, check.len() as u8 + 1),
        ]);
        program.extend(check.into_iter().chain([give(verdict)]));
    }
    program.push(give(allow));
    program
}

/// What a call of the program's means to the translator.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Unmap(Span),
    /// Changes `old`, and maps `new_bytes` at the address that it returns.
    Remap {
        old: [Span; 2],
        new_bytes: u64,
        executable: bool,
    },
    SignalReturn,
    Exec,
    Harmless,
}

/// Fails for a call after which counts would be wrong.
pub fn meaning(registers: &Registers, memory: &File) -> Result<Call> {
    let (number, [first, second, third, fourth, fifth, _]) = registers.call();
    let (span, none) = (Span::at(Addr(first), second), Span::default());
    let has = |word: u64, flag: i32| word & flag as u64 != 0;
    let executable = has(third, libc::PROT_EXEC);
    Ok(match number {
        libc::SYS_munmap => Call::Unmap(span),
        libc::SYS_mmap => {
            let replaced = if has(fourth, libc::MAP_FIXED) { span } else { none };
            Call::Remap { old: [replaced, none], new_bytes: second, executable }
        }
        libc::SYS_mremap => {
            let replaced = if has(fourth, libc::MREMAP_FIXED) { Span::at(Addr(fifth), third) } else { none };
            Call::Remap { old: [span, replaced], new_bytes: third, executable: false }
        }
        libc::SYS_mprotect | libc::SYS_pkey_mprotect => Call::Remap { old: [span, none], new_bytes: 0, executable },
        libc::SYS_madvise => Call::Remap { old: [span, none], new_bytes: 0, executable: false },
        libc::SYS_execve | libc::SYS_execveat => Call::Exec,
        libc::SYS_rt_sigreturn => Call::SignalReturn,
        libc::SYS_clone | libc::SYS_clone3 if has(clone_flags(registers, memory), libc::CLONE_UNTRACED) => {
            bail!("it starts a thread that cannot be traced")
        }
        libc::SYS_arch_prctl if let Some(what) = arch::takes_our_registers(first) => bail!(what),
        libc::SYS_ptrace => {
            bail!("it calls ptrace, and is being traced already. For a leak checker, set ASAN_OPTIONS=detect_leaks=0")
        }
        libc::SYS_shmat => bail!("it attaches shared memory with SHM_REMAP"),
        libc::SYS_prctl => bail!("it intercepts its own system calls by their addresses"),
        _ => Call::Harmless,
    })
}

/// For a thread that is in `fork`, `vfork`, `clone` or `clone3`.
pub fn clone_flags(registers: &Registers, memory: &File) -> u64 {
    match registers.call() {
        (libc::SYS_vfork, _) => libc::CLONE_VM as u64,
        (libc::SYS_clone, [flags, ..]) => flags,
        (libc::SYS_clone3, [arguments, ..]) => {
            // If they cannot be read, the call fails.
            let mut flags = [0; 8];
            let _ = memory.read_at(&mut flags, arguments);
            u64::from_ne_bytes(flags)
        }
        _ => 0,
    }
}
