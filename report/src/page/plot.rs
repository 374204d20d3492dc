//! The frame of an SVG plot: its axes, grid and labels.
//!
//! The SVG's units are fine enough for whole numbers to place everything, which keeps a page of 500 plots small.

use crate::axis::Axis;
use crate::numbers::short;
use maud::{Markup, html};

pub const LEFT: f64 = 110.0;
pub const TOP: f64 = 50.0;
const WIDTH: f64 = 960.0;
pub const RIGHT: f64 = LEFT + WIDTH;

/// A position in the SVG's units, in which `y` grows downwards.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub x: f64,
    pub y: f64,
}

pub struct Plot {
    pub across: Axis,
    pub up: Axis,
    pub height: f64,
}

impl Plot {
    pub fn bottom(&self) -> f64 {
        TOP + self.height
    }

    pub fn at_fractions(&self, across: f64, up: f64) -> Position {
        Position { x: (LEFT + across * WIDTH).round(), y: (TOP + (1.0 - up) * self.height).round() }
    }

    pub fn at_values(&self, across: f64, up: f64) -> Position {
        self.at_fractions(self.across.fraction(across), self.up.fraction(up))
    }

    /// Draws the frame around `content`.
    pub fn render(&self, across_title: &str, up_title: &str, content: Markup) -> Markup {
        let bottom = self.bottom();
        let scale = |axis: Axis| if axis.is_logarithmic { " (log scale)" } else { "" };
        html! {
            svg.plot viewBox={ "0 0 " (RIGHT + 30.0) " " (bottom + 76.0) }
                role="img" aria-label={ (up_title) " against " (across_title) } {
                @for tick in self.up.ticks() {
                    @let y = self.at_values(self.across.low, tick).y;
                    path.grid d={ "M" (LEFT) " " (y) "H" (RIGHT) } {}
                    text.end x=(LEFT - 14.0) y=(y + 8.0) { (short(tick)) }
                }
                @for tick in self.across.ticks() {
                    @let x = self.at_values(tick, self.up.low).x;
                    path.grid d={ "M" (x) " " (TOP) "V" (bottom) } {}
                    text.middle x=(x) y=(bottom + 34.0) { (short(tick)) }
                }
                text x="0" y="24" { (up_title) (scale(self.up)) }
                text.middle x=(LEFT + WIDTH / 2.0) y=(bottom + 68.0) { (across_title) (scale(self.across)) }
                (content)
            }
        }
    }
}
