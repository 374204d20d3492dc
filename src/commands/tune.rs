//! `flag` and `tune`: their arguments, and the table of what they found.

use super::stages;
use crate::arguments::Limit;
use anyhow::{Context, Result, ensure};
use cere_console::{log, table};
use cere_dumps_format::replay::{ThreadCounts, fraction};
use cere_pipeline::steps::findings::with_fields;
use cere_pipeline::{Options, Reuse};
use cere_tune::compile::Compiler;
use cere_tune::findings::{Findings, RegionFindings, Variant};
use cere_tune::rows::{self, Row};
use cere_tune::session::{Goal, Scope, Session, Settings, Strategy, names_a_library};
use cere_tune::slurm::{self, Submission};
use cere_tune::stages::Wishes;
use cere_tune::winners;
use clap::{Args, ValueEnum};
use std::path::{Path, PathBuf};

const DEFAULT_MAX_SLOWDOWN: f64 = 5.0;
/// A search tries hundreds of rows, so its table shows only this many for each region.
const ROWS_OF_A_SEARCH: usize = 5;

#[derive(Args)]
pub struct Flag {
    /// A table with the header id,mid_end,back_end. A row has flags, or the path of a library to use in the place of another
    #[arg(value_name = "FLAGSFILE", required_unless_present = "ir")]
    file: Option<PathBuf>,
    /// The least pairs of timed calls for each row; a short region gets more
    #[arg(long, visible_alias = "repetitions", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    invitro_callcount: u64,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Tune {
    /// The time for the search on codelets and slices. Run again with more, and the search goes on
    #[arg(long, value_name = "SECONDS", default_value_t = 60.0, value_parser = positive)]
    budget: f64,
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How to choose what to try
    #[arg(long, value_enum, default_value = "guided")]
    search: Method,
    /// Look for the fastest variant, or for the smallest within --max-slowdown
    #[arg(long, value_enum, default_value = "speed")]
    objective: Objective,
    /// With --objective size: how much longer a region may take [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = slowdown)]
    max_slowdown: Option<f64>,
    /// Search only on the regions' codelets, and build no recipe for the whole program
    #[arg(long)]
    regions_only: bool,
    /// Tune for this processor, as -march names it, in place of this machine's
    #[arg(long, value_name = "CPU", value_parser = processor)]
    target: Option<String>,
    /// A second command that runs the application. The result must be right and no slower with it
    #[arg(long, value_name = "COMMAND")]
    check_cmd: Option<String>,
    /// Time the files' flags by whole builds and runs, in place of slices
    #[arg(long)]
    whole_builds: bool,
    /// Keep the build's own compiler. Otherwise gcc is tried against clang, where both are installed
    #[arg(long)]
    same_compiler: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Objective {
    Speed,
    Size,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Method {
    Guided,
    Random,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Place {
    Local,
    Slurm,
}

#[derive(Args)]
struct Common {
    /// One region, or several separated by `;` [default: the matching regions that own 1% of the run]
    #[arg(long)]
    region: Option<String>,
    /// An exported codelet, in place of a project
    #[arg(long, value_name = "FILE", conflicts_with = "region")]
    codelet: Option<PathBuf>,
    /// Accept floating-point results within this relative error [default: exact]
    #[arg(long, value_name = "REL", value_parser = fraction)]
    tolerance: Option<f64>,
    /// Time a parallel region with the fastest of these numbers of threads, such as 1,2,4 [default: the application's]
    #[arg(long, value_name = "LIST")]
    threads: Option<ThreadCounts>,
    /// Compile the variants from this edit of what `cere export --ir` wrote
    #[arg(long, value_name = "FILE")]
    ir: Option<PathBuf>,
    /// Where variants are compiled and timed
    #[arg(long, value_enum, default_value = "local")]
    executor: Place,
    /// Options for sbatch, such as "--partition=short --exclusive"
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// The tasks of a job array
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=1000))]
    tasks: u32,
    /// Reuse no earlier measurement of a variant
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    limit: Limit,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0).ok_or("give a number of seconds above 0")
}

fn processor(text: &str) -> Result<String, &'static str> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let is_name = !text.is_empty() && text.chars().all(is_allowed);
    is_name.then(|| text.to_ascii_lowercase()).ok_or("give a name that -march takes, such as haswell or x86-64-v3")
}

pub fn slowdown(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent.filter(|value: &f64| value.is_finite() && *value >= 0.0).ok_or("give a percentage, such as 5")
}

/// Finds the compiler for variants, and gives it the pass that a side tool brings.
pub fn variant_compiler() -> Result<Compiler> {
    let compiler = Compiler::find()?;
    #[cfg(feature = "side-tools")]
    let compiler = compiler.with_fusion(&cere_fuse_command::PLUGIN)?;
    Ok(compiler)
}

pub fn flag(arguments: &Flag, options: Options, json: bool) -> Result<()> {
    let rows = match &arguments.file {
        Some(path) => rows::read(path)?,
        None => rows::for_edited_ir(),
    };
    let has_flags = !rows.iter().all(names_a_library);
    let findings =
        arguments.common.start_session(options, false, has_flags)?.try_rows(&rows, arguments.invitro_callcount)?;
    table::print_result(json, &findings, |findings| render(findings, &arguments.common, &rows, usize::MAX))
}

pub fn tune(arguments: &Tune, options: Options, json: bool) -> Result<()> {
    let goal = arguments.goal()?;
    let wishes = Wishes {
        target: arguments.target.clone(),
        check_command: arguments.check_cmd.clone(),
        uses_whole_builds: arguments.whole_builds,
        keeps_compiler: arguments.same_compiler,
    };
    let has_stages = arguments.has_stages();
    ensure!(
        has_stages || wishes == Wishes::default(),
        "--target, --check-cmd, --whole-builds and --same-compiler are for the whole program. Leave out --regions-only, --region, --codelet, --threads, --ir and --objective"
    );
    let mut session = arguments.common.start_session(options, has_stages, true)?;
    let has_regions = session.has_ir();
    let of_regions = |findings: &Findings| render(findings, &arguments.common, &[], ROWS_OF_A_SEARCH);
    if !has_stages {
        return table::print_result(json, &session.search(goal, arguments.budget)?, of_regions);
    }
    let (findings, outcome) = session.search_in_stages(goal, arguments.budget, &wishes)?;
    let result = with_fields(&findings, serde_json::json!({ "stages": outcome }))?;
    // The regions' winners are for this machine, and may not run on another target.
    let regions =
        if has_regions && wishes.target.is_none() { summarise_regions(&findings) + "\n\n" } else { String::new() };
    table::print_result(json, &result, |_| regions + &stages::render(&outcome))
}

/// The regions' winners need `cere` in the build, so beside the stages they get only a few lines.
fn summarise_regions(findings: &Findings) -> String {
    let winners = findings.regions.iter().filter(|region| region.selected).count();
    let mut text =
        format!("On their codelets, {winners} of {} have a winner.", log::count(findings.regions.len(), "region"));
    if winners > 0 {
        text += &format!(" `cere hybrid --regions-file .cere/flags/{}` builds those.", winners::FILE_NAME);
    }
    text
}

/// Each task of a job array runs this hidden command.
pub fn slurm_task(folder: &Path, task: usize) -> Result<()> {
    slurm::run_task(folder, task, &variant_compiler()?)
}

impl Tune {
    /// The other options ask about regions, or about code that no build of the application has.
    fn has_stages(&self) -> bool {
        let Common { region, codelet, threads, ir, .. } = &self.common;
        let is_about_regions = region.is_some() || codelet.is_some() || threads.is_some() || ir.is_some();
        !self.regions_only && !is_about_regions && self.objective == Objective::Speed
    }

    fn goal(&self) -> Result<Goal> {
        if self.objective == Objective::Size {
            return Ok(Goal::Smallest { max_slowdown: self.max_slowdown.unwrap_or(DEFAULT_MAX_SLOWDOWN) });
        }
        ensure!(self.max_slowdown.is_none(), "--max-slowdown needs --objective size");
        let strategy = match self.search {
            Method::Guided => Strategy::Guided,
            Method::Random => Strategy::Random,
        };
        Ok(Goal::Fastest { strategy, seed: self.seed })
    }
}

impl Common {
    fn start_session(&self, options: Options, has_stages: bool, has_flags: bool) -> Result<Session> {
        let scope = match (&self.codelet, &self.region) {
            (Some(path), _) => Scope::Codelet(path.clone()),
            (None, Some(list)) => Scope::Named(list.clone()),
            (None, None) => Scope::WorthTuning,
        };
        let settings = Settings {
            scope,
            tolerance: self.tolerance,
            threads: self.threads.clone(),
            edited_ir: self.ir.clone(),
            slurm: self.submission()?,
            reuse: Reuse::unless(self.force),
            has_stages,
            has_flags,
        };
        Session::start(settings, variant_compiler()?, self.limit.added_to(options))
    }

    fn submission(&self) -> Result<Option<Submission>> {
        if self.executor == Place::Local {
            ensure!(self.sbatch.is_empty(), "--sbatch needs --executor slurm");
            return Ok(None);
        }
        let options = shlex::split(&self.sbatch.join(" ")).context("a quote in --sbatch is not closed")?;
        Ok(Some(Submission { options, tasks: self.tasks as usize }))
    }
}

fn render(findings: &Findings, arguments: &Common, rows: &[Row], most_rows: usize) -> String {
    let mut paragraphs: Vec<_> = findings.regions.iter().map(|region| render_region(region, most_rows)).collect();
    if !rows.is_empty() {
        paragraphs.push(render_predictions(findings, rows));
    }
    if findings.may_need_tolerance() {
        paragraphs
            .push("If a wrong result only rounds differently, --tolerance says by how much, and can accept it.".into());
    }
    paragraphs.push(findings.conclusion().to_string());
    let mut text = paragraphs.join("\n\n");
    if findings.has_winner() && arguments.ir.is_none() {
        text += &format!("\nNext: cere hybrid --regions-file .cere/flags/{}", winners::FILE_NAME);
    }
    text
}

fn render_predictions(findings: &Findings, rows: &[Row]) -> String {
    let mut lines = vec!["The application's speed-up with each row".to_owned()];
    lines.extend(rows.iter().filter_map(|row| Some(format!("{}: {}", row.id, findings.prediction_of_row(&row.id)?))));
    lines.join("\n")
}

fn render_region(region: &RegionFindings, most_rows: usize) -> String {
    let variants = region.leading_variants(most_rows);
    let mut lines = vec![heading(region)];
    if !variants.is_empty() {
        let headings = ["", ">id", ">speed-up", "95% interval", ">bytes", "status", "flags"];
        lines.push(table::render(headings, variants.iter().map(|variant| row(variant, &region.best_id))));
    }
    for variant in variants {
        if let Some(reason) = &variant.reason {
            lines.push(format!("{}: {reason}", variant.id));
        }
    }
    if let Some(reason) = &region.set_aside {
        lines.push(format!("Left as it is: {reason}"));
    }
    if region.yields_to_inner_regions() {
        lines.push("Left as it is: the regions inside it gain more with their own flags".into());
    }
    lines.join("\n")
}

fn heading(region: &RegionFindings) -> String {
    let mut text = region.name.clone();
    if let Some(coverage) = region.coverage {
        text += &format!(", {coverage:.1}% of the run");
    }
    if let Some(bytes) = region.default_text_bytes {
        text += &format!(", {bytes} bytes");
    }
    if let Some(threads) = region.threads {
        text += &format!(", on {}", log::count(threads as usize, "thread"));
    }
    if let Some(speedup) = region.threads_speedup {
        text += &format!(" ({speedup:.2} times as fast as on the application's)");
    }
    match &region.reason {
        Some(reason) => format!("{text}: {reason}"),
        None => format!("{text}, {}", log::count(region.variants.len(), "variant")),
    }
}

fn row(variant: &Variant, best_id: &str) -> [String; 7] {
    let note = match &variant.same_code_as {
        Some(_) if variant.has_default_code() => ", same code as default".into(),
        Some(id) => format!(", same code as {id}"),
        None if variant.has_unconfirmed_gain() => ", not confirmed".into(),
        None => String::new(),
    };
    let flags = format!("{} | {}", variant.cells.mid_end, variant.cells.back_end);
    [
        if variant.id == best_id { "*" } else { "" }.into(),
        variant.id.clone(),
        variant.speedup.map_or("-".into(), |speedup| format!("{speedup:.3}")),
        variant.interval.map_or("-".into(), |[low, high]| format!("{low:.3} to {high:.3}")),
        variant.text_bytes.map_or("-".into(), |bytes| bytes.to_string()),
        format!("{}{note}", variant.status.name()),
        flags.trim_matches([' ', '|']).into(),
    ]
}
