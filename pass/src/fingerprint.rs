//! Tells whether a region's source is still the one that a variant was verified on.
//!
//! A hash of the source's text would miss a changed macro, and would object to a comment. A hash of the saved IR would
//! depend on which other regions were outlined, and on what the optimiser learnt from the rest of the unit. So we hash
//! the front end's IR before any pass has run: the region's function, the functions of its unit that it calls, and
//! the constants that those read.

use crate::llvm::{Function, Global, Module, Scope};
use crate::sites::{self, Found};
use crate::target::OwnTarget;
use cere_dumps_format::RegionId;
use cere_dumps_format::region::digest;
use cere_dumps_format::source::Fingerprint;
use std::collections::HashMap;
use std::path::Path;

/// flang names a string after its text, and passes the source file's path to its runtime in one.
const FORTRAN_STRING: &str = "_QQcl";

struct Definition {
    hash: u64,
    /// The names of the globals that it uses, in order, and whether each use is a call.
    uses: Vec<(String, bool)>,
    is_function: bool,
    is_sole_definition: bool,
}

/// The functions and constants of a unit as the front end made them, by name.
#[derive(Default)]
pub struct Definitions(HashMap<String, Definition>);

impl Definitions {
    pub fn of(module: Module) -> Self {
        let functions = module.definitions().into_iter().map(Function::global);
        let constants = module.variables().into_iter().filter(|one| one.constant_bytes(module).is_some());
        let define = |global: Global| {
            let target = global.function().map(|function| OwnTarget::in_application(module, function));
            let definition = Definition {
                hash: digest(format!("{} {}", global.content_hash(), target.unwrap_or_default()).as_bytes()),
                uses: global.references().into_iter().map(|(used, is_call)| (used.name(), is_call)).collect(),
                is_function: global.function().is_some(),
                is_sole_definition: global.is_sole_definition(),
            };
            (global.name(), definition)
        };
        Self(functions.chain(constants).filter(|global| !global.name().is_empty()).map(define).collect())
    }

    /// A function in a header must get the same hash in every unit, so it leaves out what only one unit defines.
    fn hash(&self, function: &str, is_in_header: bool) -> u64 {
        let mut reached = vec![function];
        let mut positions = HashMap::from([(function, 0)]);
        let mut words = Vec::new();
        let mut next = 0;
        while let Some(definition) = reached.get(next).and_then(|&name| self.0.get(name)) {
            next += 1;
            words.push(definition.hash);
            for (name, is_call) in definition.uses.iter().filter(|(name, _)| !name.starts_with(FORTRAN_STRING)) {
                let is_part =
                    |used: &Definition| (*is_call || !used.is_function) && !(is_in_header && used.is_sole_definition);
                if !self.0.get(name).is_some_and(is_part) {
                    words.push(digest(name.as_bytes()));
                    continue;
                }
                // The names of private functions and constants depend on the rest of the unit, so their order stands in.
                let position = positions.entry(name).or_insert_with(|| {
                    reached.push(name);
                    reached.len() as u64
                });
                words.push(*position);
            }
        }
        digest(&words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }

    /// `all` are all the sites of the unit, before any is outlined.
    pub fn fingerprints(&self, module: Module, all: &[Found], is_wanted: impl Fn(RegionId) -> bool) -> Fingerprints {
        let unit = sites::absolute(Path::new(&sites::typed_path(module)));
        let mut fingerprints = HashMap::new();
        for of_function in all.chunk_by(|a, b| a.function == b.function) {
            for (found, position) in of_function.iter().zip(0..).filter(|(found, _)| is_wanted(found.site.place.id())) {
                let file = Scope::of(found.function).and_then(Scope::file);
                let is_in_header = file.is_some_and(|file| sites::absolute(&file.path()) != unit);
                let function = self.hash(&found.function.name(), is_in_header);
                fingerprints.insert(found.site.place.id(), Fingerprint { function, position });
            }
        }
        fingerprints
    }
}

pub type Fingerprints = HashMap<RegionId, Fingerprint>;
