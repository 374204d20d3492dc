//! The working folder: its configuration, and where results are kept.

use crate::config::Config;
use crate::{lock, log, overwrite, shell, watch};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::store::Store;
use cere_dumps_format::{Invocation, Problem};
use std::fs::File;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub struct Project {
    pub folder: PathBuf,
    pub build_folder: PathBuf,
    pub run_folder: PathBuf,
    pub config: Config,
    is_read_only: bool,
}

fn folder_in(variable: &str, default: &Path) -> Result<PathBuf> {
    let given = std::env::var_os(variable).filter(|value| !value.is_empty()).map_or(default.to_owned(), PathBuf::from);
    let folder = given.canonicalize().with_context(|| format!("cannot enter {} (see {variable})", given.display()))?;
    // The kernel's list of a process's mappings does not give such a name back.
    ensure!(
        !folder.as_os_str().as_encoded_bytes().contains(&b'\n'),
        "{folder:?} has a line break in its name: rename it"
    );
    Ok(folder)
}

/// Where `cere.json` and `.cere` are.
pub fn working_folder() -> Result<PathBuf> {
    folder_in("CERE_WORKING_PATH", Path::new("."))
}

impl Project {
    pub fn open(folder: PathBuf, config: Config) -> Result<Self> {
        lock::take(&folder)?;
        let log_file = folder.join("cere.log");
        match overwrite::check_opening(&log_file, "leave it, and do without a log", &["INFO ", "WARNING ", "ERROR "]) {
            Ok(()) => log::also_to(File::create(log_file).context("cannot write cere.log")?),
            Err(error) => log::warn("CERE", error),
        }
        config.unknown.keys().for_each(|key| {
            log::warn("CERE", format_args!("cere.json has the key {key:?}, which means nothing to cere"))
        });
        shell::end_children_when_interrupted()?;
        let project = Self { is_read_only: false, ..Self::inspect(folder, config)? };
        // What a killed command left.
        watch::keeper::recover(&project.folder)?;
        let _ = std::fs::remove_dir_all(project.path("tmp"));
        Ok(project)
    }

    /// Takes no lock, and remembers nothing.
    pub fn inspect(folder: PathBuf, config: Config) -> Result<Self> {
        let (build_folder, run_folder) = (folder_in("CERE_BUILD_PATH", &folder)?, folder_in("CERE_RUN_PATH", &folder)?);
        Ok(Self { folder, build_folder, run_folder, config, is_read_only: true })
    }

    /// A path under `.cere`.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.join(".cere").join(relative)
    }

    /// What `cere` keeps in the working folder.
    pub fn own_files(&self) -> Vec<PathBuf> {
        [".cere", "cere.json", "cere.log"].map(|name| self.folder.join(name)).into()
    }

    pub fn dump_path(&self, region: &str, invocation: Invocation) -> PathBuf {
        self.path(format!("dumps/{region}/{invocation}/dump"))
    }

    pub fn store(&self) -> Store {
        Store(self.path("blocks"))
    }

    /// A folder for the owner alone, removed when dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        use std::os::unix::fs::PermissionsExt;
        let root = self.path("tmp");
        let made = std::fs::create_dir_all(&root)
            .and_then(|()| tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in(&root));
        made.with_context(|| format!("cannot write in {}", root.display()))
    }

    /// A step's record. A damaged one is made again; a newer release's is never overwritten.
    pub fn recall<T: Record>(&self, name: &str) -> Result<Option<T>> {
        match T::load(&self.path("state").join(name)) {
            Ok(record) => Ok(Some(record)),
            Err(error) if error.is_missing_file() => Ok(None),
            Err(error) if matches!(error.problem, Problem::Io(_) | Problem::Version { .. }) => Err(error.into()),
            Err(error) => {
                log::warn("CERE", format_args!("{error}; that step will run again"));
                Ok(None)
            }
        }
    }

    pub fn remember(&self, name: &str, record: &impl Record) -> Result<()> {
        if self.is_read_only { Ok(()) } else { Ok(record.save(&self.path("state").join(name))?) }
    }

    /// Before the files that a record describes are replaced, so that no kill leaves it beside the new ones.
    pub fn forget(&self, name: &str) -> Result<()> {
        remove_if_there(&self.path("state").join(name))
    }
}

pub fn remove_if_there(file: &Path) -> Result<()> {
    match std::fs::remove_file(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", file.display())),
    }
}

/// The files in `folder` with that extension, by name.
pub fn files_ending_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    Ok(paths)
}
