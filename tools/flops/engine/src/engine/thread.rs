//! Keeps one thread inside translated code.
//!
//! The kernel moves a thread in two ways only: into a signal's handler, and back. A signal is let in wherever it finds
//! the thread. The thread stops at the handler's first instruction, and its frame is rewritten to what it would have
//! been without the translator. So handlers can read it, change it, unwind through it or never return.

use super::cache::Destination;
use super::calls::{self, Call};
use super::counters::Counters;
use super::space::Space;
use super::tracee::Tracee;
use crate::arch::{Frame, Registers, State, Trap, layout};
use anyhow::{Context, Result, bail, ensure};
use cere_process::{Addr, Span};
use std::cell::RefCell;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;

/// What a thread's next stop is for.
#[derive(Clone, Copy, Default)]
enum Awaited {
    #[default]
    Nothing,
    Handler,
    ReturnOf(Call),
}

pub struct Thread {
    pub tracee: Tracee,
    /// Its process's first thread.
    pub process: Tracee,
    /// Its place in the report.
    pub row: usize,
    pub space: Rc<RefCell<Space>>,
    pub counters: Counters,
    awaited: Awaited,
}

impl Thread {
    /// Takes over a stopped thread, which is to run the program from these registers.
    pub fn start(
        tracee: Tracee,
        process: Tracee,
        row: usize,
        space: Rc<RefCell<Space>>,
        is_on: bool,
        mut registers: Registers,
    ) -> Result<Self> {
        let area = space.borrow_mut().area(tracee)?;
        registers.use_area(area.span.start);
        let thread =
            Self { tracee, process, row, space, counters: Counters::new(area, is_on), awaited: Awaited::Nothing };
        thread.aim(registers)?;
        Ok(thread)
    }

    pub fn state(&self, registers: &Registers) -> Result<State> {
        self.space
            .borrow()
            .cache
            .state(registers.pc())
            .with_context(|| format!("it has left translated code, at {:?}", registers.pc()))
    }

    /// Has the thread go on with these registers of the program's, when it is resumed.
    fn aim(&self, mut registers: Registers) -> Result<()> {
        ensure!(registers.is_64_bit(), "it runs 32-bit code");
        let cache = &mut self.space.borrow_mut().cache;
        match cache.destination(self.tracee, registers.pc())? {
            Destination::Translated(address) => registers.jump(address),
            Destination::Fault(address) => {
                self.counters.area.word(layout::TARGET).store(registers.pc().0, Relaxed);
                self.counters.area.word(layout::AMOUNT).store(address.0, Relaxed);
                registers.jump(cache.address(layout::FAULT));
            }
        }
        Ok(self.tracee.set_registers(registers)?)
    }

    /// Sees to a trap or a system call, and resumes the thread. If it has met a marker, it is left stopped after that,
    /// and the tag is returned.
    pub fn filtered(&mut self) -> Result<Option<u32>> {
        let mut registers = self.tracee.registers()?;
        let state = self.state(&registers)?;
        let Some(trap) = state.trap else { return self.before_call(&registers).map(|()| None) };
        self.counters.recover(&mut registers, &state);
        match trap {
            Trap::Marker { length } => {
                registers.jump(registers.pc() + length.into());
                return self.aim(registers).map(|()| Some(registers.marker_tag()));
            }
            Trap::Lookup => {
                self.aim(registers)?;
                self.space.borrow_mut().cache.admit(registers.pc())?;
            }
            Trap::Link | Trap::Fault => self.aim(registers)?,
        }
        self.tracee.resume()?;
        Ok(None)
    }

    fn before_call(&mut self, registers: &Registers) -> Result<()> {
        let mut space = self.space.borrow_mut();
        let call = calls::meaning(registers, &space.cache.text.memory)?;
        match call {
            Call::Harmless | Call::SignalReturn => {}
            Call::Exec => space.cache.text.verify(..)?,
            // Whatever makes these addresses executable again is seen to in its turn.
            Call::Unmap(span) => space.release(span)?,
            Call::Remap { old, .. } => old.into_iter().try_for_each(|span| space.release(span))?,
        }
        if let Call::Remap { .. } | Call::SignalReturn = call {
            self.awaited = Awaited::ReturnOf(call);
            return Ok(self.tracee.resume_until_call()?);
        }
        Ok(self.tracee.resume()?)
    }

    pub fn after_call(&mut self) -> Result<()> {
        let registers = self.tracee.registers()?;
        match std::mem::take(&mut self.awaited) {
            // With a damaged frame the thread stays where it was, and is sent a signal.
            Awaited::ReturnOf(Call::SignalReturn) if self.state(&registers).is_err() => self.aim(registers)?,
            // Another thread may have had the old code translated again meanwhile.
            Awaited::ReturnOf(Call::Remap { old, new_bytes, executable }) => {
                let new = registers.result().ok().map(|start| Span::at(Addr(start), new_bytes));
                let mut changed = old.into_iter().chain(new).filter(|span| !span.is_empty());
                changed.try_for_each(|span| self.space.borrow_mut().cache.forget(span, executable))?;
            }
            _ => {}
        }
        Ok(self.tracee.resume()?)
    }

    /// Lets a signal in, with the addresses that it would have had in the program.
    pub fn deliver(&mut self, signal: i32) -> Result<()> {
        if let libc::SIGSEGV | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP | libc::SIGSYS = signal
            && let mut info = self.tracee.signal_info()?
            && info.code > 0
        {
            let mut registers = self.tracee.registers()?;
            let (state, is_about_pc) = (self.state(&registers)?, info.address == registers.pc());
            self.counters.recover(&mut registers, &state);
            match state.trap {
                Some(Trap::Fault) => {
                    info.address = Addr(self.counters.area.word(layout::AMOUNT).load(Relaxed));
                    let is_mapped =
                        super::text::mappings(self.tracee)?.iter().any(|area| area.span.contains(info.address));
                    info.code = if is_mapped { SEGV_ACCERR } else { SEGV_MAPERR };
                }
                Some(_) => bail!("its own seccomp filter keeps it from calling the translator"),
                None if signal == libc::SIGTRAP && info.code == libc::TRAP_TRACE => bail!("it single-steps itself"),
                None if is_about_pc => info.address = registers.pc(),
                None => {}
            }
            self.tracee.set_signal_info(info)?;
        }
        self.awaited = Awaited::Handler;
        Ok(self.tracee.deliver_and_pause(signal)?)
    }

    /// Must come first at every stop but the last two. If a signal was let in, it sees to what that has done.
    pub fn after_signal(&mut self) -> Result<()> {
        let Awaited::Handler = self.awaited else { return Ok(()) };
        self.awaited = Awaited::Nothing;
        let mut registers = self.tracee.registers()?;
        if self.state(&registers).is_ok() {
            // A signal that the program ignores wakes a traced thread all the same.
            if registers.undo_interruption() {
                self.tracee.set_registers(registers)?;
            }
            return Ok(());
        }
        let mut bytes = [0; Frame::BYTES];
        self.space.borrow().cache.text.memory.read_exact_at(&mut bytes, registers.frame().0)?;
        let interrupted = self.interrupt(Frame::decode(&bytes))?;
        self.space.borrow().cache.text.memory.write_all_at(&Frame::encode(interrupted), registers.frame().0)?;
        self.aim(registers)
    }

    /// Counts just what the thread has done on its way to `registers`, and returns those as the program has them.
    fn interrupt(&mut self, mut registers: Registers) -> Result<Registers> {
        let state = self.state(&registers)?;
        self.counters.recover(&mut registers, &state);
        self.counters.interrupt(&registers, &state);
        Ok(registers)
    }

    /// It may have been killed anywhere.
    pub fn exiting(&mut self) -> Result<()> {
        let registers = self.tracee.registers()?;
        if self.state(&registers).is_ok() {
            self.interrupt(registers)?;
        }
        if self.tracee == self.process {
            self.space.borrow().cache.text.verify(..)?;
        }
        Ok(self.tracee.resume()?)
    }
}
