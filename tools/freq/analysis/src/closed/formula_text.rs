//! Writes the cases of a count as an expression of C, such as `(n <= 128) * ((n * n + n) / 2) + (n >= 129) * 8256`.

use super::cases::{Cases, Guard};
use crate::lattice::{Affine, Bounds, Floor, Polynomial, Sum, Variable};
use num_bigint::Sign;
use std::cmp::Reverse;

pub struct FormulaWriter<'a> {
    /// The name and the greatest value of each symbol.
    pub symbols: &'a [(String, u64)],
    /// The sum that the cases come from, which says what their variables are.
    pub sum: &'a Sum,
}

impl FormulaWriter<'_> {
    pub fn formula(&self, cases: &Cases) -> String {
        if cases.is_empty() {
            return "0".into();
        }
        let summands: Vec<_> = cases.iter().map(|(guard, polynomial)| self.case(guard, polynomial)).collect();
        summands.join(" + ")
    }

    fn case(&self, guard: &Guard, polynomial: &Polynomial) -> String {
        let tests = self.tests(guard);
        if tests.is_empty() {
            return self.polynomial(polynomial);
        }
        format!("({}) * {}", tests.join(" && "), self.factor(polynomial))
    }

    /// Leaves out the bounds that every value of a symbol meets.
    fn tests(&self, guard: &Guard) -> Vec<String> {
        let mut tests = Vec::new();
        for (&Bounds { least, most }, (name, greatest)) in guard.bounds.iter().zip(self.symbols) {
            if least == most {
                tests.push(format!("{name} == {least}"));
                continue;
            }
            if least > 0 {
                tests.push(format!("{name} >= {least}"));
            }
            if most < i128::from(*greatest) {
                tests.push(format!("{name} <= {most}"));
            }
        }
        for row in &guard.rows {
            tests.push(format!("{} >= {}", self.side(row, 1), self.side(row, -1)));
        }
        tests
    }

    /// Writes the terms of a row that have the given sign, without that sign.
    fn side(&self, row: &Affine, sign: i128) -> String {
        let terms = row.terms.iter().map(|&(variable, factor)| (variable, (factor * sign).max(0)));
        let side = Affine::new(terms, (row.constant * sign).max(0));
        self.polynomial(&Polynomial::from(&side))
    }

    /// Writes the terms from the highest degree down.
    fn polynomial(&self, polynomial: &Polynomial) -> String {
        if polynomial.is_zero() {
            return "0".into();
        }
        let mut terms: Vec<_> = polynomial.terms.iter().collect();
        terms.sort_by_key(|(monomial, _)| Reverse(monomial.len()));
        let mut text = String::new();
        for (monomial, coefficient) in terms {
            let is_negative = coefficient.sign() == Sign::Minus;
            if !text.is_empty() {
                text += if is_negative { " - " } else { " + " };
            } else if is_negative {
                text += "-";
            }
            let mut factors = Vec::new();
            let is_unit = coefficient.bits() == 1;
            if !is_unit || monomial.is_empty() {
                factors.push(coefficient.magnitude().to_string());
            }
            factors.extend(monomial.iter().map(|&variable| self.variable(variable)));
            text += &factors.join(" * ");
        }
        if polynomial.has_fractions() { format!("({text}) / {}", polynomial.denominator) } else { text }
    }

    /// Writes a polynomial so that it can be multiplied or divided: in brackets, unless it is a plain product.
    fn factor(&self, polynomial: &Polynomial) -> String {
        let text = self.polynomial(polynomial);
        let is_product = polynomial.terms.len() < 2 && !polynomial.has_fractions() && !text.starts_with('-');
        if is_product { text } else { format!("({text})") }
    }

    fn variable(&self, variable: Variable) -> String {
        if let Some(index) = variable.checked_sub(self.sum.first_floor) {
            let Floor { of, by } = &self.sum.floors[index];
            return format!("({} / {by})", self.factor(&Polynomial::from(of)));
        }
        let (name, _) = &self.symbols[variable - self.sum.symbols.start];
        name.clone()
    }
}
