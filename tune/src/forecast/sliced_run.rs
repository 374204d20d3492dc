//! All that a forecast needs of a project. It is plain data, so that it can be sent to a cluster's node.

use crate::usable_cores;
use anyhow::Result;
use cere_cluster::hot::Stack;
use cere_dumps_format::RegionId;
use cere_dumps_format::codelet::Codelet;
use cere_pipeline::records::{Profile, Slices};
use cere_pipeline::steps::slices;
use cere_pipeline::store::Folder;
use cere_pipeline::{Application, Context, Reuse};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct SlicedRun {
    pub slices: Slices,
    /// The profile that the slices were chosen by.
    pub stacks: Vec<Stack>,
    pub codelet: PathBuf,
    /// For each slice, the size of its OpenMP team, if it starts one.
    pub team_sizes: Vec<Option<u32>>,
    /// How many cores the command has that asks for the forecasts.
    cores: usize,
    pub(super) step_names: BTreeMap<RegionId, StepNames>,
    /// The folder of compiled units.
    pub(super) cache: PathBuf,
    /// Forecasts are kept beside the journals of trials.
    pub(super) kept: PathBuf,
    pub(super) reuses_forecasts: bool,
    /// What the user has asked of Slurm, if a node times the slices.
    pub(crate) sbatch_options: Option<Vec<String>>,
}

/// A region's name for scripts, and its label for messages.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepNames {
    pub name: String,
    pub label: String,
}

impl SlicedRun {
    /// Captures the slices, unless they are there. `reuse` says whether earlier forecasts count.
    pub fn capture(context: &Context, application: &mut Application, reuse: Reuse) -> Result<Self> {
        let (slices, profile) = slices::slices(context, application)?;
        Self::new(context, slices, &profile, reuse)
    }

    pub fn new(context: &Context, slices: Slices, profile: &Profile, reuse: Reuse) -> Result<Self> {
        let store = context.store();
        let codelet = store.slices();
        let members = if slices.members.is_empty() { Vec::new() } else { Codelet::open(&codelet)?.index.members };
        let names = |region| StepNames { name: context.name(region).into(), label: context.label(region) };
        Ok(Self {
            stacks: profile.of_rank(context.rank).1.to_vec(),
            codelet,
            team_sizes: members.iter().map(|member| member.dump.team.as_ref().map(|team| team.threads)).collect(),
            cores: usable_cores(),
            step_names: slices.members.iter().map(|member| (member.region, names(member.region))).collect(),
            cache: store.folder(Folder::Variants),
            kept: store.folder(Folder::Trials),
            reuses_forecasts: reuse.is_allowed(),
            sbatch_options: None,
            slices,
        })
    }

    /// Says why this process can time no change at all on the slices.
    pub(super) fn objection(&self) -> Option<String> {
        if self.slices.members.is_empty() {
            let failure = self.slices.failure.as_deref().unwrap_or_default();
            return Some(format!("no slice could be captured: {failure}"));
        }
        // Slurm gives a task one core unless it is told otherwise, and threads that share one mostly wait for each other.
        let most_threads = self.team_sizes.iter().flatten().max().map_or(1, |&threads| threads as usize);
        let needed = most_threads.min(self.cores);
        (usable_cores() < needed).then(|| {
            format!("the task has too few cores for the slices' threads: add --cpus-per-task={needed} to --sbatch")
        })
    }
}
