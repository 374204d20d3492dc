//! Chooses the regions to examine, from sampled stacks and a census of invocations.
//!
//! Any moment of a run lies inside many regions at once: a function, its loops, the functions that those call, and their
//! loops. Only some of them make a good codelet. A region that runs once replays for as long as the program runs, one
//! that takes a few hundred cycles cannot be timed, and one that does I/O spends time in the kernel that no flag changes.
//!
//! So each sampled stack votes for one of its regions, which then *owns* that stack's time. The vote starts at the
//! innermost loop that is outermost in its function, so a loop owns the time of its inner loops and of its loop-free
//! callees. It moves outwards while the region is too short to time, cannot be outlined or owns too little. It moves
//! inwards when the region runs only a few times or does I/O.
//!
//! The vote of a stack with an OpenMP parallel region starts there. That region is examined whatever the vote says,
//! because nothing inside it replays with threads.

use cere_dumps_format::RegionId;
use cere_dumps_format::region::Kind;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// By default, a region is worth examining if it has this share of the run.
pub const MIN_SHARE: f64 = 0.01;
/// A shorter invocation is not timed. The probe's own cost is a few percent of this.
pub const MIN_CYCLES: f64 = 2000.0;
/// A region with fewer invocations is called rare. Replaying one of them costs a good part of the run.
pub const FEW_INVOCATIONS: u64 = 20;
/// A rare region stays only if its inner regions leave it this share of its time.
const MIN_REMAINDER: f64 = 0.25;

/// The regions that were active at some samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    /// The outermost region comes first, and a recursive one appears once.
    pub regions: Vec<RegionId>,
    /// The share of the run that had this stack.
    pub share: f64,
}

/// Returns each region's share of the run, with all that it calls.
pub fn inclusive_shares(stacks: &[Stack]) -> BTreeMap<RegionId, f64> {
    sum_by_region(stacks.iter().flat_map(|stack| stack.regions.iter().map(|&region| (region, stack.share))))
}

pub fn sum_by_region(shares: impl Iterator<Item = (RegionId, f64)>) -> BTreeMap<RegionId, f64> {
    let mut sums = BTreeMap::new();
    for (region, share) in shares {
        *sums.entry(region).or_default() += share;
    }
    sums
}

/// What the census learnt of a hot region.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub kind: Kind,
    /// Whether it is a loop that no other loop of its function encloses.
    pub outermost_loop: bool,
    /// Whether it can be outlined and watched.
    pub usable: bool,
    pub invocations: u64,
    pub does_io: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    pub examined: BTreeSet<RegionId>,
    /// The regions that are hot but not usable. The user is told why.
    pub unusable: BTreeSet<RegionId>,
    /// The regions that are hot but too short to time, and that have no frequent region around them to take their place.
    pub too_short: BTreeSet<RegionId>,
}

/// Chooses among the `candidates`. `run_cycles` is the processor time that the stacks' shares are shares of.
pub fn choose(stacks: &[Stack], candidates: &BTreeMap<RegionId, Candidate>, run_cycles: f64, min_share: f64) -> Choice {
    let only_candidates = |stack: &Stack| Stack {
        regions: stack.regions.iter().copied().filter(|region| candidates.contains_key(region)).collect(),
        share: stack.share,
    };
    let chooser = Chooser {
        stacks: stacks.iter().map(only_candidates).collect(),
        candidates,
        inclusive: inclusive_shares(stacks),
        run_cycles,
        min_share,
    };
    let too_small = chooser.find_too_small();
    let owner = |path: &[RegionId]| chooser.vote(path, &too_small).owner;

    let mut examined: BTreeSet<_> = chooser.shares_by(owner).into_keys().collect();
    // A region with I/O is examined however little its inner regions leave it, so that the user learns of its call.
    examined.extend(chooser.hot_by(|path| chooser.vote(path, &BTreeSet::new()).passed_with_io));
    let parallel = chooser.hot_by(|path| Some(path[chooser.parallel_position(path)?]));
    examined.extend(parallel.into_iter().filter(|&region| chooser.can_be_timed(region)));

    let start = |path: &[RegionId]| Some(path[chooser.start_position(path)?]);
    let mut unusable = chooser.hot_by(start);
    unusable.retain(|region| !candidates[region].usable);

    let has_frequent_owner = |path: &[RegionId]| owner(path).is_some_and(|owner| chooser.is_frequent(owner));
    let mut too_short = chooser.hot_by(|path| if has_frequent_owner(path) { None } else { start(path) });
    too_short.retain(|&region| candidates[&region].usable && !chooser.can_be_timed(region));

    Choice { examined, unusable, too_short }
}

/// What one stack votes for.
#[derive(Default)]
struct Vote {
    owner: Option<RegionId>,
    /// The region that would have been the owner if it did no I/O.
    passed_with_io: Option<RegionId>,
}

struct Chooser<'a> {
    /// The stacks hold only regions that are candidates. A *path* is the regions of one of them.
    stacks: Vec<Stack>,
    candidates: &'a BTreeMap<RegionId, Candidate>,
    inclusive: BTreeMap<RegionId, f64>,
    run_cycles: f64,
    min_share: f64,
}

impl Chooser<'_> {
    fn can_be_timed(&self, region: RegionId) -> bool {
        let Candidate { usable, invocations, .. } = self.candidates[&region];
        let cycles = self.inclusive[&region] * self.run_cycles;
        usable && invocations > 0 && cycles / invocations as f64 >= MIN_CYCLES
    }

    fn is_frequent(&self, region: RegionId) -> bool {
        self.candidates[&region].invocations >= FEW_INVOCATIONS
    }

    fn does_io(&self, region: RegionId) -> bool {
        self.candidates[&region].does_io
    }

    fn is_ideal(&self, region: RegionId) -> bool {
        self.can_be_timed(region) && self.is_frequent(region) && !self.does_io(region)
    }

    /// Gives each stack's share to the region that `pick` names for its path, and returns the sums.
    fn shares_by(&self, pick: impl Fn(&[RegionId]) -> Option<RegionId>) -> BTreeMap<RegionId, f64> {
        sum_by_region(self.stacks.iter().filter_map(|stack| Some((pick(&stack.regions)?, stack.share))))
    }

    /// Returns the regions that get enough of the run in that way.
    fn hot_by(&self, pick: impl Fn(&[RegionId]) -> Option<RegionId>) -> BTreeSet<RegionId> {
        let mut shares = self.shares_by(pick);
        shares.retain(|_, share| *share >= self.min_share);
        shares.into_keys().collect()
    }

    /// Finds the regions that would own too little. They give up their stacks one at a time, the smallest region first,
    /// because its stacks may lift the next one over the threshold.
    fn find_too_small(&self) -> BTreeSet<RegionId> {
        let mut too_small = BTreeSet::new();
        loop {
            let mut lacking = self.shares_by(|path| self.vote(path, &too_small).owner);
            lacking.retain(|&region, owned| *owned < self.share_needed(region));
            let smallest = lacking.into_keys().min_by(|a, b| self.inclusive[a].total_cmp(&self.inclusive[b]));
            let Some(smallest) = smallest else { return too_small };
            too_small.insert(smallest);
        }
    }

    fn share_needed(&self, region: RegionId) -> f64 {
        if self.is_frequent(region) {
            self.min_share
        } else {
            self.min_share.max(MIN_REMAINDER * self.inclusive[&region])
        }
    }

    fn parallel_position(&self, path: &[RegionId]) -> Option<usize> {
        path.iter().position(|region| self.candidates[region].kind == Kind::OpenMp)
    }

    /// Says where a stack's vote starts. Time that lies in no loop starts at its function.
    fn start_position(&self, path: &[RegionId]) -> Option<usize> {
        let outermost_loop = path.iter().rposition(|region| self.candidates[region].outermost_loop);
        let innermost = path.len().checked_sub(1);
        self.parallel_position(path).or(outermost_loop).or(innermost)
    }

    fn vote(&self, path: &[RegionId], too_small: &BTreeSet<RegionId>) -> Vote {
        let Some(start) = self.start_position(path) else { return Vote::default() };
        let may_own = |region: RegionId| !too_small.contains(&region) && self.can_be_timed(region);

        // The vote first moves outwards, to a region that may own it at all.
        let outer_position = path[..=start].iter().rposition(|&region| may_own(region));
        let outer = outer_position.map(|position| path[position]);
        if outer.is_some_and(|region| self.is_ideal(region)) {
            return Vote { owner: outer, passed_with_io: None };
        }

        // That region is rare or does I/O, or there is none. So the vote looks inwards, and prefers a loop.
        let inwards = &path[outer_position.unwrap_or(0)..];
        let owners = || inwards.iter().copied().filter(|&region| may_own(region));
        let ideal = || owners().filter(|&region| self.is_ideal(region));
        let inner = ideal().find(|region| self.candidates[region].kind == Kind::Loop).or_else(|| ideal().next());
        // With nothing ideal inside, a frequent region with I/O tells the user more than a rare one around it.
        let frequent = owners().find(|&region| self.is_frequent(region));
        let owner = inner.or(frequent).or(outer);

        // But even a rare region inside one with I/O has a codelet. That also holds when the one with I/O has become too
        // small to be the owner, by giving way to it.
        let around = owner.unwrap_or(path[start]);
        if self.does_io(around) {
            let mut inside = path.iter().copied().skip_while(|&region| region != around);
            if let Some(rare) = inside.find(|&region| may_own(region) && !self.does_io(region)) {
                return Vote { owner: Some(rare), passed_with_io: Some(around) };
            }
        }
        Vote { owner, passed_with_io: inner.and_then(|inner| self.passed_with_io(inwards, inner)) }
    }

    /// Returns the last frequent region on the way to `inner` that can be timed, if it does I/O.
    fn passed_with_io(&self, path: &[RegionId], inner: RegionId) -> Option<RegionId> {
        let passed = path.iter().copied().take_while(|&region| region != inner);
        let nearest = passed.filter(|&region| self.can_be_timed(region) && self.is_frequent(region)).last()?;
        self.does_io(nearest).then_some(nearest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the examined, the unusable and the too short regions of a run of 10^9 cycles.
    ///
    /// Regions are letters. Capitals are outermost loops, `f` to `h` are functions, `p` is a parallel region, and the
    /// other letters are inner loops.
    fn chosen(stacks: &[(&str, f64)], invocations: &[(char, u64)], unusable: &str, with_io: &str) -> [String; 3] {
        let id = |letter: char| RegionId(letter as u64);
        let stacks: Vec<_> =
            stacks.iter().map(|&(path, share)| Stack { regions: path.chars().map(id).collect(), share }).collect();
        let candidate = |&(letter, invocations): &(char, u64)| {
            let kind = match letter {
                'f'..='h' => Kind::Function,
                'p' => Kind::OpenMp,
                _ => Kind::Loop,
            };
            let usable = !unusable.contains(letter);
            let does_io = with_io.contains(letter);
            (id(letter), Candidate { kind, outermost_loop: letter.is_uppercase(), usable, invocations, does_io })
        };
        let choice = choose(&stacks, &invocations.iter().map(candidate).collect(), 1e9, MIN_SHARE);
        [choice.examined, choice.unusable, choice.too_short]
            .map(|set| set.iter().map(|region| region.0 as u8 as char).collect())
    }

    #[test]
    fn an_outermost_loop_owns_its_inner_loops_and_loop_free_callees() {
        let counts = [('f', 1), ('A', 1), ('g', 100), ('B', 100), ('x', 10_000), ('h', 50_000)];
        assert_eq!(chosen(&[("fAgBx", 0.5), ("fAgBh", 0.5)], &counts, "", ""), ["B", "", ""]);
    }

    #[test]
    fn a_loop_that_runs_once_gives_way_to_its_inner_loop() {
        let counts = [('f', 1), ('A', 1), ('x', 700), ('y', 420_000)];
        assert_eq!(chosen(&[("fAxy", 0.97), ("fA", 0.03)], &counts, "", ""), ["x", "", ""]);
        assert_eq!(chosen(&[("fAxy", 0.5), ("fA", 0.5)], &counts, "", ""), ["Ax", "", ""]);
    }

    #[test]
    fn a_short_loop_gives_way_to_its_caller() {
        let counts = [('A', 100), ('x', 1000), ('g', 9_000_000), ('B', 9_000_000)];
        assert_eq!(chosen(&[("AxgB", 1.0)], &counts, "", ""), ["x", "", ""]);
        assert_eq!(chosen(&[("gB", 1.0)], &counts[2..], "", ""), ["", "", "B"]);
    }

    #[test]
    fn a_short_loop_is_reported_when_only_a_rare_region_is_around_it() {
        let counts = [('A', 1), ('g', 9_000_000), ('B', 9_000_000)];
        assert_eq!(chosen(&[("AgB", 1.0)], &counts, "", ""), ["A", "", "B"]);
    }

    #[test]
    fn a_refused_loop_is_reported_and_its_function_taken() {
        let counts = [('f', 1), ('A', 1), ('g', 100), ('B', 100)];
        assert_eq!(chosen(&[("fAgB", 1.0)], &counts, "B", ""), ["g", "B", ""]);
    }

    #[test]
    fn a_loop_with_io_is_kept_beside_its_inner_loop() {
        assert_eq!(chosen(&[("Ax", 0.995), ("A", 0.005)], &[('A', 1200), ('x', 2400)], "", "A"), ["Ax", "", ""]);
    }

    #[test]
    fn a_loop_with_io_inside_a_time_step_loop_is_kept_beside_its_inner_loop() {
        assert_eq!(chosen(&[("Axy", 1.0)], &[('A', 1), ('x', 1200), ('y', 2400)], "", "Ax"), ["xy", "", ""]);
    }

    #[test]
    fn a_loop_with_io_gives_way_even_to_a_rare_one() {
        assert_eq!(chosen(&[("Ax", 0.99), ("A", 0.01)], &[('A', 1), ('x', 5)], "", "A"), ["Ax", "", ""]);
        assert_eq!(chosen(&[("Ax", 1.0)], &[('A', 1), ('x', 5)], "", ""), ["A", "", ""]);
    }

    #[test]
    fn an_innermost_loop_with_io_is_still_the_region() {
        assert_eq!(chosen(&[("Ax", 1.0)], &[('A', 1), ('x', 1200)], "", "Ax"), ["x", "", ""]);
    }

    #[test]
    fn a_parallel_region_owns_its_loops_and_is_examined_even_if_it_runs_once() {
        let counts = |invocations| [('A', 1), ('p', invocations), ('g', 800), ('B', 800)];
        assert_eq!(chosen(&[("ApgB", 1.0)], &counts(400), "", ""), ["p", "", ""]);
        assert_eq!(chosen(&[("ApgB", 1.0)], &counts(1), "", ""), ["Bp", "", ""]);
    }

    #[test]
    fn recursion_without_a_loop_is_a_function_region() {
        assert_eq!(chosen(&[("fAg", 1.0)], &[('f', 1), ('A', 1), ('g', 50)], "", ""), ["g", "", ""]);
    }

    #[test]
    fn a_region_s_inclusive_share_counts_every_stack_that_holds_it() {
        let stack = |regions: &[u64], share| Stack { regions: regions.iter().copied().map(RegionId).collect(), share };
        let shares = inclusive_shares(&[stack(&[1, 2], 0.5), stack(&[1], 0.25)]);
        assert_eq!(shares, [(RegionId(1), 0.75), (RegionId(2), 0.5)].into());
    }

    #[test]
    fn an_invocation_must_take_2000_cycles() {
        assert_eq!(chosen(&[("A", 0.5)], &[('A', 250_000)], "", ""), ["A", "", ""]);
        assert_eq!(chosen(&[("A", 0.5)], &[('A', 250_001)], "", ""), ["", "", "A"]);
        assert_eq!(chosen(&[("A", 0.5)], &[('A', 0)], "", ""), ["", "", "A"]);
    }

    #[test]
    fn a_region_with_twenty_invocations_is_not_rare() {
        assert_eq!(chosen(&[("Ax", 1.0)], &[('A', 20), ('x', 400)], "", ""), ["A", "", ""]);
        assert_eq!(chosen(&[("Ax", 1.0)], &[('A', 19), ('x', 400)], "", ""), ["x", "", ""]);
    }

    #[test]
    fn a_rare_region_stays_if_it_keeps_a_quarter_of_its_time() {
        let counts = [('A', 1), ('x', 700)];
        assert_eq!(chosen(&[("Ax", 0.375), ("A", 0.125)], &counts, "", ""), ["Ax", "", ""]);
        assert_eq!(chosen(&[("Ax", 0.38), ("A", 0.12)], &counts, "", ""), ["x", "", ""]);
    }

    #[test]
    fn small_loops_lift_their_caller_over_the_threshold() {
        let counts = [('A', 100), ('B', 100), ('C', 100), ('D', 100)];
        let stacks = [("A", 0.002), ("AB", 0.005), ("AC", 0.005), ("D", 0.009)];
        assert_eq!(chosen(&stacks, &counts, "", ""), ["A", "", ""]);
        assert_eq!(chosen(&[("D", 0.01)], &counts, "", ""), ["D", "", ""]);
    }

    #[test]
    fn a_vote_that_moves_inwards_prefers_a_loop_to_a_function() {
        assert_eq!(chosen(&[("Agx", 1.0)], &[('A', 1), ('g', 50), ('x', 50)], "", ""), ["x", "", ""]);
    }

    #[test]
    fn regions_that_the_census_did_not_count_are_passed_over() {
        assert_eq!(chosen(&[("AgB", 0.9), ("h", 0.1)], &[('A', 100)], "", ""), ["A", "", ""]);
    }

    #[test]
    fn only_hot_regions_are_reported_and_each_for_one_reason() {
        let counts = [('A', 100), ('B', 100), ('p', 9_000_000)];
        assert_eq!(chosen(&[("A", 0.5), ("B", 0.005)], &counts, "AB", ""), ["", "A", ""]);
        assert_eq!(chosen(&[("p", 0.5)], &counts, "", ""), ["", "", "p"]);
    }

    #[test]
    fn a_loop_with_io_that_was_passed_is_examined_only_if_it_is_frequent_and_can_be_timed() {
        assert_eq!(chosen(&[("Ax", 1.0)], &[('A', 1), ('x', 1200)], "", "A"), ["x", "", ""]);
        assert_eq!(chosen(&[("Axy", 1.0)], &[('A', 1), ('x', 1200), ('y', 2400)], "x", "Ax"), ["y", "", ""]);
    }
}
