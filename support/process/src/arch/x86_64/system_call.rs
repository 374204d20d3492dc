//! The one instruction through which all of our own system calls go. A seccomp filter knows them by its address.

use crate::{Addr, Span};
use core::arch::global_asm;
use syscalls::Errno;

/// How seccomp names this processor's convention for system calls.
pub(crate) const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;

global_asm!(
    ".pushsection .text.cere_system_call, \"ax\", @progbits",
    ".globl cere_system_call, cere_system_call_site, cere_signal_return, cere_own_calls_end",
    ".hidden cere_system_call, cere_system_call_site, cere_signal_return, cere_own_calls_end",
    "cere_system_call:",
    "mov rax, rdi",
    "mov rdi, [rsi]",
    "mov rdx, [rsi + 16]",
    "mov r10, [rsi + 24]",
    "mov r8, [rsi + 32]",
    "mov r9, [rsi + 40]",
    "mov rsi, [rsi + 8]",
    "syscall",
    "cere_system_call_site:",
    "ret",
    "cere_signal_return:",
    "mov rax, {sigreturn}",
    "syscall",
    "ud2",
    "cere_own_calls_end:",
    ".popsection",
    sigreturn = const libc::SYS_rt_sigreturn,
);

unsafe extern "C" {
    fn cere_system_call(number: i64, arguments: &[u64; 6]) -> i64;
    fn cere_system_call_site();
    fn cere_signal_return();
    fn cere_own_calls_end();
}

/// # Safety
/// The call, with these arguments, must not change or invalidate memory that Rust code still uses.
#[inline]
pub(crate) unsafe fn system_call(number: i64, arguments: &[u64; 6]) -> Result<u64, Errno> {
    // SAFETY: the caller vouches for the call.
    match unsafe { cere_system_call(number, arguments) } {
        error @ -4095..0 => Err(Errno::new(-error as i32)),
        value => Ok(value as u64),
    }
}

/// The address that seccomp sees for all of our own calls.
pub(crate) fn system_call_site() -> Addr {
    Addr::of(cere_system_call_site as *const ())
}

/// The address of the code that a signal handler returns to.
pub(crate) fn signal_return() -> usize {
    cere_signal_return as *const () as usize
}

/// The code from which all of our own calls are made, and from which our signal handlers return.
pub fn own_calls() -> Span {
    Span::new(Addr::of(cere_system_call as *const ()), Addr::of(cere_own_calls_end as *const ()))
}
