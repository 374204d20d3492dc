//! The library that `cere` preloads into builds and runs, to learn what they read, write and ask for.
//!
//! It needs no help from the build system or the program. It stands in front of the C library's functions, and tells a
//! [`cere_footprint::Ledger`] about each call.
//!
//! It must not change what a program does. It may be called from a signal handler, from inside `malloc`, after `vfork` and on
//! a small stack. So it takes its memory straight from the kernel, keeps no descriptor open, and leaves `errno` alone.
//!
//! The C library's functions are in `opening`, `changing`, `asking`, `processes` and `shells`. They describe a file by a `name`,
//! and report through `tell`. `compilers` hands a build's compilers to `cere`. The other modules are helpers below those.

mod asking;
mod changing;
mod compilers;
mod cost;
mod environment;
mod errno;
mod interpose;
mod memory;
mod name;
mod opening;
mod processes;
mod shells;
mod tell;
#[cfg(test)]
mod tests;

#[global_allocator]
static ALLOCATOR: memory::Pages = memory::Pages;
