//! Compares text, line by line and token by token.

use crate::lines::{Lines, Pairing};
use crate::tokens::{Token, shape, tokens};
use crate::{Comparison, FixedText, numbers};
use imara_diff::{Algorithm, Diff, InternedInput};
use std::collections::HashSet;

/// A message shows this many bytes of a line on either side of a difference.
const EXCERPT: usize = 60;

pub fn compare(first: &[u8], repeats: &[&[u8]], other: &[u8], tolerance: f64, fixed: &FixedText) -> Comparison {
    let first = Lines::of(first);
    let repeats: Vec<_> = repeats.iter().map(|bytes| Run::of(&first, bytes)).collect();
    let other = Run::of(&first, other);

    let mut comparison = Comparison::default();
    // The lines that are the same in every run of the reference.
    let mut steady = Vec::new();
    // The shapes of the lines that come and go between those runs.
    let transient: HashSet<_> = repeats.iter().flat_map(|run| run.unpaired_lines(&first)).map(shape).collect();
    for (position, &line) in first.text.iter().enumerate() {
        let again: Option<Vec<_>> = repeats.iter().map(|run| run.counterpart(position)).collect();
        let Some(again) = again else {
            comparison.passed_over += tokens(line).count();
            continue;
        };
        let is_steady = again.iter().all(|&repeat| repeat == line);
        let part = match other.counterpart(position) {
            Some(found) if is_steady && found == line => Comparison { has_evidence: true, ..Comparison::default() },
            Some(found) => compare_line(line, &again, found, tolerance),
            None if !is_steady && transient.contains(&shape(line)) => Comparison::default(),
            None => Comparison::differing(&format!("the line `{}` is missing", excerpt(line, 0))),
        };
        comparison.has_evidence = comparison.has_evidence || (part.has_evidence && !fixed.includes(line));
        comparison.passed_over += part.passed_over;
        comparison.difference = comparison.difference.or(part.difference);
        if is_steady {
            steady.push(position);
        }
    }

    let mut extra = other.pairing.extra.iter().map(|&position| other.lines.text[position]);
    if let Some(line) = extra.find(|line| !transient.contains(&shape(line))) {
        comparison.difference.get_or_insert(format!("the line `{}` is new", excerpt(line, 0)));
    }
    let is_order_steady = repeats.iter().all(|run| run.first_out_of_order(&steady).is_none());
    if is_order_steady && let Some(line) = other.first_out_of_order(&steady) {
        comparison.difference.get_or_insert(format!("the line `{}` comes too early", excerpt(line, 0)));
    }
    comparison
}

/// A later run, beside the first one.
struct Run<'a> {
    lines: Lines<'a>,
    pairing: Pairing,
}

impl<'a> Run<'a> {
    fn of(first: &Lines, bytes: &'a [u8]) -> Self {
        let lines = Lines::of(bytes);
        Self { pairing: first.pair_with(&lines), lines }
    }

    fn counterpart(&self, position_in_first: usize) -> Option<&'a [u8]> {
        self.pairing.of_first[position_in_first].map(|position| self.lines.text[position])
    }

    /// The lines that only one of the two runs has.
    fn unpaired_lines(&self, first: &Lines<'a>) -> Vec<&'a [u8]> {
        let missing = first.text.iter().zip(&self.pairing.of_first).filter(|(_, counterpart)| counterpart.is_none());
        let extra = self.pairing.extra.iter().map(|&position| self.lines.text[position]);
        missing.map(|(&line, _)| line).chain(extra).collect()
    }

    fn first_out_of_order(&self, positions_in_first: &[usize]) -> Option<&'a [u8]> {
        let positions: Vec<_> = positions_in_first.iter().filter_map(|&first| self.pairing.of_first[first]).collect();
        positions.windows(2).find(|pair| pair[0] > pair[1]).map(|pair| self.lines.text[pair[1]])
    }
}

/// How the tokens of a line correspond to those of the first run's line.
struct Alignment<'a> {
    /// For each token of the first run's line, the token that stands for it here.
    of_first: Vec<Option<Token<'a>>>,
    /// The positions in the first run's line before which this line has more tokens.
    insertions: HashSet<usize>,
}

impl<'a> Alignment<'a> {
    fn of(first: &[Token], line: &'a [u8]) -> Self {
        let found: Vec<_> = tokens(line).collect();
        let mut alignment = Self { of_first: Vec::new(), insertions: HashSet::new() };
        if first.iter().map(|token| token.shape()).eq(found.iter().map(|token| token.shape())) {
            alignment.of_first = found.into_iter().map(Some).collect();
            return alignment;
        }
        let mut shapes = InternedInput::default();
        shapes.update_before(first.iter().map(|token| token.shape()));
        shapes.update_after(found.iter().map(|token| token.shape()));
        let diff = Diff::compute(Algorithm::Myers, &shapes);
        let mut kept = (0..).zip(&found).filter(|&(position, _)| !diff.is_added(position)).map(|(_, &token)| token);
        for position in 0..first.len() as u32 {
            alignment.of_first.push(if diff.is_removed(position) { None } else { kept.next() });
        }
        alignment
            .insertions
            .extend(diff.hunks().filter(|hunk| hunk.is_pure_insertion()).map(|hunk| hunk.before.start as usize));
        alignment
    }

    fn keeps_shape(&self) -> bool {
        self.insertions.is_empty() && self.of_first.iter().all(Option::is_some)
    }
}

/// Compares the line that was `found` with the first run's `line`, given its counterparts in the reference's other runs.
fn compare_line(line: &[u8], repeats: &[&[u8]], found: &[u8], tolerance: f64) -> Comparison {
    let expected: Vec<_> = tokens(line).collect();
    let repeats: Vec<_> = repeats.iter().map(|repeat| Alignment::of(&expected, repeat)).collect();
    let other = Alignment::of(&expected, found);
    let is_shape_steady = repeats.iter().all(Alignment::keeps_shape);
    let varies = |position: usize| repeats.iter().any(|repeat| repeat.of_first[position] != Some(expected[position]));

    let agrees = |position: usize| {
        let token = expected[position];
        let Some(found) = other.of_first[position] else { return varies(position) && !is_shape_steady };
        if found == token || numbers::is_within(token, found, tolerance) {
            return true;
        }
        let seen = repeats.iter().map(|repeat| repeat.of_first[position]).chain([Some(token)]);
        let seen: Option<Vec<_>> = seen.collect();
        varies(position) && seen.is_none_or(|seen| numbers::is_like(&seen, found))
    };
    // More tokens may stand where the reference's own runs have more, or beside a word that changes.
    let may_grow_at = |position: usize| {
        let mut neighbours = position.saturating_sub(1)..expected.len().min(position + 1);
        repeats.iter().any(|repeat| repeat.insertions.contains(&position))
            || (!is_shape_steady && neighbours.any(varies))
    };
    let is_wrong = |position: usize| {
        (other.insertions.contains(&position) && !may_grow_at(position))
            || (position < expected.len() && !agrees(position))
    };
    let difference = (0..=expected.len()).find(|&position| is_wrong(position)).map(|position| {
        let offset =
            expected.get(position).and_then(|token| line.element_offset(&token.bytes[0])).unwrap_or(line.len());
        format!("`{}` in place of `{}`", excerpt(found, offset), excerpt(line, offset))
    });

    let passed_over = (0..expected.len()).filter(|&position| varies(position)).count();
    // Where every number of a line is passed over, its words are only their labels.
    let has_steady_number = (0..expected.len()).any(|position| expected[position].is_number && !varies(position));
    Comparison { has_evidence: passed_over == 0 || has_steady_number, passed_over, difference }
}

fn excerpt(line: &[u8], offset: usize) -> String {
    let end = line.len().min(offset + EXCERPT);
    let start = end.saturating_sub(2 * EXCERPT);
    String::from_utf8_lossy(&line[start..end]).replace(char::is_control, " ")
}
