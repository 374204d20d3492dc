//! Tells whether flags change which lines of source a function consists of, as they do behind an `#ifdef`.

use cere_dumps_format::region::digest;
use cere_llvm::{Function, Module};
use std::collections::{BTreeSet, HashMap};

struct Body {
    lines: BTreeSet<u32>,
    callees: BTreeSet<String>,
}

/// A unit's functions as the front end made them, by name.
#[derive(Default)]
pub struct SourceLines(HashMap<String, Body>);

impl SourceLines {
    pub fn of(module: Module) -> Self {
        let mut functions = module.definitions();
        // Which of a library's functions come with a body to inline depends on the level of optimisation.
        functions.retain(|function| function.global().is_emitted_here());
        Self(functions.into_iter().map(|function| (function.name(), Body::of(function))).collect())
    }

    /// Returns a hash of the lines of a function, and of all that it calls in this unit.
    pub fn hash(&self, function: &str) -> u64 {
        let mut reached = BTreeSet::from([function]);
        let mut unvisited = vec![function];
        while let Some(name) = unvisited.pop() {
            let callees = self.0.get(name).into_iter().flat_map(|body| &body.callees);
            unvisited.extend(callees.map(String::as_str).filter(|&callee| reached.insert(callee)));
        }
        let lines = reached.into_iter().filter_map(|name| self.0.get(name)).flat_map(|body| &body.lines);
        digest(&lines.flat_map(|line| line.to_le_bytes()).collect::<Vec<_>>())
    }
}

impl Body {
    fn of(function: Function) -> Self {
        let lines = function.instructions().filter_map(|instruction| Some(instruction.location()?.line())).collect();
        let calls = function.instructions().filter(|instruction| instruction.is_any_call());
        Self { lines, callees: calls.filter_map(|call| Some(call.callee()?.name())).collect() }
    }
}
