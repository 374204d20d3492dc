//! The loader. `cere export` appends dumps to this executable, and the result is a codelet.
//!
//! Each invocation is replayed by a worker, a new process of this same executable, because each needs the
//! application's addresses to itself and may crash.

mod answers;
mod arch;
mod blanking;
mod extras;
mod frames;
mod huge_pages;
mod libraries;
mod patch;
mod space;
mod symbols;
mod team;
mod timing;
mod traps;
mod turns;
mod variant;
mod vdso;
mod warm;
mod watch;
mod worker;

use anyhow::{Result, ensure};
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::{Codelet, Member};
use cere_dumps_format::machine::{self, Stopwatch};
use cere_dumps_format::replay::{Report, ThreadCounts, WRONG_RESULT, Warmup, WarmupChoice};
use clap::Parser;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use timing::Table;

#[global_allocator]
static ALLOCATOR: cere_process::heap::Private = cere_process::heap::Private;

const ITSELF: &str = "/proc/self/exe";
const WRONG_USAGE: u8 = 2;

/// Replays a region of a program from its captured memory, checks the result against the program's own, and times it.
///
/// Exit codes: 0 verified, 1 failed, 2 wrong usage, 4 the replay computed a wrong result.
#[derive(Parser)]
#[command(name = "codelet", version)]
struct Options {
    /// Timed calls of each invocation [default: 10, or as many as fit in 10 s]
    #[arg(long, value_name = "N", env = "CERE_REPLAY_REPETITIONS", value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    repetitions: Option<u64>,
    /// Stop repeating an invocation after this long
    #[arg(long, value_name = "MILLISECONDS")]
    budget: Option<u64>,
    /// With --threads: go on for up to this long in all, until each speed-up is good to 3%
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    patience: u64,
    /// The state before each call: AUTO (the one that matched the application), WORKLOAD, DISTANT, HALF_DISTANT,
    /// MOSTLY_DISTANT, HALF_EVICTED, EVICTED, SCRUBBED, DISTANT_SCRUBBED, COLD or PAGETRACE
    #[arg(long, value_name = "MODE", env = "CERE_WARMUP", default_value = "AUTO")]
    warmup: WarmupChoice,
    /// Replay this invocation alone
    #[arg(long, value_name = "N")]
    invocation: Option<Invocation>,
    /// Threads to replay with, such as 2 or 1,2,4. A serial region takes only 1 [default: the application's]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["counters", "plugin_instr", "debug"])]
    threads: Option<ThreadCounts>,
    /// With another number of threads, accept floating-point results within this relative error
    #[arg(long, value_name = "REL", requires = "threads", value_parser = cere_dumps_format::replay::fraction)]
    tolerance: Option<f64>,
    /// Give speed-ups even where other work on the machine has spoilt the times
    #[arg(long, env = "CERE_ALLOW_BUSY", value_parser = clap::builder::BoolishValueParser::new())]
    allow_busy: bool,
    /// How to bind the threads: false, true, primary, close or spread [default: as OMP_PROC_BIND or KMP_AFFINITY says,
    /// or else as the application did]
    #[arg(long, value_name = "POLICY")]
    proc_bind: Option<String>,
    /// Where to bind them, such as cores, sockets or {0,1},{2,3} [default: OMP_PLACES]
    #[arg(long, value_name = "PLACES")]
    places: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tools: watch::Options,
    /// A call is stopped after ten times this many seconds
    #[arg(long, env = "TIMEOUT_SECONDS", default_value_t = 60, hide = true, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Be the worker for the member at this position
    #[arg(long, hide = true)]
    worker: Option<usize>,
    /// How often that worker has found its addresses taken
    #[arg(long, hide = true, default_value_t = 0)]
    attempt: u64,
    /// The codelet whose member that worker holds
    #[arg(long, hide = true, default_value = ITSELF)]
    dumps: PathBuf,
    /// Have that worker make one call, between marks
    #[arg(long, hide = true)]
    marked: bool,
}

impl Options {
    fn binding(&self) -> [Option<String>; 2] {
        let variable = |name: &str| std::env::var(name).ok();
        match [self.proc_bind.clone(), self.places.clone()] {
            [None, None] => cere_dumps_format::team::binding(variable),
            [policy, places] => [policy.or(variable("OMP_PROC_BIND")), places.or(variable("OMP_PLACES"))],
        }
    }

    fn for_worker(&self) -> Vec<String> {
        binding_options(&self.binding()).chain([format!("--timeout={}", self.timeout)]).collect()
    }
}

fn binding_options(binding: &[Option<String>; 2]) -> impl Iterator<Item = String> {
    ["proc-bind", "places"]
        .into_iter()
        .zip(binding)
        .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)))
}

fn main() -> ExitCode {
    let options = extras::options::<Options>();
    run(options).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: Options) -> Result<ExitCode> {
    if let Some(position) = options.worker {
        worker::run(worker::Job {
            position,
            attempt: options.attempt,
            timeout: options.timeout,
            binding: options.binding(),
            dumps: options.dumps,
            is_marked: options.marked,
        });
    }
    let stopwatch = Stopwatch::start();
    let codelet = Codelet::open(Path::new(ITSELF)).map_err(unreadable)?;
    let warmup = options.warmup.0.unwrap_or(codelet.index.warmup);
    let members = &codelet.index.members;
    let wanted = |(_, member): &(usize, &Member)| options.invocation.is_none_or(|only| only == member.invocation);
    let chosen: Vec<_> = members.iter().enumerate().filter(wanted).collect();
    let held: Vec<_> = members.iter().map(|member| member.invocation.to_string()).collect();
    ensure!(!chosen.is_empty(), "this codelet holds only these invocations: {}", held.join(", "));
    options.tools.yield_to_debugger(chosen[0].0)?;

    let is_serial = members.iter().all(|member| member.dump.team.is_none());
    if is_serial && options.threads.iter().flat_map(|counts| &counts.0).any(|&threads| threads > 1) {
        eprintln!("error: this region is serial, so --threads takes only 1");
        return Ok(ExitCode::from(WRONG_USAGE));
    }
    for (_, Member { invocation, dump, .. }) in &chosen {
        if warmup == Warmup::Pagetrace && !dump.history.complete {
            eprintln!("note: the page trace before invocation {invocation} is partial, so its caches start colder");
        }
    }
    let table = Table::measure(&chosen, warmup, &options)?;
    let (reason, invocations) = (table.reason(), table.shown().invocations.clone());
    let (verified, predicted_cycles) =
        (reason.is_none(), table.shown().predicted_cycles().filter(|_| reason.is_none()));
    let region = codelet.index.region.clone();
    let (tsc_hz, processor) = (Some(stopwatch.ticks_per_second()), Some(machine::cpu_field("model name")));
    let application = codelet.index.application.clone().filter(|_| options.invocation.is_none());
    let parallel = table.parallel(&chosen, application.as_ref(), &options);
    let report = Report {
        region,
        verified,
        reason,
        warmup,
        predicted_cycles,
        invocations,
        tsc_hz,
        processor,
        application,
        parallel,
    };
    let report = options.tools.watch(&codelet, report, options.json)?;
    let text = if options.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(if verified { ExitCode::SUCCESS } else { ExitCode::from(WRONG_RESULT) })
}

fn unreadable(error: cere_dumps_format::Error) -> anyhow::Error {
    anyhow::anyhow!("this codelet cannot be read ({}). Copy or export it again, and do not strip it", error.problem)
}
