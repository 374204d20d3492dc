//! The reasons why a launch cannot be counted.

use cere_freq_kernel::Place;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel has something that rules out counting, such as recursion.
    #[error("it has {0}")]
    Refused(String, Option<Place>),
    /// The launch lacks the arguments of these names.
    #[error("its branches depend on {}", .0.join(", "))]
    Missing(Vec<String>),
    #[error(
        "in block {block:?}, thread {thread:?} branches on an undefined value, from a division by zero, a shift or \
         conversion out of range, or a variable that was never set"
    )]
    Undefined { place: Option<Place>, block: [u32; 3], thread: [u32; 3] },
    #[error("counting would take too long: {0}")]
    TooLong(String),
    #[error("a count does not fit in 128 bits")]
    TooLarge,
}
