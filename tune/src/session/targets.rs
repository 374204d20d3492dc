//! Finds the regions that a session tries variants on, and gets their codelets ready.

use crate::findings::RegionFindings;
use crate::subject::Subject;
use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_pipeline::records::Request;
use cere_pipeline::steps::capture::{self, Retry};
use cere_pipeline::steps::codelet::Assembled;
use cere_pipeline::steps::{shares, trace};
use cere_pipeline::{Application, Context, Reuse, extract};
use std::path::Path;

/// A region to try variants on.
pub struct Target {
    pub findings: RegionFindings,
    /// The error says why the region can have no variants.
    pub subject: Result<Subject>,
    /// Its claim on the budget.
    pub share: f64,
    /// This keeps the file of a project's codelet.
    pub codelet: Option<Assembled>,
}

pub fn of_codelet(path: &Path) -> Result<Target> {
    let subject = Subject::open_exported(path)?;
    let label = path.display().to_string();
    Ok(Target {
        findings: RegionFindings::untried(subject.region.clone(), label, String::new(), subject.application.clone()),
        subject: Ok(subject),
        share: 1.0,
        codelet: None,
    })
}

/// Takes the regions of the `;` list `named`, or else those that are worth tuning.
pub fn of_project(context: &Context, application: &mut Application, named: Option<&str>) -> Result<Vec<Target>> {
    let shares = match named {
        Some(list) => capture_named(context, application, list)?,
        None => extract::worth_tuning(context, application)?,
    };

    let mut targets = Vec::new();
    for (id, share) in shares {
        let region = &context.catalogue[id];
        let part_of_run = shares::share_of_run(context, id)?;
        let (subject, codelet) = match Subject::of_region(context, application, id) {
            Ok((subject, codelet)) => (Ok(subject), Some(codelet)),
            Err(error) => (Err(error), None),
        };
        let mut findings =
            RegionFindings::untried(region.name.clone(), context.label(id), region.unit.clone(), part_of_run);
        findings.id = Some(id);
        targets.push(Target { findings, subject, share, codelet });
    }
    // What a small region leaves of its budget is best spent on a large one.
    targets.sort_by(|a, b| a.share.total_cmp(&b.share));
    Ok(targets)
}

/// Returns each region with its percentage of the run.
fn capture_named(context: &Context, application: &mut Application, list: &str) -> Result<Vec<(RegionId, f64)>> {
    let regions = context.find_regions(list)?.into_iter().collect();
    trace::trace_or_refuse(context, application, &regions, Reuse::Allowed)?;
    // A prediction needs their nesting, which only one run of all of them shows.
    let traces = trace::trace_together(context, application, &regions, Reuse::Allowed)?;
    capture::capture(context, application, &Request::all(&traces), &traces, Retry::Missing)?;
    Ok(traces.iter().map(|(&region, trace)| (region, trace.coverage())).collect())
}
