//! The steps from a program's sources to its verified codelets.
#![deny(unsafe_code)]

pub mod catalogue;
pub mod config;
pub mod files;
pub mod guard;
pub mod lock;
pub mod log;
pub mod machine;
pub mod options;
pub mod overwrite;
pub mod payloads;
pub mod products;
pub mod project;
pub mod sheet;
pub mod shell;
pub mod stamps;
pub mod steps;
pub mod storage;
pub mod streams;
pub mod table;
pub mod toolchain;
pub mod tuning;
pub mod variables;
pub mod watch;
pub mod wrapper;
