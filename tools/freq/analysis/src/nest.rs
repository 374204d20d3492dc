//! The order in which a warp goes through a kernel: each block after its predecessors, and each loop as a unit.
//!
//! The order is a tree of [`Step`]s. The strongly connected components of the control-flow graph are the outermost
//! steps. Taking away the edges back to a loop's header breaks its component up into the steps of its body.

use cere_freq_kernel::{BlockId, Kernel};
use petgraph::algo::{dominators, kosaraju_scc};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Reversed, Walker};
use std::collections::{HashMap, HashSet};

pub type Graph = DiGraphMap<BlockId, ()>;

/// An imaginary block at which every path ends.
pub const EXIT: BlockId = BlockId::MAX;

/// A block or a whole loop, among the other steps of the loop around it.
pub struct Step {
    /// The block, or the loop's header.
    pub head: BlockId,
    /// The steps of a loop, starting with its header. A block has none.
    pub body: Vec<Step>,
    /// The head of the nearest step that must come before this one, in the same iteration.
    pub dominator: BlockId,
    /// Whether every thread that runs the dominator also runs this step.
    pub follows_dominator: bool,
}

impl Step {
    pub fn is_loop(&self) -> bool {
        !self.body.is_empty()
    }

    pub fn blocks(&self) -> Vec<BlockId> {
        if self.is_loop() { self.body.iter().flat_map(Self::blocks).collect() } else { vec![self.head] }
    }
}

/// Builds the graph of the blocks that the entry reaches.
pub fn graph(successors: impl Fn(BlockId) -> Vec<BlockId>) -> Graph {
    let mut graph = Graph::new();
    graph.add_node(0);
    let mut pending = vec![0];
    while let Some(block) = pending.pop() {
        for next in successors(block) {
            if !graph.contains_node(next) {
                pending.push(next);
            }
            graph.add_edge(block, next, ());
        }
    }
    graph
}

/// Whether a thread must go through `other` each time before it comes to `block`.
pub fn runs_no_more_than(kernel: &Kernel, block: BlockId, other: BlockId) -> bool {
    // We look for a way to `block` that avoids `other`, from the entry or from `block` itself.
    let mut seen = HashSet::from([other]);
    let mut pending = kernel.blocks[block].end.successors();
    pending.push(0);
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            pending.extend(kernel.blocks[next].end.successors());
        }
    }
    !seen.contains(&block)
}

/// Returns each block's immediate post-dominator: the nearest block that every path from it goes through, or [`EXIT`].
pub fn meeting_points(graph: &Graph) -> HashMap<BlockId, BlockId> {
    let mut with_exit = graph.clone();
    with_exit.add_node(EXIT);
    for block in graph.nodes().filter(|&block| graph.neighbors(block).next().is_none()) {
        with_exit.add_edge(block, EXIT, ());
    }
    // The blocks of an endless loop need a way to the exit too.
    let can_end: HashSet<_> = Dfs::new(Reversed(&with_exit), EXIT).iter(Reversed(&with_exit)).collect();
    for block in graph.nodes().filter(|block| !can_end.contains(block)) {
        with_exit.add_edge(block, EXIT, ());
    }
    let post_dominators = dominators::simple_fast(Reversed(&with_exit), EXIT);
    graph.nodes().map(|block| (block, post_dominators.immediate_dominator(block).unwrap_or(EXIT))).collect()
}

/// Orders `blocks`, which are entered at `first`. The error is a block at which a loop has a second way in.
pub fn steps(graph: &Graph, blocks: &[BlockId], first: BlockId) -> Result<Vec<Step>, BlockId> {
    let iteration = one_iteration(graph, blocks, first);
    let mut ordered = Vec::new();
    let mut head_of = HashMap::from([(EXIT, EXIT)]);
    // The components come in reverse topological order.
    for component in kosaraju_scc(&iteration).into_iter().rev().filter(|component| component[0] != EXIT) {
        let is_entered = |&block: &BlockId| {
            iteration.neighbors_directed(block, petgraph::Incoming).any(|from| !component.contains(&from))
        };
        let entries: Vec<_> = component.iter().copied().filter(is_entered).collect();
        let head = match entries[..] {
            [] => first,
            [head] => head,
            [_, second, ..] => return Err(second),
        };
        let is_loop = component.len() > 1 || iteration.contains_edge(head, head);
        let body = if is_loop { steps(graph, &component, head)? } else { Vec::new() };
        head_of.extend(component.into_iter().map(|block| (block, head)));
        ordered.push(Step { head, body, dominator: first, follows_dominator: true });
    }

    let edges = iteration.all_edges().map(|(from, to, ())| (head_of[&from], head_of[&to]));
    let mut between_steps = Graph::from_edges(edges.filter(|(from, to)| from != to));
    between_steps.add_node(first);
    let dominators = dominators::simple_fast(&between_steps, first);
    let meetings = meeting_points(&between_steps);
    for step in &mut ordered[1..] {
        step.dominator = dominators.immediate_dominator(step.head).expect("every step is reached from the first");
        step.follows_dominator = meetings[&step.dominator] == step.head;
    }
    Ok(ordered)
}

/// Returns the graph of `blocks`, in which each edge that leaves them or goes back to `first` leads to [`EXIT`].
fn one_iteration(graph: &Graph, blocks: &[BlockId], first: BlockId) -> Graph {
    let mut iteration = Graph::new();
    for &block in blocks {
        iteration.add_node(block);
    }
    for (from, to, ()) in blocks.iter().flat_map(|&block| graph.edges(block)) {
        let stays_inside = to != first && iteration.contains_node(to);
        iteration.add_edge(from, if stays_inside { to } else { EXIT }, ());
    }
    iteration
}
