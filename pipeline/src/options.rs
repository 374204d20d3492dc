//! The options that the steps take.

use cere_cluster::hot::MIN_SHARE;
use cere_dumps_format::replay::{ThreadCounts, WarmupChoice, fraction};
use clap::Args;

pub const DEFAULT_MAX_DUMP_BYTES: u64 = 512 << 20;
pub const DEFAULT_MAX_ERROR: f64 = 15.0;

#[derive(Args)]
pub struct Limit {
    /// Refuse an invocation that touches more memory than this
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MAX_DUMP_BYTES)]
    pub max_dump_bytes: u64,
}

#[derive(Args)]
#[group(id = "team")]
pub struct Threads {
    /// Threads to replay a parallel region with, such as 2 or 1,2,4 [default: the application's]
    #[arg(long, value_name = "LIST")]
    pub threads: Option<ThreadCounts>,
    /// With another number of threads, accept floating-point results within this relative error
    #[arg(long, value_name = "REL", requires = "threads", value_parser = fraction)]
    pub tolerance: Option<f64>,
}

impl Threads {
    pub fn for_codelet(&self) -> impl Iterator<Item = String> {
        let threads = self.threads.iter().map(|counts| format!("--threads={counts}"));
        threads.chain(self.tolerance.map(|tolerance| format!("--tolerance={tolerance}")))
    }
}

#[derive(Args)]
pub struct State {
    /// The state before each timed call: AUTO (the one that matches the application), WORKLOAD, DISTANT,
    /// HALF_DISTANT, MOSTLY_DISTANT, HALF_EVICTED, EVICTED, SCRUBBED, DISTANT_SCRUBBED, COLD or PAGETRACE
    #[arg(long, value_name = "MODE", env = "CERE_WARMUP", default_value = "AUTO")]
    pub warmup: WarmupChoice,
}

#[derive(Args)]
pub struct Selection {
    /// Examine the regions that own at least this percentage of the run
    #[arg(long, alias = "min_coverage", value_name = "PERCENT", default_value_t = 100.0 * MIN_SHARE, value_parser = percent)]
    pub min_coverage: f64,
    #[command(flatten)]
    pub matching: Matching,
}

impl Selection {
    /// As `extract` has it by default.
    pub fn usual(&Limit { max_dump_bytes }: &Limit) -> Self {
        let (state, limit) = (State { warmup: WarmupChoice(None) }, Limit { max_dump_bytes });
        let matching = Matching { max_error: DEFAULT_MAX_ERROR, runs: 1, state, strict: false, force: false, limit };
        Self { min_coverage: 100.0 * MIN_SHARE, matching }
    }
}

#[derive(Args)]
pub struct Matching {
    /// The largest error, in percent, at which a region matches
    #[arg(long, alias = "max_error", value_name = "PERCENT", default_value_t = DEFAULT_MAX_ERROR, value_parser = percent)]
    pub max_error: f64,
    /// Runs of the application to take pairs from; more narrow the noise
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub runs: u32,
    #[command(flatten)]
    pub state: State,
    /// Exit with 3 when a region does not match
    #[arg(long)]
    pub strict: bool,
    /// Reuse no earlier measurement
    #[arg(short, long)]
    pub force: bool,
    #[command(flatten)]
    pub limit: Limit,
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or("give a number from 0 to 100")
}
