//! `capture`.

use super::{find_regions, open, print_only_as_json, traced};
use crate::cli::Capture;
use anyhow::{Result, bail, ensure};
use cere_dumps_format::Invocation;
use cere_pipeline::steps::capture::{Again, Request, Routines};
use cere_pipeline::{log, table};
use serde_json::json;

pub fn capture(options: &Capture, json: bool) -> Result<()> {
    let mut steps = open(false)?;
    let regions = find_regions(&steps, &options.region)?;
    if let Some(lists) = &options.invocation {
        let (named, given) = (regions.len(), lists.0.len());
        ensure!(
            named == given,
            "{} and {}: give one list for each, as in `1,2;5`",
            log::count(named, "region"),
            log::count(given, "list") + " of invocations"
        );
    }
    let set: std::collections::BTreeSet<_> = regions.iter().copied().collect();
    if options.norun {
        steps.build_outlined(&set, false)?;
        return print_only_as_json(json, &json!({ "dumps": [] }));
    }
    steps.stops_early = options.stop_early;
    steps.routines = if options.portable { Routines::Portable } else { Routines::Own };
    let known = set.iter().map(|&region| steps.is_traced(region)).collect::<Result<Vec<_>>>()?;
    let is_untraced = options.stop_early && !options.portable && options.invocation.is_some() && known.contains(&false);
    let traces = if is_untraced { Default::default() } else { traced(&mut steps, &set, false)? };

    // CERE's tutorial expects the representatives by default, and its scripts the first invocation.
    let exactly = |region, invocation| Request { region, invocation, spare: None };
    let (needed, optional): (Vec<_>, Vec<_>) = match &options.invocation {
        Some(lists) => {
            let pairs = regions.iter().zip(&lists.0);
            (
                pairs
                    .flat_map(|(&region, list)| list.iter().map(move |&invocation| exactly(region, invocation)))
                    .collect(),
                Vec::new(),
            )
        }
        None => (
            traces.iter().flat_map(|(&region, trace)| Request::representatives(region, trace)).collect(),
            traces.keys().map(|&region| exactly(region, Invocation(1))).collect(),
        ),
    };
    let (requests, again) = ([&needed[..], &optional].concat(), if options.force { Again::All } else { Again::Failed });
    let captures = match is_untraced {
        true => steps.capture_untraced(&requests, options.limit.max_dump_bytes)?,
        false if options.portable => {
            super::portable::capture(&mut steps, &requests, &traces, options.limit.max_dump_bytes)?
        }
        false => steps.capture(&requests, &traces, again, options.limit.max_dump_bytes)?,
    };

    let mut dumps = std::collections::BTreeSet::new();
    for (position, request) in requests.iter().enumerate() {
        let (name, number) = (&steps.catalogue[request.region].name, request.invocation);
        match captures[&request.region].outcome(request) {
            Ok(invocation) => drop(dumps.insert((name, invocation))),
            Err(failure) if position < needed.len() => {
                bail!("invocation {number} of {name} cannot be captured: {failure}")
            }
            Err(failure) => {
                log::warn("Capture", format_args!("invocation {number} of {name} cannot be captured: {failure}"))
            }
        }
    }
    let entries: Vec<_> =
        dumps.iter().map(|(name, invocation)| json!({ "region": name, "invocation": invocation })).collect();
    table::print_result(json, &json!({ "dumps": entries }), |_| {
        table::render(
            [">invocation", "region"],
            dumps.iter().map(|(name, invocation)| [invocation.to_string(), name.to_string()]),
        )
    })
}
