//! Terms: expressions in a thread's indices, the open arguments, and the iteration numbers of loops.
//!
//! All terms live in one table, in which equal ones are stored once, so comparing two is comparing two numbers.
//! A term is simplified as it is made. That folds constants, and it lets the two sides of a branch cancel where they
//! meet again, which keeps the conditions of later blocks small.

use crate::lattice::Variable;
use crate::scalar;
use cere_freq_kernel::{Operation, Type};
use std::collections::{HashMap, HashSet};

/// The first of the three variables for `blockIdx`. Those for `threadIdx` are 0 to 2.
pub const BLOCK_INDEX: Variable = 3;
/// The variable of the first argument that is left open. The other open arguments follow it.
pub const FIRST_SYMBOL: Variable = 6;
/// Loops can be nested this deep before [`Mentions`] runs out of bits.
pub const MAX_LOOP_DEPTH: usize = 60;

/// A position in [`Terms`]. A term's operands come before it.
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
    /// How often the loop at this depth has gone round so far.
    Iteration(usize),
    /// A placeholder for something that a loop changes, while that loop is examined. The number tells them apart.
    Unknown(usize),
    /// The first iteration of the loop at this depth in which the condition fails.
    Trips(usize, Term),
    Not(Term),
    /// The second condition is evaluated only where the first holds.
    And(Term, Term),
    Apply(Operation, Vec<Term>),
}

impl Form {
    fn operands(&self) -> Vec<Term> {
        match *self {
            Self::Trips(_, only) | Self::Not(only) => vec![only],
            Self::And(first, second) => vec![first, second],
            Self::Apply(_, ref operands) => operands.clone(),
            _ => Vec::new(),
        }
    }
}

/// One of the conditions that make up an `And`.
pub struct Conjunct {
    pub test: Term,
    pub is_negated: bool,
}

/// The set of things that a term depends on, with a bit for each.
type Mentions = u64;
const THREAD_INDEX: Mentions = 1;
const UNKNOWN: Mentions = 2;

fn iteration_bit(depth: usize) -> Mentions {
    4 << depth
}

struct Entry {
    form: Form,
    held: Type,
    mentions: Mentions,
    /// The length of the longest chain of operands below the term.
    height: usize,
}

pub struct Terms {
    entries: Vec<Entry>,
    known: HashMap<(Form, Type), Term>,
    greatest_height: usize,
}

impl Terms {
    pub fn new() -> Self {
        let mut terms = Self { entries: Vec::new(), known: HashMap::new(), greatest_height: 0 };
        assert_eq!(terms.constant(Type::BOOL, 0), FALSE);
        assert_eq!(terms.constant(Type::BOOL, 1), TRUE);
        terms
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the height of the deepest term, which is how far work on it recurses.
    pub fn greatest_height(&self) -> usize {
        self.greatest_height
    }

    pub fn form(&self, term: Term) -> &Form {
        &self.entries[term.0].form
    }

    /// Returns a term's type.
    pub fn held(&self, term: Term) -> Type {
        self.entries[term.0].held
    }

    fn mentions(&self, term: Term) -> Mentions {
        self.entries[term.0].mentions
    }

    /// Whether a term can differ between the threads of one thread block.
    pub fn depends_on_thread(&self, term: Term) -> bool {
        self.mentions(term) & THREAD_INDEX != 0
    }

    pub fn depends_on_unknown(&self, term: Term) -> bool {
        self.mentions(term) & UNKNOWN != 0
    }

    pub fn depends_on_iteration(&self, term: Term, depth: usize) -> bool {
        self.mentions(term) & iteration_bit(depth) != 0
    }

    /// Returns the bits of a constant.
    pub fn bits(&self, term: Term) -> Option<u64> {
        match *self.form(term) {
            Form::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    pub fn is_constant(&self, term: Term) -> bool {
        self.bits(term).is_some()
    }

    /// Returns the term of exactly this form, without simplifying it.
    pub fn add(&mut self, held: Type, form: Form) -> Term {
        *self.known.entry((form, held)).or_insert_with_key(|(form, _)| {
            let mut inherited = 0;
            let mut height = 0;
            for Term(operand) in form.operands() {
                inherited |= self.entries[operand].mentions;
                height = height.max(self.entries[operand].height + 1);
            }
            let mentions = match *form {
                Form::Variable(0..BLOCK_INDEX) => THREAD_INDEX,
                Form::Iteration(depth) => iteration_bit(depth),
                Form::Unknown(_) => UNKNOWN,
                Form::Trips(depth, _) => inherited & !iteration_bit(depth),
                _ => inherited,
            };
            self.greatest_height = self.greatest_height.max(height);
            self.entries.push(Entry { form: form.clone(), held, mentions, height });
            Term(self.entries.len() - 1)
        })
    }

    pub fn constant(&mut self, held: Type, bits: u64) -> Term {
        self.add(held, Form::Constant(bits & held.mask()))
    }

    pub fn not(&mut self, term: Term) -> Term {
        match *self.form(term) {
            Form::Constant(0) => TRUE,
            Form::Constant(_) => FALSE,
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

    /// This takes out what two paths have in common, so that the two sides of a branch cancel.
    pub fn or(&mut self, first: Term, second: Term) -> Term {
        if let Form::And(common, first_rest) = *self.form(first)
            && let Form::And(second_start, second_rest) = *self.form(second)
            && common == second_start
        {
            let either = self.or(first_rest, second_rest);
            return self.and(common, either);
        }
        let not_first = self.not(first);
        let not_second = self.not(second);
        let neither = self.and(not_first, not_second);
        self.not(neither)
    }

    /// Returns the simplest term that we know for an operation whose result has the type `held`.
    pub fn apply(&mut self, operation: Operation, held: Type, operands: &[Term]) -> Term {
        use Operation::{Add, And, FCompare, Or, Resize, Select, Sub, Xor};
        let from = self.held(operands[0]);
        if let Some(constants) = operands.iter().map(|&operand| self.bits(operand)).collect::<Option<Vec<_>>>() {
            let bits = scalar::apply(operation, from, held, scalar::padded(&constants));
            return self.add(held, bits.map_or(Form::Undefined, Form::Constant));
        }
        let is_condition = held == Type::BOOL;
        match (operation, operands) {
            (Select, &[TRUE, chosen, _] | &[FALSE, _, chosen]) => chosen,
            (Select, &[_, if_true, if_false]) if if_true == if_false => if_true,
            (Select, &[condition, if_true, if_false]) if is_condition && self.is_constant(if_false) => {
                self.select_or_constant(condition, if_true, if_false)
            }
            (Select, &[condition, if_true, if_false]) if is_condition && self.is_constant(if_true) => {
                let opposite = self.not(condition);
                self.select_or_constant(opposite, if_false, if_true)
            }
            (And, &[first, second]) if is_condition => self.and(first, second),
            (Or, &[first, second]) if is_condition => self.or(first, second),
            (Xor, &[only, TRUE] | &[TRUE, only]) => self.not(only),
            (Add | Sub, &[only, zero]) | (Add, &[zero, only]) if self.bits(zero) == Some(0) => only,
            (Resize(_), &[only]) if from == held => only,
            // A `bool` variable is stored as a byte, so it is often widened and then narrowed again.
            (Resize(_), &[wide])
                if let Form::Apply(Resize(_), narrow) = self.form(wide)
                    && self.held(narrow[0]) == held
                    && from.bits() >= held.bits() =>
            {
                narrow[0]
            }
            (FCompare(relation), &[left, right]) if let Some(test) = self.as_integer_test(relation, left, right) => {
                test
            }
            _ => self.add(held, Form::Apply(operation, operands.to_vec())),
        }
    }

    /// Returns `condition ? chosen : constant` for truth values, which is how a compiler writes `&&` and `||`.
    fn select_or_constant(&mut self, condition: Term, chosen: Term, constant: Term) -> Term {
        let opposite = self.not(condition);
        if constant == FALSE { self.and(condition, chosen) } else { self.or(opposite, chosen) }
    }

    /// Returns `within`, with `new` in the place of each `old`.
    pub fn replace(&mut self, within: Term, old: Term, new: Term) -> Term {
        self.replace_remembering(within, old, new, &mut HashMap::new())
    }

    /// Terms share their operands, so without `done` this could take exponential time.
    fn replace_remembering(&mut self, within: Term, old: Term, new: Term, done: &mut HashMap<Term, Term>) -> Term {
        if within == old {
            return new;
        }
        let may_contain_old = within > old && self.mentions(within) & self.mentions(old) == self.mentions(old);
        if !may_contain_old {
            return within;
        }
        if let Some(&replaced) = done.get(&within) {
            return replaced;
        }
        let form = self.form(within).clone();
        let held = self.held(within);
        let mut operands = form.operands();
        for operand in &mut operands {
            *operand = self.replace_remembering(*operand, old, new, done);
        }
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

    /// Returns the conditions that must all hold for `condition` to hold, in the order in which they are evaluated.
    pub fn conjuncts(&self, condition: Term) -> Vec<Conjunct> {
        let mut conjuncts = Vec::new();
        let mut pending = vec![condition];
        let mut seen = HashSet::new();
        while let Some(next) = pending.pop() {
            if !seen.insert(next) {
                continue;
            }
            match *self.form(next) {
                Form::And(first, second) => pending.extend([second, first]),
                Form::Not(test) => conjuncts.push(Conjunct { test, is_negated: true }),
                _ => conjuncts.push(Conjunct { test: next, is_negated: false }),
            }
        }
        conjuncts
    }
}
