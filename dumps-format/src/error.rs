//! Why a file could not be read or written.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

const FULL_DISK: &str =
    ". The steps that had finished are kept: free some space, for which see `cere status`, and try again";

/// A problem, and the file that has it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}{advice}", advice = if self.is_full_disk() { FULL_DISK } else { "" })]
    Io(std::io::Error),
    #[error("damaged: it does not start as a {0} does")]
    Magic(&'static str),
    #[error("it has format version {found}, and this cere reads up to {known}: use a newer cere")]
    Version { found: u32, known: u32 },
    #[error("damaged: it is cut short")]
    Truncated,
    #[error("damaged: its checksum does not match")]
    Checksum,
    #[error("it holds {0} bytes of records, which is past the limit of 1 GiB")]
    TooLarge(u64),
    #[error("damaged: {0}")]
    Malformed(String),
}

// `#[from]` would also make the cause this error's source, and it would then be printed twice.
impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

impl Problem {
    /// Describes a record whose version is older than any that a release has written.
    pub fn never_released(version: u32) -> Self {
        Self::Malformed(format!("no release of cere has written its format version, {version}"))
    }

    /// Whether the disk is full, or the user's quota is used up.
    pub fn is_full_disk(&self) -> bool {
        matches!(self, Self::Io(error) if [ErrorKind::StorageFull, ErrorKind::QuotaExceeded].contains(&error.kind()))
    }
}

impl Error {
    pub fn is_missing_file(&self) -> bool {
        matches!(&self.problem, Problem::Io(error) if error.kind() == ErrorKind::NotFound)
    }
}

/// Adds the path of the file to a problem.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T, Error>;
}

impl<T, P: Into<Problem>> InFile<T> for Result<T, P> {
    fn in_file(self, path: &Path) -> Result<T, Error> {
        self.map_err(|problem| Error { path: path.to_owned(), problem: problem.into() })
    }
}
