//! The figures of `-bf-data-structs`: what a program's data structures are, and how much each is used.

use crate::abi::STRIDE_BINS;
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Storage {
    Static,
    Stack,
    Heap,
    /// No code with counters has allocated it.
    #[default]
    Unknown,
    /// A codelet has found it by following the program's variables.
    Reached,
    /// A codelet has found a pointer to somewhere before it, and does not know how far that pointer's array goes.
    BehindPointer,
}

/// A variable, or all the blocks that one call in the source allocates.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Structure {
    pub storage: Storage,
    pub variable: Option<String>,
    /// What the program has given to `bf_tag_data_region`.
    pub tag: Option<String>,
    /// The function that allocates it or, if it is unknown, that accesses it.
    pub function: Option<Symbol>,
    pub allocator: Option<Symbol>,
    /// This tells the structures of one line apart, but not the copies that the optimiser makes. Without a line, it is a number in the function.
    pub number: u32,
    pub file: Option<String>,
    pub line: Option<u32>,
}
record!(Structure, b"CEREDATA", "description of a data structure");

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub demangled: String,
}

/// This is the wording of Byfl's column `Description`.
impl Display for Structure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.variable, self.storage) {
            (Some(name), Storage::BehindPointer) => write!(out, "Variable {name}, or what lies behind it")?,
            (Some(name), _) => write!(out, "Variable {name}")?,
            (None, Storage::Unknown) => write!(out, "Unknown data structure")?,
            (None, Storage::Stack) if self.function.is_none() => write!(out, "The rest of the stack")?,
            (None, _) => write!(out, "Unnamed data structure")?,
        }
        if let Some(tag) = &self.tag {
            write!(out, " with tag \"{tag}\"")?;
        }
        match (&self.function, self.storage) {
            (Some(function), Storage::Unknown) => write!(out, " accessed in {}", function.demangled)?,
            (Some(function), _) => write!(out, " allocated in {}", function.demangled)?,
            (None, _) if self.file.is_some() => write!(out, " declared")?,
            (None, _) => {}
        }
        if let Some(file) = &self.file {
            write!(out, " at {file}")?;
        }
        if let Some(line) = self.line {
            write!(out, ":{line}")?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub bytes_loaded: u64,
    pub bytes_stored: u64,
    pub loads: u64,
    pub stores: u64,
    /// A codelet knows nothing of this.
    pub life: Option<Life>,
    /// Only a codelet tells the strides of each structure. They have no bin for backward ones.
    pub strides: Option<[u64; STRIDE_BINS - 1]>,
}

/// The times are those of a clock that ticks at each allocation, access and release in the process.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Life {
    pub allocations: u64,
    pub bytes_allocated: u64,
    pub most_bytes: u64,
    pub first_allocation: u64,
    pub first_access: u64,
    pub last_access: u64,
    pub last_release: u64,
}

impl Usage {
    pub fn bytes(&self) -> u64 {
        self.bytes_loaded + self.bytes_stored
    }

    /// Adds the use in another process or invocation. The times stay those of the first.
    pub fn add(&mut self, other: Self) {
        self.bytes_loaded += other.bytes_loaded;
        self.bytes_stored += other.bytes_stored;
        self.loads += other.loads;
        self.stores += other.stores;
        match (&mut self.life, other.life) {
            (Some(life), Some(other)) => {
                life.allocations += other.allocations;
                life.bytes_allocated += other.bytes_allocated;
                life.most_bytes += other.most_bytes;
            }
            (life, other) => *life = life.or(other),
        }
        if let Some(other) = other.strides {
            for (sum, count) in self.strides.get_or_insert_default().iter_mut().zip(other) {
                *sum += count;
            }
        }
    }
}
