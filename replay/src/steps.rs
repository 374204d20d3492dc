//! Runs the steps of a [slice](cere_dumps_format::slice), and keeps their times.
//!
//! A slice starts inside the capture library's hook, just before its first step. The replay calls that step, and then returns into
//! the application as the hook would have. Each later step comes through a probe to our own hook, which stands where the library's
//! did. It times the step, may call other code for it, and after the last step jumps back to the loader.

use crate::arch::{self, HOOK_FRAME_BYTES, HOOK_STATE, LoggedStep, SAVED_REGISTERS};
use anyhow::{Context, Result, anyhow};
use cere_dumps_format::Cycles;
use cere_dumps_format::plan::MAX_REGIONS;
use cere_dumps_format::slice::{Callee, Slice};
use cere_dumps_format::variables::ARGUMENT_WORDS;
use cere_process::arch::jump_to;
use cere_process::{Access, Addr, ForeignMemory, PAGE, Span, heap};
use std::cell::Cell;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

/// The first steps are not timed, as long as they are within this part of the slice's time. They put the caches, the branch predictor and the clock rate
/// into the state that the program itself keeps them in.
const LEAD_IN: f64 = 0.25;
/// The list of thunks has room for this many pairs.
const MAX_THUNKS: usize = 4095;

pub struct Steps {
    memory: ForeignMemory,
    log: Span,
    thunks: Addr,
    arguments: Span,
    /// How many of the first steps are not timed. Every run of the slice must leave out the same ones.
    lead_in: usize,
    /// The cycles of each step in the captured code.
    usual: Vec<i64>,
    /// The fewest cycles that a timed run has spent outside the steps.
    least_outside: Cell<f64>,
}

/// Maps a page as far as possible from a heap that grows in the first 2 GiB.
fn low_page(memory: ForeignMemory) -> Option<Addr> {
    let mut starts = (1..2048).rev().map(|megabytes| Addr(megabytes << 20));
    starts.find(|&start| memory.occupy(Span::at(start, PAGE), Access::READ_WRITE).is_ok())
}

impl Steps {
    /// Puts our hook in the place of the capture library's.
    pub fn install(slice: &Slice, memory: ForeignMemory) -> Result<Self> {
        let failed = |errno| anyhow!("cannot prepare for the slice's steps: {errno}");
        let jump = jump_to(arch::step_hook());
        let pages = Span::at(slice.hook, jump.len() as u64).whole_pages();
        memory.protect(pages, Access::READ_WRITE).map_err(failed)?;
        memory.write(slice.hook, &jump);
        memory.protect(pages, Access::READ_EXECUTE).map_err(failed)?;

        let log_bytes = slice.steps * size_of::<LoggedStep>() as u64;
        let log = Span::at(heap::pages(log_bytes).map_err(failed)?.start, log_bytes);
        let thunks = heap::pages((MAX_THUNKS as u64 + 1) * size_of::<[Addr; 2]>() as u64).map_err(failed)?.start;
        let arguments = heap::pages((8 * ARGUMENT_WORDS * MAX_REGIONS) as u64).map_err(failed)?;
        HOOK_STATE.log_end.store(log.end.0, Relaxed);
        HOOK_STATE.thunks.store(thunks.0, Relaxed);
        HOOK_STATE.is_in_step.store(low_page(memory).context("no address below 2 GiB is free")?.0, Relaxed);
        HOOK_STATE.busy.store(slice.busy.0, Relaxed);
        HOOK_STATE.room_for_thunk.store(if slice.callees.is_empty() { 0 } else { HOOK_FRAME_BYTES }, Relaxed);
        Ok(Self { memory, log, thunks, arguments, lead_in: 0, usual: Vec::new(), least_outside: f64::MAX.into() })
    }

    /// This must precede each run of the slice.
    pub fn rewind(&self) {
        HOOK_STATE.next_entry.store(self.log.start.0, Relaxed);
    }

    /// From now on, the second thunk of each pair is called in place of the first.
    pub fn replace_thunks(&self, pairs: &[[Addr; 2]]) -> Result<()> {
        anyhow::ensure!(pairs.len() <= MAX_THUNKS, "more than {MAX_THUNKS} units hold steps");
        let words = pairs.as_flattened().iter().chain(&[Addr(0); 2]);
        self.memory.write(self.thunks, &words.flat_map(|word| word.0.to_ne_bytes()).collect::<Vec<_>>());
        Ok(())
    }

    /// Runs `call`, and also returns the words that each region's last step was given, in the order of the regions.
    pub fn keeping_arguments<T>(&self, call: impl FnOnce() -> T) -> (T, Vec<u64>) {
        HOOK_STATE.arguments.store(self.arguments.start.0, Relaxed);
        let result = call();
        HOOK_STATE.arguments.store(0, Relaxed);
        (result, self.arguments.pieces(8).map(|word| self.memory.word(word.start)).collect())
    }

    /// From now on, steps leave nothing on the application's stack, so that stack is the same whichever code runs them.
    pub fn move_to_stack(&self, stack: Span) {
        HOOK_STATE.step_stack.store(stack.end.0, Relaxed);
    }

    /// From now on, the loader itself calls those patched functions whose signatures are known.
    pub fn call_by_signatures(&self, callees: &[Option<Callee>]) {
        let table: Vec<_> = callees.iter().map(|callee| callee.unwrap_or_default()).collect();
        HOOK_STATE.callees.store(Addr::of(table.leak().as_ptr()).0, Relaxed);
    }

    /// Returns the lowest address of the application's stack that was in use when the last run ended. That includes the
    /// registers which the hook has saved, since a caller may keep its sum of the steps' results in one.
    pub fn live_stack(&self) -> Addr {
        Addr(HOOK_STATE.frame.load(Relaxed)) + SAVED_REGISTERS
    }

    /// Lists the steps of the last run. Each has its cycles, and whether it is of the region that the slice started with.
    fn logged(&self) -> impl Iterator<Item = (i64, bool)> {
        let field = |entry: Span, offset: usize| self.memory.word(entry.start + offset as u64);
        let own_region = field(self.log, offset_of!(LoggedStep, region));
        self.log.pieces(size_of::<LoggedStep>() as u64).map(move |entry| {
            let is_own = field(entry, offset_of!(LoggedStep, region)) == own_region;
            (field(entry, offset_of!(LoggedStep, cycles)) as i64, is_own)
        })
    }

    /// Keeps the times of the last run, and chooses the lead-in by them. A long step among short ones is never part of
    /// that, since this step is most of what the slice stands for.
    pub fn learn_usual_times(&mut self) {
        self.usual = self.logged().map(|(cycles, _)| cycles).collect();
        let own_total: i64 = self.logged().filter(|&(_, is_own)| is_own).map(|(cycles, _)| cycles).sum();
        let mut own_so_far = 0;
        let is_beyond = |(cycles, is_own): (i64, bool)| {
            own_so_far += if is_own { cycles } else { 0 };
            own_so_far as f64 > LEAD_IN * own_total as f64
        };
        let lead_in = self.logged().position(is_beyond);
        self.lead_in = lead_in.unwrap_or(0);
    }

    /// Returns the cycles that the captured code has for its lead-in, at most.
    pub fn usual_lead_in(&self) -> f64 {
        LEAD_IN * self.usual.iter().sum::<i64>() as f64
    }

    /// Returns the time of the last run in the steps of the region that it started with, after the lead-in.
    pub fn own_time(&self) -> Cycles {
        let timed = self.logged().skip(self.lead_in).filter(|&(_, is_own)| is_own);
        Cycles(timed.map(|(cycles, _)| cycles).sum::<i64>().max(1) as u64)
    }

    /// Does the same for a run of `whole` cycles, of which some were spent `waiting` for the core. The waiting is shared out among
    /// the steps by how much longer than usual each has taken.
    pub fn own_time_without(&self, waiting: Cycles, whole: Cycles) -> Cycles {
        let in_steps = self.logged().map(|(cycles, _)| cycles).sum::<i64>() as f64;
        let outside = whole.float() - in_steps;
        self.least_outside.update(|least| least.min(outside));
        let waiting_in_steps = waiting.float() - (outside - self.least_outside.get());
        if waiting_in_steps <= 0.0 {
            return self.own_time();
        }
        let pace = (in_steps - waiting_in_steps) / self.usual.iter().sum::<i64>() as f64;
        let mut all_excess = 0.0;
        let mut timed_excess = 0.0;
        for (position, ((cycles, is_own), &usual)) in self.logged().zip(&self.usual).enumerate() {
            let excess = (cycles as f64 - pace * usual as f64).max(0.0);
            all_excess += excess;
            timed_excess += if is_own && position >= self.lead_in { excess } else { 0.0 };
        }
        Cycles((self.own_time().float() - waiting_in_steps * timed_excess / all_excess.max(1.0)).max(1.0) as u64)
    }
}
