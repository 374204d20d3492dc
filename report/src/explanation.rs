//! Why a region takes its time, as `cere explain` has kept it, with the sentences that the command and the page share.

use crate::numbers::rounded;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Explanation {
    pub lines: Vec<Line>,
    pub called_lines: Vec<Line>,
    pub hottest_loop: Option<HottestLoop>,
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
pub struct Line {
    pub file: String,
    pub line: u32,
    pub text: String,
    pub percent: f64,
    pub remarks: Vec<String>,
}

impl Line {
    /// It is empty for a line without samples.
    pub fn share(&self) -> String {
        if self.percent > 0.0 { format!("{:.1}", self.percent) } else { String::new() }
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

#[derive(Deserialize)]
pub struct HottestLoop {
    place: String,
    percent: f64,
    instructions: usize,
    vector_bits: Option<u32>,
    cycles_per_iteration: Option<f64>,
    bottleneck: Option<String>,
    has_branches: bool,
}

impl HottestLoop {
    pub fn sentences(&self) -> Vec<String> {
        let Self { place, percent, instructions, .. } = self;
        let width = self.vector_bits.map_or("is scalar".into(), |bits| format!("uses {bits}-bit vectors"));
        let mut sentences = vec![format!(
            "The hottest loop of machine code is at {place}, with {percent:.0}% of the samples. It has {instructions} instructions, and {width}."
        )];
        if let Some((cycles, bottleneck)) = self.cycles_per_iteration.zip(self.bottleneck.as_ref()) {
            let branches =
                if self.has_branches { ", every branch inside is run through and its calls are free" } else { "" };
            sentences.push(format!(
                "If its data is in the nearest cache{branches}, llvm-mca expects {} cycles an iteration, bound by {bottleneck}.",
                rounded(cycles)
            ));
        }
        sentences
    }
}
