//! Picks the reports out of a program's output.

use anyhow::{Result, ensure};
use std::collections::HashMap;

pub const SUMMARY: &str = "BYFL_SUMMARY";

pub struct Line {
    /// Such as `BYFL_FUNC`.
    pub tag: String,
    pub rest: String,
    pub whole: String,
    pub number: usize,
}

/// What one process printed.
#[derive(Default)]
pub struct Report {
    pub source: String,
    pub options: Option<String>,
    pub lines: Vec<Line>,
    has_totals: bool,
}

/// The prefix, the tag and the rest.
fn split(line: &str) -> Option<(&str, &str, &str)> {
    line.match_indices("BYFL_").find_map(|(start, _)| {
        let (tag, rest) = line[start..].split_once(':')?;
        let name = tag.split_once('(').map_or(tag, |tagged| tagged.0);
        name.bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
            .then(|| (line[..start].trim(), tag, rest.trim()))
    })
}

/// Ranks that share a file are told apart by their prefixes, and runs with one prefix by their order.
pub fn find(source: &str, bytes: &[u8]) -> Result<Vec<Report>> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let (mut reports, mut open) = (Vec::<Report>::new(), HashMap::new());
    for (whole, number) in text.trim_start_matches('\u{feff}').split(['\n', '\r']).zip(1..) {
        let Some((prefix, tag, rest)) = split(whole).filter(|line| !line.1.starts_with("BYFL_BB")) else { continue };
        ensure!(tag != "BYFL_STATISTICS", "{source} is bfmerge's output: give the program's own");
        let options = rest.strip_prefix("Byfl command line:").filter(|_| tag == "BYFL_INFO");
        let is_totals = tag == SUMMARY && rest.contains(" bytes (");
        let has_ended = |&known: &usize| {
            options.is_some() || (reports[known].has_totals && (is_totals || !tag.starts_with(SUMMARY)))
        };
        if open.get(prefix).is_none_or(has_ended) {
            open.insert(prefix, reports.len());
            reports.push(Report { source: source.into(), options: options.map(str::to_owned), ..Report::default() });
        }
        let report = &mut reports[open[prefix]];
        report.has_totals |= is_totals;
        if tag != "BYFL_INFO" && !rest.starts_with("-----") {
            report.lines.push(Line { tag: tag.into(), rest: rest.into(), whole: whole.into(), number });
        }
    }
    reports.retain(|report| report.lines.iter().any(|line| line.tag != "BYFL_WARNING"));
    if reports.iter().any(|report| report.has_totals)
        && let Some(partial) = reports.iter().find(|report| !report.has_totals)
    {
        anyhow::bail!(
            "{source}, line {}: this report has no summary. It is cut short, or its prefix changes, or it is mixed with \
             another: give each process its own BF_PREFIX",
            partial.lines[0].number
        );
    }
    Ok(reports)
}

impl Report {
    pub fn place_of(&self, line: &Line) -> String {
        format!("{}, line {}", self.source, line.number)
    }
}
