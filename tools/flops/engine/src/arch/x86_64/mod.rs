mod assembler;
mod block;
mod cost;
pub mod layout;
pub mod listing;
mod meter;
mod registers;
pub mod rules;
mod state;
mod translate;

pub use assembler::{Assembler, point_link};
pub use block::{Block, LONGEST_INSTRUCTION, Obstacle, Reader};
pub use registers::{AUDIT_ARCHITECTURE, CALL_GADGET, Frame, Registers, TRAP_CALL, TRAP_KEY, takes_our_registers};
pub use state::{Excess, Mark, Progress, State, Trap};
pub use translate::{Exit, table_index};
