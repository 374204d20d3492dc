//! Compares what a team's call has left with what the application's call left.
//!
//! A word that differs is *wrong* if it is beyond the tolerance, and *near* if it is within it. A near word is accepted
//! only once an experiment has shown that it holds floating-point numbers. [`super::numbers`] says why.

use super::numbers::{MODES, Rounded};
use crate::difference::Word;
use crate::own_file;
use crate::space::Space;
use anyhow::Result;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_process::arch::Rounding;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, Lock, PAGE, Span, SpanSet, sys};
use cere_replay_protocol::Fault;
use std::collections::BTreeMap;
use std::fmt::Display;

const WORD: usize = 8;
/// A result is only a near miss if at most one in this many of the words that the call changes is wrong.
const CHANGED_WORDS_PER_WRONG_ONE: usize = 1000;

/// What a team's call must leave.
pub struct Expected {
    /// The pages that the captured call changed, as it left them.
    pages: BTreeMap<Addr, Vec<u8>>,
    changed_words: usize,
    rounded: Lock<Rounded>,
}

/// How a result may differ from the expected one.
pub struct Allowance<'a> {
    pub tolerance: Tolerance,
    /// These bytes are not compared, beside those that the dump masks.
    pub ignored: &'a SpanSet,
    /// Up to this many wrong words make a result a near miss, and not wrong.
    pub near_miss_words: usize,
}

/// Resets the memory, and calls the application's code with that many threads, under that rounding mode.
pub type CallAgain<'a> = &'a dyn Fn(u32, Rounding) -> Result<()>;

/// How to find out which words are numbers.
pub struct Experiment<'a> {
    /// The numbers of threads to try, until every near word is explained. The first is the one that is being checked.
    pub teams: Vec<u32>,
    pub call: CallAgain<'a>,
}

#[derive(Default)]
struct Differences {
    wrong: Vec<Word>,
    near: Vec<Word>,
}

fn unreadable(cause: impl Display) -> Fault {
    Fault::Wrong(format!("left memory that cannot be read back: {cause}"))
}

/// Returns what a page holds if the call does not write to it.
fn unchanged(space: &Space, page: Span) -> &[u8] {
    if space.snapshot().watched.fresh.contains(page.start) { &[0; PAGE as usize] } else { space.at_entry(page) }
}

fn count_different_words(one: &[u8], other: &[u8]) -> usize {
    one.chunks(WORD).zip(other.chunks(WORD)).filter(|(one, other)| one != other).count()
}

impl Expected {
    pub fn of(codelet: &Codelet, dump: &Dump, space: &Space) -> Result<Self> {
        let mut pages = BTreeMap::new();
        let mut changed_words = 0;
        let keep_if_changed = |page: Span, bytes: &[u8]| {
            let before = unchanged(space, page);
            if bytes != before {
                changed_words += count_different_words(bytes, before);
                pages.insert(page.start, bytes.to_vec());
            }
        };
        codelet.unpack_result(dump, keep_if_changed).map_err(own_file::unreadable)?;
        Ok(Self { pages, changed_words, rounded: Lock::new(Rounded::default()) })
    }

    /// Learns from a call that has not used the application's heaps. The words that it has left alone were the
    /// allocator's, or scratch, and from now on they must stay as they were at entry.
    pub fn keep_changed(&mut self, space: &Space) {
        self.pages.retain(|&start, _| !space.overlooks(start));
        self.changed_words = 0;
        let mut found = [0; PAGE as usize];
        for (&start, expected) in &mut self.pages {
            if sys::peek(start, &mut found).is_err() {
                // `check` will report this page.
                continue;
            }
            let before = unchanged(space, Span::at(start, PAGE));
            for ((expected, before), found) in
                expected.chunks_mut(WORD).zip(before.chunks(WORD)).zip(found.chunks(WORD))
            {
                if found == before {
                    expected.copy_from_slice(before);
                }
            }
            self.changed_words += count_different_words(expected, before);
        }
    }

    fn page<'a>(&'a self, space: &'a Space, page: Span) -> &'a [u8] {
        match self.pages.get(&page.start) {
            Some(changed) => changed,
            None => unchanged(space, page),
        }
    }

    /// Checks the memory after a call. The fault is `Wrong` or `NearMiss`.
    pub fn check(&self, space: &Space, allowance: &Allowance, experiment: &Experiment) -> Result<(), Fault> {
        space.check_bridges().map_err(Fault::Wrong)?;
        let max_wrong = allowance.near_miss_words.min(self.changed_words / CHANGED_WORDS_PER_WRONG_ONE);
        let Differences { mut wrong, near } = self.differences(space, allowance)?;
        if wrong.len() <= max_wrong {
            wrong.extend(self.without_numbers(allowance.tolerance, near, experiment)?);
        }

        let Some(how) = space.judge().describe(&wrong) else { return Ok(()) };
        if wrong.len() > max_wrong {
            return Err(Fault::Wrong(how));
        }
        let Self { changed_words, .. } = self;
        Err(Fault::NearMiss(format!("{how}, in only {} of the {changed_words} words that it changes", wrong.len())))
    }

    fn differences(&self, space: &Space, allowance: &Allowance) -> Result<Differences, Fault> {
        let snapshot = space.snapshot();
        let mut pages = space.result_pages().map_err(unreadable)?;
        pages.extend(self.pages.keys().map(|&start| Span::at(start, PAGE)));
        let mut differences = Differences::default();
        let mut found = [0; PAGE as usize];
        for page in pages.iter().flat_map(Span::pages) {
            let expected = self.page(space, page);
            sys::peek(page.start, &mut found).map_err(unreadable)?;
            snapshot.watched.masked.blot(page, expected, &mut found);
            allowance.ignored.blot(page, expected, &mut found);
            if found == expected {
                continue;
            }
            let beyond_tolerance = allowance.tolerance.excesses(expected, &found, |word| snapshot.holds(word));
            differences.add_page(page.start, expected, &found, beyond_tolerance);
        }
        Ok(differences)
    }

    /// Returns the words of `near` that differ in anything but rounded numbers.
    fn without_numbers(
        &self,
        tolerance: Tolerance,
        mut near: Vec<Word>,
        experiment: &Experiment,
    ) -> Result<Vec<Word>, Fault> {
        self.drop_known_numbers(tolerance, &mut near);
        if near.is_empty() {
            return Ok(near);
        }
        for &threads in &experiment.teams {
            self.compare_rounding_modes(experiment, threads, &near)?;
            self.drop_known_numbers(tolerance, &mut near);
            if near.is_empty() {
                break;
            }
        }
        // The caller goes on from what an ordinary call leaves.
        experiment.run(experiment.teams[0], Rounding::AsCaptured)?;
        Ok(near)
    }

    fn drop_known_numbers(&self, tolerance: Tolerance, near: &mut Vec<Word>) {
        self.rounded.with(|rounded| {
            near.retain(|word| {
                !tolerance.differs_in_numbers([word.expected, word.found], rounded.halves(word.address))
            });
        });
    }

    /// Calls the region under each rounding mode, and notes which words come out differently.
    fn compare_rounding_modes(&self, experiment: &Experiment, threads: u32, near: &[Word]) -> Result<(), Fault> {
        // We look at all pages that the captured call changed, since the next check will find most of its near words
        // there.
        let pages = self.pages.keys().copied().chain(near.iter().map(|word| word.address.page_down()));
        let mut first_results: BTreeMap<Addr, Option<Vec<u8>>> = pages.map(|page| (page, None)).collect();
        let mut found = [0; PAGE as usize];
        for mode in MODES {
            experiment.run(threads, mode)?;
            for (&page, first_result) in &mut first_results {
                // On other heaps, a page that the captured call changed may not exist.
                if sys::peek(page, &mut found).is_ok() {
                    let first_result = first_result.get_or_insert_with(|| found.to_vec());
                    self.rounded.with(|rounded| rounded.learn(page, first_result, &found));
                }
            }
        }
        Ok(())
    }
}

impl Differences {
    /// `beyond_tolerance` has the offsets of the wrong words, in order.
    fn add_page(&mut self, page: Addr, expected: &[u8], found: &[u8], beyond_tolerance: impl Iterator<Item = usize>) {
        let mut wrong_addresses = beyond_tolerance.map(|offset| page + offset as u64).peekable();
        for word in Word::differing(page, expected, found) {
            if wrong_addresses.next_if_eq(&word.address).is_some() {
                self.wrong.push(word);
            } else {
                self.near.push(word);
            }
        }
    }
}

impl Experiment<'_> {
    fn run(&self, threads: u32, mode: Rounding) -> Result<(), Fault> {
        (self.call)(threads, mode)
            .map_err(|error| Fault::Wrong(format!("cannot be repeated under another rounding: {error:#}")))
    }
}
