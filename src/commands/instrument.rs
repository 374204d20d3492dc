//! `instrument`.

use super::{listed_regions, open, print_only_as_json};
use crate::cli::RegionList;
use anyhow::{Result, bail, ensure};
use cere_dumps_format::marks::{Around, Markers, Marks};
use cere_dumps_format::plan::MAX_REGIONS;
use cere_pipeline::steps::instrument::{MODULE, Tally};
use cere_pipeline::wrapper::linking;
use cere_pipeline::{log, table};
use serde_json::json;

#[derive(clap::Args)]
pub struct Instrument {
    #[command(flatten)]
    regions: RegionList,
    /// What the linker needs to find the four cere_marker functions, such as `-L. -ltimer` or `timer.o`
    #[arg(long, value_name = "LIBRARY", allow_hyphen_values = true, default_value = linking::BUILT_IN_TIMER)]
    plugin_instr: String,
    /// The invocation to measure, or 0 for all
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(0..=i64::from(i32::MAX)))]
    invocation: u32,
    /// Only build
    #[arg(long)]
    norun: bool,
    /// Accepted; every call builds and measures again
    #[arg(short, long)]
    force: bool,
}

pub fn instrument(options: &Instrument, json: bool) -> Result<()> {
    let library = linking::library(&options.plugin_instr)?;
    let mut steps = open(false)?;
    let regions = listed_regions(&steps, &options.regions)?;
    ensure!(regions.len() <= MAX_REGIONS, "one run can watch {MAX_REGIONS} regions, and {} were named", regions.len());
    let marks = Marks {
        regions: regions.iter().map(|&region| (region, steps.catalogue[region].name.clone())).collect(),
        around: Around::Markers(Markers { library, invocation: options.invocation, whole_run: false }),
    };
    if let Some((&region, reason)) = steps.build_marked(&marks)?.first_key_value() {
        bail!("{} is refused: {reason}. Name a region around it or inside it", steps.catalogue[region].name);
    }
    if options.norun {
        log::info(MODULE, "The application is built with its markers, and measures whenever it runs");
        return print_only_as_json(json, &json!({ "regions": [] }));
    }
    let tallies = steps.run_marked(&marks)?;
    table::print_result(json, &json!({ "regions": tallies }), |_| {
        let row = |one: &Tally| {
            let cycles = one.cycles.map_or("-".into(), |cycles| cycles.to_string());
            [one.invocations.to_string(), one.measured.to_string(), cycles, one.name.clone()]
        };
        table::render([">invocations", ">measured", ">cycles", "region"], tallies.iter().map(row))
    })
}
