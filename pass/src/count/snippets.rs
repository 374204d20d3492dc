//! Puts pieces of IR, written as text, into the program.
//!
//! Each piece becomes a function, and each use a call to it. At the end the functions are parsed, linked in and inlined,
//! which also folds their constant arguments.

use super::ir;
use crate::llvm::{Module, Value};
use std::collections::BTreeMap;
use std::fmt::Write;

const PREFIX: &str = "cere.count.snippet.";

#[derive(Default)]
pub struct Snippets {
    /// Each one's parameters and body, and its number.
    known: BTreeMap<String, usize>,
    globals: String,
}

impl Snippets {
    /// `body` knows the arguments by their names. The value is the word that it calls `%result`, if it has one.
    pub fn insert(&mut self, before: Value, arguments: &[(&str, Value)], body: &str) -> Value {
        let parameters: Vec<_> =
            arguments.iter().map(|(name, one)| format!("{} %{name}", one.type_as_text())).collect();
        let result = if body.contains("%result =") { "%result" } else { "0" };
        let text = format!("({}) nounwind {{\nstart:\n{body}\nret i64 {result}\n}}", parameters.join(", "));
        let next = self.known.len();
        let values: Vec<_> = arguments.iter().map(|argument| argument.1).collect();
        before.precede_by_call(&format!("{PREFIX}{}", self.known.entry(text).or_insert(next)), &values)
    }

    pub fn define(&mut self, global: &str) {
        let _ = writeln!(self.globals, "{global}");
    }

    pub fn finish(self, module: Module) -> bool {
        let Self { known, mut globals } = self;
        for (text, number) in known {
            let _ = writeln!(globals, "define i64 @{PREFIX}{number}{text}");
        }
        ir::link_and_expand(module, &globals, PREFIX)
    }
}
