//! Remembers each finished step of the stages, so that a command that was stopped goes on where it was.
//!
//! The stages decide from their measurements alone. So a later command asks the same questions in the same order, gets the stored
//! answers at once, and measures again from the first that has none.

use anyhow::Result;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::record;
use cere_pipeline::store::{Folder, Origin};
use cere_pipeline::{Context, Reuse};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Serialize, Deserialize)]
struct Answer(String);
record!(Answer, b"CERESTEP", "step of tuning");

pub struct Memo(PathBuf);

fn file_name(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].into()
}

impl Memo {
    /// `conditions` has all that the answers depend on, besides the application and the processor.
    pub fn open(context: &Context, conditions: &str, reuse: Reuse) -> Result<Self> {
        let name = file_name(&format!("stages {:?} {conditions}", Origin::here(context.basis())));
        let folder = context.store().folder(Folder::Trials).join(name);
        if !reuse.is_allowed() && folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        std::fs::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    pub fn path(&self, question: &str) -> PathBuf {
        self.0.join(file_name(question))
    }

    pub fn recall<T: DeserializeOwned>(&self, question: &str) -> Option<T> {
        let Answer(json) = Answer::load(&self.path(question)).ok()?;
        serde_json::from_str(&json).ok()
    }

    pub fn keep(&self, question: &str, answer: &impl Serialize) -> Result<()> {
        Ok(Answer(serde_json::to_string(answer)?).save(&self.path(question))?)
    }
}
