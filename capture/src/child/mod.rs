//! The clone of the application that runs a region under tracking.
//!
//! A dump must hold every page that one call of a region touches, as it was before the call, and the result that the call leaves.
//! Finding those pages means making them fault. In the application itself that would change the program: its system calls would
//! fail on hidden pages, and its other threads would fault too. So the thread clones the process at the region's entry and waits.
//! The clone, which we call the child, has the same memory and is thrown away afterwards, so we may do anything to it.
//!
//! The child hides the application's data, shuts out system calls with seccomp, and then returns into the hook just as the
//! application will. From there on we only run in a signal handler. A fault brings pages back and records them. A trapped call
//! that only rearranges memory or asks a question is carried out and recorded. Any other call would reach the outside world a
//! second time, so the kernel never sees it. It is answered from the record of the application's own call if the child has waited
//! for one, and otherwise ends the capture. The child writes its files and exits when the region returns.
//! A child that records a history goes on until the region is entered again.
//!
//! While the application's data is hidden, the C library's is too. So this code makes raw system calls, and touches neither the
//! hook's frame nor thread-local storage while its signals are blocked.
//!
//! | Module | Job |
//! |---|---|
//! | `spawn`, `mappings` | Clone the process, and read its mappings. These are the only parts that run in the application |
//! | `run` | Takes the child's signals and its calls from the hook, and ends it |
//! | `dump` | Puts the capture together when the region has returned |
//! | `recorder` | Sets the tracking up, and hands each signal to the part that deals with it |
//! | `team`, `emulate`, `questions`, `outside` | Start OpenMP's threads again, carry out memory calls, answer questions, and play the record |
//! | `tracker` | Hides pages, and brings them back on a fault |
//! | `layout`, `originals`, `lent`, `shared` | Decide what becomes of each mapping, and keep the memory as it was at entry |

mod dump;
mod emulate;
mod failure;
mod job;
mod layout;
mod lent;
mod mappings;
mod originals;
mod outside;
mod questions;
mod recorder;
mod run;
mod shared;
mod spawn;
mod team;
mod tracker;

pub use failure::explain_silence;
pub use job::Mission;
pub use run::{is_running, on_enter, on_leave};
pub use spawn::{Side, Waiting, spawn, spawn_waiting};
