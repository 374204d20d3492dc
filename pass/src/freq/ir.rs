//! What reading a kernel needs of LLVM, as Rust types.

use crate::llvm::{linked_list, string};
use cere_freq_kernel::Type;
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::{LLVMOpcode as Opcode, LLVMTypeKind as TypeKind};
use std::collections::HashSet;

/// Calls one function of LLVM's C interface.
macro_rules! llvm {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: every handle was given out by LLVM in the running pass, and none is kept across a deletion.
        unsafe { $function($($argument),*) }
    };
}
pub(super) use llvm;

/// Any value: a function, an argument, a constant or an instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Item(pub LLVMValueRef);

#[derive(Clone, Copy)]
pub struct Layout(LLVMTargetDataRef);

pub fn instructions(block: LLVMBasicBlockRef) -> impl Iterator<Item = Item> {
    linked_list(llvm!(LLVMGetFirstInstruction(block)), |one| llvm!(LLVMGetNextInstruction(one)))
        .collect::<Vec<_>>()
        .into_iter()
        .map(Item)
}

pub fn kind(of: LLVMTypeRef) -> TypeKind {
    llvm!(LLVMGetTypeKind(of))
}

/// `None` for a type that no condition is followed through. A pointer stands for its offset in its object.
pub fn scalar(of: LLVMTypeRef) -> Option<Type> {
    match kind(of) {
        TypeKind::LLVMIntegerTypeKind => Some(llvm!(LLVMGetIntTypeWidth(of))).filter(|&bits| bits <= 64).map(Type::Int),
        TypeKind::LLVMPointerTypeKind => Some(Type::Int(64)),
        TypeKind::LLVMFloatTypeKind => Some(Type::Float),
        TypeKind::LLVMDoubleTypeKind => Some(Type::Double),
        _ => None,
    }
}

impl Layout {
    pub fn of(module: LLVMModuleRef) -> Self {
        Self(llvm!(LLVMGetModuleDataLayout(module)))
    }

    /// With padding.
    pub fn size(self, of: LLVMTypeRef) -> u64 {
        llvm!(LLVMABISizeOfType(self.0, of))
    }

    pub fn stored_size(self, of: LLVMTypeRef) -> u64 {
        llvm!(LLVMStoreSizeOfType(self.0, of))
    }

    /// A structure's field: its offset and type.
    pub fn field(self, of: LLVMTypeRef, index: u32) -> (u64, LLVMTypeRef) {
        (llvm!(LLVMOffsetOfElement(self.0, of, index)), llvm!(LLVMStructGetTypeAtIndex(of, index)))
    }
}

impl Item {
    pub fn name(self) -> String {
        string(|length| llvm!(LLVMGetValueName2(self.0, length)))
    }

    pub fn held(self) -> LLVMTypeRef {
        llvm!(LLVMTypeOf(self.0))
    }

    pub fn is_pointer(self) -> bool {
        kind(self.held()) == TypeKind::LLVMPointerTypeKind
    }

    pub fn is_instruction(self) -> bool {
        !llvm!(LLVMIsAInstruction(self.0)).is_null()
    }

    pub fn is_argument(self) -> bool {
        !llvm!(LLVMIsAArgument(self.0)).is_null()
    }

    /// Of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        if self.is_instruction() {
            return Some(llvm!(LLVMGetInstructionOpcode(self.0)));
        }
        (!llvm!(LLVMIsAConstantExpr(self.0)).is_null()).then(|| llvm!(LLVMGetConstOpcode(self.0)))
    }

    pub fn operand(self, index: u32) -> Self {
        Self(llvm!(LLVMGetOperand(self.0, index)))
    }

    /// For a call, its arguments alone.
    pub fn operands(self) -> Vec<Self> {
        let count = llvm!(LLVMGetNumOperands(self.0)) as u32 - u32::from(self.opcode() == Some(Opcode::LLVMCall));
        (0..count).map(|index| self.operand(index)).collect()
    }

    pub fn integer(self) -> Option<u64> {
        (!llvm!(LLVMIsAConstantInt(self.0)).is_null() && scalar(self.held()).is_some())
            .then(|| llvm!(LLVMConstIntGetZExtValue(self.0)))
    }

    pub fn is_undefined(self) -> bool {
        llvm!(LLVMIsUndef(self.0)) != 0
    }

    /// Of a direct call.
    pub fn callee(self) -> Option<Self> {
        let called = (self.opcode() == Some(Opcode::LLVMCall)).then(|| llvm!(LLVMGetCalledValue(self.0)))?;
        (!llvm!(LLVMIsAFunction(called)).is_null()).then_some(Self(called))
    }

    /// Of a call to inline assembly.
    pub fn assembly(self) -> Option<String> {
        let called = llvm!(LLVMIsAInlineAsm(LLVMGetCalledValue(self.0)));
        (!called.is_null()).then(|| string(|length| llvm!(LLVMGetInlineAsmAsmString(called, length))))
    }

    /// Of a function; none if it is only declared.
    pub fn blocks(self) -> Vec<LLVMBasicBlockRef> {
        linked_list(llvm!(LLVMGetFirstBasicBlock(self.0)), |block| llvm!(LLVMGetNextBasicBlock(block))).collect()
    }

    /// The objects that a pointer may point into.
    pub fn objects(self) -> Vec<Self> {
        let (mut seen, mut pending, mut objects) = (HashSet::new(), vec![self], Vec::new());
        while let Some(pointer) = pending.pop() {
            match pointer.opcode() {
                _ if !seen.insert(pointer) || pointer.is_undefined() => {}
                Some(Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast) => pending.push(pointer.operand(0)),
                Some(Opcode::LLVMPHI) => pending.extend(pointer.operands()),
                Some(Opcode::LLVMSelect) => pending.extend(&pointer.operands()[1..]),
                _ => objects.push(pointer),
            }
        }
        objects
    }
}
