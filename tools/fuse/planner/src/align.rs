//! Aligns the instructions of two blocks.
//!
//! This is Needleman and Wunsch's alignment with Gotoh's two states, scored in bytes. In the *shared* state both sides
//! run the same code: it takes a pair of like instructions, or passes one that is harmless to the other side. In the
//! *apart* state each side runs its own. Going apart costs a guard, however long the stretch is, and a pair costs a
//! choice for each operand that differs.

use crate::arch::{GUARD, JOIN, JUMP, SELECT};
use crate::code::{Code, Freedom, Id, Label, Operand};
use crate::fork::Fork;

/// Longer blocks are left apart.
const MAX_CELLS: usize = 1 << 18;
/// How far up their operands two values are compared to guess whether they will be paired.
const DEPTH: u32 = 2;
const NEVER: i32 = i32::MIN / 2;

/// Two like instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub values: [Id; 2],
    /// The second one's first two operands change places.
    pub swapped: bool,
}

impl Match {
    pub fn operands(self, code: &Code) -> impl Iterator<Item = [Operand; 2]> {
        let [left, right] = self.values.map(|id| &code.values[id].operands);
        (0..left.len()).map(move |index| [left[index], right[index ^ usize::from(self.swapped && index < 2)]])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Shared(Match),
    /// One side's instruction, which both run or which is dropped.
    Harmless(Id),
    /// Each side runs its own, and then leaves its value of each choice where shared code finds it.
    Apart {
        own: [Vec<Id>; 2],
        choices: Vec<[Id; 2]>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Shared(Match),
    /// Each side runs these, and its own terminator.
    Apart([Vec<Id>; 2]),
}

/// How the sides come to a pair of blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Together, on some edge.
    Shared,
    Apart,
    /// From the fork's branch, which can stay or go.
    Either,
}

#[derive(Clone, Copy)]
pub struct Aligner<'a> {
    pub code: &'a Code,
    pub fork: Fork,
}

impl Aligner<'_> {
    fn are_own(self, pair: [Id; 2]) -> bool {
        (0..2).all(|side| self.fork.holds(self.code, side, pair[side]))
    }

    fn look_paired(self, pair: [Id; 2], depth: u32) -> bool {
        let [left, right] = pair.map(|id| &self.code.values[id]);
        // Two values in registers can always share one.
        let can_share = left.load_bytes + right.load_bytes == 0;
        let are_twins = || {
            let mut operands = Match { values: pair, swapped: false }.operands(self.code);
            depth == 0 || operands.all(|both| self.look_paired(both.map(|one| one.value), depth - 1))
        };
        pair[0] == pair[1] || self.are_own(pair) && (can_share || self.code.alike(pair) && are_twins())
    }

    fn score(self, one: Match) -> i32 {
        let user = &self.code.values[one.values[0]];
        let of_operand = |[a, b]: [Operand; 2]| {
            let pair = [a.value, b.value];
            if self.look_paired(pair, DEPTH) {
                return a.bytes.min(b.bytes);
            }
            let [left, right] = pair.map(|id| &self.code.values[id]);
            let choice = left.load_bytes + right.load_bytes + if self.are_own(pair) { JOIN } else { SELECT - JOIN };
            // One choice may serve several users.
            let users = left.uses.min(right.uses).clamp(1, 3) as i32;
            a.bytes + b.bytes - user.register_operand_bytes - choice / users
        };
        user.bytes + one.operands(self.code).map(of_operand).sum::<i32>()
    }

    /// The better order of operands, and its score.
    pub fn try_match(self, values: [Id; 2]) -> Option<(Match, i32)> {
        let orders = if self.code.values[values[0]].commutes { &[true, false][..] } else { &[false] };
        let orders = orders.iter().filter(|_| self.code.alike(values)).map(|&swapped| Match { values, swapped });
        orders.map(|one| (one, self.score(one))).max_by_key(|one| one.1)
    }

    /// `end` is the terminators' match, with its score.
    pub fn align(self, blocks: [Label; 2], start: Start, end: Option<(Match, i32)>) -> (Vec<Step>, Ending) {
        let [left, right] = blocks.map(|label| &self.code.blocks[label].body[..]);
        let width = right.len() + 1;
        if (left.len() + 1) * width > MAX_CELLS {
            return (Vec::new(), Ending::Apart([left.into(), right.into()]));
        }
        let is_harmless = |id: Id| self.code.values[id].freedom != Freedom::Pinned;
        const SHARED: usize = 0;
        const APART: usize = 1;
        // For each state after `i` and `j` instructions: the best score, and the cell and state that it came from.
        let mut table = vec![[(NEVER, 0, SHARED); 2]; (left.len() + 1) * width];
        [table[0][SHARED].0, table[0][APART].0] = match start {
            Start::Shared => [0, NEVER],
            Start::Apart => [NEVER, 0],
            Start::Either => [0, -JUMP],
        };
        for cell in 1..table.len() {
            let (i, j) = (cell / width, cell % width);
            let mut offer = |state: usize, from: usize, from_state: usize, gain: i32| {
                let score = table[from][from_state].0 + gain;
                if score > table[cell][state].0 {
                    table[cell][state] = (score, from, from_state);
                }
            };
            if let Some((_, gain)) = (i > 0 && j > 0).then(|| self.try_match([left[i - 1], right[j - 1]])).flatten() {
                [SHARED, APART].into_iter().for_each(|state| offer(SHARED, cell - width - 1, state, gain));
            }
            for (from, id) in [(i > 0).then(|| (cell - width, left[i - 1])), (j > 0).then(|| (cell - 1, right[j - 1]))]
                .into_iter()
                .flatten()
            {
                offer(APART, from, APART, 0);
                offer(APART, from, SHARED, -GUARD - JUMP);
                if is_harmless(id) {
                    offer(SHARED, from, SHARED, 0);
                }
            }
        }

        let mut cell = table.len() - 1;
        let [shared, apart] = table[cell].map(|one| one.0);
        let ends_apart = apart.max(shared - GUARD);
        let end = end.filter(|(_, gain)| shared.max(apart - JUMP) + gain > ends_apart).map(|(one, _)| one);
        let mut state = usize::from(if end.is_some() { apart - JUMP > shared } else { apart == ends_apart });
        let mut steps = Vec::new();
        loop {
            if state == APART && !matches!(steps.last(), Some(Step::Apart { .. })) {
                steps.push(Step::Apart { own: Default::default(), choices: Vec::new() });
            }
            if cell == 0 {
                break;
            }
            let (_, from, from_state) = table[cell][state];
            let taken =
                [(from / width < cell / width, left, from / width), (from % width < cell % width, right, from % width)];
            let taken = taken.map(|(is_taken, body, index)| is_taken.then(|| body[index]));
            match (taken, steps.last_mut().filter(|_| state == APART)) {
                (_, Some(Step::Apart { own, .. })) => own.iter_mut().zip(taken).for_each(|(own, id)| own.extend(id)),
                ([Some(a), Some(b)], _) => steps.extend(self.try_match([a, b]).map(|one| Step::Shared(one.0))),
                ([a, b], _) => steps.extend(a.or(b).map(Step::Harmless)),
            }
            (cell, state) = (from, from_state);
        }
        steps.reverse();
        for step in &mut steps {
            if let Step::Apart { own, .. } = step {
                own.iter_mut().for_each(|own| own.reverse());
            }
        }
        let ending =
            end.map(Ending::Shared).unwrap_or_else(|| match steps.pop_if(|last| matches!(last, Step::Apart { .. })) {
                Some(Step::Apart { own, .. }) => Ending::Apart(own),
                _ => Ending::Apart(Default::default()),
            });
        (steps, ending)
    }
}
