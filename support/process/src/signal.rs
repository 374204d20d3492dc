//! Signal handlers, masks and timers. We set them without the C library, which hides some signals and touches `errno`.

use crate::sys::{self, Result};
use crate::{Addr, arch, heap};
use core::time::Duration;

pub type Handler = extern "C" fn(i32, &Info, &mut arch::Context);

/// The size of the kernel's set of signals.
const MASK_BYTES: u64 = size_of::<u64>() as u64;

/// The kernel's `siginfo_t`.
#[repr(C)]
pub struct Info {
    number: i32,
    errno: i32,
    pub code: i32,
    /// What this holds depends on the code. The methods below give its meanings.
    detail: u64,
    value: u64,
    rest: [u64; 12],
}

impl Info {
    pub(crate) fn queued(number: i32, value: Addr) -> Self {
        Self { number, errno: 0, code: libc::SI_QUEUE, detail: 0, value: value.0, rest: [0; _] }
    }

    /// Returns the address that caused a fault.
    pub fn address(&self) -> Addr {
        Addr(self.detail)
    }

    /// Returns the value that was queued with the signal, or null.
    pub fn queued_value(&self) -> Addr {
        Addr(if self.code == libc::SI_QUEUE { self.value } else { 0 })
    }

    /// Returns how many periods of a timer this one signal stands for.
    pub fn periods(&self) -> u64 {
        let overruns = self.detail >> 32;
        1 + overruns
    }
}

/// The kernel's `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    blocked: u64,
}

impl Action {
    fn of(signal: i32) -> Self {
        let mut action = Self::default();
        // SAFETY: the kernel writes one `Action`.
        let _ = unsafe { sys::call(libc::SYS_rt_sigaction, [signal as u64, 0, &raw mut action as u64, MASK_BYTES]) };
        action
    }

    /// # Safety
    /// The handler must have the type that the flags announce, and be fit for this signal.
    unsafe fn install(&self, signal: i32) -> Result<()> {
        // SAFETY: the kernel only reads `self`, and the caller vouches for the handler.
        unsafe { sys::call(libc::SYS_rt_sigaction, [signal as u64, Addr::of(self).0, 0, MASK_BYTES]) }.map(drop)
    }
}

/// Installs a handler that runs with all signals blocked. `flags` are added to `SA_SIGINFO`.
///
/// # Safety
/// `handler` must be meant for this signal, and be fit to interrupt whatever may be running when it arrives. It may change the
/// interrupted context only to answer a system call that seccomp has trapped.
pub unsafe fn handle(signal: i32, handler: Handler, flags: i32) -> Result<()> {
    const SA_RESTORER: u64 = 0x0400_0000;
    let flags = (libc::SA_SIGINFO | flags) as u64 | SA_RESTORER;
    let action = Action { handler: handler as usize, flags, restorer: arch::signal_return(), blocked: u64::MAX };
    // SAFETY: a `Handler` has the type that `SA_SIGINFO` announces, and the caller vouches for the rest.
    unsafe { action.install(signal) }
}

/// Returns the address of the function that handles the signal, unless that is `own`.
pub fn other_handler(signal: i32, own: Handler) -> Option<usize> {
    Some(Action::of(signal).handler).filter(|handler| ![libc::SIG_DFL, libc::SIG_IGN, own as usize].contains(handler))
}

/// Makes sure that no handler of the program's runs with `signal` blocked.
pub fn allow_in_all_handlers(signal: i32) {
    let bit = !all_but(&[signal]);
    for other in (1..=64).filter(|&other| other != signal) {
        let action = Action::of(other);
        let is_ours = action.restorer == arch::signal_return();
        if action.blocked & bit != 0 && !is_ours {
            // SAFETY: the handler and its flags are those that the signal has now.
            let _ = unsafe { Action { blocked: action.blocked & !bit, ..action }.install(other) };
        }
    }
}

/// Waits for `signal`, which must be blocked.
pub fn wait_for(signal: i32) {
    let mask = !all_but(&[signal]);
    // SAFETY: the kernel reads one word.
    let _ = unsafe { sys::call(libc::SYS_rt_sigtimedwait, [&raw const mask as u64, 0, 0, MASK_BYTES]) };
}

pub fn send(process: u64, signal: i32) {
    // SAFETY: the call takes no memory.
    let _ = unsafe { sys::call(libc::SYS_kill, [process, signal as u64]) };
}

/// While this lives, a handler of ours stands in for the program's own.
pub struct Borrowed {
    signal: i32,
    before: Action,
}

impl Borrowed {
    /// # Safety
    /// As for [`handle`].
    pub unsafe fn new(signal: i32, handler: Handler, flags: i32) -> Result<Self> {
        let before = Action::of(signal);
        // SAFETY: the caller makes the same promise.
        unsafe { handle(signal, handler, flags) }?;
        Ok(Self { signal, before })
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // SAFETY: this action was installed for this signal before.
        let _ = unsafe { self.before.install(self.signal) };
    }
}

/// The kernel's id for a timer. It runs until it is stopped, or until the process ends or runs another program.
#[derive(Clone, Copy)]
pub struct Timer(pub i32);

/// The kernel's `sigevent`, which says whom a timer signals.
#[repr(C)]
struct Event {
    value: u64,
    signal: i32,
    kind: i32,
    thread: i32,
    rest: [i32; 11],
}

impl Event {
    fn new(signal: i32, kind: i32, thread: i32) -> Self {
        Self { value: 0, signal, kind, thread, rest: [0; _] }
    }
}

impl Timer {
    fn start(clock: i32, event: &Event, delay: Duration, interval: Duration) -> Result<Self> {
        let mut id = 0i32;
        // SAFETY: the kernel reads `event` and writes `id`.
        unsafe { sys::call(libc::SYS_timer_create, [clock as u64, Addr::of(event).0, &raw mut id as u64]) }?;
        let times = [interval, delay].map(|time| [time.as_secs(), time.subsec_nanos().into()]);
        // SAFETY: the kernel reads an `itimerspec`, which `times` spells out.
        unsafe { sys::call(libc::SYS_timer_settime, [id as u64, 0, times.as_ptr() as u64]) }?;
        Ok(Self(id))
    }

    pub fn stop(self) {
        // SAFETY: the call takes no memory.
        let _ = unsafe { sys::call(libc::SYS_timer_delete, [self.0 as u64]) };
    }
}

/// Sends `signal` to this process after `delay` on `clock`, and then at that interval.
pub fn start_timer(clock: i32, signal: i32, delay: Duration) -> Result<Timer> {
    Timer::start(clock, &Event::new(signal, libc::SIGEV_SIGNAL, 0), delay, delay)
}

/// Sends `signal` to `thread` at the first tick of the kernel that finds it running, and then after each `interval` of such ticks.
///
/// The kernel looks at these timers only at a tick. With the thread's exact clock, all that the thread computed between ticks
/// would be charged to wherever the next tick happens to find it.
pub fn start_thread_timer(thread: u64, signal: i32, interval: Duration) -> Result<Timer> {
    const TICKED_TIME_OF_THREAD: i32 = 4;
    const LESS_THAN_A_TICK: Duration = Duration::from_micros(50);
    let clock = !(thread as i32) << 3 | TICKED_TIME_OF_THREAD;
    Timer::start(clock, &Event::new(signal, libc::SIGEV_THREAD_ID, thread as i32), LESS_THAN_A_TICK, interval)
}

/// Gives this thread a stack for handlers, so that they leave no trace on the stack that they interrupt.
pub fn use_own_stack() -> Result<()> {
    let stack = heap::stack(1 << 20)?;
    let description = libc::stack_t { ss_sp: stack.start.pointer(), ss_flags: 0, ss_size: stack.len() as usize };
    // SAFETY: the pages are never used for anything else.
    unsafe { sys::call(libc::SYS_sigaltstack, [&raw const description as u64]) }.map(drop)
}

/// Sets this thread's mask of blocked signals, and returns the one before.
pub fn set_blocked(mask: u64) -> u64 {
    let mut before = 0u64;
    let arguments = [libc::SIG_SETMASK as u64, &raw const mask as u64, &raw mut before as u64, MASK_BYTES];
    // SAFETY: the kernel reads one word and writes one.
    let _ = unsafe { sys::call(libc::SYS_rt_sigprocmask, arguments) };
    before
}

/// Returns a mask that blocks everything but `signals`.
pub fn all_but(signals: &[i32]) -> u64 {
    signals.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1)))
}

/// While this lives, all of this thread's signals are held back.
pub struct Held {
    /// The mask that the thread had before.
    pub before: u64,
}

impl Held {
    pub fn all() -> Self {
        Self { before: set_blocked(u64::MAX) }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        set_blocked(self.before);
    }
}

const _: () = assert!(size_of::<Info>() == size_of::<libc::siginfo_t>());
const _: () = assert!(size_of::<Event>() == size_of::<libc::sigevent>());
