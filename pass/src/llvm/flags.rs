//! Where a compiler's flags end up in IR: functions' attributes, and instructions' floating-point freedoms.

use super::ffi::*;
use super::{Function, Module, Value, WHOLE_FUNCTION};
use llvm_sys::LLVMTypeKind;
use std::collections::BTreeMap;

/// The freedom to fuse a multiplication with an addition.
pub const CONTRACT: u32 = llvm_sys::LLVMFastMathAllowContract;

impl Function {
    /// The attributes that are text, such as `target-cpu`.
    pub fn settings(self) -> BTreeMap<String, String> {
        let mut all = vec![std::ptr::null_mut(); LLVMGetAttributeCountAtIndex(self.0, WHOLE_FUNCTION) as usize];
        LLVMGetAttributesAtIndex(self.0, WHOLE_FUNCTION, all.as_mut_ptr());
        let setting = |one| {
            let key = string(|length| LLVMGetStringAttributeKind(one, length));
            (key, string(|length| LLVMGetStringAttributeValue(one, length)))
        };
        all.into_iter().filter(|&one| LLVMIsStringAttribute(one) != 0).map(setting).collect()
    }

    pub fn set(self, module: Module, key: &str, value: &str) {
        let [(key, key_length), (value, length)] = [key, value].map(|text| (text.as_ptr().cast(), text.len() as u32));
        let attribute = LLVMCreateStringAttribute(module.context(), key, key_length, value, length);
        LLVMAddAttributeAtIndex(self.0, WHOLE_FUNCTION, attribute);
    }

    pub fn unset(self, key: &str) {
        LLVMRemoveStringAttributeAtIndex(self.0, WHOLE_FUNCTION, key.as_ptr().cast(), key.len() as u32);
    }

    /// Zero where the code generator decides.
    pub fn alignment(self) -> u32 {
        LLVMGetAlignment(self.0)
    }

    pub fn align(self, bytes: u32) {
        LLVMSetAlignment(self.0, bytes);
    }

    /// Takes the mark that forbids it off each of its loops.
    pub fn allow_unrolling(self) {
        cere_allow_unrolling(self.0);
    }

    /// Says that its result depends on its arguments alone, and that it writes nothing, not even `errno`.
    pub fn claim_no_memory(self) {
        cere_claim_no_memory(self.0);
    }
}

impl Value {
    /// `None` for what is no floating-point operation.
    pub fn math_flags(self) -> Option<u32> {
        (LLVMCanValueUseFastMathFlags(self.0) != 0).then(|| LLVMGetFastMathFlags(self.0))
    }

    pub fn set_math_flags(self, flags: u32) {
        cere_set_math_flags(self.0, flags);
    }

    /// Replaces a call of `llvm.fmuladd` by its two operations. This handle may not be used again.
    pub fn split_multiply_add(self) {
        cere_split_multiply_add(self.0);
    }

    /// The bytes of each number, if it consists of `float`s alone or of `double`s alone.
    pub fn float_width(self) -> Option<u64> {
        fn of(held: Type) -> Option<u64> {
            let mut parts = vec![std::ptr::null_mut(); LLVMGetNumContainedTypes(held) as usize];
            LLVMGetSubtypes(held, parts.as_mut_ptr());
            match LLVMGetTypeKind(held) {
                LLVMTypeKind::LLVMFloatTypeKind => Some(4),
                LLVMTypeKind::LLVMDoubleTypeKind => Some(8),
                _ => parts.into_iter().map(of).reduce(|first, next| first.filter(|_| first == next))?,
            }
        }
        of(self.held_type())
    }

    /// For an instruction that reads memory: where.
    pub fn loaded_from(self) -> Option<Self> {
        (self.block().is_some() && self.opcode() == super::Opcode::LLVMLoad).then(|| self.operand(0))
    }
}
