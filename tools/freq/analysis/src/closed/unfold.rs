//! Goes through a kernel once, for all threads together, and notes the scopes in which each block runs.
//!
//! Values are terms, and so is the condition under which each edge is taken. Where paths meet, a phi becomes a choice
//! between its inputs by those conditions.
//!
//! A loop is first *examined*: we go through its body with an unknown in place of each value that it carries, and
//! see what comes round. If every such value is an induction variable and the loop's tests are linear, the loop is
//! *counted*: we go through its body once, for any iteration, in a scope that has the iteration number as one more
//! variable. Any other loop, such as one that halves a stride, is *unrolled* until no thread is left in it.

use super::induction;
use super::scopes::{ALL_THREADS, Scope, Scopes};
use super::terms::{BLOCK_INDEX, FALSE, FIRST_SYMBOL, Form, MAX_LOOP_DEPTH, TRUE, Term, Terms};
use super::trips::is_countable;
use crate::flow::Flow;
use crate::lattice::{GiveUp, Result, check_time};
use crate::launch::Launch;
use crate::nest::Step;
use cere_freq_kernel::{BlockId, End, Operation, Register, Relation, Sign, Source, Type, ValueId};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Unrolling makes terms deeper with each iteration. This limit keeps the stack small.
const MAX_HEIGHT: usize = 600;
/// This limit keeps the memory small.
const MAX_TERMS: usize = 1 << 20;
const TOO_LONG: GiveUp = GiveUp::Beyond("a long loop whose variables do not step evenly, or whose test is not linear");

/// One run of a block by each point of a scope.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit {
    pub block: BlockId,
    pub scope: Scope,
    /// The condition under which the block goes to each of its successors.
    pub ways: Vec<Term>,
}

/// Each visit, and how many times it is made. An unrolled loop can make the same visit many times.
pub type Visits = BTreeMap<Visit, u64>;

#[derive(Clone, Copy)]
struct Edge {
    from: BlockId,
    to: BlockId,
    /// The condition under which the edge is taken, given that the steps around it were begun.
    taken: Term,
}

/// The edges by which an iteration of a loop ends.
struct Iteration {
    back: Vec<Edge>,
    exits: Vec<Edge>,
}

/// The values that a loop sets.
struct LoopValues {
    /// The phis of the header, which the loop carries from one iteration to the next.
    carried: Vec<ValueId>,
    all: Vec<ValueId>,
}

struct Unfolder<'a> {
    flow: &'a Flow<'a>,
    launch: &'a Launch,
    scopes: &'a mut Scopes,
    /// The term that each of the kernel's values has at the point that we have come to.
    values: Vec<Term>,
    visits: Visits,
}

/// Lists the visits of a launch. The arguments that `launch` lacks become the variables from [`FIRST_SYMBOL`] on.
pub fn visits(flow: &Flow, launch: &Launch, scopes: &mut Scopes) -> Result<Visits> {
    let values = flow.kernel.values.iter().map(|value| scopes.terms.add(value.held, Form::Undefined)).collect();
    let mut unfolder = Unfolder { flow, launch, scopes, values, visits: Visits::new() };
    unfolder.steps(&flow.steps, Some(ALL_THREADS))?;
    Ok(unfolder.visits)
}

impl Unfolder<'_> {
    fn terms(&mut self) -> &mut Terms {
        &mut self.scopes.terms
    }

    /// Goes through `steps`, and returns the edges that leave them or go back to the first. With no scope, a loop is
    /// only being examined, and no visit is noted.
    fn steps(&mut self, steps: &[Step], scope: Option<Scope>) -> Result<Vec<Edge>> {
        let mut open_edges = Vec::<Edge>::new();
        let mut conditions = HashMap::from([(steps[0].head, TRUE)]);
        for (index, step) in steps.iter().enumerate() {
            check_time(self.scopes.deadline)?;
            let mut condition = TRUE;
            if index > 0 {
                let entries: Vec<_> = open_edges.extract_if(.., |edge| edge.to == step.head).collect();
                if entries.is_empty() {
                    continue;
                }
                let dominator_condition = conditions[&step.dominator];
                condition = if step.follows_dominator { dominator_condition } else { self.any_taken(&entries) };
                self.set_phis(&entries, dominator_condition);
                conditions.insert(step.head, condition);
            }
            let step_scope = scope.map(|scope| self.scopes.narrowed(scope, condition));
            for edge in self.step(step, step_scope)? {
                if edge.taken != FALSE {
                    open_edges.push(Edge { taken: self.terms().and(condition, edge.taken), ..edge });
                }
            }
        }
        Ok(open_edges)
    }

    /// Goes through one block or loop, and returns the edges that leave it.
    fn step(&mut self, step: &Step, scope: Option<Scope>) -> Result<Vec<Edge>> {
        if !step.is_loop() {
            return self.block(step.head, scope);
        }
        let loop_values = self.values_of_loop(step);
        let mut exits = match scope {
            None => self.skip_loop(step, &loop_values),
            Some(scope) => match self.examine_loop(step, &loop_values, self.scopes.depth(scope))? {
                Some(condition) => self.counted_loop(step, &loop_values, scope, condition)?,
                None => self.unrolled_loop(step, &loop_values, scope)?,
            },
        };
        // A loop with one exit takes it. A loop that never ends is found out when its blocks are counted.
        if let [only] = &mut exits[..] {
            only.taken = TRUE;
        }
        Ok(exits)
    }

    fn any_taken(&mut self, edges: &[Edge]) -> Term {
        let mut any = FALSE;
        for edge in edges.iter().rev() {
            any = self.terms().or(edge.taken, any);
        }
        any
    }

    /// Sets the phis of the block that `edges` go to, knowing that `given` holds and that one of the edges is taken.
    fn set_phis(&mut self, edges: &[Edge], given: Term) {
        let Some((last, others)) = edges.split_last() else { return };
        let phis = self.flow.phi_inputs(last.from, last.to);
        if phis.is_empty() {
            return;
        }
        let terms = &mut self.scopes.terms;
        // All inputs are read before any phi is written.
        let mut chosen: Vec<_> = phis.iter().map(|phi_input| self.values[phi_input.input]).collect();
        for edge in others.iter().rev() {
            let taken = if given == TRUE { edge.taken } else { terms.replace(edge.taken, given, TRUE) };
            for (value, phi_input) in chosen.iter_mut().zip(self.flow.phi_inputs(edge.from, edge.to)) {
                let input = self.values[phi_input.input];
                *value = terms.apply(Operation::Select, terms.held(*value), &[taken, input, *value]);
            }
        }
        for (phi_input, value) in phis.iter().zip(chosen) {
            self.values[phi_input.phi] = value;
        }
    }

    fn compute(&mut self, id: ValueId) -> Term {
        let value = &self.flow.kernel.values[id];
        let shape = self.launch.shape;
        let index = |variable, size| if size == 1 { Form::Constant(0) } else { Form::Variable(variable) };
        let form = match value.source {
            Source::Apply(operation, ref operands) => {
                let operands = self.terms_of(operands);
                return self.terms().apply(operation, value.held, &operands);
            }
            Source::Constant(bits) => Form::Constant(bits),
            Source::Parameter(parameter) => match self.launch.arguments[parameter] {
                Some(bits) => Form::Constant(bits),
                None => {
                    let earlier = self.flow.open_parameters(self.launch).filter(|&other| other < parameter);
                    Form::Variable(FIRST_SYMBOL + earlier.count())
                }
            },
            Source::Register(Register::ThreadIdx, axis) => index(axis, shape.block()[axis]),
            Source::Register(Register::BlockIdx, axis) => index(BLOCK_INDEX + axis, shape.grid()[axis]),
            Source::Register(Register::BlockDim, axis) => Form::Constant(shape.block()[axis].into()),
            Source::Register(Register::GridDim, axis) => Form::Constant(shape.grid()[axis].into()),
            Source::Undefined => Form::Undefined,
            Source::Data(_) | Source::Phi(_) => unreachable!("static branches need no data, and edges set phis"),
        };
        self.terms().add(value.held, form)
    }

    fn block(&mut self, block: BlockId, scope: Option<Scope>) -> Result<Vec<Edge>> {
        let flow = self.flow;
        for &id in &flow.computed[block] {
            self.values[id] = self.compute(id);
        }
        let ways = self.ways(&flow.ends[block]);
        if self.terms().greatest_height() > MAX_HEIGHT || self.terms().len() > MAX_TERMS {
            return Err(TOO_LONG);
        }
        if let Some(scope) = scope {
            let visit = Visit { block, scope, ways: ways.values().copied().collect() };
            *self.visits.entry(visit).or_default() += 1;
        }
        Ok(ways.into_iter().map(|(to, taken)| Edge { from: block, to, taken }).collect())
    }

    /// Returns the condition under which a terminator goes to each of its successors.
    fn ways(&mut self, end: &End) -> BTreeMap<BlockId, Term> {
        let terms = &mut self.scopes.terms;
        let mut ways = BTreeMap::new();
        let mut no_case_matches = TRUE;
        if let Some(tested) = end.on.map(|id| self.values[id]) {
            let equals = Operation::Compare(Sign::Signed, Relation::of("="));
            for &(label, target) in &end.cases {
                let label = terms.constant(terms.held(tested), label);
                let matches = if label == TRUE { tested } else { terms.apply(equals, Type::BOOL, &[tested, label]) };
                let differs = terms.not(matches);
                let way = ways.entry(target).or_insert(FALSE);
                *way = terms.or(*way, matches);
                no_case_matches = terms.and(no_case_matches, differs);
            }
        }
        if let Some(target) = end.default {
            let way = ways.entry(target).or_insert(FALSE);
            *way = terms.or(*way, no_case_matches);
        }
        ways
    }

    fn values_of_loop(&self, step: &Step) -> LoopValues {
        let flow = self.flow;
        let blocks = step.blocks();
        let mut phis = BTreeSet::new();
        for &from in &blocks {
            for to in flow.ends[from].successors().into_iter().filter(|to| blocks.contains(to)) {
                phis.extend(flow.phi_inputs(from, to).iter().map(|phi_input| phi_input.phi));
            }
        }
        let carried = phis.iter().copied().filter(|&phi| flow.kernel.values[phi].block == step.head).collect();
        let computed = blocks.iter().flat_map(|&block| &flow.computed[block]).copied();
        LoopValues { carried, all: phis.into_iter().chain(computed).collect() }
    }

    fn terms_of(&self, ids: &[ValueId]) -> Vec<Term> {
        ids.iter().map(|&id| self.values[id]).collect()
    }

    fn assign(&mut self, ids: &[ValueId], terms: &[Term]) {
        for (&id, &term) in ids.iter().zip(terms) {
            self.values[id] = term;
        }
    }

    fn make_unknown(&mut self, ids: &[ValueId]) {
        for &id in ids {
            self.values[id] = self.scopes.terms.add(self.flow.kernel.values[id].held, Form::Unknown(id));
        }
    }

    /// Passes over a loop inside one that is being examined. Nothing is known of its values, or of the exit it takes.
    fn skip_loop(&mut self, step: &Step, loop_values: &LoopValues) -> Vec<Edge> {
        self.make_unknown(&loop_values.all);
        let blocks = step.blocks();
        let mut exits = Vec::new();
        for &from in &blocks {
            for to in self.flow.ends[from].successors().into_iter().filter(|to| !blocks.contains(to)) {
                // This number differs from those of all values and all other edges.
                let number = self.values.len() + from * self.flow.ends.len() + to;
                exits.push(Edge { from, to, taken: self.terms().add(Type::BOOL, Form::Unknown(number)) });
            }
        }
        exits
    }

    fn iteration(&mut self, step: &Step, scope: Option<Scope>) -> Result<Iteration> {
        let (back, exits) = self.steps(&step.body, scope)?.into_iter().partition(|edge| edge.to == step.head);
        Ok(Iteration { back, exits })
    }

    /// If the loop can be counted, this returns the condition under which it goes on, and leaves the carried values as
    /// terms in the iteration number. Otherwise it leaves them as they were.
    fn examine_loop(&mut self, step: &Step, loop_values: &LoopValues, depth: usize) -> Result<Option<Term>> {
        let carried = &loop_values.carried;
        let starts = self.terms_of(carried);
        if let Some(inductions) = self.find_inductions(step, carried, depth)?
            && depth < MAX_LOOP_DEPTH
        {
            self.assign(carried, &inductions);
            let iteration = self.iteration(step, None)?;
            let condition = self.any_taken(&iteration.back);
            if !self.terms().depends_on_unknown(condition) && is_countable(self.terms(), depth, condition) {
                return Ok(Some(condition));
            }
        }
        self.assign(carried, &starts);
        Ok(None)
    }

    /// Returns each carried value as a term in the iteration number, or `None` if one is no induction variable.
    fn find_inductions(&mut self, step: &Step, carried: &[ValueId], depth: usize) -> Result<Option<Vec<Term>>> {
        let starts = self.terms_of(carried);
        self.make_unknown(carried);
        let unknowns = self.terms_of(carried);
        let iteration = self.iteration(step, None)?;
        self.set_phis(&iteration.back, TRUE);

        let deadline = self.scopes.deadline;
        let mut inductions = Vec::new();
        for (index, &phi) in carried.iter().enumerate() {
            let next = self.values[phi];
            let Some(increment) = induction::increment(self.terms(), unknowns[index], next, deadline) else {
                return Ok(None);
            };
            inductions.push(induction::at_iteration(self.terms(), starts[index], increment, depth));
        }
        Ok(Some(inductions))
    }

    /// Goes through a loop that goes on while `condition` holds, once for all its iterations, and returns its exits.
    fn counted_loop(
        &mut self,
        step: &Step,
        loop_values: &LoopValues,
        scope: Scope,
        condition: Term,
    ) -> Result<Vec<Edge>> {
        let depth = self.scopes.depth(scope);
        let inside = self.scopes.iterations(scope, condition);
        let mut exits = self.iteration(step, Some(inside))?.exits;

        // The code after the loop sees the values and the exit of the last iteration.
        let terms = &mut self.scopes.terms;
        let any_iteration = terms.add(Type::Int(64), Form::Iteration(depth));
        let last_iteration = terms.add(Type::Int(64), Form::Trips(depth, condition));
        for &id in &loop_values.all {
            self.values[id] = terms.replace(self.values[id], any_iteration, last_iteration);
        }
        for exit in &mut exits {
            exit.taken = terms.replace(exit.taken, any_iteration, last_iteration);
        }
        Ok(exits)
    }

    /// Goes through a loop once for each iteration that some thread makes, and returns its exits.
    fn unrolled_loop(&mut self, step: &Step, loop_values: &LoopValues, scope: Scope) -> Result<Vec<Edge>> {
        let mut exits = BTreeMap::new();
        let mut values_on_leaving = self.terms_of(&loop_values.all);
        let mut is_still_inside = TRUE;
        // Looking for a thread in the loop takes a count, which is needed only after some may have left.
        let mut may_be_empty = true;
        loop {
            let inside = self.scopes.narrowed(scope, is_still_inside);
            if is_still_inside == FALSE || (may_be_empty && self.scopes.cells(inside)?.is_empty()) {
                break;
            }
            let iteration = self.iteration(step, Some(inside))?;
            let terms = &mut self.scopes.terms;
            for exit in &iteration.exits {
                let taken_now = terms.and(is_still_inside, exit.taken);
                let taken_ever = exits.entry((exit.from, exit.to)).or_insert(FALSE);
                *taken_ever = terms.or(*taken_ever, taken_now);
            }
            if !iteration.exits.is_empty() {
                for (&id, kept) in loop_values.all.iter().zip(&mut values_on_leaving) {
                    *kept =
                        terms.apply(Operation::Select, terms.held(*kept), &[is_still_inside, self.values[id], *kept]);
                }
            }
            let all_go_on = iteration.exits.is_empty() && !iteration.back.is_empty();
            let goes_on = if all_go_on { TRUE } else { self.any_taken(&iteration.back) };
            is_still_inside = self.terms().and(is_still_inside, goes_on);
            may_be_empty = goes_on != TRUE;
            self.set_phis(&iteration.back, TRUE);
        }
        self.assign(&loop_values.all, &values_on_leaving);
        Ok(exits.into_iter().map(|((from, to), taken)| Edge { from, to, taken }).collect())
    }
}
