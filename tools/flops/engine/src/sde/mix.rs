//! The threads' tables in a mix file. The tables of functions and the global one repeat their rows.

use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};

pub type Rows = BTreeMap<String, u64>;

const TOTAL: &str = "*total";
/// Far beyond any emulated run, and small enough for sums not to overflow.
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

pub fn count(word: &str) -> Option<u64> {
    word.parse().ok().filter(|&count| count < LARGEST_COUNT)
}

/// The rows up to the line `# {end}`.
fn rows<'a>(lines: &mut impl Iterator<Item = (&'a str, usize)>, end: &str, whose: &str) -> Result<Rows> {
    let (mut rows, mut lines) = (Rows::new(), lines.peekable());
    while let Some((line, number)) = lines.next() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#", word, ..] if word == end => {
                ensure!(rows.contains_key(TOTAL), "line {number}: {whose} has no row `{TOTAL}`");
                return Ok(rows);
            }
            ["#", word, ..] if word.starts_with("EMIT_") => bail!("line {number}: {whose} lacks its `# {end}`"),
            [] => {}
            [first, ..] if first.starts_with('#') => {}
            [name, word] if let Some(count) = count(word) => {
                ensure!(rows.insert(name.into(), count).is_none(), "line {number}: {whose} has `{name}` twice");
            }
            _ if lines.peek().is_none() => break,
            _ => bail!("line {number} is no name and count: {:?}", line.chars().take(80).collect::<String>()),
        }
    }
    bail!("it is truncated in {whose}: `# {end}` is missing")
}

pub fn parse(text: &str) -> Result<Vec<Table>> {
    let (mut lines, mut started, mut tables, mut global) = (text.lines().zip(1..), BTreeSet::new(), Vec::new(), None);
    let mut is_whole_file = false;
    while let Some((line, number)) = lines.next() {
        let bad_id = || format!("line {number} has no valid thread number");
        match line.split_whitespace().take(8).collect::<Vec<_>>()[..] {
            ["#", "Mix", "output", ..] => is_whole_file = true,
            ["#", "Starting", "tid", tid, ..] => started.extend(tid.trim_end_matches(',').parse::<u32>()),
            ["#", "EMIT_DYNAMIC_STATS", "FOR", "TID", tid, "OS-TID", os_tid, ..] => {
                let (tid, os_tid) = (tid.parse().with_context(bad_id)?, os_tid.parse().with_context(bad_id)?);
                let rows = rows(&mut lines, "END_DYNAMIC_STATS", &format!("the table of TID {tid}"))?;
                tables.push(Table { tid, os_tid, rows });
            }
            ["#", "$global-dynamic-counts"] => {
                global = Some(rows(&mut lines, "END_GLOBAL_DYNAMIC_STATS", "the global table")?[TOTAL]);
            }
            _ => {}
        }
    }
    ensure!(is_whole_file || !tables.is_empty(), "it is no mix file of SDE: it has no `# EMIT_DYNAMIC_STATS` table");
    ensure!(!tables.is_empty(), "it is truncated: no thread has its `# EMIT_DYNAMIC_STATS` table");
    tables.iter().for_each(|table| _ = started.remove(&table.tid));
    let missing: Vec<_> = started.iter().map(u32::to_string).collect();
    ensure!(missing.is_empty(), "it is truncated: the tables of TID {} are missing", missing.join(", "));
    ensure!(
        global.is_some() || !is_whole_file,
        "it is truncated: the global table, `# $global-dynamic-counts`, is missing"
    );
    one_for_each_thread(tables, global)
}

/// A thread can have several tables. They are either parts or running totals, and the global total tells which.
fn one_for_each_thread(tables: Vec<Table>, global: Option<u64>) -> Result<Vec<Table>> {
    let (mut added, mut last) = (BTreeMap::<_, Table>::new(), BTreeMap::new());
    let count = tables.len();
    for table in tables {
        let sum = added.entry(table.tid).or_insert_with(|| Table { rows: Rows::new(), ..table });
        table.rows.iter().for_each(|(name, count)| *sum.rows.entry(name.clone()).or_default() += count);
        last.insert(table.tid, table);
    }
    let total = |tables: &BTreeMap<u32, Table>| tables.values().map(Table::instructions).sum::<u64>();
    let chosen = match global {
        None if last.len() == count => last,
        None => bail!("it is truncated: the global table is missing, and a thread has several tables"),
        Some(global) if total(&last) == global => last,
        Some(global) if total(&added) == global => added,
        Some(global) => bail!(
            "its threads have {} instructions, and its global table has {global}: a part is missing",
            total(&last)
        ),
    };
    Ok(chosen.into_values().collect())
}
