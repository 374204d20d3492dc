//! The entry of `cere freq`: checks the files and the settings, and hands over to one of the two modes.

use crate::analyse::Settings;
use crate::arguments::Arguments;
use crate::compile::Compiler;
use crate::{given_launch, graph, host_run};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cere_freq::{Options, Shape};
use cere_pipeline::system::{overwrite, shell};
use std::path::Path;
use std::process::ExitCode;

pub fn run(arguments: &Arguments, json: bool) -> Result<ExitCode> {
    check_outputs(arguments)?;
    let settings = settings(arguments)?;
    check_inputs(arguments)?;
    shell::end_children_when_interrupted(|| ())?;
    let compiler = Compiler::new(&arguments.compiler_flags)?;
    match (arguments.grid, arguments.block) {
        (Some(grid), Some(block)) => {
            let shape = Shape::new(grid, block).map_err(|reason| anyhow!("no GPU can make this launch: {reason}"))?;
            given_launch::count(arguments, &compiler, shape, settings, json)?;
            Ok(ExitCode::SUCCESS)
        }
        _ => host_run::count(arguments, &compiler, settings, json),
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().ok() == other.canonicalize().ok()
}

/// Fails if an output would overwrite a file that we did not write.
fn check_outputs(arguments: &Arguments) -> Result<()> {
    if let Some(path) = &arguments.dot {
        overwrite::check_opening(path, "give --dot another name", &[graph::OPENING])?;
    }
    if let Some(path) = &arguments.emit_llvm {
        let is_input = arguments.files.iter().any(|file| is_same_file(file, path));
        overwrite::check(path, "give --emit-llvm another name", |start| !is_input && start.starts_with(b"; ModuleID"))?;
    }
    Ok(())
}

fn check_inputs(arguments: &Arguments) -> Result<()> {
    for file in &arguments.files {
        std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let is_output = arguments.dot.iter().chain(&arguments.emit_llvm).any(|output| is_same_file(output, file));
        ensure!(!is_output, "{} is an input: name another file to write", file.display());
    }
    Ok(())
}

fn settings(arguments: &Arguments) -> Result<Settings> {
    let workers = if is_switched_on("SEQUENTIAL")? { 1 } else { std::thread::available_parallelism()?.get() };
    let options = Options { method: arguments.method.map(Into::into), time_limit: arguments.time_limit, workers };
    Ok(Settings { options, is_symbolic: !is_switched_on("SOLVE_NUMERIC")? || arguments.symbolic })
}

/// Reads one of CUDAsap's environment variables, which are on unless they are 0.
fn is_switched_on(name: &str) -> Result<bool> {
    match std::env::var_os(name).unwrap_or_default().to_string_lossy().trim() {
        "" | "1" => Ok(true),
        "0" => Ok(false),
        other => bail!("{name} is {other:?}: set it to 0 or 1"),
    }
}
