//! Counts a whole region's operations on its representatives, each standing for its cluster's invocations.
//!
//! A cluster counts by its size, not by its time: that is exact where invocations do the same work, whatever the noise.

use anyhow::{Context, Result, anyhow, bail, ensure};
use cere_count::abi::{self, Attachment, ObjectEntry, UnitEntry};
use cere_count::options::Options;
use cere_count::table::Unit;
use cere_count::tally::Tally;
use cere_count::{INDIRECT_CALLEE, cost::Detail};
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::source::ENTRY;
use cere_flops::{End, Sections};
use cere_pipeline::payloads;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::replay::{self, Assembled};
use cere_pipeline::tuning::compile::{Compiler, Product};
use cere_pipeline::tuning::subject::Subject;
use cere_replay_protocol::{CounterOffsets, CounterRuntime, Finding, MARKERS, Order, Setup, Worker};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::mem::offset_of;
use std::path::PathBuf;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(3600);

/// Describes the counters' runtime to the loader, which stands in for it.
fn counter_runtime() -> CounterRuntime {
    CounterRuntime {
        attach_function: abi::ATTACH.into(),
        attachment_variable: abi::ATTACHMENT.into(),
        attachment_bytes: size_of::<Attachment>(),
        uncalled_functions: vec!["__cere_count_load_1".into(), "__cere_count_unload_1".into()],
        offsets: CounterOffsets {
            distance: offset_of!(Attachment, distance),
            units: offset_of!(ObjectEntry, units),
            slots: offset_of!(ObjectEntry, slots),
            slots_end: offset_of!(ObjectEntry, slots_end),
            table: offset_of!(UnitEntry, table),
            table_bytes: offset_of!(UnitEntry, table_bytes),
        },
    }
}

pub struct Countable {
    pub subject: Subject,
    /// How many invocations each member stands for.
    sizes: Vec<u64>,
    /// The functions that the wrappers compiled.
    own_functions: BTreeSet<String>,
    cache: PathBuf,
    _codelet: Assembled,
}

impl Countable {
    pub fn of(steps: &mut Steps, region: RegionId, max_dump_bytes: u64) -> Result<Self> {
        let (subject, _codelet) = steps.subject(region, max_dump_bytes)?;
        let sizes = steps.trace(&[region].into(), false, false)?[&region].clusters.iter().map(|one| one.size).collect();
        let own_functions = steps.catalogue.iter().map(|(_, one)| one.site.place.function.clone()).collect();
        Ok(Self { subject, sizes, own_functions, cache: steps.project.path("variants"), _codelet })
    }

    pub fn invocations(&self) -> u64 {
        self.sizes.iter().sum()
    }

    pub fn caveat(&self) -> Option<String> {
        let (counted, all) = (self.sizes.len(), self.invocations());
        let text = format!(
            "The counts are extrapolated from {counted} of {all} invocations: an estimate, unless those are alike."
        );
        (all > counted as u64).then_some(text)
    }

    /// Byfl's counts, from a variant with counters. Also whether they are of all of the application's code that ran.
    pub fn in_ir(&self, options: &Options) -> Result<(Tally, bool)> {
        let (compiler, mut tally) = (Compiler::find()?, Tally::default());
        // The table of calls shows what ran outside the IR.
        let words = [options.words.join("\n"), "-bf-by-func".into()].join("\n");
        let compile = |source| compiler.cached(source, &Cells::default(), Product::Counting(words.trim()), &self.cache);
        let objects = self.subject.sources.iter().map(|source| compile(source)?.map_err(|reason| anyhow!(reason)));
        let objects = objects.collect::<Result<Vec<_>>>()?;
        for ((position, member), &size) in self.subject.members.iter().enumerate().zip(&self.sizes) {
            let count = || {
                let mut worker = Worker::start_for_variants(&payloads::loader()?, &self.subject.path, position, None)?;
                let setup = Setup { baseline: Vec::new(), tolerance: None, warmup: self.subject.warmup };
                worker.order(&Order::Setup(setup), PATIENCE)?;
                let order = Order::Count { object: objects[member.source].clone(), runtime: counter_runtime() };
                anyhow::Ok(worker.order(&order, PATIENCE)?)
            };
            match count().with_context(|| format!("invocation {} cannot be counted", member.invocation))? {
                Finding::Counted { table, slots } => {
                    let mut unit = Unit::unseal(&table)?;
                    unit.functions.retain(|function| function.identity.name != ENTRY);
                    tally.add_unit(&unit, &slots.into_iter().map(|count| count.wrapping_mul(size)).collect::<Vec<_>>());
                }
                Finding::Rejected(fault) => bail!("with counters, {}", fault.about(member.invocation)),
                other => bail!("the region cannot be counted: {other:?}"),
            }
        }

        let mut outside = BTreeMap::new();
        for (detail, count) in tally.rows.values().flat_map(|row| &row.details) {
            if let Detail::Call(callee) = detail
                && callee.private.is_none()
                && (callee.name == INDIRECT_CALLEE || self.own_functions.contains(&callee.name))
            {
                *outside.entry(callee.demangled.clone()).or_insert(0) += count;
            }
        }
        let calls: Vec<_> = outside.iter().map(|(name, count)| format!("{count} of {name}")).collect();
        let warning = format!("Not counted: what the calls do that leave the region's file, {}.", calls.join(", "));
        tally.warnings.extend((!calls.is_empty()).then_some(warning));
        (tally.features, tally.command_lines) = (Some(options.features), [options.words.join(" ")].into());
        Ok((tally, calls.is_empty()))
    }

    /// What the processor executes in the application's own code, with all that it calls. Also the seconds that takes.
    pub fn on_machine(&self) -> Result<(cere_flops::Report, f64)> {
        // This also verifies the codelet in its sandbox, which the marked replays do without.
        let timed = replay::run(&self.subject.path, &[])?;
        ensure!(timed.verified, "{} is not verified: {}", timed.region, timed.reason.unwrap_or_default());
        let cycles = timed.invocations.iter().zip(&self.sizes).map(|(one, &size)| one.cycles.float() * size as f64);
        let seconds = cycles.sum::<f64>() / timed.tsc_hz.context("the codelet gave no rate")? as f64;

        let [start, stop] = MARKERS;
        let options =
            cere_flops::Options { sections: Some(Sections { start, stop, all_threads: false }), ..Default::default() };
        let count = |(position, &size): (usize, &u64)| {
            let command: [OsString; 3] =
                [self.subject.path.clone().into(), format!("--worker={position}").into(), "--marked".into()];
            let run = cere_flops::count(&command, options)?;
            ensure!(matches!(run.end, End::Exited(0)), "the replay failed while it was counted");
            Ok((run.report, size))
        };
        let parts = self.sizes.iter().enumerate().map(count).collect::<Result<Vec<_>>>()?;
        Ok((cere_flops::Report::weighted(parts), seconds))
    }
}
