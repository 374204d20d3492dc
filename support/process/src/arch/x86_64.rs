use crate::sys::{self, Result};
use crate::{Addr, Span};
use alloc::vec::Vec;
use core::arch::x86_64::{__cpuid_count, _mm_clflush, _mm_lfence, _mm_mfence, _rdtsc};
use core::arch::{asm, global_asm};
use serde::{Deserialize, Serialize};

pub const CACHE_LINE: usize = 64;
pub(crate) const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
/// What glibc registers its restartable sequences with.
pub const RSEQ_SIGNATURE: u64 = 0x5305_3053;

global_asm!(
    ".pushsection .text.cere_system_call, \"ax\", @progbits",
    ".globl cere_system_call, cere_system_call_site, cere_signal_return",
    ".hidden cere_system_call, cere_system_call_site, cere_signal_return",
    "cere_system_call:",
    "mov rax, rdi",
    "mov rdi, [rsi]",
    "mov rdx, [rsi + 16]",
    "mov r10, [rsi + 24]",
    "mov r8, [rsi + 32]",
    "mov r9, [rsi + 40]",
    "mov rsi, [rsi + 8]",
    "syscall",
    "cere_system_call_site:",
    "ret",
    "cere_signal_return:",
    "mov rax, {sigreturn}",
    "syscall",
    ".popsection",
    sigreturn = const libc::SYS_rt_sigreturn,
);

unsafe extern "C" {
    #[link_name = "cere_system_call"]
    pub(crate) fn system_call(number: i64, arguments: &[u64; 6]) -> i64;
    fn cere_system_call_site();
    fn cere_signal_return();
}

/// The address that seccomp sees for all of our own calls.
pub(crate) fn system_call_site() -> Addr {
    Addr::of(cere_system_call_site as *const ())
}

pub(crate) fn signal_return() -> usize {
    cere_signal_return as *const () as usize
}

/// Assembly that leaves the time-stamp counter in `rax`, after all earlier instructions and before all later ones.
/// It overwrites `rdx`. The application and the loader both time a region with it.
#[macro_export]
macro_rules! read_clock {
    () => {
        "lfence\n rdtsc\n lfence\n shl rdx, 32\n or rax, rdx"
    };
}

/// Assembly that zeroes every register but `rdi` and `rsp`. A region can copy leftovers of registers into its result,
/// as a struct's padding; starting every call from the same registers makes even those bytes repeat.
#[macro_export]
macro_rules! clear_registers {
    () => {
        ".irp register, eax, ebx, ecx, edx, esi, ebp, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
         xor \\register, \\register
         .endr
         .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
         xorps xmm\\number, xmm\\number
         .endr"
    };
}

/// Where glibc's thread control block has the list of its thread's storage, its flag for other threads, and its id.
pub const THREAD_STORAGE_LIST: u64 = 0x8;
pub const THREAD_HAS_COMPANY: u64 = 0x18;
pub const THREAD_ID: u64 = 0x2d0;
/// An instruction that returns from a function.
pub const RETURN: [u8; 1] = [0xc3];

pub fn clock() -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

/// A figure that doubles while this core's other hardware thread is busy, whatever the clock rate: the time of instructions
/// that only take issue slots, over that of ones that wait for each other. It takes under a millisecond.
pub fn crowding() -> f64 {
    let started = clock();
    // SAFETY: the loop changes only its counter and the flags.
    unsafe {
        asm!(".p2align 6", "2:", ".rept 60", "nop", ".endr", "dec {0:e}", "jnz 2b", inout(reg) 80_000 => _, options(nomem, nostack));
    }
    let between = clock();
    // SAFETY: the same, and a scratch register.
    unsafe {
        asm!("2:", ".rept 8", "imul {1}, {1}", ".endr", "dec {0:e}", "jnz 2b", inout(reg) 10_000 => _, inout(reg) 3u64 => _, options(nomem, nostack));
    }
    (between - started) as f64 / (clock() - between) as f64
}

/// Takes effect by [`finish_evictions`].
///
/// # Safety
/// `span` must be readable.
pub(crate) unsafe fn flush(span: Span) {
    let quick = has_clflushopt();
    for line in (span.start.0..span.end.0).step_by(CACHE_LINE) {
        // SAFETY: the caller vouches for the address, and the processor has the instruction.
        unsafe {
            if quick { asm!("clflushopt [{}]", in(reg) line, options(nostack)) } else { _mm_clflush(line as *const u8) }
        }
    }
}

pub fn finish_evictions() {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _mm_mfence() }
}

/// Asks once: in a virtual machine `cpuid` takes microseconds.
fn has_clflushopt() -> bool {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static LEAF: AtomicU32 = AtomicU32::new(0);
    if LEAF.load(Relaxed) == 0 {
        LEAF.store(__cpuid_count(7, 0).ebx | 1, Relaxed);
    }
    LEAF.load(Relaxed) & 1 << 23 != 0
}

/// The size of a core's own largest cache. AMD has only the extended leaf, where a Skylake Xeon gives 256 KiB for 1 MiB.
pub fn core_cache_bytes() -> u64 {
    let listed = (0..8).map(|index| __cpuid_count(4, index)).take_while(|cache| cache.eax & 31 != 0);
    let second_level = listed.filter(|cache| cache.eax >> 5 & 7 == 2).map(|cache| {
        let ways_partitions_line_and_sets = [cache.ebx >> 22, cache.ebx >> 12 & 1023, cache.ebx & 4095, cache.ecx];
        ways_partitions_line_and_sets.into_iter().map(|less_one| u64::from(less_one) + 1).product()
    });
    second_level.fold(u64::from(__cpuid_count(0x8000_0006, 0).ecx >> 16).max(256) << 10, u64::max)
}

/// The address of this thread's control block, which thread-local storage hangs from.
pub fn thread_pointer() -> Addr {
    let pointer;
    // SAFETY: the ABI keeps the block's own address in its first word.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    Addr(pointer)
}

/// Runs with another thread's local storage while it lives.
pub struct BorrowedThread(Addr);

impl BorrowedThread {
    /// # Safety
    /// Until it is dropped, no Rust code and no C library of ours may use thread-local storage or `errno`.
    pub unsafe fn enter(pointer: Addr) -> Result<Self> {
        let own = thread_pointer();
        Self::set(pointer)?;
        Ok(Self(own))
    }

    fn set(pointer: Addr) -> Result<()> {
        const ARCH_SET_FS: u64 = 0x1002;
        // SAFETY: by the contract of `enter`.
        unsafe { sys::call(libc::SYS_arch_prctl, [ARCH_SET_FS, pointer.0]) }.map(drop)
    }
}

impl Drop for BorrowedThread {
    fn drop(&mut self) {
        let _ = Self::set(self.0);
    }
}

/// Rounding modes, flush-to-zero and the sticky flags of SSE, and the x87 control word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct FloatControl {
    pub sse: u32,
    pub x87: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    AsCaptured = 0,
    Down = 1,
    Up = 2,
    TowardZero = 3,
}

impl FloatControl {
    pub fn rounding(self, mode: Rounding) -> Self {
        const SSE_SHIFT: u32 = 13;
        const X87_SHIFT: u32 = 10;
        if mode == Rounding::AsCaptured {
            return self;
        }
        let sse = self.sse & !(3 << SSE_SHIFT) | (mode as u32) << SSE_SHIFT;
        let x87 = self.x87 & !(3 << X87_SHIFT) | (mode as u16) << X87_SHIFT;
        Self { sse, x87 }
    }

    pub fn current() -> Self {
        let mut control = Self::default();
        // SAFETY: stores into the two fields.
        unsafe { asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) &raw mut control, options(nostack)) };
        control
    }
}

/// The instruction-set extensions of a processor, as bits in the order of [`EXTENSIONS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features(pub u64);

/// Name, `cpuid` leaf, register (`ebx`, `ecx`, `edx`) and bit. Dumps store positions in this list: only append to it.
#[rustfmt::skip]
const EXTENSIONS: [(&str, u32, usize, u32); 31] = [
    ("sse3", 1, 1, 0), ("pclmul", 1, 1, 1), ("ssse3", 1, 1, 9), ("fma", 1, 1, 12), ("sse4.1", 1, 1, 19),
    ("sse4.2", 1, 1, 20), ("movbe", 1, 1, 22), ("popcnt", 1, 1, 23), ("aes", 1, 1, 25), ("avx", 1, 1, 28),
    ("f16c", 1, 1, 29), ("bmi", 7, 0, 3), ("avx2", 7, 0, 5), ("bmi2", 7, 0, 8), ("rtm", 7, 0, 11),
    ("avx512f", 7, 0, 16), ("avx512dq", 7, 0, 17), ("adx", 7, 0, 19), ("avx512cd", 7, 0, 28), ("sha", 7, 0, 29),
    ("avx512bw", 7, 0, 30), ("avx512vl", 7, 0, 31), ("avx512vbmi", 7, 1, 1), ("gfni", 7, 1, 8), ("vaes", 7, 1, 9),
    ("avx512vnni", 7, 1, 11), ("avx512fp16", 7, 2, 23), ("amx", 7, 2, 24), ("lzcnt", 0x8000_0001, 1, 5),
    ("sse4a", 0x8000_0001, 1, 6), ("fma4", 0x8000_0001, 1, 16),
];

impl Features {
    pub fn current() -> Self {
        let mut bits = 0;
        for leaf in [1, 7, 0x8000_0001] {
            let answer = __cpuid_count(leaf, 0);
            for (index, &(_, _, register, bit)) in EXTENSIONS.iter().enumerate().filter(|(_, entry)| entry.1 == leaf) {
                bits |= u64::from([answer.ebx, answer.ecx, answer.edx][register] >> bit & 1) << index;
            }
        }
        Self(bits)
    }

    /// The names of the extensions that `other` lacks.
    pub fn beyond(self, other: Self) -> impl Iterator<Item = &'static str> {
        let extra = self.0 & !other.0;
        EXTENSIONS.iter().enumerate().filter(move |(index, _)| extra >> index & 1 == 1).map(|(_, entry)| entry.0)
    }
}

/// Machine code that jumps to `target` from anywhere.
pub fn jump_to(target: Addr) -> [u8; 13] {
    let mut code = [0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3]; // movabs r11, target; jmp r11
    code[2..10].copy_from_slice(&target.0.to_le_bytes());
    code
}

/// The registers of the code that a signal interrupted.
#[repr(transparent)]
pub struct Context(libc::ucontext_t);

impl Context {
    fn register(&self, which: i32) -> u64 {
        self.0.uc_mcontext.gregs[which as usize] as u64
    }

    pub fn instruction(&self) -> Addr {
        Addr(self.register(libc::REG_RIP))
    }

    pub fn stack(&self) -> Addr {
        Addr(self.register(libc::REG_RSP))
    }

    pub fn frame(&self) -> Addr {
        Addr(self.register(libc::REG_RBP))
    }

    pub fn registers(&self) -> Registers {
        // SAFETY: the kernel's frame holds the floating-point state that it points to, and that starts with these bytes.
        let float = unsafe { core::slice::from_raw_parts(self.0.uc_mcontext.fpregs.cast(), SSE_STATE_BYTES) };
        Registers { general: self.0.uc_mcontext.gregs, float: float.to_vec() }
    }

    /// After a trap by seccomp: the call's number and arguments.
    pub fn trapped_call(&self) -> (u64, [u64; 6]) {
        let arguments = [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX, libc::REG_R10, libc::REG_R8, libc::REG_R9];
        (self.register(libc::REG_RAX), arguments.map(|which| self.register(which)))
    }

    pub fn return_from_call(&mut self, result: i64) {
        self.0.uc_mcontext.gregs[libc::REG_RAX as usize] = result;
    }
}

/// The part of `fxsave`'s area that is the same on every processor.
const SSE_STATE_BYTES: usize = 416;

/// A thread, stopped where no vector register wider than SSE's is live.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    general: [i64; 23],
    float: Vec<u8>,
}

impl Registers {
    pub(crate) const FRAME_BYTES: u64 = 4096;
    /// What a function may use below its stack pointer.
    const RED_ZONE: u64 = 128;

    /// A thread that is about to call `function`, which must not return.
    pub fn calling<T>(function: extern "C" fn(&'static T) -> !, argument: &'static T, stack: Span) -> Self {
        const USER_CODE_SEGMENT: i64 = 0x33;
        let mut general = [0; 23];
        general[libc::REG_RIP as usize] = function as usize as i64;
        general[libc::REG_RDI as usize] = Addr::of(argument).0 as i64;
        general[libc::REG_RSP as usize] = stack.end.0 as i64 - 8;
        general[libc::REG_CSGSFS as usize] = USER_CODE_SEGMENT;
        Self { general, float: Vec::new() }
    }

    pub fn instruction(&self) -> Addr {
        Addr(self.general[libc::REG_RIP as usize] as u64)
    }

    /// The bytes of its floating-point and vector registers.
    pub fn float_state(&mut self) -> &mut [u8] {
        &mut self.float
    }

    /// The lowest address of its stack that is in use.
    pub fn stack(&self) -> Addr {
        Addr(self.general[libc::REG_RSP as usize] as u64) - Self::RED_ZONE
    }

    /// Whether it stands just before or after a system call.
    pub fn is_at_system_call(&self) -> bool {
        let mut code = [0; 4];
        sys::peek(self.instruction() - 2, &mut code).is_ok() && code.as_chunks().0.contains(&[0x0f, 0x05])
    }

    /// Lays out a return from a signal handler to these registers. Returns the stack pointer that a `ret` starts it from.
    ///
    /// # Safety
    /// `at` is a page of zeros that nothing else uses.
    pub(crate) unsafe fn write_frame(&self, at: Addr, handlers: Span, blocked: u64) -> Addr {
        let (context, float) = (at + 64, at + Self::FRAME_BYTES / 2);
        // SAFETY: all three parts lie within the page, aligned, and zeros are a valid context.
        unsafe {
            (context - 8).pointer::<usize>().write(signal_return());
            let frame = &mut *context.pointer::<libc::ucontext_t>();
            frame.uc_stack =
                libc::stack_t { ss_sp: handlers.start.pointer(), ss_flags: 0, ss_size: handlers.len() as usize };
            frame.uc_mcontext.gregs = self.general;
            (&raw mut frame.uc_sigmask).cast::<u64>().write(blocked);
            if self.float.len() == SSE_STATE_BYTES {
                float.pointer::<u8>().copy_from(self.float.as_ptr(), SSE_STATE_BYTES);
                frame.uc_mcontext.fpregs = float.pointer();
            }
        }
        context - 8
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_core_s_cache_is_no_smaller_than_the_kernel_says() {
        let size = |core| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/cache/index2/size")).ok();
        let kibibytes = (0..).map_while(size).map(|size| size.trim().trim_end_matches('K').parse::<u64>().unwrap());
        assert!(super::core_cache_bytes() >= kibibytes.min().unwrap_or(256) << 10);
    }
}
