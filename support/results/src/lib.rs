//! Tells whether two builds of a program gave the same results.
//!
//! Results are all that a run prints or writes. They are seldom the same bytes twice, because they hold times, dates and
//! process numbers, and no rule can tell those from results by their looks. So the reference build is run several times.
//! What is the same in all of its runs must be the same in the other build's run. What changes between them is passed
//! over, and nothing else is: not the rest of its word, its line or its file.
#![forbid(unsafe_code)]

mod binary;
mod comparison;
mod fixed;
mod lines;
mod numbers;
mod text;
mod tokens;

#[cfg(test)]
mod tests;

pub use comparison::Comparison;
pub use fixed::FixedText;

use std::collections::{HashMap, HashSet};

/// What a run printed, or one file that it wrote.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
}

/// The relative error that floating-point numbers may have.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    pub printed: f64,
    /// This one applies in a binary file, where it is only a guess which bytes are such numbers.
    pub binary: f64,
}

/// Compares the `other` build's run with the `reference`, which has one run or more.
/// Each run lists its outputs in the order in which it wrote them.
pub fn compare(reference: &[Vec<Output>], other: &[Output], tolerance: Tolerance, fixed: &FixedText) -> Comparison {
    let (first, repeats) = reference.split_first().expect("the reference has a run");
    let in_repeats: Vec<_> = repeats.iter().map(|run| counterparts(first, run)).collect();
    let in_other = counterparts(first, other);

    let mut comparison = Comparison::default();
    for (index, output) in first.iter().enumerate() {
        let again: Vec<_> = in_repeats.iter().filter_map(|run| run.of_first[index]).collect();
        let part = match in_other.of_first[index] {
            Some(found) => compare_contents(output.bytes, &again, found, tolerance, fixed),
            None if again.len() == repeats.len() => Comparison::differing("it was not written"),
            None => Comparison::default(),
        };
        comparison.add(output.name, part);
    }
    let is_count_steady = repeats.iter().all(|run| run.len() == first.len());
    if is_count_steady && let Some(extra) = in_other.extra {
        comparison.add(extra, Comparison::differing("only one build writes it"));
    }
    comparison
}

struct Counterparts<'a> {
    /// For each output of the first run, its content in this run.
    of_first: Vec<Option<&'a [u8]>>,
    /// The name of an output that the first run has no counterpart for.
    extra: Option<&'a str>,
}

/// A name may hold a date or a process number, so files with unknown names correspond in the order of their writing.
fn counterparts<'a>(first: &[Output], run: &[Output<'a>]) -> Counterparts<'a> {
    let known: HashSet<_> = first.iter().map(|output| output.name).collect();
    let by_name: HashMap<_, _> = run.iter().map(|output| (output.name, output.bytes)).collect();
    let mut renamed = run.iter().filter(|output| !known.contains(output.name));
    let counterpart = |output: &Output| by_name.get(output.name).copied().or_else(|| Some(renamed.next()?.bytes));
    let of_first = first.iter().map(counterpart).collect();
    Counterparts { of_first, extra: renamed.next().map(|output| output.name) }
}

fn compare_contents(
    first: &[u8],
    repeats: &[&[u8]],
    other: &[u8],
    tolerance: Tolerance,
    fixed: &FixedText,
) -> Comparison {
    let is_binary = first.contains(&0);
    let is_steady = repeats.iter().all(|&repeat| repeat == first);
    if is_steady && other == first {
        let has_evidence = is_binary || lines::split(first).any(|line| !fixed.includes(line));
        return Comparison { has_evidence, ..Comparison::default() };
    }
    // Without one length there are no fixed places, and the bytes must be lined up as text is.
    let has_fixed_places = is_binary && repeats.iter().chain([&other]).all(|run| run.len() == first.len());
    if has_fixed_places {
        binary::compare(first, repeats, other, tolerance.binary)
    } else if is_binary && is_steady {
        Comparison::differing(&format!("it has {} bytes in place of {}", other.len(), first.len()))
    } else {
        text::compare(first, repeats, other, tolerance.printed, fixed)
    }
}
