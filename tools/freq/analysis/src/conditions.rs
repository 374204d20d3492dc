//! A kernel's edges with their conditions, in CUDAsap's notation.

use crate::nest::{self, Graph};
use crate::scalar::{signed, to_float};
use cere_dumps_format::kernel::{BlockId, Kernel, Kind, Operation, Register, Sign, Source, Type, ValueId};
use petgraph::algo::dominators::{Dominators, simple_fast};
use std::collections::BTreeSet;

/// An expression is cut short, with the value's number, after this many operations.
const MAX_OPERATIONS: usize = 200;

struct Notation<'a> {
    kernel: &'a Kernel,
    graph: Graph,
    dominators: Dominators<BlockId>,
}

/// The plain graph, and the one in which each condition is joined with the earlier ones on the same axes.
pub fn condition_graphs(kernel: &Kernel) -> [String; 2] {
    let graph = nest::graph(|block| kernel.blocks[block].end.successors());
    let notation = Notation { kernel, dominators: simple_fast(&graph, 0), graph };
    let scalars = kernel.parameters.iter().filter(|parameter| parameter.kind != Kind::Pointer);
    let arguments: String = scalars.map(|parameter| format!("[{}]{};", parameter.argument, parameter.name)).collect();
    let recurrence = |id: ValueId| Some(format!("[v{id},{}]{};", kernel.values[id].block, notation.recurrence(id)?.0));
    let recurrences: String = (0..kernel.values.len()).filter_map(recurrence).collect();
    let edges: BTreeSet<_> = notation.graph.all_edges().map(|(from, to, ())| (from, to)).collect();
    [Notation::condition, Notation::joined].map(|write| {
        let lines: String =
            edges.iter().map(|&(from, to)| format!("{to};{from};{}\n", write(&notation, from, to))).collect();
        format!("{arguments}\n{recurrences}\n{lines}")
    })
}

impl Notation<'_> {
    fn dominating(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        self.dominators.dominators(block).into_iter().flatten()
    }

    /// For an induction variable: `{start,operation,step}`, and its next value.
    fn recurrence(&self, id: ValueId) -> Option<(String, ValueId)> {
        let value = &self.kernel.values[id];
        let Source::Phi(inputs) = &value.source else { return None };
        let (back, entering): (Vec<_>, Vec<_>) =
            inputs.iter().partition(|input| self.dominating(input.0).any(|one| one == value.block));
        let (&[(_, next)], &[(_, start)]) = (&back[..], &entering[..]) else { return None };
        let Source::Apply(operation, operands) = &self.kernel.values[next].source else { return None };
        let step = match operands[..] {
            [own, step] if own == id => step,
            [step, own] if own == id && matches!(operation, Operation::Add | Operation::Mul) => step,
            _ => return None,
        };
        Some((format!("{{{},{},{}}}", self.text(start), name(*operation), self.text(step)), next))
    }

    fn text(&self, id: ValueId) -> String {
        self.expression(id, &mut MAX_OPERATIONS.clone())
    }

    fn expression(&self, id: ValueId, room: &mut usize) -> String {
        let value = &self.kernel.values[id];
        match value.source {
            Source::Constant(bits) => match value.held {
                Type::BOOL => bits.to_string(),
                Type::Int(_) => signed(value.held, bits).to_string(),
                held => format!("{:?}", to_float(held, bits)),
            },
            Source::Undefined | Source::Data(_) => "?".into(),
            Source::Parameter(index) => self.kernel.parameters[index].name.clone(),
            Source::Register(register, axis) => {
                ["ti", "bi", "bd", "gd"][register as usize].to_owned() + ["x", "y", "z"][axis]
            }
            Source::Phi(_) => format!("v{id}PHI"),
            Source::Apply(..) if *room == 0 => format!("v{id}"),
            Source::Apply(operation, ref operands) => {
                *room -= 1;
                let mut operands: Vec<_> = operands.iter().map(|&operand| self.expression(operand, room)).collect();
                match (operation, &operands[..]) {
                    (Operation::Resize(_) | Operation::FResize, _) => operands.remove(0),
                    (_, [left, right]) => format!("({left} {} {right})", name(operation)),
                    _ => format!("{}({})", name(operation), operands.join("#")),
                }
            }
        }
    }

    /// `{start,operation,step},bound,flag` for the test of a loop.
    fn loop_test(&self, block: BlockId, on: ValueId) -> Option<String> {
        let Source::Apply(Operation::Compare(..), ref sides) = self.kernel.values[on].source else { return None };
        let goes_back_to =
            |header| self.graph.contains_edge(block, header) && self.dominating(block).any(|one| one == header);
        (0..self.kernel.values.len()).find_map(|phi| {
            let header = self.kernel.values[phi].block;
            let (recurrence, next) = (header == block || goes_back_to(header)).then(|| self.recurrence(phi))??;
            let flag = u8::from(goes_back_to(header));
            [phi, next].contains(&sides[0]).then(|| format!("{recurrence},{},{flag}", self.text(sides[1])))
        })
    }

    fn condition(&self, from: BlockId, to: BlockId) -> String {
        let end = &self.kernel.blocks[from].end;
        let Some(on) = end.on.filter(|_| end.successors().len() > 1) else { return "1".into() };
        let (held, is_default) = (self.kernel.values[on].held, end.default == Some(to));
        let test = |&(label, _): &(u64, _)| match (held, label) {
            (Type::BOOL, 1) => self.loop_test(from, on).unwrap_or_else(|| self.text(on)),
            _ => format!("({} == {})", self.text(on), signed(held, label)),
        };
        let tests: Vec<_> = end.cases.iter().filter(|case| (case.1 == to) != is_default).map(test).collect();
        let any = if let [only] = &tests[..] { only.clone() } else { format!("({})", tests.join(" || ")) };
        if is_default { format!("!{any}") } else { any }
    }

    /// The axes of the indices that a block's branch mentions.
    fn axes(&self, block: BlockId) -> BTreeSet<usize> {
        let mut pending: Vec<_> = self.kernel.blocks[block].end.on.into_iter().collect();
        let (mut seen, mut axes) = (BTreeSet::new(), BTreeSet::new());
        while let Some(id) = pending.pop() {
            match self.kernel.values[id].source {
                _ if !seen.insert(id) => {}
                Source::Register(Register::ThreadIdx | Register::BlockIdx, axis) => _ = axes.insert(axis),
                Source::Apply(_, ref operands) => pending.extend(operands),
                _ => {}
            }
        }
        axes
    }

    fn joined(&self, from: BlockId, to: BlockId) -> String {
        let is_plain =
            |block: BlockId| self.kernel.blocks[block].end.on.is_some_and(|on| self.loop_test(block, on).is_none());
        let (axes, own) = (self.axes(from), self.condition(from, to));
        let earlier = self.dominating(from).filter_map(|block| {
            let [only] = self.graph.neighbors_directed(block, petgraph::Incoming).collect::<Vec<_>>()[..] else {
                return None;
            };
            (is_plain(from) && is_plain(only) && !self.axes(only).is_disjoint(&axes))
                .then(|| self.condition(only, block))
        });
        earlier.fold(own, |later, condition| format!("({condition} && {later})"))
    }
}

fn name(operation: Operation) -> String {
    match operation {
        Operation::Compare(_, relation) | Operation::FCompare(relation) => {
            let outcomes =
                usize::from(relation.less) + 2 * usize::from(relation.equal) + 4 * usize::from(relation.greater);
            ["uno", "<", "==", "<=", ">", "!=", ">=", "ord"][outcomes].into()
        }
        Operation::Select => "sel".into(),
        Operation::Shr(sign) => if sign == Sign::Signed { "ashr" } else { "lshr" }.into(),
        Operation::ToFloat(sign) => if sign == Sign::Signed { "sitofp" } else { "uitofp" }.into(),
        Operation::ToInt(sign) => if sign == Sign::Signed { "fptosi" } else { "fptoui" }.into(),
        // `Div(Signed)` is `sdiv`.
        _ => match format!("{operation:?}").to_lowercase().split_once('(') {
            Some((stem, sign)) => format!("{}{stem}", &sign[..1]),
            None => format!("{operation:?}").to_lowercase(),
        },
    }
}
