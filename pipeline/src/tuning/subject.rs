//! A codelet, as far as tuning needs to know it.

use anyhow::{Context, Result, bail};
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::region::digest;
use cere_dumps_format::replay::{Application, Scaling, ThreadCounts, Warmup};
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
    /// For a parallel region: the threads that variants are timed with.
    pub threads: Option<u32>,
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
        let threads = index.members.iter().filter_map(|member| Some(member.dump.team.as_ref()?.threads)).max();
        Ok(Some(Self { path, region, application, warmup: index.warmup, members, sources, identity, threads }))
    }

    /// Takes the fastest of `counts` that verifies, and returns its speed-up over the application's. `None` for a serial region.
    pub fn choose_threads(&mut self, counts: &ThreadCounts, tolerance: Option<f64>) -> Result<Option<f64>> {
        let Some(own) = self.threads else { return Ok(None) };
        let options = crate::options::Threads { threads: Some(counts.clone()), tolerance };
        let arguments: Vec<_> = options.for_codelet().chain(["--patience=3000".into()]).collect();
        let report = crate::steps::replay::run(&self.path, &arguments)?;
        let doubt = report.parallel.as_ref().and_then(|parallel| parallel.doubt());
        let is_withheld = |row: &Scaling| row.verified && row.speedup.is_none();
        if let Some(doubt) = &doubt
            && report.parallel.iter().flat_map(|parallel| &parallel.scaling).any(is_withheld)
        {
            bail!("the fastest number of threads cannot be told: {doubt}");
        }
        doubt.iter().for_each(|doubt| crate::log::warn(super::MODULE, format_args!("{}: {doubt}", self.region)));
        let rows = report
            .parallel
            .into_iter()
            .flat_map(|parallel| parallel.scaling)
            .filter(|row| counts.0.contains(&row.threads));
        let best = rows.filter_map(|row| Some((row.threads, row.speedup?))).max_by(|a, b| a.1.total_cmp(&b.1));
        let (threads, speedup) = best.with_context(|| report.reason.unwrap_or_default())?;
        (self.threads, self.identity) = (Some(threads), self.identity ^ u64::from(threads ^ own));
        Ok(Some(speedup))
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
