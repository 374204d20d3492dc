//! A codelet, as far as tuning needs to know it.

use anyhow::{Context, Result, bail};
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::region::digest;
use cere_dumps_format::replay::{Application, Warmup};
use cere_dumps_format::source::Source;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub invocation: Invocation,
    pub weight: f64,
    pub bytes: u64,
    /// A position in [`Subject::sources`].
    pub source: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    pub path: PathBuf,
    pub region: String,
    pub application: Option<Application>,
    pub warmup: Warmup,
    pub members: Vec<Member>,
    /// More than one where several units compile the region, and members ran different units' copies.
    pub sources: Vec<Source>,
    /// The same for the same dumps and weights.
    pub identity: u64,
}

impl Subject {
    /// `None` if its application was built without the IR.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let codelet = Codelet::open(path).context("give a codelet as `cere export` wrote it")?;
        let (index, mut sources, mut members) = (&codelet.index, Vec::new(), Vec::new());
        for member in &index.members {
            let Some((source, _)) = codelet.source(&member.dump)? else { return Ok(None) };
            if let Some(reason) = source.refusal {
                bail!("{} cannot be compiled again: {reason}", index.region);
            }
            if !sources.contains(&source) {
                sources.push(source.clone());
            }
            let source = sources.iter().position(|known| *known == source).unwrap_or_default();
            let bytes = member.dump.snapshot.saved.bytes() + member.dump.snapshot.absent.bytes();
            members.push(Member { invocation: member.invocation, weight: member.weight, bytes, source });
        }
        let (region, application) = (index.region.clone(), index.application.clone());
        let (path, identity) = (std::path::absolute(path)?, digest(&index.seal()));
        Ok(Some(Self { path, region, application, warmup: index.warmup, members, sources, identity }))
    }

    pub fn open_exported(path: &Path) -> Result<Self> {
        Self::open(path)?.with_context(|| format!("{} holds no IR: capture and export it again", path.display()))
    }
}

/// What every variant of one command is tried under.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub tolerance: Option<f64>,
    /// The user's IR, which variants are compiled from. The baseline keeps the application's.
    pub edit: Option<Vec<u8>>,
    /// The folder of compiled variants.
    pub cache: PathBuf,
}
