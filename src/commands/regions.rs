//! `profile` and `regions`.

use super::open;
use anyhow::Result;
use cere_cluster::hot::{self, MIN_SHARE};
use cere_dumps_format::region::Kind;
use cere_dumps_format::{Cycles, RegionId};
use cere_pipeline::files::{self, LineEnd};
use cere_pipeline::machine::TSC_HZ;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::profile::Profile;
use cere_pipeline::{overwrite, table};
use serde::Serialize;
use std::collections::BTreeSet;

const HEADER: &str = "Region Name,File Name,Original Location,Function Name,Line,Coverage (self),Coverage";

#[derive(Serialize)]
struct Listing<'a> {
    app_cycles: Option<Cycles>,
    regions: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(skip)]
    id: RegionId,
    name: &'a str,
    kind: Kind,
    file: &'a str,
    line: u32,
    end_line: u32,
    function: &'a str,
    self_coverage: Option<f64>,
    coverage: Option<f64>,
    refusal: Option<&'a str>,
}

fn row(steps: &Steps, id: RegionId, shares: Option<(f64, f64)>) -> Row<'_> {
    let (region, percent) = (&steps.catalogue[id], |share: f64| (share * 1000.0).round() / 10.0);
    let place = &region.site.place;
    Row {
        id,
        name: &region.name,
        kind: place.kind,
        file: &place.file,
        line: place.line,
        end_line: region.site.end_line,
        function: &place.function,
        self_coverage: shares.map(|shares| percent(shares.0)),
        coverage: shares.map(|shares| percent(shares.1)),
        refusal: region.site.refusal.as_deref(),
    }
}

/// Every sampled loop and parallel region, and the called functions that spend a notable time in no loop, by falling share.
fn sampled<'a>(steps: &'a Steps, profile: &Profile) -> Listing<'a> {
    let own_shares = |counts: &dyn Fn(&RegionId) -> bool| {
        hot::sum_by_region(
            profile.stacks.iter().filter_map(|stack| Some((stack.regions.iter().copied().rfind(counts)?, stack.share))),
        )
    };
    let is_loop = |id: &RegionId| steps.catalogue[*id].site.place.kind != Kind::Function;
    let busy: BTreeSet<_> = own_shares(&|id| is_loop(id) || profile.called.contains(id))
        .into_iter()
        .filter(|&(_, share)| share >= MIN_SHARE)
        .map(|(id, _)| id)
        .collect();
    let is_listed = |id: &RegionId| is_loop(id) || busy.contains(id);
    let own = own_shares(&is_listed);
    let listed = hot::inclusive_shares(&profile.stacks).into_iter().filter(|(id, _)| is_listed(id));
    let mut regions: Vec<_> =
        listed.map(|(id, share)| row(steps, id, Some((own.get(&id).copied().unwrap_or(0.0), share)))).collect();
    regions.sort_by(|a, b| {
        b.coverage.unwrap_or(0.0).total_cmp(&a.coverage.unwrap_or(0.0)).then((a.file, a.line).cmp(&(b.file, b.line)))
    });
    Listing { app_cycles: Some(profile.app_cycles), regions }
}

/// The regions that `profile` prints.
pub(super) fn hot_regions<'a>(steps: &'a Steps, profile: &Profile) -> Vec<cere_report::graph::Node<'a>> {
    let node = |Row { id, name, self_coverage, coverage, .. }| {
        Some(cere_report::graph::Node { region: id, name, own: self_coverage?, inclusive: coverage? })
    };
    sampled(steps, profile)
        .regions
        .into_iter()
        .filter_map(node)
        .filter(|one| one.inclusive >= 100.0 * MIN_SHARE)
        .collect()
}

fn share(percent: Option<f64>) -> String {
    percent.map_or("NA".into(), |percent| format!("{percent:.1}"))
}

fn render(steps: &Steps, rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let location = steps.catalogue[row.id].location(&steps.project.folder);
        [location, share(row.coverage), share(row.self_coverage), row.name.to_owned()]
    };
    table::render(["place", ">run %", ">self %", "region"], rows.iter().map(cells))
}

pub fn profile(force: bool, json: bool) -> Result<()> {
    let mut steps = open(force)?;
    let profile = steps.profile(force)?;
    profile.require_true_shares()?;
    super::report::pictures::write_graph(&steps, &profile)?;
    table::print_result(json, &sampled(&steps, &profile), |listing| {
        let hot = listing.regions.partition_point(|row| row.coverage >= Some(100.0 * MIN_SHARE));
        let seconds = profile.app_cycles.float() / *TSC_HZ as f64;
        let subject = match profile.ranks.len() {
            0 | 1 => "The run takes".into(),
            ranks => format!("Added up, the {ranks} ranks take"),
        };
        format!(
            "{}\n\n{subject} {} cycles ({seconds:.2} s).",
            render(&steps, &listing.regions[..hot]),
            profile.app_cycles
        )
    })
}

pub fn regions(without_running: bool, estimate_cycles: bool, json: bool) -> Result<()> {
    let mut steps = open(false)?;
    let path = steps.project.folder.join(&steps.project.config.regions_infos);
    let long_header = format!("{HEADER},Cycles Estimation");
    let check_path = || {
        overwrite::check_table(
            &path,
            "name another file with `cere configure --regions-infos`",
            &[HEADER, &long_header],
        )
    };
    check_path()?;
    let listing = if without_running {
        let loops = steps.catalogue.iter().filter(|(_, region)| region.site.place.kind != Kind::Function);
        let mut regions: Vec<_> = loops.map(|(id, _)| row(&steps, id, None)).collect();
        regions.sort_by_key(|row| (row.file, row.line, row.name));
        Listing { app_cycles: None, regions }
    } else {
        let profile = steps.profile(false)?;
        profile.require_true_shares()?;
        sampled(&steps, &profile)
    };

    let cells = |row: &Row| {
        let region = &steps.catalogue[row.id];
        let mut cells: Vec<_> = [row.name, &region.unit, row.file, row.function].map(str::to_owned).into();
        cells.extend([region.site.name_line.to_string(), share(row.self_coverage), share(row.coverage)]);
        let estimate = row
            .coverage
            .zip(listing.app_cycles)
            .map(|(percent, cycles)| format!("{:.0}", percent / 100.0 * cycles.float()));
        cells.extend(estimate.filter(|_| estimate_cycles));
        cells
    };
    let header = if estimate_cycles { &long_header } else { HEADER };
    let line_end = if without_running { LineEnd::Lf } else { LineEnd::CrLf };
    // Again, since the run may have written a file of that name.
    check_path()?;
    files::write_csv(&path, line_end, header, listing.regions.iter().map(cells))?;
    table::print_result(json, &listing, |listing| render(&steps, &listing.regions))
}
