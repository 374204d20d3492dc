//! Making instructions.

use crate::ffi::UNNAMED;
use crate::handles::{Block, Function, Module, Type, Value};
use crate::llvm;
use llvm_sys::LLVMIntPredicate;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMBuilderRef;

/// On x86-64, a pointer in this address space is an offset from the `fs` register.
const THREAD_ADDRESS_SPACE: u32 = 257;

unsafe extern "C" {
    fn cere_pass_arguments_as_declared(call: Value);
    fn cere_thread_address(builder: LLVMBuilderRef, variable: Value) -> Value;
}

/// Adds instructions to one function, at a position that moves on with each.
pub struct Builder {
    raw: LLVMBuilderRef,
    function: Function,
}

/// The position.
impl Builder {
    fn within(function: Function) -> Self {
        Self { raw: llvm!(LLVMCreateBuilderInContext(function.module().context())), function }
    }

    /// Starts the entry block of an empty function.
    pub fn new(function: Function) -> Self {
        let builder = Self::within(function);
        builder.move_to_end(builder.append_block());
        builder
    }

    /// Inserts in front of `instruction`, with its debug location.
    pub fn before(instruction: Value) -> Self {
        let builder = Self::within(instruction.block().expect("only an instruction has a position").function());
        builder.move_before(instruction);
        builder
    }

    pub fn module(&self) -> Module {
        self.function.module()
    }

    pub fn block(&self) -> Block {
        Block(llvm!(LLVMGetInsertBlock(self.raw)))
    }

    /// What follows gets the debug location of `instruction`.
    pub fn move_before(&self, instruction: Value) {
        llvm!(LLVMPositionBuilderBefore(self.raw, instruction.0));
    }

    /// What follows gets no debug location.
    pub fn move_to_end(&self, block: Block) {
        llvm!(LLVMPositionBuilderAtEnd(self.raw, block.0));
        self.clear_location();
    }

    pub fn clear_location(&self) {
        llvm!(LLVMSetCurrentDebugLocation2(self.raw, std::ptr::null_mut()));
    }

    fn append_block(&self) -> Block {
        Block(llvm!(LLVMAppendBasicBlockInContext(self.module().context(), self.function.0, UNNAMED)))
    }
}

/// Memory and arithmetic.
impl Builder {
    pub fn alloca(&self, of: Type) -> Value {
        Value(llvm!(LLVMBuildAlloca(self.raw, of.0, UNNAMED)))
    }

    /// The address of a field of the structure at `base`.
    pub fn field(&self, structure: Type, base: Value, index: usize) -> Value {
        Value(llvm!(LLVMBuildStructGEP2(self.raw, structure.0, base.0, index as u32, UNNAMED)))
    }

    /// The address that lies `bytes` after `base`.
    pub fn offset(&self, base: Value, bytes: u64) -> Value {
        let byte = llvm!(LLVMInt8TypeInContext(self.module().context()));
        let mut index = self.module().const_i64(bytes).0;
        Value(llvm!(LLVMBuildGEP2(self.raw, byte, base.0, &raw mut index, 1, UNNAMED)))
    }

    /// The address of this thread's instance of `variable`.
    pub fn thread_address(&self, variable: Value) -> Value {
        llvm!(cere_thread_address(self.raw, variable))
    }

    /// The address that lies `offset` from this thread's pointer.
    pub fn thread_offset(&self, offset: Value) -> Value {
        let pointer = llvm!(LLVMPointerTypeInContext(self.module().context(), THREAD_ADDRESS_SPACE));
        Value(llvm!(LLVMBuildIntToPtr(self.raw, offset.0, pointer, UNNAMED)))
    }

    pub fn load(&self, of: Type, from: Value) -> Value {
        Value(llvm!(LLVMBuildLoad2(self.raw, of.0, from.0, UNNAMED)))
    }

    pub fn store(&self, value: Value, to: Value) {
        llvm!(LLVMBuildStore(self.raw, value.0, to.0));
    }

    /// The optimiser neither moves nor drops this load.
    pub fn load_volatile(&self, of: Type, from: Value) -> Value {
        let load = self.load(of, from);
        llvm!(LLVMSetVolatile(load.0, 1));
        load
    }

    /// The optimiser neither moves nor drops this store.
    pub fn store_volatile(&self, value: Value, to: Value) {
        let store = llvm!(LLVMBuildStore(self.raw, value.0, to.0));
        llvm!(LLVMSetVolatile(store, 1));
    }

    /// Converts an unsigned integer of any width.
    pub fn to_i64(&self, number: Value) -> Value {
        Value(llvm!(LLVMBuildIntCast2(self.raw, number.0, self.module().i64_type().0, 0, UNNAMED)))
    }

    pub fn subtract(&self, left: Value, right: Value) -> Value {
        Value(llvm!(LLVMBuildSub(self.raw, left.0, right.0, UNNAMED)))
    }

    pub fn select(&self, condition: Value, [if_true, if_false]: [Value; 2]) -> Value {
        Value(llvm!(LLVMBuildSelect(self.raw, condition.0, if_true.0, if_false.0, UNNAMED)))
    }

    pub fn freeze(&self, value: Value) -> Value {
        Value(llvm!(LLVMBuildFreeze(self.raw, value.0, UNNAMED)))
    }

    /// Adds a copy of `instruction`, once `prepare` has added what must come before the copy.
    pub fn copy(&self, instruction: Value, prepare: impl FnOnce(Value)) -> Value {
        let copy = Value(llvm!(LLVMInstructionClone(instruction.0)));
        prepare(copy);
        llvm!(LLVMInsertIntoBuilder(self.raw, copy.0));
        copy
    }
}

/// Calls and branches.
impl Builder {
    pub fn call_address(&self, signature: Type, callee: Value, arguments: &[Value]) -> Value {
        let first = arguments.as_ptr().cast_mut().cast();
        Value(llvm!(LLVMBuildCall2(self.raw, signature.0, callee.0, first, arguments.len() as u32, UNNAMED)))
    }

    /// Returns the call's result, unless the callee has none.
    pub fn call(&self, callee: Function, arguments: &[Value]) -> Option<Value> {
        let call = self.call_address(callee.signature(), callee.value(), arguments);
        llvm!(cere_pass_arguments_as_declared(call));
        callee.result_type().map(|_| call)
    }

    /// Calls a function, and returns from this one with its result.
    pub fn return_call(&self, callee: Function, arguments: &[Value]) {
        self.return_value(self.call(callee, arguments));
    }

    pub fn return_value(&self, result: Option<Value>) {
        match result {
            Some(value) => llvm!(LLVMBuildRet(self.raw, value.0)),
            None => llvm!(LLVMBuildRetVoid(self.raw)),
        };
    }

    pub fn jump(&self, to: Block) {
        llvm!(LLVMBuildBr(self.raw, to.0));
    }

    pub fn branch(&self, condition: Value, [if_true, if_false]: [Block; 2]) -> Value {
        Value(llvm!(LLVMBuildCondBr(self.raw, condition.0, if_true.0, if_false.0)))
    }

    /// Emits `if value == 0 { body }`, where `body` must return. `odds` are the weights of taking it and of going on.
    pub fn leave_if_zero(&self, value: Value, odds: [u32; 2], body: impl FnOnce()) {
        self.leave_if(LLVMIntPredicate::LLVMIntEQ, value, odds, body);
    }

    /// The same as [`Self::leave_if_zero`], with the opposite condition.
    pub fn leave_unless_zero(&self, value: Value, odds: [u32; 2], body: impl FnOnce()) {
        self.leave_if(LLVMIntPredicate::LLVMIntNE, value, odds, body);
    }

    fn leave_if(&self, against_zero: LLVMIntPredicate, value: Value, odds: [u32; 2], body: impl FnOnce()) {
        let taken = self.append_block();
        let after = self.append_block();
        let zero = llvm!(LLVMConstNull(value.type_of().0));
        let condition = Value(llvm!(LLVMBuildICmp(self.raw, against_zero, value.0, zero, UNNAMED)));
        self.set_weights(self.branch(condition, [taken, after]), odds);
        self.move_to_end(taken);
        body();
        self.move_to_end(after);
    }

    fn set_weights(&self, branch: Value, odds: [u32; 2]) {
        const TITLE: &str = "branch_weights";
        const KIND: &str = "prof";
        let context = self.module().context();
        let title = llvm!(LLVMMDStringInContext2(context, TITLE.as_ptr().cast(), TITLE.len()));
        let [first, second] = odds.map(|weight| llvm!(LLVMValueAsMetadata(self.module().const_i32(weight).0)));
        let mut fields = [title, first, second];
        let node = llvm!(LLVMMDNodeInContext2(context, fields.as_mut_ptr(), fields.len()));
        let kind = llvm!(LLVMGetMDKindIDInContext(context, KIND.as_ptr().cast(), KIND.len() as u32));
        llvm!(LLVMSetMetadata(branch.0, kind, LLVMMetadataAsValue(context, node)));
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        llvm!(LLVMDisposeBuilder(self.raw));
    }
}
