//! Gives the Fortran libraries a driver and a makefile.
//!
//! The makefile builds only the routines of LAPACK and BLAS that the driver reaches. The other two thousand would only
//! flatter `extract`, whose cost is measured against a build.

use crate::folder::Folder;
use anyhow::Result;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// Each of LAPACK's modules uses those before it.
const MODULES: [&str; 2] = ["la_constants.o", "la_xisnan.o"];

pub fn lapack(folder: &Folder) -> Result<()> {
    prepare(folder, include_str!("../../programs/lapack_driver.f90"), &[])
}

pub fn lbfgsb(folder: &Folder) -> Result<()> {
    prepare(folder, include_str!("../../programs/lbfgsb_driver.f90"), &["lbfgsb.f", "timer.f"])
}

fn prepare(folder: &Folder, driver: &str, own_sources: &[&str]) -> Result<()> {
    folder.write("driver.f90", driver)?;
    let mut unused = routines_in(&folder.path.join("../sources/lapack"))?;
    let mut sources: Vec<_> = own_sources.iter().chain(&["driver.f90"]).map(|name| folder.path.join(name)).collect();
    let mut next = 0;
    while let Some(source) = sources.get(next) {
        let text = String::from_utf8_lossy(&std::fs::read(source)?).to_lowercase();
        sources.extend(names_in(&text).filter_map(|name| unused.remove(name)));
        next += 1;
    }
    folder.write_commands("bench.mk", &makefile(&sources, &folder.path)?)
}

/// Finds the file of each routine, which is named after it.
fn routines_in(lapack: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let mut routines = BTreeMap::new();
    for part in ["INSTALL", "BLAS/SRC", "SRC"] {
        for entry in std::fs::read_dir(lapack.join(part))? {
            let path = entry?.path();
            let extension = path.extension().unwrap_or_default();
            if ["f", "f90", "F", "F90"].iter().any(|known| extension == *known) {
                routines.insert(path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase(), path);
            }
        }
    }
    Ok(routines)
}

/// Lists the words of a source in lower case, outside its comments and strings.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().filter(|line| !line.starts_with(['*', 'c']) && !line.trim_start().starts_with('!'));
    // Every other part between apostrophes is a string, such as the name of a routine for `ilaenv`.
    let outside_strings = code.flat_map(|line| line.split('\'').step_by(2));
    outside_strings.flat_map(|part| part.split(|letter: char| !letter.is_alphanumeric() && letter != '_'))
}

fn makefile(sources: &[PathBuf], folder: &Path) -> Result<String> {
    let object_of = |source: &PathBuf| format!("{}.o", source.file_stem().unwrap_or_default().display());
    let objects: Vec<_> = sources.iter().map(object_of).collect();
    let modules: Vec<_> = MODULES.into_iter().filter(|module| objects.iter().any(|object| object == module)).collect();

    let mut text = format!("FC = ceref\nFFLAGS = -O2\ndriver: {}\n\t$(FC) $(LDFLAGS) $^ -o $@\n", objects.join(" "));
    for (source, object) in sources.iter().zip(&objects) {
        let needed: Vec<_> = modules.iter().copied().take_while(|module| module != object).collect();
        let source = source.strip_prefix(folder)?.display();
        writeln!(text, "{object}: {source} {}\n\t$(FC) $(FFLAGS) -c $<", needed.join(" "))?;
    }
    Ok(text)
}
