//! Checks the formulas against counting the points one by one.

use super::affine::Affine;
use super::bounds::Bounds;
use super::project::{count_union, project};
use super::sum::count;
use super::system::System;
use fastrand::Rng;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const VARIABLES: usize = 4;

/// Most factors are 0, 1 or -1, as they are in kernels.
fn random_row(random: &mut Rng) -> Affine {
    let mut terms = Vec::new();
    for variable in 0..VARIABLES {
        let factors = [0, 0, 1, -1, random.i128(-7..8)];
        terms.push((variable, factors[random.usize(..factors.len())]));
    }
    Affine::new(terms, random.i128(-5..25))
}

fn random_system(random: &mut Rng) -> System {
    let bounds = (0..VARIABLES).map(|_| Bounds { least: random.i128(-6..1), most: random.i128(0..9) }).collect();
    let rows = (0..4).map(|_| random_row(random)).collect();
    System { bounds, rows }
}

fn value_at(row: &Affine, point: &[i128]) -> i128 {
    row.terms.iter().map(|&(variable, factor)| factor * point[variable]).sum::<i128>() + row.constant
}

fn points(system: &System) -> Vec<Vec<i128>> {
    let mut points = vec![Vec::new()];
    for bounds in &system.bounds {
        let mut longer = Vec::new();
        for start in &points {
            longer.extend(bounds.values().map(|next| [&start[..], &[next]].concat()));
        }
        points = longer;
    }
    points.retain(|point| system.rows.iter().all(|row| value_at(row, point) >= 0));
    points
}

fn distant_deadline() -> Instant {
    Instant::now() + Duration::from_secs(600)
}

#[test]
fn a_count_is_the_number_of_points() {
    let mut random = Rng::with_seed(1);
    for _ in 0..600 {
        let system = random_system(&mut random);
        assert_eq!(count(system.clone(), distant_deadline()).unwrap(), points(&system).len().into(), "{system:?}");
    }
}

#[test]
fn a_union_of_shadows_counts_each_point_once() {
    let mut random = Rng::with_seed(2);
    for _ in 0..100 {
        let systems = [(); 3].map(|()| random_system(&mut random));
        let shadows: BTreeSet<_> = systems.iter().flat_map(points).map(|point| (point[0], point[1])).collect();
        let pieces = systems.iter().flat_map(|system| project(system.clone(), 2, 2..4, distant_deadline()).unwrap());
        assert_eq!(count_union(pieces.collect(), 2, distant_deadline()).unwrap(), shadows.len().into(), "{systems:?}");
    }
}

#[test]
fn a_tetrahedron_of_two_billion_a_side_is_counted() {
    let side = 1 << 31;
    let at_most = |low, high| Affine::new([(low, -1), (high, 1)], 0);
    let system = System { bounds: vec![Bounds { least: 1, most: side }; 3], rows: vec![at_most(0, 1), at_most(1, 2)] };
    assert_eq!(count(system, distant_deadline()).unwrap(), (side * (side + 1) * (side + 2) / 6).into());
}
