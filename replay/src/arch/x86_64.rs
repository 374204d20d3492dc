use cere_dumps_format::Cycles;
use cere_dumps_format::dump::Entry;
use cere_process::arch::BorrowedThread;
use cere_process::{Addr, Span, clear_registers, read_clock, sys};
use cere_replay_protocol::MARKERS;
use object::elf;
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
        // A debugger's backtrace ends here.
        ".cfi_startproc",
        ".cfi_undefined rip",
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

/// A symbol's address, and then code that jumps to it.
pub fn slot(target: Addr) -> [u8; 14] {
    let mut slot = [0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0x25, 0xf2, 0xff, 0xff, 0xff]; // jmp [rip - 14]
    slot[..8].copy_from_slice(&target.0.to_le_bytes());
    slot
}

/// A place in an object that refers to a symbol.
pub struct Fixup {
    pub at: Addr,
    pub target: Addr,
    /// The symbol's [`slot`], and the first of all slots.
    pub slot: Addr,
    pub table: Addr,
    pub addend: i64,
}

impl Fixup {
    /// The value to store, and its bytes. `None` if it does not fit, or the kind is unknown.
    pub fn resolve(&self, kind: elf::RelocationType) -> Option<(i64, usize)> {
        let from = |target: Addr, origin: Addr| target.0 as i64 + self.addend - origin.0 as i64;
        let short = |value: i64| i32::try_from(value).ok().map(|_| (value, 4));
        match kind {
            elf::R_X86_64_64 => Some((from(self.target, Addr(0)), 8)),
            elf::R_X86_64_32 | elf::R_X86_64_32S => short(from(self.target, Addr(0))),
            elf::R_X86_64_PC32 | elf::R_X86_64_GOTPC32 => short(from(self.target, self.at)),
            elf::R_X86_64_PC64 | elf::R_X86_64_GOTPC64 => Some((from(self.target, self.at), 8)),
            elf::R_X86_64_PLT32 => short(from(self.target, self.at)).or(short(from(self.slot + 8, self.at))),
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                short(from(self.slot, self.at))
            }
            elf::R_X86_64_GOTOFF64 => Some((from(self.target, self.table), 8)),
            elf::R_X86_64_GOT64 => Some((from(self.slot, self.table), 8)),
            _ => None,
        }
    }
}

/// Intel's `__SSC_MARK`, which does nothing unless a tool is watching.
macro_rules! mark {
    ($tag:literal) => {
        concat!("mov ebx, ", $tag, "\n .byte 0x64, 0x67, 0x90")
    };
}

pub fn mark<const TAG: u32>() {
    // SAFETY: restores the one register that it uses.
    unsafe {
        asm!("mov rcx, rbx", mark!("{tag}"), "mov rbx, rcx", tag = const TAG, out("rcx") _, options(nomem, nostack))
    }
}

static MARKED: AtomicU64 = AtomicU64::new(0);
static RETURN_ADDRESS: AtomicU64 = AtomicU64::new(0);

/// A thunk that calls `thunk` between two marks, from the same registers and the same depth of stack.
pub fn between_marks(thunk: Addr) -> Addr {
    #[unsafe(naked)]
    unsafe extern "C" fn marked() {
        naked_asm!(
            "pop qword ptr [rip + {return_address}]",
            mark!("{start}"),
            "mov ebx, 0",
            "call [rip + {thunk}]",
            mark!("{stop}"),
            "jmp [rip + {return_address}]",
            return_address = sym RETURN_ADDRESS,
            thunk = sym MARKED,
            start = const MARKERS[0],
            stop = const MARKERS[1],
        )
    }
    MARKED.store(thunk.0, std::sync::atomic::Ordering::Relaxed);
    Addr::of(marked as *const ())
}
