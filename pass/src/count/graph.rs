//! A function as a circuit of segments, in which as much enters each node as leaves it.
//!
//! A call may never come back: it may throw, jump away, end the program, or be under way when the counts are read. So
//! it ends its segment, which leads [`OUTSIDE`], and the next segment starts from there. Edges that cannot carry code
//! go by way of the outside too. A segment is itself an edge, so that a counter can stand in it without a new block.

use super::ir::{self, Frequencies};
use crate::llvm::{Block, Function, Opcode, Value};
use cere_count::flow::{Edge, OUTSIDE};
use std::collections::{HashMap, HashSet};

pub struct Segment {
    pub block: Block,
    pub instructions: Vec<Value>,
    /// What its counter would stand before.
    pub start: Value,
}

pub struct Graph {
    pub segments: Vec<Segment>,
    /// The edges between blocks.
    pub jumps: Vec<(Block, Block)>,
    /// The segments', and then the jumps'.
    pub edges: Vec<Edge>,
    /// What a counter on each would cost.
    pub costs: Vec<u64>,
    pub frequencies: Frequencies,
}

/// Code after a call in tail position would keep its frame, and a deep recursion would overflow the stack. So such a
/// call counts together with the return that follows it.
fn ends_segment(instruction: Value) -> bool {
    let pauses = || instruction.called_global().is_some_and(|callee| callee.symbol() == "bf_enable_counting");
    instruction.opcode() == Opcode::LLVMCall
        && !instruction.is_forced_tail_call()
        && (instruction.returns_twice() || !instruction.always_returns())
        && (!instruction.is_in_tail_position() || pauses())
}

fn is_plain_branch(terminator: Value) -> bool {
    matches!(terminator.opcode(), Opcode::LLVMBr | Opcode::LLVMSwitch)
}

impl Graph {
    pub fn of(function: Function) -> Self {
        let (blocks, frequencies): (Vec<_>, _) = (function.blocks().collect(), ir::frequencies(function));
        let mut entrances: HashMap<_, _> = blocks.iter().copied().zip((1..).step_by(2)).collect();
        entrances.insert(blocks[0], OUTSIDE);
        for block in &blocks {
            let last = block.terminator();
            if !is_plain_branch(last) {
                let normal = usize::from(last.opcode() == Opcode::LLVMInvoke);
                entrances.extend(block.successors().skip(normal).map(|target| (target, OUTSIDE)));
            }
        }

        let (mut segments, mut inside, mut jumps, mut between) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (&block, exit) in blocks.iter().zip((2..).step_by(2)) {
            let (all, last): (Vec<_>, _) = (block.instructions().collect(), block.terminator());
            let exit = if is_plain_branch(last) { exit } else { OUTSIDE };
            for part in all.split_inclusive(|&instruction| ends_segment(instruction)) {
                let (is_first, is_last) = (part[0] == all[0], part[part.len() - 1] == last);
                let from = if is_first { entrances[&block] } else { OUTSIDE };
                // A counter in a block that returns could stand after another block's tail call.
                let returns = last.opcode() == Opcode::LLVMRet && is_last;
                let cost = if returns { u64::MAX } else { frequencies.blocks[&block].min(u64::MAX / 4) };
                inside.push((Edge { from, to: if is_last { exit } else { OUTSIDE }, slot: None }, cost));
                let start = if is_first { ir::start(block) } else { part[0] };
                segments.push(Segment { block, instructions: part.to_vec(), start });
            }
            let mut seen = HashSet::new();
            for target in block.successors().filter(|&target| seen.insert(target)) {
                let edge = Edge { from: exit, to: entrances[&target], slot: None };
                if (edge.from, edge.to) != (OUTSIDE, OUTSIDE) {
                    // It needs a block of its own, and a jump. Where a segment tells as much, that must win.
                    let frequency = frequencies.edges[&(block, target)].min(u64::MAX / 4);
                    let least =
                        if block.successors().all(|other| other == target) { frequencies.blocks[&block] } else { 0 };
                    between.push((edge, (frequency + frequency / 2).max(least.min(u64::MAX / 4)) + 1));
                    jumps.push((block, target));
                }
            }
        }
        let (edges, costs) = inside.into_iter().chain(between).unzip();
        Self { segments, jumps, edges, costs, frequencies }
    }
}
