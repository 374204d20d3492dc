//! Which of the matching regions stand for the run.

use cere_dumps_format::{Cycles, RegionId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The time that a traced run spent with exactly these regions active, outermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nest {
    pub regions: Vec<RegionId>,
    pub cycles: Cycles,
}

/// The matching regions with no other inside them. Of two that each enclose the other, in a recursion, the one that is
/// inside for longer is the inner.
pub fn innermost(nests: &[Nest], matching: &BTreeSet<RegionId>) -> BTreeSet<RegionId> {
    let time_inside = |outer: RegionId, inner: RegionId| {
        let encloses =
            |nest: &&Nest| nest.regions.iter().skip_while(|&&region| region != outer).any(|&region| region == inner);
        nests.iter().filter(encloses).map(|nest| nest.cycles).sum::<Cycles>()
    };
    let is_outer =
        |&region: &RegionId| matching.iter().any(|&other| time_inside(region, other) > time_inside(other, region));
    matching.iter().copied().filter(|region| !is_outer(region)).collect()
}

/// The time inside any of `selected`, counted once.
pub fn covered(nests: &[Nest], selected: &BTreeSet<RegionId>) -> Cycles {
    nests
        .iter()
        .filter(|nest| nest.regions.iter().any(|region| selected.contains(region)))
        .map(|nest| nest.cycles)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nests(all: &[(&[u64], u64)]) -> Vec<Nest> {
        all.iter()
            .map(|&(path, cycles)| Nest {
                regions: path.iter().copied().map(RegionId).collect(),
                cycles: Cycles(cycles),
            })
            .collect()
    }

    fn set(regions: &[u64]) -> BTreeSet<RegionId> {
        regions.iter().copied().map(RegionId).collect()
    }

    #[test]
    fn an_outer_region_is_selected_only_when_nothing_inside_it_matches() {
        let nests = nests(&[(&[1], 10), (&[1, 2], 20), (&[1, 2, 3], 40), (&[4], 5)]);
        assert_eq!(innermost(&nests, &set(&[1, 3, 4])), set(&[3, 4]));
        assert_eq!(innermost(&nests, &set(&[1, 4])), set(&[1, 4]));
        assert_eq!(covered(&nests, &set(&[2, 3, 4])), Cycles(65));
    }

    #[test]
    fn mutual_recursion_leaves_one_region() {
        assert_eq!(innermost(&nests(&[(&[1, 2], 30), (&[2, 1], 5)]), &set(&[1, 2])), set(&[2]));
    }
}
