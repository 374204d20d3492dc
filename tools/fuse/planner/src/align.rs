//! Aligns the instructions of two blocks: decides which to emit once for both sides, and which to keep apart.
//!
//! Emitting two like instructions once saves their bytes, but is not free. Where their operands differ, the fused code
//! must choose between the two. Where one side has an instruction that the other must not run, the sides must part
//! behind a guard and meet again. A guard costs the same however long the stretch behind it is, so a few long
//! stretches are better than many short ones, and matching every instruction that can be matched would often make the
//! code larger.
//!
//! This is the problem of aligning two sequences with a fixed price for opening a gap, and we solve it as Needleman,
//! Wunsch and Gotoh do, by dynamic programming with scores in bytes. A cell of the table stands for the first `i`
//! instructions of one block and the first `j` of the other, and has a best score for each of two states. In the
//! *shared* state both sides run the same code: a step takes a pair of like instructions, or passes one instruction
//! that is harmless to the other side. In the *apart* state each side runs its own code, and a step takes any one
//! instruction. Walking back from the last cell gives the steps.
//!
//! Whether two operands need a choice depends on whether they are paired themselves, which is not known until all
//! blocks are aligned. So the scores here are guesses, and `estimate` sums the saving again for the finished plan.

use crate::arch::{GUARD, JOIN, JUMP, SELECT};
use crate::code::{Code, Freedom, Id, Label, Operand, Value};
use crate::fork::Fork;
use crate::plan::{Ending, Match, Step};

/// Two blocks that would need a larger table are left apart.
const MAX_CELLS: usize = 1 << 18;
/// To guess whether two values will be paired, we compare this many levels of their operands.
const OPERAND_DEPTH: u32 = 2;
/// We assume that one choice serves at most this many instructions.
const MAX_USERS_OF_A_CHOICE: u32 = 3;
/// The score of a state that cannot be reached. Adding to it does not overflow.
const UNREACHABLE: i32 = i32::MIN / 2;

/// A match, with a guess at the bytes that it saves.
#[derive(Clone, Copy)]
pub struct ScoredMatch {
    pub matched: Match,
    pub score: i32,
}

/// How the sides come to a pair of blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// They come together, on at least one edge.
    Shared,
    /// Each comes on edges of its own.
    Apart,
    /// They come from the fork's branch, which can either stay or be removed.
    Either,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Shared,
    Apart,
}

/// A place in the table: how many instructions of each side have been taken, and in which state that leaves the sides.
#[derive(Clone, Copy)]
struct Position {
    taken: [usize; 2],
    state: State,
}

/// The best way to a position.
#[derive(Clone, Copy)]
struct Best {
    score: i32,
    previous: Position,
}

struct Table {
    width: usize,
    /// The cells row by row, each with an entry for each [`State`].
    cells: Vec<[Best; 2]>,
}

impl Position {
    fn shared(taken: [usize; 2]) -> Self {
        Self { taken, state: State::Shared }
    }

    fn apart(taken: [usize; 2]) -> Self {
        Self { taken, state: State::Apart }
    }
}

impl Table {
    fn new([left_length, right_length]: [usize; 2], start: Start) -> Self {
        let width = right_length + 1;
        let unreached = Best { score: UNREACHABLE, previous: Position::shared([0, 0]) };
        let mut table = Self { width, cells: vec![[unreached; 2]; (left_length + 1) * width] };
        let (shared, apart) = match start {
            Start::Shared => (0, UNREACHABLE),
            Start::Apart => (UNREACHABLE, 0),
            Start::Either => (0, -JUMP),
        };
        table.best_mut(Position::shared([0, 0])).score = shared;
        table.best_mut(Position::apart([0, 0])).score = apart;
        table
    }

    fn best(&self, Position { taken: [i, j], state }: Position) -> Best {
        self.cells[i * self.width + j][state as usize]
    }

    fn best_mut(&mut self, Position { taken: [i, j], state }: Position) -> &mut Best {
        &mut self.cells[i * self.width + j][state as usize]
    }

    /// Takes the step if it is the best way to `to` so far. Of equally good ways, the first is kept.
    fn offer(&mut self, from: Position, to: Position, gain: i32) {
        let score = self.best(from).score + gain;
        let best = self.best_mut(to);
        if score > best.score {
            *best = Best { score, previous: from };
        }
    }
}

#[derive(Clone, Copy)]
pub struct Aligner<'a> {
    pub code: &'a Code,
    pub fork: Fork,
}

impl Aligner<'_> {
    /// Aligns two blocks. `terminators` is the match of their terminators, if those can be shared.
    pub fn align(self, blocks: [Label; 2], start: Start, terminators: Option<ScoredMatch>) -> (Vec<Step>, Ending) {
        let bodies = blocks.map(|label| self.code.blocks[label].body.as_slice());
        let lengths = bodies.map(<[Id]>::len);
        if (lengths[0] + 1) * (lengths[1] + 1) > MAX_CELLS {
            return (Vec::new(), Ending::Apart(bodies.map(<[Id]>::to_vec)));
        }
        let table = self.fill_table(bodies, start);
        let shared = table.best(Position::shared(lengths)).score;
        let apart = table.best(Position::apart(lengths)).score;
        let score_of_ending_apart = apart.max(shared - GUARD);

        if let Some(terminators) = terminators
            && shared.max(apart - JUMP) + terminators.score > score_of_ending_apart
        {
            let state = if apart - JUMP > shared { State::Apart } else { State::Shared };
            let steps = self.walk_back(&table, bodies, Position { taken: lengths, state });
            return (steps, Ending::Shared(terminators.matched));
        }
        let state = if apart == score_of_ending_apart { State::Apart } else { State::Shared };
        let mut steps = self.walk_back(&table, bodies, Position { taken: lengths, state });
        // The sides do not meet again, so a last stretch apart belongs to the ending.
        let own = match steps.pop_if(|last| matches!(last, Step::Apart { .. })) {
            Some(Step::Apart { own, .. }) => own,
            _ => Default::default(),
        };
        (steps, Ending::Apart(own))
    }

    fn fill_table(self, [left, right]: [&[Id]; 2], start: Start) -> Table {
        let mut table = Table::new([left.len(), right.len()], start);
        for i in 0..=left.len() {
            for j in 0..=right.len() {
                if i > 0
                    && j > 0
                    && let Some(ScoredMatch { score, .. }) = self.try_match([left[i - 1], right[j - 1]])
                {
                    table.offer(Position::shared([i - 1, j - 1]), Position::shared([i, j]), score);
                    table.offer(Position::apart([i - 1, j - 1]), Position::shared([i, j]), score);
                }
                if i > 0 {
                    self.offer_unmatched(&mut table, left[i - 1], [i - 1, j], [i, j]);
                }
                if j > 0 {
                    self.offer_unmatched(&mut table, right[j - 1], [i, j - 1], [i, j]);
                }
            }
        }
        table
    }

    /// Offers the ways to take one side's instruction without a match.
    fn offer_unmatched(self, table: &mut Table, instruction: Id, from: [usize; 2], to: [usize; 2]) {
        table.offer(Position::apart(from), Position::apart(to), 0);
        table.offer(Position::shared(from), Position::apart(to), -GUARD - JUMP);
        if self.code.values[instruction].freedom != Freedom::Pinned {
            table.offer(Position::shared(from), Position::shared(to), 0);
        }
    }

    /// Returns the steps of the best way to `position`, from the start of the blocks.
    fn walk_back(self, table: &Table, bodies: [&[Id]; 2], mut position: Position) -> Vec<Step> {
        let mut steps = Vec::new();
        loop {
            if position.state == State::Apart && !matches!(steps.last(), Some(Step::Apart { .. })) {
                steps.push(Step::Apart { own: Default::default(), choices: Vec::new() });
            }
            if position.taken == [0, 0] {
                break;
            }
            let previous = table.best(position).previous;
            let instructions = [0, 1].map(|side| {
                let index = previous.taken[side];
                (index < position.taken[side]).then(|| bodies[side][index])
            });
            if position.state == State::Apart
                && let Some(Step::Apart { own, .. }) = steps.last_mut()
            {
                own[0].extend(instructions[0]);
                own[1].extend(instructions[1]);
            } else if let [Some(left), Some(right)] = instructions {
                let scored = self.try_match([left, right]).expect("only a match takes an instruction of each side");
                steps.push(Step::Shared(scored.matched));
            } else if let Some(only) = instructions[0].or(instructions[1]) {
                steps.push(Step::Harmless(only));
            }
            position = previous;
        }
        steps.reverse();
        for step in &mut steps {
            if let Step::Apart { own: [left, right], .. } = step {
                left.reverse();
                right.reverse();
            }
        }
        steps
    }

    /// Matches two instructions, in the better order of their operands. Returns `None` if they are not alike.
    pub fn try_match(self, values: [Id; 2]) -> Option<ScoredMatch> {
        if !self.code.alike(values) {
            return None;
        }
        let straight = self.scored(Match { values, swapped: false });
        if self.code.values[values[0]].commutes {
            let swapped = self.scored(Match { values, swapped: true });
            if swapped.score > straight.score {
                return Some(swapped);
            }
        }
        Some(straight)
    }

    fn scored(self, matched: Match) -> ScoredMatch {
        let user = &self.code.values[matched.values[0]];
        let operand_scores = matched.operands(self.code).map(|operands| self.operand_score(user, operands));
        ScoredMatch { matched, score: user.bytes + operand_scores.sum::<i32>() }
    }

    /// Guesses the bytes that are saved on one operand of a matched instruction. A choice makes this negative.
    fn operand_score(self, user: &Value, [left, right]: [Operand; 2]) -> i32 {
        let values = [left.value, right.value];
        if self.look_paired(values, OPERAND_DEPTH) {
            return left.bytes.min(right.bytes);
        }
        let choosing = if self.are_computed_by_their_sides(values) { JOIN } else { SELECT - JOIN };
        let choice = self.code.load_bytes(values) + choosing;
        // One choice may serve several users, which then share its cost.
        let uses = self.code.values[left.value].uses.min(self.code.values[right.value].uses);
        let users = uses.clamp(1, MAX_USERS_OF_A_CHOICE) as i32;
        left.bytes + right.bytes - user.register_operand_bytes - choice / users
    }

    fn are_computed_by_their_sides(self, [left, right]: [Id; 2]) -> bool {
        self.fork.holds(self.code, 0, left) && self.fork.holds(self.code, 1, right)
    }

    /// Guesses whether two values will be one in the fused code, so that their user needs no choice.
    fn look_paired(self, values: [Id; 2], depth: u32) -> bool {
        if values[0] == values[1] {
            return true;
        }
        if !self.are_computed_by_their_sides(values) {
            return false;
        }
        // Two values that are in registers anyway can always share one.
        if self.code.load_bytes(values) == 0 {
            return true;
        }
        if !self.code.alike(values) {
            return false;
        }
        let mut operands = Match { values, swapped: false }.operand_values(self.code);
        depth == 0 || operands.all(|operands| self.look_paired(operands, depth - 1))
    }
}
