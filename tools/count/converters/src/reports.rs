//! Picks the reports out of a program's output.
//!
//! One file may hold the program's own lines, and the reports of several processes. Ranks that share a file are told
//! apart by the prefixes of their lines, and runs with the same prefix by their order. A report that is cut short is
//! refused, since its missing lines would be taken for counts of zero.

use anyhow::{Result, ensure};
use std::collections::HashMap;

pub const SUMMARY: &str = "BYFL_SUMMARY";

pub struct Line {
    /// The word before the colon, such as `BYFL_FUNC`.
    pub tag: String,
    /// What follows the colon.
    pub rest: String,
    /// The line as it stands, with its prefix.
    pub whole: String,
    pub number: usize,
}

/// What one process printed.
#[derive(Default)]
pub struct Report {
    /// The name of the file that it is in.
    pub source: String,
    /// The `-bf-` options that it was made with, if it says them.
    pub options: Option<String>,
    pub lines: Vec<Line>,
    has_totals: bool,
    summary: SummaryProgress,
}

/// A whole summary starts and ends with a rule.
#[derive(Clone, Copy, Default, PartialEq)]
enum SummaryProgress {
    #[default]
    BeforeFirstRule,
    AfterRule,
    AfterFigure,
}

impl Report {
    pub fn place_of(&self, line: &Line) -> String {
        format!("{}, line {}", self.source, line.number)
    }

    /// Says whether this line, which has the report's prefix, must belong to a later report.
    fn is_ended_by(&self, line: &TaggedLine) -> bool {
        self.has_totals && (line.is_totals() || !line.is_of_summary())
    }

    fn add(&mut self, line: &TaggedLine, whole: &str, number: usize) {
        self.has_totals |= line.is_totals();
        if line.rest.starts_with("-----") {
            self.summary = SummaryProgress::AfterRule;
            return;
        }
        if line.is_of_summary() && self.summary == SummaryProgress::AfterRule {
            self.summary = SummaryProgress::AfterFigure;
        }
        self.lines.push(Line { tag: line.tag.into(), rest: line.rest.into(), whole: whole.into(), number });
    }
}

struct TaggedLine<'a> {
    prefix: &'a str,
    tag: &'a str,
    rest: &'a str,
}

impl<'a> TaggedLine<'a> {
    /// Returns `None` for a line of the program's own.
    fn parse(line: &'a str) -> Option<Self> {
        line.match_indices("BYFL_").find_map(|(start, _)| {
            let (tag, rest) = line[start..].split_once(':')?;
            // Byfl may put a name in brackets after the tag.
            let bare_tag = tag.split_once('(').map_or(tag, |(bare, _)| bare);
            let is_tag = bare_tag.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
            is_tag.then(|| Self { prefix: line[..start].trim(), tag, rest: rest.trim() })
        })
    }

    fn is_of_summary(&self) -> bool {
        self.tag.starts_with(SUMMARY)
    }

    /// Says whether this is the summary's first figure, which every report has once.
    fn is_totals(&self) -> bool {
        self.tag == SUMMARY && self.rest.contains(" bytes (")
    }
}

/// A report's first line, which gives its options.
///
/// That line follows the program's last, which need not have ended. So its prefix may start with the program's own
/// text, and only the report's second line gives the true prefix.
struct Announcement<'a> {
    prefix: &'a str,
    options: &'a str,
}

/// Removes the latest announcement that fits the prefix of a new report, and returns its options.
fn take_options(announcements: &mut Vec<Announcement>, prefix: &str) -> Option<String> {
    let exact = announcements.iter().rposition(|announcement| announcement.prefix == prefix);
    let position =
        exact.or_else(|| announcements.iter().rposition(|announcement| announcement.prefix.ends_with(prefix)))?;
    Some(announcements.remove(position).options.to_owned())
}

/// Returns the reports in `bytes`, which are the contents of the file named `source`.
pub fn find(source: &str, bytes: &[u8]) -> Result<Vec<Report>> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut reports = Vec::<Report>::new();
    let mut open_by_prefix = HashMap::<&str, usize>::new();
    let mut announcements = Vec::new();
    for (whole, number) in text.trim_start_matches('\u{feff}').split(['\n', '\r']).zip(1..) {
        let Some(line) = TaggedLine::parse(whole) else { continue };
        if line.tag.starts_with("BYFL_BB") {
            continue;
        }
        ensure!(line.tag != "BYFL_STATISTICS", "{source} is bfmerge's output: give the program's own");
        if line.tag == "BYFL_INFO" {
            if let Some(options) = line.rest.strip_prefix("Byfl command line:") {
                open_by_prefix.remove(line.prefix);
                announcements.push(Announcement { prefix: line.prefix, options });
            }
            continue;
        }
        if open_by_prefix.get(line.prefix).is_none_or(|&open| reports[open].is_ended_by(&line)) {
            let options = take_options(&mut announcements, line.prefix);
            open_by_prefix.insert(line.prefix, reports.len());
            reports.push(Report { source: source.into(), options, ..Report::default() });
        }
        reports[open_by_prefix[line.prefix]].add(&line, whole, number);
    }
    reports.retain(|report| report.lines.iter().any(|line| line.tag != "BYFL_WARNING"));
    check_whole(&reports)?;
    Ok(reports)
}

/// Fails if a report lacks lines by accident, since what it lacks would count as zero. It is no accident if none of
/// them has a summary, since the user may have filtered all alike.
pub fn check_whole(reports: &[Report]) -> Result<()> {
    let any_has_totals = reports.iter().any(|report| report.has_totals);
    for report in reports {
        let (Some(first), Some(last)) = (report.lines.first(), report.lines.last()) else { continue };
        ensure!(
            report.has_totals || !any_has_totals,
            "{}: this report has no summary. It is cut short, or its prefix changes, or it is mixed with another: give \
             each process its own BF_PREFIX",
            report.place_of(first)
        );
        ensure!(
            report.summary != SummaryProgress::AfterFigure,
            "{}: this report's summary stops here. It is cut short, or mixed with another: give each process its own \
             BF_PREFIX",
            report.place_of(last)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(prefix: &str, options: &str) -> String {
        let lines =
            ["SUMMARY: ------", "SUMMARY: 8 bytes (8 loaded + 0 stored)", "SUMMARY: 2 flops", "SUMMARY: ------"];
        let first = format!("INFO: Byfl command line:{options}");
        [&*first].into_iter().chain(lines).map(|line| format!("{prefix}BYFL_{line}\n")).collect()
    }

    #[test]
    fn a_report_keeps_its_options_after_a_line_that_the_program_did_not_end() {
        let text = ["42", &report("", "a"), "43", &report("", "b"), "44", &report("rank 1 ", "c")].concat();
        let found = find("out", text.as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|one| one.options.as_deref())), ["a", "b", "c"].map(Some));
        assert!(found.iter().all(|one| one.lines.len() == 2));
    }

    #[test]
    fn a_report_that_is_cut_short_is_refused_in_whichever_file() {
        let whole = report("", "");
        let cut = find("cut", &whole.as_bytes()[..whole.find("2 flops").unwrap() + 3]);
        assert!(cut.is_err_and(|error| error.to_string().starts_with("cut, line 4")));
        let files = [("whole", &*whole), ("cut", "BYFL_CALLEE: 1 Yes f\n")];
        let all = Vec::from_iter(files.into_iter().flat_map(|(name, text)| find(name, text.as_bytes()).unwrap()));
        assert!(check_whole(&all).is_err_and(|error| error.to_string().starts_with("cut, line 1")));
    }
}
