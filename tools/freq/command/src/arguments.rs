//! The command line of `cere freq`. The comments on the fields are its help.

use anyhow::{Context, Result, bail};
use cere_freq::Method;
use clap::{Args, ValueEnum};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct Arguments {
    /// CUDA source, or device code as .ll or .bc. With --run, all the program's sources
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// Its name, with or without namespaces and template arguments, or its symbol [default: all]
    #[arg(long)]
    pub(crate) kernel: Option<String>,
    /// Blocks in the grid
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = parse_sizes, required_unless_present = "run")]
    pub(crate) grid: Option<[u64; 3]>,
    /// Threads in a block
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = parse_sizes, required_unless_present = "run")]
    pub(crate) block: Option<[u64; 3]>,
    /// A scalar argument, or a field such as p.n. Only those that branches depend on are needed
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub(crate) kernel_arguments: Vec<Assignment>,
    /// Give counts as formulas in the integer arguments. SOLVE_NUMERIC=0 does the same
    #[arg(long)]
    pub(crate) symbolic: bool,
    /// Write the control-flow graph with its counts, for Graphviz
    #[arg(long, value_name = "FILE")]
    pub(crate) dot: Option<PathBuf>,
    /// Write the LLVM IR whose blocks are counted
    #[arg(long, value_name = "FILE")]
    pub(crate) emit_llvm: Option<PathBuf>,
    /// Build and run the host program, and count each launch that it makes. The kernels do not run
    #[arg(long, conflicts_with_all = ["grid", "block", "kernel_arguments"])]
    pub(crate) run: bool,
    /// Use only this way of counting. Both are exact [default: whichever finishes]
    #[arg(long, value_enum)]
    pub(crate) method: Option<MethodChoice>,
    /// Give up on a launch after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    pub(crate) time_limit: Duration,
    #[command(flatten)]
    pub(crate) compiler_flags: CompilerFlags,
    /// The host program's arguments
    #[arg(last = true, value_name = "ARGUMENT", requires = "run")]
    pub(crate) host_arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct CompilerFlags {
    /// Look for headers here too
    #[arg(short = 'I', value_name = "DIR")]
    pub(crate) include: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    pub(crate) define: Vec<OsString>,
    /// Any other flag for clang, such as --clang-flag=-std=c++20
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub(crate) clang_flag: Vec<OsString>,
    /// The GPU to compile for, which sets __CUDA_ARCH__
    #[arg(long, default_value = "sm_75")]
    pub(crate) arch: String,
    /// The CUDA toolkit whose headers to use [default: CUDA_PATH, or one that clang finds]
    #[arg(long, value_name = "DIR")]
    pub(crate) cuda_path: Option<PathBuf>,
    /// Use cere's own CUDA headers even if there is a toolkit
    #[arg(long, conflicts_with = "cuda_path")]
    pub(crate) no_toolkit: bool,
}

/// One `--arg NAME=VALUE`.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum MethodChoice {
    ClosedForm,
    Enumeration,
}

impl From<MethodChoice> for Method {
    fn from(choice: MethodChoice) -> Self {
        match choice {
            MethodChoice::ClosedForm => Self::ClosedForm,
            MethodChoice::Enumeration => Self::Enumeration,
        }
    }
}

/// An axis that is left out has the size 1.
fn parse_sizes(text: &str) -> Result<[u64; 3]> {
    let given: Result<Vec<u64>, _> = text.split(',').map(|size| size.trim().parse()).collect();
    match given.as_deref() {
        Ok(&[x]) => Ok([x, 1, 1]),
        Ok(&[x, y]) => Ok([x, y, 1]),
        Ok(&[x, y, z]) => Ok([x, y, z]),
        _ => bail!("write one to three whole numbers, such as 32,8"),
    }
}

fn parse_assignment(text: &str) -> Result<Assignment> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE, such as n=1000")?;
    Ok(Assignment { name: name.trim().into(), value: value.into() })
}

fn parse_seconds(text: &str) -> Result<Duration> {
    match text.parse() {
        Ok(seconds) if (1e-3..=1e6).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => bail!("write a number from 0.001 to 1000000"),
    }
}
