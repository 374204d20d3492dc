//! The little of LLVM's object model that the plugin uses, as Rust types.

mod copy;
mod edit;
mod emit;
mod ffi;
mod flags;
mod inspect;
mod likeness;
mod location;
mod openmp;

pub use copy::Global;
pub use edit::{Draft, Machine, Size, Unmeasurable};
pub use emit::Builder;
pub use ffi::{RawModule, Registers, Type, cere_register as register, string};
pub use flags::CONTRACT;
pub use llvm_sys::LLVMOpcode as Opcode;
pub use location::{Location, Scope};

use ffi::*;
use llvm_sys::{LLVMAttributeFunctionIndex as WHOLE_FUNCTION, LLVMLinkage, LLVMTailCallKind};
use std::ffi::{CStr, CString, c_void};

#[derive(Clone, Copy)]
pub struct Module(pub RawModule);
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Function(RawValue);
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Block(RawBlock);
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(RawValue);

/// A natural loop.
pub struct Loop {
    /// The header first; inner loops' blocks too.
    pub blocks: Vec<Block>,
    pub parent_header: Option<Block>,
    /// Where the front end says that the statement starts and ends.
    pub start: Option<Location>,
    pub end: Option<Location>,
}

fn present<T>(pointer: *mut T) -> Option<*mut T> {
    (!pointer.is_null()).then_some(pointer)
}

pub fn linked_list<T>(first: *mut T, next: fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    std::iter::successors(present(first), move |&item| present(next(item)))
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

pub fn attribute_kind(name: &str) -> u32 {
    LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len())
}

impl Module {
    fn context(self) -> Context {
        LLVMGetModuleContext(self.0)
    }

    pub fn is_for_x86_64(self) -> bool {
        // SAFETY: LLVM returns the triple as a C string.
        unsafe { CStr::from_ptr(LLVMGetTarget(self.0)) }.to_bytes().starts_with(b"x86_64")
    }

    pub fn source_file(self) -> String {
        string(|length| LLVMGetSourceFileName(self.0, length))
    }

    pub fn has_function(self, name: &str) -> bool {
        !LLVMGetNamedFunction(self.0, c_string(name).as_ptr()).is_null()
    }

    /// Leaves a mark that bitcode keeps, and that an object does not.
    pub fn mark(self, name: &str) {
        LLVMGetOrInsertNamedMetadata(self.0, name.as_ptr().cast(), name.len());
    }

    pub fn has_mark(self, name: &str) -> bool {
        !LLVMGetNamedMetadata(self.0, name.as_ptr().cast(), name.len()).is_null()
    }

    /// No handle to a location or a scope may be used again.
    pub fn strip_debug_information(self) {
        LLVMStripModuleDebugInfo(self.0);
    }

    /// The functions that have a body here, which may be a copy for inlining only.
    pub fn functions(self) -> impl Iterator<Item = Function> {
        linked_list(LLVMGetFirstFunction(self.0), LLVMGetNextFunction).map(Function)
    }

    pub fn definitions(self) -> Vec<Function> {
        self.functions().filter(|function| function.blocks().next().is_some()).collect()
    }
}

impl Function {
    pub fn value(self) -> Value {
        Value(self.0)
    }

    pub fn name(self) -> String {
        self.value().name()
    }

    pub fn signature(self) -> Type {
        LLVMGlobalGetValueType(self.0)
    }

    pub fn is_variadic(self) -> bool {
        LLVMIsFunctionVarArg(self.signature()) != 0
    }

    /// The code that runs may be another unit's, compiled without us.
    pub fn is_only_for_inlining(self) -> bool {
        LLVMGetLinkage(self.0) == LLVMLinkage::LLVMAvailableExternallyLinkage
    }

    pub fn parameters(self) -> Vec<Value> {
        linked_list(LLVMGetFirstParam(self.0), LLVMGetNextParam).map(Value).collect()
    }

    pub fn blocks(self) -> impl Iterator<Item = Block> {
        linked_list(LLVMGetFirstBasicBlock(self.0), LLVMGetNextBasicBlock).map(Block)
    }

    pub fn instructions(self) -> impl Iterator<Item = Value> {
        self.blocks().flat_map(Block::instructions)
    }

    pub fn has(self, attribute: &str) -> bool {
        !LLVMGetEnumAttributeAtIndex(self.0, WHOLE_FUNCTION, attribute_kind(attribute)).is_null()
    }

    pub fn add(self, module: Module, attribute: &str) {
        let attribute = LLVMCreateEnumAttribute(module.context(), attribute_kind(attribute), 0);
        LLVMAddAttributeAtIndex(self.0, WHOLE_FUNCTION, attribute);
    }

    pub fn remove(self, attribute: &str) {
        LLVMRemoveEnumAttributeAtIndex(self.0, WHOLE_FUNCTION, attribute_kind(attribute));
    }

    /// Each loop before the loops inside it.
    pub fn loops(self) -> Vec<Loop> {
        extern "C" fn each(
            all: *mut c_void,
            blocks: *const RawBlock,
            count: usize,
            parent: RawBlock,
            start: Metadata,
            end: Metadata,
        ) {
            // SAFETY: `all` is the vector below, and the shim passes `count` blocks.
            let (all, blocks) =
                unsafe { (&mut *all.cast::<Vec<Loop>>(), std::slice::from_raw_parts(blocks.cast(), count)) };
            let parent_header = present(parent).map(Block);
            all.push(Loop {
                blocks: blocks.to_vec(),
                parent_header,
                start: Location::of(start),
                end: Location::of(end),
            });
        }
        let mut all = Vec::new();
        cere_each_loop(self.0, (&raw mut all).cast(), each);
        all
    }

    /// Moves `blocks`, which are entered through the first alone, into a new function, and calls that instead.
    pub fn extract(blocks: &[Block]) -> Option<Self> {
        present(cere_extract(blocks.as_ptr().cast(), blocks.len())).map(Self)
    }

    /// Replaces each `resume` by the call that it stands for.
    pub fn resume_by_call(self) {
        cere_resume_by_call(self.0);
    }

    /// For a function with one call: states on its parameters what can be proved of that call's arguments.
    pub fn carry_argument_facts(self) {
        cere_carry_argument_facts(self.0);
    }

    /// An empty, private function for the same processor, without this one's claims about its effects.
    pub fn sibling(self, signature: Type) -> Self {
        Self(cere_function_like(self.0, signature))
    }

    /// Takes the name, linkage and users of `original`, which becomes private.
    pub fn take_place_of(self, original: Self) {
        cere_take_place(self.0, original.0);
    }
}

impl Block {
    pub fn function(self) -> Function {
        Function(LLVMGetBasicBlockParent(self.0))
    }

    pub fn instructions(self) -> impl Iterator<Item = Value> {
        linked_list(LLVMGetFirstInstruction(self.0), LLVMGetNextInstruction).map(Value)
    }

    pub fn terminator(self) -> Value {
        Value(LLVMGetBasicBlockTerminator(self.0))
    }

    pub fn successors(self) -> impl Iterator<Item = Self> {
        let last = self.terminator().0;
        (0..LLVMGetNumSuccessors(last)).map(move |index| Self(LLVMGetSuccessor(last, index)))
    }

    pub fn predecessors(self) -> Vec<Self> {
        let mut seen = std::collections::HashSet::new();
        let users = Value(LLVMBasicBlockAsValue(self.0)).users().filter_map(Value::block);
        users.filter(|&block| seen.insert(block)).collect()
    }

    pub fn is_address_taken(self) -> bool {
        cere_is_address_taken(self.0)
    }

    /// Makes `from` reach this block through a new one, which gets its own copy of a landing pad.
    pub fn split_predecessors(self, from: &[Self]) -> Option<Self> {
        let mut created = std::ptr::null_mut();
        cere_split_predecessors(self.0, from.as_ptr().cast(), from.len(), &raw mut created);
        present(created).map(Self)
    }
}

impl Value {
    pub fn name(self) -> String {
        string(|length| LLVMGetValueName2(self.0, length))
    }

    pub fn held_type(self) -> Type {
        LLVMTypeOf(self.0)
    }

    pub fn users(self) -> impl Iterator<Item = Self> {
        linked_list(LLVMGetFirstUse(self.0), LLVMGetNextUse).map(|link| Self(LLVMGetUser(link)))
    }

    /// `None` for what is no instruction.
    pub fn block(self) -> Option<Block> {
        present(LLVMIsAInstruction(self.0)).map(|instruction| Block(LLVMGetInstructionParent(instruction)))
    }

    pub fn opcode(self) -> Opcode {
        LLVMGetInstructionOpcode(self.0)
    }

    pub fn operand(self, index: u32) -> Self {
        Self(LLVMGetOperand(self.0, index))
    }

    fn is_call(self) -> bool {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke)
    }

    pub fn callee(self) -> Option<Function> {
        self.is_call().then(|| present(LLVMIsAFunction(LLVMGetCalledValue(self.0))))?.map(Function)
    }

    pub fn calls(self, name_prefix: &str) -> bool {
        self.callee().is_some_and(|callee| callee.name().starts_with(name_prefix))
    }

    pub fn returns_twice(self) -> bool {
        let at_call =
            || !LLVMGetCallSiteEnumAttribute(self.0, WHOLE_FUNCTION, attribute_kind("returns_twice")).is_null();
        self.is_call() && (at_call() || self.callee().is_some_and(|callee| callee.has("returns_twice")))
    }

    pub fn is_forced_tail_call(self) -> bool {
        self.opcode() == Opcode::LLVMCall && LLVMGetTailCallKind(self.0) == LLVMTailCallKind::LLVMTailCallKindMustTail
    }

    /// Whether this is inline assembly with an operand that must be a constant, and becomes one only by inlining.
    pub fn awaits_immediate(self) -> bool {
        cere_awaits_immediate(self.0)
    }

    /// Where an `invoke` goes when its callee throws.
    pub fn landing_block(self) -> Option<Block> {
        (self.opcode() == Opcode::LLVMInvoke).then(|| Block(LLVMGetUnwindDest(self.0)))
    }

    /// Whether this is a landing pad that tells exceptions apart by their type.
    pub fn catches_by_type(self) -> bool {
        self.opcode() == Opcode::LLVMLandingPad
            && (0..LLVMGetNumClauses(self.0)).any(|index| LLVMIsNull(LLVMGetClause(self.0, index)) == 0)
    }

    pub fn call_instead(self, callee: Function) {
        LLVMSetOperand(self.0, LLVMGetNumOperands(self.0) as u32 - 1, callee.0);
    }
}
