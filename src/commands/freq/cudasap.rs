//! The files that CUDAsap leaves in the working folder.

use super::report::{Report, Status};
use anyhow::{Context, Result};
use cere_dumps_format::kernel::Kernel;
use cere_dumps_format::region::digest;
use cere_pipeline::files::write_text;
use std::collections::BTreeSet;
use std::io::Write;

/// Leaves room for the suffixes within a file name's 255 bytes.
const MAX_STEM: usize = 200;

fn append(name: &str, text: &str) -> Result<()> {
    let file = std::fs::OpenOptions::new().append(true).create(true).open(name);
    file.and_then(|mut file| file.write_all(text.as_bytes())).with_context(|| format!("cannot write {name}"))
}

/// A kernel called `a` must not cost the user their `a.out`.
fn check_lines(name: &str, is_ours: impl Fn(&str) -> bool) -> Result<()> {
    let is_ours = |start: &[u8]| String::from_utf8_lossy(start).lines().take(3).all(is_ours);
    cere_pipeline::overwrite::check(name.as_ref(), "run in another folder", is_ours)
}

fn file_stem(symbol: &str) -> String {
    let plain: String =
        symbol.chars().filter(|&one| one.is_ascii_alphanumeric() || one == '_').take(MAX_STEM).collect();
    if plain == symbol { plain } else { format!("{plain}-{:016x}", digest(symbol.as_bytes())) }
}

/// `launches` are in the order in which they were made.
pub fn write<'a>(launches: impl Iterator<Item = (&'a Kernel, &'a Report)>) -> Result<()> {
    let (mut described, mut skipped) = (BTreeSet::new(), BTreeSet::new());
    let (mut names, mut parameters, mut frequencies) = (String::new(), Vec::new(), String::new());
    for (kernel, report) in launches {
        let symbol = &kernel.symbol;
        if described.insert(symbol) {
            for (suffix, graph) in ["_cfg.out", ".out"].into_iter().zip(cere_freq::condition_graphs(kernel)) {
                let name = file_stem(symbol) + suffix;
                // Each line is a list with semicolons, which may be empty.
                check_lines(&name, |line| line.is_empty() || line.contains(';'))?;
                write_text(name.as_ref(), &graph)?;
            }
            let blocks: String =
                kernel.blocks.iter().zip(0..).map(|(block, id)| format!("{id} {}\n", block.name)).collect();
            names += &format!("{symbol}\n{blocks}\n");
        }
        let given = || kernel.parameters.iter().filter_map(|one| Some((one, report.arguments.get(&one.name)?)));
        let [grid, block] = [report.grid, report.block].map(|[x, y, z]| format!("{},{z}", x | y << 32));
        let by_position: String = given().map(|(one, value)| format!("[{}]{value},", one.argument)).collect();
        parameters.push(format!("{symbol},{grid},{block},{by_position}\n"));
        if report.status != Status::Exact {
            skipped.insert(format!("{symbol}\n"));
            continue;
        }
        let [grid, block] = [report.grid, report.block].map(super::listing::sizes);
        let by_name: String = given().map(|(one, value)| format!("[{}]{value},", one.name)).collect();
        let counts: String =
            report.blocks.iter().map(|block| format!(",{}", super::listing::count(block.count))).collect();
        // All the time goes into the conditions: there are no equations to solve.
        let seconds = report.analysis_seconds;
        frequencies += &format!("{symbol},1,{grid},{block},{by_name}{seconds:.6},{seconds:.6},0.000000{counts}\n");
    }
    check_lines("host_param.out", |line| line.ends_with(',') && line.matches(',').count() >= 5)?;
    write_text("host_param.out".as_ref(), parameters.last().map_or("", String::as_str))?;
    append("host_param_all.out", &parameters.concat())?;
    append("block_id.out", &names)?;
    append("block_freq.txt", &frequencies)?;
    if skipped.is_empty() { Ok(()) } else { append("kernel_exceptions.out", &String::from_iter(skipped)) }
}
