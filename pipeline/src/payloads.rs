//! The plugin, the preloaded libraries and the loader, which this executable carries inside it.

use crate::toolchain::Driver;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::region::digest;
use nix::sys::statvfs::{FsFlags, statvfs};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

pub const HASH: &str = env!("CERE_PAYLOADS_HASH");
pub const LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cere-replay"));

/// The names, besides the wrappers', under which the executable is another program.
pub static OTHER_NAMES: std::sync::OnceLock<Vec<&str>> = std::sync::OnceLock::new();

pub struct Library(&'static str, pub &'static [u8]);

macro_rules! library {
    ($file:literal) => {
        Library($file, include_bytes!(concat!(env!("OUT_DIR"), "/", $file)))
    };
}

pub static PLUGIN: Library = library!("libcere_pass.so");
pub static CAPTURE: Library = library!("libcere_capture.so");
pub static READS: Library = library!("libcere_reads.so");
pub static COUNT_RUNTIME: Library = library!("cere_count_runtime.o");
pub static COUNT_HEADER: Library = Library("include/byfl.h", include_bytes!("../../tools/count/runtime/byfl.h"));

/// The loader as a file.
pub fn loader() -> Result<PathBuf> {
    Library("cere-replay", LOADER).unpack()
}

impl Library {
    pub fn unpack(&self) -> Result<PathBuf> {
        let path = cache()?.join(self.0);
        if std::fs::read(&path).ok().as_deref() != Some(self.1) {
            write_atomically(&path, 0o700, |file| file.write_all(self.1))?;
        }
        Ok(path)
    }

    /// The value of `LD_PRELOAD` that adds this library to the user's own.
    pub fn preload(&self) -> Result<std::ffi::OsString> {
        let own = std::env::var_os("LD_PRELOAD").filter(|own| !own.is_empty());
        let all: Vec<_> = own.into_iter().chain([self.unpack()?.into()]).collect();
        Ok(all.join(":".as_ref()))
    }
}

/// The user's cache, or the temporary folder where that is read-only, runs no code, or cannot be named in `LD_PRELOAD` or `-Wl`.
fn cache() -> Result<PathBuf> {
    let user = nix::unistd::geteuid().as_raw();
    let home_cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let usable = |root: &PathBuf| {
        root.is_absolute()
            && !root.as_os_str().as_bytes().iter().any(|byte| b" :$,".contains(byte))
            && std::fs::DirBuilder::new().recursive(true).mode(0o700).create(root).is_ok()
            && root.symlink_metadata().is_ok_and(|folder| folder.uid() == user)
            && statvfs(root).is_ok_and(|disk| !disk.flags().contains(FsFlags::ST_NOEXEC))
            && std::fs::create_dir_all(root.join(HASH)).is_ok()
    };
    let mut roots = home_cache
        .map(|cache| cache.join("cere"))
        .into_iter()
        .chain([std::env::temp_dir().join(format!("cere-{user}"))]);
    let root = roots
        .find(usable)
        .context("found no folder to unpack into: set XDG_CACHE_HOME to a writable one without spaces, on a disk that is not `noexec`")?;
    Ok(root.join(HASH))
}

/// The folder that every release unpacks into.
pub fn root() -> Result<PathBuf> {
    let mut folder = cache()?;
    folder.pop();
    Ok(folder)
}

/// A folder that holds the wrappers and stays the same between builds, since build systems remember its path.
pub fn wrappers_folder() -> Result<PathBuf> {
    let itself = std::env::current_exe()?;
    let folder = cache()?.with_file_name(format!("bin-{:016x}", digest(itself.as_os_str().as_bytes())));
    link_wrappers(&folder)?;
    Ok(folder)
}

pub fn link_wrappers(folder: &Path) -> Result<()> {
    let itself = std::env::current_exe()?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for link in Driver::ALL
        .map(Driver::wrapper)
        .into_iter()
        .chain(OTHER_NAMES.get().into_iter().flatten().copied())
        .map(|name| folder.join(name))
    {
        let is_right = || link.read_link().is_ok_and(|target| target == itself);
        if link.is_symlink() && !is_right() {
            // A link that leads to another cere, or nowhere, is an earlier one of ours.
            let is_cere = |target: PathBuf| target.ends_with("cere") || target.file_name() == itself.file_name();
            let is_ours = link.canonicalize().map_or(true, is_cere);
            ensure!(is_ours, "{} is a link to another program: move it, or name another folder", link.display());
            std::fs::remove_file(&link).with_context(|| format!("cannot replace {}", link.display()))?;
        }
        ensure!(
            link.is_symlink() || !link.exists(),
            "{} exists and is no link: move it, or name another folder",
            link.display()
        );
        if let Err(error) = std::os::unix::fs::symlink(&itself, &link)
            && !is_right()
        {
            return Err(error).with_context(|| format!("cannot create {}", link.display()));
        }
    }
    Ok(())
}
