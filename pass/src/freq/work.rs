//! The flops and bytes of an instruction.

use super::calls::{Meaning, library_name, meaning};
use super::ir::{Item, Layout, kind, llvm};
use cere_freq_kernel::{Operation, Space, Work};
use llvm_sys::core::*;
use llvm_sys::{LLVMAtomicRMWBinOp as Atomic, LLVMOpcode as Opcode, LLVMTypeKind as TypeKind};
use std::collections::{BTreeSet, HashMap};

pub struct Meter<'a> {
    pub layout: Layout,
    pub parameters: &'a HashMap<Item, usize>,
    pub unseen_calls: BTreeSet<String>,
}

impl Meter<'_> {
    pub fn add(&mut self, work: &mut Work, item: Item) {
        let size = |of: Item| self.layout.stored_size(of.held());
        match item.opcode() {
            Some(Opcode::LLVMFAdd | Opcode::LLVMFSub | Opcode::LLVMFMul | Opcode::LLVMFDiv) => add_flops(work, item, 1),
            Some(Opcode::LLVMFRem) => work.math_calls += 1,
            // Reading a structure that is an argument, and copying it, is no more traffic than a scalar argument is.
            Some(Opcode::LLVMLoad) if self.parameters.contains_key(&item) => {}
            Some(Opcode::LLVMStore)
                if llvm!(LLVMGetDebugLocLine(item.0)) == 0
                    && self.is_field(item.operand(0))
                    && self.space(item.operand(1)) == Space::Local as usize => {}
            Some(Opcode::LLVMStore) if super::prepare::is_unset(item.operand(0)) => {}
            Some(Opcode::LLVMLoad) => work.loaded[self.space(item.operand(0))] += size(item),
            Some(Opcode::LLVMStore) => work.stored[self.space(item.operand(1))] += size(item.operand(0)),
            Some(Opcode::LLVMAtomicCmpXchg) => self.add_atomic(work, item),
            Some(Opcode::LLVMAtomicRMW) => {
                let operation = llvm!(LLVMGetAtomicRMWBinOp(item.0));
                let adds = matches!(operation, Atomic::LLVMAtomicRMWBinOpFAdd | Atomic::LLVMAtomicRMWBinOpFSub);
                add_flops(work, item, adds.into());
                self.add_atomic(work, item);
            }
            Some(Opcode::LLVMCall) => self.add_call(work, item),
            _ => {}
        }
    }

    fn is_field(&self, item: Item) -> bool {
        item.is_instruction() && self.parameters.contains_key(&item)
    }

    fn add_atomic(&self, work: &mut Work, item: Item) {
        let (space, bytes) = (self.space(item.operand(0)), self.layout.stored_size(item.operand(1).held()));
        work.loaded[space] += bytes;
        work.stored[space] += bytes;
    }

    fn add_call(&mut self, work: &mut Work, call: Item) {
        use Operation::*;
        let Some(symbol) = call.callee().map(Item::name) else {
            self.unseen_calls.insert("inline assembly".into());
            return;
        };
        let takes_pointers = call.operands().iter().any(|argument| argument.is_pointer());
        match (meaning(&symbol), library_name(&symbol)) {
            (Some(Meaning::Apply(FAdd | FSub | FMul | FDiv, _)), _) => add_flops(work, call, 1),
            (Some(Meaning::Apply(Fma, _) | Meaning::MulAdd), _) => add_flops(work, call, 2),
            (Some(Meaning::Apply(Resize(_), _)), _)
            | (_, Some("lifetime" | "assume" | "invariant" | "experimental")) => {}
            (_, Some(name)) if let Some(each) = inexact_arithmetic(name) => add_flops(work, call, each),
            (_, Some(name @ ("memcpy" | "memmove" | "memset"))) if let Some(bytes) = call.operand(2).integer() => {
                work.stored[self.space(call.operand(0))] += bytes;
                if name != "memset" {
                    work.loaded[self.space(call.operand(1))] += bytes;
                }
            }
            (_, Some("nvvm")) if symbol.starts_with("llvm.nvvm.atomic.") => {
                add_flops(work, call, symbol.contains(".add.gen.f").into());
                self.add_atomic(work, call);
            }
            (_, Some("nvvm")) if symbol.contains(".texsurf.handle") => {}
            (_, Some("nvvm")) if !takes_pointers && !symbol.contains(".tex.") && !symbol.contains("mma") => {}
            (_, Some(name)) if name != "nvvm" && !name.starts_with("mem") => {
                // Such as `sincos` and `frexp`, which store results.
                self.unseen_calls.extend(takes_pointers.then(|| symbol.clone()));
                work.math_calls += u64::from(call.operands().into_iter().any(|argument| floats(argument).0 > 0));
            }
            _ => _ = self.unseen_calls.insert(symbol.clone()),
        }
    }

    fn space(&self, pointer: Item) -> usize {
        let of_object = |object: Item| match llvm!(LLVMGetPointerAddressSpace(object.held())) {
            1 => Space::Global,
            3 => Space::Shared,
            4 => Space::Constant,
            _ if object.opcode() == Some(Opcode::LLVMAlloca) => Space::Local,
            _ if self.parameters.contains_key(&object) => Space::Global,
            // A structure that is too large to copy. Arguments lie in constant memory.
            _ if object.is_argument() => Space::Constant,
            _ => Space::Other,
        };
        let spaces: BTreeSet<_> = pointer.objects().into_iter().map(of_object).collect();
        spaces.first().filter(|_| spaces.len() == 1).map_or(Space::Other, |&space| space) as usize
    }
}

/// The flops of a library function that is arithmetic with another rounding.
fn inexact_arithmetic(name: &str) -> Option<u64> {
    match name.rsplit_once('_')? {
        ("fma" | "fmaf", "rz" | "ru" | "rd") => Some(2),
        ("fadd" | "fsub" | "fmul" | "fdiv" | "dadd" | "dsub" | "dmul" | "ddiv", "rz" | "ru" | "rd") => Some(1),
        ("fast", "fdividef") => Some(1),
        _ => None,
    }
}

/// How many floating-point numbers a value holds, and whether they are doubles.
fn floats(item: Item) -> (u64, bool) {
    let (count, each) = match kind(item.held()) {
        TypeKind::LLVMVectorTypeKind => (llvm!(LLVMGetVectorSize(item.held())), llvm!(LLVMGetElementType(item.held()))),
        _ => (1, item.held()),
    };
    match kind(each) {
        TypeKind::LLVMDoubleTypeKind => (count.into(), true),
        TypeKind::LLVMFloatTypeKind | TypeKind::LLVMHalfTypeKind | TypeKind::LLVMBFloatTypeKind => {
            (count.into(), false)
        }
        _ => (0, false),
    }
}

fn add_flops(work: &mut Work, item: Item, each: u64) {
    let (count, is_double) = floats(item);
    work.flops += count * each;
    work.double_flops += count * each * u64::from(is_double);
}
