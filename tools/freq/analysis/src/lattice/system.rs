//! A box of integer points, cut by linear inequalities.

use super::{Affine, Result, Variable};

/// Two inequalities can narrow each other's variables one by one, so narrowing stops after this many rounds.
const ROUNDS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct System {
    /// Each variable's least and greatest value.
    pub bounds: Vec<(i128, i128)>,
    /// Each is at least zero.
    pub rows: Vec<Affine>,
}

impl System {
    pub fn add_variable(&mut self, bounds: (i128, i128)) -> Variable {
        self.bounds.push(bounds);
        self.bounds.len() - 1
    }

    /// Makes `quotient` stand for `of / by`, rounded down. Each point has one such value, so no count changes.
    pub fn define_floor(&mut self, quotient: Variable, of: &Affine, by: i128) -> Result<()> {
        let (least, most) = of.range(&self.bounds)?;
        self.bounds[quotient] = (least.div_euclid(by), most.div_euclid(by));
        let rest = of.plus(-by, &Affine::of(quotient))?;
        self.rows.extend([Affine::from(by - 1).minus(&rest)?, rest]);
        Ok(())
    }

    pub fn with(&self, row: Affine) -> Self {
        let mut narrower = self.clone();
        narrower.rows.push(row);
        narrower
    }

    pub fn extent(&self, variable: Variable) -> i128 {
        self.bounds[variable].1 - self.bounds[variable].0 + 1
    }

    pub fn mentions(&self, variable: Variable) -> bool {
        self.rows.iter().any(|row| row.factor(variable) != 0)
    }

    /// The inequalities that a variable's bounds stand for.
    pub fn bound_rows(&self, variable: Variable) -> [Affine; 2] {
        let (least, most) = self.bounds[variable];
        [Affine::new([(variable, 1)], -least), Affine::new([(variable, -1)], most)]
    }

    /// The same points with fewer rows and narrower bounds, or `None` if it is plain that there are none.
    pub fn simplified(mut self) -> Result<Option<Self>> {
        if self.bounds.iter().any(|(least, most)| least > most) {
            return Ok(None);
        }
        for _ in 0..ROUNDS {
            let mut narrowed = false;
            for row in std::mem::take(&mut self.rows) {
                let row = row.settled(&self.bounds)?.tightened();
                let (least, most) = row.range(&self.bounds)?;
                if most < 0 || self.rows.iter().any(|other| row.gap_to(other).is_some_and(|gap| gap < 0)) {
                    return Ok(None);
                }
                if least >= 0 {
                    continue;
                }
                for &(variable, factor) in &row.terms {
                    let ((low, high), slack) = (self.bounds[variable], most / factor.abs());
                    if slack < high - low {
                        self.bounds[variable] = if factor > 0 { (high - slack, high) } else { (low, low + slack) };
                        narrowed = true;
                    }
                }
                if row.terms.len() > 1 {
                    self.rows.push(row);
                }
            }
            if !narrowed {
                break;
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

    /// Whether `row` is nowhere in the box less than one of the rows.
    pub fn plainly_implies(&self, row: &Affine) -> bool {
        self.rows
            .iter()
            .any(|other| row.minus(other).and_then(|gap| gap.range(&self.bounds)).is_ok_and(|gap| gap.0 >= 0))
    }

    /// An expression that two opposite rows make equal to `variable`.
    pub fn solve(&self, variable: Variable) -> Option<Affine> {
        let is_equation =
            |row: &&Affine| row.factor(variable) == -1 && self.rows.iter().any(|other| row.gap_to(other) == Some(0));
        self.rows.iter().find(is_equation).map(|row| row.without(variable))
    }

    /// Takes out the rows on a variable, its bounds included, and leaves it the one value zero.
    pub fn take_rows(&mut self, variable: Variable) -> Vec<Affine> {
        let mut taken: Vec<_> = self.rows.extract_if(.., |row| row.factor(variable) != 0).collect();
        for bound in self.bound_rows(variable) {
            let is_implied = |row: &Affine| {
                row.factor(variable) == bound.factor(variable)
                    && bound.minus(row).and_then(|gap| gap.range(&self.bounds)).is_ok_and(|gap| gap.0 >= 0)
            };
            if !taken.iter().any(is_implied) {
                taken.push(bound);
            }
        }
        self.bounds[variable] = (0, 0);
        taken
    }

    /// Puts an expression in the other variables in a variable's place.
    pub fn substitute(&mut self, variable: Variable, by: &Affine) -> Result<()> {
        for row in self.take_rows(variable) {
            self.rows.push(row.substitute(variable, by)?);
        }
        Ok(())
    }
}
