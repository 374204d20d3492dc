//! Describes each function as the front end made it, so that two versions of a unit show which ones an edit has changed.

use cere_dumps_format::region::digest;
use cere_dumps_format::unit::{FunctionFacts, INITIALISER};
use cere_llvm::{Function, Global, Module, Opcode, Scope, Value};
use std::collections::{BTreeMap, HashMap};

/// Of a function's attributes, these are the ones that a programmer sets.
const ATTRIBUTES: [&str; 7] = ["noinline", "alwaysinline", "inlinehint", "optnone", "minsize", "cold", "hot"];

/// The compiler numbers what it makes up, and a new one changes the numbers of all that follow.
fn without_number(name: &str) -> &str {
    name.rsplit_once('.').filter(|(_, ending)| ending.parse::<u32>().is_ok()).map_or(name, |(start, _)| start)
}

/// Returns the variable that `function` gives its first value, if it is such a function.
pub fn initialised_by(function: Function) -> Option<Global> {
    if !function.name().starts_with(INITIALISER) {
        return None;
    }
    let used = function.global().references().into_iter().map(|used| used.target);
    used.filter(|used| used.initializer().is_some() && !used.is_constant()).last()
}

/// Gives each function a name that other edits of the unit leave alone.
fn steady_names(module: Module) -> HashMap<Function, String> {
    let mut counts = HashMap::<String, u32>::new();
    let mut names = HashMap::new();
    for function in module.functions() {
        let name = match initialised_by(function) {
            Some(variable) => format!("{INITIALISER}{}", variable.name()),
            None => without_number(&function.name()).into(),
        };
        let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_default();
        names.insert(function, if *count == 0 { name } else { format!("{name}.{count}") });
    }
    names
}

fn is_accessor(function: Function) -> bool {
    let stores_outside = |store: Value| store.is(Opcode::LLVMStore) && !store.operand(1).is(Opcode::LLVMAlloca);
    let gives_place =
        function.result_type().is_some_and(|of| of.is_pointer() || of.integer_bits().is_some_and(|bits| bits > 8));
    gives_place && !function.instructions().any(stores_outside)
}

pub fn first_values(module: Module) -> BTreeMap<String, u64> {
    let has_own_name = |variable: &Global| !variable.name().is_empty() && !variable.name().starts_with(['.', '\u{1}']);
    let defined =
        module.variables().into_iter().filter(|variable| variable.initializer().is_some()).filter(has_own_name);
    defined.map(|variable| (variable.symbol(), digest(&variable.canonical_content()))).collect()
}

fn describe(function: Function, names: &HashMap<Function, String>) -> Option<FunctionFacts> {
    let file = function.scope().and_then(Scope::file)?.path().to_string_lossy().into();
    let global = function.global();
    let mut code = global.content_on_any_line();
    code.extend(format!("{:?}", ATTRIBUTES.map(|name| function.has_attribute(name))).bytes());
    code.extend(function.string_attributes().remove("target-features").unwrap_or_default().bytes());
    let mut messages = global.canonical_content();
    for used in global.references().into_iter().map(|used| used.target) {
        if let Some(callee) = used.as_function() {
            code.extend(names[&callee].bytes());
        } else if used.initializer().is_some() && (used.is_constant() || used.is_private()) {
            // The compiler may fold such a value into the code.
            code.extend(used.canonical_content());
            messages.extend(
                used.initializer().filter(|value| !value.is_null()).map(Value::text).unwrap_or_default().bytes(),
            );
        } else {
            code.extend(used.name().bytes());
        }
    }

    let mut facts = FunctionFacts {
        code: digest(&code),
        code_and_messages: digest(&[code, messages].concat()),
        file,
        lines: function.scope().map(Scope::line).filter(|&line| line > 0).into_iter().collect(),
        is_accessor: is_accessor(function),
        uses: Default::default(),
    };
    for instruction in function.instructions() {
        let Some(line) = instruction.location().map(|location| location.line()).filter(|&line| line > 0) else {
            continue;
        };
        facts.lines.insert(line);
        let used = instruction.operands().filter_map(Value::as_function).filter(|used| used.has_body());
        facts.uses.extend(used.map(|used| (names[&used].clone(), line)));
    }
    Some(facts)
}

pub fn describe_all(module: Module) -> BTreeMap<String, FunctionFacts> {
    let names = steady_names(module);
    let described = |function| Some((names[&function].clone(), describe(function, &names)?));
    module.definitions().into_iter().filter_map(described).collect()
}
