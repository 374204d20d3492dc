//! Times the rows that name another library, such as BLIS in the place of OpenBLAS.
//!
//! A replay has no dynamic linker that could load it, and a library keeps state of its own from the start of the run. So the whole
//! application runs with it and without it, in turns.

use crate::duel::{Arena, Duel, Terms};
use crate::forecast::Prediction;
use crate::rows::Row;
use anyhow::{Context as _, Result, ensure};
use cere_pipeline::{Application, Context};
use object::{Object, ObjectSymbol};
use std::path::{Path, PathBuf};

fn words(row: &Row) -> Vec<String> {
    [&row.cells.mid_end, &row.cells.back_end]
        .into_iter()
        .flat_map(|cell| shlex::split(cell).unwrap_or_default())
        .collect()
}

pub fn names_a_library(row: &Row) -> bool {
    words(row).first().is_some_and(|word| !word.starts_with('-') && word.contains(".so"))
}

/// Fails unless the library would take over calls in which the run spends time.
fn library_of(context: &Context, row: &Row) -> Result<PathBuf> {
    let words = words(row);
    ensure!(words.len() == 1, "a row with a library can hold nothing else");
    let path = context.project.folder.join(&words[0]).canonicalize();
    let path = path.with_context(|| format!("there is no library {}: give its whole path", words[0]))?;
    ensure!(
        !path.to_string_lossy().contains([' ', ':']),
        "the dynamic linker cannot preload a path with a space or a colon"
    );
    let bytes = std::fs::read(&path)?;
    let file = object::File::parse(&*bytes).ok().with_context(|| format!("{} is no shared library", words[0]))?;
    let offered: Vec<_> =
        file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()).flat_map(|symbol| symbol.name()).collect();
    let taken_over =
        context.functions.values().filter(|function| offered.contains(&function.region.site.place.function.as_str()));
    let holders: Vec<_> =
        taken_over.map(|function| PathBuf::from(String::from_utf8_lossy(&function.file).as_ref())).collect();
    ensure!(!holders.contains(&path), "the application uses {} already", words[0]);
    ensure!(
        holders.iter().any(|holder| is_library(holder)),
        "{} has none of the libraries' functions that the run spends time in: `cere regions` lists those",
        words[0]
    );
    Ok(path)
}

/// Nothing can be preloaded in the place of an executable's own function.
fn is_library(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"))
}

pub fn time(application: &mut Application, arena: &mut Arena, row: &Row) -> Prediction {
    let mut hold_duel = || {
        let library = library_of(application.context(), row)?;
        let plain = arena.plain.clone();
        arena.duel(application, [&plain, &plain.with_library(&library)], Terms::fine(None))
    };
    Prediction::of_runs(hold_duel().unwrap_or_else(|error| Duel::failed(&error)), None)
}
