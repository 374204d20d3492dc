//! The folder through which a run and `cere` exchange files.

use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::RUN_FOLDER;
use cere_process::sys::{Errno, File, Result};
use std::os::unix::ffi::OsStringExt;

#[derive(Clone)]
pub struct Folder {
    absolute_path: Vec<u8>,
}

impl Folder {
    pub fn at(absolute_path: Vec<u8>) -> Self {
        Self { absolute_path }
    }

    /// Returns `None` in a process that `cere` has not started.
    pub fn of_run() -> Option<Self> {
        Some(Self::at(std::env::var_os(RUN_FOLDER)?.into_vec()))
    }

    pub fn path(&self, name: &str) -> Vec<u8> {
        [&self.absolute_path[..], b"/", name.as_bytes()].concat()
    }

    pub fn open(&self, name: &str, flags: i32) -> Result<File> {
        File::open(&self.path(name), flags)
    }

    pub fn create(&self, name: &str) -> Result<File> {
        File::create(&self.path(name))
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        File::read_whole(&self.path(name))
    }

    pub fn save(&self, name: &str, record: &impl Record) -> Result<()> {
        self.create(name)?.write(&record.seal())
    }

    /// Reads a record, and leaves its file empty.
    pub fn take<T: Record>(&self, name: &str) -> Option<T> {
        let sealed = self.read(name).ok()?;
        self.create(name).ok()?;
        T::unseal(&sealed).ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.open(name, libc::O_RDONLY).is_ok()
    }

    /// Makes an empty file. Returns false if it cannot, as when another thread or process has been first.
    pub fn claim(&self, name: &str) -> bool {
        self.create_new(name).is_ok()
    }

    /// Makes the file of the first number from `number` on that has none yet, and returns both.
    pub fn claim_first_free(&self, mut number: u64, name_of: impl Fn(u64) -> String) -> Result<(u64, File)> {
        loop {
            match self.create_new(&name_of(number)) {
                Err(Errno::EEXIST) => number = number.wrapping_add(1),
                created => return Ok((number, created?)),
            }
        }
    }

    fn create_new(&self, name: &str) -> Result<File> {
        self.open(name, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL)
    }
}
