//! A codelet, as far as tuning needs to know it.

use crate::variables;
use anyhow::{Context as _, Result, bail};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::Extras;
use cere_dumps_format::region::digest;
use cere_dumps_format::replay::{Application, Warmup};
use cere_dumps_format::source::Source;
use cere_dumps_format::{Invocation, RegionId};
use cere_pipeline::Context;
use cere_pipeline::steps::codelet::{self, Assembled};
use cere_pipeline::steps::objects;
use cere_variables::Variables;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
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
    /// These name the place of a wrong result. They have types only if the application was built with `-g`.
    pub variables: Variables,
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
                variables: Variables::default(),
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
        let subject = Self::open(path)?;
        let mut subject =
            subject.with_context(|| format!("{} holds no IR: capture and export it again", path.display()))?;
        let carried = Extras::of(path)?.objects;
        subject.add_variables(|_, name| carried.iter().find(|file| file.path == name)?.expanded().ok())?;
        Ok(subject)
    }

    /// `read` gives the bytes of the file that an invocation's process knew by that name, if a copy has been kept.
    fn add_variables(&mut self, read: impl Fn(Invocation, &[u8]) -> Option<Vec<u8>>) -> Result<()> {
        let codelet = Codelet::open(&self.path)?;
        let mut known = BTreeMap::<_, Variables>::new();
        for (member, stored) in self.members.iter_mut().zip(&codelet.index.members) {
            let objects = stored.dump.snapshot.loaded_files();
            let of_objects = || variables::of_files(&objects, &[], |name| read(member.invocation, name)).0;
            member.variables = known.entry(objects.clone()).or_insert_with(of_objects).clone();
        }
        Ok(())
    }

    /// Assembles the codelet of a project's region. Its file lasts for as long as the second value does.
    pub fn of_region(
        context: &Context,
        application: &mut cere_pipeline::Application,
        region: RegionId,
    ) -> Result<(Self, Assembled)> {
        let codelet = codelet::codelet_with_ir(context, application, region)?;
        let mut subject = Self::open(&codelet.path)?.context("its IR is not in its dumps")?;
        let dump = |invocation| context.store().dump(context.name(region), invocation);
        subject.add_variables(|invocation, name| std::fs::read(objects::path(&dump(invocation), name)).ok())?;
        Ok((subject, codelet))
    }
}
