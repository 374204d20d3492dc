//! How often a loop goes round, when its tests compare values that are linear in the iteration number.

use super::cell::{Evaluator, Stop, beyond, wrapped};
use super::terms::{Form, Term, Terms, mention};
use crate::lattice::{Affine, GiveUp, System, Variable, count};
use crate::scalar::{limits, signed};
use cere_dumps_format::kernel::{Operation, Relation, Sign, Type};
use num_bigint::BigInt;

/// `start + slope * iteration`.
#[derive(Clone)]
pub struct Line {
    start: Affine,
    slope: i128,
}

/// The least and greatest number between which a line must stay, or it wraps.
type Window = (Line, (i128, i128));

impl Line {
    fn at(&self, iteration: Variable) -> Result<Affine, GiveUp> {
        self.start.plus(self.slope, &Affine::of(iteration))
    }

    fn times(&self, factor: i128, held: Type) -> Result<Self, GiveUp> {
        let slope = signed(held, self.slope.wrapping_mul(factor) as u64 & held.mask()).into();
        Ok(Self { start: wrapped(&self.start.times(factor)?, held), slope })
    }
}

/// Whether a loop that goes on while `condition` holds is of the kind that this module counts.
pub fn is_countable(terms: &Terms, depth: usize, condition: Term) -> bool {
    let is_fixed = |term| !terms.mentions(term, mention::iteration(depth));
    let mut pending = Vec::new();
    for (test, _) in terms.conjuncts(condition).into_iter().filter(|&(test, _)| !is_fixed(test)) {
        let Form::Apply(Operation::Compare(..), sides) = terms.form(test) else { return false };
        pending.extend(sides);
    }
    let (has_limit, mut seen) = (!pending.is_empty(), std::collections::HashSet::new());
    while let Some(&term) = pending.pop() {
        match terms.form(term) {
            _ if is_fixed(term) || !seen.insert(term) => {}
            Form::Iteration(_) => {}
            Form::Apply(Operation::Add | Operation::Sub | Operation::Resize(_), operands) => pending.extend(operands),
            Form::Apply(Operation::Mul | Operation::Shl, operands) if is_fixed(operands[1]) => pending.extend(operands),
            Form::Apply(Operation::Mul, operands) if is_fixed(operands[0]) => pending.extend(operands),
            _ => return false,
        }
    }
    has_limit
}

/// Adds a variable for each iteration that begins, given the lines that are positive while the loop goes on.
pub fn add_iterations(system: &mut System, falling: &[Line]) -> Result<Variable, GiveUp> {
    let mut last = i128::MAX;
    for line in falling {
        last = last.min((line.start.range(&system.bounds)?.1 - line.slope - 1) / -line.slope);
    }
    let iteration = system.add_variable((0, last));
    for line in falling {
        system.rows.push(line.at(iteration)?.offset(-line.slope - 1)?);
    }
    Ok(iteration)
}

impl Evaluator<'_> {
    pub fn trips(&mut self, depth: usize, condition: Term) -> Result<Affine, Stop> {
        let mut least: Option<Affine> = None;
        for Line { start, slope } in self.falling_lines(depth, condition)? {
            let trips = self.floor(&start.offset(-slope - 1)?, -slope)?;
            least = Some(match least {
                Some(other) if self.decide(trips.minus(&other)?)? => other,
                _ => trips,
            });
        }
        Ok(least.expect("a loop has a limit"))
    }

    /// The loop goes on while all of these, of which there is at least one, are positive. None starts below zero.
    pub fn falling_lines(&mut self, depth: usize, condition: Term) -> Result<Vec<Line>, Stop> {
        let (mut falling, mut windows) = (Vec::new(), Vec::new());
        for (test, is_negated) in self.terms.conjuncts(condition) {
            let line = match *self.terms.form(test) {
                Form::Apply(Operation::Compare(sign, relation), ref sides)
                    if self.terms.mentions(test, mention::iteration(depth)) =>
                {
                    let left = self.number_line(depth, sides[0], sign, &mut windows)?;
                    let right = self.number_line(depth, sides[1], sign, &mut windows)?;
                    let [less, equal, greater] =
                        [relation.less, relation.equal, relation.greater].map(|one| one != is_negated);
                    let gap = Line { start: right.start.minus(&left.start)?, slope: right.slope - left.slope };
                    self.margin(gap, Relation { less, equal, greater, unordered: false })?
                }
                _ => Line { start: i128::from(self.truth(test)? != is_negated).into(), slope: 0 },
            };
            if !self.decide(line.start.offset(-1)?)? {
                return Ok(vec![Line { start: 0.into(), slope: -1 }]);
            }
            falling.extend((line.slope < 0).then_some(line));
        }
        const WRAPS: &str = "a loop that never ends, or whose counter wraps around";
        if falling.is_empty() {
            return beyond(WRAPS);
        }
        let mut system = self.cell.system.clone();
        let iteration = add_iterations(&mut system, &falling)?;
        for (line, (least, most)) in windows.into_iter().filter(|window| window.0.slope != 0) {
            let value = line.at(iteration)?;
            let outside = if line.slope > 0 { value.offset(-most - 1)? } else { value.offset(-least)?.opposite()? };
            if outside.range(&system.bounds)?.1 >= 0 && count(system.with(outside), self.deadline)? != BigInt::ZERO {
                return beyond(WRAPS);
            }
        }
        Ok(falling)
    }

    /// A line that is positive until `relation` first fails between two sides, of which the right is `gap` ahead.
    fn margin(&mut self, gap: Line, relation: Relation) -> Result<Line, Stop> {
        let is_rising = if relation.less == relation.greater { self.decide(gap.start.clone())? } else { relation.less };
        let direction = if is_rising { 1 } else { -1 };
        let Line { start, slope } = Line { start: gap.start.times(direction)?, slope: gap.slope * direction };
        match (relation.less == relation.greater, relation.equal) {
            (false, equal) => Ok(Line { start: start.offset(equal.into())?, slope }),
            (true, true) => Ok(Line { start: Affine::from(1).minus(&start)?, slope: -slope.signum().abs() }),
            (true, false) if slope >= 0 => Ok(Line { start, slope }),
            (true, false) => {
                let steps = self.floor(&start, -slope)?;
                match self.decide(start.plus(slope, &steps)?.offset(-1)?)? {
                    true => beyond("a loop that steps over its limit"),
                    false => Ok(Line { start, slope }),
                }
            }
        }
    }

    fn number_line(&mut self, depth: usize, term: Term, sign: Sign, windows: &mut Vec<Window>) -> Result<Line, Stop> {
        let held = self.terms.held(term);
        let Line { start, slope } = self.line(depth, term, windows)?.times(1, held)?;
        let line = Line { start: self.number(&start, sign, held)?, slope };
        windows.push((line.clone(), limits(sign, held)));
        Ok(line)
    }

    /// Congruent to the term's bits, for as long as `windows` hold.
    fn line(&mut self, depth: usize, term: Term, windows: &mut Vec<Window>) -> Result<Line, Stop> {
        crate::lattice::check_time(self.deadline)?;
        let (terms, held) = (self.terms, self.terms.held(term));
        let is_fixed = |term| !terms.mentions(term, mention::iteration(depth));
        match *terms.form(term) {
            _ if is_fixed(term) => Ok(Line { start: self.value(term)?, slope: 0 }),
            Form::Iteration(_) => Ok(Line { start: 0.into(), slope: 1 }),
            Form::Apply(Operation::Resize(sign), ref inner) if terms.held(inner[0]).bits() < held.bits() => {
                self.number_line(depth, inner[0], sign, windows)
            }
            Form::Apply(Operation::Resize(_), ref inner) => self.line(depth, inner[0], windows),
            Form::Apply(operation @ (Operation::Add | Operation::Sub), ref sides) => {
                let (left, right) = (self.line(depth, sides[0], windows)?, self.line(depth, sides[1], windows)?);
                let by = if operation == Operation::Add { 1 } else { -1 };
                Ok(Line { start: left.start.plus(by, &right.start)?, slope: left.slope + by * right.slope }
                    .times(1, held)?)
            }
            Form::Apply(operation @ (Operation::Mul | Operation::Shl), ref sides) => {
                let (moving, fixed) = if is_fixed(sides[1]) { (sides[0], sides[1]) } else { (sides[1], sides[0]) };
                let factor = self.value(fixed)?;
                let factor = match (factor.as_constant(), operation) {
                    (None, _) => return self.narrow_down(&[&factor]),
                    (Some(factor), Operation::Mul) => factor,
                    (Some(shift), _) if (0..held.bits().into()).contains(&shift) => 1 << shift,
                    _ => return beyond("an undefined value"),
                };
                Ok(self.line(depth, moving, windows)?.times(factor, held)?)
            }
            _ => beyond("a loop whose test is not linear"),
        }
    }
}
