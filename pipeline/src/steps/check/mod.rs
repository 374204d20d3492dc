//! Compares the machine code of a region in the plain application with the code that its replay runs.
//!
//! Outlining can change how the compiler treats a region, and the codelet then times other code than the application
//! has. We read both from their executables, and count the instructions of each class. Registers, addresses and order
//! are ignored, since they differ between any two builds. A callee counts where only one side calls it, since the other
//! side has then inlined it.

mod side;

pub use side::Side;

use super::capture::Retry;
use super::program::{Part, Program, RegionCode};
use super::{codelet, objects};
use crate::application::BuildAndRun;
use crate::context::Context;
use crate::records::Traces;
use anyhow::{Context as _, Result, bail, ensure};
use cere_cluster::teams::Sites;
use cere_dumps_format::RegionId;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::region::Kind;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Comparison {
    /// The percentage of instructions that differ.
    pub error: f64,
    /// How many copies of the region the plain build has. `original` is the one that differs most from `replay`.
    pub copies: usize,
    pub original: Side,
    pub replay: Side,
}

/// The region as it was captured.
struct Captured {
    /// The kept copy of the executable or library that holds the region.
    program: Program,
    /// Where a build puts that file.
    built_path: PathBuf,
    code: RegionCode,
}

/// Captures `region` unless it is captured, builds the application plainly, and compares the two.
pub fn compare_code(
    context: &Context,
    application: &mut impl BuildAndRun,
    region: RegionId,
    traces: &Traces,
) -> Result<Comparison> {
    let label = context.label(region);
    ensure!(
        !context.catalogue.is_parallel(region),
        "{label} is a parallel region, whose own code only calls the OpenMP runtime: check a loop inside it"
    );
    let captured = open_captured(context, application, region, traces)?;
    application.build_plain()?;
    let plain = Program::open(&captured.built_path)?;

    let is_loop = context.catalogue[region].site.place.kind == Kind::Loop;
    let mut copies = plain.copies_of(region)?;
    // Beside a real copy, one without a loop is a stray instruction, or runs a few iterations.
    if is_loop && copies.iter().any(RegionCode::has_loops) {
        copies.retain(RegionCode::has_loops);
    }

    let compare_copy = |copy: &RegionCode| {
        let (original, replay) = if is_loop && copy.has_loops() && captured.code.has_loops() {
            (&copy.loops, &captured.code.loops)
        } else {
            (&copy.whole, &captured.code.whole)
        };
        let called_by_both = &callee_names(&plain, original) & &callee_names(&captured.program, replay);
        let original = Side::of(&plain, original, &called_by_both);
        let replay = Side::of(&captured.program, replay, &called_by_both);
        Comparison { error: original.error(&replay), copies: copies.len(), original, replay }
    };
    let worst = copies.iter().map(compare_copy).max_by(|a, b| a.error.total_cmp(&b.error));
    worst.with_context(|| {
        let path = captured.built_path.display();
        format!("the plain build's {path} has no instruction of {label}: the compiler has removed it there")
    })
}

fn callee_names(program: &Program, part: &Part) -> BTreeSet<String> {
    program.callees(part, &BTreeSet::new()).into_iter().map(|callee| callee.function).collect()
}

/// Opens the program that a dump of the region was taken from. If no copy of it was kept, it captures the region again.
fn open_captured(
    context: &Context,
    application: &mut impl BuildAndRun,
    region: RegionId,
    traces: &Traces,
) -> Result<Captured> {
    for retry in [Retry::Missing, Retry::All] {
        let assembled = codelet::codelet(context, application, region, traces, None, retry)?;
        let codelet = Codelet::open(&assembled.path)?;
        let member = codelet.index.members.first().context("the codelet is empty")?;
        let mappings = &member.dump.snapshot.mappings;
        let thunk = member.dump.snapshot.entry.thunk;

        let holder = mappings.iter().find(|mapping| mapping.span.contains(thunk)).context("no file holds its code")?;
        let first_of_file = mappings.iter().find(|mapping| mapping.name == holder.name).unwrap_or(holder);
        let dump_path = context.project.store.dump(&codelet.index.region, member.invocation);
        let Ok(program) = Program::open(&objects::path(&dump_path, &holder.name)) else { continue };

        let code = program.behind_thunk(thunk - first_of_file.span.start);
        let code = code.context("the captured program has no symbols: do not strip it")?;
        return Ok(Captured { program, built_path: OsStr::from_bytes(&holder.name).into(), code });
    }
    bail!(
        "the captured program was not kept, so its code cannot be read: see that the run does not remove or replace it"
    )
}
