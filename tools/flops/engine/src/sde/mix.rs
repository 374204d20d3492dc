//! Parses the threads' tables in SDE's mix file.
//!
//! The file also has tables for functions and a global one, which repeat the same rows. We use the global table only
//! to check that nothing is missing.

use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};

/// The count in each row, by its name. A name is an instruction's, or that of a group if it starts with `*`.
pub type Rows = BTreeMap<String, u64>;

const TOTAL: &str = "*total";
/// This is far beyond any emulated run, and small enough that sums do not overflow.
const LARGEST_COUNT: u64 = 1 << 52;

#[derive(Clone, Debug)]
pub struct Table {
    pub tid: u32,
    pub os_tid: i32,
    pub rows: Rows,
}

impl Table {
    pub fn instructions(&self) -> u64 {
        self.rows[TOTAL]
    }
}

pub fn parse_count(word: &str) -> Option<u64> {
    word.parse().ok().filter(|&count| count < LARGEST_COUNT)
}

/// Returns one table for each thread.
pub fn parse(text: &str) -> Result<Vec<Table>> {
    let mut lines = text.lines().zip(1..);
    let mut has_header = false;
    let mut started_threads = BTreeSet::new();
    let mut tables = Vec::new();
    let mut global_total = None;
    while let Some((line, number)) = lines.next() {
        let words: Vec<_> = line.split_whitespace().take(8).collect();
        match words[..] {
            ["#", "Mix", "output", ..] => has_header = true,
            ["#", "Starting", "tid", tid, ..] => {
                if let Ok(tid) = tid.trim_end_matches(',').parse::<u32>() {
                    started_threads.insert(tid);
                }
            }
            ["#", "EMIT_DYNAMIC_STATS", "FOR", "TID", tid, "OS-TID", os_tid, ..] => {
                let invalid = || format!("line {number} has no valid thread number");
                let tid = tid.parse().with_context(invalid)?;
                let os_tid = os_tid.parse().with_context(invalid)?;
                let rows = parse_rows(&mut lines, "END_DYNAMIC_STATS", &format!("the table of TID {tid}"))?;
                tables.push(Table { tid, os_tid, rows });
            }
            ["#", "$global-dynamic-counts"] => {
                let rows = parse_rows(&mut lines, "END_GLOBAL_DYNAMIC_STATS", "the global table")?;
                global_total = Some(rows[TOTAL]);
            }
            _ => {}
        }
    }

    ensure!(has_header || !tables.is_empty(), "it is no mix file of SDE: it has no `# EMIT_DYNAMIC_STATS` table");
    ensure!(!tables.is_empty(), "it is truncated: no thread has its `# EMIT_DYNAMIC_STATS` table");
    for table in &tables {
        started_threads.remove(&table.tid);
    }
    let missing: Vec<_> = started_threads.iter().map(u32::to_string).collect();
    ensure!(missing.is_empty(), "it is truncated: the tables of TID {} are missing", missing.join(", "));
    // A file without the header is an excerpt, which need not have the global table.
    ensure!(
        global_total.is_some() || !has_header,
        "it is truncated: the global table, `# $global-dynamic-counts`, is missing"
    );
    one_for_each_thread(tables, global_total)
}

/// Reads the rows up to the line `# {end}`. `table` names them in messages.
fn parse_rows<'a>(lines: &mut impl Iterator<Item = (&'a str, usize)>, end: &str, table: &str) -> Result<Rows> {
    let mut rows = Rows::new();
    let mut lines = lines.peekable();
    while let Some((line, number)) = lines.next() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            ["#", word, ..] if word == end => {
                ensure!(rows.contains_key(TOTAL), "line {number}: {table} has no row `{TOTAL}`");
                return Ok(rows);
            }
            ["#", word, ..] if word.starts_with("EMIT_") => bail!("line {number}: {table} lacks its `# {end}`"),
            [] => {}
            [first, ..] if first.starts_with('#') => {}
            [name, word] if let Some(count) = parse_count(word) => {
                let earlier = rows.insert(name.into(), count);
                ensure!(earlier.is_none(), "line {number}: {table} has `{name}` twice");
            }
            // The file was cut in the middle of this line.
            _ if lines.peek().is_none() => break,
            _ => bail!("line {number} is no name and count: {:?}", line.chars().take(80).collect::<String>()),
        }
    }
    bail!("it is truncated in {table}: `# {end}` is missing")
}

/// A thread can have several tables. They are either parts or running totals, and the global total tells which.
fn one_for_each_thread(tables: Vec<Table>, global_total: Option<u64>) -> Result<Vec<Table>> {
    let table_count = tables.len();
    let mut sums = BTreeMap::<u32, Table>::new();
    let mut latest = BTreeMap::new();
    for table in tables {
        let sum = sums.entry(table.tid).or_insert_with(|| Table { rows: Rows::new(), ..table });
        for (name, count) in &table.rows {
            *sum.rows.entry(name.clone()).or_default() += count;
        }
        latest.insert(table.tid, table);
    }
    let total = |tables: &BTreeMap<u32, Table>| tables.values().map(Table::instructions).sum::<u64>();
    let chosen = match global_total {
        None if latest.len() == table_count => latest,
        None => bail!("it is truncated: the global table is missing, and a thread has several tables"),
        Some(global) if total(&latest) == global => latest,
        Some(global) if total(&sums) == global => sums,
        Some(global) => bail!(
            "its threads have {} instructions, and its global table has {global}: a part is missing",
            total(&latest)
        ),
    };
    Ok(chosen.into_values().collect())
}
