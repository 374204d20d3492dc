//! What `flag` and `tune` found: each region's variants, the winners among them, and what the application would gain.

mod region;
#[cfg(test)]
mod tests;

pub use region::{RegionFindings, Variant};

use crate::{rounded, winners};
use anyhow::Result;
use cere_pipeline::Context;
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::project::Project;
use cere_pipeline::steps::findings::{self, Topic};
use cere_pipeline::store::Folder;
use cere_pipeline::system::files::{self, LineEnd};
use cere_search::history::Status;
use cere_search::predict::Run;
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The fields are those of the JSON.
#[derive(Serialize)]
pub struct Findings {
    /// The application's speed-up with the selected winners.
    pub predicted_speedup: Option<f64>,
    /// For each row of a flags file, the application's speed-up if every region had it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted_speedups: Option<BTreeMap<String, Option<f64>>>,
    pub tolerance: Option<f64>,
    pub regions: Vec<RegionFindings>,
}

impl Findings {
    /// Selects the winners, and predicts. `ids` are those of a flags file.
    pub(crate) fn new(mut regions: Vec<RegionFindings>, tolerance: Option<f64>, ids: Option<Vec<String>>) -> Self {
        let parts: Option<Vec<_>> = regions.iter().map(|region| region.application.as_ref()).collect();
        let run = parts.and_then(Run::of);

        let mut winners: Vec<_> = regions.iter().filter_map(|region| region.gain(&region.best_id)).collect();
        let is_for_speed = regions.iter().all(|region| region.max_slowdown.is_none());
        if is_for_speed && let Some(run) = &run {
            winners = run.worthwhile(winners);
        }

        let has_other_threads = regions.iter().any(|region| region.has_other_threads);
        let run = if has_other_threads { None } else { run };
        let predicted_speedup = run.as_ref().map(|run| rounded(run.speedup(&winners)));
        let predict_row = |id: String| {
            let speedup = run.as_ref().and_then(|run| speedup_with_row(&id, &regions, run));
            (id, speedup)
        };
        let predicted_speedups = ids.map(|ids| ids.into_iter().map(predict_row).collect());

        let selected: BTreeSet<_> = winners.iter().map(|gain| gain.region.to_owned()).collect();
        for region in &mut regions {
            region.selected = selected.contains(&region.name);
        }
        Self { predicted_speedup, predicted_speedups, tolerance, regions }
    }

    fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.regions.iter().flat_map(|region| &region.variants)
    }

    pub fn has_winner(&self) -> bool {
        self.regions.iter().any(|region| region.selected)
    }

    /// Tells whether a tolerance might have let a rejected variant pass.
    pub fn may_need_tolerance(&self) -> bool {
        self.tolerance.is_none() && self.variants().any(|variant| variant.status == Status::WrongResult)
    }

    pub fn conclusion(&self) -> Conclusion {
        if self.has_winner() {
            return match self.predicted_speedup {
                Some(speedup) => Conclusion::Predicted(speedup),
                None if self.regions.iter().any(|region| region.has_other_threads) => Conclusion::BestWithOtherThreads,
                None => Conclusion::BestOfUnknownShare,
            };
        }
        // A row that compiles to the application's own code has been compared with nothing.
        let changed: Vec<_> = self.variants().filter(|variant| !variant.has_default_code()).collect();
        if !changed.is_empty() && changed.iter().all(|variant| variant.status != Status::Ok) {
            Conclusion::EveryVariantFailed
        } else if self.regions.iter().any(|region| region.max_slowdown.is_some()) {
            Conclusion::NothingSmaller
        } else {
            Conclusion::NothingFaster
        }
    }

    /// Writes CERE's file for each region, and adds to the file of winners. An exported codelet has no `catalogue`.
    pub(crate) fn write_files(&self, project: &Project, catalogue: Option<&Catalogue>) -> Result<()> {
        let folder = project.store.folder(Folder::Flags);
        let row = |variant: &Variant| {
            let cycles = variant.cycles.map(|cycles| format!("{:?}", cycles.float())).unwrap_or_default();
            vec![variant.id.clone(), variant.cells.mid_end.clone(), variant.cells.back_end.clone(), cycles]
        };
        for region in &self.regions {
            let path = folder.join(format!("{}.csv", region.name.replace('/', "_")));
            files::write_csv(&path, LineEnd::CrLf, "id,mid_end,back_end,cycles", region.variants.iter().map(row))?;
        }
        let verdicts = self.regions.iter().map(|region| region.verdict(self.tolerance)).collect();
        winners::update::update(&folder.join(winners::FILE_NAME), catalogue, verdicts)
    }

    pub(crate) fn keep_for_report(&self, context: &Context) -> Result<()> {
        for region in &self.regions {
            if let Some((id, _)) = context.catalogue.iter().find(|(_, known)| known.name == region.name) {
                let finding = findings::with_fields(region, json!({ "tolerance": self.tolerance }))?;
                findings::keep(context, Topic::Tuning, Some(id), &finding)?;
            }
        }
        findings::keep(context, Topic::Tuning, None, &self.predicted_speedup)
    }
}

/// Returns `None` if the row has failed on one of the regions that could be tried.
fn speedup_with_row(id: &str, regions: &[RegionFindings], run: &Run) -> Option<f64> {
    let tried = regions.iter().filter(|region| region.reason.is_none());
    let gains: Vec<_> = tried.map(|region| region.gain(id)).collect::<Option<_>>()?;
    Some(rounded(run.speedup(&gains)))
}

/// What the findings come to, in one sentence.
#[derive(Debug, PartialEq)]
pub enum Conclusion {
    /// The winners give the application this speed-up.
    Predicted(f64),
    BestWithOtherThreads,
    BestOfUnknownShare,
    NothingFaster,
    NothingSmaller,
    /// Nothing was timed, so it is not known whether any flag would gain.
    EveryVariantFailed,
}

/// The star refers to the one that marks a winner in the table.
impl fmt::Display for Conclusion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Predicted(speedup) => write!(f, "* Predicted speed-up of the application: {speedup:.3}"),
            Self::BestWithOtherThreads => f.write_str(
                "* The best with those threads. The application has others: set OMP_NUM_THREADS, and it can be predicted.",
            ),
            Self::BestOfUnknownShare => f.write_str("* The best. The codelet does not know its share of the application."),
            Self::NothingFaster => f.write_str("Nothing beats the application's own flags beyond the noise."),
            Self::NothingSmaller => f.write_str("Nothing that was tried is both smaller and surely within --max-slowdown."),
            Self::EveryVariantFailed => f.write_str(
                "Every variant with code of its own failed, so none was compared with the application's flags. \
                 Mend what the reasons above name, or try other flags.",
            ),
        }
    }
}
