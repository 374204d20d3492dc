//! Finds out whether regions do input or output.

use super::capture::{Again, Request};
use super::trace::Traces;
use super::{Steps, records};
use anyhow::Result;
use cere_dumps_format::dump::Failure;
use cere_dumps_format::journal::Count;
use cere_dumps_format::plan::{RunPlan, Task};
use cere_dumps_format::{Invocation, RegionId};
use serde::Serialize;

pub const MODULE: &str = "Io-checker";

#[derive(Serialize)]
pub struct Finding {
    pub name: String,
    /// `None` where an invocation could not be examined, and the others do none.
    pub io: Option<bool>,
    pub reason: Option<String>,
    /// Those whose every system call was seen.
    pub invocations: Vec<Invocation>,
}

impl Steps {
    /// A capture sees every system call of `only`, or else of the first invocation and the representatives. In that case
    /// a run also looks for reads and writes in a sample of the others.
    pub fn find_io(
        &mut self,
        traces: &Traces,
        only: Option<Invocation>,
        again: Again,
        max_bytes: u64,
    ) -> Result<Vec<Finding>> {
        let exactly = |&region: &RegionId| Request { region, invocation: only.unwrap_or(Invocation(1)), spare: None };
        let mut requests: Vec<_> = traces.keys().map(exactly).collect();
        requests.extend(
            Request::all(traces).into_iter().filter(|_| only.is_none()).map(|one| Request { spare: None, ..one }),
        );
        let captures = self.capture(&requests, traces, again, max_bytes)?;

        let finding = |&region: &RegionId| {
            let mut own: Vec<_> = requests.iter().filter(|one| one.region == region).collect();
            own.sort_by_key(|one| one.invocation);
            own.dedup_by_key(|one| one.invocation);
            let (mut io, mut reason, mut invocations) = (Some(false), None, Vec::new());
            for request in own {
                match captures[&region].outcome(request) {
                    Ok(_) | Err(Failure::NotRepeatable(_)) => invocations.push(request.invocation),
                    Err(_) if io == Some(true) => {}
                    Err(failure) => {
                        io = failure.is_io().then_some(true);
                        reason = Some(format!("invocation {}: {failure}", request.invocation));
                    }
                }
            }
            Finding { name: self.catalogue[region].name.clone(), io, reason, invocations }
        };
        let mut findings: Vec<_> = traces.keys().map(finding).collect();
        if only.is_none() && findings.iter().any(|one| one.io != Some(true)) {
            self.build_outlined(&traces.keys().copied().collect(), false)?;
            let plan = RunPlan { regions: traces.keys().copied().collect(), task: Task::Census };
            let run = self.run(&plan, MODULE, "Looking for reads and writes in other invocations")?;
            for (index, finding) in findings.iter_mut().enumerate().filter(|(_, one)| one.io != Some(true)) {
                if let with_io @ 1.. = records::count(&run.all(), index, Count::WithIo) {
                    let sampled = records::count(&run.all(), index, Count::Sampled);
                    finding.io = Some(true);
                    finding.reason =
                        Some(format!("{with_io} of {sampled} sampled invocations call `read`, `write` or MPI"));
                }
            }
        }
        Ok(findings)
    }
}
