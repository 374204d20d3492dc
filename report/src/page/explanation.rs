//! The part of a region's section that says why it takes its time.

use super::markup::prose;
use super::roofline;
use crate::explanation::{Explanation, Line};
use crate::model::{Region, Report};
use maud::{Markup, html};

fn lines(title: &str, lines: &[Line]) -> Markup {
    html! {
        @if !lines.is_empty() {
            table.lines {
                tr { th.number { "Samples, %" } th { (title) } th {} }
                @for line in lines {
                    tr {
                        td.number { (line.share()) }
                        td.quiet { (line.place()) }
                        td {
                            code { (line.text) }
                            @for remark in &line.remarks { div.quiet { (remark) } }
                        }
                    }
                }
            }
        }
    }
}

pub fn render(report: &Report, region: &Region, explanation: &Explanation) -> Markup {
    let of_loop = explanation.hottest_loop.iter().flat_map(|hottest| hottest.sentences());
    html! {
        h3 { "Where its time goes" }
        (lines("Its own lines", &explanation.lines))
        (lines("In what it calls", &explanation.called_lines))
        @for sentence in of_loop.chain(roofline::sentence(report, region)).chain(explanation.notes.iter().cloned()) {
            p { (prose(&sentence)) }
        }
    }
}
