//! What the build scripts share.
//!
//! [`llvm`] finds the LLVM to build against, and compiles the C++ that a plugin needs. [`payloads`] builds the plugins,
//! libraries and programs that `cere` carries inside its executable.
//!
//! Under clippy neither compiles anything, since clippy makes no program and these are the slowest parts of a build.

pub mod llvm;
pub mod payloads;
