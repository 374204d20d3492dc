//! Sums a polynomial over the points of a system, one variable at a time.
//!
//! A variable whose factors are all 1 or -1 runs from the greatest of its lower limits to the least of its upper ones:
//! each choice of the two is a case, with one variable less, and a sum of powers that has a formula. Other factors are
//! brought to 1 by splitting the other variables by their remainders, unless trying each value of one is cheaper.

use super::{Affine, GiveUp, Polynomial, Result, System, Variable, check_time};
use num_bigint::BigInt;
use num_integer::Integer;
use std::ops::Range;
use std::time::Instant;

const MAX_CASES: i128 = 1 << 22;

/// A variable that stands for `of / by`, rounded down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Floor {
    pub of: Affine,
    pub by: i128,
}

/// A polynomial that counts where its system holds.
pub struct Piece {
    pub system: System,
    /// Those that the system has.
    pub floors: Vec<Variable>,
    pub polynomial: Polynomial,
}

pub struct Sum {
    /// The variables that stay in the result.
    pub symbols: Range<Variable>,
    /// These stay too. They are quotients of what stays, and are numbered from `first_floor`.
    pub floors: Vec<Floor>,
    pub first_floor: Variable,
    /// The result is their sum.
    pub pieces: Vec<Piece>,
    pub deadline: Instant,
}

enum Move {
    Eliminate(Variable),
    TryEachValue(Variable),
    SplitByRemainder(Variable, i128),
}

pub fn count(system: System, deadline: Instant) -> Result<BigInt> {
    let Some(mut system) = system.simplified()? else { return Ok(BigInt::ZERO) };
    let mut total = BigInt::from(1);
    // Groups of variables that share no row are counted apart.
    while let Some(row) = system.rows.pop() {
        let mut group = System { bounds: vec![(0, 0); system.bounds.len()], rows: vec![row] };
        while let Some(linked) = system.rows.iter().position(|row| row.terms.iter().any(|term| group.mentions(term.0)))
        {
            group.rows.push(system.rows.swap_remove(linked));
        }
        for variable in 0..system.bounds.len() {
            if group.mentions(variable) {
                std::mem::swap(&mut group.bounds[variable], &mut system.bounds[variable]);
            }
        }
        let mut sum = Sum::new(0..0, group.bounds.len(), deadline);
        sum.add(group, Polynomial::constant(1), &[])?;
        total *= sum.pieces.iter().map(|piece| piece.polynomial.value()).sum::<BigInt>();
    }
    Ok((0..system.bounds.len()).fold(total, |total, variable| total * system.extent(variable)))
}

impl Sum {
    pub fn new(symbols: Range<Variable>, first_floor: Variable, deadline: Instant) -> Self {
        Self { symbols, floors: Vec::new(), first_floor, pieces: Vec::new(), deadline }
    }

    fn stays(&self, variable: Variable) -> bool {
        self.symbols.contains(&variable) || variable >= self.first_floor
    }

    /// `defined` lists the floors that `system` has already.
    pub fn add(&mut self, system: System, mut weight: Polynomial, defined: &[Variable]) -> Result<()> {
        check_time(self.deadline)?;
        let Some(mut system) = system.simplified()? else { return Ok(()) };
        while self.fuse(&mut system, &weight)? {}
        let mut summed: Vec<_> = (0..system.bounds.len()).filter(|&variable| !self.stays(variable)).collect();
        for variable in summed.extract_if(.., |variable| !system.mentions(*variable)).collect::<Vec<_>>() {
            let (least, most) = std::mem::take(&mut system.bounds[variable]);
            if least != most || weight.mentions(variable) {
                weight = weight.summed(variable, &least.into(), &most.into());
            }
        }
        if let Some((variable, equal)) = summed.iter().find_map(|&one| Some((one, system.solve(one)?))) {
            system.substitute(variable, &equal)?;
            return self.add(system, weight.substitute(variable, &equal), defined);
        }
        let mut defined = defined.to_vec();
        if self.divide_symbols(&mut system, &mut defined)? {
            return self.add(system, weight, &defined);
        }
        match summed.iter().flat_map(|&variable| self.moves(&system, variable)).min_by_key(|(cost, _)| *cost) {
            None => match self.pieces.last_mut() {
                Some(last) if last.system == system && last.floors == defined => {
                    last.polynomial = last.polynomial.plus(1, &weight)
                }
                _ => self.pieces.push(Piece { system, floors: defined, polynomial: weight }),
            },
            Some((cost, _)) if cost > MAX_CASES => return Err(GiveUp::Beyond("a condition with such large factors")),
            Some((_, Move::Eliminate(variable))) => self.eliminate(system, &weight, variable, &defined)?,
            Some((_, Move::TryEachValue(variable))) => {
                for value in system.bounds[variable].0..=system.bounds[variable].1 {
                    system.bounds[variable] = (value, value);
                    self.add(system.clone(), weight.clone(), &defined)?;
                }
            }
            Some((_, Move::SplitByRemainder(variable, modulus))) => {
                let (least, most) = system.bounds[variable];
                for first in least..=most.min(least + modulus - 1) {
                    let (mut part, by) = (system.clone(), Affine::new([(variable, modulus)], first));
                    part.bounds[variable] = (0, (most - first) / modulus);
                    part.rows = part.rows.iter().map(|row| row.substitute(variable, &by)).collect::<Result<_>>()?;
                    self.add(part, weight.substitute(variable, &by), &defined)?;
                }
            }
        }
        Ok(())
    }

    /// Makes one variable of two that only ever come as digits of one number, like `blockIdx.x * 256 + threadIdx.x`.
    fn fuse(&self, system: &mut System, weight: &Polynomial) -> Result<bool> {
        let is_free = |variable| !self.stays(variable) && !weight.mentions(variable);
        let are_digits = |&(low, high): &(Variable, Variable)| {
            let carries = |row: &Affine| row.factor(low).checked_mul(system.extent(low)) == Some(row.factor(high));
            low != high && system.rows.iter().all(carries) && is_free(low) && is_free(high)
        };
        let mut pairs = system
            .rows
            .iter()
            .flat_map(|row| row.terms.iter().flat_map(|low| row.terms.iter().map(|high| (low.0, high.0))));
        let Some((low, high)) = pairs.find(are_digits) else { return Ok(false) };
        system.bounds[low] = Affine::new([(low, 1), (high, system.extent(low))], 0).range(&system.bounds)?;
        system.bounds[high] = (0, 0);
        system.rows.iter_mut().for_each(|row| *row = row.without(high));
        Ok(true)
    }

    /// Turns a row like `n - 4 * i >= 0` into `n / 4 - i >= 0`.
    fn divide_symbols(&mut self, system: &mut System, defined: &mut Vec<Variable>) -> Result<bool> {
        for index in 0..if self.symbols.is_empty() { 0 } else { system.rows.len() } {
            let row = system.rows[index].clone();
            let by = Affine::new(row.terms.iter().copied().filter(|term| !self.stays(term.0)), 0).divisor();
            if by < 2 {
                continue;
            }
            let whole = row.clone().divided(by);
            let floor = Floor { of: row.plus(-by, &whole)?, by };
            if !self.floors.contains(&floor) {
                self.floors.push(floor.clone());
            }
            let quotient = self.first_floor + self.floors.iter().take_while(|&known| *known != floor).count();
            if !defined.contains(&quotient) {
                system.bounds.resize(system.bounds.len().max(quotient + 1), (0, 0));
                system.define_floor(quotient, &floor.of, by)?;
                defined.push(quotient);
            }
            system.rows[index] = whole.plus(1, &Affine::of(quotient))?;
            return Ok(true);
        }
        Ok(false)
    }

    /// The ways to be rid of a variable, each with about how many cases it makes.
    fn moves(&self, system: &System, variable: Variable) -> [(i128, Move); 2] {
        let rows = || system.rows.iter().filter(|row| row.factor(variable) != 0);
        let lower = rows().filter(|row| row.factor(variable) > 0).count() as i128;
        let mut cost = (lower + 1) * (rows().count() as i128 - lower + 1);
        let mut first = Move::Eliminate(variable);
        for other in (0..system.bounds.len()).filter(|&other| other != variable && !self.stays(other)) {
            let modulus = rows().map(|row| (row.factor(variable).abs(), row.factor(other))).fold(
                1,
                |modulus: i128, (own, by)| {
                    let needed = if own == 1 || by == 0 { 1 } else { own / own.gcd(&by) };
                    (modulus / modulus.gcd(&needed)).saturating_mul(needed).min(system.extent(other))
                },
            );
            if modulus > 1 {
                (cost, first) = (cost.saturating_mul(modulus), Move::SplitByRemainder(other, modulus));
            }
        }
        if matches!(first, Move::Eliminate(_)) && rows().any(|row| row.factor(variable).abs() != 1) {
            cost = i128::MAX;
        }
        [(cost, first), (system.extent(variable).saturating_mul(2), Move::TryEachValue(variable))]
    }

    fn eliminate(
        &mut self,
        mut system: System,
        weight: &Polynomial,
        variable: Variable,
        defined: &[Variable],
    ) -> Result<()> {
        let (lower, upper): (Vec<_>, Vec<_>) =
            system.take_rows(variable).into_iter().partition(|row| row.factor(variable) > 0);
        for (low, high) in (0..lower.len()).flat_map(|low| (0..upper.len()).map(move |high| (low, high))) {
            let mut case = system.with(lower[low].plus(1, &upper[high])?);
            // Of limits that are equal, the first counts.
            for (rows, tightest) in [(&lower, low), (&upper, high)] {
                for (index, row) in rows.iter().enumerate() {
                    case.rows.push(row.minus(&rows[tightest])?.offset(-i128::from(index < tightest))?);
                }
            }
            if let Some(case) = case.simplified()? {
                let (first, last) = (lower[low].without(variable).times(-1)?, upper[high].without(variable));
                self.add(case, weight.summed(variable, &first, &last), defined)?;
            }
        }
        Ok(())
    }
}
