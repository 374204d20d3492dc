//! Prices one function's segments, and puts its counters and probes in.

use super::access::Extent;
use super::addresses::{self, Probes};
use super::frame::{Frame, VIEW_SLOTS, call_hook};
use super::graph::Graph;
use super::rules::{self, Price};
use super::snippets::Snippets;
use super::{Selection, ir, place_of};
use crate::llvm::{Block, Function, Opcode, Value};
use cere_count::abi::{Hook, STRIDE_SLOTS};
use cere_count::cost::{Amount, Callee, Counts, Detail, Direction};
use cere_count::flow;
use cere_count::options::Features;
use cere_count::table::{self, FunctionId, Site};
use cere_count::tally::add_all;
use std::collections::{BTreeMap, HashMap, HashSet};

/// More would take registers from the loop's own work.
const MAX_COPIES_PER_LOOP: usize = 2;

type Priced = Vec<(Value, Price)>;

pub struct Plan {
    function: Function,
    features: Features,
    graph: Graph,
    /// For each segment.
    priced: Vec<Priced>,
    amounts: BTreeMap<Amount, u32>,
    sites: Vec<(Value, Site, u32)>,
    pub slots: u32,
}

fn sum<'a>(priced: impl IntoIterator<Item = &'a (Value, Price)>) -> Counts {
    let mut counts = Counts::default();
    priced.into_iter().for_each(|(_, price)| counts.add(&price.counts, 1));
    counts
}

fn amount_of(price: &Price) -> Option<Amount> {
    match price.access.filter(|access| matches!(access.extent, Extent::Masked { .. })) {
        Some(access) => Some(if access.direction == Direction::Load { Amount::Loaded } else { Amount::Stored }),
        None => price.length.map(|length| length.0),
    }
}

fn calls_out(instruction: Value) -> bool {
    instruction.is_any_call() && rules::intrinsic(instruction).is_none()
}

impl Plan {
    pub fn of(function: Function, features: Features) -> Self {
        ir::gather_allocas(function);
        let mut graph = Graph::of(function);
        let price_all = |all: &[Value]| all.iter().filter_map(|&one| Some((one, rules::price(one)?))).collect();
        let priced: Vec<Priced> = graph.segments.iter().map(|segment| price_all(&segment.instructions)).collect();

        let mut slots = if features.sets_of_bytes() { VIEW_SLOTS } else { 0 };
        let mut take = |count: u32| {
            slots += count;
            slots - count
        };
        for edge in flow::to_count(&graph.edges, &graph.costs) {
            graph.edges[edge].slot = Some(take(1));
        }
        let (mut amounts, mut sites) = (BTreeMap::new(), Vec::new());
        for (instruction, price) in priced.iter().flatten() {
            if let Some(amount) = amount_of(price) {
                amounts.entry(amount).or_insert_with(|| take(1));
            } else if let Some(access) = price.access.filter(|_| features.strides) {
                let (file, line) = instruction.location().and_then(|at| place_of(at.scope(), at.line())).unzip();
                let (number, bytes) = (sites.len() as u32, access.shape.bytes);
                let site = Site { number, direction: access.direction, bytes, file, line };
                sites.push((*instruction, site, take(STRIDE_SLOTS as u32)));
            }
        }
        Self { function, features, graph, priced, amounts, sites, slots }
    }

    /// Every instruction once.
    pub fn static_counts(&self) -> Counts {
        sum(self.priced.iter().flatten())
    }

    fn details(&self, instruction: Value, price: &Price, selection: &Selection) -> Vec<Detail> {
        let (features, mut details) = (self.features, Vec::new());
        if let Some(access) = price.access.filter(|_| features.types) {
            details.extend(access.moves().iter().map(|&one| Detail::Type(rules::memory_type(one, access.shape))));
        }
        details.extend(
            features.inst_mix.then(|| Detail::Opcode(format!("{:?}", instruction.opcode()).replace("LLVM", ""))),
        );
        details.extend(price.vector.filter(|_| features.vectors).map(Detail::Vector));
        if let Some(callee) = instruction.called_global().filter(|_| features.by_func && calls_out(instruction)) {
            let (name, private) = (callee.symbol(), callee.is_private_global().then(|| selection.has(callee)));
            details.push(Detail::Call(Callee { demangled: ir::demangle(&name), name, private }));
        } else if selection.is_variant && calls_out(instruction) {
            let name = cere_count::INDIRECT_CALLEE.to_owned();
            details.push(Detail::Call(Callee { demangled: name.clone(), name, private: None }));
        }
        details
    }

    pub fn table(&self, selection: &Selection, first_slot: u32) -> table::Function {
        let segment = |priced: &Priced| {
            let mut details = BTreeMap::new();
            let all = priced.iter().flat_map(|(instruction, price)| self.details(*instruction, price, selection));
            add_all(&mut details, all.map(|detail| (detail, 1)));
            table::Segment { counts: sum(priced), details: details.into_iter().collect() }
        };
        let identity = selection.identity(self.function);
        let public = super::symbols(self.function).filter(|symbol| !symbol.is_private_global());
        table::Function {
            id: identity.id(self.function.value().is_private_global()),
            identity,
            public_names: public.map(Value::symbol).collect(),
            first_slot,
            slots: self.slots,
            segments: self.priced.iter().map(segment).collect(),
            edges: self.graph.edges.clone(),
            amounts: self.amounts.iter().map(|(&amount, &slot)| (amount, slot)).collect(),
            sites: self.sites.iter().map(|(_, site, slot)| (site.clone(), *slot)).collect(),
        }
    }

    /// Returns the variables that belong in registers.
    pub fn carry_out(self, code: &mut Snippets, id: FunctionId, first_slot: u32) -> Vec<Value> {
        let copied = self.worth_copying();
        let frame = Frame::open(code, self.graph.segments[0].start, self.features, id, (first_slot, self.slots));
        let mut variables = Vec::new();
        for (number, edge) in self.graph.edges.iter().enumerate() {
            let Some(slot) = edge.slot else { continue };
            let before = self.graph.segments.get(number).map(|segment| segment.start).unwrap_or_else(|| {
                let (from, to) = self.graph.jumps[number - self.graph.segments.len()];
                to.split_predecessors(&[from]).expect("the graph has only edges that can be split").terminator()
            });
            match copied.get(&number) {
                None => frame.add(code, before, slot, before.word(1)),
                Some(entries) => {
                    let copy = ir::variable(self.function);
                    entries.iter().for_each(|&entry| frame.copy_to(code, entry, slot, copy));
                    frame.step_with(code, before, slot, copy);
                    variables.push(copy);
                }
            }
        }
        self.add_probes(code, frame, first_slot);
        variables
    }

    /// The busiest counted segments of innermost loops that call nothing, each with the branches into its loop.
    fn worth_copying(&self) -> HashMap<usize, Vec<Value>> {
        let (loops, frequencies) = (self.function.loops(), &self.graph.frequencies.blocks);
        let outer: HashSet<_> = loops.iter().filter_map(|one| one.parent_header).collect();
        let counted =
            self.graph.segments.iter().zip(&self.graph.edges).enumerate().filter(|(_, one)| one.1.slot.is_some());
        let counted: HashMap<Block, usize> = counted.map(|(number, (segment, _))| (segment.block, number)).collect();
        let mut copied = HashMap::new();
        for blocks in loops.iter().map(|one| &one.blocks).filter(|blocks| !outer.contains(&blocks[0])) {
            let outside = blocks[0].predecessors().into_iter().filter(|block| !blocks.contains(block));
            let entries: Vec<_> = outside.map(Block::terminator).collect();
            let instructions = blocks.iter().flat_map(|block| block.instructions());
            if !instructions.chain(entries.iter().copied()).any(calls_out) {
                let is_busy = |block: &&Block| frequencies[block] > frequencies[&blocks[0]] / 3;
                let mut busy: Vec<_> =
                    blocks.iter().filter(is_busy).filter(|block| counted.contains_key(block)).collect();
                busy.sort_by_key(|block| std::cmp::Reverse(frequencies[block]));
                copied
                    .extend(busy.into_iter().take(MAX_COPIES_PER_LOOP).map(|block| (counted[block], entries.clone())));
            }
        }
        copied
    }

    fn add_probes(&self, code: &mut Snippets, frame: Frame, first_slot: u32) {
        let stride_slots: HashMap<_, _> =
            self.sites.iter().map(|&(instruction, _, slot)| (instruction, slot)).collect();
        let segments: Vec<_> = self.graph.segments.iter().zip(&self.priced).collect();
        for (number, parts) in segments.chunk_by(|one, next| one.0.block == next.0.block).enumerate() {
            let mut moved = Vec::new();
            for (_, priced) in parts {
                let mut probes = Probes::new(frame, self.features);
                for &(instruction, ref price) in *priced {
                    let masked = price.access.and_then(|access| addresses::active_bytes(code, instruction, access));
                    let bytes = masked.or_else(|| Some(addresses::as_word(code, instruction, price.length?.1)));
                    if let Some((amount, bytes)) = amount_of(price).zip(bytes) {
                        frame.add(code, instruction, self.amounts[&amount], bytes);
                        moved.push((amount, bytes));
                    }
                    if let Some(access) = price.access {
                        probes.follow(code, instruction, access, stride_slots.get(&instruction).copied());
                    }
                }
            }
            let block: Vec<_> = parts.iter().flat_map(|part| part.1).collect();
            self.follow_calls(code, frame, &block);
            self.note_block(code, frame, &block, &moved, &format!("@cere.count.block.{first_slot}.{number}"));
        }
    }

    /// The context is set before every call, so an exception or a `longjmp` cannot leave a stale one behind.
    fn follow_calls(&self, code: &mut Snippets, frame: Frame, block: &[&(Value, Price)]) {
        let Some((caller, own)) = frame.contexts else { return };
        for &&(instruction, _) in block {
            if instruction.is_forced_tail_call() || matches!(instruction.opcode(), Opcode::LLVMRet | Opcode::LLVMResume)
            {
                return frame.set_context(code, instruction, caller);
            } else if calls_out(instruction) {
                frame.set_context(code, instruction, own);
            }
        }
    }

    /// For `-bf-every-bb`: at the block's end, or before the call that it ends with and that does not come back.
    fn note_block(
        &self,
        code: &mut Snippets,
        frame: Frame,
        block: &[&(Value, Price)],
        moved: &[(Amount, Value)],
        name: &str,
    ) {
        let Some((per_line, thread)) = self.features.blocks_per_line.zip(frame.thread) else { return };
        let (before, run) = match block {
            [run @ .., (last, _)] if last.opcode() == Opcode::LLVMUnreachable => {
                (run.last().map(|one| one.0).filter(|&one| calls_out(one)).unwrap_or(*last), run)
            }
            [.., (call, _), _] if call.is_in_tail_position() && calls_out(*call) => (*call, block),
            _ => (block[block.len() - 1].0, block),
        };
        let words = sum(run.iter().copied()).columns().into_iter().chain([per_line.get()]);
        let words: Vec<_> = words.map(|word| format!("i64 {}", word as i64)).collect();
        code.define(&format!("{name} = private constant [{} x i64] [{}], align 8", words.len(), words.join(", ")));
        let [loaded, stored] = [Amount::Loaded, Amount::Stored].map(|kind| {
            moved.iter().filter(|one| one.0 == kind).fold(before.word(0), |sum, one| {
                code.insert(before, &[("sum", sum), ("more", one.1)], "%result = add i64 %sum, %more")
            })
        });
        let body = call_hook("block", Hook::Block, [&format!("ptrtoint (ptr {name} to i64)"), "%loaded", "%stored"]);
        code.insert(before, &[("thread", thread), ("loaded", loaded), ("stored", stored)], &body);
    }
}
