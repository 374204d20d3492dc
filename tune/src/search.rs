//! Decides what to try next, from the history alone: so a search goes on after any interruption as it would have.
//!
//! The guided search starts from a few likely rows. Then it changes a few knobs of one of the leaders, or crosses two.
//! Of many such children it tries the one that an additive model of the knobs' effects expects most of, with a bonus for
//! settings that are rarely tried. A variant gets a few pairs; only a leader gets more, at other alignments. The last
//! part of the budget confirms the best on fresh pairs.

use crate::history::{self, Effort, Entry, Job, Standing, standings};
use crate::knobs::{LEVEL, MATH, Space, TARGET};
use crate::speedup::Speedup;
use cere_dumps_format::plan::Cells;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use std::collections::BTreeSet;

const SCREENING_PART: f64 = 0.8;
const FINALISTS: usize = 3;
const CONFIRMING_PAIRS: u64 = 12;
/// How often a leader is screened before its children are trusted to it.
const LEADER_SCREENINGS: usize = 3;
const CHILDREN: usize = 24;
/// What a setting that was never tried is hoped to gain.
const CURIOSITY: f64 = 0.03;
/// A failure counts as this loss, and no loss as more.
const WORST: f64 = -0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Guided,
    /// Every knob at random, to compare with. It confirms its best in the same way.
    Random,
}

pub struct Search {
    pub space: Space,
    pub strategy: Strategy,
    pub seed: u64,
    pub seconds: f64,
}

impl Search {
    /// Up to `width` jobs. None when the search is over.
    pub fn next(&self, history: &[Entry], width: usize) -> Vec<Job> {
        let standings = standings(history);
        let ranking = history::ranking(&standings);
        let spent = history::seconds(history);
        if spent >= SCREENING_PART * self.seconds && !history.is_empty() {
            let finalists = ranking.iter().take(FINALISTS).filter(|(_, speedup)| speedup.may_gain());
            let has_confirmed = history.last().is_some_and(|last| matches!(last.job.effort, Effort::Confirm(_)));
            let open = finalists.filter(|(one, _)| !one.is_confirmed && (spent < self.seconds || !has_confirmed));
            let confirm = |(one, _): &(&Standing, _)| one.again(Effort::Confirm(CONFIRMING_PAIRS));
            let jobs: Vec<_> = open.take(width.div_ceil(FINALISTS)).map(confirm).collect();
            // Time that no finalist needs goes to the search again.
            if !jobs.is_empty() || spent >= self.seconds {
                return jobs;
            }
        }

        let mut jobs = Vec::new();
        if let Some((leader, speedup)) = ranking.first().filter(|_| self.strategy == Strategy::Guided)
            && speedup.may_gain()
            && !leader.is_confirmed
            && leader.screenings < LEADER_SCREENINGS
        {
            jobs.push(leader.again(Effort::Screen(leader.screenings as u8)));
        }
        let mut random = Xoshiro256Plus::seed_from_u64(self.seed ^ (history.len() as u64).rotate_left(32));
        let mut tried: BTreeSet<_> = standings.keys().map(|&cells| cells.clone()).collect();
        let scored = |entry: &Entry| standings[&entry.job.cells].speedup.map_or(WORST, |one| one.centre.max(WORST));
        let mut model = Model::fit(self.space.sizes(), history.iter().map(|entry| (&*entry.job.genes, scored(entry))));
        for _ in 0..width {
            let is_new = |genes: &Vec<u8>| !tried.contains(&self.space.cells(genes));
            let candidates = (0..CHILDREN).map(|_| self.child(&ranking, &mut random)).filter(is_new);
            let genes = match self.strategy {
                Strategy::Random => candidates.take(1).next(),
                Strategy::Guided => self.openings().find(is_new).or_else(|| {
                    candidates
                        .map(|genes| (model.hope(&genes), genes))
                        .max_by(|a, b| a.0.total_cmp(&b.0))
                        .map(|best| best.1)
                }),
            };
            let Some(genes) = genes else { continue };
            model.count(&genes);
            tried.insert(self.space.cells(&genes));
            jobs.push(Job { cells: self.space.cells(&genes), effort: Effort::Screen(0), again: false, genes });
        }
        jobs
    }

    fn openings(&self) -> impl Iterator<Item = Vec<u8>> {
        let sizes = self.space.sizes();
        [[1, 1, 0], [1, 0, 0], [1, 1, 2], [2, 2, 0], [3, 1, 0]].into_iter().map(move |[level, target, math]| {
            let mut genes = vec![0; sizes.len()];
            (genes[LEVEL], genes[TARGET], genes[MATH]) = (level, target, math.min(sizes[MATH] - 1));
            genes
        })
    }

    fn child(&self, ranking: &[(&Standing, Speedup)], random: &mut Xoshiro256Plus) -> Vec<u8> {
        let sizes = self.space.sizes();
        if self.strategy == Strategy::Random {
            return sizes.iter().map(|&size| random.gen_range(0..size)).collect();
        }
        // The leader half of the time, the second a quarter, and so on; the application's own flags where none gains.
        let mut parent = || {
            let ranked = ranking.get(random.r#gen::<u32>().trailing_zeros() as usize).filter(|one| one.1.centre > 0.0);
            ranked.map_or_else(|| vec![0; sizes.len()], |one| one.0.first.job.genes.clone())
        };
        let (mut genes, other) = (parent(), parent());
        if random.gen_bool(0.3) {
            genes.iter_mut().zip(other).for_each(|(gene, other)| *gene = [*gene, other][random.gen_range(0..2)]);
        }
        for _ in 0..random.gen_range(1..=3) {
            let knob = random.gen_range(0..sizes.len());
            genes[knob] = random.gen_range(0..sizes[knob]);
        }
        genes
    }
}

/// For a list of rows: those that are still to be timed. Among many, one wins by luck, so then the best is timed again.
pub fn next_of_list(rows: &[&Cells], pairs: u64, history: &[Entry]) -> Vec<Job> {
    let standings = standings(history);
    let mut tried: BTreeSet<_> = standings.keys().copied().collect();
    let job =
        |&cells: &&Cells| Job { cells: cells.clone(), effort: Effort::Survey(pairs), again: false, genes: Vec::new() };
    let untried: Vec<_> = rows.iter().filter(|cells| tried.insert(cells)).map(job).collect();
    if !untried.is_empty() {
        return untried;
    }
    // The history may hold rows of another list.
    let listed: BTreeSet<_> = rows.iter().map(|cells| standings[cells].first.code).collect();
    let mut ranking = history::ranking(&standings).into_iter();
    let best = ranking.find(|(one, speedup)| listed.contains(&one.first.code) && speedup.gains_beyond_noise());
    best.filter(|(one, _)| !one.is_confirmed).map(|(one, _)| one.again(Effort::Confirm(pairs))).into_iter().collect()
}

/// For each setting of each knob: what it adds to the logarithm of the speed-up, and how often it was tried.
struct Model(Vec<Vec<(f64, f64)>>);

impl Model {
    /// Ridge regression, one setting at a time. A knob's first setting adds nothing.
    fn fit<'a>(sizes: Vec<u8>, trials: impl Iterator<Item = (&'a [u8], f64)>) -> Self {
        let mut model = Self(sizes.iter().map(|&size| vec![(0.0, 0.0); size.into()]).collect());
        let mut residuals: Vec<_> = trials.collect();
        residuals.iter().for_each(|(genes, _)| model.count(genes));
        for _ in 0..8 {
            for (knob, settings) in model.0.iter_mut().enumerate() {
                let mut sums = vec![0.0; settings.len()];
                residuals.iter().for_each(|(genes, residual)| sums[usize::from(genes[knob])] += residual);
                let mut steps: Vec<_> =
                    settings.iter().zip(sums).map(|((effect, count), sum)| (sum - effect) / (count + 1.0)).collect();
                steps[0] = 0.0;
                settings.iter_mut().zip(&steps).for_each(|((effect, _), step)| *effect += step);
                residuals.iter_mut().for_each(|(genes, residual)| *residual -= steps[usize::from(genes[knob])]);
            }
        }
        model
    }

    fn count(&mut self, genes: &[u8]) {
        self.0.iter_mut().zip(genes).for_each(|(settings, &gene)| settings[usize::from(gene)].1 += 1.0);
    }

    fn hope(&self, genes: &[u8]) -> f64 {
        let settings = self.0.iter().zip(genes).map(|(settings, &gene)| settings[usize::from(gene)]);
        settings.map(|(effect, count)| effect + CURIOSITY / (1.0 + count)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Outcome;
    use cere_dumps_format::{Cycles, region::digest};

    const SPACE: Space = Space { has_tolerance: false, fuses: false };

    /// A made-up region on which most settings do nothing, many harm and a few help.
    fn truth(region: u64, genes: &[u8]) -> f64 {
        let effect = |(knob, &gene): (usize, &u8)| match digest(format!("{region} {knob} {gene}").as_bytes()) % 10 {
            0 if gene > 0 => 0.06,
            1..=3 if gene > 0 => -0.08,
            _ => 0.0,
        };
        genes.iter().enumerate().map(effect).sum()
    }

    /// Each job takes a second, and a screening is off by up to 4%.
    fn run(search: &Search, region: u64, mut history: Vec<Entry>) -> Vec<Entry> {
        while let jobs @ [_, ..] = &search.next(&history, 2)[..] {
            for job in jobs {
                let noise = (digest(format!("{}", history.len()).as_bytes()) % 81) as f64 / 1000.0 - 0.04;
                let centre = truth(region, &job.genes) + if let Effort::Screen(_) = job.effort { noise } else { 0.0 };
                let outcome = Outcome::Timed(Speedup { centre, spread: 0.01 }, Cycles(1));
                history.push(Entry { job: job.clone(), code: Some(digest(&job.genes)), outcome, seconds: 1.0 });
            }
        }
        history
    }

    #[test]
    fn the_guided_search_beats_random_search_at_an_equal_budget() {
        let best = |strategy, region| {
            let history = run(&Search { space: SPACE, strategy, seed: region, seconds: 60.0 }, region, Vec::new());
            let confirmed = history.iter().filter(|entry| matches!(entry.job.effort, Effort::Confirm(_)));
            assert!((60..=63).contains(&history.len()));
            confirmed.map(|entry| truth(region, &entry.job.genes)).fold(0.0, f64::max)
        };
        let wins = (0..20).filter(|&region| best(Strategy::Guided, region) > best(Strategy::Random, region));
        assert!(wins.count() >= 16);
    }

    #[test]
    fn a_seed_and_a_history_decide_what_comes_next() {
        let search = |seed| Search { space: SPACE, strategy: Strategy::Guided, seed, seconds: 40.0 };
        let whole = run(&search(1), 3, Vec::new());
        assert_eq!(run(&search(1), 3, whole[..2].to_vec()), whole);
        assert_eq!(run(&search(1), 3, whole.clone()), whole);
        assert_ne!(run(&search(2), 3, Vec::new()), whole);
    }
}
