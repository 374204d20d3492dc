//! A kernel's static control flow, which is what both methods count.
//!
//! In the static flow each branch on data is [cut](crate::cuts), and only the values that the remaining branches need
//! are computed. If any thread reaches a cut branch, the blocks that the cut skips have no count.

use crate::cuts::{Cause, Cuts};
use crate::error::Error;
use crate::launch::Launch;
use crate::nest::{self, EXIT, Graph, Step};
use cere_freq_kernel::{BlockId, End, Kernel, Operation, Parameter, Register, Source, ValueId};
use std::collections::{BTreeSet, HashMap};

/// A branch that leaves some blocks without a count, and the reason why its outcome is not known.
#[derive(Clone, Copy, Debug)]
pub struct Dependence {
    pub branch: BlockId,
    pub cause: Cause,
}

/// What an edge does to one phi of the block that it leads to.
#[derive(Clone, Copy)]
pub(crate) struct PhiInput {
    pub phi: ValueId,
    pub input: ValueId,
}

pub struct Flow<'a> {
    pub(crate) kernel: &'a Kernel,
    /// Each block's terminator, with the branches on data replaced by jumps.
    pub(crate) ends: Vec<End>,
    /// The blocks and loops, in the order in which a warp goes through them.
    pub(crate) steps: Vec<Step>,
    /// For each block, the values that it computes for static branches, in order. Phis are not among them.
    pub(crate) computed: Vec<Vec<ValueId>>,
    /// For each edge, the phis that it sets for static branches.
    phi_inputs: HashMap<(BlockId, BlockId), Vec<PhiInput>>,
    cuts: Cuts,
}

impl<'a> Flow<'a> {
    pub fn of(kernel: &'a Kernel) -> Result<Self, Error> {
        if let Some((reason, place)) = &kernel.refusal {
            return Err(Error::Refused(reason.clone(), *place));
        }
        let cuts = Cuts::find(kernel);
        let ends: Vec<_> = (0..kernel.blocks.len()).map(|block| static_end(kernel, &cuts, block)).collect();
        let graph = nest::graph(|block| ends[block].successors());
        let reachable: Vec<_> = graph.nodes().collect();
        let steps = nest::steps(&graph, &reachable, 0)
            .map_err(|block| Error::Refused("a jump into the middle of a loop".into(), kernel.blocks[block].place))?;
        let computed = vec![Vec::new(); ends.len()];
        let mut flow = Self { kernel, ends, steps, computed, phi_inputs: HashMap::new(), cuts };
        flow.find_needed_values(&graph);
        Ok(flow)
    }

    /// Fills in `computed` and `phi_inputs`, by walking back from each static branch.
    fn find_needed_values(&mut self, graph: &Graph) {
        let values = &self.kernel.values;
        let mut pending: Vec<_> = graph.nodes().filter_map(|block| self.ends[block].on).collect();
        let mut needed = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if !needed.insert(id) {
                continue;
            }
            let block = values[id].block;
            match &values[id].source {
                Source::Apply(_, operands) => pending.extend(operands),
                Source::Phi(inputs) => {
                    for from in graph.neighbors_directed(block, petgraph::Incoming) {
                        let input = self.input_from(inputs, from);
                        self.phi_inputs.entry((from, block)).or_default().push(PhiInput { phi: id, input });
                        pending.push(input);
                    }
                }
                _ => {}
            }
        }
        for id in needed {
            if !matches!(values[id].source, Source::Phi(_)) {
                self.computed[values[id].block].push(id);
            }
        }
    }

    /// Picks the input that a phi takes when a thread comes from `from` in the static flow.
    fn input_from(&self, inputs: &[(BlockId, ValueId)], from: BlockId) -> ValueId {
        // Where a branch was cut, any of its paths will do: all bring the same value, or this phi would be data.
        let found = inputs.iter().find(|&&(block, _)| block == from || self.cuts.skips(from, block));
        let &(_, input) = found.expect("a phi has an input for each edge");
        input
    }

    /// Returns the phis that an edge sets. Every edge into one block lists its phis in the same order.
    pub(crate) fn phi_inputs(&self, from: BlockId, to: BlockId) -> &[PhiInput] {
        self.phi_inputs.get(&(from, to)).map_or(&[], Vec::as_slice)
    }

    fn needed_sources(&self) -> impl Iterator<Item = &Source> {
        self.computed.iter().flatten().map(|&id| &self.kernel.values[id].source)
    }

    /// Whether some static branch depends on this axis of a built-in variable.
    pub(crate) fn mentions(&self, register: Register, axis: usize) -> bool {
        self.needed_sources().any(|source| match *source {
            Source::Register(used_register, used_axis) => used_register == register && used_axis == axis,
            _ => false,
        })
    }

    /// Returns the positions of the parameters that static branches depend on.
    pub fn parameters(&self) -> BTreeSet<usize> {
        let mut parameters = BTreeSet::new();
        for source in self.needed_sources() {
            if let Source::Parameter(index) = *source {
                parameters.insert(index);
            }
        }
        parameters
    }

    /// Returns those of the [`parameters`](Self::parameters) for which `launch` has no value.
    pub(crate) fn open_parameters(&self, launch: &Launch) -> impl Iterator<Item = usize> {
        self.parameters().into_iter().filter(|&index| launch.arguments[index].is_none())
    }

    /// Fails if `launch` lacks an argument that static branches depend on, and for which `is_required` holds.
    pub(crate) fn require_arguments(
        &self,
        launch: &Launch,
        is_required: impl Fn(&Parameter) -> bool,
    ) -> Result<(), Error> {
        let open = self.open_parameters(launch).map(|index| &self.kernel.parameters[index]);
        let missing = open.filter(|parameter| is_required(parameter));
        let names: Vec<_> = missing.map(|parameter| parameter.name.clone()).collect();
        if names.is_empty() { Ok(()) } else { Err(Error::Missing(names)) }
    }

    /// Whether a static branch depends on a floating-point `a * b + c`, which a compiler may round once or twice.
    pub fn may_be_fused(&self) -> bool {
        let is_product = |&id: &ValueId| matches!(self.kernel.values[id].source, Source::Apply(Operation::FMul, _));
        self.needed_sources().any(|source| match source {
            Source::Apply(Operation::FAdd | Operation::FSub, operands) => operands.iter().any(is_product),
            _ => false,
        })
    }

    pub(crate) fn is_static_branch(&self, block: BlockId) -> bool {
        self.ends[block].on.is_some()
    }

    /// Says for each block whether its count depends on data, and lists the branches that are to blame.
    /// `is_reached` says whether a block runs in the static flow.
    pub(crate) fn data_dependent(&self, is_reached: impl Fn(BlockId) -> bool) -> (Vec<bool>, Vec<Dependence>) {
        let mut is_unknown = vec![false; self.ends.len()];
        for (&branch, cut) in &self.cuts.by_branch {
            if is_reached(branch) {
                for &block in &cut.region {
                    is_unknown[block] = true;
                }
            }
        }

        let mut blamed = Vec::new();
        let mut first_excused = None;
        for &branch in self.cuts.by_branch.keys().filter(|&&branch| is_reached(branch) || is_unknown[branch]) {
            let Some(cause) = self.cuts.cause_of_branch(self.kernel, branch) else { continue };
            // The test of a loop that another branch on data may leave is not to blame itself.
            if matches!(cause, Cause::Branch(other) if self.cuts.skips(other, branch)) {
                first_excused.get_or_insert(Dependence { branch, cause });
            } else {
                blamed.push(Dependence { branch, cause });
            }
        }
        if blamed.is_empty() {
            blamed.extend(first_excused);
        }
        (is_unknown, blamed)
    }
}

/// Returns a block's terminator in the static flow. It has a value to branch on only if it is a static branch.
fn static_end(kernel: &Kernel, cuts: &Cuts, block: BlockId) -> End {
    let end = &kernel.blocks[block].end;
    let target = match cuts.by_branch.get(&block) {
        Some(cut) if cut.meeting == EXIT => None,
        Some(cut) => Some(cut.meeting),
        None if end.is_branch() => return end.clone(),
        None => end.default,
    };
    End { default: target, ..End::default() }
}
