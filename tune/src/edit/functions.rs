//! The functions whose source an edit has changed, directly or through a macro or a constant.

use super::coverage::Coverage;
use super::files::Edits;
use super::units::Recompiled;
use cere_dumps_format::unit::{FunctionFacts, INITIALISER};
use cere_pipeline::system::files::is_of_system;
use cere_symbols::name_in_source;
use std::collections::BTreeSet;
use std::path::PathBuf;

pub struct ChangedFunction<'a> {
    pub symbol: &'a str,
    /// A new function has none.
    pub before: Option<&'a FunctionFacts>,
    pub after: &'a FunctionFacts,
    pub file: PathBuf,
    pub new_lines: BTreeSet<u32>,
}

impl ChangedFunction<'_> {
    pub fn name(&self) -> String {
        name_in_source(self.symbol)
    }

    /// An edit that only takes lines away, or that comes through a macro, has no lines of its own to go by.
    fn is_exercised(&self, coverage: &Coverage) -> bool {
        let by_new_lines = coverage.has_run(&self.file, self.new_lines.iter().copied());
        by_new_lines.unwrap_or_else(|| coverage.has_function_run(self.symbol, self.after))
    }
}

pub struct ChangedFunctions<'a> {
    pub all: Vec<ChangedFunction<'a>>,
    edits: &'a Edits<'a>,
}

impl<'a> ChangedFunctions<'a> {
    pub fn of(units: &'a Recompiled, edits: &'a Edits) -> Self {
        let mut all = Vec::new();
        for (old_unit, new_unit) in units.pairs() {
            for (symbol, after) in &new_unit.facts.functions {
                let before = old_unit.facts.functions.get(symbol);
                if before.is_some_and(|before| before.code_and_messages == after.code_and_messages) {
                    continue;
                }
                let file = edits.real_path(after.file.as_ref());
                let new_lines =
                    edits.files.get(&file).map_or(BTreeSet::new(), |edited| &edited.new_lines & &after.lines);
                // Without a new line, it may only have moved, or be a template that the edit has come to use.
                let has_changed = !new_lines.is_empty() || before.is_some_and(|before| before.code != after.code);
                if has_changed
                    && !is_of_system(&file)
                    && !symbol.starts_with(INITIALISER)
                    && !symbol.starts_with("_GLOBAL__")
                {
                    all.push(ChangedFunction { symbol, before, after, file, new_lines });
                }
            }
        }
        Self { all, edits }
    }

    fn names_of(&self, test: impl Fn(&ChangedFunction) -> bool) -> BTreeSet<String> {
        self.all.iter().filter(|function| test(function)).map(ChangedFunction::name).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.names_of(|_| true).into_iter().collect()
    }

    /// A function's parallel regions and its overloads have its name, which counts as exercised if one of them is.
    pub fn unexercised(&self, coverage: &Coverage) -> Vec<String> {
        (&self.names_of(|_| true) - &self.names_of(|function| function.is_exercised(coverage))).into_iter().collect()
    }

    /// Lists the new lines that have code which no replay has run, apart from those of the unexercised functions.
    pub fn unchecked_lines(&self, coverage: &Coverage) -> Vec<String> {
        let exercised = self.names_of(|function| function.is_exercised(coverage));
        let mut unchecked = BTreeSet::new();
        for function in self.all.iter().filter(|function| exercised.contains(&function.name())) {
            let has_not_run = |&&line: &&u32| coverage.has_run(&function.file, [line]) == Some(false);
            unchecked.extend(function.new_lines.iter().filter(has_not_run).map(|&line| (&function.file, line)));
        }
        unchecked.into_iter().map(|(file, line)| format!("{}:{line}", self.edits.name(file))).collect()
    }

    /// Returns the first new line of each function, or its very first if it has none.
    pub fn first_changed_lines(&self) -> BTreeSet<(PathBuf, u32)> {
        let first = |function: &ChangedFunction| {
            Some((function.file.clone(), *function.new_lines.first().or(function.after.lines.first())?))
        };
        self.all.iter().filter_map(first).collect()
    }
}
