//! Turns a floating-point test of one integer, such as `i * step < limit`, into a test of the integer itself.
//!
//! Rounding keeps order, so the outcome changes at most once as the integer grows, and bisection finds where.

use super::terms::{FALSE, Form, TRUE, Term, Terms};
use crate::scalar::{apply, holds, limits, padded, to_float};
use cere_freq_kernel::{Operation, Relation, Sign, Type};

impl Terms {
    /// Returns an integer test that is equal to this comparison of floating-point terms, if there is one.
    pub fn as_integer_test(&mut self, relation: Relation, left: Term, right: Term) -> Option<Term> {
        let (varying, fixed) = if self.is_constant(left) { (right, left) } else { (left, right) };
        let (sign, integer) = self.underlying_integer(varying)?;
        // A test for equality may change its outcome twice.
        if relation.less == relation.greater || !self.is_constant(fixed) {
            return None;
        }
        let held = self.held(integer);
        let outcome_at = |number: i128| {
            let bits = number as u64 & held.mask();
            let [left, right] = [left, right].map(|side| to_float(self.held(side), self.bits_at(side, integer, bits)));
            holds(relation, left.partial_cmp(&right))
        };
        let range = limits(sign, held);
        let first_outcome = outcome_at(range.least);
        if outcome_at(range.most) == first_outcome {
            return Some(if first_outcome { TRUE } else { FALSE });
        }
        let mut last_unchanged = range.least;
        let mut first_changed = range.most;
        while first_changed - last_unchanged > 1 {
            let middle = last_unchanged.midpoint(first_changed);
            if outcome_at(middle) == first_outcome {
                last_unchanged = middle;
            } else {
                first_changed = middle;
            }
        }
        let threshold = self.constant(held, first_changed as u64);
        let relation = Relation::of(if first_outcome { "<" } else { ">=" });
        Some(self.apply(Operation::Compare(sign, relation), Type::BOOL, &[integer, threshold]))
    }

    /// Returns the integer of which `term` is a function, if that function is monotonic and never NaN.
    fn underlying_integer(&self, term: Term) -> Option<(Sign, Term)> {
        use Operation::{Ceil, FAdd, FDiv, FMul, FNeg, FResize, FSub, Floor, Rint, Round, ToFloat, Trunc};
        let Form::Apply(operation, operands) = self.form(term) else { return None };
        let number = |term: Term| self.bits(term).map(|bits| to_float(self.held(term), bits));
        let is_finite = |term| number(term).is_some_and(f64::is_finite);
        let is_factor = |term| is_finite(term) && number(term) != Some(0.0);
        let inner = match (*operation, &operands[..]) {
            (ToFloat(sign), &[integer]) => return Some((sign, integer)),
            (FResize | FNeg | Floor | Ceil | Trunc | Round | Rint, &[inner]) => inner,
            (FAdd | FSub, &[inner, other] | &[other, inner]) if is_finite(other) => inner,
            (FMul | FDiv, &[inner, other]) | (FMul, &[other, inner]) if is_factor(other) => inner,
            _ => return None,
        };
        self.underlying_integer(inner)
    }

    /// Computes a term that is made of constants and `integer` alone, for one value of `integer`.
    fn bits_at(&self, term: Term, integer: Term, integer_bits: u64) -> u64 {
        match self.form(term) {
            Form::Apply(operation, operands) if term != integer => {
                let values: Vec<_> =
                    operands.iter().map(|&operand| self.bits_at(operand, integer, integer_bits)).collect();
                let result = apply(*operation, self.held(operands[0]), self.held(term), padded(&values));
                result.expect("these operations are defined for all operands")
            }
            _ => self.bits(term).unwrap_or(integer_bits),
        }
    }
}
