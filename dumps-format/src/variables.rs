//! What tells a replay the program's own words for its memory, so that it can name a wrong value.
//!
//! A replay finds memory from two kinds of variable. Those with a fixed address are in the debug information. The local ones that
//! a region is handed lie in its frame, and only the plugin knows where.

use cere_variables::Variables;
use serde::{Deserialize, Serialize};

/// A replay looks at this many words of a region's frame.
pub const ARGUMENT_WORDS: usize = 32;

/// A local variable that a region is handed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// The symbol of the function that declares it.
    pub function: String,
    pub name: String,
    /// Where in the frame it is.
    pub offset: u64,
    /// Whether the frame has its address, and not its value.
    pub is_address: bool,
}

/// The variables of a process that have a fixed address, with all types that a dump refers to.
#[derive(Serialize, Deserialize)]
pub struct ProcessVariables(pub Variables);
crate::record!(ProcessVariables, b"CEREVARS", "list of variables");
