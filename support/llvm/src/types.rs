//! Types, and their sizes in a module's data layout.

use crate::ffi::owned_string;
use crate::handles::{Module, Type};
use crate::llvm;
use llvm_sys::LLVMTypeKind as TypeKind;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMContextRef;
use llvm_sys::target::{LLVMABISizeOfType, LLVMGetModuleDataLayout, LLVMOffsetOfElement, LLVMStoreSizeOfType};

impl Type {
    pub fn context(self) -> LLVMContextRef {
        llvm!(LLVMGetTypeContext(self.0))
    }

    pub fn kind(self) -> TypeKind {
        llvm!(LLVMGetTypeKind(self.0))
    }

    pub fn is_vector(self) -> bool {
        self.kind() == TypeKind::LLVMVectorTypeKind
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == TypeKind::LLVMPointerTypeKind
    }

    /// The width of an integer type. Any other type has none.
    pub fn integer_bits(self) -> Option<u32> {
        (self.kind() == TypeKind::LLVMIntegerTypeKind).then(|| llvm!(LLVMGetIntTypeWidth(self.0)))
    }

    /// The number of elements of an array or a vector. Any other type has none.
    pub fn length(self) -> Option<u64> {
        match self.kind() {
            TypeKind::LLVMArrayTypeKind => Some(llvm!(LLVMGetArrayLength2(self.0))),
            TypeKind::LLVMVectorTypeKind => Some(llvm!(LLVMGetVectorSize(self.0)).into()),
            _ => None,
        }
    }

    /// The element type of an array or a vector.
    pub fn element(self) -> Self {
        Self(llvm!(LLVMGetElementType(self.0)))
    }

    /// The address space of a pointer type.
    pub fn address_space(self) -> u32 {
        llvm!(LLVMGetPointerAddressSpace(self.0))
    }

    /// The fields of a structure, the element of an array or a vector, or the result and the parameters of a signature.
    pub fn parts(self) -> Vec<Self> {
        let mut parts = vec![std::ptr::null_mut(); llvm!(LLVMGetNumContainedTypes(self.0)) as usize];
        llvm!(LLVMGetSubtypes(self.0, parts.as_mut_ptr()));
        parts.into_iter().map(Self).collect()
    }

    /// The bytes of each number, if the type consists of `float`s alone or of `double`s alone.
    pub fn float_bytes(self) -> Option<u64> {
        match self.kind() {
            TypeKind::LLVMFloatTypeKind => Some(4),
            TypeKind::LLVMDoubleTypeKind => Some(8),
            _ => {
                let mut widths = self.parts().into_iter().map(Self::float_bytes);
                let first = widths.next()??;
                widths.all(|width| width == Some(first)).then_some(first)
            }
        }
    }

    /// The type as IR writes it.
    pub fn text(self) -> String {
        // SAFETY: LLVM returns a C string that is ours to free.
        unsafe { owned_string(LLVMPrintTypeToString(self.0)) }
    }
}

impl Module {
    pub fn bool_type(self) -> Type {
        Type(llvm!(LLVMInt1TypeInContext(self.context())))
    }

    pub fn i32_type(self) -> Type {
        Type(llvm!(LLVMInt32TypeInContext(self.context())))
    }

    pub fn i64_type(self) -> Type {
        Type(llvm!(LLVMInt64TypeInContext(self.context())))
    }

    pub fn pointer_type(self) -> Type {
        Type(llvm!(LLVMPointerTypeInContext(self.context(), 0)))
    }

    pub fn struct_type(self, fields: &[Type]) -> Type {
        let first = fields.as_ptr().cast_mut().cast();
        Type(llvm!(LLVMStructTypeInContext(self.context(), first, fields.len() as u32, 0)))
    }

    /// The signature of a function that returns nothing.
    pub fn procedure_type(self, parameters: &[Type]) -> Type {
        let void = llvm!(LLVMVoidTypeInContext(self.context()));
        Type(llvm!(LLVMFunctionType(void, parameters.as_ptr().cast_mut().cast(), parameters.len() as u32, 0)))
    }

    /// The bytes that a store of this type writes.
    pub fn stored_bytes(self, of: Type) -> u64 {
        llvm!(LLVMStoreSizeOfType(LLVMGetModuleDataLayout(self.0), of.0))
    }

    /// The bytes that this type takes in an array, padding included.
    pub fn padded_bytes(self, of: Type) -> u64 {
        llvm!(LLVMABISizeOfType(LLVMGetModuleDataLayout(self.0), of.0))
    }

    pub fn field_offset(self, structure: Type, index: usize) -> u64 {
        llvm!(LLVMOffsetOfElement(LLVMGetModuleDataLayout(self.0), structure.0, index as u32))
    }
}
