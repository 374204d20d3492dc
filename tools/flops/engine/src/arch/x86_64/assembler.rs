//! Writes machine code for the arena, and notes the program's state at each of its instructions.

use super::layout;
use super::state::{State, StateMark};
use cere_process::Addr;
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

/// A displacement that is rewritten while other threads run must not straddle what a processor fetches at once.
const FETCH_BYTES: u32 = 32;

const JMP_REL32: u8 = 0xe9;
const JMP_REL32_BYTES: u8 = 5;
const JRCXZ: u8 = 0xe3;
const INT3: u8 = 0xcc;
const PUSH_RIP_RELATIVE: [u8; 6] = [0xff, 0x35, 0, 0, 0, 0];

/// A branch whose 32-bit displacement, at `offset` in the arena, is to lead to the translation of `target`.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub offset: u32,
    pub target: Addr,
}

/// Points the link at `offset` of the arena to `destination`. It is one store, so running threads may be using it.
///
/// # Safety
/// `link` must point at the link's four bytes, which must be writable.
pub unsafe fn point_link(link: *mut u8, offset: u32, destination: u32) {
    let displacement = destination.wrapping_sub(offset + 4);
    // SAFETY: the caller vouches for the four bytes. Rust has no unaligned atomic store, but within a cache line this
    // instruction is one.
    unsafe { std::arch::asm!("mov dword ptr [{}], {:e}", in(reg) link, in(reg) displacement) };
}

/// Returns the operand for this offset in the running thread's area.
pub(super) fn in_area(offset: u32) -> MemoryOperand {
    MemoryOperand::new(Register::None, Register::None, 1, offset.into(), 8, false, Register::GS)
}

/// Returns the operand with which `lea` adds two registers.
pub(super) fn sum(base: Register, index: Register) -> MemoryOperand {
    MemoryOperand::with_base_index(base, index)
}

/// Code that is being written, and that is to be copied to a known offset in the arena.
pub struct Assembler {
    /// The address at which the program has the arena.
    pub(super) arena: Addr,
    start: u32,
    encoder: Encoder,
    /// The program's state at the next instruction that is written.
    pub(super) state: State,
    pub bytes: Vec<u8>,
    pub marks: Vec<StateMark>,
    pub links: Vec<Link>,
}

impl Assembler {
    pub fn new(arena: Addr, start: u32) -> Self {
        Self {
            arena,
            start,
            encoder: Encoder::new(64),
            state: State::default(),
            bytes: Vec::new(),
            marks: Vec::new(),
            links: Vec::new(),
        }
    }

    /// Returns the offset in the arena of the next instruction that is written.
    pub fn offset(&self) -> u32 {
        self.start + self.bytes.len() as u32
    }

    /// Returns the address of that instruction in the program.
    pub(super) fn address(&self) -> u64 {
        self.arena.0 + u64::from(self.offset())
    }

    fn mark_state(&mut self) {
        if self.marks.last().is_none_or(|last| last.state != self.state) {
            self.marks.push(StateMark { offset: self.offset(), state: self.state });
        }
    }

    pub(super) fn emit_bytes(&mut self, bytes: &[u8]) {
        self.mark_state();
        self.bytes.extend_from_slice(bytes);
    }

    pub(super) fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        self.mark_state();
        let address = self.address();
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        instruction
            .and_then(|instruction| self.encoder.encode(&instruction, address))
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

    /// Translated code adds with `lea`, because that leaves the program's flags alone.
    pub(super) fn lea(&mut self, register: Register, address: MemoryOperand) {
        self.emit(Instruction::with2(Code::Lea_r64_m, register, address));
    }

    /// Saves the program's values of these registers in the thread's area, so that translated code can use them.
    pub(super) fn borrow(&mut self, registers: &[Register]) {
        for &register in registers {
            self.store(in_area(layout::saved(register.number())), register);
            self.state.saved_registers |= 1 << register.number();
        }
    }

    pub(super) fn give_back(&mut self, registers: &[Register]) {
        for &register in registers {
            self.load(register, in_area(layout::saved(register.number())));
            self.state.saved_registers &= !(1 << register.number());
        }
    }

    /// Jumps to an offset in the arena.
    pub(super) fn jump(&mut self, destination: u32) {
        self.emit_bytes(&[JMP_REL32]);
        let displacement = destination.wrapping_sub(self.offset() + 4);
        self.emit_bytes(&displacement.to_le_bytes());
    }

    /// Jumps to an offset in the arena unless `rcx` is zero. No other test leaves the flags alone.
    pub(super) fn jump_unless_rcx_is_zero(&mut self, destination: u32) {
        self.emit_bytes(&[JRCXZ, JMP_REL32_BYTES]);
        self.jump(destination);
    }

    /// Writes a branch with this opcode, which the cache will point at the translation of `target`.
    pub(super) fn link(&mut self, opcode: &[u8], target: Addr) {
        let bytes_before_boundary = FETCH_BYTES - (self.offset() + opcode.len() as u32) % FETCH_BYTES;
        let nop: &[u8] = match bytes_before_boundary {
            1 => &[0x90],
            2 => &[0x66, 0x90],
            3 => &[0x0f, 0x1f, 0],
            _ => &[],
        };
        self.emit_bytes(nop);
        self.emit_bytes(opcode);
        self.links.push(Link { offset: self.offset(), target });
        self.emit_bytes(&[0; 4]);
    }

    /// Leaves the block for the program's instruction at `target`.
    pub fn leave(&mut self, target: Addr) {
        self.state = State::at(target);
        self.link(&[JMP_REL32], target);
    }

    /// Writes a branch with this opcode and an 8-bit displacement, which jumps over whatever `skipped` writes.
    pub(super) fn skip(&mut self, opcode: &[u8], skipped: impl FnOnce(&mut Self)) {
        self.emit_bytes(opcode);
        self.emit_bytes(&[0]);
        let after_branch = self.bytes.len();
        skipped(self);
        self.bytes[after_branch - 1] = (self.bytes.len() - after_branch) as u8;
    }

    /// Pushes a 64-bit constant, and then writes `then`, which must not fall through: the constant lies after it.
    ///
    /// Two 32-bit stores would need no constant, but the processor could not forward them to the load of the return.
    pub(super) fn push(&mut self, value: u64, then: impl FnOnce(&mut Self)) {
        self.emit_bytes(&PUSH_RIP_RELATIVE);
        let after_push = self.bytes.len();
        then(self);
        // The padding stops speculation, and aligns the constant.
        let padding = 8 - self.offset() as usize % 8;
        self.bytes.resize(self.bytes.len() + padding, INT3);
        let distance = (self.bytes.len() - after_push) as u32;
        self.bytes[after_push - 4..after_push].copy_from_slice(&distance.to_le_bytes());
        self.bytes.extend(value.to_le_bytes());
    }

    pub(super) fn pad_to(&mut self, offset: u32) {
        assert!(self.offset() <= offset, "a routine has outgrown its place");
        self.bytes.resize((offset - self.start) as usize, INT3);
    }
}
