//! A project: its folders, its commands, and the store of its results.

use crate::config::Config;
use crate::keeper;
use crate::store::{Folder, Store};
use crate::system::files::folder_in;
use crate::system::{overwrite, shell};
use anyhow::{Context, Result};
use cere_console::log;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

pub use crate::system::files::working_folder;

#[derive(Clone)]
pub struct Project {
    /// The folder that holds `cere.json` and `.cere`.
    pub folder: PathBuf,
    pub build_folder: PathBuf,
    pub run_folder: PathBuf,
    pub config: Config,
    pub store: Store,
}

impl Project {
    /// Takes the project for this process: locks it, starts its log, and clears away what a killed command left.
    /// A process opens one project, once.
    pub fn open(folder: PathBuf, config: Config) -> Result<Self> {
        let store = Store::read_only(&folder);
        store.lock()?;
        let log_file = folder.join("cere.log");
        match overwrite::check_opening(&log_file, "leave it, and do without a log", &log::OPENINGS) {
            Ok(()) => log::also_to(File::create(log_file).context("cannot write cere.log")?),
            Err(error) => log::warn("CERE", error),
        }
        for key in config.unknown.keys() {
            log::warn("CERE", format_args!("cere.json has the key {key:?}, which means nothing to cere"));
        }

        let interrupted = store.clone();
        shell::end_children_when_interrupted(move || {
            if let Err(error) = keeper::recover(&interrupted) {
                log::error("Run", format_args!("{error:#}"));
            }
        })?;
        let project = Self { store: store.writable(), ..Self::inspect(folder, config)? };
        keeper::recover(&project.store)?;
        let _ = std::fs::remove_dir_all(project.store.folder(Folder::Tmp));
        Ok(project)
    }

    /// Opens the project that the working folder's `cere.json` describes.
    pub fn open_configured() -> Result<Self> {
        let folder = working_folder()?;
        let config = Config::load(&folder)?;
        Self::open(folder, config)
    }

    /// Looks at a project without locking it. Its store saves nothing.
    pub fn inspect(folder: PathBuf, config: Config) -> Result<Self> {
        Ok(Self {
            build_folder: folder_in("CERE_BUILD_PATH", &folder)?,
            run_folder: folder_in("CERE_RUN_PATH", &folder)?,
            store: Store::read_only(&folder),
            folder,
            config,
        })
    }

    /// What `cere` keeps in the project's folder.
    pub fn own_files(&self) -> Vec<PathBuf> {
        vec![self.store.root(), self.folder.join("cere.json"), self.folder.join("cere.log")]
    }

    /// The user's run command, ready to start in its folder.
    pub fn run_command(&self) -> Command {
        shell::script(&self.config.run_cmd, &self.run_folder)
    }
}
