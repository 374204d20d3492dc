//! Reads a table as people type it and as spreadsheets save it.
//!
//! The table is CSV, but little else about it is sure. Its columns may come in any order and with any capitals, there may
//! be lines above its header, and it may have been pasted with a Markdown fence around it.

use anyhow::{Result, anyhow, bail, ensure};
use cere_pipeline::system::files;
use csv::StringRecord;
use std::io::Cursor;
use std::path::Path;

const MAX_ROWS: usize = 10_000;
const OTHER_SEPARATORS: [(u8, &str); 4] = [(b';', "semicolons"), (b'\t', "tabs"), (b'|', "bars"), (b' ', "spaces")];

/// The number of a row's line, and its cells.
pub type Row<const N: usize> = (u64, [String; N]);

/// Names a line of a file in a message.
pub fn place(path: &Path, line: u64) -> String {
    format!("{}, line {line}", path.display())
}

/// Reads the cells under `columns`, of which the first `required` must be there. Lines before the header, empty rows,
/// other columns, a Markdown fence and the prose after it are passed over.
pub fn read<const N: usize>(path: &Path, columns: [&str; N], required: usize) -> Result<Vec<Row<N>>> {
    let rows = read_each(path, columns, required)?;
    ensure!(!rows.is_empty(), "{} has no row under its header", path.display());
    rows.into_iter().collect()
}

/// Works as [`read`] does, but a row that cannot be read spoils only itself.
pub fn read_each<const N: usize>(path: &Path, columns: [&str; N], required: usize) -> Result<Vec<Result<Row<N>>>> {
    let text = read_lines(path)?;
    let required = &columns[..required];
    let mut records = Records::new(&text, b',');
    let Some(header) = records.find_header(required) else {
        return Err(explain_missing_header(path, &text, required));
    };
    let positions = columns.map(|column| position_of(column, &header));

    let mut rows = Vec::new();
    let mut is_past_fence = false;
    for (line, record) in records {
        if is_header(&record, required) {
            is_past_fence = false;
            continue;
        }
        let first_cell = record[0].trim();
        is_past_fence |= first_cell.starts_with("```") || first_cell.starts_with("~~~");
        // What follows a fence is prose, unless it has a cell that starts as a flag does.
        let is_prose = is_past_fence && !record.iter().skip(1).any(|cell| cell.trim_start().starts_with('-'));
        if is_prose || first_cell.starts_with('#') || record.iter().all(is_blank) {
            continue;
        }
        ensure!(rows.len() < MAX_ROWS, "{} has more than {MAX_ROWS} rows: split it", path.display());
        let cell_at = |position: Option<usize>| as_typed(position.and_then(|at| record.get(at)).unwrap_or_default());
        rows.push(match check(&record, &header) {
            Ok(()) => Ok((line, positions.map(cell_at))),
            Err(fault) => Err(anyhow!("{}: {fault}", place(path, line))),
        });
    }
    Ok(rows)
}

/// Counts the columns that the header names. The header is the first row that has the `required` ones.
pub fn count_headings(path: &Path, required: &[&str]) -> Result<usize> {
    let header = Records::new(&read_lines(path)?, b',').find_header(required);
    Ok(header.map_or(0, |header| header.iter().filter(|cell| !is_blank(cell)).count()))
}

/// Reads a text whose lines may end in any of the three ways.
fn read_lines(path: &Path) -> Result<String> {
    Ok(files::read_text(path)?.replace("\r\n", "\n").replace('\r', "\n"))
}

fn explain_missing_header(path: &Path, text: &str, required: &[&str]) -> anyhow::Error {
    let name = path.display();
    for (separator, noun) in OTHER_SEPARATORS {
        if Records::new(text, separator).find_header(required).is_some() {
            return anyhow!("{name} has {noun} as its separator: save it with commas between the columns");
        }
    }
    anyhow!("{name} has no header: its first row must be `{}`", required.join(","))
}

fn position_of(column: &str, header: &StringRecord) -> Option<usize> {
    let normalised = |heading: &str| heading.trim().to_lowercase().replace([' ', '-'], "_");
    header.iter().position(|heading| normalised(heading) == normalised(column))
}

fn is_header(record: &StringRecord, required: &[&str]) -> bool {
    required.iter().all(|column| position_of(column, record).is_some())
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

fn spans_lines(record: &StringRecord) -> bool {
    record.iter().any(|cell| cell.trim().contains('\n'))
}

/// Gives each record of a text with the number of its first line.
struct Records<'a> {
    text: &'a str,
    reader: csv::Reader<Cursor<&'a str>>,
    /// The next record starts at this byte, which is on this line.
    offset: usize,
    line: u64,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, separator: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator);
        Self { text, reader: builder.from_reader(Cursor::new(text)), offset: 0, line: 1 }
    }

    fn find_header(&mut self, required: &[&str]) -> Option<StringRecord> {
        self.map(|(_, record)| record).find(|record| is_header(record, required))
    }
}

impl Iterator for Records<'_> {
    type Item = (u64, StringRecord);

    fn next(&mut self) -> Option<Self::Item> {
        let empty_lines = self.text[self.offset..].bytes().take_while(|&byte| byte == b'\n').count();
        let start = self.offset + empty_lines;
        let first_line = self.line + empty_lines as u64;
        let mut record = StringRecord::new();
        if !self.reader.read_record(&mut record).ok()? {
            return None;
        }
        let mut end = self.reader.position().byte() as usize;
        // A quote that is not closed has taken the following lines into its cell, so those are read again.
        if spans_lines(&record) {
            end = start + self.text[start..].find('\n')? + 1;
            self.reader.seek(csv::Position::new().set_byte(end as u64).clone()).ok()?;
        }
        self.line = first_line + self.text[start..end].matches('\n').count() as u64;
        self.offset = end;
        Some((first_line, record))
    }
}

fn check(record: &StringRecord, header: &StringRecord) -> Result<()> {
    let has_no_heading = |(index, cell): (usize, &str)| !is_blank(cell) && header.get(index).is_none_or(is_blank);
    if record.iter().enumerate().any(has_no_heading) {
        bail!("more cells than headings. Put a cell that holds a comma in double quotes, with no space before them");
    }
    if record.iter().any(|cell| cell.starts_with("#NAME") || cell.starts_with("Err:")) {
        bail!("the spreadsheet took a flag for a formula. Format the column as text, and type it again");
    }
    ensure!(!spans_lines(record), "a cell spans lines. Is a quote not closed?");
    Ok(())
}

/// Undoes what a spreadsheet does to a flag. It puts `=` before what starts with `-`, unless an apostrophe stands there.
fn as_typed(cell: &str) -> String {
    let cell = cell.trim();
    let flag = cell.strip_prefix(['=', '\'']).filter(|rest| rest.starts_with('-'));
    flag.unwrap_or(cell).replace('\u{a0}', " ")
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
