//! What was found for one region. The fields are those of the JSON.

use crate::rounded;
use crate::rows::{DEFAULT_ID, Row};
use crate::winners::Winner;
use crate::winners::update::Verdict;
use cere_dumps_format::plan::{Cells, Tuning};
use cere_dumps_format::replay::Application;
use cere_dumps_format::source::Fingerprint;
use cere_dumps_format::{Cycles, RegionId};
use cere_search::from_regions::Gain;
use cere_search::history::{Entry, Outcome, Standing, Status, standings};
use cere_search::speedup::Speedup;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Variant {
    pub id: String,
    #[serde(flatten)]
    pub cells: Cells,
    pub status: Status,
    pub reason: Option<String>,
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub cycles: Option<Cycles>,
    pub text_bytes: Option<u64>,
    pub confirmed: bool,
    /// The id of an earlier row that compiles to the same machine code.
    pub same_code_as: Option<String>,
    /// What its first trial took of the budget.
    pub seconds: f64,
    /// Whether fresh pairs have confirmed a gain beyond the noise.
    #[serde(skip)]
    surely_gains: bool,
}

impl Variant {
    fn of(row: &Row, standing: &Standing, baseline: Option<Cycles>, seconds: f64) -> Self {
        let speedup = standing.speedup.ok();
        let failure = standing.speedup.err();
        let cycles = speedup.zip(baseline).map(|(speedup, baseline)| baseline.float() / speedup.value());
        Self {
            id: row.id.clone(),
            cells: row.cells.clone(),
            status: failure.map_or(Status::Ok, |failure| failure.status),
            reason: failure.map(|failure| failure.reason.into()),
            speedup: speedup.map(|speedup| rounded(speedup.value())),
            interval: speedup.map(|speedup| speedup.interval().map(rounded)),
            cycles: cycles.map(|cycles| Cycles(cycles.round() as u64)),
            text_bytes: None,
            confirmed: standing.is_confirmed && speedup.is_some(),
            same_code_as: None,
            seconds: rounded(seconds),
            surely_gains: standing.is_confirmed && speedup.is_some_and(Speedup::gains_beyond_noise),
        }
    }

    /// A region without IR has no codelet for variants, so its row is what the slices or the whole runs have shown.
    pub(crate) fn of_whole_program(row: &Row, status: Status, reason: Option<String>, speedup: Option<f64>) -> Self {
        Self {
            id: row.id.clone(),
            cells: row.cells.clone(),
            status,
            reason,
            speedup: speedup.map(rounded),
            interval: None,
            cycles: None,
            text_bytes: None,
            confirmed: false,
            same_code_as: None,
            seconds: 0.0,
            surely_gains: false,
        }
    }

    pub fn has_default_code(&self) -> bool {
        self.same_code_as.as_deref() == Some(DEFAULT_ID)
    }

    /// Tells whether it looks faster, on the very pairs that would choose it.
    pub fn has_unconfirmed_gain(&self) -> bool {
        !self.confirmed && self.interval.is_some_and(|[lowest, _]| lowest > 1.0)
    }
}

#[derive(Default, Serialize)]
pub struct RegionFindings {
    pub name: String,
    /// An exported codelet's region has none.
    #[serde(skip)]
    pub(crate) id: Option<RegionId>,
    /// Messages call the region by this.
    #[serde(skip)]
    pub(crate) label: String,
    /// Its percentage of the run.
    pub coverage: Option<f64>,
    /// Why nothing could be tried.
    pub reason: Option<String>,
    pub best_id: String,
    /// Whether the best goes into the file of winners.
    pub selected: bool,
    /// Why the best does not, although it is faster on the region's codelet.
    pub set_aside: Option<String>,
    pub default_cycles: Option<Cycles>,
    /// The threads that every time of a parallel region is taken with.
    pub threads: Option<u32>,
    /// With `--threads`, what that number gains over the application's, before any flag.
    pub threads_speedup: Option<f64>,
    /// With other threads than the application's, its gains say nothing of the run that its share is of.
    #[serde(skip)]
    pub(crate) has_other_threads: bool,
    pub default_text_bytes: Option<u64>,
    /// In a search for size, the best is the smallest that takes at most this many percent longer.
    pub max_slowdown: Option<f64>,
    pub variants: Vec<Variant>,
    #[serde(skip)]
    pub(crate) application: Option<Application>,
    /// The source file that compiles it.
    #[serde(skip)]
    pub(crate) unit: String,
    /// These identify the sources that the variants were compiled from.
    #[serde(skip)]
    pub(crate) fingerprints: Vec<Fingerprint>,
}

impl RegionFindings {
    pub(crate) fn untried(name: String, label: String, unit: String, application: Option<Application>) -> Self {
        let coverage = application.as_ref().map(|part| rounded(part.coverage()));
        Self { name, label, coverage, best_id: DEFAULT_ID.into(), application, unit, ..Self::default() }
    }

    /// Lists those of `rows` that `history` has tried, and takes the fastest that surely gains for the best.
    pub(crate) fn list_variants(&mut self, rows: &[Row], history: &[Entry]) {
        let standings = standings(history);
        let mut first_seconds = BTreeMap::new();
        for entry in history {
            first_seconds.entry(&entry.job.cells).or_insert(entry.seconds);
        }
        self.default_cycles = median_baseline(history);

        let mut first_id_of_code = BTreeMap::new();
        for row in rows {
            let Some(standing) = standings.get(&row.cells) else { continue };
            let mut variant = Variant::of(row, standing, self.default_cycles, first_seconds[&row.cells]);
            if let Some(code) = standing.first.code {
                let is_default = matches!(standing.first.outcome, Outcome::Unchanged(_));
                let first_id = *first_id_of_code.entry(code).or_insert(if is_default { DEFAULT_ID } else { &row.id });
                variant.same_code_as = (first_id != row.id).then(|| first_id.to_owned());
            }
            self.variants.push(variant);
        }

        let gaining = self.variants.iter().filter(|variant| variant.surely_gains && variant.same_code_as.is_none());
        let speedup = |variant: &Variant| variant.speedup.unwrap_or(0.0);
        let best = gaining.max_by(|a, b| speedup(a).total_cmp(&speedup(b)));
        self.best_id = best.map_or(DEFAULT_ID, |best| &best.id).to_owned();
    }

    /// Tells whether it has a best variant, and gives that up because the regions inside it gain more with their own.
    pub fn yields_to_inner_regions(&self) -> bool {
        self.best_id != DEFAULT_ID && !self.selected && self.set_aside.is_none()
    }

    /// Returns every variant if there are at most `most`, and otherwise that many of the best distinct machine codes.
    /// A search for size has few variants, which are always shown in the order of their sizes.
    pub fn leading_variants(&self, most: usize) -> Vec<&Variant> {
        let mut variants: Vec<_> = self.variants.iter().collect();
        if variants.len() > most && self.max_slowdown.is_none() {
            variants.retain(|variant| variant.same_code_as.is_none());
            let speedup = |variant: &Variant| variant.speedup.unwrap_or(0.0);
            variants.sort_by(|a, b| b.confirmed.cmp(&a.confirmed).then(speedup(b).total_cmp(&speedup(a))));
            variants.truncate(most);
        }
        variants
    }

    /// Says how a hybrid would build the region with the row `id`.
    pub(crate) fn tuning(&self, id: &str) -> Option<(RegionId, Tuning)> {
        Some((self.id?, Tuning { cells: self.variant(id)?.cells.clone(), verified: self.fingerprints.clone() }))
    }

    pub(crate) fn variant_mut(&mut self, id: &str) -> Option<&mut Variant> {
        self.variants.iter_mut().find(|variant| variant.id == id)
    }

    pub(crate) fn variant(&self, id: &str) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.id == id)
    }

    pub(super) fn gain(&self, id: &str) -> Option<Gain<'_>> {
        Some(Gain { region: &self.name, unit: &self.unit, speedup: self.variant(id)?.speedup? })
    }

    pub(super) fn verdict(&self, tolerance: Option<f64>) -> Verdict {
        let best = self.variant(&self.best_id);
        let mut row = Winner::keeping_default_flags(self.name.clone(), self.default_cycles.map(Cycles::float));
        if self.selected
            && let Some(best) = best
        {
            row.id = best.id.clone();
            row.cells = best.cells.clone();
            row.cycles = best.cycles.map(Cycles::float);
            row.tolerance = tolerance;
            row.verified = self.fingerprints.clone();
        }
        Verdict {
            label: self.label.clone(),
            row,
            best_speedup: best.and_then(|best| best.speedup).filter(|_| self.set_aside.is_none()),
            is_for_size: self.max_slowdown.is_some(),
            tried: self.variants.iter().map(|variant| variant.cells.clone()).collect(),
            tolerance,
            fingerprints: self.fingerprints.clone(),
        }
    }
}

/// The machine drifts, so every row's time is worked out from this one time and from the row's paired ratio.
fn median_baseline(history: &[Entry]) -> Option<Cycles> {
    let mut times = Vec::new();
    for entry in history {
        if let Outcome::Timed(_, cycles) | Outcome::Unchanged(cycles) = entry.outcome {
            times.push(cycles);
        }
    }
    Some(Cycles::median(&times)).filter(|cycles| cycles.0 > 0)
}
