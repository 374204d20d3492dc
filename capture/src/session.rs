//! What `cere` has asked of this run. It is the same for all threads, and for a forked child.

use crate::folder::Folder;
use crate::identity::Identity;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{PLAN_FILE, RunPlan};
use cere_environment as environment;
use cere_process::sys::{Errno, File, Result};
use std::sync::OnceLock;

pub struct Session {
    pub plan: RunPlan,
    pub folder: Folder,
    /// The identity of the process that read the plan. Its forked children get later ones.
    pub first_identity: Identity,
    /// The variables as they were before `main`. A program may copy one, and then wipe the original.
    pub first_environment: Vec<u8>,
}

static SESSION: OnceLock<Option<Session>> = OnceLock::new();

impl Session {
    /// Returns `None` before the session has started, and in a process that is not watched.
    pub fn get() -> Option<&'static Self> {
        SESSION.get()?.as_ref()
    }

    /// Returns how many of each thread's cells are in use.
    pub fn region_count() -> usize {
        Self::get().map_or(0, |session| session.plan.regions.len())
    }

    /// The first call reads the plan, if this process was given one, and calls `begin` with it.
    pub fn get_or_start(begin: impl FnOnce(&Self) -> Result<()>) -> Option<&'static Self> {
        let start = || {
            let session = Self::read(Folder::of_run()?).inspect_err(|&errno| give_up(errno)).ok()?;
            begin(&session).inspect_err(|&errno| give_up(errno)).ok()?;
            Some(session)
        };
        SESSION.get_or_init(start).as_ref()
    }

    fn read(folder: Folder) -> Result<Self> {
        let plan = RunPlan::unseal(&folder.read(PLAN_FILE)?).map_err(|_| Errno::EINVAL)?;
        let first_environment = environment::own_block();
        let first_identity = Identity::claim(&folder)?;
        Ok(Self { plan, folder, first_identity, first_environment })
    }
}

/// Tells the user of an error in a process that has no report to note it in.
pub fn give_up(errno: Errno) {
    let _ = File::STDERR.write(format!("cere: cannot watch this process: {errno}\n").as_bytes());
}
