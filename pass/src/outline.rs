//! Moves each planned region into a function of its own, and puts a probe before it.

use crate::llvm::{Block, Function, Module, Value};
use crate::probe;
use crate::sites::Found;
use cere_dumps_format::region::Kind;
use std::collections::HashSet;

/// Returns the regions' switches. A region that LLVM will not move gets a refusal instead.
pub fn apply(module: Module, planned: &mut [Found]) -> Vec<Value> {
    // Outer loops go first, so that what is proved of their arguments reaches the inner ones. Probes come after all
    // proofs, because a probe lets its arguments escape.
    let mut bodies = Vec::new();
    for Found { site, function, blocks } in planned.iter_mut().filter(|one| one.site.refusal.is_none()) {
        match site.place.kind {
            Kind::Function => bodies.push((site.place.id(), Kind::Function, *function)),
            Kind::Loop => match extract_loop(module, blocks[0]) {
                Some(body) => bodies.push((site.place.id(), Kind::Loop, body)),
                None => site.refusal = Some("LLVM cannot move it into a function".into()),
            },
        }
    }
    let insert_probe = |(region, kind, body): (_, _, Function)| {
        let stand_in = body.sibling(body.signature());
        match kind {
            Kind::Function => stand_in.take_place_of(body),
            Kind::Loop => {
                body.value().users().collect::<Vec<_>>().into_iter().for_each(|call| call.call_instead(stand_in));
                ["optnone", "noinline"].into_iter().for_each(|attribute| stand_in.remove(attribute));
                stand_in.add(module, "alwaysinline");
            }
        }
        keep_apart(module, body);
        probe::emit(module, region, stand_in, body)
    };
    bodies.into_iter().map(insert_probe).collect()
}

fn keep_apart(module: Module, function: Function) {
    function.remove("alwaysinline");
    function.add(module, "noinline");
}

fn extract_loop(module: Module, header: Block) -> Option<Function> {
    let host = header.function();
    let mut blocks = host.loops().into_iter().find(|one| one.blocks[0] == header)?.blocks;
    let inside: HashSet<_> = blocks.iter().copied().collect();
    let from = |block: Block, within: bool| -> Vec<_> {
        block.predecessors().into_iter().filter(|other| inside.contains(other) == within).collect()
    };

    // With one way in, the extractor leaves the header whole.
    header.split_predecessors(&from(header, false))?;

    // A call that may throw needs its landing pad in its own function. The region gets a copy of each, which returns
    // to the clean-up code outside.
    let mut seen = inside.clone();
    let pads: Vec<_> =
        blocks.iter().filter_map(|block| block.terminator().landing_block()).filter(|&pad| seen.insert(pad)).collect();
    for &pad in &pads {
        blocks.push(pad.split_predecessors(&from(pad, true))?);
    }

    let body = Function::extract(&blocks)?;
    body.remove("alwaysinline");
    if !pads.is_empty() {
        // Inlined into a caller that catches, the host would compare this pad's type number with the caller's own.
        keep_apart(module, host);
        // The code generator deletes a `resume` that no landing pad of its own function leads to.
        host.resume_by_call();
    }
    body.carry_argument_facts();
    Some(body)
}
