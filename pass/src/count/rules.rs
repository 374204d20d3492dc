//! What one execution of an instruction costs. `docs/count.md` states these rules.

use super::access::{Access, Extent};
use super::arch;
use super::ir::Shape;
use crate::llvm::{Opcode, Value};
use cere_count::cost::{Amount, Counts, Direction, Element, MemoryType, VectorKind};

/// Intrinsics that only inform the compiler.
const MARKERS: [&str; 7] =
    ["dbg.", "lifetime.", "assume", "invariant.", "experimental.noalias.scope.decl", "pseudoprobe", "fake.use"];

#[derive(Default)]
pub struct Price {
    pub counts: Counts,
    pub access: Option<Access>,
    pub vector: Option<VectorKind>,
    /// The length of a `memset`, `memcpy` or `memmove`, unless it is a constant.
    pub length: Option<(Amount, Value)>,
}

/// The name of the intrinsic that an instruction calls, without `llvm.`.
pub fn intrinsic(instruction: Value) -> Option<String> {
    Some(instruction.called_global()?.symbol().strip_prefix("llvm.")?.to_owned())
}

pub fn memory_type(direction: Direction, shape: Shape) -> MemoryType {
    let element = match shape {
        Shape { is_integer: true, .. } => Element::Integer,
        Shape { is_float: true, .. } => Element::Float,
        Shape { is_pointer: true, .. } => Element::Pointer,
        _ => Element::Other,
    };
    let bits = [8, 16, 32, 64, 128].into_iter().find(|&bits| u64::from(bits) == shape.element_bits);
    MemoryType { direction, vector: shape.lanes > 0, bits, element }
}

fn intrinsic_flops(call: Value, name: &str, lanes: u64) -> Option<u64> {
    if name.starts_with("vector.reduce.fadd.") || name.starts_with("vector.reduce.fmul.") {
        return Some(call.shape_of(call.operand(1)).lanes);
    }
    let per_lane = match name.trim_start_matches("experimental.constrained.").split('.').next()? {
        "fma" | "fmuladd" => 2,
        "fadd" | "fsub" | "fmul" | "fdiv" | "frem" | "fcmp" | "fcmps" => 1,
        "fpext" | "fptrunc" | "fptosi" | "fptoui" | "sitofp" | "uitofp" => 1,
        _ => arch::flops_per_lane(name)?,
    };
    Some(per_lane * lanes)
}

/// The widths of the result and of every operand that the IR's text shows.
fn bits(instruction: Value, result: Shape) -> u64 {
    let width = |value| instruction.shape_of(value).bits();
    match instruction.opcode() {
        Opcode::LLVMSwitch => {
            let ways = instruction.block().map_or(1, |block| block.successors().count());
            width(instruction.operand(0)) * ways as u64
        }
        opcode => {
            let mask = if opcode == Opcode::LLVMShuffleVector { 32 * result.lanes } else { 0 };
            result.bits() + instruction.all_operands().map(width).sum::<u64>() + mask
        }
    }
}

/// `None` for what is no instruction of the program.
pub fn price(instruction: Value) -> Option<Price> {
    use Opcode::*;
    let (opcode, name, result) = (instruction.opcode(), intrinsic(instruction), instruction.shape_of(instruction));
    if name.as_ref().is_some_and(|name| MARKERS.iter().any(|marker| name.starts_with(marker))) {
        return None;
    }
    let (lanes, access) = (result.lanes.max(1), Access::of(instruction, name.as_deref()));
    let (mut counts, mut length) = (Counts { op_bits: bits(instruction, result), ..Counts::default() }, None);

    match opcode {
        LLVMPHI | LLVMBitCast | LLVMLandingPad => counts.op_bits = 0,
        _ if access.is_some_and(|access| access.direction != Direction::Update) => counts.op_bits = 0,
        LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFRem | LLVMFCmp | LLVMFNeg => counts.flops = lanes,
        LLVMFPExt | LLVMFPTrunc | LLVMFPToSI | LLVMFPToUI | LLVMSIToFP | LLVMUIToFP => counts.flops = lanes,
        LLVMAtomicRMW if instruction.is_float_update() => counts.flops = lanes,
        LLVMGetElementPtr => {
            counts.op_bits = 0;
            for index in instruction.all_operands().skip(1) {
                // A variable index is scaled, and then added.
                let steps = if index.is_any_constant() { 1 } else { 2 };
                counts.integer_ops += steps;
                counts.op_bits += 3 * steps * instruction.shape_of(index).bits();
            }
        }
        LLVMBr if instruction.all_operands().count() == 1 => counts.unconditional_branches = 1,
        LLVMBr | LLVMSwitch | LLVMIndirectBr => counts.conditional_branches = 1,
        _ if instruction.block().is_some_and(|block| block.terminator() == instruction) => counts.other_branches = 1,
        _ => match name.as_ref().and_then(|name| intrinsic_flops(instruction, name, lanes)) {
            Some(flops) => counts.flops = flops,
            None => counts.integer_ops = lanes,
        },
    }
    counts.flop_bits = if counts.flops > 0 { counts.op_bits } else { 0 };

    for (access, &direction) in access.iter().flat_map(|access| access.moves().iter().map(move |one| (access, one))) {
        let bytes = if matches!(access.extent, Extent::Whole { .. }) { access.shape.bytes } else { 0 };
        match direction {
            Direction::Load => (counts.loads, counts.bytes_loaded) = (1, bytes),
            _ => (counts.stores, counts.bytes_stored) = (1, bytes),
        }
    }
    if let Some(kind @ ("memset" | "memcpy" | "memmove")) = name.as_ref().and_then(|name| name.split('.').next()) {
        let (amount, calls) = if kind == "memset" {
            (Amount::Set, &mut counts.memset_calls)
        } else {
            (Amount::Copied, &mut counts.memcpy_calls)
        };
        *calls = 1;
        match instruction.operand(2).as_number() {
            Some(bytes) => *amount.of(&mut counts) = bytes,
            None => length = Some((amount, instruction.operand(2))),
        }
    }

    let is_listed = match opcode {
        LLVMLoad | LLVMInsertElement | LLVMExtractValue => false,
        _ => result.lanes > 0 && (counts.flops > 0 || !instruction.is_any_call()),
    };
    let float = result.is_float || counts.flops > 0;
    let vector = is_listed.then_some(VectorKind { elements: lanes, element_bits: result.element_bits, float });
    Some(Price { counts, access, vector, length })
}
