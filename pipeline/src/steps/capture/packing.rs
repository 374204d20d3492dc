//! Turns what a capturing run has left into dumps in the store.

use super::dispute;
use super::names::Namer;
use crate::steps::objects::ObjectKeeper;
use crate::store::{DumpCompanion, Store, Stored};
use crate::system::files;
use anyhow::Result;
use cere_dumps_format::dump::{Captured, Dump, Failure, History};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::store::{Packer, Store as Blocks};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Writes the dumps of one run, which share their pages and their copies of the program.
pub struct DumpWriter<'a> {
    run_folder: &'a Path,
    blocks: &'a Blocks,
    packer: Packer<'a>,
    objects: ObjectKeeper,
    pub(in crate::steps) namer: Namer<'a>,
    /// Whether the run had the C library's portable routines.
    pub is_portable: bool,
    /// Whether each dump gets a table of the thread that first touched each page.
    pub has_first_touch: bool,
}

impl<'a> DumpWriter<'a> {
    /// `functions` has the symbols of those that hold the captured regions, as far as they are known.
    pub fn new(run_folder: &'a Path, blocks: &'a Blocks, functions: BTreeSet<String>) -> Self {
        Self {
            run_folder,
            blocks,
            packer: Packer::new(blocks),
            objects: ObjectKeeper::default(),
            namer: Namer::new(blocks, functions),
            is_portable: false,
            has_first_touch: false,
        }
    }

    /// Call it before each region's dumps.
    pub fn next_region(&mut self) {
        self.packer.next_region();
    }

    /// Saves the dump of the plan's `target` at `path`, or says why it has none. Returns `None` if the run did not get to it.
    pub fn write(&mut self, target: usize, path: &Path) -> Result<Option<Result<(), Failure>>> {
        match self.pack(target)? {
            Some(Ok(mut dump)) => {
                self.namer.name_invocation(&mut dump)?;
                self.save(&dump, path)?;
                Ok(Some(Ok(())))
            }
            Some(Err(failure)) => Ok(Some(Err(failure))),
            None => Ok(None),
        }
    }

    /// As [`Self::write`], but the dump itself is returned, without names, and only its pages are stored.
    pub fn pack(&mut self, target: usize) -> Result<Option<Result<Dump, Failure>>> {
        let file = |extension: &str| self.run_folder.join(format!("{target}.{extension}"));
        let failed = |failure| Ok(Some(Err(failure)));
        let (capture, dispute) = match Captured::load(&file("capture")) {
            Err(error) if error.is_missing_file() => return Ok(None),
            Err(error) => {
                return failed(Failure::Other(format!(
                    "its capture is unreadable; is the disk full? {}",
                    error.problem
                )));
            }
            Ok(Captured::Failed(failure)) => return failed(failure),
            Ok(Captured::Unconfirmed(_)) => {
                return failed(Failure::Other("the application's own call never returned".into()));
            }
            Ok(Captured::Confirmed(capture)) => (capture, None),
            Ok(Captured::Disputed(capture, dispute)) => (capture, Some(dispute)),
        };
        let history = History::load(&file("history")).unwrap_or_default();
        let packed = self.packer.pack(capture, history, [&file("pages"), &file("result")]);
        std::fs::remove_file(file("pages"))?;
        match (packed, dispute) {
            (Ok(dump), None) => Ok(Some(Ok(dump))),
            // Such a dump serves only to find the program's name for the place. Its blocks go with the other unused ones.
            (Ok(mut dump), Some(dispute)) => {
                self.namer.name_invocation(&mut dump)?;
                failed(Failure::NotRepeatable(dispute::place(self.blocks, &dump, &dispute)))
            }
            (Err(error), _) if error.problem.is_full_disk() => Err(error.into()),
            (Err(error), _) => failed(Failure::Other(format!("its dump could not be stored: {error}"))),
        }
    }

    /// Saves a dump with the files that go with it, and removes a former one's.
    fn save(&mut self, dump: &Dump, path: &Path) -> Result<()> {
        let first_touch = DumpCompanion::FirstTouch.beside(path);
        let portable_mark = DumpCompanion::PortableMark.beside(path);
        files::remove_if_there(&first_touch)?;
        self.objects.keep(dump, path)?;
        // The order is such that no kill leaves a portable dump without its mark.
        if self.is_portable {
            files::write_text(&portable_mark, "")?;
        }
        dump.save(path)?;
        if !self.is_portable {
            files::remove_if_there(&portable_mark)?;
        }
        if self.has_first_touch {
            files::write_text(&first_touch, &first_touch_table(dump))?;
        }
        Ok(())
    }
}

/// Whether the dump at `path` was made with the C library's portable routines.
pub fn is_portable(path: &Path) -> bool {
    DumpCompanion::PortableMark.beside(path).exists()
}

/// A line for each page that the invocation touches, with its address and the thread that touched it first in the run.
fn first_touch_table(dump: &Dump) -> String {
    let mut threads = BTreeMap::new();
    for &(span, thread) in dump.team.iter().flat_map(|team| &team.first_touch) {
        threads.extend(span.pages().map(|page| (page.start, thread)));
    }
    let pages = dump.snapshot.working_set.iter().flat_map(|span| span.pages());
    pages.map(|page| format!("{:012x} {}\n", page.start.0, threads.get(&page.start).unwrap_or(&0))).collect()
}

/// Blocks are looked for, and not read. A dump of a newer release is not damaged.
pub fn is_damaged(store: &Store, path: &Path) -> bool {
    match Stored::<Dump>::read(path) {
        Ok(Stored::Whole(dump)) => dump.blocks.iter().any(|&block| !store.blocks().path(block).exists()),
        Ok(Stored::Damaged(_)) => true,
        Ok(Stored::Missing) | Err(_) => false,
    }
}

/// Removes the blocks that only replaced dumps used. While any dump is unreadable, no block is known to be unused.
pub fn free_unused_blocks(store: &Store) {
    let blocks = store.blocks();
    let mut used = BTreeSet::new();
    let Ok(dumps) = store.all_dumps() else { return };
    for path in dumps {
        match Dump::load(&path) {
            Ok(dump) => used.extend(dump.blocks.iter().map(|&block| blocks.path(block))),
            Err(error) if error.is_missing_file() => {}
            Err(_) => return,
        }
    }
    for path in files::entries(&blocks.0).map(|entry| entry.path()) {
        if !used.contains(&path) {
            let _ = std::fs::remove_file(path);
        }
    }
}
