//! The table that `--regions-infos` in `CERE_MODE` asks for, to which each compilation adds its loops.

use anyhow::{Context, Result};
use cere_dumps_format::region::Kind;
use cere_pipeline::catalogue::{Catalogue, Region};
use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

const HEADING: &str = "Region Name,File Name,Original Location,Function Name,Line,Coverage (self),Coverage\n";

/// Adds the loops that the table at `path` lacks.
pub fn add_loops(catalogue: &Catalogue, path: &Path) -> Result<()> {
    append_new_loops(catalogue, path).with_context(|| format!("cannot write {}", path.display()))
}

fn append_new_loops(catalogue: &Catalogue, path: &Path) -> Result<()> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    // Compilers run in parallel. On a file system without locks we go on without one.
    let _ = file.lock();
    let mut table = String::new();
    if file.read_to_string(&mut table)? == 0 {
        file.write_all(HEADING.as_bytes())?;
    }
    let listed: HashSet<_> = table.lines().filter_map(|line| line.split(',').next()).collect();

    let mut loops: Vec<_> = catalogue.iter().map(|(_, region)| region).collect();
    loops.retain(|region| region.site.place.kind == Kind::Loop && !listed.contains(region.name.as_str()));
    loops.sort_by_key(|region| &region.site.place);

    let mut rows = csv::Writer::from_writer(Vec::new());
    for Region { name, unit, site } in loops {
        let line = site.name_line.to_string();
        rows.write_record([name, unit, &site.place.file, &site.place.function, &line, "NA", "NA"])?;
    }
    file.write_all(&rows.into_inner()?)?;
    Ok(())
}
