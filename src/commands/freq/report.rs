//! One launch's result, as its JSON has it.

use super::Analysis;
use cere_dumps_format::kernel::{BlockId, Kernel, Kind, Place, Source, Space, Work};
use cere_freq::{Cause, Counts, Dependence, Error, Flow, Formulas, Launch, Method, show_argument};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Exact,
    DataDependent,
    /// Only under `--run`, where one launch's error does not hide the others.
    #[default]
    Refused,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub name: String,
    pub symbol: String,
    pub status: Status,
    pub reason: Option<String>,
    pub grid: [u64; 3],
    pub block: [u64; 3],
    pub threads: u128,
    /// Those that the counts depend on.
    pub arguments: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launches: Option<u64>,
    pub blocks: Vec<Block>,
    #[serde(flatten)]
    pub own: File,
    pub other_files: Vec<File>,
    pub branches: Vec<Branch>,
    pub flops: Option<u128>,
    pub double_flops: Option<u128>,
    pub math_calls: Option<u128>,
    pub bytes_loaded: Option<u128>,
    pub bytes_stored: Option<u128>,
    pub bytes_by_space: BTreeMap<Space, Bytes>,
    /// The greatest value of each argument for which the formulas hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbols: Option<BTreeMap<String, u64>>,
    /// Whether arguments were left out, so that there are only formulas.
    #[serde(skip)]
    pub is_open: bool,
    pub notes: Vec<String>,
    pub method: Option<Method>,
    pub analysis_seconds: f64,
}

#[derive(Serialize)]
pub struct Block {
    pub id: BlockId,
    pub name: String,
    pub count: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub formula: Option<String>,
    pub line: Option<u32>,
    pub successors: Vec<BlockId>,
}

#[derive(Default, Serialize)]
pub struct File {
    #[serde(skip)]
    pub path: PathBuf,
    pub file: Option<String>,
    pub lines: BTreeMap<u32, Option<u128>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub line_formulas: BTreeMap<u32, String>,
}

#[derive(Serialize)]
pub struct Branch {
    pub block: BlockId,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub data_dependent: bool,
    pub warps: Option<u128>,
    pub divergent_warps: Option<u128>,
    pub divergent_share: Option<f64>,
}

#[derive(Serialize)]
pub struct Bytes {
    pub loaded: Option<u128>,
    pub stored: Option<u128>,
}

pub fn name_of(kernel: &Kernel) -> String {
    demangled(&kernel.symbol)
}

fn demangled(word: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    let symbol = cpp_demangle::Symbol::new(word).ok().filter(|_| word.starts_with("_Z"));
    symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()).unwrap_or_else(|| word.into())
}

/// The file is named if it is not the kernel's.
fn locate(kernel: &Kernel, place: Place) -> String {
    let name = kernel.files[place.file].file_name().unwrap_or_default().display();
    let is_own = kernel.place.is_none_or(|own| own.file == place.file);
    if is_own { format!("line {}", place.line) } else { format!("line {} of {name}", place.line) }
}

pub fn explain(kernel: &Kernel, error: &Error) -> String {
    match *error {
        Error::Refused(_, Some(place)) | Error::Undefined { place: Some(place), .. } => {
            format!("{error} ({})", locate(kernel, place))
        }
        Error::Missing(ref names) => {
            let options: String = names.iter().map(|name| format!(" --arg {name}=VALUE")).collect();
            format!("{error}: add{options}")
        }
        Error::TooLong(_) => format!("{error}. Try a smaller launch, a larger --time-limit, or SEQUENTIAL=0"),
        _ => error.to_string(),
    }
}

fn reason(kernel: &Kernel, dependences: &[Dependence]) -> Option<String> {
    let branch = |block: BlockId| match kernel.blocks[block].place {
        Some(place) => format!("the branch at {}", locate(kernel, place)),
        None => format!("the branch in block {}", kernel.blocks[block].name),
    };
    let mut seen = BTreeSet::new();
    let sentences = dependences.iter().filter(|one| seen.insert(branch(one.branch))).map(|one| {
        let cause = match one.cause {
            Cause::Branch(other) => branch(other),
            Cause::Data(id) => match &kernel.values[id].source {
                Source::Data(what) => what.split(' ').map(demangled).collect::<Vec<_>>().join(" "),
                _ => unreachable!("a cause is data"),
            },
        };
        format!("{} depends on {cause}", branch(one.branch))
    });
    Some(sentences.collect::<Vec<_>>().join("; ")).filter(|all| !all.is_empty())
}

impl Report {
    /// With no counts yet.
    pub fn refused(kernel: &Kernel, grid: [u64; 3], block: [u64; 3], reason: Option<String>) -> Self {
        Self { name: name_of(kernel), symbol: kernel.symbol.clone(), grid, block, reason, ..Self::default() }
    }

    pub fn of(kernel: &Kernel, launch: &Launch, analysis: Analysis) -> Result<Self, Error> {
        let (started, flow) = (Instant::now(), Flow::of(kernel)?);
        let is_complete = flow.parameters().iter().all(|&index| launch.arguments[index].is_some());
        let counts = (is_complete || !analysis.is_symbolic)
            .then(|| cere_freq::count(&flow, launch, analysis.options))
            .transpose()?;
        // With every argument given there would be nothing to write a formula in, so all the integers are left open.
        let mut open = launch.clone();
        for (parameter, argument) in kernel.parameters.iter().zip(&mut open.arguments) {
            argument.take_if(|_| is_complete && !matches!(parameter.kind, Kind::Float | Kind::Pointer));
        }
        let formulas =
            analysis.is_symbolic.then(|| cere_freq::formulas(&flow, &open, analysis.options.time_limit)).transpose()?;

        let dependences =
            counts.as_ref().map(|counts| &counts.dependences).or(formulas.as_ref().map(|all| &all.dependences));
        let dependences = dependences.expect("there are counts or formulas");
        let [grid, block] = [launch.shape.grid(), launch.shape.block()].map(|sizes| sizes.map(u64::from));
        let mut report = Self::refused(kernel, grid, block, reason(kernel, dependences));
        report.status = if dependences.is_empty() { Status::Exact } else { Status::DataDependent };
        (report.threads, report.is_open) = (launch.shape.threads(), !is_complete);
        for (parameter, bits) in
            flow.parameters().into_iter().map(|index| (&kernel.parameters[index], launch.arguments[index]))
        {
            report.arguments.extend(bits.map(|bits| (parameter.name.clone(), show_argument(parameter, bits))));
        }
        report.add_blocks(kernel, counts.as_ref(), formulas.as_ref());
        report.add_lines(kernel)?;
        report.add_work(kernel)?;
        report.add_branches(kernel, counts.as_ref(), dependences);
        report.add_notes(kernel, &flow, counts.as_ref(), formulas.as_ref());
        report.symbols = formulas.map(|formulas| formulas.symbols.into_iter().collect());
        report.method = Some(counts.map_or(Method::ClosedForm, |counts| counts.method));
        report.analysis_seconds = started.elapsed().as_secs_f64();
        Ok(report)
    }

    fn add_blocks(&mut self, kernel: &Kernel, counts: Option<&Counts>, formulas: Option<&Formulas>) {
        for (id, block) in kernel.blocks.iter().enumerate() {
            let formula = formulas.and_then(|formulas| formulas.blocks[id].clone());
            let count = counts.map_or_else(|| formula.as_ref()?.parse().ok(), |counts| counts.blocks[id]);
            let mut places = block.lines.iter().map(|line| line.place).chain(block.place);
            let line = places.find(|place| place.file == 0).map(|place| place.line);
            self.blocks.push(Block {
                id,
                name: block.name.clone(),
                count,
                formula,
                line,
                successors: block.end.successors(),
            });
        }
    }

    /// A line's count is the highest among its blocks, summed over the copies that inlining made of it.
    fn add_lines(&mut self, kernel: &Kernel) -> Result<(), Error> {
        let mut holders = BTreeMap::<Place, BTreeMap<usize, Vec<&Block>>>::new();
        for (block, counted) in kernel.blocks.iter().zip(&self.blocks) {
            block
                .lines
                .iter()
                .for_each(|line| holders.entry(line.place).or_default().entry(line.copy).or_default().push(counted));
        }
        let file =
            |path: &PathBuf| File { path: path.clone(), file: Some(path.display().to_string()), ..File::default() };
        let mut files: Vec<_> = kernel.files.iter().map(file).collect();
        for (place, mut copies) in holders {
            // The arms of `a[i] > 0 ? x : y` have no count, but the line has that of the test.
            for blocks in copies.values_mut() {
                let is_known = |block: &Block| block.count.is_some() || block.formula.is_some();
                let known: Vec<_> = blocks.iter().filter(|block| is_known(block)).map(|block| block.id).collect();
                blocks.retain(|block| {
                    is_known(block) || !known.iter().any(|&other| cere_freq::runs_no_more_than(kernel, block.id, other))
                });
            }
            let highest = |blocks: &Vec<&Block>| blocks.iter().try_fold(0, |most, block| Some(block.count?.max(most)));
            files[place.file].lines.insert(place.line, total(copies.values().map(|blocks| (highest(blocks), 1)))?);
            let highest = |blocks: &Vec<&Block>| {
                let all = blocks.iter().map(|block| block.formula.clone()).collect::<Option<BTreeSet<_>>>()?;
                all.into_iter().reduce(|one, other| format!("max({one}, {other})"))
            };
            let formula = copies.values().map(highest).collect::<Option<Vec<_>>>();
            files[place.file].line_formulas.extend(formula.map(|copies| (place.line, copies.join(" + "))));
        }
        let mut files = files.into_iter();
        self.own = files.next().unwrap_or_default();
        self.other_files = files.filter(|file| !file.lines.is_empty()).collect();
        Ok(())
    }

    fn add_work(&mut self, kernel: &Kernel) -> Result<(), Error> {
        let sum = |each: &dyn Fn(&Work) -> u64| {
            total(self.blocks.iter().zip(&kernel.blocks).map(|(counted, block)| (counted.count, each(&block.work))))
        };
        (self.flops, self.double_flops) = (sum(&|work| work.flops)?, sum(&|work| work.double_flops)?);
        self.math_calls = sum(&|work| work.math_calls)?;
        self.bytes_loaded = sum(&|work| work.loaded.iter().sum())?;
        self.bytes_stored = sum(&|work| work.stored.iter().sum())?;
        for (index, space) in Space::ALL.into_iter().enumerate() {
            let bytes = Bytes { loaded: sum(&|work| work.loaded[index])?, stored: sum(&|work| work.stored[index])? };
            self.bytes_by_space.insert(space, bytes);
        }
        Ok(())
    }

    fn add_branches(&mut self, kernel: &Kernel, counts: Option<&Counts>, dependences: &[Dependence]) {
        for (id, block) in kernel.blocks.iter().enumerate().filter(|(_, block)| block.end.successors().len() > 1) {
            let never = (self.blocks[id].count == Some(0)).then(cere_freq::Warps::default);
            let warps = counts.and_then(|counts| counts.warps[id]).or(never);
            self.branches.push(Branch {
                block: id,
                file: block.place.map(|place| kernel.files[place.file].display().to_string()),
                line: block.place.map(|place| place.line),
                data_dependent: dependences.iter().any(|one| one.branch == id),
                warps: warps.map(|warps| warps.all),
                divergent_warps: warps.map(|warps| warps.divergent),
                divergent_share: warps
                    .filter(|warps| warps.all > 0)
                    .map(|warps| warps.divergent as f64 / warps.all as f64),
            });
        }
    }

    fn add_notes(&mut self, kernel: &Kernel, flow: &Flow, counts: Option<&Counts>, formulas: Option<&Formulas>) {
        if !kernel.unseen_calls.is_empty() {
            let names: BTreeSet<_> = kernel.unseen_calls.iter().map(|symbol| demangled(symbol)).collect();
            self.notes
                .push(format!("flops and bytes leave out what happens inside: {}", Vec::from_iter(names).join(", ")));
        }
        let trapping = self.blocks.iter().filter(|block| kernel.blocks[block.id].traps);
        if trapping.filter_map(|block| block.count).any(|count| count > 0) {
            self.notes.push(
                "some threads trap or fail an assertion. Here the others go on, but a GPU would end the launch".into(),
            );
        }
        if flow.may_be_fused() {
            self.notes.push(
                "a branch depends on a floating-point a * b + c, which is rounded twice here, as with nvcc -fmad=false; \
                 fused, a borderline case may go the other way"
                    .into(),
            );
        }
        if counts.is_some_and(|counts| counts.lacks_warps) {
            self.notes.push("the warps of some branches could not be counted within --time-limit".into());
        }
        self.notes.extend(
            formulas.and_then(|all| all.obstacle.as_ref()).map(|why| format!("some blocks have no formula: {why}")),
        );
    }
}

/// The sum of counts times weights. A count that is unknown matters only if it has a weight.
fn total(terms: impl Iterator<Item = (Option<u128>, u64)>) -> Result<Option<u128>, Error> {
    let mut sum = 0u128;
    for (count, weight) in terms.filter(|term| term.1 > 0) {
        let Some(count) = count else { return Ok(None) };
        sum = count.checked_mul(weight.into()).and_then(|term| sum.checked_add(term)).ok_or(Error::TooLarge)?;
    }
    Ok(Some(sum))
}
