//! Tells whether a region's source is still the one that a variant was verified on.
//!
//! A hash of the source's text would miss a changed macro, and would object to a comment. A hash of the saved IR would
//! depend on which other regions were outlined, and on what the optimiser learnt from the rest of the unit. So we hash
//! the front end's IR before any pass has run: the region's function, the functions of its unit that it calls, and
//! the constants that those read.

use crate::sites::{self, Found};
use crate::target::OwnTarget;
use cere_dumps_format::RegionId;
use cere_dumps_format::region::digest;
use cere_dumps_format::source::Fingerprint;
use cere_llvm::{Function, Global, Module, Scope, absolute_path};
use std::collections::HashMap;
use std::path::Path;

/// flang names a string after its text, and passes the source file's path to its runtime in one.
const FORTRAN_STRING: &str = "_QQcl";

pub type Fingerprints = HashMap<RegionId, Fingerprint>;

struct Use {
    name: String,
    is_call: bool,
}

struct Definition {
    hash: u64,
    /// The globals that it uses, in order.
    uses: Vec<Use>,
    is_function: bool,
    is_sole_definition: bool,
}

impl Definition {
    fn of(global: Global) -> Self {
        let target = global.as_function().map(OwnTarget::in_application).unwrap_or_default();
        let content = digest(&global.canonical_content());
        let references = global.references().into_iter();
        Self {
            hash: digest(format!("{content} {target}").as_bytes()),
            uses: references.map(|used| Use { name: used.target.name(), is_call: used.is_call }).collect(),
            is_function: global.as_function().is_some(),
            is_sole_definition: global.is_sole_definition(),
        }
    }
}

/// The functions and constants of a unit as the front end made them, by name.
#[derive(Default)]
pub struct Definitions(HashMap<String, Definition>);

impl Definitions {
    pub fn of(module: Module) -> Self {
        let functions = module.definitions().into_iter().map(Function::global);
        let constants = module.variables().into_iter().filter(|variable| variable.constant_bytes().is_some());
        let named = functions.chain(constants).filter(|global| !global.name().is_empty());
        Self(named.map(|global| (global.name(), Definition::of(global))).collect())
    }

    /// Whether the content of what is used counts for the hash, and not just its name. A function in a header must get
    /// the same hash in every unit, so its hash leaves out what only one unit defines.
    fn follows(&self, used: &Use, is_in_header: bool) -> bool {
        self.0.get(&used.name).is_some_and(|definition| {
            (used.is_call || !definition.is_function) && !(is_in_header && definition.is_sole_definition)
        })
    }

    fn hash(&self, function: &str, is_in_header: bool) -> u64 {
        let mut reached = vec![function];
        let mut positions = HashMap::from([(function, 0)]);
        let mut words = Vec::new();
        let mut next = 0;
        while let Some(definition) = reached.get(next).and_then(|&name| self.0.get(name)) {
            next += 1;
            words.push(definition.hash);
            for used in definition.uses.iter().filter(|used| !used.name.starts_with(FORTRAN_STRING)) {
                if !self.follows(used, is_in_header) {
                    words.push(digest(used.name.as_bytes()));
                    continue;
                }
                // The names of private functions and constants depend on the rest of the unit, so their order stands in.
                let position = positions.entry(&used.name).or_insert_with(|| {
                    reached.push(&used.name);
                    reached.len() as u64
                });
                words.push(*position);
            }
        }
        digest(&words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }

    /// `all` must be all the sites of the unit, before any is outlined, since a fingerprint holds a site's position.
    pub fn fingerprints(&self, module: Module, all: &[Found], is_wanted: impl Fn(RegionId) -> bool) -> Fingerprints {
        let unit = absolute_path(Path::new(&sites::typed_path(module)));
        let mut fingerprints = HashMap::new();
        for of_function in all.chunk_by(|a, b| a.function == b.function) {
            for (found, position) in of_function.iter().zip(0..) {
                if is_wanted(found.id()) {
                    let file = found.function.scope().and_then(Scope::file);
                    let is_in_header = file.is_some_and(|file| absolute_path(&file.path()) != unit);
                    let function = self.hash(&found.function.name(), is_in_header);
                    fingerprints.insert(found.id(), Fingerprint { function, position });
                }
            }
        }
        fingerprints
    }
}
