//! A program that edits are tried on.

use crate::folder::Folder;
use crate::programs::Program;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// What we need of the JSON of `cere try`.
#[derive(Serialize, Deserialize)]
pub struct Tried {
    pub status: String,
    pub reason: Option<String>,
    pub predicted_speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub too_slow: bool,
    pub unexercised: Vec<String>,
    pub compile_seconds: f64,
    #[serde(default)]
    pub seconds: f64,
}

/// A program that has been extracted, and a copy of it that is really built with each edit.
pub struct Subject {
    pub program: &'static Program,
    pub extracted: Folder,
    pub real: Folder,
    /// The percentage of the run in the regions that `extract` has selected.
    pub matched_coverage: f64,
}

impl Subject {
    /// `prepare` may change the sources first.
    pub fn new(name: &str, root: &Folder, prepare: &str) -> Result<Self> {
        let program = crate::programs::ALL.iter().find(|program| program.name == name).context("no such program")?;
        let extracted = program.lay_out(root)?;
        if name == "lapack" {
            // Each copy needs sources of its own.
            extracted.run(r"sed -i 's|\.\./sources/lapack/||' bench.mk")?;
        }
        extracted.run(prepare)?;
        let real = extracted.copy("real")?;
        real.run(program.build)?;
        extracted.configure(program.build, program.clean, program.run)?;
        let extraction: serde_json::Value = extracted.json("cere extract --json | tee extract.json")?;
        Ok(Self { program, extracted, real, matched_coverage: extraction["matched_coverage"].as_f64().unwrap_or(0.0) })
    }

    pub fn read(&self, file: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(self.extracted.path.join(file))?).into())
    }

    /// Replaces each of the old texts, wherever it stands.
    pub fn edited(&self, file: &str, replacements: &[(&str, &str)]) -> Result<String> {
        let mut text = self.read(file)?;
        for (old, new) in replacements {
            ensure!(text.contains(old), "{file} does not hold `{old}`");
            text = text.replace(old, new);
        }
        Ok(text)
    }

    pub fn try_text(&self, file: &str, text: &str, options: &str) -> Result<Tried> {
        with_text(&self.extracted, file, text, || {
            let started = Instant::now();
            let tried = self.extracted.json(&format!("cere try --json {options} || true"))?;
            Ok(Tried { seconds: started.elapsed().as_secs_f64(), ..tried })
        })
    }
}

/// Runs `action` while the file holds `text`.
pub fn with_text<T>(folder: &Folder, file: &str, text: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let original = std::fs::read(folder.path.join(file))?;
    folder.write(file, text)?;
    let result = action();
    folder.write(file, original)?;
    result
}
