//! The plot of how much of the run the codelets cover, against the error that one tolerates.

use super::plot::{LEFT, Plot, RIGHT, TOP};
use crate::axis::Axis;
use crate::model::{Report, Selection};
use maud::{Markup, html};

pub fn render(report: &Report) -> Markup {
    let Some(selection) = &report.selection else { return html! {} };
    let tolerated_steps = selection.curve.iter().take_while(|&&(error, _)| error <= selection.max_error);
    let covered = tolerated_steps.last().map_or(0.0, |&(_, percent)| percent);
    html! {
        section #coverage {
            h2 { "Coverage against tolerated error" }
            (draw(selection, covered))
            p.quiet {
                "With the " (selection.max_error) "% that were tolerated, "
                "codelets can cover " (format!("{covered:.1}%")) " of the run."
                @if covered - selection.matched_coverage >= 0.1 {
                    " The selection gives up a little of that for a shorter replay."
                }
            }
        }
    }
}

/// Draws the curve as a staircase, and marks the percentage that is `covered` at the tolerated error.
fn draw(selection: &Selection, covered: f64) -> Markup {
    let largest_error = selection.curve.last().map_or(0.0, |&(error, _)| error).max(selection.max_error);
    let across = Axis::linear((1.3 * largest_error).min(100.0));
    let plot = Plot { across, up: Axis::linear(100.0), height: 480.0 };

    let mut staircase = format!("M{LEFT} {}", plot.bottom());
    for &(error, percent) in &selection.curve {
        let corner = plot.at_values(error, percent);
        staircase += &format!("H{}V{}", corner.x, corner.y);
    }
    staircase += &format!("H{RIGHT}");

    let chosen = plot.at_values(selection.max_error, covered);
    let marks = html! {
        path.area d={ (staircase) "V" (plot.bottom()) } {}
        path.line d=(staircase) {}
        path.limit d={ "M" (chosen.x) " " (TOP) "V" (plot.bottom()) } {}
        circle.point cx=(chosen.x) cy=(chosen.y) r="9" {}
    };
    plot.render("tolerated error, %", "% of the run in verified codelets", marks)
}
