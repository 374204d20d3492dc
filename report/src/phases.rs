//! Draws CERE's `_byPhase.png`, which shows each invocation's cycles in the colour of its cluster.

use crate::canvas::{Anchor, Canvas, INK, WHITE};
use crate::numbers::{grouped, short};
use crate::scatter::{Scatter, colour};
use cere_cluster::invocations::Cluster;
use cere_dumps_format::Cycles;

const WIDTH: i32 = 1100;
const HEIGHT: i32 = 560;
// These are the edges of the plot. The legend stands to its right.
const LEFT: i32 = 70;
const RIGHT: i32 = 790;
const TOP: i32 = 64;
const BOTTOM: i32 = 504;
// The invocations are gathered in a grid of this size.
const COLUMNS: usize = 240;
const ROWS: usize = 220;
const GRID_COLOUR: u32 = 0xdfe3e8;

pub fn png(region: &str, times: &[Cycles], clusters: &[Cluster]) -> Vec<u8> {
    let scatter = Scatter::of(times, clusters, COLUMNS, ROWS);
    let mut canvas = Canvas::white(WIDTH, HEIGHT);
    canvas.text(12, 18, Anchor::Start, region);
    draw_axes(&mut canvas, &scatter);
    draw_invocations(&mut canvas, &scatter);
    draw_representatives(&mut canvas, &scatter, clusters);
    canvas.to_png()
}

fn x_of(fraction: f64) -> i32 {
    LEFT + (fraction * f64::from(RIGHT - LEFT)).round() as i32
}

fn y_of(fraction: f64) -> i32 {
    BOTTOM - (fraction * f64::from(BOTTOM - TOP)).round() as i32
}

fn draw_axes(canvas: &mut Canvas, scatter: &Scatter) {
    let cycles_title = if scatter.cycles.is_logarithmic { "cycles (log scale)" } else { "cycles" };
    canvas.text(12, TOP - 18, Anchor::Start, cycles_title);
    canvas.text(x_of(0.5), BOTTOM + 40, Anchor::Middle, "invocation");
    for tick in scatter.cycles.ticks() {
        let y = y_of(scatter.cycles.fraction(tick));
        for x in LEFT..=RIGHT {
            canvas.blend(x, y, GRID_COLOUR, 1.0);
        }
        canvas.text(LEFT - 10, y, Anchor::End, &short(tick));
    }
    for tick in scatter.invocations.ticks() {
        let x = x_of(scatter.invocations.fraction(tick));
        for y in TOP..=BOTTOM {
            canvas.blend(x, y, GRID_COLOUR, 1.0);
        }
        canvas.text(x, BOTTOM + 16, Anchor::Middle, &short(tick));
    }
}

fn draw_invocations(canvas: &mut Canvas, scatter: &Scatter) {
    // The faint strokes come first, so that they hide none of the others.
    let (faint, full): (Vec<_>, Vec<_>) = scatter.strokes.iter().partition(|stroke| stroke.is_faint);
    for stroke in faint.into_iter().chain(full) {
        let colour = if stroke.is_faint { mix_with_white(colour(stroke.cluster)) } else { colour(stroke.cluster) };
        canvas.stroke(x_of(stroke.across), y_of(stroke.to), y_of(stroke.from), 2, colour);
    }
}

fn mix_with_white(colour: u32) -> u32 {
    let lighten = |channel: u8| 0xa0 + (u32::from(channel) * 0x5f / 0xff) as u8;
    u32::from_be_bytes(colour.to_be_bytes().map(lighten))
}

/// Rings each cluster's representative in the plot, and gives it a line in the legend.
fn draw_representatives(canvas: &mut Canvas, scatter: &Scatter, clusters: &[Cluster]) {
    let total = clusters.iter().map(|cluster| cluster.total).sum::<Cycles>().float().max(1.0);
    draw_legend_line(canvas, TOP, "representative", "members", "time");
    for (index, cluster) in clusters.iter().enumerate() {
        let (across, up) = scatter.locate(cluster);
        draw_ring(canvas, x_of(across), y_of(up), colour(index));

        let y = TOP + 26 + 24 * index as i32;
        let invocation = cluster.representative.invocation.to_string();
        let share = format!("{:.1}%", 100.0 * cluster.total.float() / total);
        draw_ring(canvas, RIGHT + 30, y, colour(index));
        draw_legend_line(canvas, y, &invocation, &grouped(cluster.size), &share);
    }
}

fn draw_ring(canvas: &mut Canvas, x: i32, y: i32, colour: u32) {
    canvas.disc(x, y, 8, INK);
    canvas.disc(x, y, 6, WHITE);
    canvas.disc(x, y, 4, colour);
}

fn draw_legend_line(canvas: &mut Canvas, y: i32, representative: &str, members: &str, share: &str) {
    canvas.text(RIGHT + 40, y, Anchor::Start, &format!("{representative:>14} {members:>12} {share:>6}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_phase_has_its_own_colour_at_its_own_place() {
        let times: Vec<_> = (0..1000).map(|index| Cycles(if index < 500 { 9000 } else { 3000 })).collect();
        let bytes = png("r", &times, &cere_cluster::invocations::cluster(&times));
        let mut channels = vec![0; (3 * WIDTH * HEIGHT) as usize];
        png::Decoder::new(std::io::Cursor::new(bytes)).read_info().unwrap().next_frame(&mut channels).unwrap();
        let (pixels, _) = channels.as_chunks::<3>();

        // Returns in which tenth of the plot's height a cluster's colour is, near a fraction of its width.
        let tenth_of_height = |across: f64, cluster: usize| {
            let [_, wanted @ ..] = colour(cluster).to_be_bytes();
            let y = (TOP..BOTTOM).find(|y| pixels[(y * WIDTH + x_of(across)) as usize..][..8].contains(&wanted))?;
            Some((BOTTOM - y) * 10 / (BOTTOM - TOP))
        };
        assert_eq!([tenth_of_height(0.3, 0), tenth_of_height(0.3, 1)], [Some(9), None]);
        assert_eq!([tenth_of_height(0.7, 0), tenth_of_height(0.7, 1)], [None, Some(3)]);
    }
}
