//! Lays a report out as Byfl's binary tables. Users' scripts go by the names and the order of the columns, so those are fixed.

use super::write::{Columns, Writer};
use crate::blocks::Line;
use crate::cache::{Caches, Shape};
use crate::cost::{Counts, Dependency, Direction, VectorKind};
use crate::report::{
    BlockRuns, Callee, Counted, DataStructure, Function, Report, Strides, coverage_in_steps, running_coverage, total,
};
use crate::structures::{Life, Storage, Symbol};
use crate::table::Identity;
use crate::text::type_label;
use std::collections::BTreeMap;
use std::io::{Result, Write};

/// The table of locality has a row whenever the share of the accesses has grown by more than one in so many.
const LOCALITY_STEPS: u128 = 1000;

/// What the file tells of the process, apart from its counts.
#[derive(Default)]
pub struct Run {
    pub command_line: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub system: Vec<(String, String)>,
}

type Counter = (&'static str, fn(&Counts) -> u64);

const RETURNS: &str = "Function-return operations";
const COUNTERS: [Counter; 22] = [
    ("Load operations", |counts| counts.loads),
    ("Store operations", |counts| counts.stores),
    ("Floating-point operations", |counts| counts.flops),
    ("Integer operations", |counts| counts.integer_ops - counts.calls),
    ("Function-call operations (non-exception-throwing)", |counts| counts.calls),
    ("Function-call operations (exception-throwing)", |counts| counts.invokes),
    ("Unconditional and direct branch operations (removable)", |counts| counts.removable_branches),
    ("Unconditional and direct branch operations (mandatory)", |counts| {
        counts.unconditional_branches - counts.removable_branches
    }),
    ("Conditional branch operations (not taken)", |counts| {
        counts.conditional_branches.saturating_sub(counts.taken_branches + counts.indirect_branches + counts.switches)
    }),
    ("Conditional branch operations (taken)", |counts| counts.taken_branches),
    ("Unconditional but indirect branch operations", |counts| counts.indirect_branches),
    ("Multi-target (switch) branch operations", |counts| counts.switches),
    (RETURNS, |counts| counts.returns),
    ("Other branch operations", |counts| counts.other_branches - counts.returns - counts.invokes),
    ("Floating-point operation bits", |counts| counts.flop_bits),
    ("Integer operation bits", |counts| counts.op_bits),
    ("Bytes loaded", |counts| counts.bytes_loaded),
    ("Bytes stored", |counts| counts.bytes_stored),
    ("Calls to memset", |counts| counts.memset_calls),
    ("Bytes stored by memset", |counts| counts.memset_bytes),
    ("Calls to memcpy and memmove", |counts| counts.memcpy_calls),
    ("Bytes loaded and stored by memcpy and memmove", |counts| counts.memcpy_bytes),
];

/// These are the words by which a profile names the [`COUNTERS`].
const EVENTS: &str = "LD_ops ST_ops FP_ops Int_ops Calls Calls_exc Br_rem Br_mand Cond_Br_NT Cond_Br_T Ind_Br Sw Ret Other_br FP_bits \
                      Int_bits LD_bytes ST_bytes Memset Memset_bytes Memcpy Memcpy_bytes";

/// Returns one word for a column of the table of functions.
pub fn event_name(heading: &str) -> String {
    let mut known =
        COUNTERS.iter().map(|&(heading, _)| heading).zip(EVENTS.split(' ')).chain([("Unique bytes", "Uniq_bytes")]);
    let found = known.find(|&(other, _)| other == heading);
    found.map_or(heading, |(_, name)| name).replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

pub fn write_report(report: &Report, run: &Run, out: &mut dyn Write) -> Result<()> {
    let mut writer = Writer::start(out)?;
    let tables = Tables::of(report);
    tables.blocks(&mut writer)?;
    tables.functions(&mut writer)?;
    tables.vectors(&mut writer)?;
    tables.data_structures(&mut writer)?;
    tables.strides(&mut writer)?;
    for (name, figures) in report.categories.iter().flatten() {
        writer.numbers(&format!("User-defined tag {name}"), totals(&figures.counts))?;
    }
    writer.numbers("Program", tables.program())?;
    tables.instructions(&mut writer)?;
    tables.locality(&mut writer)?;
    if let Some((caches, shape)) = report.caches.as_ref().zip(report.features.cache) {
        write_caches(caches, shape, &mut writer)?;
    }

    let words = |heading| Columns::<String>::new().text(heading, String::clone);
    writer.texts("Environment variables", &run.variables)?;
    writer.rows("Command line", &words("Argument"), &run.command_line)?;
    writer.rows(
        "Byfl options",
        &words("Option"),
        report.options.replace(" -bf-", "\n-bf-").lines().map(String::from),
    )?;
    writer.texts("System information", &run.system)?;
    writer.finish()
}

fn totals(counts: &Counts) -> Vec<(&'static str, u64)> {
    let key = |name| if name == RETURNS { "Observed function-return operations" } else { name };
    COUNTERS.iter().map(|&(name, value)| (key(name), value(counts))).collect()
}

impl<'a, T: 'a> Columns<'a, T> {
    fn counters(self, counts: fn(&T) -> &Counts) -> Self {
        COUNTERS.iter().fold(self, |columns, &(name, value)| columns.number(name, move |row| value(counts(row))))
    }

    fn names(self, noun: &str, names: impl Fn(&T) -> Option<(&str, &str)> + Copy + 'a) -> Self {
        self.text(&format!("Mangled {noun}"), move |row| names(row).unwrap_or_default().0.into())
            .text(&format!("Demangled {noun}"), move |row| names(row).unwrap_or_default().1.into())
    }

    fn identity(self, identity: impl Fn(&T) -> Option<&'a Identity> + Copy + 'a) -> Self {
        self.text("Mangled function name", move |row| identity(row).map(|one| one.name.clone()).unwrap_or_default())
            .text("Demangled function name", move |row| {
                identity(row).map(|one| one.demangled.clone()).unwrap_or_default()
            })
    }

    fn place(self, place: impl Fn(&T) -> (Option<String>, Option<u32>) + Copy + 'a) -> Self {
        self.text("File name", move |row| place(row).0.unwrap_or_default())
            .number("Line number", move |row| place(row).1.unwrap_or(0).into())
    }
}

struct Tables<'a> {
    report: &'a Report,
    /// The functions by their symbols. Of several with one symbol, this has the last.
    by_name: BTreeMap<&'a str, &'a Identity>,
}

impl<'a> Tables<'a> {
    fn of(report: &'a Report) -> Self {
        Self { report, by_name: report.identities.values().map(|identity| (&*identity.name, identity)).collect() }
    }

    fn blocks(&self, writer: &mut Writer) -> Result<()> {
        let report = self.report;
        let Some(lines) = &report.blocks else { return Ok(()) };
        let identity = |(_, line): &(u64, Line)| report.identities.get(&line.place?.0);
        let columns = if report.features.blocks_per_line.is_some_and(|blocks| blocks.get() == 1) {
            Columns::<(u64, Line)>::new()
                .number("Basic block number", |(first, _)| *first)
                .text("Tag", |(_, line)| line.category.clone())
                .identity(identity)
                .place(move |row| (identity(row).map(|one| one.file.clone()), row.1.place.map(|(_, line)| line)))
        } else {
            Columns::<(u64, Line)>::new()
                .number("Beginning basic block number", |(first, _)| *first)
                .number("Ending basic block number", |(first, line)| first + line.blocks - 1)
        };
        let numbered = lines.iter().scan(0, |next, line| Some((std::mem::replace(next, *next + line.blocks), line)));
        writer.rows("Basic blocks", &columns.counters(|(_, line)| &line.counts), numbered)?;

        let identity = |runs: &BlockRuns| report.identities.get(&runs.function);
        let columns = Columns::<BlockRuns>::new()
            .number("Invocations", |runs| runs.count)
            .number("Instructions", |runs| runs.block.instructions.into())
            .identity(identity)
            .place(move |runs| (identity(runs).map(|one| one.file.clone()), Some(runs.block.line)));
        writer.rows("Basic-block accesses", &columns, &report.block_runs)
    }

    /// Adds the columns that name a function, or a call path with its last function first.
    fn with_paths<'b, T: 'b>(&'b self, columns: Columns<'b, T>, function: fn(&T) -> &Function) -> Columns<'b, T> {
        let path = move |row: &T, separator: &str, spell: &dyn Fn(&str) -> String| {
            let Function { identity, callers, .. } = function(row);
            let symbols = std::iter::once(&identity.name).chain(callers.iter().flatten());
            symbols.map(|symbol| spell(symbol)).collect::<Vec<_>>().join(separator)
        };
        let demangle = |symbol: &str| self.by_name.get(symbol).map_or(symbol, |one| &one.demangled).to_owned();
        let noun = if self.report.features.call_stack { "call stack" } else { "function name" };
        columns
            .text(&format!("Mangled {noun}"), move |row| path(row, " ", &str::to_owned))
            .text(&format!("Demangled {noun}"), move |row| path(row, " # ", &demangle))
    }

    fn functions(&self, writer: &mut Writer) -> Result<()> {
        let report = self.report;
        let Some((functions, callees)) = report.functions.as_ref().zip(report.callees.as_ref()) else { return Ok(()) };
        let mut columns = Columns::<Function>::new().counters(|function| &function.figures.counts);
        if report.features.unique_bytes {
            columns = columns.number("Unique bytes", |function| function.figures.unique_bytes.unwrap_or(0));
        }
        columns = columns.number("Invocations", |function| function.invocations);
        let [file, line] = if report.features.call_stack {
            ["Leaf file name", "Leaf line number"]
        } else {
            ["File name", "Line number"]
        };
        let columns = self
            .with_paths(columns, |function| function)
            .text(file, |function| function.identity.file.clone())
            .number(line, |function| function.identity.line.unwrap_or(0).into());
        writer.rows("Functions", &columns, functions)?;

        let place = |callee: &Counted<Callee>| match self.by_name.get(&*callee.what.name) {
            Some(identity) => (Some(identity.file.clone()), identity.line),
            None => (None, None),
        };
        let columns = Columns::<Counted<Callee>>::new()
            .number("Invocations", |callee| callee.count)
            .truth("Byfl instrumented", |callee| callee.what.instrumented)
            .truth("Exception throwing", |callee| report.invoked.contains(&callee.what.name))
            .names("function name", |callee| Some((&callee.what.name, &callee.what.demangled)))
            .place(place);
        writer.rows("Called functions", &columns, callees)
    }

    fn vectors(&self, writer: &mut Writer) -> Result<()> {
        fn columns<'a, F: 'a>() -> Columns<'a, (&'a Counted<VectorKind>, F)> {
            Columns::<(&Counted<VectorKind>, F)>::new()
                .number("Elements per vector", |(line, _)| line.what.elements)
                .number("Bits per element", |(line, _)| line.what.element_bits)
                .truth("Floating point", |(line, _)| line.what.float)
                .number("Tally", |(line, _)| line.count)
        }
        const NAME: &str = "Vector operations";
        let Some(whole) = &self.report.vectors else { return Ok(()) };
        let Some(functions) = &self.report.functions else {
            return writer.rows(NAME, &columns::<()>(), whole.iter().map(|line| (line, ())));
        };
        let rows = functions.iter().flat_map(|one| one.vectors.iter().flatten().map(move |line| (line, one)));
        writer.rows(NAME, &self.with_paths(columns::<&Function>(), |(_, function)| function), rows)
    }

    fn data_structures(&self, writer: &mut Writer) -> Result<()> {
        fn names_of(symbol: &Option<Symbol>) -> Option<(&str, &str)> {
            symbol.as_ref().map(|symbol| (&*symbol.name, &*symbol.demangled))
        }
        fn origin(row: &DataStructure) -> Option<(&str, &str)> {
            let word = match row.structure.storage {
                Storage::Static => "static",
                Storage::Stack => "stack",
                _ => "unknown",
            };
            names_of(&row.structure.allocator).or(Some((word, word)))
        }
        let Some(structures) = &self.report.data_structures else { return Ok(()) };
        let life = |row: &DataStructure| -> Life { row.usage.life.unwrap_or_default() };
        let mut columns = Columns::<DataStructure>::new()
            .number("Number of allocations", move |row| life(row).allocations)
            .number("Total bytes allocated", move |row| life(row).bytes_allocated)
            .number("Maximum memory footprint", move |row| life(row).most_bytes)
            .number("First allocation time", move |row| life(row).first_allocation)
            .number("First access time", move |row| life(row).first_access)
            .number("Last access time", move |row| life(row).last_access)
            .number("Last deallocation time", move |row| life(row).last_release)
            .number("Bytes loaded", |row| row.usage.bytes_loaded)
            .number("Bytes stored", |row| row.usage.bytes_stored)
            .number("Load operations", |row| row.usage.loads)
            .number("Store operations", |row| row.usage.stores)
            .truth("Known allocation point", |row| row.structure.storage != Storage::Unknown)
            .names("origin", origin);
        if structures.iter().any(|row| row.structure.tag.is_some()) {
            columns = columns.text("Tag", |row| row.structure.tag.clone().unwrap_or_default());
        }
        let columns = columns
            .names("variable name", |row| row.structure.variable.as_deref().map(|name| (name, name)))
            .names("function name", |row| names_of(&row.structure.function))
            .place(|row| (row.structure.file.clone(), row.structure.line))
            .text("Description", |row| row.description.clone());
        writer.rows("Data-structure accesses", &columns, structures)
    }

    fn strides(&self, writer: &mut Writer) -> Result<()> {
        let Some(strides) = &self.report.strides else { return Ok(()) };
        let mut columns = Columns::<Strides>::new()
            .text("Instruction", |row| format!("{:?} #{}", row.site.direction, row.site.number).to_lowercase())
            .number("Word size", |row| row.site.bytes)
            .truth("Load", |row| row.site.direction == Direction::Load)
            .text("Demangled symbol reference", |row| row.site.variable.clone().unwrap_or_default())
            .identity(|row| self.by_name.get(&*row.function).copied())
            .place(|row| (row.site.file.clone(), row.site.line))
            .truth("Constant address", |row| row.site.is_constant);
        let steps = [0, 1, 2, 4, 8, 16, 32, 64].map(|words| format!("{words} word strides"));
        let headings = steps.iter().map(String::as_str).chain(["Other strides", "Total backward strides"]);
        for (bin, heading) in headings.enumerate() {
            columns = columns.number(heading, move |row| row.bins[bin]);
        }
        writer.rows("Strided accesses", &columns, strides)
    }

    fn program(&self) -> Vec<(&'static str, u64)> {
        let report = self.report;
        let mut pairs = totals(&report.totals.counts);
        if let Some(callees) = &report.callees {
            let uncounted = callees.iter().filter(|callee| !callee.what.instrumented).map(|callee| callee.count);
            pairs.push(("Inferred function-return operations", uncounted.sum()));
        }
        pairs.extend(report.totals.unique_bytes.map(|bytes| ("Unique addresses loaded or stored", bytes)));
        if report.features.footprint {
            let points: Vec<_> = running_coverage(&report.footprint_histogram).collect();
            let all = points.last().map_or(0, |&(_, accesses)| accesses);
            let half = points.iter().find(|&&(_, accesses)| 2 * accesses >= all).map_or(0, |&(bytes, _)| bytes);
            pairs.push(("Bytes needed to cover half of all dynamic loads and stores", half));
        }
        if let Some(reuse) = &report.reuse_distance {
            pairs.push(("Median reuse distance", reuse.median.unwrap_or(u64::MAX)));
            pairs.push(("MAD reuse distance", reuse.median_absolute_deviation.unwrap_or(0)));
        }
        if let Some(vectors) = &report.vectors {
            let sum = |weight| report.sum_over_vectors(weight).unwrap_or(0);
            pairs.push(("Vector operations", total(vectors)));
            pairs.push(("Total vector elements", sum(|kind| kind.elements)));
            pairs.push(("Total vector-element bits", sum(|kind| kind.element_bits)));
        }
        pairs
    }

    fn instructions(&self, writer: &mut Writer) -> Result<()> {
        let report = self.report;
        if let Some(types) = &report.types {
            // Types that differ only in what the label does not say share a key.
            let mut counts = BTreeMap::<String, u64>::new();
            for line in types {
                let mut label = type_label(line.what);
                label[..1].make_ascii_uppercase();
                *counts.entry(label).or_default() += line.count;
            }
            writer.numbers("Memory accesses by data type", counts)?;
        }
        if let Some(mix) = &report.instruction_mix {
            writer.numbers("Instruction mix", mix.iter().map(|line| (&line.what.opcode, line.count)))?;
        }
        let Some(dependencies) = &report.dependencies else { return Ok(()) };
        let operand = |line: &Counted<Dependency>, position: usize| line.what.operands.get(position).cloned();
        let columns = Columns::<Counted<Dependency>>::new()
            .text("Opcode", |line| line.what.opcode.clone())
            .text("Dependency 1", move |line| operand(line, 0).unwrap_or_default())
            .text("Dependency 2", move |line| operand(line, 1).unwrap_or_default())
            .truth("More dependencies", |line| line.what.has_more)
            .number("Tally", |line| line.count);
        writer.rows("Instruction dependencies", &columns, dependencies)
    }

    fn locality(&self, writer: &mut Writer) -> Result<()> {
        let report = self.report;
        let pairs =
            |first, second| Columns::<(u64, u64)>::new().number(first, |pair| pair.0).number(second, |pair| pair.1);
        if report.features.footprint {
            let points = coverage_in_steps(&report.footprint_histogram, LOCALITY_STEPS);
            let rows = points.into_iter().map(|(bytes, accesses)| (bytes, accesses as u64));
            writer.rows("Memory locality", &pairs("Capacity in bytes", "Maximum possible hit count"), rows)?;
        }
        if report.features.reuse() {
            let rows = report.reuse_histogram.iter().map(|(&distance, &count)| (distance, count));
            writer.rows("Reuse distance", &pairs("Distance in bytes", "Tally"), rows)?;
        }
        Ok(())
    }
}

fn write_caches(caches: &Caches, shape: Shape, writer: &mut Writer) -> Result<()> {
    let line_bytes = shape.line_bytes.into();
    let columns = Columns::<[u64; 3]>::new()
        .number("Set size", |row| row[0])
        .number("LRU search distance", |row| row[1])
        .number("Tally", |row| row[2]);
    for (name, hits) in caches.named() {
        let summary =
            [("Total cache accesses", hits.accesses), ("Cold misses", hits.cold_misses), ("Line size", line_bytes)];
        writer.numbers(&format!("{name} summary"), summary)?;
        let rows = hits.by_sets().flat_map(|(sets, depths)| depths.iter().map(move |(&at, &count)| [sets, at, count]));
        writer.rows(&format!("{name} model data"), &columns, rows)?;
    }
    let summary = [
        ("Modeled line size (bytes)", line_bytes),
        ("Cache accesses", caches.private.accesses),
        ("Aligned memory operations", caches.aligned),
        ("Misaligned memory operations", caches.misaligned),
    ];
    writer.numbers("Cache model", summary)
}
