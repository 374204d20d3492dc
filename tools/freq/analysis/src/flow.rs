//! Separates a kernel's static control flow from what depends on data.
//!
//! A branch on data is replaced by a jump to the block where its paths meet again. The blocks in between are its
//! *region*: if any thread reaches the branch, they have no count. A value that its paths set differently is data too.

use crate::nest::{self, EXIT, Graph, Step};
use crate::{Error, Launch};
use cere_dumps_format::kernel::{BlockId, End, Kernel, Operation, Parameter, Register, Source, ValueId};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Why a value is not known before the kernel runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// It is computed from this [`Source::Data`].
    Data(ValueId),
    /// It depends on which way this block's branch went.
    Branch(BlockId),
}

#[derive(Clone, Copy, Debug)]
pub struct Dependence {
    pub branch: BlockId,
    pub cause: Cause,
}

struct Cut {
    region: BTreeSet<BlockId>,
    meeting: BlockId,
}

pub struct Flow<'a> {
    pub(crate) kernel: &'a Kernel,
    /// With the branches on data replaced.
    pub(crate) ends: Vec<End>,
    pub(crate) steps: Vec<Step>,
    /// For each block, the values but phis that static branches need, in order.
    pub(crate) computed: Vec<Vec<ValueId>>,
    /// For an edge, each phi that it sets, and its input.
    inputs: HashMap<(BlockId, BlockId), Vec<(ValueId, ValueId)>>,
    causes: Vec<Option<Cause>>,
    cuts: BTreeMap<BlockId, Cut>,
}

impl<'a> Flow<'a> {
    pub fn of(kernel: &'a Kernel) -> Result<Self, Error> {
        if let Some((reason, place)) = &kernel.refusal {
            return Err(Error::Refused(reason.clone(), *place));
        }
        let (causes, cuts) = find_cuts(kernel);
        let end = |block: BlockId| match (cuts.get(&block), &kernel.blocks[block].end) {
            (Some(cut), _) => End { default: Some(cut.meeting).filter(|&meeting| meeting != EXIT), ..End::default() },
            (None, end) if end.successors().len() < 2 => End { default: end.default, ..End::default() },
            (None, end) => end.clone(),
        };
        let ends: Vec<_> = (0..kernel.blocks.len()).map(end).collect();
        let graph = nest::graph(|block| ends[block].successors());
        let steps = nest::steps(&graph, &graph.nodes().collect::<Vec<_>>(), 0)
            .map_err(|block| Error::Refused("a jump into the middle of a loop".into(), kernel.blocks[block].place))?;
        let computed = vec![Vec::new(); ends.len()];
        let mut flow = Self { kernel, ends, steps, computed, inputs: HashMap::new(), causes, cuts };
        flow.find_needed(&graph);
        Ok(flow)
    }

    fn find_needed(&mut self, graph: &Graph) {
        let mut pending: Vec<_> = graph.nodes().filter_map(|block| self.ends[block].on).collect();
        let mut needed = BTreeSet::new();
        while let Some(id) = pending.pop() {
            let value = &self.kernel.values[id];
            match &value.source {
                _ if !needed.insert(id) => {}
                Source::Apply(_, operands) => pending.extend(operands),
                Source::Phi(inputs) => {
                    for from in graph.neighbors_directed(value.block, petgraph::Incoming) {
                        // Where a branch was cut, all its paths bring the same value, or this phi would be data.
                        let is_way = |block| {
                            block == from || self.cuts.get(&from).is_some_and(|cut| cut.region.contains(&block))
                        };
                        let &(_, input) =
                            inputs.iter().find(|input| is_way(input.0)).expect("a phi has an input for each edge");
                        self.inputs.entry((from, value.block)).or_default().push((id, input));
                        pending.push(input);
                    }
                }
                _ => {}
            }
        }
        for id in needed.into_iter().filter(|&id| !matches!(self.kernel.values[id].source, Source::Phi(_))) {
            self.computed[self.kernel.values[id].block].push(id);
        }
    }

    /// The phis that an edge sets, with their inputs. Every edge into a block lists its phis in the same order.
    pub(crate) fn inputs(&self, from: BlockId, to: BlockId) -> &[(ValueId, ValueId)] {
        self.inputs.get(&(from, to)).map_or(&[], Vec::as_slice)
    }

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.computed.iter().flatten().map(|&id| &self.kernel.values[id].source)
    }

    pub(crate) fn mentions(&self, register: Register, axis: usize) -> bool {
        self.sources().any(|source| matches!(*source, Source::Register(one, along) if (one, along) == (register, axis)))
    }

    /// The parameters that static branches depend on.
    pub fn parameters(&self) -> BTreeSet<usize> {
        self.sources()
            .filter_map(|source| if let Source::Parameter(index) = *source { Some(index) } else { None })
            .collect()
    }

    /// Whether a static branch depends on a product that is added to something, which a compiler may fuse.
    pub fn may_be_fused(&self) -> bool {
        let is_product = |&id: &ValueId| matches!(self.kernel.values[id].source, Source::Apply(Operation::FMul, _));
        self.sources().any(|source| match source {
            Source::Apply(Operation::FAdd | Operation::FSub, operands) => operands.iter().any(is_product),
            _ => false,
        })
    }

    pub(crate) fn require(&self, launch: &Launch, must_be_given: impl Fn(&Parameter) -> bool) -> Result<(), Error> {
        let absent = self.parameters().into_iter().filter(|&index| launch.arguments[index].is_none());
        let missing = absent.map(|index| &self.kernel.parameters[index]).filter(|parameter| must_be_given(parameter));
        let names: Vec<_> = missing.map(|parameter| parameter.name.clone()).collect();
        if names.is_empty() { Ok(()) } else { Err(Error::Missing(names)) }
    }

    pub(crate) fn is_static_branch(&self, block: BlockId) -> bool {
        self.ends[block].on.is_some()
    }

    /// Which blocks have no count, and the branches that are to blame.
    pub(crate) fn data_dependent(&self, is_reached: impl Fn(BlockId) -> bool) -> (Vec<bool>, Vec<Dependence>) {
        let mut is_unknown = vec![false; self.ends.len()];
        for (_, cut) in self.cuts.iter().filter(|&(&branch, _)| is_reached(branch)) {
            cut.region.iter().for_each(|&block| is_unknown[block] = true);
        }
        let live = self.cuts.keys().filter(|&&branch| is_reached(branch) || is_unknown[branch]);
        let all = live
            .filter_map(|&branch| Some(Dependence { branch, cause: self.causes[self.kernel.blocks[branch].end.on?]? }));
        // The test of a loop that a branch on data may leave is not to blame itself.
        let (mut blamed, derived): (Vec<_>, Vec<_>) = all.partition(|one| match one.cause {
            Cause::Data(_) => true,
            Cause::Branch(other) => !self.cuts[&other].region.contains(&one.branch),
        });
        blamed.extend(derived.into_iter().take(blamed.is_empty().into()));
        (is_unknown, blamed)
    }
}

fn find_cuts(kernel: &Kernel) -> (Vec<Option<Cause>>, BTreeMap<BlockId, Cut>) {
    let graph = nest::graph(|block| kernel.blocks[block].end.successors());
    let meetings = nest::meeting_points(&graph);
    let (mut causes, mut cuts) = (vec![None; kernel.values.len()], BTreeMap::new());
    loop {
        spread(kernel, &graph, &mut causes);
        let is_new = |block: &BlockId| {
            let end = &kernel.blocks[*block].end;
            !cuts.contains_key(block) && end.successors().len() > 1 && end.on.is_some_and(|on| causes[on].is_some())
        };
        let branches: Vec<_> = graph.nodes().filter(is_new).collect();
        if branches.is_empty() {
            return (causes, cuts);
        }
        for branch in branches {
            let (meeting, mut region, mut pending) = (meetings[&branch], BTreeSet::new(), vec![branch]);
            while let Some(block) = pending.pop() {
                pending.extend(graph.neighbors(block).filter(|&next| next != meeting && region.insert(next)));
            }
            for (value, cause) in kernel.values.iter().zip(&mut causes) {
                let Source::Phi(inputs) = &value.source else { continue };
                let ways = inputs.iter().filter(|(from, _)| *from == branch || region.contains(from));
                let brought: BTreeSet<_> = ways.map(|&(_, input)| input).collect();
                let is_made_inside = |&input: &ValueId| region.contains(&kernel.values[input].block);
                if region.contains(&value.block) || brought.len() > 1 || brought.iter().any(is_made_inside) {
                    cause.get_or_insert(Cause::Branch(branch));
                }
            }
            cuts.insert(branch, Cut { region, meeting });
        }
    }
}

/// Gives each value the most direct cause among its operands'.
fn spread(kernel: &Kernel, graph: &Graph, causes: &mut [Option<Cause>]) {
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (id, value) in kernel.values.iter().enumerate() {
            let inherited = match &value.source {
                Source::Data(_) => Some(Cause::Data(id)),
                Source::Apply(_, operands) => operands.iter().filter_map(|&operand| causes[operand]).min(),
                Source::Phi(inputs) => {
                    inputs.iter().filter(|input| graph.contains_node(input.0)).filter_map(|input| causes[input.1]).min()
                }
                _ => None,
            };
            let best = inherited.into_iter().chain(causes[id]).min();
            changed |= std::mem::replace(&mut causes[id], best) != best;
        }
    }
}
