//! Fuses one function, the most promising fork first, and keeps only what the code generator shows to be smaller.
//!
//! Each technique's plan for a fork is carried out on a draft. Measuring a draft means compiling it, which takes as
//! long for a small change to a large function as for a large one. So a fork that promises enough is measured alone,
//! under each technique, and lesser ones are gathered in one draft until together they do. The search goes on only while it
//! saves as much as it must promise. All of that depends on the function alone, so equal functions stay equal.

use crate::describe::{Classes, Description};
use crate::shim::{self, CodeGenerator, Draft, Size, Unmeasurable};
use crate::{arch, weave};
use cere_fuse::Technique;
use cere_fuse::fork::Fork;
use cere_fuse::plan::Plan;
use cere_llvm::{Function, Location, Value};
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

/// The name that `-Rpass=` knows our remarks by.
const REMARKS: &CStr = c"branch-fusion";
/// A plan that promises fewer bytes is not tried.
const LEAST_PROMISE: i32 = 5;
/// A measurement needs a promise of this many bytes, and of one more for each so many of the function's instructions.
const ENOUGH_BYTES: i32 = 8;
const INSTRUCTIONS_PER_BYTE: i32 = 16;
/// One draft gathers at most this many fusions.
const MAX_GATHERED: usize = 12;
/// A function is measured at most this many times.
const MAX_ROUNDS: i32 = 16;
/// Fusion can keep objects from sharing stack space. A frame may grow by this many bytes and an eighth.
const FRAME_SLACK: u64 = 32;

/// Forks with equal code have equal signatures, in every draft.
type Signature = ([u64; 2], bool);

/// What one technique would do with one fork.
struct Proposal {
    technique: Technique,
    plan: Plan,
}

/// A plan that a draft has carried out, for the remarks.
struct Fusion {
    place: Option<Location>,
    what: String,
    promise: i32,
}

impl Fusion {
    fn of(Proposal { technique, plan }: &Proposal, description: &Description) -> Self {
        let first_line = |label: usize| {
            description.blocks[label].instructions().filter_map(Value::location).find(|at| at.line() > 0)
        };
        let [first, second] = plan.fork.entries.map(first_line);
        let place = plan.fork.branch.and_then(|label| description.blocks[label].terminator().location()).or(first);
        let sides = match (plan.fork.branch, second) {
            (Some(_), _) => "the two sides of this branch".into(),
            (None, Some(other)) => format!("this branch and that of line {}", other.line()),
            (None, None) => "two branches".into(),
        };
        let pairs = plan.pairs.len();
        let shared = plan.pairs.iter().flat_map(|pair| pair.matches()).count();
        let what = format!("{sides} ({}; block pairs: {pairs}, instructions shared: {shared})", technique.name());
        Self { place, what, promise: plan.saving }
    }
}

/// A draft, and the fusions that it holds.
struct Trial {
    draft: Draft,
    fusions: Vec<Fusion>,
}

impl Trial {
    fn promise(&self) -> i32 {
        self.fusions.iter().map(|fusion| fusion.promise).sum()
    }

    /// `description` must be that of the draft, and may not be used afterwards.
    fn carry_out(&mut self, proposal: &Proposal, description: &Description) {
        self.fusions.push(Fusion::of(proposal, description));
        weave::apply(self.draft.function(), description, &proposal.plan);
    }
}

pub fn fuse(function: Function, technique: Technique, generator: &CodeGenerator) {
    let driver = Driver {
        generator,
        function,
        technique,
        is_regardless: std::env::var_os(cere_fuse::REGARDLESS).is_some(),
        classes: Classes::default(),
        promises: HashMap::new(),
        spent: HashSet::new(),
        size: None,
        first_frame: None,
        margin: arch::margin(function),
        rounds: 0,
    };
    driver.search();
}

struct Driver<'a> {
    generator: &'a CodeGenerator,
    function: Function,
    technique: Technique,
    /// Tests ask for every fusion that is possible, even if the code grows.
    is_regardless: bool,
    classes: Classes,
    /// The best saving that a fork with each signature promised.
    promises: HashMap<Signature, Option<i32>>,
    /// Forks with these signatures have been tried.
    spent: HashSet<Signature>,
    /// The function's present size, once it has been needed.
    size: Option<Size>,
    /// The size of the frame before any fusion.
    first_frame: Option<u64>,
    /// What a draft must save before it is sure to be smaller among its neighbours.
    margin: u64,
    /// How often drafts have been measured.
    rounds: i32,
}

impl Driver<'_> {
    fn search(mut self) {
        let instructions = self.function.instructions().count() as i32;
        let enough = if self.is_regardless { i32::MAX } else { ENOUGH_BYTES + instructions / INSTRUCTIONS_PER_BYTE };
        let mut gathered: Option<Trial> = None;
        let mut unmeasured = Vec::new();
        let mut allowed_rounds = 1;
        while self.rounds < allowed_rounds.min(MAX_ROUNDS) && unmeasured.len() < MAX_GATHERED {
            let base = gathered.as_ref().map_or(self.function, |trial| trial.draft.function());
            let description = Description::of(base, &mut self.classes);
            let Some((signature, proposals)) = self.best_fork(&description) else { break };
            self.spent.insert(signature);
            unmeasured.push(signature);

            let mut trials = Vec::new();
            if let Some(mut trial) = gathered.take() {
                trial.carry_out(&proposals[0], &description);
                trials.push(trial);
            } else {
                let rivals = proposals.iter().take_while(|proposal| proposal.plan.saving >= enough).count().max(1);
                for proposal in &proposals[..rivals] {
                    trials.push(self.start_trial(proposal));
                }
            }
            if trials[0].promise() < enough {
                gathered = trials.pop();
                continue;
            }

            let saved = self.keep_best(trials);
            allowed_rounds += (saved / enough).min(2);
            if saved > 0 {
                // Another fork with the same code may pay as well.
                for signature in &unmeasured {
                    self.spent.remove(signature);
                }
            }
            unmeasured.clear();
        }
        // The function itself may be measured already, which halves the price.
        let enough = if self.size.is_some() { enough / 2 } else { enough };
        if let Some(trial) = gathered
            && (self.is_regardless || trial.promise() >= enough)
        {
            self.keep_best(vec![trial]);
        }
    }

    fn start_trial(&mut self, proposal: &Proposal) -> Trial {
        let mut trial = Trial { draft: Draft::of(self.function), fusions: Vec::new() };
        let description = Description::of(trial.draft.function(), &mut self.classes);
        trial.carry_out(proposal, &description);
        trial
    }

    /// The distinct plans that promise something, the best first.
    fn proposals(&self, description: &Description, fork: Fork) -> Vec<Proposal> {
        let mut proposals = Vec::new();
        for &technique in self.technique.parts() {
            if let Some(plan) = cere_fuse::plan(&description.code, fork, technique)
                && (self.is_regardless || plan.saving >= LEAST_PROMISE)
            {
                proposals.push(Proposal { technique, plan });
            }
        }
        proposals.sort_by_key(|proposal| -proposal.plan.saving);
        proposals.dedup_by(|a, b| a.plan == b.plan);
        proposals
    }

    /// The most promising fork that has not been tried, with its proposals.
    fn best_fork(&mut self, description: &Description) -> Option<(Signature, Vec<Proposal>)> {
        let mut ranked = Vec::new();
        for fork in Fork::all(&description.code) {
            let signature = fork.signature(&description.code);
            if !self.promises.contains_key(&signature) {
                let promise = self.proposals(description, fork).first().map(|best| best.plan.saving);
                self.promises.insert(signature, promise);
            }
            if let Some(promise) = self.promises[&signature]
                && !self.spent.contains(&signature)
            {
                ranked.push((promise, signature, fork));
            }
        }
        ranked.sort_by_key(|&(promise, ..)| -promise);
        for (_, signature, fork) in ranked {
            let proposals = self.proposals(description, fork);
            if !proposals.is_empty() {
                return Some((signature, proposals));
            }
        }
        None
    }

    /// Makes the smallest trial the function, if it pays. Returns the bytes of code that this saved.
    fn keep_best(&mut self, trials: Vec<Trial>) -> i32 {
        let Some(before) = self.size.or_else(|| self.generator.measure(self.function).ok()) else {
            self.rounds = i32::MAX;
            self.remark(&trials[0], false, "cannot be compiled alone, to measure it");
            return 0;
        };
        self.size = Some(before);
        let first_frame = *self.first_frame.get_or_insert(before.frame);
        self.rounds += 1;

        let mut best: Option<(Size, &Trial)> = None;
        for trial in &trials {
            match self.judge(trial, before, first_frame) {
                Ok(size) if best.is_none_or(|(least, _)| size.code < least.code) => best = Some((size, trial)),
                Ok(_) => {}
                Err(objection) => self.remark(trial, false, &objection),
            }
        }
        let Some((size, trial)) = best else { return 0 };
        trial.draft.copy_into(self.function);
        self.size = Some(size);
        self.margin = 0;
        let saved = before.code as i32 - size.code as i32;
        self.remark(trial, true, &format!("shrinks by {saved} bytes, to {}", size.code));
        saved
    }

    /// A trial pays if its code is smaller, and its tables have not grown by more. The error says why it does not.
    fn judge(&self, trial: &Trial, before: Size, first_frame: u64) -> Result<Size, String> {
        let size = self.generator.measure(trial.draft.function()).map_err(|reason| match reason {
            Unmeasurable::Invalid => "would not be valid, which is a fault in cere",
            Unmeasurable::NotAlone => "would not compile",
        })?;
        if self.is_regardless {
            return Ok(size);
        }
        if size.frame > first_frame + first_frame / 8 + FRAME_SLACK {
            return Err(format!("would need {} bytes of stack, for {first_frame}", size.frame));
        }
        let code = size.code as i64 - before.code as i64;
        let tables = size.tables as i64 - before.tables as i64;
        let margin = self.margin as i64;
        if code + margin >= 0 || code + tables + margin > 0 {
            return Err(format!("would change by {code:+} bytes, and its tables by {tables:+}"));
        }
        Ok(size)
    }

    fn remark(&self, trial: &Trial, is_done: bool, outcome: &str) {
        let verb = if is_done { "fused" } else { "did not fuse" };
        let name = self.function.name();
        let together = match trial.fusions.len() {
            1 => String::new(),
            count => format!("by {count} fusions together, "),
        };
        for Fusion { place, what, .. } in &trial.fusions {
            shim::remark(
                self.function,
                REMARKS,
                *place,
                is_done,
                &format!("{verb} {what}: {together}{name} {outcome}"),
            );
        }
    }
}
