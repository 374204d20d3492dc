//! One captured invocation.

use crate::Problem;
use crate::envelope::{Record, decode};
use crate::team::Team;
use cere_process::arch::{Features, FloatControl};
use cere_process::calls::{KernelState, Recorded, WAITS};
use cere_process::fingerprint::{Fingerprint, Watched};
use cere_process::questions::Answer;
use cere_process::{Access, Addr, Span, SpanSet, sys};
use serde::{Deserialize, Serialize};
use std::fmt;

/// How the region is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Entry {
    /// A function that takes the address of the arguments.
    pub thunk: Addr,
    pub arguments: Addr,
    /// The stack pointer before the call.
    pub stack: Addr,
    pub thread_pointer: Addr,
    pub float_control: FloatControl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Only the pages that the call touched are stored.
    Data,
    /// Code or constants of a loaded object, equal to this file from `offset` on. Stored whole.
    Image { offset: u64, inode: u64 },
    /// The kernel's own library. Stored whole.
    Vdso,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub span: Span,
    pub access: Access,
    pub role: Role,
    pub huge_pages: bool,
    /// A path, a label such as `[heap]`, or nothing.
    pub name: Vec<u8>,
}

/// The process at the region's entry, without its pages' bytes, and what the call must do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub entry: Entry,
    pub kernel: KernelState,
    pub features: Features,
    /// In order of address.
    pub mappings: Vec<Mapping>,
    /// The pages whose bytes were saved, images aside.
    pub saved: SpanSet,
    /// Pages that the call touched and that nothing had touched before: zeros, each costing a page fault.
    pub absent: SpanSet,
    /// The saved pages that the call touched.
    pub working_set: SpanSet,
    /// The saved pages that had only ever been read. They are all the kernel's one page of zeros, which stays cached.
    pub never_written: SpanSet,
    pub calls: Vec<Recorded>,
    pub watched: Watched,
    pub result: Fingerprint,
}

impl Snapshot {
    pub fn images(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().filter(|mapping| matches!(mapping.role, Role::Image { .. }))
    }

    /// The images of each loaded object. With lld several of them start at the file's first byte, so only the name parts them.
    pub fn objects(&self) -> Vec<Vec<&Mapping>> {
        let images: Vec<_> = self.images().collect();
        images.chunk_by(|one, next| one.name == next.name).map(<[_]>::to_vec).collect()
    }

    /// Every page with stored bytes, in the order in which a dump lists them.
    pub fn stored_pages(&self) -> impl Iterator<Item = Span> {
        self.saved.iter().chain(self.images().map(|image| image.span)).flat_map(Span::pages)
    }

    /// Whether a pointer of the program's could have this value.
    pub fn holds(&self, address: Addr) -> bool {
        let after = self.mappings.partition_point(|mapping| mapping.span.start <= address);
        self.mappings[..after].last().is_some_and(|last| address <= last.span.end && last.access.readable())
    }

    /// An address in words, such as `[heap]+0x2000`.
    pub fn describe(&self, address: Addr) -> String {
        match self.mappings.iter().find(|mapping| mapping.span.contains(address) && !mapping.name.is_empty()) {
            Some(mapping) => {
                let name = String::from_utf8_lossy(&mapping.name);
                format!("{}+{:#x}", name.rsplit('/').next().unwrap_or_default(), address - mapping.span.start)
            }
            None => format!("{address:?}"),
        }
    }
}

/// The pages that the application used between the previous invocation's entry and this one's, by first touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub pages: Vec<Span>,
    /// False when there was no previous invocation, or the record stopped early: at its size limit, or at I/O.
    pub complete: bool,
}
crate::record!(History, b"CEREHIST", "page history");

/// The BLAKE3 hash of a block's bytes before compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId(pub [u8; 32]);

/// Where a page's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageRef {
    /// A position in [`Dump::blocks`].
    pub block: u32,
    pub slot: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dump {
    /// Its `result` is the application's own.
    pub snapshot: Snapshot,
    pub history: History,
    pub blocks: Vec<BlockId>,
    /// One for each of [`Snapshot::stored_pages`], and then for each of [`Team::result`].
    pub pages: Vec<PageRef>,
    /// `None` for a serial invocation, and in version 1.
    pub team: Option<Team>,
    /// What the kernel told the call when it asked for a fact. Before version 3, such a call had no dump.
    pub answers: Vec<Answer>,
    /// The saved bytes that are text of the environment. `None` before version 3.
    pub environment: Option<SpanSet>,
}

/// A dump of version 1.
#[derive(Deserialize)]
pub(crate) struct FirstDump(Snapshot, History, Vec<BlockId>, Vec<PageRef>);

/// A dump of version 2.
#[derive(Deserialize)]
pub(crate) struct SecondDump(FirstDump, Option<Team>);

impl From<FirstDump> for Dump {
    fn from(first: FirstDump) -> Self {
        SecondDump(first, None).into()
    }
}

impl From<SecondDump> for Dump {
    fn from(SecondDump(FirstDump(snapshot, history, blocks, pages), team): SecondDump) -> Self {
        Self { snapshot, history, blocks, pages, team, answers: Vec::new(), environment: None }
    }
}

impl Record for Dump {
    const MAGIC: [u8; 8] = *b"CEREDUMP";
    const NOUN: &'static str = "dump";
    const VERSION: u32 = 3;

    fn migrate(version: u32, body: &[u8]) -> Result<Self, Problem> {
        if version == 1 {
            decode::<FirstDump>(body).map(Self::from)
        } else {
            decode::<SecondDump>(body).map(Self::from)
        }
    }
}

/// Why an invocation has no dump.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    SystemCall(u64),
    TooLarge {
        limit: u64,
    },
    Crashed {
        signal: i32,
        address: Addr,
    },
    TimedOut {
        seconds: u64,
    },
    /// The child and the application made the same call, and left different bytes at this place.
    NotRepeatable(String),
    Other(String),
    /// It calls this function of MPI.
    Communicates(String),
}

impl Failure {
    pub fn is_io(&self) -> bool {
        match self {
            Self::SystemCall(number) => !WAITS.contains(&(*number as i64)),
            other => matches!(other, Self::Communicates(_)),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SystemCall(number) if self.is_io() => write!(f, "it makes the system call `{}`", sys::name(*number)),
            Self::SystemCall(_) => write!(f, "it waits for another thread"),
            Self::TooLarge { limit } => write!(f, "it touches more than {limit} bytes: raise --max-dump-bytes"),
            Self::Crashed { signal, address } => {
                write!(f, "it got signal {signal} at {address:?} while being captured")
            }
            Self::TimedOut { seconds } => {
                write!(f, "it did not end in {seconds} s alone: it may wait for another thread")
            }
            Self::NotRepeatable(place) => write!(
                f,
                "two calls from the same memory left different bytes near {place}: it depends on a clock, \
                 on hardware randomness, or on the order in which threads run"
            ),
            Self::Other(reason) => f.write_str(reason),
            Self::Communicates(function) => write!(f, "it communicates: it calls `{function}`"),
        }
    }
}

/// An invocation as the capturing child saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capture {
    pub snapshot: Snapshot,
    pub team: Option<Team>,
    /// The pages of `N.result`.
    pub result: SpanSet,
    pub answers: Vec<Answer>,
    pub environment: SpanSet,
}

/// What the capturing child, and then the application, leave in `N.capture` for target `N`. `N.pages` holds the
/// saved pages in order, and `N.history` the [`History`]. Where threads are at work, `N.result` holds the pages after
/// the call, and `N.entry` the same ones before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Captured {
    /// The child is done, and the application has not yet confirmed its result.
    Unconfirmed(Capture),
    Confirmed(Capture),
    Failed(Failure),
}
crate::record!(Captured, b"CERECAPT", "capture");
