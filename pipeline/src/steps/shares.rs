//! Shares a traced run out among its regions, by which of them were active.

use super::Steps;
use super::trace::Trace;
use anyhow::Result;
use cere_cluster::select::Nest;
use cere_dumps_format::journal::Timing;
use cere_dumps_format::replay::{Application, Share};
use cere_dumps_format::{Cycles, RegionId};
use std::collections::{BTreeMap, BTreeSet, HashMap};

impl Steps {
    /// Those of every region that the run of `app_cycles` traced, whether or not it is asked for now.
    pub fn nests_of_run(&self, app_cycles: Cycles) -> Result<Vec<Nest>> {
        let mut nests = Vec::new();
        for file in std::fs::read_dir(self.project.path("state/traces")).into_iter().flatten() {
            let id = u64::from_str_radix(&file?.file_name().to_string_lossy(), 16).ok();
            let trace = id.map(|id| self.project.recall::<Trace>(&format!("traces/{}", RegionId(id)))).transpose()?;
            nests.extend(
                trace.flatten().filter(|one| one.app_cycles == app_cycles).into_iter().flat_map(|one| one.nests),
            );
        }
        Ok(nests)
    }

    /// The region's part in the run that traced it, with the regions around and inside it. `None` before a trace.
    pub fn application(&self, region: RegionId) -> Result<Option<Application>> {
        let Some(own) = self.project.recall::<Trace>(&format!("traces/{region}"))? else { return Ok(None) };
        let mut nests = self.nests_of_run(own.app_cycles)?;
        nests.retain(|nest| nest.regions.contains(&region));
        // Where an inner region has been traced again since, its time counts as this one's own.
        let missing = own.elapsed.0.saturating_sub(nests.iter().map(|nest| nest.cycles.0).sum());
        let mut cycles = BTreeMap::<_, Cycles>::from([(vec![region], Cycles(missing))]);
        nests.into_iter().for_each(|nest| *cycles.entry(nest.regions).or_default() += nest.cycles);
        let share = |(regions, cycles): (Vec<RegionId>, Cycles)| Share {
            regions: regions.into_iter().filter_map(|id| Some(self.catalogue.get(id)?.name.clone())).collect(),
            percent: 100.0 * cycles.float() / own.app_cycles.float().max(1.0),
        };
        let shares = cycles.into_iter().filter(|nest| nest.1.0 > 0).map(share).collect();
        Ok(Some(Application { cycles: own.app_cycles, shares }))
    }

    /// How the profile shares out a run of `cycles`. `None` if it is too short to.
    pub(super) fn sampled_nests(&mut self, regions: &BTreeSet<RegionId>, cycles: Cycles) -> Result<Option<Vec<Nest>>> {
        let (profile, mut shares) = (self.profile(false)?, BTreeMap::<Vec<_>, f64>::new());
        let stacks = profile.of_rank(self.rank).1;
        for stack in stacks {
            let path = stack.regions.iter().copied().filter(|region| regions.contains(region));
            *shares.entry(path.collect()).or_default() += stack.share;
        }
        shares.remove(&Vec::new());
        let nest = |(regions, share): (_, f64)| Nest { regions, cycles: Cycles((share * cycles.float()) as u64) };
        Ok((!stacks.is_empty()).then(|| shares.into_iter().map(nest).collect()))
    }
}

/// The calling contexts of a run: each is a region within a context, with its cycles less those of inner regions.
#[derive(Default)]
pub(super) struct Tree {
    contexts: Vec<(Option<usize>, usize, i64)>,
    positions: HashMap<(Option<usize>, usize), usize>,
}

impl Tree {
    /// Backwards, a journal has each invocation before those inside it.
    pub fn add(&mut self, journal: impl DoubleEndedIterator<Item = Timing>) {
        let (mut open, mut last) = (Vec::<(usize, usize)>::new(), None);
        for Timing { region, depth, cycles } in journal.rev() {
            open.truncate(open.partition_point(|&(outer_depth, _)| outer_depth < depth));
            let key = (open.last().map(|&(_, context)| context), region);
            let context = match last {
                Some((same, context)) if same == key => context,
                _ => *self.positions.entry(key).or_insert_with(|| {
                    self.contexts.push((key.0, region, 0));
                    self.contexts.len() - 1
                }),
            };
            self.contexts[context].2 += cycles.0 as i64;
            key.0.into_iter().for_each(|outer| self.contexts[outer].2 -= cycles.0 as i64);
            open.push((depth, context));
            last = Some((key, context));
        }
    }

    pub fn nests(&self, regions: &[RegionId]) -> Vec<Nest> {
        let nest = |context: usize| {
            let outwards = std::iter::successors(Some(context), |&inner| self.contexts[inner].0);
            let mut path: Vec<_> = outwards.map(|context| regions[self.contexts[context].1]).collect();
            path.reverse();
            Nest { regions: path, cycles: Cycles(self.contexts[context].2.max(0) as u64) }
        };
        (0..self.contexts.len()).map(nest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_counted_apart_under_each_caller() {
        let mut tree = Tree::default();
        let journal = [(1, 1, 30), (1, 1, 20), (0, 0, 100), (1, 0, 7)];
        tree.add(journal.into_iter().map(|(region, depth, cycles)| Timing { region, depth, cycles: Cycles(cycles) }));
        let (outer, inner) = (RegionId(10), RegionId(11));
        let nests: Vec<_> = tree.nests(&[outer, inner]).into_iter().map(|nest| (nest.regions, nest.cycles.0)).collect();
        assert_eq!(nests, [(vec![inner], 7), (vec![outer], 50), (vec![outer, inner], 50)]);
    }
}
