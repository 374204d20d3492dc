//! Prices one function's segments, gives out its slots, and writes its entry in the unit's table.

use crate::access::Extent;
use crate::frame::VIEW_SLOTS;
use crate::graph::{Graph, Jump};
use crate::rules::{self, Priced, calls_out};
use crate::selection::{Selection, file_and_line, symbol_name, with_aliases};
use crate::shim::{self, demangle};
use cere_count::abi::STRIDE_SLOTS;
use cere_count::cost::{Amount, BasicBlock, Callee, Counts, Detail};
use cere_count::flow;
use cere_count::options::Features;
use cere_count::table::{self, Site};
use cere_llvm::{Block, Function, Opcode, Value};
use std::collections::{BTreeMap, HashMap};

/// An access whose strides are counted.
pub struct StrideSite {
    pub instruction: Value,
    site: Site,
    pub first_slot: u32,
}

pub struct Plan {
    pub function: Function,
    pub features: Features,
    pub graph: Graph,
    /// The instructions of each segment.
    pub priced: Vec<Vec<Priced>>,
    /// The slot for each kind of bytes that only the running program can add up.
    pub amounts: BTreeMap<Amount, u32>,
    pub stride_sites: Vec<StrideSite>,
    pub slot_count: u32,
    /// With `-bf-every-bb`, this describes each block.
    pub blocks: HashMap<Block, BasicBlock>,
}

/// Returns the line of an instruction or, if that was inlined, of the call in its function's own source.
fn line_in_function(instruction: Value) -> Option<u32> {
    let outermost = std::iter::successors(instruction.location(), |inner| inner.inlined_at()).last()?;
    Some(outermost.line()).filter(|&line| line > 0)
}

fn is_taken_branch(jump: &Jump) -> bool {
    rules::condition_of(jump.from.terminator()).is_some() && jump.from.successors().last() == Some(jump.to)
}

impl Plan {
    pub fn of(function: Function, features: Features) -> Self {
        shim::gather_allocas(function);
        let mut graph = Graph::of(function);
        let price_all = |instructions: &[Value]| instructions.iter().copied().filter_map(Priced::of).collect();
        let priced: Vec<Vec<Priced>> = graph.segments.iter().map(|segment| price_all(&segment.instructions)).collect();

        let mut slot_count = if features.sets_of_bytes() { VIEW_SLOTS } else { 0 };
        let mut take_slots = |count: u32| {
            slot_count += count;
            slot_count - count
        };
        for edge in flow::to_count(&graph.edges, &graph.costs) {
            graph.edges[edge].slot = Some(take_slots(1));
        }
        let mut amounts = BTreeMap::new();
        let mut stride_sites = Vec::new();
        for priced in priced.iter().flatten() {
            if let Some(amount) = priced.varying_amount() {
                amounts.entry(amount).or_insert_with(|| take_slots(1));
            } else if features.strides
                && let Some(access) = priced.access
                && let Extent::Whole { pointer, .. } = access.extent
            {
                let instruction = priced.instruction;
                let (file, line) = instruction.location().and_then(|at| file_and_line(at.scope(), at.line())).unzip();
                let number = stride_sites.len() as u32;
                let site = Site {
                    number,
                    direction: access.direction,
                    bytes: access.shape.bytes,
                    is_constant: pointer.is_constant(),
                    variable: pointer.as_global().map(|variable| demangle(&symbol_name(variable))),
                    file,
                    line,
                };
                stride_sites.push(StrideSite { instruction, site, first_slot: take_slots(STRIDE_SLOTS as u32) });
            }
        }
        let mut blocks = HashMap::new();
        for (segment, priced) in graph.segments.iter().zip(&priced).filter(|_| features.blocks_per_line.is_some()) {
            let number = blocks.len() as u32;
            let block = blocks.entry(segment.block).or_insert(BasicBlock { number, instructions: 0, line: 0 });
            block.instructions += priced.len() as u32;
            if block.line == 0 {
                block.line = priced.iter().find_map(|priced| line_in_function(priced.instruction)).unwrap_or(0);
            }
        }
        Self { function, features, graph, priced, amounts, stride_sites, slot_count, blocks }
    }

    /// Counts every instruction once.
    pub fn static_counts(&self) -> Counts {
        Priced::sum(self.priced.iter().flatten())
    }

    pub fn table_entry(&self, selection: &Selection, first_slot: u32) -> table::Function {
        let identity = selection.identity(self.function);
        let numbered_jumps = self.graph.jumps.iter().zip(self.graph.segments.len() as u32..);
        table::Function {
            id: identity.id(self.function.global().is_private()),
            identity,
            public_names: with_aliases(self.function).filter(|symbol| !symbol.is_private()).map(symbol_name).collect(),
            first_slot,
            slots: self.slot_count,
            segments: (0..self.priced.len()).map(|position| self.table_segment(position, selection)).collect(),
            edges: self.graph.edges.clone(),
            taken_edges: numbered_jumps.filter(|(jump, _)| is_taken_branch(jump)).map(|(_, edge)| edge).collect(),
            amounts: self.amounts.iter().map(|(&amount, &slot)| (amount, slot)).collect(),
            sites: self.stride_sites.iter().map(|stride| (stride.site.clone(), stride.first_slot)).collect(),
        }
    }

    fn table_segment(&self, position: usize, selection: &Selection) -> table::Segment {
        let segment = &self.priced[position];
        let mut details = BTreeMap::new();
        let block = self.graph.segments[position].block;
        if position == 0 || self.graph.segments[position - 1].block != block {
            details.extend(self.blocks.get(&block).map(|&block| (Detail::Block(block), 1)));
        }
        for detail in segment.iter().flat_map(|priced| self.details(priced, selection)) {
            *details.entry(detail).or_insert(0) += 1;
        }
        table::Segment { counts: Priced::sum(segment), details: details.into_iter().collect() }
    }

    /// The rows of the optional tables that an instruction counts for.
    fn details(&self, priced: &Priced, selection: &Selection) -> Vec<Detail> {
        let features = self.features;
        let instruction = priced.instruction;
        let mut details = Vec::new();
        if features.types
            && let Some(access) = priced.access
        {
            for &direction in access.moves() {
                details.push(Detail::Type(rules::memory_type(direction, access.shape)));
            }
        }
        if features.inst_mix {
            details.push(Detail::Opcode(rules::opcode_name(instruction)));
        }
        if features.inst_deps {
            details.push(Detail::Dependency(rules::dependency(instruction)));
        }
        if features.vectors
            && let Some(vector) = priced.vector
        {
            details.push(Detail::Vector(vector));
        }
        if calls_out(instruction) {
            let is_invoked = instruction.is(Opcode::LLVMInvoke);
            if features.by_func
                && let Some(callee) = instruction.called_global()
            {
                let name = symbol_name(callee);
                let private = callee.is_private().then(|| selection.has(callee));
                details.push(Detail::Call(Callee { demangled: demangle(&name), name, private, is_invoked }));
            } else if selection.is_variant {
                let name = cere_count::INDIRECT_CALLEE.to_owned();
                details.push(Detail::Call(Callee { demangled: name.clone(), name, private: None, is_invoked }));
            }
        }
        details
    }
}
