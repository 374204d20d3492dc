//! Everything that depends on the processor.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("cere supports Linux on x86-64 only");

mod x86_64;
pub use x86_64::*;
