//! The rows of flags that a command lists, each under its id.

use crate::sheet;
use anyhow::{Result, ensure};
use cere_dumps_format::plan::Cells;
use std::collections::BTreeSet;
use std::path::Path;

/// The application's own flags have this id.
pub const DEFAULT_ID: &str = "-1";

#[derive(Clone)]
pub struct Row {
    pub id: String,
    pub cells: Cells,
}

/// Reads a flags file.
pub fn read(path: &Path) -> Result<Vec<Row>> {
    let mut ids = BTreeSet::new();
    let mut rows = Vec::new();
    for (line, [id, mid_end, back_end]) in sheet::read(path, ["id", "mid_end", "back_end"], 3)? {
        let place = sheet::place(path, line);
        ensure!(!id.is_empty() && id != DEFAULT_ID, "{place}: give the row an id, and not {DEFAULT_ID}");
        ensure!(ids.insert(id.clone()), "{place}: an earlier row has the id `{id}` too");
        rows.push(Row { id, cells: Cells { mid_end, back_end } });
    }
    Ok(rows)
}

/// Makes the list for trying an edit of the IR with the application's own flags.
pub fn for_edited_ir() -> Vec<Row> {
    vec![Row { id: "ir".into(), cells: Cells::default() }]
}

/// Numbers the rows that a search has made, from 1 on.
pub(crate) fn numbered<'a>(rows: impl IntoIterator<Item = &'a Cells>) -> Vec<Row> {
    (1u32..).zip(rows).map(|(number, cells)| Row { id: number.to_string(), cells: cells.clone() }).collect()
}
