//! Which functions get counters, and what the reports call them.

use crate::shim::demangle;
use cere_count::options::Options;
use cere_count::table::Identity;
use cere_dumps_format::plan::TYPED_SOURCES;
use cere_dumps_format::source::{COPY_PREFIX, ENTRY, RECIPE};
use cere_llvm::{Function, Global, Module, Scope, Value, absolute_path};
use std::collections::HashSet;
use std::path::Path;

/// The runtime calls the program's function of this name for each basic block, which is no work of the program's.
pub const CATEGORIZE: &str = "bf_categorize_counters";

pub struct Selection {
    pub functions: Vec<Function>,
    /// The same functions, and their aliases.
    symbols: HashSet<Global>,
    /// The source file as the command line spelt it.
    pub source: String,
    /// The module is a region's IR, which the loader runs with one thread and no runtime.
    pub is_variant: bool,
}

impl Selection {
    pub fn of(module: Module, options: &Options) -> Self {
        let mut functions = module.definitions();
        functions.retain(|&function| can_count(function) && options.selects(&all_names(function)));
        Self {
            symbols: functions.iter().copied().flat_map(with_aliases).collect(),
            functions,
            source: module.source_as_typed(&std::env::var(TYPED_SOURCES).unwrap_or_default()),
            is_variant: std::env::var_os(RECIPE).is_some(),
        }
    }

    pub fn has(&self, symbol: Global) -> bool {
        self.symbols.contains(&symbol)
    }

    pub fn path(&self) -> String {
        absolute_path(Path::new(&self.source))
    }

    pub fn identity(&self, function: Function) -> Identity {
        let name = symbol_name(function.global());
        let (file, line) = function.scope().and_then(|scope| file_and_line(scope, scope.line())).unzip();
        let file = file.unwrap_or_else(|| self.path());
        Identity { demangled: demangle(&name), name, file, line }
    }
}

fn can_count(function: Function) -> bool {
    // The dynamic linker calls a resolver before threads have their storage.
    let is_resolver = function.value().users().filter_map(Value::as_global).any(Global::is_indirect_function);
    // The function through which a codelet calls its region is ours.
    let is_of_program = ![CATEGORIZE, ENTRY].contains(&&*function.name());
    !is_resolver && is_of_program && !function.has_attribute("naked") && !function.is_only_for_inlining()
}

fn all_names(function: Function) -> Vec<String> {
    with_aliases(function).map(symbol_name).flat_map(|name| [demangle(&name), name]).collect()
}

pub fn with_aliases(function: Function) -> impl Iterator<Item = Global> {
    let aliases = function.value().users().filter_map(Value::as_global).filter(|user| user.is_alias());
    std::iter::once(function.global()).chain(aliases)
}

/// The name in the application, even for the copy of a function in a variant.
pub fn symbol_name(global: Global) -> String {
    global.symbol().trim_start_matches(COPY_PREFIX).into()
}

/// Line zero stands for no place.
pub fn file_and_line(scope: Scope, line: u32) -> Option<(String, u32)> {
    let file = scope.file()?;
    (line > 0).then(|| (absolute_path(&file.path()), line))
}
