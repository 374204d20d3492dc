//! Expressions in a thread's indices and its loops' iteration numbers. Equal ones are one, and constants are folded.

use crate::lattice::Variable;
use crate::scalar::apply;
use cere_dumps_format::kernel::{Operation, Sign, Type, ValueId};
use std::collections::HashMap;

/// A term's operands come before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term(usize);

pub const FALSE: Term = Term(0);
pub const TRUE: Term = Term(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Constant(u64),
    Undefined,
    /// An index of the thread, or an argument that is left open.
    Variable(Variable),
    /// How often the loop at this depth has gone round.
    Iteration(usize),
    /// A value whose form is not known while a loop is examined.
    Carried(ValueId),
    /// The first iteration of the loop at this depth in which the condition fails.
    Trips(usize, Term),
    Not(Term),
    /// The second counts only if the first holds.
    And(Term, Term),
    Apply(Operation, Vec<Term>),
}

/// Sets of what a term mentions, as bits.
pub mod mention {
    pub const THREAD: u64 = 1;
    pub const CARRIED: u64 = 2;
    pub const MAX_DEPTH: usize = 60;

    pub fn iteration(depth: usize) -> u64 {
        4 << depth
    }
}

struct Entry {
    form: Form,
    held: Type,
    mentions: u64,
}

pub struct Terms {
    entries: Vec<Entry>,
    heights: Vec<usize>,
    known: HashMap<(Form, Type), Term>,
    /// Of the deepest term, which is how far working on it recurses.
    pub height: usize,
}

impl Form {
    fn operands(&self) -> Vec<Term> {
        match *self {
            Self::Trips(_, one) | Self::Not(one) => vec![one],
            Self::And(first, second) => vec![first, second],
            Self::Apply(_, ref operands) => operands.clone(),
            _ => Vec::new(),
        }
    }
}

impl Terms {
    pub fn new() -> Self {
        let mut terms = Self { entries: Vec::new(), heights: Vec::new(), known: HashMap::new(), height: 0 };
        assert_eq!([0, 1].map(|bit| terms.constant(Type::BOOL, bit)), [FALSE, TRUE]);
        terms
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn form(&self, term: Term) -> &Form {
        &self.entries[term.0].form
    }

    pub fn held(&self, term: Term) -> Type {
        self.entries[term.0].held
    }

    pub fn mentions(&self, term: Term, any_of: u64) -> bool {
        self.entries[term.0].mentions & any_of != 0
    }

    pub fn bits(&self, term: Term) -> Option<u64> {
        if let Form::Constant(bits) = *self.form(term) { Some(bits) } else { None }
    }

    pub fn add(&mut self, held: Type, form: Form) -> Term {
        *self.known.entry((form, held)).or_insert_with_key(|(form, _)| {
            let operands = form.operands();
            let inherited = operands.iter().fold(0, |all, operand| all | self.entries[operand.0].mentions);
            let mentions = match *form {
                Form::Variable(0..3) => mention::THREAD,
                Form::Iteration(depth) => mention::iteration(depth),
                Form::Carried(_) => mention::CARRIED,
                Form::Trips(depth, _) => inherited & !mention::iteration(depth),
                _ => inherited,
            };
            let height = operands.iter().map(|operand| self.heights[operand.0] + 1).max().unwrap_or(0);
            self.height = self.height.max(height);
            self.heights.push(height);
            self.entries.push(Entry { form: form.clone(), held, mentions });
            Term(self.entries.len() - 1)
        })
    }

    pub fn constant(&mut self, held: Type, bits: u64) -> Term {
        self.add(held, Form::Constant(bits & held.mask()))
    }

    pub fn not(&mut self, term: Term) -> Term {
        match *self.form(term) {
            Form::Constant(bit) => [TRUE, FALSE][bit as usize],
            Form::Not(inner) => inner,
            _ => self.add(Type::BOOL, Form::Not(term)),
        }
    }

    fn are_opposite(&self, one: Term, other: Term) -> bool {
        *self.form(one) == Form::Not(other) || *self.form(other) == Form::Not(one)
    }

    pub fn and(&mut self, first: Term, second: Term) -> Term {
        match (first, second) {
            (FALSE, _) | (_, FALSE) => FALSE,
            (TRUE, only) | (only, TRUE) => only,
            _ if first == second => first,
            _ if self.are_opposite(first, second) => FALSE,
            _ => self.add(Type::BOOL, Form::And(first, second)),
        }
    }

    /// Takes out what two paths have in common, so that the two sides of a branch come to nothing.
    pub fn or(&mut self, first: Term, second: Term) -> Term {
        if let (&Form::And(common, left), &Form::And(same, right)) = (self.form(first), self.form(second))
            && common == same
        {
            let either = self.or(left, right);
            return self.and(common, either);
        }
        let (first, second) = (self.not(first), self.not(second));
        let neither = self.and(first, second);
        self.not(neither)
    }

    pub fn apply(&mut self, operation: Operation, held: Type, operands: &[Term]) -> Term {
        use Operation::*;
        let from = self.held(operands[0]);
        if let Some(known) = operands.iter().map(|&operand| self.bits(operand)).collect::<Option<Vec<_>>>() {
            let bits =
                apply(operation, from, held, std::array::from_fn(|index| known.get(index).copied().unwrap_or(0)));
            return self.add(held, bits.map_or(Form::Undefined, Form::Constant));
        }
        match (operation, operands) {
            (Select, &[TRUE, chosen, _] | &[FALSE, _, chosen]) => chosen,
            (Select, &[_, one, same]) if one == same => one,
            (Select, &[condition, one, other])
                if held == Type::BOOL && self.bits(one).or(self.bits(other)).is_some() =>
            {
                let (when, fixed, open) = if self.bits(other).is_some() {
                    (condition, other, one)
                } else {
                    (self.not(condition), one, other)
                };
                let unless = self.not(when);
                if fixed == FALSE { self.and(when, open) } else { self.or(unless, open) }
            }
            (And, &[first, second]) if held == Type::BOOL => self.and(first, second),
            (Or, &[first, second]) if held == Type::BOOL => self.or(first, second),
            (Xor, &[only, TRUE] | &[TRUE, only]) => self.not(only),
            (Add | Sub, &[only, zero]) | (Add, &[zero, only]) if self.bits(zero) == Some(0) => only,
            (Resize(_), &[only]) if from == held => only,
            // A `bool` variable is stored as a byte.
            (Resize(_), &[wide])
                if let Form::Apply(Resize(_), narrow) = self.form(wide)
                    && self.held(narrow[0]) == held
                    && from.bits() >= held.bits() =>
            {
                narrow[0]
            }
            (FCompare(relation), &[left, right]) if let Some(test) = self.threshold(relation, left, right) => test,
            _ => self.add(held, Form::Apply(operation, operands.to_vec())),
        }
    }

    /// `start + step * iteration`, in the type of `start`.
    pub fn induction(&mut self, start: Term, step: Term, depth: usize) -> Term {
        if self.bits(step) == Some(0) {
            return start;
        }
        let (held, iteration) = (self.held(start), self.add(Type::Int(64), Form::Iteration(depth)));
        let iteration = self.apply(Operation::Resize(Sign::Unsigned), held, &[iteration]);
        let travelled = self.apply(Operation::Mul, held, &[iteration, step]);
        self.apply(Operation::Add, held, &[start, travelled])
    }

    pub fn replace(&mut self, within: Term, old: Term, new: Term) -> Term {
        self.replace_once(within, old, new, &mut HashMap::new())
    }

    fn replace_once(&mut self, within: Term, old: Term, new: Term, done: &mut HashMap<Term, Term>) -> Term {
        let needed = self.entries[old.0].mentions;
        if within <= old || self.entries[within.0].mentions & needed != needed {
            return if within == old { new } else { within };
        }
        if let Some(&known) = done.get(&within) {
            return known;
        }
        let (form, held) = (self.form(within).clone(), self.held(within));
        let operands: Vec<_> = form.operands().into_iter().map(|one| self.replace_once(one, old, new, done)).collect();
        let replaced = match form {
            Form::Trips(depth, _) => self.add(held, Form::Trips(depth, operands[0])),
            Form::Not(_) => self.not(operands[0]),
            Form::And(..) => self.and(operands[0], operands[1]),
            Form::Apply(operation, _) => self.apply(operation, held, &operands),
            _ => within,
        };
        done.insert(within, replaced);
        replaced
    }

    /// The conditions that must all hold, in order, each with whether it is negated.
    pub fn conjuncts(&self, condition: Term) -> Vec<(Term, bool)> {
        let (mut pending, mut all) = (vec![condition], Vec::new());
        let mut seen = std::collections::HashSet::new();
        while let Some(next) = pending.pop() {
            match *self.form(next) {
                _ if !seen.insert(next) => {}
                Form::And(first, second) => pending.extend([second, first]),
                Form::Not(inner) => all.push((inner, true)),
                _ => all.push((next, false)),
            }
        }
        all
    }
}
