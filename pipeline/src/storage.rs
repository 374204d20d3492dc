//! The files under `.cere`: how large they are, and which of them nothing needs.

use crate::products;
use crate::project::{Project, remove_if_there};
use crate::steps::status::{Region, State, Status};
use anyhow::Result;
use cere_dumps_format::envelope::UNFINISHED;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The folders that `cere` makes in `.cere`.
const FOLDERS: &str = "blocks check dumps flags logs plots profile replays report size state tmp traces variants watch";

/// By their paths under `.cere`.
#[derive(Default)]
pub struct Files(pub BTreeMap<PathBuf, Content>);

/// Hard links have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    inode: u64,
    bytes: u64,
}

/// The dump or the trace that a file comes and goes with.
fn owner(path: &Path) -> PathBuf {
    match path.iter().map(|name| name.to_str().unwrap_or_default()).collect::<Vec<_>>()[..] {
        ["dumps", region, invocation, _, ..] => ["dumps", region, invocation, "dump"].iter().collect(),
        ["traces", name] if let Some((region, _)) = name.split_once(".rank") => format!("traces/{region}.bin").into(),
        _ => path.into(),
    }
}

impl Files {
    /// A link counts as a file, so that nothing outside `.cere` is ever removed.
    pub fn of(project: &Project) -> Self {
        let (mut files, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            // A command that is at work may remove any of them meanwhile.
            for entry in std::fs::read_dir(project.path(&folder)).into_iter().flatten().flatten() {
                match (entry.metadata(), folder.join(entry.file_name())) {
                    (Ok(found), path) if found.is_dir() => folders.push(path),
                    (Ok(found), path) => drop(files.insert(path, Content { inode: found.ino(), bytes: found.len() })),
                    (Err(_), _) => {}
                }
            }
        }
        Self(files)
    }

    pub fn bytes(&self) -> u64 {
        BTreeSet::from_iter(self.0.values()).into_iter().map(|content| content.bytes).sum()
    }

    /// A file's bytes go with its last link.
    pub fn freed_by(&self, doomed: &Self) -> u64 {
        self.bytes() - self.those(|path| !doomed.0.contains_key(path)).bytes()
    }

    fn those(&self, test: impl Fn(&Path) -> bool) -> Self {
        Self(self.0.iter().filter(|(path, _)| test(path)).map(|(path, &content)| (path.clone(), content)).collect())
    }

    /// The bytes under each entry of `.cere`, the blocks counted with their dumps.
    pub fn by_part(&self) -> BTreeMap<String, u64> {
        let (mut parts, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for (path, Content { bytes, .. }) in self.0.iter().filter(|(_, one)| one.bytes > 0 && seen.insert(**one)) {
            let part = path.iter().next().unwrap_or_default().to_string_lossy();
            *parts.entry(if part == "blocks" { "dumps".into() } else { part.into() }).or_default() += bytes;
        }
        parts
    }

    pub fn of_region(&self, project: &Project, region: &Region) -> Self {
        let own: BTreeSet<_> = region.dump_files.iter().chain(&region.trace_file).cloned().collect();
        self.those(|path| own.contains(&project.path(owner(path))))
    }

    /// All that is ours, but for what lets the next build start clean. What the user has put beside our folders stays.
    pub fn everything(&self) -> Self {
        let is_ours = |path: &Path| FOLDERS.split_whitespace().any(|folder| path.starts_with(folder));
        self.those(|path| is_ours(path) && !products::RECORDS.iter().any(|kept| path == Path::new(kept)))
    }

    /// Stale and damaged results, caches, and what killed commands left. A file of any other kind stays, so the tables
    /// and the trials of `tune` do.
    pub fn unneeded(&self, project: &Project, status: &Status) -> Self {
        let mut needed = BTreeSet::new();
        for region in &status.regions {
            let Region { id, name, .. } = region;
            let has_record = region.capture.is_of_use() || !region.dumps.is_empty();
            let records = [
                ("traces", region.trace.is_of_use()),
                ("captures", has_record),
                ("matches", region.matching.is_of_use()),
            ];
            let records = records.into_iter().filter(|record| record.1).map(|(kind, _)| format!("state/{kind}/{id}"));
            // One that is older than every dump was made from others.
            let written = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
            let oldest =
                region.dumps.iter().filter_map(|&invocation| written(project.dump_path(name, invocation))).min();
            let codelet = Some(format!("replays/{name}.codelet"))
                .filter(|path| oldest.is_some() && written(project.path(path)) >= oldest);
            needed.extend(records.chain(codelet).map(|path| project.path(path)));
            needed.extend(region.dump_files.iter().chain(&region.trace_file).cloned());
        }
        self.those(|path| {
            let names: Vec<_> = path.iter().map(|name| name.to_str().unwrap_or_default()).collect();
            let is_ours = match names[..] {
                ["tmp" | "variants", _, ..] => true,
                [.., name] if name.starts_with(UNFINISHED) => return true,
                // Without the list of regions, nothing is known to be stale.
                _ if matches!(status.build, State::Missing | State::Damaged) => false,
                ["blocks", _]
                | ["dumps", _, _, "dump" | "objects" | "firsttouch.map" | "portable", ..]
                | ["state", "traces" | "captures" | "matches", _] => true,
                ["traces", name] => name.ends_with(".bin"),
                ["replays", name] => name.ends_with(".codelet"),
                _ => false,
            };
            is_ours && !needed.contains(&project.path(owner(path)))
        })
    }

    /// The blocks go last, so that a kill leaves no dump without its own. A folder goes with its last file.
    pub fn remove(&self, project: &Project) -> Result<()> {
        for path in self.0.keys().rev() {
            remove_if_there(&project.path(path))?;
            let folders = path.ancestors().skip(1).filter(|folder| folder.parent().is_some());
            let _ = folders.map(|folder| project.path(folder)).try_for_each(std::fs::remove_dir);
        }
        Ok(())
    }
}
