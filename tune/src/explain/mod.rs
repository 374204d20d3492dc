//! Says why a region takes its time: which lines the samples fell on, what the compiler says of them, and what holds back the
//! hottest loop of machine code. All of it is of the plain build, and nothing is built or run for it.

mod machine_loop;
pub(crate) mod remarks;

pub use machine_loop::HottestLoop;

use crate::compile::Compiler;
use crate::rounded;
use anyhow::{Result, ensure};
use cere_dumps_format::RegionId;
use cere_pipeline::Context;
use cere_pipeline::records::{HotSpots, Line, Slices, Spot};
use cere_pipeline::steps::findings::{self, Topic};
use cere_pipeline::system::files::{self, is_of_system};
use remarks::Remarks;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A line or a region with this share of the region's time is worth the user's attention.
const NOTABLE_SHARE: f64 = 0.03;
/// A region of up to this many lines is shown whole.
const SHORT_REGION: u32 = 40;
const MOST_CALLED_LINES: usize = 8;

/// The fields of these are those of the JSON.
#[derive(Serialize)]
pub struct Explanation {
    pub region: String,
    /// The processor time that its samples stand for.
    pub milliseconds: u64,
    /// The region's own lines, each with the time of all that it calls.
    pub lines: Vec<ExplainedLine>,
    /// The hottest lines of the functions that it calls, each with its own time.
    pub called_lines: Vec<ExplainedLine>,
    pub hottest_loop: Option<HottestLoop>,
    /// Why something is missing.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct ExplainedLine {
    pub file: String,
    pub line: u32,
    pub text: String,
    /// Its percentage of the region's samples.
    pub percent: f64,
    pub remarks: Vec<String>,
}

pub struct Explainer<'a> {
    context: &'a Context,
    spots: HotSpots,
    /// The files of the samples, without symbolic links.
    paths: Vec<PathBuf>,
    remarks: Remarks<'a>,
}

fn sum_by<K: Ord>(spots: &[&Spot], key: impl Fn(&Spot) -> Option<K>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    for spot in spots {
        if let Some(key) = key(spot) {
            *sums.entry(key).or_default() += spot.milliseconds;
        }
    }
    sums
}

impl<'a> Explainer<'a> {
    /// The compiler's remarks come from the units of the `slices`, which may be from before an edit.
    pub fn new(context: &'a Context, spots: HotSpots, slices: &'a Slices, compiler: &'a Compiler) -> Self {
        let paths = spots.files.iter().map(|file| Path::new(file).canonicalize().unwrap_or(file.into())).collect();
        let saved = context.can_reuse(&slices.origin, context.basis()).then(|| context.store().slices());
        Self { context, spots, paths, remarks: Remarks::new(slices, saved, compiler) }
    }

    /// Also keeps the result for the report.
    pub fn explain(&mut self, region: RegionId) -> Result<Explanation> {
        let catalogue = &self.context.catalogue;
        let site = &catalogue[region].site;
        // A sample of an OpenMP worker starts in the body of its parallel region.
        let is_inside = |&inner: &RegionId| {
            std::iter::successors(Some(inner), |&id| catalogue.get(id)?.site.parent).any(|id| id == region)
        };
        let spots: Vec<_> = self.spots.spots.iter().filter(|spot| spot.regions.iter().any(is_inside)).collect();
        let milliseconds: u64 = spots.iter().map(|spot| spot.milliseconds).sum();
        ensure!(
            milliseconds > 0,
            "no sample fell in {}: `cere regions` lists the hot ones",
            self.context.label(region)
        );
        ensure!(
            !site.place.file.is_empty(),
            "{} has no line table, so its source is unknown",
            self.context.label(region)
        );
        let share = |part: u64| part as f64 / milliseconds as f64;

        let own_file = Path::new(&site.place.file);
        let own_range = site.place.line..=site.end_line;
        let is_own = |&(file, line): &Line| self.paths[file] == own_file && own_range.contains(&line);
        let own = sum_by(&spots, |spot| Some(spot.lines.iter().copied().rfind(is_own)?.1));
        // The user can do nothing about the lines of the system's headers.
        let innermost = |spot: &Spot| spot.lines.iter().copied().rfind(|&(file, _)| !is_of_system(&self.paths[file]));
        let mut called = Vec::from_iter(sum_by(&spots, |spot| innermost(spot).filter(|line| !is_own(line))));
        called.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        called.retain(|&(_, time)| share(time) >= NOTABLE_SHARE);
        called.truncate(MOST_CALLED_LINES);

        let inner = sum_by(&spots, |spot| spot.regions.last().copied());
        let mut notable: BTreeSet<_> =
            inner.into_iter().filter(|&(_, time)| share(time) >= NOTABLE_SHARE).map(|(id, _)| id).collect();
        notable.insert(region);
        let mut notes = self.remarks.compile_units_of(notable.iter().map(|&id| &catalogue[id]));

        let mut texts = BTreeMap::new();
        let mut describe = |path: &Path, line: u32, time: u64| {
            let text: &String =
                texts.entry(path.to_owned()).or_insert_with(|| files::read_text(path).unwrap_or_default());
            ExplainedLine {
                file: path.strip_prefix(&self.context.project.folder).unwrap_or(path).display().to_string(),
                line,
                text: text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default().trim_end().into(),
                percent: rounded(100.0 * share(time)),
                remarks: self.remarks.on(path, line, share(time) >= NOTABLE_SHARE),
            }
        };
        let mut lines: Vec<_> =
            own_range.clone().map(|line| describe(own_file, line, own.get(&line).copied().unwrap_or(0))).collect();
        if site.end_line - site.place.line >= SHORT_REGION {
            let is_hot_loop = |line: u32| notable.iter().any(|&id| catalogue[id].site.place.line == line);
            lines.retain(|line| line.percent >= 1.0 || is_hot_loop(line.line));
        }
        // The compiler speaks of a loop at its first line, which may have few samples itself.
        let mut called: BTreeMap<_, _> =
            called.into_iter().map(|((file, line), time)| ((self.paths[file].as_path(), line), time)).collect();
        for place in notable.iter().map(|&id| &catalogue[id].site.place) {
            let is_called = !(Path::new(&place.file) == own_file && own_range.contains(&place.line));
            let holds_hot_line = called.keys().any(|&(path, _)| path == Path::new(&place.file));
            if is_called && holds_hot_line {
                called.entry((Path::new(&place.file), place.line)).or_default();
            }
        }
        let called_lines = called.into_iter().map(|((path, line), time)| describe(path, line, time)).collect();

        let hottest = sum_by(&spots, |spot| spot.machine_loop).into_iter().max_by_key(|&(_, time)| time);
        let hottest_loop = hottest.map(|(position, time)| {
            let in_loop = sum_by(&spots, |spot| innermost(spot).filter(|_| spot.machine_loop == Some(position)));
            let line = in_loop
                .into_iter()
                .max_by_key(|&(_, time)| time)
                .map(|((file, line), _)| describe(&self.paths[file], line, 0));
            let place = line.map_or(String::new(), |line| format!("{}:{}", line.file, line.line));
            HottestLoop::of(&self.spots.loops[position], place, rounded(100.0 * share(time)), &mut notes)
        });

        let name = self.context.name(region).into();
        let explanation = Explanation { region: name, milliseconds, lines, called_lines, hottest_loop, notes };
        findings::keep(self.context, Topic::Explanation, Some(region), &explanation)?;
        Ok(explanation)
    }
}
