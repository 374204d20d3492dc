//! What to emit for a fork, given which of its blocks are paired, and a guess at what that saves.
//!
//! Every value of a side lives in a variable. One side runs at a time, so a value of each may share one: such
//! *partners* need no choice where shared code uses them. Instructions that are emitted once are partners, and so are
//! any other two that shared code would first have to choose between.

use crate::align::{Aligner, Start};
pub use crate::align::{Ending, Match, Step};
use crate::arch::{GUARD, JOIN, JUMP, KEPT_CONDITION, KEPT_FLAG, PAIR_SLACK, SELECT, TEST_SLACK};
use crate::code::{Code, Id, Label, Operand};
use crate::fork::Fork;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub blocks: [Label; 2],
    pub steps: Vec<Step>,
    pub ending: Ending,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub fork: Fork,
    pub pairs: Vec<Pair>,
    /// Both ways, for blocks and for values.
    pub twins: BTreeMap<Label, Label>,
    pub partners: BTreeMap<Id, Id>,
    /// Between values from before the fork. They are made once, on the way in.
    pub choices: Vec<[Id; 2]>,
    /// In bytes.
    pub saving: i32,
}

/// Both sides' edges, taken as one.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: [Label; 2],
    pub to: [Label; 2],
}

impl Pair {
    pub fn matches(&self) -> impl Iterator<Item = Match> {
        let shared = self.steps.iter().filter_map(|step| if let Step::Shared(one) = step { Some(*one) } else { None });
        shared.chain(if let Ending::Shared(one) = self.ending { Some(one) } else { None })
    }

    /// Whether the sides part before any shared code.
    pub fn starts_apart(&self) -> bool {
        self.steps.first().map_or(matches!(self.ending, Ending::Apart(_)), |step| matches!(step, Step::Apart { .. }))
    }

    /// Those of a shared terminator.
    fn edges(&self, code: &Code) -> Vec<Edge> {
        let mut all = if matches!(self.ending, Ending::Shared(_)) { successors(code, self.blocks) } else { Vec::new() };
        all.sort_unstable();
        all.dedup();
        all.into_iter().map(|to| Edge { from: self.blocks, to }).collect()
    }
}

pub fn successors(code: &Code, blocks: [Label; 2]) -> Vec<[Label; 2]> {
    let [left, right] = blocks.map(|label| &code.blocks[label].successors);
    left.iter().zip(right).map(|(&a, &b)| [a, b]).collect()
}

impl Plan {
    pub(crate) fn new(code: &Code, fork: Fork, paired: &[[Label; 2]]) -> Self {
        let twins = paired.iter().flat_map(|&[a, b]| [(a, b), (b, a)]).collect();
        let (pairs, partners, choices) = Default::default();
        let mut plan = Self { fork, pairs, twins, partners, choices, saving: 0 };
        let aligner = Aligner { code, fork };
        let ends: Vec<_> = paired.iter().map(|&blocks| plan.try_ending(aligner, blocks)).collect();
        let shared_ends = paired.iter().zip(&ends).filter(|(_, end)| end.is_some_and(|end| end.1 > 0));
        let reached: BTreeSet<_> = shared_ends.flat_map(|(&blocks, _)| successors(code, blocks)).collect();
        for (&blocks, end) in paired.iter().zip(ends) {
            let start = if reached.contains(&blocks) || code.blocks[blocks[0]].pad.is_some() {
                Start::Shared
            } else if blocks == fork.entries && fork.branch.is_some() {
                Start::Either
            } else {
                Start::Apart
            };
            let (steps, ending) = aligner.align(blocks, start, end);
            plan.pairs.push(Pair { blocks, steps, ending });
        }
        plan.find_partners(code);
        plan.settle(code);
        plan
    }

    /// Whether both sides go on in the same code.
    pub fn joins(&self, [left, right]: [Label; 2]) -> bool {
        left == right || self.twins.get(&left) == Some(&right)
    }

    /// The edge that takes the branch's place, if the branch goes.
    pub fn shared_entry(&self) -> Option<Edge> {
        let first = self.pairs.iter().find(|pair| pair.blocks == self.fork.entries && !pair.starts_apart())?;
        Some(Edge { from: [self.fork.branch?; 2], to: first.blocks })
    }

    pub fn is_one(&self, [left, right]: [Id; 2]) -> bool {
        left == right || self.partners.get(&left) == Some(&right)
    }

    /// For an edge that joins: each phi that it sets, and each side's value for it.
    pub fn moves(&self, code: &Code, Edge { from, to }: Edge) -> Vec<(Id, [Id; 2])> {
        let [left, right] = to.map(|label| &code.blocks[label].phis);
        if to[0] == to[1] {
            return left.iter().map(|phi| (phi.value, from.map(|from| phi.from(from)))).collect();
        }
        let mut all = Vec::new();
        for (side, own, others) in [(0, left, right), (1, right, left)] {
            for phi in own {
                let partner = self.partners.get(&phi.value);
                let twin = others.iter().find(|other| Some(&other.value) == partner);
                let mut values = [phi.from(from[side]); 2];
                // A partner that is no phi here must keep what it holds.
                if let Some(&partner) = partner {
                    values[1 - side] = twin.map_or(partner, |twin| twin.from(from[1 - side]));
                }
                all.extend((side == 0 || twin.is_none()).then_some((phi.value, values)));
            }
        }
        all
    }

    fn try_ending(&self, aligner: Aligner, blocks: [Label; 2]) -> Option<(Match, i32)> {
        let code = aligner.code;
        let (one, score) = aligner.try_match(blocks.map(|label| code.blocks[label].end))?;
        let next = successors(code, blocks);
        let parting = next.iter().filter(|&&to| !self.joins(to)).collect::<BTreeSet<_>>().len() as i32;
        // Nothing can stand between a call and its landing pad.
        let can_unwind = !code.blocks[blocks[0]].unwinds || self.joins(next[1]);
        // A pair that follows would otherwise have to be entered twice.
        let onward = if next.iter().any(|&to| to[0] != to[1] && self.joins(to)) { JUMP } else { 0 };
        (can_unwind && (next.len() != 1 || parting == 0)).then_some((one, score + onward - parting * GUARD))
    }

    fn joined_moves(&self, code: &Code, edges: impl IntoIterator<Item = Edge>) -> Vec<[Id; 2]> {
        let joined = edges.into_iter().filter(|edge| self.joins(edge.to));
        joined.flat_map(|edge| self.moves(code, edge)).map(|(_, values)| values).collect()
    }

    fn find_partners(&mut self, code: &Code) {
        let pads = self.pairs.iter().filter_map(|pair| {
            let [a, b] = pair.blocks.map(|label| code.blocks[label].pad);
            Some([a?, b?])
        });
        let matched = self.pairs.iter().flat_map(Pair::matches).map(|one| one.values);
        self.partners = matched.chain(pads).flat_map(|[a, b]| [(a, b), (b, a)]).collect();
        // What both sides run would overwrite its partner.
        let steps = self.pairs.iter().flat_map(|pair| &pair.steps);
        let harmless: BTreeSet<_> =
            steps.filter_map(|step| if let Step::Harmless(id) = step { Some(*id) } else { None }).collect();
        let operands = self.pairs.iter().flat_map(Pair::matches).flat_map(|one| one.operands(code));
        let mut wanted: Vec<_> = operands.map(|both| both.map(|one| one.value)).collect();
        loop {
            wanted.extend(self.joined_moves(code, self.pairs.iter().flat_map(|pair| pair.edges(code))));
            let before = self.partners.len();
            for [a, b] in wanted.drain(..) {
                let is_free = |side, id| {
                    self.fork.holds(code, side, id) && !self.partners.contains_key(&id) && !harmless.contains(&id)
                };
                if is_free(0, a) && is_free(1, b) && code.values[a].held == code.values[b].held {
                    self.partners.extend([(a, b), (b, a)]);
                }
            }
            if self.partners.len() == before {
                return;
            }
        }
    }

    /// Decides where each choice is made, and sums the saving.
    fn settle(&mut self, code: &Code) {
        let load = |values: [Id; 2]| values.iter().map(|&id| code.values[id].load_bytes).sum::<i32>();
        let matched: BTreeSet<_> = self.pairs.iter().flat_map(Pair::matches).map(|one| one.values).collect();
        let entry = self.shared_entry();
        let edges: Vec<_> = self.pairs.iter().flat_map(|pair| pair.edges(code)).chain(entry).collect();
        let needs: Vec<_> = self.pairs.iter().map(|pair| self.needs(code, pair)).collect();

        let is_early = |values: &[Id; 2]| (0..2).all(|side| !self.fork.holds(code, side, values[side]));
        let mut users = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, needs) in needs.iter().enumerate() {
            needs
                .iter()
                .filter(|need| is_early(&need.1))
                .for_each(|need| _ = users.entry(need.1).or_default().insert(index));
        }
        // Two variables that become one free a register. A constant would take one for longer than it must.
        let is_worth = |values: [Id; 2], users: usize| users > 1 || load(values) == 0;
        self.choices =
            users.iter().filter(|(values, users)| is_worth(**values, users.len())).map(|one| *one.0).collect();
        let first_moves = self.joined_moves(code, entry).into_iter().filter(|&values| !self.is_one(values));
        let on_entry = if entry.is_some() { SELECT - JOIN } else { JOIN };
        let mut saving = if entry.is_some() { JUMP } else { 0 };
        saving -= self.choices.iter().copied().chain(first_moves).map(|values| load(values) + on_entry).sum::<i32>();
        let joined =
            self.partners.iter().filter(|(a, b)| self.fork.holds(code, 0, **a) && !matched.contains(&[**a, **b]));
        saving -= joined.map(|(&a, &b)| load([a, b]) + 1).sum::<i32>();

        let (mut tests, mut pairs) = (0, std::mem::take(&mut self.pairs));
        for (pair, needs) in pairs.iter_mut().zip(needs) {
            let is_reached = edges.iter().any(|edge| edge.to == pair.blocks);
            let mut made: BTreeSet<_> = self.choices.iter().copied().collect();
            for (position, values) in needs.into_iter().filter(|need| made.insert(need.1)) {
                let defines = |step: &Step| match step {
                    Step::Shared(one) => one.values.iter().any(|id| values.contains(id)),
                    Step::Harmless(id) => values.contains(id),
                    Step::Apart { .. } => true,
                };
                let (earlier, end) = (pair.steps.len().min(position), pair.blocks.map(|label| code.blocks[label].end));
                let last = pair.steps[..earlier].iter_mut().rfind(|step| defines(step));
                match last.filter(|_| !values.iter().any(|id| end.contains(id))) {
                    Some(Step::Apart { choices, .. }) => {
                        choices.push(values);
                        saving -= load(values) + JOIN;
                    }
                    _ => (saving, tests) = (saving - load(values) - SELECT, tests + 1),
                }
            }
            let (gain, guards) = self.gain(code, pair, is_reached);
            (saving, tests) = (saving + gain - guards * GUARD, tests + guards);
        }
        self.pairs = pairs;
        let kept = if self.fork.branch.is_some() { KEPT_CONDITION } else { KEPT_FLAG };
        self.saving =
            saving - if tests > 0 { kept } else { 0 } - tests * TEST_SLACK - self.pairs.len() as i32 * PAIR_SLACK;
    }

    /// The choices that a pair's shared code uses, each after the position of its step.
    fn needs(&self, code: &Code, pair: &Pair) -> Vec<(usize, [Id; 2])> {
        let mut all = Vec::new();
        let mut add =
            |position, one: Match| all.extend(one.operands(code).map(|both| (position, both.map(|one| one.value))));
        for (position, step) in pair.steps.iter().enumerate() {
            if let Step::Shared(one) = step {
                add(position, *one);
            }
        }
        if let Ending::Shared(one) = pair.ending {
            add(pair.steps.len(), one);
        }
        all.extend(self.joined_moves(code, pair.edges(code)).into_iter().map(|values| (pair.steps.len(), values)));
        all.retain(|need| !self.is_one(need.1));
        all
    }

    /// What a pair saves before its choices and guards, and how many guards it has.
    fn gain(&self, code: &Code, pair: &Pair, is_reached: bool) -> (i32, i32) {
        let is_same = |both: [Operand; 2]| self.is_one(both.map(|one| one.value));
        let of_match = |one: Match| {
            let user = &code.values[one.values[0]];
            let of_operand = |both @ [a, b]: [Operand; 2]| match is_same(both) {
                true => a.bytes.min(b.bytes),
                false => a.bytes + b.bytes - user.register_operand_bytes,
            };
            user.bytes + one.operands(code).map(of_operand).sum::<i32>()
        };
        let mut gain: i32 = pair.matches().map(of_match).sum();
        let edges = pair.edges(code);
        // The back end itself merges the like ends of blocks that go to one place.
        if matches!(pair.ending, Ending::Shared(_))
            && edges.len() <= 1
            && edges.iter().all(|edge| edge.to[0] == edge.to[1])
        {
            let tail =
                pair.steps.iter().rev().map_while(|step| if let Step::Shared(one) = step { Some(*one) } else { None });
            for one in tail {
                if !one.operands(code).all(is_same) {
                    gain -= code.values[one.values[0]].bytes;
                    break;
                }
                gain -= of_match(one);
            }
        }
        let mut guards = edges.iter().filter(|edge| !self.joins(edge.to)).count() as i32;
        let is_first = pair.blocks == self.fork.entries && self.fork.branch.is_some();
        gain -= if is_reached || is_first { 0 } else { JUMP };
        for (position, step) in pair.steps.iter().enumerate() {
            if let (Step::Apart { own, .. }, true) = (step, position > 0 || is_reached) {
                guards += 1;
                gain -= if own.iter().any(Vec::is_empty) { 0 } else { JUMP };
            }
        }
        guards += i32::from(matches!(pair.ending, Ending::Apart(_)) && (is_reached || !pair.steps.is_empty()));
        (gain, guards)
    }
}
