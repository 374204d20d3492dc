//! The search for the fastest row of flags.
//!
//! There are far more rows than can be timed, and every time is noisy. So a variant gets only a few pairs at first,
//! which is its *screening*. Only the leader is screened again, at other alignments. The last part of the budget
//! *confirms* the best few on fresh pairs, because the best of many noisy figures is always too good.
//!
//! The guided search opens with a few likely rows. Then it breeds: it changes a few knobs of one of the leaders, or
//! crosses two of them. Of many such children, it tries the one that a model of the knobs' effects expects most of.
//!
//! The search keeps no state. It decides from the seed and the history alone, and so goes on after an interruption just
//! as it would have without one.

use crate::history::{self, Effort, Entry, Job, Ranked, Standings};
use crate::knobs::{LEVEL, MATH, Space, TARGET};
use crate::model::{Model, Observation};
use cere_dumps_format::plan::Cells;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use std::collections::BTreeSet;

/// Confirming starts when this part of the budget is spent.
const SCREENING_PART: f64 = 0.8;
const FINALISTS: usize = 3;
const CONFIRMING_PAIRS: u64 = 12;
/// A leader is screened this often, so that the search does not breed from one lucky time for long.
const LEADER_SCREENINGS: usize = 3;
/// Each new row is chosen from this many candidates.
const CANDIDATES: usize = 24;
const CROSSING_CHANCE: f64 = 0.3;
const MAX_CHANGED_KNOBS: u32 = 3;
/// The model takes a failure for this loss, and no loss for a greater one.
const WORST_SCORE: f64 = -0.3;
/// The first rows have these settings of the level, of the target and of the math.
const OPENINGS: [[u8; 3]; 5] = [[1, 1, 0], [1, 0, 0], [1, 1, 2], [2, 2, 0], [3, 1, 0]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Guided,
    /// Every knob is set at random, which gives something to compare with. The best are confirmed in the same way.
    Random,
}

pub struct Search {
    pub space: Space,
    pub strategy: Strategy,
    pub seed: u64,
    /// The budget.
    pub seconds: f64,
}

impl Search {
    /// Returns the jobs to run next, with up to `width` new rows among them. There are none when the search is over.
    pub fn next(&self, history: &[Entry], width: usize) -> Vec<Job> {
        let standings = history::standings(history);
        let ranking = history::ranking(&standings);
        let spent = history::seconds(history);

        if spent >= SCREENING_PART * self.seconds
            && let Some(last) = history.last()
        {
            let is_over = spent >= self.seconds;
            // Even a search that has overrun its budget confirms once, or it could name no winner.
            if is_over && last.is_confirmation() {
                return Vec::new();
            }
            let jobs = confirm_finalists(&ranking, width);
            // Time that no finalist needs goes to screening again.
            if is_over || !jobs.is_empty() {
                return jobs;
            }
        }

        let mut jobs = Vec::new();
        if self.strategy == Strategy::Guided {
            jobs.extend(screen_leader_again(&ranking));
        }
        let mut explorer = Explorer::new(self, history, &standings, &ranking);
        for _ in 0..width {
            jobs.extend(explorer.new_row());
        }
        jobs
    }
}

fn confirm_finalists(ranking: &[Ranked], width: usize) -> Vec<Job> {
    let finalists = ranking.iter().take(FINALISTS);
    let open = finalists.filter(|finalist| finalist.speedup.may_gain() && !finalist.standing.is_confirmed);
    // A narrow executor confirms one at a time, so that the budget is checked in between.
    let now = open.take(width.div_ceil(FINALISTS));
    now.map(|finalist| finalist.standing.again(Effort::Confirm(CONFIRMING_PAIRS))).collect()
}

fn screen_leader_again(ranking: &[Ranked]) -> Option<Job> {
    let Ranked { standing, speedup } = ranking.first()?;
    let is_in_doubt = speedup.may_gain() && !standing.is_confirmed && standing.screenings < LEADER_SCREENINGS;
    is_in_doubt.then(|| standing.again(Effort::Screen(standing.screenings as u8)))
}

/// Makes the new rows of one batch.
struct Explorer<'a> {
    search: &'a Search,
    ranking: &'a [Ranked<'a>],
    sizes: Vec<u8>,
    tried: BTreeSet<Cells>,
    model: Model,
    random: Xoshiro256Plus,
}

impl<'a> Explorer<'a> {
    fn new(search: &'a Search, history: &[Entry], standings: &Standings, ranking: &'a [Ranked<'a>]) -> Self {
        let sizes = search.space.sizes();
        let mut observations = Vec::new();
        for Entry { job, .. } in history {
            let score = match standings[&job.cells].speedup {
                Ok(speedup) => speedup.centre.max(WORST_SCORE),
                Err(_) => WORST_SCORE,
            };
            observations.push(Observation { settings: &job.settings, score });
        }
        Self {
            search,
            ranking,
            tried: standings.keys().map(|&cells| cells.clone()).collect(),
            model: Model::fit(&sizes, observations),
            random: Xoshiro256Plus::seed_from_u64(search.seed ^ (history.len() as u64).rotate_left(32)),
            sizes,
        }
    }

    /// Returns `None` if every candidate has been tried.
    fn new_row(&mut self) -> Option<Job> {
        let settings = match self.search.strategy {
            Strategy::Guided => self.opening().or_else(|| self.most_promising_child())?,
            Strategy::Random => self.random_row()?,
        };
        let cells = self.search.space.cells(&settings);
        self.model.count_trial(&settings);
        self.tried.insert(cells.clone());
        Some(Job { cells, effort: Effort::Screen(0), again: false, settings })
    }

    fn is_new(&self, settings: &[u8]) -> bool {
        !self.tried.contains(&self.search.space.cells(settings))
    }

    fn own_settings(&self) -> Vec<u8> {
        vec![0; self.sizes.len()]
    }

    fn random_row(&mut self) -> Option<Vec<u8>> {
        for _ in 0..CANDIDATES {
            let settings: Vec<_> = self.sizes.iter().map(|&size| self.random.gen_range(0..size)).collect();
            if self.is_new(&settings) {
                return Some(settings);
            }
        }
        None
    }

    fn opening(&self) -> Option<Vec<u8>> {
        let spell_out = |[level, target, math]: [u8; 3]| {
            let mut settings = self.own_settings();
            settings[LEVEL] = level;
            settings[TARGET] = target;
            settings[MATH] = math.min(self.sizes[MATH] - 1);
            settings
        };
        OPENINGS.into_iter().map(spell_out).find(|settings| self.is_new(settings))
    }

    fn most_promising_child(&mut self) -> Option<Vec<u8>> {
        let mut children: Vec<_> = (0..CANDIDATES).map(|_| self.child()).collect();
        children.retain(|child| self.is_new(child));
        children.into_iter().max_by(|a, b| self.model.promise(a).total_cmp(&self.model.promise(b)))
    }

    fn child(&mut self) -> Vec<u8> {
        let mut settings = self.parent();
        let other_parent = self.parent();
        if self.random.gen_bool(CROSSING_CHANCE) {
            for (setting, other) in settings.iter_mut().zip(other_parent) {
                *setting = [*setting, other][self.random.gen_range(0..2)];
            }
        }
        for _ in 0..self.random.gen_range(1..=MAX_CHANGED_KNOBS) {
            let knob = self.random.gen_range(0..self.sizes.len());
            settings[knob] = self.random.gen_range(0..self.sizes[knob]);
        }
        settings
    }

    /// Picks the leader half of the time, the second a quarter, and so on. The application's own flags stand in for a
    /// row that gains nothing.
    fn parent(&mut self) -> Vec<u8> {
        let place = self.random.r#gen::<u32>().trailing_zeros() as usize;
        match self.ranking.get(place) {
            Some(ranked) if ranked.speedup.centre > 0.0 => ranked.standing.first.job.settings.clone(),
            _ => self.own_settings(),
        }
    }
}

#[cfg(test)]
mod tests;
