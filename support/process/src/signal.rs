//! Signal handlers and masks, set without the C library, which hides some signals and touches `errno`.

use crate::sys::{self, Result};
use crate::{Addr, arch, heap};
use core::time::Duration;

pub type Handler = extern "C" fn(i32, &Info, &mut arch::Context);

/// The start of the kernel's `siginfo_t`.
#[repr(C)]
pub struct Info {
    _number: i32,
    _errno: i32,
    pub code: i32,
    detail: u64,
    value: u64,
}

impl Info {
    /// For a fault: the address that caused it.
    pub fn address(&self) -> Addr {
        Addr(self.detail)
    }

    /// What was queued with the signal, or null.
    pub fn queued_value(&self) -> Addr {
        Addr(if self.code == libc::SI_QUEUE { self.value } else { 0 })
    }

    /// For a timer: how many periods this one signal stands for.
    pub fn periods(&self) -> u64 {
        1 + (self.detail >> 32)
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

const SA_RESTORER: u64 = 0x0400_0000;

/// Installs a handler that runs with all signals blocked. `flags` are added to `SA_SIGINFO`.
pub fn handle(signal: i32, handler: Handler, flags: i32) -> Result<()> {
    let flags = (libc::SA_SIGINFO | flags) as u64 | SA_RESTORER;
    let action = Action { handler: handler as usize, flags, restorer: arch::signal_return(), blocked: u64::MAX };
    // SAFETY: the kernel only reads `action`, and its handler has the type that its flags announce.
    unsafe { sys::call(libc::SYS_rt_sigaction, [signal as u64, &raw const action as u64, 0, 8]) }.map(drop)
}

fn action_of(signal: i32) -> Action {
    let mut action = Action::default();
    // SAFETY: the kernel writes one `Action`.
    let _ = unsafe { sys::call(libc::SYS_rt_sigaction, [signal as u64, 0, &raw mut action as u64, 8]) };
    action
}

pub fn has_other_handler(signal: i32, own: Handler) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN, own as usize].contains(&action_of(signal).handler)
}

/// Has `handler` stand in for the program's own while it lives.
pub struct Borrowed(i32, Action);

impl Borrowed {
    pub fn new(signal: i32, handler: Handler, flags: i32) -> Result<Self> {
        let before = action_of(signal);
        handle(signal, handler, flags).map(|()| Self(signal, before))
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // SAFETY: the kernel only reads an action that it gave out.
        let _ = unsafe { sys::call(libc::SYS_rt_sigaction, [self.0 as u64, &raw const self.1 as u64, 0, 8]) };
    }
}

/// Runs until it is stopped, or the process ends or becomes another.
#[derive(Clone, Copy)]
pub struct Timer(pub i32);

impl Timer {
    pub fn stop(self) {
        // SAFETY: takes no memory.
        let _ = unsafe { sys::call(libc::SYS_timer_delete, [self.0 as u64]) };
    }
}

/// Sends `signal` to this process after `delay` on `clock`, and then at that interval.
pub fn start_timer(clock: i32, signal: i32, delay: Duration) -> Result<Timer> {
    timer(clock, [signal, libc::SIGEV_SIGNAL, 0], [delay; 2])
}

/// Sends `signal` to `thread` at the first tick that finds it running, and then by the time of such ticks.
///
/// The kernel looks at these timers only at a tick. On the thread's exact clock, all that it computed between ticks would
/// be charged to wherever the next one happens to find it.
pub fn start_thread_timer(thread: u64, signal: i32, interval: Duration) -> Result<Timer> {
    const TICKED_TIME_OF_THREAD: i32 = 4;
    let clock = !(thread as i32) << 3 | TICKED_TIME_OF_THREAD;
    timer(clock, [signal, libc::SIGEV_THREAD_ID, thread as i32], [interval, Duration::from_micros(50)])
}

fn timer(clock: i32, notice: [i32; 3], interval_and_delay: [Duration; 2]) -> Result<Timer> {
    let (mut event, mut timer) = ([0i32; 16], 0i32);
    event[2..5].copy_from_slice(&notice);
    let times = interval_and_delay.map(|time| [time.as_secs(), time.subsec_nanos().into()]);
    // SAFETY: the kernel reads a `sigevent` and an `itimerspec`, which these arrays spell out, and writes `timer`.
    unsafe {
        sys::call(libc::SYS_timer_create, [clock as u64, event.as_ptr() as u64, &raw mut timer as u64])?;
        sys::call(libc::SYS_timer_settime, [timer as u64, 0, times.as_ptr() as u64]).map(|_| Timer(timer))
    }
}

/// Gives this thread a stack for handlers, so that they leave no trace on the one that they interrupt.
pub fn use_own_stack() -> Result<()> {
    let stack = heap::pages(1 << 20)?;
    let description = [stack.start.0, 0, stack.len()];
    // SAFETY: the pages are used for nothing else, ever.
    unsafe { sys::call(libc::SYS_sigaltstack, [description.as_ptr() as u64]) }.map(drop)
}

/// Sets this thread's mask, and returns the one before.
pub fn set_blocked(mask: u64) -> u64 {
    let mut before = 0u64;
    let arguments = [libc::SIG_SETMASK as u64, &raw const mask as u64, &raw mut before as u64, 8];
    // SAFETY: the kernel reads one word and writes one.
    let _ = unsafe { sys::call(libc::SYS_rt_sigprocmask, arguments) };
    before
}

/// A mask that blocks everything but `signals`.
pub fn all_but(signals: &[i32]) -> u64 {
    signals.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1)))
}

/// Holds back all of this thread's signals while it lives.
pub struct Held {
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
