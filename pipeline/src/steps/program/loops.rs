//! Finds a region's loops in the machine code of a function.
//!
//! The debug information labels only most of a region's instructions, and scatters its set-up over the function. So
//! what is compared is the cycles of the control flow. One is the region's if most of its instructions and most of the
//! branches that leave it bear the label. Any other may be a loop around the region: it is cut at its entries, and the
//! cycles that remain are examined in turn.

use cere_instructions::{Flow, Listed};
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use std::collections::BTreeSet;

/// A set of instructions, each given by its position in the function.
type Positions = BTreeSet<usize>;

/// Returns the instructions in a region's loops. `is_labelled` says whether the instruction at a position bears the
/// region's label.
pub fn of_region(code: &[Listed], is_labelled: impl Fn(usize) -> bool) -> Vec<Listed> {
    let flow = ControlFlow::of(code);
    let is_mostly_labelled = |positions: &Positions| {
        let labelled = positions.iter().filter(|&&position| is_labelled(position)).count();
        2 * labelled > positions.len()
    };

    let mut found = Positions::new();
    let mut pending = vec![flow.reachable.clone()];
    while let Some(within) = pending.pop() {
        for cycle in flow.cycles(&within) {
            let exits = flow.exits(&cycle);
            if is_mostly_labelled(&cycle) && (exits.is_empty() || is_mostly_labelled(&exits)) {
                found.extend(cycle);
            } else if cycle.iter().any(|&position| is_labelled(position)) {
                pending.push(&cycle - &flow.entries(&cycle));
            }
        }
    }
    found.into_iter().map(|position| code[position].clone()).collect()
}

struct ControlFlow {
    /// The instructions that may run right after each instruction.
    successors: Vec<Vec<usize>>,
    /// The instructions that can run at all. Padding before a block cannot, and so is no way into that block.
    reachable: Positions,
}

impl ControlFlow {
    fn of(code: &[Listed]) -> Self {
        let successors = successors(code);
        let mut reachable = Positions::new();
        let mut pending = if code.is_empty() { Vec::new() } else { vec![0] };
        while let Some(position) = pending.pop() {
            if reachable.insert(position) {
                pending.extend(&successors[position]);
            }
        }
        Self { successors, reachable }
    }

    /// Returns the largest cycles that stay inside `within`.
    fn cycles(&self, within: &Positions) -> Vec<Positions> {
        let mut graph = DiGraphMap::<usize, ()>::new();
        for &from in within {
            for &to in &self.successors[from] {
                if within.contains(&to) {
                    graph.add_edge(from, to, ());
                }
            }
        }
        let components = kosaraju_scc(&graph);
        components.into_iter().filter(|component| component.len() > 1).map(Positions::from_iter).collect()
    }

    /// Returns the instructions of `cycle` that can leave it.
    fn exits(&self, cycle: &Positions) -> Positions {
        let can_leave = |from: usize| self.successors[from].iter().any(|to| !cycle.contains(to));
        cycle.iter().copied().filter(|&from| can_leave(from)).collect()
    }

    /// Returns the instructions at which `cycle` is entered. There is always one.
    fn entries(&self, cycle: &Positions) -> Positions {
        let mut entries = Positions::new();
        for &from in self.reachable.difference(cycle) {
            entries.extend(self.successors[from].iter().filter(|to| cycle.contains(to)));
        }
        // A cycle that nothing leads to starts with the function.
        if entries.is_empty() {
            entries.extend(cycle.first());
        }
        entries
    }
}

fn successors(code: &[Listed]) -> Vec<Vec<usize>> {
    let target_of = |instruction: &Listed| code.binary_search_by_key(&instruction.target?, |other| other.address).ok();
    let targets: Positions = code.iter().filter_map(target_of).collect();

    // An instruction that nothing else leads to is a case of a jump table.
    let mut cases = Vec::new();
    for position in 1..code.len() {
        let falls_through = matches!(code[position - 1].flow, Flow::Next | Flow::Conditional);
        if !falls_through && !targets.contains(&position) {
            cases.push(position);
        }
    }

    let mut successors = Vec::new();
    for (position, instruction) in code.iter().enumerate() {
        let next = (position + 1 < code.len()).then_some(position + 1);
        successors.push(match instruction.flow {
            Flow::Next => Vec::from_iter(next),
            Flow::Conditional => next.into_iter().chain(target_of(instruction)).collect(),
            Flow::Jump => Vec::from_iter(target_of(instruction)),
            Flow::Indirect => cases.clone(),
            Flow::End => Vec::new(),
        });
    }
    successors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_s_loop_is_found_inside_another_with_its_unlabelled_instructions() {
        // After the set-up at 0 comes an outer loop from 1 to 8, around an inner one from 3 to 6.
        let instruction = |address| {
            let (flow, target) = match address {
                6 => (Flow::Conditional, Some(3)),
                8 => (Flow::Conditional, Some(1)),
                9 => (Flow::End, None),
                _ => (Flow::Next, None),
            };
            Listed { address, text: String::new(), target, flow, kind: None }
        };
        let code: Vec<_> = (0..10).map(instruction).collect();
        let found = |labelled: &[usize]| -> Vec<u64> {
            let loops = of_region(&code, |position| labelled.contains(&position));
            loops.iter().map(|instruction| instruction.address).collect()
        };
        assert_eq!(found(&[0, 2, 3, 5, 6, 7]), [3, 4, 5, 6]);
        assert_eq!(found(&[1, 2, 3, 5, 6, 8]), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert!(found(&[0, 2]).is_empty());
    }
}
