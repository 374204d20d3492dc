//! Makes an object of any compiler fit the memory of a program that was linked from an earlier version of it.
//!
//! # The problem
//!
//! New code must use the running program's variables where they lie, and must store the same pointers to functions and strings.
//! But what a unit keeps to itself has no usable name. Its relocations say `.bss+24`, gcc numbers its static variables anew after
//! each edit, and many units of one program have a `count`.
//!
//! # The approach
//!
//! Both objects are compiled with a section for each function and variable. [`Object::parse`] gives each [`Part`] a name that an
//! edit leaves alone, and a constant is named after its content. [`LinkedFile::locate`] finds the earlier object's private parts
//! by reading what the linker has written at its relocations. [`Object::rewritten`] makes the later object refer to them by name.
#![forbid(unsafe_code)]

mod file;
mod locate;
mod parts;
mod rewrite;
mod x86_64;

pub use locate::LinkedFile;
pub use parts::{Kind, Object, Part, hash_of};
