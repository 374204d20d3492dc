//! Builds the seccomp filter that picks out the system calls that the tracer must see.
//!
//! All other calls reach the kernel without a stop. `system_calls` says what each of the chosen ones means.

use crate::arch;
use libc::{BPF_JEQ, BPF_JSET, seccomp_data, sock_filter};
use std::ffi::c_long;
use std::mem::offset_of;

const PR_SET_SYSCALL_USER_DISPATCH: u32 = 59;

/// Says when a rule applies. The number is that of an argument, of which only the low half is tested.
#[derive(Clone, Copy)]
enum When {
    Always,
    Equals(usize, u32),
    HasFlag(usize, i32),
}

const TRACED: [(c_long, When); 18] = [
    (arch::TRAP_CALL, When::Equals(5, arch::TRAP_KEY)),
    (libc::SYS_mmap, When::HasFlag(2, libc::PROT_EXEC)),
    (libc::SYS_mmap, When::HasFlag(3, libc::MAP_FIXED)),
    (libc::SYS_munmap, When::Always),
    (libc::SYS_mremap, When::Always),
    (libc::SYS_mprotect, When::Always),
    (libc::SYS_pkey_mprotect, When::Always),
    (libc::SYS_madvise, When::Equals(2, libc::MADV_DONTNEED as u32)),
    (libc::SYS_madvise, When::Equals(2, libc::MADV_FREE as u32)),
    (libc::SYS_execve, When::Always),
    (libc::SYS_execveat, When::Always),
    (libc::SYS_shmat, When::HasFlag(2, libc::SHM_REMAP)),
    (libc::SYS_rt_sigreturn, When::Always),
    (libc::SYS_clone, When::HasFlag(0, libc::CLONE_UNTRACED)),
    (libc::SYS_clone3, When::Always),
    (libc::SYS_ptrace, When::Always),
    (libc::SYS_arch_prctl, When::Always),
    (libc::SYS_prctl, When::Equals(0, PR_SET_SYSCALL_USER_DISPATCH)),
];

pub fn filter() -> Vec<sock_filter> {
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        skip_one_if_equal(arch::AUDIT_ARCHITECTURE),
        decide(libc::SECCOMP_RET_ALLOW),
    ];
    for (number, when) in TRACED {
        add_rule(&mut program, number, when, libc::SECCOMP_RET_TRACE);
    }
    // The kernel would not see that translated code is in a restartable sequence. Their users can do without them.
    add_rule(&mut program, libc::SYS_rseq, When::Always, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    program.push(decide(libc::SECCOMP_RET_ALLOW));
    program
}

fn add_rule(program: &mut Vec<sock_filter>, number: c_long, when: When, verdict: u32) {
    let load_argument = |index: usize| load(offset_of!(seccomp_data, args) + 8 * index);
    let test = match when {
        When::Always => Vec::new(),
        When::Equals(index, value) => vec![load_argument(index), skip_unless(BPF_JEQ, value, 1)],
        When::HasFlag(index, flag) => vec![load_argument(index), skip_unless(BPF_JSET, flag as u32, 1)],
    };
    program.push(load(offset_of!(seccomp_data, nr)));
    program.push(skip_unless(BPF_JEQ, number as u32, test.len() as u8 + 1));
    program.extend(test);
    program.push(decide(verdict));
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn skip_one_if_equal(value: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | BPF_JEQ) as u16, jt: 1, jf: 0, k: value }
}

fn skip_unless(comparison: u32, value: u32, skipped: u8) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | comparison) as u16, jt: 0, jf: skipped, k: value }
}

fn decide(verdict: u32) -> sock_filter {
    sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: verdict }
}
