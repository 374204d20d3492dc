//! Saves a region's IR in the application, with a table of the addresses of everything outside that the IR uses.
//!
//! The table lets the loader link a variant against the captured process. It also pins the unit's own globals, which the
//! optimiser would otherwise shrink, split or drop. What other units define gets its address only after optimisation, and
//! only if the unit still uses it, because a reference that the optimiser had removed could break the link.

use crate::region_copy::{RegionCopy, UNSEEN_NUMBER_SIZES};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::source::{COPY_PREFIX, ENTRY, FIRST_THREAD, Fingerprint, MARK, Source, TABLE_HEADER};
use cere_dumps_format::variables::Parameter;
use cere_llvm::{Builder, Function, Global, Level, Module, Value};

const TABLE: &str = "__cere_ir";
const PAGE_BYTES: usize = 4096;

pub struct SavedIr {
    source: Source,
    /// These are names and not handles, because a function that is a region hands its name to its probe.
    outside: Vec<String>,
    /// The sum of the distinct sizes of the floating-point numbers that the region may store.
    pub number_sizes: u64,
}

impl SavedIr {
    pub fn of(
        level: Level,
        body: Function,
        thunk: Function,
        fingerprint: Fingerprint,
        parameters: Vec<Parameter>,
    ) -> Self {
        let copy = match RegionCopy::of(&[body, thunk]) {
            Ok(copy) => copy,
            Err(reason) => {
                let source = Source { refusal: Some(reason), parameters, ..Source::default() };
                return Self { source, outside: Vec::new(), number_sizes: UNSEEN_NUMBER_SIZES };
            }
        };
        // The loader can find only the first thread's instance of a thread-local variable.
        let replace_thread_locals = |module: Module| {
            for variable in module.variables().into_iter().filter(|variable| variable.is_thread_local()) {
                if copy.is_parallel() {
                    variable.address_by_thread(FIRST_THREAD);
                }
                variable.share_between_threads();
            }
        };
        let number_sizes = copy.number_sizes();
        let mut source = copy.source(body.module(), level, COPY_PREFIX, &["cere_region", ENTRY], replace_thread_locals);
        source.fingerprint = Some(fingerprint);
        source.parameters = parameters;
        Self { source, outside: copy.outside.into_iter().map(Global::name).collect(), number_sizes }
    }

    /// Adds the IR and its table to the module, and points to the table from just before the code of `thunk`.
    pub fn embed(self, thunk: Function) -> IncompleteTable {
        let module = thunk.module();
        let sealed = self.source.seal();
        // The IR gets pages of its own, so that an export can blank it. A page at the end of the constants is mapped a second
        // time, as the start of the variables.
        let mut pages = sealed.clone();
        pages.resize(sealed.len().next_multiple_of(PAGE_BYTES), 0);
        let ir = module.add_private_constant(TABLE, &[module.const_bytes(&pages)]);
        ir.value().set_alignment(PAGE_BYTES as u32);
        let header: [Value; TABLE_HEADER] = [ir.value(), module.const_i64(sealed.len() as u64)];
        let mut fields = header.to_vec();
        let mut missing = Vec::new();
        for name in self.outside {
            match module.global_named(&name).filter(|global| global.is_emitted_here()) {
                Some(global) => fields.push(table_entry(global)),
                None => {
                    missing.push((fields.len(), name));
                    fields.push(module.const_null());
                }
            }
        }
        let table = module.add_private_constant(TABLE, &fields);
        let distance = module.const_distance(thunk.value(), table.value());
        thunk.set_prefix_data(module.const_struct(&[module.const_i64(MARK), distance]));
        IncompleteTable { name: table.name(), missing }
    }
}

/// A table that still lacks the addresses of what other units define.
pub struct IncompleteTable {
    name: String,
    /// The position and the symbol of each field that is still null.
    missing: Vec<(usize, String)>,
}

impl IncompleteTable {
    pub fn complete(self, module: Module) {
        // A region in dead code has gone, with its table.
        let Some(table) = module.global_named(&self.name) else { return };
        let Some(content) = table.initializer() else { return };
        let mut fields: Vec<_> = content.operands().collect();
        for (position, name) in self.missing {
            if let Some(global) = module.global_named(&name)
                && global.value().users().next().is_some()
            {
                fields[position] = table_entry(global);
            }
        }
        table.set_initializer(module.const_struct(&fields));
    }
}

/// A thread-local variable has no fixed address, so its entry is a function that stores the address through its argument.
fn table_entry(global: Global) -> Value {
    if !global.is_thread_local() {
        return global.value();
    }
    let module = global.module();
    let finder = module.add_private_function("__cere_find", module.procedure_type(&[module.pointer_type()]));
    let builder = Builder::new(finder);
    builder.store(builder.thread_address(global.value()), finder.parameters()[0]);
    builder.return_value(None);
    finder.value()
}
