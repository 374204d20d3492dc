//! The place of one record, which knows the record's type.

use crate::system::files;
use anyhow::Result;
use cere_console::log;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::{Error, Problem};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

/// What a file turns out to hold.
pub enum Stored<T> {
    Whole(T),
    Missing,
    Damaged(Error),
}

impl<T: Record> Stored<T> {
    /// A record of a newer release is an error, so that it is neither overwritten nor taken for damaged.
    pub fn read(path: &Path) -> Result<Self> {
        match T::load(path) {
            Ok(record) => Ok(Self::Whole(record)),
            Err(error) if error.is_missing_file() => Ok(Self::Missing),
            Err(error) if matches!(error.problem, Problem::Io(_) | Problem::Version { .. }) => Err(error.into()),
            Err(error) => Ok(Self::Damaged(error)),
        }
    }

    pub fn whole(&self) -> Option<&T> {
        if let Self::Whole(record) = self { Some(record) } else { None }
    }
}

pub struct Slot<T> {
    path: PathBuf,
    is_writable: bool,
    record: PhantomData<T>,
}

impl<T: Record> Slot<T> {
    pub(super) fn new(path: PathBuf, is_writable: bool) -> Self {
        Self { path, is_writable, record: PhantomData }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn inspect(&self) -> Result<Stored<T>> {
        Stored::read(&self.path)
    }

    /// A damaged record counts as missing, so its step runs again.
    pub fn load(&self) -> Result<Option<T>> {
        match self.inspect()? {
            Stored::Whole(record) => Ok(Some(record)),
            Stored::Missing => Ok(None),
            Stored::Damaged(error) => {
                log::warn("CERE", format_args!("{error}; that step will run again"));
                Ok(None)
            }
        }
    }

    /// In a store that is only inspected, this does nothing.
    pub fn save(&self, record: &T) -> Result<()> {
        if self.is_writable {
            record.save(&self.path)?;
        }
        Ok(())
    }

    /// Call it before the files that the record describes are replaced, so that no kill leaves it beside the new ones.
    pub fn remove(&self) -> Result<()> {
        files::remove_if_there(&self.path)
    }
}
