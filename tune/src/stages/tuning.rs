//! All that a tuned build has beyond the user's own.

use anyhow::{Context, Result};
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::plan::AddedFlags;
use cere_pipeline::project::Project;
use cere_pipeline::store::Folder;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A source that lies in the project's folder is named from there, so that the project can move.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub flags: AddedFlags,
    /// The file or the folder that every compilation gets with `-fprofile-use`.
    pub profile: Option<PathBuf>,
    /// The pragmas of each source, as a unified diff.
    pub patches: BTreeMap<PathBuf, String>,
}

impl Tuning {
    /// Returns flags that make this build and leave the user's sources as they are.
    pub fn for_build(&self, project: &Project) -> Result<AddedFlags> {
        let mut flags = self.flags.clone();
        flags.common.extend(self.profile.iter().map(|profile| format!("-fprofile-use={}", profile.display())));
        flags.files = flags.files.into_iter().map(|(source, own)| (project.folder.join(source), own)).collect();
        if let Some(other) = &mut flags.other_compiler {
            other.only = other.only.iter().map(|source| project.folder.join(source)).collect();
        }
        for (source, patch) in &self.patches {
            let source = project.folder.join(source);
            let remap = flags_for_patch(project, &source, patch)?;
            flags.files.entry(source).or_default().extend(remap);
        }
        Ok(flags)
    }
}

/// Returns the flags that have clang read a patched copy in place of `source`.
pub fn flags_for_patch(project: &Project, source: &Path, patch: &str) -> Result<[String; 4]> {
    let patched = diffy::apply(&std::fs::read_to_string(source)?, &diffy::Patch::from_str(patch)?);
    let patched =
        patched.with_context(|| format!("the tuned loops of {} have changed: tune again", source.display()))?;
    let copy = project.store.folder(Folder::Variants).join(blake3::hash(patched.as_bytes()).to_hex().as_str());
    write_atomically(&copy, 0o600, |file| file.write_all(patched.as_bytes()))?;
    Ok(["-Xclang".into(), "-remap-file".into(), "-Xclang".into(), format!("{};{}", source.display(), copy.display())])
}

pub fn words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace().flat_map(cere_pipeline::toolchain::spelling).map(String::from)
}
