//! Hands the parsed command line to its command.

use crate::cere_files;
use crate::cli::{Cli, Command};
use crate::commands::*;
use anyhow::Result;
use cere_dumps_format::plan::Cells;
use cere_pipeline::Options;
use cere_pipeline::extract::Goal;
use clap::CommandFactory;
use std::process::ExitCode;

/// Whether an environment variable says yes, in any of the ways in which a codelet takes that too.
fn is_switched_on(variable: &str) -> bool {
    let is_yes = |value: String| ["1", "true", "t", "yes", "y", "on"].contains(&value.trim().to_lowercase().as_str());
    std::env::var(variable).is_ok_and(is_yes)
}

pub fn run(Cli { command, json, rank }: Cli) -> Result<ExitCode> {
    // Each command adds its own arguments to these.
    let options = Options {
        rank,
        first_touch: is_switched_on("CERE_FIRSTTOUCH"),
        allow_busy: is_switched_on("CERE_ALLOW_BUSY"),
        listener: &cere_files::Writer,
        ..Options::default()
    };
    // A command that has no exit code of its own either works or fails.
    let done = |outcome: Result<()>| outcome.map(|()| ExitCode::SUCCESS);
    match command {
        Command::Extract(arguments) => extract::extract(arguments, options, json),
        Command::Try(arguments) => try_edit::try_edit(arguments, json),
        Command::Explain(arguments) => done(explain::explain(&arguments, options, json)),
        Command::Inspect { codelet } => done(inspect::inspect(&codelet, json)),
        Command::Export(arguments) => export::export(&arguments, options, json),
        Command::Flag(arguments) => done(tune::flag(&arguments, options, json)),
        Command::Tune(arguments) => done(tune::tune(&arguments, options, json)),
        Command::Ship(arguments) => ship::ship(&arguments, options, json),
        Command::Hybrid(arguments) => hybrid::hybrid(&arguments, options, json),
        Command::Scale(arguments) => done(scale::scale(&arguments, options, json)),
        Command::Compare { first, second } => done(compare::compare([&first, &second], json)),
        Command::Report(arguments) => done(report::report(arguments, options, json)),
        Command::Configure(arguments) => done(configure::configure(arguments, json)),
        Command::Profile(arguments) => done(regions::profile(&arguments, options, json)),
        Command::Regions(arguments) => done(regions::regions(&arguments, options, json)),
        Command::Trace(arguments) => done(trace::trace(&arguments, options, json)),
        Command::Selectinv(arguments) => done(trace::selectinv(&arguments, options, json)),
        Command::Capture(arguments) => done(capture::capture(&arguments, options, json)),
        Command::Replay(arguments) => replay::replay(&arguments, options, json),
        Command::CheckMatching(arguments) => extract::check_matching(&arguments, options, json),
        Command::SelectMaxCov(arguments) => extract::select(Goal::Widest, &arguments, options, json),
        Command::SelectIlp(arguments) => extract::select(Goal::Cheapest, &arguments, options, json),
        Command::Instrument(arguments) => done(instrument::instrument(&arguments, options, json)),
        Command::Check(arguments) => check::check(&arguments, options, json),
        Command::IoChecker(arguments) => io_checker::io_checker(&arguments, options, json),
        Command::CaptureProcess(process) => by_hand::capture(process),
        #[cfg(feature = "side-tools")]
        Command::Flops(arguments) => {
            cere_flops_command::run(&arguments, options, json, Some(cere_count_command::flops_in_ir))
        }
        #[cfg(feature = "side-tools")]
        Command::Counters(command) => cere_count_command::run(command, options, json),
        Command::Wrappers { folder } => done(configure::wrappers(&folder, json)),
        #[cfg(feature = "side-tools")]
        Command::Freq(arguments) => cere_freq_command::run(&arguments, json),
        #[cfg(feature = "side-tools")]
        Command::Size(arguments) => done(cere_fuse_command::run(&arguments, json)),
        Command::Status => done(status::status(json)),
        Command::Clean(arguments) => done(status::clean(&arguments, json)),
        Command::Manuals(command) => done(manuals::run(&command, Cli::command(), json)),
        Command::Doctor => doctor::doctor(json),
        Command::AssembleRegion { mid_end, back_end } => done(hybrid::assemble_region(&Cells { mid_end, back_end })),
        Command::SlurmTask { folder, task } => done(tune::slurm_task(&folder, task)),
    }
}
