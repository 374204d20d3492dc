//! Counts the points in the shadow that some systems cast on their first variables.
//!
//! A warp reaches a block if any one of its lanes does. So the number of such warps is the size of a *shadow*: the set
//! of values of the first variables, which are called `shared`, for which the later ones have at least one solution.
//!
//! A shadow is not always a system itself, so we describe it by *pieces*. A piece is a system in which each later
//! variable has only one value for given values of the shared ones, so that it has as many points as its shadow. We
//! get pieces by eliminating later variables where that is exact for integers, and else by trying each value of one.
//! Pieces may overlap, so their union is counted by inclusion and exclusion.

use super::affine::{Affine, Variable};
use super::bounds::Bounds;
use super::give_up::{Result, check_time};
use super::sum::count;
use super::system::System;
use num_bigint::BigInt;
use std::ops::Range;
use std::time::Instant;

/// Returns pieces whose union is the system's shadow. Of the later variables, those outside `free` must follow from
/// the other variables, as quotients do.
pub fn project(system: System, shared: usize, mut free: Range<Variable>, deadline: Instant) -> Result<Vec<System>> {
    check_time(deadline)?;
    let Some(system) = system.simplified()? else { return Ok(Vec::new()) };
    let Some(shadow) = eliminate_where_exact(system.clone(), shared)? else { return Ok(Vec::new()) };
    if is_piece(&shadow, shared) {
        return Ok(vec![shadow]);
    }
    let Some(variable) = free.find(|&variable| system.extent(variable) > 1) else { return Ok(vec![system]) };
    let mut pieces = Vec::new();
    for value in system.bounds[variable].values() {
        let mut slice = system.clone();
        slice.bounds[variable] = Bounds::only(value);
        pieces.extend(project(slice, shared, free.clone(), deadline)?);
    }
    Ok(pieces)
}

/// Removes as many later variables as can go without changing the shadow. Returns `None` if it is plainly empty.
fn eliminate_where_exact(mut system: System, shared: usize) -> Result<Option<System>> {
    let mut variable = shared;
    while variable < system.bounds.len() {
        if !system.mentions(variable) {
            system.bounds[variable] = Bounds::ZERO;
        } else if let Some(smaller) = without_variable(&system, variable)? {
            let Some(simpler) = smaller.simplified()? else { return Ok(None) };
            system = simpler;
            // A variable that could not go before may be able to now.
            variable = shared;
            continue;
        }
        variable += 1;
    }
    Ok(Some(system))
}

/// Eliminates a variable as Fourier and Motzkin do, by requiring each lower limit to be at most each upper one.
/// Returns `None` if two limits could be in that order and yet have no whole number between them.
fn without_variable(system: &System, variable: Variable) -> Result<Option<System>> {
    let mut rest = system.clone();
    if let Some(equal) = system.solve(variable) {
        rest.substitute(variable, &equal)?;
        return Ok(Some(rest));
    }
    let (lower_limits, upper_limits) = rest.take_limits(variable);
    let mut is_exact = true;
    for lower in &lower_limits {
        for upper in &upper_limits {
            let lower_factor = lower.factor(variable);
            let upper_factor = -upper.factor(variable);
            let room = lower.times(upper_factor)?.plus(lower_factor, upper)?;
            // With this much room between the limits, a whole number is certain to lie there.
            let enough_room = (lower_factor - 1).saturating_mul(upper_factor - 1);
            if enough_room != 0 && room.range(&rest.bounds)?.least < enough_room {
                is_exact = false;
            }
            rest.rows.push(room);
        }
    }
    Ok(is_exact.then_some(rest))
}

/// Whether the later variables plainly follow, one after another, from the shared ones.
fn is_piece(system: &System, shared: usize) -> bool {
    let mut open: Vec<_> = (shared..system.bounds.len()).filter(|&variable| system.extent(variable) > 1).collect();
    while let Some(position) = open.iter().position(|&variable| is_determined(system, variable, &open)) {
        open.swap_remove(position);
    }
    open.is_empty()
}

/// Whether two opposite rows, which mention no other `open` variable, leave room for only one value of `variable`.
fn is_determined(system: &System, variable: Variable, open: &[Variable]) -> bool {
    let is_on_it_alone = |row: &&Affine| open.iter().all(|&other| row.mentions(other) == (other == variable));
    system.rows.iter().filter(is_on_it_alone).any(|row| system.has_opposite_within(row, row.factor(variable).abs()))
}

/// Returns the piece whose shadow is the intersection of two pieces' shadows. It has the later variables of both.
fn intersection(left: &System, right: &System, shared: usize) -> System {
    let mut both = left.clone();
    for (bounds, &other) in both.bounds.iter_mut().zip(&right.bounds[..shared]) {
        *bounds = bounds.intersection(other);
    }
    both.bounds.extend(&right.bounds[shared..]);
    let new_number = |variable| if variable < shared { variable } else { variable - shared + left.bounds.len() };
    both.rows.extend(right.rows.iter().map(|row| row.renumbered(new_number)));
    both
}

struct CountedPiece {
    system: System,
    size: BigInt,
}

/// Counts the points that lie in the shadow of at least one piece.
pub fn count_union(pieces: Vec<System>, shared: usize, deadline: Instant) -> Result<BigInt> {
    let mut counted = Vec::new();
    for system in pieces {
        let size = count(system.clone(), deadline)?;
        counted.push(CountedPiece { system, size });
    }
    size_of_union(counted, shared, deadline)
}

/// Each piece adds its size, less its overlap with the pieces that remain. The largest goes first, so that the many
/// pieces that lie wholly inside another are dropped early.
fn size_of_union(mut pieces: Vec<CountedPiece>, shared: usize, deadline: Instant) -> Result<BigInt> {
    pieces.sort_by(|left, right| left.size.cmp(&right.size));
    let mut total = BigInt::ZERO;
    while let Some(largest) = pieces.pop() {
        let mut overlaps = Vec::new();
        for piece in std::mem::take(&mut pieces) {
            check_time(deadline)?;
            let system = intersection(&largest.system, &piece.system, shared);
            let size = count(system.clone(), deadline)?;
            if size == piece.size {
                continue;
            }
            pieces.push(piece);
            if size != BigInt::ZERO {
                overlaps.push(CountedPiece { system, size });
            }
        }
        total += largest.size - size_of_union(overlaps, shared, deadline)?;
    }
    Ok(total)
}
