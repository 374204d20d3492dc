//! The code that counts. Nothing here changes a flag that the program could still read.

use super::assembler::{Assembler, own, sum};
use super::cost::Amount;
use super::layout::{self, AMOUNT, MASK, TILE_CONFIGURATION};
use super::state::Excess;
use iced_x86::Register::{self, EAX, ECX, RAX, RCX, RDX};
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic};

/// Whether the instruction sets all that `inc` changes, without looking at it.
pub fn overwrites_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Add | Sub
            | Adc
            | Sbb
            | Cmp
            | Test
            | And
            | Or
            | Xor
            | Neg
            | Inc
            | Dec
            | Comiss
            | Comisd
            | Ucomiss
            | Ucomisd
            | Vcomiss
            | Vcomisd
            | Vucomiss
            | Vucomisd
    )
}

fn rows(tile: Register) -> u32 {
    TILE_CONFIGURATION + 48 + tile.number() as u32
}

/// The low byte of a field whose value is at most 64.
fn bytes_in_a_row(tile: Register) -> u32 {
    TILE_CONFIGURATION + 16 + 2 * tile.number() as u32
}

impl Assembler {
    /// Adds one to a block's counter.
    pub(super) fn tick(&mut self, counter: u32, may_change_flags: bool) {
        let word = own(layout::counter(counter));
        let counted = |this: &mut Self| this.state.progress.iter_mut().for_each(|progress| progress.counted = true);
        if may_change_flags {
            self.emit(Instruction::with1(Code::Inc_rm64, word));
            return counted(self);
        }
        self.borrow(&[RAX]);
        self.load(RAX, word);
        self.lea(RAX, MemoryOperand::with_base_displ(RAX, 1));
        self.store(word, RAX);
        counted(self);
        self.give_back(&[RAX]);
    }

    /// Goes before an instruction with a variable part.
    pub(super) fn add_amount(&mut self, counter: u32, amount: Amount) {
        let (word, borrowed) = (own(layout::counter(counter)), [RAX, RCX, RDX]);
        let borrowed =
            &borrowed[..if matches!(amount, Amount::TileBytes(_) | Amount::TileProducts { .. }) { 3 } else { 2 }];
        self.borrow(borrowed);
        match amount {
            Amount::Repetitions => self.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, RCX)),
            Amount::MaskBits { mask, lanes } => {
                // Only instructions of AVX512BW have more than 16 lanes, and only it has the wider move.
                let code = if lanes <= 16 { Code::VEX_Kmovw_m16_kr } else { Code::VEX_Kmovq_m64_kr };
                self.emit(Instruction::with2(code, own(MASK), mask));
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
                self.store(own(MASK), RAX);
                self.count_mask_bits(lanes);
            }
            Amount::TileBytes(tile) => self.multiply_dimensions(&[rows(tile), bytes_in_a_row(tile)]),
            Amount::TileProducts { result, left } => {
                self.multiply_dimensions(&[rows(result), bytes_in_a_row(result), bytes_in_a_row(left)]);
                // Both lengths are whole cells of four bytes.
                self.emit(Instruction::with3(Code::VEX_Rorx_r64_rm64_imm8, RAX, RAX, 4));
            }
        }
        self.store(own(AMOUNT), RAX);
        self.load(RCX, word);
        self.lea(RAX, sum(RAX, RCX));
        self.store(word, RAX);
        self.state.excess = Some(Excess::Amount(counter));
        self.give_back(borrowed);
        if amount == Amount::Repetitions {
            self.state.excess = Some(Excess::Repetitions(counter));
        }
    }

    /// Goes after that instruction. A repeated comparison can stop early.
    pub(super) fn settle_amount(&mut self) {
        if let Some(Excess::Repetitions(counter)) = self.state.excess {
            let word = own(layout::counter(counter));
            self.borrow(&[RAX]);
            self.load(RAX, word);
            // a - b = !(!a + b)
            self.emit(Instruction::with1(Code::Not_rm64, RAX));
            self.lea(RAX, sum(RAX, RCX));
            self.emit(Instruction::with1(Code::Not_rm64, RAX));
            self.store(word, RAX);
            self.state.excess = None;
            self.give_back(&[RAX]);
        }
    }

    fn load_byte(&mut self, register: Register, from: MemoryOperand) {
        self.emit(Instruction::with2(Code::Movzx_r32_rm8, register, from));
    }

    /// Leaves in `rax` how many of the first `lanes` bits of the `MASK` word are set.
    fn count_mask_bits(&mut self, lanes: u16) {
        let table = MemoryOperand::with_base_displ_size_bcst_seg(
            RCX,
            layout::bit_counts(lanes.min(8)).into(),
            8,
            false,
            Register::GS,
        );
        for byte in 0..u32::from(lanes.div_ceil(8)) {
            self.load_byte(ECX, own(MASK + byte));
            self.load_byte(if byte == 0 { EAX } else { ECX }, table);
            if byte > 0 {
                self.lea(RAX, sum(RAX, RCX));
            }
        }
    }

    /// Leaves in `rax` the product of these bytes of the tile configuration.
    fn multiply_dimensions(&mut self, dimensions: &[u32]) {
        self.emit(Instruction::with1(Code::VEX_Sttilecfg_m512, own(TILE_CONFIGURATION)));
        self.load_byte(EAX, own(dimensions[0]));
        for &dimension in &dimensions[1..] {
            self.load_byte(Register::EDX, own(dimension));
            self.emit(Instruction::with3(Code::VEX_Mulx_r64_r64_rm64, RCX, RAX, RAX));
        }
    }
}
