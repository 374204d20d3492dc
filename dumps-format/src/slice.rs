//! Slices. [`crate::unit`] has what a build must provide so that they can be run with other code.
//!
//! A *step* is an invocation of one of a few chosen regions that lies inside no other such invocation. A *slice* is a dump that
//! starts at a step, and runs on through the application's own code to the end of a later one. A unit that is compiled again
//! replaces the old code inside the steps only. So at a slice's end no frame of new code is live, and all memory can be compared.

use cere_process::Addr;
use serde::{Deserialize, Serialize};

/// The codelet of a run's slices has this in the place of a region's name.
pub const CODELET_NAME: &str = "slices";

/// The name of the function that calls a step's region starts with this.
pub const STEP_PREFIX: &str = "cere.step.";

/// In the captured build, each function that other units or pointers can reach starts with this instruction, which does nothing.
/// The loader puts a jump to the new code there.
pub const ROOM_FOR_JUMP: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];

/// A unit's private variables, constants and functions carry this after their names, so that no other unit has the same.
pub fn unit_suffix(unit: u64) -> String {
    format!(".cere.{unit:016x}")
}

/// What a dump of a slice has beyond that of its first step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// The address that the probes call. The loader puts a hook of its own there, with the same frame.
    pub hook: Addr,
    /// While this word is not zero, a patched probe goes round the hook. It is set in the dump, which was made inside the hook.
    pub busy: Addr,
    pub steps: u64,
    /// If the steps' probes are patched in, this has an entry for each of their regions, in the order of the run's plan. A function
    /// whose signature is unknown has `None`, and keeps its captured code.
    pub callees: Vec<Option<Callee>>,
}

/// What the loader must know to call a patched function by itself, on another stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Callee {
    pub function: Addr,
    /// Its arguments take at most this many bytes of the stack. That is a multiple of 16.
    pub stack_bytes: u64,
    /// The bits of the result in `rax`, `rdx`, and the two halves of `xmm0` and of `xmm1`.
    pub result_bits: [u64; 6],
}

/// A slice ends with the step at which one of these is used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Length {
    /// The steps of the region that it starts with.
    pub own_steps: u64,
    pub steps: u64,
    /// Each region has a fixed amount of work for a step, which is about its usual cycles.
    pub work: u64,
}

impl Length {
    /// Tells whether a slice of this length may end after `done`. Much less than was planned would be over before the caches and
    /// the branch predictor have settled, and could not stand for its part of the run.
    pub fn can_shrink_to(self, done: Self) -> bool {
        const MOST_TIMES_SHORTER: u64 = 8;
        let is_long_enough =
            done.own_steps >= self.own_steps / MOST_TIMES_SHORTER || done.work >= self.work / MOST_TIMES_SHORTER;
        (1..self.steps).contains(&done.steps) && is_long_enough
    }
}

/// A slice to capture. It starts at the first step of its target's region from the target's invocation on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SliceTarget {
    /// It must not start after this invocation.
    pub last_start: u64,
    pub length: Length,
}

/// Returns the positions of the regions that give steps, from the `work_of_step` of a run's plan.
pub fn step_regions(work_of_step: &[Option<u64>]) -> impl Iterator<Item = usize> {
    (0..work_of_step.len()).filter(|&region| work_of_step[region].is_some())
}

/// Tells when a slice is over. Regions are positions in the run's plan.
#[derive(Clone, Copy)]
pub struct StepCounter {
    pub length: Length,
    own_region: usize,
    work_of_step: &'static [Option<u64>],
    pub done: Length,
}

impl StepCounter {
    pub fn new(length: Length, own_region: usize, work_of_step: &'static [Option<u64>]) -> Self {
        Self { length, own_region, work_of_step, done: Length { own_steps: 0, steps: 0, work: 0 } }
    }

    /// The regions that give steps.
    pub fn regions(&self) -> impl Iterator<Item = usize> {
        step_regions(self.work_of_step)
    }

    /// Counts a step that has ended, and tells whether it was the last.
    pub fn count(&mut self, region: usize) -> bool {
        let Self { length, done, .. } = self;
        done.own_steps += u64::from(region == self.own_region);
        done.steps += 1;
        done.work += self.work_of_step[region].unwrap_or_default();
        done.own_steps >= length.own_steps || done.steps >= length.steps || done.work >= length.work
    }
}

/// A child that fails in the middle of a slice leaves how far it has come in the file `N.steps`.
#[derive(Serialize, Deserialize)]
pub struct StepsDone(pub Length);
crate::record!(StepsDone, b"CERESTEP", "count of steps");

#[cfg(test)]
mod tests {
    use super::*;

    /// Region 0 is the slice's own, and a step of region 1 is ten times the work.
    fn steps_until_the_end(length: Length) -> usize {
        let mut counter = StepCounter::new(length, 0, &[Some(1), Some(10)]);
        1 + [0, 1].into_iter().cycle().position(|region| counter.count(region)).unwrap()
    }

    #[test]
    fn a_slice_shrinks_only_to_a_fair_part_of_its_length() {
        let planned = Length { own_steps: 800, steps: u64::MAX, work: 8000 };
        assert!(planned.can_shrink_to(Length { own_steps: 100, steps: 100, work: 100 }));
        assert!(planned.can_shrink_to(Length { own_steps: 1, steps: 9, work: 1000 }));
        assert!(!planned.can_shrink_to(Length { own_steps: 99, steps: 99, work: 999 }));
        assert!(!Length { steps: 100, ..planned }.can_shrink_to(Length { own_steps: 100, steps: 100, work: 100 }));
    }

    #[test]
    fn a_slice_ends_at_whichever_limit_comes_first() {
        let endless = Length { own_steps: u64::MAX, steps: u64::MAX, work: u64::MAX };
        assert_eq!(steps_until_the_end(Length { own_steps: 3, ..endless }), 5);
        assert_eq!(steps_until_the_end(Length { steps: 4, ..endless }), 4);
        assert_eq!(steps_until_the_end(Length { own_steps: 9, work: 13, ..endless }), 4);
    }
}
