//! `--run`: runs the host program on the stand-in runtime, and counts the launches that it recorded.

use super::compile::{Compiler, is_cuda};
use super::report::{Report, Status, explain};
use super::{Analysis, Freq, chosen, cudasap, graph, listing};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::kernel::{Kernel, Kind};
use cere_freq::{Error, Flow, Launch, Shape};
use cere_pipeline::{files, log, shell, table};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::{Command, ExitCode};

const LOG: &str = ".cere/logs/freq-run.log";
/// A host loop that waits for a kernel's result would never end.
const MAX_LAUNCHES: usize = 1_000_000;
/// A kernel that has run out of time this often is not tried again.
const MAX_OVERRUNS: u32 = 3;

/// A line that the stand-in runtime wrote.
#[derive(Deserialize)]
struct Record {
    /// The line of the kernel in the table that it was given.
    kernel: usize,
    grid: [u64; 3],
    block: [u64; 3],
    /// The bytes of each.
    arguments: Vec<Vec<u8>>,
}

#[derive(Serialize)]
struct Run {
    kernels_ran: bool,
    /// `None` if a signal ended the program.
    exit_code: Option<i32>,
    kernels: Vec<Report>,
}

/// Only those that branches depend on, so that launches that count alike are equal. All that matters of a pointer is
/// whether it is null.
fn arguments(kernel: &Kernel, needed: &BTreeSet<usize>, record: &Record) -> Vec<Option<u64>> {
    let bits = kernel.parameters.iter().enumerate().map(|(index, parameter)| {
        let bytes = record.arguments.get(parameter.argument)?.get(parameter.offset as usize..)?;
        let bits = bytes.iter().take(8).rfold(0, |bits, &byte| bits << 8 | u64::from(byte)) & parameter.held.mask();
        needed.contains(&index).then_some(if parameter.kind == Kind::Pointer { bits.min(1) } else { bits })
    });
    bits.collect()
}

pub fn run(freq: &Freq, compiler: &Compiler, analysis: Analysis, json: bool) -> Result<ExitCode> {
    let units = freq.files.iter().filter(|file| is_cuda(file)).count();
    ensure!(units > 0, "--run builds a program from source: name its .cu files");
    ensure!(units == 1 || freq.emit_llvm.is_none(), "--emit-llvm writes the IR of one .cu file, and there are {units}");
    let (mut kernels, mut table) = (Vec::new(), String::new());
    for (unit, file) in freq.files.iter().enumerate().filter(|(_, file)| is_cuda(file)) {
        let (own, ir) = compiler.kernels(file)?;
        freq.emit_llvm.iter().try_for_each(|path| files::write_text(path, &ir))?;
        for kernel in own {
            let sizes: String = kernel.argument_sizes.iter().map(|size| format!(" {size}")).collect();
            table += &format!("{unit} {} {}{sizes}\n", kernel.symbol, kernel.argument_sizes.len());
            kernels.push(kernel);
        }
    }
    let wanted = chosen(kernels.iter(), freq.kernel.as_deref(), &freq.files[0])?;
    let (program, table_file, records) =
        (compiler.host_program(&freq.files)?, compiler.path("table"), compiler.path("launches"));
    files::write_text(&table_file, &table)?;
    files::write_text(&records, "")?;

    log::warn(
        "Freq",
        "the kernels do not run: a stand-in takes the GPU's place, so what the program computes from their \
         results is wrong, and so is any launch that depends on those",
    );
    let mut command = Command::new(program);
    command.args(&freq.host_arguments).env("CERE_KERNEL_TABLE", table_file).env("CERE_LAUNCHES", &records);
    let status = shell::logged(command.env("CERE_MAX_LAUNCHES", MAX_LAUNCHES.to_string()), LOG.as_ref())?;
    let records = files::read_text(&records)?;
    let ending = || format!("the program ended with {status}. {}", shell::tail(Path::new(LOG)));
    ensure!(!records.is_empty(), "no kernel was launched, and {}", ending());

    let (order, reports) = count_all(&kernels, &wanted, &records, analysis)?;
    ensure!(!reports.is_empty(), "the program launched other kernels, but not that one, and {}", ending());
    cudasap::write(order.iter().map(|&(kernel, report)| (&kernels[kernel], &reports[report])))?;
    freq.dot.iter().try_for_each(|path| files::write_text(path, &graph::dot(&reports)))?;
    let run = Run { kernels_ran: false, exit_code: status.code(), kernels: reports };
    let in_full = freq.kernel.is_some() || analysis.is_symbolic;
    table::print_result(
        json,
        &run,
        |run| if in_full { listing::listings(&run.kernels) } else { summary(&run.kernels) },
    )?;

    // A program that checks its results is bound to fail, so that is no failure of ours. One that was cut short is.
    ensure!(status.code().is_some(), "later launches may be missing: {}", ending());
    if !status.success() {
        log::warn("Freq", format_args!("later launches may be missing: {}", ending()));
    }
    let refused = run.kernels.iter().find(|report| report.status == Status::Refused);
    match refused.and_then(|report| Some((&report.name, report.reason.as_ref()?))) {
        Some((name, reason)) => anyhow::bail!("cannot count a launch of {name}: {reason}"),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// For each launch its kernel and its report, and a report for each launch that differs.
#[expect(clippy::type_complexity)]
fn count_all(
    kernels: &[Kernel],
    wanted: &[&Kernel],
    records: &str,
    analysis: Analysis,
) -> Result<(Vec<(usize, usize)>, Vec<Report>)> {
    let needed: Vec<_> =
        kernels.iter().map(|kernel| Flow::of(kernel).map(|flow| flow.parameters()).unwrap_or_default()).collect();
    let (mut order, mut reports, mut known, mut overruns) =
        (Vec::new(), Vec::new(), HashMap::new(), vec![0; kernels.len()]);
    for line in records.lines() {
        let record: Record = serde_json::from_str(line).context("the record of a launch is damaged")?;
        let (index, kernel) = (record.kernel, kernels.get(record.kernel).context("the record of a launch is damaged")?);
        if !wanted.iter().any(|&one| std::ptr::eq(one, kernel)) {
            continue;
        }
        let arguments = arguments(kernel, &needed[index], &record);
        let at = *known.entry((index, record.grid, record.block, arguments.clone())).or_insert_with(|| {
            let counted = match Shape::new(record.grid, record.block) {
                Err(reason) => Err(format!("no GPU can make this launch: {reason}")),
                Ok(_) if overruns[index] >= MAX_OVERRUNS => Err("counting took too long for earlier launches".into()),
                Ok(shape) => Report::of(kernel, &Launch { shape, arguments }, analysis).map_err(|error| {
                    overruns[index] += u32::from(matches!(error, Error::TooLong(_)));
                    explain(kernel, &error)
                }),
            };
            reports.push(
                counted.unwrap_or_else(|reason| Report::refused(kernel, record.grid, record.block, Some(reason))),
            );
            reports.len() - 1
        });
        *reports[at].launches.get_or_insert(0) += 1;
        order.push((index, at));
    }
    Ok((order, reports))
}

fn summary(reports: &[Report]) -> String {
    let rows = reports.iter().map(|report| {
        let [flops, loaded, stored] = [report.flops, report.bytes_loaded, report.bytes_stored].map(listing::count);
        let (launches, status) = (report.launches.unwrap_or_default().to_string(), listing::status(report).into());
        let [grid, block] = [report.grid, report.block].map(listing::sizes);
        [report.name.clone(), launches, grid, block, listing::arguments(report), flops, loaded, stored, status]
    });
    let table = table::render(
        ["Kernel", ">Launches", "Grid", "Block", "Arguments", ">Flops", ">Loaded", ">Stored", "Status"],
        rows,
    );
    let remarks = reports
        .iter()
        .flat_map(|report| report.reason.iter().chain(&report.notes).map(|text| format!("\n{}: {text}", report.name)));
    let remarks = String::from_iter(remarks.collect::<BTreeSet<_>>());
    format!("{table}\n\nFigures are for one launch; --kernel NAME lists its lines. The kernels did not run.{remarks}")
}
