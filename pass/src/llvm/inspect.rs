//! What a function's code is, and how its processor passes values.

use super::ffi::*;
use super::{Function, Global, Module, Value};
use llvm_sys::{LLVMLinkage, LLVMTypeKind};
use std::ffi::c_void;

impl Global {
    /// A hash of a function's instructions or of a constant's value. It leaves out which globals those refer to.
    pub fn content_hash(self) -> u64 {
        extern "C" fn take(hash: *mut c_void, text: Text, length: usize) {
            // SAFETY: `hash` is the variable below, and the shim passes `length` bytes.
            let (hash, text) = unsafe { (&mut *hash.cast::<u64>(), std::slice::from_raw_parts(text.cast(), length)) };
            *hash = cere_dumps_format::region::digest(text);
        }
        let mut hash = 0u64;
        cere_describe(self.value().0, (&raw mut hash).cast(), take);
        hash
    }

    /// Whether other units can name it, and only this one may define it.
    pub fn is_sole_definition(self) -> bool {
        self.is_emitted_here() && LLVMGetLinkage(self.value().0) == LLVMLinkage::LLVMExternalLinkage
    }
}

impl Module {
    /// The processor that the compiler's command line names. It is empty under flang.
    pub fn default_processor(self) -> String {
        string(|length| cere_default_processor(self.context(), length))
    }

    /// The command line's features, in the form of the attribute `target-features`.
    pub fn default_features(self) -> String {
        string(|length| cere_default_features(self.context(), length))
    }
}

impl Function {
    /// The registers in which this function, with its present target, passes the vectors and the floating-point numbers
    /// that `held` consists of. `held` may be a function's signature.
    pub fn registers_for(self, held: Type) -> Vec<Registers> {
        use LLVMTypeKind::*;
        match LLVMGetTypeKind(held) {
            LLVMVectorTypeKind | LLVMHalfTypeKind | LLVMBFloatTypeKind | LLVMFloatTypeKind | LLVMDoubleTypeKind
            | LLVMX86_FP80TypeKind | LLVMFP128TypeKind => vec![cere_registers(self.0, held)],
            _ => {
                let mut parts = vec![std::ptr::null_mut(); LLVMGetNumContainedTypes(held) as usize];
                LLVMGetSubtypes(held, parts.as_mut_ptr());
                parts.into_iter().flat_map(|part| self.registers_for(part)).collect()
            }
        }
    }
}

impl Value {
    /// Whether this calls a function, by name or by pointer, and is neither an intrinsic nor inline assembly.
    pub fn is_real_call(self) -> bool {
        self.is_call()
            && LLVMIsAInlineAsm(LLVMGetCalledValue(self.0)).is_null()
            && !self.callee().is_some_and(Function::is_intrinsic)
    }

    /// The types of an instruction's result and operands.
    pub fn types(self) -> impl Iterator<Item = Type> {
        let operands = (0..LLVMGetNumOperands(self.0) as u32).map(move |index| self.operand(index));
        std::iter::once(self).chain(operands).map(Self::held_type)
    }

    pub fn is_vector(held: Type) -> bool {
        LLVMGetTypeKind(held) == LLVMTypeKind::LLVMVectorTypeKind
    }
}
