//! The files in which a process, or one of its threads, reports to `cere`.
//!
//! A report has a tally, which is a fixed set of counters, and a journal that grows by one word at a time. Both are mapped files,
//! so they survive `_exit`, a crash and `closefrom`, and writing to them needs no system call.

use crate::folder::Folder;
use crate::identity::Identity;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::{Count, Header, MAX_WORDS};
use cere_machine::CoreTime;
use cere_process::PAGE;
use cere_process::arch::clock;
use cere_process::heap::SharedWords;
use cere_process::sys::{self, Errno, File, Result};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The journal's first window is one page, since threads may be many and brief. The windows then double, up to the largest.
const FIRST_WINDOW_WORDS: u64 = PAGE / 8;
const LARGEST_WINDOW_WORDS: u64 = 1 << 15;

/// We ask for the processor time at most this often. It is about a millisecond, of which asking takes a thousandth.
const PROCESSOR_TIME_INTERVAL: u64 = 3_000_000;

pub struct Report {
    pub folder: Folder,
    file_stem: String,
    tally: SharedWords,
    window: Option<Window>,
}

/// The part of the journal that is mapped.
struct Window {
    first: u64,
    words: SharedWords,
}

impl Window {
    fn end(&self) -> u64 {
        self.first + self.words.len() as u64
    }
}

impl Report {
    pub fn of_process(folder: &Folder, identity: Identity) -> Result<Self> {
        let stem = identity.file_stem();
        folder.save(&format!("{stem}.process"), &identity.key)?;
        let tally = folder.create(&format!("{stem}.tally"))?;
        let report = Self::open(folder, &tally, stem, 0)?;
        report.set(Header::ProcessorTimeBefore, report.get(Header::ProcessorTimeSoFar));
        report.set(Header::Id, sys::process_id());
        report.set(Header::Rank, identity.rank.map_or(0, |rank| u64::from(rank) + 1));
        Ok(report)
    }

    /// Also returns the lineage that the report is filed under, which differs from `lineage` if another thread had that one.
    pub fn of_thread(folder: &Folder, process: Identity, lineage: u64, regions: usize) -> Result<(u64, Self)> {
        let stem = |lineage: u64| format!("{}_{lineage:x}", process.file_stem());
        let (lineage, tally) = folder.claim_first_free(lineage, |lineage| stem(lineage) + ".thread")?;
        Ok((lineage, Self::open(folder, &tally, stem(lineage), regions)?))
    }

    fn open(folder: &Folder, tally: &File, file_stem: String, regions: usize) -> Result<Self> {
        let tally = SharedWords::map(tally, 0, Count::Invocations.word(regions) as u64)?;
        let report = Self { folder: folder.clone(), file_stem, tally, window: None };
        report.set(Header::Started, clock());
        report.note_time(clock());
        Ok(report)
    }

    /// Writes a record beside the report's own files.
    pub fn save(&self, extension: &str, record: &impl Record) -> Result<()> {
        self.folder.save(&format!("{}.{extension}", self.file_stem), record)
    }

    pub fn header(&self, which: Header) -> &AtomicU64 {
        &self.tally[which as usize]
    }

    fn get(&self, which: Header) -> u64 {
        self.header(which).load(Relaxed)
    }

    pub fn set(&self, which: Header, value: u64) {
        self.header(which).store(value, Relaxed);
    }

    pub fn count(&self, region: usize, which: Count) -> &AtomicU64 {
        &self.tally[which.word(region)]
    }

    /// Notes that the process was still alive at `now`.
    pub fn note_time(&self, now: u64) {
        self.set(Header::LastSeen, now);
        if now.wrapping_sub(self.get(Header::LookedAt)) > PROCESSOR_TIME_INTERVAL {
            self.set(Header::ProcessorTimeSoFar, sys::processor_time().as_nanos() as u64);
            self.set(Header::LookedAt, now);
        }
    }

    /// Notes which share of its time `thread` has waited for a core, if Linux keeps such figures.
    pub fn note_waiting(&self, thread: u64) {
        if let Some(share) = share_waiting(thread) {
            self.set(Header::Waiting, (1000.0 * share) as u64);
        }
    }

    pub fn note_exit(&self) {
        self.note_time(clock());
        self.set(Header::ProcessorTime, sys::processor_time().as_nanos() as u64);
    }

    /// Leaves cycles that were spent in this library out of the run's time.
    pub fn add_overhead(&self, cycles: u64) {
        self.set(Header::Overhead, self.overhead() + cycles);
    }

    /// Returns the cycles that have been left out so far.
    pub fn overhead(&self) -> u64 {
        self.get(Header::Overhead)
    }

    /// Tells `cere` not to believe this run.
    pub fn fail(&self, errno: Errno) {
        self.set(Header::Failure, errno.into_raw() as u64);
    }

    /// Appends a word to the journal.
    pub fn push(&mut self, word: u64) {
        let length = self.get(Header::JournalWords);
        let is_full = self.window.as_ref().is_none_or(|window| length == window.end());
        if is_full {
            // Nobody will believe a run that has failed, so its journal need not grow.
            if self.get(Header::Failure) != 0 {
                return;
            }
            self.window = self.map_window(length).inspect_err(|&errno| self.fail(errno)).ok();
        }
        if let Some(window) = &self.window {
            window.words[(length - window.first) as usize].store(word, Relaxed);
            self.set(Header::JournalWords, length + 1);
        }
    }

    fn map_window(&self, first: u64) -> Result<Window> {
        if first >= MAX_WORDS {
            return Err(Errno::EOVERFLOW);
        }
        let journal = self.folder.open(&format!("{}.journal", self.file_stem), libc::O_RDWR | libc::O_CREAT)?;
        let words = SharedWords::map(&journal, first, first.clamp(FIRST_WINDOW_WORDS, LARGEST_WINDOW_WORDS))?;
        Ok(Window { first, words })
    }
}

fn share_waiting(thread: u64) -> Option<f64> {
    let text = File::read_whole(format!("/proc/self/task/{thread}/schedstat").as_bytes()).ok()?;
    CoreTime::parse(str::from_utf8(&text).ok()?)?.share_waiting()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_report_drops_the_words_that_do_not_fit() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = Folder::at(temporary.path().as_os_str().as_encoded_bytes().into());
        let mut report = Report::of_process(&folder, Identity::claim(&folder).unwrap()).unwrap();
        report.push(0);
        report.fail(Errno::EAGAIN);
        for word in 0..2 * FIRST_WINDOW_WORDS {
            report.push(word);
        }
        assert_eq!(report.get(Header::JournalWords), FIRST_WINDOW_WORDS);
        assert_eq!(report.get(Header::Failure), libc::EAGAIN as u64);
    }
}
