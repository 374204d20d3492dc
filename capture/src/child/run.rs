//! The life of a child: its start, the signals and the calls from the hook that it gets, and its end.

use super::job::{Job, Mission};
use super::recorder::{self, Recorder};
use super::{dump, team};
use crate::arch::HookFrame;
use crate::switch::SwitchRef;
use crate::thread_state::ThreadState;
use cere_dumps_format::dump::{Captured, Failure, History};
use cere_dumps_format::slice::StepsDone;
use cere_process::arch::Context;
use cere_process::signal::{self, Held, Info};
use cere_process::{Lock, sys};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// The signal handler takes this lock, so everyone else holds back their signals first.
static RECORDER: Lock<Option<Recorder>> = Lock::new(None);

/// Whether this process is a child.
pub fn is_running() -> bool {
    IS_RUNNING.load(Relaxed)
}

/// Starts the tracking, or ends the process if it cannot. The caller must be a new clone that has all signals blocked.
pub fn start(job: Job) {
    IS_RUNNING.store(true, Relaxed);
    let mission = job.mission;
    let files = job.files.clone();
    // SAFETY: `spawn` calls this only in a new clone, which ends in `finish`. `on_signal` hands each signal to the recorder.
    match unsafe { Recorder::start(job, on_signal) } {
        Ok(recorder) => RECORDER.with(|state| *state = Some(recorder)),
        Err(failure) => {
            if let Mission::Dump { .. } = mission {
                files.save("capture", &Captured::Failed(failure));
            }
            sys::exit(0);
        }
    }
    signal::set_blocked(recorder::blocked_in_region());
}

/// The hook calls this before a region. Outside a slice, that can only be the next invocation of the region whose history is being
/// recorded, so the history is complete.
pub fn on_enter(frame: &HookFrame) {
    // The region's next invocation must come to the hook too.
    ThreadState::current().cells[SwitchRef::of(frame).index()].countdown.store(0, Relaxed);
    with_recorder(|recorder| {
        if !recorder.mission.is_slice() {
            finish(recorder, Ok(()));
        }
        recorder.open_invocations += 1;
    });
}

/// The hook calls this after a region.
pub fn on_leave(frame: &HookFrame) {
    let region = SwitchRef::of(frame).index();
    with_recorder(|recorder| {
        if recorder.open_invocations == 0 {
            // A replay has no library whose hook it could return through.
            finish(
                recorder,
                Err(Failure::Other("it runs past the end of an invocation that is itself captured".into())),
            );
        }
        recorder.open_invocations -= 1;
        let is_over = match &mut recorder.mission {
            Mission::History => false,
            Mission::Dump { steps: Some(counter), .. } => recorder.open_invocations == 0 && counter.count(region),
            Mission::Dump { steps: None, .. } | Mission::FirstTouch { .. } => true,
        };
        if is_over {
            finish(recorder, Ok(()));
        }
    });
}

fn with_recorder(action: impl FnOnce(&mut Recorder)) {
    let _held = Held::all();
    RECORDER.with(|state| state.as_mut().map(action));
}

extern "C" fn on_signal(signal: i32, info: &Info, context: &mut Context) {
    if signal == libc::SIGSYS && team::perform_wait(context) {
        return;
    }
    RECORDER.with(|state| {
        let Some(recorder) = state else { sys::exit(1) };
        if let Err(failure) = recorder.handle(signal, info.address(), context) {
            finish(recorder, Err(failure));
        }
    });
}

/// Writes what the mission asks for, and ends the process.
fn finish(recorder: &mut Recorder, outcome: Result<(), Failure>) -> ! {
    match recorder.mission {
        Mission::History => {
            let history = History { pages: recorder.tracker.touched().to_vec(), complete: outcome.is_ok() };
            recorder.files.save("history", &history);
        }
        Mission::FirstTouch { .. } => recorder.files.save("touch", &recorder.first_touches()),
        Mission::Dump { steps, .. } => {
            if let Some(counter) = steps.filter(|_| outcome.is_err()) {
                recorder.files.save("steps", &StepsDone(counter.done));
            }
            let captured = match outcome.and_then(|()| dump::write(recorder)) {
                Ok(capture) => Captured::Unconfirmed(capture),
                Err(failure) => Captured::Failed(failure),
            };
            recorder.files.save("capture", &captured);
        }
    }
    sys::exit(0)
}
