//! Counts how often a warp comes to a branch, and how often it diverges there.
//!
//! A warp comes to a branch, in some iteration, if at least one of its lanes does. So we write `threadIdx` in terms of
//! a warp's number and a lane's, and count the shadow of the scope's cells on all variables but the lane's. A warp
//! goes one way undivided if it has no lane that goes elsewhere, so divergence follows from the same kind of count.

use super::cell::Cell;
use super::scopes::{Scope, Scopes};
use super::terms::{BLOCK_INDEX, FALSE, FIRST_SYMBOL, TRUE, Term};
use crate::lattice::{Affine, Bounds, Result, System, Variable, count_union, project};
use crate::launch::{Shape, WARP};
use num_bigint::BigInt;
use std::collections::HashMap;

/// In [`Lanes::thread_index`], these three variables number the warps of a thread block.
const WARP_X: Variable = 0;
const WARP_Y: Variable = 1;
const WARP_Z: Variable = 2;
/// In [`Lanes::thread_index`], these two variables number the lanes of a warp.
const LANE_X: Variable = 3;
const LANE_Y: Variable = 4;

/// A rectangle of lanes in each of some warps. It may reach beyond the thread block, whose bounds then cut it.
struct Lanes {
    /// Each axis of `threadIdx`, in terms of the five variables above.
    thread_index: [Affine; 3],
    warp_extents: [i128; 3],
    lane_extents: [i128; 2],
}

/// Warps that are laid out alike, as the rectangles that together make up their lanes.
type Family = Vec<Lanes>;

#[derive(Clone, Default)]
pub struct BranchWarps {
    pub all: BigInt,
    pub divergent: BigInt,
}

pub struct WarpCounter {
    shape: Shape,
    families: Vec<Family>,
    /// The warps that have a lane in each scope that has been counted.
    known: HashMap<Scope, BigInt>,
}

impl WarpCounter {
    pub fn new(shape: Shape) -> Self {
        Self { shape, families: families(shape), known: HashMap::new() }
    }

    /// Counts the warps at a branch that runs in `scope`. `ways` has the condition of each of its successors.
    pub fn at_branch(&mut self, scopes: &mut Scopes, scope: Scope, ways: &[Term]) -> Result<BranchWarps> {
        let all = self.warps_with_a_lane_in(scopes, scope)?;
        if ways.contains(&TRUE) || !ways.iter().any(|&way| scopes.terms.depends_on_thread(way)) {
            return Ok(BranchWarps { all, divergent: BigInt::ZERO });
        }
        let mut divergent = all.clone();
        for &way in ways.iter().filter(|&&way| way != FALSE) {
            let goes_elsewhere = scopes.terms.not(way);
            let elsewhere = scopes.narrowed(scope, goes_elsewhere);
            let undivided = &all - self.warps_with_a_lane_in(scopes, elsewhere)?;
            divergent -= undivided;
        }
        Ok(BranchWarps { all, divergent })
    }

    fn warps_with_a_lane_in(&mut self, scopes: &mut Scopes, scope: Scope) -> Result<BigInt> {
        if let Some(known) = self.known.get(&scope) {
            return Ok(known.clone());
        }
        let total = if scopes.depends_on_thread(scope) {
            self.count_shadows(scopes, scope)?
        } else {
            // The scope is made of whole thread blocks.
            let threads: u32 = self.shape.block().iter().product();
            scopes.size(scope)? / threads * threads.div_ceil(WARP as u32)
        };
        self.known.insert(scope, total.clone());
        Ok(total)
    }

    fn count_shadows(&self, scopes: &mut Scopes, scope: Scope) -> Result<BigInt> {
        let cells = scopes.cells(scope)?;
        // The warp's number, `blockIdx` and the iterations come first, and then the lane's two variables.
        let shared = FIRST_SYMBOL + scopes.depth(scope);
        let mut total = BigInt::ZERO;
        for family in &self.families {
            let mut pieces = Vec::new();
            for cell in cells.iter() {
                for lanes in family {
                    let system = in_warps_and_lanes(cell, lanes)?;
                    pieces.extend(project(system, shared, shared..shared + 2, scopes.deadline)?);
                }
            }
            total += count_union(pieces, shared, scopes.deadline)?;
        }
        Ok(total)
    }
}

/// Describes the warps of a thread block. The usual shapes make one family, and any other makes one for each warp.
fn families(shape: Shape) -> Vec<Family> {
    let [x, y, z] = shape.block().map(i128::from);
    let warp = WARP as i128;
    if x % warp == 0 || y * z == 1 {
        // Each warp is a part of one row.
        let along_row = Affine::new([(WARP_X, warp), (LANE_X, 1)], 0);
        let lanes = Lanes {
            thread_index: [along_row, Affine::of(WARP_Y), Affine::of(WARP_Z)],
            warp_extents: [(x + warp - 1) / warp, y, z],
            lane_extents: [warp, 1],
        };
        return vec![vec![lanes]];
    }
    if warp % x == 0 && (x * y % warp == 0 || z == 1) {
        // Each warp is some whole rows of one plane.
        let rows = warp / x;
        let row = Affine::new([(WARP_Y, rows), (LANE_Y, 1)], 0);
        let lanes = Lanes {
            thread_index: [Affine::of(LANE_X), row, Affine::of(WARP_Z)],
            warp_extents: [1, (y + rows - 1) / rows, z],
            lane_extents: [x, rows],
        };
        return vec![vec![lanes]];
    }
    shape.warps().iter().map(|threads| family_of_one_warp(threads)).collect()
}

/// Makes a rectangle of each stretch of the warp's threads that lies in one row.
fn family_of_one_warp(threads: &[[u32; 3]]) -> Family {
    let mut family = Family::new();
    for stretch in threads.chunk_by(|thread, next| thread[1..] == next[1..]) {
        let [x, y, z] = stretch[0].map(i128::from);
        family.push(Lanes {
            thread_index: [Affine::new([(LANE_X, 1)], x), y.into(), z.into()],
            warp_extents: [1, 1, 1],
            lane_extents: [stretch.len() as i128, 1],
        });
    }
    family
}

/// Rewrites the part of a cell that lies in `lanes`. The new variables are, in order: the warp's number, `blockIdx`,
/// the iterations, the lane's number, and the cell's quotients.
fn in_warps_and_lanes(cell: &Cell, lanes: &Lanes) -> Result<System> {
    let old = &cell.system;
    let mut new = System::default();
    // This holds each old variable as an expression in the new ones.
    let mut replacements = vec![Affine::default(); old.bounds.len()];
    // This holds the new number of each variable of `lanes`.
    let mut new_numbers = Vec::new();
    for extent in lanes.warp_extents {
        new_numbers.push(new.add_variable(Bounds::from_zero_to(extent - 1)));
    }
    for variable in (BLOCK_INDEX..FIRST_SYMBOL).chain(cell.iterations.iter().copied()) {
        replacements[variable] = Affine::of(new.add_variable(old.bounds[variable]));
    }
    for extent in lanes.lane_extents {
        new_numbers.push(new.add_variable(Bounds::from_zero_to(extent - 1)));
    }
    for variable in (FIRST_SYMBOL..old.bounds.len()).filter(|variable| !cell.iterations.contains(variable)) {
        replacements[variable] = Affine::of(new.add_variable(old.bounds[variable]));
    }
    for (axis, index) in lanes.thread_index.iter().enumerate() {
        replacements[axis] = index.renumbered(|variable| new_numbers[variable]);
    }

    let thread_bounds = (0..BLOCK_INDEX).flat_map(|axis| old.bound_rows(axis));
    for row in old.rows.iter().cloned().chain(thread_bounds) {
        let mut rewritten = Affine::from(row.constant);
        for (variable, factor) in row.terms {
            rewritten = rewritten.plus(factor, &replacements[variable])?;
        }
        new.rows.push(rewritten);
    }
    Ok(new)
}
