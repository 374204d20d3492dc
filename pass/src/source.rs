//! Saves a region's IR in the application, with the address of everything outside that the IR uses.
//!
//! The IR holds the region and the functions of its unit that it calls directly. The table of addresses also pins the
//! unit's own globals, which the optimiser would otherwise shrink, split or drop. What other units define gets its
//! address only after optimisation, and only if the unit still uses it: a reference that had gone could break the link.

use crate::llvm::{Block, Builder, Function, Global, Module, Opcode, Value};
use crate::outline::keep_apart;
use crate::target::OwnTarget;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::TYPED_FLAGS;
use cere_dumps_format::source::{COPY_PREFIX, ENTRY, FIRST_THREAD, Fingerprint, MARK, Source, Symbol, TABLE_HEADER};
use std::cell::RefCell;
use std::collections::HashSet;

/// Callees past this many instructions stay as the application has them, so that a variant compiles in seconds.
const MAX_INSTRUCTIONS: usize = 30_000;
/// A larger constant is not worth folding.
const MAX_CONSTANT_BYTES: u64 = 16 << 10;
const TABLE: &str = "__cere_ir";

thread_local! {
    static LEVEL: RefCell<String> = RefCell::default();
    /// Each table's name, and the names of the symbols that it still lacks, by position.
    static INCOMPLETE: RefCell<Vec<(String, Vec<Option<String>>)>> = RefCell::default();
}

pub fn note_level(speed: u32, size: u32) {
    LEVEL.set(if size == 0 { format!("-O{speed}") } else { ["-Os", "-Oz"][usize::from(size > 1)].into() });
}

fn is_of_runtime(global: Global) -> bool {
    ["__kmpc_", "omp_"].iter().any(|prefix| global.name().starts_with(prefix))
}

/// What a copy of a region defines, and what it leaves to the application.
pub struct Closure {
    defined: Vec<Global>,
    pub outside: Vec<Global>,
}

impl Closure {
    /// The first of `roots` is the region's body.
    pub fn of(module: Module, roots: &[Function]) -> Result<Self, String> {
        // A table of labels would lead from a copy back into the original.
        let has_labels = |function: Function| function.blocks().any(Block::is_address_taken);
        if has_labels(roots[0]) {
            return Err("it has a computed `goto`".into());
        }
        let mut defined: Vec<_> = roots.iter().map(|root| root.global()).collect();
        let (mut copied, mut listed): (HashSet<_>, HashSet<_>) = (defined.iter().copied().collect(), HashSet::new());
        let (mut outside, mut instructions, mut next) = (Vec::new(), 0, 0);
        while let Some(&user) = defined.get(next) {
            next += 1;
            for (used, is_call) in user.references() {
                let mut is_worth_copying = || match used.function() {
                    Some(callee) if is_call && used.has_final_definition() && !has_labels(callee) => {
                        instructions += callee.instructions().count();
                        instructions <= MAX_INSTRUCTIONS
                    }
                    Some(_) => false,
                    None => {
                        used.constant_bytes(module).is_some_and(|bytes| bytes <= MAX_CONSTANT_BYTES)
                            && !used.is_thread_local()
                            && !used.references().iter().filter_map(|part| part.0.function()).any(has_labels)
                    }
                };
                if !copied.contains(&used) && is_worth_copying() {
                    copied.insert(used);
                    defined.push(used);
                }
                let is_served =
                    used.function().is_some_and(|callee| callee.is_intrinsic() || (is_call && copied.contains(&used)));
                if !is_served && listed.insert(used) {
                    outside.push(used);
                }
            }
        }
        defined.iter().chain(&outside).for_each(|global| global.expose());
        Ok(Self { defined, outside })
    }

    fn is_parallel(&self) -> bool {
        self.outside.iter().copied().any(is_of_runtime)
    }

    /// The sum of the sizes of the floating-point numbers that it may store. A function elsewhere may store `double`s.
    fn number_sizes(&self) -> u64 {
        let stored = |one: Value| match one.opcode() {
            Opcode::LLVMStore => one.operand(0).float_width(),
            Opcode::LLVMAtomicRMW | Opcode::LLVMFAdd => one.float_width(),
            _ => None,
        };
        // The runtime calls a task by its address, so its code is no part of the copy.
        let mut pending: Vec<_> = self.defined.iter().chain(&self.outside).copied().collect();
        let (mut seen, mut sizes) = (HashSet::new(), 0);
        while let Some(global) = pending.pop() {
            let Some(function) = global.function().filter(|_| seen.insert(global)) else { continue };
            if global.has_final_definition() || self.defined.contains(&global) {
                sizes = function.instructions().filter_map(stored).fold(sizes, |a, b| a | b);
                pending.extend(global.references().into_iter().map(|one| one.0));
            } else if !function.is_intrinsic() && !is_of_runtime(global) {
                sizes |= 8;
            }
        }
        sizes
    }

    /// The copied functions' names start with `prefix`. The roots get the `names`, and can be called from outside.
    pub fn source(&self, module: Module, prefix: &str, names: &[&str], finish: impl FnOnce(Module)) -> Source {
        let typed = std::env::var(TYPED_FLAGS).unwrap_or_default();
        let ir = module.copy(&self.defined, prefix, |copy| {
            // clang then marks every loop. The flags say so too, and a variant's can take that back.
            if LEVEL.with_borrow(|level| level == "-O1") || typed.lines().any(|flag| flag == "-fno-unroll-loops") {
                copy.definitions().into_iter().for_each(Function::allow_unrolling);
            }
            for function in copy.definitions() {
                OwnTarget::in_application(module, function).note(copy, function);
            }
            for (root, name) in self.defined.iter().zip(names) {
                let copied = copy.global_named(&format!("{prefix}{}", symbol_name(*root)));
                let copied = copied.and_then(Global::function).expect("every root is copied");
                copied.publish(name);
                keep_apart(copy, copied);
            }
            finish(copy);
        });
        let relocation = match (module.has_flag("PIE Level"), module.has_flag("PIC Level")) {
            (true, _) => "-fPIE",
            (false, true) => "-fPIC",
            (false, false) => "-fno-pic",
        };
        let flags =
            [LEVEL.with_borrow(String::clone), relocation.into()].into_iter().chain(typed.lines().map(String::from));
        let symbol = |&global: &Global| Symbol { name: symbol_name(global), is_thread_local: global.is_thread_local() };
        let fuses = self.defined[0].function().is_some_and(may_fuse);
        let symbols = self.outside.iter().map(symbol).collect();
        Source { ir, refusal: None, flags: flags.collect(), fuses, symbols, fingerprint: None }
    }
}

/// A leading `\1` tells LLVM to leave a name as it is.
fn symbol_name(global: Global) -> String {
    global.name().trim_start_matches('\u{1}').into()
}

/// clang lists every feature. flang may name only the processor.
fn may_fuse(function: Function) -> bool {
    let settings = function.settings();
    match (settings.get("target-features"), settings.get("target-cpu")) {
        (Some(features), _) if features.contains("+fma") => true,
        (Some(features), _) if features.contains("+sse2") => false,
        (_, processor) => processor.is_some_and(|name| !["x86-64", "x86-64-v2"].contains(&name.as_str())),
    }
}

pub struct Saved {
    source: Source,
    /// Names, because a function that is a region hands its own to its probe.
    outside: Vec<String>,
    thunk: Function,
    pub number_sizes: u64,
}

pub fn save(module: Module, body: Function, thunk: Function, fingerprint: Fingerprint) -> Saved {
    match Closure::of(module, &[body, thunk]) {
        Ok(closure) => {
            // The loader can find the first thread's variables.
            let finish = |copy: Module| {
                for variable in copy.variables().into_iter().filter(|one| one.is_thread_local()) {
                    if closure.is_parallel() {
                        variable.address_by_thread(FIRST_THREAD);
                    }
                    variable.share_between_threads();
                }
            };
            let number_sizes = closure.number_sizes();
            let mut source = closure.source(module, COPY_PREFIX, &["cere_region", ENTRY], finish);
            source.fingerprint = Some(fingerprint);
            Saved { source, outside: closure.outside.into_iter().map(Global::name).collect(), thunk, number_sizes }
        }
        Err(reason) => {
            let source = Source { refusal: Some(reason), ..Source::default() };
            Saved { source, outside: Vec::new(), thunk, number_sizes: 8 }
        }
    }
}

impl Saved {
    pub fn embed(self, module: Module) {
        let sealed = self.source.seal();
        let mut fields =
            vec![module.private_constant(TABLE, &[module.bytes(&sealed)]), module.word(sealed.len() as u64)];
        let mut lacking = vec![None; TABLE_HEADER];
        for name in self.outside {
            let own = module.global_named(&name).filter(|global| global.is_emitted_here());
            fields.push(own.map_or(module.null(), |global| address(module, global)));
            lacking.push(own.is_none().then_some(name));
        }
        let table = module.private_constant(TABLE, &fields);
        module.point_from(self.thunk, MARK, table);
        INCOMPLETE.with_borrow_mut(|tables| tables.push((table.name(), lacking)));
    }
}

fn address(module: Module, global: Global) -> Value {
    if !global.is_thread_local() {
        return global.value();
    }
    let finder = module.private_function("__cere_find", module.procedure_type(&[module.pointer_type()]));
    let code = Builder::new(module, finder);
    code.store(code.thread_address(global.value()), finder.parameters()[0]);
    code.finish(None);
    finder.value()
}

pub fn complete_tables(module: Module) {
    for (name, lacking) in INCOMPLETE.take() {
        // A region in dead code has gone, with its table.
        let Some(table) = module.global_named(&name).map(Global::value) else { continue };
        let field = |(name, index): (Option<String>, u32)| {
            let used =
                name.and_then(|name| module.global_named(&name)).filter(|one| one.value().users().next().is_some());
            used.map_or_else(|| table.operand(0).operand(index), |global| address(module, global))
        };
        module.refill(table, &lacking.into_iter().zip(0..).map(field).collect::<Vec<_>>());
    }
}
