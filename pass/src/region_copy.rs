//! Copies a region into a module of its own, which can be compiled with other flags.
//!
//! The copy holds the region, the functions of its unit that it calls directly, and the small constants that they read.
//! Everything else stays the application's, and the copy only names it.

use crate::openmp;
use crate::target::OwnTarget;
use cere_dumps_format::plan::TYPED_FLAGS;
use cere_dumps_format::source::{Source, Symbol};
use cere_llvm::{Block, Function, Global, Level, Module, Opcode, Reference, Value};
use std::collections::HashSet;

/// Callees past this many instructions stay as the application has them, so that a variant compiles in seconds.
const MAX_INSTRUCTIONS: usize = 30_000;
/// A larger constant is not worth folding.
const MAX_CONSTANT_BYTES: u64 = 16 << 10;
/// We must assume that code which we cannot see stores `double`s.
pub const UNSEEN_NUMBER_SIZES: u64 = 8;

/// What a copy of a region defines, and what it leaves to the application.
pub struct RegionCopy {
    defined: Vec<Global>,
    pub outside: Vec<Global>,
}

impl RegionCopy {
    /// The first of `roots` is the region's body. The error says why it cannot be copied.
    pub fn of(roots: &[Function]) -> Result<Self, String> {
        if has_labels(roots[0]) {
            return Err("it has a computed `goto`".into());
        }
        let mut defined: Vec<_> = roots.iter().map(|root| root.global()).collect();
        let mut is_defined: HashSet<_> = defined.iter().copied().collect();
        let mut outside = Vec::new();
        let mut is_outside = HashSet::new();
        let mut instructions = 0;
        let mut next = 0;
        while let Some(&user) = defined.get(next) {
            next += 1;
            for reference in user.references() {
                let used = reference.target;
                if !is_defined.contains(&used) && is_worth_copying(reference, &mut instructions) {
                    is_defined.insert(used);
                    defined.push(used);
                }
                // A copied constant keeps the application's address, and so does a function whose address is taken.
                let needs_no_address = used
                    .as_function()
                    .is_some_and(|callee| callee.is_intrinsic() || (reference.is_call && is_defined.contains(&used)));
                if !needs_no_address && is_outside.insert(used) {
                    outside.push(used);
                }
            }
        }
        for global in defined.iter().chain(&outside) {
            global.expose();
        }
        Ok(Self { defined, outside })
    }

    pub fn is_parallel(&self) -> bool {
        self.outside.iter().copied().any(openmp::is_of_runtime)
    }

    /// The sum of the distinct sizes of the floating-point numbers that the region may store.
    pub fn number_sizes(&self) -> u64 {
        // The OpenMP runtime calls a task by its address, so the task's code is no part of the copy. It counts here.
        let mut pending: Vec<_> = self.defined.iter().chain(&self.outside).copied().collect();
        let mut seen = HashSet::new();
        let mut sizes = 0;
        while let Some(global) = pending.pop() {
            let Some(function) = global.as_function() else { continue };
            if !seen.insert(global) {
                continue;
            }
            if global.has_final_definition() || self.defined.contains(&global) {
                for size in function.instructions().filter_map(stored_number_size) {
                    sizes |= size;
                }
                pending.extend(global.references().into_iter().map(|reference| reference.target));
            } else if !function.is_intrinsic() && !openmp::is_of_runtime(global) {
                sizes |= UNSEEN_NUMBER_SIZES;
            }
        }
        sizes
    }

    /// Makes the copy, and lets `finish` change it. The names of the copied functions start with `prefix`. The roots get
    /// the `root_names` instead, and can be called from outside.
    pub fn source(
        &self,
        module: Module,
        level: Level,
        prefix: &str,
        root_names: &[&str],
        finish: impl FnOnce(Module),
    ) -> Source {
        let mut flags = vec![level.flag(), relocation_flag(module).into()];
        flags.extend(std::env::var(TYPED_FLAGS).unwrap_or_default().lines().map(String::from));
        // clang then marks every loop. The flags say so too, and a variant's can take that back, but not the marks.
        let forbids_unrolling = level.flag() == "-O1" || flags.iter().any(|flag| flag == "-fno-unroll-loops");

        let ir = module.copy(&self.defined, prefix, |copy| {
            for function in copy.definitions() {
                if forbids_unrolling {
                    function.allow_unrolling();
                }
                OwnTarget::of_function_from(module, function).note(function);
            }
            for (root, name) in self.defined.iter().zip(root_names) {
                let copied = copy.function_named(&format!("{prefix}{}", root.symbol())).expect("every root is copied");
                copied.publish(name);
                copied.forbid_inlining();
            }
            finish(copy);
        });
        let symbol = |global: &Global| Symbol { name: global.symbol(), is_thread_local: global.is_thread_local() };
        Source {
            ir,
            refusal: None,
            flags,
            fuses: self.defined[0].as_function().is_some_and(has_fused_multiply_add),
            symbols: self.outside.iter().map(symbol).collect(),
            fingerprint: None,
            parameters: Vec::new(),
        }
    }
}

/// A table of such a function's labels would lead from a copy back into the original.
fn has_labels(function: Function) -> bool {
    function.blocks().any(Block::is_address_taken)
}

/// `instructions` adds up the sizes of the callees that were asked about.
fn is_worth_copying(Reference { target, is_call }: Reference, instructions: &mut usize) -> bool {
    match target.as_function() {
        Some(callee) if is_call && target.has_final_definition() && !has_labels(callee) => {
            *instructions += callee.instructions().count();
            *instructions <= MAX_INSTRUCTIONS
        }
        Some(_) => false,
        None => {
            target.constant_bytes().is_some_and(|bytes| bytes <= MAX_CONSTANT_BYTES)
                && !target.is_thread_local()
                && !target.references().iter().filter_map(|part| part.target.as_function()).any(has_labels)
        }
    }
}

fn stored_number_size(instruction: Value) -> Option<u64> {
    match instruction.opcode() {
        Opcode::LLVMStore => instruction.operand(0).type_of().float_bytes(),
        Opcode::LLVMAtomicRMW | Opcode::LLVMFAdd => instruction.type_of().float_bytes(),
        _ => None,
    }
}

fn relocation_flag(module: Module) -> &'static str {
    if module.has_flag("PIE Level") {
        "-fPIE"
    } else if module.has_flag("PIC Level") {
        "-fPIC"
    } else {
        "-fno-pic"
    }
}

/// Whether the function's processor has that instruction. clang lists every feature, but flang may name only the processor.
fn has_fused_multiply_add(function: Function) -> bool {
    let attributes = function.string_attributes();
    match attributes.get("target-features") {
        Some(features) if features.contains("+fma") => true,
        Some(features) if features.contains("+sse2") => false,
        _ => attributes.get("target-cpu").is_some_and(|name| !["x86-64", "x86-64-v2"].contains(&name.as_str())),
    }
}
