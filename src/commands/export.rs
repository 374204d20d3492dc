//! `export`.

use crate::arguments::Limit;
use anyhow::{Result, ensure};
use cere_console::{log, table};
use cere_dumps_format::Invocation;
use cere_dumps_format::slice::CODELET_NAME;
use cere_pipeline::project::Project;
use cere_pipeline::steps::codelet;
use cere_pipeline::steps::export::variables::Held;
use cere_pipeline::steps::export::{self, Exported};
use cere_pipeline::system::files;
use cere_pipeline::{Application, Options};
use cere_tune::compile::Compiler;
use cere_tune::subject::Subject;
use clap::Args;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const LOG_NAME: &str = "Export";

#[derive(Args)]
pub struct Export {
    #[arg(long, required_unless_present_any = ["codelet", "slices"])]
    region: Option<String>,
    /// Export slices of the run in place of a region. They stand for the whole application
    #[arg(long, conflicts_with_all = ["region", "ir", "invocation"])]
    slices: bool,
    /// Where to write it
    #[arg(short, long, value_name = "FILE", required_unless_present = "ir")]
    output: Option<PathBuf>,
    /// Write the region's IR instead: to this file, to that of -o, or to standard output
    #[arg(long, value_name = "FILE")]
    ir: Option<Option<PathBuf>>,
    /// Take the IR from an exported codelet
    #[arg(long, value_name = "FILE", requires = "ir", conflicts_with = "region")]
    codelet: Option<PathBuf>,
    /// Export this invocation alone, as after `capture --stop-early` [default: the representatives]
    #[arg(long, value_name = "N", conflicts_with = "ir")]
    invocation: Option<Invocation>,
    #[command(flatten)]
    limit: Limit,
}

pub fn export(arguments: &Export, options: Options, json: bool) -> Result<ExitCode> {
    // The weights of slices come from a replay here, which must be comparable to the profile.
    let options = Options { any_processor: !arguments.slices, ..arguments.limit.added_to(options) };
    let region = arguments.region.as_deref().unwrap_or_default();
    let output = arguments.output.as_deref();
    let Some(ir_output) = &arguments.ir else {
        let output = output.expect("clap asks for -o unless --ir is given");
        if arguments.slices {
            return export_slices(output, options, json);
        }
        return export_codelet(region, arguments.invocation, output, options, json);
    };

    ensure!(ir_output.is_none() || output.is_none(), "--ir writes the IR alone: name one file");
    let output = ir_output.as_deref().or(output);
    if let Some(codelet) = &arguments.codelet {
        let is_codelet = |output: &Path| output.canonicalize().ok() == codelet.canonicalize().ok();
        ensure!(!output.is_some_and(is_codelet), "that would overwrite the codelet");
        export_ir(&Subject::open_exported(codelet)?, output, None, json)?;
    } else {
        let (context, mut application, region, _) =
            cere_pipeline::open_traced(Project::open_configured()?, options, region)?;
        let codelet = codelet::codelet_with_ir(&context, &mut application, region)?;
        export_ir(&Subject::open_exported(&codelet.path)?, output, Some(&application), json)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn export_codelet(
    region: &str,
    only: Option<Invocation>,
    output: &Path,
    options: Options,
    json: bool,
) -> Result<ExitCode> {
    // This is checked before the work too, so that a mistyped name costs no build.
    export::check_is_replaceable(output)?;
    let (context, mut application) = cere_pipeline::open_configured(options)?;
    let region = context.find_region(region)?;
    let held = match export::export(&context, &mut application, region, only, output)? {
        Exported::Written(held) => held,
        Exported::NotVerified(report) => return Ok(super::replay::exit_code(&context, region, &report)),
    };
    announce(context.name(region), &context.label(region), output, &held, json)
}

fn export_slices(output: &Path, options: Options, json: bool) -> Result<ExitCode> {
    export::check_is_replaceable(output)?;
    let (context, mut application) = cere_pipeline::open_configured(options)?;
    let held = export::export_slices(&context, &mut application, output)?;
    announce(CODELET_NAME, "the slices", output, &held, json)
}

/// Says what has been written, and what the user passes on with it.
fn announce(name: &str, label: &str, output: &Path, held: &Held, json: bool) -> Result<ExitCode> {
    let glibc = export::needed_glibc()?;
    let bytes = output.metadata()?.len();
    let file = output.to_string_lossy();
    log::info(
        LOG_NAME,
        format_args!(
            "Wrote {label} to {file} ({bytes} bytes). It needs glibc {glibc} or later. It holds pages of the program's \
             memory, with any input or key that is on them, and all that the region reads or writes. Of the environment, it holds {}",
            held.describe()
        ),
    );
    let result = json!({ "region": name, "file": file, "bytes": bytes, "glibc": glibc });
    table::print_only_as_json(json, &result)?;
    Ok(ExitCode::SUCCESS)
}

fn export_ir(subject: &Subject, output: Option<&Path>, application: Option<&Application>, json: bool) -> Result<()> {
    let region = &subject.region;
    let text = String::from_utf8(Compiler::find()?.as_text(&subject.sources[0])?)?;
    let Some(output) = output else {
        return table::print_result(json, &json!({ "region": region, "ir": text }), |_| text.trim_end().into());
    };
    export::check_is_regular(output)?;
    if let Some(application) = application {
        export::check_not_owned(application, output)?;
    }
    let file = output.to_string_lossy();
    let is_edited = std::fs::read(output).is_ok_and(|there| there != text.as_bytes());
    ensure!(!is_edited, "{file} exists and holds something else: remove it, or name another file");
    files::write_text(output, &text)?;
    log::info(LOG_NAME, format_args!("Wrote the IR of {region} to {file}"));
    table::print_only_as_json(json, &json!({ "region": region, "file": file, "bytes": text.len() }))
}
