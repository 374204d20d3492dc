//! The lines that CERE's users' scripts look for in the log. *In vivo* is in the application, and *in vitro* in a replay.

use cere_console::log;
use cere_dumps_format::replay::Report;
use cere_pipeline::extract::{Extraction, Goal};
use cere_pipeline::steps::replay;
use cere_pipeline::verdict::{Verdict, error};

pub fn verdict(verdict: &Verdict) {
    let say = |line: String| log::info("Check-matching", line);
    say(format!("Results for region: {}", verdict.name));
    say(format!(
        "{}: In vitro = {:?} & invivo = {:?} (error = {:?}%, coverage = {:?}%)",
        if verdict.is_matching() { "MATCHING" } else { "NOT MATCHING" },
        verdict.predicted_cycles.unwrap_or_default().float(),
        verdict.invivo_cycles.unwrap_or_default().float(),
        verdict.error.unwrap_or(100.0),
        verdict.coverage
    ));
    for (member, &(real, replayed)) in verdict.representatives.iter().zip(&verdict.paired) {
        say(format!(
            "Invocation {}: In vitro cycles = {:?} & in vivo cycles = {:?} (error = {:?}%, part = {:?})",
            member.invocation,
            replayed.float(),
            real.float(),
            error(replayed, real),
            member.weight
        ));
    }
}

pub fn prediction(report: &Report) {
    let Some(predicted) = report.predicted_cycles else { return };
    let say = |line: String| log::info(replay::LOG_NAME, line);
    say(format!("Predicted cycles for region: {}", report.region));
    for replayed in &report.invocations {
        let cycles = replayed.cycles.float();
        say(format!("Invocation {}: In vitro cycles = {cycles:?} (part = {:?})", replayed.invocation, replayed.weight));
    }
    say(format!("Overall predicted cycles = {:?}", predicted.float()));
}

pub fn selection(extraction: &Extraction, goal: Goal) {
    let module = match goal {
        Goal::Widest => "Max-cov selector",
        Goal::Cheapest => "ILP selector",
    };
    let Some(width) = extraction.selected().map(|verdict| verdict.name.len()).max() else {
        return log::warn(module, "Solution impossible: no region matches");
    };
    let own = extraction.own_cycles(|verdict| verdict.selected);
    let mut text = format!("Solved with coverage >= {:.1}", extraction.matched_coverage);
    for verdict in extraction.selected() {
        let coverage = if goal == Goal::Widest { extraction.percent(own[&verdict.id]) } else { verdict.coverage };
        text += &format!("\n> {:width$} {coverage:.1}", verdict.name);
    }
    log::info(module, text);
}
