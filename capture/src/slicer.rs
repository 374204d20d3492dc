//! The application's side of capturing [slices](cere_dumps_format::slice).
//!
//! A slice is captured just as one invocation is. The only difference is that the child, and then the application, go on through
//! a number of steps before their memory is compared. One thread has at most one slice open at a time.

use crate::arch::HookFrame;
use crate::capturer::{Capturer, Pending};
use cere_dumps_format::plan::CapturePlan;
use cere_dumps_format::slice::StepCounter;
use cere_dumps_format::{Invocation, RegionId};

pub struct Slicer {
    plan: &'static CapturePlan,
    capturer: Capturer,
    /// The targets that this thread has not tried yet.
    waiting_targets: Vec<usize>,
    open: Option<(Pending, StepCounter)>,
}

impl Slicer {
    pub fn new(plan: &'static CapturePlan, capturer: Capturer) -> Self {
        Self { plan, waiting_targets: capturer.own_targets().to_vec(), capturer, open: None }
    }

    /// `region` is the position of `id` in the plan. This also returns in a child, which then goes on into the step.
    pub fn enter_step(&mut self, id: RegionId, region: usize, invocation: Invocation, frame: &HookFrame) {
        if self.open.is_some() {
            return;
        }
        let length_if_due = |target: usize| {
            let target = &self.plan.targets[target];
            let slice = target.slice?;
            let is_due = target.region == id && (target.invocation.0..=slice.last_start).contains(&invocation.0);
            is_due.then_some(slice.length)
        };
        let due = self.waiting_targets.iter().find_map(|&target| Some((target, length_if_due(target)?)));
        let Some((target, length)) = due else { return };
        self.waiting_targets.retain(|&other| other != target);

        let mut counter = Some(StepCounter::new(length, region, &self.plan.work_of_step));
        let pending = self.capturer.start(target, &mut counter, frame);
        self.open = pending.zip(counter);
    }

    pub fn leave_step(&mut self, region: usize) {
        if let Some((pending, _)) = self.open.take_if(|(_, counter)| counter.count(region)) {
            self.capturer.confirm(pending);
        }
    }
}
