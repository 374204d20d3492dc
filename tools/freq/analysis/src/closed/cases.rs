//! Tidies the pieces of a symbolic sum into as few cases as we can find.
//!
//! Summing leaves many pieces that overlap, and most of their rows say nothing. We cut each piece wherever another has
//! a bound, so that pieces on the same part can be added, and drop the rows that exclude no point. Then we join
//! neighbours for which one polynomial serves. None of this changes the value of the formula.

use crate::lattice::{Affine, Bounds, GiveUp, Piece, Polynomial, Result, Sum, System, Variable, check_time, count};
use num_bigint::BigInt;
use std::collections::{BTreeMap, BTreeSet};

/// A formula with more cases tells a reader nothing.
const MAX_CASES: usize = 64;
/// The same limit, for the cases before they are joined.
const MAX_PARTS: usize = 4096;
const TOO_MANY_CASES: GiveUp = GiveUp::Beyond("a count with so many cases");

/// The values of the symbols for which a case applies.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guard {
    /// The bounds of each symbol.
    pub bounds: Vec<Bounds>,
    /// Further conditions on the symbols and their quotients.
    pub rows: Vec<Affine>,
}

/// A count is the sum of the polynomials whose guards hold.
pub type Cases = BTreeMap<Guard, Polynomial>;

impl Guard {
    /// Whether `next` begins just where this guard ends along one symbol, and is the same in all else.
    fn is_followed_by(&self, next: &Self, symbol: usize) -> bool {
        let fits = |(index, (own, other)): (usize, (&Bounds, &Bounds))| {
            if index == symbol { own.most + 1 == other.least } else { own == other }
        };
        self.rows == next.rows && self.bounds.iter().zip(&next.bounds).enumerate().all(fits)
    }
}

fn add_case(cases: &mut Cases, guard: Guard, polynomial: &Polynomial) {
    let total = cases.entry(guard).or_insert_with(|| Polynomial::constant(0));
    *total = total.plus(1, polynomial);
}

/// All the values that a sum's symbols can have.
pub struct Domain<'a> {
    sum: &'a Sum,
    /// This has one point for each choice of the symbols, and defines all of the sum's floors.
    system: System,
}

impl<'a> Domain<'a> {
    pub fn new(sum: &'a Sum, symbols: &[Bounds]) -> Result<Self> {
        let mut system = System::with_unused_variables(sum.first_floor + sum.floors.len());
        system.bounds[sum.symbols.clone()].copy_from_slice(symbols);
        for (floor, quotient) in sum.floors.iter().zip(sum.first_floor..) {
            system.define_floor(quotient, floor)?;
        }
        Ok(Self { sum, system })
    }

    /// Returns the sum as a few cases.
    pub fn cases(&self) -> Result<Cases> {
        let mut cases = self.cut_pieces()?;
        cases.retain(|guard, polynomial| self.is_zero_within(polynomial, &guard.bounds) != Ok(true));
        for symbol in 0..self.sum.symbols.len() {
            cases = self.join_along(cases, symbol)?;
        }
        if cases.len() > MAX_CASES {
            return Err(TOO_MANY_CASES);
        }
        Ok(cases)
    }

    fn cut_pieces(&self) -> Result<Cases> {
        let mut cases = Cases::new();
        for Piece { system, floors, polynomial } in &self.sum.pieces {
            let mut rows: Vec<_> = floors.iter().flat_map(|&floor| system.bound_rows(floor)).collect();
            rows.extend_from_slice(&system.rows);
            for bounds in self.parts_of(system, cases.len())? {
                if let Some(guard) = self.without_idle_rows(Guard { bounds, rows: rows.clone() })? {
                    add_case(&mut cases, guard, polynomial);
                }
            }
        }
        Ok(cases)
    }

    /// Cuts the box of a piece's symbols wherever any piece has a bound, and returns the bounds of each part.
    fn parts_of(&self, system: &System, earlier_cases: usize) -> Result<Vec<Vec<Bounds>>> {
        let mut parts = vec![Vec::new()];
        for symbol in self.sum.symbols.clone() {
            let intervals = self.intervals(symbol, system.bounds[symbol]);
            if parts.len() * intervals.len() + earlier_cases > MAX_PARTS {
                return Err(TOO_MANY_CASES);
            }
            let mut longer = Vec::new();
            for start in &parts {
                longer.extend(intervals.iter().map(|&interval| [&start[..], &[interval]].concat()));
            }
            parts = longer;
        }
        Ok(parts)
    }

    /// Cuts one symbol's `bounds` wherever any piece begins or ends.
    fn intervals(&self, symbol: Variable, bounds: Bounds) -> Vec<Bounds> {
        let mut cuts = BTreeSet::new();
        for piece in &self.sum.pieces {
            let Bounds { least, most } = piece.system.bounds[symbol];
            cuts.extend([least, most + 1]);
        }
        let cuts: Vec<_> = cuts.range(bounds.least..=bounds.most + 1).copied().collect();
        cuts.windows(2).map(|pair| Bounds { least: pair[0], most: pair[1] - 1 }).collect()
    }

    /// Returns the number of choices of the symbols for which a guard holds.
    fn size(&self, guard: &Guard) -> Result<BigInt> {
        let mut system = self.system.clone();
        system.bounds[self.sum.symbols.clone()].copy_from_slice(&guard.bounds);
        system.rows.extend_from_slice(&guard.rows);
        count(system, self.sum.deadline)
    }

    /// Drops each row without which the guard holds for the same points. Returns `None` if it holds for none.
    fn without_idle_rows(&self, mut guard: Guard) -> Result<Option<Guard>> {
        let size = self.size(&guard)?;
        if size == BigInt::ZERO {
            return Ok(None);
        }
        for index in (0..guard.rows.len()).rev() {
            let row = guard.rows.remove(index);
            if self.size(&guard)? != size {
                guard.rows.push(row);
            }
        }
        guard.rows.sort();
        Ok(Some(guard))
    }

    /// Whether a polynomial becomes zero once we put in each symbol and floor to which `symbols` leave one value.
    fn is_zero_within(&self, polynomial: &Polynomial, symbols: &[Bounds]) -> Result<bool> {
        let mut all_bounds = self.system.bounds.clone();
        all_bounds[self.sum.symbols.clone()].copy_from_slice(symbols);
        for (floor, quotient) in self.sum.floors.iter().zip(self.sum.first_floor..) {
            all_bounds[quotient] = floor.of.range(&all_bounds)?.divided(floor.by);
        }
        let mut rest = polynomial.clone();
        for (variable, bounds) in all_bounds.into_iter().enumerate() {
            if bounds.has_one_value() {
                rest = rest.substitute(variable, &bounds.least.into());
            }
        }
        Ok(rest.is_zero())
    }

    /// Joins the cases that follow each other along one symbol, where the polynomial of one serves both.
    fn join_along(&self, mut cases: Cases, symbol: usize) -> Result<Cases> {
        let mut joined = Cases::new();
        while let Some((mut guard, mut polynomial)) = cases.pop_first() {
            check_time(self.sum.deadline)?;
            while let Some(next) = cases.keys().find(|next| guard.is_followed_by(next, symbol)).cloned() {
                let difference = polynomial.plus(-1, &cases[&next]);
                let own_serves_both = self.is_zero_within(&difference, &next.bounds)?;
                let next_serves_both = self.is_zero_within(&difference, &guard.bounds)?;
                if !own_serves_both && !next_serves_both {
                    break;
                }
                let next_polynomial = cases.remove(&next).expect("it was just found");
                if !own_serves_both {
                    polynomial = next_polynomial;
                }
                guard.bounds[symbol].most = next.bounds[symbol].most;
            }
            // The test `n >= 1` can go if the polynomial is zero for `n == 0` anyway.
            if guard.bounds[symbol].least == 1 {
                let mut at_zero = guard.bounds.clone();
                at_zero[symbol] = Bounds::ZERO;
                if self.is_zero_within(&polynomial, &at_zero)? {
                    guard.bounds[symbol].least = 0;
                }
            }
            add_case(&mut joined, guard, &polynomial);
        }
        Ok(joined)
    }
}
