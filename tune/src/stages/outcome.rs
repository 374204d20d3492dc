//! What the stages have found. The fields are those of the JSON.

use crate::duel::Duel;
use crate::forecast::Prediction;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Outcome {
    /// Every recipe that was built, in the order of the trials.
    pub recipes: Vec<RecipeTrial>,
    /// The ingredients of the best recipe.
    pub recipe: Vec<Gain>,
    pub files: FilesOutcome,
    /// The builds that were held against the plain one at the end, until one was confirmed.
    pub finalists: Vec<Finalist>,
    /// The speed-up of what `cere ship` will write. It is 1 if nothing was confirmed.
    pub speedup: f64,
    /// What floating-point freedoms would add to the recipe. They are not applied without a tolerance.
    pub with_tolerance: Option<Duel>,
}

#[derive(Serialize)]
pub struct RecipeTrial {
    pub recipe: String,
    /// The recipe that it was timed against.
    pub baseline: String,
    #[serde(flatten)]
    pub duel: Duel,
}

/// What one ingredient, flag or pragma adds to the others beside it.
#[derive(Serialize)]
pub struct Gain {
    pub flags: String,
    /// It is `None` if the others do not work without it.
    pub speedup: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct FilesOutcome {
    /// Why no file was searched.
    pub reason: Option<String>,
    pub files: Vec<FileOutcome>,
    /// What the slices expect all files' winners to add to the recipe, and then what the real build has shown.
    pub prediction: Option<Prediction>,
    pub measured: Option<Duel>,
}

#[derive(Serialize)]
pub struct FileOutcome {
    pub file: String,
    /// The percentage of the run that lies in its own code.
    pub coverage: f64,
    pub trials: usize,
    /// Its winner, with the speed-ups of the whole run on the slices.
    pub gains: Vec<Gain>,
    /// Why none of its variants could be timed.
    pub reason: Option<String>,
}

#[derive(Serialize)]
pub struct Finalist {
    pub name: String,
    pub confirmed: bool,
    /// Whether some files have flags of their own in it.
    pub has_files: bool,
    #[serde(flatten)]
    pub duel: Duel,
    /// The same under `--check-cmd`.
    pub check: Option<Duel>,
}
