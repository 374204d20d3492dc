//! The sampling profiler.
//!
//! A timer on a thread's processor time fires only while that thread computes, so it never cuts a sleep or a `poll`
//! short. Its signal is the first of the two that glibc keeps for itself: through the C library, a program can neither
//! handle nor block that one.

use crate::local::Local;
use crate::report::Report;
use crate::unwind::Unwinder;
use crate::{PROCESS, Process, arch, stacks, threads};
use cere_dumps_format::journal::StackHeading;
use cere_dumps_format::plan::Task;
use cere_process::arch::{Context, clock};
use cere_process::signal::{self, Info, Timer};
use cere_process::sys::{self, Result};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const GLIBC_CANCEL_SIGNAL: i32 = 32;
const LAST_SIGNAL: i32 = 64;
/// The kernel rounds this up to its tick, and says by how much.
const INTERVAL: Duration = Duration::from_millis(1);
/// A traced process that ends by `_exit`, `exec` or a signal cannot say when, so it notes the time this often while it computes.
const SIGN_OF_LIFE: Duration = Duration::from_millis(20);
/// A dragged program loses this much of each such period.
const DRAG: [Duration; 2] = [Duration::from_millis(6), Duration::from_millis(10)];

pub struct Sampler {
    signal: i32,
    interval: Duration,
    unwinder: Unwinder,
    /// How many loaded objects the report lists.
    reported_objects: usize,
}

impl Sampler {
    /// `None` for a task that needs no timer.
    pub fn start(task: &Task) -> Result<Option<Self>> {
        let interval = match task {
            Task::Sample => INTERVAL,
            Task::Trace => SIGN_OF_LIFE,
            Task::Drag => DRAG[1],
            _ => return Ok(None),
        };
        // glibc before 2.34 takes its signal at start-up; later ones at the first `pthread_cancel`.
        let is_taken = signal::has_other_handler(GLIBC_CANCEL_SIGNAL, arch::sampler_entry());
        let signal = if is_taken { LAST_SIGNAL } else { GLIBC_CANCEL_SIGNAL };
        take_signal(signal)?;
        Ok(Some(Self { signal, interval, unwinder: Unwinder::new(), reported_objects: 0 }))
    }

    pub fn follow(&self, thread: &Local) -> Result<()> {
        stop_following(thread);
        stacks::provide(thread)?;
        let timer = signal::start_thread_timer(thread.id.load(Relaxed), self.signal, self.interval)?;
        thread.timer.store(u64::from(timer.0 as u32) + 1, Relaxed);
        Ok(())
    }

    fn sample(&mut self, context: &Context, milliseconds: u64, report: &mut Report) {
        let (frames, is_worker) = (self.unwinder.stack(context), Local::current().is_worker.load(Relaxed));
        report.push(StackHeading { frames: frames.len(), milliseconds, is_worker }.pack());
        frames.iter().for_each(|frame| report.push(frame.0));
        report.note_time(clock());

        let objects = self.unwinder.objects();
        if objects.0.len() != self.reported_objects {
            self.reported_objects = objects.0.len();
            report.save("objects", objects).unwrap_or_else(|errno| report.fail(errno));
        }
    }
}

fn take_signal(number: i32) -> Result<()> {
    signal::handle(number, arch::sampler_entry(), libc::SA_RESTART | libc::SA_ONSTACK)
}

pub fn stop_following(thread: &Local) {
    thread.timer.swap(0, Relaxed).checked_sub(1).into_iter().for_each(|timer| Timer(timer as i32).stop());
}

/// Stands before the C library's own, which is about to take its signal.
///
/// # Safety
/// As for that one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pthread_cancel(thread: libc::pthread_t) -> i32 {
    static REAL: AtomicU64 = AtomicU64::new(0);
    let change = |Process { sampler, report, .. }: &mut Process| {
        let sampler = sampler.as_mut().filter(|sampler| sampler.signal != LAST_SIGNAL)?;
        sampler.signal = LAST_SIGNAL;
        take_signal(LAST_SIGNAL).map_err(|errno| report.fail(errno)).ok()
    };
    if crate::with_process(change).flatten().is_some() {
        threads::each(crate::on_thread_start);
    }
    let real = threads::next(c"pthread_cancel", &REAL);
    // SAFETY: the next definition of this name has this signature, and gets the caller's own argument.
    unsafe { std::mem::transmute::<u64, unsafe extern "C-unwind" fn(libc::pthread_t) -> i32>(real)(thread) }
}

pub extern "C" fn on_timer(_: i32, info: &Info, context: &mut Context) {
    match crate::session().map(|session| &session.plan.task) {
        Some(Task::Drag) => return drag(),
        Some(Task::Trace) => {
            return PROCESS.with(|process| process.iter().for_each(|one| one.report.note_time(clock())));
        }
        _ => {}
    }
    // A thread that is shorter than a tick is seen only now and then, so its first sample stands for a whole tick.
    let least = if Local::current().was_sampled.swap(true, Relaxed) { 0 } else { sys::tick().as_millis() as u64 };
    PROCESS.with(|process| {
        if let (Some(Process { report, sampler: Some(sampler), .. }), libc::SI_TIMER) = (process, info.code) {
            sampler.sample(context, info.periods().max(least), report);
        }
    });
}

fn drag() {
    // A longer gap between two looks at the clock was another process's turn on this core, and cost us no processor time.
    const LONGEST_STEP: Duration = Duration::from_micros(100);
    let mut spent = Duration::ZERO;
    let mut last = Instant::now();
    while spent < DRAG[0] {
        let now = Instant::now();
        spent += (now - last).min(LONGEST_STEP);
        last = now;
    }
}
