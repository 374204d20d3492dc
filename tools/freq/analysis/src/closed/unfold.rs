//! Goes through a kernel once with terms for values, and notes in which scopes each block runs.
//!
//! A loop whose variables step evenly and whose tests are linear is gone through once, for any iteration. Any other,
//! such as one that halves a stride, is unrolled until no thread is left in it.

use super::scopes::{ALL_THREADS, BLOCK_INDEX, FIRST_SYMBOL, Scope, Scopes};
use super::terms::{FALSE, Form, TRUE, Term, mention};
use super::trips::is_countable;
use crate::lattice::{GiveUp, Result, check_time};
use crate::nest::Step;
use crate::{Flow, Launch};
use cere_dumps_format::kernel::{BlockId, Operation, Register, Relation, Sign, Source, Type, ValueId};
use std::collections::{BTreeMap, HashMap};

/// These keep the stack and the memory small.
const MAX_HEIGHT: usize = 600;
const MAX_TERMS: usize = 1 << 20;
const TOO_LONG: GiveUp = GiveUp::Beyond("a long loop whose variables do not step evenly, or whose test is not linear");

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit {
    pub block: BlockId,
    pub scope: Scope,
    /// When it goes to each successor.
    pub ways: Vec<Term>,
}

#[derive(Clone, Copy)]
struct Edge {
    from: BlockId,
    to: BlockId,
    /// When it is taken, given that the steps around it were begun.
    taken: Term,
}

struct Unfolder<'a> {
    flow: &'a Flow<'a>,
    launch: &'a Launch,
    scopes: &'a mut Scopes,
    values: Vec<Term>,
    visits: BTreeMap<Visit, u64>,
}

/// Each visit, and how many times it is made. An argument that `launch` lacks is the next symbol.
pub fn visits(flow: &Flow, launch: &Launch, scopes: &mut Scopes) -> Result<BTreeMap<Visit, u64>> {
    let values = flow.kernel.values.iter().map(|value| scopes.terms.add(value.held, Form::Undefined)).collect();
    let mut unfolder = Unfolder { flow, launch, scopes, values, visits: BTreeMap::new() };
    unfolder.steps(&flow.steps, Some(ALL_THREADS))?;
    Ok(unfolder.visits)
}

impl Unfolder<'_> {
    /// Returns the edges that leave `steps` or go back to the first. With no scope a loop is only being examined.
    fn steps(&mut self, steps: &[Step], scope: Option<Scope>) -> Result<Vec<Edge>> {
        let (mut edges, mut reached) = (Vec::<Edge>::new(), HashMap::from([(steps[0].head, TRUE)]));
        for (index, step) in steps.iter().enumerate() {
            check_time(self.scopes.deadline)?;
            let mut when = TRUE;
            if index > 0 {
                let entries: Vec<_> = edges.extract_if(.., |edge| edge.to == step.head).collect();
                if entries.is_empty() {
                    continue;
                }
                let given = reached[&step.dominator];
                when = if step.follows_dominator { given } else { self.any(&entries) };
                self.enter(&entries, given);
                reached.insert(step.head, when);
            }
            let scope = scope.map(|scope| self.scopes.narrowed(scope, when));
            let leaving = match scope {
                _ if step.body.is_empty() => self.block(step.head, scope)?,
                None => self.skip_loop(step),
                Some(scope) => match self.counted_loop(step, scope)? {
                    Some(exits) => exits,
                    None => self.unrolled_loop(step, scope)?,
                },
            };
            for edge in leaving.into_iter().filter(|edge| edge.taken != FALSE) {
                edges.push(Edge { taken: self.scopes.terms.and(when, edge.taken), ..edge });
            }
        }
        Ok(edges)
    }

    fn any(&mut self, edges: &[Edge]) -> Term {
        edges.iter().rfold(FALSE, |later, edge| self.scopes.terms.or(edge.taken, later))
    }

    /// Sets the phis of the block that `edges` go to, knowing that `given` holds and that one of them is taken.
    fn enter(&mut self, edges: &[Edge], given: Term) {
        let (flow, terms) = (self.flow, &mut self.scopes.terms);
        let Some((last, others)) = edges.split_last() else { return };
        let mut chosen: Vec<_> =
            flow.inputs(last.from, last.to).iter().map(|&(phi, input)| (phi, self.values[input])).collect();
        for edge in others.iter().rev().take(if chosen.is_empty() { 0 } else { others.len() }) {
            let taken = if given == TRUE { edge.taken } else { terms.replace(edge.taken, given, TRUE) };
            for ((_, value), &(_, input)) in chosen.iter_mut().zip(flow.inputs(edge.from, edge.to)) {
                *value = terms.apply(Operation::Select, terms.held(*value), &[taken, self.values[input], *value]);
            }
        }
        chosen.into_iter().for_each(|(phi, value)| self.values[phi] = value);
    }

    fn compute(&mut self, id: ValueId) -> Term {
        let (value, shape) = (&self.flow.kernel.values[id], self.launch.shape);
        let index = |variable, size| if size == 1 { Form::Constant(0) } else { Form::Variable(variable) };
        let form = match value.source {
            Source::Apply(operation, ref operands) => {
                let operands: Vec<_> = operands.iter().map(|&operand| self.values[operand]).collect();
                return self.scopes.terms.apply(operation, value.held, &operands);
            }
            Source::Constant(bits) => Form::Constant(bits),
            Source::Parameter(parameter) => self.launch.arguments[parameter].map(Form::Constant).unwrap_or_else(|| {
                let earlier = self.flow.parameters().into_iter().take_while(|&other| other < parameter);
                Form::Variable(FIRST_SYMBOL + earlier.filter(|&other| self.launch.arguments[other].is_none()).count())
            }),
            Source::Register(Register::ThreadIdx, axis) => index(axis, shape.block()[axis]),
            Source::Register(Register::BlockIdx, axis) => index(BLOCK_INDEX + axis, shape.grid()[axis]),
            Source::Register(Register::BlockDim, axis) => Form::Constant(shape.block()[axis].into()),
            Source::Register(Register::GridDim, axis) => Form::Constant(shape.grid()[axis].into()),
            Source::Undefined => Form::Undefined,
            Source::Data(_) | Source::Phi(_) => unreachable!("static branches need no data, and edges set phis"),
        };
        self.scopes.terms.add(value.held, form)
    }

    fn block(&mut self, block: BlockId, scope: Option<Scope>) -> Result<Vec<Edge>> {
        for &id in &self.flow.computed[block] {
            self.values[id] = self.compute(id);
        }
        let (end, terms) = (&self.flow.ends[block], &mut self.scopes.terms);
        let (mut ways, mut rest) = (BTreeMap::new(), TRUE);
        for (on, &(label, to)) in end.cases.iter().filter_map(|case| Some((self.values[end.on?], case))) {
            let label = terms.constant(terms.held(on), label);
            let equals = Operation::Compare(Sign::Signed, Relation::of("="));
            let hit = if label == TRUE { on } else { terms.apply(equals, Type::BOOL, &[on, label]) };
            let (missed, way) = (terms.not(hit), ways.entry(to).or_insert(FALSE));
            (*way, rest) = (terms.or(*way, hit), terms.and(rest, missed));
        }
        if let Some(way) = end.default.map(|to| ways.entry(to).or_insert(FALSE)) {
            *way = terms.or(*way, rest);
        }
        if terms.height > MAX_HEIGHT || terms.len() > MAX_TERMS {
            return Err(TOO_LONG);
        }
        if let Some(scope) = scope {
            *self.visits.entry(Visit { block, scope, ways: ways.values().copied().collect() }).or_default() += 1;
        }
        Ok(ways.into_iter().map(|(to, taken)| Edge { from: block, to, taken }).collect())
    }

    /// The values that a loop sets: those that it carries from one iteration to the next, and all of them.
    fn values_of(&self, step: &Step) -> (Vec<ValueId>, Vec<ValueId>) {
        let (flow, blocks) = (self.flow, step.blocks());
        let edges = blocks.iter().flat_map(|&from| flow.ends[from].successors().into_iter().map(move |to| (from, to)));
        let phis = edges
            .filter(|(_, to)| blocks.contains(to))
            .flat_map(|(from, to)| flow.inputs(from, to))
            .map(|input| input.0);
        let mut all: Vec<_> = phis.collect();
        all.sort_unstable();
        all.dedup();
        let carried = all.iter().copied().filter(|&phi| flow.kernel.values[phi].block == step.head).collect();
        all.extend(blocks.iter().flat_map(|&block| &flow.computed[block]));
        (carried, all)
    }

    fn hide(&mut self, ids: &[ValueId]) {
        for &id in ids {
            self.values[id] = self.scopes.terms.add(self.flow.kernel.values[id].held, Form::Carried(id));
        }
    }

    /// For a loop inside one that is being examined: nothing is known of its values, or of which exit it takes.
    fn skip_loop(&mut self, step: &Step) -> Vec<Edge> {
        let (blocks, mut exits) = (step.blocks(), Vec::new());
        self.hide(&self.values_of(step).1);
        for &from in &blocks {
            for to in self.flow.ends[from].successors().into_iter().filter(|to| !blocks.contains(to)) {
                let unknown = self.values.len() + from * self.flow.ends.len() + to;
                exits.push(Edge { from, to, taken: self.scopes.terms.add(Type::BOOL, Form::Carried(unknown)) });
            }
        }
        certain_if_alone(exits)
    }

    /// What `next` adds to `own`, if that is the same in every iteration.
    fn increment(&mut self, next: Term, own: Term) -> Option<Term> {
        use Operation::*;
        let held @ Type::Int(bits) = self.scopes.terms.held(own) else { return None };
        if next == own {
            return Some(self.scopes.terms.constant(held, 0));
        }
        check_time(self.scopes.deadline).ok()?;
        let Form::Apply(operation, operands) = self.scopes.terms.form(next).clone() else { return None };
        let is_fixed = |unfolder: &Self, term| !unfolder.scopes.terms.mentions(term, mention::CARRIED);
        match (operation, &operands[..]) {
            (Resize(_), &[inner]) if self.scopes.terms.held(inner).bits() >= bits => self.increment(inner, own),
            (Add | Sub, &[rest, added]) | (Add, &[added, rest]) if is_fixed(self, added) => {
                let operands =
                    [self.increment(rest, own)?, self.scopes.terms.apply(Resize(Sign::Unsigned), held, &[added])];
                Some(self.scopes.terms.apply(operation, held, &operands))
            }
            (Select, &[condition, one, other]) => {
                let operands = [condition, self.increment(one, own)?, self.increment(other, own)?];
                Some(self.scopes.terms.apply(Select, held, &operands)).filter(|&step| is_fixed(self, step))
            }
            _ => None,
        }
    }

    /// Goes through a loop's body, and returns the edges that go back and those that leave.
    fn iteration(&mut self, step: &Step, scope: Option<Scope>) -> Result<(Vec<Edge>, Vec<Edge>)> {
        Ok(self.steps(&step.body, scope)?.into_iter().partition(|edge| edge.to == step.head))
    }

    fn counted_loop(&mut self, step: &Step, scope: Scope) -> Result<Option<Vec<Edge>>> {
        let (depth, (carried, all)) = (self.scopes.depth(scope), self.values_of(step));
        let current = |unfolder: &Self| carried.iter().map(|&phi| unfolder.values[phi]).collect::<Vec<_>>();
        let set =
            |unfolder: &mut Self, to: &[Term]| carried.iter().zip(to).for_each(|(&phi, &to)| unfolder.values[phi] = to);
        let starts = current(self);
        self.hide(&carried);
        let (hidden, (back, _)) = (current(self), self.iteration(step, None)?);
        self.enter(&back, TRUE);
        let inductions = current(self).into_iter().zip(hidden).zip(&starts).map(|((next, own), &start)| {
            let increment = self.increment(next, own)?;
            Some(self.scopes.terms.induction(start, increment, depth))
        });
        let inductions: Option<Vec<_>> = inductions.collect();
        let mut condition = None;
        if let Some(inductions) = inductions.as_ref().filter(|_| depth < mention::MAX_DEPTH) {
            set(self, inductions);
            let (back, _) = self.iteration(step, None)?;
            condition = Some(self.any(&back));
        }
        let terms = &self.scopes.terms;
        let Some(condition) =
            condition.filter(|&one| !terms.mentions(one, mention::CARRIED) && is_countable(terms, depth, one))
        else {
            set(self, &starts);
            return Ok(None);
        };

        let inside = self.scopes.iterations(scope, condition);
        let (_, mut exits) = self.iteration(step, Some(inside))?;
        let terms = &mut self.scopes.terms;
        let [iteration, last] =
            [Form::Iteration(depth), Form::Trips(depth, condition)].map(|form| terms.add(Type::Int(64), form));
        all.into_iter().for_each(|id| self.values[id] = terms.replace(self.values[id], iteration, last));
        exits.iter_mut().for_each(|exit| exit.taken = terms.replace(exit.taken, iteration, last));
        Ok(Some(certain_if_alone(exits)))
    }

    fn unrolled_loop(&mut self, step: &Step, scope: Scope) -> Result<Vec<Edge>> {
        let (mut exits, mut still_in, all) = (BTreeMap::new(), TRUE, self.values_of(step).1);
        let mut last: Vec<_> = all.iter().map(|&id| self.values[id]).collect();
        let mut is_thinner = true;
        loop {
            let inside = self.scopes.narrowed(scope, still_in);
            if still_in == FALSE || is_thinner && self.scopes.cells(inside)?.is_empty() {
                break;
            }
            let (back, leaving) = self.iteration(step, Some(inside))?;
            let terms = &mut self.scopes.terms;
            for edge in &leaving {
                let (earlier, now) =
                    (exits.entry((edge.from, edge.to)).or_insert(FALSE), terms.and(still_in, edge.taken));
                *earlier = terms.or(*earlier, now);
            }
            for (&id, last) in all.iter().zip(&mut last).filter(|_| !leaving.is_empty()) {
                *last = terms.apply(Operation::Select, terms.held(*last), &[still_in, self.values[id], *last]);
            }
            let goes_on = if leaving.is_empty() && !back.is_empty() { TRUE } else { self.any(&back) };
            (still_in, is_thinner) = (self.scopes.terms.and(still_in, goes_on), goes_on != TRUE);
            self.enter(&back, TRUE);
        }
        all.into_iter().zip(last).for_each(|(id, last)| self.values[id] = last);
        Ok(certain_if_alone(exits.into_iter().map(|((from, to), taken)| Edge { from, to, taken }).collect()))
    }
}

/// A loop with one exit takes it. One that never ends is found out when its blocks are counted.
fn certain_if_alone(mut exits: Vec<Edge>) -> Vec<Edge> {
    if let [only] = &mut exits[..] {
        only.taken = TRUE;
    }
    exits
}
