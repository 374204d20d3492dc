//! Names a process in a way that stays the same from run to run, which the kernel's id does not.
//!
//! The name consists of a hash of the program, a hash of the whole command, and for each the number of earlier processes that
//! had the same hash. Processes take their numbers by creating files in the run's folder.

use crate::folder::Folder;
use cere_dumps_format::plan::{ProcessKey, mpi_rank};
use cere_dumps_format::region::digest;
use cere_process::sys::{File, Result};
use cere_process::{Addr, maps};

#[derive(Clone, Copy)]
pub struct Identity {
    pub key: ProcessKey,
    pub rank: Option<u32>,
}

impl Identity {
    /// Takes the next free name for the calling process.
    pub fn claim(folder: &Folder) -> Result<Self> {
        let mut program = program_path()?;
        let rank = mpi_rank();
        // Ranks start in any order, so each counts as a program of its own.
        if let Some(rank @ 1..) = rank {
            program.extend(rank.to_ne_bytes());
        }
        let command = [&program[..], b"\0", &File::read_whole(b"/proc/self/cmdline")?].concat();
        let key = ProcessKey { program: (digest(&program), 0), command: (digest(&command), 0) };
        Self { key, rank }.claim_next(folder)
    }

    /// Takes the next free name for the same program and command, as a forked child needs it.
    pub fn claim_next(self, folder: &Folder) -> Result<Self> {
        let next = |(hash, count): (u64, u32)| -> Result<(u64, u32)> {
            let (count, _) = folder.claim_first_free(count.into(), |count| format!("{hash:x}-{count}.claim"))?;
            Ok((hash, count as u32))
        };
        let key = ProcessKey { program: next(self.key.program)?, command: next(self.key.command)? };
        Ok(Self { key, ..self })
    }

    /// Returns the start of the names of this process's files.
    pub fn file_stem(self) -> String {
        let (hash, count) = self.key.program;
        format!("{hash:x}-{count}")
    }
}

/// Returns the path of the file that holds the program's headers.
fn program_path() -> Result<Vec<u8>> {
    // SAFETY: this asks the C library for a number that the kernel gave it.
    let headers = Addr(unsafe { libc::getauxval(libc::AT_PHDR) });
    let area = maps::read()?.into_iter().find(|area| area.span.contains(headers));
    Ok(area.map(|area| area.name).unwrap_or_default())
}
