//! A stopped thread's registers, and the kernel's conventions for them.

use super::layout;
use super::state::{ProgramCounter, State};
use cere_process::Addr;
use std::ffi::c_long;

/// The value by which a seccomp filter knows a 64-bit system call.
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
/// Translated code calls the tracer by this system call, with [`TRAP_KEY`] as its last argument. A breakpoint would be
/// a signal, which the program may have blocked, and containers do not let an unused call number through.
pub const TRAP_CALL: c_long = libc::SYS_getpid;
pub const TRAP_KEY: u32 = 0x4345_5245;
/// The tracer has a thread run this to make a system call. It is `syscall`, and then a name for calls that need one.
pub const CALL_GADGET: [u8; 8] = *b"\x0f\x05cere\0\0";
pub const GADGET_NAME_OFFSET: u64 = 2;

const LONG_MODE_SELECTOR: u64 = 0x33;
const NO_SYSTEM_CALL: u64 = u64::MAX;
/// With this result the kernel makes the call again, unless a signal handler runs first.
const ERESTARTNOHAND: i64 = -514;

/// If `arch_prctl` with this code would take something that translated code needs, returns the reason for refusing.
pub fn arch_prctl_conflict(code: u64) -> Option<&'static str> {
    const ARCH_SET_GS: u32 = 0x1001;
    const ARCH_GET_GS: u32 = 0x1004;
    const ARCH_SHSTK_ENABLE: u32 = 0x5001;
    match code as u32 {
        ARCH_SET_GS | ARCH_GET_GS => Some("it uses the GS segment"),
        ARCH_SHSTK_ENABLE => Some("it turns on a shadow stack"),
        _ => None,
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn zeroed() -> Self {
        // SAFETY: all fields are integers.
        unsafe { std::mem::zeroed() }
    }

    pub fn pc(&self) -> Addr {
        Addr(self.0.rip)
    }

    /// Makes the thread go on at `pc`, and cancels the system call that it may have stopped in.
    pub fn jump(&mut self, pc: Addr) {
        self.0.rip = pc.0;
        self.0.orig_rax = NO_SYSTEM_CALL;
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == LONG_MODE_SELECTOR
    }

    /// Tells translated code where this thread's counters are.
    pub fn use_area(&mut self, area: Addr) {
        self.0.gs_base = area.0;
    }

    /// Returns the number and the arguments of the system call that the thread has stopped in.
    pub fn system_call(&self) -> (c_long, [u64; 6]) {
        let all = &self.0;
        (all.orig_rax as c_long, [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9])
    }

    /// Makes the thread run the [`CALL_GADGET`] at `gadget`, for this system call.
    pub fn prepare_system_call(&mut self, gadget: Addr, number: c_long, arguments: [u64; 6]) {
        self.jump(gadget);
        let all = &mut self.0;
        all.rax = number as u64;
        [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9] = arguments;
    }

    /// Returns the value that a system call has just returned, or its `errno`.
    pub fn system_call_result(&self) -> Result<u64, i32> {
        match self.0.rax as i64 {
            error @ -4095..0 => Err(-error as i32),
            _ => Ok(self.0.rax),
        }
    }

    /// If a system call has just been interrupted, asks the kernel to make it again, and returns true.
    pub fn restart_interrupted_call(&mut self) -> bool {
        let is_in_call = self.0.orig_rax as i64 >= 0;
        let is_interrupted = is_in_call && self.system_call_result() == Err(libc::EINTR);
        if is_interrupted {
            self.0.rax = ERESTARTNOHAND as u64;
        }
        is_interrupted
    }

    pub fn marker_tag(&self) -> u32 {
        self.0.rbx as u32
    }

    pub fn repetitions_left(&self) -> u64 {
        self.0.rcx
    }

    /// Returns the general registers, in the order of their numbers in machine code.
    fn general(&mut self) -> [&mut u64; 16] {
        let libc::user_regs_struct {
            rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, ..
        } = &mut self.0;
        [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
    }

    /// Turns the registers of translated code into the program's. `read_word` reads from the thread's area.
    pub fn recover(&mut self, state: &State, read_word: impl Fn(u32) -> u64) {
        for (number, register) in self.general().into_iter().enumerate() {
            if state.saved_registers & (1 << number) != 0 {
                *register = read_word(layout::saved(number));
            }
        }
        match state.pc {
            ProgramCounter::At(pc) => self.0.rip = pc.0,
            ProgramCounter::AfterSystemCall(pc) => {
                self.0.rip = pc.0;
                self.0.rcx = pc.0;
            }
            ProgramCounter::InTargetWord => self.0.rip = read_word(layout::TARGET),
        }
    }

    /// Returns the address of the [`SignalFrame`], for a thread that is at the first instruction of a handler.
    pub fn signal_frame(&self) -> Addr {
        Addr(self.0.rdx) + std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64
    }
}

/// The registers from `r8` to `rip` in a signal's frame, which the kernel restores when the handler returns.
pub struct SignalFrame;

impl SignalFrame {
    pub const BYTES: usize = 17 * 8;
    /// The number of the general register in each of the first 16 words. The last word is `rip`.
    const ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Registers {
        let (words, _) = bytes.as_chunks();
        let mut registers = Registers::zeroed();
        for (number, &word) in Self::ORDER.into_iter().zip(words) {
            *registers.general()[number] = u64::from_le_bytes(word);
        }
        registers.0.rip = u64::from_le_bytes(words[16]);
        registers
    }

    pub fn encode(mut registers: Registers) -> Vec<u8> {
        let general = Self::ORDER.map(|number| *registers.general()[number]);
        general.into_iter().chain([registers.0.rip]).flat_map(u64::to_le_bytes).collect()
    }
}
