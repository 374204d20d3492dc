//! Values: what kind each is, what an instruction does, and small edits of one instruction.

use crate::ffi::{attribute_kind, linked_list, non_null, owned_string, string};
use crate::handles::{Block, Function, Global, Type, Value};
use crate::llvm;
use llvm_sys::core::*;
use llvm_sys::{LLVMAttributeFunctionIndex as WHOLE_FUNCTION, LLVMOpcode as Opcode, LLVMTailCallKind};
use std::ffi::c_char;

/// The fast-math flag that allows fusing a multiplication with an addition.
pub const ALLOW_CONTRACT: u32 = llvm_sys::LLVMFastMathAllowContract;

unsafe extern "C" {
    fn cere_awaits_immediate(instruction: Value) -> bool;
    fn cere_is_in_tail_position(instruction: Value) -> bool;
    fn cere_case_value(switch: Value, index: u32) -> Value;
    fn cere_openmp_place(place: Value, length: *mut usize) -> *const c_char;
    fn cere_set_math_flags(instruction: Value, flags: u32);
    fn cere_split_multiply_add(call: Value);
    fn cere_isolate(instruction: Value) -> Block;
    fn cere_repeat_before(model: Value, next: Value);
    fn cere_promote_to_registers(variables: *const Value, count: usize);
}

/// Any value.
impl Value {
    pub fn poison(of: Type) -> Self {
        Self(llvm!(LLVMGetPoison(of.0)))
    }

    pub fn name(self) -> String {
        string(|length| llvm!(LLVMGetValueName2(self.0, length)))
    }

    pub fn type_of(self) -> Type {
        Type(llvm!(LLVMTypeOf(self.0)))
    }

    /// The value as IR writes it.
    pub fn text(self) -> String {
        // SAFETY: LLVM returns a C string that is ours to free.
        unsafe { owned_string(LLVMPrintValueToString(self.0)) }
    }

    /// The user of each use, so a user may come more than once.
    pub fn users(self) -> impl Iterator<Item = Self> {
        let uses = linked_list(llvm!(LLVMGetFirstUse(self.0)), |link| llvm!(LLVMGetNextUse(link)));
        uses.map(|link| Self(llvm!(LLVMGetUser(link))))
    }

    pub fn replace_uses_by(self, other: Self) {
        llvm!(LLVMReplaceAllUsesWith(self.0, other.0));
    }

    /// The block of an instruction. Any other value has none.
    pub fn block(self) -> Option<Block> {
        non_null(llvm!(LLVMIsAInstruction(self.0))).map(|_| Block(llvm!(LLVMGetInstructionParent(self.0))))
    }

    pub fn is_instruction(self) -> bool {
        self.block().is_some()
    }

    /// Whether this is an instruction with that opcode.
    pub fn is(self, opcode: Opcode) -> bool {
        self.is_instruction() && self.opcode() == opcode
    }

    pub fn is_parameter(self) -> bool {
        !llvm!(LLVMIsAArgument(self.0)).is_null()
    }

    pub fn is_label(self) -> bool {
        llvm!(LLVMValueIsBasicBlock(self.0)) != 0
    }

    /// A global counts as a constant, since its address is one.
    pub fn is_constant(self) -> bool {
        !llvm!(LLVMIsAConstant(self.0)).is_null()
    }

    /// Whether this is `undef` or `poison`.
    pub fn is_undefined(self) -> bool {
        llvm!(LLVMIsUndef(self.0)) != 0
    }

    /// Whether this is a constant of zeros alone.
    pub fn is_null(self) -> bool {
        llvm!(LLVMIsNull(self.0)) != 0
    }

    /// The opcode of a constant expression. Any other value has none.
    pub fn constant_opcode(self) -> Option<Opcode> {
        non_null(llvm!(LLVMIsAConstantExpr(self.0))).map(|_| llvm!(LLVMGetConstOpcode(self.0)))
    }

    pub fn as_function(self) -> Option<Function> {
        non_null(llvm!(LLVMIsAFunction(self.0))).map(Function)
    }

    pub fn as_global(self) -> Option<Global> {
        non_null(llvm!(LLVMIsAGlobalValue(self.0))).map(Global)
    }

    fn is_small_integer(self) -> bool {
        !llvm!(LLVMIsAConstantInt(self.0)).is_null() && self.type_of().integer_bits().is_some_and(|bits| bits <= 64)
    }

    /// The value of an integer constant of at most 64 bits.
    pub fn as_unsigned(self) -> Option<u64> {
        self.is_small_integer().then(|| llvm!(LLVMConstIntGetZExtValue(self.0)))
    }

    /// The value of an integer constant of at most 64 bits.
    pub fn as_signed(self) -> Option<i64> {
        self.is_small_integer().then(|| llvm!(LLVMConstIntGetSExtValue(self.0)))
    }

    /// The value of a floating-point constant, rounded to a `double`.
    pub fn as_float(self) -> Option<f64> {
        let mut is_rounded = 0;
        non_null(llvm!(LLVMIsAConstantFP(self.0))).map(|_| llvm!(LLVMConstRealGetDouble(self.0, &raw mut is_rounded)))
    }

    /// The text in the OpenMP runtime's record of a place, which is `;file;function;line;column;;`.
    pub fn openmp_place(self) -> String {
        string(|length| llvm!(cere_openmp_place(self, length)))
    }

    /// The alignment of a load, a store or a global. It is zero for a global that leaves it to the code generator.
    pub fn alignment(self) -> u32 {
        llvm!(LLVMGetAlignment(self.0))
    }

    pub fn set_alignment(self, bytes: u32) {
        llvm!(LLVMSetAlignment(self.0, bytes));
    }
}

/// Instructions. The methods on operands also serve constant structures and expressions.
impl Value {
    pub fn opcode(self) -> Opcode {
        llvm!(LLVMGetInstructionOpcode(self.0))
    }

    pub fn operand_count(self) -> u32 {
        llvm!(LLVMGetNumOperands(self.0)) as u32
    }

    pub fn operand(self, index: u32) -> Self {
        Self(llvm!(LLVMGetOperand(self.0, index)))
    }

    /// A call's last operand is its callee.
    pub fn operands(self) -> impl Iterator<Item = Self> {
        (0..self.operand_count()).map(move |index| self.operand(index))
    }

    pub fn set_operand(self, index: u32, operand: Self) {
        llvm!(LLVMSetOperand(self.0, index, operand.0));
    }

    pub fn next_instruction(self) -> Option<Self> {
        non_null(llvm!(LLVMGetNextInstruction(self.0))).map(Self)
    }

    /// The type of the object that an `alloca` makes.
    pub fn allocated_type(self) -> Type {
        Type(llvm!(LLVMGetAllocatedType(self.0)))
    }

    /// The type that a `getelementptr` steps through.
    pub fn indexed_type(self) -> Type {
        Type(llvm!(LLVMGetGEPSourceElementType(self.0)))
    }

    /// The path to the field that an `extractvalue` or an `insertvalue` names.
    pub fn field_path(self) -> Vec<u32> {
        // SAFETY: such an instruction owns that many indices, and at least one.
        unsafe { std::slice::from_raw_parts(LLVMGetIndices(self.0), LLVMGetNumIndices(self.0) as usize) }.to_vec()
    }

    /// The constants of a `switch`. Each leads to the successor after its own position, since the first is the default.
    pub fn case_values(self) -> impl Iterator<Item = Self> {
        let count = llvm!(LLVMGetNumSuccessors(self.0)) - 1;
        (0..count).map(move |index| llvm!(cere_case_value(self, index)))
    }

    pub fn set_successor(self, index: usize, block: Block) {
        llvm!(LLVMSetSuccessor(self.0, index as u32, block.0));
    }

    /// The block that each operand of a phi comes from.
    pub fn incoming_blocks(self) -> impl Iterator<Item = Block> {
        (0..llvm!(LLVMCountIncoming(self.0))).map(move |index| Block(llvm!(LLVMGetIncomingBlock(self.0, index))))
    }

    /// Adds an operand to a phi.
    pub fn add_incoming(self, mut value: Self, mut from: Block) {
        llvm!(LLVMAddIncoming(self.0, &raw mut value.0, &raw mut from.0, 1));
    }

    /// Whether this is a landing pad that tells exceptions apart by their type.
    pub fn catches_by_type(self) -> bool {
        self.opcode() == Opcode::LLVMLandingPad
            && (0..llvm!(LLVMGetNumClauses(self.0))).any(|index| !Self(llvm!(LLVMGetClause(self.0, index))).is_null())
    }

    /// The fast-math flags of a floating-point operation. Any other value has none.
    pub fn math_flags(self) -> Option<u32> {
        (llvm!(LLVMCanValueUseFastMathFlags(self.0)) != 0).then(|| llvm!(LLVMGetFastMathFlags(self.0)))
    }

    pub fn set_math_flags(self, flags: u32) {
        llvm!(cere_set_math_flags(self, flags));
    }

    /// Takes off the metadata of that kind, such as `llvm.loop`.
    pub fn remove_metadata(self, kind: &str) {
        let kind = llvm!(LLVMGetMDKindIDInContext(self.type_of().context(), kind.as_ptr().cast(), kind.len() as u32));
        llvm!(LLVMSetMetadata(self.0, kind, std::ptr::null_mut()));
    }

    /// Gives an instruction that is no terminator a block of its own.
    pub fn isolate(self) -> Block {
        llvm!(cere_isolate(self))
    }

    /// Puts a copy of this instruction in front of `next`.
    pub fn repeat_before(self, next: Self) {
        llvm!(cere_repeat_before(self, next));
    }

    /// This handle may not be used afterwards.
    pub fn erase(self) {
        llvm!(LLVMInstructionEraseFromParent(self.0));
    }

    /// Replaces `alloca`s of one function by registers. No handle to them or to their accesses may be used afterwards.
    pub fn promote_to_registers(variables: &[Self]) {
        if !variables.is_empty() {
            llvm!(cere_promote_to_registers(variables.as_ptr(), variables.len()));
        }
    }
}

/// Calls. Each question may be asked of any instruction.
impl Value {
    /// Whether this is a `call` or an `invoke`.
    pub fn is_call(self) -> bool {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke)
    }

    /// The same as [`Self::is_call`], but an `asm goto` counts too.
    pub fn is_any_call(self) -> bool {
        self.is_call() || self.opcode() == Opcode::LLVMCallBr
    }

    fn called_value(self) -> Option<Self> {
        self.is_any_call().then(|| Self(llvm!(LLVMGetCalledValue(self.0))))
    }

    /// The function that a direct call names.
    pub fn callee(self) -> Option<Function> {
        self.called_value()?.as_function()
    }

    /// The function or the alias that a call names.
    pub fn called_global(self) -> Option<Global> {
        self.called_value()?.as_global()
    }

    /// The text of the inline assembly that this calls.
    pub fn called_assembly(self) -> Option<String> {
        let assembly = non_null(llvm!(LLVMIsAInlineAsm(self.called_value()?.0)))?;
        Some(string(|length| llvm!(LLVMGetInlineAsmAsmString(assembly, length))))
    }

    pub fn calls(self, name_prefix: &str) -> bool {
        self.callee().is_some_and(|callee| callee.name().starts_with(name_prefix))
    }

    pub fn calls_intrinsic(self) -> bool {
        self.callee().is_some_and(Function::is_intrinsic)
    }

    /// Whether this is a call that has the attribute, or whose callee has it.
    pub fn call_has_attribute(self, name: &str) -> bool {
        self.is_call()
            && (!llvm!(LLVMGetCallSiteEnumAttribute(self.0, WHOLE_FUNCTION, attribute_kind(name))).is_null()
                || self.callee().is_some_and(|callee| callee.has_attribute(name)))
    }

    /// Whether this calls a function like `setjmp`.
    pub fn returns_twice(self) -> bool {
        self.call_has_attribute("returns_twice")
    }

    pub fn is_forced_tail_call(self) -> bool {
        self.opcode() == Opcode::LLVMCall
            && llvm!(LLVMGetTailCallKind(self.0)) == LLVMTailCallKind::LLVMTailCallKindMustTail
    }

    /// Whether this is a call that the back end may turn into a jump.
    pub fn is_in_tail_position(self) -> bool {
        llvm!(cere_is_in_tail_position(self))
    }

    /// Whether this is inline assembly with an operand that must be a constant, and becomes one only by inlining.
    pub fn awaits_immediate(self) -> bool {
        llvm!(cere_awaits_immediate(self))
    }

    /// Where an `invoke` goes when its callee throws.
    pub fn landing_block(self) -> Option<Block> {
        (self.opcode() == Opcode::LLVMInvoke).then(|| Block(llvm!(LLVMGetUnwindDest(self.0))))
    }
}

/// Edits of a call.
impl Value {
    pub fn set_callee(self, callee: Function) {
        self.set_operand(self.operand_count() - 1, callee.value());
    }

    pub fn remove_call_attribute(self, name: &str) {
        llvm!(LLVMRemoveCallSiteEnumAttribute(self.0, WHOLE_FUNCTION, attribute_kind(name)));
    }

    /// Keeps the caller's frame on the stack while the callee runs.
    pub fn forbid_tail_call(self) {
        llvm!(LLVMSetTailCallKind(self.0, LLVMTailCallKind::LLVMTailCallKindNoTail));
    }

    /// Replaces a call of `llvm.fmuladd` by its two operations. This handle may not be used afterwards.
    pub fn split_multiply_add(self) {
        llvm!(cere_split_multiply_add(self));
    }
}
