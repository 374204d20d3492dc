//! What a codelet is asked, and what it answers.

use crate::{Cycles, Invocation};
use serde::{Deserialize, Serialize};

/// The exit code of a replay that computed a wrong result.
pub const WRONG_RESULT: u8 = 4;

/// The state of the caches before each timed call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Warmup {
    /// The region's data and code are evicted.
    Cold,
    /// The region's data has just been read.
    #[default]
    Workload,
    /// Evicted, and then the pages that the application used before the invocation are read in order.
    Pagetrace,
}

impl Warmup {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cold => "COLD",
            Self::Workload => "WORKLOAD",
            Self::Pagetrace => "PAGETRACE",
        }
    }
}

impl std::str::FromStr for Warmup {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |mode: &Self| mode.name().eq_ignore_ascii_case(text.trim());
        [Self::Cold, Self::Workload, Self::Pagetrace].into_iter().find(named).ok_or("use COLD, WORKLOAD or PAGETRACE")
    }
}

/// The JSON that a codelet prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub region: String,
    pub verified: bool,
    /// Why not.
    pub reason: Option<String>,
    pub warmup: Warmup,
    /// The weighted sum over `invocations`. Null unless verified.
    pub predicted_cycles: Option<Cycles>,
    /// The verified ones.
    pub invocations: Vec<Replayed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replayed {
    pub invocation: Invocation,
    pub weight: f64,
    /// The median of the repetitions.
    pub cycles: Cycles,
    pub repetitions: u64,
    /// Their sum.
    pub total_cycles: Cycles,
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(f, "{}\n{:>12} {:>14} {:>14} {:>12}", self.region, "invocation", "weight", "cycles", "repetitions")?;
        for Replayed { invocation, weight, cycles, repetitions, .. } in &self.invocations {
            writeln!(f, "{invocation:>12} {weight:>14.1} {cycles:>14} {repetitions:>12}")?;
        }
        match (self.predicted_cycles, &self.reason) {
            (Some(cycles), _) => write!(f, "verified; predicted cycles: {cycles} ({} warm-up)", self.warmup.name()),
            (None, reason) => write!(f, "NOT verified: {}", reason.as_deref().unwrap_or_default()),
        }
    }
}
