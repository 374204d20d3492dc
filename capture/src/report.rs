//! The files of a process, or of one of its threads, in the run's folder. They are mapped, so they survive `_exit`, a
//! crash and `closefrom`.

use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::{Count, Header, MAX_WORDS};
use cere_dumps_format::machine::CoreTime;
use cere_dumps_format::plan::{ProcessKey, mpi_rank};
use cere_dumps_format::region::digest;
use cere_process::arch::clock;
use cere_process::heap::SharedWords;
use cere_process::sys::{self, Errno, File, Result};
use cere_process::{Addr, PAGE, maps};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most words of the journal that are mapped at a time. It starts with a page, since threads may be many and brief.
const WINDOW: u64 = 1 << 15;

/// About a millisecond, of which asking for the processor time takes a thousandth.
const LOOK_CYCLES: u64 = 3_000_000;

/// An absolute path.
#[derive(Clone)]
pub struct Folder(pub Vec<u8>);

impl Folder {
    pub fn path(&self, name: &str) -> Vec<u8> {
        [&self.0[..], b"/", name.as_bytes()].concat()
    }

    pub fn save(&self, name: &str, record: &impl Record) -> Result<()> {
        File::create(&self.path(name))?.write(&record.seal())
    }

    /// Reads a record, and leaves its file empty.
    pub fn take<T: Record>(&self, name: &str) -> Option<T> {
        let sealed = File::read_whole(&self.path(name)).ok()?;
        File::create(&self.path(name)).ok().and_then(|_| T::unseal(&sealed).ok())
    }

    pub fn has(&self, name: &str) -> bool {
        File::open(&self.path(name), libc::O_RDONLY).is_ok()
    }

    /// Makes an empty file, unless another thread or process has.
    pub fn is_first_to(&self, name: &str) -> bool {
        self.create_new(name).is_ok()
    }

    fn create_new(&self, name: &str) -> Result<File> {
        File::open(&self.path(name), libc::O_RDWR | libc::O_CREAT | libc::O_EXCL)
    }

    /// The first number from `start` on whose file does not exist, and that file.
    fn claim(&self, mut start: u64, name: impl Fn(u64) -> String) -> Result<(u64, File)> {
        loop {
            match self.create_new(&name(start)) {
                Err(Errno::EEXIST) => start = start.wrapping_add(1),
                claimed => return claimed.map(|file| (start, file)),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Identity {
    pub key: ProcessKey,
    pub rank: Option<u32>,
}

impl Identity {
    pub fn claim(folder: &Folder) -> Result<Self> {
        // SAFETY: asks the C library for a number that the kernel gave it.
        let headers = Addr(unsafe { libc::getauxval(libc::AT_PHDR) });
        let program = maps::read()?.into_iter().find(|area| area.span.contains(headers)).map(|area| area.name);
        let (mut program, rank) = (program.unwrap_or_default(), mpi_rank());
        // Ranks start in any order.
        program.extend(rank.filter(|&rank| rank > 0).iter().flat_map(|rank| rank.to_ne_bytes()));
        let command = [&program[..], b"\0", &File::read_whole(b"/proc/self/cmdline")?].concat();
        Self { key: ProcessKey { program: (digest(&program), 0), command: (digest(&command), 0) }, rank }
            .successor(folder)
    }

    /// That of the next process with the same program and command, such as a forked child.
    pub fn successor(self, folder: &Folder) -> Result<Self> {
        let next = |(hash, known): (u64, u32)| {
            folder
                .claim(known.into(), |earlier| format!("{hash:x}-{earlier}.claim"))
                .map(|claimed| (hash, claimed.0 as u32))
        };
        Ok(Self { key: ProcessKey { program: next(self.key.program)?, command: next(self.key.command)? }, ..self })
    }

    fn name(self) -> String {
        format!("{:x}-{}", self.key.program.0, self.key.program.1)
    }
}

pub struct Report {
    pub folder: Folder,
    name: String,
    tally: SharedWords,
    /// With the position of its first word.
    window: Option<(u64, SharedWords)>,
}

impl Report {
    pub fn of_process(folder: &Folder, identity: Identity) -> Result<Self> {
        let name = identity.name();
        folder.save(&format!("{name}.process"), &identity.key)?;
        let report = Self::open(folder, &File::create(&folder.path(&format!("{name}.tally")))?, name, 0)?;
        report
            .header(Header::ProcessorTimeBefore)
            .store(report.header(Header::ProcessorTimeSoFar).load(Relaxed), Relaxed);
        report.header(Header::Id).store(sys::process_id(), Relaxed);
        report.header(Header::Rank).store(identity.rank.map_or(0, |rank| u64::from(rank) + 1), Relaxed);
        Ok(report)
    }

    /// Also returns the lineage, which is another if a thread had that one already.
    pub fn of_thread(folder: &Folder, process: Identity, lineage: u64, regions: usize) -> Result<(u64, Self)> {
        let name = |lineage: u64| format!("{}_{lineage:x}", process.name());
        let (lineage, file) = folder.claim(lineage, |lineage| name(lineage) + ".thread")?;
        Ok((lineage, Self::open(folder, &file, name(lineage), regions)?))
    }

    fn open(folder: &Folder, file: &File, name: String, regions: usize) -> Result<Self> {
        let tally = SharedWords::map(file, 0, Count::Invocations.word(regions) as u64)?;
        let report = Self { folder: folder.clone(), name, tally, window: None };
        report.header(Header::Started).store(clock(), Relaxed);
        report.note_time(clock());
        Ok(report)
    }

    pub fn save(&self, extension: &str, record: &impl Record) -> Result<()> {
        self.folder.save(&format!("{}.{extension}", self.name), record)
    }

    pub fn header(&self, which: Header) -> &AtomicU64 {
        &self.tally[which as usize]
    }

    pub fn count(&self, region: usize, which: Count) -> &AtomicU64 {
        &self.tally[which.word(region)]
    }

    pub fn note_time(&self, now: u64) {
        self.header(Header::LastSeen).store(now, Relaxed);
        if now.wrapping_sub(self.header(Header::LookedAt).load(Relaxed)) > LOOK_CYCLES {
            self.header(Header::ProcessorTimeSoFar).store(sys::processor_time().as_nanos() as u64, Relaxed);
            self.header(Header::LookedAt).store(now, Relaxed);
        }
    }

    /// Does nothing where Linux keeps no such figures.
    pub fn note_waiting(&self, thread: u64) -> Option<()> {
        let text = File::read_whole(format!("/proc/self/task/{thread}/schedstat").as_bytes()).ok()?;
        let time = CoreTime::parse(str::from_utf8(&text).ok()?)?;
        self.header(Header::Waiting).store((1000.0 * time.share_waiting()?) as u64, Relaxed);
        Some(())
    }

    pub fn note_exit(&self) {
        self.note_time(clock());
        self.header(Header::ProcessorTime).store(sys::processor_time().as_nanos() as u64, Relaxed);
    }

    /// Cycles spent so far in growing the journal.
    pub fn overhead(&self) -> u64 {
        self.header(Header::Overhead).load(Relaxed)
    }

    /// Tells `cere` not to believe this run.
    pub fn fail(&self, errno: Errno) {
        self.header(Header::Failure).store(errno.into_raw() as u64, Relaxed);
    }

    pub fn push(&mut self, word: u64) {
        let length = self.header(Header::JournalWords).load(Relaxed);
        let is_full = self.window.as_ref().is_none_or(|(first, window)| length == first + window.len() as u64);
        if is_full && self.header(Header::Failure).load(Relaxed) == 0 {
            let started = clock();
            self.window = self.map_window(length).map_err(|errno| self.fail(errno)).ok().map(|window| (length, window));
            self.header(Header::Overhead).fetch_add(clock() - started, Relaxed);
        }
        if let Some((first, window)) = &self.window {
            window[(length - first) as usize].store(word, Relaxed);
            self.header(Header::JournalWords).store(length + 1, Relaxed);
        }
    }

    fn map_window(&self, first: u64) -> Result<SharedWords> {
        if first >= MAX_WORDS {
            return Err(Errno::EOVERFLOW);
        }
        let path = self.folder.path(&format!("{}.journal", self.name));
        SharedWords::map(&File::open(&path, libc::O_RDWR | libc::O_CREAT)?, first, first.clamp(PAGE / 8, WINDOW))
    }
}
