//! What counting needs of LLVM beyond `cere_llvm`. These calls into `shim.cpp` follow that crate's rule for handles.

use cere_llvm::{Block, Function, Global, Module, Value, absolute_path, c_string, llvm, owned_string};
use std::collections::HashMap;
use std::ffi::{c_char, c_void};

/// What the rules need to know of a value's type.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Shape {
    /// This is zero for what is no vector.
    pub lanes: u64,
    pub element_bits: u64,
    /// The size in memory.
    pub bytes: u64,
    pub is_integer: bool,
    pub is_float: bool,
    pub is_pointer: bool,
}

/// LLVM's estimate of how often each block and each edge runs.
#[derive(Default)]
pub struct Frequencies {
    pub blocks: HashMap<Block, u64>,
    pub edges: HashMap<(Block, Block), u64>,
}

/// Where the source declares a variable.
pub struct Declaration {
    pub name: String,
    pub file: String,
    pub line: u32,
}

#[derive(Default)]
#[repr(C)]
struct RawDeclaration {
    name: *mut c_char,
    folder: *mut c_char,
    file: *mut c_char,
    line: u32,
}

unsafe extern "C" {
    fn cere_count_declaration(value: Value, declaration: &mut RawDeclaration) -> bool;
    fn cere_count_listable_bytes(variable: Global) -> u64;
    fn cere_count_shape(value: Value, near: Value, shape: &mut Shape);
    fn cere_count_is_float_update(update: Value) -> bool;
    fn cere_count_always_returns(call: Value) -> bool;
    fn cere_count_frequencies(
        function: Function,
        context: *mut c_void,
        of_block: extern "C" fn(*mut c_void, Block, u64),
        of_edge: extern "C" fn(*mut c_void, Block, Block, u64),
    );
    fn cere_count_gather_allocas(function: Function);
    fn cere_count_start(block: Block) -> Value;
    fn cere_count_variable(function: Function) -> Value;
    fn cere_count_call(before: Value, name: *const c_char, arguments: *const Value, count: usize) -> Value;
    fn cere_count_link(module: Module, text: *const c_char) -> bool;
    fn cere_count_expand(module: Module, prefix: *const c_char);
    fn cere_count_demangle(name: *const c_char) -> *mut c_char;
}

impl Shape {
    /// `instruction` is `value` itself or a user of it, and leads to the module's data layout.
    pub fn of(value: Value, instruction: Value) -> Self {
        let mut shape = Self::default();
        llvm!(cere_count_shape(value, instruction, &mut shape));
        shape
    }

    /// By Byfl's rule, only numbers have a width.
    pub fn bits(self) -> u64 {
        if self.is_integer || self.is_float { self.element_bits * self.lanes.max(1) } else { 0 }
    }
}

impl Frequencies {
    pub fn of(function: Function) -> Self {
        extern "C" fn of_block(all: *mut c_void, block: Block, frequency: u64) {
            // SAFETY: `all` is the variable below.
            let all = unsafe { &mut *all.cast::<Frequencies>() };
            all.blocks.insert(block, frequency);
        }
        extern "C" fn of_edge(all: *mut c_void, from: Block, to: Block, frequency: u64) {
            // SAFETY: `all` is the variable below.
            let all = unsafe { &mut *all.cast::<Frequencies>() };
            // Several cases of a `switch` may lead to one block.
            let sum = all.edges.entry((from, to)).or_default();
            *sum = sum.saturating_add(frequency);
        }
        let mut all = Self::default();
        llvm!(cere_count_frequencies(function, (&raw mut all).cast(), of_block, of_edge));
        all
    }
}

pub fn demangle(name: &str) -> String {
    // SAFETY: the shim takes a C string, and returns one from `strdup`.
    unsafe { owned_string(cere_count_demangle(c_string(name).as_ptr())) }
}

/// Finds the variable that a global or an `alloca` is, or that holds another instruction's result.
pub fn declaration_of(value: Value) -> Option<Declaration> {
    let mut raw = RawDeclaration::default();
    if !llvm!(cere_count_declaration(value, &mut raw)) {
        return None;
    }
    // SAFETY: the shim has made each of these by `strdup`.
    let [name, folder, file] = [raw.name, raw.folder, raw.file].map(|text| unsafe { owned_string(text) });
    Some(Declaration { name, file: absolute_path(&std::path::Path::new(&folder).join(file)), line: raw.line })
}

/// Returns the size of a variable that this file defines, unless it has no one address that a constant can hold.
pub fn listable_bytes(variable: Global) -> Option<u64> {
    Some(llvm!(cere_count_listable_bytes(variable))).filter(|&bytes| bytes > 0)
}

/// Whether an `atomicrmw` computes with floating-point numbers.
pub fn is_float_update(update: Value) -> bool {
    llvm!(cere_count_is_float_update(update))
}

/// Whether a call is proved neither to throw, nor to jump away, nor to end the program.
pub fn always_returns(call: Value) -> bool {
    llvm!(cere_count_always_returns(call))
}

/// Moves the entry's fixed-size `alloca`s to its top, where they stay fixed whatever is added at [`start`].
pub fn gather_allocas(function: Function) {
    llvm!(cere_count_gather_allocas(function));
}

/// The first instruction that code can be put before.
pub fn start(block: Block) -> Value {
    llvm!(cere_count_start(block))
}

/// Adds a 64-bit variable to the function's stack frame.
pub fn add_variable(function: Function) -> Value {
    llvm!(cere_count_variable(function))
}

/// Adds a call of a function that returns a 64-bit word, and declares that function if it is new.
pub fn add_call(before: Value, name: &str, arguments: &[Value]) -> Value {
    llvm!(cere_count_call(before, c_string(name).as_ptr(), arguments.as_ptr(), arguments.len()))
}

/// Adds what the IR in `text` defines. If this returns false, LLVM has said why on standard error.
pub fn link(module: Module, text: &str) -> bool {
    llvm!(cere_count_link(module, c_string(text).as_ptr()))
}

/// Inlines and deletes the functions whose names start with `prefix`, and drops every claim that a function leaves
/// memory alone. No handle to those functions or to their calls may be used afterwards.
pub fn expand(module: Module, prefix: &str) {
    llvm!(cere_count_expand(module, c_string(prefix).as_ptr()));
}
