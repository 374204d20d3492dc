//! A dump, which is one captured invocation, and the files from which `cere` makes it.
//!
//! A dump describes the process at the region's entry, and what the call must leave behind. The bytes of its pages are
//! not part of the record: it refers to blocks, which lie in a store or in a codelet.

use crate::Problem;
use crate::envelope::{Record, decode};
use crate::slice::Slice;
use crate::team::{Team, TeamVersion2};
use cere_process::arch::{Features, FloatControl};
use cere_process::calls::{KernelState, Recorded, WAITS};
use cere_process::exchanges::{self, Exchange};
use cere_process::fingerprint::{Fingerprint, Watched};
use cere_process::questions::Answer;
use cere_process::{Access, Addr, Span, SpanSet, sys};
use cere_variables::Variable;
use serde::{Deserialize, Serialize};
use std::fmt;

/// How the region is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Entry {
    /// The function that calls the region. It takes the address of the arguments.
    pub thunk: Addr,
    pub arguments: Addr,
    /// The stack pointer before the call.
    pub stack: Addr,
    pub thread_pointer: Addr,
    pub float_control: FloatControl,
}

/// What a mapping holds, which decides how much of it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Only the pages that the call touched are stored.
    Data,
    /// The mapping holds code or constants of a loaded object, and equals its file from `offset` on. It is stored
    /// whole.
    Image { offset: u64, inode: u64 },
    /// The mapping is the kernel's own library. It is stored whole.
    Vdso,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub span: Span,
    pub access: Access,
    pub role: Role,
    pub huge_pages: bool,
    /// This is a path, a label such as `[heap]`, or empty.
    pub name: Vec<u8>,
}

/// The process at the region's entry, without its pages' bytes, and what the call must do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub entry: Entry,
    pub kernel: KernelState,
    pub features: Features,
    /// The mappings are in order of address.
    pub mappings: Vec<Mapping>,
    /// The pages whose bytes were saved, apart from those of images.
    pub saved: SpanSet,
    /// The pages that the call was the first to touch. They hold zeros, and each costs a page fault.
    pub absent: SpanSet,
    /// The saved pages that the call touched.
    pub working_set: SpanSet,
    /// The saved pages that had only ever been read. They are all the kernel's one page of zeros, which stays cached.
    pub never_written: SpanSet,
    /// The system calls by which the call rearranged its memory.
    pub calls: Vec<Recorded>,
    /// The memory that counts as the call's result.
    pub watched: Watched,
    /// The hashes of that memory after the call.
    pub result: Fingerprint,
}

impl Snapshot {
    pub fn images(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().filter(|mapping| matches!(mapping.role, Role::Image { .. }))
    }

    /// Groups the images by loaded object. With lld, several images start at the file's first byte, so only the name
    /// tells where the next object begins.
    pub fn objects(&self) -> Vec<Vec<&Mapping>> {
        let images: Vec<_> = self.images().collect();
        images.chunk_by(|one, next| one.name == next.name).map(<[_]>::to_vec).collect()
    }

    /// Returns the path of each loaded object, with the address of its first byte.
    pub fn loaded_files(&self) -> Vec<(Vec<u8>, u64)> {
        self.objects().iter().map(|images| (images[0].name.clone(), images[0].span.start.0)).collect()
    }

    /// Returns every page that has stored bytes, in the order in which a dump lists them.
    pub fn stored_pages(&self) -> impl Iterator<Item = Span> {
        self.saved.iter().chain(self.images().map(|image| image.span)).flat_map(Span::pages)
    }

    /// Whether a pointer of the program's could have this value.
    pub fn holds(&self, address: Addr) -> bool {
        let after = self.mappings.partition_point(|mapping| mapping.span.start <= address);
        self.mappings[..after].last().is_some_and(|last| address <= last.span.end && last.access.readable())
    }

    pub fn mapping_at(&self, address: Addr) -> Option<&Mapping> {
        let first = self.mappings.partition_point(|mapping| mapping.span.end <= address);
        self.mappings.get(first).filter(|mapping| mapping.span.contains(address))
    }

    /// Describes an address for a message, such as `[heap]+0x2000`.
    pub fn describe(&self, address: Addr) -> String {
        let named = self.mapping_at(address).filter(|mapping| !mapping.name.is_empty());
        let Some(mapping) = named else { return format!("{address:?}") };
        let path = String::from_utf8_lossy(&mapping.name);
        let name = path.rsplit('/').next().unwrap_or_default();
        format!("{name}+{:#x}", address - mapping.span.start)
    }
}

/// The pages that the application used between the previous invocation's entry and this one's, in order of first touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub pages: Vec<Span>,
    /// This is false if there was no previous invocation, or if recording stopped at its size limit or at input or
    /// output.
    pub complete: bool,
}
crate::record!(History, b"CEREHIST", "page history");

/// The BLAKE3 hash of a block's bytes before compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId(pub [u8; 32]);

impl BlockId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

/// Where a page's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageRef {
    /// The block's position in [`Dump::blocks`].
    pub block: u32,
    /// The page's position in the block.
    pub slot: u16,
}

/// The program's words for a dump's memory. A replay needs them only to describe a wrong result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    /// These hold the sealed [`ProcessVariables`](crate::variables::ProcessVariables), which a run's dumps share. They are listed in
    /// [`Dump::blocks`] too.
    pub blocks: Vec<BlockId>,
    /// The variables that lie in frames. A slice has a frame for each region that gives steps, and their words are counted in a row.
    pub parameters: Vec<Variable>,
    /// Which of those frames the call starts with.
    pub entry_frame: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dump {
    /// The snapshot's `result` is what the application's own call left.
    pub snapshot: Snapshot,
    pub history: History,
    pub blocks: Vec<BlockId>,
    /// There is one for each of [`Snapshot::stored_pages`], and then one for each page of [`Team::result`].
    pub pages: Vec<PageRef>,
    /// A serial invocation has no team.
    pub team: Option<Team>,
    /// What the kernel told the call when it asked for a fact. Before version 3, such a call had no dump.
    pub answers: Vec<Answer>,
    /// The saved bytes that are text of the environment. A dump of version 2 does not say.
    pub environment: Option<SpanSet>,
    /// The input, the output and the readings of clocks in the application's own call.
    pub exchanges: Vec<Exchange>,
    /// A dump of one invocation has none.
    pub slice: Option<Slice>,
    pub names: Names,
}

impl Dump {
    /// Returns the page of each entry in [`Self::pages`].
    pub fn listed_pages(&self) -> impl Iterator<Item = Span> {
        let result = self.team.iter().flat_map(|team| team.result.iter()).flat_map(Span::pages);
        self.snapshot.stored_pages().chain(result)
    }

    /// Returns the name of the call's first system call that is input or output.
    pub fn first_io(&self) -> Option<&'static str> {
        let first = self.exchanges.iter().find(|exchange| !exchanges::is_clock(exchange.number))?;
        Some(sys::name(first.number as u64))
    }

    pub fn reads_clocks(&self) -> bool {
        self.exchanges.iter().any(|exchange| exchanges::is_clock(exchange.number))
    }
}

#[derive(Deserialize)]
pub(crate) struct DumpVersion2 {
    snapshot: Snapshot,
    history: History,
    blocks: Vec<BlockId>,
    pages: Vec<PageRef>,
    team: Option<TeamVersion2>,
}

impl From<DumpVersion2> for Dump {
    fn from(old: DumpVersion2) -> Self {
        let DumpVersion2 { snapshot, history, blocks, pages, team } = old;
        Self {
            snapshot,
            history,
            blocks,
            pages,
            team: team.map(Team::from),
            answers: Vec::new(),
            environment: None,
            exchanges: Vec::new(),
            slice: None,
            names: Names::default(),
        }
    }
}

impl Record for Dump {
    const MAGIC: [u8; 8] = *b"CEREDUMP";
    const NOUN: &'static str = "dump";
    const VERSION: u32 = 3;

    fn migrate(version: u32, body: &[u8]) -> Result<Self, Problem> {
        if version != 2 {
            return Err(Problem::never_released(version));
        }
        decode::<DumpVersion2>(body).map(Self::from)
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
    /// The region calls this function of MPI.
    Communicates(String),
    /// The region does input or output, or reads a clock. So the application must go first, and leave a record of that.
    NeedsRecord,
}

impl Failure {
    /// Whether the region reads, writes or communicates. Waiting for another thread does not count.
    pub fn is_io(&self) -> bool {
        match self {
            Self::SystemCall(number) => !WAITS.contains(&(*number as i64)),
            Self::Communicates(_) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SystemCall(number) if self.is_io() => {
                write!(f, "it makes the system call `{}`, which cannot be recorded", sys::name(*number))
            }
            Self::SystemCall(_) => write!(
                f,
                "it waits for another thread. If that is one of a library's, such as OpenBLAS, run with OMP_NUM_THREADS=1"
            ),
            Self::TooLarge { limit } => write!(f, "it touches more than {limit} bytes: raise --max-dump-bytes"),
            Self::Crashed { signal, address } => {
                write!(f, "it got signal {signal} at {address:?} while being captured")
            }
            Self::TimedOut { seconds } => {
                write!(f, "it did not end in {seconds} s alone: it may wait for another thread")
            }
            Self::NotRepeatable(place) => write!(
                f,
                "two calls from the same memory left different bytes near {place}: it depends on the cycle counter, \
                 on hardware randomness, or on the order in which threads run"
            ),
            Self::Other(reason) => f.write_str(reason),
            Self::Communicates(function) => write!(f, "it communicates: it calls `{function}`"),
            Self::NeedsRecord => write!(f, "its system calls were not recorded"),
        }
    }
}

/// An invocation as the capturing child saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capture {
    pub snapshot: Snapshot,
    pub team: Option<Team>,
    /// The pages that the file `N.result` holds.
    pub result: SpanSet,
    pub answers: Vec<Answer>,
    pub environment: SpanSet,
    pub exchanges: Vec<Exchange>,
    pub slice: Option<Slice>,
}

/// What the application leaves in the file `N.exchanges`, for a child that has waited for them.
#[derive(Serialize, Deserialize)]
pub struct Exchanges(pub Vec<Exchange>);
crate::record!(Exchanges, b"CEREEXCH", "record of system calls");

/// What the capturing child, and then the application, leave in the file `N.capture` for target `N`.
///
/// Beside it, `N.pages` holds the saved pages in order, and `N.history` holds the [`History`]. For a parallel region,
/// `N.result` holds the pages after the call, and `N.entry` holds the same pages before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Captured {
    /// The child is done, and the application has not yet confirmed its result.
    Unconfirmed(Capture),
    Confirmed(Capture),
    Failed(Failure),
    /// The application's own call left other bytes than the child's, somewhere among these.
    Disputed(Capture, Dispute),
}

/// Bytes as the application's own call has left them. They lie on one page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dispute {
    pub start: Addr,
    pub bytes: Vec<u8>,
}
crate::record!(Captured, b"CERECAPT", "capture");
