//! The choices that `cere` makes, as pure functions: which regions to examine, which invocations stand for a region,
//! and which regions stand for the run.
#![forbid(unsafe_code)]

pub mod fit;
pub mod hot;
pub mod invocations;
pub mod pairs;
pub mod robust;
pub mod sampling;
pub mod select;
pub mod sight;
pub mod teams;
