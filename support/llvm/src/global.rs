//! What functions, variables and aliases have in common: names, linkage, and references to each other.

use crate::ffi::{c_string, non_null};
use crate::handles::{Function, Global, Module, Value};
use crate::llvm;
use llvm_sys::comdat::LLVMSetComdat;
use llvm_sys::core::*;
use llvm_sys::{LLVMLinkage, LLVMVisibility};
use std::ffi::{c_char, c_void};

/// One use of a global in a function's code or in a variable's value.
#[derive(Clone, Copy)]
pub struct Reference {
    pub target: Global,
    /// The use only calls the target, so the target's address does not matter.
    pub is_call: bool,
}

unsafe extern "C" {
    fn cere_each_reference(global: Global, context: *mut c_void, each: extern "C" fn(*mut c_void, Global, bool));
    fn cere_describe(
        global: Global,
        hides_line_numbers: bool,
        context: *mut c_void,
        take: extern "C" fn(*mut c_void, *const u8, usize),
    );
    fn cere_keep(global: Global);
    fn cere_share_between_threads(variable: Global);
    fn cere_address_by_thread(variable: Global, first_thread: *const c_char);
}

impl Global {
    pub fn value(self) -> Value {
        Value(self.0)
    }

    pub fn as_function(self) -> Option<Function> {
        self.value().as_function()
    }

    pub fn module(self) -> Module {
        Module(llvm!(LLVMGetGlobalParent(self.0)))
    }

    pub fn name(self) -> String {
        self.value().name()
    }

    /// The name in the object file. A leading `\1` in IR only tells LLVM not to decorate a name.
    pub fn symbol(self) -> String {
        self.name().trim_start_matches('\u{1}').into()
    }

    pub fn rename(self, name: &str) {
        llvm!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
    }

    pub(crate) fn linkage(self) -> LLVMLinkage {
        llvm!(LLVMGetLinkage(self.0))
    }

    pub fn is_declaration(self) -> bool {
        llvm!(LLVMIsDeclaration(self.0)) != 0
    }

    /// Whether other units cannot name it.
    pub fn is_private(self) -> bool {
        matches!(self.linkage(), LLVMLinkage::LLVMInternalLinkage | LLVMLinkage::LLVMPrivateLinkage)
    }

    /// Whether this unit's object holds it.
    pub fn is_emitted_here(self) -> bool {
        !self.is_declaration() && self.linkage() != LLVMLinkage::LLVMAvailableExternallyLinkage
    }

    /// Whether other units can name it, and only this one may define it.
    pub fn is_sole_definition(self) -> bool {
        self.is_emitted_here() && self.linkage() == LLVMLinkage::LLVMExternalLinkage
    }

    /// Whether the definition that the linker picks is sure to do what this one does.
    pub fn has_final_definition(self) -> bool {
        use LLVMLinkage::*;
        !self.is_declaration()
            && !matches!(self.linkage(), LLVMWeakAnyLinkage | LLVMLinkOnceAnyLinkage | LLVMCommonLinkage)
    }

    pub fn is_alias(self) -> bool {
        !llvm!(LLVMIsAGlobalAlias(self.0)).is_null()
    }

    /// Whether the dynamic linker picks it by calling a resolver.
    pub fn is_indirect_function(self) -> bool {
        !llvm!(LLVMIsAGlobalIFunc(self.0)).is_null()
    }

    fn is_variable(self) -> bool {
        !llvm!(LLVMIsAGlobalVariable(self.0)).is_null()
    }

    pub fn is_thread_local(self) -> bool {
        self.is_variable() && llvm!(LLVMIsThreadLocal(self.0)) != 0
    }

    /// The first value of a variable that is defined here.
    pub fn initializer(self) -> Option<Value> {
        if !self.is_variable() {
            return None;
        }
        non_null(llvm!(LLVMGetInitializer(self.0))).map(Value)
    }

    /// Gives a variable another first value of the same type.
    pub fn set_initializer(self, value: Value) {
        llvm!(LLVMSetInitializer(self.0, value.0));
    }

    /// Its size, if it is a constant with a known value.
    pub fn constant_bytes(self) -> Option<u64> {
        let value = self.initializer()?;
        let is_known = llvm!(LLVMIsGlobalConstant(self.0)) != 0 && self.has_final_definition();
        is_known.then(|| self.module().stored_bytes(value.type_of()))
    }

    /// Gives a private global a symbol, which other code of its object can name.
    pub fn expose(self) {
        if self.name().is_empty() {
            self.rename("cere.unnamed");
        }
        if self.linkage() == LLVMLinkage::LLVMPrivateLinkage {
            llvm!(LLVMSetLinkage(self.0, LLVMLinkage::LLVMInternalLinkage));
        }
    }

    pub fn is_constant(self) -> bool {
        self.is_variable() && llvm!(LLVMIsGlobalConstant(self.0)) != 0
    }

    /// Whether the source says which section it goes into.
    pub fn has_section(self) -> bool {
        !llvm!(LLVMGetSection(self.0)).is_null()
    }

    /// Lets other objects of the same executable or library name a private global.
    pub fn make_hidden(self) {
        llvm!(LLVMSetLinkage(self.0, LLVMLinkage::LLVMExternalLinkage));
        llvm!(LLVMSetVisibility(self.0, LLVMVisibility::LLVMHiddenVisibility));
    }

    /// Leaves it to another object to define this variable. No handle into its first value may be used afterwards.
    pub fn drop_definition(self) {
        if self.is_private() {
            self.make_hidden();
        }
        llvm!(LLVMSetInitializer(self.0, std::ptr::null_mut()));
        llvm!(LLVMSetLinkage(self.0, LLVMLinkage::LLVMExternalLinkage));
        self.leave_group();
    }

    /// Takes it out of the group that the linker keeps or drops as a whole.
    pub fn leave_group(self) {
        llvm!(LLVMSetComdat(self.0, std::ptr::null_mut()));
    }

    /// Has code find a thread-local variable at a fixed distance from the thread pointer, without a call.
    pub fn assume_static_storage(self) {
        llvm!(LLVMSetThreadLocalMode(self.0, llvm_sys::LLVMThreadLocalMode::LLVMInitialExecTLSModel));
    }

    /// Keeps the optimiser from dropping or reshaping it.
    pub fn keep(self) {
        llvm!(cere_keep(self));
    }

    /// Makes a thread-local variable an ordinary one, which some other object defines.
    pub fn share_between_threads(self) {
        llvm!(cere_share_between_threads(self));
    }

    /// Makes code find each thread's instance of this variable from the first thread's instance. The symbol
    /// `first_thread` must lie at the first thread's pointer.
    pub fn address_by_thread(self, first_thread: &str) {
        llvm!(cere_address_by_thread(self, c_string(first_thread).as_ptr()));
    }

    /// The globals in a function's code or in a variable's value, in order.
    pub fn references(self) -> Vec<Reference> {
        extern "C" fn each(all: *mut c_void, target: Global, is_call: bool) {
            // SAFETY: `all` is the vector below.
            let all = unsafe { &mut *all.cast::<Vec<Reference>>() };
            all.push(Reference { target, is_call });
        }
        let mut all = Vec::new();
        llvm!(cere_each_reference(self, (&raw mut all).cast(), each));
        all
    }

    /// A function's instructions or a constant's value, in a form that is the same in every unit that compiles the same
    /// source. It leaves out which globals they refer to.
    pub fn canonical_content(self) -> Vec<u8> {
        self.describe(false)
    }

    /// The same, without the arguments that may be the numbers of their own lines. Those change when code is only moved.
    pub fn content_on_any_line(self) -> Vec<u8> {
        self.describe(true)
    }

    fn describe(self, hides_line_numbers: bool) -> Vec<u8> {
        extern "C" fn take(content: *mut c_void, bytes: *const u8, length: usize) {
            // SAFETY: `content` is the vector below, and the shim passes `length` bytes.
            unsafe { (*content.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(bytes, length)) };
        }
        let mut content = Vec::new();
        llvm!(cere_describe(self, hides_line_numbers, (&raw mut content).cast(), take));
        content
    }
}
