//! What a team's call must leave.

use super::numbers::{MODES, Rounded};
use crate::space::Space;
use anyhow::Result;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_process::arch::Rounding;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, Lock, PAGE, Span, SpanSet, sys};
use cere_replay_protocol::Fault;
use std::collections::BTreeMap;

/// A result is only blemished if no more than one word in this many of those that the call changed is wrong.
const WORDS_A_BLEMISH: usize = 1000;

pub struct Expected {
    /// The pages that the captured call changed, and how many of their words.
    pages: BTreeMap<Addr, Vec<u8>>,
    changed_words: usize,
    rounded: Lock<Rounded>,
}

/// Resets the memory, and calls the application's code with that many threads, under that rounding mode.
pub type CallAgain<'a> = &'a dyn Fn(u32, Rounding) -> Result<()>;

/// How to find out which words are numbers.
pub struct Experiment<'a> {
    /// The numbers of threads to try, until every word is explained. The first is the one that is being checked.
    pub teams: Vec<u32>,
    pub call: CallAgain<'a>,
}

/// A word that is within the tolerance if it holds numbers: where it is, what it should be, and what it is.
type Near = (Addr, [u64; 2]);

fn unreadable(cause: impl std::fmt::Display) -> Fault {
    Fault::Wrong(format!("left memory that cannot be read back: {cause}"))
}

fn unchanged(space: &Space, page: Span) -> &[u8] {
    if space.snapshot().watched.fresh.contains(page.start) { &[0; PAGE as usize] } else { space.at_entry(page) }
}

impl Expected {
    pub fn of(codelet: &Codelet, dump: &Dump, space: &Space) -> Result<Self> {
        let (mut pages, mut changed_words) = (BTreeMap::new(), 0);
        let note = |page: Span, bytes: &[u8]| {
            let before = unchanged(space, page);
            if bytes != before {
                changed_words += bytes.chunks(8).zip(before.chunks(8)).filter(|(now, before)| now != before).count();
                pages.insert(page.start, bytes.to_vec());
            }
        };
        codelet.unpack_result(dump, note).map_err(crate::unreadable)?;
        Ok(Self { pages, changed_words, rounded: Lock::new(Rounded::default()) })
    }

    /// After a call that did not use the application's heaps: what it left alone was the allocator's, or scratch, and must
    /// stay as it was from now on.
    pub fn keep_changed(&mut self, space: &Space) {
        let mut found = [0; PAGE as usize];
        self.pages.retain(|&start, _| !space.overlooks(start));
        self.changed_words = 0;
        for (&start, expected) in &mut self.pages {
            let before = unchanged(space, Span::at(start, PAGE));
            let words = expected.chunks_mut(8).zip(before.chunks(8));
            // What cannot be read is left for `check` to report.
            let is_read = sys::peek(start, &mut found).is_ok();
            for ((expected, before), found) in words.zip(found.chunks(8)).filter(|_| is_read) {
                if found == before {
                    expected.copy_from_slice(before);
                }
                self.changed_words += usize::from(expected != before);
            }
        }
    }

    fn page<'a>(&'a self, space: &'a Space, page: Span) -> &'a [u8] {
        self.pages.get(&page.start).map_or_else(|| unchanged(space, page), Vec::as_slice)
    }

    /// After a call: how memory differs, outside the dump's masks and `ignored`. Up to `blemishes` words may be no more than that.
    pub fn check(
        &self,
        space: &Space,
        tolerance: Tolerance,
        ignored: &SpanSet,
        blemishes: usize,
        experiment: &Experiment,
    ) -> Result<(), Fault> {
        space.strayed().map_or(Ok(()), |how| Err(Fault::Wrong(how)))?;
        let mut pages = space.result_pages().map_err(unreadable)?;
        pages.extend(self.pages.keys().map(|&start| Span::at(start, PAGE)));
        let snapshot = space.snapshot();
        let blemishes = blemishes.min(self.changed_words / WORDS_A_BLEMISH);
        let mut found = [0; PAGE as usize];
        let mut wrong = Vec::new();
        let mut near = Vec::new();
        for page in pages.iter().flat_map(Span::pages) {
            let expected = self.page(space, page);
            sys::peek(page.start, &mut found).map_err(unreadable)?;
            [&snapshot.watched.masked, ignored].iter().for_each(|mask| mask.blot(page, expected, &mut found));
            if found != expected {
                let excesses: BTreeMap<_, _> =
                    tolerance.excesses(expected, &found, |word| snapshot.holds(word)).collect();
                wrong.extend(excesses.iter().map(|(&offset, &excess)| (page.start + offset as u64, excess)));
                let words = expected.as_chunks::<8>().0.iter().zip(found.as_chunks::<8>().0);
                for ((expected, found), offset) in words.zip((0..).step_by(8)) {
                    if expected != found && !excesses.contains_key(&offset) {
                        near.push((page.start + offset as u64, [*expected, *found].map(u64::from_ne_bytes)));
                    }
                }
            }
            if wrong.len() > blemishes {
                break;
            }
        }
        if wrong.len() <= blemishes {
            wrong.extend(self.without_numbers(tolerance, near, experiment)?.into_iter().map(|word| (word.0, None)));
        }
        let Some(&(address, excess)) = wrong.first() else { return Ok(()) };
        let size = excess.map(|excess| format!(", a relative difference of {excess:.1e} if that is a double"));
        let how = format!(
            "left other bytes than the application at {}{}",
            snapshot.describe(address),
            size.unwrap_or_default()
        );
        Err(match wrong.len() {
            words if words > blemishes => Fault::Wrong(how),
            words => {
                Fault::Blemished(format!("{how}, in only {words} of the {} words that it changes", self.changed_words))
            }
        })
    }

    /// The words of `near` that differ in something else than rounded numbers.
    fn without_numbers(
        &self,
        tolerance: Tolerance,
        mut near: Vec<Near>,
        experiment: &Experiment,
    ) -> Result<Vec<Near>, Fault> {
        let drop_numbers = |near: &mut Vec<Near>| {
            self.rounded
                .with(|rounded| near.retain(|&(at, both)| !tolerance.differs_in_numbers(both, rounded.halves(at))));
        };
        drop_numbers(&mut near);
        if near.is_empty() {
            return Ok(near);
        }
        let call = |threads, mode| {
            let failed = |error| Fault::Wrong(format!("cannot be repeated under another rounding: {error:#}"));
            (experiment.call)(threads, mode).map_err(failed)
        };
        let mut found = [0; PAGE as usize];
        for &threads in &experiment.teams {
            // What the next check finds near will mostly lie on the pages that the captured call changed.
            let pages = self.pages.keys().copied().chain(near.iter().map(|word| word.0.page_down()));
            let mut first: BTreeMap<_, _> = pages.map(|page| (page, None)).collect();
            for mode in MODES {
                call(threads, mode)?;
                // On other heaps, a page of the captured call's may not exist.
                for (&page, first) in &mut first {
                    if sys::peek(page, &mut found).is_ok() {
                        let first: &Vec<u8> = first.get_or_insert_with(|| found.to_vec());
                        self.rounded.with(|rounded| rounded.learn(page, first, &found));
                    }
                }
            }
            drop_numbers(&mut near);
            if near.is_empty() {
                break;
            }
        }
        // The caller goes on from what an ordinary call leaves.
        call(experiment.teams[0], Rounding::AsCaptured)?;
        Ok(near)
    }
}
