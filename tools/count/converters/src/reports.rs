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
    /// Whether a line of the summary follows the last rule. `None` before the first rule.
    is_in_section: Option<bool>,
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
    // A report's first line follows the program's last, which need not have ended. So its second gives its prefix.
    let mut announced = Vec::<(&str, &str)>::new();
    for (whole, number) in text.trim_start_matches('\u{feff}').split(['\n', '\r']).zip(1..) {
        let Some((prefix, tag, rest)) = split(whole).filter(|line| !line.1.starts_with("BYFL_BB")) else { continue };
        ensure!(tag != "BYFL_STATISTICS", "{source} is bfmerge's output: give the program's own");
        if tag == "BYFL_INFO" {
            if let Some(options) = rest.strip_prefix("Byfl command line:") {
                open.remove(prefix);
                announced.push((prefix, options));
            }
            continue;
        }
        let is_totals = tag == SUMMARY && rest.contains(" bytes (");
        let has_ended = |&known: &usize| reports[known].has_totals && (is_totals || !tag.starts_with(SUMMARY));
        if open.get(prefix).is_none_or(has_ended) {
            let own = announced.iter().rposition(|one| one.0 == prefix);
            let own = own.or_else(|| announced.iter().rposition(|one| one.0.ends_with(prefix)));
            let options = own.map(|position| announced.remove(position).1.to_owned());
            open.insert(prefix, reports.len());
            reports.push(Report { source: source.into(), options, ..Report::default() });
        }
        let report = &mut reports[open[prefix]];
        report.has_totals |= is_totals;
        if rest.starts_with("-----") {
            report.is_in_section = Some(false);
        } else {
            report.is_in_section = report.is_in_section.map(|was| was || tag.starts_with(SUMMARY));
            report.lines.push(Line { tag: tag.into(), rest: rest.into(), whole: whole.into(), number });
        }
    }
    reports.retain(|report| report.lines.iter().any(|line| line.tag != "BYFL_WARNING"));
    check_whole(&reports)?;
    Ok(reports)
}

/// What a report lacks counts as zero, so it must lack nothing by accident. All may have been filtered alike.
pub fn check_whole(reports: &[Report]) -> Result<()> {
    let any_totals = reports.iter().any(|report| report.has_totals);
    for report in reports {
        let (Some(first), Some(last)) = (report.lines.first(), report.lines.last()) else { continue };
        ensure!(
            report.has_totals || !any_totals,
            "{}: this report has no summary. It is cut short, or its prefix changes, or it is mixed with another: give \
             each process its own BF_PREFIX",
            report.place_of(first)
        );
        ensure!(
            report.is_in_section != Some(true),
            "{}: this report's summary stops here. It is cut short, or mixed with another: give each process its own \
             BF_PREFIX",
            report.place_of(last)
        );
    }
    Ok(())
}

impl Report {
    pub fn place_of(&self, line: &Line) -> String {
        format!("{}, line {}", self.source, line.number)
    }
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
