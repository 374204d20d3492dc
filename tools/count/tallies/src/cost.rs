//! The things that are counted: the totals that every report has, and the lines of the optional tables.

use serde::{Deserialize, Serialize};

/// Defines [`Counts`] with these fields, so that `add` cannot miss one.
macro_rules! counts {
    ($($(#[$note:meta])* $field:ident,)*) => {
        /// The cost of one segment, or a sum of such costs.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[repr(C)]
        pub struct Counts { $($(#[$note])* pub $field: u64,)* }

        impl Counts {
            pub fn add(&mut self, other: &Self, times: u64) {
                $(self.$field = self.$field.saturating_add(other.$field.saturating_mul(times));)*
            }

            /// Returns the fields in their order in memory.
            pub fn words(&self) -> Vec<u64> {
                vec![$(self.$field),*]
            }
        }
    };
}

counts! {
    bytes_loaded,
    bytes_stored,
    loads,
    stores,
    flops,
    flop_bits,
    integer_ops,
    /// These include the flop bits.
    op_bits,
    unconditional_branches,
    conditional_branches,
    other_branches,
    memset_calls,
    memset_bytes,
    memcpy_calls,
    memcpy_bytes,
    /// These are among the integer ops. Intrinsics are no calls.
    calls,
    /// These two are among the other branches.
    invokes,
    returns,
    /// These are among the unconditional branches, and no other such branch has their target.
    removable_branches,
    /// These three are among the conditional branches. As in Byfl, a branch is *taken* if its condition is false.
    taken_branches,
    switches,
    indirect_branches,
}

/// The first columns of Byfl's tables. `Int_ops` holds all operations.
pub const COLUMNS: [&str; 8] =
    ["LD_bytes", "ST_bytes", "LD_ops", "ST_ops", "Flops", "FP_bits", "Int_ops", "Int_op_bits"];

impl Counts {
    pub fn bytes(&self) -> u64 {
        self.bytes_loaded + self.bytes_stored
    }

    pub fn memory_ops(&self) -> u64 {
        self.loads + self.stores
    }

    pub fn branches(&self) -> u64 {
        self.unconditional_branches + self.conditional_branches + self.other_branches
    }

    pub fn ops(&self) -> u64 {
        self.flops + self.integer_ops + self.memory_ops() + self.branches()
    }

    /// Returns the values of [`COLUMNS`].
    pub fn columns(&self) -> [u64; 8] {
        let Self { bytes_loaded, bytes_stored, loads, stores, flops, flop_bits, op_bits, .. } = *self;
        [bytes_loaded, bytes_stored, loads, stores, flops, flop_bits, self.ops(), op_bits]
    }
}

/// Says which total gains a number of bytes that only the run can tell, such as the length of a `memset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Amount {
    Loaded,
    Stored,
    Set,
    Copied,
}

impl Amount {
    /// Returns that total.
    pub fn of(self, counts: &mut Counts) -> &mut u64 {
        match self {
            Self::Loaded => &mut counts.bytes_loaded,
            Self::Stored => &mut counts.bytes_stored,
            Self::Set => &mut counts.memset_bytes,
            Self::Copied => &mut counts.memcpy_bytes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Load,
    Store,
    /// An atomic update, which does both.
    Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Element {
    Integer,
    Float,
    Pointer,
    Other,
}

/// A kind of load or store, for `-bf-types`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemoryType {
    pub direction: Direction,
    pub vector: bool,
    /// The element's width is 8, 16, 32, 64 or 128, or `None` for any other.
    pub bits: Option<u32>,
    pub element: Element,
}

/// The shape of a vector operation, for `-bf-vectors`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VectorKind {
    pub elements: u64,
    pub element_bits: u64,
    pub float: bool,
}

/// A function that is called directly, for `-bf-by-func`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Callee {
    pub name: String,
    pub demangled: String,
    /// If the function is private to the caller's file, this says whether it is instrumented. Of any other function,
    /// only the run can tell that.
    pub private: Option<bool>,
    /// Whether the call is an `invoke`, which has a handler for exceptions.
    pub is_invoked: bool,
}

/// An instruction with those that make its first two operands, for `-bf-inst-deps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dependency {
    pub opcode: String,
    pub operands: Vec<String>,
    pub has_more: bool,
}

impl std::fmt::Display for Dependency {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}({}{})", self.opcode, self.operands.join(", "), if self.has_more { ", ..." } else { "" })
    }
}

/// A basic block of a function, for `-bf-every-bb`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BasicBlock {
    pub number: u32,
    pub instructions: u32,
    pub line: u32,
}

/// A line of one of the optional tables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Detail {
    Type(MemoryType),
    Opcode(String),
    Vector(VectorKind),
    Call(Callee),
    Dependency(Dependency),
    Block(BasicBlock),
}
