//! Reads what the processes and threads of a run have left in its folder.
//!
//! The preloaded library keeps a *tally* for each process and each thread: a table of numbers in a mapped file, so that it
//! outlives a crash. Beside it is a *journal*, to which the thread appends its samples or the times of its invocations.

use crate::records::Refusal;
use crate::system::files;
use crate::system::machine::TSC_HZ;
use anyhow::{Context, Result, bail};
use cere_dumps_format::Cycles;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::{Count, Header, MAX_WORDS, Unfinished};
use cere_dumps_format::plan::ProcessKey;
use nix::errno::Errno;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The table and the journal of a process, or of a thread.
pub struct Tally {
    /// Other runs know the process or the thread by this.
    pub key: ProcessKey,
    path: PathBuf,
    words: Vec<u64>,
}

pub struct Process {
    pub own: Tally,
    /// The threads that entered a region, ordered by which started which.
    pub threads: Vec<Tally>,
}

fn read_words(path: &Path, count: u64) -> Result<Vec<u64>> {
    let read = || -> std::io::Result<_> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        let mut words = Vec::with_capacity(count as usize);
        let mut word = [0; 8];
        for _ in 0..count {
            file.read_exact(&mut word)?;
            words.push(u64::from_ne_bytes(word));
        }
        Ok(words)
    };
    read().with_context(|| format!("cannot read {}: is the disk full?", path.display()))
}

/// A signal may have ended a process between making its file and giving it a size, so empty files are left out.
fn tally_files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = files::files_ending_in(folder, extension)?;
    paths.retain(|path| path.metadata().is_ok_and(|file| file.len() > 0));
    Ok(paths)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl Tally {
    fn read(path: PathBuf, key: ProcessKey, regions: usize) -> Result<Self> {
        let words = read_words(&path, Count::Invocations.word(regions) as u64)?;
        let tally = Self { key, path, words };
        match Errno::from_raw(tally.header(Header::Failure) as i32) {
            Errno::UnknownErrno => Ok(tally),
            Errno::EOVERFLOW => {
                bail!("a trace holds at most {MAX_WORDS} invocations: name an enclosing region, or use a smaller input")
            }
            Errno::ENOEXEC => {
                bail!("the probes could not be put into the application: the system may forbid changing code in memory")
            }
            errno => bail!("the application could not write its records: {}", errno.desc()),
        }
    }

    pub fn header(&self, which: Header) -> u64 {
        self.words[which as usize]
    }

    /// `region` is a position in the run's plan.
    pub fn count(&self, region: usize, which: Count) -> u64 {
        self.words[which.word(region)]
    }

    /// Whether the OpenMP runtime started this thread.
    pub fn is_worker(&self) -> bool {
        self.header(Header::Workers) > 0
    }

    /// Another file of this process or thread.
    pub fn file(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    pub fn journal(&self) -> Result<Vec<u64>> {
        match self.header(Header::JournalWords) {
            0 => Ok(Vec::new()),
            words => read_words(&self.file("journal"), words),
        }
    }
}

impl Process {
    /// The processes that hold code which the wrappers compiled, in the order of their starting. The plan had `regions`.
    pub fn read_all(folder: &Path, regions: usize) -> Result<Vec<Self>> {
        // A thread's file is named after its process and its lineage, which says which threads started it.
        let mut thread_files = BTreeMap::<String, BTreeMap<u64, PathBuf>>::new();
        for path in tally_files(folder, "thread")? {
            let name = stem(&path);
            let (process, lineage) = name.split_once('_').context("a thread's file has no lineage")?;
            thread_files.entry(process.into()).or_default().insert(u64::from_str_radix(lineage, 16)?, path);
        }
        let mut processes = Vec::new();
        for path in tally_files(folder, "tally")? {
            let key = ProcessKey::load(&path.with_extension("process"))?;
            let mut threads = Vec::new();
            for (lineage, file) in thread_files.remove(&stem(&path)).unwrap_or_default() {
                threads.push(Tally::read(file, key.of_thread(lineage), regions)?);
            }
            processes.push(Self { own: Tally::read(path, key, 0)?, threads });
        }
        processes.sort_by_key(|process| process.own.header(Header::Started));
        Ok(processes)
    }

    pub fn rank(&self) -> Option<u32> {
        self.own.header(Header::Rank).checked_sub(1).map(|rank| rank as u32)
    }

    /// The threads of its largest OpenMP team.
    pub fn team_size(&self) -> u64 {
        self.own.header(Header::Workers) + 1
    }

    /// It is false after `_exit`, `exec`, a crash or a signal.
    pub fn ran_exit_handlers(&self) -> bool {
        self.own.header(Header::ProcessorTime) != 0
    }

    /// The processor time that the sampler could have seen.
    pub fn watched_milliseconds(&self) -> f64 {
        let last = self.own.header(Header::ProcessorTime).max(self.own.header(Header::ProcessorTimeSoFar));
        last.saturating_sub(self.own.header(Header::ProcessorTimeBefore)) as f64 / 1e6
    }

    /// All the processor time that it is known to have used, also before it was watched.
    pub fn processor_milliseconds(&self) -> f64 {
        1e3 * self.processor_time() as f64 / *TSC_HZ as f64
    }

    fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.threads.iter().chain([&self.own])
    }

    /// The cycles that it computed until it was last seen. The time since it last looked at its clock counts in full.
    fn processor_time(&self) -> u64 {
        let in_cycles = |nanoseconds: u64| (nanoseconds as f64 * *TSC_HZ as f64 / 1e9) as u64;
        if self.ran_exit_handlers() {
            return in_cycles(self.own.header(Header::ProcessorTime));
        }
        let latest = self.tallies().max_by_key(|tally| tally.header(Header::LookedAt)).unwrap_or(&self.own);
        let since_looking = self.life().end.saturating_sub(latest.header(Header::LookedAt));
        in_cycles(latest.header(Header::ProcessorTimeSoFar)) + since_looking
    }

    /// When it started and when it was last seen, by the time-stamp counter.
    fn life(&self) -> Range<u64> {
        let last_seen = self.tallies().map(|tally| tally.header(Header::LastSeen)).max();
        self.own.header(Header::Started)..last_seen.unwrap_or_default()
    }

    /// Its part in the time of a run, which is its lifetime as a rule. An OpenMP team is one line of time.
    fn cycles_among(&self, all: &[&Self]) -> u64 {
        let life = self.life();
        let computing = self.processor_time();
        // The processor time includes loading the program, which the lifetime does not.
        let most_for_one_thread = life.end.saturating_sub(life.start) / 10 * 11 + *TSC_HZ / 50;
        let has_threads_side_by_side = self.team_size() == 1 && computing > most_for_one_thread;
        if has_threads_side_by_side {
            return computing;
        }

        let overhead = self.threads.iter().map(|thread| thread.header(Header::Overhead)).max().unwrap_or(0);
        let lifetime = life.end.saturating_sub(life.start + overhead);
        let overlaps = |other: &&Self| {
            other.own.key != self.own.key && other.life().start < life.end && life.start < other.life().end
        };
        // A process that lives beside another, as a parent or a stage of a pipeline, mostly waits for it.
        if all.iter().any(overlaps) { lifetime.min(computing) } else { lifetime }
    }
}

/// The time that `processes` take together.
pub fn cycles(processes: &[&Process]) -> Cycles {
    Cycles(processes.iter().map(|process| process.cycles_among(processes)).sum())
}

/// One of a region's counts, over all threads. `region` is a position in the run's plan.
pub fn count(processes: &[&Process], region: usize, which: Count) -> u64 {
    processes.iter().flat_map(|process| &process.threads).map(|thread| thread.count(region, which)).sum()
}

/// Why the probes' figures for a region cannot be trusted.
pub fn objection(processes: &[&Process], region: usize) -> Option<Refusal> {
    let threads = || processes.iter().flat_map(|process| &process.threads);
    if threads().any(|thread| thread.count(region, Count::Unfinished) == Unfinished::Left as u64) {
        Some(Refusal::LeftEarly)
    } else if threads().any(|thread| thread.count(region, Count::Unwatched) > 0) {
        Some(Refusal::EnteredBySignalHandler)
    } else if threads().any(|thread| thread.is_worker() && thread.count(region, Count::WithTeam) > 0) {
        Some(Refusal::SharesWorkWithTeam)
    } else {
        None
    }
}
