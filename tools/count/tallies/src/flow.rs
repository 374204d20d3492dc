//! Learns how often every edge of a function's graph is taken, from counters on only a few edges.
//!
//! As much flows into a node as out of it. So the edges of a spanning forest need no counter: at a leaf, the one
//! unknown edge is the balance of the known ones, and removing it makes new leaves. [`to_count`] gives the forest the
//! edges that would cost most to count, and [`solve`] works them out after the run.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// This node closes the circuit: the function's entry leaves it, and every return comes back to it.
pub const OUTSIDE: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    /// The slot that counts the edge, if one does.
    pub slot: Option<u32>,
}

fn node_count(edges: &[Edge]) -> usize {
    edges.iter().map(|edge| edge.from.max(edge.to) as usize + 1).max().unwrap_or(0)
}

/// Returns the positions of the edges that need a counter, given what counting each would cost.
///
/// This is Kruskal's algorithm. It takes the dearest edges first, and an edge needs a counter if it closes a cycle.
pub fn to_count(edges: &[Edge], costs: &[u64]) -> Vec<usize> {
    let mut dearest_first: Vec<_> = (0..edges.len()).collect();
    dearest_first.sort_by_key(|&position| Reverse(costs[position]));
    let mut parents: Vec<_> = (0..node_count(edges)).collect();
    let mut counted = Vec::new();
    for position in dearest_first {
        let from = root_of_tree(&mut parents, edges[position].from as usize);
        let to = root_of_tree(&mut parents, edges[position].to as usize);
        if from == to {
            counted.push(position);
        } else {
            parents[from] = to;
        }
    }
    counted
}

/// Follows `parents` to the root, and shortens the way for the next time.
fn root_of_tree(parents: &mut [usize], mut node: usize) -> usize {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// What has flowed in over the known edges, less what has flowed out. It wraps around below zero.
    surplus: u64,
    unknown_edges: usize,
    /// The exclusive or of the unknown edges' positions. At a leaf, that is the position of the one that is left.
    unknown_positions: usize,
}

/// Returns how often each edge was taken.
pub fn solve(edges: &[Edge], slots: &[u64]) -> Vec<u64> {
    let mut nodes = vec![Node::default(); node_count(edges)];
    let mut taken = vec![0; edges.len()];
    let mut set_flow = |nodes: &mut [Node], position: usize, times: u64| {
        let Edge { from, to, .. } = edges[position];
        nodes[from as usize].surplus = nodes[from as usize].surplus.wrapping_sub(times);
        nodes[to as usize].surplus = nodes[to as usize].surplus.wrapping_add(times);
        // A thread that was stopped between two counters can leave a balance just below zero.
        taken[position] = (times as i64).max(0) as u64;
    };

    for (position, edge) in edges.iter().enumerate() {
        if let Some(slot) = edge.slot {
            set_flow(&mut nodes, position, slots[slot as usize]);
        } else {
            for end in [edge.from, edge.to] {
                nodes[end as usize].unknown_edges += 1;
                nodes[end as usize].unknown_positions ^= position;
            }
        }
    }

    let mut possible_leaves: Vec<_> = (0..nodes.len() as u32).collect();
    while let Some(leaf) = possible_leaves.pop() {
        let node = nodes[leaf as usize];
        if node.unknown_edges != 1 {
            continue;
        }
        let position = node.unknown_positions;
        let Edge { from, to, .. } = edges[position];
        let times = if from == leaf { node.surplus } else { node.surplus.wrapping_neg() };
        set_flow(&mut nodes, position, times);
        for end in [from, to] {
            nodes[end as usize].unknown_edges -= 1;
            nodes[end as usize].unknown_positions ^= position;
            possible_leaves.push(end);
        }
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(ends: &[(u32, u32)]) -> Vec<Edge> {
        ends.iter().map(|&(from, to)| Edge { from, to, slot: None }).collect()
    }

    #[test]
    fn a_loop_around_a_branch_is_counted_on_its_three_cheapest_edges() {
        let edges = graph(&[(0, 1), (1, 2), (1, 3), (2, 4), (3, 4), (4, 1), (4, 0)]);
        assert_eq!(to_count(&edges, &[2, 91, 11, 90, 10, 99, 1]), [3, 4, 6]);
    }

    #[test]
    fn every_edge_of_a_random_walk_is_recovered() {
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        for nodes in 1..40 {
            let mut ends: Vec<_> = (0..nodes).map(|node| (node as u32, ((node + 1) % nodes) as u32)).collect();
            ends.extend((0..nodes).map(|_| (below(nodes) as u32, below(nodes) as u32)));
            // This part of the graph is never reached.
            ends.extend([(50, 51), (51, 50)]);
            let mut edges = graph(&ends);
            let mut expected = vec![0; ends.len()];
            let mut at = OUTSIDE;
            for step in 0.. {
                let exits: Vec<_> = (0..ends.len()).filter(|&edge| ends[edge].0 == at).collect();
                let edge = exits[below(exits.len())];
                expected[edge] += 1 << 33;
                at = ends[edge].1;
                if step > 500 && at == OUTSIDE {
                    break;
                }
            }
            let costs: Vec<_> = ends.iter().map(|_| below(100) as u64).collect();
            let counted = to_count(&edges, &costs);
            assert_eq!(counted.len(), ends.len() - nodes);
            for (&edge, slot) in counted.iter().zip(0..) {
                edges[edge].slot = Some(slot);
            }
            let slots: Vec<_> = counted.iter().map(|&edge| expected[edge]).collect();
            assert_eq!(solve(&edges, &slots), expected);
        }
    }
}
