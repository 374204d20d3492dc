//! The time that the watched processes spend on the ledger, which must not be taken for their own.
//!
//! A process may end at any moment, so it reports as it goes. It adds a byte to its program's file for each unit of time.

use crate::ledger::{Fact, Ledger, pair};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Result, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The time that one byte in such a file stands for.
pub const COST_UNIT: Duration = Duration::from_micros(250);

/// What each program spent, and which programs started which.
#[derive(Debug, Default)]
pub struct Costs {
    by_program: BTreeMap<PathBuf, Duration>,
    parents_and_children: Vec<(PathBuf, PathBuf)>,
}

impl Costs {
    /// Returns the cost of the programs that pass `test`, and of all that they start, since they may wait for those.
    pub fn under(&self, test: impl Fn(&Path) -> bool) -> Duration {
        let mut counted: BTreeSet<_> = self.by_program.keys().filter(|program| test(program)).collect();
        let mut unvisited = Vec::from_iter(counted.iter().copied());
        while let Some(program) = unvisited.pop() {
            for (parent, child) in &self.parents_and_children {
                if parent == program && counted.insert(child) {
                    unvisited.push(child);
                }
            }
        }
        counted.into_iter().filter_map(|program| self.by_program.get(program)).sum()
    }
}

impl Ledger {
    /// Adds that many times [`COST_UNIT`] to the cost of `program`.
    pub fn note_cost(&self, program: &Path, units: u64) -> Result<()> {
        let mut file = File::options().append(true).create(true).open(self.entry(Fact::Cost, program))?;
        file.write_all(&vec![0; units as usize])
    }

    pub fn note_parent(&self, parent: &Path, program: &Path) -> Result<()> {
        self.add(Fact::Parent, pair(parent, program))
    }

    pub(crate) fn costs(&self) -> Result<Costs> {
        let mut by_program = BTreeMap::new();
        for (_, program) in self.pairs(Fact::Started)? {
            let units = self.entry(Fact::Cost, &program).metadata().map_or(0, |file| file.len());
            by_program.insert(program, COST_UNIT.mul_f64(units as f64));
        }
        Ok(Costs { by_program, parents_and_children: self.pairs(Fact::Parent)? })
    }
}
