//! Writes the files that a report has beside its text: the binary output, and the dumps of the caches' model.
//!
//! A program writes these unasked, so they replace only files of their own kind, and are either whole or not there.

use cere_count::binary::{self, Run};
use cere_count::cache::{DUMP_START, Hits, Shape};
use cere_count::report::Report;
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::plan::mpi_rank;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Error, Read, Result, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The binary output lists only the variables whose names start like this. Others may hold secrets, and the file gets passed on.
const LISTED_VARIABLES: [&str; 2] = ["BF_", "OMP_"];

pub struct Files {
    /// This is `None` if the user wants no binary output.
    binary: Option<PathBuf>,
    folder: PathBuf,
    first_process: u32,
    run: Run,
}

fn command_line() -> Vec<OsString> {
    let bytes = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = bytes.strip_suffix(&[0]).unwrap_or(&bytes).split(|&byte| byte == 0);
    words.map(|word| OsString::from_vec(word.into())).collect()
}

/// Byfl's name for the binary output is that of the program with `.byfl`.
pub fn usual_binary_name() -> OsString {
    let mut name = command_line().swap_remove(0);
    name.push(".byfl");
    of_this_rank(name.as_ref()).into()
}

/// MPI's ranks share their folder, so all but the first put their number before a file's extension.
pub fn of_this_rank(path: &Path) -> PathBuf {
    match mpi_rank() {
        Some(rank @ 1..) => with_mark(path, &format!("rank{rank}")),
        _ => path.into(),
    }
}

/// A pipe or a device keeps its name.
fn with_mark(path: &Path, mark: &str) -> PathBuf {
    if path.exists() && !path.is_file() {
        return path.into();
    }
    path.with_extension(mark).with_added_extension(path.extension().unwrap_or_default())
}

fn is_replaceable(path: &Path, start: &[u8]) -> bool {
    let mut found = Vec::new();
    File::open(path).and_then(|file| file.take(start.len() as u64).read_to_end(&mut found)).is_ok()
        && (found.is_empty() || found == start)
}

/// A file of this kind begins with `start`. A pipe or a device is written as it is.
fn write(path: &Path, start: &[u8], fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if path.exists() && !path.is_file() {
        let mut out = BufWriter::new(File::options().write(true).open(path)?);
        return fill(&mut out).and_then(|()| out.flush());
    }
    if path.exists() && !is_replaceable(path, start) {
        return Err(Error::other("another kind of file has that name"));
    }
    write_atomically(&path.canonicalize().unwrap_or(path.into()), 0o666, fill)
        .map_err(|error| Error::other(error.problem))
}

impl Files {
    /// Empties an earlier run's binary output, so that it is not taken for that of a run which has crashed.
    pub fn prepare(binary: Option<OsString>) -> Self {
        let folder = std::env::current_dir().unwrap_or_default();
        let binary = binary.and_then(|name| std::path::absolute(name).ok());
        if let Some(path) = binary.as_ref().filter(|path| path.is_file() && is_replaceable(path, binary::MAGIC)) {
            let _ = File::create(path);
        }
        let text = |word: OsString| word.to_string_lossy().into_owned();
        let mut variables: Vec<_> = std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
        variables.retain(|(name, _)| LISTED_VARIABLES.iter().any(|start| name.starts_with(start)));
        variables.sort();
        let system = [
            ("Byfl version", concat!("cere ", env!("CARGO_PKG_VERSION")).into()),
            ("Host name", std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim_end().into()),
            ("Working directory", text(folder.clone().into())),
            ("Executable name", text(std::env::current_exe().unwrap_or_default().into())),
        ];
        let run = Run {
            command_line: command_line().into_iter().map(text).collect(),
            variables,
            system: system.map(|(key, value)| (key.into(), value)).into(),
        };
        Self { binary, folder, first_process: std::process::id(), run }
    }

    /// A child of `fork` puts its process id before a file's extension, so that it does not replace its parent's.
    fn of_this_process(&self, path: &Path) -> PathBuf {
        let process = std::process::id();
        if process == self.first_process { path.into() } else { with_mark(path, &process.to_string()) }
    }

    /// Returns the path, with the outcome.
    pub fn write_binary(&self, report: &Report) -> Option<(PathBuf, Result<()>)> {
        let path = self.of_this_process(self.binary.as_ref()?);
        let outcome = write(&path, binary::MAGIC, |out| binary::write_report(report, &self.run, out));
        Some((path, outcome))
    }

    /// `name` is that of the kind of cache.
    pub fn write_dump(&self, name: &str, hits: &Hits, shape: Shape) -> (PathBuf, Result<()>) {
        let path = self.folder.join(name.to_lowercase().replace(' ', "-") + ".dump");
        let path = self.of_this_process(&of_this_rank(&path));
        let outcome = write(&path, DUMP_START.as_bytes(), |out| hits.write_dump(shape, out));
        (path, outcome)
    }
}
