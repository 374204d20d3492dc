//! Writes the code that adds to a thread's counters. None of it changes a flag that the program could still read.

use super::assembler::{Assembler, in_area, sum};
use super::layout::{self, AMOUNT, MASK, TILE_CONFIGURATION};
use super::state::Excess;
use cere_instructions::x86_64::price::Amount;
use iced_x86::Register::{self, EAX, ECX, EDX, GS, RAX, RCX, RDX};
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic};

/// Says whether the instruction sets every flag that `inc` changes, without reading any of them. A block can count
/// itself with a single `inc` just before such an instruction.
pub fn overwrites_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let mnemonic = instruction.mnemonic();
    matches!(mnemonic, Add | Sub | Adc | Sbb | Cmp | Test | And | Or | Xor | Neg | Inc | Dec)
        || matches!(mnemonic, Comiss | Comisd | Ucomiss | Ucomisd | Vcomiss | Vcomisd | Vucomiss | Vucomisd)
}

/// Returns the offset in the thread's area of the tile's number of rows.
fn rows(tile: Register) -> u32 {
    TILE_CONFIGURATION + 48 + tile.number() as u32
}

/// Returns the offset of the length of the tile's rows. The field has two bytes, but its value is at most 64.
fn bytes_in_a_row(tile: Register) -> u32 {
    TILE_CONFIGURATION + 16 + 2 * tile.number() as u32
}

impl Assembler {
    /// Adds one to a block's counter.
    pub(super) fn count_block(&mut self, counter: u32, may_change_flags: bool) {
        let word = in_area(layout::counter(counter));
        if may_change_flags {
            self.emit(Instruction::with1(Code::Inc_rm64, word));
            self.note_block_is_counted();
        } else {
            self.borrow(&[RAX]);
            self.load(RAX, word);
            self.lea(RAX, MemoryOperand::with_base_displ(RAX, 1));
            self.store(word, RAX);
            self.note_block_is_counted();
            self.give_back(&[RAX]);
        }
    }

    fn note_block_is_counted(&mut self) {
        if let Some(progress) = &mut self.state.progress {
            progress.is_counted = true;
        }
    }

    /// Adds the units of an instruction's variable part to their counter. This goes before the instruction.
    pub(super) fn count_amount(&mut self, counter: u32, amount: Amount) {
        let word = in_area(layout::counter(counter));
        let borrowed: &[Register] = match amount {
            Amount::TileBytes(_) | Amount::TileProducts { .. } => &[RAX, RCX, RDX],
            _ => &[RAX, RCX],
        };
        self.borrow(borrowed);
        self.load_amount(amount);
        self.store(in_area(AMOUNT), RAX);
        self.load(RCX, word);
        self.lea(RAX, sum(RAX, RCX));
        self.store(word, RAX);
        self.state.excess = Some(Excess::Amount(counter));
        self.give_back(borrowed);
        if amount == Amount::Repetitions {
            self.state.excess = Some(Excess::Repetitions(counter));
        }
    }

    /// Takes back the repetitions that a string instruction has not made, since a repeated comparison can stop early.
    /// This goes after every instruction, and writes nothing for any other kind.
    pub(super) fn uncount_unused_repetitions(&mut self) {
        let Some(Excess::Repetitions(counter)) = self.state.excess else { return };
        let word = in_area(layout::counter(counter));
        self.borrow(&[RAX]);
        self.load(RAX, word);
        // `sub` would change the flags, so this computes a - b as !(!a + b).
        self.emit(Instruction::with1(Code::Not_rm64, RAX));
        self.lea(RAX, sum(RAX, RCX));
        self.emit(Instruction::with1(Code::Not_rm64, RAX));
        self.store(word, RAX);
        self.state.excess = None;
        self.give_back(&[RAX]);
    }

    /// Leaves the number of units in `rax`.
    fn load_amount(&mut self, amount: Amount) {
        match amount {
            Amount::Repetitions => self.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, RCX)),
            Amount::MaskBits { mask, lanes } => {
                // Only instructions of AVX512BW have more than 16 lanes, and only that extension has the wider move.
                let code = if lanes <= 16 { Code::VEX_Kmovw_m16_kr } else { Code::VEX_Kmovq_m64_kr };
                self.emit(Instruction::with2(code, in_area(MASK), mask));
                self.count_mask_bits(lanes);
            }
            Amount::Signs { vector, width, lanes } => {
                let code = match (width, vector.size()) {
                    (1, 8) => Code::Pmovmskb_r32_mm,
                    (1, _) => Code::Pmovmskb_r32_xmm,
                    (4, 16) => Code::VEX_Vmovmskps_r32_xmm,
                    (4, _) => Code::VEX_Vmovmskps_r32_ymm,
                    (_, 16) => Code::VEX_Vmovmskpd_r32_xmm,
                    _ => Code::VEX_Vmovmskpd_r32_ymm,
                };
                self.emit(Instruction::with2(code, EAX, vector));
                self.store(in_area(MASK), RAX);
                self.count_mask_bits(lanes);
            }
            Amount::TileBytes(tile) => self.multiply_dimensions(&[rows(tile), bytes_in_a_row(tile)]),
            Amount::TileProducts { result, left } => {
                self.multiply_dimensions(&[rows(result), bytes_in_a_row(result), bytes_in_a_row(left)]);
                // Both lengths are whole cells of four bytes, so this rotation divides by 16 exactly.
                self.emit(Instruction::with3(Code::VEX_Rorx_r64_rm64_imm8, RAX, RAX, 4));
            }
        }
    }

    fn load_byte(&mut self, register: Register, from: MemoryOperand) {
        self.emit(Instruction::with2(Code::Movzx_r32_rm8, register, from));
    }

    /// Leaves in `rax` how many of the first `lanes` bits of the `MASK` word are set.
    fn count_mask_bits(&mut self, lanes: u16) {
        let table = layout::bit_counts(lanes.min(8));
        let bits_in_rcx = MemoryOperand::with_base_displ_size_bcst_seg(RCX, table.into(), 8, false, GS);
        for byte in 0..u32::from(lanes.div_ceil(8)) {
            self.load_byte(ECX, in_area(MASK + byte));
            if byte == 0 {
                self.load_byte(EAX, bits_in_rcx);
            } else {
                self.load_byte(ECX, bits_in_rcx);
                self.lea(RAX, sum(RAX, RCX));
            }
        }
    }

    /// Leaves in `rax` the product of these bytes of the tile configuration.
    fn multiply_dimensions(&mut self, dimensions: &[u32]) {
        self.emit(Instruction::with1(Code::VEX_Sttilecfg_m512, in_area(TILE_CONFIGURATION)));
        self.load_byte(EAX, in_area(dimensions[0]));
        for &dimension in &dimensions[1..] {
            self.load_byte(EDX, in_area(dimension));
            self.emit(Instruction::with3(Code::VEX_Mulx_r64_r64_rm64, RCX, RAX, RAX));
        }
    }
}
