//! Sums a polynomial, the *weight*, over the points of a system. With a weight of one, that counts the points.
//!
//! We take away one variable at a time. If all of a variable's factors are 1 or -1, it runs from the greatest of its
//! lower limits to the least of its upper ones. Each choice of those two is a case: a system with one variable less,
//! whose weight is the old one summed between the limits, which is a polynomial again.
//!
//! Any other factor would put a rounded quotient into a limit, and that is no polynomial. If `4 * i <= j`, we write
//! `j` as `4 * k + r` for each remainder `r`, and the row becomes `i <= k`. Where a variable has few values, trying
//! each is cheaper. Each of these moves multiplies the cases, so we always take the one that makes the fewest, after
//! some shortcuts that make none.
//!
//! Some variables may be *symbols*, which are not summed. The result is then a list of [`Piece`]s, each a polynomial
//! in the symbols with the system in which it applies. A symbol cannot be split by its remainders, so a quotient of
//! symbols becomes a new variable that stays in the result too.

use super::affine::{Affine, Floor, Variable};
use super::bounds::Bounds;
use super::give_up::{GiveUp, Result, check_time};
use super::polynomial::Polynomial;
use super::system::System;
use num_bigint::BigInt;
use num_integer::Integer;
use std::ops::Range;
use std::time::Instant;

/// We give up if even the cheapest move would make more cases than this.
const MAX_CASES: i128 = 1 << 22;

/// A polynomial that adds to the result wherever its system holds.
pub struct Piece {
    pub system: System,
    /// The variables of those of [`Sum::floors`] that the system defines.
    pub floors: Vec<Variable>,
    pub polynomial: Polynomial,
}

/// A sum over some systems, to which more can be added.
pub struct Sum {
    /// The variables that stay in the result.
    pub symbols: Range<Variable>,
    /// The quotients of symbols, and of earlier such quotients, that the result needs.
    pub floors: Vec<Floor>,
    /// The variable of the first of `floors`. The others follow it.
    pub first_floor: Variable,
    /// The result is the sum of these.
    pub pieces: Vec<Piece>,
    pub deadline: Instant,
}

/// A way to get rid of a variable, or to come closer to that.
enum Move {
    Eliminate(Variable),
    TryEachValue(Variable),
    SplitByRemainder { variable: Variable, modulus: i128 },
}

struct PricedMove {
    next: Move,
    /// About how many cases it makes.
    cases: i128,
}

/// Returns the number of a system's points.
pub fn count(system: System, deadline: Instant) -> Result<BigInt> {
    let Some(mut system) = system.simplified()? else { return Ok(BigInt::ZERO) };
    let mut total = BigInt::from(1);
    // Groups of variables that share no row are counted apart, and their counts are multiplied.
    while let Some(group) = take_connected_group(&mut system) {
        let mut sum = Sum::new(0..0, group.bounds.len(), deadline);
        sum.add(group, Polynomial::constant(1))?;
        total *= sum.pieces.iter().map(|piece| piece.polynomial.whole_number()).sum::<BigInt>();
    }
    for bounds in system.bounds {
        total *= bounds.extent();
    }
    Ok(total)
}

/// Moves the last row, all rows that are linked to it by variables, and those variables into a system of their own.
fn take_connected_group(system: &mut System) -> Option<System> {
    let row = system.rows.pop()?;
    let mut group = System::with_unused_variables(system.bounds.len());
    group.rows.push(row);
    while let Some(linked) = system.rows.iter().position(|row| row.variables().any(|variable| group.mentions(variable)))
    {
        group.rows.push(system.rows.swap_remove(linked));
    }
    for variable in 0..system.bounds.len() {
        if group.mentions(variable) {
            std::mem::swap(&mut group.bounds[variable], &mut system.bounds[variable]);
        }
    }
    Some(group)
}

impl Sum {
    /// `first_floor` must lie beyond the variables of every system that will be added.
    pub fn new(symbols: Range<Variable>, first_floor: Variable, deadline: Instant) -> Self {
        Self { symbols, floors: Vec::new(), first_floor, pieces: Vec::new(), deadline }
    }

    /// Adds the sum of `weight` over the points of `system`.
    pub fn add(&mut self, system: System, weight: Polynomial) -> Result<()> {
        self.add_case(system, weight, &[])
    }

    /// Whether a variable stays in the result.
    fn stays(&self, variable: Variable) -> bool {
        self.symbols.contains(&variable) || variable >= self.first_floor
    }

    /// `floors` lists the variables of the floors that `system` already defines.
    fn add_case(&mut self, system: System, mut weight: Polynomial, floors: &[Variable]) -> Result<()> {
        check_time(self.deadline)?;
        let Some(mut system) = system.simplified()? else { return Ok(()) };
        while let Some((low, high)) = self.find_digits(&system, &weight) {
            merge_digits(&mut system, low, high)?;
        }

        let mut constrained = Vec::new();
        for variable in (0..system.bounds.len()).filter(|&variable| !self.stays(variable)) {
            if system.mentions(variable) {
                constrained.push(variable);
                continue;
            }
            // A variable that is in no row simply runs through its bounds.
            let bounds = std::mem::replace(&mut system.bounds[variable], Bounds::ZERO);
            if !bounds.has_one_value() || weight.mentions(variable) {
                weight = weight.summed(variable, &bounds.least.into(), &bounds.most.into());
            }
        }
        for &variable in &constrained {
            if let Some(equal) = system.solve(variable) {
                system.substitute(variable, &equal)?;
                return self.add_case(system, weight.substitute(variable, &equal), floors);
            }
        }
        let mut floors = floors.to_vec();
        if self.divide_symbols(&mut system, &mut floors)? {
            return self.add_case(system, weight, &floors);
        }

        let moves = constrained.iter().flat_map(|&variable| self.moves(&system, variable));
        let Some(PricedMove { next, cases }) = moves.min_by_key(|priced| priced.cases) else {
            self.add_piece(Piece { system, floors, polynomial: weight });
            return Ok(());
        };
        if cases > MAX_CASES {
            return Err(GiveUp::Beyond("a condition with such large factors"));
        }
        match next {
            Move::Eliminate(variable) => self.eliminate(system, &weight, &floors, variable),
            Move::TryEachValue(variable) => self.try_each_value(system, &weight, &floors, variable),
            Move::SplitByRemainder { variable, modulus } => {
                self.split_by_remainder(&system, &weight, &floors, variable, modulus)
            }
        }
    }

    fn add_piece(&mut self, piece: Piece) {
        match self.pieces.last_mut() {
            Some(last) if last.system == piece.system && last.floors == piece.floors => {
                last.polynomial = last.polynomial.plus(1, &piece.polynomial);
            }
            _ => self.pieces.push(piece),
        }
    }

    /// Finds two variables that only ever come as the low and the high digit of one number, as `threadIdx.x` and
    /// `blockIdx.x` do in `blockIdx.x * 256 + threadIdx.x`.
    fn find_digits(&self, system: &System, weight: &Polynomial) -> Option<(Variable, Variable)> {
        let is_free = |variable| !self.stays(variable) && !weight.mentions(variable);
        for row in &system.rows {
            for low in row.variables() {
                for high in row.variables().filter(|&high| high != low) {
                    let carries =
                        |row: &Affine| row.factor(low).checked_mul(system.extent(low)) == Some(row.factor(high));
                    if system.rows.iter().all(carries) && is_free(low) && is_free(high) {
                        return Some((low, high));
                    }
                }
            }
        }
        None
    }

    /// Turns the first row like `n - 4 * i >= 0`, in which `n` stays, into `n / 4 - i >= 0`. Returns whether there was
    /// such a row.
    fn divide_symbols(&mut self, system: &mut System, floors: &mut Vec<Variable>) -> Result<bool> {
        if self.symbols.is_empty() {
            return Ok(false);
        }
        for index in 0..system.rows.len() {
            let row = &system.rows[index];
            let summed_terms = row.terms.iter().copied().filter(|&(variable, _)| !self.stays(variable));
            let divisor = Affine::new(summed_terms, 0).common_divisor();
            if divisor < 2 {
                continue;
            }
            let whole = row.clone().divided(divisor);
            let floor = Floor { of: row.plus(-divisor, &whole)?, by: divisor };
            let quotient = self.variable_of_floor(&floor);
            if !floors.contains(&quotient) {
                if system.bounds.len() <= quotient {
                    system.bounds.resize(quotient + 1, Bounds::ZERO);
                }
                system.define_floor(quotient, &floor)?;
                floors.push(quotient);
            }
            system.rows[index] = whole.plus(1, &Affine::of(quotient))?;
            return Ok(true);
        }
        Ok(false)
    }

    fn variable_of_floor(&mut self, floor: &Floor) -> Variable {
        if let Some(position) = self.floors.iter().position(|known| known == floor) {
            return self.first_floor + position;
        }
        self.floors.push(floor.clone());
        self.first_floor + self.floors.len() - 1
    }

    /// Returns the first move towards eliminating a variable, and the move that tries each of its values instead.
    fn moves(&self, system: &System, variable: Variable) -> [PricedMove; 2] {
        let rows = || system.rows.iter().filter(|row| row.mentions(variable));
        // Each bound is a limit too.
        let lower_limits = rows().filter(|row| row.factor(variable) > 0).count() as i128 + 1;
        let upper_limits = rows().filter(|row| row.factor(variable) < 0).count() as i128 + 1;
        let mut cases = lower_limits * upper_limits;
        let mut next = Move::Eliminate(variable);
        for other in (0..system.bounds.len()).filter(|&other| other != variable && !self.stays(other)) {
            let modulus = modulus_for(system, variable, other);
            if modulus > 1 {
                cases = cases.saturating_mul(modulus);
                next = Move::SplitByRemainder { variable: other, modulus };
            }
        }
        if matches!(next, Move::Eliminate(_)) && rows().any(|row| row.factor(variable).abs() != 1) {
            // No split would bring the factors to one, so the variable cannot be eliminated.
            cases = i128::MAX;
        }
        let each_value =
            PricedMove { next: Move::TryEachValue(variable), cases: system.extent(variable).saturating_mul(2) };
        [PricedMove { next, cases }, each_value]
    }

    /// Sums over a variable whose factors are all 1 or -1, with a case for each two limits that can be the tightest.
    fn eliminate(
        &mut self,
        mut system: System,
        weight: &Polynomial,
        floors: &[Variable],
        variable: Variable,
    ) -> Result<()> {
        let (lower_limits, upper_limits) = system.take_limits(variable);
        for (lower_index, lower) in lower_limits.iter().enumerate() {
            for (upper_index, upper) in upper_limits.iter().enumerate() {
                let mut case = system.with(lower.plus(1, upper)?);
                require_tightest(&mut case, &lower_limits, lower_index)?;
                require_tightest(&mut case, &upper_limits, upper_index)?;
                if let Some(case) = case.simplified()? {
                    let first = lower.without(variable).times(-1)?;
                    let last = upper.without(variable);
                    self.add_case(case, weight.summed(variable, &first, &last), floors)?;
                }
            }
        }
        Ok(())
    }

    fn try_each_value(
        &mut self,
        mut system: System,
        weight: &Polynomial,
        floors: &[Variable],
        variable: Variable,
    ) -> Result<()> {
        for value in system.bounds[variable].values() {
            system.bounds[variable] = Bounds::only(value);
            self.add_case(system.clone(), weight.clone(), floors)?;
        }
        Ok(())
    }

    /// Makes a case for each remainder, in which the variable counts steps of `modulus` from its first such value.
    fn split_by_remainder(
        &mut self,
        system: &System,
        weight: &Polynomial,
        floors: &[Variable],
        variable: Variable,
        modulus: i128,
    ) -> Result<()> {
        let Bounds { least, most } = system.bounds[variable];
        for first in least..=most.min(least + modulus - 1) {
            let old_value = Affine::new([(variable, modulus)], first);
            let rows = system.rows.iter().map(|row| row.substitute(variable, &old_value)).collect::<Result<_>>()?;
            let mut case = System { bounds: system.bounds.clone(), rows };
            case.bounds[variable] = Bounds::from_zero_to((most - first) / modulus);
            self.add_case(case, weight.substitute(variable, &old_value), floors)?;
        }
        Ok(())
    }
}

/// Lets the variable `low` stand for the whole number of which it was the low digit, and leaves `high` unused.
fn merge_digits(system: &mut System, low: Variable, high: Variable) -> Result<()> {
    let number = Affine::new([(low, 1), (high, system.extent(low))], 0);
    system.bounds[low] = number.range(&system.bounds)?;
    system.bounds[high] = Bounds::ZERO;
    for row in &mut system.rows {
        *row = row.without(high);
    }
    Ok(())
}

/// Returns the modulus by which `other` must be split, so that in every row the factor of `variable` divides its own.
/// No split makes more cases than `other` has values.
fn modulus_for(system: &System, variable: Variable, other: Variable) -> i128 {
    let mut modulus: i128 = 1;
    for row in system.rows.iter().filter(|row| row.mentions(variable)) {
        let own_factor = row.factor(variable).abs();
        let other_factor = row.factor(other);
        let needed = if own_factor == 1 || other_factor == 0 { 1 } else { own_factor / own_factor.gcd(&other_factor) };
        let common_multiple = (modulus / modulus.gcd(&needed)).saturating_mul(needed);
        modulus = common_multiple.min(system.extent(other));
    }
    modulus
}

/// Adds the rows under which `limits[tightest]` is the tightest limit. Of equal limits the first counts, so that no
/// point is in two cases.
fn require_tightest(case: &mut System, limits: &[Affine], tightest: usize) -> Result<()> {
    for (index, limit) in limits.iter().enumerate() {
        let least_lead = if index < tightest { 1 } else { 0 };
        case.rows.push(limit.minus(&limits[tightest])?.offset(-least_lead)?);
    }
    Ok(())
}
