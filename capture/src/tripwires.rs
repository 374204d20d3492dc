//! Counts, in a census, the calls of MPI that do not go through the dynamic linker, as in a statically linked program.
//!
//! We overwrite the first bytes of each such function with a jump. It leads to a stub that puts those bytes back, counts a call
//! and starts the function anew. So we never have to decode or move an instruction. One count is all that a census needs of an
//! invocation, so a wire that has been tripped is only set again when the next invocation that the census looks at begins.

use crate::thread_state::{self, ThreadState};
use crate::{arch, mpi, stubs};
use cere_process::arch::{Jump, jump_to};
use cere_process::sys::Result;
use cere_process::{Access, Addr, Lock, Span, raw};
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

/// The jump for each function, by the function's address. The pages at those addresses stay writable.
static WIRES: Lock<BTreeMap<Addr, Jump>> = Lock::new(BTreeMap::new());

/// Lays a wire in each function that is called directly, and has none yet.
pub fn lay(functions: &mpi::Functions) -> Result<()> {
    let counter = thread_state::from_thread_pointer(offset_of!(ThreadState, mpi_calls));
    WIRES.with(|wires| {
        for (entry, function) in functions.iter() {
            let start = Span::at(entry, size_of::<Jump>() as u64);
            // A function that is shorter than the jump only leads to another.
            if !function.is_called_directly || function.bytes < start.len() || wires.contains_key(&entry) {
                continue;
            }
            // SAFETY: these are the first bytes of a function in a loaded object.
            let original = unsafe { entry.pointer::<Jump>().read() };
            let jump = jump_to(stubs::place(&arch::restore_count_and_jump(entry, original, counter))?);
            // SAFETY: this takes no access away.
            unsafe { raw::protect(start.whole_pages(), Access::ALL) }?;
            wires.insert(entry, jump);
            // SAFETY: the bytes are writable now, and the stub restores them before it runs the function.
            unsafe { entry.pointer::<Jump>().write(jump) };
        }
        Ok(())
    })
}

/// Sets the tripped wires again. Only a thread that has called MPI since its last time does this, so that no thread changes a
/// function that another one is entering.
pub fn reset(thread: &ThreadState) {
    let calls = thread.mpi_calls.load(Relaxed);
    if thread.mpi_calls_at_last_reset.swap(calls, Relaxed) == calls {
        return;
    }
    WIRES.with(|wires| {
        for (entry, &jump) in wires.iter() {
            let start = entry.pointer::<Jump>();
            // SAFETY: `lay` has made these bytes writable, and has written the same jump there before.
            unsafe {
                if start.read() != jump {
                    start.write(jump);
                }
            }
        }
    });
}
