//! The command line.

use crate::commands::{hybrid, tune};
use cere_dumps_format::Invocation;
use cere_dumps_format::plan::ASSEMBLE;
pub use cere_pipeline::options::*;
use cere_pipeline::tuning::slurm::TASK_COMMAND;
use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;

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
    #[command(name = cere_pipeline::wrapper::linking::CAPTURE_COMMAND, hide = true)]
    CaptureProcess(cere_pipeline::steps::by_hand::Process),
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
    #[arg(long, value_name = "FILE", default_value_os_t = cere_pipeline::config::default_regions_file())]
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
