use cere_dumps_format::Cycles;
use cere_dumps_format::dump::Entry;
use cere_process::arch::BorrowedThread;
use cere_process::{Span, clear_registers, read_clock, sys};
use std::arch::{asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

/// The region starts with every register cleared, so what must outlive it waits here.
static OWN_STACK: AtomicU64 = AtomicU64::new(0);
static THUNK: AtomicU64 = AtomicU64::new(0);
static STARTED: AtomicU64 = AtomicU64::new(0);

/// The same instructions around the call as in the application's hook.
#[unsafe(naked)]
unsafe extern "C" fn timed_call(entry: &Entry) -> u64 {
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15, rax",
        "push \\register",
        ".endr",
        "stmxcsr [rsp]",
        "fnstcw [rsp + 4]",
        "mov [rip + {own_stack}], rsp",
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
        "mov rsp, [rip + {own_stack}]",
        "ldmxcsr [rsp]",
        "fldcw [rsp + 4]",
        ".irp register, rcx, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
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
    // SAFETY: the caller's promise. Nothing of ours runs between the two switches but the call itself.
    unsafe {
        let _thread = BorrowedThread::enter(entry.thread_pointer)?;
        Ok(Cycles(timed_call(entry)))
    }
}

/// Fills the branch predictor's history tables with noise: 256 branches, each taken at random, over and over. They are
/// few enough to leave most of the region's code and branch targets in place.
pub fn scrub_predictor(seed: u64) {
    // SAFETY: touches only the registers that it names.
    unsafe {
        asm!(
            "2:",
            ".rept 8",
            "imul {seed}, {multiplier}",
            "inc {seed}",
            "mov {bits}, {seed}",
            ".rept 32",
            "add {bits}, {bits}",
            "jc 3f",
            "nop",
            "3:",
            ".endr",
            ".endr",
            "dec {rounds}",
            "jnz 2b",
            seed = inout(reg) seed => _,
            multiplier = in(reg) 0x5851_f42d_4c95_7f2d_u64,
            bits = out(reg) _,
            rounds = inout(reg) 500_u64 => _,
            options(nomem, nostack),
        );
    }
}

/// Leaves the stack that the kernel gave this process, for good.
pub fn continue_on<T>(stack: Span, body: extern "C" fn(Box<T>) -> !, argument: Box<T>) -> ! {
    // SAFETY: `body` never returns, so no frame of the old stack is used again.
    unsafe {
        asm!("mov rsp, {}", "call {}", in(reg) stack.end.0, in(reg) body, in("rdi") Box::into_raw(argument), options(noreturn))
    }
}
