//! The result of a count, and its text in the format of Intel-SDE-FLOPS.

use crate::tally::{Class, Precision, Tally};
use serde::Serialize;
use std::fmt;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub threads: Vec<Thread>,
    pub sum: Tally,
    pub classes: Vec<ClassCount>,
    /// With the most operations first, and then the most instructions.
    pub functions: Vec<Function>,
    /// What a reader must know to trust the figures.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Thread {
    /// From zero, in the order in which the threads started.
    pub tid: u32,
    pub os_tid: i32,
    pub pid: Option<i32>,
    /// The last executable that it ran.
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
    /// Its symbol, where the file has one.
    pub name: Option<String>,
    pub object: String,
    /// Where it starts, as the file's headers number it. Code in no known function has none.
    pub address: Option<u64>,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Report {
    /// One thread that does the work of each run, that many times.
    pub fn weighted(runs: Vec<(Self, u64)>) -> Self {
        let (mut tally, mut classes) = (Tally::default(), std::collections::BTreeMap::<_, Tally>::new());
        for (run, times) in &runs {
            tally += run.sum.times(*times);
            run.classes.iter().for_each(|one| *classes.entry(one.class).or_default() += one.tally.times(*times));
        }
        let classes = classes.into_iter().map(|(class, tally)| ClassCount { class, tally }).collect();
        Self { classes, ..Self::of(vec![Thread { tid: 0, os_tid: 0, pid: None, program: None, tally }]) }
    }

    pub(crate) fn of(threads: Vec<Thread>) -> Self {
        let mut sum = Tally::default();
        threads.iter().for_each(|thread| sum += thread.tally);
        Self { threads, sum, ..Self::default() }
    }
}

fn intensity(tally: &Tally) -> f64 {
    tally.intensity().unwrap_or(if tally.flops() == 0 { 0.0 } else { f64::INFINITY })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Scripts know the lines for single and double precision. Others appear only when there is something to say.
        let shown = || Precision::ALL.into_iter().filter(|&one| one <= Precision::Double || self.sum[one].total() > 0);
        writeln!(f, "Version: 1.1")?;
        for Thread { tid, os_tid, tally, .. } in &self.threads {
            writeln!(f, "TID: {tid} (OS-TID: {os_tid}):")?;
            for precision in shown() {
                writeln!(f, "\tUnmasked {} prec. FLOPs: {}", precision.name(), tally[precision].unmasked)?;
                writeln!(f, "\tMasked {} prec. FLOPs: {}", precision.name(), tally[precision].masked)?;
            }
            writeln!(f, "\tInstructions executed: {}", tally.instructions)?;
            writeln!(f, "\tFMA instructions executed: {}", tally.fma_instructions)?;
            writeln!(f, "\tTotal bytes written: {}", tally.bytes_written)?;
            writeln!(f, "\tTotal bytes read: {}", tally.bytes_read)?;
            writeln!(f, "\tArithmetic intensity (approx.): {:.6} (EXPERIMENTAL)", intensity(tally))?;
        }
        writeln!(f, "{}\nSum:", "=".repeat(45))?;
        for precision in shown() {
            let (initial, rest) = precision.name().split_at(1);
            writeln!(f, "\t{}{rest} prec. FLOPs: {}", initial.to_uppercase(), self.sum[precision].total())?;
        }
        writeln!(f, "\tTotal instructions executed: {}", self.sum.instructions)?;
        writeln!(f, "\tTotal FMA instructions executed: {}", self.sum.fma_instructions)?;
        writeln!(f, "\tTotal bytes written: {}", self.sum.bytes_written)?;
        writeln!(f, "\tTotal bytes read: {}", self.sum.bytes_read)?;
        write!(f, "\tTotal arithmetic intensity (approx.): {:.6} (EXPERIMENTAL)", intensity(&self.sum))
    }
}
