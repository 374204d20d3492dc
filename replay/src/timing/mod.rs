//! The parent's side of timing a codelet: it runs workers, and turns their times into the report's numbers.

mod comparison;
mod table;
mod turns;

pub use table::{Chosen, Table};
