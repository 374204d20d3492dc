//! Times every invocation of some regions in one run, and clusters each region's.

use super::records::{self, Process};
use super::run::Run;
use super::shares::Tree;
use super::{Origin, Steps};
use crate::{files, log};
use anyhow::{Context, Result};
use cere_cluster::invocations::{Cluster, cluster};
use cere_cluster::select::Nest;
use cere_dumps_format::envelope::{Record, decode};
use cere_dumps_format::journal::{Count, Header, Timing};
use cere_dumps_format::plan::{ProcessKey, RunPlan, Task, TracedCommands};
use cere_dumps_format::region::Place;
use cere_dumps_format::{Cycles, Invocation, Problem, RegionId, trace};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// With more than this of the run in traced regions, threads or processes have waited in them, for each other or for a core.
const MAX_TRACED_SHARE: f64 = 1.1;
const MODULE: &str = "Trace";
/// A traced run that is this much slower or faster than the plain one is worth a warning.
const NOTABLE_RATIO: f64 = 1.2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Trace {
    pub(super) origin: Origin,
    /// The whole run that it comes from.
    pub app_cycles: Cycles,
    /// Why the region cannot be traced. The other fields then say nothing.
    pub refusal: Option<String>,
    pub total: Cycles,
    /// Each thread's invocations. They are numbered through the threads in this order.
    pub processes: Vec<(ProcessKey, u64)>,
    pub clusters: Vec<Cluster>,
    /// The run's time in this region, by which traced regions were active.
    pub nests: Vec<Nest>,
    /// Its part of `app_cycles`. Inside a parallel region, that is the average over the team.
    pub elapsed: Cycles,
    /// As `total`, for all MPI ranks together, less the threads' share of waiting for a core.
    pub on_all_ranks: Cycles,
}

impl Record for Trace {
    const MAGIC: [u8; 8] = *b"CERETRAC";
    const NOUN: &'static str = "trace record";
    const VERSION: u32 = 2;

    fn migrate(_version: u32, body: &[u8]) -> Result<Self, Problem> {
        let (origin, app_cycles, refusal, total, processes, clusters, nests) = decode(body)?;
        Ok(Self { origin, app_cycles, refusal, total, processes, clusters, nests, elapsed: total, on_all_ranks: total })
    }
}

pub type Traces = BTreeMap<RegionId, Trace>;

/// A warning, where a traced run is unlike the plain one.
pub fn distortion(traced: Cycles, plain: Cycles) -> Option<String> {
    let ratio = traced.float() / plain.float();
    (ratio.max(1.0 / ratio) > NOTABLE_RATIO).then(|| {
        format!("the traced run took {ratio:.2} times the plain one: the machine is noisy, or outlining and probes changed its speed")
    })
}

pub(super) fn traced_commands(traces: &Traces) -> TracedCommands {
    TracedCommands(traces.values().flat_map(|trace| &trace.processes).map(|process| process.0.command.0).collect())
}

impl Trace {
    pub fn invocations(&self) -> u64 {
        self.processes.iter().map(|process| process.1).sum()
    }

    /// The invocations of each thread that has any.
    pub fn counts(&self) -> Vec<u64> {
        self.processes.iter().map(|thread| thread.1).filter(|&count| count > 0).collect()
    }

    /// Percent of the run.
    pub fn coverage(&self) -> f64 {
        100.0 * self.elapsed.float() / self.app_cycles.float().max(1.0)
    }

    /// The thread that an invocation ran in, and its number there.
    pub fn locate(&self, invocation: Invocation) -> Result<(ProcessKey, Invocation)> {
        let mut number = invocation.0;
        let holder = self
            .processes
            .iter()
            .find(|&&(_, count)| number.checked_sub(count + 1).inspect(|rest| number = rest + 1).is_none());
        let last = self.invocations();
        Ok((
            holder.with_context(|| format!("there is no invocation {invocation}: name one from 1 to {last}"))?.0,
            Invocation(number),
        ))
    }
}

impl Steps {
    fn trace_file(&self, region: RegionId, extension: &str) -> PathBuf {
        self.project.path(format!("traces/{}.{extension}", self.catalogue[region].name))
    }

    pub fn is_traced(&self, region: RegionId) -> Result<bool> {
        let known = self.project.recall::<Trace>(&format!("traces/{region}"))?;
        Ok(known.is_some_and(|known| known.origin.basis == self.basis()))
    }

    /// With `together`, all traces come from one run, so that their shares and nesting agree.
    pub fn trace(&mut self, regions: &BTreeSet<RegionId>, afresh: bool, together: bool) -> Result<Traces> {
        let mut traces = Traces::new();
        for &region in regions.iter().filter(|_| !afresh) {
            let known = self.project.recall::<Trace>(&format!("traces/{region}"))?;
            let usable = |known: &Trace| {
                self.still_holds(&known.origin) && (known.refusal.is_some() || self.trace_file(region, "bin").exists())
            };
            traces.extend(known.filter(usable).map(|known| (region, known)));
        }
        let runs: BTreeSet<_> = traces.values().map(|trace| trace.app_cycles).collect();
        if together && (traces.len() < regions.len() || runs.len() > 1) {
            traces.clear();
        }
        let missing: BTreeSet<_> = regions.iter().copied().filter(|region| !traces.contains_key(region)).collect();
        if !missing.is_empty() {
            traces.extend(self.measure(&missing)?);
        }
        Ok(traces)
    }

    /// The cycles of each invocation.
    pub fn times(&self, region: RegionId, known: &Trace) -> Result<Vec<Cycles>> {
        let loaded = trace::load(&self.trace_file(region, "bin"), known.invocations(), known.total);
        loaded.with_context(|| {
            format!("make the trace again with `cere trace --force --region {}`", self.catalogue[region].name)
        })
    }

    fn measure(&mut self, regions: &BTreeSet<RegionId>) -> Result<Traces> {
        self.learn_plain_results()?;
        let plan = RunPlan { regions: regions.iter().copied().collect(), task: Task::Trace };
        // Each further pass is without some regions whose outlining has changed the results.
        let (run, mut refusals) = loop {
            let refusals = self.build_outlined(regions, false)?;
            let mut run = self.run(&plan, MODULE, &format!("Tracing {}", log::count(regions.len(), "region")))?;
            if self.has_plain_results(&mut run)? {
                break (run, refusals);
            }
        };
        self.compare_with_plain(&run)?;

        let (mut on_all_ranks, mut entering_ranks) = (vec![Cycles(0); regions.len()], BTreeMap::new());
        for rank in run.all().into_iter().filter_map(Process::rank).collect::<BTreeSet<_>>() {
            let own: Vec<_> = run.all().into_iter().filter(|process| process.rank() == Some(rank)).collect();
            for (index, (&region, Timed { times, on_core, .. })) in
                regions.iter().zip(Timed::all(&own, regions.len())?.0).enumerate()
            {
                let (total, file) =
                    (times.iter().copied().sum(), |end| self.trace_file(region, &format!("rank{rank}.{end}")));
                trace::save(&file("bin"), &times)?;
                files::write_cycles(&file("csv"), &self.catalogue[region].name, times.len() as u64, total)?;
                if rank != self.rank && !times.is_empty() {
                    on_all_ranks[index] += on_core;
                    entering_ranks.entry(region).or_insert(rank);
                }
            }
        }

        let processes = run.of_rank(self.rank);
        let (mut timed, tree) = Timed::all(&processes, regions.len())?;
        let (mut nests, mut traces, run_cycles) =
            (tree.nests(&plan.regions), Traces::new(), records::cycles(&processes));
        let sum = |nests: &[Nest]| nests.iter().map(|nest| nest.cycles).sum::<Cycles>();
        if sum(&nests).float() > MAX_TRACED_SHARE * run_cycles.float()
            && let Some(sampled) = self.sampled_nests(regions, run_cycles)?
        {
            nests = sampled;
            for (one, region) in timed.iter_mut().zip(regions) {
                one.elapsed = nests.iter().filter(|nest| nest.regions.contains(region)).map(|nest| nest.cycles).sum();
            }
        }
        let app_cycles = run_cycles.max(sum(&nests));
        for (index, (&region, Timed { times, threads, elapsed, on_core })) in plan.regions.iter().zip(timed).enumerate()
        {
            let never_ran = || match entering_ranks.get(&region) {
                _ if records::count(&processes, index, Count::Unfinished) > 0 => {
                    "it never returned before its process ended: take a loop inside it".into()
                }
                Some(rank) => format!("rank {} never enters it: give `--rank {rank}`", self.rank),
                None => self.why_never_entered(region),
            };
            let refusal = refusals.remove(&region).or_else(|| records::objection(&processes, index));
            let refusal = refusal.or_else(|| times.is_empty().then(never_ran));
            let (times, elapsed) = if refusal.is_some() { Default::default() } else { (times, elapsed) };
            let total = times.iter().copied().sum();
            on_all_ranks[index] += on_core;
            let mut trace = Trace {
                origin: self.origin(),
                app_cycles,
                total,
                processes: threads,
                clusters: cluster(&times),
                nests: nests.iter().filter(|nest| nest.regions.last() == Some(&region)).cloned().collect(),
                refusal,
                elapsed,
                on_all_ranks: on_all_ranks[index],
            };
            if run.was_killed {
                let counts = trace.counts();
                trace.clusters.iter_mut().for_each(|one| one.take_early_spare(&times, &counts));
            }
            let former = self.project.recall::<Trace>(&format!("traces/{region}"))?;
            if trace.refusal.is_none() {
                self.project.forget(&format!("traces/{region}"))?;
                trace::save(&self.trace_file(region, "bin"), &times)?;
                self.write_tables(region, &trace)?;
            }
            self.project.remember(&format!("traces/{region}"), &trace)?;
            former.iter().try_for_each(|former| self.retire_representatives(region, former, &trace))?;
            traces.insert(region, trace);
        }
        Ok(traces)
    }

    fn why_never_entered(&self, region: RegionId) -> String {
        let place = &self.catalogue[region].site.place;
        let is_copy = |other: &Place| other != place && *other == Place { repeat: other.repeat, ..place.clone() };
        let copy = self.catalogue.iter().find(|(_, other)| is_copy(&other.site.place));
        let hint = copy.map(|(_, copy)| format!("; the compiler made another copy of this loop, {}", copy.name));
        format!("the run never enters it{}", hint.unwrap_or_default())
    }

    fn compare_with_plain(&self, run: &Run) -> Result<()> {
        if let Some(plain) = self.known_profile()?.filter(|plain| !plain.stacks.is_empty()) {
            distortion(run.cycles(), plain.app_cycles).iter().for_each(|warning| log::warn(MODULE, warning));
        }
        Ok(())
    }

    /// Checks the file of times, and writes the others again, which a script may have removed.
    pub fn restore_files(&self, region: RegionId, trace: &Trace) -> Result<()> {
        self.times(region, trace)?;
        self.write_tables(region, trace)
    }

    pub fn write_tables(&self, region: RegionId, trace: &Trace) -> Result<()> {
        let name = &self.catalogue[region].name;
        files::write_cycles(&self.trace_file(region, "csv"), name, trace.invocations(), trace.total)?;
        let line = |one: &Cluster| {
            let member = one.representative;
            format!("{} {:?} {:?}\n", member.invocation, one.weight(member), member.cycles.float())
        };
        files::write_text(&self.trace_file(region, "invocations"), &trace.clusters.iter().map(line).collect::<String>())
    }

    /// Lists each cluster's members, in a file named after its representative.
    pub fn write_clusters(&self, region: RegionId, trace: &Trace) -> Result<()> {
        let times = self.times(region, trace)?;
        trace.clusters.iter().try_for_each(|one| {
            let members = times.iter().enumerate().filter(|(_, cycles)| one.range.contains(cycles));
            let text: String = members.map(|(index, cycles)| format!("{} {cycles}\n", Invocation::at(index))).collect();
            let name =
                format!("traces/{}_cluster{}.invocations", self.catalogue[region].name, one.representative.invocation);
            files::write_text(&self.project.path(name), &text)
        })
    }
}

/// One region's finished invocations in some processes.
#[derive(Clone, Default)]
struct Timed {
    times: Vec<Cycles>,
    threads: Vec<(ProcessKey, u64)>,
    elapsed: Cycles,
    on_core: Cycles,
}

impl Timed {
    /// By position in the plan. The tree leaves out the OpenMP runtime's threads, whose time runs beside the first one's.
    fn all(processes: &[&Process], regions: usize) -> Result<(Vec<Self>, Tree)> {
        let (mut all, mut tree) = (vec![Self::default(); regions], Tree::default());
        for process in processes {
            // Later runs know a process by this, even if its first thread enters nothing.
            all.iter_mut().for_each(|region| region.threads.push((process.own.key, 0)));
            let mut sums = vec![(0, 1); regions];
            for thread in &process.threads {
                let (journal, running) = (thread.journal()?, 1000 - thread.header(Header::Waiting).min(1000));
                for Timing { region, cycles, .. } in journal.iter().map(|&word| Timing::unpack(word)) {
                    let Self { times, threads, on_core, .. } = &mut all[region];
                    match threads.last_mut() {
                        Some((key, count)) if *key == thread.key => *count += 1,
                        _ => threads.push((thread.key, 1)),
                    }
                    times.push(cycles);
                    *on_core += Cycles(cycles.0 * running / 1000);
                    sums[region] = (
                        sums[region].0 + cycles.0,
                        if thread.is_worker() { process.team_size() } else { sums[region].1 },
                    );
                }
                if !thread.is_worker() {
                    tree.add(journal.into_iter().map(Timing::unpack));
                }
            }
            all.iter_mut().zip(sums).for_each(|(region, (sum, threads))| region.elapsed += Cycles(sum / threads));
        }
        Ok((all, tree))
    }
}
