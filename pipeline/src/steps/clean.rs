//! Finds the files in `.cere` that can go.

use super::status::{self, RegionStatus, Shell, State, Status};
use crate::keeper;
use crate::project::Project;
use crate::store::{RecordName, RegionRecord, Store, Usage};
use crate::system::files;
use anyhow::Result;
use cere_console::log;
use std::collections::BTreeSet;
use std::path::PathBuf;
use strum::IntoEnumIterator;

/// Puts back the inputs of a run that was cut off, whose saved copies are in the store. The caller holds its lock.
pub fn put_back_inputs(store: &Store) -> Result<()> {
    keeper::recover(store)
}

/// The status for any shell, as if the regions that `texts` name had never been captured.
pub fn status_without_dumps(project: &Project, texts: &[String]) -> Result<Status> {
    let mut status = status::status(project, Shell::Any)?;
    if let Some(reason) = &status.reason {
        log::info("Clean", format_args!("Results are stale: {reason}"));
    }
    let with_results = status.regions.iter().map(|region| region.id).collect();
    for text in texts {
        let id = status.catalogue.find(text, &with_results)?;
        if let Some(region) = status.regions.iter_mut().find(|region| region.id == id) {
            region.capture = State::Missing;
            region.matching = State::Missing;
            region.dumps.clear();
            region.dump_files.clear();
        }
    }
    Ok(status)
}

/// The results that `status` has no use for, the caches, and what killed commands have left.
pub fn unneeded<'a>(store: &Store, usage: &Usage<'a>, status: &Status) -> Usage<'a> {
    // Without the list of regions, no result is known to be stale.
    if matches!(status.build, State::Missing | State::Damaged) {
        return usage.unneeded(None);
    }
    usage.unneeded(Some(&status.regions.iter().flat_map(|region| needed_files(store, region)).collect()))
}

fn needed_files(store: &Store, region: &RegionStatus) -> BTreeSet<PathBuf> {
    let mut needed = region.files(store);
    for record in RegionRecord::iter() {
        let is_needed = match record {
            RegionRecord::Trace => region.trace.is_of_use(),
            RegionRecord::Captures => region.capture.is_of_use() || !region.dumps.is_empty(),
            RegionRecord::Match => region.matching.is_of_use(),
        };
        if is_needed {
            needed.insert(store.record_file(RecordName::OfRegion(record, region.id)));
        }
    }
    // A codelet that is older than every dump was made from others.
    let codelet = store.codelet(&region.name);
    let oldest_dump = region.dumps.iter().filter_map(|&one| files::modified(&store.dump(&region.name, one))).min();
    if oldest_dump.is_some() && files::modified(&codelet) >= oldest_dump {
        needed.insert(codelet);
    }
    needed
}
