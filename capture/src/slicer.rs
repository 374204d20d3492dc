//! The application's side of capturing [slices](cere_dumps_format::slice).
//!
//! A slice is captured just as one invocation is. The only difference is that the child, and then the application, go on through
//! a number of steps before their memory is compared. One thread has at most one slice open at a time, but the capture of a single
//! invocation may lie inside it, around it or across its end.

use crate::arch::HookFrame;
use crate::capturer::{Capturer, Pending};
use crate::thread_state::ThreadState;
use cere_dumps_format::plan::CapturePlan;
use cere_dumps_format::slice::{self, SliceTarget, StepCounter};
use cere_dumps_format::{Invocation, RegionId};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

/// An invocation at which a slice may start.
pub struct Step {
    pub id: RegionId,
    pub region: usize,
    pub invocation: Invocation,
    /// If it lies inside another invocation that has come to the hook, this is how many steps that one has begun.
    pub steps_in_hook: Option<u64>,
}

/// In this module, `region` is the position of `id` in the plan.
pub struct Slicer {
    plan: &'static CapturePlan,
    thread: &'static ThreadState,
    /// The targets that this thread has not tried yet.
    waiting_targets: Vec<usize>,
    open: Option<(Pending, StepCounter)>,
}

impl Slicer {
    pub fn new(plan: &'static CapturePlan, thread: &'static ThreadState, capturer: &Capturer) -> Self {
        // A worker's invocations lie inside a step of the thread that leads its team.
        let can_start = |&target: &usize| plan.targets[target].slice.is_some() && !thread.is_worker.load(Relaxed);
        let waiting_targets = capturer.own_targets().iter().copied().filter(can_start).collect();
        Self { plan, thread, waiting_targets, open: None }
    }

    pub fn regions(&self) -> impl Iterator<Item = usize> + use<> {
        slice::step_regions(&self.plan.work_of_step)
    }

    /// Lists the region's waiting targets, each with the invocations that it may start at.
    fn starts(&self, id: RegionId) -> impl Iterator<Item = (usize, RangeInclusive<u64>)> {
        self.waiting_targets.iter().filter_map(move |&position| {
            let target = &self.plan.targets[position];
            (target.region == id).then_some((position, target.invocation.0..=target.slice?.last_start))
        })
    }

    /// Returns the number of the next invocation that needs the hook, after `done` of them.
    pub fn next_stop(&self, id: RegionId, region: usize, done: u64) -> Option<u64> {
        self.regions().find(|&step| step == region)?;
        if self.open.is_some() {
            return Some(done + 1);
        }
        let ahead = self.starts(id).filter(|(_, starts)| *starts.end() > done);
        ahead.map(|(_, starts)| (done + 1).max(*starts.start())).min()
    }

    /// Whether the invocation of `region` that the thread is in is a step, and so lies inside no other.
    fn is_step(&self, region: usize) -> bool {
        let is_active = |&other: &usize| self.thread.cells[other].inside.load(Relaxed) != 0;
        self.regions().filter(is_active).eq([region])
    }

    /// A slice is cut short at the end of a hooked invocation that it starts in. So it waits for that end, unless the invocation has
    /// already outlasted a slice, and may go on for all of the run.
    fn due_at(&self, step: &Step) -> Option<(usize, SliceTarget)> {
        let (target, _) = self.starts(step.id).find(|(_, starts)| starts.contains(&step.invocation.0))?;
        let slice = self.plan.targets[target].slice?;
        let may_end_soon = step.steps_in_hook.is_some_and(|steps| steps <= slice.length.own_steps);
        (!may_end_soon || step.invocation.0 == slice.last_start).then_some((target, slice))
    }

    /// Returns whether a slice has started. This also returns in a child, which then goes on into the step.
    pub fn enter(&mut self, capturer: &Capturer, step: Step, frame: &HookFrame) -> bool {
        if self.open.is_some() || !self.is_step(step.region) {
            return false;
        }
        let Some((target, slice)) = self.due_at(&step) else { return false };
        self.waiting_targets.retain(|&other| other != target);

        let mut counter = Some(StepCounter::new(slice.length, step.region, &self.plan.work_of_step));
        let pending = capturer.start(target, &mut counter, frame);
        self.open = pending.zip(counter);
        self.open.is_some()
    }

    /// Returns whether a slice has ended.
    pub fn leave(&mut self, capturer: &Capturer, region: usize) -> bool {
        if !self.is_step(region) {
            return false;
        }
        let Some((pending, _)) = self.open.take_if(|(_, counter)| counter.count(region)) else { return false };
        capturer.confirm(pending);
        true
    }
}
