//! Describes a function for the planner, and says what in it must be left alone.

use crate::shim::{self, Dominators};
use crate::{arch, likeness};
use cere_fuse::code::{self, Code, Freedom, Id, Label, Operand, Phi};
use cere_llvm::sys::core::{LLVMGetGC, LLVMHasPrefixData, LLVMHasPrologueData};
use cere_llvm::{Block, Function, Module, Opcode, TypeKind, Value, llvm};
use std::collections::HashMap;

/// An object up to this size may lose its lifetime markers, and with them the chance to share its stack space.
const SMALL_OBJECT_BYTES: u64 = 64;
/// We do not touch a function with one of these. A sanitiser would miss what is merged or dropped, and report what is
/// speculated.
#[rustfmt::skip]
const LEFT_ALONE: [&str; 11] = [
    "optnone", "naked", "presplitcoroutine", "strictfp", "sanitize_address", "sanitize_hwaddress", "sanitize_memory",
    "sanitize_thread", "sanitize_memtag", "sanitize_type", "sanitize_numerical_stability",
];

pub fn can_fuse(function: Function) -> bool {
    function.blocks().nth(2).is_some()
        && !function.is_only_for_inlining()
        && !has_uncopied_parts(function)
        && !LEFT_ALONE.iter().any(|attribute| function.has_attribute(attribute))
        && !function.blocks().any(Block::is_address_taken)
        && !function.instructions().any(is_opaque)
}

/// Whether code or data lies just before the function, or a garbage collector needs to know its frames.
fn has_uncopied_parts(function: Function) -> bool {
    llvm!(LLVMHasPrefixData(function.raw())) != 0
        || llvm!(LLVMHasPrologueData(function.raw())) != 0
        || !llvm!(LLVMGetGC(function.raw())).is_null()
}

/// Whether the instruction has rules of its own that the planner does not know.
fn is_opaque(instruction: Value) -> bool {
    use Opcode::*;
    instruction.returns_twice()
        || instruction.calls("llvm.eh.sjlj.setjmp")
        || instruction.type_of().kind() == TypeKind::LLVMX86_AMXTypeKind
        || matches!(instruction.opcode(), LLVMCallBr | LLVMCatchSwitch | LLVMCatchPad | LLVMCleanupPad)
}

/// Where each operand that the planner knows of is among the instruction's own.
pub fn operand_positions(instruction: Value) -> Vec<u32> {
    let mut positions: Vec<_> = (0..instruction.operand_count()).collect();
    positions.retain(|&position| !instruction.operand(position).is_label());
    if likeness::is_mirrored(instruction) {
        positions.reverse();
    }
    positions
}

/// The object of a lifetime marker. It is the last argument, after a size that only LLVM 19 has.
pub fn marked_object(instruction: Value) -> Option<Value> {
    instruction.calls("llvm.lifetime.").then(|| instruction.operand(instruction.operand_count() - 2))
}

/// Whether it depends on the paths that lead to it, or cannot pass through a phi.
fn is_rigid(instruction: Value) -> bool {
    instruction.opcode() == Opcode::LLVMAlloca
        || instruction.type_of().kind() == TypeKind::LLVMTokenTypeKind
        || instruction.is_forced_tail_call()
        || instruction.call_has_attribute("convergent")
}

fn freedom(module: Module, instruction: Value) -> Freedom {
    let is_small = |object: Value| {
        object.is(Opcode::LLVMAlloca)
            && object.operand(0).as_signed() == Some(1)
            && module.stored_bytes(object.allocated_type()) <= SMALL_OBJECT_BYTES
    };
    if likeness::is_speculable(instruction) {
        Freedom::Speculable
    } else if instruction.calls("llvm.assume") || marked_object(instruction).is_some_and(is_small) {
        Freedom::Droppable
    } else {
        Freedom::Pinned
    }
}

/// Numbers types and operations, alike for every draft of one function.
#[derive(Default)]
pub struct Classes(HashMap<Vec<usize>, u32>);

impl Classes {
    fn number(&mut self, key: Vec<usize>) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(key).or_insert(next)
    }

    fn number_of_type(&mut self, value: Value) -> u32 {
        // No operation's key starts so.
        self.number(vec![usize::MAX, value.type_of().raw().addr()])
    }
}

/// A function as the planner sees it, and the way back from the planner's numbers to LLVM's handles.
pub struct Description {
    pub code: Code,
    /// Each value is at its [`Id`].
    pub values: Vec<Value>,
    /// Each block is at its [`Label`].
    pub blocks: Vec<Block>,
}

impl Description {
    pub fn of(function: Function, classes: &mut Classes) -> Self {
        let blocks: Vec<_> = function.blocks().collect();
        let values: Vec<_> = function.parameters().into_iter().chain(function.instructions()).collect();
        let mut describer = Describer {
            module: function.module(),
            classes,
            labels: blocks.iter().copied().zip(0..).collect(),
            ids: values.iter().copied().zip(0..).collect(),
            local_count: values.len(),
            values,
        };
        // The list grows while we walk it, by the constants that instructions use.
        let mut described = Vec::new();
        while let Some(&value) = describer.values.get(described.len()) {
            described.push(describer.value(value));
        }

        let mut graph = Vec::new();
        for (&block, dominators) in blocks.iter().zip(shim::dominators(function)) {
            graph.push(describer.block(block, dominators, &described));
        }
        // Unreachable code may use any value and jump anywhere.
        if graph[1..].iter().any(|block| block.dominator.is_none()) {
            for block in &mut graph {
                block.is_rigid = true;
            }
        }
        Self { code: Code::new(described, graph), values: describer.values, blocks }
    }
}

struct Describer<'a> {
    module: Module,
    classes: &'a mut Classes,
    labels: HashMap<Block, Label>,
    ids: HashMap<Value, Id>,
    /// The function's parameters and instructions come first, and then its constants.
    values: Vec<Value>,
    local_count: usize,
}

impl Describer<'_> {
    fn id(&mut self, value: Value) -> Id {
        *self.ids.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }

    fn value(&mut self, value: Value) -> code::Value {
        let held = self.classes.number_of_type(value);
        let plain = code::Value { held, load_bytes: arch::load_bytes(value), ..Default::default() };
        let Some(block) = value.block() else { return plain };

        let mut key = likeness::operation_key(value);
        let mut operands = Vec::new();
        for position in operand_positions(value) {
            let operand = value.operand(position);
            let id = self.id(operand);
            operands.push(Operand { value: id, bytes: arch::operand_bytes(value, operand) });
            if let Some(key) = &mut key {
                key.push(operand.type_of().raw().addr());
                key.push(if likeness::can_vary(value, position) { 0 } else { self.identity(id) });
            }
        }
        code::Value {
            operands,
            block: Some(self.labels[&block]),
            class: key.map(|key| self.classes.number(key)),
            commutes: likeness::commutes(value),
            freedom: freedom(self.module, value),
            bytes: arch::bytes(value),
            register_operand_bytes: arch::register_operand_bytes(value),
            ..plain
        }
    }

    /// A number that only this value has. An instruction's address would differ from draft to draft, and from run to run,
    /// so it gets an odd number, which no address is.
    fn identity(&self, id: Id) -> usize {
        if id < self.local_count { 2 * id + 1 } else { self.values[id].raw().addr() }
    }

    fn block(&self, block: Block, dominators: Dominators, values: &[code::Value]) -> code::Block {
        let end = block.terminator();
        let mut described = code::Block {
            end: self.ids[&end],
            successors: block.successors().map(|next| self.labels[&next]).collect(),
            is_conditional: end.opcode() == Opcode::LLVMBr && block.successors().count() == 2,
            unwinds: end.opcode() == Opcode::LLVMInvoke,
            is_rigid: block.instructions().any(is_rigid),
            dominator: dominators.dominator,
            post_dominator: dominators.post_dominator,
            ..Default::default()
        };
        for instruction in block.instructions().filter(|&instruction| instruction != end) {
            let id = self.ids[&instruction];
            match instruction.opcode() {
                Opcode::LLVMPHI => {
                    let from = instruction.incoming_blocks().map(|from| self.labels[&from]);
                    let incoming = from.zip(values[id].operands.iter().map(|operand| operand.value)).collect();
                    described.phis.push(Phi { value: id, incoming });
                }
                Opcode::LLVMLandingPad => described.pad = Some(id),
                _ => described.body.push(id),
            }
        }
        described
    }
}
