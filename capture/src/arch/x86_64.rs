//! The assembly and the machine code for x86-64.

use cere_process::arch::{Context, Jump, RETURN, SYSTEM_CALL, jump_to};
use cere_process::{Addr, Span};
use framehop::x86_64::UnwindRegsX86_64;
use std::arch::{asm, global_asm};

/// The relocations by which an object gets a function's address: `GLOB_DAT` and `JUMP_SLOT`.
pub const IMPORT_RELOCATIONS: [u32; 2] = [6, 7];

/// The instruction `int3`. Its `SIGTRAP` comes with the address after it.
pub const BREAKPOINT: [u8; 1] = [0xcc];

/// Reserves that many zeroed bytes in each thread's static storage, under the symbol that the assembly in this file uses.
macro_rules! reserve_thread_storage {
    ($bytes:expr) => {
        std::arch::global_asm!(
            ".pushsection .tbss, \"awT\", @nobits",
            ".globl cere_local",
            ".hidden cere_local",
            ".balign 8",
            "cere_local: .zero {bytes}",
            ".popsection",
            bytes = const $bytes,
        );
    };
}
pub(crate) use reserve_thread_storage;

/// Returns how far that storage lies from the thread pointer, which is the same in every thread.
pub fn thread_storage_offset() -> u64 {
    let offset;
    // SAFETY: this reads a word that the dynamic linker has filled in.
    unsafe { asm!("mov {}, [rip + cere_local@GOTTPOFF]", out(reg) offset, options(pure, readonly, nostack)) };
    offset
}

/// The hook's frame on the application's stack. Its address is the stack pointer that the region is called with.
///
/// Only the hook's assembly makes one. A slice's dump holds one on its stack, so the layout is part of that format.
#[repr(C)]
pub struct HookFrame {
    /// The address of the region's switch.
    pub switch: Addr,
    pub arguments: Addr,
    /// The function that unpacks the arguments and calls the region.
    pub thunk: Addr,
    /// The clock just before that call.
    pub started: u64,
    /// These are a word for alignment, the caller's six preserved registers, and the return address.
    _saved: [u64; 8],
}

/// Part of [`define_hook`]. It calls a function with the hook's frame, on the thread's hook stack, and preserves `rsi` unless that
/// stack has yet to be made.
macro_rules! call_on_own_stack {
    ($function:literal) => {
        concat!(
            "mov rbx, rsp
             .cfi_def_cfa_register rbx
             mov r12, [rip + cere_local@GOTTPOFF]
             mov qword ptr fs:[r12 + {busy}], 1
             mov rax, fs:[r12 + {stack}]
             test rax, rax
             jnz 3f
             and rsp, -16
             call {new_stack}
             3:
             mov rsp, rax
             mov rdi, rbx
             call ",
            $function,
            "
             mov rsp, rbx
             .cfi_def_cfa_register rsp
             mov qword ptr fs:[r12 + {busy}], 0"
        )
    };
}
pub(crate) use call_on_own_stack;

/// Defines `cere_hook(switch, arguments, thunk)`, which calls `enter(frame)`, then the region, and then `leave(frame, clock)`.
///
/// `busy` and `stack` are offsets in the thread's storage. While the first word is set, the hook only calls the region. The second
/// holds the top of the stack for `enter` and `leave`, and `new_stack` is called for one while it is zero.
macro_rules! define_hook {
    (busy: $busy:expr, stack: $stack:expr, new_stack: $new_stack:path, enter: $enter:path, leave: $leave:path $(,)?) => {
        std::arch::global_asm!(
            ".globl cere_hook",
            ".hidden cere_hook",
            "cere_hook:",
            ".cfi_startproc",
            "mov rax, [rip + cere_local@GOTTPOFF]",
            "cmp qword ptr fs:[rax + {busy}], 0",
            "je 2f",
            "mov rdi, rsi",
            "jmp rdx",
            "2:",
            ".irp register, rbp, rbx, r12, r13, r14, r15",
            "push \\register",
            ".cfi_adjust_cfa_offset 8",
            ".cfi_rel_offset \\register, 0",
            ".endr",
            "sub rsp, 40",
            ".cfi_adjust_cfa_offset 40",
            "mov [rsp], rdi",
            "mov [rsp + {arguments}], rsi",
            "mov [rsp + {thunk}], rdx",
            $crate::arch::call_on_own_stack!("{enter}"),
            "mov rdi, [rsp + {arguments}]",
            cere_process::read_clock!(),
            "mov [rsp + {started}], rax",
            cere_process::clear_registers!(),
            "call [rsp + {thunk}]",
            cere_process::read_clock!(),
            "mov rsi, rax",
            $crate::arch::call_on_own_stack!("{leave}"),
            "add rsp, 40",
            ".cfi_adjust_cfa_offset -40",
            ".irp register, r15, r14, r13, r12, rbx, rbp",
            "pop \\register",
            ".cfi_adjust_cfa_offset -8",
            ".cfi_restore \\register",
            ".endr",
            "ret",
            ".cfi_endproc",
            busy = const $busy,
            stack = const $stack,
            new_stack = sym $new_stack,
            enter = sym $enter,
            leave = sym $leave,
            arguments = const std::mem::offset_of!($crate::arch::HookFrame, arguments),
            thunk = const std::mem::offset_of!($crate::arch::HookFrame, thunk),
            started = const std::mem::offset_of!($crate::arch::HookFrame, started),
        );
    };
}
pub(crate) use define_hook;

/// The body of a naked function with which a thread starts. It passes its argument to `prepare`, which returns a function and an
/// argument, and then jumps to that function.
macro_rules! start_thread_after {
    ($prepare:path) => {
        std::arch::naked_asm!("push rax", "call {}", "pop rcx", "mov rdi, rdx", "jmp rax", sym $prepare)
    };
}
pub(crate) use start_thread_after;

/// The body of a naked signal handler that calls `handler` on another stack. `stack` is the offset in the thread's storage of
/// that stack's top. While it is zero, the handler stays on the stack that the kernel chose.
macro_rules! handle_signal_on_stack {
    ($handler:path, $stack:expr) => {
        std::arch::naked_asm!(
            "mov rbx, rsp",
            "mov rax, [rip + cere_local@GOTTPOFF]",
            "mov rax, fs:[rax + {stack}]",
            "test rax, rax",
            "cmovnz rsp, rax",
            "and rsp, -16",
            "call {handler}",
            // Returning from the signal restores `rbx`.
            "mov rsp, rbx",
            "ret",
            stack = const $stack,
            handler = sym $handler,
        )
    };
}
pub(crate) use handle_signal_on_stack;

/// Returns a function that makes the system call `number` with its first three arguments.
pub fn make_system_call(number: i64) -> Vec<u8> {
    let load = [0xb8]; // mov eax, number
    [&load[..], &(number as u32).to_le_bytes(), &SYSTEM_CALL, &RETURN].concat()
}

/// Returns machine code that adds one to the word at offset `counter` from the thread pointer, and jumps to `target`.
pub fn count_and_jump(counter: u64, target: Addr) -> Vec<u8> {
    let increment = [0x64, 0x48, 0xff, 0x04, 0x25]; // inc qword ptr fs:[counter]
    [&increment[..], &(counter as u32).to_le_bytes(), &jump_to(target)].concat()
}

/// Returns machine code that puts `original` back at `entry`, counts as [`count_and_jump`] does, and jumps to `entry`.
///
/// It changes `r10` and `r11`, which hold nothing when a C function is entered.
pub fn restore_count_and_jump(entry: Addr, original: Jump, counter: u64) -> Vec<u8> {
    let mut code = vec![0x49, 0xbb]; // movabs r11, entry
    code.extend(entry.0.to_le_bytes());
    // Two words that overlap cover the 13 bytes.
    for start in [5, 0] {
        code.extend([0x49, 0xba]); // movabs r10, the word
        code.extend(&original[start..start + 8]);
        code.extend([0x4d, 0x89, 0x53, start as u8]); // mov [r11 + start], r10
    }
    code.extend(count_and_jump(counter, entry));
    code
}

// glibc's versions of these functions read their thresholds from its data, which the page tracker hides. Ours are hidden symbols,
// so only this library binds to them.
global_asm!(
    ".globl memcpy, memmove, memset",
    ".hidden memcpy, memmove, memset",
    "memmove:",
    "mov rax, rdi",
    "sub rax, rsi",
    "cmp rax, rdx",
    "jae memcpy",
    "mov rax, rdi",
    "2:",
    "mov cl, [rsi + rdx - 1]",
    "mov [rdi + rdx - 1], cl",
    "dec rdx",
    "jnz 2b",
    "ret",
    "memcpy:",
    "mov rax, rdi",
    "mov rcx, rdx",
    "rep movsb",
    "ret",
    "memset:",
    "mov r8, rdi",
    "mov eax, esi",
    "mov rcx, rdx",
    "rep stosb",
    "mov rax, r8",
    "ret",
);

/// Returns a thread's area for restartable sequences, which the kernel writes to.
///
/// glibc has one from 2.35 on. At first it lay in the thread's control block, and from 2.41 on it is among the thread's variables.
pub fn rseq_area(thread_pointer: Addr) -> Option<Span> {
    const SMALLEST_AREA: u32 = 32;
    let offset: *const i64;
    let size: *const u32;
    // SAFETY: this only reads the addresses of two weak symbols.
    unsafe {
        asm!(
            ".weak __rseq_offset, __rseq_size",
            "mov {}, [rip + __rseq_offset@GOTPCREL]",
            "mov {}, [rip + __rseq_size@GOTPCREL]",
            out(reg) offset,
            out(reg) size,
        );
    }
    // SAFETY: the address is null, or that of a constant of glibc.
    let offset = *unsafe { offset.as_ref() }?;
    // SAFETY: the same holds for this one.
    let size = *unsafe { size.as_ref() }?;
    if size == 0 {
        return None;
    }
    Some(Span::at(Addr(thread_pointer.0.wrapping_add_signed(offset)), size.max(SMALLEST_AREA).into()))
}

pub fn unwind_registers(context: &Context, stack: Addr) -> UnwindRegsX86_64 {
    UnwindRegsX86_64::new(context.instruction().0, stack.0, context.frame().0)
}

/// Whether the bytes before `address` can be a call, direct or through a register or memory.
pub fn may_follow_call(address: Addr) -> bool {
    let mut before = [0; 7];
    if cere_process::sys::peek(address - before.len() as u64, &mut before).is_err() {
        return false;
    }
    let is_indirect = |pair: &[u8]| pair[0] == 0xff && pair[1] & 0b0011_1000 == 0b0001_0000;
    before[2] == 0xe8 || before.windows(2).any(is_indirect)
}
