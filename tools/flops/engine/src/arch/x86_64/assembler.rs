//! Writes machine code for the arena, and notes the program's state at each of its instructions.

use super::layout;
use super::state::{Mark, State};
use cere_process::Addr;
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

/// A displacement that is rewritten while other threads run must not straddle what a processor fetches at once.
const FETCH_BYTES: u32 = 32;

/// A branch whose 32-bit displacement, at `offset`, is to lead to the translation of `target`.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub offset: u32,
    pub target: Addr,
}

/// Leads the link at `offset` of the arena to `destination`, in one store.
///
/// # Safety
/// `link` must point at its four bytes, which must be writable.
pub unsafe fn point_link(link: *mut u8, offset: u32, destination: u32) {
    let displacement = destination.wrapping_sub(offset + 4);
    // SAFETY: by the contract. Rust has no unaligned atomic store; within a cache line this is one.
    unsafe { std::arch::asm!("mov dword ptr [{}], {:e}", in(reg) link, in(reg) displacement) };
}

/// A word in the thread's area.
pub(super) fn own(offset: u32) -> MemoryOperand {
    MemoryOperand::new(Register::None, Register::None, 1, offset.into(), 8, false, Register::GS)
}

pub(super) fn sum(base: Register, index: Register) -> MemoryOperand {
    MemoryOperand::with_base_index(base, index)
}

pub struct Assembler {
    /// Where the program has the arena.
    pub(super) arena: Addr,
    start: u32,
    encoder: Encoder,
    /// That of the next instruction.
    pub(super) state: State,
    pub bytes: Vec<u8>,
    pub marks: Vec<Mark>,
    pub links: Vec<Link>,
}

impl Assembler {
    pub fn new(arena: Addr, start: u32) -> Self {
        let (bytes, marks, links) = Default::default();
        Self { arena, start, encoder: Encoder::new(64), state: State::default(), bytes, marks, links }
    }

    pub fn offset(&self) -> u32 {
        self.start + self.bytes.len() as u32
    }

    fn mark(&mut self) {
        if self.marks.last().is_none_or(|last| last.state != self.state) {
            self.marks.push(Mark { offset: self.offset(), state: self.state });
        }
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.mark();
        self.bytes.extend_from_slice(bytes);
    }

    pub(super) fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        self.mark();
        let address = self.arena.0 + u64::from(self.offset());
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        instruction
            .and_then(|one| self.encoder.encode(&one, address))
            .expect("the translator's operands fit its instructions");
        self.bytes = self.encoder.take_buffer();
    }

    pub(super) fn load(&mut self, register: Register, from: MemoryOperand) {
        self.emit(Instruction::with2(Code::Mov_r64_rm64, register, from));
    }

    pub(super) fn store(&mut self, to: MemoryOperand, register: Register) {
        self.emit(Instruction::with2(Code::Mov_rm64_r64, to, register));
    }

    pub(super) fn set(&mut self, register: Register, value: u64) {
        self.emit(Instruction::with2(Code::Mov_r64_imm64, register, value));
    }

    /// An addition that leaves the flags alone.
    pub(super) fn lea(&mut self, register: Register, address: MemoryOperand) {
        self.emit(Instruction::with2(Code::Lea_r64_m, register, address));
    }

    pub(super) fn borrow(&mut self, registers: &[Register]) {
        for &register in registers {
            self.store(own(layout::saved(register.number())), register);
            self.state.saved |= 1 << register.number();
        }
    }

    pub(super) fn give_back(&mut self, registers: &[Register]) {
        for &register in registers {
            self.load(register, own(layout::saved(register.number())));
            self.state.saved &= !(1 << register.number());
        }
    }

    /// Jumps to an offset in the arena.
    pub(super) fn jump(&mut self, destination: u32) {
        self.raw(&[0xe9]);
        let displacement = destination.wrapping_sub(self.offset() + 4);
        self.raw(&displacement.to_le_bytes());
    }

    /// Jumps there unless `rcx` is zero, and leaves the flags alone.
    pub(super) fn jump_unless_rcx_is_zero(&mut self, destination: u32) {
        self.raw(&[0xe3, 5]);
        self.jump(destination);
    }

    /// A branch with this opcode to the translation of `target`.
    pub(super) fn link(&mut self, opcode: &[u8], target: Addr) {
        let padding: &[u8] = match FETCH_BYTES - (self.offset() + opcode.len() as u32) % FETCH_BYTES {
            1 => &[0x90],
            2 => &[0x66, 0x90],
            3 => &[0x0f, 0x1f, 0],
            _ => &[],
        };
        self.raw(padding);
        self.raw(opcode);
        self.links.push(Link { offset: self.offset(), target });
        self.raw(&[0; 4]);
    }

    /// Leaves the block for the program's instruction at `target`.
    pub fn leave(&mut self, target: Addr) {
        self.state = State::at(target);
        self.link(&[0xe9], target);
    }

    /// Emits a branch with an 8-bit displacement, over whatever `skipped` emits.
    pub(super) fn skip(&mut self, opcode: &[u8], skipped: impl FnOnce(&mut Self)) {
        self.raw(opcode);
        self.raw(&[0]);
        let from = self.bytes.len();
        skipped(self);
        self.bytes[from - 1] = (self.bytes.len() - from) as u8;
    }

    /// Pushes a word in one store, so that a later load is forwarded from it, and then emits `then`, which must not
    /// fall through.
    pub(super) fn push(&mut self, value: u64, then: impl FnOnce(&mut Self)) {
        self.raw(&[0xff, 0x35, 0, 0, 0, 0]);
        let from = self.bytes.len();
        then(self);
        // `int3`, to stop speculation and align the word.
        self.bytes.resize(self.bytes.len() + 8 - self.offset() as usize % 8, 0xcc);
        let distance = (self.bytes.len() - from) as u32;
        self.bytes[from - 4..from].copy_from_slice(&distance.to_le_bytes());
        self.bytes.extend(value.to_le_bytes());
    }

    pub(super) fn pad_to(&mut self, offset: u32) {
        assert!(self.offset() <= offset, "a routine has outgrown its place");
        self.bytes.resize((offset - self.start) as usize, 0xcc);
    }
}
