//! Debug locations, and the scopes that they lie in.

use crate::ffi::{c_string, non_null, string};
use crate::handles::{Function, Location, Module, Scope, Value};
use crate::llvm;
use llvm_sys::debuginfo::*;
use std::ffi::c_char;
use std::path::PathBuf;

unsafe extern "C" {
    fn cere_inline_scope(host: Scope, name: *const c_char) -> Scope;
    fn cere_variable_of(function: Function, value: Value, is_address: *mut bool, length: *mut usize) -> *const c_char;
}

impl Location {
    pub fn new(module: Module, line: u32, column: u32, scope: Scope, inlined_at: Option<Self>) -> Self {
        let inlined_at = inlined_at.map_or(std::ptr::null_mut(), Self::raw);
        Self(llvm!(LLVMDIBuilderCreateDebugLocation(module.context(), line, column, scope.0, inlined_at)))
    }

    /// The line is zero for code that stands on no line.
    pub fn line(self) -> u32 {
        llvm!(LLVMDILocationGetLine(self.0))
    }

    pub fn column(self) -> u32 {
        llvm!(LLVMDILocationGetColumn(self.0))
    }

    pub fn scope(self) -> Scope {
        Scope(llvm!(LLVMDILocationGetScope(self.0)))
    }

    /// The location of the call through which this code was inlined.
    pub fn inlined_at(self) -> Option<Self> {
        non_null(llvm!(LLVMDILocationGetInlinedAt(self.0))).map(Self)
    }
}

impl Scope {
    /// The line that declares a function's scope.
    pub fn line(self) -> u32 {
        llvm!(LLVMDISubprogramGetLine(self.0))
    }

    pub fn file(self) -> Option<Scope> {
        non_null(llvm!(LLVMDIScopeGetFile(self.0))).map(Self)
    }

    /// The path of a file's scope, as the compiler was given it, under the compiler's folder.
    pub fn path(self) -> PathBuf {
        let folder = string(|length| llvm!(LLVMDIFileGetDirectory(self.0, length)));
        let name = string(|length| llvm!(LLVMDIFileGetFilename(self.0, length)));
        PathBuf::from(folder).join(name)
    }

    /// Makes up a function called `name`, which can appear to be inlined in this function's scope.
    pub fn add_inline_frame(self, name: &str) -> Self {
        llvm!(cere_inline_scope(self, c_string(name).as_ptr()))
    }
}

impl Function {
    /// The name of the variable that one of its values is, and whether the value is rather that variable's address.
    pub fn variable_of(self, value: Value) -> Option<(String, bool)> {
        let mut is_address = false;
        let name = string(|length| llvm!(cere_variable_of(self, value, &raw mut is_address, length)));
        (!name.is_empty()).then_some((name, is_address))
    }

    /// A function has no scope if the compiler made it, or if the programmer said `nodebug`.
    pub fn scope(self) -> Option<Scope> {
        non_null(llvm!(LLVMGetSubprogram(self.0))).map(Scope)
    }
}

impl Value {
    pub fn location(self) -> Option<Location> {
        non_null(llvm!(LLVMInstructionGetDebugLoc(self.0))).map(Location)
    }

    pub fn set_location(self, location: Location) {
        llvm!(LLVMInstructionSetDebugLoc(self.0, location.0));
    }
}
