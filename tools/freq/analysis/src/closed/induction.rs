//! Recognises induction variables: the values to which each iteration of a loop adds the same amount.

use super::terms::{Form, Term, Terms};
use crate::lattice::check_time;
use cere_freq_kernel::{Operation, Sign, Type};
use std::time::Instant;

/// Returns what an iteration adds to a variable, if that is the same in every iteration. `current` is the variable's
/// [`Form::Unknown`], and `next` is its value in the following iteration.
pub fn increment(terms: &mut Terms, current: Term, next: Term, deadline: Instant) -> Option<Term> {
    use Operation::{Add, Resize, Select, Sub};
    let held = terms.held(current);
    let Type::Int(bits) = held else { return None };
    if next == current {
        return Some(terms.constant(held, 0));
    }
    check_time(deadline).ok()?;
    let Form::Apply(operation, operands) = terms.form(next).clone() else { return None };
    match (operation, &operands[..]) {
        // A sum in a wider type has the same low bits.
        (Resize(_), &[inner]) if terms.held(inner).bits() >= bits => increment(terms, current, inner, deadline),
        (Add | Sub, &[rest, added]) | (Add, &[added, rest]) if !terms.depends_on_unknown(added) => {
            let earlier = increment(terms, current, rest, deadline)?;
            let added = terms.apply(Resize(Sign::Unsigned), held, &[added]);
            Some(terms.apply(operation, held, &[earlier, added]))
        }
        (Select, &[condition, if_true, if_false]) => {
            let if_true = increment(terms, current, if_true, deadline)?;
            let if_false = increment(terms, current, if_false, deadline)?;
            let chosen = terms.apply(Select, held, &[condition, if_true, if_false]);
            if terms.depends_on_unknown(chosen) { None } else { Some(chosen) }
        }
        _ => None,
    }
}

/// Returns `start + increment * iteration` for the loop at `depth`, in the type of `start`.
pub fn at_iteration(terms: &mut Terms, start: Term, increment: Term, depth: usize) -> Term {
    if terms.bits(increment) == Some(0) {
        return start;
    }
    let held = terms.held(start);
    let iteration = terms.add(Type::Int(64), Form::Iteration(depth));
    let iteration = terms.apply(Operation::Resize(Sign::Unsigned), held, &[iteration]);
    let added = terms.apply(Operation::Mul, held, &[iteration, increment]);
    terms.apply(Operation::Add, held, &[start, added])
}
