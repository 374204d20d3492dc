//! The loader's machine code for x86-64.

mod call;
mod marks;
mod predictor;
mod relocation;
mod side_stack;
mod steps;
mod tiles;

pub use call::{call_region, continue_on};
pub use marks::{between_marks, mark};
pub use predictor::scrub_predictor;
pub use relocation::{Fixup, SLOT_BYTES, is_call, slot};
pub use side_stack::on_side_stack;
pub use steps::{DETOUR_BYTES, HOOK_STATE, LoggedStep, SAVED_REGISTERS, detour, short_jump, slice_thunk, step_hook};
pub use tiles::allow_optional_registers;
