//! `cere freq`: how often each block and line of a CUDA kernel runs.

mod compile;
mod cudasap;
mod graph;
mod launches;
mod listing;
mod report;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cere_dumps_format::kernel::{Kernel, Kind};
use cere_freq::{Launch, Method, Options, Shape, parse_argument};
use cere_pipeline::{files, overwrite, table};
use clap::{Args, ValueEnum};
use compile::Compiler;
use report::{Report, name_of};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

#[derive(Args)]
pub struct Freq {
    /// CUDA source, or device code as .ll or .bc. With --run, all the program's sources
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Its name, with or without namespaces and template arguments, or its symbol [default: all]
    #[arg(long)]
    kernel: Option<String>,
    /// Blocks in the grid
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = sizes, required_unless_present = "run")]
    grid: Option<[u64; 3]>,
    /// Threads in a block
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = sizes, required_unless_present = "run")]
    block: Option<[u64; 3]>,
    /// A scalar argument, or a field such as p.n. Only those that branches depend on are needed
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = assignment)]
    arguments: Vec<(String, String)>,
    /// Give counts as formulas in the integer arguments. SOLVE_NUMERIC=0 does the same
    #[arg(long)]
    symbolic: bool,
    /// Write the control-flow graph with its counts, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// Write the LLVM IR whose blocks are counted
    #[arg(long, value_name = "FILE")]
    emit_llvm: Option<PathBuf>,
    /// Build and run the host program, and count each launch that it makes. The kernels do not run
    #[arg(long, conflicts_with_all = ["grid", "block", "arguments"])]
    run: bool,
    /// Use only this way of counting. Both are exact [default: whichever finishes]
    #[arg(long, value_enum)]
    method: Option<MethodChoice>,
    /// Give up on a launch after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    time_limit: Duration,
    #[command(flatten)]
    compiling: compile::Flags,
    /// The host program's arguments
    #[arg(last = true, value_name = "ARGUMENT", requires = "run")]
    host_arguments: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum MethodChoice {
    ClosedForm,
    Enumeration,
}

fn sizes(text: &str) -> Result<[u64; 3]> {
    let given = text.split(',').map(|size| size.trim().parse()).collect::<Result<Vec<u64>, _>>().ok();
    let given = given.filter(|given| given.len() <= 3).context("write one to three whole numbers, such as 32,8")?;
    Ok(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1)))
}

fn assignment(text: &str) -> Result<(String, String)> {
    text.split_once('=')
        .map(|(name, value)| (name.trim().into(), value.into()))
        .context("write NAME=VALUE, such as n=1000")
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().filter(|seconds| (1e-3..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).context("write a number from 0.001 to 1000000")
}

/// CUDAsap's switches, which are on unless they are 0.
fn switch(name: &str) -> Result<bool> {
    match std::env::var_os(name).unwrap_or_default().to_string_lossy().trim() {
        "" | "1" => Ok(true),
        "0" => Ok(false),
        other => bail!("{name} is {other:?}: set it to 0 or 1"),
    }
}

#[derive(Clone, Copy)]
struct Analysis {
    options: Options,
    is_symbolic: bool,
}

pub fn freq(freq: &Freq, json: bool) -> Result<ExitCode> {
    if let Some(path) = &freq.dot {
        overwrite::check_opening(path, "give --dot another name", &["digraph freq {"])?;
    }
    if let Some(path) = &freq.emit_llvm {
        let is_input = freq.files.iter().any(|file| file.canonicalize().ok() == path.canonicalize().ok());
        overwrite::check(path, "give --emit-llvm another name", |start| !is_input && start.starts_with(b"; ModuleID"))?;
    }
    let method = freq.method.map(|choice| [Method::ClosedForm, Method::Enumeration][choice as usize]);
    let workers = if switch("SEQUENTIAL")? { 1 } else { std::thread::available_parallelism()?.get() };
    let analysis = Analysis {
        options: Options { method, time_limit: freq.time_limit, workers },
        is_symbolic: !switch("SOLVE_NUMERIC")? || freq.symbolic,
    };
    for file in &freq.files {
        std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let is_same = |output: &&PathBuf| output.canonicalize().ok() == file.canonicalize().ok();
        ensure!(
            !freq.dot.iter().chain(&freq.emit_llvm).any(|output| is_same(&output)),
            "{} is an input: name another file to write",
            file.display()
        );
    }
    cere_pipeline::shell::end_children_when_interrupted()?;
    let compiler = Compiler::new(&freq.compiling)?;
    let (Some(grid), Some(block)) = (freq.grid, freq.block) else {
        return launches::run(freq, &compiler, analysis, json);
    };

    let shape = Shape::new(grid, block).map_err(|reason| anyhow!("no GPU can make this launch: {reason}"))?;
    let [file] = &freq.files[..] else { bail!("name one file, or add --run to build a program of several") };
    let (mut kernels, ir) = compiler.kernels(file)?;
    // After unrolling, a block's count is no longer its lines'.
    let is_optimised = ir.contains("isOptimized: true");
    if is_optimised {
        kernels.iter_mut().flat_map(|kernel| &mut kernel.blocks).for_each(|block| block.lines.clear());
    }
    freq.emit_llvm.iter().try_for_each(|path| files::write_text(path, &ir))?;
    let kernels = chosen(kernels.iter(), freq.kernel.as_deref(), file)?;
    check_names(&freq.arguments, &kernels)?;
    let report = |kernel: &Kernel| {
        let launch = Launch { shape, arguments: arguments(kernel, &freq.arguments)? };
        Report::of(kernel, &launch, analysis).map_err(|error| anyhow!(report::explain(kernel, &error)))
    };
    let mut reports = kernels
        .iter()
        .map(|kernel| report(kernel).with_context(|| format!("cannot count {}", name_of(kernel))))
        .collect::<Result<Vec<_>>>()?;
    for report in reports.iter_mut().filter(|_| is_optimised) {
        report.notes.push("The IR is optimised, so its lines have no counts: give the source, or IR from -O0.".into());
    }
    freq.dot.iter().try_for_each(|path| files::write_text(path, &graph::dot(&reports)))?;

    #[derive(serde::Serialize)]
    struct Counted {
        kernels: Vec<Report>,
    }
    table::print_result(json, &Counted { kernels: reports }, |all| listing::listings(&all.kernels))?;
    Ok(ExitCode::SUCCESS)
}

/// Those that `wanted` names, which are several for a template or an overloaded name.
fn chosen<'a>(kernels: impl Iterator<Item = &'a Kernel>, wanted: Option<&str>, file: &Path) -> Result<Vec<&'a Kernel>> {
    let all: Vec<_> = kernels.collect();
    ensure!(
        !all.is_empty(),
        "{} has no kernel. A template has none until it is launched or instantiated, and IR must be the device's",
        file.display()
    );
    let Some(wanted) = wanted else { return Ok(all) };
    let squeezed = wanted.replace(' ', "");
    let spellings = |kernel: &Kernel| {
        let full = name_of(kernel).replace(' ', "");
        let plain = full.split('<').next().unwrap_or_default().to_owned();
        let inner = plain.rfind("::").map_or(0, |at| at + 2);
        [kernel.symbol.clone(), full.clone(), plain.clone(), full[inner..].to_owned(), plain[inner..].to_owned()]
    };
    let mut matches =
        (0..5).map(|way| all.iter().copied().filter(|kernel| spellings(kernel)[way] == squeezed).collect::<Vec<_>>());
    matches.find(|found| !found.is_empty()).with_context(|| {
        let names: String = all.iter().map(|kernel| format!("\n    {}", name_of(kernel))).collect();
        format!("there is no kernel {wanted}. The kernels are:{names}")
    })
}

fn check_names(given: &[(String, String)], kernels: &[&Kernel]) -> Result<()> {
    let parameters = || kernels.iter().flat_map(|kernel| &kernel.parameters);
    for (index, (name, _)) in given.iter().enumerate() {
        ensure!(given[..index].iter().all(|(earlier, _)| earlier != name), "--arg {name} is given twice");
        if parameters().all(|parameter| parameter.name != *name) {
            let scalars = parameters().filter(|parameter| parameter.kind != Kind::Pointer);
            let names: std::collections::BTreeSet<_> = scalars.map(|parameter| parameter.name.as_str()).collect();
            let names = if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") };
            bail!("there is no argument {name}. The scalar arguments are: {names}");
        }
    }
    Ok(())
}

fn arguments(kernel: &Kernel, given: &[(String, String)]) -> Result<Vec<Option<u64>>> {
    let bits = kernel.parameters.iter().map(|parameter| {
        let Some((name, text)) = given.iter().find(|(name, _)| *name == parameter.name) else { return Ok(None) };
        parse_argument(parameter, text).map(Some).map_err(|takes| anyhow!("--arg {name}={text}: {name} takes {takes}"))
    });
    bits.collect()
}
