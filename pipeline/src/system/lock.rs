//! Lets one command at a time change a project's results.

use super::guard::GRACE;
use anyhow::{Context, Result, ensure};
use std::fs::{File, TryLockError};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

static HELD: OnceLock<File> = OnceLock::new();

/// Holds the lock in the file at `path` until this process and its guards have ended. It waits only as long as a killed
/// command's children can take to go. The error for a taken lock names `project`.
pub(crate) fn take(path: &Path, project: &Path) -> Result<()> {
    let started = Instant::now();
    let folder = path.parent().unwrap_or(path);
    let lock = std::fs::create_dir_all(folder).and_then(|()| File::create(path));
    let lock = lock.with_context(|| format!("cannot write in {}", folder.display()))?;
    // Some network file systems have no locks. That is no reason to stop.
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        ensure!(
            started.elapsed() < 2 * GRACE,
            "another cere command is at work in {}: wait for it to end",
            project.display()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    let _ = HELD.set(lock);
    Ok(())
}

/// Waits for as long as it takes, and holds the lock until the result is dropped.
pub(crate) fn wait_for(path: &Path) -> Option<File> {
    let lock = File::options().write(true).open(path).ok().filter(|lock| lock.lock().is_ok());
    if lock.is_none() {
        // Without locks, the guards' time for ending their commands must do.
        std::thread::sleep(2 * GRACE);
    }
    lock
}

/// The descriptor of the lock that this process holds.
pub(super) fn held() -> Option<RawFd> {
    HELD.get().map(File::as_raw_fd)
}

pub(crate) fn is_taken(path: &Path) -> bool {
    File::open(path).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
