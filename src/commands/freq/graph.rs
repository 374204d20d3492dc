//! Reports as a Graphviz graph.

use super::listing::{arguments, count, divergence, sizes};
use super::report::Report;

/// A label of several lines, in which nothing is an escape or an entity.
fn label(lines: impl IntoIterator<Item = String>) -> String {
    let escape = |line: String| {
        line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, "?")
    };
    format!("label=\"{}\"", lines.into_iter().map(escape).collect::<Vec<_>>().join("\\n"))
}

pub fn dot(reports: &[Report]) -> String {
    let mut lines = vec!["digraph freq {".to_owned(), "  node [shape=box];".into()];
    for (index, report) in reports.iter().enumerate() {
        let launch = format!("grid {}, block {} {}", sizes(report.grid), sizes(report.block), arguments(report));
        lines.push(format!("  subgraph cluster_{index} {{\n    {};", label([report.name.clone(), launch])));
        for block in &report.blocks {
            let branch = report.branches.iter().find(|branch| branch.block == block.id);
            let name = format!(
                "{} {}{}",
                block.id,
                block.name,
                block.line.map(|line| format!(", line {line}")).unwrap_or_default()
            );
            let runs = block.formula.clone().filter(|_| block.count.is_none()).unwrap_or_else(|| count(block.count));
            let text =
                [name, runs].into_iter().chain(branch.map(|branch| format!("divergent: {}", divergence(branch))));
            let style = if block.count.is_none() && block.formula.is_none() { ", style=dashed" } else { "" };
            lines.push(format!("    k{index}b{} [{}{style}];", block.id, label(text)));
            lines.extend(block.successors.iter().map(|next| format!("    k{index}b{} -> k{index}b{next};", block.id)));
        }
        lines.push("  }".into());
    }
    lines.join("\n") + "\n}\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_label() {
        assert_eq!(super::label(["a\"];\\N&lt;\n".into(), "b".into()]), r#"label="a\"];\\N&amp;lt;?\nb""#);
    }
}
