//! The report as one HTML file that loads nothing else.
//!
//! Each module draws one part of the page. Names, sources and messages may hold anything, so every text goes through
//! `maud`, which escapes it, and none reaches the script or the style sheet.

mod counts;
mod coverage;
mod error;
mod explanation;
mod invocations;
mod markup;
mod nesting;
mod plot;
mod region;
pub mod roofline;
mod stages;
mod standing;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod tuning;

use crate::model::Report;
use markup::prose;
use maud::{DOCTYPE, Markup, PreEscaped, html};

/// This stands near the start of every report and of no other page, so `cere` knows what it may overwrite.
pub const SIGNATURE: &str = r#"<meta name="generator" content="cere report">"#;
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

const TERMS: [(&str, &str); 7] = [
    ("Region", "A loop, a function or a parallel section. Its share of the run includes the regions inside it."),
    ("Invocation", "One execution of a region, from entry to exit."),
    ("Cluster", "Invocations that take about the same time. One of them, the representative, stands for all."),
    ("Codelet", "A region with the memory of its representatives. It runs alone, without the application."),
    ("Verified", "The codelet left the same bytes in memory as the application did."),
    (
        "Error and noise",
        "The difference between the codelet's time and the application's, in percent of the larger. The noise is half \
         the width of its 95% interval.",
    ),
    ("Cycles", "Ticks of the time-stamp counter."),
];

pub fn html(report: &Report) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (head(report))
            body {
                @if let Some(change) = &report.outdated { (outdated_warning(change)) }
                main {
                    (summary::render(report))
                    @if !report.regions.is_empty() {
                        (nesting::render(report))
                        (table::render(report))
                    }
                    .pair {
                        (coverage::render(report))
                        (roofline::render(report))
                    }
                    @if let Some(stages) = &report.stages { (stages::render(stages)) }
                    (counts::of_application(report))
                    @if !report.regions.is_empty() { (each_region(report)) }
                    (glossary())
                }
                script { (PreEscaped(include_str!("../../assets/page.js"))) }
            }
        }
    };
    page.into_string()
}

fn head(report: &Report) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            (PreEscaped(SIGNATURE))
            meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (report.title) " – cere report" }
            style { (PreEscaped(include_str!("../../assets/page.css"))) }
        }
    }
}

fn outdated_warning(change: &str) -> Markup {
    html! {
        p #outdated role="alert" {
            strong { "Out of date. " }
            (change)
            (prose(" These figures are of the application as it was. `cere extract` measures it again."))
        }
    }
}

/// Draws a section for each region, with the minor ones last. Only the hottest selected region's section is open.
fn each_region(report: &Report) -> Markup {
    let opened = report.regions.iter().position(|region| region.selected).unwrap_or(0);
    let mut positions: Vec<_> = (0..report.regions.len()).collect();
    positions.sort_by_key(|&position| report.is_minor(position));
    html! {
        h2.apart { "Each region" }
        @for position in positions { (region::render(report, position, position == opened)) }
    }
}

fn glossary() -> Markup {
    html! {
        section #terms {
            h2 { "Terms" }
            dl {
                @for (term, meaning) in TERMS {
                    dt { (term) }
                    dd { (meaning) }
                }
            }
        }
    }
}
