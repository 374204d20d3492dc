//! Counts, in a census, the calls that tie a region to other processes or threads, and that need no system call.
//!
//! The word through which an object makes such a call is pointed at a few instructions, which count it and jump on.

use crate::imports::Object;
use crate::local::{self, Local};
use crate::mpi;
use cere_dumps_format::plan::Task;
use cere_process::sys::Result;
use cere_process::{Access, Addr, ForeignMemory, heap};
use std::mem::offset_of;

const STUB_BYTES: u64 = 32;
const CODE: Access = Access(5);

/// How the names start of the OpenMP runtime's functions that need the rest of the team.
const TEAM_WORK: [&str; 7] = [
    "__kmpc_barrier",
    "__kmpc_cancel",
    "__kmpc_copyprivate",
    "__kmpc_dispatch_next",
    "__kmpc_omp_task",
    "__kmpc_reduce",
    "__kmpc_single",
];

pub fn install(objects: &[Object], task: &Task) -> Result<()> {
    if !matches!(task, Task::Census) {
        return Ok(());
    }
    let functions = mpi::functions()?;
    divert(objects, mpi::communicates, |function| functions.contains_key(&function), offset_of!(Local, messages))?;
    mpi::Tripwires::lay(&functions)?;
    let is_team_work = |name: &str| TEAM_WORK.iter().any(|start| name.starts_with(start));
    divert(objects, is_team_work, crate::openmp::is_runtime_code, offset_of!(Local, team_calls))
}

/// `counter` is a field of [`Local`].
fn divert(
    objects: &[Object],
    has_name: impl Fn(&str) -> bool,
    is_target: impl Fn(Addr) -> bool,
    counter: usize,
) -> Result<()> {
    // The OpenMP runtime's calls of its own functions are not the program's, and their addresses may be compared.
    let callers = objects.iter().filter(|object| !object.segments(libc::PF_X).any(|code| is_target(code.start)));
    let imports = callers.flat_map(|object| object.imports(&has_name).into_iter().map(move |import| (object, import)));
    let found: Vec<_> = imports
        .filter_map(|(object, import)| Some((object.target(&import).filter(|&at| is_target(at))?, import)))
        .collect();
    if found.is_empty() {
        return Ok(());
    }
    let pages = heap::pages(found.len() as u64 * STUB_BYTES)?;
    // SAFETY: used on those fresh pages alone.
    let memory = unsafe { ForeignMemory::claim() };
    for ((target, _), stub) in found.iter().zip(pages.pieces(STUB_BYTES)) {
        memory.write(stub.start, &crate::arch::count_and_jump(local::offset(counter), *target));
    }
    memory.protect(pages, CODE)?;
    for ((_, import), stub) in found.iter().zip(pages.pieces(STUB_BYTES)) {
        // SAFETY: the stub goes on to the function that the slot led to, with every argument.
        unsafe { import.slot.set(stub.start) }?;
    }
    Ok(())
}
