//! What a team's call must leave.

use crate::space::Space;
use anyhow::Result;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::worker::Fault;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, PAGE, Span, SpanSet, sys};
use std::collections::BTreeMap;

/// A result is only blemished if no more than one word in this many of those that the call changed is wrong.
const WORDS_A_BLEMISH: usize = 1000;

pub struct Expected {
    /// The pages that the captured call changed, and how many of their words.
    pages: BTreeMap<Addr, Vec<u8>>,
    changed_words: usize,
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
        Ok(Self { pages, changed_words })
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

    /// After a call: how memory differs, outside the dump's masks and `ignored`. Up to `blemishes` words may be no more than that.
    pub fn check(&self, space: &Space, tolerance: Tolerance, ignored: &SpanSet, blemishes: usize) -> Result<(), Fault> {
        let unreadable = |cause: String| Fault::Wrong(format!("left memory that cannot be read back: {cause}"));
        space.strayed().map_or(Ok(()), |how| Err(Fault::Wrong(how)))?;
        let mut pages = space.result_pages().map_err(|error| unreadable(error.to_string()))?;
        pages.extend(self.pages.keys().map(|&start| Span::at(start, PAGE)));
        let (snapshot, blemishes) = (space.snapshot(), blemishes.min(self.changed_words / WORDS_A_BLEMISH));
        let (mut found, mut wrong) = ([0; PAGE as usize], Vec::new());
        for page in pages.iter().flat_map(Span::pages) {
            let expected = self.pages.get(&page.start).map_or_else(|| unchanged(space, page), Vec::as_slice);
            sys::peek(page.start, &mut found).map_err(|errno| unreadable(errno.to_string()))?;
            [&snapshot.watched.masked, ignored].iter().for_each(|mask| mask.blot(page, expected, &mut found));
            if found != expected {
                let excesses = tolerance.excesses(expected, &found, |word| snapshot.holds(word));
                wrong.extend(excesses.map(|(offset, excess)| (page.start + offset as u64, excess)));
            }
            if wrong.len() > blemishes {
                break;
            }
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
}
