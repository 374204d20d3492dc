//! Reads a table as people type it and as spreadsheets save it.

use crate::files;
use anyhow::{Result, anyhow, bail, ensure};
use csv::StringRecord;
use std::path::Path;

const MAX_ROWS: usize = 10_000;

fn heading(cell: &str) -> String {
    cell.trim().to_lowercase().replace([' ', '-'], "_")
}

/// A row's line, and its cells.
pub type Row<const N: usize> = (u64, [String; N]);

/// The rows' cells under `columns`, of which the first `required` must be there. Lines before the header, empty rows,
/// other columns, a Markdown fence and the prose after it are passed over.
pub fn read<const N: usize>(path: &Path, columns: [&str; N], required: usize) -> Result<Vec<Row<N>>> {
    let rows = read_each(path, columns, required)?;
    ensure!(!rows.is_empty(), "{} has no row under its header", path.display());
    rows.into_iter().collect()
}

/// As [`read`], but a row that cannot be read spoils only itself.
pub fn read_each<const N: usize>(path: &Path, columns: [&str; N], required: usize) -> Result<Vec<Result<Row<N>>>> {
    let text = files::read_text(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let name = path.display();
    let positions =
        |row: &StringRecord| columns.map(|column| row.iter().position(|cell| heading(cell) == heading(column)));
    let is_header = |row: &StringRecord| positions(row)[..required].iter().all(Option::is_some);

    let mut records = records(&text, b',');
    let Some((_, header)) = records.find(|(_, row)| is_header(row)) else {
        for (separator, noun) in [(b';', "semicolons"), (b'\t', "tabs"), (b'|', "bars"), (b' ', "spaces")] {
            let is_separator = self::records(&text, separator).any(|(_, row)| is_header(&row));
            ensure!(!is_separator, "{name} has {noun} as its separator: save it with commas between the columns");
        }
        bail!("{name} has no header: its first row must be `{}`", columns[..required].join(","));
    };
    let mut table = Vec::new();
    let mut is_past_fence = false;
    for (line, row) in records {
        let first = row[0].trim();
        if is_header(&row) {
            is_past_fence = false;
            continue;
        }
        is_past_fence |= first.starts_with("```") || first.starts_with("~~~");
        // What follows a fence is prose, unless it has a cell that starts as a flag does.
        let is_prose = is_past_fence && !row.iter().skip(1).any(|cell| cell.trim_start().starts_with('-'));
        if is_prose || first.starts_with('#') || row.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        ensure!(table.len() < MAX_ROWS, "{name} has more than {MAX_ROWS} rows: split it");
        let cells =
            positions(&header).map(|position| as_typed(position.and_then(|at| row.get(at)).unwrap_or_default()));
        table.push(
            check(&row, &header).map(|()| (line, cells)).map_err(|fault| anyhow!("{name}, line {line}: {fault}")),
        );
    }
    Ok(table)
}

/// How many columns the header names, which is the first row that has the `required` ones.
pub fn headings(path: &Path, required: &[&str]) -> Result<usize> {
    let text = files::read_text(path)?;
    let has = |row: &StringRecord, column: &str| row.iter().any(|cell| heading(cell) == heading(column));
    let header = records(&text, b',').map(|(_, row)| row).find(|row| required.iter().all(|column| has(row, column)));
    Ok(header.map_or(0, |row| row.iter().filter(|cell| !cell.trim().is_empty()).count()))
}

/// Each record with its first line. A quote that is not closed takes the following lines into its cell, so those are
/// read again afterwards.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator);
    let mut reader = builder.from_reader(std::io::Cursor::new(text));
    let mut line = 1;
    let mut start = 0;
    std::iter::from_fn(move || {
        let blank_lines = text[start..].bytes().take_while(|&byte| byte == b'\n').count();
        start += blank_lines;
        line += blank_lines as u64;
        let mut record = StringRecord::new();
        if !reader.read_record(&mut record).ok()? {
            return None;
        }
        let first_line = line;
        let mut end = reader.position().byte() as usize;
        if spans_lines(&record) {
            end = start + text[start..].find('\n')? + 1;
            reader.seek(csv::Position::new().set_byte(end as u64).clone()).ok()?;
        }
        line += text[start..end].matches('\n').count() as u64;
        start = end;
        Some((first_line, record))
    })
}

fn spans_lines(row: &StringRecord) -> bool {
    row.iter().any(|cell| cell.trim().contains('\n'))
}

fn check(row: &StringRecord, header: &StringRecord) -> Result<()> {
    let is_under_no_heading = |(index, cell): (usize, &str)| {
        !cell.trim().is_empty() && header.get(index).is_none_or(|own| own.trim().is_empty())
    };
    ensure!(
        !row.iter().enumerate().any(is_under_no_heading),
        "more cells than headings. Put a cell that holds a comma in double quotes, with no space before them"
    );
    ensure!(
        !row.iter().any(|cell| cell.starts_with("#NAME") || cell.starts_with("Err:")),
        "the spreadsheet took a flag for a formula. Format the column as text, and type it again"
    );
    ensure!(!spans_lines(row), "a cell spans lines. Is a quote not closed?");
    Ok(())
}

/// A spreadsheet puts `=` before what starts with `-`, and an apostrophe keeps it from that.
fn as_typed(cell: &str) -> String {
    let cell = cell.trim();
    cell.strip_prefix(['=', '\'']).filter(|rest| rest.starts_with('-')).unwrap_or(cell).replace('\u{a0}', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Vec<Result<(u64, String), String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let rows = read_each(file.path(), ["id", "mid_end"], 2).unwrap();
        let shown =
            |row: Result<Row<2>>| row.map(|(line, cells)| (line, cells.join(" "))).map_err(|error| error.to_string());
        rows.into_iter().map(shown).collect()
    }

    #[test]
    fn a_markdown_fence_and_the_prose_around_it_are_no_rows() {
        for fence in ["```", "~~~~"] {
            let text =
                format!("Try these:\n{fence}csv\n  id,mid_end\n  1,-O2\n\n{fence}\nThen, if you like, more.\n2,-O3\n");
            assert_eq!(rows(&text), [Ok((4, "1 -O2".into())), Ok((8, "2 -O3".into()))]);
        }
    }

    #[test]
    fn a_quote_that_is_not_closed_spoils_only_its_row() {
        let rows = rows("id,mid_end\n1,\"-O2\n2,-O3\n3,\"-passes=a,b\"\n");
        assert!(rows[0].as_ref().unwrap_err().contains("line 2: "), "{rows:?}");
        assert_eq!(rows[1..], [Ok((3, "2 -O3".into())), Ok((4, "3 -passes=a,b".into()))]);
    }
}
