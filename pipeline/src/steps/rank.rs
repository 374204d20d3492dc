//! The MPI rank whose invocations are clustered, captured and replayed. It stays chosen until another is.

use crate::log;
use crate::project::Project;
use anyhow::Result;
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;

/// What the command line says.
pub static NAMED: OnceLock<u32> = OnceLock::new();

#[derive(Serialize, Deserialize)]
struct Chosen(u32);
record!(Chosen, b"CERERANK", "choice of rank");

pub fn chosen(project: &Project) -> Result<u32> {
    Ok(project.recall::<Chosen>("rank")?.map_or(0, |chosen| chosen.0))
}

/// `known` is the one chosen so far.
pub fn settle(project: &Project, known: u32) -> Result<u32> {
    match NAMED.get() {
        Some(&named) if named != known => choose(project, named)?,
        None if known != 0 => log::info("MPI", format_args!("Using rank {known}, as chosen by an earlier --rank")),
        _ => {}
    }
    Ok(NAMED.get().copied().unwrap_or(known))
}

pub fn choose(project: &Project, rank: u32) -> Result<()> {
    project.remember("rank", &Chosen(rank))
}

/// The basis of what is measured on one rank alone.
pub fn basis(of_all_ranks: u64, rank: u32) -> u64 {
    of_all_ranks.wrapping_add(rank.into())
}
