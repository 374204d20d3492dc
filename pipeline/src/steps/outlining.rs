//! Checks that the outlined program computes what the plain one does, and finds the regions at fault where it does not.
//!
//! A codelet is verified against the outlined program, so it cannot show that outlining itself has changed a result. That
//! happens where the compiler is free to round as it likes, as under `-ffast-math`: it may add a loop's numbers in another
//! order once the loop stands alone. So the traced run's results are compared with the plain run's.
//!
//! If they are the same bytes, that costs nothing. If not, they may differ only in times, and further runs tell. Only a
//! difference that survives those is traced to its regions, by building with half of them at a time.

use super::build::Refusals;
use super::results::{Contents, Precautions, Results};
use super::run::Run;
use super::{Origin, Steps};
use crate::log;
use anyhow::Result;
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const MODULE: &str = "Outlining";
const PLAIN_RECORD: &str = "plain-results";
/// Under `.cere`: the copy of what the plain run printed and wrote.
const PLAIN_COPY: &str = "profile/results";
const FINDINGS_RECORD: &str = "outlining";

#[derive(Serialize, Deserialize)]
struct PlainResults {
    origin: Origin,
    /// It is `None` for a run that its command cuts short, whose results depend on its speed.
    contents: Option<Contents>,
}
record!(PlainResults, b"CERERSLT", "record of the plain run's results");

#[derive(Default, Serialize, Deserialize)]
struct Findings {
    basis: u64,
    /// The regions that were outlined in a run with the plain results.
    harmless: BTreeSet<RegionId>,
    faults: Refusals,
}
record!(Findings, b"CEREOUTL", "record of outlining's effects");

impl Steps {
    pub(super) fn remember_plain_results(&self, results: Option<&Results>) -> Result<()> {
        self.project.forget(PLAIN_RECORD)?;
        let contents = results.map(|results| results.save(&self.project.path(PLAIN_COPY))).transpose()?;
        self.project.remember(PLAIN_RECORD, &PlainResults { origin: self.origin_of_all_ranks(), contents })
    }

    /// The C library picks its routines by the processor, so another processor's results may round differently.
    fn known_plain_results(&self) -> Result<Option<PlainResults>> {
        let is_usable = |known: &PlainResults| {
            known.origin == self.origin_of_all_ranks()
                && (known.contents.is_none() || self.project.path(PLAIN_COPY).exists())
        };
        Ok(self.project.recall(PLAIN_RECORD)?.filter(is_usable))
    }

    /// Runs the plain program, unless its results are known. That run is a profile too.
    pub(super) fn learn_plain_results(&mut self) -> Result<()> {
        if self.known_plain_results()?.is_some() {
            return Ok(());
        }
        // Naming regions is the way around a profile that fails, so its error counts only if the run itself failed.
        match self.sample() {
            Err(error) if self.known_plain_results()?.is_none() => Err(error),
            _ => Ok(()),
        }
    }

    fn findings(&self) -> Result<Findings> {
        let basis = self.inputs.basis;
        let known = self.project.recall::<Findings>(FINDINGS_RECORD)?.filter(|known| known.basis == basis);
        Ok(known.unwrap_or(Findings { basis, ..Findings::default() }))
    }

    /// The regions that must not be outlined, each with the reason.
    pub(super) fn outlining_faults(&self) -> Result<Refusals> {
        Ok(self.findings()?.faults)
    }

    /// Whether `run`, of the outlined build that is in place, had the plain results. If it did not, the regions at fault
    /// are among [`Steps::outlining_faults`] from now on.
    pub(super) fn has_plain_results(&mut self, run: &mut Run) -> Result<bool> {
        let mut findings = self.findings()?;
        let outlined = self.outlined_regions()?;
        let contents = self.known_plain_results()?.and_then(|known| known.contents);
        let Some((contents, traced)) = contents.zip(run.results.take()) else { return Ok(true) };
        if outlined.is_subset(&findings.harmless) {
            return Ok(true);
        }
        let plain = Results::load(&self.project.path(PLAIN_COPY), contents)?;
        let faults = self.find_faults(plain, traced, &Vec::from_iter(outlined.iter().copied()))?;
        let is_harmless = faults.is_empty();
        if is_harmless {
            findings.harmless.extend(outlined);
        }
        findings.faults.extend(faults);
        self.project.remember(FINDINGS_RECORD, &findings)?;
        Ok(is_harmless)
    }

    fn difference(&self, reference: &[Results], other: &Results) -> Option<String> {
        self.compare_results(reference, other, 0.0, &Default::default()).difference
    }

    fn find_faults(&mut self, plain: Results, traced: Results, outlined: &[RegionId]) -> Result<Refusals> {
        // The outlined build is in place, so its runs are the cheapest way to see what changes from run to run.
        let mut repeats = vec![traced];
        if self.difference(&repeats, &plain).is_some() {
            repeats.push(self.run_whole(MODULE, "outlined", Precautions::default())?.results);
        }
        if self.difference(&repeats, &plain).is_some() {
            // A time limit in the run command may end the slower run, which then tells nothing.
            repeats.extend(self.run_dragged(MODULE).ok());
        }
        if self.difference(&repeats, &plain).is_none() {
            return Ok(Refusals::new());
        }

        // The plain run may be from another day, which only a later plain run can show.
        self.build_plain()?;
        let mut reference = vec![plain, self.run_whole(MODULE, "plain", Precautions::default())?.results];
        reference.extend(self.run_dragged(MODULE).ok());
        let Some(difference) = self.difference(&reference, &repeats[0]) else { return Ok(Refusals::new()) };
        log::info(MODULE, format_args!("Looking for the regions whose outlining changes {difference}"));
        self.faults_among(outlined, &reference)
    }

    fn faults_among(&mut self, regions: &[RegionId], reference: &[Results]) -> Result<Refusals> {
        self.build_with_only(regions.iter().copied().collect())?;
        let difference = match self.run_whole(MODULE, "outlined", Precautions::default()) {
            Ok(run) => self.difference(reference, &run.results),
            // Another result can make a program fail its own check.
            Err(error) => Some(format!("whether the run ends well: {error:#}")),
        };
        let Some(difference) = difference else { return Ok(Refusals::new()) };

        let mut faults = Refusals::new();
        if regions.len() > 1 {
            for half in regions.chunks(regions.len().div_ceil(2)) {
                faults.extend(self.faults_among(half, reference)?);
            }
        }
        if faults.is_empty() {
            let subject = if regions.len() == 1 { "it" } else { "it together with other regions" };
            let reason = format!(
                "outlining {subject} changes the program's results ({difference}). Flags such as -ffast-math let the \
                 compiler round differently in a loop that stands alone"
            );
            faults.extend(regions.iter().map(|&region| (region, reason.clone())));
        }
        Ok(faults)
    }
}
