//! Leaves in the object what `cere size` reports of each function's IR.

use cere_fuse::Technique;
use cere_fuse::note::Note;
use cere_llvm::{Function, Module};

pub fn leave(module: Module, technique: Technique, with_graphs: bool) {
    let note = |function: Function| Note {
        technique,
        symbol: function.global().symbol(),
        is_local: function.global().is_private(),
        instructions: function.instructions().count() as u64,
        graph: if with_graphs { graph(function) } else { String::new() },
    };
    let emitted = module.definitions().into_iter().filter(|function| !function.is_only_for_inlining());
    module.append_assembly(&Note::assembly(&emitted.map(note).collect::<Vec<_>>()));
}

/// The function's blocks and edges, in Graphviz's language.
fn graph(function: Function) -> String {
    // Printing a value numbers its whole function, so the function is printed once. An empty line parts its blocks.
    let text = function.value().text();
    let body = text.split_once(" {\n").map_or("", |(_, body)| body).trim_end().trim_end_matches('}');
    let blocks: Vec<_> = function.blocks().collect();
    let mut dot = format!("digraph {{\n  {};\n  node [shape=box, fontname=monospace];\n", label([&*function.name()]));
    for (index, (block, text)) in blocks.iter().zip(body.split("\n\n")).enumerate() {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("#dbg_"));
        dot += &format!("  b{index} [{}];\n", label(lines.map(without_annotations)));
        for successor in block.successors() {
            if let Some(next) = blocks.iter().position(|&other| other == successor) {
                dot += &format!("  b{index} -> b{next};\n");
            }
        }
    }
    dot + "}\n"
}

/// Cuts metadata and the list of predecessors off a line of IR.
fn without_annotations(line: &str) -> &str {
    let end = [", !", "  ; preds"].into_iter().filter_map(|start| line.find(start)).min();
    line[..end.unwrap_or(line.len())].trim_end()
}

/// A label of lines that are flush left, in which nothing is an escape or an entity.
fn label<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let escape = |line: &str| {
        line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, "?") + "\\l"
    };
    format!("label=\"{}\"", lines.into_iter().map(escape).collect::<String>())
}
