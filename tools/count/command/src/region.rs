//! `cere count --region`: counts one region on its codelet.
//!
//! The region's IR is compiled with counters, and runs as a variant on each of the codelet's members. The codelet checks
//! that the variant computes the captured result, and stands in for the runtime: it hands back the variant's table of
//! costs and its slots.

use crate::byfl_options::UsageError;
use crate::{embedded, printing};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cere_console::table;
use cere_count::abi::{self, Attachment, Hook, ObjectEntry, UnitEntry};
use cere_count::cost::Detail;
use cere_count::options::{Features, Options};
use cere_count::report::Report;
use cere_count::structures::{Storage, Structure, Usage};
use cere_count::table::Unit;
use cere_count::tally::Tally;
use cere_count::{INDIRECT_CALLEE, PLUGIN_OPTIONS};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::Cells;
use cere_pipeline::payloads;
use cere_pipeline::steps::report_figures;
use cere_pipeline::store::Folder;
use cere_replay_protocol::{CounterOffsets, CounterRuntime, Finding, Holder, Order, Setup, Traffic, Worker};
use cere_tune::compile::{Compiler, Product};
use cere_tune::subject::Subject;
use cere_tune::weighted::WeightedCodelet;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::time::Duration;

/// How long one invocation may take with counters.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// The command's JSON.
#[derive(Serialize)]
struct RegionCounts {
    region: String,
    invocations: u64,
    complete: bool,
    #[serde(flatten)]
    report: Report,
}

pub fn count(name: &str, byfl: &Options, options: cere_pipeline::Options, json: bool) -> Result<()> {
    let Features { types, inst_mix, vectors, by_func, inst_deps, strides, data_structs, .. } = byfl.features;
    ensure!(
        byfl.features == Features { types, inst_mix, vectors, by_func, inst_deps, strides, data_structs, ..Features::default() },
        UsageError(
            "--region takes only the options whose counts add up over invocations: -bf-types, -bf-inst-mix, -bf-inst-deps, \
             -bf-vectors, -bf-by-func, -bf-strides and -bf-data-structs"
                .into()
        )
    );
    let codelet = WeightedCodelet::open(name, options)?;
    let Counted { mut tally, is_complete } = count_on_codelet(&codelet, byfl)?;
    tally.warnings.extend(codelet.extrapolation_warning());
    let counts = RegionCounts {
        region: codelet.subject.region.clone(),
        invocations: codelet.invocations(),
        complete: is_complete,
        report: printing::warn_and_report(tally),
    };
    table::print_result(json, &counts, |counts| printing::report_text(&counts.report))?;
    // `cere report` would take the counts of some functions for those of the whole region.
    if byfl.selects_all() {
        report_figures::region_counts(&codelet.context, codelet.region, &counts, is_complete)?;
    }
    Ok(())
}

/// Returns the flops in a region's IR, over all its invocations. This fails if the region also runs code of the
/// application that has no counters.
pub fn flops_in_ir(codelet: &WeightedCodelet) -> Result<u64> {
    let Counted { tally, is_complete } = count_on_codelet(codelet, &Options::default())?;
    ensure!(is_complete, "{}", Vec::from_iter(tally.warnings).join(" "));
    Ok(tally.rows.values().map(|row| row.counts.flops).sum())
}

pub struct Counted {
    pub tally: Tally,
    /// This is false if the region calls code of the application that its IR does not hold.
    pub is_complete: bool,
}

pub fn count_on_codelet(codelet: &WeightedCodelet, options: &Options) -> Result<Counted> {
    let subject = &codelet.subject;
    let objects = compile_with_counters(codelet, options)?;
    let mut tally = Tally::default();
    for (position, (member, &cluster_size)) in subject.members.iter().zip(&codelet.cluster_sizes).enumerate() {
        let finding = run_member(subject, position, &objects[member.source], options.features)
            .with_context(|| format!("invocation {} cannot be counted", member.invocation))?;
        let (table, slots, traffic) = match finding {
            Finding::Counted { table, slots, traffic } => (table, slots, traffic),
            Finding::Rejected(fault) => bail!("with counters, {}", fault.about(member.invocation)),
            other => bail!("the region cannot be counted: {other:?}"),
        };
        let unit = Unit::unseal(&table)?;
        let weighted_slots: Vec<_> = slots.into_iter().map(|count| count.wrapping_mul(cluster_size)).collect();
        tally.add_unit(&unit, &weighted_slots);
        for (holder, traffic) in traffic {
            let usage = weighted_usage(&traffic, cluster_size, options.features);
            tally.structures.entry(structure_of(holder)).or_default().add(usage);
        }
    }

    let uncounted = uncounted_calls(codelet, &tally);
    if !uncounted.is_empty() {
        let calls: Vec<_> = uncounted.iter().map(|(name, count)| format!("{count} of {name}")).collect();
        let calls = calls.join(", ");
        tally.warnings.insert(format!("Not counted: what the calls do that leave the region's file, {calls}."));
    }
    if tally.structures.keys().any(|structure| structure.storage == Storage::Unknown) {
        let advice = "Local variables have names only if the build has -g, or after `cere extract`";
        tally.warnings.insert(format!("No variable leads to some of the memory as the region starts. {advice}."));
    }
    // The report is to show what the user asked for, without the `-bf-by-func` that we added.
    tally.features = Some(options.features);
    tally.command_lines = [options.words.join(" ")].into();
    Ok(Counted { tally, is_complete: uncounted.is_empty() })
}

fn structure_of(holder: Holder) -> Structure {
    let (storage, variable) = match holder {
        Holder::Variable(name) => (Storage::Reached, Some(name)),
        Holder::BehindPointer(name) => (Storage::BehindPointer, Some(name)),
        Holder::Stack => (Storage::Stack, None),
        Holder::Unknown => (Storage::Unknown, None),
    };
    Structure { storage, variable, ..Structure::default() }
}

/// The class of an access is the bin of its stride.
fn weighted_usage(traffic: &Traffic, weight: u64, features: Features) -> Usage {
    let [loads, stores] = traffic.accesses.map(|count| count * weight);
    let [bytes_loaded, bytes_stored] = traffic.bytes.map(|count| count * weight);
    let strides = features.strides.then(|| std::array::from_fn(|bin| traffic.by_class[bin] * weight));
    Usage { bytes_loaded, bytes_stored, loads, stores, life: None, strides }
}

/// Returns an object file for each of the subject's sources.
fn compile_with_counters(codelet: &WeightedCodelet, options: &Options) -> Result<Vec<Vec<u8>>> {
    let compiler = Compiler::find()?;
    let plugin = embedded::PLUGIN.unpack()?;
    let cache = codelet.context.project.store.folder(Folder::Variants);
    // We always need the table of calls, which shows what ran outside the IR.
    let mut words = options.words.clone();
    words.push("-bf-by-func".into());
    let words = words.join("\n");
    let product = Product::Instrumented { plugin: &plugin, variable: PLUGIN_OPTIONS, value: &words };

    let mut objects = Vec::new();
    for source in &codelet.subject.sources {
        let compiled = compiler.cached(source, &Cells::default(), product, &cache)?;
        objects.push(compiled.map_err(|reason| anyhow!(reason))?);
    }
    Ok(objects)
}

fn run_member(subject: &Subject, position: usize, object: &[u8], features: Features) -> Result<Finding> {
    let mut worker = Worker::start_for_variants(&payloads::loader()?, &subject.path, position, None)?;
    let setup = Setup { baseline: Vec::new(), tolerance: None, warmup: subject.warmup };
    worker.order(&Order::Setup(setup), TIME_LIMIT)?;
    Ok(worker.order(&Order::Count { object: object.to_vec(), runtime: counter_runtime(features) }, TIME_LIMIT)?)
}

/// Describes the runtime that the codelet must stand in for.
fn counter_runtime(features: Features) -> CounterRuntime {
    CounterRuntime {
        attach_function: abi::ATTACH.into(),
        attachment_variable: abi::ATTACHMENT.into(),
        attachment_bytes: size_of::<Attachment>(),
        uncalled_functions: vec!["__cere_count_load_2".into(), "__cere_count_unload_2".into()],
        traffic_hooks: features.data_structs.then_some([Hook::Load, Hook::Store].map(|hook| hook as usize)),
        offsets: CounterOffsets {
            hooks: offset_of!(Attachment, thread),
            distance: offset_of!(Attachment, distance),
            units: offset_of!(ObjectEntry, units),
            slots: offset_of!(ObjectEntry, slots),
            slots_end: offset_of!(ObjectEntry, slots_end),
            table: offset_of!(UnitEntry, table),
            table_bytes: offset_of!(UnitEntry, table_bytes),
        },
    }
}

/// Returns how often the region called each function that is the application's, or may be, and that has no counters.
/// Libraries are never counted, so calls to them are not listed.
fn uncounted_calls(codelet: &WeightedCodelet, tally: &Tally) -> BTreeMap<String, u64> {
    let catalogue = &codelet.context.catalogue;
    let application_functions: BTreeSet<_> = catalogue.iter().map(|(_, region)| &region.site.place.function).collect();
    let mut calls = BTreeMap::new();
    for (detail, count) in tally.rows.values().flat_map(|row| &row.details) {
        if let Detail::Call(callee) = detail
            && callee.private.is_none()
            && (callee.name == INDIRECT_CALLEE || application_functions.contains(&callee.name))
        {
            *calls.entry(callee.demangled.clone()).or_default() += count;
        }
    }
    calls
}
