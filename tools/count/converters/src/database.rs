//! Stores binary tables in an SQLite or an HDF5 file, for `bfbin2sqlite3` and `bfbin2hdf5`.
//!
//! The libraries for those formats are larger than all of the counting. So Python's do the work, through `database.py`.

use anyhow::{Context, Result, ensure};
use cere_count::binary::Table;
use serde_json::json;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

#[derive(Clone, Copy)]
pub struct Format {
    name: &'static str,
    pub extension: &'static str,
    /// `database.py` puts [`MARK`] at this offset, where the format leaves room for an application's own.
    mark_offset: usize,
}

pub const SQLITE: Format = Format { name: "sqlite3", extension: "db", mark_offset: 68 };
pub const HDF5: Format = Format { name: "hdf5", extension: "h5", mark_offset: 0 };

const MARK: &[u8] = b"BYFT";

impl Format {
    /// Says whether we have written the file that has this `start`.
    pub fn is_ours(self, start: &[u8]) -> bool {
        start.get(self.mark_offset..).is_some_and(|rest| rest.starts_with(MARK))
    }
}

/// The file at `path` must be missing or empty.
pub fn write(tables: &[Table], format: Format, path: &Path) -> Result<()> {
    let mut command = Command::new("python3");
    // Python would otherwise prefer a module that lies in the working folder.
    command.current_dir("/").args(["-c", include_str!("database.py"), format.name]).arg(std::path::absolute(path)?);
    let mut python = command.stdin(Stdio::piped()).spawn().context("cannot run python3, which writes that format")?;
    let sent = send(tables, &mut BufWriter::new(python.stdin.take().expect("it has a pipe")));
    ensure!(python.wait()?.success(), "python3 could not write the file");
    sent
}

fn send(tables: &[Table], out: &mut impl Write) -> Result<()> {
    for table in tables {
        let columns: Vec<_> = table.columns.iter().map(|(name, kind)| (name, format!("{kind:?}"))).collect();
        writeln!(out, "{}", json!({ "name": table.name, "columns": columns }))?;
        for row in table.rows() {
            writeln!(out, "{}", serde_json::to_string(&row)?)?;
        }
    }
    Ok(out.flush()?)
}
