//! Counts in closed form.
//!
//! `unfold` gives each block the *scopes* in which it runs: conditions on the indices and on the iteration numbers of
//! the loops around it. `cell` cuts a scope into sets of integer points on which every such condition is linear and
//! decided, wrapping included, and `lattice` counts those.

mod cell;
mod formula;
mod scopes;
mod terms;
mod threshold;
mod trips;
mod unfold;
mod warps;

pub use formula::{Formulas, formulas};

use crate::lattice::{GiveUp, OVERFLOW, Result};
use crate::{Flow, Launch, Tally, Warps};
use num_bigint::BigInt;
use scopes::Scopes;
use std::time::Instant;

fn narrow(count: BigInt) -> Result<u128> {
    count.try_into().map_err(|_| OVERFLOW)
}

pub fn tally(flow: &Flow, launch: &Launch, deadline: Instant) -> Result<Tally, GiveUp> {
    let mut scopes = Scopes::new(launch.shape, &[], deadline);
    let visits = unfold::visits(flow, launch, &mut scopes)?;
    let mut blocks = vec![BigInt::ZERO; flow.ends.len()];
    for (visit, &times) in &visits {
        blocks[visit.block] += scopes.size(visit.scope)? * times;
    }

    let (mut counter, mut sums) = (warps::Counter::new(launch.shape), vec![Some([BigInt::ZERO; 2]); flow.ends.len()]);
    for (visit, &times) in visits.iter().filter(|(visit, _)| flow.is_static_branch(visit.block)) {
        sums[visit.block] = sums[visit.block].take().and_then(|[all, divergent]| {
            let (reaching, parting) = counter.at_branch(&mut scopes, visit.scope, &visit.ways).ok()?;
            Some([all + reaching * times, divergent + parting * times])
        });
    }
    let warps =
        |[all, divergent]: [BigInt; 2]| Some(Warps { all: narrow(all).ok()?, divergent: narrow(divergent).ok()? });
    Ok(Tally {
        blocks: blocks.into_iter().map(narrow).collect::<Result<_>>()?,
        warps: sums.into_iter().map(|sum| sum.and_then(warps)).collect(),
    })
}
