//! Writes reports as text: a full listing with the source, the blocks and the work, or a summary of many launches.

use crate::report::{Branch, File, Report, Status};
use cere_console::table::render;
use std::collections::BTreeSet;
use std::path::Path;

/// Up to this many lines without a count are shown between two that have one.
const MAX_GAP: u32 = 6;
/// A longer formula is shown only in the table of blocks.
const MAX_FORMULA: usize = 40;
/// The divergence of a line with more branches is shown only in the table of blocks.
const MAX_BRANCHES: usize = 3;
const SEE_BLOCKS: &str = "see below";

pub fn count(count: Option<u128>) -> String {
    count.map_or("?".into(), |count| count.to_string())
}

pub fn sizes([x, y, z]: [u64; 3]) -> String {
    format!("{x},{y},{z}")
}

pub fn arguments(report: &Report) -> String {
    report.arguments.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

fn status(report: &Report) -> &'static str {
    match report.status {
        Status::Exact => "exact",
        Status::DataDependent => "data-dependent",
        Status::Refused => "refused",
    }
}

/// Writes the share of warps that diverge at a branch. Only none and all are shown as 0.0% and 100.0%.
pub fn divergence(branch: &Branch) -> String {
    if branch.data_dependent {
        return "data".into();
    }
    if branch.warps.is_none() {
        return "?".into();
    }
    match branch.divergent_share {
        None => "-".into(),
        Some(share) if share > 0.0 && share < 0.001 => "<0.1%".into(),
        Some(share) if share > 0.999 && share < 1.0 => ">99.9%".into(),
        Some(share) => format!("{:.1}%", 100.0 * share),
    }
}

/// Writes one row for each distinct launch of a host program, and then their reasons and notes.
pub fn summary(reports: &[Report]) -> String {
    let mut rows = Vec::new();
    let mut remarks = BTreeSet::new();
    for report in reports {
        rows.push([
            report.name.clone(),
            report.launches.unwrap_or_default().to_string(),
            sizes(report.grid),
            sizes(report.block),
            arguments(report),
            count(report.flops),
            count(report.bytes_loaded),
            count(report.bytes_stored),
            status(report).into(),
        ]);
        for remark in report.reason.iter().chain(&report.notes) {
            remarks.insert(format!("\n{}: {remark}", report.name));
        }
    }
    let headings = ["Kernel", ">Launches", "Grid", "Block", "Arguments", ">Flops", ">Loaded", ">Stored", "Status"];
    let table = render(headings, rows);
    let remarks = String::from_iter(remarks);
    format!("{table}\n\nFigures are for one launch; --kernel NAME lists its lines. The kernels did not run.{remarks}")
}

pub fn listings(reports: &[Report]) -> String {
    reports.iter().map(listing).collect::<Vec<_>>().join("\n\n")
}

fn listing(report: &Report) -> String {
    if report.status == Status::Refused {
        return heading(report);
    }
    let mut parts = vec![heading(report)];
    for file in [&report.own_file].into_iter().chain(&report.other_files) {
        if !file.lines.is_empty() {
            parts.push(source_table(report, file));
        }
    }
    parts.push(block_table(report));
    if !report.has_only_formulas {
        parts.push(work_table(report));
    }
    parts.join("\n\n")
}

fn heading(report: &Report) -> String {
    let launch =
        format!("{} <<<({}), ({})>>> {}", report.name, sizes(report.grid), sizes(report.block), arguments(report));
    let mut lines = vec![format!("{}: {}", launch.trim_end(), status(report))];
    if let Some(launches @ 2..) = report.launches {
        lines.push(format!("Each of {launches} launches."));
    }
    if let Some(reason) = &report.reason {
        lines.extend(reason.split("; ").map(|clause| format!("  {clause}")));
    }
    for note in &report.notes {
        lines.push(format!("Note: {note}."));
    }
    for (name, greatest) in report.symbols.iter().flatten() {
        lines.push(format!("Formulas hold for 0 <= {name} <= {greatest}."));
    }
    // Names come from the input, which must not be able to steer the terminal.
    lines.iter().map(|line| line.replace(char::is_control, "?")).collect::<Vec<_>>().join("\n")
}

/// IR may come without its source, so a file that cannot be read counts as empty.
fn read_source_lines(path: &Path) -> Vec<String> {
    let bytes = if path.is_file() { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\t', "    ");
    text.split(['\n', '\r']).map(str::to_owned).collect()
}

fn source_table(report: &Report, file: &File) -> String {
    let source = read_source_lines(&file.path);
    let row = |line: u32| {
        let text = source.get(line as usize - 1).cloned().unwrap_or_default();
        [line_count(file, line), line_divergence(report, file, line), line.to_string(), text]
    };
    let mut rows = Vec::new();
    let mut previous = None;
    for &line in file.lines.keys() {
        match previous {
            Some(previous) if line - previous <= MAX_GAP + 1 => rows.extend((previous + 1..line).map(row)),
            // An empty row stands for a longer gap.
            Some(_) => rows.push(Default::default()),
            None => {}
        }
        rows.push(row(line));
        previous = Some(line);
    }
    render([">Count", ">Divergent", ">Line", file.file.as_deref().unwrap_or_default()], rows)
}

fn line_count(file: &File, line: u32) -> String {
    match (file.lines.get(&line), file.line_formulas.get(&line)) {
        (None, _) => String::new(),
        (Some(None), Some(formula)) if formula.len() > MAX_FORMULA => SEE_BLOCKS.into(),
        (Some(None), Some(formula)) => formula.clone(),
        (Some(&known), _) => count(known),
    }
}

fn line_divergence(report: &Report, file: &File, line: u32) -> String {
    let on_line = report.branches.iter().filter(|branch| branch.line == Some(line) && branch.file == file.file);
    let shown = on_line.filter(|branch| !report.has_only_formulas || branch.data_dependent);
    let shares: Vec<_> = shown.map(divergence).collect();
    if shares.len() > MAX_BRANCHES { SEE_BLOCKS.into() } else { shares.join(" ") }
}

fn block_table(report: &Report) -> String {
    let mut rows = Vec::new();
    for block in &report.blocks {
        let branch = if report.has_only_formulas { None } else { report.branch_of(block.id) };
        let has_only_formula = block.count.is_none() && block.formula.is_some();
        rows.push([
            block.id.to_string(),
            block.name.clone(),
            block.line.map(|line| line.to_string()).unwrap_or_default(),
            if has_only_formula { String::new() } else { count(block.count) },
            branch.map(|branch| count(branch.warps)).unwrap_or_default(),
            branch.map(divergence).unwrap_or_default(),
            block.formula.clone().unwrap_or_default(),
        ]);
    }
    let formula_heading = if report.symbols.is_some() { "Formula" } else { "" };
    render([">Block", "Name", ">Line", ">Count", ">Warps", ">Divergent", formula_heading], rows)
}

fn work_table(report: &Report) -> String {
    let mut rows = vec![["Flops".into(), count(report.flops)]];
    let mut add_unless_zero = |name: &str, total: Option<u128>| {
        if total != Some(0) {
            rows.push([name.into(), count(total)]);
        }
    };
    add_unless_zero("  in double precision", report.double_flops);
    add_unless_zero("Maths calls", report.math_calls);
    for (space, bytes) in &report.bytes_by_space {
        let space = format!("{space:?}").to_lowercase();
        add_unless_zero(&format!("Bytes loaded, {space}"), bytes.loaded);
        add_unless_zero(&format!("Bytes stored, {space}"), bytes.stored);
    }
    render(["Work", ">Total"], rows)
}
