//! What a dump holds of an invocation that used the OpenMP runtime from outside any parallel region.
//!
//! The runtime's idle threads are stopped for the capture, and their registers saved. The capturing child and the loader
//! start them again from there, so the region runs on the application's own runtime, with its settings, locks and
//! `threadprivate` variables.

use cere_process::arch::Registers;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, Span, SpanSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team {
    /// How many threads the application gave it.
    pub threads: u32,
    /// Whether a `num_threads` clause said so.
    pub has_clause: bool,
    /// The application's [`binding`].
    pub binding: [Option<String>; 2],
    /// The runtime's threads. The thread that entered the region is number 0, and these follow.
    pub workers: Vec<Worker>,
    pub functions: Functions,
    /// Where the runtime keeps the address of a function that the loader must supply.
    pub imports: Vec<(Addr, Service)>,
    /// The runtime's data and heap, its threads' stacks, and the threads' control blocks: never reset, and no result.
    pub runtime: SpanSet,
    /// The threads' own variables. They are a result only with the application's number of threads.
    pub private: SpanSet,
    pub storage: Storage,
    /// The number of the thread that made each of the snapshot's calls.
    pub callers: Vec<u32>,
    /// What the order of the threads may change.
    pub tolerance: Tolerance,
    /// The pages whose bytes after the call are stored too, since a hash cannot be near another.
    pub result: SpanSet,
    /// With `CERE_FIRSTTOUCH`: the pages that a thread other than number 0 brought into memory.
    pub first_touch: Vec<(Span, u32)>,
}

/// Starts a binding's policy that is a value of `KMP_AFFINITY`.
pub const AFFINITY: &str = "KMP_AFFINITY=";

/// How an environment binds threads: `OMP_PROC_BIND` and `OMP_PLACES`, unless one of the runtime's own variables
/// overrides those.
pub fn binding(variable: impl Fn(&str) -> Option<String>) -> [Option<String>; 2] {
    const KINDS: [&str; 8] = ["none", "disabled", "compact", "scatter", "balanced", "explicit", "logical", "physical"];
    // A value such as `verbose` alone binds nothing, and overrides nothing.
    let has_kind = |value: &String| value.to_lowercase().split([',', ' ']).any(|word| KINDS.contains(&word));
    let of_gnu = || variable("GOMP_CPU_AFFINITY").map(|list| format!("granularity=fine,proclist=[{list}],explicit"));
    match variable("KMP_AFFINITY").filter(has_kind).or_else(of_gnu) {
        Some(value) => [Some(format!("{AFFINITY}{value}")), None],
        None => ["OMP_PROC_BIND", "OMP_PLACES"].map(variable),
    }
}

impl Team {
    /// `None` where a replay with `threads` must be exact.
    pub fn tolerance_with(&self, threads: u32) -> Option<Tolerance> {
        Some(self.tolerance).filter(|tolerance| threads.max(self.threads) > 1 && !tolerance.is_exact())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub thread_pointer: Addr,
    pub registers: Registers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Functions {
    /// `__kmpc_fork_call`
    pub fork: Addr,
    /// `omp_set_num_threads`
    pub set_threads: Addr,
    /// `__kmpc_push_num_threads`, which a `num_threads` clause calls.
    pub clause: Addr,
    /// `uselocale`
    pub use_locale: Addr,
}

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
}

/// The storage of thread 0, of which a thread that the application did not have gets a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    /// The static variables with the control block, the list of blocks, and the blocks of libraries loaded later.
    pub blocks: Vec<Span>,
    /// The C library's variables, which a new thread gets afresh, and their first values.
    pub library: Span,
    pub library_image: Span,
    /// The C library's bytes that say that the process has one thread.
    pub alone_flags: Vec<Addr>,
}

/// What a child found while it ran a parallel region for `CERE_FIRSTTOUCH`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Touches(pub Vec<(Span, u32)>);
crate::record!(Touches, b"CERETCHS", "list of first touches");
