//! Says what a session's rows and winners do to the whole application, and sets aside the winners that gain it nothing.

use crate::compile::Compiler;
use crate::findings::Findings;
use crate::forecast::{Change, Forecast, Forecaster};
use crate::hybrid::Tunings;
use crate::rows::Row;
use anyhow::Result;
use cere_search::history::Status;
use std::collections::BTreeSet;

const OTHER_LINES: &str = "these flags also change which lines of source are compiled. This speed-up leaves that out, as a hybrid \
    does, and the application's has it";

pub struct WholeRun<'a> {
    /// The error says why no slices can serve.
    pub forecaster: Result<Forecaster<'a>, String>,
    pub compiler: &'a Compiler,
    /// Whether the user has named the regions. Otherwise a row is for every hot file.
    pub has_named_regions: bool,
}

impl WholeRun<'_> {
    fn forecast(&mut self, change: &Change, what: &str, is_exact: bool) -> Result<Forecast> {
        match &mut self.forecaster {
            Ok(forecaster) => forecaster.forecast(change, what, is_exact),
            Err(reason) => Ok(Forecast::Unavailable(reason.clone())),
        }
    }

    pub fn predict_row(&mut self, findings: &mut Findings, row: &Row) -> Result<()> {
        let forecast = self.forecast_row(findings, row)?;
        findings.predict_row(&row.id, forecast);
        Ok(())
    }

    fn forecast_row(&mut self, findings: &mut Findings, row: &Row) -> Result<Forecast> {
        let flags = self.compiler.parse(&row.cells).unwrap_or_default();
        let needs_source = !flags.preprocessor.is_empty();
        let mut variants = findings.regions.iter_mut().filter_map(|region| region.variant_mut(&row.id));
        if needs_source {
            variants.for_each(|variant| variant.status = Status::Inconclusive);
        } else if let Some(failed) = variants.find(|variant| variant.status != Status::Ok) {
            return Ok(Forecast::Rejected(format!("a region's status with it is {}", failed.status.name())));
        }

        // Only a region's codelet can verify within a tolerance, and it has not seen a row that needs the source.
        let is_exact = findings.tolerance.is_none() || needs_source;
        let what = format!("row {}", row.id);
        if let Some(words) = flags.on_command_line() {
            let named: BTreeSet<_> = findings.regions.iter().filter_map(|region| region.id).collect();
            let change = Change::Flags { flags: &words, regions: self.has_named_regions.then_some(&named) };
            let forecast = self.forecast(&change, &what, is_exact)?;
            let has_other_lines = !needs_source && self.note_other_lines(findings, &row.id);
            if let (true, Forecast::Unavailable(reason)) = (has_other_lines, &forecast) {
                // The regions' own times are of other code, so they cannot stand in.
                return Ok(Forecast::Rejected(format!("it changes which lines are compiled, and {reason}")));
            }
            // flang lacks some of clang's flags, which a region's IR can still be compiled with.
            if needs_source || !matches!(forecast, Forecast::NotCompiled(_)) {
                return Ok(forecast);
            }
        } else if needs_source {
            return Ok(Forecast::NotCompiled(
                "a row for the preprocessor cannot also have passes or a second level".into(),
            ));
        }
        let tunings = findings.regions.iter().filter_map(|region| region.tuning(&row.id)).collect();
        self.forecast(&Change::Regions(&tunings), &what, is_exact)
    }

    /// Tells whether the last change has given any hot region other lines of source.
    fn note_other_lines(&self, findings: &mut Findings, id: &str) -> bool {
        let Ok(forecaster) = &self.forecaster else { return false };
        for region in &mut findings.regions {
            if region.id.is_some_and(|region| forecaster.regions_with_other_lines.contains(&region))
                && let Some(variant) = region.variant_mut(id)
            {
                variant.reason = Some(OTHER_LINES.into());
            }
        }
        !forecaster.regions_with_other_lines.is_empty()
    }

    /// Times each winner alone and then all together, as `cere hybrid` would build them.
    pub fn confirm_winners(&mut self, findings: &mut Findings) -> Result<()> {
        let is_exact = findings.tolerance.is_none();
        let is_for_speed = findings.is_for_speed();
        let mut kept = Tunings::new();
        for region in findings.regions.iter_mut().filter(|region| region.selected) {
            let alone: Tunings = region.tuning(&region.best_id).into_iter().collect();
            let what = format!("the winner of {}", region.label);
            region.set_aside = objection(&self.forecast(&Change::Regions(&alone), &what, is_exact)?, is_for_speed);
            region.selected = region.set_aside.is_none();
            if region.selected {
                kept.extend(alone);
            }
        }

        let mut together = if findings.has_winner() {
            self.forecast(&Change::Regions(&kept), "the winners together", is_exact)?
        } else {
            Forecast::unchanged()
        };
        if let Some(reason) = objection(&together, is_for_speed) {
            for region in findings.regions.iter_mut().filter(|region| region.selected) {
                region.set_aside = Some(format!("together with the other winners, {reason}"));
                region.selected = false;
            }
            together = Forecast::unchanged();
        }
        findings.predict_winners(together);
        Ok(())
    }
}

/// Says why winners with this forecast are not worth building in. A search for size has allowed for a slowdown.
fn objection(forecast: &Forecast, is_for_speed: bool) -> Option<String> {
    match forecast {
        Forecast::Timed { speedup, .. } if is_for_speed && speedup.value() < 1.0 => {
            Some(format!("the application runs at {:.3} of its speed with it", speedup.value()))
        }
        Forecast::Rejected(reason) | Forecast::NotCompiled(reason) => Some(reason.clone()),
        Forecast::Timed { .. } | Forecast::Unavailable(_) => None,
    }
}
