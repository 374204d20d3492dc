//! Guesses at the bytes of x86-64 that IR becomes. The guesses only choose what is worth measuring.

use cere_llvm::{Function, Global, Opcode, TypeKind, Value};

/// A near jump is at most this much longer than a short one.
const LONGER_JUMP_BYTES: u64 = 4;

fn is_float(value: Value) -> bool {
    use TypeKind::*;
    matches!(value.type_of().kind(), LLVMFloatTypeKind | LLVMDoubleTypeKind | LLVMVectorTypeKind)
}

/// Whether only the linker knows this constant.
fn is_address(constant: Value) -> bool {
    constant.as_global().is_some() || constant.constant_opcode().is_some()
}

/// Whether a constant fits in one byte of an instruction.
fn is_small(constant: Value) -> bool {
    match constant.as_signed() {
        Some(number) => i8::try_from(number).is_ok(),
        None => !is_address(constant),
    }
}

/// The bytes of an instruction without its operands.
pub fn bytes(instruction: Value) -> i32 {
    use Opcode::*;
    match instruction.opcode() {
        LLVMPHI | LLVMUnreachable | LLVMTrunc | LLVMPtrToInt | LLVMIntToPtr | LLVMBitCast | LLVMFreeze
        | LLVMExtractValue | LLVMInsertValue | LLVMGetElementPtr => 0,
        LLVMCall if instruction.calls("llvm.lifetime") || instruction.calls("llvm.assume") => 0,
        LLVMCall | LLVMInvoke | LLVMResume => 5,
        LLVMBr | LLVMRet | LLVMZExt => 2,
        LLVMSwitch => 4 * instruction.block().map_or(0, |block| block.successors().count() as i32),
        LLVMSelect | LLVMSDiv | LLVMUDiv | LLVMSRem | LLVMURem => 6,
        _ if is_float(instruction) => 5,
        _ => 3,
    }
}

/// What it takes to have `value` in a register, where its users would otherwise absorb it.
pub fn load_bytes(value: Value) -> i32 {
    use Opcode::*;
    if value.is_instruction() {
        if matches!(value.opcode(), LLVMGetElementPtr | LLVMAlloca | LLVMICmp | LLVMFCmp) { 4 } else { 0 }
    } else if !value.is_constant() {
        0
    } else if is_address(value) || is_float(value) {
        7
    } else if is_small(value) {
        3
    } else {
        5
    }
}

/// What an operand in a register adds to `user`.
pub fn register_operand_bytes(user: Value) -> i32 {
    if user.is_any_call() { 2 } else { 0 }
}

/// What `operand` adds to `user`.
pub fn operand_bytes(user: Value, operand: Value) -> i32 {
    if user.is_any_call() {
        let is_callee = user.called_global().map(Global::value) == Some(operand);
        return if is_callee || bytes(user) == 0 { 0 } else { load_bytes(operand).max(register_operand_bytes(user)) };
    }
    if operand.is(Opcode::LLVMAlloca) {
        return 2;
    }
    if !operand.is_constant() {
        return 0;
    }
    match user.opcode() {
        Opcode::LLVMGetElementPtr if operand.as_signed() == Some(0) => 0,
        Opcode::LLVMStore => 3,
        _ if is_small(operand) && !is_float(operand) => 1,
        _ => 4,
    }
}

/// A tail call to a near function is a short jump, which no measurement of its caller alone shows. Fusion may move it
/// out of reach. This is the most that the function can lose so.
pub fn margin(function: Function) -> u64 {
    let is_here = |callee: Global| callee.is_alias() || !callee.is_declaration();
    let calls = function.instructions().filter(|call| call.called_global().is_some_and(is_here));
    LONGER_JUMP_BYTES * calls.filter(|call| call.is_in_tail_position()).count() as u64
}
