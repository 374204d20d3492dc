//! `trace` and `selectinv`.

use super::{find_region, listed_regions, open, print_only_as_json, traced};
use crate::cli::RegionList;
use anyhow::{Result, ensure};
use cere_cluster::invocations::Cluster;
use cere_dumps_format::Invocation;
use cere_pipeline::steps::verdict::hundredths;
use cere_pipeline::table;
use serde_json::json;

pub fn trace(list: &RegionList, norun: bool, read: Option<Invocation>, force: bool, json: bool) -> Result<()> {
    let mut steps = open(false)?;
    let regions = listed_regions(&steps, list)?;
    if norun {
        steps.build_outlined(&regions, false)?;
        return print_only_as_json(json, &json!({ "regions": [] }));
    }
    ensure!(read.is_none() || regions.len() == 1, "--read takes one region, and {} were named", regions.len());
    let traces = traced(&mut steps, &regions, force)?;
    if let Some((invocation, (&region, trace))) = read.zip(traces.first_key_value()) {
        trace.locate(invocation)?;
        return table::print(steps.times(region, trace)?[invocation.index()]);
    }
    traces.iter().try_for_each(|(&region, trace)| steps.restore_files(region, trace))?;
    let named = || traces.iter().map(|(&region, trace)| (&steps.catalogue[region].name, trace));
    let entries = named().map(|(name, trace)| {
        json!({ "name": name, "invocations": trace.invocations(), "cycles": trace.total, "coverage": hundredths(trace.coverage()) })
    });
    table::print_result(json, &json!({ "regions": entries.collect::<Vec<_>>() }), |_| {
        let rows = named().map(|(name, trace)| {
            [trace.invocations().to_string(), trace.total.to_string(), format!("{:.1}", trace.coverage()), name.clone()]
        });
        table::render([">invocations", ">cycles", ">run %", "region"], rows)
    })
}

pub fn selectinv(region: &str, dump_clusters: bool, json: bool) -> Result<()> {
    let mut steps = open(false)?;
    let region = find_region(&steps, region)?;
    let trace = &traced(&mut steps, &[region].into(), false)?[&region];
    steps.write_tables(region, trace)?;
    super::report::pictures::write_phases(&steps, region, trace)?;
    if dump_clusters {
        steps.write_clusters(region, trace)?;
    }
    let entry = |one: &Cluster| {
        let member = one.representative;
        json!({ "invocation": member.invocation, "weight": one.weight(member), "cycles": member.cycles, "members": one.size })
    };
    let result = json!({ "region": steps.catalogue[region].name, "representatives": trace.clusters.iter().map(entry).collect::<Vec<_>>() });
    table::print_result(json, &result, |_| {
        let row = |one: &Cluster| {
            let (member, share) = (one.representative, 100.0 * one.total.float() / trace.total.float());
            [
                member.invocation.to_string(),
                format!("{:.1}", one.weight(member)),
                member.cycles.to_string(),
                one.size.to_string(),
                format!("{share:.1}"),
            ]
        };
        table::render([">invocation", ">weight", ">cycles", ">members", ">region %"], trace.clusters.iter().map(row))
    })
}
