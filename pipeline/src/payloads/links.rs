//! The wrappers are this executable under other names. This module makes the links that give it those names.

use super::library::root;
use crate::toolchain::Driver;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::region::digest;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

static OTHER_NAMES: OnceLock<Vec<&str>> = OnceLock::new();

/// Says under which names, besides the wrappers', this executable is another program, so that those get links too.
///
/// Like the executable's path, that is a fact about the whole process, so only the first call counts.
pub fn set_other_names(names: impl IntoIterator<Item = &'static str>) {
    OTHER_NAMES.get_or_init(|| names.into_iter().collect());
}

/// A folder that holds the wrappers. Its path stays the same between builds, since build systems remember it.
pub fn wrappers_folder() -> Result<PathBuf> {
    let itself = std::env::current_exe()?;
    let folder = root()?.join(format!("bin-{:016x}", digest(itself.as_os_str().as_bytes())));
    link_wrappers(&folder)?;
    Ok(folder)
}

pub fn link_wrappers(folder: &Path) -> Result<()> {
    let itself = std::env::current_exe()?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let other_names = OTHER_NAMES.get().map(Vec::as_slice).unwrap_or_default();
    for name in Driver::ALL.map(Driver::wrapper).iter().chain(other_names) {
        make_link(&folder.join(name), &itself)?;
    }
    Ok(())
}

fn make_link(link: &Path, itself: &Path) -> Result<()> {
    let is_right = || link.read_link().is_ok_and(|target| target == itself);
    if link.is_symlink() && !is_right() {
        // A link that leads to another cere, or nowhere, is an earlier one of ours.
        let is_cere = |target: PathBuf| target.ends_with("cere") || target.file_name() == itself.file_name();
        let is_ours = link.canonicalize().map_or(true, is_cere);
        ensure!(is_ours, "{} is a link to another program: move it, or name another folder", link.display());
        std::fs::remove_file(link).with_context(|| format!("cannot replace {}", link.display()))?;
    }
    let is_in_the_way = link.exists() && !link.is_symlink();
    ensure!(!is_in_the_way, "{} exists and is no link: move it, or name another folder", link.display());
    // The link may be there from an earlier run, or from one that runs at the same time.
    if let Err(error) = std::os::unix::fs::symlink(itself, link)
        && !is_right()
    {
        return Err(error).with_context(|| format!("cannot create {}", link.display()));
    }
    Ok(())
}
