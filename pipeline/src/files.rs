//! The text files that users and their scripts read and write.

use anyhow::{Context, Result, ensure};
use cere_dumps_format::Cycles;
use cere_dumps_format::envelope::write_atomically;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const MAX_TEXT_BYTES: u64 = 256 << 20;

/// CERE's files differ in this, by which part of it wrote them.
#[derive(Clone, Copy)]
pub enum LineEnd {
    Lf,
    CrLf,
}

pub fn read_text(path: &Path) -> Result<String> {
    let (mut bytes, unreadable) = (Vec::new(), || format!("cannot read {} as UTF-8 text", path.display()));
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(unreadable)? as u64;
    ensure!(length <= MAX_TEXT_BYTES, "{} is past the limit of {} MiB for text", path.display(), MAX_TEXT_BYTES >> 20);
    let text = String::from_utf8(bytes).with_context(unreadable)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The entries of a file in which each ends in a NUL. A missing file has none.
pub fn read_paths(path: &Path) -> Vec<PathBuf> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let entries: std::collections::BTreeSet<_> =
        bytes.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).collect();
    entries.into_iter().map(|entry| OsStr::from_bytes(entry).into()).collect()
}

/// Whether `path` is in one of the folders that the operating system installs its own files in. A project that lies in
/// one of them, as in a container's `/usr/src/app`, is the user's.
pub fn is_of_system(path: &Path) -> bool {
    static PROJECT: LazyLock<Option<PathBuf>> = LazyLock::new(|| crate::project::working_folder().ok());
    const FOLDERS: &str = "/bin /sbin /lib /lib64 /etc /run /var/lib /var/cache /usr/bin /usr/sbin /usr/lib /usr/lib64 \
                           /usr/libexec /usr/include /usr/share";
    let is_in_project = PROJECT.as_ref().is_some_and(|folder| folder.parent().is_some() && path.starts_with(folder));
    !is_in_project
        && !path.starts_with("/run/media")
        && FOLDERS.split_whitespace().any(|folder| path.starts_with(folder))
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    Ok(write_atomically(path, 0o666, |file| file.write_all(text.as_bytes()))?)
}

/// `header` is the first line, as it is. A cell that a spreadsheet would take for a formula gets an apostrophe,
/// but for plain compiler flags and negative numbers, which can call nothing and which scripts read.
pub fn write_csv(
    path: &Path,
    line_end: LineEnd,
    header: &str,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Result<()> {
    let terminator = match line_end {
        LineEnd::Lf => csv::Terminator::Any(b'\n'),
        LineEnd::CrLf => csv::Terminator::CRLF,
    };
    let is_flags = |cell: &str| {
        cell.starts_with('-')
            && cell.chars().all(|letter| letter.is_ascii_alphanumeric() || " -_=+,.<>".contains(letter))
    };
    let as_text = |cell: String| {
        if cell.starts_with(['=', '+', '-', '@']) && !is_flags(&cell) { format!("'{cell}") } else { cell }
    };
    Ok(write_atomically(path, 0o666, |file| {
        let mut writer = csv::WriterBuilder::new().terminator(terminator).from_writer(file);
        writer.write_record(header.split(','))?;
        rows.into_iter().try_for_each(|row| writer.write_record(row.into_iter().map(as_text)))?;
        writer.flush()
    })?)
}

/// The one-row table that CERE's timing library writes.
pub fn write_cycles(path: &Path, name: &str, calls: u64, cycles: Cycles) -> Result<()> {
    let row = vec![name.to_owned(), calls.to_string(), cycles.to_string()];
    write_csv(path, LineEnd::Lf, "Codelet Name,Call Count,CPU_CLK_UNHALTED_CORE", [row])
}
