//! What code needs when it runs inside another program's address space.
//!
//! Nothing here calls the C library, touches `errno` or uses thread-local storage. The page tracker runs while the
//! library's data is unmapped, and the loader's signal handlers run on the captured thread's storage.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod addr;
pub mod arch;
pub mod calls;
pub mod fingerprint;
mod foreign;
pub mod heap;
mod lock;
pub mod maps;
pub mod openmp;
pub mod questions;
pub mod rounding;
pub mod sandbox;
pub mod signal;
mod span_set;
pub mod sys;
pub mod threads;

pub use addr::{Addr, PAGE, Span};
pub use foreign::{Access, ForeignMemory};
pub use lock::Lock;
pub use span_set::SpanSet;
