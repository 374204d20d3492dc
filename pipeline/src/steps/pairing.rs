//! Times the application and the replays in pairs, in one run.
//!
//! Every representative waits in a worker. The application times a sampled invocation and pauses; we have the worker
//! time its replay on the same core, in each warm-up state, and let the application go on.
//!
//! A region matches only when its error and its noise together are within the limit. While the noise leaves that open, the
//! region takes more pairs: first from spare samples in the same run, and from further runs only if it has too few
//! invocations for that.

use super::Steps;
use super::replay::{Assembled, Representative};
use super::trace::{Traces, traced_commands};
use crate::log;
use crate::machine::TSC_HZ;
use crate::options::Matching;
use anyhow::{Context, Result};
use cere_cluster::fit::{Fit, error_of_ratio};
use cere_cluster::hot::FEW_INVOCATIONS;
use cere_cluster::pairs::{MIN_SCATTER_PAIRS, Pair, Paired, estimate};
use cere_cluster::sampling::{self, Priced};
use cere_cluster::select;
use cere_dumps_format::plan::{PAIR_REPLIES, PAIR_REQUESTS, PairPlan, RunPlan, Sample, Task};
use cere_dumps_format::replay::{Warmup, rehearsals};
use cere_dumps_format::worker::{Fault, Timing, Worker};
use cere_dumps_format::{Cycles, Invocation, RegionId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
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
/// An undecided region may take this many times its planned pairs in one run.
const SAMPLES_FOR_A_PAIR: usize = 3;
/// Another run is worth its time if it may add this share to the time that the verified regions cover.
const MIN_SHARE_FOR_A_RUN: f64 = 0.1;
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

    /// By the pairs so far.
    fn is_undecided(&self, max_error: f64) -> bool {
        let Measured { clusters, fault, .. } = &self.result;
        if fault.is_some() || clusters.iter().all(|cluster| cluster.pairs.is_empty()) {
            return false;
        }
        let found = estimate(clusters);
        Fit { error: error_of_ratio(found.ratio), noise: Some(found.noise), outlining: 0.0 }.is_undecided(max_error)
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
    /// How many pairs the cluster should have after this sample. If it has them already, the sample is a spare.
    pairs_due: usize,
}

impl Steps {
    pub(super) fn pair(&mut self, entrants: &mut [Entrant], traces: &Traces, options: &Matching) -> Result<()> {
        self.build_outlined(&entrants.iter().map(|entrant| entrant.region).collect(), false)?;
        for _ in 0..options.runs {
            self.pair_in_one_run(&mut Vec::from_iter(&mut *entrants), traces, options)?;
        }
        // With one invocation in a run, it takes this many runs to see how its pairs scatter.
        for _ in options.runs as usize..MIN_SCATTER_PAIRS {
            let wanted = worth_another_run(entrants, traces, options.max_error);
            if wanted.is_empty() {
                break;
            }
            let mut undecided: Vec<_> = entrants.iter_mut().filter(|one| wanted.contains(&one.region)).collect();
            self.pair_in_one_run(&mut undecided, traces, options)?;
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

    /// Each run has new workers: one process can stay a few percent off for all of its life.
    fn pair_in_one_run(&mut self, entrants: &mut [&mut Entrant], traces: &Traces, options: &Matching) -> Result<()> {
        let (samples, roles) = self.plan_pairs(entrants, traces, &options.state.warmup.states())?;
        let recovery = Cycles((RECOVERY_SECONDS * *TSC_HZ as f64) as u64);
        let task = Task::Pair(PairPlan { samples, traced: traced_commands(traces), recovery });
        let plan = RunPlan { regions: entrants.iter().map(|entrant| entrant.region).collect(), task };

        let mut resident_bytes = 0;
        let start_all = |entrant: &mut &mut Entrant| -> Vec<_> {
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
        let requests = named_pipe(&folder.path().join(PAIR_REQUESTS))?;
        let replies = named_pipe(&folder.path().join(PAIR_REPLIES))?;
        let what =
            format!("Timing the application and the replays of {} in pairs", log::count(entrants.len(), "region"));
        std::thread::scope(|scope| {
            scope.spawn(|| serve(&requests, &replies, &roles, entrants, &mut workers, options.max_error));
            let run = self.run_in(folder, &plan, MODULE, &what);
            (&requests).write_all([END; 3].map(u64::to_ne_bytes).as_flattened())?;
            run
        })?;

        for (entrant, workers) in entrants.iter_mut().zip(workers) {
            for (member, worker) in workers.into_iter().enumerate() {
                worker.and_then(|worker| entrant.attempt(member, |_| worker.finish()));
            }
        }
        Ok(())
    }

    fn plan_pairs(
        &self,
        entrants: &mut [&mut Entrant],
        traces: &Traces,
        states: &[Warmup],
    ) -> Result<(Vec<Sample>, Vec<Role>)> {
        // Small regions get more than their share, since each needs enough pairs of its own.
        let claim = |entrant: &Entrant| traces[&entrant.region].coverage().sqrt();
        let (claims, hz) = (entrants.iter().map(|entrant| claim(entrant)).sum::<f64>(), *TSC_HZ as f64);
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
            // All of a region's pairs must try the same states, so the first run decides.
            if entrant.result.states.is_empty() {
                entrant.result.states = states[..if tries_all { states.len() } else { 1 }].to_vec();
            }

            let (times, has_team) =
                (self.times(region, trace)?, self.team(region, &entrant.result.representatives).is_some());
            for (member, (cluster, count)) in trace.clusters.iter().zip(counts).enumerate() {
                let earlier_pairs = entrant.result.clusters[member].pairs.len();
                let slots = sampling::slots(&times, cluster, SAMPLES_FOR_A_PAIR * count);
                for (passed, candidates) in slots.iter().enumerate() {
                    let pairs_due = earlier_pairs + ((passed + 1) * count).div_ceil(slots.len());
                    let slot = samples.len();
                    let is_long = cluster.representative.cycles.float() > RECOVERY_SECONDS * hz;
                    let candidates = if is_long { &candidates[candidates.len() / 2..][..1] } else { candidates };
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
                            pairs_due,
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

/// The undecided regions that one run has too few invocations for, unless they would add little to the others.
fn worth_another_run(entrants: &[Entrant], traces: &Traces, max_error: f64) -> BTreeSet<RegionId> {
    let verified = || entrants.iter().filter(|entrant| entrant.result.fault.is_none());
    let needs_runs =
        |entrant: &&Entrant| traces[&entrant.region].invocations() < FEW_INVOCATIONS && entrant.is_undecided(max_error);
    let all: BTreeSet<_> = verified().map(|entrant| entrant.region).collect();
    let wanted: BTreeSet<_> = verified().filter(needs_runs).map(|entrant| entrant.region).collect();

    let nests: Vec<_> = traces.values().flat_map(|trace| trace.nests.clone()).collect();
    let with_them = select::covered(&nests, &all).float();
    let without_them = select::covered(&nests, &(&all - &wanted)).float();
    if with_them - without_them >= MIN_SHARE_FOR_A_RUN * with_them { wanted } else { BTreeSet::new() }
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
    entrants: &mut [&mut Entrant],
    workers: &mut [Vec<Option<Worker>>],
    max_error: f64,
) {
    let mut request = [[0; 8]; 3];
    while requests.read_exact(request.as_flattened_mut()).is_ok() {
        let [position, cycles, core] = request.map(u64::from_ne_bytes);
        let Some(&Role { entrant, member, traced, is_last_resort, pairs_due }) = roles.get(position as usize) else {
            return;
        };
        let pairs = entrants[entrant].result.clusters[member].pairs.len();
        let is_wanted = pairs < pairs_due || entrants[entrant].is_undecided(max_error);
        if pairs == 0 || (is_wanted && !is_last_resort) {
            let worker = workers[entrant][member].as_mut();
            entrants[entrant].replay(member, worker, Some(core as u32), traced, Cycles(cycles.max(1)));
        }
        let _ = replies.write_all(&[0]);
    }
}
