//! Takes statistics of every figure over several reports, for `bfmerge`.
//!
//! We do not parse each kind of line. A line is taken apart into its figures and a *template*, which is its words with a
//! hole where each figure stood. Lines with the same template are the same line of different reports, and make a
//! [`Series`]. To print a statistic, we put its values back into the holes.

use crate::reports::{Line, Report, SUMMARY};
use anyhow::{Result, bail, ensure};
use cere_count::numbers::{self, Style};
pub use regex_lite::Regex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

/// A figure in ten-thousandths. Floating point would lose the last digits of sums past 2^53.
type Fixed = i128;
const ONE: Fixed = 10_000;
/// This stands where a figure was in a word of a template.
const HOLE: &str = "\0";
const STATISTICS: [&str; 7] = ["sum", "min", "max", "median", "mad", "mean", "stdev"];
/// The tags of the tables, in the order in which they are printed, before the summary.
const TABLES: [&str; 6] = ["BYFL_FUNC", "BYFL_CALLEE", "BYFL_VECTOR", "BYFL_STRIDE", "BYFL_DATA", "BYFL_DEPS"];

/// One line, in all the reports that have it.
struct Series {
    tag: String,
    template: Vec<String>,
    has_decimals: bool,
    /// The figures are counts, and not ratios or quantiles. So they can be summed, and where they are missing they are zero.
    is_count: bool,
    /// The line's figures, by the position of their report.
    by_report: BTreeMap<usize, Vec<Fixed>>,
}

/// The statistics of several reports. Serialized, this is the JSON of `bfmerge`.
pub struct Merged {
    reports: usize,
    series: Vec<Series>,
    /// Each table's heading, by the table's tag.
    headings: BTreeMap<String, String>,
}

/// Merges the reports. With a `filter`, only the lines that match it are used.
pub fn merge(reports: &[Report], filter: Option<&Regex>) -> Result<Merged> {
    let mut merger = Merger::default();
    let mut used_reports = BTreeSet::new();
    for (position, report) in reports.iter().enumerate() {
        for line in &report.lines {
            if filter.is_some_and(|filter| !filter.is_match(&line.whole)) {
                continue;
            }
            used_reports.insert(position);
            match line.tag.strip_suffix("_HEADER") {
                Some(table) => merger.add_heading(table, report, line)?,
                None => merger.add_figures(position, report, line)?,
            }
        }
    }
    let Merger { mut series, headings, .. } = merger;
    if series.is_empty() {
        bail!(if filter.is_some() { "no line matches --parse" } else { "found no BYFL_ lines" });
    }
    for one in series.iter_mut().filter(|one| one.is_count) {
        one.fill_in_zeros(reports, &used_reports);
    }
    series.sort_by_key(|one| TABLES.iter().position(|table| *table == one.tag).unwrap_or(TABLES.len()));
    Ok(Merged { reports: used_reports.len(), series, headings })
}

#[derive(Default)]
struct Merger {
    series: Vec<Series>,
    /// The position of each series, by its tag and its template.
    positions: HashMap<(String, Vec<String>), usize>,
    headings: BTreeMap<String, String>,
}

impl Merger {
    fn add_heading(&mut self, table: &str, report: &Report, line: &Line) -> Result<()> {
        let heading = line.whole.split_once("_HEADER:").map_or("", |(_, heading)| heading).trim_end();
        let known = self.headings.entry(table.into()).or_insert_with(|| heading.into());
        let columns_agree = known.split_whitespace().zip(heading.split_whitespace()).all(|(one, other)| one == other);
        ensure!(
            columns_agree,
            "{}: the columns differ from an earlier report's. Merge reports that were made with the same options, or \
             leave the table out with --parse SUMMARY",
            report.place_of(line)
        );
        // Deeper call paths add columns.
        if heading.len() > known.len() {
            *known = heading.into();
        }
        Ok(())
    }

    fn add_figures(&mut self, report_position: usize, report: &Report, line: &Line) -> Result<()> {
        let (new_series, figures) = take_apart(line);
        let needs_no_figure = line.tag == "BYFL_WARNING" || line.rest.starts_with("infinite");
        ensure!(
            needs_no_figure || !figures.is_empty(),
            "{}: cannot read a figure in {:?}",
            report.place_of(line),
            line.rest
        );
        let key = (new_series.tag.clone(), new_series.template.clone());
        let position = *self.positions.entry(key).or_insert_with(|| {
            self.series.push(new_series);
            self.series.len() - 1
        });
        // A report can have a line twice, since private functions of one name have a row each.
        let sums = self.series[position].by_report.entry(report_position).or_insert_with(|| vec![0; figures.len()]);
        for (sum, figure) in sums.iter_mut().zip(figures) {
            *sum += figure;
        }
        Ok(())
    }
}

/// Returns an empty series with the line's template, and the line's figures.
fn take_apart(line: &Line) -> (Series, Vec<Fixed>) {
    let mut template = Vec::new();
    let mut figures = Vec::new();
    let mut has_decimals = false;
    // We split at ASCII spaces only, since a no-break space is a part of a number.
    for (position, word) in line.rest.split_ascii_whitespace().enumerate() {
        let may_be_figure = match line.tag.as_str() {
            // The numbers before this one give the vector's shape.
            "BYFL_VECTOR" => position == 3,
            "BYFL_WARNING" => false,
            // What follows an equals sign is a setting, such as the size of a cache's lines.
            tag if tag.starts_with(SUMMARY) => template.last().is_none_or(|last| last != "="),
            // In the other tables, the figures come before all other words.
            _ => position == figures.len(),
        };
        let bare = word.trim_start_matches('(').trim_end_matches(')');
        if may_be_figure && let Some(figure) = Figure::parse(bare) {
            figures.push(figure.value);
            has_decimals |= figure.has_decimals;
            template.push(word.replace(bare, HOLE));
        } else if may_be_figure && word == "call" {
            // "1 call" and "2 calls" must have the same template.
            template.push("calls".into());
        } else {
            template.push(word.replace(HOLE, "?"));
        }
    }
    let is_quantile = line.tag.starts_with(SUMMARY) && (line.rest.contains(" cover ") || line.rest.contains("median"));
    let is_count = !has_decimals && !is_quantile;
    (Series { tag: line.tag.clone(), template, has_decimals, is_count, by_report: BTreeMap::new() }, figures)
}

struct Figure {
    value: Fixed,
    has_decimals: bool,
}

impl Figure {
    fn parse(word: &str) -> Option<Self> {
        let (whole, decimals) = numbers::read(word)?;
        if decimals.len() > 4 {
            return None;
        }
        let whole = Fixed::from(whole.parse::<u64>().ok()?);
        let ten_thousandths: Fixed = format!("{decimals:0<4}").parse().ok()?;
        Some(Self { value: whole * ONE + ten_thousandths, has_decimals: !decimals.is_empty() })
    }
}

/// A midpoint between two ten-thousandths is rounded up.
fn median(values: impl IntoIterator<Item = Fixed>) -> Fixed {
    let (low, high) = cere_statistics::middle_pair(values).expect("a series is in at least one report");
    (low + high + 1) / 2
}

/// Returns the statistics in the order of [`STATISTICS`]. The standard deviation is the population's.
fn statistics(values: Vec<Fixed>) -> [Fixed; 7] {
    let count = values.len() as Fixed;
    let sum: Fixed = values.iter().sum();
    let min = values.iter().copied().fold(Fixed::MAX, Fixed::min);
    let max = values.iter().copied().fold(0, Fixed::max);
    let middle = median(values.iter().copied());
    let median_absolute_deviation = median(values.iter().map(|value| (value - middle).abs()));
    let mean = (sum + count / 2) / count;
    // The difference from the mean is taken in whole numbers, before floating point can lose it.
    let squares: f64 = values.iter().map(|value| ((value * count - sum) as f64 / count as f64).powi(2)).sum();
    let standard_deviation = (squares / count as f64).sqrt().round() as Fixed;
    [sum, min, max, middle, median_absolute_deviation, mean, standard_deviation]
}

impl Series {
    fn holes(&self) -> usize {
        self.by_report.values().next().map_or(0, Vec::len)
    }

    /// Gives zeros to the reports that lack the line, if they have the same options as one that has it.
    fn fill_in_zeros(&mut self, reports: &[Report], used_reports: &BTreeSet<usize>) {
        let options_with_line: BTreeSet<_> =
            self.by_report.keys().map(|&position| &reports[position].options).collect();
        let holes = self.holes();
        for &position in used_reports {
            if options_with_line.contains(&reports[position].options) {
                self.by_report.entry(position).or_insert_with(|| vec![0; holes]);
            }
        }
    }

    fn has_statistic(&self, name: &str) -> bool {
        self.is_count || name != "sum"
    }

    /// Returns the statistics of each of the line's figures.
    fn statistics(&self) -> Vec<[Fixed; 7]> {
        let values_of = |hole: usize| self.by_report.values().map(|figures| figures[hole]).collect();
        (0..self.holes()).map(|hole| statistics(values_of(hole))).collect()
    }

    /// Returns the line with these values in its holes, aligned as in a report.
    fn render(&self, mut values: impl Iterator<Item = Fixed>, summary_style: &Style) -> String {
        let is_table = TABLES.contains(&self.tag.as_str());
        let style = if is_table { &Style::plain() } else { summary_style };
        let mut words = Vec::new();
        for (position, word) in self.template.iter().enumerate() {
            if word.contains(HOLE)
                && let Some(value) = values.next()
            {
                let word = word.replace(HOLE, &style.write(self.digits(value)));
                let width = match position {
                    _ if is_table => 20,
                    0 => 25,
                    _ => 0,
                };
                words.push(format!("{word:>width$}"));
            } else if self.tag == "BYFL_VECTOR" && position < 2 {
                words.push(format!("{word:>20}"));
            } else {
                words.push(word.clone());
            }
        }
        let padding = if is_table && self.tag != "BYFL_CALLEE" { "_HEADER".len() } else { 0 };
        format!("{}:{:padding$} {}", self.tag, "", words.join(" "))
    }

    fn digits(&self, value: Fixed) -> String {
        if self.has_decimals || value % ONE != 0 {
            format!("{}.{:04}", value / ONE, value % ONE)
        } else {
            (value / ONE).to_string()
        }
    }
}

impl Merged {
    /// Returns every line, once for each statistic.
    pub fn text(&self, style: &Style) -> String {
        let all_statistics: Vec<_> = self.series.iter().map(Series::statistics).collect();
        let mut text = String::new();
        for (index, name) in STATISTICS.into_iter().enumerate() {
            let label = format!("[{}]", name.to_uppercase());
            let mut unprinted_headings = self.headings.clone();
            let _ = writeln!(text, "{label:8} BYFL_STATISTICS: {:-<70}", "");
            for (series, figures) in self.series.iter().zip(&all_statistics) {
                if !series.has_statistic(name) {
                    continue;
                }
                if let Some(heading) = unprinted_headings.remove(&series.tag) {
                    let _ = writeln!(text, "{label:8} {}_HEADER:{heading}", series.tag);
                }
                let line = series.render(figures.iter().map(|figure| figure[index]), style);
                let _ = writeln!(text, "{label:8} {line}");
            }
        }
        text.trim_end().into()
    }
}

#[derive(Serialize)]
struct JsonDocument<'a> {
    reports: usize,
    lines: Vec<JsonLine<'a>>,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    tag: &'a str,
    /// The template, with `#` for each figure.
    text: String,
    reports: usize,
    figures: Vec<BTreeMap<&'static str, Option<JsonNumber>>>,
}

impl<'a> JsonLine<'a> {
    fn of(series: &'a Series) -> Self {
        let mut figures = Vec::new();
        for values in series.statistics() {
            let mut by_name = BTreeMap::new();
            for (name, value) in STATISTICS.into_iter().zip(values) {
                by_name.insert(name, series.has_statistic(name).then(|| JsonNumber::of(value)));
            }
            figures.push(by_name);
        }
        let text = series.template.join(" ").replace(HOLE, "#");
        Self { tag: &series.tag, text, reports: series.by_report.len(), figures }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum JsonNumber {
    Whole(i128),
    Real(f64),
}

impl JsonNumber {
    fn of(value: Fixed) -> Self {
        if value % ONE == 0 { Self::Whole(value / ONE) } else { Self::Real(value as f64 / ONE as f64) }
    }
}

impl Serialize for Merged {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let lines = self.series.iter().map(JsonLine::of).collect();
        JsonDocument { reports: self.reports, lines }.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(text: &str) -> Vec<String> {
        let text = merge(&crate::reports::find("test", text.as_bytes()).unwrap(), None).unwrap().text(&Style::plain());
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[track_caller]
    fn assert_has(lines: &[String], wanted: &[&str]) {
        for line in wanted {
            assert!(lines.iter().any(|one| one == line), "{line} in {lines:#?}");
        }
    }

    #[test]
    fn the_seven_statistics_are_those_worked_out_on_paper() {
        assert_eq!(
            statistics([2, 4, 4, 4, 5, 5, 7, 9].map(|value| value * ONE).into()),
            [40., 2., 9., 4.5, 0.5, 5., 2.].map(|value| (value * 1e4) as i128)
        );
    }

    #[test]
    fn sums_are_exact_past_two_to_the_53_in_any_locale_and_ratios_have_none() {
        let lines = merged(
            "a BYFL_SUMMARY: 9,007,199,254,740,993 bytes (9,007,199,254,740,992 loaded + 1 stored)\r\n\
             b BYFL_SUMMARY: 1.002 bytes (1.000 loaded + 2 stored)\n\
             a BYFL_SUMMARY: 0.5000 bytes per flop\n\
             b BYFL_SUMMARY: 1,5000 bytes per flop\n",
        );
        assert_has(&lines, &["[SUM] BYFL_SUMMARY: 9007199254741995 bytes (9007199254741992 loaded + 3 stored)"]);
        assert_has(&lines, &["[MEAN] BYFL_SUMMARY: 1.0000 bytes per flop"]);
        assert!(!lines.iter().any(|line| line.starts_with("[SUM]") && line.ends_with("per flop")));
    }

    #[test]
    fn a_missing_count_is_zero_only_where_it_was_measured() {
        let report = |options: &str, more: &str| {
            format!("BYFL_INFO: Byfl command line: {options}\n{more}BYFL_SUMMARY: 0 bytes (0 loaded + 0 stored)\n")
        };
        let vectors = "BYFL_VECTOR: 4 64 FP 9 f2\nBYFL_VECTOR: 4 64 FP 1 f2\n";
        let lines = merged(&[report("-bf-vectors", vectors), report("-bf-vectors", ""), report("", "")].concat());
        assert_has(&lines, &["[MEAN] BYFL_VECTOR: 4 64 FP 5 f2", "[MIN] BYFL_VECTOR: 4 64 FP 0 f2"]);
    }
}
