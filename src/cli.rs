//! The list of commands. Each command's own arguments stand beside its function, in `commands`.

use crate::arguments::Selection;
use crate::commands::{
    by_hand, capture, check, configure, explain, export, extract, hybrid, instrument, io_checker, manuals, regions,
    replay, report, scale, ship, status, trace, try_edit, tune,
};
use cere_dumps_format::plan::ASSEMBLE;
use cere_pipeline::wrapper::linking::CAPTURE_COMMAND;
use cere_tune::slurm::TASK_COMMAND;
use clap::{Parser, Subcommand};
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
    Extract(extract::Extract),
    /// Say why a region is slow, beside its source lines
    Explain(explain::Explain),
    /// Verify and time an edit of the sources on what `extract` stored, without building or running
    Try(try_edit::Try),
    /// Write a region's codelet as one executable that needs nothing else
    Export(export::Export),
    /// List what a codelet holds, without running it
    Inspect {
        /// A file that `cere export` wrote
        codelet: PathBuf,
    },
    /// Try a list of compiler flags on codelets, and reject those that change the result
    Flag(tune::Flag),
    /// Search for the best compiler flags of the whole program, its files and its regions
    Tune(tune::Tune),
    /// Write what `tune` has confirmed as files for make and CMake, which need no cere
    Ship(ship::Ship),
    /// Build the application with each region's best flags, and time it against the plain build
    Hybrid(hybrid::Hybrid),
    /// Predict the application's time with other numbers of OpenMP threads
    Scale(scale::Scale),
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
    Report(report::Report),
    /// Save the build and run commands in cere.json
    Configure(configure::Configure),
    /// Measure the run's length, and where its time goes
    Profile(regions::Profile),
    /// List the regions with their share of the run, and write regions.csv
    Regions(regions::Regions),
    /// Time every invocation of some regions
    Trace(trace::Trace),
    /// Choose the invocations that stand for a region
    Selectinv(trace::Selectinv),
    /// Save the memory that invocations touch
    Capture(capture::Capture),
    /// Replay a region, verify its result, and time it
    Replay(replay::Replay),
    /// Compare regions' replayed times with their times in the application
    CheckMatching(extract::CheckMatching),
    /// Select the matching regions that cover the most of the run
    SelectMaxCov(Selection),
    /// Select the matching regions that are cheapest to replay, within two points of the most coverage
    SelectIlp(Selection),
    /// Build and run the application with a timing library's markers around some regions
    Instrument(instrument::Instrument),
    /// Compare a region's machine code in the plain application with its replay's
    Check(check::Check),
    /// Say whether regions do input or output
    IoChecker(io_checker::IoChecker),
    #[command(name = CAPTURE_COMMAND, hide = true)]
    CaptureProcess(by_hand::Process),
    /// Count the floating-point operations that the processor executes, in any program
    #[cfg(feature = "side-tools")]
    Flops(cere_flops_command::Arguments),
    #[cfg(feature = "side-tools")]
    #[command(flatten)]
    Counters(cere_count_command::Command),
    /// Link cerec, cerec++, ceref and the bf commands into a folder, for use by hand
    Wrappers {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Count how often each block and line of a CUDA kernel runs, without running it
    #[cfg(feature = "side-tools")]
    Freq(Box<cere_freq_command::Arguments>),
    /// Build with each technique of branch fusion, and compare the code's size
    #[cfg(feature = "side-tools")]
    Size(cere_fuse_command::Arguments),
    /// Say what is done, what is stale, and what takes up space
    Status,
    /// Free the space of stale results, caches and leftovers
    Clean(status::Clean),
    #[command(flatten)]
    Manuals(manuals::Command),
    /// Say what this machine lacks, and how to mend it
    Doctor,
    #[command(name = ASSEMBLE, hide = true)]
    AssembleRegion { mid_end: String, back_end: String },
    #[command(name = TASK_COMMAND, hide = true)]
    SlurmTask { folder: PathBuf, task: usize },
}
