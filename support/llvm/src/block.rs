//! Basic blocks, and the edges between them.

use crate::ffi::{UNNAMED, linked_list, non_null};
use crate::handles::{Block, Function, Value};
use crate::llvm;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMBasicBlockRef;
use std::collections::HashSet;

unsafe extern "C" {
    fn cere_close_loop(header: Block);
    fn cere_split_after_phis(block: Block) -> Block;
    fn cere_is_address_taken(block: Block) -> bool;
    fn cere_split_predecessors(block: Block, from: *const Block, count: usize) -> LLVMBasicBlockRef;
}

impl Block {
    pub fn value(self) -> Value {
        Value(llvm!(LLVMBasicBlockAsValue(self.0)))
    }

    pub fn function(self) -> Function {
        Function(llvm!(LLVMGetBasicBlockParent(self.0)))
    }

    pub fn instructions(self) -> impl Iterator<Item = Value> {
        let first = llvm!(LLVMGetFirstInstruction(self.0));
        linked_list(first, |instruction| llvm!(LLVMGetNextInstruction(instruction))).map(Value)
    }

    /// The instructions from `first` on, or all of them if none is given.
    pub fn instructions_from(self, first: Option<Value>) -> impl Iterator<Item = Value> {
        self.instructions().skip_while(move |&instruction| first.is_some_and(|first| first != instruction))
    }

    pub fn terminator(self) -> Value {
        Value(llvm!(LLVMGetBasicBlockTerminator(self.0)))
    }

    /// The target of each edge of the terminator, so a block may come more than once.
    pub fn successors(self) -> impl Iterator<Item = Self> {
        let terminator = self.terminator().0;
        let count = llvm!(LLVMGetNumSuccessors(terminator));
        (0..count).map(move |index| Self(llvm!(LLVMGetSuccessor(terminator, index))))
    }

    /// The blocks that lead here, each once.
    pub fn predecessors(self) -> Vec<Self> {
        let mut seen = HashSet::new();
        self.value().users().filter_map(Value::block).filter(|&block| seen.insert(block)).collect()
    }

    /// Whether a computed `goto` may lead here.
    pub fn is_address_taken(self) -> bool {
        llvm!(cere_is_address_taken(self))
    }

    /// Makes `from` reach this block through a new one, which gets its own copy of a landing pad.
    pub fn split_predecessors(self, from: &[Self]) -> Option<Self> {
        non_null(llvm!(cere_split_predecessors(self, from.as_ptr(), from.len()))).map(Self)
    }

    /// Makes every value that outlives the loop with this header pass through a phi in one of the loop's exits.
    pub fn close_loop(self) {
        llvm!(cere_close_loop(self));
    }

    /// Moves all but the phis into a new block that follows this one, and returns that.
    pub fn split_after_phis(self) -> Self {
        llvm!(cere_split_after_phis(self))
    }

    /// Adds an empty block in front of this one.
    pub fn insert_block_before(self) -> Self {
        Self(llvm!(LLVMInsertBasicBlockInContext(self.function().module().context(), self.0, UNNAMED)))
    }
}
