//! Counts each region's invocations, and decides which of them come to the hook.

use crate::arch::{self, Call};
use crate::capture::{Capturer, Pending};
use crate::pairing::Pairer;
use crate::report::Report;
use crate::switch::SwitchRef;
use cere_dumps_format::journal::{Count, Timing};
use cere_dumps_format::plan::{RunPlan, Task};
use cere_dumps_format::{Cycles, Invocation, RegionId};
use cere_process::sys::{self, File};
use cere_process::{Addr, heap};
use std::sync::atomic::Ordering::Relaxed;

/// The application's signal handlers may run on it.
const HOOK_STACK_BYTES: u64 = 8 << 20;
/// A countdown that no run reaches.
pub const NEVER: u64 = 1 << 62;

pub struct Probes {
    regions: Vec<Region>,
    /// The hooked invocations in progress, outermost first.
    open: Vec<Open>,
    purpose: Purpose,
}

enum Purpose {
    Census { own_reads: u64 },
    Trace,
    Capture(Capturer),
    Pair(Pairer),
}

struct Region {
    id: RegionId,
    /// One for each loaded object that holds the region, with its countdown when last read.
    switches: Vec<(SwitchRef, u64)>,
    invocations: u64,
}

struct Open {
    frame: Addr,
    region: usize,
    /// What was read at entry: the I/O calls so far in a census, our own overhead so far in a trace.
    baseline: u64,
    capture: Option<Pending>,
}

impl Region {
    fn catch_up(&mut self) {
        for (switch, seen) in &mut self.switches {
            let now = switch.countdown().load(Relaxed);
            self.invocations += seen.saturating_sub(now);
            *seen = now;
        }
    }

    /// Brings the invocation that is `ahead` from now to the hook. Several switches cannot share a countdown, so then
    /// every invocation comes.
    fn hook_after(&mut self, ahead: u64) {
        let ahead = if self.switches.len() > 1 { 1 } else { ahead };
        for (switch, seen) in &mut self.switches {
            switch.countdown().store(ahead, Relaxed);
            *seen = ahead;
        }
    }
}

impl Probes {
    pub fn start(plan: RunPlan, report: &Report) -> sys::Result<Self> {
        arch::give_hook_a_stack(heap::pages(HOOK_STACK_BYTES)?);
        let regions = plan.regions.iter().map(|&id| Region { id, switches: Vec::new(), invocations: 0 }).collect();
        let purpose = match plan.task {
            Task::Capture(plan) => Purpose::Capture(Capturer::new(plan)),
            Task::Pair(plan) => Purpose::Pair(Pairer::new(plan)),
            Task::Census => Purpose::Census { own_reads: 0 },
            Task::Trace | Task::Sample => Purpose::Trace,
        };
        let mut probes = Self { regions, open: Vec::with_capacity(plan.regions.len()), purpose };
        probes.restart(report);
        Ok(probes)
    }

    /// Starts counting from nothing, for the process that `report` belongs to.
    pub fn restart(&mut self, report: &Report) {
        arch::watch_this_thread();
        self.open.clear();
        match &mut self.purpose {
            Purpose::Capture(capturer) => capturer.adopt(report.process),
            Purpose::Pair(pairer) => pairer.adopt(report.process),
            Purpose::Census { .. } | Purpose::Trace => {}
        }
        for index in 0..self.regions.len() {
            self.regions[index].invocations = 0;
            self.schedule(index, report);
        }
    }

    pub fn attach(&mut self, switch: SwitchRef, report: &Report) {
        let Some(index) = self.regions.iter().position(|region| region.id == switch.region()) else { return };
        let region = &mut self.regions[index];
        if region.switches.iter().all(|known| known.0 != switch) {
            region.catch_up();
            region.switches.push((switch, 0));
            switch.hook().store(arch::hook().0, Relaxed);
            switch.index().store(index as u64, Relaxed);
            self.schedule(index, report);
            switch.enabled().store(1, Relaxed);
            switch.armed().store(1, Relaxed);
        }
    }

    pub fn detach(&mut self, switch: SwitchRef, report: &Report) {
        if switch.enabled().swap(0, Relaxed) == 0 {
            return self.regions.iter_mut().for_each(|region| region.switches.retain(|known| known.0 != switch));
        }
        let index = switch.index().load(Relaxed) as usize;
        let region = &mut self.regions[index];
        region.catch_up();
        region.switches.retain(|known| known.0 != switch);
        report.count(index, Count::Invocations).store(region.invocations, Relaxed);
        if switch.armed().swap(0, Relaxed) == 0 {
            report.count(index, Count::Unfinished).fetch_max(1, Relaxed);
        }
    }

    fn schedule(&mut self, index: usize, report: &Report) {
        let region = &mut self.regions[index];
        let (id, done) = (region.id, region.invocations);
        let next = match &self.purpose {
            // Every one at first, and then ever fewer: about 32 for each factor of e.
            Purpose::Census { .. } => Some(done + (done / 32).max(1)),
            Purpose::Trace => Some(done + 1),
            Purpose::Capture(capturer) => capturer.next_stop(id, done),
            Purpose::Pair(pairer) => pairer.next_stop(id, done),
        };
        region.hook_after(next.map_or(NEVER, |stop| stop - done));
        let stranger = Addr::of(report.count(index, Count::OtherThread));
        region.switches.iter().for_each(|(switch, _)| switch.stranger().store(stranger.0, Relaxed));
    }

    pub fn enter(&mut self, call: &Call, report: &mut Report) {
        let index = call.switch.index().load(Relaxed) as usize;
        let region = &mut self.regions[index];
        region.catch_up();
        // A recursion that passes through another object's copy of the region.
        let recursive = region.switches.len() > 1 && self.open.iter().any(|open| open.region == index);
        region.invocations -= u64::from(recursive);
        let (id, invocation) = (region.id, Invocation(region.invocations));
        self.schedule(index, report);
        if recursive {
            return;
        }
        report.count(index, Count::Invocations).store(invocation.0, Relaxed);
        report.count(index, Count::Unfinished).store(1, Relaxed);

        let (baseline, capture) = match &mut self.purpose {
            Purpose::Census { own_reads } => (file_calls(own_reads), None),
            Purpose::Trace => (report.overhead(), None),
            Purpose::Pair(pairer) => {
                pairer.enter(id, invocation, Addr::of(call));
                (0, None)
            }
            Purpose::Capture(capturer) => {
                let switches: Vec<_> =
                    self.regions.iter().flat_map(|region| &region.switches).map(|known| known.0).collect();
                (0, capturer.enter(id, invocation, call, &switches, &report.folder))
            }
        };
        self.open.push(Open { frame: Addr::of(call), region: index, baseline, capture });
    }

    pub fn leave(&mut self, call: &Call, now: u64, report: &mut Report) {
        // Entries above this one were left by an exception or a `longjmp`, and stay unfinished.
        let Some(depth) = self.open.iter().rposition(|open| open.frame == Addr::of(call)) else { return };
        let Some(Open { region, baseline, capture, .. }) = self.open.drain(depth..).next() else { return };
        report.count(region, Count::Unfinished).store(0, Relaxed);
        match &mut self.purpose {
            Purpose::Census { own_reads } => {
                report.count(region, Count::Sampled).fetch_add(1, Relaxed);
                report.count(region, Count::WithIo).fetch_add((file_calls(own_reads) > baseline).into(), Relaxed);
            }
            Purpose::Trace => {
                let cycles = now.saturating_sub(call.started + (report.overhead() - baseline));
                report.push(Timing { region, depth, cycles: Cycles(cycles.max(1)) }.pack());
            }
            Purpose::Capture(capturer) => {
                capture.into_iter().for_each(|pending| capturer.confirm(pending, &report.folder));
                self.schedule(region, report);
            }
            Purpose::Pair(pairer) => {
                if pairer.leave(Addr::of(call), Cycles(now.saturating_sub(call.started))) {
                    self.regions.iter_mut().for_each(Region::catch_up);
                    let counts = self.regions.iter().map(|region| (region.id, region.invocations));
                    pairer.pause(counts, &report.folder).unwrap_or_else(|errno| report.fail(errno));
                }
            }
        }
        report.note_time(now);
    }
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
