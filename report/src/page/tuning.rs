//! Shows what `cere flag` or `cere tune` found for a region.

use super::markup::prose;
use crate::model::{Tuning, Variant};
use crate::numbers::count;
use maud::{Markup, html};
use std::cmp::Ordering;
use std::collections::BTreeMap;

const MAX_ROWS: usize = 10;
/// The id under which tuning knows the application's own flags.
const DEFAULT_ID: &str = "-1";

pub fn render(tuning: &Tuning) -> Markup {
    html! {
        .tuning {
            h3 { "Tuning" }
            @if let Some(reason) = &tuning.reason {
                p { "Nothing could be tried: " (prose(reason)) }
            } @else {
                (results(tuning))
            }
        }
    }
}

fn results(tuning: &Tuning) -> Markup {
    let listed = fastest(tuning);
    html! {
        p {
            @if !tuning.has_working_variant() {
                "No variant worked, so nothing was compared with the application's own flags. "
            } @else if tuning.best().is_none() {
                "Nothing beats the application's own flags beyond the noise. "
            }
            (count(tuning.variants.len() as u64, "variant")) " tried: " (count_by_status(&tuning.variants)) "."
            @if let Some(tolerance) = tuning.tolerance {
                (format!(" Results could differ by a relative {tolerance:e}."))
            }
            @if listed.len() < tuning.variants.len() { " The fastest:" }
        }
        .scrolls {
            table {
                tr {
                    th { "Id" }
                    th.number { "Speed-up" }
                    th.number { "95% interval" }
                    th { "Outcome" }
                    th { "Middle end" }
                    th { "Back end" }
                }
                @for variant in listed { (row(variant, &tuning.best_id)) }
            }
        }
    }
}

/// Returns the variants to list: first the winner, then those that were timed again, and then the rest by speed-up.
fn fastest(tuning: &Tuning) -> Vec<&Variant> {
    let mut listed: Vec<_> = tuning.variants.iter().collect();
    if listed.len() > MAX_ROWS {
        listed.retain(|variant| variant.same_code_as.is_none());
    }
    let rank = |variant: &Variant| (variant.id == tuning.best_id, variant.confirmed, variant.speedup.unwrap_or(0.0));
    listed.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(Ordering::Equal));
    listed.truncate(MAX_ROWS);
    listed
}

fn count_by_status(variants: &[Variant]) -> String {
    let mut counts = BTreeMap::<&str, u64>::new();
    for variant in variants {
        *counts.entry(&variant.status).or_default() += 1;
    }
    let parts: Vec<_> = counts.iter().map(|(status, number)| format!("{number} {status}")).collect();
    parts.join(", ")
}

fn row(variant: &Variant, best_id: &str) -> Markup {
    html! {
        tr {
            td { (variant.id) }
            td.number { @if let Some(speedup) = variant.speedup { (format!("{speedup:.3}×")) } }
            td.number { @if let Some([low, high]) = variant.interval { (format!("{low:.3} to {high:.3}")) } }
            td title=[&variant.reason] { (outcome(variant, best_id)) }
            @for flags in [&variant.mid_end, &variant.back_end] {
                td.flags { @for word in flags.split_whitespace() { code { (word) } " " } }
            }
        }
    }
}

fn outcome(variant: &Variant, best_id: &str) -> String {
    if variant.id == best_id {
        return "★ best".into();
    }
    if !variant.works() {
        return variant.status.clone();
    }
    match variant.same_code_as.as_deref() {
        Some(DEFAULT_ID) => "same code as the default".into(),
        Some(other) => format!("same code as {other}"),
        None if variant.confirmed => "ok, timed again".into(),
        None => "ok, timed once".into(),
    }
}
