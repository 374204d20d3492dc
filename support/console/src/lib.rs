//! What a user sees of a command: messages and progress on standard error, the result on standard output, and the exit code.
#![forbid(unsafe_code)]

pub mod log;
pub mod table;

/// The exit codes beside 0 for success, 1 for a failure and 2 for wrong usage.
pub mod exit {
    /// The command worked, and found something that the user asked it to fail for.
    pub const FINDING: u8 = 3;
    /// Code computed another result than it must.
    pub const WRONG_RESULT: u8 = 4;
}
