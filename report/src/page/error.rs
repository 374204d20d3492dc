//! Shows a replay's error with its noise, as text and as a small picture.

use crate::model::Verdict;
use maud::{Markup, html};

// The strip is 100 units wide. An error of zero is at its middle, and the tolerated errors reach this far to each side.
const MIDDLE: f64 = 50.0;
const TOLERATED_REACH: f64 = 23.0;

/// Returns text such as `−1.2% ± 0.4`, or `None` for a codelet that was not timed.
pub fn text(verdict: &Verdict) -> Option<String> {
    let error = verdict.signed_error()?;
    let text = match verdict.noise {
        Some(noise) => format!("{error:+.1}% ± {noise:.1}"),
        None => format!("{error:+.1}%, unpaired"),
    };
    Some(text.replace('-', "−"))
}

/// Draws the error and its interval, on a strip in which the tolerated errors are shaded.
pub fn strip(verdict: &Verdict) -> Markup {
    let Some(error) = verdict.signed_error() else { return html! {} };
    let x_of = |error: f64| (MIDDLE + TOLERATED_REACH * error / verdict.max_error.max(0.01)).clamp(4.0, 96.0).round();
    html! {
        svg.strip viewBox="0 0 100 14" role="img" {
            title {
                "Left of the middle, the replay is faster than the application. Shaded: within " (verdict.max_error) "%"
            }
            rect x=(MIDDLE - TOLERATED_REACH) width=(2.0 * TOLERATED_REACH) height="14" {}
            path.zero d={ "M" (MIDDLE) " 0V14" } {}
            @if let Some(noise) = verdict.noise {
                path.interval d={ "M" (x_of(error - noise)) " 7H" (x_of(error + noise)) } {}
            }
            circle cx=(x_of(error)) cy="7" r="3" {}
        }
    }
}
