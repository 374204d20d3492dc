use crate::local::Local;
use crate::switch::SwitchRef;
use cere_process::arch::Context;
use cere_process::signal::{Handler, Info};
use cere_process::{Addr, ForeignMemory, Span, clear_registers, heap, read_clock};
use framehop::x86_64::UnwindRegsX86_64;
use std::arch::{asm, global_asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

/// The hook's frame on the application's stack. Its address is the stack pointer that the region is called with.
#[repr(C)]
pub struct Call {
    pub switch: SwitchRef,
    pub arguments: Addr,
    pub thunk: Addr,
    pub started: u64,
    /// Alignment, the caller's six preserved registers, and the return address.
    _saved: [u64; 8],
}

/// The relocations by which an object gets a function's address: `GLOB_DAT` and `JUMP_SLOT`.
pub const IMPORTS: [u32; 2] = [6, 7];
/// The application's signal handlers may run on it.
const HOOK_STACK_BYTES: u64 = 8 << 20;

global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".globl cere_local",
    ".hidden cere_local",
    ".balign 8",
    "cere_local: .zero {bytes}",
    ".popsection",
    bytes = const size_of::<Local>(),
);

/// How far each thread's [`Local`] lies from its thread pointer.
pub fn local_offset() -> u64 {
    let offset;
    // SAFETY: reads a word that the dynamic linker has filled in.
    unsafe { asm!("mov {}, [rip + cere_local@GOTTPOFF]", out(reg) offset, options(pure, readonly, nostack)) };
    offset
}

/// Runs on the application's stack, at a thread's first call of the hook.
extern "C" fn new_hook_stack() -> u64 {
    let top = heap::pages(HOOK_STACK_BYTES).map_or_else(|_| std::process::abort(), |stack| stack.end.0);
    Local::current().stack.store(top, Relaxed);
    top
}

pub fn free_hook_stack(thread: &Local) {
    if let top @ 1.. = thread.stack.swap(0, Relaxed) {
        // SAFETY: the thread is not on that stack, and will not be again.
        let _ = unsafe { ForeignMemory::claim() }.unmap(Span::new(Addr(top - HOOK_STACK_BYTES), Addr(top)));
    }
}

/// A thread's first function, which takes a [`crate::threads::Birth`].
pub fn thread_entry() -> Addr {
    #[unsafe(naked)]
    unsafe extern "C" fn entry() {
        naked_asm!("push rax", "call {}", "pop rcx", "mov rdi, rdx", "jmp rax", sym crate::threads::on_birth)
    }
    Addr::of(entry as *const ())
}

/// The sampler's handler. It leaves the stack that the kernel chose at once, and works on the thread's own for handlers.
pub fn sampler_entry() -> Handler {
    #[unsafe(naked)]
    extern "C" fn entry(_: i32, _: &Info, _: &mut Context) {
        naked_asm!(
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
            stack = const offset_of!(Local, handler_stack),
            handler = sym crate::sampler::on_timer,
        )
    }
    entry
}

/// Machine code that adds one to the word at `offset` from the thread pointer, and jumps to `target`.
pub fn count_and_jump(offset: u64, target: Addr) -> Vec<u8> {
    let increment = [0x64, 0x48, 0xff, 0x04, 0x25]; // inc qword ptr fs:[offset]
    [&increment[..], &(offset as u32).to_le_bytes(), &cere_process::arch::jump_to(target)].concat()
}

/// Machine code that puts `bytes` back at `entry`, and then does as [`count_and_jump`] to there. It changes `r10` and `r11`,
/// which hold nothing when a C function is entered.
pub fn mend_count_and_jump(entry: Addr, bytes: [u8; 13], offset: u64) -> Vec<u8> {
    let mut code = [&[0x49, 0xbb][..], &entry.0.to_le_bytes()].concat(); // movabs r11, entry
    for start in [5, 0] {
        code.extend([0x49, 0xba]); // movabs r10, eight of the bytes
        code.extend(&bytes[start..start + 8]);
        code.extend([0x4d, 0x89, 0x53, start as u8]); // mov [r11 + start], r10
    }
    code.extend(count_and_jump(offset, entry));
    code
}

/// `int3`. Its `SIGTRAP` comes with the address after it.
pub const BREAKPOINT: [u8; 1] = [0xcc];

pub fn hook() -> Addr {
    unsafe extern "C" {
        fn cere_hook();
    }
    Addr::of(cere_hook as *const ())
}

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

// hook(switch, arguments, thunk). Our own work happens on our own stack, and the region starts from cleared registers,
// so the application, a cloned child and the loader all call it from the very same state, dead stack included.
// No Rust frame stands between the region and its caller: exceptions unwind through here by the CFI alone.
global_asm!(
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
    call_on_own_stack!("{enter}"),
    "mov rdi, [rsp + {arguments}]",
    read_clock!(),
    "mov [rsp + {started}], rax",
    clear_registers!(),
    "call [rsp + {thunk}]",
    read_clock!(),
    "mov rsi, rax",
    call_on_own_stack!("{leave}"),
    "add rsp, 40",
    ".cfi_adjust_cfa_offset -40",
    ".irp register, r15, r14, r13, r12, rbx, rbp",
    "pop \\register",
    ".cfi_adjust_cfa_offset -8",
    ".cfi_restore \\register",
    ".endr",
    "ret",
    ".cfi_endproc",
    busy = const offset_of!(Local, busy),
    stack = const offset_of!(Local, stack),
    new_stack = sym new_hook_stack,
    enter = sym crate::enter,
    leave = sym crate::leave,
    arguments = const offset_of!(Call, arguments),
    thunk = const offset_of!(Call, thunk),
    started = const offset_of!(Call, started),
);

// glibc's versions read their thresholds from its data, which the tracker moves away. These bind within this library.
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

/// Where this library is loaded.
pub fn own_object() -> Span {
    let (start, end);
    // SAFETY: only takes the addresses of two symbols that the linker defines.
    unsafe {
        asm!(".hidden __ehdr_start, _end", "lea {}, [rip + __ehdr_start]", "lea {}, [rip + _end]", out(reg) start, out(reg) end);
    }
    Span::new(Addr(start), Addr(end)).whole_pages()
}

/// A thread's restartable-sequence area, which the kernel writes to. glibc has one from 2.35 on: first in the thread's control
/// block, and from 2.41 on among its variables.
pub fn rseq_area(thread_pointer: Addr) -> Option<Span> {
    let (offset, size): (*const i64, *const u32);
    // SAFETY: reads two weak symbols' addresses, which are null or glibc's constants.
    let (offset, size) = unsafe {
        asm!(
            ".weak __rseq_offset, __rseq_size",
            "mov {}, [rip + __rseq_offset@GOTPCREL]",
            "mov {}, [rip + __rseq_size@GOTPCREL]",
            out(reg) offset,
            out(reg) size,
        );
        (*offset.as_ref()?, *size.as_ref()?)
    };
    let start = thread_pointer.0.wrapping_add_signed(offset);
    (size != 0).then(|| Span::at(Addr(start), size.max(32).into()))
}

pub fn unwind_registers(context: &Context) -> UnwindRegsX86_64 {
    UnwindRegsX86_64::new(context.instruction().0, context.stack().0, context.frame().0)
}
