//! Shows where the time goes: each region is a bar as wide as its share of the run, under the region that it runs in.

use super::markup::link;
use super::standing::Standing;
use crate::model::{Report, Stack};
use maud::{Markup, html};
use std::collections::{BTreeMap, BTreeSet};

/// A narrower bar could not be seen.
const MIN_PERCENT: f64 = 0.1;
/// A narrower bar has no room for a label.
const MIN_LABELLED_PERCENT: f64 = 3.0;

/// One region in one nest of regions. A region that has several callers has a bar under each.
#[derive(Debug, PartialEq)]
pub struct Bar {
    /// The region's position in the report.
    pub region: usize,
    pub depth: usize,
    /// The bar's left edge, in percent of the width.
    pub left: f64,
    pub percent: f64,
}

/// The stacks that pass through one bar.
#[derive(Default)]
struct Group<'a> {
    percent: f64,
    stacks: Vec<&'a Stack>,
}

pub fn bars(report: &Report) -> Vec<Bar> {
    let mut stacks = Vec::new();
    for stack in &report.stacks {
        let regions = stack.regions.iter().copied().filter(|&position| !report.is_minor(position)).collect();
        stacks.push(Stack { regions, percent: stack.percent });
    }
    let mut bars = Vec::new();
    lay_out(&Vec::from_iter(&stacks), 0, 0.0, &mut bars);
    bars
}

/// Adds the bars of the regions at `depth` in `stacks`, widest first, and those of all the regions inside them. The
/// stacks are alike up to that depth.
fn lay_out(stacks: &[&Stack], depth: usize, mut left: f64, bars: &mut Vec<Bar>) {
    let mut groups = BTreeMap::<usize, Group>::new();
    for &stack in stacks {
        if let Some(&region) = stack.regions.get(depth) {
            let group = groups.entry(region).or_default();
            group.percent += stack.percent;
            group.stacks.push(stack);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().filter(|(_, group)| group.percent >= MIN_PERCENT).collect();
    groups.sort_by(|(_, a), (_, b)| b.percent.total_cmp(&a.percent));
    for (region, group) in groups {
        bars.push(Bar { region, depth, left, percent: group.percent });
        lay_out(&group.stacks, depth + 1, left, bars);
        left += group.percent;
    }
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
                @for bar in &bars { (render_bar(report, bar)) }
            }
            ul.legend {
                @for standing in standings { li { (standing.badge()) " " (standing.meaning()) } }
                @if report.regions.iter().any(|region| region.selected) { li { "★ selected to stand for the run" } }
            }
        }
    }
}

fn render_bar(report: &Report, bar: &Bar) -> Markup {
    let region = &report.regions[bar.region];
    let standing = Standing::of(region);
    let style = format!("--row:{};left:{:.2}%;width:{:.2}%", bar.depth + 1, bar.left, bar.percent);
    let tooltip = format!(
        "{} in {}\nabout {:.1}% of the run here\n{}",
        region.place,
        region.function,
        bar.percent,
        standing.name()
    );
    html! {
        a.(standing.class()) href=(link(bar.region)) style=(style) title=(tooltip) {
            @if bar.percent >= MIN_LABELLED_PERCENT {
                @if region.selected { "★ " }
                (region.function) " " i { (region.short_place()) }
            }
        }
    }
}
