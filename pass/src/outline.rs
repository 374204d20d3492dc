//! Moves each planned region into a function of its own.

use crate::openmp::Fork;
use crate::sites::Found;
use cere_dumps_format::RegionId;
use cere_dumps_format::region::Kind;
use cere_llvm::{Block, Entered, Function};
use std::collections::HashSet;

/// The function that holds a region, whether the programmer wrote it or outlining made it.
#[derive(Clone, Copy)]
pub struct Body {
    pub region: RegionId,
    pub kind: Kind,
    pub function: Function,
    /// The function that has the region in the source.
    pub written_in: Function,
}

/// Outlines the regions that have no refusal. A region that LLVM will not move is given one.
pub fn bodies(planned: &mut [Found]) -> Vec<Body> {
    let mut bodies = Vec::new();
    // Within `planned`, outer loops come first, so that what is proved of their arguments reaches the inner ones.
    for found in planned.iter_mut().filter(|found| found.site.refusal.is_none()) {
        let kind = found.site.place.kind;
        let extracted = match kind {
            Kind::Loop => extract_loop(found.blocks[0]),
            Kind::Iteration => extract_iteration(found.blocks[0]),
            Kind::Function => Some(found.function),
            Kind::OpenMp => found.fork.and_then(Fork::extract),
        };
        match extracted {
            Some(function) => bodies.push(Body { region: found.id(), kind, function, written_in: found.function }),
            None => found.site.refusal = Some("LLVM cannot move it into a function".into()),
        }
    }
    bodies
}

impl Body {
    /// Adds an empty function, which gets all of the body's callers.
    pub fn add_stand_in(self) -> Function {
        let body = self.function;
        let stand_in = body.add_sibling(body.signature());
        match self.kind {
            Kind::Function => stand_in.take_place_of(body),
            Kind::Loop | Kind::Iteration | Kind::OpenMp => {
                let calls: Vec<_> = body.value().users().collect();
                for call in calls {
                    call.set_callee(stand_in);
                }
                stand_in.remove_attribute("optnone");
                stand_in.remove_attribute("noinline");
                stand_in.add_attribute("alwaysinline");
            }
        }
        body.forbid_inlining();
        stand_in
    }
}

/// Outlining another loop may have changed this one's function and its blocks, so we look them up again.
fn blocks_of_loop(header: Block) -> Option<Vec<Block>> {
    Some(header.function().loops().into_iter().find(|found| found.header() == header)?.blocks)
}

fn extract_loop(header: Block) -> Option<Function> {
    let blocks = blocks_of_loop(header)?;
    // With one way in, the extractor leaves the header whole.
    let inside: HashSet<_> = blocks.iter().collect();
    let mut entries = header.predecessors();
    entries.retain(|block| !inside.contains(block));
    header.split_predecessors(&entries)?;
    extract(blocks, Entered::Once)
}

/// Only the header's phis stay behind, which carry values from one iteration to the next.
fn extract_iteration(header: Block) -> Option<Function> {
    let mut blocks = blocks_of_loop(header)?;
    blocks[0] = header.split_after_phis();
    extract(blocks, Entered::InEachIteration)
}

fn extract(mut blocks: Vec<Block>, entered: Entered) -> Option<Function> {
    let host = blocks[0].function();
    let inside: HashSet<_> = blocks.iter().copied().collect();

    // A call that may throw needs its landing pad in its own function. The region gets a copy of each, which returns
    // to the clean-up code outside.
    let pads: Vec<_> = blocks.iter().filter_map(|block| block.terminator().landing_block()).collect();
    let mut exits: Vec<_> = match entered {
        Entered::Once => blocks.iter().flat_map(|block| block.successors()).collect(),
        Entered::InEachIteration => pads.clone(),
    };
    let mut seen = inside.clone();
    exits.retain(|&exit| seen.insert(exit));
    for &exit in &exits {
        let mut leaving = exit.predecessors();
        leaving.retain(|block| inside.contains(block));
        blocks.push(exit.split_predecessors(&leaving)?);
    }
    // The extractor stores each result where it is computed. That must be at a loop's exits, and not in each iteration.
    if entered == Entered::Once {
        blocks[0].close_loop();
    }

    let body = Function::extract(&blocks, entered)?;
    body.remove_attribute("alwaysinline");
    if pads.iter().any(|pad| !inside.contains(pad)) {
        // Inlined into a caller that catches, the host would compare this pad's type number with the caller's own.
        host.forbid_inlining();
        // The code generator deletes a `resume` that no landing pad of its own function leads to.
        host.resume_by_call();
    }
    body.carry_argument_facts();
    Some(body)
}
