//! Works out how often a loop goes round, when its tests compare values that are linear in the iteration number.
//!
//! On one cell, each side of such a test is a [`Line`]: a start that is linear in the cell's variables, and a constant
//! slope. We turn each test into a *margin*, which is a line that is positive for as long as the test lets the loop go
//! on. For `i < n` with `i += 2`, the margin is `n - i`, and its slope is -2. The loop ends when the first falling
//! margin is used up, so its iterations are bounded by one linear row for each.
//!
//! A line stands for a machine integer only while it stays within its type. We assume so at first, and afterwards
//! check that no line leaves its type in any iteration that runs.

use super::cell::{Stop, beyond, undefined};
use super::evaluator::{Evaluator, least_congruent, with_least_factors};
use super::terms::{Conjunct, Form, Term, Terms};
use crate::lattice::{Affine, Bounds, GiveUp, System, Variable, check_time, count};
use crate::scalar::limits;
use cere_freq_kernel::{Operation, Relation, Sign, Type};
use num_bigint::BigInt;
use std::collections::HashSet;

const ENDLESS_OR_WRAPPING: &str = "a loop that never ends, or whose counter wraps around";

/// The value `start + slope * iteration`.
#[derive(Clone)]
pub struct Line {
    start: Affine,
    slope: i128,
}

/// The assumption that a line stays within the bounds of its type.
struct NoWrap {
    line: Line,
    bounds: Bounds,
}

impl Line {
    fn level(start: Affine) -> Self {
        Self { start, slope: 0 }
    }

    fn at(&self, iteration: Variable) -> Result<Affine, GiveUp> {
        self.start.plus(self.slope, &Affine::of(iteration))
    }

    /// Returns `self + times * other`.
    fn plus(&self, times: i128, other: &Self) -> Result<Self, GiveUp> {
        Ok(Self { start: self.start.plus(times, &other.start)?, slope: self.slope + times * other.slope })
    }

    /// Multiplies as the type `held` does, and returns the congruent line that has the least factors.
    fn wrapping_times(&self, factor: i128, held: Type) -> Result<Self, GiveUp> {
        let start = with_least_factors(&self.start.times(factor)?, held);
        Ok(Self { start, slope: least_congruent(self.slope.wrapping_mul(factor), held) })
    }

    fn with_least_factors(&self, held: Type) -> Result<Self, GiveUp> {
        self.wrapping_times(1, held)
    }
}

/// Whether a loop that goes on while `condition` holds is of the kind that this module counts.
pub fn is_countable(terms: &Terms, depth: usize, condition: Term) -> bool {
    let is_fixed = |term| !terms.depends_on_iteration(term, depth);
    let mut pending = Vec::<Term>::new();
    for Conjunct { test, .. } in terms.conjuncts(condition) {
        match terms.form(test) {
            _ if is_fixed(test) => {}
            Form::Apply(Operation::Compare(..), sides) => pending.extend(sides),
            _ => return false,
        }
    }
    if pending.is_empty() {
        return false;
    }
    let mut seen = HashSet::new();
    while let Some(term) = pending.pop() {
        if is_fixed(term) || !seen.insert(term) {
            continue;
        }
        match terms.form(term) {
            Form::Iteration(_) => {}
            Form::Apply(Operation::Add | Operation::Sub | Operation::Resize(_), operands) => pending.extend(operands),
            Form::Apply(Operation::Mul | Operation::Shl, operands) if is_fixed(operands[1]) => pending.extend(operands),
            Form::Apply(Operation::Mul, operands) if is_fixed(operands[0]) => pending.extend(operands),
            _ => return false,
        }
    }
    true
}

/// Adds a variable that has a value for each iteration that begins. An iteration begins if every margin was positive
/// in the one before, so the last one is that in which a test fails.
pub fn add_iteration_variable(system: &mut System, falling_margins: &[Line]) -> Result<Variable, GiveUp> {
    let mut last = i128::MAX;
    for margin in falling_margins {
        let fall = -margin.slope;
        let greatest_start = margin.start.range(&system.bounds)?.most;
        last = last.min((greatest_start + fall - 1) / fall);
    }
    let iteration = system.add_variable(Bounds::from_zero_to(last));
    for margin in falling_margins {
        let fall = -margin.slope;
        system.rows.push(margin.at(iteration)?.offset(fall - 1)?);
    }
    Ok(iteration)
}

impl Evaluator<'_> {
    /// Returns the number of the first iteration in which `condition` fails.
    pub fn trips(&mut self, depth: usize, condition: Term) -> Result<Affine, Stop> {
        let mut fewest: Option<Affine> = None;
        for margin in self.falling_margins(depth, condition)? {
            let fall = -margin.slope;
            let trips = self.floor(&margin.start.offset(fall - 1)?, fall)?;
            let is_fewer = match &fewest {
                Some(other) => !self.is_non_negative(trips.minus(other)?)?,
                None => true,
            };
            if is_fewer {
                fewest = Some(trips);
            }
        }
        Ok(fewest.expect("a loop has a falling margin"))
    }

    /// Returns margins such that the loop goes on while all are positive. There is at least one, each has a negative
    /// slope, and none starts below zero.
    pub fn falling_margins(&mut self, depth: usize, condition: Term) -> Result<Vec<Line>, Stop> {
        let mut falling = Vec::new();
        let mut assumptions = Vec::new();
        for conjunct in self.terms.conjuncts(condition) {
            let margin = self.margin_of_test(depth, conjunct, &mut assumptions)?;
            if !self.is_positive(&margin.start)? {
                // The loop ends in its first iteration, so the later tests do not matter.
                return Ok(vec![Line { start: 0.into(), slope: -1 }]);
            }
            if margin.slope < 0 {
                falling.push(margin);
            }
        }
        if falling.is_empty() || !self.assumptions_hold(&assumptions, &falling)? {
            return beyond(ENDLESS_OR_WRAPPING);
        }
        Ok(falling)
    }

    /// Whether each line stays within its type in all the iterations that the margins allow.
    fn assumptions_hold(&self, assumptions: &[NoWrap], falling_margins: &[Line]) -> Result<bool, GiveUp> {
        let mut system = self.cell.system.clone();
        let iteration = add_iteration_variable(&mut system, falling_margins)?;
        for NoWrap { line, bounds } in assumptions.iter().filter(|assumption| assumption.line.slope != 0) {
            let value = line.at(iteration)?;
            let outside = if line.slope > 0 {
                value.offset(-bounds.most - 1)?
            } else {
                value.offset(-bounds.least)?.opposite()?
            };
            if outside.range(&system.bounds)?.most >= 0 && count(system.with(outside), self.deadline)? != BigInt::ZERO {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn margin_of_test(
        &mut self,
        depth: usize,
        conjunct: Conjunct,
        assumptions: &mut Vec<NoWrap>,
    ) -> Result<Line, Stop> {
        let Conjunct { test, is_negated } = conjunct;
        if let Form::Apply(Operation::Compare(sign, mut relation), ref sides) = *self.terms.form(test)
            && self.terms.depends_on_iteration(test, depth)
        {
            let left = self.number_line(depth, sides[0], sign, assumptions)?;
            let right = self.number_line(depth, sides[1], sign, assumptions)?;
            if is_negated {
                relation =
                    Relation { less: !relation.less, equal: !relation.equal, greater: !relation.greater, ..relation };
            }
            return self.margin_of_relation(&right.plus(-1, &left)?, relation);
        }
        Ok(Line::level(Affine::of_truth(self.truth(test)? != is_negated)))
    }

    /// Returns a line that is positive until `relation` first fails between two sides. `lead` is the right side less
    /// the left.
    fn margin_of_relation(&mut self, lead: &Line, relation: Relation) -> Result<Line, Stop> {
        let is_order = relation.less != relation.greater;
        let right_is_greater = if is_order { relation.less } else { self.is_non_negative(lead.start.clone())? };
        let direction = if right_is_greater { 1 } else { -1 };
        let distance = Line { start: lead.start.times(direction)?, slope: lead.slope * direction };
        if is_order {
            // `<=` and `>=` still hold at a distance of zero.
            return Ok(Line { start: distance.start.offset(relation.equal.into())?, ..distance });
        }
        if relation.equal {
            // `==` holds only at a distance of zero, and then only until the sides move apart.
            let slope = if distance.slope == 0 { 0 } else { -1 };
            return Ok(Line { start: Affine::from(1).minus(&distance.start)?, slope });
        }
        // `!=` fails only if the distance comes to exactly zero.
        if distance.slope < 0 {
            let steps = self.floor(&distance.start, -distance.slope)?;
            let remainder = distance.start.plus(distance.slope, &steps)?;
            if self.is_positive(&remainder)? {
                return beyond("a loop that steps over its limit");
            }
        }
        Ok(distance)
    }

    /// Returns the line of the number that a term stands for, and notes the assumption that it does not wrap.
    fn number_line(
        &mut self,
        depth: usize,
        term: Term,
        sign: Sign,
        assumptions: &mut Vec<NoWrap>,
    ) -> Result<Line, Stop> {
        let held = self.terms.held(term);
        let Line { start, slope } = self.line(depth, term, assumptions)?.with_least_factors(held)?;
        let line = Line { start: self.number(&start, sign, held)?, slope };
        assumptions.push(NoWrap { line: line.clone(), bounds: limits(sign, held) });
        Ok(line)
    }

    /// Returns a line that is congruent to the term's bits, for as long as the assumptions hold.
    fn line(&mut self, depth: usize, term: Term, assumptions: &mut Vec<NoWrap>) -> Result<Line, Stop> {
        check_time(self.deadline)?;
        let terms = self.terms;
        let held = terms.held(term);
        if !terms.depends_on_iteration(term, depth) {
            return Ok(Line::level(self.value(term)?));
        }
        match *terms.form(term) {
            Form::Iteration(_) => Ok(Line { start: 0.into(), slope: 1 }),
            Form::Apply(Operation::Resize(sign), ref inner) if terms.held(inner[0]).bits() < held.bits() => {
                self.number_line(depth, inner[0], sign, assumptions)
            }
            Form::Apply(Operation::Resize(_), ref inner) => self.line(depth, inner[0], assumptions),
            Form::Apply(operation @ (Operation::Add | Operation::Sub), ref sides) => {
                let left = self.line(depth, sides[0], assumptions)?;
                let right = self.line(depth, sides[1], assumptions)?;
                let times = if operation == Operation::Add { 1 } else { -1 };
                Ok(left.plus(times, &right)?.with_least_factors(held)?)
            }
            Form::Apply(operation @ (Operation::Mul | Operation::Shl), ref sides) => {
                let is_second_moving = terms.depends_on_iteration(sides[1], depth);
                let (moving, fixed) = if is_second_moving { (sides[1], sides[0]) } else { (sides[0], sides[1]) };
                let factor = self.constant_factor(operation, fixed, held)?;
                Ok(self.line(depth, moving, assumptions)?.wrapping_times(factor, held)?)
            }
            _ => beyond("a loop whose test is not linear"),
        }
    }

    /// Returns the constant by which a product or a left shift multiplies, and asks for splits until there is one.
    fn constant_factor(&mut self, operation: Operation, operand: Term, held: Type) -> Result<i128, Stop> {
        let value = self.value(operand)?;
        match value.as_constant() {
            None => self.split_towards_constant(&[&value]),
            Some(factor) if operation == Operation::Mul => Ok(factor),
            Some(shift) if (0..held.bits().into()).contains(&shift) => Ok(1 << shift),
            Some(_) => undefined(),
        }
    }
}
