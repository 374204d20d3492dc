//! What each process of a run leaves in the run's folder, as it goes, so that no way of ending loses it.
//!
//! `NAME.process` says who it is. `NAME.tally` is a fixed table of words, and `NAME.journal` a growing list of them, which
//! holds stacks. `NAME.objects` lists the files that their addresses are in. Each thread that enters a region has the
//! table `NAME_LINEAGE.thread`, and its own journal with a [`Timing`] for each invocation.

use crate::Cycles;
use crate::plan::{MAX_REGIONS, ProcessKey};
use cere_process::{Addr, Span};
use serde::{Deserialize, Serialize};

crate::record!(ProcessKey, b"CEREPROC", "process record");

/// The most words in one journal: 2 GiB.
pub const MAX_WORDS: u64 = 1 << 28;

/// The first words of a tally.
#[derive(Clone, Copy)]
pub enum Header {
    Started,
    /// The clock when the process last reported.
    LastSeen,
    JournalWords,
    /// An `errno`, when the library had to give up.
    Failure,
    /// Cycles spent in the library's own input and output.
    Overhead,
    /// In nanoseconds; zero until the exit handlers have run. Until then, counts lag behind in every run but a trace.
    ProcessorTime,
    /// The process's id.
    Id,
    /// Its MPI rank plus one, or zero.
    Rank,
    /// For a process, the most threads that its OpenMP runtime had. For a thread, one if it is one of them.
    Workers,
    /// The process's nanoseconds when it last looked, and the clock then: for one that runs no exit handlers.
    ProcessorTimeSoFar,
    LookedAt,
    /// For a thread of a trace, once it ends: the thousandths of its time in which it was ready, and had no core.
    Waiting,
    /// The nanoseconds that the process had used before it was watched.
    ProcessorTimeBefore,
}

/// The words that follow, for each region of the plan.
#[derive(Clone, Copy)]
pub enum Count {
    Invocations,
    /// Zero, or an [`Unfinished`].
    Unfinished,
    /// In a census: the invocations that were looked at, and those of them that read, wrote or communicated.
    Sampled,
    WithIo,
    /// In a census: those that used the OpenMP runtime to share work with other threads, or to wait for them.
    WithTeam,
    /// Not zero when a signal handler entered it while the library was at work.
    Unwatched,
}

pub enum Unfinished {
    /// The last invocation was under way when a crash, a signal or another thread ended the process.
    Open = 1,
    /// An invocation was left without returning, so later ones may not have been counted.
    Left,
}

impl Count {
    pub const fn word(self, region: usize) -> usize {
        16 + 6 * region + self as usize
    }
}

/// One finished invocation. Inner ones end first, so the journal is in post-order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The region's position in the plan.
    pub region: usize,
    /// How many watched regions enclose it.
    pub depth: usize,
    pub cycles: Cycles,
}

impl Timing {
    const CYCLES: u64 = (1 << 48) - 1;

    pub fn pack(self) -> u64 {
        (self.region as u64) << 54 | (self.depth.min(63) as u64) << 48 | self.cycles.0.min(Self::CYCLES)
    }

    pub fn unpack(word: u64) -> Self {
        const { assert!(MAX_REGIONS == 1 << 10) };
        Self { region: (word >> 54) as usize, depth: (word >> 48 & 63) as usize, cycles: Cycles(word & Self::CYCLES) }
    }
}

/// The word before a sampled stack's addresses, which go from the innermost frame outwards.
pub struct StackHeading {
    pub frames: usize,
    /// The processor time that the sample stands for.
    pub milliseconds: u64,
    /// Whether it is of a thread of the OpenMP runtime, whose stack starts inside a parallel region.
    pub is_worker: bool,
}

impl StackHeading {
    pub fn pack(self) -> u64 {
        self.milliseconds << 17 | u64::from(self.is_worker) << 16 | self.frames as u64
    }

    pub fn unpack(word: u64) -> Self {
        Self { frames: (word & 0xffff) as usize, milliseconds: word >> 17, is_worker: word >> 16 & 1 == 1 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedObject {
    pub path: Vec<u8>,
    pub span: Span,
    /// What was added to the file's addresses.
    pub bias: Addr,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadedObjects(pub Vec<LoadedObject>);
crate::record!(LoadedObjects, b"CEREOBJS", "list of loaded objects");
