//! Evaluates terms for a whole set of threads and iterations at once.
//!
//! A value is a linear expression that is congruent to the term's bits. Where that would not hold for the whole cell,
//! because a test goes both ways or an operation is not linear, evaluation stops and asks for the cell to be split.

use super::terms::{Form, Term, Terms};
use crate::lattice::{Affine, Floor, GiveUp, System, Variable, count};
use crate::scalar::{apply, holds, limits, signed};
use cere_dumps_format::kernel::{Operation, Relation, Sign, Type};
use num_bigint::BigInt;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::time::Instant;

/// The most values that are tried one by one for an operation that is not linear.
const MAX_VALUES: i128 = 1 << 16;
/// A mask with more runs of ones is not worth a quotient for each end of each.
const MAX_RUNS: u32 = 3;
/// A value that wraps more often than this gets a quotient instead of a cell for each turn.
const MAX_TURNS: i128 = 3;

#[derive(Clone)]
pub struct Cell {
    pub system: System,
    /// Never zero.
    pub size: BigInt,
    /// The variable of each loop around it, outermost first.
    pub iterations: Vec<Variable>,
    /// Inequalities that follow from the system, and took a count to prove.
    facts: Vec<Affine>,
    floors: Vec<(Floor, Variable)>,
    values: HashMap<Term, Affine>,
}

pub enum Stop {
    /// This inequality holds for that many of the cell's points, but not for all.
    Split(Affine, BigInt),
    GiveUp(GiveUp),
}

impl From<GiveUp> for Stop {
    fn from(reason: GiveUp) -> Self {
        Self::GiveUp(reason)
    }
}

pub fn beyond<T>(what: &'static str) -> Result<T, Stop> {
    Err(GiveUp::Beyond(what).into())
}

impl Cell {
    pub fn new(bounds: Vec<(i128, i128)>) -> Self {
        let size = bounds.iter().map(|(least, most)| BigInt::from(most - least + 1)).product();
        let system = System { bounds, rows: Vec::new() };
        Self { system, size, iterations: Vec::new(), facts: Vec::new(), floors: Vec::new(), values: HashMap::new() }
    }

    pub fn narrowed(mut self, row: Affine, size: BigInt) -> Result<Self, GiveUp> {
        self.system.rows.push(row);
        Ok(Self { system: self.system.simplified()?.expect("a cell has points"), size, ..self })
    }
}

pub struct Evaluator<'a> {
    pub terms: &'a Terms,
    pub cell: &'a mut Cell,
    pub deadline: Instant,
}

impl Evaluator<'_> {
    /// Whether `row` is at least zero.
    pub fn decide(&mut self, row: Affine) -> Result<bool, Stop> {
        let Cell { system, facts, size, .. } = &mut *self.cell;
        let row = row.settled(&system.bounds)?.tightened();
        let ((least, most), opposite) = (row.range(&system.bounds)?, row.opposite()?);
        let is_known = |row: &Affine| facts.contains(row) || system.plainly_implies(row);
        if least >= 0 || most < 0 {
            return Ok(least >= 0);
        }
        if let Some(outcome) = [(&row, true), (&opposite, false)].into_iter().find(|(row, _)| is_known(row)) {
            return Ok(outcome.1);
        }
        match count(system.with(row.clone()), self.deadline)? {
            part if part != BigInt::ZERO && part != *size => Err(Stop::Split(row, part)),
            part => {
                facts.push(if part == *size { row } else { opposite });
                Ok(part == *size)
            }
        }
    }

    pub fn truth(&mut self, term: Term) -> Result<bool, Stop> {
        let value = self.value(term)?;
        let bit = self.number(&value, Sign::Unsigned, Type::BOOL)?;
        self.decide(bit.offset(-1)?)
    }

    pub fn value(&mut self, term: Term) -> Result<Affine, Stop> {
        if let Some(known) = self.cell.values.get(&term) {
            return Ok(known.clone().settled(&self.cell.system.bounds)?);
        }
        let held = self.terms.held(term);
        let value = match *self.terms.form(term) {
            Form::Constant(bits) => return Ok(i128::from(signed(held, bits)).into()),
            Form::Iteration(depth) if let Some(&variable) = self.cell.iterations.get(depth) => Affine::of(variable),
            Form::Undefined | Form::Carried(_) | Form::Iteration(_) => return beyond("an undefined value"),
            Form::Variable(variable) => Affine::of(variable),
            Form::Trips(depth, condition) => self.trips(depth, condition)?,
            Form::Not(inner) => i128::from(!self.truth(inner)?).into(),
            Form::And(first, second) => i128::from(self.truth(first)? && self.truth(second)?).into(),
            Form::Apply(Operation::Select, ref operands) => {
                let chosen = if self.truth(operands[0])? { operands[1] } else { operands[2] };
                self.value(chosen)?
            }
            Form::Apply(operation, ref operands) => {
                let values = operands.iter().map(|&operand| self.value(operand)).collect::<Result<Vec<_>, _>>()?;
                self.operate(operation, self.terms.held(operands[0]), held, &values)?
            }
        };
        let value = wrapped(&value.settled(&self.cell.system.bounds)?, held);
        self.cell.values.insert(term, value.clone());
        Ok(value)
    }

    /// The number that a value's bits stand for.
    pub fn number(&mut self, value: &Affine, sign: Sign, held: Type) -> Result<Affine, Stop> {
        let (period, above) = (1i128 << held.bits(), value.offset(-limits(sign, held).0)?);
        let (least, most) = above.range(&self.cell.system.bounds)?;
        let (mut turns, last) = (least.div_euclid(period), most.div_euclid(period));
        if last - turns > MAX_TURNS {
            let fits = self.decide(above.clone())? && !self.decide(above.offset(-period)?)?;
            return Ok(if fits { value.clone() } else { value.plus(-period, &self.floor(&above, period)?)? });
        }
        while turns < last && self.decide(above.offset(-period * (turns + 1))?)? {
            turns += 1;
        }
        Ok(value.offset(-period * turns)?)
    }

    /// `of / by`, rounded down, for a positive `by`.
    pub fn floor(&mut self, of: &Affine, by: i128) -> Result<Affine, Stop> {
        let multiples =
            of.terms.iter().filter(|term| term.1 % by == 0).map(|&(variable, factor)| (variable, factor / by));
        let whole = Affine::new(multiples, of.constant.div_euclid(by));
        let rest = of.plus(-by, &whole)?;
        let (least, most) = rest.range(&self.cell.system.bounds)?;
        if least.div_euclid(by) == most.div_euclid(by) {
            return Ok(whole.offset(least.div_euclid(by))?);
        }
        let common = num_integer::gcd(rest.divisor(), by);
        let floor = Floor { of: rest.divided(common), by: by / common };
        let quotient = match self.cell.floors.iter().find(|known| known.0 == floor) {
            Some(known) => known.1,
            None => {
                let quotient = self.cell.system.add_variable((0, 0));
                self.cell.system.define_floor(quotient, &floor.of, floor.by)?;
                self.cell.floors.push((floor, quotient));
                quotient
            }
        };
        Ok(whole.plus(1, &Affine::of(quotient))?)
    }

    /// Splits the cell towards one value for one of `values`, which are not all constant: for the one with the fewest.
    pub fn narrow_down<T>(&mut self, values: &[&Affine]) -> Result<T, Stop> {
        let system = &self.cell.system;
        let choices =
            |value: &Affine| value.terms.iter().fold(1i128, |all, term| all.saturating_mul(system.extent(term.0)));
        let open = values.iter().filter(|value| !value.terms.is_empty());
        let value = open.min_by_key(|value| choices(value)).expect("some value is not constant");
        if choices(value) > MAX_VALUES {
            return beyond("a condition that is not linear in the indices and loop counters");
        }
        let variable =
            value.terms.iter().map(|term| term.0).max_by_key(|&one| system.extent(one)).expect("it has terms");
        // Bounds may be wider than the points. Then this narrows them, and the caller tries again with the whole cell.
        let (least, most) = system.bounds[variable];
        let row = Affine::new([(variable, -1)], (least + most).div_euclid(2));
        let part = count(system.with(row.clone()), self.deadline)?;
        Err(if part == BigInt::ZERO {
            Stop::Split(row.opposite()?, self.cell.size.clone())
        } else {
            Stop::Split(row, part)
        })
    }

    fn order(&mut self, relation: Relation, difference: Affine) -> Result<bool, Stop> {
        let mut outcome = Ordering::Equal;
        if relation.less != relation.equal && !self.decide(difference.clone())? {
            outcome = Ordering::Less;
        } else if relation.greater != relation.equal && self.decide(difference.offset(-1)?)? {
            outcome = Ordering::Greater;
        }
        Ok(holds(relation, Some(outcome)))
    }

    fn operate(&mut self, operation: Operation, from: Type, to: Type, values: &[Affine]) -> Result<Affine, Stop> {
        use Operation::*;
        let values = values
            .iter()
            .map(|value| value.clone().settled(&self.cell.system.bounds))
            .collect::<Result<Vec<_>, _>>()?;
        let known: Vec<_> =
            values.iter().map(|value| value.as_constant().map(|bits| bits as u64 & from.mask())).collect();
        if known.iter().all(Option::is_some) {
            let bits = std::array::from_fn(|index| known.get(index).copied().flatten().unwrap_or(0));
            return apply(operation, from, to, bits)
                .map_or_else(|| beyond("an undefined value"), |bits| Ok(i128::from(bits).into()));
        }
        let (left, right) = (&values[0], values.last().expect("an operation has operands"));
        let (open, fixed) = if known[0].is_some() { (right, known[0]) } else { (left, known[known.len() - 1]) };
        let second = known.get(1).copied().flatten();
        let shift = second.filter(|&shift| shift < from.bits().into()).map(|shift| 1i128 << shift);
        Ok(match (operation, fixed) {
            (Add, _) => left.plus(1, right)?,
            (Sub, _) => left.minus(right)?,
            (Mul, Some(factor)) => open.times(signed(from, factor).into())?,
            (Mul, None) => return self.narrow_down(&[left, right]),
            (Shl, _) if let Some(power) = shift => left.times(power)?,
            (Shr(sign), _) if let Some(power) = shift => {
                let number = self.number(left, sign, from)?;
                self.floor(&number, power)?
            }
            (Div(sign) | Rem(sign), _)
                if let Some(divisor) = second.map(|bits| crate::scalar::number(sign, from, bits)) =>
            {
                let number = self.number(left, sign, from)?;
                if divisor == 0 || divisor == -1 && !self.decide(number.offset(-limits(sign, from).0 - 1)?)? {
                    return beyond("an undefined value");
                }
                let direction = if self.decide(number.clone())? { 1 } else { -1 };
                let quotient =
                    self.floor(&number.times(direction)?, divisor.abs())?.times(direction * divisor.signum())?;
                if matches!(operation, Div(_)) { quotient } else { number.plus(-divisor, &quotient)? }
            }
            (Shl | Shr(_) | Div(_) | Rem(_), _) if second.is_none() => return self.narrow_down(&[right]),
            (And | Or | Xor, Some(mask)) if (mask & !(mask << 1)).count_ones() <= MAX_RUNS => {
                let (common, sum) = (self.masked(open, mask, from)?, open.offset(mask.into())?);
                match operation {
                    And => common,
                    _ => sum.plus(if operation == Or { -1 } else { -2 }, &common)?,
                }
            }
            (Compare(sign, _) | Min(sign) | Max(sign), _) => {
                let (left, right) = (self.number(left, sign, from)?, self.number(right, sign, from)?);
                match operation {
                    Compare(_, relation) => i128::from(self.order(relation, left.minus(&right)?)?).into(),
                    _ if self.decide(left.minus(&right)?)? == matches!(operation, Max(_)) => left,
                    _ => right,
                }
            }
            (Abs, _) => {
                let number = self.number(left, Sign::Signed, from)?;
                number.times(if self.decide(number.clone())? { 1 } else { -1 })?
            }
            (Resize(sign), _) if matches!(to, Type::Int(_)) && to.bits() > from.bits() => {
                self.number(left, sign, from)?
            }
            (Resize(_), _) => left.clone(),
            _ => return self.narrow_down(&values.iter().collect::<Vec<_>>()),
        })
    }

    /// The bits from `low` to below `high` are `2^low * (value / 2^low) - 2^high * (value / 2^high)`.
    fn masked(&mut self, value: &Affine, mask: u64, held: Type) -> Result<Affine, Stop> {
        let mut kept = Affine::default();
        for bit in (0..held.bits()).filter(|bit| (mask ^ mask << 1) >> bit & 1 == 1) {
            let factor = if mask >> bit & 1 == 1 { 1i128 << bit } else { -1 << bit };
            kept = kept.plus(factor, &self.floor(value, 1 << bit)?)?;
        }
        Ok(kept)
    }
}

/// A congruent value with factors that are as small as can be.
pub fn wrapped(value: &Affine, held: Type) -> Affine {
    let small = |number: i128| i128::from(signed(held, number as u64 & held.mask()));
    Affine::new(value.terms.iter().map(|&(variable, factor)| (variable, small(factor))), small(value.constant))
}
