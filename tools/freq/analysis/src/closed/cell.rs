//! A cell: a set of threads and iterations that linear inequalities bound, with what is known to hold on all of it.

use super::terms::Term;
use crate::lattice::{Affine, Bounds, Floor, GiveUp, System, Variable};
use num_bigint::BigInt;
use std::collections::HashMap;

#[derive(Clone)]
pub struct Cell {
    pub system: System,
    /// The number of the system's points, which is never zero.
    pub size: BigInt,
    /// The variable that numbers the iterations of each loop around the cell, from the outermost.
    pub iterations: Vec<Variable>,
    /// Rows that follow from the system, and that took a count to prove.
    pub facts: Vec<Affine>,
    /// The quotients that the system defines, each with its variable.
    pub floors: Vec<(Floor, Variable)>,
    /// The terms that have been made linear on this cell.
    pub values: HashMap<Term, Affine>,
}

/// Why work on a cell stopped.
pub enum Stop {
    /// The cell must be split along `row`, which holds for `size` of its points. The work then starts again on each
    /// part.
    Split {
        row: Affine,
        size: BigInt,
    },
    GiveUp(GiveUp),
}

impl From<GiveUp> for Stop {
    fn from(reason: GiveUp) -> Self {
        Self::GiveUp(reason)
    }
}

/// Gives up, because there is no closed form for `what`.
pub fn beyond<T>(what: &'static str) -> Result<T, Stop> {
    Err(GiveUp::Beyond(what).into())
}

/// Gives up on an undefined value. Enumeration then finds out whether a thread really branches on it.
pub fn undefined<T>() -> Result<T, Stop> {
    beyond("an undefined value")
}

impl Cell {
    /// Makes the cell that is a whole box.
    pub fn new(bounds: Vec<Bounds>) -> Self {
        let size = bounds.iter().map(|bounds| BigInt::from(bounds.extent())).product();
        let system = System { bounds, rows: Vec::new() };
        Self { system, size, iterations: Vec::new(), facts: Vec::new(), floors: Vec::new(), values: HashMap::new() }
    }

    /// Returns the part in which `row` holds, which has `size` points. All that was known of the whole holds for it.
    pub fn narrowed(mut self, row: Affine, size: BigInt) -> Result<Self, GiveUp> {
        self.system.rows.push(row);
        let system = self.system.simplified()?.expect("a cell has points");
        Ok(Self { system, size, ..self })
    }

    /// Whether `row` is known to hold on the whole cell, without counting.
    pub fn is_known_to_hold(&self, row: &Affine) -> bool {
        self.facts.contains(row) || self.system.plainly_implies(row)
    }

    /// Returns the variable that stands for a quotient, and adds it if it is new.
    pub fn variable_of_floor(&mut self, floor: Floor) -> Result<Variable, GiveUp> {
        if let Some(&(_, quotient)) = self.floors.iter().find(|(known, _)| *known == floor) {
            return Ok(quotient);
        }
        let quotient = self.system.add_variable(Bounds::ZERO);
        self.system.define_floor(quotient, &floor)?;
        self.floors.push((floor, quotient));
        Ok(quotient)
    }
}
