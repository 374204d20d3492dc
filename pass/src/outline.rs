//! Moves each planned region into a function of its own, and puts a probe before it.

use crate::fingerprint::Fingerprints;
use crate::llvm::{Block, Function, Module, Value};
use crate::openmp::Fork;
use crate::sites::Found;
use crate::{probe, source};
use cere_dumps_format::RegionId;
use cere_dumps_format::region::Kind;
use std::collections::HashSet;

/// A region that is a function, by birth or by outlining.
#[derive(Clone, Copy)]
pub struct Body {
    pub region: RegionId,
    kind: Kind,
    pub function: Function,
}

/// A region that LLVM will not move gets a refusal instead.
pub fn bodies(module: Module, planned: &mut [Found]) -> Vec<Body> {
    // Outer loops go first, so that what is proved of their arguments reaches the inner ones.
    let mut bodies = Vec::new();
    for Found { site, function, blocks, fork } in planned.iter_mut().filter(|one| one.site.refusal.is_none()) {
        let (region, kind) = (site.place.id(), site.place.kind);
        let extracted = match kind {
            Kind::Loop => extract_loop(module, blocks[0]),
            Kind::Function => Some(*function),
            Kind::OpenMp => fork.and_then(Fork::extract),
        };
        match extracted {
            Some(function) => bodies.push(Body { region, kind, function }),
            None => site.refusal = Some("LLVM cannot move it into a function".into()),
        }
    }
    bodies
}

/// Returns the regions' switches.
pub fn apply(module: Module, planned: &mut [Found], fingerprints: &Fingerprints) -> Vec<Value> {
    // Probes come after all proofs, because a probe lets its arguments escape, and after the IR is saved without them.
    let with_thunk = |body: Body| {
        let thunk = probe::thunk(module, body.function);
        (body, thunk, source::save(module, body.function, thunk, fingerprints[&body.region]))
    };
    let all: Vec<_> = bodies(module, planned).into_iter().map(with_thunk).collect();
    let insert_probe = |&(body, thunk, ref saved): &(Body, Function, source::Saved)| {
        let stand_in = body.stand_in(module);
        thunk
            .instructions()
            .filter(|call| call.callee() == Some(stand_in))
            .for_each(|call| call.call_instead(body.function));
        let switch = probe::switch(module, body.region, saved.number_sizes);
        probe::emit(module, switch, stand_in, body.function, thunk);
        switch
    };
    let switches = all.iter().map(insert_probe).collect();
    all.into_iter().for_each(|(.., saved)| saved.embed(module));
    switches
}

impl Body {
    /// An empty function that gets all of this one's callers.
    pub fn stand_in(self, module: Module) -> Function {
        let (body, stand_in) = (self.function, self.function.sibling(self.function.signature()));
        match self.kind {
            Kind::Function => stand_in.take_place_of(body),
            Kind::Loop | Kind::OpenMp => {
                body.value().users().collect::<Vec<_>>().into_iter().for_each(|call| call.call_instead(stand_in));
                ["optnone", "noinline"].into_iter().for_each(|attribute| stand_in.remove(attribute));
                stand_in.add(module, "alwaysinline");
            }
        }
        keep_apart(module, body);
        stand_in
    }
}

pub fn keep_apart(module: Module, function: Function) {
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
