//! Evaluates terms for all the threads and iterations of a cell at once.
//!
//! The *value* of a term of `b` bits is a linear expression that equals the term modulo `2^b`, at every point of the
//! cell. Sums and products by constants keep that property whether or not they overflow. Only an operation that needs
//! the true *number*, such as a comparison or a division, has to find out how often the value has wrapped.
//!
//! Where no one expression serves the whole cell, because a test goes both ways or an operation is not linear,
//! evaluation ends with [`Stop::Split`]. The evaluator's rules for operations are in `operations`, and those for loops
//! are in `trips`.

use super::cell::{Cell, Stop, beyond, undefined};
use super::terms::{Form, Term, Terms};
use crate::lattice::{Affine, Bounds, Floor, GiveUp, count};
use crate::scalar::{limits, signed};
use cere_freq_kernel::{Operation, Sign, Type};
use num_bigint::BigInt;
use std::time::Instant;

/// For an operation that is not linear, at most this many values of an operand are tried one by one.
const MAX_VALUES: i128 = 1 << 16;
/// A value that may wrap more often than this gets a quotient, instead of a cell for each time.
const MAX_WRAPS: i128 = 3;

pub struct Evaluator<'a> {
    pub terms: &'a Terms,
    pub cell: &'a mut Cell,
    pub deadline: Instant,
}

impl Evaluator<'_> {
    /// Returns the bounds of an expression within the cell's box. The cell's points may not reach them.
    fn range(&self, expression: &Affine) -> Result<Bounds, GiveUp> {
        expression.range(&self.cell.system.bounds)
    }

    /// Puts in the values of the variables that have only one value in the cell.
    pub fn settled(&self, expression: Affine) -> Result<Affine, GiveUp> {
        expression.settled(&self.cell.system.bounds)
    }

    /// Says whether `row` is at least zero on the cell, or asks for a split if that is so on only a part.
    pub fn is_non_negative(&mut self, row: Affine) -> Result<bool, Stop> {
        let row = self.settled(row)?.tightened();
        let range = self.range(&row)?;
        let opposite = row.opposite()?;
        if range.least >= 0 || range.most < 0 {
            return Ok(range.least >= 0);
        }
        if self.cell.is_known_to_hold(&row) {
            return Ok(true);
        }
        if self.cell.is_known_to_hold(&opposite) {
            return Ok(false);
        }
        let size = count(self.cell.system.with(row.clone()), self.deadline)?;
        if size == self.cell.size {
            self.cell.facts.push(row);
            Ok(true)
        } else if size == BigInt::ZERO {
            self.cell.facts.push(opposite);
            Ok(false)
        } else {
            Err(Stop::Split { row, size })
        }
    }

    pub fn is_positive(&mut self, expression: &Affine) -> Result<bool, Stop> {
        self.is_non_negative(expression.offset(-1)?)
    }

    /// Returns -1 for an expression that is negative on the cell, and 1 for one that is not.
    pub fn direction(&mut self, expression: &Affine) -> Result<i128, Stop> {
        Ok(if self.is_non_negative(expression.clone())? { 1 } else { -1 })
    }

    /// Says whether a condition holds on the cell.
    pub fn truth(&mut self, condition: Term) -> Result<bool, Stop> {
        let value = self.value(condition)?;
        let bit = self.number(&value, Sign::Unsigned, Type::BOOL)?;
        self.is_positive(&bit)
    }

    /// Returns a linear expression that is congruent to the term's bits.
    pub fn value(&mut self, term: Term) -> Result<Affine, Stop> {
        if let Some(known) = self.cell.values.get(&term) {
            return Ok(self.settled(known.clone())?);
        }
        let held = self.terms.held(term);
        let value = match *self.terms.form(term) {
            Form::Constant(bits) => return Ok(i128::from(signed(held, bits)).into()),
            Form::Iteration(depth) if let Some(&variable) = self.cell.iterations.get(depth) => Affine::of(variable),
            Form::Undefined | Form::Unknown(_) | Form::Iteration(_) => return undefined(),
            Form::Variable(variable) => Affine::of(variable),
            Form::Trips(depth, condition) => self.trips(depth, condition)?,
            Form::Not(inner) => Affine::of_truth(!self.truth(inner)?),
            Form::And(first, second) => Affine::of_truth(self.truth(first)? && self.truth(second)?),
            Form::Apply(Operation::Select, ref operands) => {
                let chosen = if self.truth(operands[0])? { operands[1] } else { operands[2] };
                self.value(chosen)?
            }
            Form::Apply(operation, ref operands) => {
                let values = operands.iter().map(|&operand| self.value(operand)).collect::<Result<_, _>>()?;
                self.operate(operation, self.terms.held(operands[0]), held, values)?
            }
        };
        let value = with_least_factors(&self.settled(value)?, held);
        self.cell.values.insert(term, value.clone());
        Ok(value)
    }

    /// Returns the number that a value's bits stand for, by taking away the multiple of `2^bits` by which it has
    /// wrapped.
    pub fn number(&mut self, value: &Affine, sign: Sign, held: Type) -> Result<Affine, Stop> {
        let period = 1i128 << held.bits();
        let above_least = value.offset(-limits(sign, held).least)?;
        let possible_wraps = self.range(&above_least)?.divided(period);
        if possible_wraps.most - possible_wraps.least > MAX_WRAPS {
            let never_wraps =
                self.is_non_negative(above_least.clone())? && !self.is_non_negative(above_least.offset(-period)?)?;
            if never_wraps {
                return Ok(value.clone());
            }
            let wraps = self.floor(&above_least, period)?;
            return Ok(value.plus(-period, &wraps)?);
        }
        let mut wraps = possible_wraps.least;
        while wraps < possible_wraps.most && self.is_non_negative(above_least.offset(-period * (wraps + 1))?)? {
            wraps += 1;
        }
        Ok(value.offset(-period * wraps)?)
    }

    /// Returns `of / by`, rounded down, for a positive `by`. Only the part that does not divide evenly needs a
    /// variable.
    pub fn floor(&mut self, of: &Affine, by: i128) -> Result<Affine, Stop> {
        let multiples = of.terms.iter().filter(|&&(_, factor)| factor % by == 0);
        let whole =
            Affine::new(multiples.map(|&(variable, factor)| (variable, factor / by)), of.constant.div_euclid(by));
        let rest = of.plus(-by, &whole)?;
        let quotients = self.range(&rest)?.divided(by);
        if quotients.has_one_value() {
            return Ok(whole.offset(quotients.least)?);
        }
        let common = num_integer::gcd(rest.common_divisor(), by);
        let quotient = self.cell.variable_of_floor(Floor { of: rest.divided(common), by: by / common })?;
        Ok(whole.plus(1, &Affine::of(quotient))?)
    }

    /// Asks for a split that brings one of `operands` closer to a constant, for an operation that is not linear in
    /// them. It takes the operand that has the fewest values, and halves its widest variable. It never returns `Ok`.
    pub fn split_towards_constant<T>(&mut self, operands: &[&Affine]) -> Result<T, Stop> {
        let system = &self.cell.system;
        let combinations = |operand: &Affine| {
            operand.variables().map(|variable| system.extent(variable)).fold(1, i128::saturating_mul)
        };
        let varying = operands.iter().filter(|operand| operand.as_constant().is_none());
        let operand = varying.min_by_key(|operand| combinations(operand)).expect("some operand is not constant");
        if combinations(operand) > MAX_VALUES {
            return beyond("a condition that is not linear in the indices and loop counters");
        }
        let widest = operand.variables().max_by_key(|&variable| system.extent(variable)).expect("it is not constant");
        let Bounds { least, most } = system.bounds[widest];
        let lower_half = Affine::new([(widest, -1)], (least + most).div_euclid(2));
        let size = count(system.with(lower_half.clone()), self.deadline)?;
        // The bounds may be wider than the points. Then the split only narrows them, and the whole cell is tried again.
        if size == BigInt::ZERO {
            return Err(Stop::Split { row: lower_half.opposite()?, size: self.cell.size.clone() });
        }
        Err(Stop::Split { row: lower_half, size })
    }
}

/// Returns the number closest to zero that is congruent to `number` in the type `held`.
pub fn least_congruent(number: i128, held: Type) -> i128 {
    signed(held, number as u64 & held.mask()).into()
}

/// Returns a congruent value whose factors and constant are as small as they can be.
pub fn with_least_factors(value: &Affine, held: Type) -> Affine {
    let terms = value.terms.iter().map(|&(variable, factor)| (variable, least_congruent(factor, held)));
    Affine::new(terms, least_congruent(value.constant, held))
}
