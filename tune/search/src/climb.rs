//! Chooses a few moves for each file, by trying one at a time.
//!
//! A trial costs a compilation and a second or two on the slices, so a budget has about a hundred of them. That is too few to
//! learn how flags combine, and a winner of a dozen flags is one that nobody ships. So a file starts with its groundwork alone, and gains a move
//! only if that pays twice: on a quick look, and then on fresh times. A move that did not pay is tried again when its file has
//! changed. At the end each kept move is left out once, and goes if it is no longer missed.

use crate::speedup::Speedup;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// A smaller gain of the whole run is not worth a flag.
pub const LEAST_GAIN: f64 = 1.005;

/// How long a change is timed on the slices.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effort {
    Screen,
    Confirm,
    /// The interval is to hold for the real build.
    Predict,
}

/// Where a move applies. Moves are known by their positions in a list, which has the most promising first.
#[derive(Clone)]
pub struct Slot {
    pub file: usize,
    /// A file has at most one move for each knob.
    pub knob: String,
    pub prospect: Prospect,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    /// Other moves may pay only beside this one, so they are tried with it before it has paid itself.
    Groundwork,
    Suggested,
    /// Nothing suggests the move, so it waits until the others have had their second tries.
    LongShot,
}

pub type Moves = BTreeSet<usize>;

/// Two sets of moves for one file.
pub struct Trial {
    pub file: usize,
    pub baseline: Moves,
    pub variant: Moves,
    pub effort: Effort,
}

pub trait Timer {
    type Error;

    /// How many trials it is worth making together.
    fn width(&self) -> usize;

    fn has_time(&self) -> bool;

    /// Returns each variant's speed-up of the whole run, or `None` if it cannot be used.
    fn time(&mut self, trials: &[Trial]) -> Result<Vec<Option<Speedup>>, Self::Error>;
}

/// For each file that has any, its moves with the speed-up that each adds to the others.
pub type Winners = BTreeMap<usize, BTreeMap<usize, f64>>;

fn pays(speedup: Speedup) -> bool {
    let [lowest, _] = speedup.interval();
    speedup.value() >= LEAST_GAIN && lowest > 1.0
}

/// Only the moves of `files` are tried.
pub fn climb<T: Timer>(slots: &[Slot], files: &BTreeSet<usize>, timer: &mut T) -> Result<Winners, T::Error> {
    let waiting = (0..slots.len()).filter(|&one| files.contains(&slots[one].file)).collect();
    let mut climb = Climb { slots, waiting, kept: BTreeMap::new() };
    while !climb.waiting.is_empty() && timer.has_time() {
        climb.try_next(timer)?;
    }
    let mut winners = Winners::new();
    for (file, moves) in climb.kept {
        winners.insert(file, prune(file, moves, timer)?);
    }
    winners.retain(|_, moves| !moves.is_empty());
    Ok(winners)
}

struct Climb<'a> {
    slots: &'a [Slot],
    waiting: VecDeque<usize>,
    kept: BTreeMap<usize, Moves>,
}

impl Climb<'_> {
    fn trial(&self, new: usize, effort: Effort) -> Trial {
        let file = self.slots[new].file;
        let is_groundwork =
            |&one: &usize| self.slots[one].file == file && self.slots[one].prospect == Prospect::Groundwork;
        let groundwork = || (0..self.slots.len()).filter(is_groundwork).filter(|&one| one != new).collect();
        let baseline = self.kept.get(&file).cloned().unwrap_or_else(groundwork);
        let others = baseline.iter().copied().filter(|&kept| self.slots[kept].knob != self.slots[new].knob);
        Trial { file, variant: others.chain([new]).collect(), baseline, effort }
    }

    fn try_next<T: Timer>(&mut self, timer: &mut T) -> Result<(), T::Error> {
        let batch: Vec<_> = self.waiting.drain(..timer.width().min(self.waiting.len())).collect();
        let screenings: Vec<_> = batch.iter().map(|&new| self.trial(new, Effort::Screen)).collect();
        let screened = batch.into_iter().zip(timer.time(&screenings)?);
        let mut promising: Vec<_> = screened.filter_map(|(new, speedup)| Some((new, speedup?.value()))).collect();
        promising.retain(|&(_, speedup)| speedup >= LEAST_GAIN);
        promising.sort_by(|(_, one), (_, other)| other.total_cmp(one));

        // Only a file's best is confirmed now, since keeping it changes what the others are compared with.
        let mut best_of_files = BTreeMap::new();
        for (new, _) in promising {
            if *best_of_files.entry(self.slots[new].file).or_insert(new) != new {
                self.waiting.push_front(new);
            }
        }
        let confirmations: Vec<_> = best_of_files.values().map(|&new| self.trial(new, Effort::Confirm)).collect();
        let speedups = timer.time(&confirmations)?;
        for (trial, speedup) in confirmations.into_iter().zip(speedups) {
            if speedup.is_some_and(pays) {
                self.keep(trial);
            }
        }
        Ok(())
    }

    /// A move whose knob is taken is not tried again. So noise cannot make two of them replace each other for ever.
    fn keep(&mut self, Trial { file, variant, .. }: Trial) {
        let is_free = |slot: &Slot| slot.file == file && variant.iter().all(|&kept| self.slots[kept].knob != slot.knob);
        let again = (0..self.slots.len()).filter(|other| is_free(&self.slots[*other]) && !self.waiting.contains(other));
        self.waiting.extend(Vec::from_iter(again));
        self.waiting.make_contiguous().sort_by_key(|&one| self.slots[one].prospect);
        self.kept.insert(file, variant);
    }
}

fn prune<T: Timer>(file: usize, mut moves: Moves, timer: &mut T) -> Result<BTreeMap<usize, f64>, T::Error> {
    let mut gains = BTreeMap::new();
    for kept in moves.clone() {
        let fewer = &moves - &[kept].into();
        let trial = Trial { file, baseline: fewer.clone(), variant: moves.clone(), effort: Effort::Confirm };
        match timer.time(&[trial])?[0].filter(|&speedup| pays(speedup)) {
            Some(speedup) => drop(gains.insert(kept, speedup.value())),
            None => moves = fewer,
        }
    }
    Ok(gains)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;

    /// `speed` gives the true speed with some moves. A screening makes the move `lucky` look twice as fast.
    struct Simulation {
        speed: fn(&Moves) -> f64,
        lucky: usize,
        trials_left: i32,
    }

    impl Timer for Simulation {
        type Error = ();

        fn width(&self) -> usize {
            2
        }

        fn has_time(&self) -> bool {
            self.trials_left > 0
        }

        fn time(&mut self, trials: &[Trial]) -> Result<Vec<Option<Speedup>>, ()> {
            self.trials_left -= trials.len() as i32;
            let time = |trial: &Trial| {
                let luck =
                    if trial.effort == Effort::Screen && trial.variant.contains(&self.lucky) { 2.0 } else { 1.0 };
                let speedup = luck * (self.speed)(&trial.variant) / (self.speed)(&trial.baseline);
                Some(Speedup { centre: speedup.ln(), spread: 0.002 })
            };
            Ok(trials.iter().map(time).collect())
        }
    }

    /// The moves are for one file, and have these knobs. A capital letter is a long shot, and `_` is groundwork.
    fn winners(knobs: &str, speed: fn(&Moves) -> f64, trials_left: i32) -> BTreeMap<usize, f64> {
        let prospect = |knob| match knob {
            '_' => Prospect::Groundwork,
            'a'..='z' => Prospect::Suggested,
            _ => Prospect::LongShot,
        };
        let slots: Vec<_> =
            knobs.chars().map(|knob| Slot { file: 0, knob: knob.into(), prospect: prospect(knob) }).collect();
        climb(&slots, &[0].into(), &mut Simulation { speed, lucky: 4, trials_left })
            .unwrap()
            .remove(&0)
            .unwrap_or_default()
    }

    fn factor(moves: &Moves, needed: &[usize], gain: f64) -> f64 {
        if needed.iter().all(|one| moves.contains(one)) { gain } else { 1.0 }
    }

    #[test]
    fn a_move_that_pays_only_beside_a_later_one_is_found_and_a_lucky_one_is_not_kept() {
        let found = winners("abcde", |moves| factor(moves, &[3], 1.1) * factor(moves, &[0, 3], 1.2), 100);
        assert_eq!(Vec::from_iter(found.keys().copied()), [0, 3]);
        assert_near(found[&0], 1.2);
    }

    #[test]
    fn a_move_goes_when_a_later_one_gains_the_same_or_takes_its_knob() {
        let overlapping = |moves: &Moves| factor(moves, &[0], 1.1).max(factor(moves, &[2], 1.3));
        assert_eq!(Vec::from_iter(winners("abc", overlapping, 100).into_keys()), [2]);
        let independent = |moves: &Moves| factor(moves, &[0], 1.1) * factor(moves, &[2], 1.3);
        assert_eq!(Vec::from_iter(winners("aba", independent, 100).into_keys()), [2]);
    }

    #[test]
    fn groundwork_stays_only_if_it_pays_alone_or_another_move_needs_it() {
        let found = |speed| Vec::from_iter(winners("a_", speed, 100).into_keys());
        assert_eq!(found(|moves| factor(moves, &[0, 1], 1.2)), [0, 1]);
        assert_eq!(found(|moves| factor(moves, &[0], 1.2)), [0]);
        assert_eq!(found(|moves| factor(moves, &[1], 1.2)), [1]);
        assert!(found(|_| 1.0).is_empty());
    }

    #[test]
    fn second_tries_come_before_long_shots() {
        let speed = |moves: &Moves| factor(moves, &[1], 1.1) * factor(moves, &[0, 1], 1.2);
        assert_eq!(Vec::from_iter(winners("abCDEFGHIJ", speed, 4).into_keys()), [0, 1]);
    }

    #[test]
    fn the_search_ends_with_its_time() {
        assert!(winners("abc", |moves| factor(moves, &[2], 1.3), 2).is_empty());
    }
}
