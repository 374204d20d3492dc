//! Extracts a program's hottest codelet through the library alone, and writes it to the file `codelet`.
//!
//! ```sh
//! cargo build --example extract --package cere-pipeline
//! cd my-program
//! path/to/target/debug/examples/extract "cerec -O2 main.c -o app" "./app"
//! ```

use anyhow::{Context, Result, bail};
use cere_pipeline::config::Config;
use cere_pipeline::extract::{Goal, extract};
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::steps::export::{Exported, export};
use cere_pipeline::{Options, Reuse};
use std::path::Path;
use std::process::ExitCode;

fn main() -> Result<ExitCode> {
    // The build command calls this very executable as its compiler.
    if let Some(code) = cere_pipeline::run_by_name() {
        return Ok(code);
    }
    let mut arguments = std::env::args().skip(1);
    let (build, run) = arguments.next().zip(arguments.next()).context("give a build command and a run command")?;

    let project = Project::open(working_folder()?, Config::new(build, run))?;
    let (context, mut application) = cere_pipeline::open(project, Options::default(), Reuse::Allowed)?;
    let extraction = extract(&context, &mut application, Goal::Cheapest, Reuse::Allowed, |_| Ok(()))?;
    for verdict in &extraction.regions {
        println!("{}: {:.1}% of the run, {}", context.label(verdict.id), verdict.coverage, verdict.status.name());
    }

    let hottest = extraction.regions.iter().find(|verdict| verdict.verified).context("no region is verified")?;
    match export(&context, &mut application, hottest.id, None, Path::new("codelet"))? {
        Exported::Written(_) => println!("./codelet replays {}", context.label(hottest.id)),
        Exported::NotVerified(report) => bail!("the replay is not verified: {}", report.reason.unwrap_or_default()),
    }
    Ok(ExitCode::SUCCESS)
}
