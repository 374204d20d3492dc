//! Counts one thread's invocations of each region, and decides which of them come to the hook.

use crate::arch::Call;
use crate::capture::{Capturer, Pending};
use crate::local::{LONGEST_COUNTDOWN, Local};
use crate::pairing::Pairer;
use crate::report::Report;
use cere_dumps_format::journal::{Count, Header, Timing, Unfinished};
use cere_dumps_format::plan::Task;
use cere_dumps_format::{Cycles, Invocation, RegionId};
use cere_process::Addr;
use cere_process::sys::File;
use std::sync::atomic::Ordering::Relaxed;

pub struct Probes {
    thread: &'static Local,
    regions: &'static [RegionId],
    /// For each region, the number of the next invocation that comes to the hook.
    stops: Vec<u64>,
    /// The hooked invocations in progress, outermost first.
    open: Vec<Open>,
    purpose: Purpose,
    report: Report,
}

enum Purpose {
    Census { own_reads: u64 },
    Trace,
    Capture(Capturer),
    Pair(Pairer),
}

struct Open {
    frame: Addr,
    region: usize,
    /// What was read at entry: in a census the calls so far of each kind, in a trace our own overhead so far.
    baseline: [u64; 2],
    capture: Option<Pending>,
}

impl Probes {
    /// For the calling thread.
    pub fn start() -> Option<Self> {
        let (session, thread) = (crate::session()?, Local::current());
        let (identity, regions) = (crate::with_process(|process| process.identity)?, &session.plan.regions[..]);
        let (lineage, report) =
            Report::of_thread(&session.folder, identity, thread.lineage.load(Relaxed), regions.len())
                .inspect_err(|&errno| _ = crate::with_process(|process| process.report.fail(errno)))
                .ok()?;
        report.header(Header::Workers).store(thread.is_worker.load(Relaxed).into(), Relaxed);
        let key = identity.key.of_thread(lineage);
        let purpose = match &session.plan.task {
            Task::Capture(plan) => Purpose::Capture(Capturer::new(plan, key, identity.rank, &session.folder)),
            Task::Pair(plan) => Purpose::Pair(Pairer::new(plan, key)),
            Task::Census => Purpose::Census { own_reads: 0 },
            Task::Trace | Task::Sample | Task::Drag => Purpose::Trace,
        };
        Some(Self { thread, regions, stops: vec![1; regions.len()], open: Vec::new(), purpose, report })
    }

    fn invocations(&self, region: usize) -> u64 {
        (self.stops[region] - 1).wrapping_add_signed(-i64::from(self.thread.cells[region].countdown.load(Relaxed)))
    }

    /// Brings a region's counts up to date, when its unit is unloaded.
    pub fn settle(&self, region: usize) {
        self.note_waiting();
        self.settle_counts(region);
    }

    fn note_waiting(&self) {
        if let Purpose::Trace = self.purpose {
            self.report.note_waiting(self.thread.id.load(Relaxed));
        }
    }

    fn settle_counts(&self, region: usize) {
        let is_own = std::ptr::eq(self.thread, Local::current());
        let (cell, count) = (&self.thread.cells[region], |which| self.report.count(region, which));
        count(Count::Invocations).store(self.invocations(region), Relaxed);
        let is_inside = cell.inside.load(Relaxed) != 0;
        count(Count::Unwatched).fetch_max((!is_inside && cell.countdown.load(Relaxed) < 0).into(), Relaxed);
        if is_inside {
            count(Count::Unfinished)
                .fetch_max(if is_own { Unfinished::Left } else { Unfinished::Open } as u64, Relaxed);
        }
    }

    /// When the thread ends.
    pub fn end(self) {
        self.note_waiting();
        (0..self.regions.len()).for_each(|region| self.settle_counts(region));
    }

    fn schedule(&mut self, region: usize) {
        let (id, done) = (self.regions[region], self.invocations(region));
        let next = match &self.purpose {
            // Every one at first, and then ever fewer: about 32 for each factor of e.
            Purpose::Census { .. } => Some(done + (done / 32).max(1)),
            Purpose::Trace => Some(done + 1),
            Purpose::Capture(capturer) => capturer.next_stop(id, done),
            Purpose::Pair(pairer) => pairer.next_stop(id, done),
        };
        let passing = next.map_or(u64::MAX, |stop| stop - done - 1).min(LONGEST_COUNTDOWN as u64);
        self.stops[region] = done + passing + 1;
        self.thread.cells[region].countdown.store(passing as i32, Relaxed);
    }

    pub fn enter(&mut self, call: &Call) {
        let region = call.switch.index();
        let (id, invocation) = (self.regions[region], Invocation(self.invocations(region)));
        self.schedule(region);
        self.report.count(region, Count::Invocations).store(invocation.0, Relaxed);
        self.report.count(region, Count::Unfinished).fetch_max(Unfinished::Open as u64, Relaxed);

        let (baseline, capture) = match &mut self.purpose {
            Purpose::Census { own_reads } => {
                crate::mpi::Tripwires::set_again(self.thread);
                (outside_calls(self.thread, own_reads), None)
            }
            Purpose::Trace => ([self.report.overhead(), 0], None),
            Purpose::Pair(pairer) => {
                pairer.enter(id, invocation, Addr::of(call));
                ([0; 2], None)
            }
            Purpose::Capture(capturer) => ([0; 2], capturer.enter(id, invocation, call)),
        };
        if !crate::child::is_running() {
            self.open.push(Open { frame: Addr::of(call), region, baseline, capture });
        }
    }

    pub fn leave(&mut self, call: &Call, now: u64) {
        let Some(depth) = self.open.iter().rposition(|open| open.frame == Addr::of(call)) else { return };
        // Entries above this one were left by an exception or a `longjmp`.
        for left in self.open.drain(depth + 1..) {
            self.report.count(left.region, Count::Unfinished).store(Unfinished::Left as u64, Relaxed);
        }
        let Some(Open { region, baseline, capture, .. }) = self.open.pop() else { return };
        self.report.count(region, Count::Unfinished).store(0, Relaxed);
        match &mut self.purpose {
            Purpose::Census { own_reads } => {
                let [io, team] = outside_calls(self.thread, own_reads);
                // The OpenMP runtime reads files when it starts. A capture starts it before the call.
                let may_start_runtime =
                    crate::openmp::runtime().is_some() && self.report.count(region, Count::Sampled).load(Relaxed) == 0;
                let does_io = io > baseline[0] && !may_start_runtime;
                let counts = [(Count::Sampled, true), (Count::WithIo, does_io), (Count::WithTeam, team > baseline[1])];
                for (which, applies) in counts {
                    self.report.count(region, which).fetch_add(applies.into(), Relaxed);
                }
            }
            Purpose::Trace => {
                let cycles = now.saturating_sub(call.started + (self.report.overhead() - baseline[0]));
                self.report.push(Timing { region, depth, cycles: Cycles(cycles.max(1)) }.pack());
            }
            Purpose::Capture(capturer) => capture.into_iter().for_each(|pending| capturer.confirm(pending)),
            Purpose::Pair(pairer) => {
                if pairer.leave(Addr::of(call), Cycles(now.saturating_sub(call.started))) {
                    self.pause();
                }
            }
        }
        self.report.note_time(now);
    }

    fn pause(&mut self) {
        let counts: Vec<_> =
            (0..self.regions.len()).map(|region| (self.regions[region], self.invocations(region))).collect();
        if let Purpose::Pair(pairer) = &mut self.purpose {
            pairer.pause(counts, &self.report.folder).unwrap_or_else(|errno| self.report.fail(errno));
        }
    }
}

/// How often this thread has reached outside its process, and how often it has worked with its team.
fn outside_calls(thread: &Local, own_reads: &mut u64) -> [u64; 2] {
    [file_calls(own_reads) + thread.messages.load(Relaxed), thread.team_calls.load(Relaxed)]
}

/// How many `read` and `write` calls this thread has made, ours aside. Zero where the kernel does not count them.
fn file_calls(own_reads: &mut u64) -> u64 {
    let mut text = [0; 256];
    let Ok(length) = File::open(b"/proc/thread-self/io", libc::O_RDONLY).and_then(|file| file.read(&mut text)) else {
        return 0;
    };
    let lines = str::from_utf8(&text[..length]).unwrap_or_default().lines().filter(|line| line.starts_with("sysc"));
    let calls: u64 = lines.filter_map(|line| line.split(' ').nth(1)?.parse::<u64>().ok()).sum();
    *own_reads += 1;
    (calls + 1).saturating_sub(*own_reads)
}
