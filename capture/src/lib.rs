//! The library that `cere` preloads into the application, to sample, count, time or capture it.
//!
//! It watches nothing until a unit that a wrapper compiled calls `cere_attach_2`. It must not change what the program does,
//! so it keeps no descriptor open, allocates from its own addresses, and leaves `errno` alone.
//!
//! # The way of one invocation
//!
//! The plugin has put a probe in front of each region, or in a program that we have not built, `patching` does. A probe counts down, and calls the `hook` when its count runs out. The
//! hook moves to a stack of ours and hands the invocation to the thread's `probes`. Depending on the run's task, they time it,
//! count its calls to the outside (`census`), pair it with a replay (`pairing`) or capture it (`capturer`, `slicer`). Then they set the
//! next countdown. A profile needs no probes, since the `sampler` works from a timer's signal.
//!
//! # Layers
//!
//! A module uses only those in later rows, and those after it in its own row.
//!
//! | Layer | Modules |
//! |---|---|
//! | Where the application enters | `attach`, `hook`, `lifecycle` |
//! | What each thread does with its regions | `probes` |
//! | The tasks | `slicer`, `capturer`, `confirm`, `child`, `pairing`, `census`, `recording`, `patching`, `process`, `sampler` |
//! | What we know of the application | `team`, `openmp`, `tripwires`, `mpi`, `freed`, `unwind`, `stacks`, `threads`, `switch`, `objects`, `symbol_table` |
//! | The run and its files | `session`, `report`, `identity`, `folder` |
//! | The ground | `thread_state`, `page_reader`, `stubs`, `arch` |
//!
//! Assembly has to name the Rust functions that it calls. So `arch` offers it as macros, and the module that owns such a
//! function expands the macro.

mod arch;
mod attach;
mod capturer;
mod census;
mod child;
mod confirm;
mod folder;
mod freed;
mod hook;
mod identity;
mod lifecycle;
mod mpi;
mod objects;
mod openmp;
mod page_reader;
mod pairing;
mod patching;
mod probes;
mod process;
mod recording;
mod report;
mod sampler;
mod session;
mod slicer;
mod stacks;
mod stubs;
mod switch;
mod symbol_table;
mod team;
mod thread_state;
mod threads;
mod tripwires;
mod unwind;

#[global_allocator]
static ALLOCATOR: cere_process::heap::Private = cere_process::heap::Private;
