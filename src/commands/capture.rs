//! `capture`.

use super::portable;
use crate::arguments::Limit;
use anyhow::{Result, bail, ensure};
use cere_console::{log, table};
use cere_dumps_format::{Invocation, RegionId};
use cere_pipeline::application::Builder;
use cere_pipeline::options::Routines;
use cere_pipeline::records::{Captures, Request, Traces};
use cere_pipeline::steps::capture::{self, Retry};
use cere_pipeline::steps::trace;
use cere_pipeline::{Context, Options, Reuse};
use clap::Args;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Args)]
pub struct Capture {
    /// One region, or several separated by `;`
    #[arg(long)]
    region: String,
    /// Such as `3,7`, or `1,2;5` for two regions [default: the representatives, and the first]
    #[arg(long, value_name = "LIST", value_parser = invocation_lists)]
    invocation: Option<InvocationLists>,
    /// Only build
    #[arg(long)]
    norun: bool,
    /// End the run after the last dump. With --invocation, a program that never ends needs no trace either
    #[arg(long)]
    stop_early: bool,
    /// Capture again, with the C library's routines that every x86-64 processor can run
    #[arg(long)]
    portable: bool,
    /// Capture again what already has a dump
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    limit: Limit,
}

/// One list for each region.
#[derive(Clone)]
struct InvocationLists(Vec<Vec<Invocation>>);

fn invocation_lists(text: &str) -> Result<InvocationLists, String> {
    let lists = text.split(';').map(|list| list.split(',').map(str::parse).collect());
    lists.collect::<Result<_, _>>().map(InvocationLists)
}

struct Wanted {
    /// The command fails if one of these gets no dump.
    needed: Vec<Request>,
    optional: Vec<Request>,
}

impl Wanted {
    fn named(regions: &[RegionId], InvocationLists(lists): &InvocationLists) -> Result<Self> {
        ensure!(
            regions.len() == lists.len(),
            "{} and {} of invocations: give one list for each, as in `1,2;5`",
            log::count(regions.len(), "region"),
            log::count(lists.len(), "list")
        );
        let mut needed = Vec::new();
        for (&region, list) in regions.iter().zip(lists) {
            needed.extend(list.iter().map(|&invocation| Request::exactly(region, invocation)));
        }
        Ok(Self { needed, optional: Vec::new() })
    }

    /// CERE's tutorial expects the representatives by default, and its scripts the first invocation.
    fn usual(traces: &Traces) -> Self {
        let optional = traces.keys().map(|&region| Request::exactly(region, Invocation(1))).collect();
        Self { needed: Request::all(traces), optional }
    }

    fn all(&self) -> Vec<Request> {
        [&self.needed[..], &self.optional].concat()
    }
}

pub fn capture(arguments: &Capture, options: Options, json: bool) -> Result<()> {
    let routines = if arguments.portable { Routines::Portable } else { Routines::Own };
    let options = Options { stop_early: arguments.stop_early, routines, ..arguments.limit.added_to(options) };
    let (context, mut application) = cere_pipeline::open_configured(options)?;
    let listed = context.find_regions(&arguments.region)?;
    let named = arguments.invocation.as_ref().map(|lists| Wanted::named(&listed, lists)).transpose()?;
    let regions: BTreeSet<_> = listed.into_iter().collect();
    if arguments.norun {
        application.build_outlined(&regions)?;
        return table::print_only_as_json(json, &json!({ "dumps": [] }));
    }

    // A run that is ended early may be one that never ends, and so cannot be traced.
    let traced = regions.iter().map(|&region| trace::is_traced(&context, region)).collect::<Result<Vec<_>>>()?;
    if let Some(wanted) = &named
        && arguments.stop_early
        && !arguments.portable
        && traced.contains(&false)
    {
        let captures = capture::capture_untraced(&context, &mut application, &wanted.all())?;
        return print_dumps(&context, wanted, &captures, json);
    }

    let traces = trace::trace_or_refuse(&context, &mut application, &regions, Reuse::Allowed)?;
    let wanted = named.unwrap_or_else(|| Wanted::usual(&traces));
    let retry = if arguments.force || arguments.portable { Retry::All } else { Retry::Failed };
    let captures = capture::capture(&context, &mut application, &wanted.all(), &traces, retry)?;
    if arguments.portable {
        portable::warn_of_own_code(&context, &mut application, &wanted.all(), &traces, &captures)?;
    }
    print_dumps(&context, &wanted, &captures, json)
}

fn print_dumps(context: &Context, wanted: &Wanted, captures: &BTreeMap<RegionId, Captures>, json: bool) -> Result<()> {
    let mut dumps = BTreeSet::new();
    for (position, request) in wanted.all().iter().enumerate() {
        let failure = match captures[&request.region].outcome(request) {
            Ok(invocation) => {
                dumps.insert((context.name(request.region), invocation));
                continue;
            }
            Err(failure) => failure,
        };
        let label = context.label(request.region);
        let message = format!("invocation {} of {label} cannot be captured: {failure}", request.invocation);
        if position < wanted.needed.len() {
            bail!(message);
        }
        log::warn("Capture", message);
    }
    let entries: Vec<_> =
        dumps.iter().map(|(name, invocation)| json!({ "region": name, "invocation": invocation })).collect();
    let rows = dumps.iter().map(|(name, invocation)| [invocation.to_string(), name.to_string()]);
    table::print_result(json, &json!({ "dumps": entries }), |_| table::render([">invocation", "region"], rows))
}
