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
    /// The hottest comes first.
    pub files: Vec<FileOutcome>,
    /// Why no file was searched.
    pub no_files: Option<String>,
    /// What the other of gcc and clang has given.
    pub compilers: Vec<CompilerTrial>,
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
    /// How the two differ.
    pub change: String,
    #[serde(flatten)]
    pub duel: Duel,
}

#[derive(Serialize)]
pub struct CompilerTrial {
    pub compiler: String,
    /// It is `None` for the whole program.
    pub file: Option<String>,
    /// Whether it has beaten the best build before it.
    pub kept: bool,
    #[serde(flatten)]
    pub duel: Duel,
}

impl std::fmt::Display for CompilerTrial {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let subject = self.file.as_deref().unwrap_or("the whole program");
        write!(f, "Speed-up with {} for {subject}, over the best build before: {}", self.compiler, self.duel)
    }
}

/// What one ingredient, flag or pragma adds to the others beside it.
#[derive(Default, Serialize)]
pub struct Gain {
    pub flags: String,
    /// It is `None` if the others do not work without it.
    pub speedup: Option<f64>,
    /// Only a part of the recipe has one, from real builds.
    pub interval: Option<[f64; 2]>,
}

#[derive(Default, Serialize)]
pub struct FileOutcome {
    pub file: String,
    /// The percentage of the run that lies in its own code.
    pub coverage: f64,
    /// How many of its variants were timed.
    pub trials: usize,
    /// Whether whole builds and runs have timed them, in place of the slices.
    pub by_whole_builds: bool,
    /// Its winner, with the speed-ups of the whole run in the search.
    pub gains: Vec<Gain>,
    /// What the slices expect its winner to add, and what that has added to the real build.
    pub prediction: Option<Prediction>,
    pub measured: Option<Duel>,
    /// Whether its winner has paid in the real build, and is part of the confirmed one.
    pub kept: bool,
    /// Why its winner goes to every file of its language.
    pub shared: Option<String>,
    /// Why the slices have timed none of its variants.
    pub reason: Option<String>,
}

/// Each kind is less fitted to the one workload than the one before.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FinalistKind {
    OtherCompiler,
    WithFiles,
    Recipe,
    /// The recipe has neither its profile nor other rounding.
    ForAnyInput,
}

#[derive(Serialize)]
pub struct Finalist {
    pub name: String,
    pub confirmed: bool,
    pub kind: FinalistKind,
    #[serde(flatten)]
    pub duel: Duel,
    /// The same under `--check-cmd`.
    pub check: Option<Duel>,
}
