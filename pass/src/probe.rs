//! Puts a probe before each outlined region, and tells the preloaded library of the unit's probes.
//!
//! Three functions serve a region. The *body* holds its code. The *probe* takes the body's place, and usually just calls
//! it. When the region's [`Switch`] says so, the probe instead packs the arguments into a *frame* and calls the library,
//! which times or captures the invocation. The library, and later the loader, run the body through the *thunk*, which
//! takes a pointer to a frame and so has the same signature for every region.

use crate::fingerprint::Fingerprints;
use crate::frame;
use crate::openmp::{self, RuntimeVariable};
use crate::outline::{self, Body};
use crate::saved_ir::{IncompleteTable, SavedIr};
use crate::sites::Found;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{ATTACH, DETACH, Switch};
use cere_dumps_format::region::Kind;
use cere_llvm::{Builder, Function, Level, Module, Value};
use std::mem::offset_of;

const SWITCH_WORDS: usize = size_of::<Switch>() / 8;
const EVEN_ODDS: [u32; 2] = [1, 1];
const RARELY: [u32; 2] = [1, 100_000];

/// Outlines and probes the planned regions, and saves their IR. Returns the tables to complete after optimisation.
pub fn apply(module: Module, level: Level, planned: &mut [Found], fingerprints: &Fingerprints) -> Vec<IncompleteTable> {
    add_all(module, level, &outline::bodies(planned), fingerprints, |_| true).tables
}

/// What [`add_all`] has added.
pub struct Probed {
    /// These are in the order of the bodies.
    pub thunks: Vec<Function>,
    pub tables: Vec<IncompleteTable>,
}

/// Gives each body a probe, and saves the IR of those that can have a codelet.
pub fn add_all(
    module: Module,
    level: Level,
    bodies: &[Body],
    fingerprints: &Fingerprints,
    has_codelet: impl Fn(RegionId) -> bool,
) -> Probed {
    let recursive_calls = recursive_calls(bodies);
    // Probes come after all proofs, because a probe lets its arguments escape, and after the IR is saved without them.
    let mut regions = Vec::new();
    for &body in bodies {
        let parameters = frame::parameters(body);
        let thunk = add_thunk(body.function);
        let save = || SavedIr::of(level, body.function, thunk, fingerprints[&body.region], parameters);
        regions.push((body, thunk, has_codelet(body.region).then(save)));
    }

    let mut switches = Vec::new();
    for (body, thunk, saved) in &regions {
        switches.push(add(*body, *thunk, saved.as_ref().map_or(0, |saved| saved.number_sizes)));
    }
    for (call, function) in recursive_calls {
        call.set_callee(function);
    }
    let thunks = regions.iter().map(|&(_, thunk, _)| thunk).collect();
    let tables = regions.into_iter().filter_map(|(_, thunk, saved)| Some(saved?.embed(thunk))).collect();
    announce(module, &switches, &openmp::runtime_variables(module));
    Probed { thunks, tables }
}

/// Lists the calls that a function region makes to itself, also from its outlined loops. A probe would only pass those on, and can
/// take a fifth of a small function's time for that.
fn recursive_calls(bodies: &[Body]) -> Vec<(Value, Function)> {
    let is_function_region = |function: &Function| {
        bodies.iter().any(|body| body.function == *function && body.kind == Kind::Function)
            && function.global().has_final_definition()
    };
    let mut calls = Vec::new();
    for body in bodies.iter().filter(|body| body.kind != Kind::OpenMp && is_function_region(&body.written_in)) {
        let function = body.written_in;
        let own_calls = body.function.instructions().filter(|call| call.callee() == Some(function));
        calls.extend(own_calls.map(|call| (call, function)));
    }
    calls
}

/// Puts a probe in the place of `body`, and returns its switch.
fn add(body: Body, thunk: Function, number_sizes: u64) -> Value {
    let probe = body.add_stand_in();
    // The probe has got all of the body's callers, but the thunk must go on calling the body.
    for call in thunk.instructions().filter(|call| call.callee() == Some(probe)) {
        call.set_callee(body.function);
    }
    let switch = add_switch(probe.module(), body.region, number_sizes);
    fill_probe(probe, switch, body.function, thunk);
    switch
}

/// Adds a function that calls `body` with the arguments in a frame, and stores the result there.
pub fn add_thunk(body: Function) -> Function {
    add_thunk_with_offsets(body, &frame::offsets(body))
}

/// Does the same for a frame that has its fields at these offsets.
pub fn add_thunk_with_offsets(body: Function, offsets: &[u64]) -> Function {
    let module = body.module();
    let fields = frame::fields(body);
    let argument_count = body.parameters().len();
    let thunk = body.add_sibling(module.procedure_type(&[module.pointer_type()]));

    let builder = Builder::new(thunk);
    let field = |index: usize| builder.offset(thunk.parameters()[0], offsets[index]);
    let arguments: Vec<_> = (0..argument_count).map(|index| builder.load(fields[index], field(index))).collect();
    if let Some(result) = builder.call(body, &arguments) {
        builder.store(result, field(argument_count));
    }
    builder.return_value(None);
    thunk
}

fn add_switch(module: Module, region: RegionId, number_sizes: u64) -> Value {
    let mut words = [module.const_i64(0); SWITCH_WORDS];
    words[offset_of!(Switch, region) / 8] = module.const_i64(region.0);
    words[offset_of!(Switch, number_sizes) / 8] = module.const_i64(number_sizes);
    module.add_merged_variable(&format!("__cere_switch_2_{region}"), &words).value()
}

/// Fills `probe`, an empty function with the signature of `body`. [`Switch`] describes the code.
fn fill_probe(probe: Function, switch: Value, body: Function, thunk: Function) {
    let module = probe.module();
    let arguments = probe.parameters();
    let frame_type = module.struct_type(&frame::fields(body));
    let switch_type = module.struct_type(&[module.i64_type(); SWITCH_WORDS]);
    let cell_type = module.struct_type(&[module.i32_type(); 2]);

    let builder = Builder::new(probe);
    let frame = builder.alloca(frame_type);
    let read_switch = |of, offset: usize| builder.load_volatile(of, builder.field(switch_type, switch, offset / 8));
    let run_unwatched = || builder.return_call(body, &arguments);

    // A region that nobody watches has no cell.
    let cell = read_switch(module.i64_type(), offset_of!(Switch, cell));
    builder.leave_if_zero(cell, EVEN_ODDS, run_unwatched);

    // A recursive call belongs to the invocation that is under way in this thread.
    let countdown = builder.field(cell_type, builder.thread_offset(cell), 0);
    let is_inside = builder.field(cell_type, builder.thread_offset(cell), 1);
    builder.leave_unless_zero(builder.load_volatile(module.i32_type(), is_inside), EVEN_ODDS, run_unwatched);
    builder.store_volatile(module.const_i32(1), is_inside);
    let leave = |result| {
        builder.store_volatile(module.const_i32(0), is_inside);
        builder.return_value(result);
    };

    // The library gets the invocation at which the countdown runs out.
    let remaining = builder.load_volatile(module.i32_type(), countdown);
    builder.store_volatile(builder.subtract(remaining, module.const_i32(1)), countdown);
    builder.leave_if_zero(remaining, RARELY, || {
        for (index, &argument) in arguments.iter().enumerate() {
            builder.store(argument, builder.field(frame_type, frame, index));
        }
        let hook = read_switch(module.pointer_type(), offset_of!(Switch, hook));
        builder.call_address(module.procedure_type(&[module.pointer_type(); 3]), hook, &[switch, frame, thunk.value()]);
        leave(body.result_type().map(|of| builder.load(of, builder.field(frame_type, frame, arguments.len()))));
    });
    leave(builder.call(body, &arguments));
}

pub fn is_announced(module: Module) -> bool {
    module.function_named(ATTACH).is_some()
}

/// Makes the unit hand its switches to the preloaded library, if there is one. The library stays out of every process
/// that has no such unit, like the shell and the other stages of a pipeline.
pub fn announce(module: Module, switches: &[Value], runtime_variables: &[RuntimeVariable]) {
    let variables: Vec<_> =
        runtime_variables.iter().flat_map(|found| [found.variable.value(), module.const_i64(found.bytes)]).collect();
    let fields = [
        module.add_private_variable("__cere_list", switches).value(),
        module.const_i64(switches.len() as u64),
        module.add_private_variable("__cere_list", &variables).value(),
        module.const_i64(runtime_variables.len() as u64),
    ];
    let table = module.add_private_variable("__cere_unit", &fields).value();
    let load = add_library_caller(module, ATTACH, table);
    let unload = add_library_caller(module, DETACH, table);
    module.run_at_load_and_unload(load, unload);
}

/// Adds a function that passes `table` to the library's function `name`, if the library is loaded.
fn add_library_caller(module: Module, name: &str, table: Value) -> Function {
    let callee = module.declare_weak_function(name, module.procedure_type(&[module.pointer_type()]));
    let caller = module.add_private_function(&format!("__{name}_unit"), module.procedure_type(&[]));
    caller.add_attribute("nounwind");
    let builder = Builder::new(caller);
    builder.leave_if_zero(callee.value(), EVEN_ODDS, || builder.return_value(None));
    builder.return_call(callee, &[table]);
    caller
}
