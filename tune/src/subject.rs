//! A codelet, as far as tuning needs to know it.

use anyhow::{Context as _, Result, bail};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::region::digest;
use cere_dumps_format::replay::{Application, Warmup};
use cere_dumps_format::source::Source;
use cere_dumps_format::{Invocation, RegionId};
use cere_pipeline::Context;
use cere_pipeline::steps::codelet::{self, Assembled};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// One of the invocations that a codelet replays.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub invocation: Invocation,
    /// How many of the application's invocations it stands for.
    pub weight: f64,
    /// The memory that its dump restores.
    pub bytes: u64,
    /// The position of its IR in [`Subject::sources`].
    pub source: usize,
}

/// A codelet whose region can be compiled again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    pub path: PathBuf,
    pub region: String,
    /// The region's part in the traced run.
    pub application: Option<Application>,
    pub warmup: Warmup,
    pub members: Vec<Member>,
    /// There is more than one where several units compile the region, and the members ran different units' copies.
    pub sources: Vec<Source>,
    /// Two codelets with the same dumps and weights have the same identity.
    pub identity: u64,
    /// The threads that the variants of a parallel region are timed with.
    pub threads: Option<u32>,
}

impl Subject {
    /// Returns `None` if the codelet's application was built without the IR.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let codelet = Codelet::open(path).context("give a codelet as `cere export` wrote it")?;
        let index = &codelet.index;
        let mut sources = Vec::new();
        let mut members = Vec::new();
        for member in &index.members {
            let Some((source, _)) = codelet.source(&member.dump)? else { return Ok(None) };
            if let Some(reason) = source.refusal {
                bail!("the region cannot be compiled again: {reason}. Name a region around it or inside it");
            }
            let position = sources.iter().position(|known| *known == source).unwrap_or(sources.len());
            if position == sources.len() {
                sources.push(source);
            }
            let snapshot = &member.dump.snapshot;
            members.push(Member {
                invocation: member.invocation,
                weight: member.weight,
                bytes: snapshot.saved.bytes() + snapshot.absent.bytes(),
                source: position,
            });
        }
        let teams = index.members.iter().filter_map(|member| member.dump.team.as_ref());
        Ok(Some(Self {
            path: std::path::absolute(path)?,
            region: index.region.clone(),
            application: index.application.clone(),
            warmup: index.warmup,
            members,
            sources,
            identity: digest(&index.seal()),
            threads: teams.map(|team| team.threads).max(),
        }))
    }

    pub fn open_exported(path: &Path) -> Result<Self> {
        Self::open(path)?.with_context(|| {
            format!("{} holds no IR: capture and export it again, from a build with cerec", path.display())
        })
    }

    /// Assembles the codelet of a project's region. Its file lasts for as long as the second value does.
    pub fn of_region(
        context: &Context,
        application: &mut cere_pipeline::Application,
        region: RegionId,
    ) -> Result<(Self, Assembled)> {
        let codelet = codelet::codelet_with_ir(context, application, region)?;
        let subject = Self::open(&codelet.path)?.context("its IR is not in its dumps")?;
        Ok((subject, codelet))
    }
}
