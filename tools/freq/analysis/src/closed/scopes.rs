//! The sets of threads and iterations in which blocks run, each as disjoint cells.

use super::cell::{Cell, Evaluator, Stop};
use super::terms::{FALSE, Form, TRUE, Term, Terms, mention};
use super::trips::add_iterations;
use crate::Shape;
use crate::lattice::{GiveUp, Result, Variable, check_time, count};
use num_bigint::BigInt;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

/// `threadIdx` is variables 0 to 2.
pub const BLOCK_INDEX: Variable = 3;
pub const FIRST_SYMBOL: Variable = 6;
/// In all scopes together. This bounds the memory.
const MAX_CELLS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope(usize);

pub const ALL_THREADS: Scope = Scope(0);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Narrowing {
    Where(Term),
    /// Each iteration that begins, of a loop that goes on while this holds.
    Iterations(Term),
}

struct Entry {
    made_from: Option<(Scope, Narrowing)>,
    depth: usize,
    varies_by_thread: bool,
    cells: Option<Rc<[Cell]>>,
}

pub struct Scopes {
    pub terms: Terms,
    pub deadline: Instant,
    entries: Vec<Entry>,
    known: HashMap<(Scope, Narrowing), Scope>,
    cells: usize,
}

impl Scopes {
    /// `symbols` has the bounds of each argument that is left open.
    pub fn new(shape: Shape, symbols: &[(i128, i128)], deadline: Instant) -> Self {
        let indices = shape.block().into_iter().chain(shape.grid()).map(|size| (0, i128::from(size) - 1));
        let cells = Some([Cell::new(indices.chain(symbols.iter().copied()).collect())].into());
        let entries = vec![Entry { made_from: None, depth: 0, varies_by_thread: false, cells }];
        Self { terms: Terms::new(), deadline, entries, known: HashMap::new(), cells: 0 }
    }

    /// How many counted loops are around it.
    pub fn depth(&self, scope: Scope) -> usize {
        self.entries[scope.0].depth
    }

    pub fn is_loop(&self, scope: Scope) -> bool {
        matches!(self.entries[scope.0].made_from, Some((_, Narrowing::Iterations(_))))
    }

    pub fn varies_by_thread(&self, scope: Scope) -> bool {
        self.entries[scope.0].varies_by_thread
    }

    fn add(&mut self, outer: Scope, narrowing: Narrowing) -> Scope {
        let (Narrowing::Where(condition) | Narrowing::Iterations(condition)) = narrowing;
        let depth = self.depth(outer) + usize::from(matches!(narrowing, Narrowing::Iterations(_)));
        let varies_by_thread = self.varies_by_thread(outer) || self.terms.mentions(condition, mention::THREAD);
        *self.known.entry((outer, narrowing)).or_insert_with(|| {
            self.entries.push(Entry { made_from: Some((outer, narrowing)), depth, varies_by_thread, cells: None });
            Scope(self.entries.len() - 1)
        })
    }

    /// One condition at a time, so that scopes share the work on their common start.
    pub fn narrowed(&mut self, scope: Scope, condition: Term) -> Scope {
        match *self.terms.form(condition) {
            _ if condition == TRUE => scope,
            _ if let Some(&known) = self.known.get(&(scope, Narrowing::Where(condition))) => known,
            Form::And(first, second) => {
                let outer = self.narrowed(scope, first);
                let inner = self.narrowed(outer, second);
                self.known.insert((scope, Narrowing::Where(condition)), inner);
                inner
            }
            _ => self.add(scope, Narrowing::Where(condition)),
        }
    }

    pub fn iterations(&mut self, scope: Scope, condition: Term) -> Scope {
        self.add(scope, Narrowing::Iterations(condition))
    }

    pub fn size(&mut self, scope: Scope) -> Result<BigInt> {
        Ok(self.cells(scope)?.iter().map(|cell| &cell.size).sum())
    }

    pub fn cells(&mut self, scope: Scope) -> Result<Rc<[Cell]>> {
        let is_missing = |scope: &Scope| self.entries[scope.0].cells.is_none();
        let outwards = std::iter::successors(Some(scope), |scope| self.entries[scope.0].made_from.map(|from| from.0));
        for missing in outwards.take_while(is_missing).collect::<Vec<_>>().into_iter().rev() {
            let (outer, narrowing) = self.entries[missing.0].made_from.expect("the outermost scope has its cell");
            let outer = self.entries[outer.0].cells.as_ref().expect("outer scopes come first").to_vec();
            let cells = self.cut(outer, narrowing)?;
            self.cells += cells.len();
            self.entries[missing.0].cells = Some(cells.into());
        }
        Ok(self.entries[scope.0].cells.clone().expect("it was just made"))
    }

    fn cut(&self, mut pending: Vec<Cell>, narrowing: Narrowing) -> Result<Vec<Cell>> {
        let mut kept = Vec::new();
        while let Some(mut cell) = pending.pop() {
            check_time(self.deadline)?;
            if self.cells + kept.len() + pending.len() > MAX_CELLS {
                return Err(GiveUp::Beyond("conditions with so many cases"));
            }
            let depth = cell.iterations.len();
            let mut evaluator = Evaluator { terms: &self.terms, cell: &mut cell, deadline: self.deadline };
            let outcome = match narrowing {
                Narrowing::Where(FALSE) => Ok(false),
                Narrowing::Where(condition) => evaluator.truth(condition),
                Narrowing::Iterations(condition) => evaluator.falling_lines(depth, condition).and_then(|lines| {
                    cell.iterations.push(add_iterations(&mut cell.system, &lines)?);
                    cell.size = count(cell.system.clone(), self.deadline)?;
                    Ok(true)
                }),
            };
            match outcome {
                Ok(is_kept) => kept.extend(is_kept.then_some(cell)),
                Err(Stop::GiveUp(reason)) => return Err(reason),
                Err(Stop::Split(row, part)) => {
                    if part != cell.size {
                        pending.push(cell.clone().narrowed(row.opposite()?, &cell.size - &part)?);
                    }
                    pending.push(cell.narrowed(row, part)?);
                }
            }
        }
        Ok(kept)
    }
}
