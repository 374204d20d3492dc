//! Replays that another tool watches: a debugger, a timing library, or the kernel's event counters.
//!
//! The report's times never come from them. After the usual replay, each invocation gets one more worker for each tool.
//! That worker keeps its environment and its standard files, and only the captured code is in its sandbox, since the
//! tool needs the kernel.

mod counters;
mod debugger;
mod launch;
mod library;
mod task;
mod watcher;

pub use launch::Options;
pub use watcher::Watcher;
