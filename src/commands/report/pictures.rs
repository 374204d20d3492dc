//! The pictures in CERE's places.

use crate::commands::regions::hot_regions;
use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::profile::Profile;
use cere_pipeline::steps::trace::Trace;
use cere_pipeline::{files, log, shell};
use cere_report::{graph, phases};
use std::path::Path;
use std::process::{Command, Stdio};

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    Ok(write_atomically(path, 0o666, |file| file.write_all(bytes))?)
}

pub fn write_phases(steps: &Steps, region: RegionId, trace: &Trace) -> Result<()> {
    let name = &steps.catalogue[region].name;
    let picture = phases::png(name, &steps.times(region, trace)?, &trace.clusters);
    write(&steps.project.path(format!("plots/{name}_byPhase.png")), &picture)
}

pub fn write_graph(steps: &Steps, profile: &Profile) -> Result<()> {
    let [text, drawing] = ["dot", "pdf"].map(|extension| steps.project.path(format!("profile/graph_.{extension}")));
    // It would be of an earlier profile.
    let _ = std::fs::remove_file(&drawing);
    files::write_text(&text, &graph::dot(&hot_regions(steps, profile), &profile.stacks))?;
    let Ok(graphviz) = which::which("dot") else { return Ok(()) };
    let done =
        shell::finish(Command::new(graphviz).arg("-Tpdf").arg(&text).stdout(Stdio::piped()).stderr(Stdio::piped()));
    let said = match done {
        Ok(done) if done.status.success() => return write(&drawing, &done.stdout),
        Ok(done) => format!("{} ({})", String::from_utf8_lossy(&done.stderr).trim(), done.status),
        Err(error) => format!("{error:#}"),
    };
    log::warn("Profile", format_args!("Graphviz did not draw graph_.pdf: {said}"));
    Ok(())
}
