//! Has one launch counted, and derives the rest of its report from the counts of the blocks.

use crate::report::{Block, Branch, Bytes, Report, Status, weighted_sum};
use crate::{explain, lines};
use cere_freq::{Counts, Dependence, Error, Flow, Formulas, Launch, Method, Options, Warps, show_argument};
use cere_freq_kernel::{BlockId, Kernel, Kind, Space, Work};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Settings {
    pub options: Options,
    /// Whether formulas are wanted.
    pub is_symbolic: bool,
}

/// What the analysis found. At least one of the two is there.
struct Findings {
    counts: Option<Counts>,
    formulas: Option<Formulas>,
}

pub fn analyse(kernel: &Kernel, launch: &Launch, settings: Settings) -> Result<Report, Error> {
    let started = Instant::now();
    let flow = Flow::of(kernel)?;
    let findings = Findings::of(kernel, &flow, launch, settings)?;
    let dependences = findings.dependences();

    let grid = launch.shape.grid().map(u64::from);
    let block = launch.shape.block().map(u64::from);
    let mut report = Report::without_counts(kernel, grid, block, explain::dependences(kernel, dependences));
    report.status = if dependences.is_empty() { Status::Exact } else { Status::DataDependent };
    report.threads = launch.shape.threads();
    report.has_only_formulas = findings.counts.is_none();
    report.arguments = needed_arguments(kernel, &flow, launch);
    report.blocks = (0..kernel.blocks.len()).map(|id| block_report(kernel, id, &findings)).collect();
    let mut files = lines::count_lines(kernel, &report.blocks)?.into_iter();
    report.own_file = files.next().unwrap_or_default();
    report.other_files = files.filter(|file| !file.lines.is_empty()).collect();
    add_work(&mut report, kernel)?;
    report.branches = branches(kernel, &report.blocks, &findings);
    report.notes = notes(kernel, &flow, &report.blocks, &findings);
    report.symbols = findings.formulas.map(|formulas| formulas.symbols.into_iter().collect());
    report.method = Some(findings.counts.map_or(Method::ClosedForm, |counts| counts.method));
    report.analysis_seconds = started.elapsed().as_secs_f64();
    Ok(report)
}

impl Findings {
    fn of(kernel: &Kernel, flow: &Flow, launch: &Launch, settings: Settings) -> Result<Self, Error> {
        let has_all_arguments = flow.parameters().iter().all(|&index| launch.arguments[index].is_some());
        let mut findings = Self { counts: None, formulas: None };
        if has_all_arguments || !settings.is_symbolic {
            findings.counts = Some(cere_freq::count(flow, launch, settings.options)?);
        }
        if settings.is_symbolic {
            // With every argument given, a formula would have nothing in it, so then all the integers are left open.
            let launch = if has_all_arguments { without_integers(kernel, launch) } else { launch.clone() };
            findings.formulas = Some(cere_freq::formulas(flow, &launch, settings.options.time_limit)?);
        }
        Ok(findings)
    }

    fn dependences(&self) -> &[Dependence] {
        match (&self.counts, &self.formulas) {
            (Some(counts), _) => &counts.dependences,
            (None, Some(formulas)) => &formulas.dependences,
            (None, None) => unreachable!("there are counts or formulas"),
        }
    }
}

fn without_integers(kernel: &Kernel, launch: &Launch) -> Launch {
    let mut open = launch.clone();
    for (parameter, argument) in kernel.parameters.iter().zip(&mut open.arguments) {
        if !matches!(parameter.kind, Kind::Float | Kind::Pointer) {
            *argument = None;
        }
    }
    open
}

/// Returns the given arguments that the counts depend on, as text.
fn needed_arguments(kernel: &Kernel, flow: &Flow, launch: &Launch) -> BTreeMap<String, String> {
    let mut arguments = BTreeMap::new();
    for index in flow.parameters() {
        let parameter = &kernel.parameters[index];
        if let Some(bits) = launch.arguments[index] {
            arguments.insert(parameter.name.clone(), show_argument(parameter, bits));
        }
    }
    arguments
}

fn block_report(kernel: &Kernel, id: BlockId, findings: &Findings) -> Block {
    let block = &kernel.blocks[id];
    let formula = findings.formulas.as_ref().and_then(|formulas| formulas.blocks[id].clone());
    let count = match &findings.counts {
        Some(counts) => counts.blocks[id],
        // A formula that mentions no argument is a plain number.
        None => formula.as_ref().and_then(|formula| formula.parse().ok()),
    };
    let mut places = block.lines.iter().map(|line| line.place).chain(block.place);
    let line = places.find(|place| place.file == 0).map(|place| place.line);
    Block { id, name: block.name.clone(), count, formula, line, successors: block.end.successors() }
}

/// Fills in the flops and the bytes, from the counts of the report's blocks.
fn add_work(report: &mut Report, kernel: &Kernel) -> Result<(), Error> {
    let total = |in_one_run: &dyn Fn(&Work) -> u64| {
        let blocks = report.blocks.iter().zip(&kernel.blocks);
        weighted_sum(blocks.map(|(counted, block)| (counted.count, in_one_run(&block.work))))
    };
    report.flops = total(&|work| work.flops)?;
    report.double_flops = total(&|work| work.double_flops)?;
    report.math_calls = total(&|work| work.math_calls)?;
    report.bytes_loaded = total(&|work| work.loaded.iter().sum())?;
    report.bytes_stored = total(&|work| work.stored.iter().sum())?;
    for (index, space) in Space::ALL.into_iter().enumerate() {
        let loaded = total(&|work| work.loaded[index])?;
        let stored = total(&|work| work.stored[index])?;
        report.bytes_by_space.insert(space, Bytes { loaded, stored });
    }
    Ok(())
}

fn branches(kernel: &Kernel, counted: &[Block], findings: &Findings) -> Vec<Branch> {
    let mut branches = Vec::new();
    for (id, block) in kernel.blocks.iter().enumerate().filter(|(_, block)| block.end.is_branch()) {
        let mut warps = findings.counts.as_ref().and_then(|counts| counts.warps[id]);
        // No warp comes to a branch that no thread reaches, even if it is a branch on data.
        if warps.is_none() && counted[id].count == Some(0) {
            warps = Some(Warps::default());
        }
        branches.push(Branch {
            block: id,
            file: block.place.map(|place| kernel.files[place.file].display().to_string()),
            line: block.place.map(|place| place.line),
            data_dependent: findings.dependences().iter().any(|dependence| dependence.branch == id),
            warps: warps.map(|warps| warps.all),
            divergent_warps: warps.map(|warps| warps.divergent),
            divergent_share: warps.filter(|warps| warps.all > 0).map(|warps| warps.divergent as f64 / warps.all as f64),
        });
    }
    branches
}

/// Lists what a reader must know so as not to trust the figures too far.
fn notes(kernel: &Kernel, flow: &Flow, counted: &[Block], findings: &Findings) -> Vec<String> {
    let mut notes = Vec::new();
    if !kernel.unseen_calls.is_empty() {
        let names: BTreeSet<_> = kernel.unseen_calls.iter().map(|symbol| cere_symbols::short_name(symbol)).collect();
        notes.push(format!("flops and bytes leave out what happens inside: {}", Vec::from_iter(names).join(", ")));
    }
    if counted.iter().any(|block| kernel.blocks[block.id].traps && block.count.is_some_and(|count| count > 0)) {
        notes.push(
            "some threads trap or fail an assertion. Here the others go on, but a GPU would end the launch".into(),
        );
    }
    if flow.may_be_fused() {
        notes.push(
            "a branch depends on a floating-point a * b + c, which is rounded twice here, as with nvcc -fmad=false; \
             fused, a borderline case may go the other way"
                .into(),
        );
    }
    if findings.counts.as_ref().is_some_and(|counts| counts.lacks_warps) {
        notes.push("the warps of some branches could not be counted within --time-limit".into());
    }
    if let Some(Formulas { obstacle: Some(obstacle), .. }) = &findings.formulas {
        notes.push(format!("some blocks have no formula: {obstacle}"));
    }
    notes
}
