//! A stopped thread's registers, and the kernel's conventions for them.

use super::layout;
use super::state::{Pc, State};
use cere_process::Addr;
use std::ffi::c_long;

pub const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
/// Translated code calls the tracer by this system call, with `TRAP_KEY` as its last argument. Unlike a breakpoint it
/// is no signal, which the program may have blocked; unlike an unused number, containers let it through.
pub const TRAP_CALL: c_long = libc::SYS_getpid;
pub const TRAP_KEY: u32 = 0x4345_5245;
/// `syscall`, and then a string for calls that need one.
pub const CALL_GADGET: [u8; 8] = *b"\x0f\x05cere\0\0";

const LONG_MODE_SELECTOR: u64 = 0x33;
const NO_CALL: u64 = u64::MAX;
/// The kernel's `ERESTARTNOHAND`: make the call again, unless a handler runs first.
const RESTART_WITHOUT_HANDLER: i64 = -514;

/// What an `arch_prctl` with this code would take from translated code.
pub fn takes_our_registers(code: u64) -> Option<&'static str> {
    match code as u32 {
        0x1001 | 0x1004 => Some("it uses the GS segment"),
        0x5001 => Some("it turns on a shadow stack"),
        _ => None,
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(libc::user_regs_struct);

/// The registers in a signal's frame, from `r8` to `rip`, which the kernel restores when the handler returns.
pub struct Frame;

impl Registers {
    pub fn zeroed() -> Self {
        // SAFETY: all fields are integers.
        unsafe { std::mem::zeroed() }
    }

    pub fn pc(&self) -> Addr {
        Addr(self.0.rip)
    }

    /// Goes on at `pc`, without the system call that the thread may have stopped in.
    pub fn jump(&mut self, pc: Addr) {
        (self.0.rip, self.0.orig_rax) = (pc.0, NO_CALL);
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == LONG_MODE_SELECTOR
    }

    pub fn use_area(&mut self, area: Addr) {
        self.0.gs_base = area.0;
    }

    pub fn call(&self) -> (c_long, [u64; 6]) {
        let all = &self.0;
        (all.orig_rax as c_long, [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9])
    }

    pub fn prepare_call(&mut self, gadget: Addr, number: c_long, arguments: [u64; 6]) {
        self.jump(gadget);
        let all = &mut self.0;
        all.rax = number as u64;
        [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9] = arguments;
    }

    /// What the system call returned: a value, or an `errno`.
    pub fn result(&self) -> Result<u64, i32> {
        if let error @ -4095..0 = self.0.rax as i64 { Err(-error as i32) } else { Ok(self.0.rax) }
    }

    /// If a system call has just been interrupted, has the kernel make it again.
    pub fn undo_interruption(&mut self) -> bool {
        let is_interrupted = self.0.orig_rax as i64 >= 0 && self.result() == Err(libc::EINTR);
        if is_interrupted {
            self.0.rax = RESTART_WITHOUT_HANDLER as u64;
        }
        is_interrupted
    }

    pub fn marker_tag(&self) -> u32 {
        self.0.rbx as u32
    }

    pub fn repetitions_left(&self) -> u64 {
        self.0.rcx
    }

    /// In the order of their numbers in machine code.
    fn general(&mut self) -> [&mut u64; 16] {
        let libc::user_regs_struct {
            rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, ..
        } = &mut self.0;
        [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
    }

    /// Turns the registers of translated code into the program's. `word` reads from the thread's area.
    pub fn recover(&mut self, state: &State, word: impl Fn(u32) -> u64) {
        for (number, register) in self.general().into_iter().enumerate() {
            if state.saved >> number & 1 == 1 {
                *register = word(layout::saved(number));
            }
        }
        match state.pc {
            Pc::At(pc) => self.0.rip = pc.0,
            Pc::AfterCall(pc) => (self.0.rip, self.0.rcx) = (pc.0, pc.0),
            Pc::Target => self.0.rip = word(layout::TARGET),
        }
    }

    /// At the first instruction of a handler: where its `Frame` is.
    pub fn frame(&self) -> Addr {
        Addr(self.0.rdx) + std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64
    }
}

impl Frame {
    pub const BYTES: usize = 17 * 8;
    /// The number of the general register at each place.
    const ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Registers {
        let (words, mut registers) = (bytes.as_chunks().0, Registers::zeroed());
        Self::ORDER
            .iter()
            .zip(words)
            .for_each(|(&number, &word)| *registers.general()[number] = u64::from_le_bytes(word));
        registers.0.rip = u64::from_le_bytes(words[16]);
        registers
    }

    pub fn encode(mut registers: Registers) -> Vec<u8> {
        let general = Self::ORDER.map(|number| *registers.general()[number]);
        general.into_iter().chain([registers.0.rip]).flat_map(u64::to_le_bytes).collect()
    }
}
