//! Captures invocations of several regions in one run, and packs them into dumps.

use super::objects::Keeper;
use super::replay::{Assembled, Representative};
use super::run::Run;
use super::trace::{Trace, Traces, traced_commands};
use super::{Steps, records};
use crate::files;
use crate::log::{self, Progress};
use crate::machine::TSC_HZ;
use crate::project::remove_if_there;
use anyhow::Result;
use cere_dumps_format::dump::{Captured, Dump, Failure, History};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::Count;
use cere_dumps_format::plan::{CapturePlan, MAX_REGIONS, RunPlan, Target, Task, TracedCommands};
use cere_dumps_format::region::Kind;
use cere_dumps_format::store::Packer;
use cere_dumps_format::{Cycles, Invocation, Problem, RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::UNIX_EPOCH;

const MODULE: &str = "Capture";
/// A child gets this long, and this many times its invocation's traced time.
const BASE_SECONDS: u64 = 20;
const SLOWDOWN: u64 = 20;
const UNTRACED_SECONDS: u64 = 600;
pub(super) const ONE_WORKER: &str = "if a pool shares the work out, run it with one worker";
const FIRST_TOUCH_FILE: &str = "firsttouch.map";
/// An empty file beside a dump that was made with `--portable`.
const PORTABLE_FILE: &str = "portable";

fn wants_first_touch() -> bool {
    std::env::var("CERE_FIRSTTOUCH").is_ok_and(|value| ["true", "1"].contains(&&*value.trim().to_lowercase()))
}

/// An invocation to capture, and another to take if that fails.
#[derive(Clone, Copy)]
pub struct Request {
    pub region: RegionId,
    pub invocation: Invocation,
    pub spare: Option<Invocation>,
}

impl Request {
    pub fn all(traces: &Traces) -> Vec<Self> {
        traces.iter().flat_map(|(&region, trace)| Self::representatives(region, trace)).collect()
    }

    pub fn representatives(region: RegionId, trace: &Trace) -> impl Iterator<Item = Self> {
        let spare = |one: &cere_cluster::invocations::Cluster| one.spare.map(|spare| spare.invocation);
        trace.clusters.iter().map(move |one| Self {
            region,
            invocation: one.representative.invocation,
            spare: spare(one),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Again {
    /// Only what is missing, or failed for a reason that may have passed.
    Missing,
    /// Also what failed for another, or is damaged.
    Failed,
    All,
}

/// Which of glibc's routines the dumps are to hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Routines {
    /// The application's own in a new dump, and whichever an old one has.
    AsCaptured,
    Own,
    Portable,
}

/// Saves a dump with the files that go with it, and removes a former one's.
pub(super) fn save_dump(dump: &Dump, keeper: &mut Keeper, path: &Path, is_portable: bool) -> Result<()> {
    remove_if_there(&path.with_file_name(FIRST_TOUCH_FILE))?;
    keeper.keep(dump, path)?;
    // After a kill, no portable dump may be without its mark.
    if is_portable {
        files::write_text(&path.with_file_name(PORTABLE_FILE), "")?;
    }
    dump.save(path)?;
    if is_portable { Ok(()) } else { remove_if_there(&path.with_file_name(PORTABLE_FILE)) }
}

/// What has been tried for one region.
#[derive(Default, Serialize, Deserialize)]
pub struct Captures {
    pub(super) basis: u64,
    /// Changes whenever a representative is captured. It is the time, so that it never comes back after a `clean`.
    pub revision: u64,
    outcomes: BTreeMap<Invocation, Result<(), Failure>>,
    /// The traced and the captured run's invocations, when they differ: in all, or else on one thread.
    differing_counts: Option<(u64, u64)>,
}
record!(Captures, b"CERECAPS", "capture record");

impl Captures {
    /// How the captured run differed from the traced one. It completes "the region".
    pub fn unsteadiness(&self, trace: &Trace) -> Option<String> {
        self.differing_counts.map(|(traced, now)| match traced == trace.invocations() {
            true => format!("ran {traced} times, and then {now}"),
            false => format!(
                "ran {traced} times on one thread, and then {now}, so a dump may hold another job; {ONE_WORKER}"
            ),
        })
    }

    /// For dumps that something else is about to replace.
    pub(super) fn disown(&mut self, invocations: impl Iterator<Item = Invocation>) {
        invocations.for_each(|invocation| self.revision += u64::from(self.outcomes.remove(&invocation).is_some()));
    }

    /// Whether `invocation` stands for a cluster, or was meant to.
    fn represents(&self, invocation: Invocation, region: RegionId, trace: &Trace) -> bool {
        Request::representatives(region, trace)
            .any(|one| one.invocation == invocation || self.outcome(&one) == Ok(invocation))
    }

    /// Which of the request's two invocations has a dump.
    pub fn outcome(&self, request: &Request) -> Result<Invocation, Failure> {
        let mut options = [request.invocation].into_iter().chain(request.spare);
        options.find(|one| self.outcomes.get(one) == Some(&Ok(()))).ok_or_else(|| {
            match self.outcomes.get(&request.invocation) {
                Some(Err(failure)) => failure.clone(),
                _ => Failure::Other("it was not captured".into()),
            }
        })
    }
}

impl Steps {
    pub fn capture(
        &mut self,
        requests: &[Request],
        traces: &Traces,
        again: Again,
        max_bytes: u64,
    ) -> Result<BTreeMap<RegionId, Captures>> {
        let mut all = BTreeMap::new();
        for &region in traces.keys() {
            let known = self
                .project
                .recall::<Captures>(&format!("captures/{region}"))?
                .filter(|known| known.basis == self.basis());
            let mut captures = known.unwrap_or(Captures { basis: self.basis(), ..Captures::default() });
            let name = &self.catalogue[region].name;
            let is_there = |invocation| {
                let path = self.project.dump_path(name, invocation);
                path.exists() && (again == Again::Missing || !self.is_damaged(&path))
            };
            captures.outcomes.retain(|&invocation, outcome| outcome.is_err() || is_there(invocation));
            all.insert(region, captures);
        }
        let is_settled = |request: &&Request| match all[&request.region].outcome(request) {
            Ok(invocation) => again != Again::All && self.is_as_wanted(request.region, invocation),
            Err(Failure::SystemCall(_) | Failure::Communicates(_) | Failure::NotRepeatable(_)) => {
                again == Again::Missing
            }
            Err(Failure::TooLarge { limit }) => again == Again::Missing && limit >= max_bytes,
            Err(_) => false,
        };
        let open: Vec<_> = requests.iter().filter(|request| !is_settled(request)).copied().collect();
        if open.is_empty() {
            return Ok(all);
        }

        let (targets, numbers) = targets(&open, traces)?;
        let (run, regions) = self.run_captures(&targets, traced_commands(traces), max_bytes)?;

        let (store, progress) = (self.project.store(), Progress::start(MODULE, "Compressing the dumps"));
        let (mut packer, mut keeper) = (Packer::new(&store), Keeper::default());
        for (index, &region) in regions.iter().enumerate() {
            let (name, captures) =
                (&self.catalogue[region].name, all.get_mut(&region).expect("every request has a trace"));
            progress.say(format!("Compressing {name}"));
            // A record of another basis must not outlast the dumps that it describes.
            self.project.remember(&format!("captures/{region}"), captures)?;
            packer.next_region();
            for (position, target) in targets.iter().enumerate().filter(|(_, target)| target.region == region) {
                let outcome = match collect(run.folder.path(), position, &mut packer)? {
                    Some(Ok(dump)) => Ok(self.save_dump(&dump, &mut keeper, name, numbers[position])?),
                    Some(Err(failure)) => Err(failure),
                    None if target.spare_for.is_some() => continue,
                    None => Err(not_reached(&traces[&region])),
                };
                captures.outcomes.insert(numbers[position], outcome);
            }
            if open
                .iter()
                .any(|one| one.region == region && captures.represents(one.invocation, region, &traces[&region]))
            {
                captures.revision = (captures.revision + 1).max(UNIX_EPOCH.elapsed()?.as_micros() as u64);
            }
            captures.differing_counts = differing_counts(&run, self.rank, index, &traces[&region]);
            if let Some(how) = captures.unsteadiness(&traces[&region]) {
                log::warn(MODULE, format_args!("the program is not repeatable: {name} {how}"));
            }
            self.project.remember(&format!("captures/{region}"), captures)?;
        }
        self.free_unused_blocks();
        Ok(all)
    }

    /// Blocks are looked for, and not read. A dump of a newer release is not damaged.
    fn is_damaged(&self, dump: &Path) -> bool {
        match Dump::load(dump) {
            Ok(dump) => !dump.blocks.iter().all(|&block| self.project.store().path(block).exists()),
            Err(error) => !matches!(error.problem, Problem::Io(_) | Problem::Version { .. }),
        }
    }

    /// After a new trace: the dumps that stood only for the `former` one's clusters become stale.
    pub(super) fn retire_representatives(&self, region: RegionId, former: &Trace, trace: &Trace) -> Result<()> {
        let name = format!("captures/{region}");
        let Some(mut captures) = self.project.recall::<Captures>(&name)? else { return Ok(()) };
        let members = |trace| -> BTreeSet<_> {
            Request::representatives(region, trace)
                .flat_map(|one| one.spare.into_iter().chain([one.invocation]))
                .collect()
        };
        members(former).difference(&members(trace)).for_each(|invocation| _ = captures.outcomes.remove(invocation));
        captures.differing_counts = None;
        self.project.remember(&name, &captures)
    }

    /// Also returns the targets' regions, which come first in the run's plan.
    fn run_captures(
        &mut self,
        targets: &[Target],
        traced: TracedCommands,
        max_dump_bytes: u64,
    ) -> Result<(Run, Vec<RegionId>)> {
        let regions: BTreeSet<_> = targets.iter().map(|target| target.region).collect();
        let parallel = self.catalogue.iter().filter(|(_, region)| region.site.place.kind == Kind::OpenMp);
        let parallel: BTreeSet<_> =
            parallel.filter(|(_, region)| region.site.refusal.is_none()).map(|one| one.0).collect();
        let touching =
            parallel.iter().copied().filter(|_| wants_first_touch()).take(MAX_REGIONS.saturating_sub(regions.len()));
        let touching: BTreeSet<_> = touching.collect();
        self.build_outlined(&(&regions | &touching), false)?;

        let firsts = targets.iter().filter(|target| target.spare_for.is_none()).count();
        let what = format!("Capturing {} of {}", log::count(firsts, "invocation"), log::count(regions.len(), "region"));
        let watched = regions.iter().chain(touching.difference(&regions)).copied().collect();
        let (targets, first_touch) = (targets.into(), touching.into_iter().collect());
        let plan = CapturePlan { targets, traced, max_dump_bytes, rank: self.rank, first_touch, parallel };
        let run = self.run(&RunPlan { regions: watched, task: Task::Capture(plan) }, MODULE, &what)?;
        Ok((run, regions.into_iter().collect()))
    }

    fn has_beside(&self, region: RegionId, invocation: Invocation, file: &str) -> bool {
        self.project.dump_path(&self.catalogue[region].name, invocation).with_file_name(file).exists()
    }

    fn is_as_wanted(&self, region: RegionId, invocation: Invocation) -> bool {
        let has = |file| self.has_beside(region, invocation, file);
        (!wants_first_touch() || has(FIRST_TOUCH_FILE)) && !(self.routines == Routines::Own && has(PORTABLE_FILE))
    }

    /// Whether a dump would surprise by holding other routines than the application runs.
    pub(super) fn is_portable_unasked(&self, region: RegionId, invocation: Invocation) -> bool {
        self.routines != Routines::Portable && self.has_beside(region, invocation, PORTABLE_FILE)
    }

    fn save_dump(&self, dump: &Dump, keeper: &mut Keeper, name: &str, invocation: Invocation) -> Result<()> {
        let path = self.project.dump_path(name, invocation);
        save_dump(dump, keeper, &path, self.routines == Routines::Portable)?;
        if wants_first_touch() {
            let touches = dump.team.iter().flat_map(|team| &team.first_touch);
            let threads: BTreeMap<_, _> =
                touches.flat_map(|&(span, thread)| span.pages().map(move |page| (page.start, thread))).collect();
            let pages = dump.snapshot.working_set.iter().flat_map(|span| span.pages());
            let line = |start: cere_process::Addr| format!("{:012x} {}\n", start.0, threads.get(&start).unwrap_or(&0));
            files::write_text(
                &path.with_file_name(FIRST_TOUCH_FILE),
                &pages.map(|page| line(page.start)).collect::<String>(),
            )?;
        }
        Ok(())
    }

    /// For a program that may never end, and so has no trace. Each invocation is that of the first thread to get so far.
    pub fn capture_untraced(&mut self, requests: &[Request], max_bytes: u64) -> Result<BTreeMap<RegionId, Captures>> {
        let target = |&Request { region, invocation, .. }: &Request| Target {
            region,
            process: None,
            invocation,
            spare_for: None,
            timeout_seconds: UNTRACED_SECONDS,
        };
        let distinct: BTreeMap<_, _> =
            requests.iter().map(|request| ((request.region, request.invocation), request)).collect();
        let targets: Vec<_> = distinct.into_values().map(target).collect();
        let (run, regions) = self.run_captures(&targets, TracedCommands(BTreeSet::new()), max_bytes)?;
        let (store, mut all) = (self.project.store(), BTreeMap::new());
        let (mut packer, mut keeper) = (Packer::new(&store), Keeper::default());
        for region in regions {
            let (name, mut captures) = (&self.catalogue[region].name, self.untraced(region)?);
            packer.next_region();
            // These dumps may replace a traced capture's, whose invocations are numbered otherwise.
            self.project.remember(&format!("captures/{region}"), &Captures::default())?;
            for (position, target) in targets.iter().enumerate().filter(|(_, target)| target.region == region) {
                let outcome = match collect(run.folder.path(), position, &mut packer)? {
                    Some(Ok(dump)) => Ok(self.save_dump(&dump, &mut keeper, name, target.invocation)?),
                    Some(Err(failure)) => Err(failure),
                    None => Err(Failure::Other("the run ended before it".into())),
                };
                captures.outcomes.insert(target.invocation, outcome);
            }
            self.project.remember(&format!("captures/{region}-untraced"), &captures)?;
            all.insert(region, captures);
        }
        Ok(all)
    }

    fn untraced(&self, region: RegionId) -> Result<Captures> {
        let known = self.project.recall::<Captures>(&format!("captures/{region}-untraced"))?;
        let basis = self.basis();
        Ok(known.filter(|known| known.basis == basis).unwrap_or(Captures { basis, ..Captures::default() }))
    }

    /// One that was captured without a trace, while there is still none.
    pub fn untraced_invocation(&self, region: RegionId) -> Result<Option<Invocation>> {
        let captured = self.untraced(region)?.outcomes.into_iter().find(|outcome| outcome.1.is_ok());
        Ok(if self.is_traced(region)? { None } else { captured.map(|outcome| outcome.0) })
    }

    /// The codelet of an invocation that was captured without a trace, while there is still none.
    pub fn untraced_codelet(&self, region: RegionId, invocation: Invocation) -> Result<Option<Assembled>> {
        let is_there = self.untraced(region)?.outcomes.get(&invocation) == Some(&Ok(())) && !self.is_traced(region)?;
        let mut only = [Representative { invocation, weight: 1.0, cycles: Cycles(0), dump_bytes: 0 }];
        is_there.then(|| self.assemble(region, &mut only, Default::default(), None)).transpose()
    }

    /// Removes the blocks that only replaced dumps used. While any dump is unreadable, nothing is known to be unused.
    fn free_unused_blocks(&self) -> Option<()> {
        let entries = |folder: &Path| Some(std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path()));
        let (store, mut used) = (self.project.store(), BTreeSet::new());
        for folder in entries(&self.project.path("dumps"))?.flat_map(|region| entries(&region)).flatten() {
            match Dump::load(&folder.join("dump")) {
                Ok(dump) => used.extend(dump.blocks.iter().map(|&block| store.path(block))),
                Err(error) => error.is_missing_file().then_some(())?,
            }
        }
        entries(&store.0)?.filter(|path| !used.contains(path)).try_for_each(|path| std::fs::remove_file(path).ok())
    }
}

/// The plan's targets, and each one's number in the whole run.
fn targets(requests: &[Request], traces: &Traces) -> Result<(Vec<Target>, Vec<Invocation>)> {
    let (mut targets, mut numbers) = (Vec::<Target>::new(), Vec::new());
    let firsts = requests.iter().map(|request| (request.region, request.invocation, None));
    let spares = requests.iter().filter_map(|request| Some((request.region, request.spare?, Some(request.invocation))));
    for (region, number, stands_in_for) in firsts.chain(spares) {
        let position_of = |wanted| {
            targets.iter().zip(&numbers).position(|(target, &known)| target.region == region && known == wanted)
        };
        let (trace, spare_for) = (&traces[&region], stands_in_for.and_then(position_of));
        let (process, invocation) = trace.locate(number)?;
        if position_of(number).is_none() {
            let longest = trace.clusters.iter().map(|one| one.range.end().0).max().unwrap_or_default();
            let timeout_seconds = BASE_SECONDS + SLOWDOWN * longest / *TSC_HZ;
            targets.push(Target { region, process: Some(process), invocation, spare_for, timeout_seconds });
            numbers.push(number);
        }
    }
    Ok((targets, numbers))
}

/// `None` when the run did not get to that target.
pub(super) fn collect(folder: &Path, target: usize, packer: &mut Packer) -> Result<Option<Result<Dump, Failure>>> {
    let file = |extension: &str| folder.join(format!("{target}.{extension}"));
    Ok(Some(match Captured::load(&file("capture")) {
        Err(error) if error.is_missing_file() => return Ok(None),
        Err(error) => Err(Failure::Other(format!("its capture is unreadable; is the disk full? {}", error.problem))),
        Ok(Captured::Failed(failure)) => Err(failure),
        Ok(Captured::Unconfirmed(_)) => Err(Failure::Other("the application's own call never returned".into())),
        Ok(Captured::Confirmed(capture)) => {
            let history = History::load(&file("history")).unwrap_or_default();
            let dump = packer.pack(capture, history, [&file("pages"), &file("result")]);
            std::fs::remove_file(file("pages"))?;
            match dump {
                Err(error) if error.problem.is_full_disk() => return Err(error.into()),
                dump => dump.map_err(|error| Failure::Other(format!("its dump could not be stored: {error}"))),
            }
        }
    }))
}

fn not_reached(trace: &Trace) -> Failure {
    let advice = if trace.counts().len() > 1 { format!("; {ONE_WORKER}") } else { String::new() };
    Failure::Other(format!(
        "the capture run did not reach the traced invocation: the program is not repeatable{advice}"
    ))
}

fn differing_counts(run: &Run, rank: u32, region: usize, trace: &Trace) -> Option<(u64, u64)> {
    // A timeout cuts each run at another point, and changes no invocation before that.
    if run.was_killed {
        return None;
    }
    let processes = run.of_rank(rank);
    let finished = records::count(&processes, region, Count::Invocations).saturating_sub(records::count(
        &processes,
        region,
        Count::Unfinished,
    ));
    let (traced, now) = (trace.invocations(), finished);
    let counts_are_final = !run.was_stopped && processes.iter().all(|process| process.ran_exit_handlers());
    if now != traced {
        return (now > traced || counts_are_final).then_some((traced, now));
    }
    // Where all invocations are alike, it does not matter which thread gets which.
    if !counts_are_final || trace.clusters.len() == 1 || records::count(&processes, region, Count::Unfinished) > 0 {
        return None;
    }
    let threads = processes.iter().flat_map(|process| &process.threads);
    let now: BTreeMap<_, _> =
        threads.map(|thread| (thread.key.command, thread.count(region, Count::Invocations))).collect();
    let mut both = trace
        .processes
        .iter()
        .filter_map(|(key, traced)| Some((*traced, *now.get(&key.command).filter(|_| *traced > 0)?)));
    both.find(|(traced, now)| traced != now)
}
