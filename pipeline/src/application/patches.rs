//! Stands in for the builds of a program that we have not built. Its probes are patched in as each run starts.

use crate::context::Context;
use crate::records::{Functions, OutliningFindings, Refusals};
use anyhow::{Context as _, Result, ensure};
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::patch::{MAX_PATCHES, PATCHES_FILE, Patches};
use std::collections::BTreeSet;
use std::path::Path;

/// Returns those of `regions` that cannot be patched, or whose probes are known to change the program's results.
pub(super) fn refusals(context: &Context, regions: &BTreeSet<RegionId>) -> Result<Refusals> {
    let mut refused = OutliningFindings::on(context.store(), context.basis_of_all_ranks())?.faults;
    for &region in regions {
        refused.extend(context.catalogue[region].site.refusal.clone().map(|reason| (region, reason)));
    }
    Ok(refused)
}

/// Tells the run that reports in `folder` how to patch those of `regions` that are not refused.
pub(super) fn save(context: &Context, regions: &[RegionId], folder: &Path) -> Result<()> {
    let count = regions.len();
    ensure!(count <= MAX_PATCHES, "one run can patch {MAX_PATCHES} functions, and {count} were named");
    let refused = refusals(context, &regions.iter().copied().collect())?;
    let mut patches = Vec::new();
    if !regions.is_empty() {
        let functions = Functions::slot(context.store()).load()?;
        let mut functions = functions.context("the list of functions is gone: give the command again")?.by_region;
        let wanted = regions.iter().filter(|region| !refused.contains_key(region));
        patches.extend(wanted.filter_map(|&region| Some((region, functions.remove(&region)?.patch?))));
    }
    Ok(Patches(patches).save(&folder.join(PATCHES_FILE))?)
}
