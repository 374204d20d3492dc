//! The tables of what `cere count` and `cere flops` found.

use super::markup::prose;
use crate::model::{Counts, Flops, Region, Report};
use crate::numbers::{grouped, rounded};
use maud::{Markup, html};

/// A label and its value. A row without a value is left out.
type Row = (&'static str, Option<String>);

fn table(heading: &str, rows: &[Row], warnings: &[String]) -> Markup {
    html! {
        .counts {
            h3 { (heading) }
            table {
                @for (label, value) in rows {
                    @if let Some(value) = value {
                        tr { td { (label) } td.number { (value) } }
                    }
                }
            }
            @for warning in warnings { p.quiet { (prose(warning)) } }
        }
    }
}

fn intensity(flops: u64, bytes: u64) -> Row {
    ("FLOPs a byte", (bytes > 0).then(|| rounded(flops as f64 / bytes as f64)))
}

fn in_ir(Counts { totals, warnings, .. }: &Counts) -> Markup {
    let rows = [
        ("FLOPs", Some(grouped(totals.flops))),
        ("Integer operations", Some(grouped(totals.integer_ops))),
        ("Conditional branches", Some(grouped(totals.conditional_branches))),
        ("Loads", Some(grouped(totals.loads))),
        ("Stores", Some(grouped(totals.stores))),
        ("Bytes loaded", Some(grouped(totals.bytes_loaded))),
        ("Bytes stored", Some(grouped(totals.bytes_stored))),
        ("Unique bytes", totals.unique_bytes.map(grouped)),
        intensity(totals.flops, totals.bytes()),
    ];
    table("Counted in the IR", &rows, warnings)
}

fn on_machine(Flops { sum, warnings, seconds, .. }: &Flops) -> Markup {
    let rows = [
        ("FLOPs", Some(grouped(sum.flops))),
        ("Instructions", Some(grouped(sum.instructions))),
        ("Bytes read", Some(grouped(sum.bytes_read))),
        ("Bytes written", Some(grouped(sum.bytes_written))),
        intensity(sum.flops, sum.bytes()),
        ("GFLOP/s in the replay", (*seconds > 0.0).then(|| rounded(sum.flops as f64 / seconds / 1e9))),
    ];
    table("Counted on the machine", &rows, warnings)
}

pub fn of_region(region: &Region) -> Markup {
    html! {
        @if let Some(counts) = &region.counts { (in_ir(counts)) }
        @if let Some(flops) = &region.flops { (on_machine(flops)) }
    }
}

pub fn of_application(report: &Report) -> Markup {
    html! {
        @if let Some(counts) = &report.counts {
            section #counts { h2 { "The whole application" } .pair { (in_ir(counts)) } }
        }
    }
}
