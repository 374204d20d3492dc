use std::path::{Path, PathBuf};

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] std::io::Error),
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

impl Error {
    pub fn is_missing_file(&self) -> bool {
        matches!(&self.problem, Problem::Io(error) if error.kind() == std::io::ErrorKind::NotFound)
    }
}

pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T, Error>;
}

impl<T, P: Into<Problem>> InFile<T> for Result<T, P> {
    fn in_file(self, path: &Path) -> Result<T, Error> {
        self.map_err(|problem| Error { path: path.to_owned(), problem: problem.into() })
    }
}
