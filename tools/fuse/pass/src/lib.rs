//! The LLVM plugin that fuses branches. It runs last, so what it measures is what the back end is given.
//!
//! [`describe`] turns a function into plain data for the planner, which needs no LLVM. [`weave`] carries a plan out on a
//! copy of the function, and [`driver`] keeps the copies that the code generator shows to be smaller.

mod arch;
mod describe;
mod driver;
mod likeness;
mod notes;
mod shim;
mod weave;

use cere_fuse::{AT_LINK, PASS, SIZE_LEVEL, TECHNIQUE, Technique, note};
use cere_llvm::{Module, Outcome, PassBuilder, Stage, TargetMachine};
use shim::CodeGenerator;
use std::env::{var, var_os};

cere_llvm::plugin!(c"cere-fuse", register);

fn register(passes: &PassBuilder) {
    let machine = passes.target_machine();
    passes.add_named_pass(PASS, move |module, technique| run(module, machine, technique, true));
    if let Ok(technique) = var(TECHNIQUE) {
        passes.add_pass(Stage::Start, |module, _| {
            apply_size_level(module);
            Ok(())
        });
        for stage in [Stage::AfterOptimisation, Stage::AfterLinkTimeOptimisation] {
            let technique = technique.clone();
            passes.add_pass(stage, move |module, _| run(module, machine, &technique, false));
        }
    }
}

/// flang has no `-Os` or `-Oz`, so we mark its functions as clang would.
fn apply_size_level(module: Module) {
    let attributes = match var(SIZE_LEVEL).as_deref() {
        Ok("-Oz") => &["optsize", "minsize"][..],
        Ok("-Os") => &["optsize"],
        _ => return,
    };
    for function in module.definitions().into_iter().filter(|function| !function.has_attribute("optnone")) {
        for attribute in attributes {
            function.add_attribute(attribute);
        }
    }
}

fn run(module: Module, machine: Option<TargetMachine>, technique: &str, is_in_opt: bool) -> Outcome {
    let Some(machine) = machine else { return Ok(()) };
    let technique = if technique.is_empty() { Technique::Hybrid } else { technique.parse()? };
    let is_left_to_linker = var_os(AT_LINK).is_some() && !is_in_linker();
    if !module.is_for_x86_64() || is_left_to_linker {
        return Ok(());
    }
    if technique != Technique::None {
        let generator = CodeGenerator::like(machine, module, is_in_opt);
        for function in module.definitions().into_iter().filter(|&function| describe::can_fuse(function)) {
            driver::fuse(function, technique, &generator);
        }
    }
    if let Ok(wanted) = var(note::WANTED) {
        notes::leave(module, technique, wanted == note::WITH_GRAPHS);
    }
    Ok(())
}

/// One command may both compile and link, and gives the two the same variables.
fn is_in_linker() -> bool {
    let Ok(program) = std::env::current_exe() else { return false };
    program.file_name().is_some_and(|name| name.to_string_lossy().contains("lld"))
}
