//! One command at a time changes a working folder.

use crate::guard::GRACE;
use anyhow::{Context, Result, ensure};
use std::fs::{File, TryLockError};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub const FILE: &str = "lock";

static HELD: OnceLock<(File, PathBuf)> = OnceLock::new();

/// Holds the folder until this process and its guards have ended. It waits only as long as a killed command's
/// children can take to go.
pub fn take(folder: &Path) -> Result<()> {
    let (state, started) = (folder.join(".cere"), Instant::now());
    let lock = std::fs::create_dir_all(&state).and_then(|()| File::create(state.join(FILE)));
    let lock = lock.with_context(|| format!("cannot write in {}", state.display()))?;
    // Some network file systems have no locks. That is no reason to stop.
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        ensure!(
            started.elapsed() < 2 * GRACE,
            "another cere command is at work in {}: wait for it to end",
            folder.display()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    let _ = HELD.set((lock, folder.to_owned()));
    Ok(())
}

/// Waits for as long as it takes, and holds the folder until the result is dropped.
pub fn wait_for(folder: &Path) -> Option<File> {
    let lock = File::options().write(true).open(folder.join(".cere").join(FILE)).ok();
    let lock = lock.filter(|lock| lock.lock().is_ok());
    if lock.is_none() {
        // Without locks, the guards' time for ending their commands must do.
        std::thread::sleep(2 * GRACE);
    }
    lock
}

/// This process's lock.
pub fn held() -> Option<RawFd> {
    HELD.get().map(|(lock, _)| lock.as_raw_fd())
}

/// The working folder that this process holds.
pub fn held_folder() -> Option<&'static Path> {
    HELD.get().map(|(_, folder)| folder.as_path())
}

pub fn is_taken(folder: &Path) -> bool {
    let lock = File::open(folder.join(".cere").join(FILE));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
