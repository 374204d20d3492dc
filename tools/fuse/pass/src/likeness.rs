//! When one instruction can stand for two, and what it may then still claim.

use crate::shim;
use cere_llvm::sys::core::*;
use cere_llvm::sys::prelude::LLVMAttributeRef as Attribute;
use cere_llvm::sys::{LLVMAtomicOrdering, LLVMAttributeFunctionIndex, LLVMIntPredicate, LLVMTailCallKind};
use cere_llvm::{Opcode, Value, attribute_kind, llvm};
use std::sync::LazyLock;

/// These attributes of a call only promise something, so a merged call may drop them. The others must be equal.
#[rustfmt::skip]
static PROMISES: LazyLock<[u32; 13]> = LazyLock::new(|| [
    "nonnull", "dereferenceable", "dereferenceable_or_null", "noundef", "range", "nofpclass", "captures", "nocapture",
    "readonly", "writeonly", "readnone", "nounwind", "cold",
].map(attribute_kind));

fn integer_predicate(instruction: Value) -> Option<LLVMIntPredicate> {
    (instruction.opcode() == Opcode::LLVMICmp).then(|| llvm!(LLVMGetICmpPredicate(instruction.raw())))
}

fn tail_call_kind(instruction: Value) -> Option<LLVMTailCallKind> {
    (instruction.opcode() == Opcode::LLVMCall).then(|| llvm!(LLVMGetTailCallKind(instruction.raw())))
}

fn is_volatile(access: Value) -> bool {
    llvm!(LLVMGetVolatile(access.raw())) != 0
}

fn is_atomic(access: Value) -> bool {
    llvm!(LLVMGetOrdering(access.raw())) != LLVMAtomicOrdering::LLVMAtomicOrderingNotAtomic
}

/// Whether this is a comparison by `>` or `>=`, which counts as one by `<` or `<=` with its operands swapped.
pub fn is_mirrored(instruction: Value) -> bool {
    use LLVMIntPredicate::*;
    matches!(integer_predicate(instruction), Some(LLVMIntUGT | LLVMIntUGE | LLVMIntSGT | LLVMIntSGE))
}

pub fn commutes(instruction: Value) -> bool {
    use {LLVMIntPredicate::*, Opcode::*};
    matches!(integer_predicate(instruction), Some(LLVMIntEQ | LLVMIntNE))
        || matches!(instruction.opcode(), LLVMAdd | LLVMMul | LLVMAnd | LLVMOr | LLVMXor | LLVMFAdd | LLVMFMul)
}

/// Whether it has no effect and cannot fault, even on poison. LLVM counts floating-point arithmetic in, but programs
/// do trap on its exceptions, and Fortran reports them.
#[rustfmt::skip]
pub fn is_speculable(instruction: Value) -> bool {
    use Opcode::*;
    matches!(
        instruction.opcode(),
        LLVMAdd | LLVMSub | LLVMMul | LLVMShl | LLVMLShr | LLVMAShr | LLVMAnd | LLVMOr | LLVMXor | LLVMICmp | LLVMSelect
            | LLVMTrunc | LLVMZExt | LLVMSExt | LLVMPtrToInt | LLVMIntToPtr | LLVMBitCast | LLVMGetElementPtr | LLVMFreeze
            | LLVMFNeg | LLVMExtractValue | LLVMInsertValue | LLVMExtractElement | LLVMInsertElement | LLVMShuffleVector
    )
}

/// Whether that operand may become a choice between two values.
pub fn can_vary(user: Value, index: u32) -> bool {
    let operand = user.operand(index);
    let is_allowed = match user.opcode() {
        Opcode::LLVMLoad | Opcode::LLVMStore => !is_volatile(user),
        Opcode::LLVMLandingPad => false,
        // A direct call stays one, because taking a function's address can change that function.
        _ if user.is_call() && index + 1 == user.operand_count() => !operand.is_constant(),
        _ if user.calls("llvm.mem") => {
            let is_volatile = user.operand(3).as_signed() != Some(0);
            // A known length stays known, because such a copy needs no library.
            !is_volatile && (index < 2 || !operand.is_constant())
        }
        _ => !(user.calls_intrinsic() && operand.type_of().is_pointer()),
    };
    is_allowed && shim::may_be_variable(user, index)
}

/// All that two instructions must agree in, but for their operands. Returns `None` for one that is never merged.
///
/// LLVM keeps one object for equal types, constants and attributes, so their addresses stand for them.
pub fn operation_key(instruction: Value) -> Option<Vec<usize>> {
    use Opcode::*;
    let raw = instruction.raw();
    let mut key = vec![instruction.opcode() as usize, instruction.type_of().raw().addr()];
    match instruction.opcode() {
        // In LLVM's numbering, each `<` or `<=` comes two after its mirror image.
        LLVMICmp => key.push(integer_predicate(instruction)? as usize + 2 * usize::from(is_mirrored(instruction))),
        LLVMFCmp => key.push(llvm!(LLVMGetFCmpPredicate(raw)) as usize),
        LLVMGetElementPtr => key.push(instruction.indexed_type().raw().addr()),
        LLVMLoad | LLVMStore if !is_atomic(instruction) => key.push(is_volatile(instruction).into()),
        LLVMExtractValue | LLVMInsertValue => key.extend(instruction.field_path().iter().map(|&index| index as usize)),
        LLVMLandingPad => key.push(llvm!(LLVMIsCleanup(raw)) as usize),
        LLVMSwitch => key.extend(instruction.case_values().map(|case| case.raw().addr())),
        LLVMCall | LLVMInvoke => key.extend(call_key(instruction)?),
        LLVMRet | LLVMBr | LLVMUnreachable | LLVMResume | LLVMUDiv | LLVMSDiv | LLVMURem | LLVMSRem | LLVMFRem => {}
        LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFPExt | LLVMFPTrunc | LLVMFPToSI | LLVMFPToUI => {}
        LLVMSIToFP | LLVMUIToFP => {}
        // Its mask is no operand, and is not in the key.
        LLVMShuffleVector => return None,
        _ if is_speculable(instruction) => {}
        _ => return None,
    }
    Some(key)
}

fn call_key(call: Value) -> Option<Vec<usize>> {
    let must_stay_single = call.call_has_attribute("nomerge")
        || call.call_has_attribute("noduplicate")
        || call.calls("llvm.experimental")
        || call.called_assembly().is_some()
        || llvm!(LLVMGetNumOperandBundles(call.raw())) > 0;
    if must_stay_single {
        return None;
    }
    let mut key = vec![
        llvm!(LLVMGetCalledFunctionType(call.raw())).addr(),
        (tail_call_kind(call) == Some(LLVMTailCallKind::LLVMTailCallKindNoTail)).into(),
        llvm!(LLVMGetInstructionCallConv(call.raw())) as usize,
    ];
    for place in attribute_places(call) {
        for attribute in attributes(call, place) {
            if promise_kind(call, attribute).is_none() {
                key.push(attribute.addr());
            }
        }
        key.push(0);
    }
    Some(key)
}

/// A call has attributes on its result, on each argument, and on itself as a whole.
fn attribute_places(call: Value) -> impl Iterator<Item = u32> {
    (0..=llvm!(LLVMGetNumArgOperands(call.raw()))).chain([LLVMAttributeFunctionIndex])
}

fn attributes(call: Value, place: u32) -> Vec<Attribute> {
    let mut all = vec![std::ptr::null_mut(); llvm!(LLVMGetCallSiteAttributeCount(call.raw(), place)) as usize];
    llvm!(LLVMGetCallSiteAttributes(call.raw(), place, all.as_mut_ptr()));
    all
}

/// The attribute's kind, if it only promises something.
fn promise_kind(call: Value, attribute: Attribute) -> Option<u32> {
    if llvm!(LLVMIsEnumAttribute(attribute)) == 0 {
        return None;
    }
    let kind = llvm!(LLVMGetEnumAttributeKind(attribute));
    // In a real call, an alignment can be part of how an argument is passed.
    let is_promised_alignment = kind == attribute_kind("align") && call.calls_intrinsic();
    (PROMISES.contains(&kind) || is_promised_alignment).then_some(kind)
}

/// Makes `merged` keep only the flags, metadata, alignment, promises and debug location that `other` shares.
pub fn weaken(merged: Value, other: Value) {
    shim::keep_shared_flags(merged, other);
    if matches!(merged.opcode(), Opcode::LLVMLoad | Opcode::LLVMStore) {
        merged.set_alignment(merged.alignment().min(other.alignment()));
    }
    if tail_call_kind(merged) != tail_call_kind(other) {
        llvm!(LLVMSetTailCallKind(merged.raw(), LLVMTailCallKind::LLVMTailCallKindNone));
    }
    if !merged.is_call() {
        return;
    }
    for place in attribute_places(merged) {
        let shared = attributes(other, place);
        for attribute in attributes(merged, place) {
            if !shared.contains(&attribute)
                && let Some(kind) = promise_kind(merged, attribute)
            {
                llvm!(LLVMRemoveCallSiteEnumAttribute(merged.raw(), place, kind));
            }
        }
    }
}
