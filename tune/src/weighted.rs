//! Lets a tool count a whole region's work on its codelet, without running the application again.
//!
//! The tool counts each representative, and multiplies by the number of invocations in its cluster. Weighting by size
//! and not by time is exact wherever a cluster's invocations do the same work, however noisy the machine was.

use crate::subject::Subject;
use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_pipeline::steps::codelet::Assembled;
use cere_pipeline::steps::trace;
use cere_pipeline::{Application, Context, Options, Reuse, project::Project};

/// A region's codelet, with the number of invocations that each of its members stands for.
pub struct WeightedCodelet {
    pub context: Context,
    pub region: RegionId,
    pub subject: Subject,
    /// These are in the order of the subject's members.
    pub cluster_sizes: Vec<u64>,
    /// The subject's file exists as long as this does.
    _file: Assembled,
}

impl WeightedCodelet {
    /// Finds the region that `name` means in the working folder's project, and traces and captures it if need be.
    pub fn open(name: &str, options: Options) -> Result<Self> {
        let (context, mut application, region, _) =
            cere_pipeline::open_traced(Project::open_configured()?, options, name)?;
        Self::of(context, &mut application, region)
    }

    /// Does the same in a project that is open.
    pub fn of(context: Context, application: &mut Application, region: RegionId) -> Result<Self> {
        let (subject, file) = Subject::of_region(&context, application, region)?;
        let traces = trace::trace(&context, application, &[region].into(), Reuse::Allowed)?;
        let cluster_sizes = traces[&region].clusters.iter().map(|cluster| cluster.size).collect();
        Ok(Self { context, region, subject, cluster_sizes, _file: file })
    }

    pub fn invocations(&self) -> u64 {
        self.cluster_sizes.iter().sum()
    }

    /// Returns a warning for the user, unless every invocation is a member of the codelet.
    pub fn extrapolation_warning(&self) -> Option<String> {
        let counted = self.cluster_sizes.len() as u64;
        let all = self.invocations();
        (counted < all).then(|| {
            format!(
                "The counts are extrapolated from {counted} of {all} invocations: an estimate, unless those are alike."
            )
        })
    }
}
