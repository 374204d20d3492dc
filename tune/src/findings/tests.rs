use super::*;
use crate::rows;
use cere_dumps_format::Cycles;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::replay::{Application, Share};
use cere_search::history::{Effort, Entry, Job, Outcome};
use cere_search::speedup::Speedup;

const SCREEN: Effort = Effort::Screen(0);
const CONFIRM: Effort = Effort::Confirm(12);

fn timed(speedup: f64) -> Outcome {
    Outcome::Timed(Speedup { centre: speedup.ln(), spread: 0.01 }, Cycles(1000))
}

fn failed(status: Status) -> Outcome {
    Outcome::Failed(status, "it went wrong".into())
}

/// Makes the findings for a region with half of the run, on which each trial has a row and a machine code of its own.
fn findings(trials: &[(Effort, Outcome)]) -> Findings {
    let mut history = Vec::new();
    for (code, (effort, outcome)) in (0..).zip(trials) {
        let job = Job::first(Cells { mid_end: format!("-f{code}"), back_end: String::new() }, *effort);
        history.push(Entry { job, code: Some(code), outcome: outcome.clone(), seconds: 1.0 });
    }
    let shares = vec![Share { regions: vec!["loop".into()], percent: 50.0 }];
    let mut region = RegionFindings::untried(
        "loop".into(),
        "main (a.c:1)".into(),
        "a.c".into(),
        Some(Application { cycles: Cycles(1), shares }),
    );
    region.list_variants(&rows::numbered(history.iter().map(|entry| &entry.job.cells)), &history);
    let mut findings = Findings::new(vec![region], None);
    findings.is_of_codelet_alone = true;
    findings.predict_winners(Forecast::Unavailable("there are no slices".into()));
    findings
}

#[test]
fn the_default_is_not_said_to_be_unbeaten_when_every_variant_failed() {
    let mut trials = vec![(SCREEN, failed(Status::CompileError)), (SCREEN, failed(Status::WrongResult))];
    assert_eq!(findings(&trials).conclusion(), Conclusion::EveryVariantFailed);
    assert!(!findings(&trials).conclusion().to_string().contains("Nothing beats"));

    trials.push((SCREEN, Outcome::Unchanged(Cycles(1000))));
    assert_eq!(findings(&trials).conclusion(), Conclusion::EveryVariantFailed);

    trials.push((SCREEN, timed(0.9)));
    assert!(findings(&trials).conclusion().to_string().starts_with("Nothing beats"));
}

#[test]
fn rows_that_change_no_code_have_not_failed() {
    assert_eq!(findings(&[(SCREEN, Outcome::Unchanged(Cycles(1000)))]).conclusion(), Conclusion::NothingFaster);
}

#[test]
fn only_a_confirmed_gain_wins_and_it_counts_by_the_regions_share() {
    let found = findings(&[(SCREEN, timed(4.0)), (CONFIRM, timed(1.5)), (CONFIRM, timed(2.0))]);
    assert_eq!(found.predicted_speedup, Some(1.3333));
    assert!(found.conclusion().to_string().contains("about 1.333, by the regions' own times alone"));

    let region = &found.regions[0];
    assert_eq!(region.best_id, "3");
    assert_eq!(region.verdict(None).row.speedup(), Some(2.0));
    let leading: Vec<_> = region.leading_variants(2).iter().map(|variant| &variant.id).collect();
    assert_eq!(leading, ["3", "2"]);
}

#[test]
fn a_regions_own_gain_predicts_nothing_for_a_build_of_the_application() {
    let mut found = findings(&[(CONFIRM, timed(2.0))]);
    found.is_of_codelet_alone = false;
    found.predict_winners(Forecast::Unavailable("there are no slices".into()));
    assert_eq!(found.predicted_speedup, None);
    assert!(found.conclusion().to_string().ends_with("unknown, since there are no slices"));
}
