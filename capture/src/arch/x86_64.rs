use crate::switch::SwitchRef;
use cere_dumps_format::plan::Switch;
use cere_process::{Addr, Span, clear_registers, read_clock};
use framehop::x86_64::UnwindRegsX86_64;
use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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

/// The thread whose invocations are watched.
static OWNER: AtomicU64 = AtomicU64::new(0);
static STACK_TOP: AtomicU64 = AtomicU64::new(0);
/// Set while the hook is on its own stack, where a signal handler may find it.
static BUSY: AtomicU64 = AtomicU64::new(0);

pub fn give_hook_a_stack(stack: Span) {
    STACK_TOP.store(stack.end.0, Relaxed);
}

pub fn watch_this_thread() {
    OWNER.store(cere_process::arch::thread_pointer().0, Relaxed);
}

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
             mov qword ptr [rip + {busy}], 1
             mov rsp, [rip + {stack}]
             mov rdi, rbx
             call ",
            $function,
            "
             mov rsp, rbx
             .cfi_def_cfa_register rsp
             mov qword ptr [rip + {busy}], 0"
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
    "mov rax, fs:0",
    "xor rax, [rip + {owner}]",
    "or rax, [rip + {busy}]",
    "jz 2f",
    "mov qword ptr [rdi + {enabled}], 0",
    "mov rax, [rdi + {stranger}]",
    "mov qword ptr [rax], 1",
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
    owner = sym OWNER,
    busy = sym BUSY,
    stack = sym STACK_TOP,
    enter = sym crate::enter,
    leave = sym crate::leave,
    enabled = const offset_of!(Switch, enabled),
    stranger = const offset_of!(Switch, stranger),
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

/// This thread's restartable-sequence area, which the kernel writes to. glibc has one from 2.35 on.
pub fn rseq_area() -> Option<Span> {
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
    let start = cere_process::arch::thread_pointer().0.wrapping_add_signed(offset);
    (size != 0).then(|| Span::at(Addr(start), size.max(32).into()))
}

pub fn unwind_registers(context: &cere_process::arch::Context) -> UnwindRegsX86_64 {
    UnwindRegsX86_64::new(context.instruction().0, context.stack().0, context.frame().0)
}
