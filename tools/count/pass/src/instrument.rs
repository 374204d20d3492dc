//! Puts the counters and the probes of a [`Plan`] into its function.

use crate::addresses::{self, Outsider, Probes};
use crate::frame::{Frame, SlotRange, call_hook};
use crate::plan::Plan;
use crate::rules::{self, Priced, calls_out};
use crate::selection::{CATEGORIZE, Selection};
use crate::shim;
use crate::snippets::Snippets;
use crate::structures::{self, Allocations};
use cere_count::abi::Hook;
use cere_count::cost::{Amount, Counts};
use cere_count::table::FunctionId;
use cere_llvm::{Block, Opcode, Value};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

/// More copies of slots would take registers from the loop's own work.
const MAX_COPIES_PER_LOOP: usize = 2;

/// Returns the new variables, which belong in registers once the snippets are inlined.
pub fn function(
    plan: &Plan,
    snippets: &mut Snippets,
    selection: &Selection,
    id: FunctionId,
    first_slot: u32,
) -> Vec<Value> {
    let copied = counters_worth_copying(plan);
    let range = SlotRange { first: first_slot, count: plan.slot_count };
    let frame = Frame::open(snippets, plan.graph.segments[0].start, plan.features, id, range);
    let stride_slots = plan.stride_sites.iter().map(|site| (site.instruction, site.first_slot)).collect();
    let outsider = match (plan.features.data_structs, selection.is_variant) {
        (false, _) => None,
        (true, false) => Some(Outsider::Labelled(structures::unknown_in(plan.function))),
        (true, true) => Some(Outsider::LeftToCodelet),
    };
    let mut instrumenter = Instrumenter { plan, snippets, frame, id, stride_slots, outsider };
    let variables = instrumenter.add_counters(&copied);
    if let (Some(Outsider::Labelled(_)), Some(thread)) = (outsider, frame.thread) {
        let instructions: Vec<_> =
            plan.graph.segments.iter().flat_map(|one| one.instructions.iter().copied()).collect();
        let start = plan.graph.segments[0].start;
        Allocations { function: plan.function, snippets: instrumenter.snippets, thread, start }.follow(&instructions);
    }

    let segments: Vec<_> = plan.graph.segments.iter().zip(&plan.priced).collect();
    for (number, of_block) in segments.chunk_by(|(a, _), (b, _)| a.block == b.block).enumerate() {
        let mut moved = Vec::new();
        for (_, priced) in of_block {
            instrumenter.follow_accesses(priced, &mut moved);
        }
        let block: Vec<_> = of_block.iter().flat_map(|&(_, priced)| priced).collect();
        instrumenter.follow_calls(&block);
        instrumenter.report_block(
            of_block[0].0.block,
            &block,
            &moved,
            &format!("@cere.count.block.{first_slot}.{number}"),
        );
    }
    variables
}

/// Finds the busiest counted segments of innermost loops that call nothing. Returns the number of each one's edge, with
/// the branches into its loop.
fn counters_worth_copying(plan: &Plan) -> HashMap<usize, Vec<Value>> {
    let frequencies = &plan.graph.frequencies.blocks;
    let mut counted: HashMap<Block, usize> = HashMap::new();
    for (number, segment) in plan.graph.segments.iter().enumerate() {
        if plan.graph.edges[number].slot.is_some() {
            counted.insert(segment.block, number);
        }
    }
    let loops = plan.function.loops();
    let outer_headers: HashSet<_> = loops.iter().filter_map(|inner| inner.parent_header).collect();

    let mut copied = HashMap::new();
    for innermost in loops.iter().filter(|found| !outer_headers.contains(&found.header())) {
        let header = innermost.header();
        let outside = header.predecessors().into_iter().filter(|block| !innermost.blocks.contains(block));
        let entries: Vec<_> = outside.map(Block::terminator).collect();
        let instructions = innermost.blocks.iter().flat_map(|block| block.instructions());
        if instructions.chain(entries.iter().copied()).any(calls_out) {
            continue;
        }
        let mut busy = innermost.blocks.clone();
        busy.retain(|block| frequencies[block] > frequencies[&header] / 3 && counted.contains_key(block));
        busy.sort_by_key(|block| Reverse(frequencies[block]));
        for block in busy.iter().take(MAX_COPIES_PER_LOOP) {
            copied.insert(counted[block], entries.clone());
        }
    }
    copied
}

/// A number of bytes that the running program works out.
struct Moved {
    amount: Amount,
    bytes: Value,
}

struct Instrumenter<'a> {
    plan: &'a Plan,
    snippets: &'a mut Snippets,
    frame: Frame,
    id: FunctionId,
    stride_slots: HashMap<Value, u32>,
    outsider: Option<Outsider>,
}

impl Instrumenter<'_> {
    /// Returns the variables that hold copies of slots.
    fn add_counters(&mut self, copied: &HashMap<usize, Vec<Value>>) -> Vec<Value> {
        let mut variables = Vec::new();
        for (number, edge) in self.plan.graph.edges.iter().enumerate() {
            let Some(slot) = edge.slot else { continue };
            let before = self.make_room_on_edge(number);
            if let Some(entries) = copied.get(&number) {
                let copy = shim::add_variable(self.plan.function);
                for &entry in entries {
                    self.frame.copy_to(self.snippets, entry, slot, copy);
                }
                self.frame.step_with(self.snippets, before, slot, copy);
                variables.push(copy);
            } else {
                let one = self.snippets.word(1);
                self.frame.add(self.snippets, before, slot, one);
            }
        }
        variables
    }

    /// Returns the instruction that the edge's counter goes before. A jump gets a new block for that.
    fn make_room_on_edge(&self, number: usize) -> Value {
        let graph = &self.plan.graph;
        if let Some(segment) = graph.segments.get(number) {
            return segment.start;
        }
        let jump = graph.jumps[number - graph.segments.len()];
        jump.to.split_predecessors(&[jump.from]).expect("the graph has only edges that can be split").terminator()
    }

    fn follow_accesses(&mut self, segment: &[Priced], moved: &mut Vec<Moved>) {
        let mut probes = Probes::new(self.frame, self.plan.features, self.outsider);
        for priced in segment {
            let instruction = priced.instruction;
            if let Some(amount) = priced.varying_amount()
                && let Some(bytes) = self.varying_bytes(priced)
            {
                self.frame.add(self.snippets, instruction, self.plan.amounts[&amount], bytes);
                moved.push(Moved { amount, bytes });
            }
            if let Some(access) = priced.access {
                probes.follow(self.snippets, instruction, access, self.stride_slots.get(&instruction).copied());
            }
            probes.follow_bulk(self.snippets, priced);
        }
    }

    fn varying_bytes(&mut self, priced: &Priced) -> Option<Value> {
        match priced.length {
            Some((_, length)) => Some(addresses::as_word(self.snippets, priced.instruction, length)),
            None => addresses::active_bytes(self.snippets, priced.instruction, priced.access?),
        }
    }

    /// The context is set before every call, so an exception or a `longjmp` cannot leave a stale one behind.
    fn follow_calls(&mut self, block: &[&Priced]) {
        let Some(contexts) = self.frame.contexts else { return };
        for instruction in block.iter().map(|priced| priced.instruction) {
            let returns = matches!(instruction.opcode(), Opcode::LLVMRet | Opcode::LLVMResume);
            if returns || instruction.is_forced_tail_call() {
                self.frame.set_context(self.snippets, instruction, contexts.caller);
                return;
            }
            if calls_out(instruction) {
                self.frame.set_context(self.snippets, instruction, contexts.own);
            }
        }
    }

    /// For `-bf-every-bb`, hands the block's counts to the runtime. They are kept in a constant called `name`.
    fn report_block(&mut self, block: Block, priced: &[&Priced], moved: &[Moved], name: &str) {
        let Some(per_line) = self.plan.features.blocks_per_line else { return };
        let Some(thread) = self.frame.thread else { return };
        let (before, executed) = place_of_report(priced);
        let counts = Priced::sum(executed.iter().copied());
        let mut define_entry = |name: &str, counts: Counts| {
            let others = [per_line.get(), self.id.0, self.plan.blocks[&block].line.into()];
            let words: Vec<_> =
                counts.words().into_iter().chain(others).map(|word| format!("i64 {}", word as i64)).collect();
            let array = format!("[{} x i64]", words.len());
            let content = format!("{{ {array}, ptr }} {{ {array} [{}], ptr @{CATEGORIZE} }}", words.join(", "));
            self.snippets.define(&format!("{name} = private constant {content}, align 8"));
        };
        define_entry(name, counts);
        let mut arguments = vec![("thread", thread)];
        let mut body = format!("%entry = ptrtoint ptr {name} to i64\n");
        if let Some(condition) = rules::condition_of(before) {
            define_entry(&format!("{name}.taken"), Counts { taken_branches: 1, ..counts });
            arguments.push(("condition", condition));
            body = format!(
                "%one = select i1 %condition, ptr {name}, ptr {name}.taken\n%entry = ptrtoint ptr %one to i64\n"
            );
        }

        arguments.push(("loaded", self.add_up(before, moved, Amount::Loaded)));
        arguments.push(("stored", self.add_up(before, moved, Amount::Stored)));
        body += &call_hook("block", Hook::Block, ["%entry", "%loaded", "%stored"]);
        self.snippets.insert(before, &arguments, &body);
    }

    fn add_up(&mut self, before: Value, moved: &[Moved], amount: Amount) -> Value {
        let mut sum = self.snippets.word(0);
        for more in moved.iter().filter(|moved| moved.amount == amount) {
            sum = self.snippets.insert(before, &[("sum", sum), ("more", more.bytes)], "%result = add i64 %sum, %more");
        }
        sum
    }
}

/// A block reports at its end, or before a last call that does not come back. Returns the instruction that the report
/// goes before, and the instructions that it counts.
fn place_of_report<'a>(block: &'a [&'a Priced]) -> (Value, &'a [&'a Priced]) {
    let (end, rest) = block.split_last().expect("every block has a terminator");
    let last_call = rest.last().map(|priced| priced.instruction).filter(|&instruction| calls_out(instruction));
    if end.instruction.opcode() == Opcode::LLVMUnreachable {
        (last_call.unwrap_or(end.instruction), rest)
    } else {
        (last_call.filter(|call| call.is_in_tail_position()).unwrap_or(end.instruction), block)
    }
}
