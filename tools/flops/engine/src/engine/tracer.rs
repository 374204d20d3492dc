//! Follows all of the command's threads and processes, from their start to their end.

use super::calls::clone_flags;
use super::counters::Breakdown;
use super::launch::Relay;
use super::space::Space;
use super::thread::Thread;
use super::tracee::{End, Gone, Stop, Tracee, wait, wait_patiently};
use super::{Options, Run};
use crate::report::{self, ClassCount, Report};
use crate::symbols;
use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::SIGKILL;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

pub struct Tracer {
    options: Options,
    root: Tracee,
    end: Option<End>,
    relay: Relay,
    threads: HashMap<Tracee, Thread>,
    /// New threads that have stopped before the threads that spawned them.
    early: BTreeSet<Tracee>,
    rows: Vec<report::Thread>,
    breakdown: Breakdown,
    has_met_a_start: bool,
}

impl Tracer {
    pub fn new(root: Tracee, options: Options) -> Result<Self> {
        let (threads, early, rows, breakdown) = Default::default();
        Ok(Self {
            options,
            root,
            end: None,
            relay: Relay::to(root)?,
            threads,
            early,
            rows,
            breakdown,
            has_met_a_start: false,
        })
    }

    pub fn run(mut self) -> Result<Run> {
        if let Err(error) = self.follow() {
            self.kill_all();
            return Err(error);
        }
        let Breakdown { classes, places } = self.breakdown;
        let mut report = Report::of(self.rows);
        report.classes = classes.into_iter().map(|(class, tally)| ClassCount { class, tally }).collect();
        if self.options.functions {
            report.functions = symbols::functions(places);
        }
        if let Some(sections) = self.options.sections.filter(|_| !self.has_met_a_start) {
            report.warnings.push(format!("the command met no marker {:#X}, so nothing was counted", sections.start));
        }
        if self.relay.is_asked_to_end() {
            report.warnings.push("processes that outlived the command were killed, and are counted up to then".into());
        }
        Ok(Run { report, end: self.end.context("the command's end was not seen")? })
    }

    fn follow(&mut self) -> Result<()> {
        self.attend(self.root, |this| this.executed(this.root))?;
        loop {
            if self.relay.is_asked_to_end() {
                self.threads.keys().for_each(|tracee| tracee.kill(SIGKILL));
            }
            if self.threads.is_empty() {
                // Their parents were killed while spawning them, so they have run nothing.
                self.early.iter().for_each(|tracee| tracee.kill(SIGKILL));
            }
            match wait(None) {
                Ok((tracee, stop)) => self.attend(tracee, |this| this.stopped(tracee, stop))?,
                Err(Errno::EINTR) => {}
                Err(Errno::ECHILD) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn kill_all(&mut self) {
        let root = self.end.is_none().then_some(&self.root);
        self.threads.keys().chain(&self.early).chain(root).for_each(|tracee| tracee.kill(SIGKILL));
        loop {
            match wait(None) {
                Ok((_, Stop::Ended(_))) | Err(Errno::EINTR) => {}
                Ok((tracee, _)) => {
                    tracee.kill(SIGKILL);
                    let _ = tracee.resume();
                }
                Err(_) => return,
            }
        }
    }

    /// Does something for a stopped thread. It can be killed at any moment, and then failing is no fault.
    fn attend(&mut self, tracee: Tracee, action: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Err(error) = action(self) else { return Ok(()) };
        if let Some(&Gone(end)) = error.downcast_ref() {
            self.ended(tracee, end);
            return Ok(());
        }
        if error.is::<Refused>() {
            return Err(error);
        }
        if error.downcast_ref() == Some(&Errno::ESRCH) || tracee.registers().is_err() {
            return Ok(());
        }
        let program = program(tracee).unwrap_or_else(|| "the command".into());
        tracee.kill(SIGKILL);
        // A thread that is exiting already takes no notice of that.
        let _ = tracee.resume();
        Err(error.context(Refused(program)))
    }

    fn stopped(&mut self, tracee: Tracee, stop: Stop) -> Result<()> {
        let thread = match (stop, self.threads.get_mut(&tracee)) {
            (Stop::Ended(end), _) => {
                self.ended(tracee, end);
                return Ok(());
            }
            (Stop::Executed, _) => return self.executed(tracee),
            (Stop::Exiting, Some(thread)) => return thread.exiting(),
            (Stop::Exiting, None) => {
                self.early.remove(&tracee);
                return Ok(tracee.resume()?);
            }
            (_, None) => {
                self.early.insert(tracee);
                return Ok(());
            }
            (_, Some(thread)) => thread,
        };
        thread.after_signal()?;
        match stop {
            Stop::Filtered => thread.filtered()?.map_or(Ok(()), |tag| self.met_marker(tracee, tag)),
            Stop::Call => thread.after_call(),
            Stop::Signal(signal) => thread.deliver(signal),
            Stop::Suspended => Ok(tracee.listen()?),
            Stop::Spawned => self.spawned(tracee),
            _ => Ok(tracee.resume()?),
        }
    }

    fn met_marker(&mut self, tracee: Tracee, tag: u32) -> Result<()> {
        if let Some(sections) = self.options.sections.filter(|sections| [sections.start, sections.stop].contains(&tag))
        {
            let (process, on) = (self.threads[&tracee].process, tag == sections.start);
            self.has_met_a_start |= on;
            let is_meant =
                |thread: &&mut Thread| thread.tracee == tracee || sections.all_threads && thread.process == process;
            for thread in self.threads.values_mut().filter(is_meant) {
                thread.counters.switch(on, thread.space.borrow().cache.meters.len());
            }
        }
        Ok(tracee.resume()?)
    }

    fn add_row(&mut self, tracee: Tracee, process: Tracee) -> usize {
        let (tid, tally) = (self.rows.len() as u32, Default::default());
        self.rows.push(report::Thread { tid, os_tid: tracee.0, pid: Some(process.0), program: program(tracee), tally });
        self.rows.len() - 1
    }

    /// The thread has a new program, and its process's id. The process's other threads have ended.
    fn executed(&mut self, tracee: Tracee) -> Result<()> {
        let former = tracee.other()?;
        let carried = self.threads.get(&former).map(|thread| (thread.row, thread.counters.is_on()));
        [former, tracee].into_iter().for_each(|old| self.retire(old));
        let (row, is_on) = carried.unwrap_or_else(|| (self.add_row(tracee, tracee), self.options.sections.is_none()));
        self.rows[row].program = program(tracee);

        tracee.run_to_call()?;
        let registers = tracee.registers()?;
        ensure!(registers.is_64_bit(), "it is a 32-bit program");
        let space = Space::after_exec(tracee, registers.pc(), self.options.sections.is_some())?;
        self.threads
            .insert(tracee, Thread::start(tracee, tracee, row, Rc::new(RefCell::new(space)), is_on, registers)?);
        Ok(tracee.resume()?)
    }

    fn spawned(&mut self, parent: Tracee) -> Result<()> {
        let child = parent.other()?;
        let flags = clone_flags(&parent.registers()?, &self.threads[&parent].space.borrow().cache.text.memory);
        let first_stop = if self.early.remove(&child) { Ok(Stop::Paused) } else { wait_patiently(child) };
        match first_stop {
            Ok(Stop::Paused | Stop::Suspended) => self.attend(child, |this| this.adopt(parent, child, flags))?,
            // It has been killed already.
            _ => drop(child.resume()),
        }
        Ok(parent.resume()?)
    }

    fn adopt(&mut self, parent: Tracee, child: Tracee, flags: u64) -> Result<()> {
        let (parent, sections, has) =
            (&self.threads[&parent], self.options.sections, |flag: i32| flags & flag as u64 != 0);
        let mut registers = child.registers()?;
        let state = parent.state(&registers)?;
        parent.counters.recover(&mut registers, &state);
        let space = if has(libc::CLONE_VM) {
            parent.space.clone()
        } else {
            Rc::new(RefCell::new(parent.space.borrow().for_copy(child, sections.is_some())?))
        };
        let process = if has(libc::CLONE_THREAD) { parent.process } else { child };
        let is_on =
            parent.counters.is_on() && (process == child || sections.is_none_or(|sections| sections.all_threads));
        let row = self.add_row(child, process);
        self.threads.insert(child, Thread::start(child, process, row, space, is_on, registers)?);
        Ok(child.resume()?)
    }

    fn ended(&mut self, tracee: Tracee, end: End) {
        self.early.remove(&tracee);
        self.retire(tracee);
        if tracee == self.root && self.end.is_none() {
            self.end = Some(end);
            self.relay.recipient_has_ended();
            let left = self.threads.values().filter(|thread| thread.tracee == thread.process).count();
            self.options.on_waiting.filter(|_| left > 0).inspect(|tell| tell(left));
        }
    }

    fn retire(&mut self, tracee: Tracee) {
        if let Some(Thread { row, space, counters, .. }) = self.threads.remove(&tracee) {
            let space = &mut *space.borrow_mut();
            space.spare.push(counters.finish(&space.cache.meters, &mut self.rows[row].tally, &mut self.breakdown));
        }
    }
}

/// Says whose error it is.
#[derive(Debug)]
struct Refused(String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cannot follow {}, so there are no counts", self.0)
    }
}

fn program(tracee: Tracee) -> Option<String> {
    Some(std::fs::read_link(tracee.proc_path("exe")).ok()?.to_string_lossy().into())
}
