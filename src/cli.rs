//! The command line.

use crate::commands::{hybrid, tune};
use crate::tuning::slurm::TASK_COMMAND;
use cere_cluster::hot::MIN_SHARE;
use cere_dumps_format::Invocation;
use cere_dumps_format::plan::ASSEMBLE;
use cere_dumps_format::replay::{ThreadCounts, WarmupChoice, fraction};
use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;

pub const DEFAULT_MAX_DUMP_BYTES: u64 = 512 << 20;
pub const DEFAULT_MAX_ERROR: f64 = 15.0;

/// Cuts the hot loops out of a C, C++ or Fortran program as codelets: executables that replay a loop from its captured
/// memory, and prove that they compute the same result.
#[derive(Parser)]
#[command(
    name = "cere",
    version,
    after_help = "Start with:\n  \
    cere extract --build-cmd \"make CC=cerec\" --clean-cmd \"make clean\" --run-cmd \"./app input\"\n\n\
    A REGION is a full name, FILE:LINE, or any part of a name that is unique."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// The MPI rank to capture and replay. It stays chosen until another is [default: 0]
    #[arg(long, global = true, value_name = "N")]
    pub rank: Option<u32>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Do the whole job: find the hot regions, capture them, and check their replays
    Extract(Extract),
    /// Write a region's codelet as one executable that needs nothing else
    Export(Export),
    /// Try a list of compiler flags on codelets, and reject those that change the result
    Flag(tune::Flag),
    /// Search for each region's best compiler flags
    Tune(tune::Tune),
    /// Build the application with each region's best flags, and time it against the plain build
    Hybrid(hybrid::Hybrid),
    /// Predict the application's time with other numbers of OpenMP threads
    Scale(crate::commands::scale::Scale),
    /// Set two machines' replays side by side, and predict the application's time on the second
    Compare {
        /// What codelets printed with --json on the first machine
        #[arg(value_name = "A.json")]
        first: PathBuf,
        /// The same from the second
        #[arg(value_name = "B.json")]
        second: PathBuf,
    },
    /// Write what has been measured as one HTML page
    Report(crate::commands::report::Report),
    /// Save the build and run commands in cere.json
    Configure(Configure),
    /// Measure the run's length, and where its time goes
    Profile {
        /// Accepted; one run measures both
        #[arg(long)]
        app: bool,
        /// Accepted; one run measures both
        #[arg(long)]
        regions: bool,
        /// Build and measure again
        #[arg(short, long)]
        force: bool,
    },
    /// List the regions with their share of the run, and write regions.csv
    Regions {
        /// List every loop, without running the application
        #[arg(long = "static")]
        without_running: bool,
        /// Add each region's cycles, estimated from its share
        #[arg(long, conflicts_with = "without_running")]
        estimate_cycles: bool,
    },
    /// Time every invocation of some regions
    Trace {
        #[command(flatten)]
        regions: RegionList,
        /// Only build
        #[arg(long)]
        norun: bool,
        /// Print the cycles of this invocation
        #[arg(short, long, value_name = "N", conflicts_with = "norun")]
        read: Option<Invocation>,
        /// Trace again
        #[arg(short, long)]
        force: bool,
    },
    /// Choose the invocations that stand for a region
    Selectinv {
        #[arg(long)]
        region: String,
        /// Write each cluster's members to a file
        #[arg(long)]
        dump_clusters: bool,
        /// Accepted; the same trace always gives the same choice
        #[arg(short, long)]
        force: bool,
    },
    /// Save the memory that invocations touch
    Capture(Capture),
    /// Replay a region, verify its result, and time it
    Replay(Replay),
    /// Compare regions' replayed times with their times in the application
    CheckMatching {
        #[command(flatten)]
        regions: RegionList,
        /// Write each cluster's members to a file
        #[arg(long)]
        dump_clusters: bool,
        #[command(flatten)]
        matching: Matching,
    },
    /// Select the matching regions that cover the most of the run
    SelectMaxCov(Selection),
    /// Select the matching regions that are cheapest to replay, within two points of the most coverage
    SelectIlp(Selection),
    /// Build and run the application with a timing library's markers around some regions
    Instrument(crate::commands::instrument::Instrument),
    /// Compare a region's machine code in the plain application with its replay's
    Check(crate::commands::check::Check),
    /// Say whether regions do input or output
    IoChecker(crate::commands::io_checker::IoChecker),
    #[command(name = crate::wrapper::linking::CAPTURE_COMMAND, hide = true)]
    CaptureProcess(crate::steps::by_hand::Process),
    /// Count the floating-point operations that the processor executes, in any program
    Flops(crate::commands::flops::Flops),
    #[command(flatten)]
    Counters(crate::commands::count::Command),
    /// Link cerec, cerec++, ceref and the bf commands into a folder, for use by hand
    Wrappers {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Count how often each block and line of a CUDA kernel runs, without running it
    Freq(Box<crate::commands::freq::Freq>),
    /// Build with each technique of branch fusion, and compare the code's size
    Size(crate::commands::size::Size),
    /// Say what is done, what is stale, and what takes up space
    Status,
    /// Free the space of stale results, caches and leftovers
    Clean(crate::commands::status::Clean),
    #[command(flatten)]
    Manuals(crate::commands::manuals::Command),
    /// Say what this machine lacks, and how to mend it
    Doctor,
    #[command(name = ASSEMBLE, hide = true)]
    AssembleRegion { mid_end: String, back_end: String },
    #[command(name = TASK_COMMAND, hide = true)]
    SlurmTask { folder: PathBuf, task: usize },
}

#[derive(Args)]
pub struct Export {
    #[arg(long, required_unless_present = "codelet")]
    pub region: Option<String>,
    /// Where to write it
    #[arg(short, long, value_name = "FILE", required_unless_present = "ir")]
    pub output: Option<PathBuf>,
    /// Write the region's IR instead: to this file, to that of -o, or to standard output
    #[arg(long, value_name = "FILE")]
    pub ir: Option<Option<PathBuf>>,
    /// Take the IR from an exported codelet
    #[arg(long, value_name = "FILE", requires = "ir", conflicts_with = "region")]
    pub codelet: Option<PathBuf>,
    /// Export this invocation alone, as after `capture --stop-early` [default: the representatives]
    #[arg(long, value_name = "N", conflicts_with = "ir")]
    pub invocation: Option<Invocation>,
    #[command(flatten)]
    pub limit: Limit,
}

#[derive(Args)]
pub struct Extract {
    /// Builds the application with cerec, cerec++ or ceref [default: as in cere.json]
    #[arg(long, value_name = "COMMAND")]
    pub build_cmd: Option<String>,
    /// Runs it, the same way each time [default: as in cere.json]
    #[arg(long, value_name = "COMMAND")]
    pub run_cmd: Option<String>,
    /// Removes what the build made [default: as in cere.json, or remove what the wrappers wrote]
    #[arg(long, value_name = "COMMAND")]
    pub clean_cmd: Option<String>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub struct Configure {
    /// Builds the application with cerec, cerec++ or ceref
    #[arg(long, value_name = "COMMAND")]
    pub build_cmd: String,
    /// Runs it, the same way each time
    #[arg(long, value_name = "COMMAND")]
    pub run_cmd: String,
    /// Removes what the build made [default: remove what the wrappers wrote]
    #[arg(long, value_name = "COMMAND")]
    pub clean_cmd: Option<String>,
    /// Accepted; every trace can cover several regions
    #[arg(long)]
    pub multiple_trace: bool,
    /// Accepted; OpenMP regions need no switch
    #[arg(long)]
    pub omp: bool,
    /// Where `cere regions` writes its table
    #[arg(long, value_name = "FILE", default_value_os_t = crate::config::default_regions_file())]
    pub regions_infos: PathBuf,
}

#[derive(Args)]
#[group(required = true)]
pub struct RegionList {
    /// One region, or several separated by `;`
    #[arg(long)]
    pub region: Option<String>,
    /// A file with one region a line
    #[arg(long, value_name = "FILE")]
    pub regions_file: Option<PathBuf>,
}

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

#[derive(Args)]
pub struct Capture {
    /// One region, or several separated by `;`
    #[arg(long)]
    pub region: String,
    /// Such as `3,7`, or `1,2;5` for two regions [default: the representatives, and the first]
    #[arg(long, value_name = "LIST", value_parser = invocation_lists)]
    pub invocation: Option<InvocationLists>,
    /// Only build
    #[arg(long)]
    pub norun: bool,
    /// End the run after the last dump. With --invocation, a program that never ends needs no trace either
    #[arg(long)]
    pub stop_early: bool,
    /// Capture again, with the C library's routines that every x86-64 processor can run
    #[arg(long)]
    pub portable: bool,
    /// Capture again what already has a dump
    #[arg(short, long)]
    pub force: bool,
    #[command(flatten)]
    pub limit: Limit,
}

#[derive(Clone)]
pub struct InvocationLists(pub Vec<Vec<Invocation>>);

fn invocation_lists(text: &str) -> Result<InvocationLists, String> {
    text.split(';').map(|list| list.split(',').map(str::parse).collect()).collect::<Result<_, _>>().map(InvocationLists)
}

#[derive(Args)]
pub struct Replay {
    #[arg(long)]
    pub region: String,
    /// Replay this invocation [default: the representatives]
    #[arg(long, value_name = "N")]
    pub invocation: Option<Invocation>,
    /// Timed calls of each invocation [default: 10]
    #[arg(long, visible_alias = "repetitions", value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    pub invitro_callcount: Option<u64>,
    #[command(flatten)]
    pub threads: Threads,
    #[command(flatten)]
    pub state: State,
    #[command(flatten)]
    pub tools: crate::commands::replay::Tools,
    /// Accepted; a replay is never linked
    #[arg(long = "static")]
    pub statically: bool,
    /// Verify the result, and report no time
    #[arg(long)]
    pub noinstrumentation: bool,
    /// Only write the codelet, to .cere/replays/REGION.codelet
    #[arg(long)]
    pub norun: bool,
    /// Accepted; every replay measures again
    #[arg(short, long)]
    pub force: bool,
    #[command(flatten)]
    pub limit: Limit,
}
