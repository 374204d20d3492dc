//! `instrument`.

use crate::arguments::RegionList;
use crate::cere_files;
use anyhow::Result;
use cere_console::{log, table};
use cere_dumps_format::marks::Markers;
use cere_pipeline::Options;
use cere_pipeline::steps::instrument::{self, LOG_NAME, Tally};
use cere_pipeline::wrapper::linking;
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

pub fn instrument(arguments: &Instrument, options: Options, json: bool) -> Result<()> {
    let library = linking::library(&arguments.plugin_instr)?;
    let (context, mut application) = cere_pipeline::open_configured(options)?;
    let markers = Markers { library, invocation: arguments.invocation, whole_run: false };
    let marks = instrument::build(&context, &mut application, &arguments.regions.find(&context)?, markers)?;
    if arguments.norun {
        log::info(LOG_NAME, "The application is built with its markers, and measures whenever it runs");
        return table::print_only_as_json(json, &json!({ "regions": [] }));
    }

    let tallies = instrument::run(&context, &mut application, &marks)?;
    for tally in &tallies {
        if let Some(cycles) = tally.cycles {
            cere_files::write_timer_table(&context.project, &tally.name, tally.measured, cycles)?;
        }
    }
    let row = |tally: &Tally| {
        let cycles = tally.cycles.map_or("-".into(), |cycles| cycles.to_string());
        [tally.invocations.to_string(), tally.measured.to_string(), cycles, tally.name.clone()]
    };
    let headings = [">invocations", ">measured", ">cycles", "region"];
    table::print_result(json, &json!({ "regions": tallies }), |_| table::render(headings, tallies.iter().map(row)))
}
