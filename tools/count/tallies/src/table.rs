//! The table that the plugin leaves in each compiled file: the price of every segment, and the meaning of every slot.

use crate::cost::{Amount, Counts, Detail, Direction};
use crate::flow::Edge;
use crate::options::Features;
use cere_dumps_format::record;
use cere_dumps_format::region::digest;
use serde::{Deserialize, Serialize};

/// The table of one compiled file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unit {
    /// The `-bf-` options that the file was compiled with.
    pub command_line: String,
    pub features: Features,
    pub functions: Vec<Function>,
}
record!(Unit, b"CERECOST", "table of costs");

#[derive(Debug, Serialize, Deserialize)]
pub struct Function {
    pub id: FunctionId,
    pub identity: Identity,
    /// The names by which other files can call it.
    pub public_names: Vec<String>,
    /// Where its slots start among the unit's. Every other slot number here is relative to that.
    pub first_slot: u32,
    pub slots: u32,
    /// The first segment is the one that the function starts with.
    pub segments: Vec<Segment>,
    /// Each segment is an edge too. Those come first, in the same order, and the edges between blocks follow.
    pub edges: Vec<Edge>,
    /// The positions of the edges on which a conditional branch is taken.
    pub taken_edges: Vec<u32>,
    /// The totals that gain bytes which only the run can tell, each with the slot that sums them.
    pub amounts: Vec<(Amount, u32)>,
    /// The instructions whose strides are measured, each with the first of its [`crate::abi::STRIDE_SLOTS`].
    pub sites: Vec<(Site, u32)>,
}

/// Instructions that run together: a block, or the part of one up to a call that may not come back.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Segment {
    pub counts: Counts,
    pub details: Vec<(Detail, u64)>,
}

/// This is the same for every copy of an inline function, and differs between two private functions of one name. It is
/// never zero, which stands for the whole program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FunctionId(pub u64);

/// A function's names, and its place in the sources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub demangled: String,
    pub file: String,
    pub line: Option<u32>,
}

impl Identity {
    pub fn id(&self, is_private: bool) -> FunctionId {
        let file = if is_private { &self.file } else { "" };
        FunctionId(digest(format!("{}\0{file}", self.name).as_bytes()) | 1)
    }
}

/// An instruction whose strides are measured.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    /// Its number among the function's sites.
    pub number: u32,
    pub direction: Direction,
    pub bytes: u64,
    /// Whether its address is known before the run, and the variable whose address that is.
    pub is_constant: bool,
    pub variable: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}
