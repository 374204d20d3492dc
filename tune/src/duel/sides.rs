//! Lets two builds each have their own files under the same names.
//!
//! A build and a run may name their files in any way, by absolute paths too, so neither can be moved to another folder.
//! Instead, one side's files are in their places while the other side's wait in a folder of ours. Changing sides only
//! renames them, so a stopped program keeps the files that it has open.

use anyhow::{Context, Result};
use cere_footprint::starts_with;
use cere_pipeline::store::Store;
use cere_pipeline::system::shell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Baseline,
    Challenger,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Baseline, Self::Challenger];
}

/// A name that each side has its own file for, or none.
struct Place {
    path: PathBuf,
    /// Where each side's file waits while the other side is shown.
    waiting: [PathBuf; 2],
}

impl Place {
    /// The name always has a whole file of one side, so a kill loses nothing that both sides started with.
    fn change(&self, from: Side, to: Side) -> std::io::Result<()> {
        let is_taken = self.path.symlink_metadata().is_ok_and(|file| !file.is_dir());
        if is_taken {
            let aside = &self.waiting[from as usize];
            // Some file systems have no hard links.
            std::fs::hard_link(&self.path, aside).or_else(|_| std::fs::rename(&self.path, aside))?;
        }
        let next = &self.waiting[to as usize];
        if next.symlink_metadata().is_ok() {
            // The other side may have removed the folder, which was empty for it.
            std::fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            std::fs::rename(next, &self.path)
        } else if is_taken && self.path.symlink_metadata().is_ok() {
            std::fs::remove_file(&self.path)
        } else {
            Ok(())
        }
    }
}

/// Dropping it leaves the baseline's files in place.
pub struct TwoSided {
    places: Vec<Place>,
    shown: Side,
    /// A file cannot be renamed to another file system, so each device has a folder for the files that wait.
    folders: BTreeMap<u64, TempDir>,
}

impl TwoSided {
    /// The files that are there now become `owner`'s, and the other side gets a copy of each.
    pub fn copying<'a>(store: &Store, paths: impl IntoIterator<Item = &'a PathBuf>, owner: Side) -> Result<Self> {
        let scratch = store.scratch()?;
        let folders = [(scratch.path().metadata()?.dev(), scratch)].into();
        let mut files = Self { places: Vec::new(), shown: owner, folders };
        for path in paths {
            files.add(path).with_context(|| format!("cannot keep a copy of {}", path.display()))?;
        }
        Ok(files)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let parent = path.ancestors().skip(1).find(|folder| folder.is_dir()).context("it is in no folder")?;
        let device = parent.metadata()?.dev();
        let folder = match self.folders.entry(device) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(tempfile::Builder::new().prefix(".cere-").tempdir_in(parent)?),
        };
        let number = self.places.len();
        let waiting = Side::BOTH.map(|side| folder.path().join(format!("{number}.{side:?}")));
        if path.is_file() {
            let other = if self.shown == Side::Baseline { Side::Challenger } else { Side::Baseline };
            std::fs::copy(path, &waiting[other as usize])?;
        }
        self.places.push(Place { path: path.to_owned(), waiting });
        Ok(())
    }

    pub fn show(&mut self, side: Side) -> Result<()> {
        let _no_interruption = shell::hold_interruptions();
        let from = std::mem::replace(&mut self.shown, side);
        if from == side {
            return Ok(());
        }
        for (done, place) in self.places.iter().enumerate() {
            if let Err(error) = place.change(from, side) {
                // Files of both sides together would be a program that nobody built.
                for place in &self.places[..done] {
                    let _ = place.change(side, from);
                }
                self.shown = from;
                return Err(error).with_context(|| format!("cannot replace {}", place.path.display()));
            }
        }
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.places.iter().map(|place| place.path.as_path())
    }

    /// Gives both sides the files that are still as the baseline's copies are, or that have only grown as a log does.
    pub fn share_unreplaced(&mut self) {
        self.places.retain(|place| !starts_with(&place.path, &place.waiting[Side::Baseline as usize]).unwrap_or(false));
    }

    /// A command that puts the baseline's waiting files in place, for when we are interrupted.
    pub fn command_that_restores_baseline(&self) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"while [ $# -gt 0 ]; do [ ! -e "$1" ] || mv -f -- "$1" "$2"; shift 2; done"#, "sh"]);
        command.args(self.places.iter().flat_map(|place| [&place.waiting[Side::Baseline as usize], &place.path]));
        command
    }

    /// Makes `side`'s files the only ones.
    pub fn keep(&mut self, side: Side) -> Result<()> {
        self.show(side)?;
        self.places.clear();
        Ok(())
    }
}

impl Drop for TwoSided {
    fn drop(&mut self) {
        let _ = self.show(Side::Baseline);
    }
}
