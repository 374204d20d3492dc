//! Names the bytes of a program's memory in the program's own words, such as `mesh->cells[7].density`.
//!
//! [`Variables`] is plain data, which the crate `cere-dwarf` reads from debug information and which a dump holds. In a replay,
//! a [`Map`] follows the pointers from those variables, and so learns the names and types of the blocks on the heap too.
#![forbid(unsafe_code)]

mod map;
mod path;

pub use map::{Map, Memory, Part};

use serde::{Deserialize, Serialize};

/// A position in [`Variables::types`].
pub type TypeId = usize;

/// Every [`Variables`] has [`Type::Unknown`] here.
pub const UNKNOWN: TypeId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    Signed,
    Unsigned,
    Float,
    Address,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Type {
    Unknown,
    Number(Number, u64),
    Pointer(TypeId),
    Record {
        bytes: u64,
        fields: Vec<Field>,
    },
    Array {
        element: TypeId,
        dimensions: Vec<Dimension>,
        is_fortran: bool,
    },
    /// A Fortran array whose place and bounds stand in a descriptor, as those of an allocatable one do.
    Descriptor {
        element: TypeId,
        rank: u64,
    },
}

/// A base class is a field without a name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub of: TypeId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Dimension {
    pub first_index: i64,
    /// This is `None` where only the running program knows it.
    pub count: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub place: Place,
    pub of: TypeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Fixed {
        address: u64,
        bytes: u64,
    },
    /// The variable is the word at this position among the arguments that [`Map::new`] is given.
    Argument(usize),
    /// That word is the variable's address.
    BehindArgument(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variables {
    pub types: Vec<Type>,
    pub all: Vec<Variable>,
}

impl Default for Variables {
    fn default() -> Self {
        Self { types: vec![Type::Unknown], all: Vec::new() }
    }
}

/// A Fortran descriptor starts with the array's address. Each dimension then has its first index, its count and its stride.
const DESCRIPTOR_HEADER_BYTES: u64 = 24;
const DIMENSION_BYTES: u64 = 24;

impl Variables {
    /// Returns `None` for a type whose size is not known.
    pub fn bytes_of(&self, of: TypeId) -> Option<u64> {
        match &self.types[of] {
            Type::Unknown => None,
            Type::Number(_, bytes) | Type::Record { bytes, .. } => Some(*bytes),
            Type::Pointer(_) => Some(8),
            Type::Array { element, dimensions, .. } => {
                dimensions.iter().try_fold(self.bytes_of(*element)?, |bytes, one| bytes.checked_mul(one.count?))
            }
            Type::Descriptor { rank, .. } => Some(DESCRIPTOR_HEADER_BYTES + rank * DIMENSION_BYTES),
        }
        .filter(|&bytes| bytes > 0)
    }
}
