//! What the user's settings for binding threads come down to, whichever variables they are given in.

use super::topology::Place;

/// How threads are dealt out over a list of places.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Unbound,
    /// All threads share the first place.
    Primary,
    /// The threads take neighbouring places.
    Close,
    /// The threads take places that are as far apart as possible.
    Spread,
    /// Each thread takes the next place, and after the last place comes the first again.
    InTurn,
}

pub struct Request {
    pub policy: Policy,
    /// The places may name hardware threads that this process cannot use.
    pub places: Vec<Place>,
    /// The setting that gave the places, in words for a message.
    pub setting: String,
}
