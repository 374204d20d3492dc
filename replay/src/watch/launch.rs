//! The parent's side of watching: the options that ask for a tool, and starting a worker for each.

use super::debugger;
use super::task::{Calls, VARIABLE, Watch};
use crate::own_file;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::replay::Report;
use cere_replay_protocol::watch::{Count, Counted, Counter, Event, USUAL_EVENTS};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(clap::Args)]
#[group(id = "tools")]
pub struct Options {
    /// Also count the processor's events in one call, by perf's names [default: the usual ones]
    #[arg(long, value_name = "EVENT,…", num_args = 0..=1, value_delimiter = ',', default_missing_value = USUAL_EVENTS)]
    counters: Vec<Event>,
    /// Also make each call between the markers of this shared library
    #[arg(long, value_name = "LIBRARY.so")]
    plugin_instr: Option<PathBuf>,
    /// Make one call in this very process, with no time limit, for a debugger. Under gdb that is the default
    #[arg(long, conflicts_with_all = ["counters", "plugin_instr"])]
    debug: bool,
}

/// A verified invocation that the tools are to watch.
struct Target {
    invocation: Invocation,
    /// The position of its member in the codelet.
    position: usize,
    has_several_threads: bool,
    calls: Calls,
}

fn watched_worker(position: usize, watch: &Watch) -> Result<Command> {
    let mut command = Command::new(own_file::PATH);
    command.arg(format!("--worker={position}")).env(VARIABLE, serde_json::to_string(watch)?);
    Ok(command)
}

impl Options {
    /// Under a debugger, this process becomes the worker of the member at `position`, and the function does not return.
    pub fn yield_to_debugger(&self, position: usize) -> Result<()> {
        let has_other_tool = !self.counters.is_empty() || self.plugin_instr.is_some();
        if self.debug || (!has_other_tool && debugger::is_gdb_attached()) {
            let mut worker = watched_worker(position, &Watch::Debugger)?;
            return Err(worker.arg(format!("--timeout={}", u32::MAX)).exec().into());
        }
        Ok(())
    }

    /// Lets the tools watch the invocations of `report`, if it is verified. With `json`, they cannot write to standard
    /// output.
    pub fn watch(&self, codelet: &Codelet, report: Report, json: bool) -> Result<Counted> {
        let library = self.timing_library()?;
        if !report.verified {
            return Ok(Counted { report, counters: Vec::new() });
        }
        let new_counter = |event: &Event| Counter { event: event.name.clone(), reason: None, invocations: Vec::new() };
        let mut counters: Vec<_> = self.counters.iter().map(new_counter).collect();
        for replayed in &report.invocations {
            let members = &codelet.index.members;
            let position = members.iter().position(|member| member.invocation == replayed.invocation);
            let position = position.context("no such member")?;
            let target = Target {
                invocation: replayed.invocation,
                position,
                has_several_threads: members[position].dump.team.as_ref().is_some_and(|team| team.threads > 1),
                calls: Calls { warmup: report.warmup, repetitions: replayed.repetitions },
            };
            if !counters.is_empty() {
                self.count(&target, &mut counters)?;
            }
            if let Some(library) = &library {
                run_with_library(&target, library, json)?;
            }
        }
        for counter in counters.iter_mut().filter(|counter| counter.reason.is_some()) {
            counter.invocations.clear();
        }
        Ok(Counted { report, counters })
    }

    /// Returns the library that the user has named, or else the one that the codelet carries.
    fn timing_library(&self) -> Result<Option<PathBuf>> {
        if let Some(path) = &self.plugin_instr {
            let absolute = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
            return Ok(Some(absolute));
        }
        let carried = own_file::extras().stand_in.as_ref().and_then(|stand_in| stand_in.timing_library.as_ref());
        carried.map(own_file::unpack).transpose()
    }

    /// Adds one invocation's count, or the reason why there is none, to each counter.
    fn count(&self, target: &Target, counters: &mut [Counter]) -> Result<()> {
        if target.has_several_threads {
            for counter in counters {
                counter.reason =
                    Some("the counters follow one thread, and this region has several: use `perf stat`".into());
            }
            return Ok(());
        }
        let invocation = target.invocation;
        let mut worker = watched_worker(target.position, &Watch::Counters(self.counters.clone(), target.calls))?;
        let output = worker.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "invocation {invocation} could not be counted ({})", output.status);
        let counts: Vec<Result<u64, String>> = serde_json::from_slice(&output.stdout)?;
        for (counter, count) in counters.iter_mut().zip(counts) {
            match count {
                Ok(count) => counter.invocations.push(Count { invocation, count }),
                Err(reason) => counter.reason = Some(reason),
            }
        }
        Ok(())
    }
}

fn run_with_library(target: &Target, library: &Path, json: bool) -> Result<()> {
    let output = if json { std::io::stderr().into() } else { Stdio::inherit() };
    let mut worker = watched_worker(target.position, &Watch::Library(library.into(), target.calls))?;
    let status = worker.stdout(output).status()?;
    ensure!(status.success(), "invocation {} failed with the timing library ({status})", target.invocation);
    Ok(())
}
