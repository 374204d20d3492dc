//! The top of the page: the few figures that say how the extraction went, or what to do next.

use super::prose;
use super::standing::Standing;
use crate::model::Report;
use crate::numbers::{count, duration, rounded, short};
use maud::{Markup, html};

fn tile(id: &str, figure: &str, meaning: &str) -> Markup {
    html! { .tile id=(id) { b { (figure) } span { (meaning) } } }
}

fn next_step(report: &Report) -> Option<&'static str> {
    match (report.app_cycles, &report.selection) {
        _ if report.outdated.is_some() => None,
        (None, _) => Some(
            "The run has not been profiled. `cere profile` finds where its time goes; \
             `cere extract` does the whole job.",
        ),
        (Some(_), _) if report.stacks.is_empty() => {
            Some("The run is too short to profile: give it a second or more of work.")
        }
        (Some(_), None) => {
            Some("No codelets are selected. `cere extract` captures the hot regions, checks their replays and selects.")
        }
        (Some(_), Some(_)) => None,
    }
}

pub fn render(report: &Report) -> Markup {
    let judged: Vec<_> = report.regions.iter().filter(|region| region.verdict.is_some()).map(Standing::of).collect();
    let matching = judged.iter().filter(|&&standing| standing == Standing::Matching).count();
    html! {
        header {
            h1 { (report.title) }
            p.quiet {
                "cere report, " (report.written)
                @if let Some(processor) = &report.processor { " · timed on " (processor) }
            }
            dl.commands {
                dt { "Build" } dd { code { (report.build_cmd) } } dt { "Run" } dd { code { (report.run_cmd) } }
            }
        }
        p.intro {
            "A " b { "region" } " is a hot part of the code. Its " b { "codelet" }
            " replays it alone, from saved memory, "
            "and can be trusted where its result and its time match the application's."
        }
        .tiles {
            @if let Some(cycles) = report.app_cycles {
                @let in_cycles = format!("{} cycles", short(cycles.float()));
                @match report.tsc_hz {
                    Some(rate) => {
                        (tile("run", &duration(cycles.float() / rate as f64), &format!("for one run, or {in_cycles}")))
                    }
                    None => (tile("run", &in_cycles, "for one run")),
                }
            }
            @if let Some(selection) = &report.selection {
                @let covered = format!("{:.1}%", selection.matched_coverage);
                (tile("covered", &covered, "of the run is in the selected codelets"))
                @if let Some(gain) = selection.replay_gain {
                    (tile("gain", &format!("{}×", rounded(gain)), "faster to replay them than to run it all"))
                }
            }
            @if !judged.is_empty() {
                (tile("matching", &format!("{matching} of {}", judged.len()), "examined regions match the application"))
            } @else if !report.regions.is_empty() {
                (tile("listed", &count(report.regions.len() as u64, "region"), "measured so far"))
            }
            @if let Some(speedup) = report.predicted_speedup {
                (tile("speedup", &format!("{speedup:.2}×"), "speed-up predicted by the last tuning"))
            }
        }
        @for note in report.notes.iter().map(String::as_str).chain(next_step(report)) { p.note { (prose(note)) } }
    }
}
