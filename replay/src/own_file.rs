//! This codelet's own file, and what it carries beside its dumps: symbol files, a timing library, and the settings with
//! which it stands in for the application.

use anyhow::{Context, Result, anyhow};
use cere_dumps_format::extras::{Carried, Extras};
use nix::unistd::geteuid;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub const PATH: &str = "/proc/self/exe";

/// Explains to the user that a codelet is damaged.
pub fn unreadable(error: cere_dumps_format::Error) -> anyhow::Error {
    anyhow!("this codelet cannot be read ({}). Copy or export it again, and do not strip it", error.problem)
}

/// Ends the process if the extras cannot be read.
pub fn extras() -> &'static Extras {
    static EXTRAS: LazyLock<Extras> = LazyLock::new(|| {
        Extras::of(PATH.as_ref()).unwrap_or_else(|error| {
            eprintln!("error: {}", unreadable(error));
            std::process::exit(1)
        })
    });
    &EXTRAS
}

/// The folders that carried files may be unpacked into: the user's cache, or else a temporary folder of the user's.
static CACHE_FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(cache) => Some(PathBuf::from(cache)),
        None => std::env::home_dir().map(|home| home.join(".cache")),
    };
    let mut folders = Vec::new();
    if let Some(cache) = cache {
        folders.push(cache.join("cere"));
    }
    folders.push(std::env::temp_dir().join(format!("cere-{}", geteuid())));
    folders.retain(|folder| folder.is_absolute());
    folders
});

/// A worker must call this before it clears its environment.
pub fn read_cache_setting() {
    LazyLock::force(&CACHE_FOLDERS);
}

/// Returns the path of an unpacked copy. The copy stays, because `perf report` reads it after the codelet has ended.
pub fn unpack(file: &Carried) -> Result<PathBuf> {
    let folder = CACHE_FOLDERS.iter().find(|folder| make_own_folder(folder));
    let folder = folder.context("found no folder to unpack into: set XDG_CACHE_HOME")?;
    Ok(file.unpack(&folder.join("carried"))?)
}

/// Returns false if the folder cannot be made, or if it is there and belongs to another user.
fn make_own_folder(folder: &Path) -> bool {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
        && folder.symlink_metadata().is_ok_and(|metadata| metadata.uid() == geteuid().as_raw())
}
