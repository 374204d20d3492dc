//! All that a forecast needs of a project. It is plain data, so that it can be sent to a cluster's node.

use crate::usable_cores;
use anyhow::Result;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::region::digest;
use cere_pipeline::records::Slices;
use cere_pipeline::steps::slices;
use cere_pipeline::store::{Folder, SliceFiles, Store};
use cere_pipeline::system::machine::CPU;
use cere_pipeline::{Application, Context, Reuse};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct SlicedRun {
    pub slices: Slices,
    pub files: SliceFiles,
    /// For each slice, the size of its OpenMP team, if it starts one.
    pub team_sizes: Vec<Option<u32>>,
    /// How many cores the command has that asks for the forecasts.
    cores: usize,
    /// The folder of compiled units.
    pub(crate) cache: PathBuf,
    /// Forecasts are kept beside the journals of trials.
    kept: PathBuf,
    pub(super) reuses_forecasts: bool,
    /// What the user has asked of Slurm, if a node times the slices.
    pub(crate) sbatch_options: Option<Vec<String>>,
}

impl SlicedRun {
    /// Captures the slices, unless they are there. `reuse` says whether earlier forecasts count.
    pub fn capture(context: &Context, application: &mut Application, reuse: Reuse) -> Result<Self> {
        Self::new(context.store(), slices::slices(context, application)?, reuse)
    }

    pub fn new(store: &Store, slices: Slices, reuse: Reuse) -> Result<Self> {
        let files = store.slices();
        let members =
            if slices.members.is_empty() { Vec::new() } else { Codelet::open(&files.codelet())?.index.members };
        Ok(Self {
            files,
            team_sizes: members.iter().map(|member| member.dump.team.as_ref().map(|team| team.threads)).collect(),
            cores: usable_cores(),
            cache: store.folder(Folder::Variants),
            kept: store.folder(Folder::Trials),
            reuses_forecasts: reuse.is_allowed(),
            sbatch_options: None,
            slices,
        })
    }

    pub(crate) fn most_threads(&self) -> usize {
        self.team_sizes.iter().flatten().max().map_or(1, |&threads| threads as usize)
    }

    /// Returns the file for something that has been measured on the slices, and on this kind of machine.
    pub(super) fn kept_file(&self, what: &str) -> PathBuf {
        // A cluster's nodes share the folder with the machine that captured the slices.
        let key =
            format!("slices {} {what} {} {} {:?}", self.slices.identity, *CPU, usable_cores(), self.sbatch_options);
        self.kept.join(format!("{:016x}", digest(key.as_bytes())))
    }

    /// Says why this process can time no change at all on the slices.
    pub(crate) fn objection(&self) -> Option<String> {
        if self.slices.members.is_empty() {
            let failure = self.slices.failure.as_deref().unwrap_or_default();
            return Some(format!("no slice could be captured: {failure}"));
        }
        // Slurm gives a task one core unless it is told otherwise, and threads that share one mostly wait for each other.
        let needed = self.most_threads().min(self.cores);
        (usable_cores() < needed).then(|| {
            format!("the task has too few cores for the slices' threads: add --cpus-per-task={needed} to --sbatch")
        })
    }
}
