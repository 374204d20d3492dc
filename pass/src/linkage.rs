//! Makes a unit that is compiled again fit the memory of the captured one.
//!
//! # The problem
//!
//! A replacement must use the captured program's variables where they lie. But the optimiser reshapes what is private to a unit.
//! It splits a structure, shrinks a flag to a bit or drops a variable, and it does so differently under other flags. Addresses
//! matter as well: a pointer to a function or to a string that the replacement stores must be the one that the application stored.
//!
//! # The approach
//!
//! Both builds give each private thing that has an address a name that no other unit has. A variable keeps its own name in that,
//! and a constant is named after its content. Each private variable that holds state is *pinned* by a volatile load
//! in a function that never runs. That stops the reshaping, and unlike taking the address it costs the alias analysis nothing. So
//! the code stays very nearly what the user's own build makes.
//!
//! After optimisation, the captured unit gets symbols for those names, and room for a jump at the start of each function that can
//! be reached from outside. A replacement loses the definitions of its variables, and the loader binds them by name.

use cere_dumps_format::region::digest;
use cere_dumps_format::slice::{ROOM_FOR_JUMP, unit_suffix};
use cere_dumps_format::unit::UnitFacts;
use cere_llvm::{Builder, Function, Global, Module, Opcode, Value};
use std::collections::{BTreeMap, HashSet};

/// The vectoriser may raise a variable's alignment as far as this, so the captured one must have it already.
const WIDEST_VECTOR: u32 = 64;

/// Whether it is the program's own variable or constant, and this unit's object holds it.
fn is_programs_data(variable: &Global) -> bool {
    let name = variable.name();
    variable.is_emitted_here() && !name.starts_with("llvm.") && !name.starts_with("__cere_")
}

fn data_of(module: Module) -> Vec<Global> {
    module.variables().into_iter().filter(is_programs_data).collect()
}

fn bytes_of(variable: Global) -> u64 {
    variable.initializer().map_or(0, |value| variable.module().stored_bytes(value.type_of()))
}

fn content_hash(variable: Global) -> u64 {
    let text = variable.initializer().map(Value::text).unwrap_or_default();
    digest(format!("{} {text}", bytes_of(variable)).as_bytes())
}

/// What the code may do with the memory at an address.
#[derive(Default)]
struct Uses {
    reads: bool,
    writes: bool,
}

impl Uses {
    fn of(variable: Global) -> Self {
        let mut uses = Self::default();
        uses.add(variable.value());
        uses
    }

    fn add(&mut self, address: Value) {
        for user in address.users() {
            let is_offset =
                user.is(Opcode::LLVMGetElementPtr) || user.constant_opcode() == Some(Opcode::LLVMGetElementPtr);
            if user.is(Opcode::LLVMLoad) {
                self.reads = true;
            } else if user.is(Opcode::LLVMStore) && user.operand(0) != address {
                self.writes = true;
            } else if is_offset || user.calls("llvm.threadlocal.address") {
                self.add(user);
            } else {
                *self = Self { reads: true, writes: true };
            }
        }
    }
}

/// Lists the variables that the program may write. This must come before a region's table takes their addresses.
pub fn written_variables(module: Module) -> HashSet<String> {
    let is_written = |variable: &Global| !variable.is_constant() && Uses::of(*variable).writes;
    data_of(module).into_iter().filter(is_written).map(Global::symbol).collect()
}

pub fn may_be_read(variable: Global) -> bool {
    Uses::of(variable).reads || !variable.is_private()
}

fn has_address_taken(function: Function) -> bool {
    let only_calls = |user: Value| {
        user.is_any_call()
            && user.callee() == Some(function)
            && user.operands().filter(|&operand| operand == function.value()).count() == 1
    };
    !function.value().users().all(only_calls)
}

/// Names and pins what is private. Returns a hash of each variable that a replacement takes from the captured memory.
pub fn name_and_pin(
    module: Module,
    unit: u64,
    written: &HashSet<String>,
    captured: Option<&UnitFacts>,
) -> BTreeMap<String, u64> {
    let suffix = unit_suffix(unit);
    for function in module.definitions() {
        if function.global().is_private() && has_address_taken(function) && !function.name().ends_with(&suffix) {
            function.global().rename(&(function.global().symbol() + &suffix));
        }
    }

    // A constant's content has the names of those that it points to, so the others get their names first.
    let mut constants = data_of(module);
    constants.retain(|constant| constant.is_private() && constant.is_constant());
    constants.sort_by_cached_key(|constant| !constant.references().is_empty());
    for constant in constants {
        constant.rename(&format!("constant.{:016x}{suffix}", content_hash(constant)));
    }

    // A variable that is only read is a constant in all but name, and the optimiser drops one that is only written. But a region's
    // table keeps that one in the captured unit, so a replacement must write it too.
    let is_kept = |variable: Global| {
        may_be_read(variable) || captured.is_some_and(|captured| captured.variables.contains_key(&variable.symbol()))
    };
    let mut shared = data_of(module);
    shared.retain(|&variable| !variable.is_private() || (written.contains(&variable.symbol()) && is_kept(variable)));
    let hashes = shared.iter().map(|&variable| (variable.symbol(), content_hash(variable))).collect();
    shared.retain(|variable| variable.is_private());
    for variable in &shared {
        variable.rename(&(variable.symbol() + &suffix));
    }
    pin(module, &shared);
    hashes
}

fn pin(module: Module, variables: &[Global]) {
    let function = module.add_private_function("__cere_pin", module.procedure_type(&[]));
    let builder = Builder::new(function);
    for variable in variables {
        let is_per_thread = variable.is_thread_local();
        let address = if is_per_thread { builder.thread_address(variable.value()) } else { variable.value() };
        builder.load_volatile(module.bool_type(), address);
    }
    builder.return_value(None);
    function.global().keep();
}

/// Whether the captured unit and a replacement know it by the same name.
fn has_lasting_name(global: Global, unit: u64) -> bool {
    !global.is_private() || global.name().contains(&unit_suffix(unit))
}

/// Completes the captured unit, after optimisation.
pub fn finish_captured(module: Module, unit: u64) {
    for variable in data_of(module).into_iter().filter(|&variable| has_lasting_name(variable, unit)) {
        variable.expose();
        let can_move = !variable.has_section() && !variable.is_thread_local();
        if can_move && bytes_of(variable) >= u64::from(WIDEST_VECTOR / 2) {
            variable.value().set_alignment(variable.value().alignment().max(WIDEST_VECTOR));
        }
    }
    for function in module.definitions() {
        if has_lasting_name(function.global(), unit) && !function.has_attribute("naked") {
            function.global().expose();
            function.start_with(&ROOM_FOR_JUMP);
        }
    }
}

/// Completes a replacement, after optimisation.
pub fn finish_replacement(module: Module, captured: &UnitFacts) {
    let unit = captured.key;
    for variable in module.variables().into_iter().filter(|variable| variable.is_thread_local()) {
        variable.assume_static_storage();
    }
    for variable in data_of(module).into_iter().filter(|&variable| has_lasting_name(variable, unit)) {
        if !variable.is_constant() {
            // A variable that an edit has added stays the object's own.
            if captured.variables.contains_key(variable.symbol().trim_end_matches(&unit_suffix(unit))) {
                variable.drop_definition();
            }
        } else if variable.is_private() {
            variable.make_hidden();
        }
    }
    for function in module.definitions() {
        let global = function.global();
        if !global.has_final_definition() {
            // The linker may have taken another unit's function in place of this weak one.
            function.delete_body();
            global.leave_group();
        } else if global.is_private() && has_lasting_name(global, unit) {
            global.make_hidden();
        }
    }
}
