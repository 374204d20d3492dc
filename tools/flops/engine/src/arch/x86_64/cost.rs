//! What a decoded instruction costs: a fixed part, and perhaps a part that depends on registers.

use super::rules::{self, Rule, Shape};
use crate::tally::{Class, Cost, Precision};
use iced_x86::{FlowControl, Instruction, InstructionInfo, MemorySize, Mnemonic, OpAccess, OpKind, Register};
use std::sync::LazyLock;

/// The x87 and SSE state and the header, which is what SDE charges. The true size depends on the registers in use.
const XSAVE_BYTES: u16 = 576;

/// Where the number of units of an instruction's variable part comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// The repetitions of a string instruction.
    Repetitions,
    /// The bits that are set in the first lanes of a mask register.
    MaskBits { mask: Register, lanes: u16 },
    /// The first lanes of a vector, of `width` bytes each, whose sign is set.
    Signs { vector: Register, width: u16, lanes: u16 },
    /// The bytes in a tile.
    TileBytes(Register),
    /// The 32-bit cells in the result, times those in a row of the left factor.
    TileProducts { result: Register, left: Register },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Price {
    pub fixed: Cost,
    pub variable: Option<(Amount, Cost)>,
}

struct Known {
    rule: Option<Rule>,
    /// It moves elements one by one, so that under a mask only the active ones reach memory.
    moves_elements: bool,
}

static MNEMONICS: LazyLock<Vec<std::sync::OnceLock<Known>>> =
    LazyLock::new(|| Mnemonic::values().map(|_| std::sync::OnceLock::new()).collect());

fn known(mnemonic: Mnemonic) -> &'static Known {
    MNEMONICS[mnemonic as usize].get_or_init(|| {
        let name = format!("{mnemonic:?}").to_lowercase();
        let movers = ["vmov", "vpmov", "vcompress", "vpcompress", "vexpand", "vpexpand"];
        Known {
            rule: rules::rule(&name),
            moves_elements: movers.iter().any(|start| name.starts_with(start)) && !name.ends_with("dup"),
        }
    })
}

pub fn registers(instruction: &Instruction) -> impl Iterator<Item = Register> {
    let is_register = |&operand: &u32| instruction.op_kind(operand) == OpKind::Register;
    (0..instruction.op_count()).filter(is_register).map(|operand| instruction.op_register(operand))
}

pub fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

pub fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The bytes read and written if nothing is masked; for a repeated instruction or a gather, those of one element.
fn bytes(instruction: &Instruction, info: &InstructionInfo) -> (u16, u16) {
    info.used_memory().iter().fold((0, 0), |(read, written), memory| {
        let size = match memory.memory_size() {
            MemorySize::Xsave | MemorySize::Xsave64 => XSAVE_BYTES,
            MemorySize::Tile => 1,
            MemorySize::Unknown => instruction.memory_size().size() as u16,
            size => size.size() as u16,
        };
        // The decoder has `xsave` read its area too, of which it reads one word.
        let is_read = reads(memory.access()) && !(size == XSAVE_BYTES && writes(memory.access()));
        (read + size * u16::from(is_read), written + size * u16::from(writes(memory.access())))
    })
}

pub fn price(instruction: &Instruction, info: &InstructionInfo) -> Price {
    let known = known(instruction.mnemonic());
    let rule = known.rule.filter(|_| !instruction.is_string_instruction());
    let is_vector = |register: &Register| register.is_vector_register() || register.is_mm();
    let vector_bytes = registers(instruction).filter(is_vector).map(|register| register.size() as u16).max();
    let class = match rule {
        Some(rule) => rule.class,
        None if !matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::Interrupt | FlowControl::Exception
        ) && instruction.mnemonic() != Mnemonic::Syscall =>
        {
            Class::Branch
        }
        None if vector_bytes.is_some() || registers(instruction).any(|one| one.is_k() || one.is_tmm()) => {
            Class::OtherVector
        }
        None => Class::Other,
    };
    let nothing = Cost::nothing(class, rule.map_or(Precision::Single, |rule| rule.precision));
    let (read, written) = bytes(instruction, info);
    let (once, whole) = (Cost { instructions: 1, ..nothing }, Cost { instructions: 1, read, written, ..nothing });
    let part = |share: u16| Cost { read: read / share, written: written / share, ..nothing };
    let by = |amount, each, fixed| Price { fixed, variable: Some((amount, each)) };
    let (mask, vector_bytes) =
        (Some(instruction.op_mask()).filter(|&mask| mask != Register::None), vector_bytes.unwrap_or(0));
    let memory = instruction.memory_size();

    if let Some(Rule { flops: flops @ 1.., shape, .. }) = rule {
        let lanes = match shape {
            Shape::Scalar => 1,
            Shape::Lanes(width) => vector_bytes / width,
            Shape::Tiles => {
                let amount =
                    Amount::TileProducts { result: instruction.op0_register(), left: instruction.op1_register() };
                return by(amount, Cost { unmasked: flops, ..nothing }, once);
            }
        };
        let Some(mask) = mask else {
            return Price { fixed: Cost { unmasked: flops * lanes, ..whole }, variable: None };
        };
        // A broadcast element and the four multipliers of a 4FMA serve every lane.
        let is_shared =
            instruction.is_broadcast() || instruction.cpuid_features().contains(&iced_x86::CpuidFeature::AVX512_4FMAPS);
        let (each, fixed) = if is_shared { (nothing, whole) } else { (part(lanes), once) };
        return by(Amount::MaskBits { mask, lanes }, Cost { masked: flops, ..each }, fixed);
    }
    if read + written == 0 {
        return Price { fixed: once, variable: None };
    }
    if is_repeated(instruction) {
        return by(Amount::Repetitions, part(1), once);
    }
    if let Some(is_wide) = instruction.vsib() {
        let width = memory.size() as u16;
        let lanes = (instruction.memory_index().size() as u16 / if is_wide { 8 } else { 4 }).min(vector_bytes / width);
        let signs = || Amount::Signs { vector: instruction.op2_register(), width, lanes };
        return by(mask.map_or_else(signs, |mask| Amount::MaskBits { mask, lanes }), part(1), once);
    }
    let signs =
        |vector, lanes: u16| by(Amount::Signs { vector, width: (read + written) / lanes, lanes }, part(lanes), once);
    match (instruction.mnemonic(), mask) {
        (Mnemonic::Vmaskmovps | Mnemonic::Vpmaskmovd, _) => signs(instruction.op1_register(), vector_bytes / 4),
        (Mnemonic::Vmaskmovpd | Mnemonic::Vpmaskmovq, _) => signs(instruction.op1_register(), vector_bytes / 8),
        (Mnemonic::Maskmovq | Mnemonic::Maskmovdqu | Mnemonic::Vmaskmovdqu, _) => {
            signs(instruction.op2_register(), vector_bytes)
        }
        (Mnemonic::Tileloadd | Mnemonic::Tileloaddt1, _) => {
            by(Amount::TileBytes(instruction.op0_register()), part(1), once)
        }
        (Mnemonic::Tilestored, _) => by(Amount::TileBytes(instruction.op1_register()), part(1), once),
        (_, Some(mask)) if known.moves_elements || written > 0 => {
            let lanes = memory.element_count() as u16;
            by(Amount::MaskBits { mask, lanes }, part(lanes), once)
        }
        _ => Price { fixed: whole, variable: None },
    }
}

#[cfg(test)]
#[path = "cost_tests.rs"]
mod tests;
