//! Describes each function as the front end made it, so that two versions of a unit show which ones an edit has changed.

use crate::linkage::may_be_read;
use cere_dumps_format::region::digest;
use cere_dumps_format::unit::{FunctionFacts, INITIALISER, UnitFacts};
use cere_llvm::{Function, Global, Module, Opcode, Scope, Value};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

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

/// Hashes what functions refer to: the values that the compiler may fold into code, and the names of all else.
struct Contents {
    names: HashMap<Function, String>,
    /// The name of the unit's file, which an assert's message holds.
    file_name: String,
    known: HashMap<Global, u64>,
}

impl Contents {
    fn of_reference(&mut self, used: Global) -> u64 {
        if let Some(callee) = used.as_function() {
            digest(self.names[&callee].as_bytes())
        } else if used.initializer().is_some() && (used.is_constant() || used.is_private()) {
            self.of_value(used)
        } else {
            digest(used.name().as_bytes())
        }
    }

    fn of_value(&mut self, variable: Global) -> u64 {
        if let Some(&hash) = self.known.get(&variable) {
            return hash;
        }
        // A table may point to itself.
        self.known.insert(variable, 0);
        let mut content = variable.canonical_content();
        if content.is_empty() && !variable.name().is_empty() {
            // This is a string. One that tells a place in the source changes when the code is only moved.
            let text = text_of(variable);
            if !text.contains(&self.file_name) {
                content = text.into();
            }
        }
        for used in variable.references() {
            content.extend(self.of_reference(used.target).to_le_bytes());
        }
        let hash = digest(&content);
        self.known.insert(variable, hash);
        hash
    }
}

fn text_of(variable: Global) -> String {
    variable.initializer().filter(|value| !value.is_null()).map(Value::text).unwrap_or_default()
}

fn first_values(module: Module, contents: &mut Contents) -> BTreeMap<String, u64> {
    let has_own_name = |variable: &Global| !variable.name().is_empty() && !variable.name().starts_with(['.', '\u{1}']);
    let mut variables = module.variables();
    variables.retain(|&variable| variable.initializer().is_some() && has_own_name(&variable) && may_be_read(variable));
    variables.into_iter().map(|variable| (variable.symbol(), contents.of_value(variable))).collect()
}

fn describe(function: Function, contents: &mut Contents) -> Option<FunctionFacts> {
    let file = function.scope().and_then(Scope::file)?.path().to_string_lossy().into();
    let global = function.global();
    let mut code = global.content_on_any_line();
    code.extend(format!("{:?}", ATTRIBUTES.map(|name| function.has_attribute(name))).bytes());
    code.extend(function.string_attributes().remove("target-features").unwrap_or_default().bytes());
    for used in global.references() {
        code.extend(contents.of_reference(used.target).to_le_bytes());
    }
    let names = &contents.names;

    let mut facts = FunctionFacts {
        code: digest(&code),
        code_and_lines: digest(&[code, global.canonical_content()].concat()),
        file,
        lines: function.scope().map(Scope::line).filter(|&line| line > 0).into_iter().collect(),
        is_accessor: is_accessor(function),
        is_weak: !global.has_final_definition(),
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

/// Adds the unit's functions and first values to its `facts`.
pub fn describe_all(module: Module, facts: &mut UnitFacts) {
    let file_name = Path::new(&facts.typed_path).file_name().unwrap_or_default().to_string_lossy().into();
    let mut contents = Contents { names: steady_names(module), file_name, known: HashMap::new() };
    facts.first_values = first_values(module, &mut contents);
    for function in module.definitions() {
        if let Some(described) = describe(function, &mut contents) {
            facts.functions.insert(contents.names[&function].clone(), described);
        }
    }
}
