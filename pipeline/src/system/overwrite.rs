//! Decides whether a file outside `.cere` may be overwritten.
//!
//! A command may replace what it wrote earlier, and nothing else: the user can have a `regions.csv` of their own, or mistype
//! the name after `-o`. We recognise our files by how they start, so that this holds in a copy of the project too, and for the
//! files of earlier releases.

use anyhow::{Context, Result, ensure};
use std::io::Read;
use std::path::Path;

/// This is enough for the start of every format that we write.
const START_BYTES: u64 = 64 << 10;
/// A signature stands within this many bytes of the start.
const SIGNATURE_BYTES: usize = 512;

/// Fails unless `path` is missing, is empty, or has a start that `is_ours` accepts. `advice` names the way to another place.
pub fn check(path: &Path, advice: &str, is_ours: impl FnOnce(&[u8]) -> bool) -> Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    ensure!(path.is_file(), "{} is no regular file: {advice}", path.display());
    let mut start = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        start.is_empty() || is_ours(&start),
        "{} exists, and this command did not write it: remove it, or {advice}",
        path.display()
    );
    Ok(())
}

/// As [`check`], for a text that starts with one of `openings`.
pub fn check_opening(path: &Path, advice: &str, openings: &[&str]) -> Result<()> {
    check(path, advice, |start| openings.iter().any(|opening| start.starts_with(opening.as_bytes())))
}

/// As [`check`], for a table whose first line is one of `headers`. With a column of the user's, it is the user's.
pub fn check_table(path: &Path, advice: &str, headers: &[&str]) -> Result<()> {
    check(path, advice, |start| {
        String::from_utf8_lossy(start).lines().next().is_some_and(|line| headers.contains(&line))
    })
}

/// As [`check`], for a file that has `signature` near its start.
pub fn check_signature(path: &Path, advice: &str, signature: &str) -> Result<()> {
    check(path, advice, |start| {
        let head = &start[..start.len().min(SIGNATURE_BYTES)];
        memchr::memmem::find(head, signature.as_bytes()).is_some()
    })
}
