//! What the stages of `cere tune` have found, as far as the report shows it. The fields are those of that command's JSON.

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Stages {
    pub recipe: Vec<Gain>,
    pub files: Vec<File>,
    pub no_files: Option<String>,
    pub finalists: Vec<Finalist>,
}

#[derive(Deserialize)]
pub struct Gain {
    pub flags: String,
    #[serde(flatten)]
    pub figure: Figure,
}

#[derive(Deserialize)]
pub struct File {
    pub file: String,
    pub gains: Vec<Gain>,
    pub prediction: Option<Figure>,
    pub measured: Option<Figure>,
    pub kept: bool,
    /// Why its flags go to every file.
    pub shared: Option<String>,
    pub reason: Option<String>,
}

/// A speed-up that is predicted or measured.
#[derive(Deserialize)]
pub struct Figure {
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub reason: Option<String>,
}

#[derive(Deserialize)]
pub struct Finalist {
    pub name: String,
    pub confirmed: bool,
    #[serde(flatten)]
    pub figure: Figure,
    pub check: Option<Figure>,
}
