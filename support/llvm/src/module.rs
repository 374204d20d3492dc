//! A module: finding its globals, adding new ones, and copying or linking it as a whole.

use crate::ffi::{c_string, linked_list, non_null, string};
use crate::handles::{Function, Global, Module, Type, Value};
use crate::llvm;
use llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use llvm_sys::comdat::{LLVMGetOrInsertComdat, LLVMSetComdat};
use llvm_sys::core::*;
use llvm_sys::debuginfo::LLVMStripModuleDebugInfo;
use llvm_sys::prelude::LLVMContextRef;
use llvm_sys::target::LLVMInitializeX86AsmParser;
use llvm_sys::transforms::pass_builder::{LLVMCreatePassBuilderOptions, LLVMDisposePassBuilderOptions, LLVMRunPasses};
use llvm_sys::{LLVMLinkage, LLVMVisibility};
use std::ffi::{CStr, c_char};

const CACHE_LINE_BYTES: u32 = 64;

unsafe extern "C" {
    fn cere_copy(module: Module, defined: *const Global, count: usize, prefix: *const c_char) -> Module;
    fn cere_save_bitcode(module: Module, path: *const c_char) -> bool;
    fn cere_link_ir(module: Module, ir: *const u8, length: usize) -> bool;
    fn cere_default_processor(module: Module, length: *mut usize) -> *const c_char;
    fn cere_default_features(module: Module, length: *mut usize) -> *const c_char;
    fn cere_run_at_load_and_unload(load: Function, unload: Function);
}

/// What a module holds.
impl Module {
    pub fn context(self) -> LLVMContextRef {
        llvm!(LLVMGetModuleContext(self.0))
    }

    /// The target triple, which is empty in IR that was written by hand.
    pub fn target(self) -> String {
        // SAFETY: LLVM returns the triple as a C string.
        unsafe { CStr::from_ptr(LLVMGetTarget(self.0)) }.to_string_lossy().into()
    }

    pub fn is_for_x86_64(self) -> bool {
        self.target().starts_with("x86_64")
    }

    /// The processor that the compiler's command line names. It is empty under flang.
    pub fn default_processor(self) -> String {
        string(|length| llvm!(cere_default_processor(self, length)))
    }

    /// The command line's features, in the form of the attribute `target-features`.
    pub fn default_features(self) -> String {
        string(|length| llvm!(cere_default_features(self, length)))
    }

    pub fn source_file(self) -> String {
        string(|length| llvm!(LLVMGetSourceFileName(self.0, length)))
    }

    pub fn has_flag(self, key: &str) -> bool {
        !llvm!(LLVMGetModuleFlag(self.0, key.as_ptr().cast(), key.len())).is_null()
    }

    /// All functions, including those that are only declared.
    pub fn functions(self) -> impl Iterator<Item = Function> {
        linked_list(llvm!(LLVMGetFirstFunction(self.0)), |function| llvm!(LLVMGetNextFunction(function))).map(Function)
    }

    /// The functions that have a body here, which may be a copy for inlining only.
    pub fn definitions(self) -> Vec<Function> {
        self.functions().filter(|function| function.has_body()).collect()
    }

    pub fn variables(self) -> Vec<Global> {
        let first = llvm!(LLVMGetFirstGlobal(self.0));
        linked_list(first, |variable| llvm!(LLVMGetNextGlobal(variable))).map(Global).collect()
    }

    pub fn function_named(self, name: &str) -> Option<Function> {
        non_null(llvm!(LLVMGetNamedFunction(self.0, c_string(name).as_ptr()))).map(Function)
    }

    pub fn global_named(self, name: &str) -> Option<Global> {
        let name = c_string(name);
        let candidates = [
            llvm!(LLVMGetNamedFunction(self.0, name.as_ptr())),
            llvm!(LLVMGetNamedGlobal(self.0, name.as_ptr())),
            llvm!(LLVMGetNamedGlobalAlias(self.0, name.as_ptr(), name.count_bytes())),
            llvm!(LLVMGetNamedGlobalIFunc(self.0, name.as_ptr(), name.count_bytes())),
        ];
        candidates.into_iter().find_map(non_null).map(Global)
    }

    /// Leaves a mark that bitcode keeps, and that an object does not.
    pub fn add_mark(self, name: &str) {
        llvm!(LLVMGetOrInsertNamedMetadata(self.0, name.as_ptr().cast(), name.len()));
    }

    pub fn has_mark(self, name: &str) -> bool {
        !llvm!(LLVMGetNamedMetadata(self.0, name.as_ptr().cast(), name.len())).is_null()
    }
}

/// Constants.
impl Module {
    pub fn const_bool(self, value: bool) -> Value {
        Value(llvm!(LLVMConstInt(self.bool_type().0, value.into(), 0)))
    }

    pub fn const_i32(self, value: u32) -> Value {
        Value(llvm!(LLVMConstInt(self.i32_type().0, value.into(), 0)))
    }

    pub fn const_i64(self, value: u64) -> Value {
        Value(llvm!(LLVMConstInt(self.i64_type().0, value, 0)))
    }

    pub fn const_null(self) -> Value {
        Value(llvm!(LLVMConstNull(self.pointer_type().0)))
    }

    /// An array of exactly these bytes, with no NUL added.
    pub fn const_bytes(self, bytes: &[u8]) -> Value {
        Value(llvm!(LLVMConstStringInContext2(self.context(), bytes.as_ptr().cast(), bytes.len(), 1)))
    }

    pub fn const_struct(self, fields: &[Value]) -> Value {
        let first = fields.as_ptr().cast_mut().cast();
        Value(llvm!(LLVMConstStructInContext(self.context(), first, fields.len() as u32, 0)))
    }

    /// The number of bytes from one global to another, which the linker works out.
    pub fn const_distance(self, from: Value, to: Value) -> Value {
        let [to, from] = [to, from].map(|end| llvm!(LLVMConstPtrToInt(end.0, self.i64_type().0)));
        Value(llvm!(LLVMConstSub(to, from)))
    }
}

/// New globals. Each variable is a structure of the given fields.
impl Module {
    fn add_variable(self, name: &str, fields: &[Value], linkage: LLVMLinkage) -> Global {
        let content = self.const_struct(fields);
        let variable = Global(llvm!(LLVMAddGlobal(self.0, content.type_of().0, c_string(name).as_ptr())));
        variable.set_initializer(content);
        llvm!(LLVMSetLinkage(variable.0, linkage));
        variable
    }

    pub fn add_private_variable(self, name: &str, fields: &[Value]) -> Global {
        self.add_variable(name, fields, LLVMLinkage::LLVMPrivateLinkage)
    }

    pub fn add_private_constant(self, name: &str, fields: &[Value]) -> Global {
        let constant = self.add_private_variable(name, fields);
        llvm!(LLVMSetGlobalConstant(constant.0, 1));
        constant
    }

    /// Adds a variable on a cache line of its own, of which the linker keeps one for each executable or library.
    pub fn add_merged_variable(self, name: &str, fields: &[Value]) -> Global {
        let variable = self.add_variable(name, fields, LLVMLinkage::LLVMLinkOnceODRLinkage);
        llvm!(LLVMSetVisibility(variable.0, LLVMVisibility::LLVMHiddenVisibility));
        llvm!(LLVMSetComdat(variable.0, LLVMGetOrInsertComdat(self.0, c_string(name).as_ptr())));
        llvm!(LLVMSetAlignment(variable.0, CACHE_LINE_BYTES));
        variable
    }

    fn add_function(self, name: &str, signature: Type, linkage: LLVMLinkage) -> Function {
        let function = llvm!(LLVMAddFunction(self.0, c_string(name).as_ptr(), signature.0));
        llvm!(LLVMSetLinkage(function, linkage));
        Function(function)
    }

    pub fn add_private_function(self, name: &str, signature: Type) -> Function {
        self.add_function(name, signature, LLVMLinkage::LLVMInternalLinkage)
    }

    pub fn declare_function(self, name: &str, signature: Type) -> Function {
        self.add_function(name, signature, LLVMLinkage::LLVMExternalLinkage)
    }

    /// Declares a function whose address is null unless some loaded object defines it.
    pub fn declare_weak_function(self, name: &str, signature: Type) -> Function {
        self.add_function(name, signature, LLVMLinkage::LLVMExternalWeakLinkage)
    }

    /// Runs `load` before the program's own constructors, and `unload` after its destructors.
    pub fn run_at_load_and_unload(self, load: Function, unload: Function) {
        llvm!(cere_run_at_load_and_unload(load, unload));
    }

    pub fn append_assembly(self, text: &str) {
        // flang has no inline assembly, and so sets up no parser for it.
        llvm!(LLVMInitializeX86AsmParser());
        llvm!(LLVMAppendModuleInlineAsm(self.0, text.as_ptr().cast(), text.len()));
    }
}

/// The module as a whole.
impl Module {
    /// Returns the bitcode of a copy that defines only `defined` and has no debug information. `finish` may change the
    /// copy first, and must keep no handle into it.
    ///
    /// Each copied function becomes private, with `prefix` before its name. Each constant is there only to be folded.
    pub fn copy(self, defined: &[Global], prefix: &str, finish: impl FnOnce(Module)) -> Vec<u8> {
        let copy = llvm!(cere_copy(self, defined.as_ptr(), defined.len(), c_string(prefix).as_ptr()));
        finish(copy);
        let bitcode = copy.bitcode();
        llvm!(LLVMDisposeModule(copy.0));
        bitcode
    }

    pub fn bitcode(self) -> Vec<u8> {
        let buffer = llvm!(LLVMWriteBitcodeToMemoryBuffer(self.0));
        // SAFETY: the buffer holds that many bytes until it is disposed of.
        let bytes = unsafe { std::slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer)) };
        let bitcode = bytes.to_vec();
        llvm!(LLVMDisposeMemoryBuffer(buffer));
        bitcode
    }

    /// Writes bitcode that compiles to the very code that this module does. Returns false if the file cannot be written.
    pub fn save(self, path: &std::path::Path) -> bool {
        let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
        path.is_ok_and(|path| llvm!(cere_save_bitcode(self, path.as_ptr())))
    }

    /// Adds IR, as bitcode or text. If this returns false, LLVM has said on standard error why the IR is not valid.
    pub fn link(self, ir: &[u8]) -> bool {
        llvm!(cere_link_ir(self, ir.as_ptr(), ir.len()))
    }

    /// Runs a pipeline as `opt` spells it, and returns whether LLVM understood it. The passes may delete anything.
    pub fn run_passes(self, pipeline: &str) -> bool {
        let options = llvm!(LLVMCreatePassBuilderOptions());
        let error = llvm!(LLVMRunPasses(self.0, c_string(pipeline).as_ptr(), std::ptr::null_mut(), options));
        llvm!(LLVMDisposePassBuilderOptions(options));
        error.is_null()
    }

    /// No handle to a location or a scope may be used afterwards.
    pub fn strip_debug_information(self) {
        llvm!(LLVMStripModuleDebugInfo(self.0));
    }
}
