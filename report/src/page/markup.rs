//! The small pieces of HTML that several parts of the page share.

use maud::{Markup, html};

/// Sets a text, with what stands between backquotes as code.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Returns the id of the section of the region at `position`.
pub fn section_id(position: usize) -> String {
    format!("r{position}")
}

/// Returns the link to the section of the region at `position`.
pub fn link(position: usize) -> String {
    format!("#{}", section_id(position))
}
