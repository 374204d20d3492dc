//! The code that the plugin adds: a probe for each region, and a call that tells the preloaded library of the unit.
//! [`Switch`] says what a probe does.

use crate::llvm::{Builder, Function, Module, Type, Value};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{ATTACH, DETACH, Switch};
use std::mem::offset_of;

const SWITCH_WORDS: usize = size_of::<Switch>() / 8;
const EVEN: [u64; 2] = [1, 1];
const RARELY: [u64; 2] = [1, 100_000];

/// The block of a region's arguments, and then its result.
fn frame_fields(module: Module, body: Function) -> Vec<Type> {
    body.parameters().iter().map(|argument| argument.held_type()).chain(module.result_type(body)).collect()
}

/// A function that calls `body` with the arguments in a frame, and stores the result there.
pub fn thunk(module: Module, body: Function) -> Function {
    let (fields, arguments) = (frame_fields(module, body), body.parameters().len());
    let thunk = body.sibling(module.procedure_type(&[module.pointer_type()]));
    let code = Builder::new(module, thunk);
    let field = |index| code.field(module.struct_type(&fields), thunk.parameters()[0], index);
    let loaded: Vec<_> = (0..arguments).map(|index| code.load(fields[index], field(index))).collect();
    if let Some(value) = code.call(body, &loaded) {
        code.store(value, field(arguments));
    }
    code.finish(None);
    thunk
}

/// Fills `probe`, an empty function with the signature of `body`, and returns the region's switch.
pub fn emit(module: Module, region: RegionId, probe: Function, body: Function, thunk: Function) -> Value {
    let (word, pointer) = (module.word_type(), module.pointer_type());
    let mut initial = [module.word(0); SWITCH_WORDS];
    initial[offset_of!(Switch, region) / 8] = module.word(region.0);
    let switch = module.merged_global(&format!("__cere_switch_{region}"), &initial);
    let (arguments, result) = (probe.parameters(), module.result_type(body));
    let frame_type = module.struct_type(&frame_fields(module, body));

    let code = Builder::new(module, probe);
    let frame = code.local(frame_type);
    let in_switch = |offset: usize| code.field(module.struct_type(&[word; SWITCH_WORDS]), switch, offset / 8);
    let get = |held, offset| code.volatile(code.load(held, in_switch(offset)));
    let set = |offset, value| code.volatile(code.store(value, in_switch(offset)));
    let rearm_and_return = |value| {
        set(offset_of!(Switch, armed), get(word, offset_of!(Switch, enabled)));
        code.finish(value);
    };
    code.leave_if_zero(get(word, offset_of!(Switch, armed)), EVEN, || code.finish(code.call(body, &arguments)));
    set(offset_of!(Switch, armed), module.word(0));
    let countdown = code.subtract(get(word, offset_of!(Switch, countdown)), module.word(1));
    set(offset_of!(Switch, countdown), countdown);
    code.leave_if_zero(countdown, RARELY, || {
        for (index, &argument) in arguments.iter().enumerate() {
            code.store(argument, code.field(frame_type, frame, index));
        }
        let hook = get(pointer, offset_of!(Switch, hook));
        code.call_address(module.procedure_type(&[pointer; 3]), hook, &[switch, frame, thunk.value()]);
        rearm_and_return(result.map(|held| code.load(held, code.field(frame_type, frame, arguments.len()))));
    });
    rearm_and_return(code.call(body, &arguments));
    switch
}

pub fn is_announced(module: Module) -> bool {
    module.has_function(ATTACH)
}

/// Makes the unit hand its switches to the preloaded library, if there is one. The library stays out of every process
/// that has no such unit, like the shell and the other stages of a pipeline.
pub fn announce(module: Module, switches: &[Value]) {
    let table = module.private_global("__cere_switches", switches);
    let [load, unload] = [ATTACH, DETACH].map(|name| {
        let library = module.weak_function(name, module.procedure_type(&[module.pointer_type(), module.word_type()]));
        let caller = module.private_function(&format!("__{name}_unit"), module.procedure_type(&[]));
        caller.add(module, "nounwind");
        let code = Builder::new(module, caller);
        code.leave_if_zero(library.value(), EVEN, || code.finish(None));
        code.finish(code.call(library, &[table, module.word(switches.len() as u64)]));
        caller
    });
    module.run_at_load_and_unload(load, unload);
}
