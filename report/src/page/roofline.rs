//! The roofline plot: the counted regions' speed against their arithmetic intensity, under the machine's ceilings.

use super::markup::link;
use super::plot::{Plot, Position, RIGHT};
use super::standing::Standing;
use crate::axis::Axis;
use crate::model::{Ceilings, Region, Report};
use crate::numbers::rounded;
use cere_roofs::{Bandwidth, Roofs};
use maud::{Markup, html};
use std::collections::BTreeMap;

/// More labels would hide the points. The others show their names on hovering.
const MAX_LABELS: usize = 8;
const LABEL_HEIGHT: f64 = 28.0;

#[derive(Debug, PartialEq)]
pub struct Point {
    pub flops_per_byte: f64,
    pub gflops: f64,
    /// Whether the counts are of the machine code, and not of the IR.
    pub is_on_machine: bool,
}

/// Whether a region has a place in the plot.
#[derive(Debug, PartialEq)]
pub enum Placement {
    NotCounted,
    LeftOut(&'static str),
    At(Point),
}

/// A point, and the position of its region in the report.
struct Plotted {
    region: usize,
    point: Point,
}

/// Places a region by its counts on the machine, or else by those in the IR.
pub fn place(region: &Region) -> Placement {
    let on_machine = region.flops.as_ref().filter(|flops| flops.under_roofs);
    let (flops, bytes, seconds) = match (on_machine, &region.counts) {
        (Some(counted), _) => (counted.sum.flops, counted.sum.bytes(), Some(counted.seconds)),
        (None, Some(counted)) => (counted.totals.flops, counted.totals.bytes(), counted.seconds),
        (None, None) if region.flops.is_some() => return Placement::LeftOut("timed on another processor"),
        (None, None) => return Placement::NotCounted,
    };
    if region.kind == "openmp" {
        return Placement::LeftOut("parallel, and the ceilings are one core's");
    }
    if matches!(Standing::of(region), Standing::WrongTime | Standing::WrongResult) {
        return Placement::LeftOut("its replay does not match");
    }
    let Some(seconds) = seconds.filter(|&seconds| seconds > 0.0) else {
        return Placement::LeftOut("counted in part, or timed on another processor");
    };
    if flops == 0 {
        return Placement::LeftOut("no floating-point operations");
    }
    if bytes == 0 {
        return Placement::LeftOut("no loads or stores");
    }
    Placement::At(Point {
        flops_per_byte: flops as f64 / bytes as f64,
        gflops: flops as f64 / seconds / 1e9,
        is_on_machine: on_machine.is_some(),
    })
}

/// Says where a region stands under the ceilings, or why it has no place. Returns `None` if it has not been counted.
pub fn sentence(report: &Report, region: &Region) -> Option<String> {
    let roofs = &report.roofs.as_ref()?.roofs;
    let Point { flops_per_byte, gflops, .. } = match place(region) {
        Placement::NotCounted => return None,
        Placement::LeftOut(reason) => return Some(format!("It has no place under the roofline ({reason}).")),
        Placement::At(point) => point,
    };
    let ceiling = |bandwidth: &Bandwidth| {
        let gflops = (bandwidth.gigabytes_per_second * flops_per_byte).min(roofs.double_gflops);
        format!("{} from {}", rounded(gflops), bandwidth.level)
    };
    let ceilings: Vec<_> = roofs.bandwidths.iter().map(ceiling).collect();
    Some(format!(
        "It runs at {} GFLOP/s, with {} FLOPs a byte. At that intensity one core could reach {}, and its peak in double precision is {}.",
        rounded(gflops),
        rounded(flops_per_byte),
        ceilings.join(", "),
        rounded(roofs.double_gflops)
    ))
}

pub fn render(report: &Report) -> Markup {
    let Some(Ceilings { roofs, processor }) = &report.roofs else { return html! {} };
    let mut points = Vec::new();
    let mut left_out = BTreeMap::<&str, Vec<&str>>::new();
    for (position, region) in report.regions.iter().enumerate() {
        match place(region) {
            Placement::At(point) => points.push(Plotted { region: position, point }),
            Placement::LeftOut(reason) => left_out.entry(reason).or_default().push(region.short_place()),
            Placement::NotCounted => {}
        }
    }
    if points.is_empty() && left_out.is_empty() {
        return html! {};
    }
    html! {
        section #roofline {
            h2 { "Roofline" }
            (draw(report, roofs, &points))
            ul.legend {
                @for (index, bandwidth) in roofs.bandwidths.iter().enumerate() {
                    li {
                        span.dash.{ "level" (index) } {}
                        (bandwidth.level) " " (rounded(bandwidth.gigabytes_per_second)) " GB/s"
                    }
                }
            }
            p.quiet {
                "A region is bounded by the peak, and by the slope of the level that holds its data. Those were \
                 measured on one core of " (processor) ", with " (roofs.instructions) "."
                @if points.iter().any(|plotted| !plotted.point.is_on_machine) {
                    " Hollow points are counted in the IR, which leaves out libraries."
                }
                @for (reason, places) in left_out { " Not shown (" (reason) "): " (places.join(", ")) "." }
            }
        }
    }
}

fn draw(report: &Report, roofs: &Roofs, points: &[Plotted]) -> Markup {
    let plot = frame(roofs, points);
    let marks = html! {
        (peaks(&plot, roofs))
        (slopes(&plot, roofs))
        (labels(report, &plot, points))
        @for plotted in points { (dot(report, &plot, plotted)) }
    };
    plot.render("FLOPs for each byte loaded or stored", "GFLOP/s", marks)
}

/// Chooses axes that hold every point, and every ridge at which a bandwidth's slope meets the peak.
fn frame(roofs: &Roofs, points: &[Plotted]) -> Plot {
    let mut intensities = vec![0.1, 1.0];
    intensities.extend(points.iter().map(|plotted| plotted.point.flops_per_byte));
    intensities.extend(roofs.bandwidths.iter().map(|bandwidth| roofs.single_gflops / bandwidth.gigabytes_per_second));
    let mut speeds = vec![1.0, roofs.single_gflops];
    speeds.extend(points.iter().map(|plotted| plotted.point.gflops));

    let least = |values: &[f64]| values.iter().copied().fold(f64::MAX, f64::min);
    let most = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    Plot {
        across: Axis::logarithmic(least(&intensities) / 3.0, most(&intensities) * 8.0),
        up: Axis::logarithmic(least(&speeds) / 2.0, most(&speeds) * 2.0),
        height: 480.0,
    }
}

/// Draws the two flat ceilings. Each starts where the fastest level's slope reaches it.
fn peaks(plot: &Plot, roofs: &Roofs) -> Markup {
    let fastest = roofs.bandwidths.iter().map(|bandwidth| bandwidth.gigabytes_per_second).reduce(f64::max);
    let peak = |precision: &str, gflops: f64, label_offset: f64| {
        let start = plot.at_values(fastest.map_or(plot.across.low, |fastest| gflops / fastest), gflops);
        html! {
            path.roof d={ "M" (start.x) " " (start.y) "H" (RIGHT) } {}
            text.end x=(RIGHT) y=(start.y + label_offset) { (precision) " precision: " (rounded(gflops)) }
        }
    };
    html! {
        (peak("single", roofs.single_gflops, -12.0))
        (peak("double", roofs.double_gflops, 28.0))
    }
}

/// Draws each level's bandwidth, from where it enters the plot up to the higher peak.
fn slopes(plot: &Plot, roofs: &Roofs) -> Markup {
    html! {
        @for (index, bandwidth) in roofs.bandwidths.iter().enumerate() {
            @let speed = bandwidth.gigabytes_per_second;
            @let lowest_intensity = plot.across.low.max(plot.up.low / speed);
            @let start = plot.at_values(lowest_intensity, lowest_intensity * speed);
            @let end = plot.at_values(roofs.single_gflops / speed, roofs.single_gflops);
            path.roof.{ "level" (index) } d={ "M" (start.x) " " (start.y) "L" (end.x) " " (end.y) } {}
        }
    }
}

/// Names the hottest regions. The regions of one program tend to lie close together, so their names stand apart in a
/// column, with a line to each.
fn labels(report: &Report, plot: &Plot, points: &[Plotted]) -> Markup {
    let mut labelled: Vec<(&Region, Position)> = Vec::new();
    for Plotted { region, point } in points.iter().take(MAX_LABELS) {
        labelled.push((&report.regions[*region], plot.at_values(point.flops_per_byte, point.gflops)));
    }
    // The column stands to the right of the points, but leaves room for the names.
    let beside_points = labelled.iter().map(|(_, position)| position.x + 90.0).fold(0.0, f64::max);
    let column = beside_points.min(plot.at_fractions(0.78, 0.0).x);

    // From the bottom up, each name goes a little below its point, or else just above the last name.
    labelled.sort_by(|(_, a), (_, b)| b.y.total_cmp(&a.y));
    let mut rows = Vec::new();
    let mut row = plot.bottom() + LABEL_HEIGHT / 2.0;
    for (_, position) in &labelled {
        row = (position.y + 40.0).min(row - LABEL_HEIGHT);
        rows.push(row);
    }
    html! {
        @for ((region, position), row) in labelled.into_iter().zip(rows) {
            path.leader d={ "M" (position.x) " " (position.y) "L" (column) " " (row) } {}
            text.label x=(column + 6.0) y=(row + 8.0) { (region.short_place()) }
        }
    }
}

/// Draws one region's point, which is the larger the more of the run the region takes.
fn dot(report: &Report, plot: &Plot, plotted: &Plotted) -> Markup {
    let region = &report.regions[plotted.region];
    let Point { flops_per_byte, gflops, is_on_machine } = plotted.point;
    let centre = plot.at_values(flops_per_byte, gflops);
    let radius = (7.0 + region.percent.min(100.0).sqrt()).round();
    html! {
        a href=(link(plotted.region)) {
            title { (region.place) ": " (rounded(gflops)) " GFLOP/s at " (rounded(flops_per_byte)) " FLOPs a byte" }
            circle.point.hollow[!is_on_machine] cx=(centre.x) cy=(centre.y) r=(radius) {}
        }
    }
}
