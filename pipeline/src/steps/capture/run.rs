//! Builds and runs the application so that it captures some invocations.

use super::packing::DumpWriter;
use crate::application::{BuildAndRun, Run};
use crate::context::Context;
use crate::options::Routines;
use anyhow::Result;
use cere_console::log;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{CapturePlan, MAX_REGIONS, RunPlan, Target, Task, TracedCommands};
use cere_dumps_format::region::Kind;
use cere_dumps_format::store::Store as Blocks;
use std::collections::BTreeSet;

pub const LOG_NAME: &str = "Capture";

pub struct CaptureRun {
    pub run: Run,
    /// The targets' regions, which come first in the run's plan, in this order.
    pub regions: Vec<RegionId>,
}

impl CaptureRun {
    pub fn make(
        context: &Context,
        application: &mut impl BuildAndRun,
        targets: &[Target],
        traced: TracedCommands,
    ) -> Result<Self> {
        let regions: BTreeSet<_> = targets.iter().map(|target| target.region).collect();
        let parallel = context.catalogue.those(|region| region.kind() == Kind::OpenMp && region.site.refusal.is_none());
        // Any parallel region may be the first to touch a page, so all need probes if that is asked for.
        let room = if context.options.first_touch { MAX_REGIONS.saturating_sub(regions.len()) } else { 0 };
        let touching: BTreeSet<_> = parallel.iter().copied().take(room).collect();
        application.build_outlined(&(&regions | &touching))?;

        let firsts = targets.iter().filter(|target| target.spare_for.is_none()).count();
        let what = format!("Capturing {} of {}", log::count(firsts, "invocation"), log::count(regions.len(), "region"));
        let plan = RunPlan {
            regions: regions.iter().chain(touching.difference(&regions)).copied().collect(),
            task: Task::Capture(CapturePlan {
                targets: targets.into(),
                traced,
                max_dump_bytes: context.options.max_dump_bytes,
                rank: context.rank,
                first_touch: touching.into_iter().collect(),
                parallel: parallel.into_iter().collect(),
                work_of_step: Vec::new(),
            }),
        };
        let run = application.run(&plan, context.store().scratch()?, LOG_NAME, &what)?;
        Ok(Self { run, regions: regions.into_iter().collect() })
    }

    pub fn writer<'a>(&'a self, context: &Context, blocks: &'a Blocks) -> DumpWriter<'a> {
        let mut writer = DumpWriter::new(self.run.folder.path(), blocks);
        writer.is_portable = context.options.routines == Routines::Portable;
        writer.has_first_touch = context.options.first_touch;
        writer
    }
}
