//! Where the time goes: each region is a bar as wide as its share of the run, under the region that it runs in.

use super::link;
use super::standing::Standing;
use crate::model::Report;
use maud::{Markup, html};
use std::collections::{BTreeMap, BTreeSet};

/// A narrower bar could not be seen.
const MIN_PERCENT: f64 = 0.1;

#[derive(Debug, PartialEq)]
pub struct Bar {
    pub region: usize,
    pub depth: usize,
    pub left: f64,
    pub percent: f64,
}

/// Lays out the regions at `depth` in `stacks`, which are alike up to there, and all that is inside them.
fn lay_out(stacks: &[(&[usize], f64)], depth: usize, mut left: f64, bars: &mut Vec<Bar>) {
    let mut groups = BTreeMap::<usize, (f64, Vec<_>)>::new();
    for &(path, percent) in stacks.iter().filter(|stack| stack.0.len() > depth) {
        let (sum, members) = groups.entry(path[depth]).or_default();
        *sum += percent;
        members.push((path, percent));
    }
    let mut groups: Vec<_> = groups.into_iter().filter(|(_, (percent, _))| *percent >= MIN_PERCENT).collect();
    groups.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
    for (region, (percent, members)) in groups {
        bars.push(Bar { region, depth, left, percent });
        lay_out(&members, depth + 1, left, bars);
        left += percent;
    }
}

pub fn bars(report: &Report) -> Vec<Bar> {
    let shown = |regions: &[usize]| regions.iter().copied().filter(|&region| !report.is_minor(region)).collect();
    let paths: Vec<Vec<_>> = report.stacks.iter().map(|stack| shown(&stack.regions)).collect();
    let stacks = paths.iter().zip(&report.stacks).map(|(path, stack)| (&path[..], stack.percent));
    let mut bars = Vec::new();
    lay_out(&stacks.collect::<Vec<_>>(), 0, 0.0, &mut bars);
    bars
}

pub fn render(report: &Report) -> Markup {
    let bars = bars(report);
    let Some(deepest) = bars.iter().map(|bar| bar.depth).max() else { return html! {} };
    let standings: BTreeSet<_> = bars.iter().map(|bar| Standing::of(&report.regions[bar.region])).collect();
    html! {
        section #nesting {
            h2 { "Where the time goes" }
            p.quiet {
                "Each bar is a region, as wide as its share of the samples, under the region that it runs in. "
                "A traced region's share in the table is timed, in another run, so the two may differ."
            }
            .bars style={ "--rows:" (deepest + 2) } {
                span.whole style="--row:0;left:0;width:100%" { "the whole run" }
                @for Bar { region: position, depth, left, percent } in bars {
                    @let (region, standing) = (&report.regions[position], Standing::of(&report.regions[position]));
                    a.(standing.class()) href=(link(position))
                        style=(format!("--row:{};left:{left:.2}%;width:{percent:.2}%", depth + 1))
                        title={
                            (region.place) " in " (region.function)
                            (format!("\nabout {percent:.1}% of the run here\n{}", standing.name()))
                        } {
                        @if percent >= 3.0 {
                            @if region.selected { "★ " }
                            (region.function) " " i { (region.short_place()) }
                        }
                    }
                }
            }
            ul.legend {
                @for standing in standings { li { (standing.badge()) " " (standing.meaning()) } }
                @if report.regions.iter().any(|region| region.selected) { li { "★ selected to stand for the run" } }
            }
        }
    }
}
