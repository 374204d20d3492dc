//! Replays the slices of the run with other numbers of threads.
//!
//! A region's codelet calls that region again and again, so each thread always finds its data in its own cache, and the
//! threads never fall asleep. A slice has the serial code between the regions too, and the regions that are too small for
//! a codelet of their own.

use super::predict::ParallelRegion;
use super::replays::{LOG_NAME, Question, leave_out_other_teams, replay_arguments, sampled_percentages, sum};
use crate::forecast::SlicedRun;
use anyhow::{Context as _, Result, ensure};
use cere_console::log::Progress;
use cere_dumps_format::Invocation;
use cere_dumps_format::replay::Parallel;
use cere_pipeline::records::Profile;
use cere_pipeline::steps::replay;
use cere_pipeline::verdict::hundredths;
use cere_pipeline::{Application, Context, Reuse};

pub struct ScaledSlices {
    /// These are the slices that start threads, each with the name of its steps' region. The others keep their time.
    pub parallel: Vec<ParallelRegion>,
    /// The percentage of the run in parallel regions that no slice stands for.
    pub unseen: f64,
}

/// `usual` is a replay whose threads are the application's.
pub fn replay_slices(
    context: &Context,
    application: &mut Application,
    profile: &Profile,
    question: &Question,
    usual: &Parallel,
) -> Result<ScaledSlices> {
    let run = SlicedRun::capture(context, application, Reuse::Allowed)?;
    ensure!(!run.slices.members.is_empty(), "{}", run.slices.failure.unwrap_or_default());
    // A slice without threads says nothing of the parallel regions in the other steps that it stands for.
    let has_team = |position: usize| run.team_sizes[position].is_some();
    let (regions, percentages): (_, Vec<_>) = sampled_percentages(context, profile).unzip();
    let unseen = sum(percentages.into_iter()) * (1.0 - run.seen_part(Some(&regions), true, &has_team));

    let _progress = Progress::start(LOG_NAME, "Replaying the slices");
    let mut parallel = Vec::new();
    let members = run.slices.members.iter().enumerate();
    for (position, slice) in members.filter(|&(position, slice)| has_team(position) && slice.share > 0.0) {
        let coverage = 100.0 * slice.share;
        let mut arguments = replay_arguments(question, coverage);
        arguments.push(format!("--invocation={}", Invocation::at(position)));
        let replayed =
            replay::run(&run.files.codelet(), &arguments).and_then(|report| report.parallel.context("it is serial"));
        parallel.push(ParallelRegion::new(context, slice.region, hundredths(coverage), replayed));
    }
    leave_out_other_teams(&mut parallel, usual);
    Ok(ScaledSlices { parallel, unseen })
}
