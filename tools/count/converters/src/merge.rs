//! `bfmerge`: statistics of every figure over several reports.

use crate::reports::{Line, Report, SUMMARY};
use anyhow::{Context, Result, ensure};
use cere_count::numbers::{self, Style};
pub use regex_lite::Regex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

/// Figures are held in ten-thousandths, so that sums stay exact past 2^53.
const ONE: i128 = 10_000;
/// Where a figure stands in a line's text.
const HOLE: &str = "\0";
const STATISTICS: [&str; 7] = ["sum", "min", "max", "median", "mad", "mean", "stdev"];
const TABLES: [&str; 4] = ["BYFL_FUNC", "BYFL_CALLEE", "BYFL_VECTOR", "BYFL_STRIDE"];

/// One line, in all the reports that have it.
struct Series {
    tag: String,
    words: Vec<String>,
    has_decimals: bool,
    /// A count, and no ratio or quantile: it can be summed, and where it is missing it is zero.
    is_count: bool,
    by_report: BTreeMap<usize, Vec<i128>>,
}

pub struct Merged {
    reports: usize,
    series: Vec<Series>,
    /// Each table's heading.
    headers: BTreeMap<String, String>,
}

fn figure(word: &str) -> Option<(i128, bool)> {
    let (whole, decimals) = numbers::read(word).filter(|number| number.1.len() <= 4)?;
    let value = i128::from(whole.parse::<u64>().ok()?) * ONE + format!("{decimals:0<4}").parse::<i128>().ok()?;
    Some((value, !decimals.is_empty()))
}

/// The line with holes in place of its figures, and those.
fn take_apart(line: &Line) -> (Series, Vec<i128>) {
    let (mut words, mut values, mut has_decimals) = (Vec::<String>::new(), Vec::new(), false);
    // A no-break space is a part of a number.
    for (position, word) in line.rest.split_ascii_whitespace().enumerate() {
        let may_be_figure = match &*line.tag {
            "BYFL_VECTOR" => position == 3,
            "BYFL_WARNING" => false,
            tag => tag.starts_with(SUMMARY) || position == values.len(),
        };
        let bare = word.trim_start_matches('(').trim_end_matches(')');
        words.push(match figure(bare).filter(|_| may_be_figure) {
            Some((value, decimals)) => {
                values.push(value);
                has_decimals |= decimals;
                word.replace(bare, HOLE)
            }
            None if word == "call" && may_be_figure => "calls".into(),
            None => word.replace(HOLE, "?"),
        });
    }
    let is_quantile = line.tag.starts_with(SUMMARY) && (line.rest.contains(" cover ") || line.rest.contains("median"));
    let is_count = !has_decimals && !is_quantile;
    (Series { tag: line.tag.clone(), words, has_decimals, is_count, by_report: BTreeMap::new() }, values)
}

/// Uses only the lines that match `filter`.
pub fn merge(reports: &[Report], filter: Option<&Regex>) -> Result<Merged> {
    let (mut series, mut positions, mut headers) = (Vec::new(), HashMap::new(), BTreeMap::<String, String>::new());
    let mut used = BTreeSet::new();
    for (number, report) in reports.iter().enumerate() {
        for line in report.lines.iter().filter(|line| filter.is_none_or(|filter| filter.is_match(&line.whole))) {
            used.insert(number);
            if let Some(table) = line.tag.strip_suffix("_HEADER") {
                let heading = line.whole.split_once("_HEADER:").map_or("", |parts| parts.1).trim_end();
                let known = headers.entry(table.into()).or_insert_with(|| heading.into());
                let mut pairs = known.split_whitespace().zip(heading.split_whitespace());
                ensure!(
                    pairs.all(|(one, other)| one == other),
                    "{}: the columns differ from an earlier report's. Merge reports that were made with the same options, or \
                     leave the table out with --parse SUMMARY",
                    report.place_of(line)
                );
                // Deeper call paths add columns.
                if heading.len() > known.len() {
                    *known = heading.into();
                }
                continue;
            }
            let (fresh, values) = take_apart(line);
            let is_wordy = line.tag == "BYFL_WARNING" || line.rest.starts_with("infinite");
            ensure!(
                is_wordy || !values.is_empty(),
                "{}: cannot read a figure in {:?}",
                report.place_of(line),
                line.rest
            );
            let position = *positions.entry((fresh.tag.clone(), fresh.words.clone())).or_insert_with(|| {
                series.push(fresh);
                series.len() - 1
            });
            // Private functions of one name have a row each.
            let sums = series[position].by_report.entry(number).or_insert_with(|| vec![0; values.len()]);
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
    }
    series.first().context(if filter.is_some() { "no line matches --parse" } else { "found no BYFL_ lines" })?;
    for one in series.iter_mut().filter(|one| one.is_count) {
        let measured: BTreeSet<_> = one.by_report.keys().map(|&number| &reports[number].options).collect();
        let zeros = vec![0; one.by_report.values().next().map_or(0, Vec::len)];
        for &number in used.iter().filter(|&&number| measured.contains(&reports[number].options)) {
            one.by_report.entry(number).or_insert_with(|| zeros.clone());
        }
    }
    series.sort_by_key(|one| TABLES.iter().position(|table| *table == one.tag).unwrap_or(TABLES.len()));
    Ok(Merged { reports: used.len(), series, headers })
}

fn median(mut values: Vec<i128>) -> i128 {
    values.sort_unstable();
    (values[(values.len() - 1) / 2] + values[values.len() / 2] + 1) / 2
}

/// In the order of [`STATISTICS`]. The deviation is the population's.
fn statistics(values: Vec<i128>) -> [i128; 7] {
    let (count, sum, middle) = (values.len() as i128, values.iter().sum::<i128>(), median(values.clone()));
    let squares: f64 = values.iter().map(|value| ((value * count - sum) as f64 / count as f64).powi(2)).sum();
    [
        sum,
        values.iter().copied().fold(i128::MAX, i128::min),
        values.iter().copied().fold(0, i128::max),
        middle,
        median(values.iter().map(|value| (value - middle).abs()).collect()),
        (sum + count / 2) / count,
        (squares / count as f64).sqrt().round() as i128,
    ]
}

impl Series {
    fn statistics(&self) -> Vec<[i128; 7]> {
        let holes = self.by_report.values().next().map_or(0, Vec::len);
        (0..holes).map(|hole| statistics(self.by_report.values().map(|values| values[hole]).collect())).collect()
    }

    fn render(&self, mut values: impl Iterator<Item = i128>, style: &Style) -> String {
        let (is_table, plain) = (TABLES.contains(&&*self.tag), Style::plain());
        let word = |(position, word): (usize, &String)| {
            let Some(value) = word.contains(HOLE).then(|| values.next()).flatten() else {
                return if self.tag == "BYFL_VECTOR" && position < 2 { format!("{word:>20}") } else { word.clone() };
            };
            let decimals =
                if self.has_decimals || value % ONE != 0 { format!(".{:04}", value % ONE) } else { String::new() };
            let word =
                word.replace(HOLE, &if is_table { &plain } else { style }.write(format!("{}{decimals}", value / ONE)));
            let width = if is_table { 20 } else { 25 * usize::from(position == 0) };
            format!("{word:>width$}")
        };
        let padding = if is_table && self.tag != "BYFL_CALLEE" { "_HEADER".len() } else { 0 };
        format!(
            "{}:{:padding$} {}",
            self.tag,
            "",
            self.words.iter().enumerate().map(word).collect::<Vec<_>>().join(" ")
        )
    }
}

impl Merged {
    /// Every line, once for each statistic.
    pub fn text(&self, style: &Style) -> String {
        let (mut text, all): (_, Vec<_>) = (String::new(), self.series.iter().map(Series::statistics).collect());
        for (column, name) in STATISTICS.iter().enumerate() {
            let (label, mut headers) = (format!("[{}]", name.to_uppercase()), self.headers.clone());
            let _ = writeln!(text, "{label:8} BYFL_STATISTICS: {:-<70}", "");
            for (series, figures) in self.series.iter().zip(&all).filter(|(one, _)| one.is_count || *name != "sum") {
                if let Some(heading) = headers.remove(&series.tag) {
                    let _ = writeln!(text, "{label:8} {}_HEADER:{heading}", series.tag);
                }
                let _ =
                    writeln!(text, "{label:8} {}", series.render(figures.iter().map(|figure| figure[column]), style));
            }
        }
        text.trim_end().into()
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Number {
    Whole(i128),
    Real(f64),
}

#[derive(Serialize)]
struct JsonLine<'a> {
    tag: &'a str,
    text: String,
    reports: usize,
    figures: Vec<BTreeMap<&'static str, Option<Number>>>,
}

impl Serialize for Merged {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Document<'a> {
            reports: usize,
            lines: Vec<JsonLine<'a>>,
        }
        let number =
            |value| if value % ONE == 0 { Number::Whole(value / ONE) } else { Number::Real(value as f64 / ONE as f64) };
        let lines = self.series.iter().map(|one| {
            let named = |(name, value)| (name, (one.is_count || name != "sum").then(|| number(value)));
            let figures = one.statistics().into_iter().map(|all| STATISTICS.into_iter().zip(all).map(named).collect());
            let text = one.words.join(" ").replace(HOLE, "#");
            JsonLine { tag: &one.tag, text, reports: one.by_report.len(), figures: figures.collect() }
        });
        Document { reports: self.reports, lines: lines.collect() }.serialize(serializer)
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
        wanted.iter().for_each(|line| assert!(lines.iter().any(|one| one == line), "{line} in {lines:#?}"));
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
