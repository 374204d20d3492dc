//! What a dump holds of an invocation that used the OpenMP runtime from outside any parallel region.
//!
//! The runtime's idle threads are stopped for the capture, and their registers saved. The capturing child and the
//! loader start them again from there, so the region runs on the application's own runtime, with its settings, locks
//! and `threadprivate` variables.

use cere_process::arch::Registers;
use cere_process::openmp::Fork;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, Span, SpanSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team<F = Functions> {
    /// How many threads the application gave the region.
    pub threads: u32,
    /// Whether a `num_threads` clause chose that number.
    pub has_clause: bool,
    /// The application's [`binding`].
    pub binding: [Option<String>; 2],
    /// The runtime's threads. The thread that entered the region is number 0, and these follow.
    pub workers: Vec<Worker>,
    pub functions: F,
    /// The functions that the loader must supply, each with the place where the runtime keeps its address.
    pub imports: Vec<(Addr, Service)>,
    /// The runtime's data and heap, its threads' stacks, and the threads' control blocks. This memory is never reset,
    /// and is no part of the result.
    pub runtime: SpanSet,
    /// The threads' own variables. They are a result only with the application's number of threads.
    pub private: SpanSet,
    pub storage: Storage,
    /// The number of the thread that made each of the snapshot's calls.
    pub callers: Vec<u32>,
    /// How much the order of the threads may change the result.
    pub tolerance: Tolerance,
    /// The pages whose bytes after the call are stored too, since hashes cannot show that a result is within the
    /// tolerance.
    pub result: SpanSet,
    /// The pages that a thread other than number 0 brought into memory, with its number. Only `CERE_FIRSTTOUCH` fills
    /// this.
    pub first_touch: Vec<(Span, u32)>,
}

/// A binding's policy starts with this when it is a value of `KMP_AFFINITY`.
pub const AFFINITY: &str = "KMP_AFFINITY=";

/// Returns how an environment binds threads, as a policy and a list of places. These are `OMP_PROC_BIND` and
/// `OMP_PLACES`, unless one of the runtime's own variables overrides them.
pub fn binding(variable: impl Fn(&str) -> Option<String>) -> [Option<String>; 2] {
    if let Some(value) = variable("KMP_AFFINITY")
        && names_a_kind(&value)
    {
        return [Some(format!("{AFFINITY}{value}")), None];
    }
    if let Some(list) = variable("GOMP_CPU_AFFINITY") {
        return [Some(format!("{AFFINITY}granularity=fine,proclist=[{list}],explicit")), None];
    }
    ["OMP_PROC_BIND", "OMP_PLACES"].map(variable)
}

/// A value of `KMP_AFFINITY` that names no kind of binding, such as `verbose` alone, overrides nothing.
fn names_a_kind(value: &str) -> bool {
    const KINDS: [&str; 8] = ["none", "disabled", "compact", "scatter", "balanced", "explicit", "logical", "physical"];
    value.to_lowercase().split([',', ' ']).any(|word| KINDS.contains(&word))
}

impl Team {
    /// Returns the tolerance of a replay with `threads`, or `None` if it must be exact.
    pub fn tolerance_with(&self, threads: u32) -> Option<Tolerance> {
        let has_several_threads = threads.max(self.threads) > 1;
        (has_several_threads && !self.tolerance.is_exact()).then_some(self.tolerance)
    }
}

/// An idle thread of the runtime, where the capture stopped it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub thread_pointer: Addr,
    pub registers: Registers,
}

/// The addresses of the captured functions that the loader calls or patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Functions {
    pub fork: Fork,
    /// `omp_set_num_threads`
    pub set_threads: Addr,
    /// `uselocale`
    pub use_locale: Addr,
}

/// A dump of version 2 knows only LLVM's runtime. It has the fork, `omp_set_num_threads`, the clause and `uselocale`.
pub(crate) type TeamVersion2 = Team<[Addr; 4]>;

impl From<TeamVersion2> for Team {
    fn from(old: TeamVersion2) -> Self {
        let [fork_call, set_threads, clause, use_locale] = old.functions;
        Self {
            threads: old.threads,
            has_clause: old.has_clause,
            binding: old.binding,
            workers: old.workers,
            functions: Functions { fork: Fork::Llvm { fork_call, clause }, set_threads, use_locale },
            imports: old.imports,
            runtime: old.runtime,
            private: old.private,
            storage: old.storage,
            callers: old.callers,
            tolerance: old.tolerance,
            result: old.result,
            first_touch: old.first_touch,
        }
    }
}

/// A function of the C library that the loader supplies to the captured runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Malloc,
    Calloc,
    Realloc,
    Free,
    /// `pthread_create`
    StartThread,
    /// `pthread_getattr_np`
    DescribeThread,
    /// `memalign` and `aligned_alloc`
    AlignedAlloc,
}

/// The thread-local storage of thread 0. A thread that the application did not have gets a copy of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    /// The first block has the static variables and the control block, and the second is glibc's list of blocks. The
    /// others belong to libraries that were loaded later.
    pub blocks: Vec<Span>,
    /// The C library's variables, which a new thread gets afresh.
    pub library: Span,
    /// The first values of those variables.
    pub library_image: Span,
    /// The C library's bytes that say that the process has one thread.
    pub alone_flags: Vec<Addr>,
}

/// What a child found while it ran a parallel region for `CERE_FIRSTTOUCH`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Touches(pub Vec<(Span, u32)>);
crate::record!(Touches, b"CERETCHS", "list of first touches");
