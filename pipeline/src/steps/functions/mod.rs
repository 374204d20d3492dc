//! Finds the regions in code that the wrappers have not compiled. They are the functions on the stacks of a sampled run.
//!
//! Of the libraries that a wrapped build uses, only the functions count that it calls.

mod describe;
mod stacks;

pub(super) use describe::moved_start;

use crate::application::Run;
use crate::application::survey::Survey;
use crate::context::Context;
use crate::payloads;
use crate::records::{Functions, Profile};
use crate::store::Origin;
use anyhow::Result;
use cere_functions::FunctionTable;
use describe::{ProgramFile, UnitSources};
use stacks::MARK_OF_OPENMP;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The C library, the dynamic linker and the OpenMP runtimes define these. Our probes and replays run on their code, so their
/// functions count as part of their callers.
const MARKS_OF_RUNTIMES: [&str; 3] = ["gnu_get_libc_version", "_rtld_global", MARK_OF_OPENMP];
/// In a wrapped build, so do those of the mathematics library, of C++'s, and of MPI, since the loops around their calls say more.
const MARKS_OF_SUPPORT_LIBRARIES: [&str; 5] =
    ["fegetround", "_ZGVbN2v_exp", "__cxa_throw", "_Unwind_Resume", "PMPI_Init"];

/// Lists the functions that a sampled `run` has been in, beside those that are known. Those keep their names.
pub fn find(context: &Context, survey: &Survey, run: &Run) -> Result<Functions> {
    let addresses = if context.is_wrapped { stacks::library_calls(run)? } else { stacks::all_addresses(run)? };
    let mut parallel_calls = if context.is_wrapped { BTreeMap::new() } else { stacks::parallel_calls(run)? };
    let own_libraries = payloads::root()?.canonicalize()?;
    let sources = UnitSources::of(survey.stock_units.as_deref().unwrap_or_default());
    let mut by_region = (*context.functions).clone();
    let mut names: BTreeSet<_> = context.catalogue.iter().map(|(_, region)| region.name.clone()).collect();
    for (file, addresses) in addresses {
        let path = Path::new(OsStr::from_bytes(&file));
        if !path.starts_with(&own_libraries)
            && let Some(table) = FunctionTable::read(path)
            && !table.exports_any(&MARKS_OF_RUNTIMES)
            && !(context.is_wrapped && table.exports_any(&MARKS_OF_SUPPORT_LIBRARIES))
        {
            let calls = parallel_calls.remove(&file).unwrap_or_default();
            for (id, mut function) in
                (ProgramFile { path, table: &table, sources: &sources }).regions(&addresses, &calls)
            {
                if let Entry::Vacant(place) = by_region.entry(id) {
                    function.region.name = unused_name(&function.region.name, &mut names);
                    place.insert(function);
                }
            }
        }
    }
    Ok(Functions { origin: Origin::here(context.basis_of_all_ranks()), survey: survey.id, by_region })
}

/// Returns the share of the samples whose callers are only a guess. It may be missing from the shares of those.
pub fn share_without_callers(context: &Context, profile: &Profile) -> f64 {
    let hides_callers = |region| context.functions.get(region).is_some_and(|function| !function.shows_its_callers);
    profile.stacks.iter().filter(|stack| stack.regions.iter().any(hides_callers)).map(|stack| stack.share).sum()
}

/// Namesakes get `.1`, `.2` and so on.
fn unused_name(name: &str, used: &mut BTreeSet<String>) -> String {
    let mut candidates = std::iter::once(name.to_owned()).chain((1..).map(|number| format!("{name}.{number}")));
    candidates.find(|candidate| used.insert(candidate.clone())).expect("the numbers do not end")
}
