//! Switching stacks: onto the application's for one timed call, and off the one that the kernel gave this process.

use cere_dumps_format::Cycles;
use cere_dumps_format::dump::Entry;
use cere_process::arch::BorrowedThread;
use cere_process::{Span, clear_registers, read_clock, sys};
use std::arch::{asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

// The region starts with every register cleared, so these variables hold what we need after it has returned.
static OWN_STACK: AtomicU64 = AtomicU64::new(0);
static THUNK: AtomicU64 = AtomicU64::new(0);
static STARTED: AtomicU64 = AtomicU64::new(0);

/// Calls the region and returns its cycles. The instructions between the two readings of the clock are the same as in
/// the hook that times the region in the application.
#[unsafe(naked)]
unsafe extern "C" fn timed_call(entry: &Entry) -> u64 {
    naked_asm!(
        // A debugger's backtrace ends here.
        ".cfi_startproc",
        ".cfi_undefined rip",
        // Save our registers. `rax` is pushed only to make room for our floating-point control words.
        ".irp register, rbp, rbx, r12, r13, r14, r15, rax",
        "push \\register",
        ".endr",
        "stmxcsr [rsp]",
        "fnstcw [rsp + 4]",
        "mov [rip + {own_stack}], rsp",
        // Take on the application's control words, stack and argument.
        "ldmxcsr [rdi + {float}]",
        "fldcw [rdi + {float} + 4]",
        "mov rax, [rdi + {entry_thunk}]",
        "mov [rip + {thunk}], rax",
        "mov rsp, [rdi + {stack}]",
        "mov rdi, [rdi + {arguments}]",
        read_clock!(),
        "mov [rip + {started}], rax",
        clear_registers!(),
        "call [rip + {thunk}]",
        read_clock!(),
        "sub rax, [rip + {started}]",
        // Go back to our own stack, control words and registers.
        "mov rsp, [rip + {own_stack}]",
        "ldmxcsr [rsp]",
        "fldcw [rsp + 4]",
        ".irp register, rcx, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
        ".cfi_endproc",
        own_stack = sym OWN_STACK,
        thunk = sym THUNK,
        started = sym STARTED,
        float = const offset_of!(Entry, float_control),
        entry_thunk = const offset_of!(Entry, thunk),
        stack = const offset_of!(Entry, stack),
        arguments = const offset_of!(Entry, arguments),
    )
}

/// Calls the region on its own stack and thread-local storage.
///
/// # Safety
/// The memory must be as it was at the region's entry, and signal handlers must not use thread-local storage.
pub unsafe fn call_region(entry: &Entry) -> sys::Result<Cycles> {
    // SAFETY: The caller vouches for the memory and the handlers. Nothing of ours runs on the borrowed storage but the
    // call.
    unsafe {
        let _thread = BorrowedThread::enter(entry.thread_pointer)?;
        Ok(Cycles(timed_call(entry)))
    }
}

/// Leaves the present stack for good, and calls `body` on `stack`.
pub fn continue_on<T>(stack: Span, body: extern "C" fn(Box<T>) -> !, argument: Box<T>) -> ! {
    // SAFETY: `body` never returns, so no frame of the old stack is used again.
    unsafe {
        asm!("mov rsp, {}", "call {}", in(reg) stack.end.0, in(reg) body, in("rdi") Box::into_raw(argument), options(noreturn))
    }
}
