//! Shadows of systems on their first variables, and the size of a union of shadows.
//!
//! A *piece* is a system whose later variables each have one value for a given point of the first `shared` ones, so
//! that it has as many points as its shadow.

use super::{Affine, Result, System, Variable, check_time, count};
use num_bigint::BigInt;
use std::ops::Range;
use std::time::Instant;

/// Pieces that together make the shadow. Of the later variables, all but `free` must follow from the others.
pub fn project(system: System, shared: usize, mut free: Range<Variable>, deadline: Instant) -> Result<Vec<System>> {
    check_time(deadline)?;
    let Some(system) = system.simplified()? else { return Ok(Vec::new()) };
    let Some(shadow) = eliminate_exactly(system.clone(), shared)? else { return Ok(Vec::new()) };
    if is_piece(&shadow, shared) {
        return Ok(vec![shadow]);
    }
    let Some(variable) = free.find(|&variable| system.extent(variable) > 1) else { return Ok(vec![system]) };
    let mut pieces = Vec::new();
    for value in system.bounds[variable].0..=system.bounds[variable].1 {
        let mut part = system.clone();
        part.bounds[variable] = (value, value);
        pieces.extend(project(part, shared, free.clone(), deadline)?);
    }
    Ok(pieces)
}

/// Removes each later variable whose limits are certain to have a whole number between them, where they are in order.
fn eliminate_exactly(mut system: System, shared: usize) -> Result<Option<System>> {
    'again: loop {
        for variable in shared..system.bounds.len() {
            if !system.mentions(variable) {
                system.bounds[variable] = (0, 0);
                continue;
            }
            let (mut rest, mut is_exact) = (system.clone(), true);
            if let Some(equal) = system.solve(variable) {
                rest.substitute(variable, &equal)?;
            } else {
                let (lower, upper): (Vec<_>, Vec<_>) =
                    rest.take_rows(variable).into_iter().partition(|row| row.factor(variable) > 0);
                for (low, high) in lower.iter().flat_map(|low| upper.iter().map(move |high| (low, high))) {
                    let (up, down) = (low.factor(variable), -high.factor(variable));
                    let room = low.times(down)?.plus(up, high)?;
                    let needed = (up - 1).saturating_mul(down - 1);
                    is_exact &= needed == 0 || room.range(&rest.bounds)?.0 >= needed;
                    rest.rows.push(room);
                }
            }
            if is_exact {
                let Some(simpler) = rest.simplified()? else { return Ok(None) };
                system = simpler;
                continue 'again;
            }
        }
        return Ok(Some(system));
    }
}

fn is_piece(system: &System, shared: usize) -> bool {
    let mut open: Vec<_> = (shared..system.bounds.len()).filter(|&variable| system.extent(variable) > 1).collect();
    let is_fixed = |variable: Variable, open: &[Variable]| {
        let mut alone =
            system.rows.iter().filter(|row| open.iter().all(|&other| (other == variable) == (row.factor(other) != 0)));
        alone.any(|row| {
            system.rows.iter().any(|other| row.gap_to(other).is_some_and(|gap| gap < row.factor(variable).abs()))
        })
    };
    while let Some(fixed) = open.iter().position(|&variable| is_fixed(variable, &open)) {
        open.swap_remove(fixed);
    }
    open.is_empty()
}

fn intersection(left: &System, right: &System, shared: usize) -> System {
    let mut both = left.clone();
    for (own, other) in both.bounds.iter_mut().zip(&right.bounds[..shared]) {
        *own = (own.0.max(other.0), own.1.min(other.1));
    }
    let moved = |variable| if variable < shared { variable } else { variable - shared + left.bounds.len() };
    both.bounds.extend(&right.bounds[shared..]);
    let renumber = |row: &Affine| Affine::new(row.terms.iter().map(|&(one, by)| (moved(one), by)), row.constant);
    both.rows.extend(right.rows.iter().map(renumber));
    both
}

pub fn count_union(pieces: Vec<System>, shared: usize, deadline: Instant) -> Result<BigInt> {
    let sized = pieces.into_iter().map(|piece| Ok((count(piece.clone(), deadline)?, piece)));
    union(sized.collect::<Result<_>>()?, shared, deadline)
}

/// By inclusion and exclusion. The largest goes first, and what lies inside it is dropped.
fn union(mut pieces: Vec<(BigInt, System)>, shared: usize, deadline: Instant) -> Result<BigInt> {
    pieces.sort_by(|left, right| left.0.cmp(&right.0));
    let mut total = BigInt::ZERO;
    while let Some((size, largest)) = pieces.pop() {
        let mut overlaps = Vec::new();
        for (own, piece) in std::mem::take(&mut pieces) {
            check_time(deadline)?;
            let both = intersection(&largest, &piece, shared);
            let common = count(both.clone(), deadline)?;
            if common != own {
                pieces.push((own, piece));
                overlaps.extend((common != BigInt::ZERO).then_some((common, both)));
            }
        }
        total += size - union(overlaps, shared, deadline)?;
    }
    Ok(total)
}
