//! Times the application and the replays in pairs, in one run.
//!
//! Every representative waits in a worker. The application times a sampled invocation and pauses; we have the worker
//! time its replay on the same core, in each warm-up state, and let the application go on.

use super::Steps;
use super::replay::{Assembled, Representative};
use super::trace::{Traces, traced_commands};
use crate::log;
use crate::machine::TSC_HZ;
use anyhow::{Context, Result};
use cere_cluster::pairs::{Pair, Paired};
use cere_cluster::sampling::{self, Priced};
use cere_dumps_format::plan::{PAIR_REPLIES, PAIR_REQUESTS, PairPlan, RunPlan, Sample, Task};
use cere_dumps_format::replay::{Warmup, rehearsals};
use cere_dumps_format::worker::{Fault, Timing, Worker};
use cere_dumps_format::{Cycles, Invocation, RegionId};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

const MODULE: &str = "Match";
/// The replays are planned to take as long as the run and this many builds. Every cluster gets a pair regardless, so
/// long invocations overrun that.
const BUDGET_IN_BUILDS: f64 = 3.0;
const MIN_BUDGET_SECONDS: f64 = 3.0;
/// The most that a long build adds.
const MAX_EXTRA_SECONDS: f64 = 20.0;
/// How long the application needs to refill its caches after a pause. An invocation that is longer hardly notices.
const RECOVERY_SECONDS: f64 = 0.003;
/// Workers whose dumps exceed this together are started for each pair, and ended after it.
const MAX_RESIDENT_BYTES: u64 = 1 << 30;
/// In place of a sample's position: the run is over.
const END: u64 = u64::MAX;

/// A region's codelet, and what has been measured of it.
pub struct Entrant {
    pub region: RegionId,
    pub codelet: Assembled,
    pub result: Measured,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Measured {
    pub representatives: Vec<Representative>,
    /// The states that each pair tried.
    pub states: Vec<Warmup>,
    /// One for each representative.
    pub clusters: Vec<Paired>,
    /// False when the run reached no sample, and the replays stand against the traced times.
    pub paired: bool,
    pub fault: Option<(Invocation, Fault)>,
}

impl Entrant {
    pub fn new(region: RegionId, codelet: Assembled, representatives: Vec<Representative>) -> Self {
        let clusters = representatives
            .iter()
            .map(|one| Paired { weight: one.weight, traced: one.cycles, pairs: Vec::new() })
            .collect();
        Self {
            region,
            codelet,
            result: Measured { representatives, states: Vec::new(), clusters, paired: false, fault: None },
        }
    }

    /// Runs `action` on a representative's worker, unless the region has already failed.
    fn attempt<T>(&mut self, member: usize, action: impl FnOnce(&Self) -> Result<T, Fault>) -> Option<T> {
        let outcome = self.result.fault.is_none().then(|| action(self))?;
        outcome.map_err(|fault| self.result.fault = Some((self.result.representatives[member].invocation, fault))).ok()
    }

    fn start(&self, member: usize) -> Result<Worker, Fault> {
        Worker::start(&self.codelet.path, member, None)
    }

    /// Times a representative in each state, and adds the pair.
    fn replay(
        &mut self,
        member: usize,
        resident: Option<&mut Worker>,
        core: Option<u32>,
        traced: Cycles,
        application: Cycles,
    ) {
        let time = |entrant: &Self, worker: &mut Worker| {
            let rehearsals = rehearsals(entrant.result.representatives[member].cycles);
            let in_state = |(position, &warmup): (usize, &Warmup)| {
                let timing = Timing {
                    warmup,
                    core,
                    rehearsals: if position == 0 { rehearsals } else { 0 },
                    repetitions: 1,
                    budget: None,
                };
                worker.time(timing).map(|times| Cycles::median(&times))
            };
            entrant.result.states.iter().enumerate().map(in_state).collect::<Result<Vec<_>, _>>()
        };
        let replays = self.attempt(member, |entrant| match resident {
            Some(worker) => time(entrant, worker),
            None => entrant
                .start(member)
                .and_then(|mut worker| time(entrant, &mut worker).and_then(|times| worker.finish().map(|()| times))),
        });
        self.result.clusters[member].pairs.extend(replays.map(|replays| Pair { traced, application, replays }));
    }
}

/// What a sample of the plan stands for.
struct Role {
    entrant: usize,
    member: usize,
    traced: Cycles,
    /// A cluster's last sample is timed even just after a pause, and then counts only if there is no other.
    is_last_resort: bool,
}

impl Steps {
    /// Each run has new workers: one process can stay a few percent off for all of its life.
    pub(super) fn pair(
        &mut self,
        entrants: &mut [Entrant],
        traces: &Traces,
        states: &[Warmup],
        runs: u32,
    ) -> Result<()> {
        let (samples, roles) = self.plan_pairs(entrants, traces, states)?;
        let regions = entrants.iter().map(|entrant| entrant.region).collect();
        self.build_outlined(&regions, false)?;
        let recovery = Cycles((RECOVERY_SECONDS * *TSC_HZ as f64) as u64);
        let plan = PairPlan { samples, traced: traced_commands(traces), recovery };
        let plan = RunPlan { regions: regions.into_iter().collect(), task: Task::Pair(plan) };

        for _ in 0..runs {
            let mut resident_bytes = 0;
            let start_all = |entrant: &mut Entrant| -> Vec<_> {
                let members = 0..entrant.result.clusters.len();
                let start = |member: usize| {
                    resident_bytes += entrant.result.representatives[member].dump_bytes;
                    (resident_bytes <= MAX_RESIDENT_BYTES)
                        .then(|| entrant.attempt(member, |entrant| entrant.start(member)))?
                };
                members.map(start).collect()
            };
            let mut workers: Vec<_> = entrants.iter_mut().map(start_all).collect();

            let folder = self.project.scratch()?;
            let (requests, replies) =
                (named_pipe(&folder.path().join(PAIR_REQUESTS))?, named_pipe(&folder.path().join(PAIR_REPLIES))?);
            let what =
                format!("Timing the application and the replays of {} in pairs", log::count(entrants.len(), "region"));
            std::thread::scope(|scope| {
                scope.spawn(|| serve(&requests, &replies, &roles, entrants, &mut workers));
                let run = self.run_in(folder, &plan, MODULE, &what);
                (&requests).write_all([END; 3].map(u64::to_ne_bytes).as_flattened())?;
                run
            })?;

            for (entrant, workers) in entrants.iter_mut().zip(workers) {
                for (member, worker) in workers.into_iter().enumerate() {
                    worker.and_then(|worker| entrant.attempt(member, |_| worker.finish()));
                }
            }
        }

        for entrant in entrants {
            entrant.result.paired = entrant.result.clusters.iter().any(|cluster| !cluster.pairs.is_empty());
            for member in 0..entrant.result.clusters.len() {
                let Paired { traced, ref pairs, .. } = entrant.result.clusters[member];
                if pairs.is_empty() {
                    entrant.replay(member, None, None, traced, traced);
                }
            }
        }
        Ok(())
    }

    fn plan_pairs(
        &self,
        entrants: &mut [Entrant],
        traces: &Traces,
        states: &[Warmup],
    ) -> Result<(Vec<Sample>, Vec<Role>)> {
        // Small regions get more than their share, since each needs enough pairs of its own.
        let claim = |entrant: &Entrant| traces[&entrant.region].coverage().sqrt();
        let (claims, hz) = (entrants.iter().map(claim).sum::<f64>(), *TSC_HZ as f64);
        let extra = (BUDGET_IN_BUILDS * self.build_seconds).min(MAX_EXTRA_SECONDS);
        let (mut samples, mut roles) = (Vec::new(), Vec::new());
        for (position, entrant) in entrants.iter_mut().enumerate() {
            let (region, trace) = (entrant.region, &traces[&entrant.region]);
            // Beside the call: restoring and reading its pages, scrubbing the predictor, and the messages.
            let cost = |one: &Representative| {
                one.cycles.float() * (1.0 + rehearsals(one.cycles) as f64 / 5.0) + 0.5 * one.dump_bytes as f64 + 7e5
            };
            let priced = trace
                .clusters
                .iter()
                .zip(&entrant.result.representatives)
                .map(|(cluster, one)| Priced { cluster, cost: cost(one) });
            let budget = (trace.app_cycles.float() + extra * hz).max(MIN_BUDGET_SECONDS * hz) * claim(entrant) / claims;
            let (counts, tries_all) = sampling::allot(&priced.collect::<Vec<_>>(), states.len(), budget);
            entrant.result.states = states[..if tries_all { states.len() } else { 1 }].to_vec();

            let (times, has_team) =
                (self.times(region, trace)?, self.team(region, &entrant.result.representatives).is_some());
            for (member, (cluster, count)) in trace.clusters.iter().zip(counts).enumerate() {
                for candidates in sampling::slots(&times, cluster, count) {
                    let slot = samples.len();
                    let is_long = cluster.representative.cycles.float() > RECOVERY_SECONDS * hz;
                    let candidates = if is_long { &candidates[candidates.len() / 2..][..1] } else { &candidates };
                    for &number in candidates {
                        let (process, invocation) = trace.locate(number)?;
                        samples.push(Sample {
                            region,
                            process,
                            invocation,
                            has_team,
                            slot,
                            urgent: candidates.len() == 1,
                        });
                        roles.push(Role {
                            entrant: position,
                            member,
                            traced: times[number.index()],
                            is_last_resort: false,
                        });
                    }
                }
                if let Some((sample, role)) = samples.last_mut().zip(roles.last_mut()) {
                    role.is_last_resort = !std::mem::replace(&mut sample.urgent, true);
                }
            }
        }
        Ok((samples, roles))
    }
}

/// Open at both ends, so that neither side's `open` waits for the other.
fn named_pipe(path: &Path) -> Result<File> {
    nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRWXU)
        .with_context(|| format!("cannot make the named pipe {}", path.display()))?;
    Ok(File::options().read(true).write(true).open(path)?)
}

fn serve(
    mut requests: &File,
    mut replies: &File,
    roles: &[Role],
    entrants: &mut [Entrant],
    workers: &mut [Vec<Option<Worker>>],
) {
    let mut request = [[0; 8]; 3];
    while requests.read_exact(request.as_flattened_mut()).is_ok() {
        let [position, cycles, core] = request.map(u64::from_ne_bytes);
        let Some(&Role { entrant, member, traced, is_last_resort }) = roles.get(position as usize) else { return };
        if !is_last_resort || entrants[entrant].result.clusters[member].pairs.is_empty() {
            let worker = workers[entrant][member].as_mut();
            entrants[entrant].replay(member, worker, Some(core as u32), traced, Cycles(cycles.max(1)));
        }
        let _ = replies.write_all(&[0]);
    }
}
