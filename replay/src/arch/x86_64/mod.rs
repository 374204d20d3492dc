//! The loader's machine code for x86-64.

mod call;
mod detour;
mod hook_state;
mod marks;
mod patched_step;
mod predictor;
mod relocation;
mod side_stack;
mod steps;
mod tiles;

pub use call::{call_region, continue_on};
pub use detour::{DETOUR_BYTES, detour, short_jump, target_of_short_jump};
pub use hook_state::HOOK_STATE;
pub use marks::{between_marks, mark};
pub use predictor::scrub_predictor;
pub use relocation::{Fixup, SLOT_BYTES, is_call, slot};
pub use side_stack::on_side_stack;
pub use steps::{HOOK_FRAME_BYTES, LoggedStep, SAVED_REGISTERS, slice_thunk, step_hook};
pub use tiles::allow_optional_registers;
