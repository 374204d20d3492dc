//! `capture --portable`.
//!
//! glibc picks its string and mathematical routines for the processor when a program starts, and a dump holds that
//! choice. Here it is told that the processor has nothing beyond the first x86-64.

use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_pipeline::log;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::capture::{Again, Captures, Request};
use cere_pipeline::steps::trace::Traces;
use cere_pipeline::tuning::compile::Compiler;
use cere_pipeline::tuning::subject::Subject;
use cere_process::arch::Features;
use std::collections::BTreeMap;

pub fn capture(
    steps: &mut Steps,
    requests: &[Request],
    traces: &Traces,
    max_bytes: u64,
) -> Result<BTreeMap<RegionId, Captures>> {
    let restricted = format!(
        "export GLIBC_TUNABLES=\"${{GLIBC_TUNABLES:+$GLIBC_TUNABLES:}}glibc.cpu.hwcaps={}\"; {}",
        arch::hidden_from_glibc(),
        steps.project.config.run_cmd
    );
    let plain = std::mem::replace(&mut steps.project.config.run_cmd, restricted);
    let captures = steps.capture(requests, traces, Again::All, max_bytes);
    steps.project.config.run_cmd = plain;
    let captures = captures?;

    for (&region, outcomes) in &captures {
        let mut own = requests.iter().filter(|request| request.region == region);
        let Some(invocation) = own.find_map(|request| outcomes.outcome(request).ok()) else { continue };
        let codelet = steps.codelet(region, traces, Some(invocation), Again::Missing, max_bytes)?;
        // A region whose IR was not kept cannot be looked at.
        let Ok(Some(subject)) = Subject::open(&codelet.path) else { continue };
        let extensions =
            arch::extensions_in(&String::from_utf8_lossy(&Compiler::find()?.as_text(&subject.sources[0])?));
        if !extensions.is_empty() {
            log::warn(
                "Capture",
                format_args!(
                    "{} is not portable: it was compiled for a processor with {}. Take `-march` and its kin out of the build",
                    subject.region,
                    extensions.join(", ")
                ),
            );
        }
    }
    Ok(captures)
}

mod arch {
    use super::Features;

    /// What glibc's routines test for. It passes over the names that it does not know.
    const EXTENSIONS: &str = "AVX AVX2 AVX512F AVX512CD AVX512BW AVX512DQ AVX512VL FMA FMA4 BMI1 BMI2 LZCNT MOVBE POPCNT RTM SSSE3 SSE4_1 SSE4_2";
    /// The names before glibc 2.33, and a preference that selects AVX by itself.
    const OTHERS: &str = "AVX_Usable AVX2_Usable AVX512F_Usable FMA_Usable FMA4_Usable AVX_Fast_Unaligned_Load";

    pub fn hidden_from_glibc() -> String {
        EXTENSIONS.split(' ').chain(OTHERS.split(' ')).map(|name| format!("-{name}")).collect::<Vec<_>>().join(",")
    }

    /// Those that the functions of `ir` may use.
    pub fn extensions_in(ir: &str) -> Vec<&'static str> {
        let is_used = |name: &&str| [',', '"'].iter().any(|end| ir.contains(&format!("+{name}{end}")));
        Features(u64::MAX).beyond(Features::default()).filter(is_used).collect()
    }
}
