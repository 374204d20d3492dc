//! Sums what all of a process's threads have counted into one [`Tally`].

use crate::blocks::MAX_LINES;
use crate::call_paths::Scope;
use crate::process::Process;
use crate::thread::{History, Thread};
use crate::{shadow, shared, ticks};
use cere_count::histogram::add_all;
use cere_count::table::Unit;
use cere_count::tally::Tally;
use cere_dumps_format::envelope::Record;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Counting must be paused.
pub fn tally(process: &Process) -> Tally {
    let mut tally = Tally::default();
    // Only the code that ran decides which figures are reported, unless none did.
    for units in [Units::ThatRan, Units::All] {
        if tally.features.is_none() {
            for object in 0..process.objects.len() {
                add_object(process, object, units, &mut tally);
            }
        }
    }
    add_bytes(process, &mut tally);
    for thread in &process.threads {
        add_history(thread, &mut tally);
    }
    add_shared(&mut tally);
    let lost: u64 = process.threads.iter().map(|thread| thread.lost_events.load(Relaxed)).sum();
    if lost > 0 {
        tally.warnings.insert(format!(
            "Signal handlers have interrupted the counting. The data structures, caches, blocks and reuse distances lack {lost} events."
        ));
    }
    let has_blocks = tally.features.is_some_and(|features| features.blocks_per_line.is_some());
    if !has_blocks && process.objects.iter().any(|object| object.has_categories) {
        let advice = format!("add that, and -bf-merge-bb={} for its totals alone", u64::MAX);
        tally.warnings.insert(format!("bf_categorize_counters has no effect without -bf-every-bb: {advice}."));
    }
    tally
}

#[derive(Clone, Copy, PartialEq)]
enum Units {
    ThatRan,
    All,
}

/// The counts of one object.
struct ObjectCounts<'a> {
    /// Each of its slots, summed over the threads.
    sums: Vec<u64>,
    /// The counts of functions on call paths, by the position of the function's slots among the object's.
    on_call_paths: BTreeMap<usize, Vec<(Scope, &'a [u64])>>,
}

impl<'a> ObjectCounts<'a> {
    fn of(process: &'a Process, object: usize) -> Self {
        let mut counts = Self { sums: vec![0; process.objects[object].slot_count()], on_call_paths: BTreeMap::new() };
        for block in process.slot_blocks.iter().filter(|block| block.object == object) {
            if let Some(path) = block.call_path {
                counts.on_call_paths.entry(path.first_slot).or_default().push((path.scope, &block.offsets));
            } else {
                for (sum, count) in counts.sums.iter_mut().zip(&block.offsets) {
                    *sum = sum.wrapping_add(*count);
                }
            }
        }
        counts
    }

    fn has_any_in(&self, slots: Range<usize>) -> bool {
        self.sums[slots.clone()].iter().any(|&sum| sum != 0) || self.on_call_paths.range(slots).next().is_some()
    }
}

fn add_object(process: &Process, number: usize, wanted: Units, tally: &mut Tally) {
    let object = &process.objects[number];
    let counts = ObjectCounts::of(process, number);
    // A unit's slots reach to the start of the next unit's.
    let mut starts: Vec<_> = object.units.iter().map(|unit| unit.first_slot).chain([object.slot_count()]).collect();
    starts.sort_unstable();

    for sealed in &object.units {
        let start = sealed.first_slot;
        let slots = start..starts[starts.partition_point(|&other| other <= start)];
        if wanted == Units::ThatRan && !counts.has_any_in(slots.clone()) {
            continue;
        }
        let unit = match Unit::unseal(&sealed.table) {
            Ok(unit) => unit,
            Err(problem) => {
                tally.warnings.insert(format!("A file's counts are left out: {problem}"));
                continue;
            }
        };
        tally.add_unit(&unit, &counts.sums[slots]);
        for function in &unit.functions {
            let Some(paths) = counts.on_call_paths.get(&(start + function.first_slot as usize)) else { continue };
            for &(scope, path_slots) in paths {
                if !path_slots.is_empty() {
                    tally.add_function(process.scopes.path(scope), function, path_slots);
                }
            }
        }
    }
}

/// Adds the unique bytes and the footprint.
fn add_bytes(process: &Process, tally: &mut Tally) {
    for (&scope, &set) in &process.byte_sets {
        if let Some(row) = tally.rows.get_mut(&process.scopes.path(scope)) {
            row.unique_bytes = shadow::bytes_in_union([set]);
        }
    }
    tally.footprint = shadow::histogram(process.threads.iter().map(|thread| &thread.footprint));
    tally.unique_bytes = match tally.features {
        Some(features) if features.footprint => tally.footprint.values().sum(),
        _ => shadow::bytes_in_union(process.byte_sets.values().copied()),
    };
}

fn add_history(thread: &Thread, tally: &mut Tally) {
    let history = shared::patiently(|| thread.try_lock_history()).map(|mut history| std::mem::take(&mut *history));
    let Some(History { reuse, mut blocks, cache, .. }) = history else {
        return leave_out_interrupted(tally);
    };
    add_all(&mut tally.reuse_distances, ticks::histogram(reuse.by_distance));
    let lines = blocks.take_lines();
    if lines.count() > MAX_LINES {
        let warning = format!("A thread's blocks after line {MAX_LINES} are in one line: raise -bf-merge-bb.");
        tally.warnings.insert(warning);
    }
    tally.blocks.append(lines);
    tally.add_categories(blocks.categories);
    if let Some(cache) = cache {
        tally.caches.aligned += cache.aligned;
        tally.caches.misaligned += cache.misaligned;
        tally.caches.private.add(cache.into_hits().0);
    }
}

/// Takes the figures that need every thread's accesses out of the report.
fn leave_out_interrupted(tally: &mut Tally) {
    if let Some(features) = &mut tally.features {
        features.cache = None;
        features.data_structs = false;
    }
    let missing = "the data structures, the caches, and its thread's blocks and reuse distances";
    tally.warnings.insert(format!("A signal handler has not returned to the counting, so the report lacks {missing}."));
}

fn add_shared(tally: &mut Tally) {
    let Some(mut shared) = shared::lock() else {
        return leave_out_interrupted(tally);
    };
    tally.structures = shared.structures.take_usage();
    if let Some(cache) = shared.cache.take() {
        (tally.caches.shared, tally.caches.remote_shared) = cache.into_hits();
    }
}
