//! The reasons for which the search for a closed form ends without one.

use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GiveUp {
    /// More time might have helped.
    #[error("no closed form was found in time")]
    OutOfTime,
    /// The problem is beyond the method, and the text says what in it.
    #[error("there is no closed form for {0}")]
    Beyond(&'static str),
}

pub const OVERFLOW: GiveUp = GiveUp::Beyond("numbers of more than 127 bits");

pub type Result<T, E = GiveUp> = std::result::Result<T, E>;

pub fn check_time(deadline: Instant) -> Result<()> {
    if Instant::now() > deadline { Err(GiveUp::OutOfTime) } else { Ok(()) }
}
