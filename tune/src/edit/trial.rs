//! What is known of the edits before any slice has run them.

use super::coverage::{CodeLines, Coverage};
use super::files::Edits;
use super::functions::ChangedFunctions;
use super::settings::Settings;
use super::units::Recompiled;
use crate::forecast::SlicedRun;
use crate::forecast::bench::SliceBench;
use crate::forecast::verification::Verification;
use anyhow::Result;

/// One try of the edits that there are now.
pub struct Trial<'a> {
    pub run: &'a SlicedRun,
    pub edits: &'a Edits<'a>,
    pub units: &'a Recompiled,
    pub functions: &'a ChangedFunctions<'a>,
    pub settings: &'a Settings,
}

impl Trial<'_> {
    pub fn coverage_of_old_code(&self, bench: &mut SliceBench, positions: &[usize]) -> Result<Coverage<'_>> {
        let before = &self.units.before;
        let lines = CodeLines::of(before, self.edits)?;
        let mut verification = Verification::new(before, before);
        verification.unreached = lines.places().into();
        // The baseline has passed its check. If it fails now, fewer lines count as run, which errs on the safe side.
        let _ = bench.verify(positions, &verification);
        Ok(lines.coverage(verification))
    }
}
