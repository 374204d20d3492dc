//! Writes reports as control-flow graphs with their counts, for Graphviz.

use crate::listing::{arguments, count, divergence, sizes};
use crate::report::{Block, Report};

/// The first line of every graph, by which we know a file as ours.
pub const OPENING: &str = "digraph freq {";

/// Writes one graph, with a cluster for each report.
pub fn dot(reports: &[Report]) -> String {
    let mut text = format!("{OPENING}\n  node [shape=box];\n");
    for (index, report) in reports.iter().enumerate() {
        let launch = format!("grid {}, block {} {}", sizes(report.grid), sizes(report.block), arguments(report));
        text += &format!("  subgraph cluster_{index} {{\n    {};\n", label(&[report.name.clone(), launch]));
        for block in &report.blocks {
            let node = format!("k{index}b{}", block.id);
            let style = if block.is_known() { "" } else { ", style=dashed" };
            text += &format!("    {node} [{}{style}];\n", block_label(report, block));
            for successor in &block.successors {
                text += &format!("    {node} -> k{index}b{successor};\n");
            }
        }
        text += "  }\n";
    }
    text + "}\n"
}

fn block_label(report: &Report, block: &Block) -> String {
    let mut title = format!("{} {}", block.id, block.name);
    if let Some(line) = block.line {
        title += &format!(", line {line}");
    }
    let runs = match &block.formula {
        Some(formula) if block.count.is_none() => formula.clone(),
        _ => count(block.count),
    };
    let mut lines = vec![title, runs];
    if let Some(branch) = report.branch_of(block.id) {
        lines.push(format!("divergent: {}", divergence(branch)));
    }
    label(&lines)
}

/// Writes a label of several lines, so that Graphviz takes nothing in them for an escape or an entity.
fn label(lines: &[String]) -> String {
    let escape = |line: &String| {
        line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, "?")
    };
    format!("label=\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_label() {
        assert_eq!(super::label(&["a\"];\\N&lt;\n".into(), "b".into()]), r#"label="a\"];\\N&amp;lt;?\nb""#);
    }
}
