//! Finds the files that have been edited since the slices were captured, and their new lines.

use crate::compile::Checkout;
use anyhow::Result;
use cere_pipeline::records::{Slices, SourceFile, Sources};
use cere_pipeline::store::Store;
use imara_diff::{Algorithm, Diff, InternedInput};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub struct EditedFile<'a> {
    pub then: &'a SourceFile,
    /// The lines that are new or changed, counted from 1.
    pub new_lines: BTreeSet<u32>,
}

pub struct Edits<'a> {
    pub sources: &'a Sources,
    pub checkout: Checkout<'a>,
    /// These are known by their present paths.
    pub files: BTreeMap<PathBuf, EditedFile<'a>>,
    real_paths: Mutex<HashMap<PathBuf, PathBuf>>,
}

fn new_lines(then: &[u32], now: &[u32]) -> BTreeSet<u32> {
    let mut input = InternedInput::default();
    input.update_before(then.iter().copied());
    input.update_after(now.iter().copied());
    let difference = Diff::compute(Algorithm::Histogram, &input);
    (0..now.len() as u32).filter(|&index| difference.is_added(index)).map(|index| index + 1).collect()
}

/// Returns the present paths of the files whose saving is worth another try.
pub fn watched_files(store: &Store) -> Result<Vec<PathBuf>> {
    let Some((slices, sources)) = Slices::slot(store).load()?.zip(Sources::slot(store).load()?) else {
        return Ok(Vec::new());
    };
    let checkout = Checkout { then: slices.home.as_ref(), now: store.home() };
    Ok(sources.files.keys().map(|path| checkout.moved(path).into()).collect())
}

impl<'a> Edits<'a> {
    pub fn find(sources: &'a Sources, checkout: Checkout<'a>) -> Self {
        let mut files = BTreeMap::new();
        for (path, then) in &sources.files {
            let path = PathBuf::from(checkout.moved(path));
            let bytes = match std::fs::read(&path) {
                Err(_) if then.is_generated => continue,
                Ok(bytes) if SourceFile::hash_of_content(&bytes, checkout.now) == then.content => continue,
                read => read.unwrap_or_default(),
            };
            files.insert(
                path,
                EditedFile { then, new_lines: new_lines(&then.lines, &SourceFile::hashes_of_lines(&bytes)) },
            );
        }
        Self { sources, checkout, files, real_paths: Mutex::default() }
    }

    /// What messages call a file.
    pub fn name(&self, path: &Path) -> String {
        path.strip_prefix(self.checkout.now).unwrap_or(path).display().to_string()
    }

    pub fn names(&self) -> Vec<String> {
        self.files.keys().map(|path| self.name(path)).collect()
    }

    /// Returns the present path of a file that debug information names, without symbolic links.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        let resolve = || {
            let moved = if path.starts_with(self.checkout.now) {
                path.into()
            } else {
                PathBuf::from(self.checkout.moved(path))
            };
            moved.canonicalize().unwrap_or(moved)
        };
        self.real_paths
            .lock()
            .expect("finding a path does not panic")
            .entry(path.into())
            .or_insert_with(resolve)
            .clone()
    }

    pub fn why_only_a_build_can_tell(&self, build_cmd: &str) -> Option<String> {
        if build_cmd != self.sources.build_cmd {
            return Some("the build command has changed".into());
        }
        let (path, _) = self.files.iter().find(|(_, file)| file.then.units.is_empty())?;
        let what = if path.exists() { "has changed" } else { "is gone" };
        Some(format!(
            "{} {what}. The build reads it and no compiler does, so only a build can tell what follows",
            self.name(path)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_have_only_moved_down_or_been_indented_are_not_new() {
        let [then, now] = ["a\nb\nc\nd", "x\na\n  b\nC\nd"].map(|text| SourceFile::hashes_of_lines(text.as_bytes()));
        assert_eq!(new_lines(&then, &now), [1, 4].into());
    }
}
