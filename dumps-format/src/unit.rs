//! What the wrapper and the plugin report of a unit in a build for [slices](crate::slice), so that it can be compiled again.

use crate::RegionId;
use crate::region::Kind;
use crate::variables::Parameter;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

/// In this variable, the wrapper gives the plugin the [`Command::key`] of the compiler's call, in decimal.
pub const COMMAND_KEY: &str = "CERE_COMMAND_KEY";
/// clang adds each header that it reads to the file that this variable names. The plugin empties it after each unit.
pub const HEADER_LIST: &str = "CC_PRINT_HEADERS_FILE";
/// clang's name for the function that gives a C++ variable its first value starts with this.
pub const INITIALISER: &str = "__cxx_global_var_init";

/// Returns the name of the file in which a build leaves a unit's *saved form*. That is the bitcode that the front end has made, or
/// a stock compiler's object.
pub fn saved_file(unit: u64) -> String {
    format!("{unit:016x}.saved")
}

pub fn facts_file(unit: u64) -> String {
    format!("{unit:016x}.facts")
}

/// One call of a compiler in the captured build. The wrapper leaves it in a file that ends in `.command`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub key: u64,
    /// The name of a wrapper, or the absolute path of a *stock* compiler: one that the build has called by itself.
    pub compiler: OsString,
    pub folder: OsString,
    pub arguments: Vec<OsString>,
}
crate::record!(Command, b"CERECMND", "compiler's command");

impl Command {
    pub fn stock_compiler(&self) -> Option<&Path> {
        Some(Path::new(&self.compiler)).filter(|path| path.is_absolute())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitFacts {
    pub key: u64,
    /// The key of its command.
    pub command: u64,
    pub typed_path: String,
    /// The headers that a captured unit of C or C++ has included, as the compiler spelt them.
    pub headers: BTreeSet<String>,
    /// The hot regions that it holds, each with a hash of which lines of source its function and that one's callees consist of.
    pub regions: BTreeMap<RegionId, u64>,
    /// A hash of the size and the first value of each variable that other units can name, or that holds state.
    pub variables: BTreeMap<String, u64>,
    /// Why a captured unit cannot be replaced, or why a replacement cannot take its place.
    pub obstacle: Option<String>,
    /// A replacement lacks those of the captured unit's steps that it has no fitting code for.
    pub steps: Vec<StepFacts>,
    /// The hashes of the functions' names, by which a replacement tells which of its own are new. Only a unit with steps has them.
    pub function_names: BTreeSet<u64>,
    /// Only a replacement that is to be described has these.
    pub functions: BTreeMap<String, FunctionFacts>,
    /// It also has a hash of the first value of each variable and table that is read, even of those that the compiler may fold into code.
    pub first_values: BTreeMap<String, u64>,
    pub stock: Option<StockFacts>,
}

/// What only the unit of a stock compiler has. All its facts are read from its object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StockFacts {
    /// A hash of all its code and data.
    pub code: u64,
    /// A hash of the code that runs before `main`, and constructs the unit's variables.
    pub start_up: u64,
    /// The alignment that each variable has in the captured program.
    pub alignments: BTreeMap<String, u64>,
    /// The captured functions that have no room for a jump to new code, each with a hash of its own.
    pub fixed_functions: BTreeMap<String, u64>,
    /// The symbol of each hot function, with the ending that the compiler has given it.
    pub hot_symbols: BTreeMap<RegionId, String>,
}

/// Says why a unit with a hot function that is weak cannot be replaced.
pub fn weak_obstacle(function: &str, file: &str) -> String {
    format!("`{function}` in {file} is weak, so only the link decides whose code it is")
}
crate::record!(UnitFacts, b"CEREFACT", "description of a unit");

/// A region whose invocations are steps. An edit moves its lines, so a replacement finds it by these facts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepFacts {
    pub region: RegionId,
    pub function: String,
    pub kind: Kind,
    /// How many of the function's regions lie around it.
    pub depth: usize,
    /// Its position among the function's regions of that kind and depth, and how many those are.
    pub position: (usize, usize),
    pub function_line: u32,
    pub lines: (u32, u32),
    /// What the captured code hands to a step, and then what it takes back.
    pub frame: Vec<FrameField>,
    pub parameters: Vec<Parameter>,
    /// Whether a replacement has taken the likeliest of several regions for it.
    pub is_guess: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameField {
    /// This is the same for a value that two versions of the source compute in the same way.
    pub identity: u64,
    pub offset: u64,
}

/// A function as the front end made it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionFacts {
    /// This hash leaves out the numbers of lines, which change when the function is only moved.
    pub code: u64,
    pub code_and_lines: u64,
    pub file: String,
    pub lines: BTreeSet<u32>,
    /// Whether it only works out an integer or an address, as a function does that says where an element is kept.
    pub is_accessor: bool,
    /// Whether the linker may have taken another unit's function in its place.
    pub is_weak: bool,
    /// Each function that it calls or takes the address of, with the line.
    pub uses: BTreeSet<(String, u32)>,
}
