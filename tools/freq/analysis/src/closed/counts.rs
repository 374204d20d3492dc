//! Counts each block of a launch, and the warps at each branch, from the sizes of their scopes.

use super::scopes::Scopes;
use super::unfold::{self, Visits};
use super::warps::{BranchWarps, WarpCounter};
use crate::flow::Flow;
use crate::lattice::{OVERFLOW, Result};
use crate::launch::{Launch, Shape};
use crate::tally::{Tally, Warps};
use num_bigint::BigInt;
use std::time::Instant;

pub fn tally(flow: &Flow, launch: &Launch, deadline: Instant) -> Result<Tally> {
    let mut scopes = Scopes::new(launch.shape, &[], deadline);
    let visits = unfold::visits(flow, launch, &mut scopes)?;
    let mut blocks = vec![BigInt::ZERO; flow.ends.len()];
    for (visit, &times) in &visits {
        blocks[visit.block] += scopes.size(visit.scope)? * times;
    }
    let warps = count_warps(flow, launch.shape, &mut scopes, &visits);
    let blocks = blocks.into_iter().map(|count| count.try_into().map_err(|_| OVERFLOW)).collect::<Result<_>>()?;
    Ok(Tally { blocks, warps })
}

/// Warps are harder to count than threads. Giving up on a branch's warps loses only that entry.
fn count_warps(flow: &Flow, shape: Shape, scopes: &mut Scopes, visits: &Visits) -> Vec<Option<Warps>> {
    let mut counter = WarpCounter::new(shape);
    let mut sums = vec![Some(BranchWarps::default()); flow.ends.len()];
    for (visit, &times) in visits.iter().filter(|(visit, _)| flow.is_static_branch(visit.block)) {
        let Some(sum) = &mut sums[visit.block] else { continue };
        match counter.at_branch(scopes, visit.scope, &visit.ways) {
            Ok(warps) => {
                sum.all += warps.all * times;
                sum.divergent += warps.divergent * times;
            }
            Err(_) => sums[visit.block] = None,
        }
    }
    let narrow =
        |sum: BranchWarps| Some(Warps { all: sum.all.try_into().ok()?, divergent: sum.divergent.try_into().ok()? });
    sums.into_iter().map(|sum| sum.and_then(narrow)).collect()
}
