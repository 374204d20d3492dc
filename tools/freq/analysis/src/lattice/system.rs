//! A box of integer points, cut by linear inequalities.

use super::affine::{Affine, Floor, Variable};
use super::bounds::Bounds;
use super::give_up::Result;

/// Two rows can narrow each other's variables one value at a time, so narrowing stops after this many rounds.
const NARROWING_ROUNDS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct System {
    /// The bounds of each variable.
    pub bounds: Vec<Bounds>,
    /// The system's points are those at which every row is at least zero.
    pub rows: Vec<Affine>,
}

/// What one pass over the rows did to the bounds.
enum Narrowing {
    Unchanged,
    Narrowed,
    /// The rows contradict the bounds or each other.
    Empty,
}

impl System {
    /// Makes a system of unused variables, which has one point.
    pub fn with_unused_variables(count: usize) -> Self {
        Self { bounds: vec![Bounds::ZERO; count], rows: Vec::new() }
    }

    pub fn add_variable(&mut self, bounds: Bounds) -> Variable {
        self.bounds.push(bounds);
        self.bounds.len() - 1
    }

    /// Makes the unused variable `quotient` stand for a floor. Each point has one such value, so no count changes.
    pub fn define_floor(&mut self, quotient: Variable, Floor { of, by }: &Floor) -> Result<()> {
        self.bounds[quotient] = of.range(&self.bounds)?.divided(*by);
        let remainder = of.plus(-by, &Affine::of(quotient))?;
        self.rows.push(Affine::from(by - 1).minus(&remainder)?);
        self.rows.push(remainder);
        Ok(())
    }

    /// Returns a copy with one more row.
    pub fn with(&self, row: Affine) -> Self {
        let mut narrower = self.clone();
        narrower.rows.push(row);
        narrower
    }

    /// Returns the number of values within a variable's bounds.
    pub fn extent(&self, variable: Variable) -> i128 {
        self.bounds[variable].extent()
    }

    pub fn mentions(&self, variable: Variable) -> bool {
        self.rows.iter().any(|row| row.mentions(variable))
    }

    /// Returns a variable's bounds as rows.
    pub fn bound_rows(&self, variable: Variable) -> [Affine; 2] {
        let Bounds { least, most } = self.bounds[variable];
        [Affine::new([(variable, 1)], -least), Affine::new([(variable, -1)], most)]
    }

    /// Returns the same points with fewer rows and narrower bounds, or `None` if it is plain that there are none.
    /// A system that is returned may still be empty: only a count settles that.
    pub fn simplified(mut self) -> Result<Option<Self>> {
        if self.bounds.iter().any(|bounds| bounds.is_empty()) {
            return Ok(None);
        }
        for _ in 0..NARROWING_ROUNDS {
            match self.narrow_bounds()? {
                Narrowing::Narrowed => {}
                Narrowing::Unchanged => break,
                Narrowing::Empty => return Ok(None),
            }
        }
        for index in (0..self.rows.len()).rev() {
            let row = self.rows.remove(index);
            if !self.plainly_implies(&row) {
                self.rows.push(row);
            }
        }
        Ok(Some(self))
    }

    /// Narrows the bounds by each row in turn, and drops the rows that the bounds then imply.
    fn narrow_bounds(&mut self) -> Result<Narrowing> {
        let mut outcome = Narrowing::Unchanged;
        for row in std::mem::take(&mut self.rows) {
            let row = row.settled(&self.bounds)?.tightened();
            let range = row.range(&self.bounds)?;
            if range.most < 0 || self.has_opposite_within(&row, 0) {
                return Ok(Narrowing::Empty);
            }
            if range.least >= 0 {
                continue;
            }
            for &(variable, factor) in &row.terms {
                // The row holds only while the variable is this close to the end at which the row is greatest.
                let slack = range.most / factor.abs();
                let bounds = &mut self.bounds[variable];
                if slack < bounds.most - bounds.least {
                    if factor > 0 {
                        bounds.least = bounds.most - slack;
                    } else {
                        bounds.most = bounds.least + slack;
                    }
                    outcome = Narrowing::Narrowed;
                }
            }
            // A row on one variable is now part of its bounds.
            if row.terms.len() > 1 {
                self.rows.push(row);
            }
        }
        Ok(outcome)
    }

    /// Whether some row limits `row` from the other side, with a [gap](Affine::gap_to) of less than `distance`.
    pub fn has_opposite_within(&self, row: &Affine, distance: i128) -> bool {
        self.rows.iter().any(|other| row.gap_to(other).is_some_and(|gap| gap < distance))
    }

    /// Whether `row` follows from one single row and the bounds.
    pub fn plainly_implies(&self, row: &Affine) -> bool {
        self.rows.iter().any(|other| row.is_never_below(other, &self.bounds))
    }

    /// Returns an expression that two opposite rows make equal to `variable`, if there is one.
    pub fn solve(&self, variable: Variable) -> Option<Affine> {
        let is_equation = |row: &Affine| self.rows.iter().any(|other| row.gap_to(other) == Some(0));
        let equation = self.rows.iter().find(|row| row.factor(variable) == -1 && is_equation(row))?;
        Some(equation.without(variable))
    }

    /// Takes out the rows on a variable, with those of its bounds that they do not imply, and leaves it unused.
    fn take_rows(&mut self, variable: Variable) -> Vec<Affine> {
        let mut taken: Vec<_> = self.rows.extract_if(.., |row| row.mentions(variable)).collect();
        for bound in self.bound_rows(variable) {
            let implies_bound = |row: &Affine| {
                row.factor(variable) == bound.factor(variable) && bound.is_never_below(row, &self.bounds)
            };
            if !taken.iter().any(implies_bound) {
                taken.push(bound);
            }
        }
        self.bounds[variable] = Bounds::ZERO;
        taken
    }

    /// Takes a variable out of the system, and returns the rows that limit it from below and from above.
    pub fn take_limits(&mut self, variable: Variable) -> (Vec<Affine>, Vec<Affine>) {
        self.take_rows(variable).into_iter().partition(|row| row.factor(variable) > 0)
    }

    /// Replaces a variable by an expression in the others.
    pub fn substitute(&mut self, variable: Variable, replacement: &Affine) -> Result<()> {
        for row in self.take_rows(variable) {
            self.rows.push(row.substitute(variable, replacement)?);
        }
        Ok(())
    }
}
