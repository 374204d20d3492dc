//! Answers the stops of one thread, and keeps it inside translated code.
//!
//! The kernel moves a thread in only two ways: into a signal's handler, and back. We let a signal in wherever it finds
//! the thread, and stop the thread again at the handler's first instruction. The signal's frame then holds the
//! registers of translated code, and we rewrite it to what it would have been without the translator. So a handler can
//! read its frame, change it, unwind through it or never return. If it does return, the thread stops once more, and we
//! send it to the translation of whatever address the frame holds by then.

use super::address_space::AddressSpace;
use super::cache::Destination;
use super::counters::Counters;
use super::program_code;
use super::system_calls::{self, SystemCall};
use super::tracee::{SignalInfo, Tracee};
use crate::arch::{Registers, SignalFrame, State, Trap, layout};
use anyhow::{Context, Result, bail, ensure};
use cere_process::{Addr, Span};
use std::cell::RefCell;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;

/// Says what we have asked the thread's next stop for.
#[derive(Clone, Copy, Default)]
enum Awaited {
    #[default]
    Nothing,
    Handler,
    ReturnOf(SystemCall),
}

pub struct Thread {
    pub tracee: Tracee,
    /// The first thread of its process.
    pub process: Tracee,
    /// Its position among the report's threads.
    pub row: usize,
    pub space: Rc<RefCell<AddressSpace>>,
    pub counters: Counters,
    awaited: Awaited,
}

impl Thread {
    /// Takes over a stopped thread, which is to run the program from these registers.
    pub fn start(
        tracee: Tracee,
        process: Tracee,
        row: usize,
        space: Rc<RefCell<AddressSpace>>,
        is_in_section: bool,
        mut registers: Registers,
    ) -> Result<Self> {
        let area = space.borrow_mut().take_area(tracee)?;
        registers.use_area(area.span.start);
        let counters = Counters::new(area, is_in_section);
        let thread = Self { tracee, process, row, space, counters, awaited: Awaited::Nothing };
        thread.go_on_from(registers)?;
        Ok(thread)
    }

    fn is_in_arena(&self, registers: &Registers) -> bool {
        self.space.borrow().cache.state(registers.pc()).is_some()
    }

    fn state(&self, registers: &Registers) -> Result<State> {
        let state = self.space.borrow().cache.state(registers.pc());
        state.with_context(|| format!("it has left translated code, at {:?}", registers.pc()))
    }

    /// Turns registers of translated code into the program's, and returns the state that they were in.
    pub fn recover(&self, registers: &mut Registers) -> Result<State> {
        let state = self.state(registers)?;
        self.counters.recover(registers, &state);
        Ok(state)
    }

    /// Has the thread go on with these registers of the program's, when it is next resumed.
    fn go_on_from(&self, mut registers: Registers) -> Result<()> {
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

    /// Handles a trap or a system call that the filter has caught, and resumes the thread.
    ///
    /// If the thread has met a marker, it is left stopped just after that, and the marker's tag is returned.
    pub fn on_filtered_call(&mut self) -> Result<Option<u32>> {
        let mut registers = self.tracee.registers()?;
        let state = self.state(&registers)?;
        let Some(trap) = state.trap else {
            self.before_system_call(&registers)?;
            return Ok(None);
        };
        self.counters.recover(&mut registers, &state);
        match trap {
            Trap::Marker { length } => {
                registers.jump(registers.pc() + length.into());
                self.go_on_from(registers)?;
                return Ok(Some(registers.marker_tag()));
            }
            Trap::Lookup => {
                self.go_on_from(registers)?;
                self.space.borrow_mut().cache.allow_indirect_branches_to(registers.pc())?;
            }
            Trap::Link | Trap::Fault => self.go_on_from(registers)?,
        }
        self.tracee.resume()?;
        Ok(None)
    }

    fn before_system_call(&mut self, registers: &Registers) -> Result<()> {
        let mut space = self.space.borrow_mut();
        let call = system_calls::read(registers, &space.cache.program.memory)?;
        match call {
            SystemCall::Harmless | SystemCall::SignalReturn => {}
            SystemCall::Exec => space.cache.program.check_unchanged(..)?,
            // We need not see this call return, since we will see the one that makes these addresses executable again.
            SystemCall::Unmap(span) => space.release(span)?,
            SystemCall::Remap { old, .. } => {
                for span in old {
                    space.release(span)?;
                }
            }
        }
        if let SystemCall::Remap { .. } | SystemCall::SignalReturn = call {
            self.awaited = Awaited::ReturnOf(call);
            self.tracee.resume_until_system_call()?;
        } else {
            self.tracee.resume()?;
        }
        Ok(())
    }

    pub fn after_system_call(&mut self) -> Result<()> {
        let registers = self.tracee.registers()?;
        match std::mem::take(&mut self.awaited) {
            // If the frame was damaged, the thread is still in the arena, and the kernel sends it a signal.
            Awaited::ReturnOf(SystemCall::SignalReturn) if !self.is_in_arena(&registers) => {
                self.go_on_from(registers)?;
            }
            // Another thread may have had the old code translated again while the call was under way.
            Awaited::ReturnOf(SystemCall::Remap { old, new_bytes, is_executable }) => {
                let new = registers.system_call_result().ok().map(|start| Span::at(Addr(start), new_bytes));
                for span in old.into_iter().chain(new).filter(|span| !span.is_empty()) {
                    self.space.borrow_mut().cache.forget(span, is_executable)?;
                }
            }
            _ => {}
        }
        Ok(self.tracee.resume()?)
    }

    /// Lets a signal in, with the addresses that it would have had in the program.
    pub fn deliver(&mut self, signal: i32) -> Result<()> {
        if let libc::SIGSEGV | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP | libc::SIGSYS = signal {
            let mut info = self.tracee.signal_info()?;
            let is_from_kernel = info.code > 0;
            if is_from_kernel {
                self.translate_fault(signal, &mut info)?;
                self.tracee.set_signal_info(info)?;
            }
        }
        self.awaited = Awaited::Handler;
        Ok(self.tracee.deliver_and_pause(signal)?)
    }

    /// Changes the description of a fault in translated code into that of the program's own fault.
    fn translate_fault(&self, signal: i32, info: &mut SignalInfo) -> Result<()> {
        let mut registers = self.tracee.registers()?;
        let is_about_pc = info.address == registers.pc();
        match self.recover(&mut registers)?.trap {
            Some(Trap::Fault) => {
                info.address = Addr(self.counters.area.word(layout::AMOUNT).load(Relaxed));
                let mappings = program_code::mappings(self.tracee)?;
                let is_mapped = mappings.iter().any(|area| area.span.contains(info.address));
                info.code = if is_mapped { SEGV_ACCERR } else { SEGV_MAPERR };
            }
            Some(_) => bail!("its own seccomp filter keeps it from calling the translator"),
            None if signal == libc::SIGTRAP && info.code == libc::TRAP_TRACE => bail!("it single-steps itself"),
            None if is_about_pc => info.address = registers.pc(),
            None => {}
        }
        Ok(())
    }

    /// If a signal has just been let in, handles what that has done to the thread.
    ///
    /// This must come first at every stop, except when the thread has run `exec` or is ending.
    pub fn finish_delivery(&mut self) -> Result<()> {
        let Awaited::Handler = self.awaited else { return Ok(()) };
        self.awaited = Awaited::Nothing;
        let mut registers = self.tracee.registers()?;
        if self.is_in_arena(&registers) {
            // No handler runs. A signal that the program ignores wakes a traced thread all the same.
            if registers.restart_interrupted_call() {
                self.tracee.set_registers(registers)?;
            }
            return Ok(());
        }
        self.rewrite_signal_frame(registers.signal_frame())?;
        self.go_on_from(registers)
    }

    fn rewrite_signal_frame(&mut self, frame: Addr) -> Result<()> {
        let mut bytes = [0; SignalFrame::BYTES];
        self.space.borrow().cache.program.memory.read_exact_at(&mut bytes, frame.0)?;
        let interrupted = self.interrupt(SignalFrame::decode(&bytes))?;
        self.space.borrow().cache.program.memory.write_all_at(&SignalFrame::encode(interrupted), frame.0)?;
        Ok(())
    }

    /// Counts only what the thread has done on its way to `registers`, and returns those as the program has them.
    fn interrupt(&mut self, mut registers: Registers) -> Result<Registers> {
        let state = self.recover(&mut registers)?;
        self.counters.interrupt(&registers, &state);
        Ok(registers)
    }

    /// Handles the thread's last stop. It may have been killed anywhere.
    pub fn on_exit(&mut self) -> Result<()> {
        let registers = self.tracee.registers()?;
        if self.is_in_arena(&registers) {
            self.interrupt(registers)?;
        }
        if self.tracee == self.process {
            self.space.borrow().cache.program.check_unchanged(..)?;
        }
        Ok(self.tracee.resume()?)
    }
}
