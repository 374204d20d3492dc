//! Questions about a kernel's values and types that the other modules share.

use cere_freq_kernel as kernel;
use cere_llvm::sys::LLVMCallConv;
use cere_llvm::sys::core::*;
use cere_llvm::{Function, Module, Opcode, Type, TypeKind, Value, llvm, string};
use std::collections::HashSet;

/// The fields of a larger argument count as data.
const MAX_FIELDS: usize = 1024;

/// LLVM 22 marks a CUDA kernel by its calling convention. LLVM 19 has a note in the module: the function, `kernel`, and 1.
pub fn is_kernel(function: Function) -> bool {
    if llvm!(LLVMGetFunctionCallConv(function.raw())) == LLVMCallConv::LLVMPTXKernelCallConv as u32 {
        return true;
    }
    let module = function.module().raw();
    let name = c"nvvm.annotations".as_ptr();
    let mut notes = vec![std::ptr::null_mut(); llvm!(LLVMGetNamedMetadataNumOperands(module, name)) as usize];
    llvm!(LLVMGetNamedMetadataOperands(module, name, notes.as_mut_ptr()));
    notes.into_iter().any(|note| {
        let mut parts = vec![std::ptr::null_mut(); llvm!(LLVMGetMDNodeNumOperands(note)) as usize];
        llvm!(LLVMGetMDNodeOperands(note, parts.as_mut_ptr()));
        let [subject, key, _, ..] = parts[..] else { return false };
        subject == function.raw() && string(|length| llvm!(LLVMGetMDString(key, length))) == "kernel"
    })
}

/// The type as the analysis knows it, if conditions are followed through it. A pointer stands for its offset in its object.
pub fn scalar(of: Type) -> Option<kernel::Type> {
    match of.kind() {
        TypeKind::LLVMPointerTypeKind => Some(kernel::Type::Int(64)),
        TypeKind::LLVMFloatTypeKind => Some(kernel::Type::Float),
        TypeKind::LLVMDoubleTypeKind => Some(kernel::Type::Double),
        _ => of.integer_bits().filter(|&bits| bits <= 64).map(kernel::Type::Int),
    }
}

/// The offset and the type of each scalar in a type. Returns `None` if there are too many, or one cannot be followed.
pub fn scalar_fields(module: Module, of: Type) -> Option<Vec<(u64, Type)>> {
    let parts: Vec<_> = match of.kind() {
        TypeKind::LLVMStructTypeKind => {
            of.parts().into_iter().enumerate().map(|(index, part)| (module.field_offset(of, index), part)).collect()
        }
        TypeKind::LLVMArrayTypeKind => {
            let element = of.element();
            (0..of.length()?).map(|index| (index * module.padded_bytes(element), element)).collect()
        }
        _ => return scalar(of).map(|_| vec![(0, of)]),
    };
    let mut all = Vec::new();
    for (start, part) in parts {
        all.extend(scalar_fields(module, part)?.into_iter().map(|(offset, field)| (start + offset, field)));
    }
    (all.len() <= MAX_FIELDS).then_some(all)
}

/// The opcode of an instruction or of a constant expression.
pub fn opcode_of(value: Value) -> Option<Opcode> {
    if value.is_instruction() { Some(value.opcode()) } else { value.constant_opcode() }
}

/// The operands, without the callee of a call.
pub fn inputs(value: Value) -> Vec<Value> {
    let mut operands: Vec<_> = value.operands().collect();
    if value.is(Opcode::LLVMCall) {
        operands.pop();
    }
    operands
}

/// The objects that a pointer may point into.
pub fn objects(pointer: Value) -> Vec<Value> {
    let mut seen = HashSet::new();
    let mut pending = vec![pointer];
    let mut objects = Vec::new();
    while let Some(pointer) = pending.pop() {
        if !seen.insert(pointer) || pointer.is_undefined() {
            continue;
        }
        match opcode_of(pointer) {
            Some(Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast) => pending.push(pointer.operand(0)),
            Some(Opcode::LLVMPHI) => pending.extend(pointer.operands()),
            Some(Opcode::LLVMSelect) => pending.extend(pointer.operands().skip(1)),
            _ => objects.push(pointer),
        }
    }
    objects
}
