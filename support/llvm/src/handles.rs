//! The handles to LLVM's objects. Each is a plain pointer, so a shim's declaration can take it as it is.

use llvm_sys::prelude::{LLVMBasicBlockRef, LLVMMetadataRef, LLVMModuleRef, LLVMTypeRef, LLVMValueRef};

macro_rules! handle {
    ($(#[$description:meta])* $name:ident($raw:ty)) => {
        $(#[$description])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub(crate) $raw);

        impl $name {
            /// The pointer that LLVM's C interface takes.
            pub fn raw(self) -> $raw {
                self.0
            }
        }
    };
}

handle! {
    /// The code and data of one source file.
    Module(LLVMModuleRef)
}
handle! {
    /// A function, which may be only declared.
    Function(LLVMValueRef)
}
handle! {
    /// A function, a variable or an alias.
    Global(LLVMValueRef)
}
handle! {
    /// A basic block.
    Block(LLVMBasicBlockRef)
}
handle! {
    /// An instruction, a parameter, a constant or a global.
    Value(LLVMValueRef)
}
handle! {
    /// A value's type, or a function's signature.
    Type(LLVMTypeRef)
}
handle! {
    /// A line and a column in a scope.
    Location(LLVMMetadataRef)
}
handle! {
    /// A file, a function or a block within one, as debug information knows it.
    Scope(LLVMMetadataRef)
}
