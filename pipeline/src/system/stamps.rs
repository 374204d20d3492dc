//! Tells whether files are still what they were.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A larger file counts as changed whenever its time has.
const MAX_HASHED_BYTES: u64 = 64 << 20;

/// When a file last changed, by the kernel's own record, which `touch` and `cp -p` cannot set back.
type Changed = (i64, i64);

fn changed(path: &Path) -> Option<Changed> {
    path.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| (file.ctime(), file.ctime_nsec()))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stamp {
    changed: Changed,
    content: Option<[u8; 32]>,
}

fn content(path: &Path) -> Option<[u8; 32]> {
    let file = std::fs::File::open(path).ok()?;
    if file.metadata().ok()?.len() > MAX_HASHED_BYTES {
        return None;
    }
    Some(blake3::Hasher::new().update_reader(file).ok()?.finalize().into())
}

impl Stamp {
    fn holds(&self, path: &Path) -> bool {
        let has_same_content = || self.content.is_some() && content(path) == self.content;
        changed(path).is_some_and(|now| now == self.changed || has_same_content())
    }
}

/// Some files, each as it was when it was stamped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamps(BTreeMap<OsString, Stamp>);

impl Stamps {
    /// Passes over what is no regular file.
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut stamps = BTreeMap::new();
        for path in paths {
            if let Some(changed) = changed(&path) {
                let stamp = Stamp { changed, content: content(&path) };
                stamps.insert(path.into(), stamp);
            }
        }
        Self(stamps)
    }

    /// Stamps `paths` as they are now.
    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.0.extend(Self::of(paths).0);
    }

    /// Makes the files that pass `test` count as changed, whatever they hold.
    pub fn spoil(&mut self, test: impl Fn(&Path) -> bool) {
        for (_, stamp) in self.0.iter_mut().filter(|(path, _)| test(path.as_ref())) {
            *stamp = Stamp { changed: (0, 0), content: None };
        }
    }

    pub fn changed(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(path, stamp)| !stamp.holds(path.as_ref())).map(|(path, _)| path.as_ref())
    }

    pub fn first_changed(&self) -> Option<&Path> {
        self.changed().next()
    }

    /// Whether `path` is here under this very name.
    pub fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path.as_os_str())
    }

    /// Whether `file` is here under any name.
    pub fn includes(&self, file: &Path) -> bool {
        let resolved = file.canonicalize().ok();
        resolved.is_some() && self.0.keys().any(|path| Path::new(path).canonicalize().ok() == resolved)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(Path::new)
    }

    pub fn unchanged(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(path, stamp)| stamp.holds(path.as_ref())).map(|(path, _)| path.as_ref())
    }

    /// The same files, once the folder `from` has been moved or copied to `to`.
    pub fn moved(&self, from: &Path, to: &Path) -> Self {
        let place =
            |path: &OsString| Path::new(path).strip_prefix(from).map_or(path.clone(), |rest| to.join(rest).into());
        Self(self.0.iter().map(|(path, stamp)| (place(path), stamp.clone())).collect())
    }

    /// Leaves out the files that have changed and that pass `is_output`.
    pub fn forget_changed(&mut self, is_output: impl Fn(&Path) -> bool) {
        self.0.retain(|path, stamp| stamp.holds(path.as_ref()) || !is_output(path.as_ref()));
    }

    /// Leaves out the files that `others` has, under whichever name.
    pub fn forget(&mut self, others: &Self) {
        let others: BTreeSet<_> = others.0.keys().filter_map(|path| Path::new(path).canonicalize().ok()).collect();
        self.0.retain(|path, _| !Path::new(path).canonicalize().is_ok_and(|path| others.contains(&path)));
    }

    /// A hash that is the same for the same names and contents.
    pub fn digest(&self) -> u64 {
        let identity = |(path, stamp): (&OsString, &Stamp)| format!("{path:?}{:?}", stamp.content.ok_or(stamp.changed));
        cere_dumps_format::region::digest(self.0.iter().map(identity).collect::<String>().as_bytes())
    }
}
