//! The time that the watched processes spend on the ledger, which must not be taken for their own.
//!
//! A process may end at any moment, so it reports as it goes. It adds a byte to one file for each unit of time.

use crate::ledger::Ledger;
use std::fs::File;
use std::io::{Result, Write};
use std::time::Duration;

pub const COST_UNIT: Duration = Duration::from_micros(250);
const FILE: &str = "cost";

impl Ledger {
    pub fn note_cost(&self, units: u64) -> Result<()> {
        let mut file = File::options().append(true).create(true).open(self.folder.join(FILE))?;
        file.write_all(&vec![0; units as usize])
    }

    pub(crate) fn cost(&self) -> Duration {
        let units = self.folder.join(FILE).metadata().map_or(0, |file| file.len());
        COST_UNIT.mul_f64(units as f64)
    }
}
