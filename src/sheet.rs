//! Reads a table as people type it and as spreadsheets save it.

use crate::files;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

const MAX_ROWS: usize = 10_000;

fn heading(cell: &str) -> String {
    cell.trim().to_lowercase().replace([' ', '-'], "_")
}

/// Each row's line, and its cells under `columns`, of which the first `required` must be there. Lines before the header,
/// empty rows and other columns are passed over.
pub fn read<const N: usize>(path: &Path, columns: [&str; N], required: usize) -> Result<Vec<(u64, [String; N])>> {
    let (text, name) = (files::read_text(path)?.replace("\r\n", "\n").replace('\r', "\n"), path.display());
    let reader = |separator| {
        csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .from_reader(text.as_bytes())
            .into_records()
    };
    let positions =
        |row: &csv::StringRecord| columns.map(|column| row.iter().position(|cell| heading(cell) == heading(column)));
    let is_header = |row: &csv::StringRecord| positions(row)[..required].iter().all(Option::is_some);

    let mut rows = reader(b',');
    let Some(header) = rows.by_ref().flatten().find(is_header) else {
        for (separator, noun) in [(b';', "semicolons"), (b'\t', "tabs"), (b'|', "bars"), (b' ', "spaces")] {
            let is_separator = reader(separator).flatten().any(|row| is_header(&row));
            ensure!(!is_separator, "{name} has {noun} as its separator: save it with commas between the columns");
        }
        bail!("{name} has no header: its first row must be `{}`", columns[..required].join(","));
    };
    let (positions, mut table) = (positions(&header), Vec::new());
    for row in rows {
        let row = row.with_context(|| format!("cannot read {name}"))?;
        let line = row.position().map_or(0, csv::Position::line);
        if row.iter().all(|cell| cell.trim().is_empty()) || row[0].trim_start().starts_with('#') || is_header(&row) {
            continue;
        }
        let is_under_no_heading = |(index, cell): (usize, &str)| {
            !cell.trim().is_empty() && header.get(index).is_none_or(|own| own.trim().is_empty())
        };
        ensure!(
            !row.iter().enumerate().any(is_under_no_heading),
            "{name}, line {line}: more cells than headings. Put a cell that holds a comma in double quotes, with no space before them"
        );
        ensure!(
            !row.iter().any(|cell| cell.starts_with("#NAME") || cell.starts_with("Err:")),
            "{name}, line {line}: the spreadsheet took a flag for a formula. Format the column as text, and type it again"
        );
        ensure!(
            !row.iter().any(|cell| cell.trim().contains('\n')),
            "{name}, line {line}: a cell spans lines. Is a quote not closed?"
        );
        ensure!(table.len() < MAX_ROWS, "{name} has more than {MAX_ROWS} rows: split it");
        // A spreadsheet puts `=` before what starts with `-`, and an apostrophe keeps it from that.
        let cell = |position: Option<usize>| {
            let cell = position.and_then(|position| row.get(position)).unwrap_or_default().trim();
            cell.strip_prefix(['=', '\'']).filter(|rest| rest.starts_with('-')).unwrap_or(cell).replace('\u{a0}', " ")
        };
        table.push((line, positions.map(cell)));
    }
    ensure!(!table.is_empty(), "{name} has no row under its header");
    Ok(table)
}
