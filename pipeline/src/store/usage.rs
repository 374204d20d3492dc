//! How much space the files in `.cere` take, and which of them can go.

use super::layout::{DUMP_FILE, DumpCompanion, Folder, RecordName, RegionRecord, Store};
use crate::system::files;
use anyhow::Result;
use cere_dumps_format::envelope::UNFINISHED;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use strum::IntoEnumIterator;

/// Some of a store's files.
pub struct Usage<'a> {
    store: &'a Store,
    /// The paths start inside `.cere`.
    files: BTreeMap<PathBuf, Content>,
}

/// Hard links have the same content, which takes its space only once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Content {
    inode: u64,
    bytes: u64,
}

fn parts(path: &Path) -> Vec<&str> {
    path.iter().map(|name| name.to_str().unwrap_or_default()).collect()
}

/// Splits a path that starts inside `.cere` into one of our folders, and the names below that.
fn locate(path: &Path) -> Option<(Folder, Vec<&str>)> {
    Folder::iter().find_map(|folder| Some((folder, parts(path.strip_prefix(<&str>::from(folder)).ok()?))))
}

/// The dump or the trace that a file comes and goes with. Any other file is its own owner.
fn owner(path: &Path) -> PathBuf {
    let Some((folder, names)) = locate(path) else { return path.into() };
    let in_folder = Path::new(<&str>::from(folder));
    match (folder, &names[..]) {
        (Folder::Dumps, [region, invocation, _, ..]) => in_folder.join(region).join(invocation).join(DUMP_FILE),
        (Folder::Traces, [name]) if let Some((region, _)) = name.split_once(".rank") => {
            in_folder.join(format!("{region}.bin"))
        }
        _ => path.into(),
    }
}

/// Whether the file is a cache, or something that a killed command left.
fn is_leftover(path: &Path) -> bool {
    let is_unfinished = parts(path).last().is_some_and(|name| name.starts_with(UNFINISHED));
    is_unfinished || matches!(locate(path), Some((Folder::Tmp | Folder::Variants, names)) if !names.is_empty())
}

/// Whether the file is a region's result, which can be stale. Tables and the trials of `tune` are not.
fn is_result(path: &Path) -> bool {
    let Some((folder, names)) = locate(path) else { return false };
    let is_of_dump = |name: &str| name == DUMP_FILE || DumpCompanion::iter().any(|one| <&str>::from(one) == name);
    match (folder, &names[..]) {
        (Folder::Blocks, [_]) => true,
        (Folder::State, [kind, _]) => RegionRecord::iter().any(|record| record.folder() == *kind),
        (Folder::Dumps, [_, _, name, ..]) => is_of_dump(name),
        (Folder::Traces, [name]) => name.ends_with(".bin"),
        (Folder::Replays, [name]) => name.ends_with(".codelet"),
        _ => false,
    }
}

impl<'a> Usage<'a> {
    /// A symbolic link counts as a file, so that nothing outside `.cere` is ever removed.
    pub fn of(store: &'a Store) -> Self {
        let mut found = BTreeMap::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in files::entries(&store.root().join(&folder)) {
                // A command that is at work may have removed it meanwhile.
                let Ok(file) = entry.metadata() else { continue };
                let path = folder.join(entry.file_name());
                if file.is_dir() {
                    folders.push(path);
                } else {
                    found.insert(path, Content { inode: file.ino(), bytes: file.len() });
                }
            }
        }
        Self { store, files: found }
    }

    /// The paths start inside `.cere`.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    pub fn bytes(&self) -> u64 {
        let distinct: BTreeSet<_> = self.files.values().collect();
        distinct.into_iter().map(|content| content.bytes).sum()
    }

    /// The bytes that removing `removed` would free. A file's bytes go with its last link.
    pub fn freed_by(&self, removed: &Self) -> u64 {
        self.bytes() - self.those(|path| !removed.files.contains_key(path)).bytes()
    }

    /// The bytes under each entry of `.cere`. The blocks count with their dumps.
    pub fn by_part(&self) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        let mut seen = BTreeSet::new();
        for (path, &content) in &self.files {
            if content.bytes > 0 && seen.insert(content) {
                let part = path.iter().next().unwrap_or_default().to_string_lossy();
                let part = if part == "blocks" { "dumps".into() } else { part.into_owned() };
                *sums.entry(part).or_default() += content.bytes;
            }
        }
        sums
    }

    fn those(&self, test: impl Fn(&Path) -> bool) -> Self {
        let passing = self.files.iter().filter(|(path, _)| test(path));
        Self { store: self.store, files: passing.map(|(path, &content)| (path.clone(), content)).collect() }
    }

    fn belongs_to(&self, path: &Path, owners: &BTreeSet<PathBuf>) -> bool {
        owners.contains(&self.store.root().join(owner(path)))
    }

    /// The `owners`, which are full paths, and the files that come and go with them.
    pub fn owned_by(&self, owners: &BTreeSet<PathBuf>) -> Self {
        self.those(|path| self.belongs_to(path, owners))
    }

    /// All that is ours, but for what lets the next build start clean. What the user has put beside our folders stays.
    pub fn everything(&self) -> Self {
        let store = self.store;
        let kept =
            [store.record_file(RecordName::LastBuild), store.record_file(RecordName::Home), store.list_of_outputs()];
        self.those(|path| locate(path).is_some() && !kept.contains(&store.root().join(path)))
    }

    /// The leftovers, and the results that none of `needed` owns. With `None`, no result is known to be stale.
    pub fn unneeded(&self, needed: Option<&BTreeSet<PathBuf>>) -> Self {
        let is_stale = |path: &Path| needed.is_some_and(|needed| is_result(path) && !self.belongs_to(path, needed));
        self.those(|path| is_leftover(path) || is_stale(path))
    }

    /// The blocks go last, so that a kill leaves no dump without its own. A folder goes with its last file.
    pub fn remove(&self) -> Result<()> {
        let root = self.store.root();
        for path in self.files.keys().rev() {
            files::remove_if_there(&root.join(path))?;
            for folder in path.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
                if std::fs::remove_dir(root.join(folder)).is_err() {
                    break;
                }
            }
        }
        Ok(())
    }
}
