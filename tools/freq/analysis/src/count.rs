//! Counts a launch, and shares the time limit between the two methods.

use crate::error::Error;
use crate::flow::{Dependence, Flow};
use crate::lattice::GiveUp;
use crate::launch::Launch;
use crate::tally::{Tally, Warps};
use crate::{closed, enumerate};
use std::time::{Duration, Instant};

/// Closed forms get this long before enumeration is tried. They get the rest of the time afterwards.
const FIRST_TRY: Duration = Duration::from_millis(100);
/// Once the blocks are counted, the time limit is divided by this, because the warps matter less.
const WARPS_DIVISOR: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    ClosedForm,
    Enumeration,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// The only method to use. With `None`, the result is that of whichever finishes.
    pub method: Option<Method>,
    pub time_limit: Duration,
    /// How many threads may enumerate.
    pub workers: usize,
}

#[derive(Clone, Debug)]
pub struct Counts {
    /// How often each block runs, summed over all threads. An entry is `None` if that depends on data.
    pub blocks: Vec<Option<u128>>,
    /// The warps at each block's branch. An entry is `None` if the block ends in no branch, if the figures depend on
    /// data, or if time ran out.
    pub warps: Vec<Option<Warps>>,
    pub dependences: Vec<Dependence>,
    /// Whether time ran out for some branch's warps.
    pub lacks_warps: bool,
    pub method: Method,
}

pub fn count(flow: &Flow, launch: &Launch, options: Options) -> Result<Counts, Error> {
    flow.require_arguments(launch, |_| true)?;
    let counter = TimedCounter { flow, launch, workers: options.workers, started: Instant::now() };
    let limit = options.time_limit;
    let (tally, method) = match options.method {
        Some(Method::ClosedForm) => counter.closed_form(limit).map_err(|reason| Error::TooLong(reason.to_string()))?,
        Some(Method::Enumeration) => counter.enumeration(limit)?,
        None => counter.whichever_finishes(limit)?,
    };

    let (is_unknown, dependences) = flow.data_dependent(|block| tally.blocks[block] > 0);
    let block_count = tally.blocks.len();
    let mut blocks = vec![None; block_count];
    let mut warps = vec![None; block_count];
    let mut lacks_warps = false;
    for block in (0..block_count).filter(|&block| !is_unknown[block]) {
        blocks[block] = Some(tally.blocks[block]);
        if flow.is_static_branch(block) {
            warps[block] = tally.warps[block];
            lacks_warps |= warps[block].is_none();
        }
    }
    Ok(Counts { blocks, warps, dependences, lacks_warps, method })
}

/// Runs the methods on one launch. Every time limit is measured from `started`.
struct TimedCounter<'a> {
    flow: &'a Flow<'a>,
    launch: &'a Launch,
    workers: usize,
    started: Instant,
}

impl TimedCounter<'_> {
    fn closed_form(&self, limit: Duration) -> Result<(Tally, Method), GiveUp> {
        let tally = closed::tally(self.flow, self.launch, self.started + limit)?;
        Ok((tally, Method::ClosedForm))
    }

    fn enumeration(&self, limit: Duration) -> Result<(Tally, Method), Error> {
        let tally = enumerate::tally(self.flow, self.launch, self.started + limit, self.workers)?;
        Ok((tally, Method::Enumeration))
    }

    /// Tries closed forms briefly, then enumeration, and then closed forms again if they only lacked time.
    fn whichever_finishes(&self, mut limit: Duration) -> Result<(Tally, Method), Error> {
        let first_try = match self.closed_form(FIRST_TRY.min(limit / 4)) {
            Ok((tally, method)) if tally.has_all_warps() => return Ok((tally, method)),
            incomplete => incomplete,
        };
        if first_try.is_ok() {
            limit /= WARPS_DIVISOR;
        }
        let may_try_again = matches!(first_try, Ok(_) | Err(GiveUp::OutOfTime));
        let enumeration_limit = if may_try_again { limit / 2 } else { limit };
        let enumeration_failure = match self.enumeration(enumeration_limit) {
            Err(Error::TooLong(failure)) => failure,
            outcome => return outcome,
        };

        let mut best = first_try;
        if may_try_again {
            let second_try = self.closed_form(limit);
            // Counts without their warps are better than none.
            if second_try.is_ok() || best.is_err() {
                best = second_try;
            }
        }
        best.map_err(|reason| Error::TooLong(format!("{reason}, and {enumeration_failure}")))
    }
}
