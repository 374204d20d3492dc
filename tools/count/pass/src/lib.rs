//! The LLVM plugin that adds Byfl's counters. It runs last, so it counts the IR that the back end is given.
//!
//! Counting every instruction as it runs would be slow. So [`graph`] cuts each function into straight segments, [`rules`]
//! prices each instruction, and the prices go into a table in the object. The program only counts how often a few
//! segments and edges run, and the runtime works out the rest. [`plan`] decides where those counters go, and
//! [`instrument`] puts them in, together with the probes of the options that follow addresses and calls.

mod access;
mod addresses;
mod arch;
mod frame;
mod graph;
mod instrument;
mod plan;
mod rules;
mod selection;
mod shim;
mod snippets;
mod strides;
mod structures;

use cere_count::PLUGIN_OPTIONS;
use cere_count::abi::{ATTACHMENT, SLOTS_SECTION, UNITS_SECTION};
use cere_count::cost::Counts;
use cere_count::options::Options;
use cere_count::table::Unit;
use cere_dumps_format::envelope::Record;
use cere_llvm::{Module, Outcome, PassBuilder, Stage, Value};
use plan::Plan;
use selection::{CATEGORIZE, Selection};
use snippets::Snippets;
use std::fmt::Write as _;
use std::io::Write as _;

cere_llvm::plugin!(c"cere-count", register);

fn register(passes: &PassBuilder) {
    if std::env::var_os(PLUGIN_OPTIONS).is_some() {
        passes.add_pass(Stage::AfterOptimisation, |module, _| run(module));
        passes.add_named_pass("cere-count", |module, _| run(module));
    }
}

fn run(module: Module) -> Outcome {
    // Bitcode that is compiled a second time has been here already.
    if module.function_named("__cere_count_constructor_2").is_some() {
        return Ok(());
    }
    let target = module.target();
    if !target.is_empty() && !target.starts_with(arch::TARGET) {
        return Err(format!("only code for {} can be counted, and this is for {target}", arch::TARGET).into());
    }
    let words: Vec<_> = std::env::var(PLUGIN_OPTIONS)?.lines().map(str::to_owned).collect();
    let options = Options::parse(&[], &words)?;
    let selection = Selection::of(module, &options);
    if options.only_static {
        return Ok(print_static_counts(&selection, &options)?);
    }

    let mut unit = Unit { command_line: words.join(" "), features: options.features, functions: Vec::new() };
    // A codelet finds the variables by itself.
    let lists_variables = options.features.data_structs && !selection.is_variant;
    let listed = if lists_variables { structures::variables(module, &selection.path()) } else { Vec::new() };
    let mut snippets = Snippets::new(module);
    let mut slots = 0;
    let mut variables = Vec::new();
    for &function in &selection.functions {
        let plan = Plan::of(function, options.features);
        let entry = plan.table_entry(&selection, slots);
        variables.push(instrument::function(&plan, &mut snippets, &selection, entry.id, slots));
        slots += entry.slots;
        unit.functions.push(entry);
    }
    define_unit(&mut snippets, &unit, &selection, slots, listed.len());
    if !snippets.finish() {
        return Err(format!("cannot add counters to {}", selection.source).into());
    }
    if let Some(placeholder) = module.global_named("cere.count.variables").filter(|_| !listed.is_empty()) {
        placeholder.value().replace_uses_by(module.add_private_constant("cere.count.listed", &listed).value());
    }
    for of_function in &variables {
        Value::promote_to_registers(of_function);
    }
    if selection.is_variant
        && let Some(attachment) = module.global_named(ATTACHMENT)
    {
        attachment.share_between_threads();
    }
    Ok(())
}

fn print_static_counts(selection: &Selection, options: &Options) -> std::io::Result<()> {
    let mut counts = Counts::default();
    for &function in &selection.functions {
        counts.add(&Plan::of(function, options.features).static_counts(), 1);
    }
    let Counts { loads, stores, flops, conditional_branches, .. } = counts;
    let ops = counts.ops();
    let blocks = selection.functions.iter().flat_map(|function| function.blocks()).count();
    writeln!(
        std::io::stdout(),
        "{}: {loads} loads, {stores} stores, {flops} flops, {conditional_branches} cond_brs, {ops} total_ops, {blocks} bblocks",
        selection.source
    )
}

/// Adds the table of prices, the slots, and what tells the runtime of them.
fn define_unit(snippets: &mut Snippets, unit: &Unit, selection: &Selection, slots: u32, variables: usize) {
    let table = unit.seal();
    let mut escaped = String::new();
    for byte in &table {
        let _ = write!(escaped, "\\{byte:02X}");
    }
    snippets.define(&format!("@cere.count.table = private constant [{} x i8] c\"{escaped}\"", table.len()));
    let linkage = include_str!("linkage.ll")
        .replace("UNITS_SECTION", UNITS_SECTION)
        .replace("SLOTS_SECTION", SLOTS_SECTION)
        // Every unit has a slot, so that no two start at one place.
        .replace("SLOT_COUNT", &slots.max(1).to_string())
        .replace("TABLE_BYTES", &table.len().to_string())
        .replace("VARIABLE_COUNT", &variables.to_string())
        .replace("HAS_HISTORY", &u8::from(unit.features.strides).to_string())
        .replace("CATEGORIZE", &if selection.is_variant { "null".into() } else { format!("@{CATEGORIZE}") });
    snippets.define(&format!("declare extern_weak ptr @{CATEGORIZE}()"));
    snippets.define(&linkage);
}
