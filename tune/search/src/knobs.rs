//! The flags that the search combines.
//!
//! A *knob* is one decision of the compiler, such as the width of vectors, and has a few *settings*. The first setting
//! of each knob leaves the application's own choice. One setting for every knob makes a row of flags.

use crate::fusion;
use cere_dumps_format::plan::Cells;
use std::ops::Range;

/// These are positions in the table of knobs.
pub(crate) const LEVEL: usize = 0;
pub(crate) const TARGET: usize = 1;
pub(crate) const MATH: usize = 14;
/// These knobs go in the back end's cell.
const BACK_END: Range<usize> = 11..MATH;

#[rustfmt::skip]
const KNOBS: [&[&str]; 15] = [
    &["", "-O3", "-O2", "-Os", "-O1"],
    &["", "-march=native", "-march=native -mtune=generic", "-mtune=native", "-march=x86-64-v2"],
    &["", "-fno-vectorize", "-mprefer-vector-width=128", "-mprefer-vector-width=512", "-mllvm -force-vector-width=2",
      "-mllvm -force-vector-width=4", "-mllvm -force-vector-width=8", "-mllvm -vectorizer-maximize-bandwidth"],
    &["", "-mllvm -force-vector-interleave=1", "-mllvm -force-vector-interleave=2", "-mllvm -force-vector-interleave=4",
      "-mllvm -force-vector-interleave=8"],
    &["", "-fno-slp-vectorize", "-mllvm -slp-threshold=-4"],
    &["", "-fno-unroll-loops", "-mllvm -unroll-max-count=2", "-mllvm -unroll-count=4", "-mllvm -unroll-threshold=1000",
      "-mllvm -unroll-runtime -mllvm -unroll-partial-threshold=200"],
    &["", "-mllvm -inline-threshold=0", "-mllvm -inline-threshold=1000", "-mllvm -inline-threshold=4000"],
    &["", "-floop-interchange", "-mllvm -enable-loop-distribute", "-mllvm -enable-loop-flatten",
      "-mllvm -enable-loop-versioning-licm", "-mllvm -enable-unroll-and-jam -mllvm -allow-unroll-and-jam"],
    &["", "-mllvm -vectorize-memory-check-threshold=1024", "-mllvm -enable-epilogue-vectorization=false",
      "-mllvm -prefer-predicate-over-epilogue=predicate-else-scalar-epilogue", "-mllvm -hoist-runtime-checks=false"],
    &["", "-mllvm -two-entry-phi-node-folding-threshold=16 -mllvm -phi-node-folding-threshold=8",
      "-mllvm -enable-gvn-hoist", "-mllvm -enable-load-pre=false", fusion::FLAG],
    &["", "-passes=default<O3>,default<O3>", "-passes=default<O1>,default<O3>", "-passes=lto-pre-link<O3>,default<O2>"],
    &["", "-mllvm -x86-cmov-converter=false", "-mllvm -x86-cmov-converter-force-all"],
    &["", "-mllvm -enable-misched=false", "-mllvm -enable-post-misched", "-mllvm -disable-lsr",
      "-mllvm -tail-dup-placement-threshold=8"],
    &["", "-falign-functions=64", "-falign-loops=32", "-falign-loops=64", "-mllvm -align-all-nofallthru-blocks=5"],
    &["", "-ffp-contract=fast -fno-math-errno", "-ffast-math"],
];

/// The settings that the search may use on one region.
///
/// Without a tolerance, no variant may round differently, even where its representatives would not show it.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub has_tolerance: bool,
    /// Whether the application's processor fuses multiplications with additions.
    pub fuses: bool,
}

impl Space {
    /// Tells how many settings each knob has.
    pub fn sizes(self) -> Vec<u8> {
        let mut sizes: Vec<_> = KNOBS.iter().map(|settings| settings.len() as u8).collect();
        if !self.has_tolerance {
            sizes[MATH] = 1;
            if self.fuses {
                // The last target cannot fuse.
                sizes[TARGET] -= 1;
            }
        }
        sizes
    }

    /// Spells out the row that has one of `settings` for each knob.
    pub fn cells(self, settings: &[u8]) -> Cells {
        let mut mid_end = Vec::new();
        let mut back_end = Vec::new();
        for (knob, &setting) in settings.iter().enumerate() {
            let cell = if BACK_END.contains(&knob) { &mut back_end } else { &mut mid_end };
            cell.push(KNOBS[knob][usize::from(setting)]);
        }
        // A pipeline names its own levels.
        if mid_end.iter().any(|flags| flags.starts_with("-passes")) {
            mid_end[LEVEL] = "";
        }
        if !self.has_tolerance {
            self.keep_rounding(&mut mid_end);
        }
        Cells { mid_end: join(mid_end), back_end: join(back_end) }
    }

    /// Adds the flags that keep the others from changing how results are rounded.
    fn keep_rounding(self, mid_end: &mut Vec<&str>) {
        if !self.fuses && mid_end.iter().any(|flags| flags.contains("-march=native")) {
            mid_end.push("-ffp-contract=off");
        }
        // The vectoriser takes a forced width as permission to reorder a sum.
        if mid_end.iter().any(|flags| flags.contains("force-vector-width")) {
            mid_end.push("-mllvm -hints-allow-reordering=false");
        }
    }
}

fn join(mut flags: Vec<&str>) -> String {
    flags.retain(|flag| !flag.is_empty());
    flags.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const VECTORS: usize = 2;
    const PIPELINE: usize = 10;
    const EXACT: Space = Space { has_tolerance: false, fuses: false };
    const EXACT_AND_FUSING: Space = Space { has_tolerance: false, fuses: true };
    const TOLERANT: Space = Space { has_tolerance: true, fuses: true };

    fn row(space: Space, changes: &[(usize, u8)]) -> Cells {
        let mut settings = [0; KNOBS.len()];
        for &(knob, setting) in changes {
            settings[knob] = setting;
        }
        space.cells(&settings)
    }

    #[test]
    fn the_first_settings_leave_the_applications_flags() {
        assert_eq!(row(EXACT, &[]), Cells::default());
    }

    #[test]
    fn each_setting_goes_in_the_cell_of_its_stage() {
        let cells = row(TOLERANT, &[(LEVEL, 1), (BACK_END.start, 1), (BACK_END.end - 1, 1), (MATH, 2)]);
        assert_eq!(cells.mid_end, "-O3 -ffast-math");
        assert_eq!(cells.back_end, "-mllvm -x86-cmov-converter=false -falign-functions=64");
    }

    #[test]
    fn a_pipeline_replaces_the_level() {
        assert_eq!(row(EXACT, &[(LEVEL, 2), (PIPELINE, 1)]).mid_end, "-passes=default<O3>,default<O3>");
    }

    #[test]
    fn without_a_tolerance_a_row_is_kept_from_rounding_differently() {
        let changes = [(TARGET, 1), (VECTORS, 5)];
        let flags = "-march=native -mllvm -force-vector-width=4";
        let in_order = "-mllvm -hints-allow-reordering=false";
        assert_eq!(row(EXACT, &changes).mid_end, format!("{flags} -ffp-contract=off {in_order}"));
        assert_eq!(row(EXACT_AND_FUSING, &changes).mid_end, format!("{flags} {in_order}"));
        assert_eq!(row(TOLERANT, &changes).mid_end, flags);
    }

    #[test]
    fn without_a_tolerance_the_settings_that_round_differently_are_left_out() {
        let spaces = [EXACT, EXACT_AND_FUSING, TOLERANT];
        assert_eq!(spaces.map(|space| space.sizes()[MATH]), [1, 1, 3]);
        assert_eq!(spaces.map(|space| space.sizes()[TARGET]), [5, 4, 5]);
    }
}
