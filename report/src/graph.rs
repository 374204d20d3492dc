//! Writes CERE's `graph_.dot`, which shows which regions run inside which.

use cere_cluster::hot::Stack;
use cere_dumps_format::RegionId;
use std::collections::BTreeMap;

pub struct Node<'a> {
    pub region: RegionId,
    pub name: &'a str,
    /// The percentage of the run in this region itself.
    pub own: f64,
    /// The percentage of the run in this region and in those inside it.
    pub inclusive: f64,
}

/// Returns the graph in Graphviz's language. An edge leads from a region to each one that ran directly inside it, and
/// is labelled with the percentage of the run in which it did.
pub fn dot(nodes: &[Node], stacks: &[Stack]) -> String {
    let mut text = String::from("digraph regions {\n  node [shape=box, style=filled, fontname=Helvetica];\n");
    for (id, Node { name, own, inclusive, .. }) in nodes.iter().enumerate() {
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "_");
        // A hot region gets a deeper orange, but not so deep that its label is hard to read.
        let saturation = (own / 100.0).sqrt().min(0.7);
        let label = format!("{id} {name} {own:.1} ({inclusive:.1})");
        text += &format!("  {id} [label=\"{label}\", fillcolor=\"0.08 {saturation:.2} 1\"];\n");
    }
    for ((outer, inner), percent) in edges(nodes, stacks) {
        text += &format!("  {outer} -> {inner} [label=\" {percent:.1}\"];\n");
    }
    text + "}\n"
}

/// Sums the percentages for each pair of positions in `nodes`. An edge passes over the regions that have no node.
fn edges(nodes: &[Node], stacks: &[Stack]) -> BTreeMap<(usize, usize), f64> {
    let positions: BTreeMap<_, _> = nodes.iter().enumerate().map(|(position, node)| (node.region, position)).collect();
    let mut edges = BTreeMap::new();
    for stack in stacks {
        let path: Vec<_> = stack.regions.iter().filter_map(|region| positions.get(region).copied()).collect();
        for pair in path.windows(2) {
            *edges.entry((pair[0], pair[1])).or_default() += 100.0 * stack.share;
        }
    }
    edges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_pass_over_unlisted_regions_and_a_name_cannot_leave_its_label() {
        let stack = |regions: &[u64], share| Stack { regions: regions.iter().copied().map(RegionId).collect(), share };
        let nodes = [(1, "a", 10.0, 100.0), (3, "b\"];\\N.1", 90.0, 90.0)];
        let nodes = nodes.map(|(id, name, own, inclusive)| Node { region: RegionId(id), name, own, inclusive });
        let text = dot(&nodes, &[stack(&[1], 0.1), stack(&[1, 2, 3], 0.5), stack(&[1, 3], 0.4)]);
        assert!(text.contains("  1 [label=\"1 b____N.1 90.0 (90.0)\"") && text.contains("0 -> 1 [label=\" 90.0\"]"));
        assert_eq!(text.matches("->").count(), 1);
    }
}
