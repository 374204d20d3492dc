//! Gives `cere try --max-slowdown` harmless edits and slowdowns, while other work comes and goes on the machine.

use super::subject::{Subject, with_text};
use crate::folder::{Folder, in_turns, slowdown};
use crate::summary::{self, Results, Score};
use anyhow::Result;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const PROGRAM: &str = "lame";
const FILE: &str = "libmp3lame/encoder.c";
/// This statement runs once for each frame.
const ANCHOR: &str = "inbuf[0] = inbuf_l;";
const TRIALS: u32 = 100;
const OPTIONS: &str = "--max-slowdown 3";
const SLOWDOWN: f64 = 0.06;
/// A first guess at the rounds of a delay, which is then scaled to give [`SLOWDOWN`].
const TRIAL_ROUNDS: f64 = 40_000.0;

/// Returns the source with `padding` bytes that do nothing, and a delay of this many rounds. No two trials have the same code.
fn source(subject: &Subject, padding: u32, rounds: f64) -> Result<String> {
    let delay = format!(r#"for (long i = 0, x = 3; i < {rounds:.0}; i++) __asm__ volatile("imul %0, %0" : "+r"(x));"#);
    subject.edited(FILE, &[(ANCHOR, &format!(r#"__asm__ volatile(".nops {padding}"); {delay} {ANCHOR}"#))])
}

/// Keeps a core and the caches busy for up to two seconds at a time, with pauses as long.
fn come_and_go(seed: u64, is_over: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut data = vec![0u8; 16 << 20];
    let mut duration = || Duration::from_millis(random.u64(100..2000));
    while !is_over.load(Relaxed) {
        let end = Instant::now() + duration();
        while Instant::now() < end {
            std::hint::black_box(&mut data).iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        }
        std::thread::sleep(duration());
    }
}

pub fn measure(root: &Folder, rounds: u32) -> Result<Results> {
    let subject = Subject::new(PROGRAM, root, "true")?;
    let plain = subject.real.copy("plain")?;
    let real_slowdown = |delay| -> Result<f64> {
        with_text(&subject.real, FILE, &source(&subject, 1, delay)?, || subject.real.run(subject.program.build))?;
        let run = subject.program.run;
        Ok(slowdown(&in_turns(&[(&plain, run), (&subject.real, run)], rounds)?, 1) - 1.0)
    };
    let delay = TRIAL_ROUNDS * SLOWDOWN / real_slowdown(TRIAL_ROUNDS)?;
    let real = real_slowdown(delay)?;

    let is_over = AtomicBool::new(false);
    let try_all = |delay| {
        (1..=TRIALS)
            .map(|trial| subject.try_text(FILE, &source(&subject, trial, delay)?, OPTIONS))
            .collect::<Result<Vec<_>>>()
    };
    let [harmless, slower] = std::thread::scope(|scope| {
        for seed in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let is_over = &is_over;
            scope.spawn(move || come_and_go(seed as u64, is_over));
        }
        let tried = [0.0, delay].map(try_all);
        is_over.store(true, Relaxed);
        tried
    });
    let all = [harmless?, slower?];

    let false_alarms = all[0].iter().filter(|tried| tried.too_slow || tried.predicted_speedup.is_none()).count();
    let caught = all[1].iter().filter(|tried| tried.too_slow).count();
    let seconds = all.each_ref().map(|tries| cere_statistics::median(tries.iter().map(|tried| tried.seconds)));
    let rows = [
        format!("Harmless | {false_alarms} | {:.1}", seconds[0]),
        format!("Really {:.1}% slower | {caught} | {:.1}", 100.0 * real, seconds[1]),
    ];
    let scores = vec![
        Score::at_most("Harmless edits that fail, of 100", false_alarms as f64, 1.0),
        Score::at_least("Slowdowns of 6% that fail, of 100", caught as f64, 95.0),
    ];
    Results::new(&all, summary::table("Edit | Failed | A whole try (s)", rows), scores)
}
