//! Says what a session's rows and winners do to the whole application, and sets aside the winners that gain it nothing.

use crate::compile::Compiler;
use crate::findings::{Findings, RegionFindings};
use crate::forecast::Tunings;
use crate::forecast::{Answer, AnswerQuestions, Change, Forecast, Question};
use crate::rows::Row;
use anyhow::Result;
use cere_search::flags::Flags;
use cere_search::history::Status;

const OTHER_LINES: &str = "these flags also change which lines of source are compiled. This speed-up leaves that out, as a hybrid \
    does, and the application's has it";

pub struct WholeRun<'a> {
    pub forecaster: Box<dyn AnswerQuestions + 'a>,
    pub compiler: &'a Compiler,
    /// Whether the user has named the regions. Otherwise a row is for every hot file.
    pub has_named_regions: bool,
}

/// How far a row's forecast has come.
enum RowState {
    Ask(Question),
    Done(Forecast),
}

impl WholeRun<'_> {
    /// The rows are asked together. A row's answer may lead to a second question.
    pub fn predict_rows(&mut self, findings: &mut Findings, rows: &[Row]) -> Result<()> {
        let mut open: Vec<_> = rows.iter().map(|row| (row, self.start_row(findings, row))).collect();
        while !open.is_empty() {
            let mut asked_rows = Vec::new();
            let mut questions = Vec::new();
            for (row, state) in open.drain(..) {
                match state {
                    RowState::Done(forecast) => findings.predict_row(&row.id, forecast),
                    RowState::Ask(question) => {
                        asked_rows.push(row);
                        questions.push(question);
                    }
                }
            }
            let answers = self.forecaster.answer_all(&questions)?;
            for ((row, question), answer) in asked_rows.into_iter().zip(questions).zip(answers) {
                open.push((row, self.take_answer(findings, row, question, answer)));
            }
        }
        Ok(())
    }

    fn flags_of(&self, row: &Row) -> Flags {
        self.compiler.parse(&row.cells).unwrap_or_default()
    }

    fn start_row(&self, findings: &mut Findings, row: &Row) -> RowState {
        let flags = self.flags_of(row);
        let needs_source = !flags.preprocessor.is_empty();
        let mut variants = findings.regions.iter_mut().filter_map(|region| region.variant_mut(&row.id));
        if needs_source {
            variants.for_each(|variant| variant.status = Status::Inconclusive);
        } else if let Some(failed) = variants.find(|variant| variant.status != Status::Ok) {
            return RowState::Done(Forecast::Rejected(format!(
                "a region's status with it is {}",
                failed.status.name()
            )));
        }

        let change = match flags.on_command_line() {
            Some(words) => {
                let named = findings.regions.iter().filter_map(|region| region.id).collect();
                let flags = words.into_iter().map(String::from).collect();
                Change::Flags { flags, regions: self.has_named_regions.then_some(named), tolerance: None }
            }
            None if needs_source => {
                let reason = "a row for the preprocessor cannot also have passes or a second level";
                return RowState::Done(Forecast::NotCompiled(reason.into()));
            }
            None => as_hybrid(findings, row),
        };
        // Only a region's codelet can verify within a tolerance, and it has not seen a row that needs the source.
        let is_exact = findings.tolerance.is_none() || needs_source;
        RowState::Ask(Question { change, what: format!("row {}", row.id), is_exact })
    }

    fn take_answer(&self, findings: &mut Findings, row: &Row, question: Question, answer: Answer) -> RowState {
        let Answer { forecast, regions_with_other_lines, .. } = answer;
        let needs_source = !self.flags_of(row).preprocessor.is_empty();
        if needs_source || matches!(question.change, Change::Regions(_)) {
            return RowState::Done(forecast);
        }
        for region in &mut findings.regions {
            if region.id.is_some_and(|region| regions_with_other_lines.contains(&region))
                && let Some(variant) = region.variant_mut(&row.id)
            {
                variant.reason = Some(OTHER_LINES.into());
            }
        }
        match forecast {
            // flang lacks some of clang's flags, which a region's IR can still be compiled with.
            Forecast::NotCompiled(_) => RowState::Ask(Question { change: as_hybrid(findings, row), ..question }),
            forecast => RowState::Done(forecast),
        }
    }

    /// Times each winner alone and then all together, as `cere hybrid` would build them.
    pub fn confirm_winners(&mut self, findings: &mut Findings) -> Result<()> {
        let is_exact = findings.tolerance.is_none();
        let is_for_speed = findings.is_for_speed();
        let winner_of = |region: &RegionFindings| region.tuning(&region.best_id);
        let question = |tunings: Tunings, what: String| Question { change: Change::Regions(tunings), what, is_exact };

        let alone = |region: &RegionFindings| {
            question(winner_of(region).into_iter().collect(), format!("the winner of {}", region.label))
        };
        let questions: Vec<_> = findings.regions.iter().filter(|region| region.selected).map(alone).collect();
        let answers = self.forecaster.answer_all(&questions)?;
        let mut kept = Vec::new();
        for (region, answer) in findings.regions.iter_mut().filter(|region| region.selected).zip(answers) {
            region.set_aside = objection(&answer.forecast, is_for_speed);
            region.selected = region.set_aside.is_none();
            if region.selected {
                kept.push(answer.forecast);
            }
        }

        if kept.len() > 1 {
            let tunings = findings.regions.iter().filter(|region| region.selected).filter_map(winner_of).collect();
            let answers = self.forecaster.answer_all(&[question(tunings, "the winners together".into())])?;
            kept = answers.into_iter().map(|answer| answer.forecast).collect();
        }
        let mut together = kept.pop().unwrap_or_else(Forecast::unchanged);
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

/// Every region that was tried gets the row, and the rest of its file stays as it is.
fn as_hybrid(findings: &Findings, row: &Row) -> Change {
    Change::Regions(findings.regions.iter().filter_map(|region| region.tuning(&row.id)).collect())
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
