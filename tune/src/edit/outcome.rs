//! What `cere try` has found. The fields are those of the JSON.

use crate::compile::Complaint;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// No machine code differs.
    Unchanged,
    Ok,
    WrongResult,
    CompileError,
    /// The stored memory does not fit the edit.
    NeedsCapture,
}

#[derive(Serialize)]
pub struct RegionSpeedup {
    pub name: String,
    #[serde(skip)]
    pub label: String,
    /// The percentage of the run that its slices stand for.
    pub coverage: f64,
    pub speedup: f64,
    pub interval: [f64; 2],
}

#[derive(Serialize)]
pub struct Outcome {
    pub status: Status,
    /// What is wrong, or why an edit that is right has no speed-up.
    pub reason: Option<String>,
    pub predicted_speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// The percentage of the run that no slice stands for, and that is taken to keep its time.
    pub unseen: Option<f64>,
    /// Whether it is slower than the user allows, beyond the noise.
    pub too_slow: bool,
    pub changed: Vec<String>,
    pub functions: Vec<String>,
    /// The changed functions whose new code no replay has run.
    pub unexercised: Vec<String>,
    /// The edited lines of the other functions that no replay has run, as `FILE:LINE`.
    pub unchecked_lines: Vec<String>,
    /// What else could not be checked.
    pub notes: Vec<String>,
    pub regions: Vec<RegionSpeedup>,
    pub compile_seconds: f64,
    #[serde(skip)]
    pub compiler_output: String,
}

impl Outcome {
    /// The outcome for edits of these files that change no code.
    pub(super) fn new(changed: Vec<String>) -> Self {
        Self {
            status: Status::Unchanged,
            reason: None,
            predicted_speedup: Some(1.0),
            interval: Some([1.0; 2]),
            unseen: None,
            too_slow: false,
            changed,
            functions: Vec::new(),
            unexercised: Vec::new(),
            unchecked_lines: Vec::new(),
            notes: Vec::new(),
            regions: Vec::new(),
            compile_seconds: 0.0,
            compiler_output: String::new(),
        }
    }

    fn failed(self, status: Status, reason: String) -> Self {
        Self { status, reason: Some(reason), predicted_speedup: None, interval: None, ..self }
    }

    pub(super) fn needs_capture(self, reason: String) -> Self {
        self.failed(Status::NeedsCapture, reason)
    }

    pub(super) fn wrong_result(self, reason: String) -> Self {
        self.failed(Status::WrongResult, reason)
    }

    pub(super) fn compile_error(self, Complaint { first_error, output }: Complaint) -> Self {
        Self { compiler_output: output, ..self.failed(Status::CompileError, first_error) }
    }
}
