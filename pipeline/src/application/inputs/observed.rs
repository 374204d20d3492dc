//! What the watched runs depended on besides the content of files, and what they wrote.

use crate::application::variables::Variables;
use crate::project::Project;
use crate::system::files::{self, is_of_system};
use cere_footprint::Footprint;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Paths are kept as `OsString`, which can be stored whatever its bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct Observed {
    /// Whether a run has been watched to its end.
    pub is_whole: bool,
    /// Whether watching slows the run enough to spoil its times.
    pub is_costly: bool,
    pub variables: Variables,
    /// Whether each file that a run asked about was there.
    existence: BTreeMap<OsString, bool>,
    /// The lengths of those that were there, since a program may ask for no more than that.
    lengths: BTreeMap<OsString, u64>,
    listings: BTreeMap<OsString, Listing>,
    written: BTreeSet<OsString>,
    changed_inputs: BTreeSet<OsString>,
    /// The other files and folders that are undone with those, and whether the runs only append to each.
    side_effects: BTreeMap<OsString, bool>,
}

/// A folder that a run listed.
#[derive(Serialize, Deserialize)]
struct Listing {
    names: BTreeSet<OsString>,
    /// In a folder where the user works, files come and go all day. There only those count that are of a kind that the run read.
    kinds: Option<BTreeSet<Vec<u8>>>,
}

/// A file's extension, or else its name, without digits: `step.40` and `step.41` are of one kind, and so are `a.in` and `b.in`.
fn kind(name: &OsStr) -> Vec<u8> {
    let letters =
        |part: &OsStr| part.as_bytes().iter().copied().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<_>>();
    Path::new(name).extension().map(letters).filter(|extension| !extension.is_empty()).unwrap_or_else(|| letters(name))
}

fn length_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.len())
}

fn names_in(folder: &Path, kinds: Option<&BTreeSet<Vec<u8>>>) -> BTreeSet<OsString> {
    let names = files::entries(folder).map(|entry| entry.file_name());
    names.filter(|name| kinds.is_none_or(|kinds| kinds.contains(&kind(name)))).collect()
}

/// Each of our builds makes other machine code from the same sources, so that is no input.
fn is_built_code(path: &Path, made_by_build: &BTreeSet<OsString>) -> bool {
    path.canonicalize().is_ok_and(|file| made_by_build.contains(file.as_os_str())) && files::is_machine_code(path)
}

/// The files whose content a run depends on, by the names under which it found them: a link may come to lead elsewhere.
///
/// What the system's programs read of the system's files is left out. A shell's libraries and a launcher's list of hosts
/// differ between the nodes of a cluster, and the results do not. Without a build, those programs may be the application.
pub fn files_read(project: &Project, footprint: &Footprint, made_by_build: &BTreeSet<OsString>) -> BTreeSet<PathBuf> {
    let is_read = |path: &Path| path.canonicalize().is_ok_and(|file| footprint.read.contains(&file));
    let is_unwritten = |path: &Path| path.canonicalize().is_ok_and(|file| !footprint.written.contains(&file));
    let opened = footprint.opened_by.iter().filter(|(_, path)| is_read(path));
    let loaded = footprint.loaded_by.iter().filter(|(_, path)| is_unwritten(path));
    let is_launcher = |program| project.config.has_build() && is_of_system(program);
    let used = opened.chain(loaded).filter(|(program, path)| !is_launcher(program) || !is_of_system(path));
    let changed = footprint.changed_inputs.intersection(&footprint.read);
    let mut files: BTreeSet<_> = used.map(|(_, path)| path).chain(changed).cloned().collect();
    files.retain(|path| !is_built_code(path, made_by_build));
    files
}

impl Observed {
    /// Adds a run's footprint, after its inputs have been put back.
    pub fn add(
        &mut self,
        project: &Project,
        footprint: &Footprint,
        made_by_build: &BTreeSet<OsString>,
        is_whole: bool,
    ) {
        self.is_whole |= is_whole;
        let takes_scripts = |program: &Path| !made_by_build.contains(program.as_os_str());
        self.variables.extend(Variables::of(&project.config.run_cmd, footprint, takes_scripts));
        self.changed_inputs.extend(footprint.changed_inputs.iter().map(OsString::from));
        self.written.extend(footprint.written.iter().filter(|path| path.exists()).map(OsString::from));
        self.written.extend(footprint.undone.intersection(&footprint.written).map(OsString::from));
        self.written.extend(self.changed_inputs.iter().cloned());
        for path in footprint.undone.difference(&footprint.changed_inputs) {
            *self.side_effects.entry(path.into()).or_insert(true) &= footprint.appended.contains_key(path);
        }

        let counts = |path: &&PathBuf| !is_of_system(path) && !made_by_build.contains(path.as_os_str());
        for path in footprint.absent.union(&footprint.found).filter(counts) {
            self.existence.entry(path.into()).or_insert(path.is_file());
        }
        for path in footprint.found.iter().filter(counts) {
            let is_steady = |file: PathBuf| counts(&&file) && !self.has_written(&file);
            if let Some(length) = length_of(path).filter(|_| path.canonicalize().is_ok_and(is_steady)) {
                self.lengths.entry(path.into()).or_insert(length);
            }
        }
        for folder in footprint.listed.iter().filter(counts) {
            let workplaces = [&project.folder, &project.build_folder, &project.run_folder, &std::env::temp_dir()];
            // Every user's programs leave files in such a folder, as the OpenMP runtime does in /dev/shm.
            let is_public = folder.metadata().is_ok_and(|found| found.mode() & 0o002 != 0);
            let read_there = footprint.read.iter().filter(|path| path.parent() == Some(folder));
            let kinds = (is_public || workplaces.contains(&folder))
                .then(|| read_there.filter_map(|path| path.file_name()).map(kind).collect());
            let listing = self.listings.entry(folder.into()).or_insert(Listing { names: BTreeSet::new(), kinds });
            listing.names.extend(names_in(folder, listing.kinds.as_ref()));
        }
    }

    /// The files that have appeared where a run looked, are gone from there, or have another length than it was told.
    pub fn appeared_or_gone(&self) -> impl Iterator<Item = PathBuf> {
        let asked = self.existence.iter().filter(|(path, existed)| Path::new(path).is_file() != **existed);
        let listed = self.listings.iter().flat_map(|(folder, listing)| {
            let now = names_in(folder.as_ref(), listing.kinds.as_ref());
            (&now ^ &listing.names).into_iter().map(move |name| Path::new(folder).join(name))
        });
        let resized = self.lengths.iter().filter(|(path, length)| length_of(path.as_ref()) != Some(**length));
        let paths = asked.map(|(path, _)| path).chain(resized.map(|(path, _)| path));
        paths.map(PathBuf::from).chain(listed).filter(|path| !self.is_output(path))
    }

    /// Whether the runs write `file` and leave it.
    pub fn is_output(&self, file: &Path) -> bool {
        self.has_written(file) && !self.changed_inputs.contains(file.as_os_str())
    }

    pub fn has_written(&self, file: &Path) -> bool {
        self.written.contains(file.as_os_str())
    }

    pub fn written(&self) -> impl Iterator<Item = &Path> {
        self.written.iter().map(Path::new)
    }

    pub fn side_effects(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.side_effects.iter().map(|(path, &only_appends)| (Path::new(path), only_appends))
    }

    pub fn changed_inputs(&self) -> impl Iterator<Item = &Path> {
        self.changed_inputs.iter().map(Path::new)
    }
}
