//! Predicts the whole application's time from its regions' times, and counts nothing twice.
//!
//! Regions lie inside each other. A traced run is therefore split into *nests*: a nest is the part of the run in which
//! exactly the same regions were active. Nests do not overlap, so their times can be added.

use cere_dumps_format::replay::Application;
use std::collections::{BTreeMap, BTreeSet};

/// One traced run.
pub struct Run<'a> {
    /// Each nest has its regions, outermost first, and its fraction of the run.
    nests: BTreeMap<&'a [String], f64>,
}

/// A region's speed-up.
#[derive(Clone, Copy)]
pub struct Gain<'a> {
    pub region: &'a str,
    /// The region's source file. A variant holds its own copy of the regions inside it from the same file, so their
    /// gains are lost. It calls the regions of other files, whose gains stay.
    pub unit: &'a str,
    pub speedup: f64,
}

/// The part of a run that some regions cover.
#[derive(Clone, Copy, Default)]
pub struct Covered {
    pub fraction: f64,
    pub time: f64,
}

impl<'a> Run<'a> {
    /// Puts a run together from its regions' parts. Returns `None` if they were traced in different runs, since their
    /// nesting is then not known.
    pub fn of(parts: impl IntoIterator<Item = &'a Application>) -> Option<Self> {
        let mut nests = BTreeMap::new();
        let mut run_cycles = None;
        for part in parts {
            if *run_cycles.get_or_insert(part.cycles) != part.cycles {
                return None;
            }
            for share in &part.shares {
                nests.insert(share.regions.as_slice(), share.percent / 100.0);
            }
        }
        Some(Self { nests })
    }

    /// Predicts the application's speed-up when all of `gains` are built in.
    pub fn speedup(&self, gains: &[Gain]) -> f64 {
        let saved: f64 = self.nests.iter().map(|(regions, fraction)| fraction * saved_in_nest(regions, gains)).sum();
        1.0 / (1.0 - saved).max(f64::EPSILON)
    }

    /// Leaves out each region that would take more from those inside it than it gains.
    pub fn worthwhile<'g>(&self, mut gains: Vec<Gain<'g>>) -> Vec<Gain<'g>> {
        while let Some(index) = (0..gains.len()).find(|&index| self.is_faster_without(index, &gains)) {
            gains.remove(index);
        }
        gains
    }

    fn is_faster_without(&self, index: usize, gains: &[Gain]) -> bool {
        let mut fewer = gains.to_vec();
        fewer.remove(index);
        self.speedup(&fewer) > self.speedup(gains)
    }

    /// Adds up the regions' `times`, each without what lies inside another of those regions.
    pub fn covered(&self, times: &BTreeMap<&str, f64>) -> Covered {
        let mut covered = Covered::default();
        for (regions, &fraction) in &self.nests {
            if fraction > 0.0
                && let Some(outermost) = regions.iter().find(|region| times.contains_key(region.as_str()))
            {
                covered.fraction += fraction;
                covered.time += times[outermost.as_str()] * fraction / self.fraction_of(outermost);
            }
        }
        covered
    }

    fn fraction_of(&self, region: &String) -> f64 {
        self.nests.iter().filter(|(regions, _)| regions.contains(region)).map(|(_, fraction)| fraction).sum()
    }
}

/// Returns the fraction of a nest's time that `gains` save. Only the outermost tuned region of each unit counts.
fn saved_in_nest(regions: &[String], gains: &[Gain]) -> f64 {
    let mut units = BTreeSet::new();
    let mut saved = 0.0;
    for region in regions {
        if let Some(gain) = gains.iter().find(|gain| gain.region == region)
            && units.insert(gain.unit)
        {
            saved += 1.0 - 1.0 / gain.speedup;
        }
    }
    saved
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;
    use cere_dumps_format::Cycles;
    use cere_dumps_format::replay::Share;

    /// `outer` takes 60%, half of it in `inner`, which takes another 20% elsewhere. `idle` takes no time.
    fn application(cycles: u64) -> Application {
        let share = |regions: &str, percent| Share { regions: regions.split(' ').map(String::from).collect(), percent };
        let shares = vec![share("outer", 30.0), share("outer inner", 30.0), share("inner", 20.0), share("idle", 0.0)];
        Application { cycles: Cycles(cycles), shares }
    }

    fn gains(inner_unit: &str) -> Vec<Gain<'_>> {
        vec![
            Gain { region: "outer", unit: "a.c", speedup: 1.2 },
            Gain { region: "inner", unit: inner_unit, speedup: 2.0 },
        ]
    }

    #[test]
    fn nested_gains_add_up_only_across_files() {
        let application = application(1);
        let run = Run::of([&application, &application]).unwrap();
        assert_near(run.speedup(&gains("b.c")), 1.0 / 0.65);
        assert_near(run.speedup(&gains("a.c")), 1.0 / 0.8);
    }

    #[test]
    fn only_a_region_that_makes_the_application_slower_is_left_out() {
        let application = application(1);
        let run = Run::of([&application]).unwrap();
        let kept = |gains| run.worthwhile(gains).iter().map(|gain: &Gain| gain.region).collect::<Vec<_>>();
        assert_eq!(kept(gains("a.c")), ["inner"]);
        assert_eq!(kept(gains("b.c")), ["outer", "inner"]);
        assert_eq!(kept(vec![Gain { region: "idle", unit: "a.c", speedup: 2.0 }]), ["idle"]);
    }

    #[test]
    fn an_inner_region_counts_only_outside_the_outer_one() {
        let application = application(1);
        let times = [("outer", 6.0), ("inner", 10.0), ("idle", 1.0)].into();
        let covered = Run::of([&application]).unwrap().covered(&times);
        assert_near(covered.fraction, 0.8);
        assert_near(covered.time, 10.0);
    }

    #[test]
    fn regions_from_different_runs_make_no_run() {
        assert!(Run::of([&application(1), &application(2)]).is_none());
    }
}
