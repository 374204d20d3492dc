//! Prints a report as Byfl's manual does. Users' scripts and our converters read this text, so its form is fixed.

use crate::abi::STRIDE_BINS;
use crate::cost::{COLUMNS, Counts, Direction, Element, MemoryType, VectorKind};
use crate::numbers::Style;
use crate::report::{Callee, Counted, DataStructure, Function, Opcode, Report, Reuse, Section, Strides, total};
use std::fmt::{Display, Write as _};
use std::io::{Result, Write};
use std::path::Path;

const STRIDE_COLUMNS: [&str; STRIDE_BINS] = [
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

/// Writes the report one line at a time, and starts every line with `prefix`. `style` is for the summary, and the
/// tables have bare digits. `binary` is the file that has got the binary output.
pub fn write(report: &Report, binary: Option<&Path>, prefix: &str, style: &Style, out: &mut dyn Write) -> Result<()> {
    let mut printer =
        Printer { out, prefix, style, buffer: String::new(), summary_tag: String::new(), needs_rule: true };
    printer.line(format_args!("BYFL_INFO: Byfl command line: {}", report.options))?;
    for warning in &report.warnings {
        printer.line(format_args!("BYFL_WARNING: {warning}"))?;
    }
    if let Some(blocks) = &report.blocks {
        printer.row("BYFL_BB_HEADER:", &COLUMNS, "")?;
        for line in blocks.iter() {
            printer.row("BYFL_BB:       ", &line.counts.columns(), "")?;
        }
    }
    if let Some(functions) = &report.functions {
        printer.function_table(functions, report.features.unique_bytes)?;
    }
    if let Some(callees) = &report.callees {
        printer.callee_table(callees)?;
    }
    if let Some(vectors) = &report.vectors {
        printer.vector_table(vectors, report.functions.as_deref())?;
    }
    if let Some(strides) = &report.strides {
        printer.stride_table(strides)?;
    }
    if let Some(structures) = &report.data_structures {
        printer.structure_table(structures)?;
    }
    if let Some(dependencies) = &report.dependencies {
        printer.row("BYFL_DEPS_HEADER:", &["Tally"], "Instruction")?;
        for line in dependencies {
            printer.row("BYFL_DEPS:       ", &[line.count], &line.what.to_string())?;
        }
    }
    for (name, figures) in report.categories.iter().flatten() {
        printer.summary(&format!("BYFL_SUMMARY({name})"), &Report::of_counts(figures.counts))?;
    }
    printer.summary("BYFL_SUMMARY", report)?;
    if let Some(path) = binary {
        printer.line(format_args!("BYFL_INFO: More detailed counter data was written to {}", path.display()))?;
    }
    Ok(())
}

struct Printer<'a> {
    out: &'a mut dyn Write,
    prefix: &'a str,
    style: &'a Style,
    /// This is reused, since a table of blocks can have millions of lines.
    buffer: String,
    summary_tag: String,
    /// The summary has had a figure since its last rule.
    needs_rule: bool,
}

/// The tables.
impl Printer<'_> {
    fn line(&mut self, text: impl Display) -> Result<()> {
        self.buffer.clear();
        let _ = write!(self.buffer, "{}{text}", self.prefix);
        // A name may hold anything, and must not start a line of its own.
        if self.buffer.contains(char::is_control) {
            self.buffer = self.buffer.replace(char::is_control, "?");
        }
        self.buffer.push('\n');
        self.out.write_all(self.buffer.as_bytes())
    }

    /// Writes a tag, then the cells in columns of one width, and then any `rest`.
    fn row(&mut self, tag: &str, cells: &[impl Display], rest: &str) -> Result<()> {
        let cells = std::fmt::from_fn(|out| cells.iter().try_for_each(|cell| write!(out, " {cell:>20}")));
        let space = if rest.is_empty() { "" } else { " " };
        self.line(format_args!("{tag}{cells}{space}{rest}"))
    }

    fn function_table(&mut self, functions: &[Function], has_unique_bytes: bool) -> Result<()> {
        let mut headings = COLUMNS.to_vec();
        if has_unique_bytes {
            headings.push("Uniq_bytes");
        }
        headings.extend(["Cond_brs", "Invocations"]);
        let deepest = functions.iter().filter_map(|function| function.callers.as_ref()).map(Vec::len).max();
        let mut name_headings = "Function".to_owned();
        for level in 1..=deepest.unwrap_or(0) {
            name_headings += &format!(" Parent_func_{level}");
        }
        self.row("BYFL_FUNC_HEADER:", &headings, &name_headings)?;

        for function in functions {
            let figures = &function.figures;
            let mut cells = figures.counts.columns().to_vec();
            cells.extend(figures.unique_bytes);
            cells.extend([figures.counts.conditional_branches, function.invocations]);
            self.row("BYFL_FUNC:       ", &cells, &call_path(function))?;
        }
        Ok(())
    }

    fn callee_table(&mut self, callees: &[Counted<Callee>]) -> Result<()> {
        self.line("BYFL_CALLEE_HEADER:   Invocations Byfl Function")?;
        for Counted { what: callee, count } in callees {
            let instrumented = if callee.instrumented { "Yes" } else { "No" };
            let mut rest = format!("{instrumented:4} {}", callee.demangled);
            if callee.name != callee.demangled {
                rest += &format!(" [{}]", callee.name);
            }
            self.row("BYFL_CALLEE:", &[count], &rest)?;
        }
        Ok(())
    }

    /// With `-bf-by-func` the table has each function's lines, in place of the whole program's.
    fn vector_table(&mut self, whole: &[Counted<VectorKind>], functions: Option<&[Function]>) -> Result<()> {
        let last_heading = if functions.is_some() { " Function" } else { "" };
        self.row("BYFL_VECTOR_HEADER:", &["Elements", "Elt_bits"], &format!("Type {:>20}{last_heading}", "Tally"))?;
        let Some(functions) = functions else { return self.vector_rows(whole, "") };
        for function in functions {
            let lines = function.vectors.as_deref().unwrap_or_default();
            self.vector_rows(lines, &format!(" {}", call_path(function)))?;
        }
        Ok(())
    }

    fn vector_rows(&mut self, lines: &[Counted<VectorKind>], ending: &str) -> Result<()> {
        for Counted { what: kind, count } in lines {
            let element = if kind.float { "FP" } else { "Int" };
            let rest = format!("{element:4} {count:>20}{ending}");
            self.row("BYFL_VECTOR:       ", &[kind.elements, kind.element_bits], &rest)?;
        }
        Ok(())
    }

    fn stride_table(&mut self, sites: &[Strides]) -> Result<()> {
        self.row("BYFL_STRIDE_HEADER:", &STRIDE_COLUMNS, "Access Bytes Function Place")?;
        for Strides { function, site, bins } in sites {
            let access = format!("{:?}", site.direction).to_lowercase();
            let place = match (&site.file, site.line) {
                (Some(file), Some(line)) => format!("{file}:{line}"),
                _ => "?".into(),
            };
            let rest = format!("{access:6} {:>5} {function}#{} {place}", site.bytes, site.number);
            self.row("BYFL_STRIDE:       ", bins, &rest)?;
        }
        Ok(())
    }

    fn structure_table(&mut self, structures: &[DataStructure]) -> Result<()> {
        self.row("BYFL_DATA_HEADER:", &COLUMNS[..4], "Description")?;
        for DataStructure { description, usage, .. } in structures {
            let cells = [usage.bytes_loaded, usage.bytes_stored, usage.loads, usage.stores];
            self.row("BYFL_DATA:       ", &cells, description)?;
        }
        Ok(())
    }
}

/// The summary, whose parts are separated by rules.
impl Printer<'_> {
    fn summary(&mut self, tag: &str, report: &Report) -> Result<()> {
        self.summary_tag = tag.into();
        self.needs_rule = true;
        let counts = &report.totals.counts;
        let unique_bytes = report.totals.unique_bytes;
        self.rule()?;

        self.totals(counts, unique_bytes)?;
        if let Some(reuse) = &report.reuse_distance {
            self.reuse_distance(reuse)?;
        }
        self.rule()?;

        for line in report.types.iter().flatten() {
            self.figure(line.count, type_label(line.what))?;
        }
        self.rule()?;

        self.bits(counts, unique_bytes)?;
        self.rule()?;

        self.bulk_bytes(counts.memset_bytes, "stored", counts.memset_calls, "memset()")?;
        self.bulk_bytes(counts.memcpy_bytes, "loaded and stored", counts.memcpy_calls, "memcpy() or memmove()")?;
        self.rule()?;

        if let Some(vectors) = &report.vectors {
            self.figure(total(vectors), "vector operations (FP & int)")?;
        }
        self.ratios(report, Section::Vectors)?;
        self.rule()?;

        if let Some(mix) = &report.instruction_mix {
            self.instruction_mix(mix)?;
        }
        self.rule()?;

        for point in report.footprint.iter().flatten() {
            let percent = self.style.write(format_args!("{:.1}", point.percent));
            self.figure(point.bytes, format_args!("bytes cover {percent:>5}% of memory accesses"))?;
        }
        self.rule()?;

        for section in [Section::Operations, Section::Bytes, Section::UniqueBytes] {
            self.ratios(report, section)?;
            self.rule()?;
        }

        if let Some((caches, shape)) = report.caches.as_ref().zip(report.features.cache) {
            let [aligned, misaligned] = [caches.aligned, caches.misaligned].map(|count| self.style.write(count));
            let line_bytes = shape.line_bytes;
            let cause =
                format!("{aligned} aligned + {misaligned} misaligned memory ops; line size = {line_bytes} bytes");
            self.figure(caches.private.accesses, format_args!("cache lines accessed (due to {cause})"))?;
        }
        self.rule()
    }

    fn summary_line(&mut self, text: impl Display) -> Result<()> {
        let line = format!("{}: {text}", self.summary_tag);
        self.line(line)
    }

    fn figure(&mut self, value: impl Display, label: impl Display) -> Result<()> {
        self.needs_rule = true;
        let value = self.style.write(value);
        self.summary_line(format_args!("{value:>25} {label}"))
    }

    /// Writes a sum, with its terms in brackets.
    fn sum(&mut self, label: &str, terms: &[(u64, &str)]) -> Result<()> {
        let sum: u64 = terms.iter().map(|(value, _)| value).sum();
        let terms: Vec<_> = terms.iter().map(|(value, name)| format!("{} {name}", self.style.write(value))).collect();
        self.figure(sum, format_args!("{label} ({})", terms.join(" + ")))
    }

    /// Ends a part of the summary, unless that is empty.
    fn rule(&mut self) -> Result<()> {
        if self.needs_rule {
            self.needs_rule = false;
            self.summary_line(format_args!("{:-<65}", ""))?;
        }
        Ok(())
    }

    fn totals(&mut self, counts: &Counts, unique_bytes: Option<u64>) -> Result<()> {
        self.sum("bytes", &[(counts.bytes_loaded, "loaded"), (counts.bytes_stored, "stored")])?;
        if let Some(bytes) = unique_bytes {
            self.figure(bytes, "unique bytes")?;
        }
        self.figure(counts.flops, "flops")?;
        self.figure(counts.integer_ops, "integer ops")?;
        self.sum("memory ops", &[(counts.loads, "loads"), (counts.stores, "stores")])?;
        let branches = [
            (counts.unconditional_branches, "unconditional and direct"),
            (counts.conditional_branches, "conditional or indirect"),
            (counts.other_branches, "other"),
        ];
        self.sum("branch ops", &branches)?;
        self.figure(counts.ops(), "TOTAL OPS")
    }

    fn reuse_distance(&mut self, reuse: &Reuse) -> Result<()> {
        match (reuse.median, reuse.median_absolute_deviation) {
            (Some(median), Some(deviation)) => {
                self.figure(median, format!("median reuse distance (+/- {})", self.style.write(deviation)))
            }
            _ => self.summary_line(format_args!("{:>25} median reuse distance", "infinite")),
        }
    }

    fn bits(&mut self, counts: &Counts, unique_bytes: Option<u64>) -> Result<()> {
        self.sum("bits", &[(8 * counts.bytes_loaded, "loaded"), (8 * counts.bytes_stored, "stored")])?;
        if let Some(bytes) = unique_bytes {
            self.figure(8 * bytes, "unique bits")?;
        }
        self.figure(counts.flop_bits, "flop bits")?;
        self.figure(counts.op_bits, "op bits (excluding memory ops)")
    }

    fn bulk_bytes(&mut self, bytes: u64, verb: &str, calls: u64, callee: &str) -> Result<()> {
        if calls == 0 {
            return Ok(());
        }
        let noun = if calls == 1 { "call" } else { "calls" };
        self.figure(bytes, format!("bytes {verb} by {} {noun} to {callee}", self.style.write(calls)))
    }

    fn instruction_mix(&mut self, mix: &[Counted<Opcode>]) -> Result<()> {
        let mut lines: Vec<_> = mix.iter().map(|line| (line.count, line.what.opcode.as_str())).collect();
        lines.push((total(mix), "TOTAL"));
        let width = lines.iter().map(|(_, name)| name.len()).max().unwrap_or(0);
        for (count, name) in lines {
            self.figure(count, format_args!("{name:width$} instructions executed"))?;
        }
        Ok(())
    }

    fn ratios(&mut self, report: &Report, section: Section) -> Result<()> {
        for ratio in report.ratios.iter().filter(|ratio| ratio.section == section) {
            if let Some(value) = ratio.value {
                self.figure(format_args!("{value:.4}"), ratio.label)?;
            }
        }
        Ok(())
    }
}

/// Returns the function's symbol, followed by its callers'.
fn call_path(function: &Function) -> String {
    let mut path = function.identity.name.clone();
    for caller in function.callers.iter().flatten() {
        path.push(' ');
        path.push_str(caller);
    }
    path
}

pub(crate) fn type_label(MemoryType { direction, vector, bits, element }: MemoryType) -> String {
    let width = bits.map_or("oddly sized".into(), |bits| format!("{bits}-bit"));
    let values = match element {
        Element::Integer => format!("{width} integers"),
        Element::Float => format!("{width} floating-point values"),
        Element::Pointer => "pointers".into(),
        Element::Other => format!("{width} \"other\" values (not integers or FP values)"),
    };
    let accesses = if direction == Direction::Load { "loads" } else { "stores" };
    let vectors_of = if vector { "vectors of " } else { "" };
    format!("{accesses} of {vectors_of}{values}")
}
