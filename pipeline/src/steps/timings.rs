//! Reads the journals of a traced run: each region's invocations, and how the regions nest.

use crate::application::processes::Process;
use anyhow::Result;
use cere_cluster::select::Nest;
use cere_dumps_format::journal::{Header, Timing};
use cere_dumps_format::plan::ProcessKey;
use cere_dumps_format::{Cycles, RegionId};
use std::collections::HashMap;

/// One region's finished invocations in some processes.
#[derive(Clone, Default)]
pub struct Invocations {
    pub times: Vec<Cycles>,
    /// How many of them each thread had, in the order of `times`.
    pub threads: Vec<(ProcessKey, u64)>,
    /// Their part of the run's time. Inside a parallel region, that is the average over the team.
    pub elapsed: Cycles,
    /// Their sum, less the threads' share of waiting for a core.
    pub on_core: Cycles,
}

pub struct Timings {
    /// The regions are in the order of the run's plan.
    pub regions: Vec<Invocations>,
    /// It leaves out the OpenMP runtime's threads, whose time runs beside the first one's.
    pub tree: CallTree,
}

impl Timings {
    /// Reads the first `regions` regions of the run's plan.
    pub fn read(processes: &[&Process], regions: usize) -> Result<Self> {
        let mut timings = Self { regions: vec![Invocations::default(); regions], tree: CallTree::default() };
        for process in processes {
            timings.add(process)?;
        }
        Ok(timings)
    }

    fn add(&mut self, process: &Process) -> Result<()> {
        // Later runs know a process by this entry, even if its first thread enters nothing.
        for region in &mut self.regions {
            region.threads.push((process.own.key, 0));
        }
        let mut sums = vec![0; self.regions.len()];
        let mut sharers = vec![1; self.regions.len()];
        for thread in &process.threads {
            let journal = thread.journal()?;
            let running_per_mille = 1000 - thread.header(Header::Waiting).min(1000);
            for Timing { region, cycles, .. } in journal.iter().copied().map(Timing::unpack) {
                let Some(invocations) = self.regions.get_mut(region) else { continue };
                match invocations.threads.last_mut() {
                    Some((key, count)) if *key == thread.key => *count += 1,
                    _ => invocations.threads.push((thread.key, 1)),
                }
                invocations.times.push(cycles);
                invocations.on_core += Cycles(cycles.0 * running_per_mille / 1000);
                sums[region] += cycles.0;
                if thread.is_worker() {
                    sharers[region] = process.team_size();
                }
            }
            if !thread.is_worker() {
                self.tree.add(journal.into_iter().map(Timing::unpack), self.regions.len());
            }
        }
        for (position, region) in self.regions.iter_mut().enumerate() {
            region.elapsed += Cycles(sums[position] / sharers[position]);
        }
        Ok(())
    }
}

/// A region, as one chain of enclosing regions calls it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Call {
    /// A position among the tree's nodes.
    caller: Option<usize>,
    /// A position in the run's plan.
    region: usize,
}

struct Node {
    call: Call,
    /// The cycles of these calls, less those of the regions inside them.
    own_cycles: i64,
}

/// A run's time, by which regions were active.
#[derive(Default)]
pub struct CallTree {
    nodes: Vec<Node>,
    positions: HashMap<Call, usize>,
}

impl CallTree {
    /// A journal lists invocations as they end. Backwards, it has each one before those inside it. Only the first `regions`
    /// regions get nodes, but the journal must have the others too, since they count in the depths.
    fn add(&mut self, journal: impl DoubleEndedIterator<Item = Timing>, regions: usize) {
        // These are the depths and the nodes of the invocations around the present one.
        let mut open = Vec::<(usize, usize)>::new();
        // Most invocations are like their neighbour, and then need no search.
        let mut last: Option<usize> = None;
        for Timing { region, depth, cycles } in journal.rev() {
            open.truncate(open.partition_point(|&(outer_depth, _)| outer_depth < depth));
            if region >= regions {
                continue;
            }
            let call = Call { caller: open.last().map(|&(_, node)| node), region };
            let node = last.filter(|&node| self.nodes[node].call == call).unwrap_or_else(|| self.node_of(call));
            self.nodes[node].own_cycles += cycles.0 as i64;
            if let Some(caller) = call.caller {
                self.nodes[caller].own_cycles -= cycles.0 as i64;
            }
            open.push((depth, node));
            last = Some(node);
        }
    }

    fn node_of(&mut self, call: Call) -> usize {
        *self.positions.entry(call).or_insert_with(|| {
            self.nodes.push(Node { call, own_cycles: 0 });
            self.nodes.len() - 1
        })
    }

    /// `regions` are those of the run's plan.
    pub fn nests(&self, regions: &[RegionId]) -> Vec<Nest> {
        let nest = |node: &Node| {
            let outwards = std::iter::successors(Some(node.call), |call| Some(self.nodes[call.caller?].call));
            let mut path: Vec<_> = outwards.map(|call| regions[call.region]).collect();
            path.reverse();
            Nest { regions: path, cycles: Cycles(node.own_cycles.max(0) as u64) }
        };
        self.nodes.iter().map(nest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: RegionId = RegionId(10);
    const SECOND: RegionId = RegionId(11);

    /// Each invocation has its region's position, its depth and its cycles.
    fn nests_of(journal: &[(usize, usize, u64)]) -> Vec<(Vec<RegionId>, u64)> {
        let mut tree = CallTree::default();
        tree.add(journal.iter().map(|&(region, depth, cycles)| Timing { region, depth, cycles: Cycles(cycles) }), 2);
        tree.nests(&[FIRST, SECOND]).into_iter().map(|nest| (nest.regions, nest.cycles.0)).collect()
    }

    #[test]
    fn a_region_is_counted_apart_under_each_caller() {
        let nests = nests_of(&[(1, 1, 30), (1, 1, 20), (0, 0, 100), (1, 0, 7)]);
        assert_eq!(nests, [(vec![SECOND], 7), (vec![FIRST], 50), (vec![FIRST, SECOND], 50)]);
    }

    #[test]
    fn a_region_inside_a_step_of_the_slices_is_not_inside_the_region_that_follows() {
        let nests = nests_of(&[(1, 1, 30), (2, 0, 40), (1, 2, 5), (2, 1, 6), (0, 0, 100)]);
        assert_eq!(nests, [(vec![FIRST], 95), (vec![FIRST, SECOND], 5), (vec![SECOND], 30)]);
    }
}
