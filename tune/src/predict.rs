//! From regions' times to the whole application's, counting nothing twice.

use cere_dumps_format::replay::Application;
use std::collections::{BTreeMap, BTreeSet};

/// The nests of one traced run, each with its fraction of that run.
pub struct Run<'a>(BTreeMap<&'a [String], f64>);

/// A region's speed-up.
#[derive(Clone, Copy)]
pub struct Gain<'a> {
    pub region: &'a str,
    /// A variant holds its own copy of the regions inside it from the same source file, and calls the others.
    pub unit: &'a str,
    pub speedup: f64,
}

impl<'a> Run<'a> {
    /// `None` for regions that were traced in different runs, whose nesting is not known.
    pub fn of(parts: impl IntoIterator<Item = &'a Application>) -> Option<Self> {
        let parts: Vec<_> = parts.into_iter().collect();
        let shares = parts.iter().flat_map(|part| &part.shares).map(|share| (&*share.regions, share.percent / 100.0));
        parts.iter().all(|part| part.cycles == parts[0].cycles).then(|| Self(shares.collect()))
    }

    /// The application's speed-up when all of `gains` are built in.
    pub fn speedup(&self, gains: &[Gain]) -> f64 {
        let saved = |(regions, fraction): (&&[String], &f64)| {
            let mut units = BTreeSet::new();
            let present = regions.iter().filter_map(|name| gains.iter().find(|gain| gain.region == name));
            fraction * present.filter(|gain| units.insert(gain.unit)).map(|gain| 1.0 - 1.0 / gain.speedup).sum::<f64>()
        };
        1.0 / (1.0 - self.0.iter().map(saved).sum::<f64>()).max(f64::EPSILON)
    }

    /// Leaves out each region that would take more from those inside it than it gains.
    pub fn worthwhile<'g>(&self, mut gains: Vec<Gain<'g>>) -> Vec<Gain<'g>> {
        let without = |gains: &[Gain<'g>], index: usize| [&gains[..index], &gains[index + 1..]].concat();
        while let Some(fewer) = (0..gains.len())
            .map(|index| without(&gains, index))
            .find(|fewer| self.speedup(fewer) > self.speedup(&gains))
        {
            gains = fewer;
        }
        gains
    }

    /// The fraction of the run that `times`' regions cover, and the time of that part: each region's, less what lies
    /// inside another of them.
    pub fn covered(&self, times: &BTreeMap<&str, f64>) -> (f64, f64) {
        let whole =
            |region: &String| self.0.iter().filter(|nest| nest.0.contains(region)).map(|nest| nest.1).sum::<f64>();
        let counted = self.0.iter().filter(|nest| *nest.1 > 0.0).filter_map(|(regions, &fraction)| {
            let outermost = regions.iter().find(|region| times.contains_key(region.as_str()))?;
            Some((fraction, times[outermost.as_str()] * fraction / whole(outermost)))
        });
        counted.fold((0.0, 0.0), |sums, one| (sums.0 + one.0, sums.1 + one.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cere_dumps_format::{Cycles, replay::Share};

    /// `outer` takes 60%, half of it in `inner`, which takes another 20% elsewhere.
    fn application(cycles: u64) -> Application {
        let share = |(regions, percent): (&str, f64)| Share {
            regions: regions.split(' ').map(String::from).collect(),
            percent,
        };
        Application {
            cycles: Cycles(cycles),
            shares: [("outer", 30.0), ("outer inner", 30.0), ("inner", 20.0)].map(share).into(),
        }
    }

    #[test]
    fn nested_gains_add_up_only_across_files() {
        let application = application(1);
        let run = Run::of([&application, &application]).unwrap();
        let gains =
            |unit| [Gain { region: "outer", unit: "a.c", speedup: 1.2 }, Gain { region: "inner", unit, speedup: 2.0 }];
        assert!(
            (run.speedup(&gains("b.c")) - 1.0 / 0.65).abs() < 1e-9
                && (run.speedup(&gains("a.c")) - 1.0 / 0.8).abs() < 1e-9
        );
        let kept = |unit| run.worthwhile(gains(unit).into()).iter().map(|gain| gain.region).collect::<Vec<_>>();
        assert_eq!((kept("a.c"), kept("b.c")), (vec!["inner"], vec!["outer", "inner"]));
    }

    #[test]
    fn an_inner_region_counts_only_outside_the_outer_one() {
        let (first, second) = (application(1), application(2));
        let (fraction, time) = Run::of([&first]).unwrap().covered(&[("outer", 6.0), ("inner", 10.0)].into());
        assert!((fraction - 0.8).abs() < 1e-9 && (time - 10.0).abs() < 1e-9 && Run::of([&first, &second]).is_none());
    }
}
