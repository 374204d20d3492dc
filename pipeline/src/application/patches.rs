//! Stands in for a build where the wrappers have not compiled the code. Its probes are patched in as each run starts.

use super::inputs::RunInputs;
use crate::context::Context;
use crate::records::{Functions, OutliningFindings, Refusals};
use anyhow::{Result, bail, ensure};
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::patch::{MAX_PATCHES, PATCHES_FILE, Patch, Patches};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Returns those of `regions` that cannot be patched, or whose probes are known to change the program's results.
pub(super) fn refusals(context: &Context, regions: &BTreeSet<RegionId>) -> Result<Refusals> {
    let mut refused = OutliningFindings::on(context.store(), context.basis_of_all_ranks())?.faults;
    for &region in regions {
        refused.extend(context.catalogue[region].site.refusal.clone().map(|reason| (region, reason)));
    }
    Ok(refused)
}

/// Tells the run that reports in `folder` how to patch those of `regions` that need it, and are not refused.
pub(super) fn save(context: &Context, regions: &[RegionId], folder: &Path) -> Result<()> {
    let refused = refusals(context, &regions.iter().copied().collect())?;
    let wanted = regions.iter().filter(|region| !refused.contains_key(region));
    let all: Vec<_> =
        wanted.filter_map(|&region| Some((region, context.functions.get(&region)?.patch.clone()?))).collect();
    ensure!(all.len() <= MAX_PATCHES, "one run can patch {MAX_PATCHES} functions, and {} were named", all.len());
    if let Some((region, _)) = all.iter().find(|(_, patch)| !is_in_place(patch)) {
        Functions::slot(context.store()).remove()?;
        RunInputs::slot(context.store()).remove()?;
        bail!(
            "{} is no longer where the sampled run had it, so the program has changed since: give the command again",
            context.label(*region)
        );
    }
    if all.is_empty() && context.is_wrapped {
        return Ok(());
    }
    Ok(Patches { all, are_for_every_process: !context.is_wrapped }.save(&folder.join(PATCHES_FILE))?)
}

/// A file that is not there now may be one that the run makes.
fn is_in_place(patch: &Patch) -> bool {
    let Ok(file) = File::open(OsStr::from_bytes(&patch.file)) else { return true };
    let mut present = vec![0; patch.start.original.len()];
    file.read_exact_at(&mut present, patch.offset).is_ok() && present == patch.start.original
}
