//! Chooses the number of threads that a parallel region's variants are timed with.

use crate::LOG_NAME;
use crate::subject::Subject;
use anyhow::{Context, Result, bail};
use cere_console::log;
use cere_dumps_format::replay::ThreadCounts;
use cere_pipeline::steps::replay;

/// A replay waits this many milliseconds for a noisy machine to calm down.
const PATIENCE: &str = "--patience=3000";

/// Gives `subject` the fastest of `counts` that verifies, and returns its speed-up over the application's threads.
/// A serial region has none. `label` names the region in messages.
pub fn choose_fastest(
    subject: &mut Subject,
    label: &str,
    counts: &ThreadCounts,
    tolerance: Option<f64>,
) -> Result<Option<f64>> {
    let Some(captured_threads) = subject.threads else { return Ok(None) };
    let mut arguments = replay::thread_arguments(Some(counts), tolerance);
    arguments.push(PATIENCE.into());
    let report = replay::run(&subject.path, &arguments)?;
    let rows = report.parallel.as_ref().map_or(&[][..], |parallel| &parallel.scaling);

    if let Some(doubt) = report.parallel.as_ref().and_then(|parallel| parallel.doubt()) {
        let has_withheld_speedup = rows.iter().any(|row| row.verified && row.speedup.is_none());
        if has_withheld_speedup {
            bail!("the fastest number of threads cannot be told: {doubt}");
        }
        log::warn(LOG_NAME, format_args!("{label}: {doubt}"));
    }

    let asked_for = rows.iter().filter(|row| counts.0.contains(&row.threads));
    let timed = asked_for.filter_map(|row| Some((row.threads, row.speedup?)));
    let (threads, speedup) = timed.max_by(|(_, a), (_, b)| a.total_cmp(b)).with_context(|| {
        let reason = report.reason.as_deref();
        reason.unwrap_or("none of those numbers of threads has a verified time: give others, or --tolerance").to_owned()
    })?;
    subject.threads = Some(threads);
    // Times with other threads must not mix with those of the application's.
    subject.identity ^= u64::from(threads ^ captured_threads);
    Ok(Some(speedup))
}
