//! The rules that keep an operation linear on a cell.
//!
//! Sums are linear as they are. Products, shifts, divisions and masks are linear if one operand is constant, with the
//! help of quotients. A comparison, a minimum or an absolute value is linear once the cell is on one side of it.
//! For all else the cell is split until the operands are constant.

use super::cell::{Stop, undefined};
use super::evaluator::Evaluator;
use crate::lattice::Affine;
use crate::scalar::{self, holds, limits, signed};
use cere_freq_kernel::{Operation, Relation, Sign, Type};
use std::cmp::Ordering;

/// A mask takes a quotient for each end of each run of ones, which is not worth it for more runs than this.
const MAX_RUNS: u32 = 3;

struct Division {
    dividend: Affine,
    quotient: Affine,
}

impl Evaluator<'_> {
    /// Applies an operation to values, of which the first has the type `from`. The result has the type `to`.
    pub fn operate(&mut self, operation: Operation, from: Type, to: Type, values: Vec<Affine>) -> Result<Affine, Stop> {
        use Operation::{Abs, Add, And, Compare, Div, Max, Min, Mul, Or, Rem, Resize, Shl, Shr, Sub, Xor};
        let values = values.into_iter().map(|value| self.settled(value)).collect::<Result<Vec<_>, _>>()?;
        let bits_of = |value: &Affine| value.as_constant().map(|constant| constant as u64 & from.mask());
        if let Some(constants) = values.iter().map(bits_of).collect::<Option<Vec<_>>>() {
            let Some(bits) = scalar::apply(operation, from, to, scalar::padded(&constants)) else { return undefined() };
            return Ok(i128::from(bits).into());
        }

        let left = &values[0];
        let right = &values[values.len() - 1];
        // An operation that commutes may have its constant on either side.
        let (varying, constant) = match bits_of(left) {
            Some(bits) => (right, Some(bits)),
            None => (left, bits_of(right)),
        };
        let second = values.get(1).and_then(bits_of);
        let shift_factor = second.filter(|&shift| shift < from.bits().into()).map(|shift| 1i128 << shift);
        Ok(match operation {
            Add => left.plus(1, right)?,
            Sub => left.minus(right)?,
            Mul if let Some(factor) = constant => varying.times(signed(from, factor).into())?,
            Shl | Shr(_) | Div(_) | Rem(_) if second.is_none() => return self.split_towards_constant(&[right]),
            Shl if let Some(factor) = shift_factor => left.times(factor)?,
            Shr(sign) if let Some(divisor) = shift_factor => {
                let number = self.number(left, sign, from)?;
                self.floor(&number, divisor)?
            }
            Div(sign) if let Some(bits) = second => {
                self.divide(left, scalar::number(sign, from, bits), sign, from)?.quotient
            }
            Rem(sign) if let Some(bits) = second => {
                let divisor = scalar::number(sign, from, bits);
                let Division { dividend, quotient } = self.divide(left, divisor, sign, from)?;
                dividend.plus(-divisor, &quotient)?
            }
            And | Or | Xor
                if let Some(mask) = constant
                    && runs_of_ones(mask) <= MAX_RUNS =>
            {
                let common = self.masked(varying, mask, from)?;
                // A sum has the common bits twice. `|` wants them once, and `^` not at all.
                let sum = varying.offset(mask.into())?;
                match operation {
                    And => common,
                    Or => sum.minus(&common)?,
                    _ => sum.plus(-2, &common)?,
                }
            }
            Compare(sign, _) | Min(sign) | Max(sign) => {
                let left = self.number(left, sign, from)?;
                let right = self.number(right, sign, from)?;
                let difference = left.minus(&right)?;
                if let Compare(_, relation) = operation {
                    return Ok(Affine::of_truth(self.compare_with_zero(&difference, relation)?));
                }
                let (lesser, greater) = if self.is_non_negative(difference)? { (right, left) } else { (left, right) };
                if matches!(operation, Max(_)) { greater } else { lesser }
            }
            Abs => {
                let number = self.number(left, Sign::Signed, from)?;
                number.times(self.direction(&number)?)?
            }
            Resize(sign) if matches!(to, Type::Int(_)) && to.bits() > from.bits() => self.number(left, sign, from)?,
            // What is congruent in a wider type is congruent in a narrower one.
            Resize(_) => left.clone(),
            _ => return self.split_towards_constant(&values.iter().collect::<Vec<_>>()),
        })
    }

    /// Tells apart only those outcomes that the relation treats differently, so that `<` splits a cell in two.
    fn compare_with_zero(&mut self, difference: &Affine, relation: Relation) -> Result<bool, Stop> {
        let order = if relation.less != relation.equal && !self.is_non_negative(difference.clone())? {
            Ordering::Less
        } else if relation.greater != relation.equal && self.is_positive(difference)? {
            Ordering::Greater
        } else {
            Ordering::Equal
        };
        Ok(holds(relation, Some(order)))
    }

    /// Divides as C does, rounding towards zero.
    fn divide(&mut self, value: &Affine, divisor: i128, sign: Sign, held: Type) -> Result<Division, Stop> {
        let dividend = self.number(value, sign, held)?;
        if divisor == 0 {
            return undefined();
        }
        // The least number divided by -1 does not fit in its type.
        if divisor == -1 && !self.is_positive(&dividend.offset(-limits(sign, held).least)?)? {
            return undefined();
        }
        let direction = self.direction(&dividend)?;
        let magnitude = self.floor(&dividend.times(direction)?, divisor.abs())?;
        let quotient = magnitude.times(direction * divisor.signum())?;
        Ok(Division { dividend, quotient })
    }

    /// Returns `value & mask`. The bits from `low` to below `high` are `2^low * (value / 2^low)` less
    /// `2^high * (value / 2^high)`, so each start of a run of ones adds such a product, and each end takes one away.
    fn masked(&mut self, value: &Affine, mask: u64, held: Type) -> Result<Affine, Stop> {
        let changes = mask ^ (mask << 1);
        let mut kept = Affine::default();
        for bit in (0..held.bits()).filter(|bit| (changes >> bit) & 1 == 1) {
            let power = 1i128 << bit;
            let starts_run = (mask >> bit) & 1 == 1;
            let quotient = self.floor(value, power)?;
            kept = kept.plus(if starts_run { power } else { -power }, &quotient)?;
        }
        Ok(kept)
    }
}

fn runs_of_ones(mask: u64) -> u32 {
    (mask & !(mask << 1)).count_ones()
}
