//! Keeps this library from using up the application's stacks, and knows where a thread's stack ends.
//!
//! A program may run on a stack with a few hundred bytes to spare, as fibres do. A signal's frame alone takes up to 3 KB with
//! AVX-512, and 11 KB with AMX. So a sampled thread gets an alternate stack for the kernel's frame, and a second one on which
//! the handler works. The two are apart because the program may put an alternate stack of its own in place of ours, and
//! that one need only have room for the frame.

use crate::local::Local;
use crate::threads;
use cere_process::sys::{self, Result};
use cere_process::{Addr, ForeignMemory, PAGE, Span, heap};
use libc::{pthread_attr_t, stack_t};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The program's own `SA_ONSTACK` handlers run on our alternate stack while it has none, so it is generous.
const ALTERNATE_BYTES: u64 = 1 << 20;
const HANDLER_BYTES: u64 = 256 << 10;

/// The most that the kernel may push for a signal on this processor.
fn signal_frame_bytes() -> u64 {
    // SAFETY: asks the C library for a number that the kernel gave it.
    let stated = unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) };
    // Linux states it from 5.14 on. Earlier versions have no AMX, and their frames fit in a page.
    stated.max(PAGE)
}

/// Gives `thread` its two stacks. Only a thread itself can switch its alternate stack on.
pub fn provide(thread: &Local) -> Result<()> {
    if thread.handler_stack.load(Relaxed) == 0 {
        let both = heap::pages(HANDLER_BYTES + ALTERNATE_BYTES)?;
        thread.handler_stack.store(both.start.0 + HANDLER_BYTES, Relaxed);
    }
    if std::ptr::eq(thread, Local::current()) { mend_alternate_stack() } else { Ok(()) }
}

/// When the calling thread ends, with its signals held.
pub fn take_away() {
    let Some(own) = own_alternate_stack() else { return };
    if in_use().is_ok_and(|stack| stack.ss_sp == own.ss_sp) && exchange(Some(&NO_STACK)).is_err() {
        return;
    }
    let middle = Addr(Local::current().handler_stack.swap(0, Relaxed));
    // SAFETY: the thread is on neither stack, and nothing leads to them any more.
    let _ = unsafe { ForeignMemory::claim() }.unmap(Span::new(middle - HANDLER_BYTES, middle + ALTERNATE_BYTES));
}

const NO_STACK: stack_t = stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

fn own_alternate_stack() -> Option<stack_t> {
    let start = Addr(Local::current().handler_stack.load(Relaxed));
    (start.0 != 0).then(|| stack_t { ss_sp: start.pointer(), ss_flags: 0, ss_size: ALTERNATE_BYTES as usize })
}

fn exchange(new: Option<&stack_t>) -> Result<stack_t> {
    let mut old = NO_STACK;
    let new = new.map_or(0, |stack| Addr::of(stack).0);
    // SAFETY: the kernel reads one description and writes one. A new stack is ours, and is used for nothing else.
    unsafe { sys::call(libc::SYS_sigaltstack, [new, &raw mut old as u64]) }?;
    Ok(old)
}

fn in_use() -> Result<stack_t> {
    exchange(None)
}

/// Puts ours in place, unless the program has an alternate stack on which a signal fits.
fn mend_alternate_stack() -> Result<()> {
    match own_alternate_stack() {
        Some(own) if (in_use()?.ss_size as u64) < signal_frame_bytes() => exchange(Some(&own)).map(drop),
        _ => Ok(()),
    }
}

/// Stands before the C library's own, so that the program never sees our stack, and never leaves a sampled thread without one.
///
/// # Safety
/// As for that one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> i32 {
    let _held = cere_process::signal::Held::all();
    // SAFETY: the caller's own arguments go to the kernel, as the C library's function passes them.
    let result = unsafe { libc::syscall(libc::SYS_sigaltstack, new, old) };
    // SAFETY: the kernel has just written to it, unless it is null.
    if let (0, Some(own), Some(old)) = (result, own_alternate_stack(), unsafe { old.as_mut() })
        && old.ss_sp == own.ss_sp
    {
        *old = NO_STACK;
    }
    let _ = mend_alternate_stack();
    result as i32
}

/// The stack of a thread that is about to start.
pub struct Planned {
    /// The program's attributes, with room for this library's variables and for one signal, which come out of the same stack.
    /// `None` where the program has left the size to the C library, or supplies the memory itself.
    pub enlarged: Option<pthread_attr_t>,
    /// How far below the thread pointer the stack is sure to reach.
    pub depth: u64,
}

impl Planned {
    pub fn of(attributes: Option<&pthread_attr_t>) -> Self {
        let mut start = std::ptr::null_mut();
        let mut asked = 0;
        let mut bytes = 0;
        // SAFETY: all zeros are glibc's default attributes. A copy shares the original's allocations, and is never destroyed.
        let enlarged = unsafe {
            let mut copy = attributes.copied().unwrap_or(std::mem::zeroed());
            libc::pthread_attr_getstack(&raw const copy, &raw mut start, &raw mut asked);
            libc::pthread_attr_getstacksize(&raw const copy, &raw mut bytes);
            // glibc keeps the stack's end, which is null unless the program has supplied the memory.
            let is_only_sized = asked != 0 && (start as usize).wrapping_add(asked) == 0;
            is_only_sized.then(|| {
                let more = (size_of::<Local>() as u64 + signal_frame_bytes()).next_multiple_of(PAGE);
                bytes = bytes.saturating_add(more as usize);
                libc::pthread_attr_setstacksize(&raw mut copy, bytes);
                copy
            })
        };
        Self { enlarged, depth: (bytes as u64).saturating_sub(bytes_above_thread_pointer()) }
    }
}

/// The most of a stack that can lie above the thread pointer: the control block, and what glibc loses in aligning both.
fn bytes_above_thread_pointer() -> u64 {
    static ASK: AtomicU64 = AtomicU64::new(0);
    let mut storage_bytes = 0;
    let mut alignment = 0;
    // SAFETY: glibc's function stores two sizes.
    unsafe {
        let ask = threads::next(c"_dl_get_tls_static_info", &ASK);
        std::mem::transmute::<u64, extern "C" fn(&mut u64, &mut u64)>(ask)(&mut storage_bytes, &mut alignment);
    }
    PAGE + 2 * alignment
}

/// From the bottom of a thread's stack to its thread pointer. `None` for the first thread, and for one whose start we did not see.
///
/// The kernel's list of mappings cannot tell: from glibc 2.42 on, a stack's guard is no mapping of its own, so stacks merge with
/// their neighbours.
pub fn of_thread(thread: &Local) -> Option<Span> {
    let depth = thread.stack_depth.load(Relaxed);
    let top = thread.thread_pointer();
    (depth != 0).then(|| Span::new((top - depth).page_up(), top))
}
