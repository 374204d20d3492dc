//! The top of the page: the few figures that say how the extraction went, or what to do next.

use super::markup::prose;
use super::standing::Standing;
use crate::model::{Report, Selection};
use crate::numbers::{count, duration, rounded, short};
use cere_dumps_format::Cycles;
use maud::{Markup, html};

pub fn render(report: &Report) -> Markup {
    html! {
        header {
            h1 { (report.title) }
            p.quiet {
                "cere report, " (report.written)
                @if let Some(processor) = &report.processor { " · timed on " (processor) }
            }
            dl.commands {
                dt { "Build" } dd { code { (report.build_cmd) } }
                dt { "Run" } dd { code { (report.run_cmd) } }
            }
        }
        p.intro {
            "A " b { "region" } " is a hot part of the code. Its " b { "codelet" }
            " replays it alone, from saved memory, "
            "and can be trusted where its result and its time match the application's."
        }
        .tiles {
            @if let Some(cycles) = report.app_cycles { (run_tile(cycles, report.tsc_hz)) }
            @if let Some(selection) = &report.selection { (selection_tiles(selection)) }
            @if !report.regions.is_empty() { (regions_tile(report)) }
            @if let Some(speedup) = report.predicted_speedup {
                (tile("speedup", &format!("{speedup:.2}×"), "speed-up predicted by the last tuning"))
            }
        }
        @for note in &report.notes { p.note { (prose(note)) } }
        @if let Some(advice) = next_step(report) { p.note { (prose(advice)) } }
    }
}

/// Draws one large figure, with its meaning under it.
fn tile(id: &str, figure: &str, meaning: &str) -> Markup {
    html! { .tile id=(id) { b { (figure) } span { (meaning) } } }
}

fn run_tile(cycles: Cycles, tsc_hz: Option<u64>) -> Markup {
    let in_cycles = format!("{} cycles", short(cycles.float()));
    match tsc_hz {
        Some(tsc_hz) => tile("run", &duration(cycles.float() / tsc_hz as f64), &format!("for one run, or {in_cycles}")),
        None => tile("run", &in_cycles, "for one run"),
    }
}

fn selection_tiles(selection: &Selection) -> Markup {
    html! {
        (tile("covered", &format!("{:.1}%", selection.matched_coverage), "of the run is in the selected codelets"))
        @if let Some(gain) = selection.replay_gain {
            (tile("gain", &format!("{}×", rounded(gain)), "faster to replay them than to run it all"))
        }
    }
}

fn regions_tile(report: &Report) -> Markup {
    let judged: Vec<_> = report.regions.iter().filter(|region| region.verdict.is_some()).collect();
    if judged.is_empty() {
        return tile("listed", &count(report.regions.len() as u64, "region"), "measured so far");
    }
    let matching = judged.iter().filter(|region| Standing::of(region) == Standing::Matching).count();
    tile("matching", &format!("{matching} of {}", judged.len()), "examined regions match the application")
}

fn next_step(report: &Report) -> Option<&'static str> {
    if report.outdated.is_some() {
        // The warning at the top says what to do.
        None
    } else if report.app_cycles.is_none() {
        Some(
            "The run has not been profiled. `cere profile` finds where its time goes; \
             `cere extract` does the whole job.",
        )
    } else if report.stacks.is_empty() {
        Some("The run is too short to profile: give it a second or more of work.")
    } else if report.selection.is_none() {
        Some("No codelets are selected. `cere extract` captures the hot regions, checks their replays and selects.")
    } else {
        None
    }
}
