//! `flag` and `tune`.

use super::{extract, find_regions, open};
use crate::cli;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::plan::Cells;
use cere_dumps_format::region::digest;
use cere_dumps_format::replay::{ThreadCounts, fraction};
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::config::Config;
use cere_pipeline::log::{self, Progress};
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::capture::{Again, Request};
use cere_pipeline::steps::replay::Assembled;
use cere_pipeline::tuning::compile::Compiler;
use cere_pipeline::tuning::journal::Journal;
use cere_pipeline::tuning::local::Local;
use cere_pipeline::tuning::report::{DEFAULT_ID, Findings, Tuned};
use cere_pipeline::tuning::sizes::Scale;
use cere_pipeline::tuning::slurm::Slurm;
use cere_pipeline::tuning::subject::{Subject, Terms};
use cere_pipeline::tuning::{Executor, MODULE, winners};
use cere_pipeline::{sheet, table};
use cere_tune::history::{self, Entry, Job};
use cere_tune::knobs::Space;
use cere_tune::search::{self, Search, Strategy};
use cere_tune::smallest;
use clap::{Args, ValueEnum};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Flag {
    /// A table with the header id,mid_end,back_end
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
    /// The time for all regions together. Run again with more, and the search goes on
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
    limit: cli::Limit,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0).ok_or("give a number of seconds above 0")
}

fn slowdown(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent.filter(|value: &f64| value.is_finite() && *value >= 0.0).ok_or("give a percentage, such as 5")
}

/// A region to try variants on, or why there can be none.
struct Target {
    tuned: Tuned,
    subject: Result<Subject>,
    /// Its claim on the budget.
    share: f64,
    _codelet: Option<Assembled>,
}

struct Session<'a> {
    options: &'a Common,
    project: Project,
    /// An exported codelet has none.
    catalogue: Option<Catalogue>,
    compiler: Compiler,
    terms: Terms,
    sbatch: Vec<String>,
    for_report: Option<super::report::keep::Tuning>,
}

impl<'a> Session<'a> {
    fn start(options: &'a Common) -> Result<(Self, Vec<Target>)> {
        ensure!(options.sbatch.is_empty() || options.executor == Place::Slurm, "--sbatch needs --executor slurm");
        let sbatch = shlex::split(&options.sbatch.join(" ")).context("a quote in --sbatch is not closed")?;
        let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let (edit, compiler) = (options.ir.as_ref().map(read).transpose()?, Compiler::find()?);
        let mut for_report = None;
        let mut catalogue = None;
        let (project, targets) = match &options.codelet {
            Some(path) => {
                let subject = Subject::open_exported(path)?;
                let tuned = Tuned::untried(subject.region.clone(), String::new(), subject.application.clone());
                let project = Project::open(working_folder()?, Config::new(String::new(), String::new()))?;
                (project, vec![Target { tuned, subject: Ok(subject), share: 1.0, _codelet: None }])
            }
            None => {
                let mut steps = open(false)?;
                let targets = project_targets(&mut steps, options)?;
                for_report = Some(super::report::keep::Tuning::of(&steps));
                catalogue = Some(steps.catalogue);
                (steps.project, targets)
            }
        };
        ensure!(edit.is_none() || targets.len() == 1, "--ir is one region's: name it with --region");
        let terms =
            Terms { tolerance: options.tolerance.filter(|&most| most > 0.0), edit, cache: project.path("variants") };
        Ok((Self { options, project, catalogue, compiler, terms, sbatch, for_report }, targets))
    }

    /// Runs the jobs that `next` asks for, until it asks for none. `purpose` tells journals apart.
    fn try_out(
        &self,
        subject: &Subject,
        purpose: &str,
        mut next: impl FnMut(&[Entry], usize) -> Vec<Job>,
    ) -> Result<Vec<Entry>> {
        let Self { options, project, compiler, terms, sbatch, .. } = self;
        let (edit, tolerance) = (terms.edit.as_deref().map(digest), terms.tolerance);
        let is_local = options.executor == Place::Local;
        let key = format!(
            "{purpose} {} {} {edit:?} {tolerance:?} {is_local} {sbatch:?}",
            subject.identity, compiler.identity
        );
        let mut journal =
            Journal::open(&project.path(format!("state/trials/{:016x}", digest(key.as_bytes()))), options.force)?;
        let mut executor: Box<dyn Executor> = match options.executor {
            Place::Local => Box::new(Local::new(subject, terms, compiler)),
            Place::Slurm => Box::new(Slurm { project, subject, terms, options: sbatch, tasks: options.tasks as usize }),
        };
        let progress = Progress::start(MODULE, format_args!("Trying variants of {}", subject.region));
        if !journal.history.is_empty() {
            log::info(MODULE, format_args!("Keeping {}", log::count(journal.history.len(), "earlier trial")));
        }
        while let jobs @ [_, ..] = &next(&journal.history, executor.width())[..] {
            journal.run(&mut *executor, jobs, &progress)?;
        }
        Ok(journal.history)
    }

    fn scale<'s>(&'s self, subject: &'s Subject) -> Scale<'s> {
        Scale { subject, terms: &self.terms, compiler: &self.compiler }
    }

    /// Returns the seconds that it took of the budget.
    fn find_smallest(&self, subject: &Subject, percent: f64, seconds: f64, tuned: &mut Tuned) -> Result<f64> {
        let rows = self.scale(subject).smaller(smallest::rows())?;
        let next = |history: &[Entry]| smallest::next(&rows, percent / 100.0, seconds, history);
        let history = self.try_out(subject, "size", |history, _| match next(history) {
            smallest::Progress::Try(job) => vec![job],
            smallest::Progress::Done(_) => Vec::new(),
        })?;
        let listed: Vec<_> = rows.iter().zip(1u32..).map(|(cells, id)| (id.to_string(), cells.clone())).collect();
        tuned.fill(&listed, &history);
        let best = listed.iter().find(|row| next(&history) == smallest::Progress::Done(Some(&row.1)));
        (tuned.best_id, tuned.max_slowdown) = (best.map_or(DEFAULT_ID, |row| &row.0).into(), Some(percent));
        Ok(history::seconds(&history))
    }

    /// `work` fills in each region's results, given its share. A region that fails stops only itself, if there are others.
    fn conclude(
        &self,
        targets: Vec<Target>,
        ids: Option<Vec<String>>,
        json: bool,
        mut work: impl FnMut(&Subject, f64, &mut Tuned) -> Result<()>,
    ) -> Result<()> {
        let mut regions = Vec::new();
        for Target { mut tuned, subject, share, _codelet } in targets {
            let worked = subject.and_then(|mut subject| {
                let captured_threads = subject.threads;
                let chosen =
                    self.options.threads.as_ref().map(|counts| subject.choose_threads(counts, self.terms.tolerance));
                (tuned.threads_speedup, tuned.threads) = (chosen.transpose()?.flatten(), subject.threads);
                tuned.has_other_threads = subject.threads != captured_threads;
                tuned.fingerprints = subject.sources.iter().filter_map(|source| source.fingerprint).collect();
                work(&subject, share, &mut tuned)?;
                // A node's `-march=native` is not this machine's.
                let is_known = self.options.executor == Place::Local || tuned.max_slowdown.is_some();
                if is_known { self.scale(&subject).fill(&mut tuned) } else { Ok(()) }
            });
            tuned.reason = worked.err().map(|error| format!("{error:#}"));
            regions.push(tuned);
        }
        let failure = |region: &Tuned| Some(format!("{}: {}", region.name, region.reason.as_ref()?));
        let failures: Vec<_> = regions.iter().filter_map(failure).collect();
        ensure!(failures.len() < regions.len(), "{}", failures.join("\n"));

        let findings = Findings::new(regions, self.terms.tolerance, ids);
        // `hybrid` builds from the sources, which do not have the edit.
        let is_buildable = self.terms.edit.is_none();
        if is_buildable {
            findings.write_files(&self.project, self.catalogue.as_ref())?;
            self.for_report.iter().try_for_each(|one| one.keep(&self.project, &findings))?;
        }
        let hint = format!("\nNext: cere hybrid --regions-file .cere/{}", winners::FILE);
        table::print_result(json, &findings, |all| {
            all.render() + if is_buildable && all.has_winner() { &hint } else { "" }
        })
    }
}

fn project_targets(steps: &mut Steps, options: &Common) -> Result<Vec<Target>> {
    let shares = match &options.region {
        Some(list) => {
            let regions = find_regions(steps, list)?.into_iter().collect();
            steps.any_processor = true;
            super::traced(steps, &regions, false)?;
            let traces = steps.trace(&regions, false, true)?;
            steps.capture(&Request::all(&traces), &traces, Again::Missing, options.limit.max_dump_bytes)?;
            traces.iter().map(|(&region, trace)| (region, trace.coverage())).collect()
        }
        None => extract::worth_tuning(steps, &options.limit)?,
    };
    ensure!(!shares.is_empty(), "no region matches the application: `cere extract` says why. Name one with --region");
    let mut targets = Vec::new();
    for (region, share) in shares {
        let (name, unit) = (steps.catalogue[region].name.clone(), steps.catalogue[region].unit.clone());
        let tuned = Tuned::untried(name, unit, steps.application(region)?);
        let (subject, _codelet) = match steps.subject(region, options.limit.max_dump_bytes) {
            Ok((subject, codelet)) => (Ok(subject), Some(codelet)),
            Err(error) => (Err(error), None),
        };
        targets.push(Target { tuned, subject, share, _codelet });
    }
    // What a small region leaves of its budget is best spent on a large one.
    targets.sort_by(|a, b| a.share.total_cmp(&b.share));
    Ok(targets)
}

fn read_rows(path: &Path) -> Result<Vec<(String, Cells)>> {
    let mut ids = BTreeSet::new();
    let row = |(line, [id, mid_end, back_end]): (u64, [String; 3])| {
        let place = format!("{}, line {line}", path.display());
        ensure!(!id.is_empty() && id != DEFAULT_ID, "{place}: give the row an id, and not {DEFAULT_ID}");
        ensure!(ids.insert(id.clone()), "{place}: an earlier row has the id `{id}` too");
        Ok((id, Cells { mid_end, back_end }))
    };
    sheet::read(path, ["id", "mid_end", "back_end"], 3)?.into_iter().map(row).collect()
}

pub fn flag(options: &Flag, json: bool) -> Result<()> {
    let rows = options.file.as_deref().map_or_else(|| Ok(vec![("ir".into(), Cells::default())]), read_rows)?;
    let (session, targets) = Session::start(&options.common)?;
    let skipped: BTreeSet<_> =
        rows.iter().filter_map(|row| session.compiler.parse(&row.1).ok()).flat_map(|one| one.skipped).collect();
    if !skipped.is_empty() {
        let names = Vec::from_iter(skipped).join(" ");
        log::warn(MODULE, format_args!("skipping what is an analysis or no pass in today's LLVM: {names}"));
    }
    let (cells, pairs): (Vec<_>, _) = (rows.iter().map(|row| &row.1).collect(), options.invitro_callcount);
    let next = |history: &[Entry], _| search::next_of_list(&cells, pairs, history);
    session.conclude(targets, Some(rows.iter().map(|row| row.0.clone()).collect()), json, |subject, _, tuned| {
        tuned.fill(&rows, &session.try_out(subject, &format!("list {pairs}"), next)?);
        Ok(())
    })
}

pub fn tune(options: &Tune, json: bool) -> Result<()> {
    let is_for_size = options.objective == Objective::Size;
    ensure!(is_for_size || options.max_slowdown.is_none(), "--max-slowdown needs --objective size");
    let (session, targets) = Session::start(&options.common)?;
    let strategy = if options.search == Method::Guided { Strategy::Guided } else { Strategy::Random };
    let mut seconds_left = options.budget;
    let mut shares_left: f64 = targets.iter().filter(|target| target.subject.is_ok()).map(|target| target.share).sum();
    session.conclude(targets, None, json, |subject, share, tuned| {
        let seconds = seconds_left.max(0.0) * share / shares_left.max(share);
        shares_left -= share;
        if is_for_size {
            seconds_left -= session.find_smallest(subject, options.max_slowdown.unwrap_or(5.0), seconds, tuned)?;
            return Ok(());
        }
        let space = Space { has_tolerance: session.terms.tolerance.is_some(), fuses: subject.sources[0].fuses };
        let search = Search { space, strategy, seed: options.seed, seconds };
        let purpose = format!("{strategy:?} {} {:?}", options.seed, space.sizes());
        let history = session.try_out(subject, &purpose, |history, width| search.next(history, width))?;
        seconds_left -= history::seconds(&history);
        let firsts = history.iter().filter(|entry| !entry.job.again);
        let rows: Vec<_> = firsts.zip(1u32..).map(|(entry, id)| (id.to_string(), entry.job.cells.clone())).collect();
        tuned.fill(&rows, &history);
        Ok(())
    })
}
