//! A region's own section: its source, its replay against the application, and all else that is known of it.

use super::markup::{prose, section_id};
use super::standing::{Standing, explain};
use super::{counts, error, explanation, invocations, tuning};
use crate::model::{Excerpt, Region, Report, Verdict};
use crate::numbers::{count, short};
use cere_dumps_format::Cycles;
use maud::{Markup, html};

pub fn render(report: &Report, position: usize, is_open: bool) -> Markup {
    let region = &report.regions[position];
    html! {
        details.region.minor[report.is_minor(position)] id=(section_id(position)) open[is_open] {
            summary {
                b { (region.place) }
                span.quiet { (region.kind) " in " (region.function) }
                span.number { @if region.selected { "★ " } (format!("{:.1}%", region.percent)) }
                (Standing::of(region).badge())
            }
            p { (prose(&explain(region))) }
            @for note in &region.notes { p.note { (prose(note)) } }
            .pair {
                div {
                    h3 { "Source" }
                    @if let Some(excerpt) = &region.source { (source(excerpt)) }
                    p.quiet { "Named " code { (region.name) } }
                }
                div {
                    @if let Some(times) = replay_times(region) { (times) }
                    @if let Some(trace) = &region.trace { (invocations::render(trace, region.verdict.as_ref())) }
                }
            }
            @if let Some(kept) = &region.explanation { (explanation::render(report, region, kept)) }
            @if let Some(tuning) = &region.tuning { (tuning::render(tuning)) }
            .pair { (counts::of_region(region)) }
        }
    }
}

fn source(Excerpt { first, lines, own }: &Excerpt) -> Markup {
    let first_line_not_shown = *first as usize + lines.len();
    let left_out = (*own.end() as usize + 1).saturating_sub(first_line_not_shown);
    html! {
        pre.source style={ "counter-reset:line " (i64::from(*first) - 1) } {
            @for (line, number) in lines.iter().zip(*first..) {
                span.around[!own.contains(&number)] { (line) "\n" }
            }
        }
        @if left_out > 0 { p.quiet { "The region goes on for " (count(left_out as u64, "more line")) "." } }
    }
}

/// Shows the times that were taken side by side, or else those of a replay alone.
fn replay_times(region: &Region) -> Option<Markup> {
    region.verdict.as_ref().and_then(matched_times).or_else(|| unmatched_times(region))
}

fn matched_times(verdict: &Verdict) -> Option<Markup> {
    let bars = time_bars("Application", verdict.invivo_cycles?, verdict.predicted_cycles?);
    Some(html! {
        h3 { "Replay against the application" }
        (bars)
        p {
            "Error " b { (error::text(verdict).unwrap_or_default()) } (error::strip(verdict))
            span.quiet {
                @if verdict.pairs > 0 { " from " (count(verdict.pairs, "pair")) " of timings" }
                @if let Some(warmup) = &verdict.warmup { ", " (warmup) " warm-up" }
                @if let Some(threads) = verdict.threads { ", " (count(threads.into(), "thread")) }
            }
        }
    })
}

fn unmatched_times(region: &Region) -> Option<Markup> {
    let replay = region.replay.as_ref()?;
    let bars = time_bars("Traced run", region.trace.as_ref()?.total, replay.predicted_cycles?);
    Some(html! {
        h3 { "Replay" }
        (bars)
        p.quiet {
            (replay.warmup) " warm-up. "
            "The two were not timed side by side, so the machine's drift is in their difference."
        }
    })
}

/// Draws a measured time and the replay's prediction of it as two bars.
fn time_bars(measured_label: &str, measured: Cycles, predicted: Cycles) -> Markup {
    let longest = measured.max(predicted).float().max(1.0);
    html! {
        table.against {
            @for (label, cycles) in [(measured_label, measured), ("Predicted by replay", predicted)] {
                tr {
                    td { (label) }
                    td.length { span style=(format!("width:{:.1}%", 100.0 * cycles.float() / longest)) {} }
                    td.number { (short(cycles.float())) " cycles" }
                }
            }
        }
    }
}
