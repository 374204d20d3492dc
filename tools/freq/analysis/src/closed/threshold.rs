//! Turns a floating-point test of one integer, such as `i * step < limit`, into an integer test.
//!
//! Rounding keeps order, so the outcome changes at most once as the integer grows, and bisection finds where.

use super::terms::{FALSE, Form, TRUE, Term, Terms};
use crate::scalar::{apply, holds, limits, to_float};
use cere_dumps_format::kernel::{Operation, Relation, Sign, Type};

impl Terms {
    pub fn threshold(&mut self, relation: Relation, left: Term, right: Term) -> Option<Term> {
        let (varying, fixed) = if self.bits(left).is_some() { (right, left) } else { (left, right) };
        let (sign, integer) = self.only_integer(varying)?;
        if relation.less == relation.greater || self.bits(fixed).is_none() {
            return None;
        }
        let held = self.held(integer);
        let outcome = |number: i128| {
            let [left, right] = [left, right]
                .map(|side| to_float(self.held(side), self.at(side, integer, number as u64 & held.mask())));
            holds(relation, left.partial_cmp(&right))
        };
        let (mut last_alike, mut first_other) = limits(sign, held);
        let at_least = outcome(last_alike);
        if outcome(first_other) == at_least {
            return Some(if at_least { TRUE } else { FALSE });
        }
        while first_other - last_alike > 1 {
            let middle = last_alike.midpoint(first_other);
            *if outcome(middle) == at_least { &mut last_alike } else { &mut first_other } = middle;
        }
        let limit = self.constant(held, first_other as u64);
        let relation = Relation::of(if at_least { "<" } else { ">=" });
        Some(self.apply(Operation::Compare(sign, relation), Type::BOOL, &[integer, limit]))
    }

    /// The integer of which `term` is a monotonic function that is never NaN.
    fn only_integer(&self, term: Term) -> Option<(Sign, Term)> {
        use Operation::*;
        let Form::Apply(operation, operands) = self.form(term) else { return None };
        let number =
            |one: Term| self.bits(one).map(|bits| to_float(self.held(one), bits)).filter(|one| one.is_finite());
        let is_factor = |one| number(one).is_some_and(|factor| factor != 0.0);
        let inner = match (*operation, &operands[..]) {
            (ToFloat(sign), &[integer]) => return Some((sign, integer)),
            (FResize | FNeg | Floor | Ceil | Trunc | Round | Rint, &[inner]) => inner,
            (FAdd | FSub, &[inner, other] | &[other, inner]) if number(other).is_some() => inner,
            (FMul | FDiv, &[inner, other]) | (FMul, &[other, inner]) if is_factor(other) => inner,
            _ => return None,
        };
        self.only_integer(inner)
    }

    fn at(&self, term: Term, integer: Term, bits: u64) -> u64 {
        match self.form(term) {
            Form::Apply(operation, operands) if term != integer => {
                let values =
                    std::array::from_fn(|index| operands.get(index).map_or(0, |&one| self.at(one, integer, bits)));
                apply(*operation, self.held(operands[0]), self.held(term), values).expect("these operations are total")
            }
            _ => self.bits(term).unwrap_or(bits),
        }
    }
}
