//! What a codelet is asked, and what it answers.

use crate::{Cycles, Invocation};
use cere_process::rounding::Tolerance;
use serde::{Deserialize, Serialize};

/// The exit code of a replay that computed a wrong result.
pub const WRONG_RESULT: u8 = 4;

/// On an idle machine, threads wait for a core for a few percent of their time at most.
const MAX_WAITING: f64 = 10.0;

/// The state of the caches and of the branch predictor before each timed call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Warmup {
    /// The region's data has just been read, and the predictor has seen this call.
    #[default]
    Workload,
    /// Other data has pushed the region's out of the core's own caches, into the shared one.
    Distant,
    /// Half of its lines have left the shared cache too, as when other programs compete for it.
    HalfEvicted,
    /// The data is in no cache.
    Evicted,
    /// As `Workload`, and the predictor has forgotten the call.
    Scrubbed,
    DistantScrubbed,
    /// Neither the data nor the code is in any cache.
    Cold,
    /// Cold, and then the pages that the application used before the invocation are read in order.
    Pagetrace,
    /// Half of its lines have been pushed into the shared cache. Records hold a state by its place in this list.
    HalfDistant,
    /// Three quarters have.
    MostlyDistant,
}

impl Warmup {
    pub const ALL: [Self; 10] = [
        Self::Workload,
        Self::HalfDistant,
        Self::MostlyDistant,
        Self::Distant,
        Self::HalfEvicted,
        Self::Evicted,
        Self::Scrubbed,
        Self::DistantScrubbed,
        Self::Cold,
        Self::Pagetrace,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Workload => "WORKLOAD",
            Self::HalfDistant => "HALF_DISTANT",
            Self::MostlyDistant => "MOSTLY_DISTANT",
            Self::Distant => "DISTANT",
            Self::HalfEvicted => "HALF_EVICTED",
            Self::Evicted => "EVICTED",
            Self::Scrubbed => "SCRUBBED",
            Self::DistantScrubbed => "DISTANT_SCRUBBED",
            Self::Cold => "COLD",
            Self::Pagetrace => "PAGETRACE",
        }
    }
}

/// A short call runs untimed first, until the core has learnt it as it would in a codelet's own repetitions.
pub fn rehearsals(cycles: Cycles) -> u64 {
    if cycles.0 > 10_000_000 { 0 } else { (1_000_000 / cycles.0.max(1)).clamp(1, 8) }
}

/// A warm-up that the user names, or `AUTO`: the one that matches the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarmupChoice(pub Option<Warmup>);

impl WarmupChoice {
    pub fn name(self) -> &'static str {
        self.0.map_or("AUTO", Warmup::name)
    }

    /// What matching may pick from, the default first. Those that scrub come last, so as not to spoil the others.
    pub fn states(self) -> Vec<Warmup> {
        let automatic = || Warmup::ALL.into_iter().take_while(|&state| state != Warmup::Cold).collect();
        self.0.map_or_else(automatic, |only| vec![only])
    }
}

impl std::str::FromStr for WarmupChoice {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let all = || [None].into_iter().chain(Warmup::ALL.map(Some)).map(Self);
        let found = all().find(|choice| choice.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("use one of {}", all().map(Self::name).collect::<Vec<_>>().join(", ")))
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
    /// Of the machine that replayed.
    pub tsc_hz: Option<u64>,
    pub processor: Option<String>,
    /// Null where `invocations` do not stand for the whole region.
    pub application: Option<Application>,
    /// Null for a serial region.
    #[serde(default)]
    pub parallel: Option<Parallel>,
}

/// How a parallel region was replayed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parallel {
    /// Those of the report's times.
    pub threads: u32,
    pub captured_threads: u32,
    /// Whether a `num_threads` clause chose those.
    #[serde(default)]
    pub has_clause: bool,
    /// The relative difference that floating-point results were allowed. Null when they had to be equal.
    pub tolerance: Option<Tolerance>,
    /// The cores that the threads could use.
    pub cores: u32,
    /// One row for the application's threads, and one for each other number that was asked for.
    pub scaling: Vec<Scaling>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    pub threads: u32,
    pub verified: bool,
    pub reason: Option<String>,
    pub predicted_cycles: Option<Cycles>,
    /// Over the application's threads, timed in turns with these.
    pub speedup: Option<f64>,
    /// The traced run, if this region alone changed by that much.
    pub application_cycles: Option<Cycles>,
    /// In place of `speedup`, where the result differs in so few words that the replay did the same work.
    pub unverified_speedup: Option<f64>,
    /// Half the width of the 95% interval around either, in percent. Null with fewer than five repetitions.
    #[serde(default)]
    pub noise: Option<f64>,
    /// The percentage of their time that the threads were ready, and had no core. Null where Linux does not tell.
    #[serde(default)]
    pub waiting: Option<f64>,
    /// Whether other work slowed some of the cores in most of the turns that the speed-up is from.
    #[serde(default)]
    pub disturbed: bool,
}

impl Parallel {
    /// Leaves no speed-up where other work has spoilt a row's times, or the times that they are compared with.
    pub fn withhold_spoilt(mut self) -> Self {
        let cores = self.cores;
        let is_crowded = |row: &Scaling| row.threads <= cores && row.waiting > Some(MAX_WAITING);
        let is_base_crowded = self.scaling.iter().any(|row| row.threads == self.captured_threads && is_crowded(row));
        for row in self.scaling.iter_mut().filter(|row| row.threads != self.captured_threads) {
            if is_base_crowded || is_crowded(row) || row.disturbed {
                row.speedup = None;
                row.unverified_speedup = None;
                row.application_cycles = None;
            }
        }
        self
    }

    /// A warning, where the threads did not have their cores to themselves.
    pub fn doubt(&self) -> Option<String> {
        let worst = self
            .scaling
            .iter()
            .filter(|row| row.threads <= self.cores)
            .filter_map(|row| row.waiting)
            .reduce(f64::max)
            .filter(|&percent| percent > MAX_WAITING);
        let Some(worst) = worst else {
            let words = "other work, which may be another virtual machine's, slowed some of the cores, so a speed-up \
                         would be far off: try again";
            return self.scaling.iter().any(|row| row.disturbed).then(|| words.into());
        };
        Some(format!(
            "other programs kept the threads from their cores for up to {worst:.0}% of the time, so the times are wrong: \
             try again on an idle machine"
        ))
    }
}

impl Scaling {
    /// An unverified one stands in brackets.
    pub fn speedup_in_words(&self) -> String {
        let unverified = self.unverified_speedup.map(|speedup| format!("({speedup:.2})"));
        self.speedup.map(|speedup| format!("{speedup:.2}")).or(unverified).unwrap_or("-".into())
    }
}

/// What `--tolerance` takes.
pub fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..1.0).contains(value)).ok_or("give a number from 0 to under 1, such as 1e-9")
}

/// What `--threads` takes, such as `1,2,4`.
#[derive(Clone, Debug)]
pub struct ThreadCounts(pub Vec<u32>);

impl std::str::FromStr for ThreadCounts {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        use cere_process::threads::MAX_THREADS;
        let count = |word: &str| word.trim().parse().ok().filter(|count| (1..=MAX_THREADS as u32).contains(count));
        let counts = text.split(',').map(count).collect::<Option<_>>();
        counts.map(Self).ok_or_else(|| format!("give numbers from 1 to {MAX_THREADS}, such as 1,2,4"))
    }
}

impl std::fmt::Display for ThreadCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    }
}

impl std::fmt::Display for Parallel {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "threads: {} (the application had {})", self.threads, self.captured_threads)?;
        if let Some(tolerance) = self.tolerance {
            write!(f, "; they may add in any order, so the relative tolerance is {tolerance}")?;
        }
        if self.scaling.len() > 1 {
            write!(f, "\n{:>12} {:>14} {:>14} {:>20}", "threads", "cycles", "speed-up", "application cycles")?;
            for row @ Scaling { threads, reason, predicted_cycles, application_cycles, .. } in &self.scaling {
                let [cycles, whole] = [predicted_cycles, application_cycles]
                    .map(|cycles| cycles.map_or("-".into(), |cycles| cycles.to_string()));
                let speedup = row.speedup_in_words();
                write!(f, "\n{threads:>12} {cycles:>14} {speedup:>14} {whole:>20}")?;
                row.noise.iter().try_for_each(|noise| write!(f, "  ±{noise:.0}%"))?;
                match reason {
                    Some(reason) => write!(f, "  NOT verified: {reason}")?,
                    None if *threads > self.cores => write!(f, "  (on {} cores)", self.cores)?,
                    None => {}
                }
            }
        }
        self.doubt().iter().try_for_each(|doubt| write!(f, "\nwarning: {doubt}"))
    }
}

/// A region's part in the run that it was traced in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub cycles: Cycles,
    pub shares: Vec<Share>,
}

impl Application {
    pub fn coverage(&self) -> f64 {
        self.shares.iter().map(|share| share.percent).sum()
    }
}

/// The part of the traced run in which exactly these regions were active, outermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub regions: Vec<String>,
    pub percent: f64,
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
        self.parallel.iter().try_for_each(|parallel| writeln!(f, "{parallel}"))?;
        match (self.predicted_cycles, &self.reason) {
            (Some(cycles), _) => write!(f, "verified; predicted cycles: {cycles} ({} warm-up)", self.warmup.name()),
            (None, _) if self.verified => write!(f, "verified; no prediction"),
            (None, reason) => write!(f, "NOT verified: {}", reason.as_deref().unwrap_or_default()),
        }
    }
}
