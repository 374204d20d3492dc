//! The warning of `capture --portable`. That option changes which of glibc's routines a dump holds, but the region's own code
//! stays as the user's flags have compiled it.

use anyhow::Result;
use cere_console::log;
use cere_dumps_format::RegionId;
use cere_pipeline::records::{Captures, Request, Traces};
use cere_pipeline::steps::capture::Retry;
use cere_pipeline::steps::codelet;
use cere_pipeline::{Application, Context};
use cere_process::arch::Features;
use cere_tune::compile::Compiler;
use cere_tune::subject::Subject;
use std::collections::BTreeMap;

pub fn warn_of_own_code(
    context: &Context,
    application: &mut Application,
    requests: &[Request],
    traces: &Traces,
    captures: &BTreeMap<RegionId, Captures>,
) -> Result<()> {
    for (&region, outcomes) in captures {
        let mut own = requests.iter().filter(|request| request.region == region);
        let Some(invocation) = own.find_map(|request| outcomes.outcome(request).ok()) else { continue };
        let codelet = codelet::codelet(context, application, region, traces, Some(invocation), Retry::Missing)?;
        // A region whose IR was not kept cannot be looked at.
        let Ok(Some(subject)) = Subject::open(&codelet.path) else { continue };
        let ir = Compiler::find()?.as_text(&subject.sources[0])?;
        let extensions = extensions_in(&String::from_utf8_lossy(&ir)).join(", ");
        if !extensions.is_empty() {
            let fact =
                format!("{} is not portable: it was compiled for a processor with {extensions}", context.label(region));
            log::warn("Capture", format_args!("{fact}. Take `-march` and its kin out of the build"));
        }
    }
    Ok(())
}

/// The processor's extensions that the functions of `ir` may use.
fn extensions_in(ir: &str) -> Vec<&'static str> {
    let is_used = |name: &&str| [',', '"'].iter().any(|end| ir.contains(&format!("+{name}{end}")));
    Features(u64::MAX).beyond(Features::default()).filter(is_used).collect()
}
