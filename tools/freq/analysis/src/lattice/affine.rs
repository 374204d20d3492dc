//! Linear expressions over integer variables. Arithmetic that would overflow gives up.
//!
//! As a row of a system, an expression stands for the inequality `expression >= 0`.

use super::bounds::Bounds;
use super::give_up::{OVERFLOW, Result};
use num_integer::Integer;

/// A position in a system's list of bounds.
pub type Variable = usize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Affine {
    /// Each variable with its factor, in the order of the variables. No factor is zero.
    pub terms: Vec<(Variable, i128)>,
    pub constant: i128,
}

/// The quotient `of / by`, rounded down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Floor {
    pub of: Affine,
    pub by: i128,
}

/// Returns `a + b * c`, if that is small enough to be negated, and to be added to another such result, unchecked.
fn add_product(a: i128, b: i128, c: i128) -> Result<i128> {
    match b.checked_mul(c).and_then(|product| product.checked_add(a)) {
        Some(sum) if sum.unsigned_abs() < 1 << 126 => Ok(sum),
        _ => Err(OVERFLOW),
    }
}

impl From<i128> for Affine {
    fn from(constant: i128) -> Self {
        Self { terms: Vec::new(), constant }
    }
}

impl Affine {
    /// No variable may come twice in `terms`.
    pub fn new(terms: impl IntoIterator<Item = (Variable, i128)>, constant: i128) -> Self {
        let mut terms: Vec<_> = terms.into_iter().filter(|&(_, factor)| factor != 0).collect();
        terms.sort_unstable();
        Self { terms, constant }
    }

    pub fn of(variable: Variable) -> Self {
        Self::new([(variable, 1)], 0)
    }

    /// Returns the constant 1 or 0.
    pub fn of_truth(truth: bool) -> Self {
        Self::from(i128::from(truth))
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable> {
        self.terms.iter().map(|&(variable, _)| variable)
    }

    pub fn factor(&self, variable: Variable) -> i128 {
        self.terms.iter().find(|&&(own, _)| own == variable).map_or(0, |&(_, factor)| factor)
    }

    pub fn mentions(&self, variable: Variable) -> bool {
        self.factor(variable) != 0
    }

    pub fn without(&self, variable: Variable) -> Self {
        Self::new(self.terms.iter().copied().filter(|&(own, _)| own != variable), self.constant)
    }

    /// Gives each variable another number. No two may get the same.
    pub fn renumbered(&self, new_number: impl Fn(Variable) -> Variable) -> Self {
        Self::new(self.terms.iter().map(|&(variable, factor)| (new_number(variable), factor)), self.constant)
    }

    /// Returns `self + times * other`.
    pub fn plus(&self, times: i128, other: &Self) -> Result<Self> {
        let mut terms = self.terms.clone();
        for &(variable, factor) in &other.terms {
            match terms.binary_search_by_key(&variable, |&(own, _)| own) {
                Ok(position) => {
                    let (_, own_factor) = &mut terms[position];
                    *own_factor = add_product(*own_factor, times, factor)?;
                }
                Err(position) => terms.insert(position, (variable, add_product(0, times, factor)?)),
            }
        }
        terms.retain(|&(_, factor)| factor != 0);
        Ok(Self { terms, constant: add_product(self.constant, times, other.constant)? })
    }

    pub fn minus(&self, other: &Self) -> Result<Self> {
        self.plus(-1, other)
    }

    pub fn times(&self, factor: i128) -> Result<Self> {
        Self::default().plus(factor, self)
    }

    /// Returns `self + constant`.
    pub fn offset(&self, constant: i128) -> Result<Self> {
        self.plus(constant, &1.into())
    }

    /// Returns the row that holds exactly where this one does not.
    pub fn opposite(&self) -> Result<Self> {
        Self::from(-1).minus(self)
    }

    pub fn substitute(&self, variable: Variable, replacement: &Self) -> Result<Self> {
        self.without(variable).plus(self.factor(variable), replacement)
    }

    /// Returns the least and the greatest value of the expression while each variable is within its `bounds`.
    pub fn range(&self, bounds: &[Bounds]) -> Result<Bounds> {
        let mut range = Bounds::only(self.constant);
        for &(variable, factor) in &self.terms {
            let Bounds { least, most } = bounds[variable];
            let (lowering, raising) = if factor > 0 { (least, most) } else { (most, least) };
            range.least = add_product(range.least, factor, lowering)?;
            range.most = add_product(range.most, factor, raising)?;
        }
        Ok(range)
    }

    /// Whether this is at least `other` everywhere within `bounds`. An overflow counts as no.
    pub fn is_never_below(&self, other: &Self, bounds: &[Bounds]) -> bool {
        self.minus(other).and_then(|difference| difference.range(bounds)).is_ok_and(|range| range.least >= 0)
    }

    /// Replaces each variable to which `bounds` leave one value by that value.
    pub fn settled(mut self, bounds: &[Bounds]) -> Result<Self> {
        for &(variable, factor) in &self.terms {
            if bounds[variable].has_one_value() {
                self.constant = add_product(self.constant, factor, bounds[variable].least)?;
            }
        }
        self.terms.retain(|&(variable, _)| !bounds[variable].has_one_value());
        Ok(self)
    }

    /// Returns the greatest common divisor of the factors, or zero if there are none.
    pub fn common_divisor(&self) -> i128 {
        let mut divisor = 0;
        for (_, factor) in &self.terms {
            divisor = divisor.gcd(factor);
            if divisor == 1 {
                break;
            }
        }
        divisor
    }

    /// Divides each factor and the constant, rounding down. A divisor below two changes nothing.
    pub fn divided(mut self, by: i128) -> Self {
        if by > 1 {
            for (_, factor) in &mut self.terms {
                *factor = factor.div_euclid(by);
            }
            self.terms.retain(|&(_, factor)| factor != 0);
            self.constant = self.constant.div_euclid(by);
        }
        self
    }

    /// Returns the row in lowest terms that holds for the same integer points.
    pub fn tightened(self) -> Self {
        let divisor = self.common_divisor();
        self.divided(divisor)
    }

    /// Returns `self + other`, if that is a constant. Two such rows limit one expression from both sides, and the
    /// constant is the distance between the limits.
    pub fn gap_to(&self, other: &Self) -> Option<i128> {
        let negated = self.terms.iter().map(|&(variable, factor)| (variable, -factor));
        negated.eq(other.terms.iter().copied()).then(|| self.constant + other.constant)
    }
}
