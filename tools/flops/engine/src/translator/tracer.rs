//! Follows all of the command's threads and processes, from their start to their end.

use super::address_space::AddressSpace;
use super::counters::Breakdown;
use super::options::Options;
use super::relay::SignalRelay;
use super::system_calls::{clone_flags, has_flag};
use super::thread::Thread;
use super::tracee::{End, Stop, ThreadEnded, Tracee, wait_for_any};
use crate::report::{self, Report};
use crate::symbols;
use anyhow::{Context, Result, ensure};
use cere_instructions::Tally;
use nix::errno::Errno;
use nix::sys::signal::SIGKILL;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

/// What a command did, and how it ended.
#[derive(Debug)]
pub struct Run {
    pub report: Report,
    pub end: End,
}

/// This goes around an error once we know that it is real, and names the program that it is about.
#[derive(Debug, thiserror::Error)]
#[error("cannot follow {0}, so there are no counts")]
struct CannotFollow(String);

pub struct Tracer {
    options: Options,
    /// The command's first thread.
    root: Tracee,
    root_end: Option<End>,
    relay: SignalRelay,
    threads: HashMap<Tracee, Thread>,
    /// New threads whose first stop came before the stop of the thread that spawned them. They wait for that.
    early_children: BTreeSet<Tracee>,
    rows: Vec<report::Thread>,
    breakdown: Breakdown,
    has_met_start_marker: bool,
}

impl Tracer {
    pub fn new(root: Tracee, options: Options) -> Result<Self> {
        Ok(Self {
            options,
            root,
            root_end: None,
            relay: SignalRelay::to(root)?,
            threads: HashMap::new(),
            early_children: BTreeSet::new(),
            rows: Vec::new(),
            breakdown: Breakdown::default(),
            has_met_start_marker: false,
        })
    }

    pub fn run(mut self) -> Result<Run> {
        if let Err(error) = self.follow_to_the_end() {
            self.kill_all();
            return Err(error);
        }
        let mut report = Report::of(self.rows).with_classes(self.breakdown.by_class);
        if self.options.functions {
            report.functions = symbols::sum_by_function(self.breakdown.by_block);
        }
        if let Some(sections) = self.options.sections
            && !self.has_met_start_marker
        {
            report.warnings.push(format!("the command met no marker {:#X}, so nothing was counted", sections.start));
        }
        if self.relay.is_asked_to_end() {
            report.warnings.push("processes that outlived the command were killed, and are counted up to then".into());
        }
        let end = self.root_end.context("the command's end was not seen")?;
        Ok(Run { report, end })
    }

    fn follow_to_the_end(&mut self) -> Result<()> {
        self.attend_to(self.root, |this| this.on_exec(this.root))?;
        loop {
            if self.relay.is_asked_to_end() {
                kill(self.threads.keys());
            }
            if self.threads.is_empty() {
                // Their parents were killed while spawning them, so they have run nothing.
                kill(&self.early_children);
            }
            match wait_for_any() {
                Ok((tracee, stop)) => self.attend_to(tracee, |this| this.on_stop(tracee, stop))?,
                Err(Errno::EINTR) => {}
                Err(Errno::ECHILD) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Kills every traced thread, and waits until all have ended.
    fn kill_all(&mut self) {
        kill(self.threads.keys());
        kill(&self.early_children);
        if self.root_end.is_none() {
            self.root.kill(SIGKILL);
        }
        loop {
            match wait_for_any() {
                Ok((_, Stop::Ended(_))) | Err(Errno::EINTR) => {}
                Ok((tracee, _)) => kill_stopped(tracee),
                Err(_) => return,
            }
        }
    }

    /// Does something for a stopped thread. The thread can be killed at any moment, and a failure for that reason is
    /// no error.
    fn attend_to(&mut self, tracee: Tracee, action: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Err(error) = action(self) else { return Ok(()) };
        if let Some(&ThreadEnded(end)) = error.downcast_ref() {
            self.on_end(tracee, end);
            return Ok(());
        }
        if error.is::<CannotFollow>() {
            return Err(error);
        }
        let was_killed = error.downcast_ref() == Some(&Errno::ESRCH) || tracee.registers().is_err();
        if was_killed {
            return Ok(());
        }
        let program = tracee.program().unwrap_or_else(|| "the command".into());
        kill_stopped(tracee);
        Err(error.context(CannotFollow(program)))
    }

    fn on_stop(&mut self, tracee: Tracee, stop: Stop) -> Result<()> {
        if let Stop::Ended(end) = stop {
            self.on_end(tracee, end);
            return Ok(());
        }
        if stop == Stop::Executed {
            return self.on_exec(tracee);
        }
        let Some(thread) = self.threads.get_mut(&tracee) else { return self.on_stop_of_unknown(tracee, stop) };
        if stop == Stop::Exiting {
            return thread.on_exit();
        }
        thread.finish_delivery()?;
        match stop {
            Stop::Filtered => match thread.on_filtered_call()? {
                Some(tag) => self.on_marker(tracee, tag),
                None => Ok(()),
            },
            Stop::SystemCall => thread.after_system_call(),
            Stop::Signal(signal) => thread.deliver(signal),
            Stop::Suspended => Ok(tracee.listen()?),
            Stop::Spawned => self.on_spawn(tracee),
            _ => Ok(tracee.resume()?),
        }
    }

    /// Handles a new thread whose parent has not told us of it yet.
    fn on_stop_of_unknown(&mut self, tracee: Tracee, stop: Stop) -> Result<()> {
        if stop == Stop::Exiting {
            self.early_children.remove(&tracee);
            tracee.resume()?;
        } else {
            self.early_children.insert(tracee);
        }
        Ok(())
    }

    fn on_marker(&mut self, tracee: Tracee, tag: u32) -> Result<()> {
        if let Some(sections) = self.options.sections
            && (tag == sections.start || tag == sections.stop)
        {
            let process = self.threads[&tracee].process;
            let is_start = tag == sections.start;
            self.has_met_start_marker |= is_start;
            for thread in self.threads.values_mut() {
                if thread.tracee == tracee || (sections.all_threads && thread.process == process) {
                    let counters_in_use = thread.space.borrow().cache.counter_meanings.len();
                    thread.counters.switch(is_start, counters_in_use);
                }
            }
        }
        Ok(tracee.resume()?)
    }

    fn add_row(&mut self, tracee: Tracee, process: Tracee) -> usize {
        let row = self.rows.len();
        self.rows.push(report::Thread {
            tid: row as u32,
            os_tid: tracee.0,
            pid: Some(process.0),
            program: tracee.program(),
            tally: Tally::default(),
        });
        row
    }

    /// Handles a thread that has a new program. It now has its process's id, and the other threads have ended.
    fn on_exec(&mut self, tracee: Tracee) -> Result<()> {
        let former_id = tracee.thread_of_event()?;
        let carried_over = self.threads.get(&former_id).map(|thread| (thread.row, thread.counters.is_in_section()));
        self.retire(former_id);
        self.retire(tracee);
        let has_sections = self.options.sections.is_some();
        let (row, is_in_section) = match carried_over {
            Some(carried_over) => carried_over,
            None => (self.add_row(tracee, tracee), !has_sections),
        };
        self.rows[row].program = tracee.program();

        // The thread is still inside `exec`, and can make calls for us only after that has returned.
        tracee.run_to_system_call()?;
        let registers = tracee.registers()?;
        ensure!(registers.is_64_bit(), "it is a 32-bit program");
        let space = Rc::new(RefCell::new(AddressSpace::after_exec(tracee, registers.pc(), has_sections)?));
        let thread = Thread::start(tracee, tracee, row, space, is_in_section, registers)?;
        self.threads.insert(tracee, thread);
        Ok(tracee.resume()?)
    }

    fn on_spawn(&mut self, parent: Tracee) -> Result<()> {
        let child = parent.thread_of_event()?;
        let flags = clone_flags(&parent.registers()?, &self.threads[&parent].space.borrow().cache.program.memory);
        let first_stop = if self.early_children.remove(&child) { Ok(Stop::Paused) } else { child.wait() };
        if let Ok(Stop::Paused | Stop::Suspended) = first_stop {
            self.attend_to(child, |this| this.adopt(parent, child, flags))?;
        } else {
            // The child has been killed already, and only needs to finish ending.
            let _ = child.resume();
        }
        Ok(parent.resume()?)
    }

    /// Takes over a new thread or process. It starts with its parent's registers, in its parent's translated code.
    fn adopt(&mut self, parent: Tracee, child: Tracee, flags: u64) -> Result<()> {
        let parent = &self.threads[&parent];
        let sections = self.options.sections;
        let mut registers = child.registers()?;
        parent.recover(&mut registers)?;
        let space = if has_flag(flags, libc::CLONE_VM) {
            parent.space.clone()
        } else {
            Rc::new(RefCell::new(parent.space.borrow().after_fork(child, sections.is_some())?))
        };
        let process = if has_flag(flags, libc::CLONE_THREAD) { parent.process } else { child };
        let inherits_section = process == child || sections.is_none_or(|sections| sections.all_threads);
        let is_in_section = parent.counters.is_in_section() && inherits_section;

        let row = self.add_row(child, process);
        let thread = Thread::start(child, process, row, space, is_in_section, registers)?;
        self.threads.insert(child, thread);
        Ok(child.resume()?)
    }

    fn on_end(&mut self, tracee: Tracee, end: End) {
        self.early_children.remove(&tracee);
        self.retire(tracee);
        if tracee == self.root && self.root_end.is_none() {
            self.root_end = Some(end);
            self.relay.recipient_has_ended();
            let processes_left = self.threads.values().filter(|thread| thread.tracee == thread.process).count();
            if let Some(on_waiting) = self.options.on_waiting
                && processes_left > 0
            {
                on_waiting(processes_left);
            }
        }
    }

    /// Stops following a thread, and adds its counts to the report.
    fn retire(&mut self, tracee: Tracee) {
        let Some(Thread { row, space, counters, .. }) = self.threads.remove(&tracee) else { return };
        let mut space = space.borrow_mut();
        let area = counters.finish(&space.cache.counter_meanings, &mut self.rows[row].tally, &mut self.breakdown);
        space.spare_areas.push(area);
    }
}

fn kill<'a>(tracees: impl IntoIterator<Item = &'a Tracee>) {
    for tracee in tracees {
        tracee.kill(SIGKILL);
    }
}

fn kill_stopped(tracee: Tracee) {
    tracee.kill(SIGKILL);
    // A thread that is exiting already takes no notice of the signal, and must be resumed to end.
    let _ = tracee.resume();
}
