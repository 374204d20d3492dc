//! The result of a count. Its fields are the documented JSON, and its text has the format of Intel-SDE-FLOPS.

use cere_instructions::{Class, Precision, Tally};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub threads: Vec<Thread>,
    pub sum: Tally,
    pub classes: Vec<ClassCount>,
    /// These are sorted by their operations, the most first, and then by their instructions.
    pub functions: Vec<Function>,
    /// What a reader must know to trust the figures.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Thread {
    /// Threads are numbered from zero, in the order in which they started.
    pub tid: u32,
    pub os_tid: i32,
    pub pid: Option<i32>,
    /// The last executable that the thread ran.
    pub program: Option<String>,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Debug, Serialize)]
pub struct ClassCount {
    pub class: Class,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Debug, Serialize)]
pub struct Function {
    /// The function's symbol, if the file has one.
    pub name: Option<String>,
    /// The executable or library that holds it.
    pub object: String,
    /// Its start, as the file's headers number it. This is `None` for the code that is in no known function.
    pub address: Option<u64>,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Report {
    pub(crate) fn of(threads: Vec<Thread>) -> Self {
        let mut sum = Tally::default();
        for thread in &threads {
            sum += thread.tally;
        }
        Self { threads, sum, ..Self::default() }
    }

    pub(crate) fn with_classes(self, classes: BTreeMap<Class, Tally>) -> Self {
        let classes = classes.into_iter().map(|(class, tally)| ClassCount { class, tally }).collect();
        Self { classes, ..self }
    }

    /// Returns the report of one thread that does the work of each run, as many times as stands beside it.
    pub fn weighted(runs: Vec<(Self, u64)>) -> Self {
        let mut tally = Tally::default();
        let mut classes = BTreeMap::<Class, Tally>::new();
        for (run, times) in runs {
            tally += run.sum.times(times);
            for count in run.classes {
                *classes.entry(count.class).or_default() += count.tally.times(times);
            }
        }
        let thread = Thread { tid: 0, os_tid: 0, pid: None, program: None, tally };
        Self::of(vec![thread]).with_classes(classes)
    }

    /// Scripts expect the lines for single and double precision. The others appear only when they are not zero.
    fn shown_precisions(&self) -> impl Iterator<Item = Precision> {
        Precision::ALL.into_iter().filter(|&precision| {
            matches!(precision, Precision::Single | Precision::Double) || self.sum[precision].total() > 0
        })
    }

    fn write_thread(&self, out: &mut fmt::Formatter, thread: &Thread) -> fmt::Result {
        let tally = &thread.tally;
        writeln!(out, "TID: {} (OS-TID: {}):", thread.tid, thread.os_tid)?;
        for precision in self.shown_precisions() {
            writeln!(out, "\tUnmasked {} prec. FLOPs: {}", precision.name(), tally[precision].unmasked)?;
            writeln!(out, "\tMasked {} prec. FLOPs: {}", precision.name(), tally[precision].masked)?;
        }
        writeln!(out, "\tInstructions executed: {}", tally.instructions)?;
        writeln!(out, "\tFMA instructions executed: {}", tally.fma_instructions)?;
        writeln!(out, "\tTotal bytes written: {}", tally.bytes_written)?;
        writeln!(out, "\tTotal bytes read: {}", tally.bytes_read)?;
        writeln!(out, "\tArithmetic intensity (approx.): {:.6} (EXPERIMENTAL)", printed_intensity(tally))
    }

    fn write_sum(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sum = &self.sum;
        writeln!(out, "{}\nSum:", "=".repeat(45))?;
        for precision in self.shown_precisions() {
            let (initial, rest) = precision.name().split_at(1);
            writeln!(out, "\t{}{rest} prec. FLOPs: {}", initial.to_uppercase(), sum[precision].total())?;
        }
        writeln!(out, "\tTotal instructions executed: {}", sum.instructions)?;
        writeln!(out, "\tTotal FMA instructions executed: {}", sum.fma_instructions)?;
        writeln!(out, "\tTotal bytes written: {}", sum.bytes_written)?;
        writeln!(out, "\tTotal bytes read: {}", sum.bytes_read)?;
        write!(out, "\tTotal arithmetic intensity (approx.): {:.6} (EXPERIMENTAL)", printed_intensity(sum))
    }
}

/// The text always has a number, even for code that accessed no memory.
fn printed_intensity(tally: &Tally) -> f64 {
    match tally.intensity() {
        Some(intensity) => intensity,
        None if tally.flops() == 0 => 0.0,
        None => f64::INFINITY,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "Version: 1.1")?;
        for thread in &self.threads {
            self.write_thread(out, thread)?;
        }
        self.write_sum(out)
    }
}
