//! The sampling profiler.
//!
//! A timer on processor time fires only while the program computes, so it never cuts a sleep or a `poll` short. Its
//! signal is the first of the two that glibc keeps for itself: through the C library, a program can neither handle nor
//! block that one.

use crate::report::Report;
use crate::unwind::Unwinder;
use crate::{Session, Watcher};
use cere_dumps_format::journal::StackHeading;
use cere_process::arch::{Context, clock};
use cere_process::signal::{self, Info, Timer};
use cere_process::sys::Result;
use std::time::Duration;

const GLIBC_CANCEL_SIGNAL: i32 = 32;
const LAST_SIGNAL: i32 = 64;
/// The kernel rounds this up to its tick, and says by how much.
const INTERVAL: Duration = Duration::from_millis(1);

pub struct Sampler {
    signal: i32,
    timer: Option<Timer>,
    unwinder: Unwinder,
    /// How many loaded objects the report lists.
    reported_objects: usize,
}

impl Sampler {
    pub fn start() -> Result<Self> {
        // glibc before 2.34 takes its signal at start-up; later ones at the first `pthread_cancel`.
        let signal = if signal::has_handler(GLIBC_CANCEL_SIGNAL) { LAST_SIGNAL } else { GLIBC_CANCEL_SIGNAL };
        signal::handle(signal, on_timer, libc::SA_RESTART)?;
        let mut sampler = Self { signal, timer: None, unwinder: Unwinder::new(), reported_objects: 0 };
        sampler.restart()?;
        Ok(sampler)
    }

    /// A forked child inherits the handler, and neither the timer nor the report.
    pub fn restart(&mut self) -> Result<()> {
        self.reported_objects = 0;
        self.timer = Some(signal::start_timer(libc::CLOCK_PROCESS_CPUTIME_ID, self.signal, INTERVAL)?);
        Ok(())
    }

    /// glibc is about to take its signal.
    fn change_signal(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.signal, LAST_SIGNAL) == LAST_SIGNAL {
            return Ok(());
        }
        self.timer.into_iter().for_each(Timer::stop);
        signal::handle(self.signal, on_timer, libc::SA_RESTART)?;
        self.restart()
    }

    fn sample(&mut self, context: &Context, milliseconds: u64, report: &mut Report) {
        let frames = self.unwinder.stack(context);
        report.push(StackHeading { frames: frames.len(), milliseconds }.pack());
        frames.iter().for_each(|frame| report.push(frame.0));
        report.note_time(clock());

        let objects = self.unwinder.objects();
        if objects.0.len() != self.reported_objects {
            self.reported_objects = objects.0.len();
            report.save("objects", objects).unwrap_or_else(|errno| report.fail(errno));
        }
    }
}

/// Stands before the C library's own.
///
/// # Safety
/// As for that one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pthread_cancel(thread: libc::pthread_t) -> i32 {
    if let Some(Session { report, watcher: Watcher::Sampler(sampler) }) = &mut *crate::session() {
        sampler.change_signal().unwrap_or_else(|errno| report.fail(errno));
    }
    // SAFETY: the next definition of this name has this signature, and gets the caller's own argument.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"pthread_cancel".as_ptr());
        std::mem::transmute::<*mut libc::c_void, unsafe extern "C-unwind" fn(libc::pthread_t) -> i32>(next)(thread)
    }
}

extern "C" fn on_timer(_: i32, info: &Info, context: &mut Context) {
    crate::with_idle_session(|Session { report, watcher }| {
        if let (Watcher::Sampler(sampler), libc::SI_TIMER) = (watcher, info.code) {
            sampler.sample(context, info.periods(), report);
        }
    });
}
