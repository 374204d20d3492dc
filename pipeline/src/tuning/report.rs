//! What `flag` and `tune` found: the JSON, the table and CERE's files.

use super::winners::{self, Verdict, Winner};
use crate::catalogue::Catalogue;
use crate::files::{self, LineEnd};
use crate::project::Project;
use crate::table;
use anyhow::Result;
use cere_dumps_format::Cycles;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::replay::Application;
use cere_dumps_format::source::Fingerprint;
use cere_tune::history::{Entry, Outcome, Status, standings};
use cere_tune::predict::{Gain, Run};
use cere_tune::speedup::Speedup;
use serde::Serialize;
use std::collections::BTreeMap;

/// The id of the application's own flags.
pub const DEFAULT_ID: &str = "-1";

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
    pub same_code_as: Option<String>,
    pub seconds: f64,
    #[serde(skip)]
    wins: bool,
}

#[derive(Serialize)]
pub struct Tuned {
    pub name: String,
    pub coverage: Option<f64>,
    /// Why nothing could be tried.
    pub reason: Option<String>,
    pub best_id: String,
    /// Whether the best goes into `regions_flags.csv`.
    pub selected: bool,
    pub default_cycles: Option<Cycles>,
    /// For a parallel region: the threads that every time here is taken with.
    pub threads: Option<u32>,
    /// With `--threads`: what that number gains over the application's, before any flag.
    pub threads_speedup: Option<f64>,
    /// Its gains then say nothing of the run that its share is of.
    #[serde(skip)]
    pub has_other_threads: bool,
    pub default_text_bytes: Option<u64>,
    /// In percent, if the best is the smallest that is no slower than this.
    pub max_slowdown: Option<f64>,
    pub variants: Vec<Variant>,
    #[serde(skip)]
    pub application: Option<Application>,
    #[serde(skip)]
    pub unit: String,
    /// Of the sources that the variants were compiled from.
    #[serde(skip)]
    pub fingerprints: Vec<Fingerprint>,
}

#[derive(Serialize)]
pub struct Findings {
    predicted_speedup: Option<f64>,
    /// For each row of a flags file, were it every region's.
    #[serde(skip_serializing_if = "Option::is_none")]
    predicted_speedups: Option<BTreeMap<String, Option<f64>>>,
    tolerance: Option<f64>,
    regions: Vec<Tuned>,
}

pub fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

impl Tuned {
    pub fn untried(name: String, unit: String, application: Option<Application>) -> Self {
        let (coverage, best_id) = (application.as_ref().map(|part| rounded(part.coverage())), DEFAULT_ID.into());
        let (reason, selected, default_cycles, threads, threads_speedup, has_other_threads, variants) =
            Default::default();
        let (default_text_bytes, max_slowdown) = Default::default();
        Self {
            name,
            coverage,
            reason,
            best_id,
            selected,
            default_cycles,
            threads,
            threads_speedup,
            has_other_threads,
            default_text_bytes,
            max_slowdown,
            variants,
            application,
            unit,
            fingerprints: Vec::new(),
        }
    }

    /// `rows` are the ids and flags to list, of those that `history` has tried.
    pub fn fill(&mut self, rows: &[(String, Cells)], history: &[Entry]) {
        let baselines = history.iter().filter_map(|entry| match entry.outcome {
            Outcome::Timed(_, cycles) | Outcome::Unchanged(cycles) => Some(cycles),
            _ => None,
        });
        // The machine drifts, so one baseline time and the paired ratios give every row's.
        let default = Some(Cycles::median(&baselines.collect::<Vec<_>>())).filter(|cycles| cycles.0 > 0);
        let (standings, mut first_ids, mut seconds) = (standings(history), BTreeMap::new(), BTreeMap::new());
        history.iter().for_each(|entry| _ = seconds.entry(&entry.job.cells).or_insert(entry.seconds));
        let variant = |(id, cells): &(String, Cells)| {
            let standing = standings.get(cells)?;
            let (speedup, failure) = (standing.speedup.ok(), standing.speedup.err());
            let is_default = matches!(standing.first.outcome, Outcome::Unchanged(_));
            let first_id = standing.first.code.map(|code| {
                first_ids.entry(code).or_insert(if is_default { DEFAULT_ID } else { id }.to_owned()).clone()
            });
            Some(Variant {
                id: id.clone(),
                cells: cells.clone(),
                status: failure.map_or(Status::Ok, |failure| failure.0),
                reason: failure.map(|failure| failure.1.into()),
                speedup: speedup.map(|one| rounded(one.value())),
                interval: speedup.map(|one| one.interval().map(rounded)),
                cycles: speedup.zip(default).map(|(one, cycles)| Cycles((cycles.float() / one.value()).round() as u64)),
                text_bytes: None,
                confirmed: standing.is_confirmed && speedup.is_some(),
                same_code_as: first_id.filter(|first| first != id),
                seconds: rounded(seconds[cells]),
                wins: standing.is_confirmed && speedup.is_some_and(Speedup::gains_beyond_noise),
            })
        };
        self.variants = rows.iter().filter_map(variant).collect();
        let winners = self.variants.iter().filter(|one| one.wins && one.same_code_as.is_none());
        let best = winners.max_by(|a, b| a.speedup.unwrap_or(0.0).total_cmp(&b.speedup.unwrap_or(0.0)));
        (self.best_id, self.default_cycles) = (best.map_or(DEFAULT_ID.into(), |best| best.id.clone()), default);
    }

    fn variant(&self, id: &str) -> Option<&Variant> {
        self.variants.iter().find(|one| one.id == id)
    }

    fn gain(&self, id: &str) -> Option<Gain<'_>> {
        Some(Gain { region: &self.name, unit: &self.unit, speedup: self.variant(id)?.speedup? })
    }

    fn verdict(&self, tolerance: Option<f64>) -> Verdict {
        let best = self.variant(&self.best_id);
        let original_cycles = self.default_cycles.map(Cycles::float);
        let mut row = Winner::keeping_default_flags(self.name.clone(), original_cycles);
        if let Some(best) = best.filter(|_| self.selected) {
            row.id = best.id.clone();
            row.cells = best.cells.clone();
            row.cycles = best.cycles.map(Cycles::float);
            row.tolerance = tolerance;
            row.verified = self.fingerprints.clone();
        }
        Verdict {
            row,
            best_speedup: best.and_then(|best| best.speedup),
            is_for_size: self.max_slowdown.is_some(),
            tried: self.variants.iter().map(|variant| variant.cells.clone()).collect(),
            tolerance,
            fingerprints: self.fingerprints.clone(),
        }
    }

    fn render(&self, most_rows: usize) -> String {
        let mut listed: Vec<_> = self.variants.iter().collect();
        if listed.len() > most_rows && self.max_slowdown.is_none() {
            listed.retain(|one| one.same_code_as.is_none());
            let rank = |one: &Variant| one.speedup.map_or(0.0, |speedup| speedup + 1e6 * f64::from(one.confirmed));
            listed.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
            listed.truncate(most_rows);
        }
        let row = |one: &&Variant| {
            let note = match (&one.same_code_as, one.interval.is_some_and(|[low, _]| low > 1.0) && !one.confirmed) {
                (Some(first), _) if first == DEFAULT_ID => ", same code as default".into(),
                (Some(first), _) => format!(", same code as {first}"),
                (None, is_screened) => if is_screened { ", not confirmed" } else { "" }.to_owned(),
            };
            [
                if one.id == self.best_id { "*" } else { "" }.into(),
                one.id.clone(),
                one.speedup.map_or("-".into(), |speedup| format!("{speedup:.3}")),
                one.interval.map_or("-".into(), |[low, high]| format!("{low:.3} to {high:.3}")),
                one.text_bytes.map_or("-".into(), |bytes| bytes.to_string()),
                format!("{}{note}", one.status.name()),
                format!("{} | {}", one.cells.mid_end, one.cells.back_end).trim_matches([' ', '|']).into(),
            ]
        };
        let mut text = self.name.clone();
        text.extend(self.coverage.map(|coverage| format!(", {coverage:.1}% of the run")));
        text.extend(self.default_text_bytes.map(|bytes| format!(", {bytes} bytes")));
        text.extend(self.threads.map(|threads| format!(", on {}", crate::log::count(threads as usize, "thread"))));
        text.extend(
            self.threads_speedup.map(|speedup| format!(" ({speedup:.2} times as fast as on the application's)")),
        );
        text += &match &self.reason {
            Some(reason) => format!(": {reason}"),
            None => format!(", {}", crate::log::count(self.variants.len(), "variant")),
        };
        if !listed.is_empty() {
            let headings = ["", ">id", ">speed-up", "95% interval", ">bytes", "status", "flags"];
            text += &format!("\n{}", table::render(headings, listed.iter().map(row)));
        }
        text.extend(listed.iter().filter_map(|one| Some(format!("\n{}: {}", one.id, one.reason.as_ref()?))));
        if self.best_id != DEFAULT_ID && !self.selected {
            text += "\nLeft as it is: the regions inside it gain more with their own flags";
        }
        text
    }
}

impl Findings {
    /// `ids` are those of a flags file.
    pub fn new(mut regions: Vec<Tuned>, tolerance: Option<f64>, ids: Option<Vec<String>>) -> Self {
        let parts: Option<Vec<_>> = regions.iter().map(|region| region.application.as_ref()).collect();
        let run = parts.and_then(Run::of);
        let winners: Vec<_> = regions.iter().filter_map(|region| region.gain(&region.best_id)).collect();
        let is_for_speed = regions.iter().all(|region| region.max_slowdown.is_none());
        let kept = run.as_ref().filter(|_| is_for_speed).map_or(winners.clone(), |run| run.worthwhile(winners));
        let whole = run.as_ref().filter(|_| !regions.iter().any(|region| region.has_other_threads));
        let everywhere = |id: String| {
            let tried = regions.iter().filter(|region| region.reason.is_none());
            let gains: Option<Vec<_>> = tried.map(|region| region.gain(&id)).collect();
            (id, whole.zip(gains).map(|(run, gains)| rounded(run.speedup(&gains))))
        };
        let predicted_speedups = ids.map(|ids| ids.into_iter().map(everywhere).collect());
        let predicted_speedup = whole.map(|run| rounded(run.speedup(&kept)));
        let kept: Vec<_> = kept.iter().map(|gain| gain.region.to_owned()).collect();
        regions.iter_mut().for_each(|region| region.selected = kept.contains(&region.name));
        Self { predicted_speedup, predicted_speedups, tolerance, regions }
    }

    pub fn has_winner(&self) -> bool {
        self.regions.iter().any(|region| region.selected)
    }

    /// An exported codelet comes without a `catalogue`.
    pub fn write_files(&self, project: &Project, catalogue: Option<&Catalogue>) -> Result<()> {
        let cycles = |value: Option<Cycles>| value.map(|cycles| format!("{:?}", cycles.float())).unwrap_or_default();
        let row = |one: &Variant| {
            vec![one.id.clone(), one.cells.mid_end.clone(), one.cells.back_end.clone(), cycles(one.cycles)]
        };
        for region in &self.regions {
            let path = project.path(format!("flags/{}.csv", region.name.replace('/', "_")));
            files::write_csv(&path, LineEnd::CrLf, "id,mid_end,back_end,cycles", region.variants.iter().map(row))?;
        }
        let verdicts: Vec<_> = self.regions.iter().map(|region| region.verdict(self.tolerance)).collect();
        winners::update(&project.path(winners::FILE), catalogue, verdicts)
    }

    pub fn render(&self) -> String {
        let most_rows = if self.predicted_speedups.is_some() { usize::MAX } else { 5 };
        let mut parts: Vec<_> = self.regions.iter().map(|region| region.render(most_rows)).collect();
        let mut all = self.regions.iter().flat_map(|region| &region.variants);
        if self.tolerance.is_none() && all.any(|one| one.status == Status::WrongResult) {
            parts.push(
                "If a wrong result only rounds differently, --tolerance says by how much, and can accept it.".into(),
            );
        }
        parts.push(match self.predicted_speedup {
            _ if !self.has_winner() && self.regions.iter().any(|region| region.max_slowdown.is_some()) => {
                "Nothing that was tried is both smaller and surely within --max-slowdown.".into()
            }
            _ if !self.has_winner() => "Nothing beats the application's own flags beyond the noise.".into(),
            Some(speedup) => format!("* Predicted speed-up of the application: {speedup:.3}"),
            None if self.regions.iter().any(|region| region.has_other_threads) => {
                "* The best with those threads. The application has others: set OMP_NUM_THREADS, and it can be predicted.".into()
            }
            None => "* The best. The codelet does not know its share of the application.".into(),
        });
        parts.join("\n\n")
    }
}
