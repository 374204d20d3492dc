//! The settings of a replay that a codelet stores or takes as options, and the JSON report that it prints.

use crate::{Cycles, Invocation};
use cere_process::rounding::Tolerance;
use cere_process::threads::MAX_THREADS;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The exit code of a replay that computed a wrong result.
pub const WRONG_RESULT: u8 = 4;

/// Threads that wait for a core for more than this percentage of their time give wrong times. On an idle machine they
/// wait for a few percent at most.
const MAX_WAITING: f64 = 10.0;

/// The state of the caches and of the branch predictor before each timed call.
///
/// Records hold a state by its position in this list, so new states go at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Warmup {
    /// The region's data has just been read, and the predictor has seen this call.
    #[default]
    Workload,
    /// Other data has pushed the region's out of the core's own caches, into the shared one.
    Distant,
    /// Half of its pages have left the shared cache too, as when other programs compete for it.
    HalfEvicted,
    /// The data is in no cache.
    Evicted,
    /// The data is as in `Workload`, and the predictor has forgotten the call.
    Scrubbed,
    /// The data is as in `Distant`, and the predictor has forgotten the call.
    DistantScrubbed,
    /// Neither the data nor the code is in any cache.
    Cold,
    /// The caches are made cold, and then the pages that the application used before the invocation are read in order.
    Pagetrace,
    /// Half of the data's pages have been pushed into the shared cache.
    HalfDistant,
    /// Three quarters of the data's pages have been pushed into the shared cache.
    MostlyDistant,
}

impl Warmup {
    /// Matching tries the states in this order. Those that scrub come late, so that they do not spoil the others.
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

    /// Whether the state fills the branch predictor with noise.
    pub fn scrubs(self) -> bool {
        matches!(self, Self::Scrubbed | Self::DistantScrubbed)
    }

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

/// A warm-up that the user names. `None` stands for `AUTO`, which is the one that matches the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarmupChoice(pub Option<Warmup>);

impl WarmupChoice {
    pub fn name(self) -> &'static str {
        self.0.map_or("AUTO", Warmup::name)
    }

    /// Returns the states that matching may pick from, with the default first.
    pub fn states(self) -> Vec<Warmup> {
        match self.0 {
            Some(only) => vec![only],
            None => Warmup::ALL.into_iter().take_while(|&state| state != Warmup::Cold).collect(),
        }
    }
}

impl std::str::FromStr for WarmupChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices: Vec<_> = [None].into_iter().chain(Warmup::ALL.map(Some)).map(Self).collect();
        if let Some(&choice) = choices.iter().find(|choice| choice.name().eq_ignore_ascii_case(text.trim())) {
            return Ok(choice);
        }
        let names: Vec<_> = choices.into_iter().map(Self::name).collect();
        Err(format!("use one of {}", names.join(", ")))
    }
}

/// Parses the value of `--tolerance`.
pub fn fraction(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(value) if (0.0..1.0).contains(&value) => Ok(value),
        _ => Err("give a number from 0 to under 1, such as 1e-9"),
    }
}

/// The value of `--threads`, such as `1,2,4`.
#[derive(Clone, Debug)]
pub struct ThreadCounts(pub Vec<u32>);

impl std::str::FromStr for ThreadCounts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse_count = |word: &str| match word.trim().parse() {
            Ok(count) if (1..=MAX_THREADS as u32).contains(&count) => Ok(count),
            _ => Err(format!("give numbers from 1 to {MAX_THREADS}, such as 1,2,4")),
        };
        text.split(',').map(parse_count).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for ThreadCounts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words: Vec<_> = self.0.iter().map(u32::to_string).collect();
        f.write_str(&words.join(","))
    }
}

/// A region's part in the run that it was traced in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    /// The length of the whole run.
    pub cycles: Cycles,
    pub shares: Vec<Share>,
}

impl Application {
    /// Returns the percentage of the run in which the region was active.
    pub fn coverage(&self) -> f64 {
        self.shares.iter().map(|share| share.percent).sum()
    }
}

/// The part of the traced run in which exactly these regions were active. The outermost region comes first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub regions: Vec<String>,
    pub percent: f64,
}

/// The JSON that a codelet prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub region: String,
    pub verified: bool,
    /// Why the replay is not verified.
    pub reason: Option<String>,
    pub warmup: Warmup,
    /// The weighted sum over `invocations`. It is null unless the replay is verified.
    pub predicted_cycles: Option<Cycles>,
    /// Only the verified invocations are listed.
    pub invocations: Vec<Replayed>,
    /// The rate of the time-stamp counter on the machine that replayed.
    pub tsc_hz: Option<u64>,
    pub processor: Option<String>,
    /// This is null if `invocations` do not stand for the whole region.
    pub application: Option<Application>,
    /// This is null for a serial region.
    #[serde(default)]
    pub parallel: Option<Parallel>,
}

/// The times of one invocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replayed {
    pub invocation: Invocation,
    pub weight: f64,
    /// The median of the repetitions.
    pub cycles: Cycles,
    pub repetitions: u64,
    /// The sum of the repetitions.
    pub total_cycles: Cycles,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.region)?;
        writeln!(f, "{:>12} {:>14} {:>14} {:>12}", "invocation", "weight", "cycles", "repetitions")?;
        for Replayed { invocation, weight, cycles, repetitions, .. } in &self.invocations {
            writeln!(f, "{invocation:>12} {weight:>14.1} {cycles:>14} {repetitions:>12}")?;
        }
        if let Some(parallel) = &self.parallel {
            writeln!(f, "{parallel}")?;
        }
        match self.predicted_cycles {
            Some(cycles) => write!(f, "verified; predicted cycles: {cycles} ({} warm-up)", self.warmup.name()),
            None if self.verified => write!(f, "verified; no prediction"),
            None => write!(f, "NOT verified: {}", self.reason.as_deref().unwrap_or_default()),
        }
    }
}

/// How a parallel region was replayed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parallel {
    /// The number of threads that the report's times were taken with.
    pub threads: u32,
    pub captured_threads: u32,
    /// Whether a `num_threads` clause chose the captured number.
    #[serde(default)]
    pub has_clause: bool,
    /// The relative difference that floating-point results were allowed. It is null if they had to be equal.
    pub tolerance: Option<Tolerance>,
    /// How many cores the threads could use.
    pub cores: u32,
    /// There is one row for the application's number of threads, and one for each other number that was asked for.
    pub scaling: Vec<Scaling>,
}

/// The replay with one number of threads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    pub threads: u32,
    pub verified: bool,
    pub reason: Option<String>,
    pub predicted_cycles: Option<Cycles>,
    /// The speed-up over the application's number of threads, which was timed in turns with this one.
    pub speedup: Option<f64>,
    /// How long the traced run would take if this region alone changed by that much.
    pub application_cycles: Option<Cycles>,
    /// This takes the place of `speedup` when the result is wrong in so few words that the replay did the same work.
    pub unverified_speedup: Option<f64>,
    /// Half the width of the 95% interval around either speed-up, in percent. It is null with fewer than five
    /// repetitions.
    #[serde(default)]
    pub noise: Option<f64>,
    /// The percentage of their time in which the threads were ready to run and had no core. It is null if Linux does
    /// not tell.
    #[serde(default)]
    pub waiting: Option<f64>,
    /// Whether other work slowed some of the cores in most of the turns that the speed-up is from.
    #[serde(default)]
    pub disturbed: bool,
}

impl Scaling {
    /// Returns the speed-up for a table. An unverified one stands in brackets.
    pub fn speedup_in_words(&self) -> String {
        match (self.speedup, self.unverified_speedup) {
            (Some(speedup), _) => format!("{speedup:.2}"),
            (None, Some(unverified)) => format!("({unverified:.2})"),
            (None, None) => "-".into(),
        }
    }

    /// Returns the percentage of waiting if other programs are to blame for it. Threads that outnumber the cores wait
    /// anyway.
    fn excessive_waiting(&self, cores: u32) -> Option<f64> {
        self.waiting.filter(|&percent| self.threads <= cores && percent > MAX_WAITING)
    }
}

impl Parallel {
    /// Removes each speed-up for which other work has spoilt the row's times, or the times that they are compared with.
    pub fn withhold_spoilt(mut self) -> Self {
        let is_crowded = |row: &Scaling| row.excessive_waiting(self.cores).is_some();
        let is_base_crowded = self.scaling.iter().any(|row| row.threads == self.captured_threads && is_crowded(row));
        for row in &mut self.scaling {
            if row.threads != self.captured_threads && (is_base_crowded || is_crowded(row) || row.disturbed) {
                row.speedup = None;
                row.unverified_speedup = None;
                row.application_cycles = None;
            }
        }
        self
    }

    /// Returns a warning if the threads did not have their cores to themselves.
    pub fn doubt(&self) -> Option<String> {
        let worst = self.scaling.iter().filter_map(|row| row.excessive_waiting(self.cores)).reduce(f64::max);
        if let Some(worst) = worst {
            return Some(format!(
                "other programs kept the threads from their cores for up to {worst:.0}% of the time, so the times are wrong: \
                 try again on an idle machine"
            ));
        }
        if self.scaling.iter().any(|row| row.disturbed) {
            let warning = "other work, which may be another virtual machine's, slowed some of the cores, so a speed-up \
                           would be far off: try again";
            return Some(warning.into());
        }
        None
    }

    fn write_row(&self, f: &mut fmt::Formatter, row: &Scaling) -> fmt::Result {
        let cell = |cycles: Option<Cycles>| cycles.map_or("-".into(), |cycles| cycles.to_string());
        let cycles = cell(row.predicted_cycles);
        let speedup = row.speedup_in_words();
        let whole_run = cell(row.application_cycles);
        write!(f, "\n{:>12} {cycles:>14} {speedup:>14} {whole_run:>20}", row.threads)?;
        if let Some(noise) = row.noise {
            write!(f, "  ±{noise:.0}%")?;
        }
        if let Some(reason) = &row.reason {
            write!(f, "  NOT verified: {reason}")?;
        } else if row.threads > self.cores {
            write!(f, "  (on {} cores)", self.cores)?;
        }
        Ok(())
    }
}

impl fmt::Display for Parallel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "threads: {} (the application had {})", self.threads, self.captured_threads)?;
        if let Some(tolerance) = self.tolerance {
            write!(f, "; they may add in any order, so the relative tolerance is {tolerance}")?;
        }
        if self.scaling.len() > 1 {
            write!(f, "\n{:>12} {:>14} {:>14} {:>20}", "threads", "cycles", "speed-up", "application cycles")?;
            for row in &self.scaling {
                self.write_row(f, row)?;
            }
        }
        if let Some(doubt) = self.doubt() {
            write!(f, "\nwarning: {doubt}")?;
        }
        Ok(())
    }
}
