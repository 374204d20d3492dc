//! What `cere size` found: the JSON, the tables and the files.

use super::{Build, plot};
use anyhow::{Result, ensure};
use cere_fuse::Technique;
use cere_pipeline::files::{self, LineEnd};
use cere_pipeline::overwrite;
use cere_pipeline::project::{files_ending_in, remove_if_there};
use cere_pipeline::table;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const MAX_LISTED_FUNCTIONS: usize = 20;
const MAX_FILE_STEM: usize = 100;
const BASE: &str = "none";

/// By the technique's name.
type Each<T> = BTreeMap<&'static str, T>;

#[derive(Default, Serialize)]
struct Sizes {
    text_bytes: Each<u64>,
    instructions: Each<u64>,
}

#[derive(Serialize)]
struct Function {
    name: String,
    symbol: String,
    #[serde(flatten)]
    sizes: Sizes,
    #[serde(skip_serializing_if = "Each::is_empty")]
    graphs: Each<PathBuf>,
    #[serde(skip)]
    dots: Each<String>,
}

#[derive(Serialize)]
struct Program {
    name: String,
    #[serde(flatten)]
    sizes: Sizes,
    /// The one that gains most first.
    functions: Vec<Function>,
}

#[derive(Serialize)]
pub struct Report {
    /// The first is the build without fusion.
    techniques: Vec<&'static str>,
    programs: Vec<Program>,
}

impl Sizes {
    fn add(&mut self, technique: &'static str, bytes: u64, instructions: u64) {
        *self.text_bytes.entry(technique).or_default() += bytes;
        *self.instructions.entry(technique).or_default() += instructions;
    }

    fn saved(&self, technique: &str) -> i64 {
        self.text_bytes[BASE] as i64 - self.text_bytes[technique] as i64
    }

    fn percent(&self, technique: &str) -> f64 {
        100.0 * self.saved(technique) as f64 / self.text_bytes[BASE].max(1) as f64
    }

    fn changes(&self) -> bool {
        self.text_bytes.keys().any(|technique| self.saved(technique) != 0)
    }

    /// One row for each technique, after the cells that say whose they are.
    fn rows(&self, names: &[&str], techniques: &[&str]) -> Vec<Vec<String>> {
        let row = |&technique: &&str| {
            let figures =
                [self.text_bytes[technique] as i64, self.instructions[technique] as i64, self.saved(technique)];
            let names = names.iter().copied().chain([technique]).map(String::from);
            names.chain(figures.map(|one| one.to_string())).chain([format!("{:.2}", self.percent(technique))]).collect()
        };
        techniques.iter().map(row).collect()
    }
}

fn demangled(symbol: &str) -> String {
    let parsed = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    parsed.and_then(|parsed| parsed.demangle().ok()).unwrap_or_else(|| symbol.into())
}

impl Report {
    pub fn of(builds: BTreeMap<Technique, Build>) -> Result<Self> {
        let base = &builds[&Technique::None];
        ensure!(
            builds.values().all(|build| build.keys().eq(base.keys())),
            "the builds did not all make the same files: give a --clean-cmd that removes all that the build makes"
        );
        let program = |name: &String| {
            let (mut sizes, mut functions) = (Sizes::default(), Vec::new());
            builds.keys().for_each(|technique| sizes.add(technique.name(), 0, 0));
            for symbol in builds.values().flat_map(|build| build[name].functions.keys()).collect::<BTreeSet<_>>() {
                let (own, graphs, dots) = Default::default();
                let mut function =
                    Function { name: demangled(symbol), symbol: symbol.clone(), sizes: own, graphs, dots };
                for (technique, build) in &builds {
                    let one = build[name].functions.get(symbol);
                    let (bytes, instructions) = one.map_or((0, 0), |one| (one.bytes, one.instructions));
                    sizes.add(technique.name(), bytes, instructions);
                    function.sizes.add(technique.name(), bytes, instructions);
                    function.dots.extend(one.map(|one| (technique.name(), one.graph.clone())));
                }
                functions.push(function);
            }
            functions
                .sort_by_key(|function| function.sizes.text_bytes.keys().map(|one| -function.sizes.saved(one)).min());
            Program { name: name.clone(), sizes, functions }
        };
        Ok(Self {
            techniques: builds.keys().map(|one| one.name()).collect(),
            programs: base.keys().map(program).collect(),
        })
    }

    fn program_rows(&self) -> impl Iterator<Item = Vec<String>> {
        self.programs.iter().flat_map(|program| program.sizes.rows(&[&program.name], &self.techniques))
    }

    fn functions(&self) -> impl Iterator<Item = (&Program, &Function)> {
        self.programs.iter().flat_map(|program| program.functions.iter().map(move |function| (program, function)))
    }

    pub fn write_files(&mut self, folder: &Path, with_graphs: bool) -> Result<()> {
        check_folder(folder)?;
        files::write_csv(&folder.join(TABLES[0].0), LineEnd::Lf, TABLES[0].1, self.program_rows())?;
        let rows =
            self.functions().flat_map(|(program, one)| one.sizes.rows(&[&program.name, &one.name], &self.techniques));
        files::write_csv(&folder.join(TABLES[1].0), LineEnd::Lf, TABLES[1].1, rows)?;

        let fused = &self.techniques[1..];
        let draw = |file: &str, title: &str, decimals, figure: fn(&Sizes, &str) -> f64| {
            let figures = |program: &Program| fused.iter().map(|technique| figure(&program.sizes, technique)).collect();
            let groups: Vec<_> = self.programs.iter().map(|program| (&*program.name, figures(program))).collect();
            files::write_text(&folder.join(file), &plot::bars(title, fused, &groups, decimals))
        };
        draw(PLOTS[0], "Reduction of the text (bytes)", 0, |sizes, one| sizes.saved(one) as f64)?;
        draw(PLOTS[1], "Reduction of the text (%)", 2, Sizes::percent)?;

        // An earlier run's.
        for path in files_ending_in(&folder.join("graphs"), "dot").unwrap_or_default() {
            let number = path.file_name().and_then(|name| name.to_str()?.split_once('-')?.0.parse::<u32>().ok());
            let technique = path.with_extension("").extension().and_then(|one| one.to_str()?.parse::<Technique>().ok());
            if number.is_some() && technique.is_some() && check_graph(&path).is_ok() {
                remove_if_there(&path)?;
            }
        }
        let changed = self.programs.iter_mut().flat_map(|program| &mut program.functions);
        for (function, number) in changed.filter(|function| with_graphs && function.sizes.changes()).zip(1u32..) {
            let stem = function.symbol.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            for (&technique, dot) in &function.dots {
                let path = folder.join(format!("graphs/{number}-{stem:.MAX_FILE_STEM$}.{technique}.dot"));
                check_graph(&path)?;
                files::write_text(&path, dot)?;
                function.graphs.insert(technique, path);
            }
        }
        Ok(())
    }

    pub fn render(&self) -> String {
        let table = |first, rows: Vec<Vec<String>>| {
            let headings = [first, "technique", ">text bytes", ">IR instructions", ">saved", ">%"];
            let unrepeated = |mut row: Vec<String>| {
                if row[1] != BASE {
                    row[0].clear();
                }
                row.try_into().ok()
            };
            table::render(headings, rows.into_iter().filter_map(unrepeated))
        };
        let mut changed: Vec<_> = self.functions().filter(|(_, function)| function.sizes.changes()).collect();
        changed.sort_by_key(|(_, function)| self.techniques.iter().map(|one| -function.sizes.saved(one)).min());
        let rows = |(program, function): &(&Program, &Function)| {
            let place = if self.programs.len() > 1 { format!(" in {}", program.name) } else { String::new() };
            function.sizes.rows(&[&format!("{:.60}{place}", function.name)], &self.techniques)
        };
        let mut parts = vec![table("program", self.program_rows().collect())];
        parts.push(match changed.len() {
            0 => "No function changes. Fusion finds most in a build for size, and nothing at -O0.".into(),
            _ => table("function", changed.iter().take(MAX_LISTED_FUNCTIONS).flat_map(rows).collect()),
        });
        let unlisted = changed.len().saturating_sub(MAX_LISTED_FUNCTIONS);
        parts.extend((unlisted > 0).then(|| format!("{unlisted} more change: functions.csv has every function.")));
        parts.join("\n\n")
    }
}

/// Each table's name and header.
const TABLES: [(&str, &str); 2] = [
    ("results.csv", "program,technique,text_bytes,instructions,saved_bytes,saved_percent"),
    ("functions.csv", "program,function,technique,text_bytes,instructions,saved_bytes,saved_percent"),
];
const PLOTS: [&str; 2] = ["absolute-reduction.svg", "percentage-reduction.svg"];
const ELSEWHERE: &str = "give -o another folder";

/// Fails if `folder` holds a file of the user's under one of our names.
pub fn check_folder(folder: &Path) -> Result<()> {
    for (name, header) in TABLES {
        overwrite::check_table(&folder.join(name), ELSEWHERE, &[header])?;
    }
    let signature = r#"font-family="monospace" font-size="13">"#;
    PLOTS.iter().try_for_each(|name| overwrite::check_signature(&folder.join(name), ELSEWHERE, signature))
}

fn check_graph(path: &Path) -> Result<()> {
    overwrite::check_opening(path, ELSEWHERE, &["digraph {\n  label="])
}
