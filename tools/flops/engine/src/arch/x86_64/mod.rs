//! Decodes x86-64 code, writes its translation, and recovers the program's registers from a stopped thread.
//!
//! `block` decodes a block, and `translate` turns it into code that does the same and counts. `counting` writes the
//! additions to the counters, and `assembler` is what both write through. `state` records, for each translated
//! instruction, how `registers` can get the program's own registers back.

mod assembler;
mod block;
mod counting;
pub mod layout;
mod registers;
mod state;
mod translate;

pub use assembler::{Assembler, Link, point_link};
pub use block::{Block, BlockDecoder, LONGEST_INSTRUCTION, Obstacle};
pub use registers::{
    AUDIT_ARCHITECTURE, CALL_GADGET, GADGET_NAME_OFFSET, Registers, SignalFrame, TRAP_CALL, TRAP_KEY,
    arch_prctl_conflict,
};
pub use state::{Excess, Progress, State, StateMark, Trap};
pub use translate::{Exit, table_index};
