//! Keeps this library from using up the application's stacks, and knows where a thread's stack ends.
//!
//! A program may run on a stack with a few hundred bytes to spare, as fibres do. So the hook works on a stack of ours. A signal's
//! frame alone takes up to 3 KB with AVX-512, and 11 KB with AMX. So a sampled thread also gets an alternate stack for the kernel's
//! frame, and another on which the sampler works. Those two are apart because the program may put an alternate stack of its own
//! in place of ours, and that one need only have room for the frame.

use crate::objects::NextFunction;
use crate::thread_state::ThreadState;
use cere_process::signal::Held;
use cere_process::sys::{self, Result};
use cere_process::{Addr, PAGE, Span, heap, raw};
use libc::{pthread_attr_t, stack_t};
use std::sync::atomic::Ordering::Relaxed;

/// The application's signal handlers may run on the hook's stack, so it is as large as a usual one.
const HOOK_STACK_BYTES: u64 = 8 << 20;
/// The program's own `SA_ONSTACK` handlers run on our alternate stack while it has none, so that one is generous too.
const ALTERNATE_STACK_BYTES: u64 = 1 << 20;
const SAMPLER_STACK_BYTES: u64 = 256 << 10;

const NO_STACK: stack_t = stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

/// Makes the calling thread's hook stack, and returns its top. The hook calls this once, on the application's stack.
pub extern "C" fn new_hook_stack() -> u64 {
    let Ok(stack) = heap::stack(HOOK_STACK_BYTES) else { std::process::abort() };
    ThreadState::current().hook_stack.store(stack.end.0, Relaxed);
    stack.end.0
}

/// # Safety
/// The calling thread must not be on its hook stack.
pub unsafe fn free_hook_stack() {
    let top = Addr(ThreadState::current().hook_stack.swap(0, Relaxed));
    if top.0 != 0 {
        // SAFETY: the thread is not on the stack, and nothing leads to it any more.
        let _ = unsafe { raw::unmap(Span::new(top - HOOK_STACK_BYTES, top)) };
    }
}

/// Gives `thread` its two stacks for signals. Only a thread itself can switch its alternate stack on.
pub fn provide_signal_stacks(thread: &ThreadState) -> Result<()> {
    if thread.sampler_stack.load(Relaxed) == 0 {
        let both = heap::stack(SAMPLER_STACK_BYTES + ALTERNATE_STACK_BYTES)?;
        thread.sampler_stack.store(both.start.0 + SAMPLER_STACK_BYTES, Relaxed);
    }
    if thread.is_current() { ensure_alternate_stack() } else { Ok(()) }
}

/// # Safety
/// The calling thread must be on neither of its stacks for signals, and must hold its signals back.
pub unsafe fn free_signal_stacks() {
    let Some(own) = own_alternate_stack() else { return };
    let is_installed = installed_alternate_stack().is_ok_and(|installed| installed.ss_sp == own.ss_sp);
    // SAFETY: this description names no memory.
    if is_installed && unsafe { install_alternate_stack(&NO_STACK) }.is_err() {
        return;
    }
    let middle = Addr(ThreadState::current().sampler_stack.swap(0, Relaxed));
    // SAFETY: the thread is on neither stack, and nothing leads to them any more.
    let _ = unsafe { raw::unmap(Span::new(middle - SAMPLER_STACK_BYTES, middle + ALTERNATE_STACK_BYTES)) };
}

/// Returns the most that the kernel may push for a signal on this processor.
fn signal_frame_bytes() -> u64 {
    // SAFETY: this asks the C library for a number that the kernel gave it.
    let stated = unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) };
    // Linux states it from 5.14 on. Earlier versions have no AMX, and their frames fit in a page.
    stated.max(PAGE)
}

fn own_alternate_stack() -> Option<stack_t> {
    let start = Addr(ThreadState::current().sampler_stack.load(Relaxed));
    (start.0 != 0).then(|| stack_t { ss_sp: start.pointer(), ss_flags: 0, ss_size: ALTERNATE_STACK_BYTES as usize })
}

fn installed_alternate_stack() -> Result<stack_t> {
    let mut installed = NO_STACK;
    // SAFETY: the kernel writes one description.
    unsafe { sys::call(libc::SYS_sigaltstack, [0, &raw mut installed as u64]) }?;
    Ok(installed)
}

/// # Safety
/// The memory that `stack` names must be used for nothing else.
unsafe fn install_alternate_stack(stack: &stack_t) -> Result<()> {
    // SAFETY: the kernel only reads the description, and the caller vouches for the memory.
    unsafe { sys::call(libc::SYS_sigaltstack, [Addr::of(stack).0]) }.map(drop)
}

/// Installs our alternate stack, unless the program has one on which a signal fits.
fn ensure_alternate_stack() -> Result<()> {
    let Some(own) = own_alternate_stack() else { return Ok(()) };
    if installed_alternate_stack()?.ss_size as u64 >= signal_frame_bytes() {
        return Ok(());
    }
    // SAFETY: `provide_signal_stacks` has mapped the memory for this alone.
    unsafe { install_alternate_stack(&own) }
}

/// While this lives, the calling thread's alternate stack is ours, whether or not the program has one.
pub struct OwnAlternateStack {
    before: stack_t,
}

// SAFETY: the address in it is only ever handed back to the kernel.
unsafe impl Send for OwnAlternateStack {}

impl OwnAlternateStack {
    pub fn install() -> Result<Self> {
        let before = installed_alternate_stack()?;
        provide_signal_stacks(ThreadState::current())?;
        if let Some(own) = own_alternate_stack() {
            // SAFETY: the memory has just been mapped for this alone.
            unsafe { install_alternate_stack(&own) }?;
        }
        Ok(Self { before })
    }
}

impl Drop for OwnAlternateStack {
    fn drop(&mut self) {
        let address = |stack: stack_t| stack.ss_sp;
        if installed_alternate_stack().ok().map(address) == own_alternate_stack().map(address) {
            // SAFETY: this was the thread's alternate stack before, and the program has not installed another since.
            let _ = unsafe { install_alternate_stack(&self.before) };
        }
    }
}

/// Stands in front of the C library's function, so that the program never sees our stack, and never leaves a sampled thread
/// without one.
///
/// # Safety
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> i32 {
    // A recorded call with every signal blocked would kill the thread.
    ThreadState::current().stop_recording();
    let _held = Held::all();
    // SAFETY: the caller's own arguments go to the kernel, as the C library's function passes them.
    let result = unsafe { libc::syscall(libc::SYS_sigaltstack, new, old) };
    if result == 0
        && let Some(own) = own_alternate_stack()
        // SAFETY: the kernel has just written to `old`, unless it is null.
        && let Some(old) = unsafe { old.as_mut() }
        && old.ss_sp == own.ss_sp
    {
        *old = NO_STACK;
    }
    let _ = ensure_alternate_stack();
    result as i32
}

/// The stack of a thread that is about to start.
pub struct PlannedStack {
    /// The program's attributes, with room for this library's variables and for one signal, which come out of the same stack.
    /// It is `None` where the program has left the size to the C library, or supplies the memory itself.
    pub enlarged: Option<pthread_attr_t>,
    /// How far below the thread pointer the stack is sure to reach.
    pub depth: u64,
}

impl PlannedStack {
    pub fn of(attributes: Option<&pthread_attr_t>) -> Self {
        // The copy shares the original's allocations, and so is never destroyed.
        // SAFETY: all zeros are glibc's default attributes.
        let mut copy = attributes.copied().unwrap_or(unsafe { std::mem::zeroed() });
        let mut start = std::ptr::null_mut();
        let mut asked_bytes = 0;
        let mut bytes = 0;
        // SAFETY: both calls read the attributes, and write only to the variables that they are given.
        unsafe {
            libc::pthread_attr_getstack(&raw const copy, &raw mut start, &raw mut asked_bytes);
            libc::pthread_attr_getstacksize(&raw const copy, &raw mut bytes);
        }
        // glibc keeps the stack's end, which is null unless the program has supplied the memory.
        let has_only_a_size = asked_bytes != 0 && (start as usize).wrapping_add(asked_bytes) == 0;
        let mut enlarged = None;
        if has_only_a_size {
            let more = (size_of::<ThreadState>() as u64 + signal_frame_bytes()).next_multiple_of(PAGE);
            bytes = bytes.saturating_add(more as usize);
            // SAFETY: the call changes only a number in our copy.
            unsafe { libc::pthread_attr_setstacksize(&raw mut copy, bytes) };
            enlarged = Some(copy);
        }
        Self { enlarged, depth: (bytes as u64).saturating_sub(bytes_above_thread_pointer()) }
    }
}

/// Returns the most of a stack that can lie above the thread pointer. That is the control block, and what glibc loses in aligning
/// it and the thread's variables.
fn bytes_above_thread_pointer() -> u64 {
    type GetInfo = extern "C" fn(&mut u64, &mut u64);
    static GET_INFO: NextFunction = NextFunction::new(c"_dl_get_tls_static_info");
    let mut storage_bytes = 0;
    let mut alignment = 0;
    // SAFETY: glibc's function stores two sizes.
    unsafe { std::mem::transmute::<u64, GetInfo>(GET_INFO.address())(&mut storage_bytes, &mut alignment) };
    PAGE + 2 * alignment
}

/// Returns a thread's stack, from its bottom up to the thread pointer. It is `None` for the first thread, and for one whose start we
/// did not see.
///
/// The kernel's list of mappings cannot tell. From glibc 2.42 on, a stack's guard is no mapping of its own, so stacks merge with
/// their neighbours.
pub fn of_thread(thread: &ThreadState) -> Option<Span> {
    let depth = thread.stack_depth.load(Relaxed);
    let top = thread.thread_pointer();
    (depth != 0).then(|| Span::new((top - depth).page_up(), top))
}
