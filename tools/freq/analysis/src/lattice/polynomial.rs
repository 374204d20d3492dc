//! Polynomials with rational coefficients of any size.

use super::{Affine, Variable};
use num_bigint::BigInt;
use num_integer::Integer;
use std::collections::BTreeMap;

/// In lowest terms, so that equal polynomials compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Polynomial {
    /// Each product lists its variables in order, a square's twice.
    pub terms: BTreeMap<Vec<Variable>, BigInt>,
    pub denominator: BigInt,
}

impl From<&Affine> for Polynomial {
    fn from(affine: &Affine) -> Self {
        let terms = affine.terms.iter().map(|&(variable, factor)| (vec![variable], factor.into()));
        Self::new(terms.chain([(Vec::new(), affine.constant.into())]), 1.into())
    }
}

impl Polynomial {
    fn new(all: impl IntoIterator<Item = (Vec<Variable>, BigInt)>, mut denominator: BigInt) -> Self {
        let mut terms = BTreeMap::<_, BigInt>::new();
        all.into_iter().for_each(|(product, factor)| *terms.entry(product).or_default() += factor);
        terms.retain(|_, factor| *factor != BigInt::ZERO);
        if denominator.bits() > 1 {
            let divisor = terms.values().fold(denominator.clone(), |divisor, factor| divisor.gcd(factor));
            terms.values_mut().chain([&mut denominator]).for_each(|number| *number /= &divisor);
        }
        Self { terms, denominator }
    }

    pub fn constant(number: impl Into<BigInt>) -> Self {
        Self::new([(Vec::new(), number.into())], 1.into())
    }

    pub fn is_zero(&self) -> bool {
        self.terms.is_empty()
    }

    /// Of a polynomial that is a whole number.
    pub fn value(&self) -> BigInt {
        assert!(self.denominator.bits() == 1 && self.terms.keys().all(Vec::is_empty), "{self:?} is no whole number");
        self.terms.values().sum()
    }

    pub fn mentions(&self, variable: Variable) -> bool {
        self.terms.keys().any(|product| product.contains(&variable))
    }

    /// `self + by * other`.
    pub fn plus(&self, by: i128, other: &Self) -> Self {
        let own = self.terms.iter().map(|(product, factor)| (product.clone(), factor * &other.denominator));
        let added = other.terms.iter().map(|(product, factor)| (product.clone(), factor * &self.denominator * by));
        Self::new(own.chain(added), &self.denominator * &other.denominator)
    }

    pub fn times(&self, other: &Self) -> Self {
        let pairs = self.terms.iter().flat_map(|left| other.terms.iter().map(move |right| (left, right)));
        let terms = pairs.map(|(left, right)| {
            let mut product = [&left.0[..], &right.0[..]].concat();
            product.sort_unstable();
            (product, left.1 * right.1)
        });
        Self::new(terms, &self.denominator * &other.denominator)
    }

    /// What multiplies each power of `variable`, from the zeroth.
    fn by_power(&self, variable: Variable) -> Vec<Self> {
        let mut powers = Vec::<Vec<_>>::new();
        for (product, factor) in &self.terms {
            let rest: Vec<_> = product.iter().copied().filter(|&other| other != variable).collect();
            let power = product.len() - rest.len();
            powers.resize_with(powers.len().max(power + 1), Vec::new);
            powers[power].push((rest, factor.clone()));
        }
        powers.into_iter().map(|terms| Self::new(terms, self.denominator.clone())).collect()
    }

    pub fn substitute(&self, variable: Variable, by: &Affine) -> Self {
        if !self.mentions(variable) {
            return self.clone();
        }
        let by = Self::from(by);
        self.by_power(variable).iter().rfold(Self::constant(0), |higher, factor| higher.times(&by).plus(1, factor))
    }

    /// The sum over `variable` from `first` to `last`, where `first <= last`.
    ///
    /// Summing `(x + 1)^(p + 1) - x^(p + 1)` telescopes, and its binomial expansion gives the sum of the p-th powers
    /// from those of the lower ones.
    pub fn summed(&self, variable: Variable, first: &Affine, last: &Affine) -> Self {
        let (start, end) = (Self::from(first), Self::from(last).plus(1, &Self::constant(1)));
        let (mut start_power, mut end_power) = (start.clone(), end.clone());
        let (mut total, mut sums) = (Self::constant(0), Vec::<Self>::new());
        for (factor, next) in self.by_power(variable).iter().zip(1i128..) {
            if next > 1 {
                (start_power, end_power) = (start_power.times(&start), end_power.times(&end));
            }
            let lower = sums.iter().zip(0..);
            let sum = lower.fold(end_power.plus(-1, &start_power), |rest, (sum, power)| {
                rest.plus(-num_integer::binomial(next, power), sum)
            });
            let sum = Self::new(sum.terms, sum.denominator * next);
            total = total.plus(1, &factor.times(&sum));
            sums.push(sum);
        }
        total
    }
}
