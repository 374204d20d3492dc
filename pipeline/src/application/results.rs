//! Keeps what one run printed and wrote, so that it can be compared after other runs have overwritten it.

use crate::catalogue::Catalogue;
use crate::project::Project;
use crate::system::{files, streams};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::envelope::write_atomically;
use cere_footprint::Footprint;
use cere_process::rounding::Tolerance;
use cere_results::{Comparison, FixedText, Output};
use memmap2::Mmap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// What messages call standard output and standard error.
const STREAMS: [&str; 2] = ["what it prints", "its standard error"];

/// The name and the length of each output, in the order in which they follow each other in one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents(Vec<(String, usize)>);

pub struct Results {
    contents: Contents,
    bytes: Mmap,
}

impl Results {
    /// Copies the two streams that were recorded beside `log`, and the files that the run wrote.
    pub(super) fn collect(
        project: &Project,
        log: &Path,
        footprint: &Footprint,
        also_written: &[PathBuf],
    ) -> Result<Self> {
        let written: BTreeSet<_> = footprint.written.iter().chain(also_written).filter(|path| path.is_file()).collect();
        let mut written = Vec::from_iter(written);
        written.sort_by_cached_key(|path| files::modified(path));

        let scratch = project.store.scratch()?;
        let mut copy = tempfile::tempfile_in(scratch.path())?;
        let mut contents = Vec::new();
        for (name, stream) in STREAMS.into_iter().zip(streams::files(log)) {
            contents.push((name.to_owned(), append(&mut copy, &stream, 0)?));
        }
        for path in written {
            // What a log held before the run is no result of it.
            let start = footprint.appended.get(path).copied().unwrap_or(0);
            let name = path.strip_prefix(&project.folder).unwrap_or(path).display().to_string();
            contents.push((name, append(&mut copy, path, start)?));
        }
        Self::of(Contents(contents), &copy)
    }

    /// The results of a run that printed `text`, and wrote nothing.
    #[cfg(test)]
    pub(crate) fn printed(text: &str) -> Self {
        let mut copy = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut copy, text.as_bytes()).unwrap();
        Self::of(Contents(vec![(STREAMS[0].into(), text.len())]), &copy).unwrap()
    }

    #[allow(unsafe_code)]
    fn of(contents: Contents, copy: &File) -> Result<Self> {
        // SAFETY: the file is our own. We replace such a file as a whole, and never write into it again.
        let bytes = unsafe { Mmap::map(copy) }?;
        let expected: usize = contents.0.iter().map(|(_, length)| length).sum();
        ensure!(bytes.len() == expected, "the copy of the run's results has {} bytes, not {expected}", bytes.len());
        Ok(Self { contents, bytes })
    }

    /// Returns what [`Results::load`] needs beside the file.
    pub fn save(&self, path: &Path) -> Result<Contents> {
        write_atomically(path, 0o600, |file| file.write_all(&self.bytes))?;
        Ok(self.contents.clone())
    }

    pub fn load(path: &Path, contents: Contents) -> Result<Self> {
        Self::of(contents, &File::open(path)?)
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        let mut rest = &self.bytes[..];
        let mut outputs = Vec::new();
        for (name, length) in &self.contents.0 {
            let (bytes, later) = rest.split_at(*length);
            outputs.push(Output { name, bytes });
            rest = later;
        }
        outputs
    }
}

/// Copies the part of the file at `path` from `start` on, and returns its length.
fn append(copy: &mut File, path: &Path, start: u64) -> Result<usize> {
    let copied = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(start))?;
        std::io::copy(&mut file, copy)
    });
    Ok(copied.with_context(|| format!("cannot keep a copy of {}, which the run wrote", path.display()))? as usize)
}

/// Compares the results of two builds of one application.
pub struct Comparer<'a> {
    tolerance: cere_results::Tolerance,
    fixed: FixedText<'a>,
}

impl<'a> Comparer<'a> {
    /// Floating-point numbers may differ by the relative `tolerance`. `fixed` text is no evidence that the builds agree.
    pub fn new(catalogue: &Catalogue, tolerance: f64, fixed: FixedText<'a>) -> Self {
        let printed = Self::tolerance_of_printed(catalogue, tolerance);
        Self { tolerance: cere_results::Tolerance { printed, binary: tolerance }, fixed }
    }

    /// Threads add in any order, and a few runs of the reference may happen to show only one. So what they print always has a
    /// tolerance.
    pub fn tolerance_of_printed(catalogue: &Catalogue, tolerance: f64) -> f64 {
        if catalogue.has_parallel_regions() { tolerance.max(Tolerance::USUAL.double) } else { tolerance }
    }

    /// `reference` holds one run or more of one build, and `other` is a run of the other build.
    pub fn compare(&self, reference: &[Results], other: &Results) -> Comparison {
        let reference: Vec<_> = reference.iter().map(Results::outputs).collect();
        cere_results::compare(&reference, &other.outputs(), self.tolerance, &self.fixed)
    }
}
