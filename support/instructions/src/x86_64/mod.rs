//! The instructions of x86-64, as the iced-x86 decoder gives them.

pub mod entry;
pub mod listing;
pub mod operands;
pub mod price;
pub mod rules;
