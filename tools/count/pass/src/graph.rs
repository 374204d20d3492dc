//! A function as a circuit of segments, in which as much enters each node as leaves it.
//!
//! A call may never come back: it may throw, jump away, end the program, or be under way when the counts are read. So
//! it ends its segment, which leads [`OUTSIDE`], and the next segment starts from there. Edges that cannot carry code
//! go by way of the outside too. A segment is itself an edge, so that a counter can stand in it without a new block.

use crate::selection::symbol_name;
use crate::shim::{self, Frequencies};
use cere_count::flow::{Edge, OUTSIDE};
use cere_llvm::{Block, Function, Opcode, Value};
use std::collections::{HashMap, HashSet};

/// Frequencies are cut off here, so that the costs below cannot overflow.
const MAX_FREQUENCY: u64 = u64::MAX / 4;

/// Instructions of one block that always run together.
pub struct Segment {
    pub block: Block,
    pub instructions: Vec<Value>,
    /// The segment's counter would stand before this instruction.
    pub start: Value,
}

/// An edge between two blocks.
#[derive(Clone, Copy)]
pub struct Jump {
    pub from: Block,
    pub to: Block,
}

pub struct Graph {
    pub segments: Vec<Segment>,
    pub jumps: Vec<Jump>,
    /// There is one edge for each segment, and then one for each jump.
    pub edges: Vec<Edge>,
    /// What a counter on each edge would cost.
    pub costs: Vec<u64>,
    pub frequencies: Frequencies,
}

/// The nodes at which a block is entered and left.
#[derive(Clone, Copy)]
struct Ends {
    entrance: u32,
    exit: u32,
}

impl Graph {
    pub fn of(function: Function) -> Self {
        let blocks: Vec<_> = function.blocks().collect();
        let ends = ends_of(&blocks);
        let mut graph = Self {
            segments: Vec::new(),
            jumps: Vec::new(),
            edges: Vec::new(),
            costs: Vec::new(),
            frequencies: Frequencies::of(function),
        };
        for block in &blocks {
            graph.add_segments(*block, ends[block]);
        }
        for &block in &blocks {
            graph.add_jumps(block, &ends);
        }
        graph
    }

    fn frequency(&self, block: Block) -> u64 {
        self.frequencies.blocks[&block].min(MAX_FREQUENCY)
    }

    fn add_segments(&mut self, block: Block, ends: Ends) {
        let all: Vec<_> = block.instructions().collect();
        for part in all.split_inclusive(|&instruction| ends_segment(instruction)) {
            let is_first = part.first() == all.first();
            let is_last = part.last() == all.last();
            let from = if is_first { ends.entrance } else { OUTSIDE };
            let to = if is_last { ends.exit } else { OUTSIDE };
            // A counter in a block that returns could stand after another block's tail call.
            let returns = is_last && block.terminator().opcode() == Opcode::LLVMRet;
            self.edges.push(Edge { from, to, slot: None });
            self.costs.push(if returns { u64::MAX } else { self.frequency(block) });
            let start = if is_first { shim::start(block) } else { part[0] };
            self.segments.push(Segment { block, instructions: part.to_vec(), start });
        }
    }

    fn add_jumps(&mut self, block: Block, ends: &HashMap<Block, Ends>) {
        let mut seen = HashSet::new();
        for target in block.successors().filter(|&target| seen.insert(target)) {
            let edge = Edge { from: ends[&block].exit, to: ends[&target].entrance, slot: None };
            if edge.from == OUTSIDE && edge.to == OUTSIDE {
                continue;
            }
            // A counter here needs a block of its own, and a jump. Where a segment tells as much, that must win.
            let frequency = self.frequencies.edges[&(block, target)].min(MAX_FREQUENCY);
            let is_only_way = block.successors().all(|other| other == target);
            let least = if is_only_way { self.frequency(block) } else { 0 };
            self.edges.push(edge);
            self.costs.push((frequency + frequency / 2).max(least) + 1);
            self.jumps.push(Jump { from: block, to: target });
        }
    }
}

fn ends_of(blocks: &[Block]) -> HashMap<Block, Ends> {
    let mut entered_from_outside = HashSet::from([blocks[0]]);
    for block in blocks.iter().filter(|&&block| !ends_in_plain_branch(block)) {
        // The edge on which an `invoke` returns can carry code.
        let normal_edges = usize::from(block.terminator().opcode() == Opcode::LLVMInvoke);
        entered_from_outside.extend(block.successors().skip(normal_edges));
    }
    let mut ends = HashMap::new();
    for (&block, position) in blocks.iter().zip(0..) {
        let entrance = if entered_from_outside.contains(&block) { OUTSIDE } else { 2 * position + 1 };
        let exit = if ends_in_plain_branch(block) { 2 * position + 2 } else { OUTSIDE };
        ends.insert(block, Ends { entrance, exit });
    }
    ends
}

fn ends_in_plain_branch(block: Block) -> bool {
    matches!(block.terminator().opcode(), Opcode::LLVMBr | Opcode::LLVMSwitch)
}

/// Code after a call in tail position would keep its frame, and a deep recursion would overflow the stack. So such a
/// call counts together with the return that follows it, unless it switches counting on or off.
fn ends_segment(instruction: Value) -> bool {
    let switches_counting =
        || instruction.called_global().is_some_and(|callee| symbol_name(callee) == "bf_enable_counting");
    instruction.opcode() == Opcode::LLVMCall
        && !instruction.is_forced_tail_call()
        && (instruction.returns_twice() || !shim::always_returns(instruction))
        && (!instruction.is_in_tail_position() || switches_counting())
}
