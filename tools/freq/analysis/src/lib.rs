//! Counts how often each block of a CUDA kernel runs in one launch, without running the kernel.
//!
//! `flow` sets aside the branches that depend on data. Two methods count the rest, and both are exact: `closed` turns
//! conditions into sets of integer points and sums them by formula, and `enumerate` steps through the conditions a warp
//! at a time. What neither finishes in time is an error.
#![forbid(unsafe_code)]

mod closed;
mod conditions;
mod enumerate;
mod flow;
mod lattice;
mod launch;
mod nest;
mod scalar;

pub use closed::{Formulas, formulas};
pub use conditions::condition_graphs;
pub use flow::{Cause, Dependence, Flow};
pub use launch::{Launch, Shape, parse_argument, show_argument};
pub use nest::runs_no_more_than;

use cere_dumps_format::kernel::{BlockId, Place};
use lattice::GiveUp;
use std::time::{Duration, Instant};

/// How long closed forms get before enumeration is tried. They get the rest of the time afterwards.
const FIRST_TRY: Duration = Duration::from_millis(100);
/// Once the blocks are counted, the warps are worth this fraction of the time limit.
const WARPS_SHARE: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has {0}")]
    Refused(String, Option<Place>),
    #[error("its branches depend on {}", .0.join(", "))]
    Missing(Vec<String>),
    #[error(
        "in block {block:?}, thread {thread:?} branches on an undefined value, from a division by zero, a shift or \
         conversion out of range, or a variable that was never set"
    )]
    Undefined { place: Option<Place>, block: [u32; 3], thread: [u32; 3] },
    #[error("counting would take too long: {0}")]
    TooLong(String),
    #[error("a count does not fit in 128 bits")]
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    ClosedForm,
    Enumeration,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// `None` for whichever finishes.
    pub method: Option<Method>,
    pub time_limit: Duration,
    /// How many threads may enumerate.
    pub workers: usize,
}

/// How often a warp reaches a branch, and how often its lanes then part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Warps {
    pub all: u128,
    pub divergent: u128,
}

#[derive(Clone, Debug)]
pub struct Counts {
    /// `None` where it depends on data.
    pub blocks: Vec<Option<u128>>,
    /// `None` for a block that ends in no branch, where it depends on data, and where time ran out.
    pub warps: Vec<Option<Warps>>,
    pub dependences: Vec<Dependence>,
    /// Whether time ran out for some branch's warps.
    pub lacks_warps: bool,
    pub method: Method,
}

/// Counts in the flow that skips what depends on data.
struct Tally {
    blocks: Vec<u128>,
    warps: Vec<Option<Warps>>,
}

impl Tally {
    fn has_all_warps(&self) -> bool {
        self.warps.iter().all(Option::is_some)
    }
}

pub fn count(flow: &Flow, launch: &Launch, options: Options) -> Result<Counts, Error> {
    flow.require(launch, |_| true)?;
    let (tally, method) = tally(flow, launch, options)?;
    let (is_unknown, dependences) = flow.data_dependent(|block| tally.blocks[block] > 0);
    let has_warps = |block: BlockId| !is_unknown[block] && flow.is_static_branch(block);
    let all = 0..tally.blocks.len();
    Ok(Counts {
        blocks: all.clone().map(|block| Some(tally.blocks[block]).filter(|_| !is_unknown[block])).collect(),
        warps: all.clone().map(|block| tally.warps[block].filter(|_| has_warps(block))).collect(),
        lacks_warps: all.into_iter().any(|block| has_warps(block) && tally.warps[block].is_none()),
        dependences,
        method,
    })
}

fn tally(flow: &Flow, launch: &Launch, options: Options) -> Result<(Tally, Method), Error> {
    let (started, limit) = (Instant::now(), options.time_limit);
    let closed = |time| closed::tally(flow, launch, started + time).map(|tally| (tally, Method::ClosedForm));
    let enumerated = |time| {
        enumerate::tally(flow, launch, started + time, options.workers).map(|tally| (tally, Method::Enumeration))
    };
    let first = match options.method {
        Some(Method::ClosedForm) => return closed(limit).map_err(|reason| Error::TooLong(reason.to_string())),
        Some(Method::Enumeration) => return enumerated(limit),
        None => closed(FIRST_TRY.min(limit / 4)),
    };
    let limit = match &first {
        Ok((tally, _)) if tally.has_all_warps() => return first.map_err(|_| Error::TooLarge),
        Ok(_) => limit / WARPS_SHARE,
        Err(_) => limit,
    };
    let could_go_on = matches!(first, Ok(_) | Err(GiveUp::OutOfTime));
    let too_many = match enumerated(if could_go_on { limit / 2 } else { limit }) {
        Err(Error::TooLong(too_many)) => too_many,
        outcome => return outcome,
    };
    let best = if could_go_on { closed(limit).or_else(|reason| first.map_err(|_| reason)) } else { first };
    best.map_err(|reason| Error::TooLong(format!("{reason}, and {too_many}")))
}
