//! The table of regions. Each cell carries, as `data-key`, the value by which the page's script sorts its column.

use super::error;
use super::markup::{link, prose};
use super::standing::Standing;
use crate::model::{Region, Report};
use crate::numbers::{count, grouped, short};
use maud::{Markup, html};

/// A longer place is shown without its folders.
const MAX_PLACE_LENGTH: usize = 28;

pub fn render(report: &Report) -> Markup {
    let positions = 0..report.regions.len();
    let has_tuning = report.regions.iter().any(|region| region.tuning.is_some());
    let minor_regions = positions.clone().filter(|&position| report.is_minor(position)).count() as u64;
    html! {
        section #regions {
            h2 { "Regions" }
            .scrolls {
                table {
                    thead { (headings(has_tuning)) }
                    tbody { @for position in positions { (row(report, position, has_tuning)) } }
                }
            }
            @if minor_regions > 0 {
                label.quiet {
                    input #all type="checkbox";
                    " Also list the " (count(minor_regions, "hot region")) " that cere did not examine"
                }
            }
        }
    }
}

fn headings(has_tuning: bool) -> Markup {
    html! {
        tr {
            th { button { "Region" } }
            th { button { "Function" } }
            th { button { "Kind" } }
            th.number aria-sort="descending" { button { "Share of run" } }
            th.number { button { "Invocations" } }
            th.number { button { "Cycles each" } }
            th.number { button { "Replay error" } }
            th { button { "Status" } }
            @if has_tuning { th.number { button { "Tuned" } } }
        }
    }
}

fn row(report: &Report, position: usize, has_tuning: bool) -> Markup {
    let region = &report.regions[position];
    let standing = Standing::of(region);
    let cycles_each = report.cycles_each(region);
    html! {
        tr.minor[report.is_minor(position)] {
            (place_cell(region, position))
            td.function data-key=(region.function) title=(region.function) { (region.function) }
            td data-key=(region.kind) { (region.kind) }
            td.number data-key=(region.percent) {
                (format!("{:.1}%", region.percent))
                span.share { span style=(format!("width:{:.1}%", region.percent.min(100.0))) {} }
            }
            td.number data-key=[region.invocations()] { (region.invocations().map(grouped).unwrap_or_default()) }
            td.number data-key=[cycles_each] { (cycles_each.map(short).unwrap_or_default()) }
            (error_cell(region))
            td data-key=(standing as u8) { (standing.badge()) }
            @if has_tuning { (tuning_cell(region)) }
        }
    }
}

fn place_cell(region: &Region, position: usize) -> Markup {
    let is_shortened = region.place.len() > MAX_PLACE_LENGTH && region.place.contains('/');
    html! {
        td.place data-key=(region.place) {
            span.star { @if region.selected { "★" } }
            a href=(link(position)) title=(region.place) {
                @if is_shortened { "…/" (region.short_place()) } @else { (region.place) }
            }
        }
    }
}

/// Shows the replay's error, or why there is none.
fn error_cell(region: &Region) -> Markup {
    if let Some(verdict) = &region.verdict
        && let Some(text) = error::text(verdict)
    {
        return html! { td.number data-key=[verdict.error] { (text) (error::strip(verdict)) } };
    }
    html! { td.reason title=[region.reason()] { (prose(region.reason().unwrap_or_default())) } }
}

fn tuning_cell(region: &Region) -> Markup {
    let Some(tuning) = &region.tuning else { return html! { td.number {} } };
    match tuning.best().and_then(|best| best.speedup) {
        Some(speedup) => html! { td.number data-key=(speedup) { (format!("{speedup:.2}×")) } },
        None if tuning.has_working_variant() => html! { td.number data-key="1" { "no gain" } },
        None => html! { td.number { "not timed" } },
    }
}
