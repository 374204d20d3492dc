//! Calls a patched function for a step, in such a way that only its result shows which version of it has run.
//!
//! The capture library's thunk calls it on the application's stack, and hands back every register. New code would leave other
//! scraps in both. It might also change a register that the old caller knows the old code to leave alone, or need a stack that
//! is better aligned. So we call it on the steps' own stack, and take only the bits of the result back into the frame.

use super::hook_state::{HOOK_STATE, HookState};
use cere_dumps_format::slice::Callee;
use cere_process::arch::PatchedFrame;
use std::arch::naked_asm;
use std::mem::offset_of;

/// This takes the place of a thunk, and so gets the address of a [`PatchedFrame`].
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call() {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "mov rbx, rdi",
        "mov r12, [rip + {state} + {callee}]",
        "mov rcx, [r12 + {stack_bytes}]",
        "and rsp, -16",
        "2:",
        "jrcxz 3f",
        // The arguments follow the place of the return address, which is just above the frame.
        "push qword ptr [rbx + {frame_bytes} + rcx]",
        "sub rcx, 8",
        "jmp 2b",
        "3:",
        "mov rdi, [rbx + {first}]",
        "mov rsi, [rbx + {second}]",
        "mov rdx, [rbx + {third}]",
        "mov rcx, [rbx + {fourth}]",
        "mov r8, [rbx + {fifth}]",
        "mov r9, [rbx + {sixth}]",
        // These hold the frame of a nested function's host, and the number of vectors among variable arguments.
        "mov r10, [rbx + {sixth} + 8]",
        "mov rax, [rbx + {results}]",
        "movups xmm0, [rbx + {results} + 16]",
        "movups xmm1, [rbx + {results} + 32]",
        ".irp number, 2, 3, 4, 5, 6, 7",
        "movups xmm\\number, [rbx + {other_vectors} + 16 * (\\number - 2)]",
        ".endr",
        // The function's first bytes lead to the new code, if there is any. Its probe lets a recursive entry pass.
        "call [r12 + {function}]",
        "sub rsp, 48",
        "mov [rsp], rax",
        "mov [rsp + 8], rdx",
        "movups [rsp + 16], xmm0",
        "movups [rsp + 32], xmm1",
        ".irp offset, 0, 8, 16, 24, 32, 40",
        "mov rcx, [r12 + {result_bits} + \\offset]",
        "jrcxz 4f",
        "and rcx, [rsp + \\offset]",
        "mov [rbx + {results} + \\offset], rcx",
        "4:",
        ".endr",
        "mov qword ptr [rbx + {x87_count}], 0",
        "leave",
        "ret",
        state = sym HOOK_STATE,
        callee = const offset_of!(HookState, callee),
        function = const offset_of!(Callee, function),
        stack_bytes = const offset_of!(Callee, stack_bytes),
        result_bits = const offset_of!(Callee, result_bits),
        frame_bytes = const size_of::<PatchedFrame>(),
        first = const PatchedFrame::INTEGER_ARGUMENTS[0],
        second = const PatchedFrame::INTEGER_ARGUMENTS[1],
        third = const PatchedFrame::INTEGER_ARGUMENTS[2],
        fourth = const PatchedFrame::INTEGER_ARGUMENTS[3],
        fifth = const PatchedFrame::INTEGER_ARGUMENTS[4],
        sixth = const PatchedFrame::INTEGER_ARGUMENTS[5],
        other_vectors = const offset_of!(PatchedFrame, other_vectors),
        results = const offset_of!(PatchedFrame, rax_and_rdx),
        x87_count = const offset_of!(PatchedFrame, x87_count),
    )
}
