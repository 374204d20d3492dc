//! What branch fusion needs of LLVM beyond `cere_llvm`. These calls into `shim.cpp` follow that crate's rule for handles.

use cere_llvm::sys::prelude::{LLVMBasicBlockRef, LLVMMetadataRef};
use cere_llvm::{Block, Function, Location, Module, TargetMachine, Value, c_string, llvm};
use std::collections::HashMap;
use std::ffi::{CStr, c_char};

/// What a function takes, in bytes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Size {
    pub code: u64,
    /// Its jump tables, constants and unwinding tables.
    pub tables: u64,
    /// Its frame on the stack, when it runs.
    pub frame: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unmeasurable {
    Invalid,
    /// The function does not compile without the rest of its unit, as may be the case with inline assembly.
    NotAlone,
}

unsafe extern "C" {
    fn cere_fuse_create_machine(model: TargetMachine, module: Module, is_in_opt: bool) -> TargetMachine;
    fn cere_fuse_delete_machine(machine: TargetMachine);
    fn cere_fuse_measure(function: Function, machine: TargetMachine, size: &mut Size) -> u32;
    fn cere_fuse_copy(function: Function) -> Function;
    fn cere_fuse_replace_body(function: Function, model: Function);
    fn cere_fuse_dominators(function: Function, results: *mut LLVMBasicBlockRef);
    fn cere_fuse_can_vary(user: Value, operand: u32) -> bool;
    fn cere_fuse_weaken(merged: Value, other: Value);
    fn cere_fuse_forget_edge(phi: Value, from: Block);
    fn cere_fuse_hide_variables(from: Block, to: Block);
    fn cere_fuse_delete_blocks(blocks: *const Block, count: usize);
    fn cere_fuse_repair(blocks: *const Block, count: usize, bypass: Block);
    fn cere_fuse_tidy(function: Function, blocks: *const Block, count: usize);
    fn cere_fuse_remark(
        function: Function,
        at: LLVMMetadataRef,
        pass: *const c_char,
        is_done: bool,
        text: *const c_char,
    );
}

/// A code generator of our own, for measuring. Sizes are true only under the compiler's options, so it copies those.
pub struct CodeGenerator(TargetMachine);

impl CodeGenerator {
    pub fn like(model: TargetMachine, module: Module, is_in_opt: bool) -> Self {
        Self(llvm!(cere_fuse_create_machine(model, module, is_in_opt)))
    }

    /// Verifies the function, and compiles it alone.
    pub fn measure(&self, function: Function) -> Result<Size, Unmeasurable> {
        let mut size = Size::default();
        // The numbers are those of `CereMeasured`.
        match llvm!(cere_fuse_measure(function, self.0, &mut size)) {
            0 => Ok(size),
            1 => Err(Unmeasurable::Invalid),
            _ => Err(Unmeasurable::NotAlone),
        }
    }
}

impl Drop for CodeGenerator {
    fn drop(&mut self) {
        llvm!(cere_fuse_delete_machine(self.0));
    }
}

/// A copy of a function to try changes on. It stays in the same module until it is dropped.
pub struct Draft(Function);

impl Draft {
    pub fn of(function: Function) -> Self {
        Self(llvm!(cere_fuse_copy(function)))
    }

    pub fn function(&self) -> Function {
        self.0
    }

    /// Gives `function` the draft's body. No handle to its old blocks or instructions may be used afterwards.
    pub fn copy_into(&self, function: Function) {
        llvm!(cere_fuse_replace_body(function, self.0));
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.0.delete();
    }
}

/// The positions in its function of a block's immediate dominator and post-dominator.
pub struct Dominators {
    pub dominator: Option<usize>,
    pub post_dominator: Option<usize>,
}

/// Returns one entry for each block, in order.
pub fn dominators(function: Function) -> Vec<Dominators> {
    let positions: HashMap<_, _> = function.blocks().map(Block::raw).zip(0..).collect();
    let mut results = vec![[std::ptr::null_mut(); 2]; positions.len()];
    llvm!(cere_fuse_dominators(function, results.as_mut_ptr().cast()));
    let position = |block| positions.get(&block).copied();
    let entry = |[before, after]: [_; 2]| Dominators { dominator: position(before), post_dominator: position(after) };
    results.into_iter().map(entry).collect()
}

/// Whether IR allows that operand to be something other than a constant.
pub fn may_be_variable(user: Value, operand: u32) -> bool {
    llvm!(cere_fuse_can_vary(user, operand))
}

/// Keeps only those flags, metadata and parts of the debug location that `other` shares.
pub fn keep_shared_flags(merged: Value, other: Value) {
    llvm!(cere_fuse_weaken(merged, other));
}

/// Removes a phi's operands for the edges from a block.
pub fn forget_incoming(phi: Value, from: Block) {
    llvm!(cere_fuse_forget_edge(phi, from));
}

/// Tells debuggers at the start of `to` that the variables which `from` sets have no known value.
pub fn hide_variables(from: Block, to: Block) {
    llvm!(cere_fuse_hide_variables(from, to));
}

/// Nothing but these blocks themselves may still use them or their values.
pub fn delete_blocks(blocks: &[Block]) {
    llvm!(cere_fuse_delete_blocks(blocks.as_ptr(), blocks.len()));
}

/// Adds the phis that the values of `blocks` need, now that paths from `bypass`, where they are dead, reach their uses.
pub fn repair_bypassed(blocks: &[Block], bypass: Block) {
    llvm!(cere_fuse_repair(blocks.as_ptr(), blocks.len(), bypass));
}

/// Deletes unreachable blocks, and folds what is trivial in `blocks`. No handle into the function may be used afterwards.
pub fn tidy(function: Function, blocks: &[Block]) {
    llvm!(cere_fuse_tidy(function, blocks.as_ptr(), blocks.len()));
}

/// Emits an optimisation remark, of what was done or of what was missed.
pub fn remark(function: Function, pass: &'static CStr, at: Option<Location>, is_done: bool, text: &str) {
    let at = at.map_or(std::ptr::null_mut(), Location::raw);
    llvm!(cere_fuse_remark(function, at, pass.as_ptr(), is_done, c_string(text).as_ptr()));
}
