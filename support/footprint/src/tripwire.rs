//! Tells whether anyone reads a file, without seeing the reads.
//!
//! Fortran opens inputs and outputs alike for both reading and writing, so the way in which a file was opened does not say
//! which it is. The kernel knows: it moves a file's access time at the first read or mapping, even if the file is empty.

use std::fs::{File, FileTimes, Metadata};
use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

/// A tripwire is an access time of zero.
pub struct Tripwire;

impl Tripwire {
    /// Sets the tripwire. Returns false where reading does not move the access time, as on a disk mounted with `noatime`.
    pub fn set(file: &File) -> bool {
        let reset = || file.set_times(FileTimes::new().set_accessed(UNIX_EPOCH)).is_ok();
        let trial_read_trips_it =
            || file.read_at(&mut [0], 0).is_ok() && file.metadata().is_ok_and(|now| Self::is_tripped(&now));
        let works = reset() && trial_read_trips_it() && reset();
        if !works {
            Self::remove(file);
        }
        works
    }

    /// Clusters purge the files that nobody has read for long, so the time must not stay at zero.
    pub(crate) fn remove(file: &File) {
        let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
    }

    pub fn is_tripped(file: &Metadata) -> bool {
        file.accessed().ok() != Some(UNIX_EPOCH)
    }
}
