//! A report as Byfl's manual prints it.

use crate::cost::{COLUMNS, Direction, Element, MemoryType, VectorKind};
use crate::numbers::Style;
use crate::report::{Counted, Function, Report, Reuse, Section, Strides, total};
use std::fmt::{Display, Write as _};
use std::io::{Result, Write};

const STRIDE_COLUMNS: [&str; 10] = [
    "Stride_0",
    "Stride_1",
    "Stride_2",
    "Stride_4",
    "Stride_8",
    "Stride_16",
    "Stride_32",
    "Stride_64",
    "Other",
    "Backward",
];

struct Page<'a> {
    out: &'a mut dyn Write,
    prefix: &'a str,
    style: &'a Style,
    /// Reused, since a table of blocks can have millions of lines.
    line: String,
    owes_rule: bool,
}

/// Starts every line with `prefix`. `style` is for the summary; the tables have bare digits.
pub fn write(report: &Report, prefix: &str, style: &Style, out: &mut dyn Write) -> Result<()> {
    let mut page = Page { out, prefix, style, line: String::new(), owes_rule: true };
    page.put(format_args!("BYFL_INFO: Byfl command line: {}", report.options))?;
    report.warnings.iter().try_for_each(|warning| page.put(format_args!("BYFL_WARNING: {warning}")))?;
    if let Some(blocks) = &report.blocks {
        page.row("BYFL_BB_HEADER:", &COLUMNS, "")?;
        blocks.iter().try_for_each(|block| page.row("BYFL_BB:       ", block, ""))?;
    }
    page.functions(report)?;
    page.vectors(report)?;
    report.strides.iter().try_for_each(|strides| page.strides(strides))?;
    page.summary(report)
}

fn path(function: &Function) -> String {
    let callers = function.callers.iter().flatten();
    callers.fold(function.identity.name.clone(), |path, caller| path + " " + caller)
}

fn type_label(MemoryType { direction, vector, bits, element }: MemoryType) -> String {
    let width = bits.map_or("oddly sized".into(), |bits| format!("{bits}-bit"));
    let values = match element {
        Element::Integer => format!("{width} integers"),
        Element::Float => format!("{width} floating-point values"),
        Element::Pointer => "pointers".into(),
        Element::Other => format!("{width} \"other\" values (not integers or FP values)"),
    };
    let accesses = if direction == Direction::Load { "loads" } else { "stores" };
    format!("{accesses} of {}{values}", if vector { "vectors of " } else { "" })
}

impl Page<'_> {
    fn put(&mut self, text: impl Display) -> Result<()> {
        self.line.clear();
        let _ = write!(self.line, "{}{text}", self.prefix);
        // A name may hold anything, and must not start a line of its own.
        if self.line.contains(char::is_control) {
            self.line = self.line.replace(char::is_control, "?");
        }
        self.line.push('\n');
        self.out.write_all(self.line.as_bytes())
    }

    fn row(&mut self, tag: &str, cells: &[impl Display], rest: &str) -> Result<()> {
        let cells = std::fmt::from_fn(|out| cells.iter().try_for_each(|cell| write!(out, " {cell:>20}")));
        self.put(format_args!("{tag}{cells}{}{rest}", if rest.is_empty() { "" } else { " " }))
    }

    fn functions(&mut self, report: &Report) -> Result<()> {
        let Some((functions, callees)) = report.functions.as_ref().zip(report.callees.as_ref()) else { return Ok(()) };
        let unique = report.features.unique_bytes.then_some("Uniq_bytes");
        let headings: Vec<_> = COLUMNS.into_iter().chain(unique).chain(["Cond_brs", "Invocations"]).collect();
        let depth = functions.iter().filter_map(|function| Some(function.callers.as_ref()?.len())).max().unwrap_or(0);
        let names = (1..=depth).fold("Function".to_owned(), |names, level| format!("{names} Parent_func_{level}"));
        self.row("BYFL_FUNC_HEADER:", &headings, &names)?;
        for function @ Function { figures, invocations, .. } in functions {
            let cells = figures.counts.columns().into_iter().chain(figures.unique_bytes);
            let cells: Vec<_> = cells.chain([figures.counts.conditional_branches, *invocations]).collect();
            self.row("BYFL_FUNC:       ", &cells, &path(function))?;
        }
        self.put("BYFL_CALLEE_HEADER:   Invocations Byfl Function")?;
        callees.iter().try_for_each(|Counted { what, count }| {
            let mangled = if what.name == what.demangled { String::new() } else { format!(" [{}]", what.name) };
            let instrumented = if what.instrumented { "Yes" } else { "No" };
            self.row("BYFL_CALLEE:", &[count], &format!("{instrumented:4} {}{mangled}", what.demangled))
        })
    }

    fn vectors(&mut self, report: &Report) -> Result<()> {
        let Some(all) = &report.vectors else { return Ok(()) };
        let last = if report.functions.is_some() { " Function" } else { "" };
        self.row("BYFL_VECTOR_HEADER:", &["Elements", "Elt_bits"], &format!("Type {:>20}{last}", "Tally"))?;
        let mut rows = |lines: &[Counted<VectorKind>], last: &str| {
            lines.iter().try_for_each(|Counted { what, count }| {
                let rest = format!("{:4} {count:>20}{last}", if what.float { "FP" } else { "Int" });
                self.row("BYFL_VECTOR:       ", &[what.elements, what.element_bits], &rest)
            })
        };
        let Some(functions) = &report.functions else { return rows(all, "") };
        functions
            .iter()
            .try_for_each(|one| rows(one.vectors.as_deref().unwrap_or_default(), &format!(" {}", path(one))))
    }

    fn strides(&mut self, all: &[Strides]) -> Result<()> {
        self.row("BYFL_STRIDE_HEADER:", &STRIDE_COLUMNS, "Access Bytes Function Place")?;
        all.iter().try_for_each(|Strides { function, site, bins }| {
            let access = format!("{:?}", site.direction).to_lowercase();
            let place = site.file.as_ref().zip(site.line).map_or("?".into(), |(file, line)| format!("{file}:{line}"));
            let rest = format!("{access:6} {:>5} {function}#{} {place}", site.bytes, site.number);
            self.row("BYFL_STRIDE:       ", bins, &rest)
        })
    }

    fn say(&mut self, value: impl Display, label: impl Display) -> Result<()> {
        self.owes_rule = true;
        let value = self.style.write(value);
        self.put(format_args!("BYFL_SUMMARY: {value:>25} {label}"))
    }

    /// A sum, with its terms in brackets.
    fn sum(&mut self, label: &str, terms: &[(u64, &str)]) -> Result<()> {
        let parts: Vec<_> = terms.iter().map(|(term, what)| format!("{} {what}", self.style.write(term))).collect();
        self.say(terms.iter().map(|term| term.0).sum::<u64>(), format_args!("{label} ({})", parts.join(" + ")))
    }

    /// Ends a part of the summary, unless it is empty.
    fn rule(&mut self) -> Result<()> {
        if std::mem::take(&mut self.owes_rule) { self.put(format_args!("BYFL_SUMMARY: {:-<65}", "")) } else { Ok(()) }
    }

    fn ratios(&mut self, report: &Report, section: Section) -> Result<()> {
        for ratio in report.ratios.iter().filter(|ratio| ratio.section == section) {
            ratio.value.iter().try_for_each(|value| self.say(format_args!("{value:.4}"), ratio.label))?;
        }
        self.rule()
    }

    fn summary(&mut self, report: &Report) -> Result<()> {
        let (counts, unique) = (&report.totals.counts, report.totals.unique_bytes);
        self.rule()?;
        self.sum("bytes", &[(counts.bytes_loaded, "loaded"), (counts.bytes_stored, "stored")])?;
        unique.iter().try_for_each(|bytes| self.say(bytes, "unique bytes"))?;
        self.say(counts.flops, "flops")?;
        self.say(counts.integer_ops, "integer ops")?;
        self.sum("memory ops", &[(counts.loads, "loads"), (counts.stores, "stores")])?;
        let branches = [
            (counts.unconditional_branches, "unconditional and direct"),
            (counts.conditional_branches, "conditional or indirect"),
            (counts.other_branches, "other"),
        ];
        self.sum("branch ops", &branches)?;
        self.say(counts.ops(), "TOTAL OPS")?;
        match report.reuse_distance {
            Some(Reuse { median: Some(median), median_absolute_deviation: Some(deviation), .. }) => {
                self.say(median, format!("median reuse distance (+/- {})", self.style.write(deviation)))?
            }
            Some(_) => self.put(format_args!("BYFL_SUMMARY: {:>25} median reuse distance", "infinite"))?,
            None => {}
        }
        self.rule()?;

        report.types.iter().flatten().try_for_each(|line| self.say(line.count, type_label(line.what)))?;
        self.rule()?;

        self.sum("bits", &[(8 * counts.bytes_loaded, "loaded"), (8 * counts.bytes_stored, "stored")])?;
        unique.iter().try_for_each(|bytes| self.say(8 * bytes, "unique bits"))?;
        self.say(counts.flop_bits, "flop bits")?;
        self.say(counts.op_bits, "op bits (excluding memory ops)")?;
        self.rule()?;

        for (bytes, how, calls, callee) in [
            (counts.memset_bytes, "stored", counts.memset_calls, "memset()"),
            (counts.memcpy_bytes, "loaded and stored", counts.memcpy_calls, "memcpy() or memmove()"),
        ] {
            if calls > 0 {
                let noun = if calls == 1 { "call" } else { "calls" };
                self.say(bytes, format!("bytes {how} by {} {noun} to {callee}", self.style.write(calls)))?;
            }
        }
        self.rule()?;

        report.vectors.iter().try_for_each(|lines| self.say(total(lines), "vector operations (FP & int)"))?;
        self.ratios(report, Section::Vectors)?;

        if let Some(mix) = &report.instruction_mix {
            let lines = mix.iter().map(|line| (line.count, &*line.what.opcode)).chain([(total(mix), "TOTAL")]);
            let width = lines.clone().map(|line| line.1.len()).max().unwrap_or(0);
            for (count, name) in lines {
                self.say(count, format_args!("{name:width$} instructions executed"))?;
            }
        }
        self.rule()?;

        for point in report.footprint.iter().flatten() {
            let percent = self.style.write(format_args!("{:.1}", point.percent));
            self.say(point.bytes, format_args!("bytes cover {percent:>5}% of memory accesses"))?;
        }
        self.rule()?;
        [Section::Operations, Section::Bytes, Section::UniqueBytes]
            .into_iter()
            .try_for_each(|one| self.ratios(report, one))
    }
}
