//! A seccomp filter that turns the application's system calls into `SIGSYS`, so that none reaches the kernel.

use crate::arch;
use crate::signal::{self, Handler};
use crate::sys::{self, Result};
use alloc::vec;
use alloc::vec::Vec;
use libc::sock_filter;

/// The signals by which sandboxed code traps or crashes.
pub const SIGNALS: [i32; 6] = [libc::SIGSYS, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

/// Which of our own calls, those made through [`sys::call`], still go through.
pub enum OwnCalls<'a> {
    All,
    Only(&'a [i64]),
    /// Under a translator all calls come from one place. Then only the calls that a replayable region may make are trapped,
    /// and ours are known by a key. That is no sandbox, and is for code that has been verified in one.
    Keyed,
    /// Every call goes through that is not made from this code, whoever makes it.
    Outside(&'a [crate::Span]),
}

// Offsets in the kernel's `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ADDRESS_LOW: u32 = 8;
const ADDRESS_HIGH: u32 = 12;
const FIRST_ARGUMENT: u32 = 16;
const LAST_ARGUMENT: u32 = 56;

fn allow_when(fields: &[(u32, u32)]) -> Vec<sock_filter> {
    when(fields, libc::SECCOMP_RET_ALLOW)
}

/// Decides on the call when every field has its value, and otherwise goes on to the next rule.
fn when(fields: &[(u32, u32)], action: u32) -> Vec<sock_filter> {
    let mut rule = Vec::new();
    for (index, &(offset, value)) in fields.iter().enumerate() {
        let rest = 2 * (fields.len() - index) as u8 - 1;
        rule.push(sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset });
        rule.push(sock_filter { code: (libc::BPF_JMP | libc::BPF_JEQ) as u16, jt: 0, jf: rest, k: value });
    }
    rule.push(verdict(action));
    rule
}

/// Traps the calls that are made from `code`, which crosses no multiple of 4 GiB.
fn trap_from(code: crate::Span) -> Vec<sock_filter> {
    let (first, last) = (code.start.0, code.end.0 - 1);
    let load = |k| sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k };
    let jump = |test, k: u64, jt, jf| sock_filter { code: (libc::BPF_JMP | test) as u16, jt, jf, k: k as u32 };
    let high = [load(ADDRESS_HIGH), jump(libc::BPF_JEQ, first >> 32, 0, 4)];
    let low = [load(ADDRESS_LOW), jump(libc::BPF_JGE, first, 0, 2), jump(libc::BPF_JGT, last, 1, 0)];
    [&high[..], &low, &[verdict(libc::SECCOMP_RET_TRAP)]].concat()
}

fn verdict(action: u32) -> sock_filter {
    sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: action }
}

/// Sends [`SIGNALS`] to `handler`, on a stack of its own, and shuts this thread in for good.
/// `ioctl` stays allowed on `control`, a descriptor, and so do the calls in `for_anyone`.
pub fn enter(handler: Handler, own: OwnCalls, control: Option<i32>, for_anyone: &[i64]) -> Result<()> {
    signal::use_own_stack()?;
    SIGNALS.into_iter().try_for_each(|number| signal::handle(number, handler, libc::SA_ONSTACK))?;

    let native = (ARCHITECTURE, arch::AUDIT_ARCHITECTURE);
    let gate = arch::system_call_site().0;
    let ours = [native, (ADDRESS_LOW, gate as u32), (ADDRESS_HIGH, (gate >> 32) as u32)];
    let mut rules = vec![allow_when(&[native, (NUMBER, libc::SYS_rt_sigreturn as u32)])];
    rules.extend(for_anyone.iter().map(|&number| allow_when(&[native, (NUMBER, number as u32)])));
    match own {
        OwnCalls::All => rules.push(allow_when(&ours)),
        OwnCalls::Keyed => {
            rules.push(allow_when(&[(LAST_ARGUMENT, crate::foreign::OWN_CALL_KEY)]));
            rules.extend(crate::calls::NUMBERS.map(|number| when(&[(NUMBER, number as u32)], libc::SECCOMP_RET_TRAP)));
            rules.push(allow_when(&[]));
        }
        OwnCalls::Outside(code) => {
            let in_part =
                |span: crate::Span, high: u64| span.overlap(crate::Span::at(crate::Addr(high << 32), 1 << 32));
            for &span in code {
                let parts = (span.start.0 >> 32..=span.end.0 >> 32).filter_map(|high| in_part(span, high));
                rules.extend(parts.map(trap_from));
            }
            rules.push(allow_when(&[]));
        }
        OwnCalls::Only(numbers) => {
            rules.extend(
                numbers.iter().map(|&number| allow_when(&[(NUMBER, number as u32), ours[0], ours[1], ours[2]])),
            );
        }
    }
    rules
        .extend(control.map(|fd| allow_when(&[native, (NUMBER, libc::SYS_ioctl as u32), (FIRST_ARGUMENT, fd as u32)])));
    rules.push(vec![verdict(libc::SECCOMP_RET_TRAP)]);

    let mut code = rules.concat();
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // Without `SPEC_ALLOW`, older kernels switch off speculative store bypass, and the code runs at another speed.
    let install =
        [libc::SECCOMP_SET_MODE_FILTER.into(), libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, &raw const program as u64];
    // SAFETY: the kernel only reads the program.
    unsafe {
        sys::call(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as u64, 1])?;
        sys::call(libc::SYS_seccomp, install).map(drop)
    }
}
