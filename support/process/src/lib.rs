//! What code needs when it runs inside another program's address space.
//!
//! Nothing here calls the C library, touches `errno` or uses thread-local storage. The page tracker runs while the
//! C library's data is unmapped, and the loader's signal handlers run on the captured thread's storage.
//!
//! The modules stack like this, and each uses only those above it in the list:
//!
//! 1. [`Addr`], [`Span`], [`SpanSet`], [`Access`] and [`rounding`] are plain data and arithmetic.
//! 2. [`arch`] has all that depends on the processor, including the instruction that makes a system call.
//! 3. [`sys`] wraps the system calls that cannot harm memory, and [`raw`] has those that can, as `unsafe` functions.
//! 4. [`heap`] is memory of our own, and [`ForeignMemory`] is checked access to the application's.
//! 5. [`maps`], [`signal`], [`calls`], [`questions`], [`exchanges`], [`sandbox`], [`threads`], [`openmp`], [`vdso`] and
//!    [`fingerprint`] are what a capture and a replay have in common.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod access;
mod addr;
pub mod arch;
pub mod calls;
pub mod chunks;
pub mod exchanges;
pub mod fingerprint;
mod foreign;
pub mod heap;
mod lock;
pub mod maps;
pub mod openmp;
pub mod questions;
pub mod raw;
pub mod rounding;
pub mod sandbox;
pub mod signal;
mod span_set;
pub mod sys;
pub mod threads;
pub mod vdso;

pub use access::Access;
pub use addr::{Addr, PAGE, Span};
pub use foreign::ForeignMemory;
pub use lock::Lock;
pub use span_set::SpanSet;
