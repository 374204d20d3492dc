//! Finds the files that have been edited since the slices were captured, and their new lines.

use crate::compile::Checkout;
use anyhow::Result;
use cere_pipeline::application::survey::hash_of_command;
use cere_pipeline::project::Project;
use cere_pipeline::records::{Slices, SourceFile, Sources};
use cere_pipeline::store::Store;
use imara_diff::{Algorithm, Diff, Hunk, InternedInput};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub struct EditedFile<'a> {
    pub then: &'a SourceFile,
    /// The lines that are new or changed, counted from 1.
    pub new_lines: BTreeSet<u32>,
    pub cuts: Vec<Cut>,
}

/// Lines that are gone, with nothing in their place.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    pub old_lines: Range<u32>,
    /// The present line that follows the gap.
    pub next_line: u32,
}

pub struct Edits<'a> {
    pub sources: &'a Sources,
    home: &'a Path,
    pub checkout: Checkout<'a>,
    /// These are known by their present paths.
    pub files: BTreeMap<PathBuf, EditedFile<'a>>,
    real_paths: Mutex<HashMap<PathBuf, PathBuf>>,
}

fn compare_lines(then: &[u32], now: &[u32]) -> (BTreeSet<u32>, Vec<Cut>) {
    let mut input = InternedInput::default();
    input.update_before(then.iter().copied());
    input.update_after(now.iter().copied());
    let mut new_lines = BTreeSet::new();
    let mut cuts = Vec::new();
    for Hunk { before, after } in Diff::compute(Algorithm::Histogram, &input).hunks() {
        if after.is_empty() {
            cuts.push(Cut { old_lines: before.start + 1..before.end + 1, next_line: after.start + 1 });
        }
        new_lines.extend(after.map(|index| index + 1));
    }
    (new_lines, cuts)
}

fn checkout<'a>(slices: &'a Slices, sources: &Sources, home: &'a Path) -> Checkout<'a> {
    let files: Vec<_> = sources.files.keys().map(Path::new).collect();
    Checkout { then: slices.home.as_ref(), now: home }.widened(&files)
}

fn stored(store: &Store) -> Result<Option<(Slices, Sources)>> {
    Ok(Slices::slot(store).load()?.zip(Sources::slot(store).load()?))
}

/// Returns the present paths of the files whose saving is worth another try.
pub fn watched_files(store: &Store) -> Result<Vec<PathBuf>> {
    let Some((slices, sources)) = stored(store)? else { return Ok(Vec::new()) };
    let checkout = checkout(&slices, &sources, store.home());
    Ok(sources.files.keys().map(|path| checkout.moved(path).into()).collect())
}

/// Returns the stored slices if only sources have been edited since, so that their commands still compile the project.
pub fn slices_before_edits(project: &Project) -> Result<Option<Slices>> {
    let Some((slices, sources)) = stored(&project.store)? else { return Ok(None) };
    let edits = Edits::find(&slices, &sources, &project.folder);
    let has_only_edits =
        !edits.files.is_empty() && edits.why_only_a_build_can_tell(&project.config.build_cmd).is_none();
    Ok((has_only_edits && slices.home == project.folder).then_some(slices))
}

impl<'a> Edits<'a> {
    /// `home` is the project's present folder.
    pub fn find(slices: &'a Slices, sources: &'a Sources, home: &'a Path) -> Self {
        let checkout = checkout(slices, sources, home);
        let mut files = BTreeMap::new();
        for (path, then) in &sources.files {
            let path = PathBuf::from(checkout.moved(path));
            let bytes = match std::fs::read(&path) {
                Err(_) if then.is_generated => continue,
                Ok(bytes) if SourceFile::hash_of_content(&bytes, home) == then.content => continue,
                read => read.unwrap_or_default(),
            };
            let (new_lines, cuts) = compare_lines(&then.lines, &SourceFile::hashes_of_lines(&bytes));
            files.insert(path, EditedFile { then, new_lines, cuts });
        }
        Self { sources, home, checkout, files, real_paths: Mutex::default() }
    }

    /// What messages call a file.
    pub fn name(&self, path: &Path) -> String {
        path.strip_prefix(self.home).unwrap_or(path).display().to_string()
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
        if hash_of_command(build_cmd) != self.sources.command {
            return Some("the build command has changed, or a variable such as CFLAGS".into());
        }
        let mut sought = self.sources.absent.iter().map(|path| PathBuf::from(self.checkout.moved(path)));
        if let Some(path) = sought.find(|path| path.is_file()) {
            return Some(format!(
                "{} is new. The build looks for it, so only a build can tell what follows",
                self.name(&path)
            ));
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
        assert_eq!(compare_lines(&then, &now), ([1, 4].into(), Vec::new()));
    }

    #[test]
    fn lines_that_are_gone_leave_a_cut_before_the_next_one() {
        let [then, now] = ["a\nb\nc\nd", "a\nd"].map(|text| SourceFile::hashes_of_lines(text.as_bytes()));
        assert_eq!(compare_lines(&then, &now).1, [Cut { old_lines: 2..4, next_line: 2 }]);
    }
}
