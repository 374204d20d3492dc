//! What a ledger says once its command has ended.

use crate::cost::Costs;
use crate::ledger::{Fact, Ledger};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{Error, Result};
use std::path::{Path, PathBuf};

/// What the processes of a command did. Paths are absolute, and without symbolic links unless a field says otherwise.
#[derive(Debug, Default)]
pub struct Footprint {
    /// The files whose earlier content it read. One that it made or emptied first is not among them.
    pub read: BTreeSet<PathBuf>,
    /// The files that it created, changed, renamed or removed.
    pub written: BTreeSet<PathBuf>,
    /// The written files that it only appended to, each with its earlier length.
    pub appended: BTreeMap<PathBuf, u64>,
    /// The files that it made or emptied before it read them.
    pub fresh: BTreeSet<PathBuf>,
    /// The written files that it had read or looked for. Its next run would differ unless they are put back.
    pub changed_inputs: BTreeSet<PathBuf>,
    /// The files and folders that undoing the run changes. There are none unless it changes an input.
    pub undone: BTreeSet<PathBuf>,
    /// The files that were saved, which may have new times even where their content is as it was.
    pub handled: BTreeSet<PathBuf>,
    /// The files that it read, and that something else changed afterwards.
    pub overtaken: BTreeSet<PathBuf>,
    /// The files that it looked for in vain.
    pub absent: BTreeSet<PathBuf>,
    /// The files that it asked about, and that were there.
    pub found: BTreeSet<PathBuf>,
    /// The folders that it listed, and did not make or remove.
    pub listed: BTreeSet<PathBuf>,
    /// Each program, with a path as it gave it to open a file for reading.
    pub opened_by: Vec<(PathBuf, PathBuf)>,
    /// Each program, with the path of an executable or a library that it loaded.
    pub loaded_by: Vec<(PathBuf, PathBuf)>,
    /// Each program, with a variable that it asked for by name, whether or not that was set.
    pub variables: Vec<(PathBuf, OsString)>,
    /// Each program that a signal ended, with that signal.
    pub killed: Vec<(PathBuf, i32)>,
    /// The signals that its processes sent to others.
    pub signals_sent: BTreeSet<i32>,
    /// The time that its processes spent on the ledger.
    pub costs: Costs,
}

impl Footprint {
    /// Leaves out the files that fail `test`.
    pub fn retain(&mut self, test: impl Fn(&Path) -> bool) {
        let Self { read, written, fresh, changed_inputs, undone, handled, overtaken, absent, found, listed, .. } = self;
        for files in [read, written, fresh, changed_inputs, undone, handled, overtaken, absent, found, listed] {
            files.retain(|file| test(file));
        }
        self.appended.retain(|file, _| test(file));
        for pairs in [&mut self.opened_by, &mut self.loaded_by] {
            pairs.retain(|(_, file)| test(file) && test(file.canonicalize().as_deref().unwrap_or(file)));
        }
    }
}

fn number(text: &Path) -> Option<i32> {
    text.to_str()?.parse().ok()
}

impl Ledger {
    /// Sums up the ledger. It fails if the command was kept from changing a file, because no copy could be saved.
    pub fn footprint(&self) -> Result<Footprint> {
        if let Some((reason, file)) = self.pairs(Fact::Unsaved)?.first() {
            let message = format!("cannot save a copy of {} before the run changes it", file.display());
            return Err(Error::other(format!("{message}: {}", reason.display())));
        }
        self.settle_undecided()?;
        let all = |fact| self.subjects(fact).map(BTreeSet::from_iter);
        let read = all(Fact::Read)?;
        let touched = all(Fact::Written)?;
        let written: BTreeSet<_> = touched.iter().filter(|file| !self.is_as_saved(file)).cloned().collect();
        Ok(Footprint {
            appended: self.only_appended(&written),
            changed_inputs: self.changed_inputs()?.into_iter().collect(),
            undone: self.to_undo()?,
            costs: self.costs()?,
            overtaken: read.difference(&touched).filter(|file| self.changed_since_read(file)).cloned().collect(),
            fresh: all(Fact::Fresh)?,
            absent: all(Fact::Absent)?,
            found: &all(Fact::Found)? - &touched,
            listed: &all(Fact::Listed)? - &all(Fact::Fresh)?,
            opened_by: self.pairs(Fact::OpenedBy)?,
            loaded_by: self.pairs(Fact::LoadedBy)?,
            variables: self.pairs(Fact::Variable)?.into_iter().map(|(program, name)| (program, name.into())).collect(),
            killed: self.killed()?,
            signals_sent: all(Fact::Sent)?.iter().filter_map(|signal| number(signal)).collect(),
            handled: &read & &touched,
            read,
            written,
        })
    }

    /// Returns those of `written` that the command only appended to, each with its earlier length.
    fn only_appended(&self, written: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, u64> {
        let mut appended = BTreeMap::new();
        for file in written {
            if let Some(length) = self.length_before_appending(file)
                && !self.has(Fact::Fresh, file)
                && !self.copy_of(file).exists()
            {
                appended.insert(file.clone(), length);
            }
        }
        appended
    }

    /// A process that replaces its program, as a shell does with its last command, counts as each of them.
    fn killed(&self) -> Result<Vec<(PathBuf, i32)>> {
        let started = self.pairs(Fact::Started)?;
        let shells = self.pairs(Fact::Ran)?;
        let mut killed = Vec::new();
        for (victim, signal) in self.pairs(Fact::Killed)? {
            let Some(signal) = number(&signal) else { continue };
            let with_that_text = shells.iter().filter(|(_, text)| *text == victim).map(|(process, _)| process);
            let processes: BTreeSet<_> = with_that_text.chain([&victim]).collect();
            let programs = started.iter().filter(|(process, _)| processes.contains(process));
            killed.extend(programs.map(|(_, program)| (program.clone(), signal)));
        }
        Ok(killed)
    }

    /// The link of the fact has the time of the first read. A file's time that lies in the future says nothing.
    fn changed_since_read(&self, file: &Path) -> bool {
        let modified = |path: &Path| path.symlink_metadata().and_then(|found| found.modified()).ok();
        let changed = modified(file);
        changed > modified(&self.entry(Fact::Read, file)) && changed <= Some(std::time::SystemTime::now())
    }
}
