//! Writes the files that CUDAsap leaves in the working folder, for the scripts that read them.

use crate::listing;
use crate::report::{Report, Status};
use anyhow::{Context, Result};
use cere_dumps_format::region::digest;
use cere_freq_kernel::{Kernel, Parameter};
use cere_pipeline::system::files::write_text;
use cere_pipeline::system::overwrite;
use std::collections::BTreeSet;
use std::io::Write;

/// A stem of this length leaves room for the suffixes within a file name's 255 bytes.
const MAX_STEM: usize = 200;
const LAST_LAUNCH_FILE: &str = "host_param.out";

/// `launches` must be in the order in which the program made them.
pub fn write<'a>(launches: impl Iterator<Item = (&'a Kernel, &'a Report)>) -> Result<()> {
    let mut described_kernels = BTreeSet::new();
    let mut block_names = String::new();
    let mut launch_lines = Vec::new();
    let mut frequencies = String::new();
    let mut inexact_kernels = BTreeSet::new();
    for (kernel, report) in launches {
        if described_kernels.insert(&kernel.symbol) {
            write_condition_graphs(kernel)?;
            block_names += &block_list(kernel);
        }
        launch_lines.push(launch_line(kernel, report));
        if report.status == Status::Exact {
            frequencies += &frequency_line(kernel, report);
        } else {
            inexact_kernels.insert(format!("{}\n", kernel.symbol));
        }
    }
    check_is_ours(LAST_LAUNCH_FILE, |line| line.ends_with(',') && line.matches(',').count() >= 5)?;
    write_text(LAST_LAUNCH_FILE.as_ref(), launch_lines.last().map_or("", String::as_str))?;
    append("host_param_all.out", &launch_lines.concat())?;
    append("block_id.out", &block_names)?;
    append("block_freq.txt", &frequencies)?;
    if !inexact_kernels.is_empty() {
        append("kernel_exceptions.out", &String::from_iter(inexact_kernels))?;
    }
    Ok(())
}

fn write_condition_graphs(kernel: &Kernel) -> Result<()> {
    let graphs = cere_freq::condition_graphs(kernel);
    for (suffix, graph) in [("_cfg.out", graphs.plain), (".out", graphs.joined)] {
        let name = file_stem(&kernel.symbol) + suffix;
        // Each line of a graph is a list with semicolons, which may be empty.
        check_is_ours(&name, |line| line.is_empty() || line.contains(';'))?;
        write_text(name.as_ref(), &graph)?;
    }
    Ok(())
}

/// A symbol that does not fit in a file name is shortened, and gets a hash to keep it apart from others.
fn file_stem(symbol: &str) -> String {
    let is_plain = |&letter: &char| letter.is_ascii_alphanumeric() || letter == '_';
    let plain: String = symbol.chars().filter(is_plain).take(MAX_STEM).collect();
    if plain == symbol { plain } else { format!("{plain}-{:016x}", digest(symbol.as_bytes())) }
}

fn block_list(kernel: &Kernel) -> String {
    let mut text = format!("{}\n", kernel.symbol);
    for (id, block) in kernel.blocks.iter().enumerate() {
        text += &format!("{id} {}\n", block.name);
    }
    text + "\n"
}

/// Writes `[key]value,` for each of the report's arguments.
fn argument_list(kernel: &Kernel, report: &Report, key: impl Fn(&Parameter) -> String) -> String {
    let mut text = String::new();
    for parameter in &kernel.parameters {
        if let Some(value) = report.arguments.get(&parameter.name) {
            text += &format!("[{}]{value},", key(parameter));
        }
    }
    text
}

fn launch_line(kernel: &Kernel, report: &Report) -> String {
    // This format has x and y in one number.
    let [grid, block] = [report.grid, report.block].map(|[x, y, z]| format!("{},{z}", x | (y << 32)));
    let arguments = argument_list(kernel, report, |parameter| parameter.argument.to_string());
    format!("{},{grid},{block},{arguments}\n", kernel.symbol)
}

fn frequency_line(kernel: &Kernel, report: &Report) -> String {
    let [grid, block] = [report.grid, report.block].map(listing::sizes);
    let arguments = argument_list(kernel, report, |parameter| parameter.name.clone());
    let counts: String = report.blocks.iter().map(|block| format!(",{}", listing::count(block.count))).collect();
    // All of our time goes into the conditions, and the time for solving equations is zero because there are none.
    let seconds = report.analysis_seconds;
    format!("{},1,{grid},{block},{arguments}{seconds:.6},{seconds:.6},0.000000{counts}\n", kernel.symbol)
}

/// Fails if the file is there and its first lines do not look like ours. A kernel called `a` must not cost the user
/// their `a.out`.
fn check_is_ours(name: &str, is_our_line: impl Fn(&str) -> bool) -> Result<()> {
    let is_ours = |start: &[u8]| String::from_utf8_lossy(start).lines().take(3).all(is_our_line);
    overwrite::check(name.as_ref(), "run in another folder", is_ours)
}

fn append(name: &str, text: &str) -> Result<()> {
    let file = std::fs::OpenOptions::new().append(true).create(true).open(name);
    file.and_then(|mut file| file.write_all(text.as_bytes())).with_context(|| format!("cannot write {name}"))
}
