//! Tries variants on this machine. A batch is compiled on all cores, and then timed while nothing else runs.

use super::Executor;
use super::compile::{Compiled, Compiler, Product};
use super::subject::{Subject, Terms};
use crate::payloads;
use anyhow::{Result, anyhow, bail};
use cere_dumps_format::plan::Cells;
use cere_dumps_format::region::digest;
use cere_dumps_format::source::Source;
use cere_replay_protocol::{Finding, Order, Sampling, Series, Setup, Fault, Threads, Worker};
use cere_dumps_format::{Cycles, Invocation};
use cere_tune::history::{Effort, Entry, Job, Outcome, Status};
use cere_tune::speedup::Speedup;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const MAX_COMPILERS: usize = 8;
const ALIGNMENTS: [u64; 4] = [0, 16, 32, 48];
/// For all members together. A region whose least pairs take longer gets just those.
const SCREENING_TIME: Duration = Duration::from_millis(30);
const CONFIRMING_TIME: Duration = Duration::from_millis(120);
/// A variant hangs when it takes this long, and this many times its baseline's three calls.
const PATIENCE: Duration = Duration::from_secs(2);
const SLOWDOWN: u32 = 20;
const SETUP_PATIENCE: Duration = Duration::from_secs(3600);
/// A worker needs up to three times its dump. Past this sum, workers are started for each trial.
const MAX_RESIDENT_BYTES: u64 = 2 << 30;

/// One for each of the subject's sources.
type Objects = Vec<Vec<u8>>;

struct Baseline {
    objects: Objects,
    reporting: Option<Objects>,
    cycles: Cycles,
    /// How long each member took to verify it and to time one pair.
    times: Vec<Duration>,
}

pub struct Local<'a> {
    subject: &'a Subject,
    terms: &'a Terms,
    compiler: &'a Compiler,
    baseline: Option<Baseline>,
    workers: Vec<Option<Worker>>,
}

impl<'a> Local<'a> {
    pub fn new(subject: &'a Subject, terms: &'a Terms, compiler: &'a Compiler) -> Self {
        Self { subject, terms, compiler, baseline: None, workers: subject.members.iter().map(|_| None).collect() }
    }

    fn compile(&self, cells: &Cells, edit: Option<&Vec<u8>>, product: Product) -> Result<Result<Objects, String>> {
        let one = |source: &Source| -> Result<Compiled> {
            let edited = edit.map(|ir| Source { ir: ir.clone(), ..source.clone() });
            self.compiler.cached(edited.as_ref().unwrap_or(source), cells, product, &self.terms.cache)
        };
        Ok(self.subject.sources.iter().map(one).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    /// The baseline must pass the same verification as any variant.
    fn establish(&mut self) -> Result<Baseline> {
        let compile = |product| {
            self.compile(&Cells::default(), None, product)?
                .map_err(|reason| anyhow!("its own IR does not compile: {reason}"))
        };
        let reporting = self.terms.tolerance.map(|_| compile(Product::Reporting)).transpose()?;
        let mut baseline =
            Baseline { objects: compile(Product::Object)?, reporting, cycles: Cycles(0), times: Vec::new() };
        let mut all = Vec::new();
        for (position, member) in self.subject.members.iter().enumerate() {
            let mut worker = self.start(position, &baseline)?;
            let (sampling, started) =
                (Sampling { offsets: vec![0], least_pairs: 1, time: Duration::ZERO }, Instant::now());
            match judge(
                trial(&mut worker, &baseline.objects[member.source], &sampling, SETUP_PATIENCE),
                member.invocation,
            ) {
                Ok(series) => all.push((member.weight, series)),
                Err((_, reason)) => bail!(
                    "compiled again with the application's own flags, {reason}. If those let it round differently, give --tolerance"
                ),
            }
            baseline.times.push(started.elapsed());
            self.keep(position, worker);
        }
        baseline.cycles = Speedup::of(&all).1;
        Ok(baseline)
    }

    fn start(&self, position: usize, baseline: &Baseline) -> Result<Worker> {
        let member = &self.subject.members[position];
        let setup = Setup {
            baseline: baseline.objects[member.source].clone(),
            tolerance: self.terms.tolerance.zip(baseline.reporting.as_ref().map(|all| all[member.source].clone())),
            warmup: self.subject.warmup,
        };
        let team = self.subject.threads.map(|threads| Threads { threads, tolerance: self.terms.tolerance });
        let started = Worker::start_for_variants(&payloads::loader()?, &self.subject.path, position, team);
        let ready = started.and_then(|mut worker| worker.order(&Order::Setup(setup), SETUP_PATIENCE).map(|_| worker));
        ready.map_err(|fault| anyhow!(fault.about(member.invocation)))
    }

    fn keep(&mut self, position: usize, worker: Worker) {
        let resident: u64 = self.subject.members[..=position].iter().map(|member| member.bytes).sum();
        self.workers[position] = (resident <= MAX_RESIDENT_BYTES).then_some(worker);
    }

    fn measure(&mut self, baseline: &Baseline, objects: &Objects, effort: Effort) -> Result<Outcome> {
        let (offsets, least_pairs, time) = match effort {
            Effort::Screen(turn) => (vec![ALIGNMENTS[usize::from(turn) % ALIGNMENTS.len()]], 2, SCREENING_TIME),
            Effort::Survey(pairs) | Effort::Confirm(pairs) => {
                (ALIGNMENTS.into(), pairs.div_ceil(ALIGNMENTS.len() as u64), CONFIRMING_TIME)
            }
        };
        let time = time / (offsets.len() * self.workers.len()) as u32;
        let (sampling, mut all) = (Sampling { offsets, least_pairs, time }, Vec::new());
        for (position, member) in self.subject.members.iter().enumerate() {
            let mut worker = self.workers[position].take().map_or_else(|| self.start(position, baseline), Ok)?;
            let patience = PATIENCE + baseline.times[position] * SLOWDOWN;
            let finding = trial(&mut worker, &objects[member.source], &sampling, patience);
            if finding.is_ok() {
                self.keep(position, worker);
            }
            match judge(finding, member.invocation) {
                Ok(series) => all.push((member.weight, series)),
                Err((status, reason)) => return Ok(Outcome::Failed(status, reason)),
            }
        }
        let (speedup, cycles) = Speedup::of(&all);
        Ok(Outcome::Timed(speedup, cycles))
    }
}

/// `patience` is for one call.
fn trial(worker: &mut Worker, object: &[u8], sampling: &Sampling, patience: Duration) -> Result<Finding, Fault> {
    match worker.order(&Order::Verify(object.into()), patience)? {
        Finding::Passed(_) => {
            let calls = sampling.offsets.len() as u64 * (sampling.least_pairs + 1);
            worker.order(&Order::Time(sampling.clone()), patience.mul_f64(calls as f64))
        }
        rejected => Ok(rejected),
    }
}

fn judge(finding: Result<Finding, Fault>, invocation: Invocation) -> Result<Vec<Series>, (Status, String)> {
    let fault = match finding {
        Ok(Finding::Passed(series)) => return Ok(series),
        Ok(Finding::Unplaceable(reason)) => return Err((Status::CompileError, reason)),
        Ok(Finding::Counted { .. }) => return Ok(Vec::new()),
        Ok(Finding::Rejected(fault)) | Err(fault) => fault,
    };
    let status = match fault {
        Fault::Wrong(_) | Fault::Blemished(_) => Status::WrongResult,
        Fault::Strayed(_) => Status::Inconclusive,
        Fault::Crashed(_) | Fault::Failed(_) => Status::Crash,
        Fault::Late => Status::Timeout,
    };
    Err((status, fault.about(invocation)))
}

impl Executor for Local<'_> {
    fn width(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from).min(MAX_COMPILERS)
    }

    fn run(&mut self, jobs: &[Job], timed: &BTreeSet<u64>, record: &mut dyn FnMut(Entry) -> Result<()>) -> Result<()> {
        let (mut started, mut timed) = (Instant::now(), timed.clone());
        let baseline = self.baseline.take().map_or_else(|| self.establish(), Ok)?;
        // A job that is timed again comes from the cache, and needs no core.
        let again = jobs.iter().take_while(|job| job.again).count();
        for batch in jobs.chunks(self.width() + again) {
            let compile = |job: &Job| self.compile(&job.cells, self.terms.edit.as_ref(), Product::Object);
            let compiled: Vec<_> = std::thread::scope(|scope| {
                let threads: Vec<_> = batch.iter().map(|job| scope.spawn(|| compile(job))).collect();
                threads.into_iter().map(|thread| thread.join().expect("compiling does not panic")).collect()
            });
            let shared = std::mem::replace(&mut started, Instant::now()).elapsed() / batch.len() as u32;
            for (job, objects) in batch.iter().zip(compiled) {
                let objects = objects?;
                let code = objects.as_ref().ok().map(|objects| digest(&objects.concat()));
                let outcome = match objects {
                    Err(reason) => Outcome::Failed(Status::CompileError, reason),
                    Ok(objects) if objects == baseline.objects => Outcome::Unchanged(baseline.cycles),
                    Ok(_) if code.is_some_and(|code| !timed.insert(code)) && !job.again => Outcome::Repeated,
                    Ok(objects) => self.measure(&baseline, &objects, job.effort)?,
                };
                let seconds = (shared + std::mem::replace(&mut started, Instant::now()).elapsed()).as_secs_f64();
                record(Entry { job: job.clone(), code, outcome, seconds })?;
            }
        }
        self.baseline = Some(baseline);
        Ok(())
    }
}
