//! What the processes and threads of a run have left in its folder.

use crate::machine::TSC_HZ;
use crate::project::files_ending_in;
use anyhow::{Context, Result, bail};
use cere_dumps_format::Cycles;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::{Count, Header, MAX_WORDS, Unfinished};
use cere_dumps_format::plan::ProcessKey;
use nix::errno::Errno;
use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

/// The table and the journal of a process, or of a thread.
pub struct Tally {
    pub key: ProcessKey,
    path: PathBuf,
    words: Vec<u64>,
}

pub struct Process {
    pub own: Tally,
    /// Those that entered a region, by which started which.
    pub threads: Vec<Tally>,
}

fn read_words(path: &Path, count: u64) -> Result<Vec<u64>> {
    let read = || {
        let (mut file, mut words) =
            (BufReader::with_capacity(1 << 16, std::fs::File::open(path)?), Vec::with_capacity(count as usize));
        let mut word = [0; 8];
        (0..count)
            .try_for_each(|_| file.read_exact(&mut word).map(|()| words.push(u64::from_ne_bytes(word))))
            .map(|()| words)
    };
    read().with_context(|| format!("cannot read {}: is the disk full?", path.display()))
}

impl Tally {
    fn read(path: PathBuf, key: ProcessKey, regions: usize) -> Result<Self> {
        let tally = Self { key, words: read_words(&path, Count::Invocations.word(regions) as u64)?, path };
        match Errno::from_raw(tally.header(Header::Failure) as i32) {
            Errno::UnknownErrno => Ok(tally),
            Errno::EOVERFLOW => {
                bail!("a trace holds at most {MAX_WORDS} invocations: name an enclosing region, or use a smaller input")
            }
            errno => bail!("the application could not write its records: {}", errno.desc()),
        }
    }

    pub fn header(&self, which: Header) -> u64 {
        self.words[which as usize]
    }

    pub fn count(&self, region: usize, which: Count) -> u64 {
        self.words[which.word(region)]
    }

    /// For a thread: whether the OpenMP runtime started it.
    pub fn is_worker(&self) -> bool {
        self.header(Header::Workers) > 0
    }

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
    /// Those that hold code compiled by the wrappers, in order of starting.
    pub fn read_all(folder: &Path, regions: usize) -> Result<Vec<Self>> {
        // A signal may have ended a process between making its file and giving it a size.
        let listed = |extension| -> Result<Vec<_>> {
            let mut paths = files_ending_in(folder, extension)?;
            paths.retain(|path| path.metadata().is_ok_and(|file| file.len() > 0));
            Ok(paths)
        };
        let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut lineages = BTreeMap::<String, BTreeMap<u64, PathBuf>>::new();
        for path in listed("thread")? {
            let name = stem(&path);
            let (process, lineage) = name.split_once('_').context("a thread's file has no lineage")?;
            lineages.entry(process.into()).or_default().insert(u64::from_str_radix(lineage, 16)?, path);
        }
        let read = |path: PathBuf| {
            let (key, threads) = (ProcessKey::load(&path.with_extension("process"))?, lineages.remove(&stem(&path)));
            let thread = |(lineage, path)| Tally::read(path, key.of_thread(lineage), regions);
            let threads = threads.into_iter().flatten().map(thread).collect::<Result<_>>()?;
            Ok(Self { own: Tally::read(path, key, 0)?, threads })
        };
        let mut processes = listed("tally")?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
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

    /// False after `_exit`, `exec`, a crash or a signal.
    pub fn ran_exit_handlers(&self) -> bool {
        self.own.header(Header::ProcessorTime) != 0
    }

    /// The processor time that the sampler could have seen.
    pub fn watched_milliseconds(&self) -> f64 {
        let last = self.own.header(Header::ProcessorTime).max(self.own.header(Header::ProcessorTimeSoFar));
        last.saturating_sub(self.own.header(Header::ProcessorTimeBefore)) as f64 / 1e6
    }

    /// Up to when it was last seen. Since it last looked, it counts as computing.
    fn processor_time(&self) -> u64 {
        let in_cycles = |nanoseconds: u64| (nanoseconds as f64 * *TSC_HZ as f64 / 1e9) as u64;
        if self.ran_exit_handlers() {
            return in_cycles(self.own.header(Header::ProcessorTime));
        }
        let latest = self.threads.iter().chain([&self.own]).max_by_key(|tally| tally.header(Header::LookedAt));
        let header = |which| latest.map_or(0, |tally| tally.header(which));
        in_cycles(header(Header::ProcessorTimeSoFar)) + self.life().end.saturating_sub(header(Header::LookedAt))
    }

    fn life(&self) -> std::ops::Range<u64> {
        let last_seen = self.threads.iter().chain([&self.own]).map(|tally| tally.header(Header::LastSeen)).max();
        self.own.header(Header::Started)..last_seen.unwrap_or_default()
    }
}

/// The summed lifetimes of `processes`. One that lives beside another, as a parent or a stage of a pipeline, mostly waits
/// for it, and so counts with its processor time. So does one whose own threads compute side by side; an OpenMP team is
/// one line of time.
pub fn cycles(processes: &[&Process]) -> Cycles {
    let cycles = |one: &&Process| {
        let (own, computing) = (one.life(), one.processor_time());
        let overhead = one.threads.iter().map(|thread| thread.header(Header::Overhead)).max().unwrap_or(0);
        let lifetime = own.end.saturating_sub(own.start + overhead);
        let overlaps = |other: &&Process| {
            other.own.key != one.own.key && other.life().start < own.end && own.start < other.life().end
        };
        // The processor time includes loading the program, which the lifetime does not.
        if one.team_size() == 1 && computing > (own.end - own.start) / 10 * 11 + *TSC_HZ / 50 {
            computing
        } else if processes.iter().any(overlaps) {
            lifetime.min(computing)
        } else {
            lifetime
        }
    };
    Cycles(processes.iter().map(cycles).sum())
}

pub fn count(processes: &[&Process], region: usize, which: Count) -> u64 {
    processes.iter().flat_map(|process| &process.threads).map(|thread| thread.count(region, which)).sum()
}

const NEVER_RETURNED: &str = "an invocation never returned: an exception, `longjmp`, `fork` or `exit` left it";

/// Why the probes' figures for a region cannot be trusted.
pub fn objection(processes: &[&Process], region: usize) -> Option<String> {
    let any = |test: &dyn Fn(&Tally) -> bool| processes.iter().flat_map(|process| &process.threads).any(test);
    let reason = if any(&|thread| thread.count(region, Count::Unfinished) == Unfinished::Left as u64) {
        NEVER_RETURNED
    } else if any(&|thread| thread.count(region, Count::Unwatched) > 0) {
        "a signal handler enters it, so its invocations cannot be counted"
    } else if any(&|thread| thread.is_worker() && thread.count(region, Count::WithTeam) > 0) {
        "it shares work with the other threads of its team, or waits for them: take the parallel region around it"
    } else {
        return None;
    };
    Some(reason.into())
}
