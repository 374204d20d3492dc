//! The hook through which a slice's steps go in a replay.

use super::hook_state::{HOOK_STATE, HookState};
use cere_dumps_format::plan::Switch;
use cere_dumps_format::slice::Callee;
use cere_dumps_format::variables::ARGUMENT_WORDS;
use cere_process::{Addr, PAGE, clear_registers, read_clock};
use std::arch::naked_asm;
use std::mem::offset_of;

#[repr(C)]
pub struct LoggedStep {
    /// The region's position in the plan of the captured run.
    pub region: u64,
    pub cycles: i64,
}

/// The offset of the caller's registers in the hook's frame. The frame is that of the capture library's, since a slice starts in
/// one of those.
pub const SAVED_REGISTERS: u64 = 40;
/// A patched probe's thunk builds the hook's frame again when its function has returned. That has six registers more.
pub const HOOK_FRAME_BYTES: u64 = SAVED_REGISTERS + 6 * 8;

/// Stands in for the capture library's hook, and takes the same arguments: a switch, a region's arguments and its thunk.
#[unsafe(naked)]
unsafe extern "C" fn hook() {
    naked_asm!(
        // The region's next invocation must come here too.
        "mov rax, [rdi + {cell}]",
        "mov dword ptr fs:[rax], 0",
        "mov rax, [rip + {state} + {is_in_step}]",
        "cmp byte ptr [rax], 0",
        "je 2f",
        "mov rdi, rsi",
        "cmp qword ptr [rip + {state} + {room_for_thunk}], 0",
        "jne 3f",
        "jmp rdx",
        "3:",
        "sub rsp, [rip + {state} + {room_for_thunk}]",
        "call rdx",
        "add rsp, [rip + {state} + {room_for_thunk}]",
        "ret",
        "2:",
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "sub rsp, 40",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "jmp {run_step}",
        cell = const offset_of!(Switch, cell),
        state = sym HOOK_STATE,
        is_in_step = const offset_of!(HookState, is_in_step),
        room_for_thunk = const offset_of!(HookState, room_for_thunk),
        run_step = sym run_step,
    )
}

/// This is called in place of the first step's thunk, with the captured hook's frame on the stack.
#[unsafe(naked)]
unsafe extern "C" fn enter_slice() {
    naked_asm!(
        "pop qword ptr [rip + {state} + {return_address}]",
        "mov rax, [rip + {state} + {busy}]",
        "mov qword ptr [rax], 0",
        "jmp {run_step}",
        state = sym HOOK_STATE,
        busy = const offset_of!(HookState, busy),
        return_address = const offset_of!(HookState, return_address),
        run_step = sym run_step,
    )
}

/// Runs and logs the step whose frame is at the stack pointer. Then it returns to the probe, or ends the slice.
#[unsafe(naked)]
unsafe extern "C" fn run_step() {
    naked_asm!(
        "mov [rip + {state} + {frame}], rsp",
        // Keep the arguments, as far as they lie on one page. The dump may lack the next.
        "mov rdi, [rip + {state} + {arguments}]",
        "test rdi, rdi",
        "jz 5f",
        "mov rax, [rsp]",
        "imul rax, [rax + {index}], 8 * {argument_words}",
        "add rdi, rax",
        "mov rsi, [rsp + 8]",
        "mov ecx, esi",
        "or ecx, -{page}",
        "neg ecx",
        "mov eax, 8 * {argument_words}",
        "cmp ecx, eax",
        "cmova ecx, eax",
        "rep movsb",
        "5:",
        // Look for a thunk to call in place of the application's.
        "mov rdx, [rsp + 16]",
        "mov rax, [rip + {state} + {thunks}]",
        "2:",
        "mov rcx, [rax]",
        "add rax, 16",
        "cmp rcx, rdx",
        "cmove rdx, [rax - 8]",
        "test rcx, rcx",
        "jnz 2b",
        // A patched function that the table describes is called by a thunk of ours.
        "mov rcx, [rip + {state} + {callees}]",
        "jrcxz 6f",
        "mov rax, [rsp]",
        "imul rax, [rax + {index}], {callee_bytes}",
        "add rax, rcx",
        "cmp qword ptr [rax], 0",
        "je 6f",
        "mov [rip + {state} + {callee}], rax",
        "lea rdx, [rip + {call_patched}]",
        "6:",
        "mov [rip + {state} + {thunk}], rdx",
        "mov rdi, [rsp + 8]",
        // On another stack, the step still gets the same place within a page, and so the same conflicts in the cache.
        "mov rax, [rip + {state} + {step_stack}]",
        "test rax, rax",
        "jz 3f",
        "and rsp, {page} - 1",
        "lea rsp, [rsp + rax - {page}]",
        "3:",
        "mov rax, [rip + {state} + {is_in_step}]",
        "mov byte ptr [rax], 1",
        read_clock!(),
        "sub rax, [rip + {state} + {delay}]",
        "mov [rip + {state} + {started}], rax",
        clear_registers!(),
        "call [rip + {state} + {thunk}]",
        read_clock!(),
        "sub rax, [rip + {state} + {delay}]",
        "sub rax, [rip + {state} + {started}]",
        "mov rcx, [rip + {state} + {is_in_step}]",
        "mov byte ptr [rcx], 0",
        "mov rsp, [rip + {state} + {frame}]",
        "mov rcx, [rip + {state} + {next_entry}]",
        "mov [rcx + {cycles}], rax",
        "mov rax, [rsp]",
        "mov rax, [rax + {index}]",
        "mov [rcx + {region}], rax",
        "add rcx, {entry_bytes}",
        "mov [rip + {state} + {next_entry}], rcx",
        "cmp rcx, [rip + {state} + {log_end}]",
        "jne 4f",
        "jmp [rip + {state} + {return_address}]",
        "4:",
        // What the step has left in the registers must not get into the old code's memory.
        clear_registers!(),
        "xor edi, edi",
        "add rsp, 40",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
        state = sym HOOK_STATE,
        frame = const offset_of!(HookState, frame),
        arguments = const offset_of!(HookState, arguments),
        argument_words = const ARGUMENT_WORDS,
        thunks = const offset_of!(HookState, thunks),
        callees = const offset_of!(HookState, callees),
        callee = const offset_of!(HookState, callee),
        callee_bytes = const size_of::<Callee>(),
        call_patched = sym super::patched_step::call,
        thunk = const offset_of!(HookState, thunk),
        step_stack = const offset_of!(HookState, step_stack),
        is_in_step = const offset_of!(HookState, is_in_step),
        delay = const offset_of!(HookState, delay),
        started = const offset_of!(HookState, started),
        next_entry = const offset_of!(HookState, next_entry),
        log_end = const offset_of!(HookState, log_end),
        return_address = const offset_of!(HookState, return_address),
        index = const offset_of!(Switch, index),
        region = const offset_of!(LoggedStep, region),
        cycles = const offset_of!(LoggedStep, cycles),
        entry_bytes = const size_of::<LoggedStep>(),
        page = const PAGE,
    )
}

pub fn step_hook() -> Addr {
    Addr::of(hook as *const ())
}

/// Returns the thunk that runs a whole slice.
pub fn slice_thunk() -> Addr {
    Addr::of(enter_slice as *const ())
}
