//! What the worker of a slice is given to verify and to time: whole units that have been compiled again.

use cere_dumps_format::patch::MovedStart;
use cere_dumps_format::record;
use cere_process::{Addr, SpanSet};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// How a slice is run when its result is to be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Conditions {
    /// It has one thread and the application's allocator, so every byte can be compared where it lies.
    #[default]
    AsCaptured,
    /// It has one thread, and new blocks come from a heap of the loader's. They are compared wherever they lie.
    NewHeap,
    /// The same with all of its threads.
    NewHeapAndTeam,
}

/// Run some units on a slice, and compare what they leave with what the captured code does.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check {
    pub units: Vec<UnitObject>,
    pub conditions: Conditions,
    /// The names that the units may use although the captured program lacks them. Code that never runs uses such names.
    pub may_be_missing: BTreeSet<String>,
    pub leniency: Leniency,
    /// These bytes are no part of the result.
    pub ignored: SpanSet,
    /// Following the program's pointers takes time, so a check that another one will follow does without their names and types.
    pub needs_names: bool,
    /// Each of these is the position of a unit, the index of one of its sections, and the offset of an instruction there.
    pub watched: Vec<(usize, u32, u32)>,
}

/// What the user accepts as the same result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leniency {
    /// The relative error that a floating-point number may have.
    pub tolerance: f64,
    /// The variables and pointers whose memory may differ, by the names that a wrong result is told in.
    pub ignored_names: Vec<String>,
}

/// Time some units on a slice against others. An empty list stands for the captured code.
#[derive(Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub baseline: Vec<UnitObject>,
    pub variant: Vec<UnitObject>,
    /// Whether the allocator may go other ways than in the application. The worker can verify nothing after that.
    pub allocates_differently: bool,
    /// Each series places the baseline and the variant this far into a page.
    pub offsets: Vec<[u64; 2]>,
    /// How many pairs a series has.
    pub pairs: u64,
}

/// A unit that has been compiled to replace the captured one.
#[derive(Debug, Serialize, Deserialize)]
pub struct UnitObject {
    pub bytes: Vec<u8>,
    /// An address in the executable or library that the captured unit is a part of.
    pub home: Addr,
    /// Those of its symbols that the symbol tables of the application's own files have.
    pub symbols: BTreeMap<String, CapturedSymbol>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CapturedSymbol {
    /// For a thread-local variable, this is the distance from the thread pointer.
    pub address: Addr,
    /// A local symbol may be some file's private function, whose name a library has too.
    pub is_local: bool,
    /// A function has this if its compiler has left no room for a jump.
    pub start: Option<MovedStart>,
}

/// A worker that gdb starts with this variable runs a slice once, with the [`DebuggedUnits`] in the file that it names.
///
/// Before that, it writes gdb's commands for their symbols to a file of the same name with [`GDB_COMMANDS`] as its extension,
/// and stops at a breakpoint.
pub const DEBUGGED_UNITS: &str = "CERE_DEBUGGED_UNITS";
pub const GDB_COMMANDS: &str = "gdb";

#[derive(Serialize, Deserialize)]
pub struct DebuggedUnits(pub Vec<UnitObject>);
record!(DebuggedUnits, b"CEREDBGU", "units for a debugger");
