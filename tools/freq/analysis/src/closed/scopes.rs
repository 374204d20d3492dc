//! Scopes: the sets of threads and iterations in which blocks run.
//!
//! Scopes form a tree. Its root is all threads of the launch, and each other scope is made from its parent by a
//! condition or by a loop. A scope is turned into cells only when its size is asked for, and it starts from its
//! parent's cells, so the work on a condition is done once for all the blocks behind it.

use super::cell::{Cell, Stop};
use super::evaluator::Evaluator;
use super::terms::{FALSE, Form, TRUE, Term, Terms};
use super::trips::add_iteration_variable;
use crate::lattice::{Bounds, GiveUp, Result, check_time, count};
use crate::launch::Shape;
use num_bigint::BigInt;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

/// All scopes together may have this many cells, which bounds the memory.
const MAX_CELLS: usize = 50_000;

/// A position in [`Scopes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope(usize);

pub const ALL_THREADS: Scope = Scope(0);

/// How a scope is made from its parent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Derivation {
    /// It has the points at which this condition holds.
    Where(Term),
    /// It has a point for each iteration that begins, of a loop that goes on while this condition holds.
    Iterations(Term),
}

struct Entry {
    /// The parent, and how the scope is made from it. Only [`ALL_THREADS`] has none.
    origin: Option<(Scope, Derivation)>,
    depth: usize,
    depends_on_thread: bool,
    /// The disjoint cells that make up the scope, once they have been asked for.
    cells: Option<Rc<[Cell]>>,
}

pub struct Scopes {
    pub terms: Terms,
    pub deadline: Instant,
    entries: Vec<Entry>,
    known: HashMap<(Scope, Derivation), Scope>,
    cell_count: usize,
}

impl Scopes {
    /// `symbols` has the bounds of each argument that is left open.
    pub fn new(shape: Shape, symbols: &[Bounds], deadline: Instant) -> Self {
        let sizes = shape.block().into_iter().chain(shape.grid());
        let mut bounds: Vec<_> = sizes.map(|size| Bounds::from_zero_to(i128::from(size) - 1)).collect();
        bounds.extend(symbols);
        let cells = Some([Cell::new(bounds)].into());
        let all_threads = Entry { origin: None, depth: 0, depends_on_thread: false, cells };
        Self { terms: Terms::new(), deadline, entries: vec![all_threads], known: HashMap::new(), cell_count: 0 }
    }

    /// Returns the number of counted loops around a scope.
    pub fn depth(&self, scope: Scope) -> usize {
        self.entries[scope.0].depth
    }

    /// Whether a scope is that of a counted loop's header.
    pub fn is_loop(&self, scope: Scope) -> bool {
        matches!(self.entries[scope.0].origin, Some((_, Derivation::Iterations(_))))
    }

    /// Whether a scope may have some threads of a thread block and lack others.
    pub fn depends_on_thread(&self, scope: Scope) -> bool {
        self.entries[scope.0].depends_on_thread
    }

    fn derive(&mut self, parent: Scope, derivation: Derivation) -> Scope {
        let (condition, depth) = match derivation {
            Derivation::Where(condition) => (condition, self.depth(parent)),
            Derivation::Iterations(condition) => (condition, self.depth(parent) + 1),
        };
        let depends_on_thread = self.depends_on_thread(parent) || self.terms.depends_on_thread(condition);
        *self.known.entry((parent, derivation)).or_insert_with(|| {
            self.entries.push(Entry { origin: Some((parent, derivation)), depth, depends_on_thread, cells: None });
            Scope(self.entries.len() - 1)
        })
    }

    /// Returns the part of a scope in which a condition holds.
    pub fn narrowed(&mut self, scope: Scope, condition: Term) -> Scope {
        if condition == TRUE {
            return scope;
        }
        let derivation = Derivation::Where(condition);
        if let Some(&known) = self.known.get(&(scope, derivation)) {
            return known;
        }
        let Form::And(first, second) = *self.terms.form(condition) else { return self.derive(scope, derivation) };
        // We narrow by one condition at a time, so that scopes share the work on their common start.
        let outer = self.narrowed(scope, first);
        let inner = self.narrowed(outer, second);
        self.known.insert((scope, derivation), inner);
        inner
    }

    /// Returns the scope of the header of a loop that is entered in `scope`, and goes on while `condition` holds.
    pub fn iterations(&mut self, scope: Scope, condition: Term) -> Scope {
        self.derive(scope, Derivation::Iterations(condition))
    }

    /// Returns the number of a scope's points.
    pub fn size(&mut self, scope: Scope) -> Result<BigInt> {
        Ok(self.cells(scope)?.iter().map(|cell| &cell.size).sum())
    }

    pub fn cells(&mut self, scope: Scope) -> Result<Rc<[Cell]>> {
        // An unrolled loop makes a long chain of scopes, so this does not recurse.
        let mut missing = Vec::new();
        let mut ancestor = scope;
        let mut cells = loop {
            let entry = &self.entries[ancestor.0];
            if let Some(cells) = &entry.cells {
                break Rc::clone(cells);
            }
            let (parent, derivation) = entry.origin.expect("the outermost scope has its cell");
            missing.push((ancestor, derivation));
            ancestor = parent;
        };
        for (child, derivation) in missing.into_iter().rev() {
            cells = self.derive_cells(cells.to_vec(), derivation)?.into();
            self.cell_count += cells.len();
            self.entries[child.0].cells = Some(Rc::clone(&cells));
        }
        Ok(cells)
    }

    /// Turns a parent's cells into its child's, and splits each as often as the evaluator asks.
    fn derive_cells(&self, mut pending: Vec<Cell>, derivation: Derivation) -> Result<Vec<Cell>> {
        let mut kept = Vec::new();
        while let Some(mut cell) = pending.pop() {
            check_time(self.deadline)?;
            if self.cell_count + kept.len() + pending.len() > MAX_CELLS {
                return Err(GiveUp::Beyond("conditions with so many cases"));
            }
            match self.derive_cell(&mut cell, derivation) {
                Ok(true) => kept.push(cell),
                Ok(false) => {}
                Err(Stop::GiveUp(reason)) => return Err(reason),
                Err(Stop::Split { row, size }) => {
                    if size != cell.size {
                        pending.push(cell.clone().narrowed(row.opposite()?, &cell.size - &size)?);
                    }
                    pending.push(cell.narrowed(row, size)?);
                }
            }
        }
        Ok(kept)
    }

    /// Says whether the cell belongs to the child. For a loop it always does, and it gains the iteration's variable.
    fn derive_cell(&self, cell: &mut Cell, derivation: Derivation) -> Result<bool, Stop> {
        let depth = cell.iterations.len();
        let mut evaluator = Evaluator { terms: &self.terms, cell, deadline: self.deadline };
        match derivation {
            Derivation::Where(FALSE) => Ok(false),
            Derivation::Where(condition) => evaluator.truth(condition),
            Derivation::Iterations(condition) => {
                let margins = evaluator.falling_margins(depth, condition)?;
                let iteration = add_iteration_variable(&mut cell.system, &margins)?;
                cell.iterations.push(iteration);
                cell.size = count(cell.system.clone(), self.deadline)?;
                Ok(true)
            }
        }
    }
}
