//! Replays that another tool watches: a debugger, a timing library, or the kernel's event counters.
//!
//! Times never come from them. After the usual replay, each invocation gets one more worker for each tool. That worker
//! keeps its environment and its standard files, and only the captured code is in its sandbox: the tool needs the kernel.

mod counters;
mod debugger;
mod library;
mod task;
mod worker;

pub use worker::{begin, captured_code, complain, is_debugged, on_restored, take_over};

use crate::{ITSELF, extras};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::replay::{Replayed, Report};
use cere_replay_protocol::watch::{Count, Counted, Counter, Event, USUAL_EVENTS};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use task::{Calls, VARIABLE, Watch};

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

fn worker(position: usize, watch: &Watch) -> Result<Command> {
    let mut command = Command::new(ITSELF);
    command.arg(format!("--worker={position}")).env(VARIABLE, serde_json::to_string(watch)?);
    Ok(command)
}

impl Options {
    /// Under a debugger, becomes the worker of the member at `position`.
    pub fn yield_to_debugger(&self, position: usize) -> Result<()> {
        if self.debug || (self.counters.is_empty() && self.plugin_instr.is_none() && debugger::is_gdb_attached()) {
            return Err(worker(position, &Watch::Debugger)?.arg(format!("--timeout={}", u32::MAX)).exec().into());
        }
        Ok(())
    }

    /// Lets the tools watch what `report` has verified. With `json`, nothing of theirs reaches standard output.
    pub fn watch(&self, codelet: &Codelet, report: Report, json: bool) -> Result<Counted> {
        extras::write_cycles(&report)?;
        let carried = extras::own().stand_in.as_ref().and_then(|stand_in| stand_in.timing_library.as_ref());
        let library = match &self.plugin_instr {
            Some(path) => Some(path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?),
            None => carried.map(extras::unpack).transpose()?,
        };
        let counter = |event: &Event| Counter { event: event.name.clone(), reason: None, invocations: Vec::new() };
        let mut counters: Vec<_> = self.counters.iter().filter(|_| report.verified).map(counter).collect();
        for &Replayed { invocation, repetitions, .. } in report.invocations.iter().filter(|_| report.verified) {
            let position = codelet.index.members.iter().position(|member| member.invocation == invocation);
            let (position, calls) = (position.context("no such member")?, Calls { warmup: report.warmup, repetitions });
            if codelet.index.members[position].dump.team.as_ref().is_some_and(|team| team.threads > 1) {
                let reason = "the counters follow one thread, and this region has several: use `perf stat`";
                counters.iter_mut().for_each(|counter| counter.reason = Some(reason.into()));
            } else if !counters.is_empty() {
                let output = worker(position, &Watch::Counters(self.counters.clone(), calls))?
                    .stderr(Stdio::inherit())
                    .output()?;
                ensure!(output.status.success(), "invocation {invocation} could not be counted ({})", output.status);
                let counts: Vec<Result<u64, String>> = serde_json::from_slice(&output.stdout)?;
                for (counter, count) in counters.iter_mut().zip(counts) {
                    match count {
                        Ok(count) => counter.invocations.push(Count { invocation, count }),
                        Err(reason) => counter.reason = Some(reason),
                    }
                }
            }
            if let Some(library) = &library {
                let output = if json { std::io::stderr().into() } else { Stdio::inherit() };
                let status = worker(position, &Watch::Library(library.into(), calls))?.stdout(output).status()?;
                ensure!(status.success(), "invocation {invocation} failed with the timing library ({status})");
            }
        }
        counters.iter_mut().filter(|one| one.reason.is_some()).for_each(|one| one.invocations.clear());
        Ok(Counted { report, counters })
    }
}
