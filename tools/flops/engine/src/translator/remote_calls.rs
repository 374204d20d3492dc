//! Has a stopped thread make system calls for the tracer, which cannot map memory into another process by itself.

use super::tracee::Tracee;
use crate::arch::Registers;
use anyhow::Result;
use cere_process::Addr;
use std::ffi::c_long;

/// While this lives, the thread's signals are blocked. Its registers are not restored: its owner must set them.
pub struct RemoteCaller {
    pub tracee: Tracee,
    /// The address of a copy of `CALL_GADGET` in the thread's memory.
    pub gadget: Addr,
    registers: Registers,
    previously_blocked: u64,
}

impl RemoteCaller {
    pub fn new(tracee: Tracee, gadget: Addr) -> Result<Self> {
        let registers = tracee.registers()?;
        let previously_blocked = tracee.blocked_signals()?;
        tracee.set_blocked_signals(u64::MAX)?;
        Ok(Self { tracee, gadget, registers, previously_blocked })
    }

    /// Makes one call, with up to six arguments, and returns its result.
    pub fn call(&self, number: c_long, arguments: &[u64]) -> Result<u64> {
        let mut all_arguments = [0; 6];
        all_arguments[..arguments.len()].copy_from_slice(arguments);
        let mut registers = self.registers;
        registers.prepare_system_call(self.gadget, number, all_arguments);
        self.tracee.set_registers(registers)?;
        // The thread stops once at the start of the call, and once at its end.
        self.tracee.run_to_system_call()?;
        self.tracee.run_to_system_call()?;
        let result = self.tracee.registers()?.system_call_result();
        Ok(result.map_err(std::io::Error::from_raw_os_error)?)
    }
}

impl Drop for RemoteCaller {
    fn drop(&mut self) {
        let _ = self.tracee.set_blocked_signals(self.previously_blocked);
    }
}
