//! Writes into the debug information which loops and function each instruction is in, and changes no code.
//!
//! Each site becomes a made-up function that seems inlined around its instructions. The optimiser keeps inline frames
//! right as it inlines, unrolls and merges, so a sampled address gives back the exact nest. Guessing from lines could not
//! tell apart a template's instances, two loops of one macro, or instructions on line 0.

use crate::sites::Found;
use cere_llvm::{Location, Module, Scope};
use std::collections::HashMap;

pub fn apply(module: Module, found: &[Found]) {
    for sites in found.chunk_by(|a, b| a.function == b.function) {
        if let Some(host) = sites[0].function.scope() {
            label_function(module, host, sites);
        }
    }
}

/// Each of the function's `sites` comes before the sites inside it.
fn label_function(module: Module, host: Scope, sites: &[Found]) {
    let outermost = Location::new(module, host.line(), 0, host, None);
    let mut frame_of_site = HashMap::new();
    let mut frame_of_block = HashMap::new();
    let mut frame_of_fork = HashMap::new();
    for found in sites {
        let around = found.site.parent.and_then(|parent| frame_of_site.get(&parent).copied()).unwrap_or(outermost);
        let scope = host.add_inline_frame(&found.id().label());
        let frame = Location::new(module, found.site.place.line, 0, scope, Some(around));
        frame_of_site.insert(found.id(), frame);
        for &block in &found.blocks {
            frame_of_block.insert(block, frame);
        }
        if let Some(fork) = found.fork {
            frame_of_fork.insert(fork.call, frame);
        }
    }
    for (block, frame) in frame_of_block {
        for instruction in block.instructions() {
            if let Some(&frame) = frame_of_fork.get(&instruction) {
                // A sample finds the region by this call's return address.
                instruction.forbid_tail_call();
                instruction.set_location(inlined_in(module, instruction.location().unwrap_or(outermost), frame));
            } else if let Some(location) = instruction.location() {
                instruction.set_location(inlined_in(module, location, frame));
            }
        }
    }
}

/// The same location, with `frame` around all the frames that it has already.
fn inlined_in(module: Module, location: Location, frame: Location) -> Location {
    let around = location.inlined_at().map_or(frame, |call| inlined_in(module, call, frame));
    Location::new(module, location.line(), location.column(), location.scope(), Some(around))
}
