//! The process that holds one slice in memory. It is started when it is needed, and again after replayed code has ended it.

use super::binding::Process;
use super::sliced_run::SlicedRun;
use crate::local::MAX_RESIDENT_BYTES;
use cere_pipeline::payloads;
use cere_pipeline::records::SliceMember;
use cere_replay_protocol::{Conditions, Fault, Finding, Order, Worker};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

/// Changed code is taken to hang after this margin, and this many times as long for each run as the worker took to start. That
/// included three runs of the captured code.
const HANG_MARGIN: Duration = Duration::from_secs(3);
const HANG_FACTOR: u32 = 20;

struct Running {
    worker: Worker,
    time_to_start: Duration,
    /// The kernel ends a worker with the thread that has started it. So that thread waits until this is dropped.
    _parent: Sender<()>,
}

pub struct SliceWorker<'a> {
    pub run: &'a SlicedRun,
    pub position: usize,
    running: Option<Running>,
    /// This is known once it has been tried.
    needs_its_team: Option<bool>,
}

impl<'a> SliceWorker<'a> {
    pub fn all(run: &'a SlicedRun) -> Vec<Self> {
        (0..run.slices.members.len())
            .map(|position| Self { run, position, running: None, needs_its_team: None })
            .collect()
    }

    pub fn member(&self) -> &'a SliceMember {
        &self.run.slices.members[self.position]
    }

    pub fn process(&self) -> Process<'a> {
        Process::of(&self.run.slices, self.member())
    }

    /// Whether it fits in memory beside the workers of the slices before it.
    pub fn may_stay(&self) -> bool {
        self.run.slices.members[..=self.position].iter().map(|member| member.bytes).sum::<u64>() <= MAX_RESIDENT_BYTES
    }

    /// Whatever goes wrong here is no fault of the code that is to be tried.
    pub fn start(&mut self) -> Result<(), Fault> {
        if self.running.is_some() {
            return Ok(());
        }
        let loader = payloads::loader().map_err(|error| Fault::Failed(format!("{error:#}")))?;
        let codelet = self.run.files.codelet();
        let position = self.position;
        let (report, outcome) = mpsc::channel();
        let (parent, dismissal) = mpsc::channel::<()>();
        let started = Instant::now();
        std::thread::spawn(move || {
            let _ = report.send(Worker::start_for_variants(&loader, &codelet, position, None));
            let _ = dismissal.recv();
        });
        let worker =
            outcome.recv().expect("starting does not panic").map_err(|fault| Fault::Failed(fault.to_string()))?;
        self.running = Some(Running { worker, time_to_start: started.elapsed(), _parent: parent });
        Ok(())
    }

    pub fn has_team(&self) -> bool {
        self.run.team_sizes[self.position].is_some_and(|threads| threads > 1)
    }

    /// A program may take another way when it has one thread, and that way may need memory which the slice lacks.
    pub fn needs_its_team(&mut self) -> bool {
        if self.needs_its_team.is_none() {
            self.needs_its_team =
                Some(self.has_team() && self.order(&Order::Prepare(Conditions::AsCaptured), 2).is_err());
        }
        self.needs_its_team == Some(true)
    }

    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Ends the worker if the others need its memory.
    pub fn rest(&mut self) {
        if !self.may_stay() {
            self.stop();
        }
    }

    /// Gives an order that takes this many runs of the slice. A rejection comes back as its fault.
    pub fn order(&mut self, order: &Order, runs: u32) -> Result<Finding, Fault> {
        self.start()?;
        let Running { worker, time_to_start, .. } = self.running.as_mut().expect("it has just been started");
        let answer = worker.order(order, HANG_MARGIN + *time_to_start * HANG_FACTOR * runs);
        match answer.inspect_err(|_| self.stop())? {
            Finding::Rejected(fault) => Err(fault),
            Finding::Unplaceable(reason) => Err(Fault::Failed(format!("it cannot be linked: {reason}"))),
            finding => Ok(finding),
        }
    }
}

pub fn out_of_turn() -> Fault {
    Fault::Failed("it answered out of turn".into())
}

/// Returns what a slice has done, as the end of a sentence that starts with "it".
pub fn how(fault: &Fault) -> String {
    match fault {
        Fault::Wrong(how) | Fault::NearMiss(how) | Fault::Strayed(how) | Fault::Crashed(how) => how.clone(),
        Fault::Failed(reason) => format!("could not be replayed: {reason}"),
        Fault::Late => "did not end".into(),
    }
}
