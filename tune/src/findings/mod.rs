//! What `flag` and `tune` found: each region's variants, the winners among them, and what the application would gain.

mod region;
#[cfg(test)]
mod tests;

pub use region::{RegionFindings, Variant};

use crate::forecast::{Forecast, Prediction};
use crate::winners;
use anyhow::Result;
use cere_pipeline::Context;
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::project::Project;
use cere_pipeline::steps::findings::{self, Topic};
use cere_pipeline::store::Folder;
use cere_pipeline::system::files::{self, LineEnd};
use cere_search::from_regions::Run;
use cere_search::history::Status;
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub(crate) const OTHER_THREADS: &str = "the application has another number of threads";

/// The fields are those of the JSON.
#[derive(Serialize)]
pub struct Findings {
    /// The application's speed-up with the selected winners.
    predicted_speedup: Option<f64>,
    /// How far that can be trusted.
    prediction: Prediction,
    /// For each row of a flags file, the application's speed-up if its files had the row's flags.
    #[serde(skip_serializing_if = "Option::is_none")]
    predicted_speedups: Option<BTreeMap<String, Option<f64>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    predictions: Option<BTreeMap<String, Prediction>>,
    pub tolerance: Option<f64>,
    pub regions: Vec<RegionFindings>,
    /// Whether the variants exist only for a codelet, so that no build of the application could have them. Only then is a region's
    /// own speed-up weighed by its share of the run. For a real build, that has given 0.99 where the application ran at 0.73.
    #[serde(skip)]
    pub(crate) is_of_codelet_alone: bool,
}

impl Findings {
    /// Selects the winners by the regions' own times.
    pub(crate) fn new(regions: Vec<RegionFindings>, tolerance: Option<f64>) -> Self {
        let mut findings = Self {
            predicted_speedup: None,
            prediction: Prediction::default(),
            predicted_speedups: None,
            predictions: None,
            tolerance,
            regions,
            is_of_codelet_alone: false,
        };
        let mut winners: Vec<_> = findings.regions.iter().filter_map(|region| region.gain(&region.best_id)).collect();
        if findings.is_for_speed()
            && let Some(run) = findings.run()
        {
            winners = run.worthwhile(winners);
        }
        let selected: BTreeSet<_> = winners.iter().map(|gain| gain.region.to_owned()).collect();
        for region in &mut findings.regions {
            region.selected = selected.contains(&region.name);
        }
        findings
    }

    pub(crate) fn is_for_speed(&self) -> bool {
        self.regions.iter().all(|region| region.max_slowdown.is_none())
    }

    fn run(&self) -> Option<Run<'_>> {
        let parts: Option<Vec<_>> = self.regions.iter().map(|region| region.application.as_ref()).collect();
        parts.and_then(Run::of)
    }

    pub(crate) fn has_other_threads(&self) -> bool {
        self.regions.iter().any(|region| region.has_other_threads)
    }

    /// Adds up the regions' own speed-ups with the row `id`, or else with the selected winners. Returns `None` if the regions'
    /// shares of the run are not known, or if the row has failed on one of those that could be tried.
    fn speedup_by_regions(&self, id: Option<&str>) -> Option<f64> {
        let run = self.run().filter(|_| self.is_of_codelet_alone && !self.has_other_threads())?;
        let counts = |region: &&RegionFindings| if id.is_some() { region.reason.is_none() } else { region.selected };
        let gains = self.regions.iter().filter(counts).map(|region| region.gain(id.unwrap_or(&region.best_id)));
        Some(run.speedup(&gains.collect::<Option<Vec<_>>>()?))
    }

    pub(crate) fn predict_winners(&mut self, forecast: Forecast) {
        let forecast = if self.has_other_threads() { Forecast::Unavailable(OTHER_THREADS.into()) } else { forecast };
        self.prediction = Prediction::of(forecast, self.speedup_by_regions(None));
        self.predicted_speedup = self.prediction.speedup;
    }

    pub(crate) fn predict_row(&mut self, id: &str, forecast: Forecast) {
        self.add_prediction(id, Prediction::of(forecast, self.speedup_by_regions(Some(id))));
    }

    pub(crate) fn add_prediction(&mut self, id: &str, prediction: Prediction) {
        self.predicted_speedups.get_or_insert_default().insert(id.into(), prediction.speedup);
        self.predictions.get_or_insert_default().insert(id.into(), prediction);
    }

    pub fn prediction_of_row(&self, id: &str) -> Option<&Prediction> {
        self.predictions.as_ref()?.get(id)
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
                None if self.has_other_threads() => Conclusion::BestWithOtherThreads,
                None if self.is_of_codelet_alone && self.run().is_none() => Conclusion::BestOfUnknownShare,
                _ => Conclusion::Predicted(self.prediction.clone()),
            };
        }
        // A row that compiles to the application's own code has been compared with nothing.
        let changed: Vec<_> = self.variants().filter(|variant| !variant.has_default_code()).collect();
        let gains = |prediction: &Prediction| prediction.interval.is_some_and(|[lowest, _]| lowest > 1.0);
        let predictions = || self.predictions.iter().flat_map(BTreeMap::values);
        let has_only_failures = match changed[..] {
            [] => predictions().next().is_some() && predictions().all(|prediction| prediction.speedup.is_none()),
            _ => changed.iter().all(|variant| variant.status != Status::Ok),
        };
        if predictions().any(gains) {
            Conclusion::OnlyWholeFilesGain
        } else if has_only_failures {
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

/// What the findings come to, in one sentence.
#[derive(Debug, PartialEq)]
pub enum Conclusion {
    /// The winners give the application this speed-up.
    Predicted(Prediction),
    BestWithOtherThreads,
    BestOfUnknownShare,
    /// No region has a winner, and a row is faster for whole files.
    OnlyWholeFilesGain,
    NothingFaster,
    NothingSmaller,
    /// Nothing was timed, so it is not known whether any flag would gain.
    EveryVariantFailed,
}

/// The star refers to the one that marks a winner in the table.
impl fmt::Display for Conclusion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Predicted(prediction) => write!(f, "* Predicted speed-up of the application: {prediction}"),
            Self::OnlyWholeFilesGain => {
                f.write_str("No region gets flags of its own. To get a row's speed-up, put what it names into your own build.")
            }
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
