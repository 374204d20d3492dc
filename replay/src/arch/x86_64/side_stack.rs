//! Runs a function of the loader that captured code calls on a stack of ours.
//!
//! A dump holds only as much of the application's stack as the captured call used. A function that stands in for a
//! captured one may need more than that one did, and would then fault on the next page.

use cere_process::sys::{self, Errno};
use cere_process::{Addr, heap};
use std::arch::naked_asm;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const STACK_BYTES: u64 = 64 << 10;

/// Each trampoline calls the function at its own position in [`FUNCTIONS`].
const TRAMPOLINES: [unsafe extern "C" fn(); 4] = [trampoline::<0>, trampoline::<1>, trampoline::<2>, trampoline::<3>];

static FUNCTIONS: [AtomicU64; TRAMPOLINES.len()] = [const { AtomicU64::new(0) }; _];
static STACK_END: AtomicU64 = AtomicU64::new(0);
static CALLERS_STACK: AtomicU64 = AtomicU64::new(0);
/// There is one stack, so the threads of a team take turns.
static IS_IN_USE: AtomicU64 = AtomicU64::new(0);

#[unsafe(naked)]
unsafe extern "C" fn trampoline<const POSITION: usize>() {
    naked_asm!(
        "2:",
        "lock bts qword ptr [rip + {is_in_use}], 0",
        "jnc 3f",
        "pause",
        "jmp 2b",
        "3:",
        "mov [rip + {callers_stack}], rsp",
        "mov rsp, [rip + {stack_end}]",
        "call [rip + {functions} + 8 * {position}]",
        "mov rsp, [rip + {callers_stack}]",
        "mov qword ptr [rip + {is_in_use}], 0",
        "ret",
        is_in_use = sym IS_IN_USE,
        callers_stack = sym CALLERS_STACK,
        stack_end = sym STACK_END,
        functions = sym FUNCTIONS,
        position = const POSITION,
    )
}

/// Returns code that calls `function`, and uses nothing of its caller's stack. The function must take all of its arguments
/// in registers, and must not call another that is served in this way.
pub fn on_side_stack(function: *const ()) -> sys::Result<*const ()> {
    if STACK_END.load(Relaxed) == 0 {
        STACK_END.store(heap::stack(STACK_BYTES)?.end.0, Relaxed);
    }
    let address = Addr::of(function).0;
    let position = FUNCTIONS.iter().position(|known| [0, address].contains(&known.load(Relaxed)));
    let position = position.ok_or(Errno::ENOMEM)?;
    FUNCTIONS[position].store(address, Relaxed);
    Ok(TRAMPOLINES[position] as *const ())
}
