//! This process's files in the run's folder. They are mapped, so they survive `_exit`, a crash and `closefrom`.

use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::{Count, Header, MAX_WORDS};
use cere_dumps_format::plan::ProcessKey;
use cere_dumps_format::region::digest;
use cere_process::arch::clock;
use cere_process::heap::SharedWords;
use cere_process::sys::{self, Errno, File, Result};
use cere_process::{Addr, maps};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many words of the journal are mapped at a time.
const WINDOW: u64 = 1 << 15;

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

    /// How many processes have claimed `hash` before this one.
    fn claim(&self, hash: u64) -> Result<(u64, u32)> {
        let mut earlier = 0;
        loop {
            match File::open(&self.path(&format!("{hash:x}-{earlier}.claim")), libc::O_CREAT | libc::O_EXCL) {
                Err(Errno::EEXIST) => earlier += 1,
                claimed => return claimed.map(|_| (hash, earlier)),
            }
        }
    }
}

pub struct Report {
    pub folder: Folder,
    pub process: ProcessKey,
    name: String,
    regions: usize,
    tally: SharedWords,
    window: Option<SharedWords>,
}

impl Report {
    pub fn start(folder: Folder, regions: usize) -> Result<Self> {
        // SAFETY: asks the C library for a number that the kernel gave it.
        let headers = Addr(unsafe { libc::getauxval(libc::AT_PHDR) });
        let program = maps::read()?.into_iter().find(|area| area.span.contains(headers)).map(|area| area.name);
        let program = program.unwrap_or_default();
        let command = [&program[..], b"\0", &File::read_whole(b"/proc/self/cmdline")?].concat();
        Self::open(folder, regions, digest(&program), digest(&command))
    }

    /// The report of a forked child.
    pub fn successor(&self) -> Result<Self> {
        Self::open(self.folder.clone(), self.regions, self.process.program.0, self.process.command.0)
    }

    fn open(folder: Folder, regions: usize, program: u64, command: u64) -> Result<Self> {
        let process = ProcessKey { program: folder.claim(program)?, command: folder.claim(command)? };
        let name = format!("{program:x}-{}", process.program.1);
        let file = File::create(&folder.path(&format!("{name}.tally")))?;
        let tally = SharedWords::map(&file, 0, Count::Invocations.word(regions) as u64)?;
        let report = Self { folder, process, name, regions, tally, window: None };
        report.save("process", &process)?;
        report.header(Header::Started).store(clock(), Relaxed);
        report.note_time(clock());
        Ok(report)
    }

    pub fn save(&self, extension: &str, record: &impl Record) -> Result<()> {
        self.folder.save(&format!("{}.{extension}", self.name), record)
    }

    fn header(&self, which: Header) -> &AtomicU64 {
        &self.tally[which as usize]
    }

    pub fn count(&self, region: usize, which: Count) -> &AtomicU64 {
        &self.tally[which.word(region)]
    }

    pub fn note_time(&self, now: u64) {
        self.header(Header::LastSeen).store(now, Relaxed);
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
        if length.is_multiple_of(WINDOW) && self.header(Header::Failure).load(Relaxed) == 0 {
            let started = clock();
            self.window = self.map_window(length).map_err(|errno| self.fail(errno)).ok();
            self.header(Header::Overhead).fetch_add(clock() - started, Relaxed);
        }
        if let Some(window) = &self.window {
            window[(length % WINDOW) as usize].store(word, Relaxed);
            self.header(Header::JournalWords).store(length + 1, Relaxed);
        }
    }

    fn map_window(&self, first: u64) -> Result<SharedWords> {
        if first >= MAX_WORDS {
            return Err(Errno::EOVERFLOW);
        }
        let path = self.folder.path(&format!("{}.journal", self.name));
        SharedWords::map(&File::open(&path, libc::O_RDWR | libc::O_CREAT)?, first, WINDOW)
    }
}
