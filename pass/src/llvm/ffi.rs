//! Safe calls into LLVM. They are sound because every handle in this crate was given out by LLVM during the one pass
//! that is running, and the plugin deletes nothing that it still has a handle to.
#![allow(non_snake_case, clippy::too_many_arguments)]

pub use llvm_sys::prelude::{
    LLVMAttributeRef as Attribute, LLVMBasicBlockRef as RawBlock, LLVMBuilderRef as RawBuilder,
    LLVMComdatRef as Comdat, LLVMContextRef as Context, LLVMMemoryBufferRef as Buffer, LLVMMetadataRef as Metadata,
    LLVMModuleRef as RawModule, LLVMNamedMDNodeRef as NamedNode, LLVMTypeRef as Type, LLVMUseRef as Use,
    LLVMValueRef as RawValue,
};
use llvm_sys::{LLVMIntPredicate, LLVMLinkage, LLVMOpcode, LLVMVisibility};
use std::ffi::{c_char, c_void};

pub type Text = *const c_char;
pub type EachLoop = extern "C" fn(*mut c_void, *const RawBlock, usize, RawBlock, Metadata, Metadata);
pub type EachReference = extern "C" fn(*mut c_void, RawValue, bool);
pub type TakeText = extern "C" fn(*mut c_void, Text, usize);

/// The registers that carry one value into or out of a function.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Registers {
    kind: u32,
    pub count: u32,
    /// Without SSE2, a number of the same kind goes through the x87 unit or the stack.
    has_sse2: bool,
}

macro_rules! safe {
    ($($module:path { $($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)* })*) => {$($(
        pub fn $name($($argument: $type),*) $(-> $result)? {
            use $module as from;
            // SAFETY: see the module's comment.
            unsafe { from::$name($($argument),*) }
        }
    )*)*};
}

macro_rules! shim {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        mod shim {
            use super::*;
            unsafe extern "C" { $(pub fn $name($($argument: $type),*) $(-> $result)?;)* }
        }
        safe! { shim { $($name($($argument: $type),*) $(-> $result)?;)* } }
    };
}

shim! {
    cere_register(builder: *mut c_void);
    cere_each_loop(function: RawValue, context: *mut c_void, each: EachLoop);
    cere_split_predecessors(block: RawBlock, from: *const RawBlock, count: usize, created: *mut RawBlock);
    cere_is_address_taken(block: RawBlock) -> bool;
    cere_awaits_immediate(instruction: RawValue) -> bool;
    cere_extract(blocks: *const RawBlock, count: usize) -> RawValue;
    cere_resume_by_call(function: RawValue);
    cere_carry_argument_facts(body: RawValue);
    cere_function_like(model: RawValue, signature: Type) -> RawValue;
    cere_take_place(stand_in: RawValue, original: RawValue);
    cere_pass_arguments_as_declared(call: RawValue);
    cere_inline_scope(host: Metadata, name: Text) -> Metadata;
    cere_run_at_load_and_unload(load: RawValue, unload: RawValue);
    cere_each_reference(global: RawValue, context: *mut c_void, each: EachReference);
    cere_copy(module: RawModule, defined: *const RawValue, count: usize, prefix: Text) -> RawModule;
    cere_share_between_threads(variable: RawValue);
    cere_describe(global: RawValue, context: *mut c_void, take: TakeText);
    cere_registers(function: RawValue, held: Type) -> Registers;
    cere_default_processor(context: Context, length: *mut usize) -> Text;
    cere_default_features(context: Context, length: *mut usize) -> Text;
    cere_keep(global: RawValue);
    cere_delete_body(function: RawValue);
    cere_link_ir(module: RawModule, ir: *const u8, length: usize) -> bool;
    cere_set_math_flags(instruction: RawValue, flags: u32);
    cere_split_multiply_add(call: RawValue);
    cere_allow_unrolling(function: RawValue);
    cere_claim_no_memory(function: RawValue);
    cere_isolate(instruction: RawValue) -> RawBlock;
    cere_repeat_before(model: RawValue, next: RawValue);
    cere_place_text(place: RawValue, length: *mut usize) -> Text;
    cere_address_by_thread(variable: RawValue, first_thread: Text);
    cere_thread_address(builder: RawBuilder, variable: RawValue) -> RawValue;
}

safe! {
    llvm_sys::core {
        LLVMGetModuleContext(module: RawModule) -> Context;
        LLVMGetTarget(module: RawModule) -> Text;
        LLVMGetSourceFileName(module: RawModule, length: *mut usize) -> Text;
        LLVMGetFirstFunction(module: RawModule) -> RawValue;
        LLVMGetNextFunction(function: RawValue) -> RawValue;
        LLVMGetNamedFunction(module: RawModule, name: Text) -> RawValue;
        LLVMAddFunction(module: RawModule, name: Text, signature: Type) -> RawValue;
        LLVMAddGlobal(module: RawModule, held: Type, name: Text) -> RawValue;
        LLVMSetInitializer(global: RawValue, value: RawValue);
        LLVMGetLinkage(global: RawValue) -> LLVMLinkage;
        LLVMSetLinkage(global: RawValue, linkage: LLVMLinkage);
        LLVMSetVisibility(global: RawValue, visibility: LLVMVisibility);
        LLVMSetAlignment(value: RawValue, bytes: u32);
        LLVMGetValueName2(value: RawValue, length: *mut usize) -> Text;
        LLVMGlobalGetValueType(global: RawValue) -> Type;
        LLVMIsFunctionVarArg(signature: Type) -> i32;
        LLVMGetReturnType(signature: Type) -> Type;
        LLVMTypeOf(value: RawValue) -> Type;
        LLVMGetFirstParam(function: RawValue) -> RawValue;
        LLVMGetNextParam(parameter: RawValue) -> RawValue;
        LLVMGetFirstBasicBlock(function: RawValue) -> RawBlock;
        LLVMGetNextBasicBlock(block: RawBlock) -> RawBlock;
        LLVMGetBasicBlockParent(block: RawBlock) -> RawValue;
        LLVMGetBasicBlockTerminator(block: RawBlock) -> RawValue;
        LLVMBasicBlockAsValue(block: RawBlock) -> RawValue;
        LLVMGetFirstInstruction(block: RawBlock) -> RawValue;
        LLVMGetNextInstruction(instruction: RawValue) -> RawValue;
        LLVMGetInstructionParent(instruction: RawValue) -> RawBlock;
        LLVMGetInstructionOpcode(instruction: RawValue) -> LLVMOpcode;
        LLVMGetNumSuccessors(terminator: RawValue) -> u32;
        LLVMGetSuccessor(terminator: RawValue, index: u32) -> RawBlock;
        LLVMGetOperand(value: RawValue, index: u32) -> RawValue;
        LLVMGetFirstUse(value: RawValue) -> Use;
        LLVMGetNextUse(link: Use) -> Use;
        LLVMGetUser(link: Use) -> RawValue;
        LLVMIsAInstruction(value: RawValue) -> RawValue;
        LLVMIsAFunction(value: RawValue) -> RawValue;
        LLVMIsAInlineAsm(value: RawValue) -> RawValue;
        LLVMGetNamedMetadata(module: RawModule, name: Text, length: usize) -> NamedNode;
        LLVMGetOrInsertNamedMetadata(module: RawModule, name: Text, length: usize) -> NamedNode;
        LLVMIsNull(value: RawValue) -> i32;
        LLVMGetCalledValue(call: RawValue) -> RawValue;
        LLVMGetTailCallKind(call: RawValue) -> llvm_sys::LLVMTailCallKind;
        LLVMSetTailCallKind(call: RawValue, kind: llvm_sys::LLVMTailCallKind);
        LLVMBuildIntToPtr(builder: RawBuilder, value: RawValue, to: Type, name: Text) -> RawValue;
        LLVMGetUnwindDest(invoke: RawValue) -> RawBlock;
        LLVMGetNumClauses(pad: RawValue) -> u32;
        LLVMGetClause(pad: RawValue, index: u32) -> RawValue;
        LLVMGetEnumAttributeKindForName(name: Text, length: usize) -> u32;
        LLVMCreateEnumAttribute(context: Context, kind: u32, value: u64) -> Attribute;
        LLVMGetEnumAttributeAtIndex(function: RawValue, index: u32, kind: u32) -> Attribute;
        LLVMGetCallSiteEnumAttribute(call: RawValue, index: u32, kind: u32) -> Attribute;
        LLVMAddAttributeAtIndex(function: RawValue, index: u32, attribute: Attribute);
        LLVMRemoveEnumAttributeAtIndex(function: RawValue, index: u32, kind: u32);
        LLVMSetOperand(value: RawValue, index: u32, operand: RawValue);
        LLVMGetNumOperands(value: RawValue) -> i32;
        LLVMVoidTypeInContext(context: Context) -> Type;
        LLVMInt32TypeInContext(context: Context) -> Type;
        LLVMInt64TypeInContext(context: Context) -> Type;
        LLVMPointerTypeInContext(context: Context, space: u32) -> Type;
        LLVMStructTypeInContext(context: Context, fields: *mut Type, count: u32, packed: i32) -> Type;
        LLVMFunctionType(result: Type, parameters: *mut Type, count: u32, variadic: i32) -> Type;
        LLVMConstInt(of: Type, value: u64, signed: i32) -> RawValue;
        LLVMConstStructInContext(context: Context, fields: *mut RawValue, count: u32, packed: i32) -> RawValue;
        LLVMMDStringInContext2(context: Context, text: Text, length: usize) -> Metadata;
        LLVMMDNodeInContext2(context: Context, operands: *mut Metadata, count: usize) -> Metadata;
        LLVMValueAsMetadata(value: RawValue) -> Metadata;
        LLVMMetadataAsValue(context: Context, metadata: Metadata) -> RawValue;
        LLVMGetMDKindIDInContext(context: Context, name: Text, length: u32) -> u32;
        LLVMSetMetadata(instruction: RawValue, kind: u32, node: RawValue);
        LLVMAppendBasicBlockInContext(context: Context, function: RawValue, name: Text) -> RawBlock;
        LLVMCreateBuilderInContext(context: Context) -> RawBuilder;
        LLVMDisposeBuilder(builder: RawBuilder);
        LLVMPositionBuilderAtEnd(builder: RawBuilder, block: RawBlock);
        LLVMBuildAlloca(builder: RawBuilder, held: Type, name: Text) -> RawValue;
        LLVMBuildStructGEP2(builder: RawBuilder, of: Type, base: RawValue, index: u32, name: Text) -> RawValue;
        LLVMBuildLoad2(builder: RawBuilder, held: Type, from: RawValue, name: Text) -> RawValue;
        LLVMBuildStore(builder: RawBuilder, value: RawValue, to: RawValue) -> RawValue;
        LLVMSetVolatile(access: RawValue, volatile: i32);
        LLVMBuildSub(builder: RawBuilder, left: RawValue, right: RawValue, name: Text) -> RawValue;
        LLVMConstNull(of: Type) -> RawValue;
        LLVMBuildICmp(builder: RawBuilder, how: LLVMIntPredicate, left: RawValue, right: RawValue, name: Text) -> RawValue;
        LLVMBuildCondBr(builder: RawBuilder, condition: RawValue, then: RawBlock, otherwise: RawBlock) -> RawValue;
        LLVMBuildCall2(builder: RawBuilder, signature: Type, callee: RawValue, arguments: *mut RawValue, count: u32, name: Text) -> RawValue;
        LLVMBuildRet(builder: RawBuilder, value: RawValue) -> RawValue;
        LLVMBuildRetVoid(builder: RawBuilder) -> RawValue;
        LLVMPositionBuilderBefore(builder: RawBuilder, instruction: RawValue);
        LLVMBuildIntCast2(builder: RawBuilder, value: RawValue, to: Type, signed: i32, name: Text) -> RawValue;
        LLVMSetValueName2(value: RawValue, name: Text, length: usize);
        LLVMGetNamedGlobal(module: RawModule, name: Text) -> RawValue;
        LLVMGetNamedGlobalAlias(module: RawModule, name: Text, length: usize) -> RawValue;
        LLVMGetNamedGlobalIFunc(module: RawModule, name: Text, length: usize) -> RawValue;
        LLVMGetFirstGlobal(module: RawModule) -> RawValue;
        LLVMGetNextGlobal(global: RawValue) -> RawValue;
        LLVMIsAGlobalVariable(value: RawValue) -> RawValue;
        LLVMIsDeclaration(global: RawValue) -> i32;
        LLVMIsGlobalConstant(variable: RawValue) -> i32;
        LLVMSetGlobalConstant(variable: RawValue, constant: i32);
        LLVMIsThreadLocal(variable: RawValue) -> i32;
        LLVMGetInitializer(variable: RawValue) -> RawValue;
        LLVMGetIntrinsicID(function: RawValue) -> u32;
        LLVMSetPrefixData(function: RawValue, data: RawValue);
        LLVMConstStringInContext2(context: Context, bytes: Text, length: usize, unterminated: i32) -> RawValue;
        LLVMConstPtrToInt(value: RawValue, to: Type) -> RawValue;
        LLVMConstSub(left: RawValue, right: RawValue) -> RawValue;
        LLVMGetModuleFlag(module: RawModule, key: Text, length: usize) -> Metadata;
        LLVMAppendModuleInlineAsm(module: RawModule, text: Text, length: usize);
        LLVMDisposeModule(module: RawModule);
        LLVMDeleteFunction(function: RawValue);
        LLVMGetBufferStart(buffer: Buffer) -> Text;
        LLVMGetBufferSize(buffer: Buffer) -> usize;
        LLVMDisposeMemoryBuffer(buffer: Buffer);
        LLVMGetAttributeCountAtIndex(function: RawValue, index: u32) -> u32;
        LLVMGetAttributesAtIndex(function: RawValue, index: u32, into: *mut Attribute);
        LLVMIsStringAttribute(attribute: Attribute) -> i32;
        LLVMGetStringAttributeKind(attribute: Attribute, length: *mut u32) -> Text;
        LLVMGetStringAttributeValue(attribute: Attribute, length: *mut u32) -> Text;
        LLVMCreateStringAttribute(context: Context, key: Text, key_length: u32, value: Text, length: u32) -> Attribute;
        LLVMRemoveStringAttributeAtIndex(function: RawValue, index: u32, key: Text, length: u32);
        LLVMGetAlignment(value: RawValue) -> u32;
        LLVMCanValueUseFastMathFlags(value: RawValue) -> i32;
        LLVMGetFastMathFlags(instruction: RawValue) -> u32;
        LLVMGetTypeKind(of: Type) -> llvm_sys::LLVMTypeKind;
        LLVMGetNumContainedTypes(of: Type) -> u32;
        LLVMGetSubtypes(of: Type, into: *mut Type);
    }
    llvm_sys::bit_writer {
        LLVMWriteBitcodeToMemoryBuffer(module: RawModule) -> Buffer;
    }
    llvm_sys::target {
        LLVMInitializeX86AsmParser();
        LLVMGetModuleDataLayout(module: RawModule) -> llvm_sys::target::LLVMTargetDataRef;
        LLVMStoreSizeOfType(layout: llvm_sys::target::LLVMTargetDataRef, of: Type) -> u64;
    }
    llvm_sys::comdat {
        LLVMGetOrInsertComdat(module: RawModule, name: Text) -> Comdat;
        LLVMSetComdat(global: RawValue, comdat: Comdat);
    }
    llvm_sys::debuginfo {
        LLVMStripModuleDebugInfo(module: RawModule) -> i32;
        LLVMGetSubprogram(function: RawValue) -> Metadata;
        LLVMDISubprogramGetLine(subprogram: Metadata) -> u32;
        LLVMInstructionGetDebugLoc(instruction: RawValue) -> Metadata;
        LLVMInstructionSetDebugLoc(instruction: RawValue, location: Metadata);
        LLVMDILocationGetLine(location: Metadata) -> u32;
        LLVMDILocationGetColumn(location: Metadata) -> u32;
        LLVMDILocationGetScope(location: Metadata) -> Metadata;
        LLVMDILocationGetInlinedAt(location: Metadata) -> Metadata;
        LLVMDIScopeGetFile(scope: Metadata) -> Metadata;
        LLVMDIFileGetDirectory(file: Metadata, length: *mut u32) -> Text;
        LLVMDIFileGetFilename(file: Metadata, length: *mut u32) -> Text;
        LLVMDIBuilderCreateDebugLocation(context: Context, line: u32, column: u32, scope: Metadata, inlined_at: Metadata) -> Metadata;
    }
}

/// Copies a string that LLVM returns with its length.
pub fn string<N: Default + TryInto<usize>>(get: impl FnOnce(*mut N) -> Text) -> String {
    let mut length = N::default();
    let text = get(&raw mut length);
    match length.try_into() {
        // SAFETY: LLVM returned `length` bytes at `text`.
        Ok(length @ 1..) => String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), length) }).into(),
        _ => String::new(),
    }
}
