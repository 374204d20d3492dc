//! Reports as text: the source with its counts, then the blocks and the work.

use super::report::{Branch, File, Report, Status};
use cere_pipeline::table::render;

/// Lines without a count are shown between two that have one, up to this many.
const MAX_GAP: u32 = 6;
/// A longer formula is only in the table of blocks.
const MAX_FORMULA: usize = 40;

pub fn count(count: Option<u128>) -> String {
    count.map_or("?".into(), |count| count.to_string())
}

fn count_or(known: Option<u128>, formula: Option<&String>) -> String {
    match formula.filter(|_| known.is_none()) {
        Some(formula) if formula.len() > MAX_FORMULA => "see below".into(),
        Some(formula) => formula.clone(),
        None => count(known),
    }
}

pub fn sizes(sizes: [u64; 3]) -> String {
    sizes.map(|size| size.to_string()).join(",")
}

pub fn arguments(report: &Report) -> String {
    report.arguments.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

pub fn status(report: &Report) -> &'static str {
    match report.status {
        Status::Exact => "exact",
        Status::DataDependent => "data-dependent",
        Status::Refused => "refused",
    }
}

pub fn divergence(branch: &Branch) -> String {
    match (branch.data_dependent, branch.warps, branch.divergent_share) {
        (true, ..) => "data".into(),
        (_, None, _) => "?".into(),
        (_, _, None) => "-".into(),
        (_, _, Some(share)) if share > 0.0 && share < 0.001 => "<0.1%".into(),
        (_, _, Some(share)) if share > 0.999 && share < 1.0 => ">99.9%".into(),
        (_, _, Some(share)) => format!("{:.1}%", 100.0 * share),
    }
}

pub fn listings(reports: &[Report]) -> String {
    reports.iter().map(listing).collect::<Vec<_>>().join("\n\n")
}

fn listing(report: &Report) -> String {
    let (grid, block) = (sizes(report.grid), sizes(report.block));
    let launch = format!("{} <<<({grid}), ({block})>>> {}", report.name, arguments(report));
    let mut head = vec![format!("{}: {}", launch.trim_end(), status(report))];
    head.extend(
        report.launches.filter(|&launches| launches > 1).map(|launches| format!("Each of {launches} launches.")),
    );
    head.extend(report.reason.iter().flat_map(|reason| reason.split("; ")).map(|reason| format!("  {reason}")));
    head.extend(report.notes.iter().map(|note| format!("Note: {note}.")));
    let ranges =
        report.symbols.iter().flatten().map(|(name, most)| format!("Formulas hold for 0 <= {name} <= {most}."));
    let head: Vec<_> = head.into_iter().chain(ranges).map(|line| line.replace(char::is_control, "?")).collect();
    let mut parts = vec![head.join("\n")];
    if report.status != Status::Refused {
        let files = [&report.own].into_iter().chain(&report.other_files);
        parts.extend(files.filter(|file| !file.lines.is_empty()).map(|file| source(report, file)));
        parts.push(blocks(report));
        parts.extend((!report.is_open).then(|| work(report)));
    }
    parts.join("\n\n")
}

fn source(report: &Report, file: &File) -> String {
    // The IR may come without its source.
    let bytes = if file.path.is_file() { std::fs::read(&file.path).unwrap_or_default() } else { Vec::new() };
    let text =
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\t', "    ");
    let text: Vec<_> = text.split(['\n', '\r']).collect();
    let (mut rows, mut previous) = (Vec::new(), None);
    for &counted in file.lines.keys() {
        let first = previous
            .replace(counted)
            .filter(|previous| counted - previous <= MAX_GAP + 1)
            .map_or(counted, |previous| previous + 1);
        rows.extend(
            (first == counted && !rows.is_empty() && !file.lines.contains_key(&(counted - 1))).then(Default::default),
        );
        for line in first..=counted {
            let here = report.branches.iter().filter(|branch| branch.line == Some(line) && branch.file == file.file);
            let shares: Vec<_> =
                here.filter(|branch| !report.is_open || branch.data_dependent).map(divergence).collect();
            let shares = if shares.len() > 3 { "see below".into() } else { shares.join(" ") };
            let known =
                file.lines.get(&line).map(|&known| count_or(known, file.line_formulas.get(&line))).unwrap_or_default();
            rows.push([
                known,
                shares,
                line.to_string(),
                text.get(line as usize - 1).copied().unwrap_or_default().into(),
            ]);
        }
    }
    render([">Count", ">Divergent", ">Line", file.file.as_deref().unwrap_or_default()], rows)
}

fn blocks(report: &Report) -> String {
    let rows = report.blocks.iter().map(|block| {
        let branch = report.branches.iter().find(|branch| branch.block == block.id && !report.is_open);
        [
            block.id.to_string(),
            block.name.clone(),
            block.line.map(|line| line.to_string()).unwrap_or_default(),
            if block.count.is_none() && block.formula.is_some() { String::new() } else { count(block.count) },
            branch.map(|branch| count(branch.warps)).unwrap_or_default(),
            branch.map(divergence).unwrap_or_default(),
            block.formula.clone().unwrap_or_default(),
        ]
    });
    let formula = if report.symbols.is_some() { "Formula" } else { "" };
    render([">Block", "Name", ">Line", ">Count", ">Warps", ">Divergent", formula], rows)
}

fn work(report: &Report) -> String {
    let mut rows = vec![["Flops".into(), count(report.flops)]];
    let mut add = |name: String, total| rows.extend((total != Some(0)).then(|| [name, count(total)]));
    add("  in double precision".into(), report.double_flops);
    add("Maths calls".into(), report.math_calls);
    for (space, bytes) in &report.bytes_by_space {
        let space = format!("{space:?}").to_lowercase();
        add(format!("Bytes loaded, {space}"), bytes.loaded);
        add(format!("Bytes stored, {space}"), bytes.stored);
    }
    render(["Work", ">Total"], rows)
}
