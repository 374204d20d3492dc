//! How to get the program's own state back at any instruction of translated code.

use cere_process::Addr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pc {
    At(Addr),
    /// Just after a system call, which has left our address in `rcx`.
    AfterCall(Addr),
    /// In the thread's `TARGET` word.
    #[default]
    Target,
}

/// Why translated code calls the tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    Lookup,
    Link,
    Fault,
    /// The marker at the program counter, of this length, is to be executed.
    Marker {
        length: u8,
    },
}

/// A block has started and not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub counter: u32,
    /// Its instructions that have been executed.
    pub done: u16,
    /// Whether its counter has gone up already.
    pub counted: bool,
}

/// A variable counter holds work that has not been done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    /// As much as the thread's `AMOUNT` word says.
    Amount(u32),
    /// The repetitions that are left.
    Repetitions(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub(super) pc: Pc,
    /// A bit for each general register whose value is in the thread's area.
    pub(super) saved: u16,
    pub progress: Option<Progress>,
    pub excess: Option<Excess>,
    pub trap: Option<Trap>,
}

impl State {
    /// Between two blocks.
    pub(super) fn at(pc: Addr) -> Self {
        Self { pc: Pc::At(pc), ..Self::default() }
    }
}

/// The state from this offset in the arena until the next mark.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub offset: u32,
    pub state: State,
}
