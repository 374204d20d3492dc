//! Everything that depends on the processor.

mod x86_64;
pub(crate) use x86_64::*;
#[path = "x86_64_probe.rs"]
pub mod probe;
