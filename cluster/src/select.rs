//! Which of the matching regions stand for the run.

use cere_dumps_format::{Cycles, RegionId};
use good_lp::{Expression, ProblemVariables, ResolutionError, Solution, SolverModel, microlp, variable};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The time that a traced run spent with exactly these regions active, outermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nest {
    pub regions: Vec<RegionId>,
    pub cycles: Cycles,
}

/// The share of the run that the cheapest set may give up.
pub const SLACK: f64 = 0.02;
const COST_RANGE: f64 = 1e7;
const NEGLIGIBLE_LOSS: f64 = 1e-5;

/// Each matching region with the time that is its own: inside it, and in no matching region further in. Together they
/// cover as much as can be covered.
pub fn widest(nests: &[Nest], matching: &BTreeSet<RegionId>) -> BTreeMap<RegionId, Cycles> {
    let mut own = BTreeMap::new();
    for nest in nests.iter().filter(|nest| nest.cycles.0 > 0) {
        if let Some(&owner) = nest.regions.iter().rfind(|region| matching.contains(region)) {
            *own.entry(owner).or_default() += nest.cycles;
        }
    }
    own
}

/// The set with the least replay cost whose coverage is within [`SLACK`] of the best.
///
/// An integer program: a nest is lost, once, unless one of its regions is taken. That is exact for any nesting,
/// with shared callees and with recursion.
pub fn cheapest(
    nests: &[Nest],
    costs: &BTreeMap<RegionId, Cycles>,
    run: Cycles,
) -> Result<BTreeSet<RegionId>, ResolutionError> {
    let mut times = BTreeMap::<BTreeSet<RegionId>, f64>::new();
    for nest in nests {
        let key = nest.regions.iter().copied().filter(|region| costs.contains_key(region)).collect();
        *times.entry(key).or_default() += nest.cycles.float();
    }
    times.remove(&BTreeSet::new());
    // Nothing at all is within two points of a small best, and is no answer.
    let slack = (SLACK * run.float()).min(times.values().sum::<f64>() / 2.0);
    if slack == 0.0 {
        return Ok(BTreeSet::new());
    }

    // The solver works in floating point, so it gets coefficients of a modest range: a loss as a share of the slack,
    // and a cost as a multiple of a small one.
    let unit = costs.values().map(|cost| cost.float()).fold(0.0, f64::max) / COST_RANGE;
    let mut variables = ProblemVariables::new();
    let taken: BTreeMap<_, _> = costs.keys().map(|&region| (region, variables.add(variable().binary()))).collect();
    let (mut loss, mut rules) = (Expression::from(0), Vec::new());
    for (regions, &time) in &times {
        let takers: Expression = regions.iter().map(|region| taken[region]).sum();
        if time > slack {
            rules.push(takers.geq(1));
        } else if time / slack > NEGLIGIBLE_LOSS {
            let lost = variables.add(variable().min(0));
            loss += time / slack * lost;
            rules.push((takers + lost).geq(1));
        }
    }
    let cost: Expression = costs.iter().map(|(region, cost)| (cost.float() / unit).max(1.0) * taken[region]).sum();
    let solution = variables.minimise(cost).using(microlp).with_all(rules).with(loss.leq(1)).solve()?;
    Ok(taken.into_iter().filter(|&(_, is_taken)| solution.value(is_taken) > 0.5).map(|(region, _)| region).collect())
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

    fn cheapest_of(nests: &[Nest], costs: &[(u64, u64)]) -> BTreeSet<RegionId> {
        cheapest(nests, &costs.iter().map(|&(region, cost)| (RegionId(region), Cycles(cost))).collect(), Cycles(1000))
            .unwrap()
    }

    #[test]
    fn a_failing_region_s_time_goes_to_its_caller() {
        let nests = nests(&[(&[1], 10), (&[1, 2], 20), (&[1, 2, 3], 40), (&[4], 5)]);
        assert_eq!(widest(&nests, &set(&[1, 3])), [(RegionId(1), Cycles(30)), (RegionId(3), Cycles(40))].into());
        assert_eq!(covered(&nests, &set(&[2, 3, 4])), Cycles(65));
    }

    #[test]
    fn a_time_step_loop_is_taken_only_when_its_inner_regions_fall_short() {
        let nests = nests(&[(&[1], 15), (&[1, 2], 600), (&[1, 3], 385)]);
        assert_eq!(cheapest_of(&nests, &[(1, 1000), (2, 3), (3, 2)]), set(&[2, 3]));
        assert_eq!(cheapest_of(&nests, &[(1, 1000), (2, 3)]), set(&[1]));
        assert_eq!(cheapest_of(&nests, &[]), set(&[]));
    }

    #[test]
    fn times_and_costs_of_every_size_are_solved() {
        use rand::{Rng, SeedableRng};
        let mut random = rand_xoshiro::Xoshiro256Plus::seed_from_u64(6);
        for round in 0..2000 {
            let count = 2 + round % 30;
            let mut nest = |_| {
                let regions = (0..random.gen_range(1..5)).map(|_| RegionId(random.gen_range(0..count))).collect();
                Nest { regions, cycles: Cycles(10f64.powf(random.gen_range(0.0..10.0)) as u64) }
            };
            let nests: Vec<_> = (0..2 * count).map(&mut nest).collect();
            let costs = (0..count)
                .map(|region| (RegionId(region), Cycles(10f64.powf(random.gen_range(3.0..11.0)) as u64)))
                .collect();
            let run = nests.iter().map(|nest| nest.cycles).sum();
            assert!(covered(&nests, &cheapest(&nests, &costs, run).unwrap()).float() >= 0.9799 * run.float());
        }
    }

    #[test]
    fn the_solver_agrees_with_trying_every_set_under_any_recursion() {
        use rand::{Rng, SeedableRng, seq::SliceRandom};
        let mut random = rand_xoshiro::Xoshiro256Plus::seed_from_u64(5);
        for _ in 0..200 {
            let mut nest = |_| {
                let (mut regions, depth): (Vec<_>, _) = ((0..7).map(RegionId).collect(), random.gen_range(1..4));
                regions.shuffle(&mut random);
                Nest { regions: regions[..depth].to_vec(), cycles: Cycles(3 * random.gen_range(1..28)) }
            };
            let nests: Vec<_> = (0..12).map(&mut nest).collect();
            let costs: Vec<_> =
                (0..7).map(|region| (region, 10u64.pow(random.gen_range(3..9)) * random.gen_range(1..10))).collect();
            let cost =
                |chosen: &BTreeSet<RegionId>| chosen.iter().map(|region| costs[region.0 as usize].1).sum::<u64>();
            let enough =
                |chosen: &BTreeSet<_>| covered(&nests, chosen).0 + 20 >= nests.iter().map(|nest| nest.cycles.0).sum();
            let every_set =
                (0..128).map(|bits: u64| (0..7).filter(|region| bits >> region & 1 == 1).map(RegionId).collect());
            let chosen = cheapest_of(&nests, &costs);
            assert!(
                enough(&chosen) && Some(cost(&chosen)) == every_set.filter(enough).map(|chosen| cost(&chosen)).min()
            );
        }
    }
}
