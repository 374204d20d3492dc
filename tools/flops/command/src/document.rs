//! The result of `cere flops`, as JSON and as text.

use cere_console::{log, table};
use cere_flops::{Function, Report, Tally};
use serde::Serialize;

/// The text has a row for this many functions, and one for all others together.
const FUNCTIONS_SHOWN: usize = 20;

/// The command's JSON.
#[derive(Serialize)]
pub struct Document {
    #[serde(flatten)]
    pub report: Report,
    pub rank: Option<u32>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(flatten)]
    pub region: Option<RegionFigures>,
}

/// What `--region` adds.
#[derive(Serialize)]
pub struct RegionFigures {
    pub region: String,
    pub invocations: u64,
    pub representatives: usize,
    /// This is `None` if the region runs code of the application that its IR does not hold.
    pub ir_flops: Option<u64>,
    pub seconds: f64,
    pub gflops: f64,
}

impl Document {
    pub fn of(report: Report) -> Self {
        Self { report, rank: None, exit_code: None, signal: None, region: None }
    }

    /// Says whether a program of the user's has run, and may have printed before us.
    pub fn is_of_program(&self) -> bool {
        self.exit_code.is_some() || self.signal.is_some()
    }

    pub fn text(&self, with_breakdown: bool) -> String {
        let report = &self.report;
        let mut text = report.to_string();
        if let Some(figures) = &self.region {
            text += "\n";
            text += &region_text(figures, report.sum.flops());
        }
        if with_breakdown {
            text += "\n\n";
            text += &class_table(report);
            if !report.functions.is_empty() {
                text += "\n\n";
                text += &function_table(&report.functions);
            }
        }
        text
    }
}

fn region_text(figures: &RegionFigures, machine_flops: u64) -> String {
    let RegionFigures { region, invocations, representatives, ir_flops, seconds, gflops } = figures;
    let ir_flops = ir_flops.map_or("not counted".into(), |flops| flops.to_string());
    format!(
        "{region}, {invocations} invocations, from {representatives} of them:\n\
         \tFLOPs on the machine: {machine_flops}\n\
         \tFLOPs in the IR: {ir_flops}\n\
         \tGFLOP/s: {gflops:.3}, over {seconds:.6} s"
    )
}

fn headings(label: &str) -> [&str; 5] {
    [">FLOPs", ">Instructions", ">Bytes read", ">Bytes written", label]
}

fn row(tally: &Tally, label: String) -> [String; 5] {
    [
        tally.flops().to_string(),
        tally.instructions.to_string(),
        tally.bytes_read.to_string(),
        tally.bytes_written.to_string(),
        label,
    ]
}

fn class_table(report: &Report) -> String {
    let rows = report.classes.iter().map(|count| row(&count.tally, count.class.name().into()));
    table::render(headings("Class"), rows)
}

fn function_table(functions: &[Function]) -> String {
    let (shown, others) = functions.split_at(FUNCTIONS_SHOWN.min(functions.len()));
    let mut rows: Vec<_> = shown.iter().map(|function| row(&function.tally, function_label(function))).collect();
    if !others.is_empty() {
        let mut sum = Tally::default();
        for function in others {
            sum += function.tally;
        }
        rows.push(row(&sum, log::count(others.len(), "other")));
    }
    table::render(headings("Function"), rows)
}

/// The JSON keeps a function's symbol, and the text has the name that the programmer wrote.
fn function_label(function: &Function) -> String {
    let name = match (&function.name, function.address) {
        (Some(symbol), _) => cere_symbols::short_name(symbol),
        (None, Some(address)) => format!("{address:#x}"),
        (None, None) => "?".into(),
    };
    let file = function.object.rsplit('/').next().unwrap_or_default();
    format!("{name} in {file}")
}
