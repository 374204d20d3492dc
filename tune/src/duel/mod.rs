//! Sets two builds of the whole application against each other: a *baseline*, whose results are known to be right, and a *challenger*.

mod arena;
mod builds;
mod kept;
mod race;
mod runs;
mod sides;

pub use arena::{Arena, Duel, Terms};
pub use builds::Builds;
pub use kept::KeptBuild;
pub use race::race;
pub use runs::{RunFacts, program_texts, run_baseline, run_challenger};
pub use sides::{Side, TwoSided};

const LOG_NAME: &str = "Compare";

/// Whether a challenger with this interval of its speed-up is clearly slower.
pub fn is_slower([_, highest]: [f64; 2]) -> bool {
    const LEAST_SPEEDUP: f64 = 0.97;
    highest < LEAST_SPEEDUP
}
