//! Inlines everything into the kernels and puts their variables in registers, keeping the blocks as they were written.

use crate::debug::Files;
use crate::values::{scalar, scalar_fields};
use cere_llvm::{Builder, Function, Module, Opcode, Value};
use std::collections::HashSet;

/// A call of this function stands for a line, whose own instructions may vanish into registers.
pub const LINE_MARKER: &str = "cere.line";
/// Inlining runs twice, because a call through a local pointer can be inlined only once that is in a register.
const PASSES: &str =
    "always-inline,function(sroa<preserve-cfg>),always-inline,function(sroa<preserve-cfg>,sroa<preserve-cfg>)";

pub fn flatten(module: Module, kernels: &[Function], files: &mut Files) {
    let marker = module.declare_function(LINE_MARKER, module.procedure_type(&[]));
    for function in module.definitions() {
        allow_inlining(function);
        for instruction in line_starts(function, files) {
            let call = Builder::before(instruction).call_address(marker.signature(), marker.value(), &[]);
            if let Some(location) = instruction.location() {
                call.set_location(location);
            }
        }
        mark_unset(function);
        if kernels.contains(&function) {
            copy_structures(function);
        } else {
            function.add_attribute("alwaysinline");
        }
    }
    assert!(module.run_passes(PASSES), "LLVM knows these passes");
}

pub fn remove_line_markers(module: Module) {
    let Some(marker) = module.function_named(LINE_MARKER) else { return };
    let calls: Vec<_> = marker.value().users().collect();
    for call in calls {
        call.erase();
    }
    marker.delete();
}

/// Takes off what `-O0` and the programmer have said against inlining.
fn allow_inlining(function: Function) {
    function.remove_attribute("optnone");
    function.remove_attribute("noinline");
    for call in function.instructions().filter(|instruction| instruction.is(Opcode::LLVMCall)) {
        call.remove_call_attribute("noinline");
    }
}

/// The first instruction of each line in each block.
///
/// The jump that leaves an `if` or a loop without braces has the line of the last statement inside, though it runs
/// more or less often. So a jump counts only on a line that has nothing else, like `break;`.
fn line_starts(function: Function, files: &mut Files) -> Vec<Value> {
    if files.place_of_function(function).is_none() {
        return Vec::new();
    }
    let is_jump = |instruction: Value| instruction.is(Opcode::LLVMBr) && instruction.operand_count() == 1;
    let mut placed = Vec::new();
    let mut lines_with_work = HashSet::new();
    for instruction in function.instructions().filter(|instruction| !instruction.is(Opcode::LLVMPHI)) {
        let Some(line) = files.line_of(instruction) else { continue };
        placed.push((instruction, line));
        if !is_jump(instruction) {
            lines_with_work.insert(line);
        }
    }
    let mut seen = HashSet::new();
    let mut starts = Vec::new();
    for (instruction, line) in placed {
        let is_trailing_jump = is_jump(instruction) && lines_with_work.contains(&line);
        if !is_trailing_jump && seen.insert((instruction.block(), line)) {
            starts.push(instruction);
        }
    }
    starts
}

fn builder_without_location(before: Value) -> Builder {
    let builder = Builder::before(before);
    builder.clear_location();
    builder
}

/// Gives each scalar variable an undefined first value that LLVM does not see through. It would otherwise take a
/// variable that only some threads set to have that value in all.
fn mark_unset(function: Function) {
    let instructions: Vec<_> = function.instructions().collect();
    let variable_count = instructions.iter().take_while(|instruction| instruction.is(Opcode::LLVMAlloca)).count();
    let builder = builder_without_location(instructions[variable_count]);
    for &variable in &instructions[..variable_count] {
        let held = variable.allocated_type();
        if scalar(held).is_some() && !held.is_pointer() {
            builder.store(builder.freeze(Value::poison(held)), variable);
        }
    }
}

/// Whether [`mark_unset`] made this value.
pub fn is_unset(value: Value) -> bool {
    value.is(Opcode::LLVMFreeze) && value.operand(0).is_undefined()
}

/// Makes the kernel work on a copy of each structure, so that the argument itself is only read, once, field by field.
fn copy_structures(kernel: Function) {
    for (position, argument) in kernel.parameters().into_iter().enumerate() {
        let Some(structure) = kernel.by_value_type(position) else { continue };
        let Some(fields) = scalar_fields(kernel.module(), structure) else { continue };
        let builder = builder_without_location(kernel.instructions().next().expect("a kernel has instructions"));
        let copy = builder.alloca(structure);
        argument.replace_uses_by(copy);
        for (offset, field) in fields {
            let from = builder.offset(argument, offset);
            let to = builder.offset(copy, offset);
            builder.store(builder.load(field, from), to);
        }
    }
}
