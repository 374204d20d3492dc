//! A seccomp filter that turns the application's system calls into `SIGSYS`, so that none reaches the kernel.
//!
//! The filter is a list of rules, and the first rule that matches a call decides. Our own calls still have to go through, and
//! [`OwnCalls`] lists the ways of telling them from the application's.

use crate::signal::{self, Handler};
use crate::sys::{self, Result};
use crate::{Addr, Span, arch, calls, raw};
use alloc::vec::Vec;
use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_TRAP as TRAP, sock_filter};

/// The signals by which sandboxed code traps or crashes.
pub const SIGNALS: [i32; 6] = [libc::SIGSYS, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

/// Says which calls count as ours, and still go through.
pub enum OwnCalls<'a> {
    /// Every call that is made through [`sys::call`] goes through.
    All,
    /// The calls with these numbers go through, if they are made through [`sys::call`].
    Only(&'a [i64]),
    /// Under a binary translator all calls come from one place. So only the calls that a replayable region may make are
    /// trapped, and ours are known by a key. That is no sandbox, and is for code that has been verified in one.
    Keyed,
    /// Every call goes through unless it is made from this code.
    Outside(&'a [Span]),
}

/// Sends [`SIGNALS`] to `handler`, on a stack of its own, and shuts this thread in for good.
///
/// Anyone may still make the calls in `for_anyone`, and `ioctl` on the descriptor `control`.
///
/// # Safety
/// `handler` must meet the conditions of [`signal::handle`] for each of [`SIGNALS`].
pub unsafe fn enter(handler: Handler, own: OwnCalls, control: Option<i32>, for_anyone: &[i64]) -> Result<()> {
    signal::use_own_stack()?;
    for number in SIGNALS {
        // SAFETY: the caller vouches for the handler.
        unsafe { signal::handle(number, handler, libc::SA_ONSTACK) }?;
    }
    let mut filter = Filter::default();
    filter.add(ALLOW, &[NATIVE, is_call(libc::SYS_rt_sigreturn)]);
    for &number in for_anyone {
        filter.add(ALLOW, &[NATIVE, is_call(number)]);
    }
    filter.allow_own_calls(own);
    if let Some(descriptor) = control {
        let is_on_control = Test { offset: FIRST_ARGUMENT, value: descriptor as u32 };
        filter.add(ALLOW, &[NATIVE, is_call(libc::SYS_ioctl), is_on_control]);
    }
    filter.add(TRAP, &[]);
    filter.install()
}

// These are offsets in the kernel's `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ADDRESS_LOW: u32 = 8;
const ADDRESS_HIGH: u32 = 12;
const FIRST_ARGUMENT: u32 = 16;
const LAST_ARGUMENT: u32 = 56;

/// Holds if the 32 bits at `offset` in the description of a call equal `value`.
#[derive(Clone, Copy)]
struct Test {
    offset: u32,
    value: u32,
}

const NATIVE: Test = Test { offset: ARCHITECTURE, value: arch::AUDIT_ARCHITECTURE };

fn is_call(number: i64) -> Test {
    Test { offset: NUMBER, value: number as u32 }
}

/// A program in classic BPF.
#[derive(Default)]
struct Filter(Vec<sock_filter>);

impl Filter {
    fn allow_own_calls(&mut self, own: OwnCalls) {
        let site = arch::system_call_site().0;
        let low_is_ours = Test { offset: ADDRESS_LOW, value: site as u32 };
        let high_is_ours = Test { offset: ADDRESS_HIGH, value: (site >> 32) as u32 };
        match own {
            OwnCalls::All => self.add(ALLOW, &[NATIVE, low_is_ours, high_is_ours]),
            OwnCalls::Only(numbers) => {
                for &number in numbers {
                    self.add(ALLOW, &[is_call(number), NATIVE, low_is_ours, high_is_ours]);
                }
            }
            OwnCalls::Keyed => {
                self.add(ALLOW, &[Test { offset: LAST_ARGUMENT, value: raw::OWN_CALL_KEY }]);
                for number in calls::NUMBERS {
                    self.add(TRAP, &[is_call(number)]);
                }
                self.add(ALLOW, &[]);
            }
            OwnCalls::Outside(code) => {
                for &span in code {
                    self.trap_calls_from(span);
                }
                self.add(ALLOW, &[]);
            }
        }
    }

    /// Adds a rule that gives `verdict` if all tests hold, and otherwise goes on to the next rule.
    fn add(&mut self, verdict: u32, tests: &[Test]) {
        for (index, test) in tests.iter().enumerate() {
            let rest_of_rule = 2 * (tests.len() - index) as u8 - 1;
            self.load(test.offset);
            self.jump(libc::BPF_JEQ, test.value, 0, rest_of_rule);
        }
        self.decide(verdict);
    }

    /// BPF compares only 32 bits at a time, so there is one rule for each 4 GiB that `code` reaches into.
    fn trap_calls_from(&mut self, code: Span) {
        for high in code.start.0 >> 32..=code.end.0 >> 32 {
            let Some(part) = code.overlap(Span::at(Addr(high << 32), 1 << 32)) else { continue };
            self.load(ADDRESS_HIGH);
            self.jump(libc::BPF_JEQ, high as u32, 0, 4);
            self.load(ADDRESS_LOW);
            self.jump(libc::BPF_JGE, part.start.0 as u32, 0, 2);
            self.jump(libc::BPF_JGT, (part.end.0 - 1) as u32, 1, 0);
            self.decide(TRAP);
        }
    }

    fn load(&mut self, offset: u32) {
        self.0.push(sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset });
    }

    fn jump(&mut self, comparison: u32, value: u32, skip_if_true: u8, skip_if_false: u8) {
        let code = (libc::BPF_JMP | comparison) as u16;
        self.0.push(sock_filter { code, jt: skip_if_true, jf: skip_if_false, k: value });
    }

    fn decide(&mut self, verdict: u32) {
        self.0.push(sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: verdict });
    }

    fn install(mut self) -> Result<()> {
        // SAFETY: the call takes no memory.
        unsafe { sys::call(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as u64, 1]) }?;
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };
        // Without this flag, older kernels switch off speculative store bypass, and the code runs at another speed.
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let arguments = [libc::SECCOMP_SET_MODE_FILTER.into(), flags, &raw const program as u64];
        // SAFETY: the kernel only reads the program.
        unsafe { sys::call(libc::SYS_seccomp, arguments) }.map(drop)
    }
}
