//! `bf-inst`: adds counters to LLVM IR as it stands, by running LLVM's `opt` with our plugin.

use crate::byfl_options::{self, UsageError};
use crate::{embedded, printing};
use anyhow::{Context, Result, ensure};
use cere_count::PLUGIN_OPTIONS;
use cere_count::options::{Disabled, Options};
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::system::overwrite;
use cere_pipeline::toolchain::{Driver, LLVM_MAJOR};
use clap::Parser;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const BITCODE_MAGIC: &[u8] = b"BC\xc0\xde";

/// Adds Byfl's counters to LLVM IR, as bitcode or text. It takes the -bf- options of bf-clang, which links the result
#[derive(Parser)]
#[command(name = "bf-inst", version)]
struct Arguments {
    #[arg(required_unless_present = "print_libdir", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write [default: over the input]
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Optimise after adding the counters, which does not change the counts
    #[arg(short = 'O', value_name = "LEVEL", default_value = "0", value_parser = ["0", "1", "2", "3", "s", "z"])]
    level: String,
    /// Print the folder for `clang -L FOLDER -lbyfl`, which links the result without bf-clang
    #[arg(long, exclusive = true)]
    print_libdir: bool,
}

pub fn instrument(words: Vec<OsString>) -> Result<()> {
    let (options, others) = byfl_options::take(words)?;
    let Arguments { files, output, level, print_libdir } =
        Arguments::parse_from(std::iter::once("bf-inst".into()).chain(others));
    if print_libdir {
        return cere_console::table::print(embedded::RUNTIME_AS_ARCHIVE.unpack()?.with_file_name("").display());
    }
    ensure!(output.is_none() || files.len() == 1, UsageError("-o takes one input file".into()));
    for file in &files {
        let bytes = add_counters(file, &level, &options)?;
        // Under `-bf-static` the result is a table of counts, which must not replace the IR.
        if options.only_static || output.as_deref() == Some(Path::new("-")) {
            std::io::stdout().write_all(&bytes)?;
        } else if let Some(output) = &output {
            write_output(output, file, &bytes)?;
        } else {
            write_atomically(&file.canonicalize()?, 0o666, |out| out.write_all(&bytes))?;
        }
    }
    Ok(())
}

/// Returns the new contents of `file`, which are bitcode or text as the old ones are.
fn add_counters(file: &Path, level: &str, options: &Options) -> Result<Vec<u8>> {
    let input = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(
        !input.starts_with(b"\x7fELF") && !input.starts_with(b"!<arch>"),
        "{} is an object or an archive, and not LLVM IR: compile with `-c -emit-llvm`, or with bf-clang",
        file.display()
    );
    if options.disabled != Disabled::Nothing {
        return Ok(input);
    }

    let opt = Driver::C.path()?.canonicalize()?.with_file_name("opt");
    let mut command = Command::new(&opt);
    command.env(PLUGIN_OPTIONS, options.words.join("\n"));
    command.arg("-load-pass-plugin").arg(embedded::PLUGIN.unpack()?);
    if level == "0" || options.only_static {
        command.arg("-passes=cere-count");
    } else {
        command.arg(format!("-passes=cere-count,default<O{level}>"));
    }
    if options.only_static {
        command.arg("-disable-output");
    }
    if !input.starts_with(BITCODE_MAGIC) {
        command.arg("-S");
    }
    command.arg("--").arg(file);
    if options.verbose {
        printing::show_command(&command);
    }

    let finished = command.stderr(Stdio::inherit()).output();
    let finished = finished.with_context(|| format!("cannot run {}: install llvm-{LLVM_MAJOR}", opt.display()))?;
    ensure!(finished.status.success(), "cannot add counters to {}, which is unchanged", file.display());
    Ok(finished.stdout)
}

/// Refuses to replace a file that is neither the input nor other IR.
fn write_output(output: &Path, input: &Path, bytes: &[u8]) -> Result<()> {
    if output.is_file() && !output.starts_with("/dev") {
        let is_ir =
            |start: &[u8]| output == input || start.starts_with(BITCODE_MAGIC) || start.starts_with(b"; ModuleID");
        overwrite::check(output, "give -o another name", is_ir)?;
    }
    std::fs::write(output, bytes).with_context(|| format!("cannot write {}", output.display()))
}
