//! The variables by which CERE's users add flags to every compilation.

use crate::tuning::compile::Compiler;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::plan::Cells;
use std::ffi::OsString;

pub const NAMES: &str = "CERE_MIDEND_FLAGS and CERE_BACKEND_FLAGS";

fn cells() -> Option<Cells> {
    let [mid_end, back_end] = ["CERE_MIDEND_FLAGS", "CERE_BACKEND_FLAGS"]
        .map(|name| std::env::var(name).unwrap_or_default().trim().to_owned());
    Some(Cells { mid_end, back_end }).filter(|cells| *cells != Cells::default())
}

/// What a build depends on. Empty unless one is set.
pub fn setting() -> String {
    cells().map(|cells| format!("{cells:?}")).unwrap_or_default()
}

/// The same as the compiler's own flags. It has one level for its optimiser and its back end, and the optimiser's wins.
pub fn flags() -> Result<Vec<OsString>> {
    let Some(cells) = cells() else { return Ok(Vec::new()) };
    let flags = Compiler::find()?.parse(&cells).map_err(anyhow::Error::msg).context(NAMES)?;
    ensure!(
        flags.pipeline.is_none(),
        "CERE_MIDEND_FLAGS names passes, which only a region can take: put them in a file for `cere flag`"
    );
    let llvm = flags.llvm.into_iter().flat_map(|option| ["-mllvm".into(), option]);
    Ok(flags.mid_level.or(flags.back_level).into_iter().chain(flags.clang).chain(llvm).map(OsString::from).collect())
}
