//! Shows a region's trace: the plot of its invocations, and the table of its clusters.

use super::plot::{Plot, Position};
use crate::model::{Trace, Verdict};
use crate::numbers::{bytes, count, grouped, short};
use crate::scatter::{Scatter, colour};
use cere_cluster::invocations::{Cluster, Member};
use cere_dumps_format::Cycles;
use maud::{Markup, html};
use std::collections::BTreeMap;

pub fn render(trace: &Trace, verdict: Option<&Verdict>) -> Markup {
    let is_paired = verdict.is_some_and(|verdict| !verdict.paired.is_empty());
    html! {
        h3 { (count(trace.invocations, "invocation")) " in " (count(trace.clusters.len() as u64, "cluster")) }
        @if let Some(scatter) = &trace.scatter {
            (draw(scatter, &trace.clusters))
            p.quiet { "Colours are clusters, and rings their representatives. Pale dots are rare." }
        }
        .scrolls {
            table.clusters {
                tr {
                    th { "Representative" }
                    th.number { "Members" }
                    th.number { "Time" }
                    th.number { "Cycles" }
                    @if is_paired {
                        th.number title="Cycles, timed side by side" { "App : replay" }
                        th.number { "Dump" }
                    }
                }
                @for index in 0..trace.clusters.len() { (cluster_row(trace, index, verdict)) }
            }
        }
    }
}

fn css_colour(cluster: usize) -> String {
    format!("#{:06x}", colour(cluster))
}

/// An SVG path of vertical lines. Its moves are relative, since those take fewer digits.
#[derive(Default)]
struct Lines {
    path: String,
    pen: Position,
}

impl Lines {
    fn add(&mut self, from: Position, to: Position) {
        self.path += &format!("m{} {}v{}", from.x - self.pen.x, from.y - self.pen.y, to.y - from.y);
        self.pen = to;
    }
}

fn draw(scatter: &Scatter, clusters: &[Cluster]) -> Markup {
    let plot = Plot { across: scatter.invocations, up: scatter.cycles, height: 360.0 };
    // There is one path for each colour. The faint ones sort first, so that they hide none of the others.
    let mut paths = BTreeMap::<(bool, usize), Lines>::new();
    for stroke in &scatter.strokes {
        let is_full = !stroke.is_faint;
        let lines = paths.entry((is_full, stroke.cluster)).or_default();
        lines.add(plot.at_fractions(stroke.across, stroke.from), plot.at_fractions(stroke.across, stroke.to));
    }
    let marks = html! {
        @for ((is_full, cluster), lines) in paths {
            path.marks.faint[!is_full] stroke=(css_colour(cluster)) d=(lines.path) {}
        }
        @for (index, cluster) in clusters.iter().enumerate() {
            @let (across, up) = scatter.locate(cluster);
            @let centre = plot.at_fractions(across, up);
            circle.chosen cx=(centre.x) cy=(centre.y) r="11" fill=(css_colour(index)) {}
        }
    };
    plot.render("invocation", "cycles", marks)
}

/// The member of a cluster that was replayed, which is its representative or its spare.
struct Replayed {
    member: Member,
    in_application: Cycles,
    in_replay: Cycles,
    dump_bytes: u64,
}

fn replayed(cluster: &Cluster, verdict: &Verdict) -> Option<Replayed> {
    for (captured, &(in_application, in_replay)) in verdict.representatives.iter().zip(&verdict.paired) {
        let mut candidates = std::iter::once(cluster.representative).chain(cluster.spare);
        if let Some(member) = candidates.find(|member| member.invocation == captured.invocation) {
            return Some(Replayed { member, in_application, in_replay, dump_bytes: captured.dump_bytes });
        }
    }
    None
}

fn cluster_row(trace: &Trace, index: usize, verdict: Option<&Verdict>) -> Markup {
    let cluster = &trace.clusters[index];
    let replayed = verdict.and_then(|verdict| replayed(cluster, verdict));
    let member = replayed.as_ref().map_or(cluster.representative, |replayed| replayed.member);
    let percent = 100.0 * cluster.total.float() / trace.total.float().max(1.0);
    html! {
        tr {
            td { span.swatch style={ "background:" (css_colour(index)) } {} (member.invocation) }
            td.number { (grouped(cluster.size)) }
            td.number { (format!("{percent:.1}%")) }
            td.number { (short(member.cycles.float())) }
            @if let Some(replayed) = replayed {
                td.number { (short(replayed.in_application.float())) " : " (short(replayed.in_replay.float())) }
                td.number { (bytes(replayed.dump_bytes)) }
            }
        }
    }
}
