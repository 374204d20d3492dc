//! The figures that are held against a target, and the Markdown tables that show all figures.

use anyhow::Result;
use serde::Serialize;

/// One measured figure beside its target.
#[derive(Serialize)]
pub struct Score {
    pub measure: &'static str,
    pub value: f64,
    /// This is `>=` or `<=`.
    pub relation: &'static str,
    pub target: f64,
    pub met: bool,
}

impl Score {
    pub fn at_most(measure: &'static str, value: f64, target: f64) -> Self {
        Self { measure, value, relation: "<=", target, met: value <= target }
    }

    pub fn at_least(measure: &'static str, value: f64, target: f64) -> Self {
        Self { measure, value, relation: ">=", target, met: value >= target }
    }

    pub fn verdict(&self) -> &'static str {
        if self.met { "met" } else { "**missed**" }
    }
}

/// What one kind of measurement found on the real programs.
pub struct Results {
    /// The figures of each program.
    pub programs: serde_json::Value,
    /// The same figures as a table.
    pub table: String,
    pub scores: Vec<Score>,
}

impl Results {
    pub fn new(programs: &[impl Serialize], table: String, scores: Vec<Score>) -> Result<Self> {
        Ok(Self { programs: serde_json::to_value(programs)?, table, scores })
    }

    pub fn empty() -> Self {
        Self { programs: serde_json::json!([]), table: String::new(), scores: Vec::new() }
    }
}

/// Makes a Markdown table. The `headings` and each row have ` | ` between their cells.
pub fn table(headings: &str, rows: impl IntoIterator<Item = String>) -> String {
    let mut text = format!("| {headings} |\n|{}\n", "---|".repeat(headings.split('|').count()));
    for row in rows {
        text += &format!("| {row} |\n");
    }
    text
}

pub fn table_of_scores(scores: &[Score]) -> String {
    let row = |score: &Score| {
        format!("{} | {:.2} | {} {} | {}", score.measure, score.value, score.relation, score.target, score.verdict())
    };
    table("Measure | Measured | Target | ", scores.iter().map(row))
}

pub fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

pub fn least(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::INFINITY, f64::min)
}

/// The result is never below zero.
pub fn most(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, f64::max)
}
