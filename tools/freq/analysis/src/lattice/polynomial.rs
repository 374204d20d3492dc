//! Polynomials in several variables, with rational coefficients of any size.

use super::affine::{Affine, Variable};
use num_bigint::BigInt;
use num_integer::{Integer, binomial};
use std::collections::BTreeMap;

/// A product of variables, which are listed in order. A square has its variable twice.
type Monomial = Vec<Variable>;

/// A polynomial is kept in lowest terms, so that equal ones compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Polynomial {
    /// The numerator of each monomial's coefficient. None is zero.
    pub terms: BTreeMap<Monomial, BigInt>,
    /// The denominator of all coefficients, which is positive.
    pub denominator: BigInt,
}

impl From<&Affine> for Polynomial {
    fn from(affine: &Affine) -> Self {
        let terms = affine.terms.iter().map(|&(variable, factor)| (vec![variable], factor.into()));
        Self::new(terms.chain([(Vec::new(), affine.constant.into())]), 1.into())
    }
}

impl Polynomial {
    fn new(summands: impl IntoIterator<Item = (Monomial, BigInt)>, denominator: BigInt) -> Self {
        let mut terms = BTreeMap::<Monomial, BigInt>::new();
        for (monomial, factor) in summands {
            *terms.entry(monomial).or_default() += factor;
        }
        terms.retain(|_, factor| *factor != BigInt::ZERO);
        let mut polynomial = Self { terms, denominator };
        if polynomial.has_fractions() {
            polynomial.reduce();
        }
        polynomial
    }

    fn reduce(&mut self) {
        let divisor = self.terms.values().fold(self.denominator.clone(), |divisor, factor| divisor.gcd(factor));
        for factor in self.terms.values_mut() {
            *factor /= &divisor;
        }
        self.denominator /= &divisor;
    }

    pub fn constant(number: impl Into<BigInt>) -> Self {
        Self::new([(Vec::new(), number.into())], 1.into())
    }

    pub fn is_zero(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether the denominator is more than one.
    pub fn has_fractions(&self) -> bool {
        self.denominator.bits() > 1
    }

    /// Returns the value of a polynomial that is a whole number, and panics for any other.
    pub fn whole_number(&self) -> BigInt {
        assert!(!self.has_fractions() && self.terms.keys().all(Vec::is_empty), "{self:?} is no whole number");
        self.terms.values().sum()
    }

    pub fn mentions(&self, variable: Variable) -> bool {
        self.terms.keys().any(|monomial| monomial.contains(&variable))
    }

    /// Returns `self + times * other`.
    pub fn plus(&self, times: i128, other: &Self) -> Self {
        let own = self.terms.iter().map(|(monomial, factor)| (monomial.clone(), factor * &other.denominator));
        let added = other.terms.iter().map(|(monomial, factor)| (monomial.clone(), factor * &self.denominator * times));
        Self::new(own.chain(added), &self.denominator * &other.denominator)
    }

    pub fn times(&self, other: &Self) -> Self {
        let mut summands = Vec::new();
        for (own_monomial, own_factor) in &self.terms {
            for (other_monomial, other_factor) in &other.terms {
                let mut monomial = [&own_monomial[..], &other_monomial[..]].concat();
                monomial.sort_unstable();
                summands.push((monomial, own_factor * other_factor));
            }
        }
        Self::new(summands, &self.denominator * &other.denominator)
    }

    fn divided(self, by: i128) -> Self {
        Self::new(self.terms, self.denominator * by)
    }

    /// Returns what multiplies each power of `variable`, from the zeroth.
    fn coefficients(&self, variable: Variable) -> Vec<Self> {
        let mut by_power = Vec::<Vec<_>>::new();
        for (monomial, factor) in &self.terms {
            let others: Monomial = monomial.iter().copied().filter(|&other| other != variable).collect();
            let power = monomial.len() - others.len();
            if by_power.len() <= power {
                by_power.resize_with(power + 1, Vec::new);
            }
            by_power[power].push((others, factor.clone()));
        }
        by_power.into_iter().map(|summands| Self::new(summands, self.denominator.clone())).collect()
    }

    pub fn substitute(&self, variable: Variable, replacement: &Affine) -> Self {
        if !self.mentions(variable) {
            return self.clone();
        }
        let replacement = Self::from(replacement);
        // This is Horner's rule.
        let mut result = Self::constant(0);
        for coefficient in self.coefficients(variable).iter().rev() {
            result = result.times(&replacement).plus(1, coefficient);
        }
        result
    }

    /// Returns the sum over `variable` from `first` to `last`. It is right wherever `first <= last`.
    ///
    /// The sum of `(x + 1)^(p + 1) - x^(p + 1)` telescopes to `(last + 1)^(p + 1) - first^(p + 1)`. By the binomial
    /// theorem it is also `p + 1` times the sum of the p-th powers, plus multiples of the sums of lower powers. So each
    /// power's sum follows from those before it.
    pub fn summed(&self, variable: Variable, first: &Affine, last: &Affine) -> Self {
        let start = Self::from(first);
        let end = Self::from(last).plus(1, &Self::constant(1));
        let mut start_power = start.clone();
        let mut end_power = end.clone();
        let mut sums_of_powers = Vec::<Self>::new();
        let mut total = Self::constant(0);
        for (coefficient, power) in self.coefficients(variable).iter().zip(0i128..) {
            if power > 0 {
                start_power = start_power.times(&start);
                end_power = end_power.times(&end);
            }
            let mut telescoped = end_power.plus(-1, &start_power);
            for (lower_sum, lower_power) in sums_of_powers.iter().zip(0..) {
                telescoped = telescoped.plus(-binomial(power + 1, lower_power), lower_sum);
            }
            let sum = telescoped.divided(power + 1);
            total = total.plus(1, &coefficient.times(&sum));
            sums_of_powers.push(sum);
        }
        total
    }
}
