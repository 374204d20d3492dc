//! Reads the size of each function that the wrappers compiled, from an object, an executable or a library.
//!
//! The plugin's notes say which functions those are, and the symbol table says how large they became.

use anyhow::{Context, Result, ensure};
use cere_fuse::Technique;
use cere_fuse::note::{Note, SECTION};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

#[derive(Default)]
pub struct Function {
    pub bytes: u64,
    /// The number of its IR instructions.
    pub instructions: u64,
    /// Its control-flow graph in Graphviz's language, if graphs were asked for.
    pub graph: String,
}

pub struct Binary {
    pub is_linked: bool,
    /// The functions by their symbols. Local functions of one name are summed.
    pub functions: BTreeMap<String, Function>,
}

impl Binary {
    /// Returns `None` for a file without the plugin's notes, such as bitcode.
    pub fn read(path: &Path, technique: Technique) -> Result<Option<Self>> {
        let name = path.display();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        let Ok(file) = object::File::parse(&*bytes) else { return Ok(None) };
        let Some(section) = file.section_by_name(SECTION) else { return Ok(None) };
        let notes = section.data().ok().and_then(Note::read);
        let notes = notes.with_context(|| format!("{name} has a damaged {SECTION}: remove it, and try again"))?;
        ensure!(
            notes.iter().all(|note| note.technique == technique),
            "{name} holds objects of an earlier build: give a --clean-cmd that removes all that the build makes"
        );
        let is_linked = file.kind() != ObjectKind::Relocatable;
        ensure!(!is_linked || file.symbol_table().is_some(), "{name} is stripped: leave that out of the build command");

        let mut functions = noted_functions(notes);
        add_code_sizes(&mut functions, &file);
        functions.retain(|_, function| function.bytes > 0);
        Ok(Some(Self { is_linked, functions }))
    }
}

fn noted_functions(notes: Vec<Note>) -> BTreeMap<String, Function> {
    let mut functions = BTreeMap::<String, Function>::new();
    for note in notes {
        let function = functions.entry(note.symbol).or_default();
        // Each unit has a note on its copy of an inline function, but the linker keeps only one copy.
        if note.is_local || function.instructions == 0 {
            function.instructions += note.instructions;
            function.graph += &note.graph;
        }
    }
    functions
}

fn add_code_sizes(functions: &mut BTreeMap<String, Function>, file: &object::File) {
    let is_code = |symbol: &object::Symbol| {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        symbol.size() > 0 && section.is_some_and(|section| section.kind() == SectionKind::Text)
    };
    let mut symbols: Vec<_> = file.symbols().filter(is_code).collect();
    // Functions that were merged share their code, which counts for the first of their names in every build.
    symbols.sort_by_key(|symbol| symbol.name().ok());
    let mut counted_places = HashSet::new();
    for symbol in symbols {
        if let Ok(name) = symbol.name()
            && let Some(function) = functions.get_mut(whole_function(name))
            && counted_places.insert((symbol.section_index(), symbol.address()))
        {
            function.bytes += symbol.size();
        }
    }
}

/// The code generator can split a function into pieces that each have a symbol. This returns the function's own.
fn whole_function(symbol: &str) -> &str {
    let numbered = symbol.split_once(".__part.").map(|(function, _)| function);
    numbered.or(symbol.strip_suffix(".cold")).or(symbol.strip_suffix(".eh")).unwrap_or(symbol)
}
