//! Puts pieces of IR, written as text, into the program.
//!
//! Each piece becomes a function, and each use a call to it. At the end the functions are parsed, linked in and inlined,
//! which also folds their constant arguments.

use crate::shim;
use cere_llvm::{Module, Value};
use std::collections::BTreeMap;
use std::fmt::Write;

const PREFIX: &str = "cere.count.snippet.";

pub struct Snippets {
    module: Module,
    /// The number of each snippet, by the text of its parameters and its body.
    numbers: BTreeMap<String, usize>,
    globals: String,
}

impl Snippets {
    pub fn new(module: Module) -> Self {
        Self { module, numbers: BTreeMap::new(), globals: String::new() }
    }

    /// A 64-bit constant, for an argument.
    pub fn word(&self, value: u64) -> Value {
        self.module.const_i64(value)
    }

    /// `body` knows the arguments by their names. This returns the word that it calls `%result`, if it has one.
    pub fn insert(&mut self, before: Value, arguments: &[(&str, Value)], body: &str) -> Value {
        let parameters: Vec<_> =
            arguments.iter().map(|(name, value)| format!("{} %{name}", value.type_of().text())).collect();
        let result = if body.contains("%result =") { "%result" } else { "0" };
        let text = format!("({}) nounwind {{\nstart:\n{body}\nret i64 {result}\n}}", parameters.join(", "));
        let next = self.numbers.len();
        let number = self.numbers.entry(text).or_insert(next);
        let values: Vec<_> = arguments.iter().map(|&(_, value)| value).collect();
        shim::add_call(before, &format!("{PREFIX}{number}"), &values)
    }

    /// Adds IR that stands outside any function.
    pub fn define(&mut self, global: &str) {
        let _ = writeln!(self.globals, "{global}");
    }

    /// Links and inlines all snippets, and returns whether they were valid.
    pub fn finish(self) -> bool {
        let mut ir = self.globals;
        for (text, number) in self.numbers {
            let _ = writeln!(ir, "define i64 @{PREFIX}{number}{text}");
        }
        let is_valid = shim::link(self.module, &ir);
        if is_valid {
            shim::expand(self.module, PREFIX);
        }
        is_valid
    }
}
