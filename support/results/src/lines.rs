//! Finds which line of one run corresponds to which line of another.
//!
//! Their places are not enough: threads and ranks print in any order, and a progress line that a timer prints comes and
//! goes. So lines are grouped by their shape, which is their text without the values of its numbers, and are paired within
//! each group.

use crate::tokens::{shape, tokens};
use std::collections::{HashMap, VecDeque};

pub struct Lines<'a> {
    /// Blank lines are left out.
    pub text: Vec<&'a [u8]>,
    /// The positions of the lines with each shape.
    by_shape: HashMap<u64, Vec<usize>>,
}

/// How the lines of a run correspond to those of the first run.
pub struct Pairing {
    /// For each line of the first run, the position of its counterpart.
    pub of_first: Vec<Option<usize>>,
    /// The positions of the lines that have no counterpart in the first run.
    pub extra: Vec<usize>,
}

/// The lines that are not blank, without the blanks around them.
pub fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let all = bytes.split(|byte| matches!(byte, b'\n' | b'\r'));
    all.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

impl<'a> Lines<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let text: Vec<_> = split(bytes).collect();
        let mut by_shape = HashMap::<_, Vec<_>>::new();
        for (position, line) in text.iter().enumerate() {
            by_shape.entry(shape(line)).or_default().push(position);
        }
        Self { text, by_shape }
    }

    pub fn pair_with(&self, run: &Lines) -> Pairing {
        let mut of_first = vec![None; self.text.len()];
        for (shape, ours) in &self.by_shape {
            let Some(theirs) = run.by_shape.get(shape) else { continue };
            let pairs = if ours.len() == theirs.len() {
                self.pair_equal_groups(ours, run, theirs)
            } else {
                self.pair_unequal_groups(ours, run, theirs)
            };
            for (our, their) in pairs {
                of_first[our] = Some(their);
            }
        }
        let mut is_taken = vec![false; run.text.len()];
        for &their in of_first.iter().flatten() {
            is_taken[their] = true;
        }
        let extra = (0..run.text.len()).filter(|&their| !is_taken[their]).collect();
        self.pair_other_shapes(run, Pairing { of_first, extra })
    }

    /// The lines correspond in their order, unless sorting them makes them more alike.
    fn pair_equal_groups(&self, ours: &[usize], run: &Lines, theirs: &[usize]) -> Vec<(usize, usize)> {
        let distance = |pairs: &[(usize, usize)]| -> usize {
            pairs.iter().map(|&(our, their)| differing_tokens(self.text[our], run.text[their])).sum()
        };
        let in_order: Vec<_> = ours.iter().copied().zip(theirs.iter().copied()).collect();
        let sorted: Vec<_> = self.sorted(ours).into_iter().zip(run.sorted(theirs)).collect();
        if distance(&sorted) < distance(&in_order) { sorted } else { in_order }
    }

    fn sorted(&self, positions: &[usize]) -> Vec<usize> {
        let mut sorted = positions.to_vec();
        sorted.sort_by_key(|&position| self.text[position]);
        sorted
    }

    /// Equal lines correspond. The others do so from the end, where a series of progress lines has its result.
    fn pair_unequal_groups(&self, ours: &[usize], run: &Lines, theirs: &[usize]) -> Vec<(usize, usize)> {
        let mut by_text = HashMap::<_, VecDeque<_>>::new();
        for &their in theirs {
            by_text.entry(run.text[their]).or_default().push_back(their);
        }
        let mut pairs = Vec::new();
        let mut our_rest = Vec::new();
        for &our in ours {
            match by_text.get_mut(self.text[our]).and_then(VecDeque::pop_front) {
                Some(their) => pairs.push((our, their)),
                None => our_rest.push(our),
            }
        }
        let mut their_rest: Vec<_> = by_text.into_values().flatten().collect();
        their_rest.sort_unstable();
        pairs.extend(our_rest.into_iter().rev().zip(their_rest.into_iter().rev()));
        pairs
    }

    /// A line changes its shape when one of its words changes, such as a weekday, or when a number becomes `nan`.
    fn pair_other_shapes(&self, run: &Lines, mut pairing: Pairing) -> Pairing {
        let unpaired: Vec<_> = (0..self.text.len()).filter(|&our| pairing.of_first[our].is_none()).collect();
        // Where some lines come and go, only lines that start alike are taken to correspond.
        let is_one_to_one = unpaired.len() == pairing.extra.len();
        let start = |line: &[u8]| if is_one_to_one { None } else { Some(tokens(line).next()?.shape().to_vec()) };
        let mut by_start = HashMap::<_, Vec<_>>::new();
        for &their in &pairing.extra {
            by_start.entry(start(run.text[their])).or_default().push(their);
        }
        for our in unpaired.into_iter().rev() {
            pairing.of_first[our] = by_start.get_mut(&start(self.text[our])).and_then(Vec::pop);
        }
        pairing.extra = by_start.into_values().flatten().collect();
        pairing.extra.sort_unstable();
        pairing
    }
}

/// Counts the tokens that differ between two lines of one shape.
fn differing_tokens(a: &[u8], b: &[u8]) -> usize {
    if a == b { 0 } else { tokens(a).zip(tokens(b)).filter(|(a, b)| a != b).count() }
}
