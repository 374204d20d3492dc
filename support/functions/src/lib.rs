//! Finds the functions in an executable or a library, and says which of them can be given a probe.
//!
//! A stripped file has no names for most of its functions. It still has an unwinding table, with the start and the end of each.
#![forbid(unsafe_code)]

mod debug_file;
mod table;
mod x86_64;

pub use table::{Function, FunctionTable};
pub use x86_64::{Entry, Obstacle};

type Elf<'a> = object::read::elf::ElfFile64<'a, object::Endianness, &'a object::ReadCache<std::fs::File>>;
