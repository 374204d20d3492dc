//! `bf-inst`: adds counters to LLVM IR as it stands.

use super::compile::show;
use super::{Usage, take_options};
use anyhow::{Context, Result, ensure};
use cere_count::PLUGIN_OPTIONS;
use cere_count::options::{Disabled, Options};
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::payloads;
use cere_pipeline::toolchain::Driver;
use clap::Parser;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Adds Byfl's counters to LLVM IR, as bitcode or text. It takes the -bf- options of bf-clang, which links the result
#[derive(Parser)]
#[command(name = "bf-inst", version)]
struct Arguments {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write [default: over the input]
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Optimise after adding the counters, which does not change the counts
    #[arg(short = 'O', value_name = "LEVEL", default_value = "0", value_parser = ["0", "1", "2", "3", "s", "z"])]
    level: String,
}

const BITCODE: &[u8] = b"BC\xc0\xde";

/// The new contents of `file`.
fn transform(file: &Path, level: &str, options: &Options) -> Result<Vec<u8>> {
    let input = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(
        !input.starts_with(b"\x7fELF") && !input.starts_with(b"!<arch>"),
        "{} is an object or an archive, and not LLVM IR: compile with `-c -emit-llvm`, or with bf-clang",
        file.display()
    );
    if options.disabled != Disabled::Nothing {
        return Ok(input);
    }
    let mut command = Command::new(Driver::C.path()?.canonicalize()?.with_file_name("opt"));
    command.arg("-load-pass-plugin").arg(payloads::PLUGIN.unpack()?).env(PLUGIN_OPTIONS, options.words.join("\n"));
    command.arg(if level == "0" || options.only_static {
        "-passes=cere-count".into()
    } else {
        format!("-passes=cere-count,default<O{level}>")
    });
    command.args(options.only_static.then_some("-disable-output")).args((!input.starts_with(BITCODE)).then_some("-S"));
    show(command.arg("--").arg(file), options);
    let done = command.stderr(Stdio::inherit()).output();
    let done = done.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(done.status.success(), "cannot add counters to {}, which is unchanged", file.display());
    Ok(done.stdout)
}

pub fn instrument(given: Vec<OsString>) -> Result<()> {
    let (options, others) = take_options(given)?;
    let Arguments { files, output, level } = Arguments::parse_from(["bf-inst".into()].into_iter().chain(others));
    ensure!(output.is_none() || files.len() == 1, Usage("-o takes one input file".into()));
    for file in &files {
        let bytes = transform(file, &level, &options)?;
        match &output {
            Some(output) if !options.only_static && output != Path::new("-") => {
                if output.is_file() && !output.starts_with("/dev") {
                    let is_ir =
                        |start: &[u8]| output == file || start.starts_with(BITCODE) || start.starts_with(b"; ModuleID");
                    cere_pipeline::overwrite::check(output, "give -o another name", is_ir)?;
                }
                std::fs::write(output, bytes).with_context(|| format!("cannot write {}", output.display()))?
            }
            None if !options.only_static => {
                write_atomically(&file.canonicalize()?, 0o666, |out| out.write_all(&bytes))?
            }
            _ => std::io::stdout().write_all(&bytes)?,
        }
    }
    Ok(())
}
