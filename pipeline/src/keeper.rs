//! Puts a run's inputs back even if `cere` is killed during the run.
//!
//! Leaving that to the next `cere` command would be too late: the user may continue from the checkpoint first. So each watch
//! has a keeper, a process in a group of its own that waits for `cere` to end and then for the run's processes to go.
//! If the keeper is lost too, as in a power cut, the next command cannot tell our changes from the user's. It then
//! overwrites nothing, and lays the saved copies beside the files.

use crate::store::{Folder, Store};
use crate::system::{files, lock};
use anyhow::{Context, Result};
use cere_console::log;
use cere_footprint::Ledger;
use std::fs::{File, TryLockError};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};

/// The name under which this executable is a keeper.
const NAME: &str = "inputs-keeper";
/// This file in a ledger is locked for as long as its keeper lives.
const ALIVE: &str = "keeper";
/// This link in a ledger leads to the project that it belongs to.
const HOME: &str = "home";

/// Dropping it dismisses the process.
pub struct Keeper(Child);

impl Keeper {
    /// Also returns the new folder for the ledger.
    pub fn start(store: &Store) -> Result<(Self, PathBuf)> {
        let folder = store.private_folder_in(Folder::Watch)?;
        let start = || {
            std::os::unix::fs::symlink(store.home(), folder.path().join(HOME))?;
            let alive = File::create(folder.path().join(ALIVE))?;
            // Some network file systems have no locks. The next command then takes the keeper for lost, which is safe.
            let _ = alive.try_lock();
            let mut command = Command::new("/proc/self/exe");
            command.arg0(NAME).arg(store.home()).arg(folder.path());
            let child = command.stdin(Stdio::piped()).stdout(alive).process_group(0).spawn()?;
            std::io::Result::Ok((Self(child), folder.keep()))
        };
        start().with_context(|| format!("cannot write in {}", store.folder(Folder::Watch).display()))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Does a keeper's work, if this process was started as one.
pub fn run_by_name() -> Option<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().map(PathBuf::from).collect();
    let [name, project, ledger] = &arguments[..] else { return None };
    if name != Path::new(NAME) {
        return None;
    }
    // The pipe closes when `cere` ends, and the project's lock is free once the run's processes have ended too.
    let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    let _lock = lock::wait_for(&Store::read_only(project).lock_file());
    if ledger.exists()
        && let Err(error) = put_back(ledger)
    {
        log::error("Run", format_args!("{error:#}"));
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

/// Puts back the inputs of the ledger in `folder`, and removes the ledger. After an error the ledger stays, with its copies.
pub fn put_back(folder: &Path) -> Result<()> {
    Ledger::at(folder).put_back().context("the next cere command will try again")?;
    discard(folder)
}

/// Without its home a ledger means nothing, so a kill cannot leave half of one in force.
fn discard(folder: &Path) -> Result<()> {
    files::remove_if_there(&folder.join(HOME))?;
    // A process that outlives the run may still be adding to it. The next command removes what is left.
    let _ = std::fs::remove_dir_all(folder);
    Ok(())
}

/// Deals with the ledgers that an interrupted command left. The caller holds the store's lock.
pub fn recover(store: &Store) -> Result<()> {
    let home = store.home();
    for entry in files::entries(&store.folder(Folder::Watch)) {
        let folder = entry.path();
        let is_keeper_alive =
            File::open(folder.join(ALIVE)).is_ok_and(|alive| matches!(alive.try_lock(), Err(TryLockError::WouldBlock)));
        match folder.join(HOME).read_link() {
            Err(_) => discard(&folder)?,
            Ok(own) if own == home && is_keeper_alive => put_back(&folder)?,
            Ok(own) => lay_copies_beside(&folder, &own, home)?,
        }
    }
    Ok(())
}

/// The project has been moved or copied if `former_home` is not `home`. A copy never changes the original.
fn lay_copies_beside(folder: &Path, former_home: &Path, home: &Path) -> Result<()> {
    let ledger = Ledger::at(folder);
    for file in ledger.saved_inputs()? {
        let present = file.strip_prefix(former_home).map_or(file.clone(), |rest| home.join(rest));
        let mut place = present.with_added_extension("before-cere");
        while place.symlink_metadata().is_ok() {
            place.add_extension("again");
        }
        ledger.write_saved(&file, &place).with_context(|| format!("cannot write {}", place.display()))?;
        let present = present.display();
        let place = place.display();
        log::warn(
            "Run",
            format_args!("a run that was cut off may have changed {present}. What it held before is in {place}"),
        );
    }
    discard(folder)
}
