//! What one execution of an instruction costs. The manual's page on counting states these rules.

use crate::access::Access;
use crate::arch;
use crate::selection::symbol_name;
use crate::shim::{self, Shape};
use cere_count::cost::{Amount, Counts, Dependency, Direction, Element, MemoryType, VectorKind};
use cere_llvm::{Opcode, Value};

/// These intrinsics only inform the compiler.
const MARKERS: [&str; 7] =
    ["dbg.", "lifetime.", "assume", "invariant.", "experimental.noalias.scope.decl", "pseudoprobe", "fake.use"];

/// An instruction of the program, and what it costs.
pub struct Priced {
    pub instruction: Value,
    pub counts: Counts,
    pub access: Option<Access>,
    pub vector: Option<VectorKind>,
    /// The length of a `memset`, `memcpy` or `memmove`, unless it is a constant.
    pub length: Option<(Amount, Value)>,
}

impl Priced {
    /// Returns `None` for a marker, which is no instruction of the program.
    pub fn of(instruction: Value) -> Option<Self> {
        let name = intrinsic(instruction);
        let name = name.as_deref();
        if name.is_some_and(|name| MARKERS.iter().any(|marker| name.starts_with(marker))) {
            return None;
        }
        let access = Access::of(instruction, name).or_else(|| arch::access(instruction, name?));
        let mut counts = operation_counts(instruction, name, access);
        if let Some(access) = access {
            add_access(&mut counts, access);
        }
        let length = name.and_then(|name| add_bulk_operation(&mut counts, instruction, name));
        let vector = vector_kind(instruction, counts.flops > 0);
        Some(Self { instruction, counts, access, vector, length })
    }

    /// The kind of bytes that the instruction moves, if only the running program knows how many.
    pub fn varying_amount(&self) -> Option<Amount> {
        match self.access.filter(|access| access.is_masked()) {
            Some(access) if access.direction == Direction::Load => Some(Amount::Loaded),
            Some(_) => Some(Amount::Stored),
            None => self.length.map(|(amount, _)| amount),
        }
    }

    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Counts {
        let mut sum = Counts::default();
        for priced in all {
            sum.add(&priced.counts, 1);
        }
        sum
    }
}

/// The name of the intrinsic that an instruction calls, without `llvm.`.
fn intrinsic(instruction: Value) -> Option<String> {
    Some(symbol_name(instruction.called_global()?).strip_prefix("llvm.")?.to_owned())
}

/// Whether this is a call of anything but an intrinsic.
pub fn calls_out(instruction: Value) -> bool {
    instruction.is_any_call() && intrinsic(instruction).is_none()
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

/// Counts arithmetic and branches.
fn operation_counts(instruction: Value, intrinsic: Option<&str>, access: Option<Access>) -> Counts {
    use Opcode::*;
    let result = Shape::of(instruction, instruction);
    let lanes = result.lanes.max(1);
    let mut counts = Counts { op_bits: operation_bits(instruction, result), ..Counts::default() };
    match instruction.opcode() {
        LLVMPHI | LLVMBitCast | LLVMLandingPad => counts.op_bits = 0,
        _ if access.is_some_and(|access| access.direction != Direction::Update) => counts.op_bits = 0,
        LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFRem | LLVMFCmp | LLVMFNeg => counts.flops = lanes,
        LLVMFPExt | LLVMFPTrunc | LLVMFPToSI | LLVMFPToUI | LLVMSIToFP | LLVMUIToFP => counts.flops = lanes,
        LLVMAtomicRMW if shim::is_float_update(instruction) => counts.flops = lanes,
        LLVMGetElementPtr => {
            counts.op_bits = 0;
            for index in instruction.operands().skip(1) {
                // A variable index is scaled, and then added. Each step has two operands and a result.
                let steps = if index.is_constant() { 1 } else { 2 };
                counts.integer_ops += steps;
                counts.op_bits += 3 * steps * Shape::of(index, instruction).bits();
            }
        }
        LLVMBr if instruction.operand_count() == 1 => counts.unconditional_branches = 1,
        LLVMBr | LLVMSwitch | LLVMIndirectBr => counts.conditional_branches = 1,
        _ if instruction.block().is_some_and(|block| block.terminator() == instruction) => counts.other_branches = 1,
        _ => match intrinsic.and_then(|name| intrinsic_flops(instruction, name, lanes)) {
            Some(flops) => counts.flops = flops,
            None => counts.integer_ops = lanes,
        },
    }
    if counts.flops > 0 {
        counts.flop_bits = counts.op_bits;
    }
    add_kind_of_jump(&mut counts, instruction);
    counts
}

/// Counts the kinds of calls and branches that only the binary output and the JSON tell apart.
fn add_kind_of_jump(counts: &mut Counts, instruction: Value) {
    use Opcode::*;
    let is_jump = |other: Value| other.is(LLVMBr) && other.operand_count() == 1;
    match instruction.opcode() {
        LLVMCall if calls_out(instruction) => counts.calls = 1,
        LLVMInvoke => counts.invokes = 1,
        LLVMRet => counts.returns = 1,
        LLVMSwitch => counts.switches = 1,
        LLVMIndirectBr => counts.indirect_branches = 1,
        _ if is_jump(instruction) => {
            let has_rival = instruction.operand(0).users().any(|other| other != instruction && is_jump(other));
            counts.removable_branches = u64::from(!has_rival);
        }
        _ => {}
    }
}

/// Returns the condition of a conditional `br`.
pub fn condition_of(instruction: Value) -> Option<Value> {
    (instruction.is(Opcode::LLVMBr) && instruction.operand_count() > 1).then(|| instruction.operand(0))
}

pub fn opcode_name(instruction: Value) -> String {
    format!("{:?}", instruction.opcode()).replace("LLVM", "")
}

/// As in Byfl, every operand that no instruction makes counts as a constant.
pub fn dependency(instruction: Value) -> Dependency {
    let maker = |operand: Value| if operand.is_instruction() { opcode_name(operand) } else { "[Constant]".into() };
    Dependency {
        opcode: opcode_name(instruction),
        operands: instruction.operands().take(2).map(maker).collect(),
        has_more: instruction.operand_count() > 2,
    }
}

fn intrinsic_flops(call: Value, name: &str, lanes: u64) -> Option<u64> {
    if name.starts_with("vector.reduce.fadd.") || name.starts_with("vector.reduce.fmul.") {
        return Some(Shape::of(call.operand(1), call).lanes);
    }
    let per_lane = match name.trim_start_matches("experimental.constrained.").split('.').next()? {
        "fma" | "fmuladd" => 2,
        "fadd" | "fsub" | "fmul" | "fdiv" | "frem" | "fcmp" | "fcmps" => 1,
        "fpext" | "fptrunc" | "fptosi" | "fptoui" | "sitofp" | "uitofp" => 1,
        _ => arch::flops_per_lane(name)?,
    };
    Some(per_lane * lanes)
}

/// Adds up the widths of the result and of every operand that the IR's text shows.
fn operation_bits(instruction: Value, result: Shape) -> u64 {
    let width = |value| Shape::of(value, instruction).bits();
    if instruction.opcode() == Opcode::LLVMSwitch {
        let ways = instruction.block().map_or(1, |block| block.successors().count());
        return width(instruction.operand(0)) * ways as u64;
    }
    let mask = if instruction.opcode() == Opcode::LLVMShuffleVector { 32 * result.lanes } else { 0 };
    result.bits() + instruction.operands().map(width).sum::<u64>() + mask
}

fn add_access(counts: &mut Counts, access: Access) {
    // The running program adds the bytes of a masked access.
    let bytes = if access.is_masked() { 0 } else { access.shape.bytes };
    for &direction in access.moves() {
        if direction == Direction::Load {
            counts.loads = 1;
            counts.bytes_loaded = bytes;
        } else {
            counts.stores = 1;
            counts.bytes_stored = bytes;
        }
    }
}

/// Counts a `memset`, `memcpy` or `memmove`. Returns its length if the running program must add that.
fn add_bulk_operation(counts: &mut Counts, call: Value, intrinsic: &str) -> Option<(Amount, Value)> {
    let amount = match intrinsic.split('.').next()? {
        "memset" => {
            counts.memset_calls = 1;
            Amount::Set
        }
        "memcpy" | "memmove" => {
            counts.memcpy_calls = 1;
            Amount::Copied
        }
        _ => return None,
    };
    let length = call.operand(2);
    let Some(bytes) = length.as_unsigned() else { return Some((amount, length)) };
    *amount.of(counts) = bytes;
    None
}

/// What the table of vector operations lists the instruction under, if it lists it.
fn vector_kind(instruction: Value, has_flops: bool) -> Option<VectorKind> {
    let result = Shape::of(instruction, instruction);
    let is_listed = match instruction.opcode() {
        Opcode::LLVMLoad | Opcode::LLVMInsertElement | Opcode::LLVMExtractValue => false,
        _ => result.lanes > 0 && (has_flops || !instruction.is_any_call()),
    };
    let float = result.is_float || has_flops;
    is_listed.then_some(VectorKind { elements: result.lanes, element_bits: result.element_bits, float })
}
