//! `check`: compares the machine code of a region in the plain application with the code that its replay runs.
//!
//! Both are counted as they stand in their files, by class of instruction. A callee counts where only one side calls
//! it, since the other has then inlined it.

mod loops;
mod program;

use super::open_traced;
use crate::cli::{DEFAULT_MAX_ERROR, Limit, percent};
use anyhow::{Context, Result, bail, ensure};
use cere_cluster::teams::Sites;
use cere_dumps_format::RegionId;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::region::Kind;
use cere_pipeline::steps::capture::Again;
use cere_pipeline::steps::trace::Traces;
use cere_pipeline::steps::verdict::hundredths;
use cere_pipeline::steps::{Steps, objects};
use cere_pipeline::{files, log, table};
use program::{Code, Part, Program};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const MODULE: &str = "ASM checker";

#[derive(clap::Args)]
pub struct Check {
    #[arg(long)]
    region: String,
    /// The largest share of the instructions, in percent, that may differ
    #[arg(long, alias = "max_error", value_name = "PERCENT", default_value_t = DEFAULT_MAX_ERROR, value_parser = percent)]
    max_error: f64,
    /// Accepted; the code is read from the executable, and not from an object file
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Show the two listings side by side
    #[arg(long)]
    diff_asm: bool,
    /// Exit with 3 when the code does not match
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Serialize)]
struct Side {
    function: String,
    instructions: usize,
    mix: BTreeMap<String, usize>,
    #[serde(skip)]
    listing: String,
}

#[derive(Serialize)]
struct Comparison {
    region: String,
    matching: bool,
    error: f64,
    /// How many the plain build has. `original` is the one that differs most.
    copies: usize,
    original: Side,
    replay: Side,
    files: [PathBuf; 2],
}

impl Side {
    /// Both sides call the `shared` functions. What those call is left out too: it may be another region, outlined.
    fn of(program: &Program, own: &Part, shared: &BTreeSet<String>) -> Self {
        let only_here = program.callees(own, &shared.iter().chain([&own.function]).cloned().collect());
        let (mut mix, mut listing) = (BTreeMap::new(), String::new());
        for Part { function, instructions } in [own].into_iter().chain(&only_here) {
            listing += &format!("{function}:\n");
            let (addresses, targets): (BTreeSet<_>, BTreeSet<_>) =
                instructions.iter().map(|one| (Some(one.address), one.target)).unzip();
            let labels: BTreeMap<_, _> = addresses.intersection(&targets).flatten().copied().zip(1..).collect();
            for one in instructions {
                let label = |address| labels.get(&address).map(|number: &u32| format!(".L{number}"));
                listing.extend(label(one.address).map(|label| label + ":\n"));
                if let Some(kind) = &one.kind {
                    *mix.entry(kind.clone()).or_default() += 1;
                    let name = |to| program.name(to).map(str::to_owned).or(label(to)).unwrap_or("elsewhere".into());
                    listing += &format!(
                        "    {}{}\n",
                        one.text,
                        one.target.map(|to| format!(" {}", name(to))).unwrap_or_default()
                    );
                }
            }
        }
        Self { function: own.function.clone(), instructions: mix.values().sum(), mix, listing }
    }

    /// The percentage of the longer side's instructions that have no counterpart of their class.
    fn error(&self, other: &Self) -> f64 {
        let shared: usize = self.mix.iter().map(|(kind, &count)| count.min(other.count(kind))).sum();
        let longer = self.instructions.max(other.instructions);
        hundredths(100.0 * (longer - shared) as f64 / longer.max(1) as f64)
    }

    fn count(&self, kind: &str) -> usize {
        self.mix.get(kind).copied().unwrap_or(0)
    }
}

/// The captured file that holds the region, where the build puts that file, and the region's code in it.
fn captured(steps: &mut Steps, region: RegionId, traces: &Traces, limit: &Limit) -> Result<(Program, PathBuf, Code)> {
    for again in [Again::Missing, Again::All] {
        let codelet = Codelet::open(&steps.codelet(region, traces, None, again, limit.max_dump_bytes)?.path)?;
        let member = codelet.index.members.first().context("the codelet is empty")?;
        let (snapshot, dump) =
            (&member.dump.snapshot, steps.project.dump_path(&codelet.index.region, member.invocation));
        let thunk = snapshot.entry.thunk;
        let name =
            &snapshot.mappings.iter().find(|one| one.span.contains(thunk)).context("no file holds its code")?.name;
        let start = snapshot.mappings.iter().find(|one| one.name == *name).map_or(thunk, |one| one.span.start);
        if let Ok(program) = Program::open(&objects::path(&dump, name)) {
            let part =
                program.behind_thunk(thunk - start).context("the captured program has no symbols: do not strip it")?;
            return Ok((program, OsStr::from_bytes(name).into(), part));
        }
    }
    bail!("the captured program was not kept")
}

pub fn check(options: &Check, json: bool) -> Result<ExitCode> {
    let (mut steps, region, traces) = open_traced(&options.region)?;
    let name = steps.catalogue[region].name.clone();
    ensure!(
        !steps.catalogue.is_parallel(region),
        "{name} is a parallel region, whose own code only calls the OpenMP runtime: check a loop inside it"
    );
    let (outlined, path, body) = captured(&mut steps, region, &traces, &options.limit)?;
    steps.build_plain()?;
    let plain = Program::open(&path)?;
    let is_looping =
        |code: &Code| steps.catalogue[region].site.place.kind == Kind::Loop && !code.loops.instructions.is_empty();
    let mut copies = plain.copies_of(region)?;
    // Beside a real copy, one without a loop is a stray instruction, or runs a few iterations.
    if copies.iter().any(is_looping) {
        copies.retain(is_looping);
    }
    let sides = |copy: &Code| {
        let [copy, body] =
            if is_looping(copy) && is_looping(&body) { [&copy.loops, &body.loops] } else { [&copy.whole, &body.whole] };
        let called = |program: &Program, part| {
            BTreeSet::from_iter(program.callees(part, &BTreeSet::new()).into_iter().map(|callee| callee.function))
        };
        let shared = &called(&plain, copy) & &called(&outlined, body);
        (Side::of(&plain, copy, &shared), Side::of(&outlined, body, &shared))
    };
    let worst = copies.iter().map(sides).max_by(|a, b| a.0.error(&a.1).total_cmp(&b.0.error(&b.1)));
    let (original, replay) = worst.with_context(|| {
        format!("the plain build's {} has no instruction of {name}: the compiler has removed it there", path.display())
    })?;

    let files = ["original", "replay"].map(|side| steps.project.path(format!("check/{name}.{side}.s")));
    files.iter().zip([&original, &replay]).try_for_each(|(path, side)| files::write_text(path, &side.listing))?;
    let error = original.error(&replay);
    let (matching, lines) = (error <= options.max_error, [original.instructions, replay.instructions]);
    log::info(
        MODULE,
        format_args!(
            "Assembly {}matching: Original lines = {} && replay lines = {} (error = {error:?})",
            if matching { "" } else { "not " },
            lines[0],
            lines[1]
        ),
    );
    let comparison = Comparison { region: name, matching, error, copies: copies.len(), original, replay, files };
    let difference = if options.diff_asm && !json { side_by_side(&comparison.files)? } else { String::new() };
    table::print_result(json, &comparison, |comparison| difference + &render(comparison))?;
    Ok(if options.strict && !matching { ExitCode::from(super::extract::FINDING) } else { ExitCode::SUCCESS })
}

fn side_by_side(files: &[PathBuf; 2]) -> Result<String> {
    let output =
        Command::new("diff").args(["-y", "-t", "-W", "110"]).args(files).output().context("cannot run diff")?;
    ensure!(matches!(output.status.code(), Some(0 | 1)), "diff failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned() + "\n")
}

fn render(Comparison { matching, error, copies, original, replay, .. }: &Comparison) -> String {
    let kinds: BTreeSet<_> = original.mix.keys().chain(replay.mix.keys()).collect();
    let rows = kinds.into_iter().map(|kind| (kind.as_str(), original.count(kind), replay.count(kind)));
    let rows = rows.chain([("all", original.instructions, replay.instructions)]);
    let rows = rows.map(|(kind, original, replay)| [kind.into(), original.to_string(), replay.to_string()]);
    let mut text = table::render(["instructions", ">original", ">replay"], rows);
    text += &format!("\n\n{}: {error:.1}% differ.", if *matching { "Matching" } else { "NOT matching" });
    if *copies > 1 {
        text += &format!(" Of the plain build's {copies} copies, this one in {} differs most.", original.function);
    }
    text
}
