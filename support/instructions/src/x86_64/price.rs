//! Works out what a decoded instruction costs.
//!
//! Most instructions cost the same each time. Some depend on registers: a masked addition on its active lanes, and
//! `rep movsb` on its repetitions. Such a price has a variable part, which says what one unit costs and where the
//! number of units can be read when the instruction runs.

use super::operands::{is_repeated, reads, registers, writes};
use super::rules::{self, Rule, Shape};
use crate::cost::{Class, Cost, Precision};
use iced_x86::{CpuidFeature, FlowControl, Instruction, InstructionInfo, MemorySize, Mnemonic, Register};
use std::sync::{LazyLock, OnceLock};

/// The size of the x87 and SSE state with its header, which is what Intel's emulator charges for `xsave`. The true
/// size depends on the registers in use.
const XSAVE_BYTES: u16 = 576;

#[derive(Debug, PartialEq, Eq)]
pub struct Price {
    /// Every execution costs this.
    pub fixed: Cost,
    pub variable: Option<VariablePart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VariablePart {
    pub amount: Amount,
    pub unit_cost: Cost,
}

/// Says where the number of units of a variable part comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// The repetitions of a string instruction.
    Repetitions,
    /// The bits that are set among the first `lanes` of a mask register.
    MaskBits { mask: Register, lanes: u16 },
    /// The lanes whose sign is set, among the first `lanes` of a vector. Each lane has `width` bytes.
    Signs { vector: Register, width: u16, lanes: u16 },
    /// The bytes in a tile.
    TileBytes(Register),
    /// The 32-bit cells in the result, times the cells in a row of the left factor.
    TileProducts { result: Register, left: Register },
}

impl Price {
    fn constant(fixed: Cost) -> Self {
        Self { fixed, variable: None }
    }

    fn varying(fixed: Cost, amount: Amount, unit_cost: Cost) -> Self {
        Self { fixed, variable: Some(VariablePart { amount, unit_cost }) }
    }
}

pub fn price(instruction: &Instruction, info: &InstructionInfo) -> Price {
    let facts = MnemonicFacts::of(instruction.mnemonic());
    let rule = facts.rule.filter(|_| !instruction.is_string_instruction());
    let vector_bytes = registers(instruction)
        .filter(|register| register.is_vector_register() || register.is_mm())
        .map(|register| register.size() as u16)
        .max();
    let nothing = match rule {
        Some(rule) => Cost::nothing(rule.class, rule.precision),
        None => Cost::nothing(class_without_rule(instruction, vector_bytes.is_some()), Precision::Single),
    };
    let (bytes_read, bytes_written) = bytes_accessed(instruction, info);
    let decoded = Decoded { instruction, nothing, bytes_read, bytes_written, vector_bytes: vector_bytes.unwrap_or(0) };
    match rule {
        Some(rule) if rule.flops > 0 => decoded.price_of_arithmetic(rule),
        _ => decoded.price_of_accesses(facts.moves_elements),
    }
}

/// What can be told from a mnemonic alone.
struct MnemonicFacts {
    rule: Option<Rule>,
    /// The instruction moves elements one by one, so that under a mask only the active ones reach memory.
    moves_elements: bool,
}

impl MnemonicFacts {
    /// Looking a name up in the rules is slow, so each mnemonic is looked up once, when it is first met.
    fn of(mnemonic: Mnemonic) -> &'static Self {
        static ALL: LazyLock<Vec<OnceLock<MnemonicFacts>>> =
            LazyLock::new(|| Mnemonic::values().map(|_| OnceLock::new()).collect());
        const MOVES: [&str; 6] = ["vmov", "vpmov", "vcompress", "vpcompress", "vexpand", "vpexpand"];

        ALL[mnemonic as usize].get_or_init(|| {
            let name = format!("{mnemonic:?}").to_lowercase();
            let is_move = MOVES.iter().any(|start| name.starts_with(start));
            Self { rule: rules::rule(&name), moves_elements: is_move && !name.ends_with("dup") }
        })
    }
}

fn class_without_rule(instruction: &Instruction, has_vector: bool) -> Class {
    let goes_straight_on =
        matches!(instruction.flow_control(), FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception);
    if !goes_straight_on && instruction.mnemonic() != Mnemonic::Syscall {
        Class::Branch
    } else if has_vector || registers(instruction).any(|register| register.is_k() || register.is_tmm()) {
        Class::OtherVector
    } else {
        Class::Other
    }
}

/// Returns the bytes read and the bytes written if nothing is masked. For a repeated instruction or a gather, they are
/// those of one element.
fn bytes_accessed(instruction: &Instruction, info: &InstructionInfo) -> (u16, u16) {
    let mut read = 0;
    let mut written = 0;
    for memory in info.used_memory() {
        let size = match memory.memory_size() {
            MemorySize::Xsave | MemorySize::Xsave64 => XSAVE_BYTES,
            MemorySize::Tile => 1,
            MemorySize::Unknown => instruction.memory_size().size() as u16,
            size => size.size() as u16,
        };
        // The decoder says that `xsave` also reads its area, but it reads only one word of it.
        let is_xsave = size == XSAVE_BYTES && writes(memory.access());
        if reads(memory.access()) && !is_xsave {
            read += size;
        }
        if writes(memory.access()) {
            written += size;
        }
    }
    (read, written)
}

/// An instruction, with the figures from which its price is put together.
struct Decoded<'a> {
    instruction: &'a Instruction,
    /// A cost of zero, with the instruction's class and precision.
    nothing: Cost,
    bytes_read: u16,
    bytes_written: u16,
    /// The size of its widest vector register, or zero.
    vector_bytes: u16,
}

impl Decoded<'_> {
    fn mask(&self) -> Option<Register> {
        Some(self.instruction.op_mask()).filter(|&mask| mask != Register::None)
    }

    fn execution_without_bytes(&self) -> Cost {
        Cost { instructions: 1, ..self.nothing }
    }

    fn execution_with_bytes(&self) -> Cost {
        Cost { instructions: 1, ..self.bytes_divided_by(1) }
    }

    fn bytes_divided_by(&self, parts: u16) -> Cost {
        Cost { bytes_read: self.bytes_read / parts, bytes_written: self.bytes_written / parts, ..self.nothing }
    }

    fn price_of_arithmetic(&self, rule: Rule) -> Price {
        let instruction = self.instruction;
        let lanes = match rule.shape {
            Shape::Scalar => 1,
            Shape::Lanes(width) => self.vector_bytes / width,
            Shape::Tiles => {
                let amount =
                    Amount::TileProducts { result: instruction.op0_register(), left: instruction.op1_register() };
                let product = Cost { unmasked_flops: rule.flops, ..self.nothing };
                return Price::varying(self.execution_without_bytes(), amount, product);
            }
        };
        let Some(mask) = self.mask() else {
            return Price::constant(Cost { unmasked_flops: rule.flops * lanes, ..self.execution_with_bytes() });
        };
        let amount = Amount::MaskBits { mask, lanes };
        // A broadcast element and the four multipliers of a 4FMA serve every lane, so they are read whatever the mask.
        if instruction.is_broadcast() || instruction.cpuid_features().contains(&CpuidFeature::AVX512_4FMAPS) {
            let lane = Cost { masked_flops: rule.flops, ..self.nothing };
            Price::varying(self.execution_with_bytes(), amount, lane)
        } else {
            let lane = Cost { masked_flops: rule.flops, ..self.bytes_divided_by(lanes) };
            Price::varying(self.execution_without_bytes(), amount, lane)
        }
    }

    /// Prices an instruction that does no floating-point operations.
    fn price_of_accesses(&self, moves_elements: bool) -> Price {
        match self.variable_accesses(moves_elements) {
            Some(VariablePart { amount, unit_cost }) => {
                Price::varying(self.execution_without_bytes(), amount, unit_cost)
            }
            None => Price::constant(self.execution_with_bytes()),
        }
    }

    /// Returns `None` if the instruction accesses the same number of bytes each time.
    fn variable_accesses(&self, moves_elements: bool) -> Option<VariablePart> {
        let instruction = self.instruction;
        let bytes = self.bytes_read + self.bytes_written;
        if bytes == 0 {
            return None;
        }
        let part = |amount, parts| Some(VariablePart { amount, unit_cost: self.bytes_divided_by(parts) });
        if is_repeated(instruction) {
            return part(Amount::Repetitions, 1);
        }
        if let Some(has_wide_indices) = instruction.vsib() {
            return part(self.gathered_or_scattered_lanes(has_wide_indices), 1);
        }
        let by_signs = |vector, lanes: u16| part(Amount::Signs { vector, width: bytes / lanes, lanes }, lanes);
        match instruction.mnemonic() {
            Mnemonic::Vmaskmovps | Mnemonic::Vpmaskmovd => by_signs(instruction.op1_register(), self.vector_bytes / 4),
            Mnemonic::Vmaskmovpd | Mnemonic::Vpmaskmovq => by_signs(instruction.op1_register(), self.vector_bytes / 8),
            Mnemonic::Maskmovq | Mnemonic::Maskmovdqu | Mnemonic::Vmaskmovdqu => {
                by_signs(instruction.op2_register(), self.vector_bytes)
            }
            Mnemonic::Tileloadd | Mnemonic::Tileloaddt1 => part(Amount::TileBytes(instruction.op0_register()), 1),
            Mnemonic::Tilestored => part(Amount::TileBytes(instruction.op1_register()), 1),
            _ if moves_elements || self.bytes_written > 0 => {
                let mask = self.mask()?;
                let lanes = instruction.memory_size().element_count() as u16;
                part(Amount::MaskBits { mask, lanes }, lanes)
            }
            _ => None,
        }
    }

    /// AVX-512 selects the lanes of a gather with a mask register, and AVX2 with the signs of a vector.
    fn gathered_or_scattered_lanes(&self, has_wide_indices: bool) -> Amount {
        let width = self.instruction.memory_size().size() as u16;
        let index_width = if has_wide_indices { 8 } else { 4 };
        let indices = self.instruction.memory_index().size() as u16 / index_width;
        let lanes = indices.min(self.vector_bytes / width);
        match self.mask() {
            Some(mask) => Amount::MaskBits { mask, lanes },
            None => Amount::Signs { vector: self.instruction.op2_register(), width, lanes },
        }
    }
}

#[cfg(test)]
#[path = "price_tests.rs"]
mod tests;
