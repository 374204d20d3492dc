//! Linear expressions over integer variables. Arithmetic that overflows gives up.

use super::{OVERFLOW, Result};
use num_integer::Integer;

pub type Variable = usize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Affine {
    /// In order of variable, and none with a zero factor.
    pub terms: Vec<(Variable, i128)>,
    pub constant: i128,
}

/// `a + b * c`, kept clear of the one number that cannot be negated.
fn add_product(a: i128, b: i128, c: i128) -> Result<i128> {
    b.checked_mul(c)
        .and_then(|product| product.checked_add(a))
        .filter(|sum| sum.unsigned_abs() < 1 << 126)
        .ok_or(OVERFLOW)
}

impl From<i128> for Affine {
    fn from(constant: i128) -> Self {
        Self { terms: Vec::new(), constant }
    }
}

impl Affine {
    /// Each variable may come once.
    pub fn new(terms: impl IntoIterator<Item = (Variable, i128)>, constant: i128) -> Self {
        let mut terms: Vec<_> = terms.into_iter().filter(|term| term.1 != 0).collect();
        terms.sort_unstable();
        Self { terms, constant }
    }

    pub fn of(variable: Variable) -> Self {
        Self::new([(variable, 1)], 0)
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn factor(&self, variable: Variable) -> i128 {
        self.terms.iter().find(|term| term.0 == variable).map_or(0, |term| term.1)
    }

    pub fn without(&self, variable: Variable) -> Self {
        Self::new(self.terms.iter().copied().filter(|term| term.0 != variable), self.constant)
    }

    /// `self + by * other`.
    pub fn plus(&self, by: i128, other: &Self) -> Result<Self> {
        let mut terms = self.terms.clone();
        for &(variable, factor) in &other.terms {
            match terms.binary_search_by_key(&variable, |term| term.0) {
                Ok(at) => terms[at].1 = add_product(terms[at].1, by, factor)?,
                Err(at) => terms.insert(at, (variable, add_product(0, by, factor)?)),
            }
        }
        terms.retain(|term| term.1 != 0);
        Ok(Self { terms, constant: add_product(self.constant, by, other.constant)? })
    }

    pub fn minus(&self, other: &Self) -> Result<Self> {
        self.plus(-1, other)
    }

    pub fn times(&self, by: i128) -> Result<Self> {
        Self::default().plus(by, self)
    }

    pub fn offset(&self, by: i128) -> Result<Self> {
        self.plus(by, &1.into())
    }

    /// Is at least zero exactly where `self` is not.
    pub fn opposite(&self) -> Result<Self> {
        Self::from(-1).minus(self)
    }

    pub fn substitute(&self, variable: Variable, by: &Self) -> Result<Self> {
        self.without(variable).plus(self.factor(variable), by)
    }

    /// The least and the greatest value within `bounds`.
    pub fn range(&self, bounds: &[(i128, i128)]) -> Result<(i128, i128)> {
        self.terms.iter().try_fold((self.constant, self.constant), |(least, most), &(variable, factor)| {
            let (low, high) = bounds[variable];
            let (low, high) = if factor > 0 { (low, high) } else { (high, low) };
            Ok((add_product(least, factor, low)?, add_product(most, factor, high)?))
        })
    }

    /// Without the variables that `bounds` leave one value.
    pub fn settled(mut self, bounds: &[(i128, i128)]) -> Result<Self> {
        for &(variable, factor) in self.terms.iter().filter(|term| bounds[term.0].0 == bounds[term.0].1) {
            self.constant = add_product(self.constant, factor, bounds[variable].0)?;
        }
        self.terms.retain(|term| bounds[term.0].0 != bounds[term.0].1);
        Ok(self)
    }

    /// Of the factors; zero if there are none.
    pub fn divisor(&self) -> i128 {
        self.terms.iter().fold(0, |divisor, term| if divisor == 1 { 1 } else { divisor.gcd(&term.1) })
    }

    /// Each factor and the constant divided, rounding down.
    pub fn divided(mut self, by: i128) -> Self {
        if by > 1 {
            self.terms.iter_mut().for_each(|term| term.1 = term.1.div_euclid(by));
            self.terms.retain(|term| term.1 != 0);
            self.constant = self.constant.div_euclid(by);
        }
        self
    }

    /// The same inequality, `self >= 0`, in lowest terms.
    pub fn tightened(self) -> Self {
        let divisor = self.divisor();
        self.divided(divisor)
    }

    /// `self + other`, if that is a constant.
    pub fn gap_to(&self, other: &Self) -> Option<i128> {
        let cancels = self.terms.iter().map(|&(variable, factor)| (variable, -factor)).eq(other.terms.iter().copied());
        cancels.then(|| self.constant + other.constant)
    }
}
