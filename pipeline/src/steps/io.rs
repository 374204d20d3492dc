//! Finds out whether regions do input or output.

use super::capture::{self, Retry};
use super::findings::{self, Topic};
use crate::application::{BuildAndRun, processes};
use crate::context::Context;
use crate::records::{Captures, Request, Traces};
use anyhow::Result;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::Count;
use cere_dumps_format::plan::{RunPlan, Task};
use cere_dumps_format::{Invocation, RegionId};
use serde::Serialize;
use std::collections::BTreeSet;

const LOG_NAME: &str = "Io-checker";

/// One region in the JSON of `io-checker`.
#[derive(Serialize)]
pub struct Finding {
    #[serde(skip)]
    region: RegionId,
    pub name: String,
    /// It is `None` where an invocation could not be examined, and the others do none.
    pub io: Option<bool>,
    pub reason: Option<String>,
    /// The invocations whose every system call was seen.
    pub invocations: Vec<Invocation>,
}

impl Finding {
    pub fn does_io(&self) -> bool {
        self.io == Some(true)
    }
}

/// A capture sees every system call of `only`, or else of the first invocation and the representatives. In that case
/// a run also looks for reads and writes in a sample of the others. The findings are sorted by name.
pub fn find_io(
    context: &Context,
    application: &mut impl BuildAndRun,
    traces: &Traces,
    only: Option<Invocation>,
    retry: Retry,
) -> Result<Vec<Finding>> {
    let first = only.unwrap_or(Invocation(1));
    let mut requests: Vec<_> = traces.keys().map(|&region| Request::exactly(region, first)).collect();
    if only.is_none() {
        requests.extend(Request::all(traces).into_iter().map(|request| Request { spare: None, ..request }));
    }
    let captures = capture::capture(context, application, &requests, traces, retry)?;
    let by_captures = captures.iter().map(|(&region, own)| by_captures(context, region, &requests, own));
    let mut all = by_captures.collect::<Result<Vec<_>>>()?;
    if only.is_none() && !all.iter().all(Finding::does_io) {
        look_at_others(context, application, &mut all)?;
    }

    for finding in all.iter().filter(|finding| finding.does_io()) {
        findings::keep(context, Topic::Io, Some(finding.region), &finding.reason)?;
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

fn by_captures(context: &Context, region: RegionId, requests: &[Request], captures: &Captures) -> Result<Finding> {
    let name = context.name(region).to_owned();
    let mut finding = Finding { region, name, io: Some(false), reason: None, invocations: Vec::new() };
    let own = requests.iter().filter(|request| request.region == region);
    for invocation in own.map(|request| request.invocation).collect::<BTreeSet<_>>() {
        match captures.outcome(&Request::exactly(region, invocation)) {
            _ if finding.does_io() => {}
            Ok(_) => {
                finding.invocations.push(invocation);
                if let Some(call) = Dump::load(&context.store().dump(&finding.name, invocation))?.first_io() {
                    finding.io = Some(true);
                    finding.reason = Some(format!("invocation {invocation}: it makes the system call `{call}`"));
                }
            }
            Err(failure) => {
                finding.io = failure.is_io().then_some(true);
                finding.reason = Some(format!("invocation {invocation}: {failure}"));
            }
        }
    }
    Ok(finding)
}

fn look_at_others(context: &Context, application: &mut impl BuildAndRun, all: &mut [Finding]) -> Result<()> {
    let plan = RunPlan { regions: all.iter().map(|finding| finding.region).collect(), task: Task::Census };
    application.build_outlined(&plan.regions.iter().copied().collect())?;
    let what = "Looking for reads and writes in other invocations";
    let run = application.run(&plan, context.store().scratch()?, LOG_NAME, what)?;
    for (position, finding) in all.iter_mut().enumerate() {
        let with_io = processes::count(&run.all(), position, Count::WithIo);
        if with_io > 0 && !finding.does_io() {
            let sampled = processes::count(&run.all(), position, Count::Sampled);
            finding.io = Some(true);
            finding.reason = Some(format!("{with_io} of {sampled} sampled invocations call `read`, `write` or MPI"));
        }
    }
    Ok(())
}
