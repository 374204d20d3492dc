//! Looks for edited inputs where the stored results do not say which files the run read, as those of version 0.1 do not.
//!
//! Only a run can tell for certain, and an upgrade alone must not cost one. So a run is made only when a file has been
//! written since the results were, and there is a sign that the program may read it.

use crate::project::Project;
use crate::store::RecordName;
use crate::system::files;
use crate::system::listing::Listing;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A file in the run's folder that may be an edited input. `known` are the files whose changes are noticed anyway.
/// A file's name may stand in `mentioning`, which are the program's sources and the inputs that its command names.
pub fn edited_file(project: &Project, known: impl Fn(&Path) -> bool, mentioning: &[PathBuf]) -> Option<PathBuf> {
    // The list of inputs was written after every run.
    let measured = files::modified(&project.store.record_file(RecordName::Inputs))?;
    let mut newer: Vec<_> = Listing::of(&project.run_folder, &project.own_files()).newer_than(measured).collect();
    newer.retain(|path| !known(path) && !files::is_machine_code(path));
    if newer.is_empty() {
        return None;
    }

    let was_there = |path: &&PathBuf| path.metadata().and_then(|file| file.created()).is_ok_and(|born| born < measured);
    if let Some(path) = newer.iter().find(was_there) {
        return Some(path.clone());
    }
    // An editor may save a file as a new one, which then looks like any output.
    for text in mentioning.iter().flat_map(std::fs::read) {
        let is_named = |path: &&PathBuf| {
            path.file_name().is_some_and(|name| memchr::memmem::find(&text, name.as_bytes()).is_some())
        };
        if let Some(path) = newer.iter().find(is_named) {
            return Some(path.clone());
        }
    }
    None
}
