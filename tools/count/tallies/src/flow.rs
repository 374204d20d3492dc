//! Learns how often every edge of a graph is taken from counters on a few.
//!
//! As much flows into a node as out of it. So the edges of a spanning forest need no counter: at a leaf, the one
//! unknown edge is the balance of the known ones, and removing it makes new leaves. The forest takes the edges that
//! would cost most to count. Node [`OUTSIDE`] closes the circuit: entries leave it, and returns come back to it.

use serde::{Deserialize, Serialize};

pub const OUTSIDE: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    /// The slot that counts it, if one does.
    pub slot: Option<u32>,
}

fn node_count(edges: &[Edge]) -> usize {
    edges.iter().map(|edge| edge.from.max(edge.to) as usize + 1).max().unwrap_or(0)
}

/// The positions of the edges that need a counter, given what counting each would cost.
pub fn to_count(edges: &[Edge], costs: &[u64]) -> Vec<usize> {
    let mut leaders: Vec<_> = (0..node_count(edges)).collect();
    let leader = |leaders: &mut [usize], node: u32| {
        let mut node = node as usize;
        while leaders[node] != node {
            leaders[node] = leaders[leaders[node]];
            node = leaders[node];
        }
        node
    };
    let mut order: Vec<_> = (0..edges.len()).collect();
    order.sort_by_key(|&edge| std::cmp::Reverse(costs[edge]));
    order.retain(|&edge| {
        let (from, to) = (leader(&mut leaders, edges[edge].from), leader(&mut leaders, edges[edge].to));
        leaders[from] = to;
        from == to
    });
    order
}

/// How often each edge was taken.
pub fn solve(edges: &[Edge], slots: &[u64]) -> Vec<u64> {
    #[derive(Clone, Default)]
    struct Node {
        surplus: u64,
        unknown: usize,
        /// The exclusive or of the unknown edges' positions: at a leaf, the one that is left.
        last: usize,
    }
    let (mut nodes, mut taken) = (vec![Node::default(); node_count(edges)], vec![0; edges.len()]);
    let mut settle = |nodes: &mut [Node], position: usize, times: u64| {
        let (from, to) = (edges[position].from as usize, edges[position].to as usize);
        nodes[from].surplus = nodes[from].surplus.wrapping_sub(times);
        nodes[to].surplus = nodes[to].surplus.wrapping_add(times);
        // A thread that was stopped between two counters can leave a balance just below zero.
        taken[position] = (times as i64).max(0) as u64;
    };
    for (position, edge) in edges.iter().enumerate() {
        match edge.slot {
            Some(slot) => settle(&mut nodes, position, slots[slot as usize]),
            None => [edge.from, edge.to].into_iter().for_each(|end| {
                nodes[end as usize].unknown += 1;
                nodes[end as usize].last ^= position;
            }),
        }
    }
    let mut leaves: Vec<_> = (0..nodes.len() as u32).collect();
    while let Some(leaf) = leaves.pop() {
        let Node { surplus, unknown: 1, last } = nodes[leaf as usize] else { continue };
        let Edge { from, to, .. } = edges[last];
        settle(&mut nodes, last, if from == leaf { surplus } else { surplus.wrapping_neg() });
        for end in [from, to] {
            nodes[end as usize].unknown -= 1;
            nodes[end as usize].last ^= last;
            leaves.push(end);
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
            // A part that is never reached.
            ends.extend([(50, 51), (51, 50)]);
            let (mut edges, mut expected, mut at) = (graph(&ends), vec![0; ends.len()], OUTSIDE);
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
            counted.iter().zip(0..).for_each(|(&edge, slot)| edges[edge].slot = Some(slot));
            let slots: Vec<_> = counted.iter().map(|&edge| expected[edge]).collect();
            assert_eq!(solve(&edges, &slots), expected);
        }
    }
}
