//! Counts the warps that have a lane in a scope, as the shadow of its cells on the warp and iteration numbers.

use super::cell::Cell;
use super::scopes::{BLOCK_INDEX, FIRST_SYMBOL, Scope, Scopes};
use super::terms::{FALSE, TRUE, Term, mention};
use crate::Shape;
use crate::lattice::{Affine, Result, System, count_union, project};
use crate::launch::WARP;
use num_bigint::BigInt;
use std::collections::HashMap;

/// Lanes of like warps. `threadIdx` is given in variables 0 to 2, which number the warps, and 3 and 4, for the lanes.
struct Lanes {
    thread: [Affine; 3],
    extents: [i128; 5],
}

pub struct Counter {
    shape: Shape,
    /// For each family of warps, its lanes.
    families: Vec<Vec<Lanes>>,
    known: HashMap<Scope, BigInt>,
}

impl Counter {
    pub fn new(shape: Shape) -> Self {
        let ([x, y, z], warp) = (shape.block().map(i128::from), WARP as i128);
        let regular = |thread, extents| vec![vec![Lanes { thread, extents }]];
        let families = if x % warp == 0 || y * z == 1 {
            let along = Affine::new([(0, warp), (3, 1)], 0);
            regular([along, Affine::of(1), Affine::of(2)], [(x + warp - 1) / warp, y, z, warp, 1])
        } else if warp % x == 0 && (x * y % warp == 0 || z == 1) {
            let (rows, down) = (warp / x, Affine::new([(1, warp / x), (4, 1)], 0));
            regular([Affine::of(3), down, Affine::of(2)], [1, (y + rows - 1) / rows, z, x, rows])
        } else {
            let run = |run: &[[u32; 3]]| {
                let [x, y, z] = run[0].map(i128::from);
                Lanes {
                    thread: [Affine::new([(3, 1)], x), y.into(), z.into()],
                    extents: [1, 1, 1, run.len() as i128, 1],
                }
            };
            shape
                .warps()
                .iter()
                .map(|warp| warp.chunk_by(|one, next| one[1..] == next[1..]).map(run).collect())
                .collect()
        };
        Self { shape, families, known: HashMap::new() }
    }

    /// How often a warp reaches a branch, and how often it then goes more than one of its ways.
    pub fn at_branch(&mut self, scopes: &mut Scopes, scope: Scope, ways: &[Term]) -> Result<(BigInt, BigInt)> {
        let all = self.with_a_lane(scopes, scope)?;
        if ways.contains(&TRUE) || !ways.iter().any(|&way| scopes.terms.mentions(way, mention::THREAD)) {
            return Ok((all, BigInt::ZERO));
        }
        let mut divergent = all.clone();
        for &way in ways.iter().filter(|&&way| way != FALSE) {
            let elsewhere = scopes.terms.not(way);
            let elsewhere = scopes.narrowed(scope, elsewhere);
            divergent -= &all - self.with_a_lane(scopes, elsewhere)?;
        }
        Ok((all, divergent))
    }

    fn with_a_lane(&mut self, scopes: &mut Scopes, scope: Scope) -> Result<BigInt> {
        if let Some(known) = self.known.get(&scope) {
            return Ok(known.clone());
        }
        let mut total = BigInt::ZERO;
        if scopes.varies_by_thread(scope) {
            let (cells, shared) = (scopes.cells(scope)?, FIRST_SYMBOL + scopes.depth(scope));
            for family in &self.families {
                let mut pieces = Vec::new();
                for (cell, lanes) in cells.iter().flat_map(|cell| family.iter().map(move |lanes| (cell, lanes))) {
                    pieces.extend(project(by_lanes(cell, lanes)?, shared, shared..shared + 2, scopes.deadline)?);
                }
                total += count_union(pieces, shared, scopes.deadline)?;
            }
        } else {
            let threads: u32 = self.shape.block().iter().product();
            total = scopes.size(scope)? / threads * threads.div_ceil(WARP as u32);
        }
        self.known.insert(scope, total.clone());
        Ok(total)
    }
}

/// The cell in these variables: warp, `blockIdx`, iterations, lane, and the cell's quotients.
fn by_lanes(cell: &Cell, lanes: &Lanes) -> Result<System> {
    let (old, mut new) = (&cell.system, System::default());
    let mut meaning = vec![Affine::default(); old.bounds.len()];
    let add_own = |new: &mut System, extents: &[i128]| -> Vec<_> {
        extents.iter().map(|extent| new.add_variable((0, extent - 1))).collect()
    };
    let mut own = add_own(&mut new, &lanes.extents[..3]);
    for variable in (BLOCK_INDEX..FIRST_SYMBOL).chain(cell.iterations.iter().copied()) {
        meaning[variable] = Affine::of(new.add_variable(old.bounds[variable]));
    }
    own.extend(add_own(&mut new, &lanes.extents[3..]));
    for variable in (FIRST_SYMBOL..old.bounds.len()).filter(|variable| !cell.iterations.contains(variable)) {
        meaning[variable] = Affine::of(new.add_variable(old.bounds[variable]));
    }
    for (axis, thread) in lanes.thread.iter().enumerate() {
        meaning[axis] =
            Affine::new(thread.terms.iter().map(|&(variable, factor)| (own[variable], factor)), thread.constant);
    }
    for row in old.rows.iter().cloned().chain((0..3).flat_map(|axis| old.bound_rows(axis))) {
        new.rows.push(
            row.terms.iter().try_fold(Affine::from(row.constant), |sum, term| sum.plus(term.1, &meaning[term.0]))?,
        );
    }
    Ok(new)
}
