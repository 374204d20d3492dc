//! Runs a function of the loader that captured code calls on a stack of ours.
//!
//! A dump holds only as much of the application's stack as the captured call used. A function that stands in for a
//! captured one may need more than that one did, and would then fault on the next page.

use cere_process::{Addr, heap, sys};
use std::arch::naked_asm;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const STACK_BYTES: u64 = 64 << 10;

static FUNCTION: AtomicU64 = AtomicU64::new(0);
static STACK_END: AtomicU64 = AtomicU64::new(0);
static CALLERS_STACK: AtomicU64 = AtomicU64::new(0);
/// There is one stack, so the threads of a team take turns.
static IS_IN_USE: AtomicU64 = AtomicU64::new(0);

#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
    naked_asm!(
        "2:",
        "pause",
        "lock bts qword ptr [rip + {is_in_use}], 0",
        "jc 2b",
        "mov [rip + {callers_stack}], rsp",
        "mov rsp, [rip + {stack_end}]",
        "call [rip + {function}]",
        "mov rsp, [rip + {callers_stack}]",
        "mov qword ptr [rip + {is_in_use}], 0",
        "ret",
        is_in_use = sym IS_IN_USE,
        callers_stack = sym CALLERS_STACK,
        stack_end = sym STACK_END,
        function = sym FUNCTION,
    )
}

/// Returns code that calls `function`, and uses nothing of its caller's stack. It serves only the function that was
/// given last, which must take all of its arguments in registers.
pub fn on_side_stack(function: *const ()) -> sys::Result<*const ()> {
    STACK_END.store(heap::stack(STACK_BYTES)?.end.0, Relaxed);
    FUNCTION.store(Addr::of(function).0, Relaxed);
    Ok(trampoline as *const ())
}
