//! Turns regions into functions that bear their names, and puts a timing library's markers around them.

use crate::fingerprint::Fingerprints;
use crate::llvm::{Builder, Function, Module};
use crate::outline::{self, Body};
use crate::probe;
use crate::sites::Found;
use cere_dumps_format::marks::{self, Around, ENTER, LEAVE, Marks, VISIT_WORDS};

pub fn apply(module: Module, found: &mut Vec<Found>, Marks { regions, around }: &Marks, fingerprints: &Fingerprints) {
    found.retain(|one| regions.contains_key(&one.site.place.id()));
    if *around == Around::Probes {
        probe::announce(module, &outline::apply(module, found, fingerprints), &crate::openmp::runtime_words(module));
        for region in found.iter().map(|one| one.site.place.id()) {
            let (name, tag) = (format!("__cere_tag_{region}"), format!("{}{region}", marks::tag(&regions[&region])));
            module.private_constant(&name, &[module.bytes(tag.as_bytes())]);
            module.global_named(&name).into_iter().for_each(|global| global.keep());
        }
        return;
    }
    let mut markers = None;
    for body in outline::bodies(module, found) {
        let (name, stand_in) = (&regions[&body.region], body.stand_in(module));
        body.function.global().rename(name);
        if *around == Around::Nothing {
            let code = Builder::new(module, stand_in);
            code.finish(code.call(body.function, &stand_in.parameters()));
        } else {
            mark(module, body, stand_in, name, *markers.get_or_insert_with(|| declare(module)));
        }
    }
    probe::announce(module, &[], &[]);
}

/// Weak, so that a library links without them and finds the executable's.
fn declare(module: Module) -> [Function; 2] {
    [(ENTER, 3), (LEAVE, 1)].map(|(name, pointers)| {
        let function = module.weak_function(name, module.procedure_type(&vec![module.pointer_type(); pointers]));
        function.add(module, "nounwind");
        function
    })
}

fn mark(module: Module, body: Body, stand_in: Function, name: &str, [enter, leave]: [Function; 2]) {
    let slot = module.private_global("__cere_region", &[module.null()]);
    let name = module.private_constant("__cere_name", &[module.bytes(format!("{name}\0").as_bytes())]);
    let (code, arguments) = (Builder::new(module, stand_in), stand_in.parameters());
    let visit = code.local(module.struct_type(&[module.word_type(); VISIT_WORDS]));
    code.leave_if_zero(enter.value(), [1, 1], || code.finish(code.call(body.function, &arguments)));
    code.call(enter, &[slot, name, visit]);
    let result = code.call(body.function, &arguments);
    code.call(leave, &[visit]);
    code.finish(result);
}
