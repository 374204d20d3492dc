//! Adds up the floating-point operations and the bytes of a kernel's instructions.

use crate::calls::{Meaning, library_name, meaning};
use crate::prepare::is_unset;
use crate::values::{inputs, objects};
use cere_freq_kernel::{Operation, Space, Work};
use cere_llvm::sys::LLVMAtomicRMWBinOp as Atomic;
use cere_llvm::sys::core::LLVMGetAtomicRMWBinOp;
use cere_llvm::{Location, Module, Opcode, TypeKind, Value, llvm};
use std::collections::{BTreeSet, HashMap};

// These are the address spaces of NVIDIA's back end.
const GLOBAL_MEMORY: u32 = 1;
const SHARED_MEMORY: u32 = 3;
const CONSTANT_MEMORY: u32 = 4;

pub struct Meter<'a> {
    module: Module,
    parameters: &'a HashMap<Value, usize>,
    /// The functions whose work we cannot count.
    pub unseen_calls: BTreeSet<String>,
}

impl<'a> Meter<'a> {
    pub fn new(module: Module, parameters: &'a HashMap<Value, usize>) -> Self {
        Self { module, parameters, unseen_calls: BTreeSet::new() }
    }

    pub fn add(&mut self, work: &mut Work, instruction: Value) {
        use Opcode::*;
        let operand = |index| instruction.operand(index);
        match instruction.opcode() {
            LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv => add_flops(work, instruction, 1),
            LLVMFRem => work.math_calls += 1,
            // Reading a structure that is an argument, and copying it, is no more traffic than a scalar argument is.
            LLVMLoad if self.parameters.contains_key(&instruction) => {}
            LLVMStore if self.copies_argument(instruction) || is_unset(operand(0)) => {}
            LLVMLoad => work.loaded[self.space(operand(0))] += self.bytes(instruction),
            LLVMStore => work.stored[self.space(operand(1))] += self.bytes(operand(0)),
            LLVMAtomicCmpXchg => self.add_atomic(work, instruction),
            LLVMAtomicRMW => {
                let operation = llvm!(LLVMGetAtomicRMWBinOp(instruction.raw()));
                if matches!(operation, Atomic::LLVMAtomicRMWBinOpFAdd | Atomic::LLVMAtomicRMWBinOpFSub) {
                    add_flops(work, instruction, 1);
                }
                self.add_atomic(work, instruction);
            }
            LLVMCall => self.add_call(work, instruction),
            _ => {}
        }
    }

    fn bytes(&self, value: Value) -> u64 {
        self.module.stored_bytes(value.type_of())
    }

    /// Whether preparation added this store, to copy a field of an argument.
    fn copies_argument(&self, store: Value) -> bool {
        let stored = store.operand(0);
        store.location().map_or(0, Location::line) == 0
            && stored.is_instruction()
            && self.parameters.contains_key(&stored)
            && self.space(store.operand(1)) == Space::Local as usize
    }

    fn add_atomic(&self, work: &mut Work, update: Value) {
        let space = self.space(update.operand(0));
        let bytes = self.bytes(update.operand(1));
        work.loaded[space] += bytes;
        work.stored[space] += bytes;
    }

    fn add_call(&mut self, work: &mut Work, call: Value) {
        use Operation::*;
        let Some(callee) = call.callee() else {
            self.unseen_calls.insert("inline assembly".into());
            return;
        };
        let symbol = callee.name();
        match meaning(&symbol) {
            Some(Meaning::Apply(FAdd | FSub | FMul | FDiv, _)) => add_flops(work, call, 1),
            Some(Meaning::Apply(Fma, _) | Meaning::MulAdd) => add_flops(work, call, 2),
            Some(Meaning::Apply(Resize(_), _)) => {}
            _ => {
                if !self.add_library_call(work, call, &symbol) {
                    self.unseen_calls.insert(symbol);
                }
            }
        }
    }

    /// Returns whether all of the call's work is known.
    fn add_library_call(&self, work: &mut Work, call: Value, symbol: &str) -> bool {
        let Some(name) = library_name(symbol) else { return false };
        let arguments = inputs(call);
        let takes_pointers = arguments.iter().any(|argument| argument.type_of().is_pointer());
        if let Some(flops) = inexact_arithmetic(name) {
            add_flops(work, call, flops);
            return true;
        }
        match name {
            "lifetime" | "assume" | "invariant" | "experimental" => true,
            "memcpy" | "memmove" | "memset" => {
                let Some(bytes) = call.operand(2).as_unsigned() else { return false };
                work.stored[self.space(call.operand(0))] += bytes;
                if name != "memset" {
                    work.loaded[self.space(call.operand(1))] += bytes;
                }
                true
            }
            "nvvm" if symbol.starts_with("llvm.nvvm.atomic.") => {
                if symbol.contains(".add.gen.f") {
                    add_flops(work, call, 1);
                }
                self.add_atomic(work, call);
                true
            }
            "nvvm" if symbol.contains(".texsurf.handle") => true,
            "nvvm" => !takes_pointers && !symbol.contains(".tex.") && !symbol.contains("mma"),
            _ if name.starts_with("mem") => false,
            _ => {
                if arguments.into_iter().any(|argument| Floats::of(argument).is_some()) {
                    work.math_calls += 1;
                }
                // A function such as `sincos` or `frexp` stores its results.
                !takes_pointers
            }
        }
    }

    /// The position, in the lists of [`Work`], of the memory that a pointer leads into.
    fn space(&self, pointer: Value) -> usize {
        let spaces: BTreeSet<_> = objects(pointer).into_iter().map(|object| self.space_of_object(object)).collect();
        let space = match spaces.first() {
            Some(&only) if spaces.len() == 1 => only,
            _ => Space::Other,
        };
        space as usize
    }

    fn space_of_object(&self, object: Value) -> Space {
        match object.type_of().address_space() {
            GLOBAL_MEMORY => Space::Global,
            SHARED_MEMORY => Space::Shared,
            CONSTANT_MEMORY => Space::Constant,
            _ if object.is(Opcode::LLVMAlloca) => Space::Local,
            _ if self.parameters.contains_key(&object) => Space::Global,
            // This is a structure that is too large to copy. Arguments lie in constant memory.
            _ if object.is_parameter() => Space::Constant,
            _ => Space::Other,
        }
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

/// The floating-point numbers that a value holds.
struct Floats {
    count: u64,
    are_doubles: bool,
}

impl Floats {
    fn of(value: Value) -> Option<Self> {
        let whole = value.type_of();
        let (count, element) = if whole.is_vector() { (whole.length()?, whole.element()) } else { (1, whole) };
        match element.kind() {
            TypeKind::LLVMDoubleTypeKind => Some(Self { count, are_doubles: true }),
            TypeKind::LLVMFloatTypeKind | TypeKind::LLVMHalfTypeKind | TypeKind::LLVMBFloatTypeKind => {
                Some(Self { count, are_doubles: false })
            }
            _ => None,
        }
    }
}

fn add_flops(work: &mut Work, result: Value, per_number: u64) {
    let Some(floats) = Floats::of(result) else { return };
    work.flops += floats.count * per_number;
    if floats.are_doubles {
        work.double_flops += floats.count * per_number;
    }
}
