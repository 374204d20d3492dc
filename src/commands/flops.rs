//! `cere flops`: what the processor executes, in any program.

use super::report::keep;
use crate::cli::Limit;
use crate::commands::counting::Countable;
use anyhow::{Context, Result, ensure};
use cere_flops::{End, MARKER_SOURCES, Options, Report, Run, Sections, Tally, sde};
use cere_pipeline::{files, log, overwrite, table};
use clap::{ArgGroup, Args};
use serde::Serialize;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const MODULE: &str = "Flops";
const FUNCTIONS_SHOWN: usize = 20;
/// Where Open MPI, PMIx, MPICH and Intel MPI, MVAPICH and Cray's launcher put a process's rank.
const RANK_VARIABLES: [&str; 5] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID"];

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct Flops {
    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, group = "source")]
    command: Vec<OsString>,
    /// Count a region of the configured application, on its codelet
    #[arg(long, group = "source", conflicts_with = "markers")]
    region: Option<String>,
    #[command(flatten)]
    limit: Limit,
    /// Count only between __SSC_MARK(0xFACE) and __SSC_MARK(0xDEAD)
    #[arg(long, conflicts_with_all = ["from_sde", "write_markers"])]
    markers: bool,
    /// The hexadecimal tag that starts a section
    #[arg(long, value_name = "TAG", default_value = "FACE", value_parser = tag, requires = "markers")]
    start_marker: u32,
    /// The hexadecimal tag that ends a section
    #[arg(long, value_name = "TAG", default_value = "DEAD", value_parser = tag, requires = "markers")]
    stop_marker: u32,
    /// Let a marker switch all threads of its process, and not only the one that meets it
    #[arg(long, requires = "markers")]
    all_threads: bool,
    /// Add tables by instruction class and by function. JSON always has them
    #[arg(long, conflicts_with_all = ["from_sde", "write_markers"])]
    breakdown: bool,
    /// Write the counts there, apart from the program's output. Under MPI the rank goes before the extension
    #[arg(short, long, value_name = "FILE", conflicts_with = "write_markers")]
    output: Option<PathBuf>,
    /// Read Intel SDE's files [default: sde-mix-out.txt, and sde-dyn-mask-profile.txt if it exists]
    #[arg(long, value_names = ["MIX", "MASK"], num_args = 0..=2, group = "source")]
    from_sde: Option<Vec<PathBuf>>,
    /// Write the markers for C, C++, Fortran and Python into a folder
    #[arg(long, value_name = "DIR", group = "source")]
    write_markers: Option<PathBuf>,
}

fn tag(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16)
        .map_err(|_| "give up to eight hexadecimal digits")
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    rank: Option<u32>,
    exit_code: Option<i32>,
    signal: Option<i32>,
    #[serde(flatten)]
    codelet: Option<OfCodelet>,
}

#[derive(Serialize)]
struct OfCodelet {
    region: String,
    invocations: u64,
    representatives: usize,
    /// Null where the region's IR is not all of the application's code that it runs.
    ir_flops: Option<u64>,
    seconds: f64,
    gflops: f64,
}

pub fn flops(options: &Flops, json: bool) -> Result<ExitCode> {
    if let Some(folder) = &options.write_markers {
        write_markers(folder, json)?;
    } else if let Some(files) = &options.from_sde {
        let (mix, mask) = match &files[..] {
            [] => (Path::new(sde::MIX_FILE), Some(Path::new(sde::MASK_FILE)).filter(|mask| mask.exists())),
            [mix, mask @ ..] => (mix.as_path(), mask.first().map(PathBuf::as_path)),
        };
        if let Some(output) = options.output.as_ref().and_then(|output| output.canonicalize().ok()) {
            let is_input =
                [mix].into_iter().chain(mask).any(|input| input.canonicalize().is_ok_and(|input| input == output));
            ensure!(!is_input, "--output would overwrite {}, which is an input", output.display());
        }
        let document =
            Document { report: &sde::read(mix, mask)?, rank: None, exit_code: None, signal: None, codelet: None };
        publish(&document, options.output.as_deref(), false, json)?;
    } else if let Some(region) = &options.region {
        count_region(region, options, json)?;
    } else {
        run(options, json)?.imitate();
    }
    Ok(ExitCode::SUCCESS)
}

fn count_region(region: &str, options: &Flops, json: bool) -> Result<()> {
    options.output.as_deref().map(check_writable).transpose()?;
    let (mut steps, id, _) = super::open_traced(region)?;
    let countable = Countable::of(&mut steps, id, options.limit.max_dump_bytes)?;
    let (mut report, seconds) = countable.on_machine()?;
    let ir_flops = match countable.in_ir(&Default::default()) {
        Ok((tally, true)) => Ok(tally.rows.values().map(|row| row.counts.flops).sum()),
        Ok((tally, false)) => Err(Vec::from_iter(tally.warnings).join(" ")),
        Err(error) => Err(format!("{error:#}")),
    };
    let ir_flops = ir_flops.map_err(|why| report.warnings.push(format!("there is no count in the IR. {why}"))).ok();
    let (region, invocations, gflops) =
        (countable.subject.region.clone(), countable.invocations(), report.sum.flops() as f64 / seconds / 1e9);
    report.warnings.extend(countable.caveat());
    let representatives = countable.subject.members.len();
    let codelet = Some(OfCodelet { representatives, region, invocations, ir_flops, seconds, gflops });
    let document = Document { report: &report, rank: None, exit_code: None, signal: None, codelet };
    publish(&document, options.output.as_deref(), options.breakdown, json)?;
    keep::region_flops(&steps, id, &document)
}

fn run(options: &Flops, json: bool) -> Result<End> {
    let &Flops { start_marker: start, stop_marker: stop, all_threads, breakdown, .. } = options;
    if start == stop {
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, "--start-marker and --stop-marker must differ\n")
            .exit();
    }
    let rank = rank();
    let output = match (rank, &options.output) {
        (Some(rank), Some(path)) => Some(of_rank(path, rank)),
        (Some(rank), None) => Some(of_rank(if json { "cere-flops.json" } else { "cere-flops.txt" }.as_ref(), rank)),
        (None, path) => path.clone(),
    };
    // A long run must not end in a file that cannot be written.
    output.as_deref().map(check_writable).transpose()?;

    let on_waiting = |left| {
        log::info(
            MODULE,
            format_args!("The command has ended. Waiting for its {left} other processes; an interrupt kills them"),
        )
    };
    let sections = options.markers.then_some(Sections { start, stop, all_threads });
    let Run { report, end } = cere_flops::count(
        &options.command,
        Options { sections, functions: json || breakdown, on_waiting: Some(on_waiting) },
    )?;
    let (exit_code, signal) = match end {
        End::Exited(code) => (Some(code), None),
        End::Killed(signal) => {
            let name = nix::sys::signal::Signal::try_from(signal)
                .map_or(format!("signal {signal}"), |known| known.to_string());
            log::warn(MODULE, format_args!("{name} ended the command. The counts are those up to then"));
            (None, Some(signal))
        }
    };
    publish(&Document { report: &report, rank, exit_code, signal, codelet: None }, output.as_deref(), breakdown, json)?;
    if let Some((rank, path)) = rank.zip(output) {
        log::info(MODULE, format_args!("The counts of rank {rank} are in {}", path.display()));
    }
    Ok(end)
}

fn rank() -> Option<u32> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    // Slurm numbers a batch script and an interactive shell too.
    let slurm = || number("SLURM_PROCID").filter(|_| number("SLURM_STEP_NUM_TASKS") > Some(1));
    RANK_VARIABLES.into_iter().find_map(number).or_else(slurm)
}

fn of_rank(path: &Path, rank: u32) -> PathBuf {
    let mut extension = OsString::from(rank.to_string());
    extension.extend(path.extension().into_iter().flat_map(|own| [".".as_ref(), own]));
    path.with_extension(extension)
}

/// A device or a pipe, such as `/dev/stderr`, which must be written to and not replaced.
fn is_stream(path: &Path) -> bool {
    path.is_symlink() || path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "--output names the folder {}: name a file", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc") {
        overwrite::check_opening(path, "give --output another name", &["Version: 1.1\n", "{\"threads\":["])?;
    }
    if !is_stream(path) {
        let probe = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        probe.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn publish(document: &Document, output: Option<&Path>, breakdown: bool, json: bool) -> Result<()> {
    let report = document.report;
    report.warnings.iter().for_each(|warning| log::warn(MODULE, warning));
    let mut text = report.to_string();
    if let Some(OfCodelet { region, invocations, representatives, ir_flops, seconds, gflops }) = &document.codelet {
        let (flops, in_ir) = (report.sum.flops(), ir_flops.map_or("not counted".into(), |flops| flops.to_string()));
        text += &format!(
            "\n{region}, {invocations} invocations, from {representatives} of them:\n\tFLOPs on the machine: {flops}\n\tFLOPs in the IR: {in_ir}\n\t\
             GFLOP/s: {gflops:.3}, over {seconds:.6} s"
        );
    }
    text.extend(breakdown.then(|| format!("\n\n{}", tables(report))));
    let text = if json { serde_json::to_string(document)? } else { text };
    match output {
        // The command's last line may be unfinished.
        None if json && document.exit_code.or(document.signal).is_some() => table::print(format_args!("\n{text}")),
        None => table::print(text),
        Some(path) if is_stream(path) => {
            std::fs::write(path, text + "\n").with_context(|| format!("cannot write {}", path.display()))
        }
        Some(path) => files::write_text(path, &(text + "\n")),
    }
}

fn tables(report: &Report) -> String {
    let row = |tally: &Tally, label: String| {
        let [flops, instructions, read, written] =
            [tally.flops(), tally.instructions, tally.bytes_read, tally.bytes_written].map(|count| count.to_string());
        [flops, instructions, read, written, label]
    };
    let headings = |last| [">FLOPs", ">Instructions", ">Bytes read", ">Bytes written", last];
    let classes = report.classes.iter().map(|one| row(&one.tally, one.class.name().into()));

    let (shown, others) = report.functions.split_at(FUNCTIONS_SHOWN.min(report.functions.len()));
    let functions = shown.iter().map(|one| {
        let name = one.name.clone().or(one.address.map(|address| format!("{address:#x}")));
        row(
            &one.tally,
            format!("{} in {}", name.as_deref().unwrap_or("?"), one.object.rsplit('/').next().unwrap_or_default()),
        )
    });
    let mut rest = Tally::default();
    others.iter().for_each(|one| rest += one.tally);
    let rest = (!others.is_empty()).then(|| row(&rest, log::count(others.len(), "other")));
    let by_function = (!shown.is_empty()).then(|| table::render(headings("Function"), functions.chain(rest)));
    [table::render(headings("Class"), classes)].into_iter().chain(by_function).collect::<Vec<_>>().join("\n\n")
}

fn write_markers(folder: &Path, json: bool) -> Result<()> {
    let paths = MARKER_SOURCES.map(|(name, _)| folder.join(name));
    for (path, (_, text)) in paths.iter().zip(MARKER_SOURCES) {
        let is_other = std::fs::read(path).is_ok_and(|there| there != text.as_bytes());
        ensure!(!is_other, "{} exists and differs: move it, or name another folder", path.display());
    }
    paths.iter().zip(MARKER_SOURCES).try_for_each(|(path, (_, text))| files::write_text(path, text))?;
    log::info(MODULE, format_args!("The markers are in {}", folder.display()));
    super::print_only_as_json(
        json,
        &serde_json::json!({ "files": paths.map(|path| path.to_string_lossy().into_owned()) }),
    )
}
