//! The order in which a warp goes through a kernel: each block after its predecessors, and each loop as a unit.

use cere_dumps_format::kernel::{BlockId, Kernel};
use petgraph::algo::{dominators, kosaraju_scc};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Reversed, Walker};
use std::collections::{HashMap, HashSet};

pub type Graph = DiGraphMap<BlockId, ()>;

/// Where every path ends.
pub const EXIT: BlockId = BlockId::MAX;

/// A block, or a loop, among those of the loop around it.
pub struct Step {
    /// The block, or the loop's header.
    pub head: BlockId,
    /// Empty for a block. A loop's starts with its header.
    pub body: Vec<Step>,
    /// The head of the nearest step that must come before, in the same iteration.
    pub dominator: BlockId,
    /// Whether this step then follows for certain.
    pub follows_dominator: bool,
}

impl Step {
    pub fn blocks(&self) -> Vec<BlockId> {
        if self.body.is_empty() { vec![self.head] } else { self.body.iter().flat_map(Self::blocks).collect() }
    }
}

/// The blocks that the entry reaches.
pub fn graph(successors: impl Fn(BlockId) -> Vec<BlockId>) -> Graph {
    let (mut graph, mut pending) = (Graph::new(), vec![0]);
    graph.add_node(0);
    while let Some(block) = pending.pop() {
        for next in successors(block) {
            pending.extend((!graph.contains_node(next)).then_some(next));
            graph.add_edge(block, next, ());
        }
    }
    graph
}

/// Whether a thread must go through `other` each time before it comes to `block`.
pub fn runs_no_more_than(kernel: &Kernel, block: BlockId, other: BlockId) -> bool {
    let (mut seen, mut pending) = (HashSet::from([other]), kernel.blocks[block].end.successors());
    pending.push(0);
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            pending.extend(kernel.blocks[next].end.successors());
        }
    }
    !seen.contains(&block)
}

/// For each block, the nearest that every path from it goes through, or [`EXIT`].
pub fn meeting_points(graph: &Graph) -> HashMap<BlockId, BlockId> {
    let mut closed = graph.clone();
    closed.add_node(EXIT);
    closed.extend(graph.nodes().filter(|&block| graph.neighbors(block).next().is_none()).map(|block| (block, EXIT)));
    let ending: HashSet<_> = Dfs::new(Reversed(&closed), EXIT).iter(Reversed(&closed)).collect();
    closed.extend(graph.nodes().filter(|block| !ending.contains(block)).map(|block| (block, EXIT)));
    let found = dominators::simple_fast(Reversed(&closed), EXIT);
    graph.nodes().map(|block| (block, found.immediate_dominator(block).unwrap_or(EXIT))).collect()
}

/// Orders `blocks`, which are entered at `first`. The error is a block at which a loop is entered a second way.
pub fn steps(graph: &Graph, blocks: &[BlockId], first: BlockId) -> Result<Vec<Step>, BlockId> {
    let mut inside = Graph::new();
    blocks.iter().for_each(|&block| _ = inside.add_node(block));
    for (from, to, ()) in blocks.iter().flat_map(|&block| graph.edges(block)) {
        inside.add_edge(from, if to != first && inside.contains_node(to) { to } else { EXIT }, ());
    }
    let (mut found, mut head_of) = (Vec::new(), HashMap::from([(EXIT, EXIT)]));
    for group in kosaraju_scc(&inside).into_iter().rev().filter(|group| group[0] != EXIT) {
        let is_entered =
            |&block: &BlockId| inside.neighbors_directed(block, petgraph::Incoming).any(|from| !group.contains(&from));
        let head = match group.iter().copied().filter(is_entered).collect::<Vec<_>>()[..] {
            [] => first,
            [head] => head,
            [_, second, ..] => return Err(second),
        };
        let is_loop = group.len() > 1 || inside.contains_edge(head, head);
        let body = if is_loop { steps(graph, &group, head)? } else { Vec::new() };
        head_of.extend(group.into_iter().map(|block| (block, head)));
        found.push(Step { head, body, dominator: first, follows_dominator: true });
    }

    let between = inside.all_edges().map(|(from, to, ())| (head_of[&from], head_of[&to]));
    let mut level = Graph::from_edges(between.filter(|(from, to)| from != to));
    level.add_node(first);
    let (before, after) = (dominators::simple_fast(&level, first), meeting_points(&level));
    for step in &mut found[1..] {
        step.dominator = before.immediate_dominator(step.head).expect("every step is reached from the first");
        step.follows_dominator = after[&step.dominator] == step.head;
    }
    Ok(found)
}
