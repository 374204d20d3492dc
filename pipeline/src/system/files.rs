//! Reads and writes the plain files that users and their scripts handle, and tells their files from the system's.

use anyhow::{Context, Result, ensure};
use cere_dumps_format::envelope::write_atomically;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The folders in which the operating system installs its own files.
const SYSTEM_FOLDERS: &str = "/bin /sbin /lib /lib64 /etc /run /var/lib /var/cache /usr/bin /usr/sbin /usr/lib /usr/lib64 \
                              /usr/libexec /usr/include /usr/share";

/// The folder that an environment variable names, or else `default`, without symbolic links.
pub fn folder_in(variable: &str, default: &Path) -> Result<PathBuf> {
    let given = std::env::var_os(variable).filter(|value| !value.is_empty()).map_or(default.to_owned(), PathBuf::from);
    let folder = given.canonicalize().with_context(|| format!("cannot enter {} (see {variable})", given.display()))?;
    // The kernel's list of a process's mappings does not give such a name back.
    ensure!(!folder.as_os_str().as_bytes().contains(&b'\n'), "{folder:?} has a line break in its name: rename it");
    Ok(folder)
}

/// The folder that holds `cere.json` and `.cere`.
pub fn working_folder() -> Result<PathBuf> {
    folder_in("CERE_WORKING_PATH", Path::new("."))
}

/// Whether `path` is one of the operating system's files. A project that lies among those, as in a container's
/// `/usr/src/app`, is the user's.
pub fn is_of_system(path: &Path) -> bool {
    static PROJECT: LazyLock<Option<PathBuf>> = LazyLock::new(|| working_folder().ok());
    let is_in_project = PROJECT.as_ref().is_some_and(|folder| folder.parent().is_some() && path.starts_with(folder));
    let is_in_system_folder = SYSTEM_FOLDERS.split_whitespace().any(|folder| path.starts_with(folder));
    is_in_system_folder && !is_in_project && !path.starts_with("/run/media")
}

/// Whether the file holds machine code: a program, a shared library, an object or an archive of those.
pub fn is_machine_code(path: &Path) -> bool {
    let mut start = [0; 8];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && (start.starts_with(&object::elf::ELFMAG) || start == *b"!<arch>\n")
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

/// Reads UTF-8 text, without the byte order mark that some editors put before it.
pub fn read_text(path: &Path) -> Result<String> {
    let unreadable = || format!("cannot read {} as UTF-8 text", path.display());
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(unreadable)? as u64;
    ensure!(length <= MAX_TEXT_BYTES, "{} is past the limit of {} MiB for text", path.display(), MAX_TEXT_BYTES >> 20);
    let text = String::from_utf8(bytes).with_context(unreadable)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads a list of paths that each end in a zero byte, and gives each once. A missing file has none.
pub fn read_paths(path: &Path) -> Vec<PathBuf> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let entries: BTreeSet<_> = bytes.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).collect();
    entries.into_iter().map(|entry| OsStr::from_bytes(entry).into()).collect()
}

/// The files in `folder` that have `extension`, sorted by name.
pub fn files_ending_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|own| own == extension) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// The entries of a folder. One that is missing or unreadable has none.
pub fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn remove_if_there(file: &Path) -> Result<()> {
    match std::fs::remove_file(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", file.display())),
    }
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    Ok(write_atomically(path, 0o666, |file| file.write_all(text.as_bytes()))?)
}

/// Some of CERE's tables end their lines in one way, and some in the other.
#[derive(Clone, Copy)]
pub enum LineEnd {
    Lf,
    CrLf,
}

/// Writes a table whose first line is `header`, as it is.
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
    Ok(write_atomically(path, 0o666, |file| {
        let mut writer = csv::WriterBuilder::new().terminator(terminator).from_writer(file);
        writer.write_record(header.split(','))?;
        for row in rows {
            writer.write_record(row.into_iter().map(as_text_cell))?;
        }
        writer.flush()
    })?)
}

/// Puts an apostrophe before a cell that a spreadsheet would take for a formula. Plain compiler flags and negative numbers
/// get none, since they can call nothing and scripts read them.
fn as_text_cell(cell: String) -> String {
    let is_harmless = |letter: char| letter.is_ascii_alphanumeric() || " -_=+,.<>".contains(letter);
    let is_flags = cell.starts_with('-') && cell.chars().all(is_harmless);
    if cell.starts_with(['=', '+', '-', '@']) && !is_flags { format!("'{cell}") } else { cell }
}
