//! Chooses the regions to examine, from sampled stacks and a census of invocations.
//!
//! Each stack votes. It starts at the innermost loop that is outermost in its function, so a loop owns the time of
//! its inner loops and of its loop-free callees. It moves up while the region is too short to time, cannot be
//! outlined or owns too little, and down when the region runs only a few times or does I/O. A stack with a parallel
//! region starts there, and that region is always examined: nothing inside it replays with threads.

use cere_dumps_format::RegionId;
use cere_dumps_format::region::Kind;
use std::collections::{BTreeMap, BTreeSet};

/// By default, the share of the run that makes a region worth examining.
pub const MIN_SHARE: f64 = 0.01;
/// The probe's own cost is a few percent of this.
pub const MIN_CYCLES: f64 = 2000.0;
/// With fewer invocations, replaying one costs a good part of the run.
pub const FEW_INVOCATIONS: u64 = 20;
/// A region with few invocations stays only if inner regions leave it this much of its time.
const MIN_REMAINDER: f64 = 0.25;

/// The regions that were active at a sample, outermost first and each once, with its share of the run.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Stack {
    pub regions: Vec<RegionId>,
    pub share: f64,
}

/// Each region's share of the run, with all that it calls.
pub fn inclusive_shares(stacks: &[Stack]) -> BTreeMap<RegionId, f64> {
    sum_by_region(stacks.iter().flat_map(|stack| stack.regions.iter().map(|&region| (region, stack.share))))
}

pub fn sum_by_region(shares: impl Iterator<Item = (RegionId, f64)>) -> BTreeMap<RegionId, f64> {
    let mut sums = BTreeMap::new();
    shares.for_each(|(region, share)| *sums.entry(region).or_default() += share);
    sums
}

/// What the census learnt of a hot region.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub kind: Kind,
    /// A loop that no other loop of its function encloses.
    pub outermost_loop: bool,
    /// False when it cannot be outlined or watched.
    pub usable: bool,
    pub invocations: u64,
    pub does_io: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    pub examined: BTreeSet<RegionId>,
    /// Hot, and not usable: the user is told why.
    pub unusable: BTreeSet<RegionId>,
    /// Hot, too short to time, and with no enclosing region that runs often enough to be a short codelet.
    pub too_short: BTreeSet<RegionId>,
}

struct Chooser<'a> {
    candidates: &'a BTreeMap<RegionId, Candidate>,
    inclusive: BTreeMap<RegionId, f64>,
    run_cycles: f64,
}

impl Chooser<'_> {
    fn fits(&self, region: RegionId) -> bool {
        let one = &self.candidates[&region];
        one.usable
            && one.invocations > 0
            && self.inclusive[&region] * self.run_cycles / one.invocations as f64 >= MIN_CYCLES
    }

    fn is_rare(&self, region: RegionId) -> bool {
        self.candidates[&region].invocations < FEW_INVOCATIONS
    }

    fn is_ideal(&self, region: RegionId) -> bool {
        self.fits(region) && !self.is_rare(region) && !self.candidates[&region].does_io
    }

    /// Where a stack's vote starts. Time that lies in no loop starts at its function.
    fn start(&self, path: &[RegionId]) -> Option<usize> {
        let outermost_loop = || path.iter().rposition(|region| self.candidates[region].outermost_loop);
        self.parallel(path).or_else(outermost_loop).or(path.len().checked_sub(1))
    }

    fn parallel(&self, path: &[RegionId]) -> Option<usize> {
        path.iter().position(|region| self.candidates[region].kind == Kind::OpenMp)
    }

    /// The region that a stack votes for, and the one with I/O that it passed on the way.
    fn vote(&self, path: &[RegionId], too_small: &BTreeSet<RegionId>) -> (Option<RegionId>, Option<RegionId>) {
        let Some(start) = self.start(path) else { return (None, None) };
        let open = |region: &RegionId| !too_small.contains(region);
        let up = path[..=start].iter().rposition(|region| open(region) && self.fits(*region));
        if let Some(region) = up.map(|at| path[at]).filter(|&region| self.is_ideal(region)) {
            return (Some(region), None);
        }
        let below = || {
            path[up.map_or(0, |at| at + 1)..].iter().copied().filter(|region| open(region) && self.is_ideal(*region))
        };
        let down = below().find(|region| self.candidates[region].kind == Kind::Loop).or_else(|| below().next());
        let passed = path[up.unwrap_or(0)..].iter().copied().take_while(|&region| Some(region) != down);
        let with_io = passed.filter(|&region| down.is_some() && self.fits(region) && !self.is_rare(region)).last();
        // With nothing ideal below, a frequent region with I/O says more than a rare one around it.
        let frequent = path[up.unwrap_or(0)..]
            .iter()
            .copied()
            .find(|region| open(region) && self.fits(*region) && !self.is_rare(*region));
        let (owner, does_io) =
            (down.or(frequent).or(up.map(|at| path[at])), |one: &RegionId| self.candidates[one].does_io);
        // But a rare one inside it has a codelet, also once the one with I/O has become too small by giving way.
        let around = owner.or(Some(path[start])).filter(does_io);
        let inside = path.iter().copied().skip_while(|&region| Some(region) != around);
        match inside.filter(open).find(|region| self.fits(*region) && !does_io(region)) {
            Some(rare) => (Some(rare), around),
            None => (owner, with_io.filter(does_io)),
        }
    }
}

/// `run_cycles` is the processor time that the stacks' shares are shares of.
pub fn choose(stacks: &[Stack], candidates: &BTreeMap<RegionId, Candidate>, run_cycles: f64, min_share: f64) -> Choice {
    let chooser = Chooser { candidates, inclusive: inclusive_shares(stacks), run_cycles };
    let hot_part =
        |stack: &Stack| stack.regions.iter().copied().filter(|region| candidates.contains_key(region)).collect();
    let paths: Vec<(Vec<_>, f64)> = stacks.iter().map(|stack| (hot_part(stack), stack.share)).collect();
    let hot = |shares: BTreeMap<_, f64>| {
        shares.into_iter().filter(|&(_, share)| share >= min_share).map(|(region, _)| region)
    };

    // The smallest owner gives its stacks up first, and they may lift the next one over the threshold.
    let mut too_small = BTreeSet::new();
    let votes = loop {
        let votes: Vec<_> = paths.iter().map(|(path, share)| (chooser.vote(path, &too_small), *share)).collect();
        let owned = sum_by_region(votes.iter().filter_map(|&((owner, _), share)| Some((owner?, share))));
        let needed = |region| {
            if chooser.is_rare(region) { min_share.max(MIN_REMAINDER * chooser.inclusive[&region]) } else { min_share }
        };
        let lacking = owned.iter().filter(|&(&region, &share)| share < needed(region));
        match lacking.min_by(|a, b| chooser.inclusive[a.0].total_cmp(&chooser.inclusive[b.0])) {
            Some((&region, _)) => too_small.insert(region),
            None => break votes,
        };
    };

    let mut choice = Choice::default();
    choice.examined.extend(votes.iter().filter_map(|((owner, _), _)| *owner));
    // A region with I/O is examined however little its inner regions leave it, so that its call gets named.
    let passed = paths.iter().filter_map(|(path, share)| Some((chooser.vote(path, &BTreeSet::new()).1?, *share)));
    choice.examined.extend(hot(sum_by_region(passed)));
    let parallel = paths.iter().filter_map(|(path, share)| Some((path[chooser.parallel(path)?], *share)));
    choice.examined.extend(hot(sum_by_region(parallel)).filter(|&region| chooser.fits(region)));
    let has_no_good_owner = |owner: Option<RegionId>| owner.is_none_or(|owner| chooser.is_rare(owner));
    let starts = |orphans_only: bool| {
        let counted =
            paths.iter().zip(&votes).filter(|(_, ((owner, _), _))| !orphans_only || has_no_good_owner(*owner));
        hot(sum_by_region(counted.filter_map(|((path, share), _)| Some((path[chooser.start(path)?], *share)))))
    };
    choice.unusable.extend(starts(false).filter(|region| !candidates[region].usable));
    choice.too_short.extend(starts(true).filter(|&region| candidates[&region].usable && !chooser.fits(region)));
    choice
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Regions are letters. Capitals are outermost loops, `f` to `h` functions, `p` a parallel region, and the other letters inner loops.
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
            let (usable, does_io) = (!unusable.contains(letter), with_io.contains(letter));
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
    fn so_is_one_inside_a_time_step_loop() {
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
}
