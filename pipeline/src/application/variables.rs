//! Tells whether the environment variables that a command depends on are still what they were.
//!
//! A variable counts if a process asked for it by name, or if its name stands in the command, or in a makefile or a script
//! that was read: shells and `make` take the whole environment at once, and never ask. Values may be secrets, and a script's
//! words too, so only hashes of them are kept.

use crate::system::files::is_of_system;
use cere_dumps_format::region::digest;
use cere_footprint::Footprint;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The shell sets the first four anew for each command. `PATH` counts by the programs that it leads to.
const NEVER_COUNTED: [&str; 5] = ["PWD", "OLDPWD", "SHLVL", "_", "PATH"];
/// The C library and its dynamic linker look for these by themselves.
const READ_BY_GLIBC: &str = "LD_LIBRARY_PATH LD_PRELOAD GLIBC_TUNABLES MALLOC_ARENA_MAX MALLOC_MMAP_MAX_ \
                             MALLOC_MMAP_THRESHOLD_ MALLOC_TOP_PAD_ MALLOC_TRIM_THRESHOLD_ MALLOC_PERTURB_";
/// Tools ask for these to lay out their messages, and scripts name the signal `TERM`. Our commands have no terminal, so these
/// count only if the command names them or a program of the user's asks.
const OF_TERMINAL: &str = "TERM COLORTERM TERM_PROGRAM COLUMNS LINES DISPLAY";
/// An OpenMP runtime takes every variable with one of these beginnings from the environment at once.
const OPENMP_RUNTIMES: [&str; 3] = ["libomp", "libiomp", "libgomp"];
const OPENMP_PREFIXES: [&str; 3] = ["OMP_", "KMP_", "GOMP_"];
/// A replay takes the places of its threads from its own environment.
const THREAD_PLACES: [&str; 4] = ["OMP_PLACES", "OMP_PROC_BIND", "KMP_AFFINITY", "GOMP_CPU_AFFINITY"];
/// Among the names that count, this stands for all of the runtime's.
const ALL_OF_OPENMP: &[u8] = b"OMP_*";
/// A larger text is data.
const MAX_SCRIPT_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables {
    /// The hashes of the names that count, whether or not they are set.
    names: BTreeSet<u64>,
    /// The hash of the value of each one that is set.
    values: BTreeMap<OsString, [u8; 32]>,
    /// Where `PATH` led for each program that was found through it.
    programs: BTreeMap<OsString, OsString>,
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_').filter(|word| !word.is_empty())
}

fn is_of_terminal(name: &[u8]) -> bool {
    words(OF_TERMINAL.as_bytes()).any(|one| one == name)
}

fn is_of_openmp(name: &OsStr) -> bool {
    OPENMP_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
        && !THREAD_PLACES.iter().any(|place| name == *place)
}

/// Returns `None` for a file that is no text.
fn script(path: &Path) -> Option<Vec<u8>> {
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SCRIPT_BYTES) {
        return None;
    }
    std::fs::read(path).ok().filter(|text| !text.contains(&0))
}

fn found_on_path(name: &OsStr) -> Option<OsString> {
    Some(which::which(name).ok()?.canonicalize().ok()?.into())
}

impl Variables {
    /// The variables of `command`, which left `footprint`. `takes_scripts` says whether what a program reads can be a script,
    /// which a compiler's sources and the application's data are not. The system's own scripts are left out: they are written
    /// for every occasion, and name every terminal's variables.
    pub fn of(command: &str, footprint: &Footprint, takes_scripts: impl Fn(&Path) -> bool) -> Self {
        let opened = footprint.opened_by.iter().filter(|(program, file)| takes_scripts(program) && !is_of_system(file));
        let scripts: BTreeSet<&PathBuf> = opened.map(|(_, file)| file).collect();
        let mut names = BTreeSet::new();
        for text in scripts.into_iter().filter_map(|path| script(path)) {
            names.extend(words(&text).filter(|word| !is_of_terminal(word)).map(digest));
        }
        for (program, name) in &footprint.variables {
            if !is_of_terminal(name.as_bytes()) || !is_of_system(program) {
                names.insert(digest(name.as_bytes()));
            }
        }
        names.extend(words(command.as_bytes()).chain(words(READ_BY_GLIBC.as_bytes())).map(digest));

        let mut programs = BTreeMap::new();
        for path in footprint.loaded_by.iter().map(|(_, path)| path).collect::<BTreeSet<_>>() {
            let name = path.file_name().unwrap_or_default();
            if OPENMP_RUNTIMES.iter().any(|runtime| name.as_bytes().starts_with(runtime.as_bytes())) {
                names.insert(digest(ALL_OF_OPENMP));
            }
            if which::which(name).is_ok_and(|found| found == *path) {
                programs.extend(found_on_path(name).map(|found| (name.to_owned(), found)));
            }
        }
        Self { values: values_of(&names), names, programs }
    }

    /// Adds what a later build or run of the same inputs depended on.
    pub fn extend(&mut self, later: Self) {
        self.names.extend(later.names);
        self.values.extend(later.values);
        self.programs.extend(later.programs);
    }

    /// The name of a variable that is not what it was.
    pub fn first_changed(&self) -> Option<String> {
        let now = values_of(&self.names);
        let changed = now.keys().chain(self.values.keys()).find(|name| now.get(*name) != self.values.get(*name));
        // A node that lacks a program altogether cannot build or run again, and can still replay.
        let leads_elsewhere =
            |(name, place): (&OsString, &OsString)| found_on_path(name).is_some_and(|now| now != *place);
        let is_path_changed = || self.programs.iter().any(leads_elsewhere);
        changed.map(|name| name.display().to_string()).or_else(|| is_path_changed().then(|| "PATH".into()))
    }

    /// A hash that is the same for the same values.
    pub fn digest(&self) -> u64 {
        digest(format!("{:?}{:?}", self.values, self.programs).as_bytes())
    }
}

/// Our own variables are left to the steps that they steer.
fn values_of(names: &BTreeSet<u64>) -> BTreeMap<OsString, [u8; 32]> {
    let counts = |name: &OsString| {
        let is_read_by_openmp = is_of_openmp(name) && names.contains(&digest(ALL_OF_OPENMP));
        (is_read_by_openmp || names.contains(&digest(name.as_bytes())))
            && !name.as_bytes().starts_with(b"CERE_")
            && !NEVER_COUNTED.iter().any(|never| name == never)
    };
    let hashed = |(name, value): (OsString, OsString)| {
        let hash = blake3::Hasher::new().update(name.as_bytes()).update(value.as_bytes()).finalize();
        (name, hash.into())
    };
    std::env::vars_os().filter(|(name, _)| counts(name)).map(hashed).collect()
}

/// A hash of `parts`, and of the values of the variables that they expand with `$`. Stored records hold such hashes, so
/// the text that goes into it must stay as it is.
pub fn key_of(parts: &[String]) -> u64 {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let mut values = Vec::new();
    for after_dollar in parts.iter().flat_map(|part| part.split('$').skip(1)) {
        let name = after_dollar.trim_start_matches(['{', '(']).split(|letter| !is_in_name(letter)).next();
        values.push(name.filter(|name| !name.is_empty()).and_then(std::env::var_os));
    }
    digest(format!("{parts:?}{values:?}").as_bytes())
}
