//! What `cere size` found: the sizes of each program and function under each technique. This is also its JSON.

use super::binary::Binary;
use super::build::Build;
use anyhow::{Result, ensure};
use cere_fuse::Technique;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// A map whose keys are the names of techniques.
type ByTechnique<T> = BTreeMap<&'static str, T>;

#[derive(Serialize)]
pub struct Report {
    /// The first is the build without fusion.
    pub techniques: Vec<&'static str>,
    pub programs: Vec<Program>,
}

#[derive(Serialize)]
pub struct Program {
    pub name: String,
    #[serde(flatten)]
    pub sizes: Sizes,
    /// The function that gains most comes first.
    pub functions: Vec<Function>,
}

#[derive(Default, Serialize)]
pub struct Function {
    pub name: String,
    pub symbol: String,
    #[serde(flatten)]
    pub sizes: Sizes,
    /// The files to which the graphs have been written.
    #[serde(skip_serializing_if = "ByTechnique::is_empty")]
    pub graphs: ByTechnique<PathBuf>,
    #[serde(skip)]
    pub graph_texts: ByTechnique<String>,
}

#[derive(Default, Serialize)]
pub struct Sizes {
    text_bytes: ByTechnique<u64>,
    instructions: ByTechnique<u64>,
}

impl Sizes {
    fn add(&mut self, technique: Technique, bytes: u64, instructions: u64) {
        *self.text_bytes.entry(technique.name()).or_default() += bytes;
        *self.instructions.entry(technique.name()).or_default() += instructions;
    }

    fn bytes_without_fusion(&self) -> u64 {
        self.text_bytes[Technique::None.name()]
    }

    /// Returns the bytes that a technique saves, which are negative if the code grows.
    pub fn saved_bytes(&self, technique: &str) -> i64 {
        self.bytes_without_fusion() as i64 - self.text_bytes[technique] as i64
    }

    pub fn saved_percent(&self, technique: &str) -> f64 {
        100.0 * self.saved_bytes(technique) as f64 / self.bytes_without_fusion().max(1) as f64
    }

    /// Returns the bytes that the best technique saves.
    pub fn best_saving(&self) -> i64 {
        self.text_bytes.keys().map(|technique| self.saved_bytes(technique)).max().unwrap_or(0)
    }

    /// Whether any technique changes the size.
    pub fn change(&self) -> bool {
        self.text_bytes.keys().any(|technique| self.saved_bytes(technique) != 0)
    }

    /// Returns the cells of a table for one technique: its name, the bytes, the instructions, and the saving in bytes
    /// and in percent.
    pub fn cells(&self, technique: &str) -> [String; 5] {
        [
            technique.to_owned(),
            self.text_bytes[technique].to_string(),
            self.instructions[technique].to_string(),
            self.saved_bytes(technique).to_string(),
            format!("{:.2}", self.saved_percent(technique)),
        ]
    }
}

impl Report {
    /// `builds` must have the build without fusion.
    pub fn of(builds: &BTreeMap<Technique, Build>) -> Result<Self> {
        let without_fusion = &builds[&Technique::None];
        ensure!(
            builds.values().all(|build| build.keys().eq(without_fusion.keys())),
            "the builds did not all make the same files: give a --clean-cmd that removes all that the build makes"
        );
        let mut programs = Vec::new();
        for name in without_fusion.keys() {
            let binaries: Vec<_> = builds.iter().map(|(&technique, build)| (technique, &build[name])).collect();
            programs.push(Program::of(name, &binaries));
        }
        Ok(Self { techniques: builds.keys().map(|technique| technique.name()).collect(), programs })
    }

    /// Returns every function, with the program that it is in.
    pub fn functions(&self) -> impl Iterator<Item = (&Program, &Function)> {
        self.programs.iter().flat_map(|program| program.functions.iter().map(move |function| (program, function)))
    }
}

impl Program {
    fn of(name: &str, binaries: &[(Technique, &Binary)]) -> Self {
        let mut sizes = Sizes::default();
        let mut symbols = BTreeSet::new();
        for &(technique, binary) in binaries {
            let bytes = binary.functions.values().map(|function| function.bytes).sum();
            let instructions = binary.functions.values().map(|function| function.instructions).sum();
            sizes.add(technique, bytes, instructions);
            symbols.extend(binary.functions.keys());
        }
        let mut functions: Vec<_> = symbols.into_iter().map(|symbol| Function::of(symbol, binaries)).collect();
        functions.sort_by_key(|function| Reverse(function.sizes.best_saving()));
        Self { name: name.to_owned(), sizes, functions }
    }
}

impl Function {
    /// A function that one build lacks has the size zero there.
    fn of(symbol: &str, binaries: &[(Technique, &Binary)]) -> Self {
        let mut function = Self { name: cere_symbols::full_name(symbol), symbol: symbol.to_owned(), ..Self::default() };
        for &(technique, binary) in binaries {
            if let Some(built) = binary.functions.get(symbol) {
                function.sizes.add(technique, built.bytes, built.instructions);
                function.graph_texts.insert(technique.name(), built.graph.clone());
            } else {
                function.sizes.add(technique, 0, 0);
            }
        }
        function
    }
}
