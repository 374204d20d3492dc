//! The mode `--run`, which takes the launches from the host program.
//!
//! The program is linked with `cuda/stand_in.cpp` in place of CUDA's runtime. We give the stand-in a table of the
//! kernels, and it writes a line of JSON for each launch, and runs none. Afterwards we count each distinct launch once.

use crate::analyse::{Settings, analyse};
use crate::arguments::Arguments;
use crate::compile::{Compiler, is_cuda};
use crate::report::{Report, Status};
use crate::{cudasap, explain, graph, kernels, listing};
use anyhow::{Context, Result, bail, ensure};
use cere_console::{log, table};
use cere_freq::{Error, Flow, Launch, Shape};
use cere_freq_kernel::{Kernel, Kind, Parameter};
use cere_pipeline::system::{files, shell};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

const LOG_NAME: &str = "Freq";
const LOG: &str = ".cere/logs/freq-run.log";
/// The program is stopped after this many launches, because a loop that waits for a kernel's result would never end.
const MAX_LAUNCHES: usize = 1_000_000;
/// A kernel whose counting has run out of time this often is not tried again.
const MAX_OVERRUNS: u32 = 3;
const DAMAGED: &str = "the record of a launch is damaged. Check that the disk of the temporary folder is not full";

/// A line that the stand-in runtime wrote.
#[derive(Deserialize)]
struct RecordedLaunch {
    /// The kernel's position in the table.
    kernel: usize,
    grid: [u64; 3],
    block: [u64; 3],
    /// The bytes of each declared argument.
    arguments: Vec<Vec<u8>>,
}

#[derive(Serialize)]
struct Output {
    kernels_ran: bool,
    /// This is `None` if a signal ended the program.
    exit_code: Option<i32>,
    kernels: Vec<Report>,
}

/// The kernels of all the program's files.
#[derive(Default)]
struct DeviceSide {
    kernels: Vec<Kernel>,
    /// The stand-in's table, which has a line for each kernel: its file's number, its symbol, and the number and the
    /// sizes of its arguments.
    table: String,
}

/// Builds and runs the program, counts its launches, and prints the reports.
pub fn count(arguments: &Arguments, compiler: &Compiler, settings: Settings, json: bool) -> Result<ExitCode> {
    let device = compile_device_side(arguments, compiler)?;
    let chosen = kernels::choose(&device.kernels, arguments.kernel.as_deref(), &arguments.files[0])?;
    let (status, records) = run_program(arguments, compiler, &device.table)?;
    ensure!(!records.is_empty(), "no kernel was launched, and {}", how_it_ended(status));

    let mut counter = LaunchCounter::new(&device.kernels, settings);
    for line in records.lines() {
        let launch: RecordedLaunch = serde_json::from_str(line).context(DAMAGED)?;
        ensure!(launch.kernel < device.kernels.len(), DAMAGED);
        if chosen.contains(&launch.kernel) {
            counter.add(&launch);
        }
    }
    let LaunchCounter { launches, reports, .. } = counter;
    ensure!(!reports.is_empty(), "the program launched other kernels, but not that one, and {}", how_it_ended(status));

    cudasap::write(launches.iter().map(|launch| (&device.kernels[launch.kernel], &reports[launch.report])))?;
    if let Some(path) = &arguments.dot {
        files::write_text(path, &graph::dot(&reports))?;
    }
    let output = Output { kernels_ran: false, exit_code: status.code(), kernels: reports };
    let as_text = if arguments.kernel.is_some() || settings.is_symbolic { listing::listings } else { listing::summary };
    table::print_result(json, &output, |output| as_text(&output.kernels))?;
    check_complete(status, &output.kernels)?;
    Ok(ExitCode::SUCCESS)
}

fn compile_device_side(arguments: &Arguments, compiler: &Compiler) -> Result<DeviceSide> {
    let units = arguments.files.iter().filter(|file| is_cuda(file)).count();
    ensure!(units > 0, "--run builds a program from source: name its .cu files");
    ensure!(
        units == 1 || arguments.emit_llvm.is_none(),
        "--emit-llvm writes the IR of one .cu file, and there are {units}"
    );
    let mut device = DeviceSide::default();
    for (file_number, file) in arguments.files.iter().enumerate().filter(|(_, file)| is_cuda(file)) {
        let compiled = compiler.device_code(file)?;
        if let Some(path) = &arguments.emit_llvm {
            files::write_text(path, &compiled.ir)?;
        }
        for kernel in compiled.kernels {
            let sizes: String = kernel.argument_sizes.iter().map(|size| format!(" {size}")).collect();
            device.table += &format!("{file_number} {} {}{sizes}\n", kernel.symbol, kernel.argument_sizes.len());
            device.kernels.push(kernel);
        }
    }
    Ok(device)
}

/// Returns how the program ended, and the lines that the stand-in wrote.
fn run_program(arguments: &Arguments, compiler: &Compiler, kernel_table: &str) -> Result<(ExitStatus, String)> {
    let program = compiler.host_program(&arguments.files)?;
    let table_file = compiler.scratch_file("table");
    let records_file = compiler.scratch_file("launches");
    files::write_text(&table_file, kernel_table)?;
    files::write_text(&records_file, "")?;

    log::warn(
        LOG_NAME,
        "the kernels do not run: a stand-in takes the GPU's place, so what the program computes from their \
         results is wrong, and so is any launch that depends on those",
    );
    let mut command = Command::new(program);
    command.args(&arguments.host_arguments);
    command.env("CERE_KERNEL_TABLE", table_file);
    command.env("CERE_LAUNCHES", &records_file);
    command.env("CERE_MAX_LAUNCHES", MAX_LAUNCHES.to_string());
    let status = shell::logged(&mut command, Path::new(LOG))?;
    Ok((status, files::read_text(&records_file)?))
}

fn how_it_ended(status: ExitStatus) -> String {
    format!("the program ended with {status}. {}", shell::tail(Path::new(LOG)))
}

/// Fails if a signal cut the program short, or if a launch could not be counted.
fn check_complete(status: ExitStatus, reports: &[Report]) -> Result<()> {
    if !status.success() {
        let message = format!("later launches may be missing: {}", how_it_ended(status));
        // A program that checks its results is bound to exit with an error, so that is no failure of ours.
        ensure!(status.code().is_some(), message);
        log::warn(LOG_NAME, message);
    }
    if let Some(refused) = reports.iter().find(|report| report.status == Status::Refused)
        && let Some(reason) = &refused.reason
    {
        bail!("cannot count a launch of {}: {reason}", refused.name);
    }
    Ok(())
}

/// All that a launch's counts depend on.
#[derive(PartialEq, Eq, Hash)]
struct DistinctLaunch {
    kernel: usize,
    grid: [u64; 3],
    block: [u64; 3],
    /// The bits of the parameters that branches depend on.
    arguments: Vec<Option<u64>>,
}

/// The positions of a launch's kernel and of its report.
struct CountedLaunch {
    kernel: usize,
    report: usize,
}

struct LaunchCounter<'a> {
    /// Every launch, in the program's order.
    launches: Vec<CountedLaunch>,
    /// One report for each distinct launch.
    reports: Vec<Report>,
    report_positions: HashMap<DistinctLaunch, usize>,
    kernels: &'a [Kernel],
    /// For each kernel, the positions of the parameters that its branches depend on.
    needed_parameters: Vec<BTreeSet<usize>>,
    /// For each kernel, how often counting has run out of time.
    overruns: Vec<u32>,
    settings: Settings,
}

impl<'a> LaunchCounter<'a> {
    fn new(kernels: &'a [Kernel], settings: Settings) -> Self {
        let needed_parameters = |kernel| Flow::of(kernel).map(|flow| flow.parameters()).unwrap_or_default();
        Self {
            launches: Vec::new(),
            reports: Vec::new(),
            report_positions: HashMap::new(),
            kernels,
            needed_parameters: kernels.iter().map(needed_parameters).collect(),
            overruns: vec![0; kernels.len()],
            settings,
        }
    }

    fn add(&mut self, recorded: &RecordedLaunch) {
        let RecordedLaunch { kernel, grid, block, .. } = *recorded;
        let parameters = &self.kernels[kernel].parameters;
        let mut arguments = vec![None; parameters.len()];
        for &index in &self.needed_parameters[kernel] {
            arguments[index] = read_parameter(recorded, &parameters[index]);
        }
        let launch = DistinctLaunch { kernel, grid, block, arguments };
        let position = match self.report_positions.get(&launch) {
            Some(&position) => position,
            None => self.add_report(launch),
        };
        *self.reports[position].launches.get_or_insert(0) += 1;
        self.launches.push(CountedLaunch { kernel, report: position });
    }

    fn add_report(&mut self, launch: DistinctLaunch) -> usize {
        let report = match self.count(&launch) {
            Ok(report) => report,
            Err(reason) => {
                Report::without_counts(&self.kernels[launch.kernel], launch.grid, launch.block, Some(reason))
            }
        };
        let position = self.reports.len();
        self.reports.push(report);
        self.report_positions.insert(launch, position);
        position
    }

    /// The error says why the launch is refused.
    fn count(&mut self, launch: &DistinctLaunch) -> Result<Report, String> {
        let shape =
            Shape::new(launch.grid, launch.block).map_err(|reason| format!("no GPU can make this launch: {reason}"))?;
        if self.overruns[launch.kernel] >= MAX_OVERRUNS {
            return Err("counting took too long for earlier launches".into());
        }
        let kernel = &self.kernels[launch.kernel];
        let outcome = analyse(kernel, &Launch { shape, arguments: launch.arguments.clone() }, self.settings);
        if matches!(outcome, Err(Error::TooLong(_))) {
            self.overruns[launch.kernel] += 1;
        }
        outcome.map_err(|error| explain::error(kernel, &error))
    }
}

/// Reads a parameter's bits from the bytes of its argument. All that matters of a pointer is whether it is null, so
/// any other is read as 1.
fn read_parameter(launch: &RecordedLaunch, parameter: &Parameter) -> Option<u64> {
    let bytes = launch.arguments.get(parameter.argument)?.get(parameter.offset as usize..)?;
    let mut word = [0; 8];
    let length = bytes.len().min(word.len());
    word[..length].copy_from_slice(&bytes[..length]);
    let bits = u64::from_le_bytes(word) & parameter.held.mask();
    Some(if parameter.kind == Kind::Pointer { bits.min(1) } else { bits })
}
