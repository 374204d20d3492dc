//! Sets of integer points that linear inequalities bound, and sums over them.

mod affine;
mod polynomial;
mod project;
mod sum;
mod system;

pub use affine::{Affine, Variable};
pub use polynomial::Polynomial;
pub use project::{count_union, project};
pub use sum::{Floor, Piece, Sum, count};
pub use system::System;

use std::time::Instant;

/// Why no closed form was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GiveUp {
    #[error("no closed form was found in time")]
    OutOfTime,
    #[error("there is no closed form for {0}")]
    Beyond(&'static str),
}

pub const OVERFLOW: GiveUp = GiveUp::Beyond("numbers of more than 127 bits");

pub type Result<T, E = GiveUp> = std::result::Result<T, E>;

pub fn check_time(deadline: Instant) -> Result<()> {
    if Instant::now() > deadline { Err(GiveUp::OutOfTime) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;
    use std::time::Duration;

    fn random_system(random: &mut fastrand::Rng) -> System {
        let bounds = (0..4).map(|_| (random.i128(-6..1), random.i128(0..9))).collect();
        let mut row = || {
            let terms = (0..4).map(|variable| (variable, [0, 0, 1, -1, random.i128(-7..8)][random.usize(..5)]));
            Affine::new(terms.collect::<Vec<_>>(), random.i128(-5..25))
        };
        System { bounds, rows: (0..4).map(|_| row()).collect() }
    }

    fn points(system: &System) -> Vec<Vec<i128>> {
        let all = system.bounds.iter().fold(vec![Vec::new()], |all, &(least, most)| {
            all.iter().flat_map(|start| (least..=most).map(move |next| [&start[..], &[next]].concat())).collect()
        });
        let at = |row: &Affine, point: &[i128]| {
            row.terms.iter().map(|&(one, by)| by * point[one]).sum::<i128>() + row.constant
        };
        all.into_iter().filter(|point| system.rows.iter().all(|row| at(row, point) >= 0)).collect()
    }

    fn later() -> Instant {
        Instant::now() + Duration::from_secs(600)
    }

    #[test]
    fn a_count_is_the_number_of_points() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..600 {
            let system = random_system(&mut random);
            assert_eq!(count(system.clone(), later()).unwrap(), points(&system).len().into(), "{system:?}");
        }
    }

    #[test]
    fn a_union_of_shadows_counts_each_point_once() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..100 {
            let systems = [(); 3].map(|()| random_system(&mut random));
            let shadows: BTreeSet<_> = systems.iter().flat_map(points).map(|point| (point[0], point[1])).collect();
            let pieces = systems.iter().flat_map(|system| project(system.clone(), 2, 2..4, later()).unwrap());
            assert_eq!(count_union(pieces.collect(), 2, later()).unwrap(), shadows.len().into(), "{systems:?}");
        }
    }

    #[test]
    fn a_tetrahedron_of_two_billion_a_side_is_counted() {
        let side = 1 << 31;
        let below = |low, high| Affine::new([(low, -1), (high, 1)], 0);
        let system = System { bounds: vec![(1, side); 3], rows: vec![below(0, 1), below(1, 2)] };
        assert_eq!(count(system, later()).unwrap(), (side * (side + 1) * (side + 2) / 6).into());
    }
}
