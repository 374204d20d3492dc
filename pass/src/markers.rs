//! Turns regions into functions that bear their names, and puts a timing library's markers around them.

use crate::fingerprint::Fingerprints;
use crate::outline;
use crate::probe;
use crate::saved_ir::IncompleteTable;
use crate::sites::Found;
use cere_dumps_format::marks::{self, Around, ENTER, LEAVE, Marks, VISIT_WORDS};
use cere_llvm::{Builder, Function, Level, Module};

pub fn apply(
    module: Module,
    level: Level,
    planned: &mut [Found],
    marks: &Marks,
    fingerprints: &Fingerprints,
) -> Vec<IncompleteTable> {
    if marks.around == Around::Probes {
        let tables = probe::apply(module, level, planned, fingerprints);
        add_tags(module, planned, marks);
        return tables;
    }
    let mut markers = None;
    for body in outline::bodies(planned) {
        let name = &marks.regions[&body.region];
        let stand_in = body.add_stand_in();
        body.function.global().rename(name);
        if marks.around == Around::Nothing {
            Builder::new(stand_in).return_call(body.function, &stand_in.parameters());
        } else {
            markers.get_or_insert_with(|| Markers::declare(module)).surround(body.function, stand_in, name);
        }
    }
    probe::announce(module, &[], &[]);
    Vec::new()
}

/// Leaves each region's name in the object, as a string that `cere` can search for.
fn add_tags(module: Module, planned: &[Found], marks: &Marks) {
    for region in planned.iter().map(Found::id) {
        let tag = format!("{}{region}", marks::tag(&marks.regions[&region]));
        module.add_private_constant(&format!("__cere_tag_{region}"), &[module.const_bytes(tag.as_bytes())]).keep();
    }
}

/// The functions that run before and after a region.
struct Markers {
    enter: Function,
    leave: Function,
}

impl Markers {
    /// They are weak, so that a library links without them and finds the executable's.
    fn declare(module: Module) -> Self {
        let declare = |name, pointers| {
            let signature = module.procedure_type(&vec![module.pointer_type(); pointers]);
            let function = module.declare_weak_function(name, signature);
            function.add_attribute("nounwind");
            function
        };
        Self { enter: declare(ENTER, 3), leave: declare(LEAVE, 1) }
    }

    /// Fills `stand_in` with a call of `body` between the markers.
    fn surround(&self, body: Function, stand_in: Function, name: &str) {
        let module = body.module();
        let slot = module.add_private_variable("__cere_region", &[module.const_null()]);
        let name = module.add_private_constant("__cere_name", &[module.const_bytes(format!("{name}\0").as_bytes())]);
        let arguments = stand_in.parameters();

        let builder = Builder::new(stand_in);
        let visit = builder.alloca(module.struct_type(&[module.i64_type(); VISIT_WORDS]));
        builder.leave_if_zero(self.enter.value(), [1, 1], || builder.return_call(body, &arguments));
        builder.call(self.enter, &[slot.value(), name.value(), visit]);
        let result = builder.call(body, &arguments);
        builder.call(self.leave, &[visit]);
        builder.return_value(result);
    }
}
