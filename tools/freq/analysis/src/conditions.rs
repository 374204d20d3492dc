//! Writes a kernel's edges with their conditions, in the notation of the files that CUDAsap leaves.
//!
//! No count comes from this text. It is there for the scripts that read CUDAsap's files. A graph has one line for the
//! scalar arguments, one for the induction variables, and then `destination;source;condition` for each edge.

use crate::nest::{self, Graph};
use crate::scalar::{signed, to_float};
use cere_freq_kernel::{BlockId, Kernel, Kind, Operation, Register, Relation, Sign, Source, Type, ValueId};
use petgraph::algo::dominators::{Dominators, simple_fast};
use std::collections::BTreeSet;

/// After this many operations an expression is cut short, and names the remaining values by their numbers.
const MAX_OPERATIONS: usize = 200;

pub struct ConditionGraphs {
    /// The graph in which each edge has its own condition.
    pub plain: String,
    /// The graph in which each condition is joined with the earlier ones on the same axes.
    pub joined: String,
}

/// An induction variable.
struct Recurrence {
    /// The text `{start,operation,step}`.
    text: String,
    /// The value that it has in the next iteration.
    next: ValueId,
}

struct Notation<'a> {
    kernel: &'a Kernel,
    graph: Graph,
    dominators: Dominators<BlockId>,
}

pub fn condition_graphs(kernel: &Kernel) -> ConditionGraphs {
    let graph = nest::graph(|block| kernel.blocks[block].end.successors());
    let notation = Notation { kernel, dominators: simple_fast(&graph, 0), graph };
    let heading = notation.heading();
    let mut graphs = ConditionGraphs { plain: heading.clone(), joined: heading };
    let edges: BTreeSet<_> = notation.graph.all_edges().map(|(from, to, ())| (from, to)).collect();
    for (from, to) in edges {
        graphs.plain += &format!("{to};{from};{}\n", notation.condition(from, to));
        graphs.joined += &format!("{to};{from};{}\n", notation.joined_condition(from, to));
    }
    graphs
}

impl Notation<'_> {
    /// Returns the line of scalar arguments and the line of induction variables.
    fn heading(&self) -> String {
        let mut heading = String::new();
        for parameter in self.kernel.parameters.iter().filter(|parameter| parameter.kind != Kind::Pointer) {
            heading += &format!("[{}]{};", parameter.argument, parameter.name);
        }
        heading.push('\n');
        for (id, value) in self.kernel.values.iter().enumerate() {
            if let Some(recurrence) = self.recurrence(id) {
                heading += &format!("[v{id},{}]{};", value.block, recurrence.text);
            }
        }
        heading + "\n"
    }

    /// Returns `block` and the blocks that dominate it, from the nearest.
    fn dominators_of(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        self.dominators.dominators(block).into_iter().flatten()
    }

    fn dominates(&self, upper: BlockId, lower: BlockId) -> bool {
        self.dominators_of(lower).any(|block| block == upper)
    }

    /// Returns `None` if the value is no induction variable.
    fn recurrence(&self, id: ValueId) -> Option<Recurrence> {
        let value = &self.kernel.values[id];
        let Source::Phi(inputs) = &value.source else { return None };
        let (back, entering): (Vec<_>, Vec<_>) =
            inputs.iter().partition(|&&(from, _)| self.dominates(value.block, from));
        let [(_, next)] = back[..] else { return None };
        let [(_, start)] = entering[..] else { return None };
        let Source::Apply(operation, operands) = &self.kernel.values[next].source else { return None };
        let step = match operands[..] {
            [own, step] if own == id => step,
            [step, own] if own == id && matches!(operation, Operation::Add | Operation::Mul) => step,
            _ => return None,
        };
        let text = format!("{{{},{},{}}}", self.text(start), operation_name(*operation), self.text(step));
        Some(Recurrence { text, next })
    }

    fn text(&self, id: ValueId) -> String {
        let mut operations_left = MAX_OPERATIONS;
        self.expression(id, &mut operations_left)
    }

    fn expression(&self, id: ValueId, operations_left: &mut usize) -> String {
        let value = &self.kernel.values[id];
        match value.source {
            Source::Constant(bits) => match value.held {
                Type::BOOL => bits.to_string(),
                Type::Int(_) => signed(value.held, bits).to_string(),
                Type::Float | Type::Double => format!("{:?}", to_float(value.held, bits)),
            },
            Source::Undefined | Source::Data(_) => "?".into(),
            Source::Parameter(index) => self.kernel.parameters[index].name.clone(),
            Source::Register(register, axis) => format!("{}{}", register_name(register), ['x', 'y', 'z'][axis]),
            Source::Phi(_) => format!("v{id}PHI"),
            Source::Apply(..) if *operations_left == 0 => format!("v{id}"),
            Source::Apply(operation, ref operands) => {
                *operations_left -= 1;
                let mut operands: Vec<_> =
                    operands.iter().map(|&operand| self.expression(operand, operations_left)).collect();
                match (operation, &operands[..]) {
                    (Operation::Resize(_) | Operation::FResize, _) => operands.remove(0),
                    (_, [left, right]) => format!("({left} {} {right})", operation_name(operation)),
                    _ => format!("{}({})", operation_name(operation), operands.join("#")),
                }
            }
        }
    }

    /// Returns `{start,operation,step},bound,flag` if `block` tests an induction variable of its loop. The flag is 1
    /// for a test at the loop's end.
    fn loop_test(&self, block: BlockId, tested: ValueId) -> Option<String> {
        let Source::Apply(Operation::Compare(..), ref sides) = self.kernel.values[tested].source else { return None };
        for (phi, value) in self.kernel.values.iter().enumerate() {
            let header = value.block;
            let is_at_end = self.graph.contains_edge(block, header) && self.dominates(header, block);
            if (header == block || is_at_end)
                && let Some(recurrence) = self.recurrence(phi)
                && [phi, recurrence.next].contains(&sides[0])
            {
                return Some(format!("{},{},{}", recurrence.text, self.text(sides[1]), u8::from(is_at_end)));
            }
        }
        None
    }

    /// Writes the condition under which a thread in `from` goes to `to`.
    fn condition(&self, from: BlockId, to: BlockId) -> String {
        let end = &self.kernel.blocks[from].end;
        let Some(tested) = end.on.filter(|_| end.is_branch()) else { return "1".into() };
        let held = self.kernel.values[tested].held;
        // The default is taken if none of the cases that lead elsewhere is.
        let is_default = end.default == Some(to);
        let mut tests = Vec::new();
        for &(label, target) in &end.cases {
            let is_listed = if is_default { target != to } else { target == to };
            if !is_listed {
                continue;
            }
            if held == Type::BOOL && label == 1 {
                tests.push(self.loop_test(from, tested).unwrap_or_else(|| self.text(tested)));
            } else {
                tests.push(format!("({} == {})", self.text(tested), signed(held, label)));
            }
        }
        let any = if tests.len() == 1 { tests.remove(0) } else { format!("({})", tests.join(" || ")) };
        if is_default { format!("!{any}") } else { any }
    }

    /// Returns the axes of `threadIdx` and `blockIdx` that a block's branch mentions.
    fn axes(&self, block: BlockId) -> BTreeSet<usize> {
        let mut pending = Vec::from_iter(self.kernel.blocks[block].end.on);
        let mut seen = BTreeSet::new();
        let mut axes = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            match self.kernel.values[id].source {
                Source::Register(Register::ThreadIdx | Register::BlockIdx, axis) => {
                    axes.insert(axis);
                }
                Source::Apply(_, ref operands) => pending.extend(operands),
                _ => {}
            }
        }
        axes
    }

    /// Whether a block ends in a test that is not a loop's.
    fn has_plain_test(&self, block: BlockId) -> bool {
        self.kernel.blocks[block].end.on.is_some_and(|tested| self.loop_test(block, tested).is_none())
    }

    /// Writes an edge's condition together with the conditions on the same axes that must have held before it.
    fn joined_condition(&self, from: BlockId, to: BlockId) -> String {
        let mut condition = self.condition(from, to);
        if !self.has_plain_test(from) {
            return condition;
        }
        let axes = self.axes(from);
        for block in self.dominators_of(from) {
            let predecessors: Vec<_> = self.graph.neighbors_directed(block, petgraph::Incoming).collect();
            if let [only] = predecessors[..]
                && self.has_plain_test(only)
                && !self.axes(only).is_disjoint(&axes)
            {
                condition = format!("({} && {condition})", self.condition(only, block));
            }
        }
        condition
    }
}

fn register_name(register: Register) -> &'static str {
    match register {
        Register::ThreadIdx => "ti",
        Register::BlockIdx => "bi",
        Register::BlockDim => "bd",
        Register::GridDim => "gd",
    }
}

fn relation_name(Relation { less, equal, greater, .. }: Relation) -> &'static str {
    match (less, equal, greater) {
        (false, false, false) => "uno",
        (true, false, false) => "<",
        (false, true, false) => "==",
        (true, true, false) => "<=",
        (false, false, true) => ">",
        (true, false, true) => "!=",
        (false, true, true) => ">=",
        (true, true, true) => "ord",
    }
}

fn operation_name(operation: Operation) -> String {
    let name = match operation {
        Operation::Compare(_, relation) | Operation::FCompare(relation) => relation_name(relation),
        Operation::Select => "sel",
        Operation::Shr(Sign::Signed) => "ashr",
        Operation::Shr(Sign::Unsigned) => "lshr",
        Operation::ToFloat(Sign::Signed) => "sitofp",
        Operation::ToFloat(Sign::Unsigned) => "uitofp",
        Operation::ToInt(Sign::Signed) => "fptosi",
        Operation::ToInt(Sign::Unsigned) => "fptoui",
        _ => {
            // The other names follow from the variants: `FAdd` is `fadd`, and `Div(Signed)` is `sdiv`.
            let variant = format!("{operation:?}").to_lowercase();
            return match variant.split_once('(') {
                Some((stem, sign)) => format!("{}{stem}", &sign[..1]),
                None => variant,
            };
        }
    };
    name.into()
}
