//! What the child writes when the region has returned.

use super::{Child, crew, failed_to};
use cere_dumps_format::dump::{Capture, Failure, Snapshot};
use cere_dumps_format::environment::Finder;
use cere_dumps_format::team::Team;
use cere_process::arch::Features;
use cere_process::calls::{self, Call};
use cere_process::fingerprint::Watched;
use cere_process::sys::{self, File};
use cere_process::{PAGE, Span, SpanSet};
use std::collections::BTreeMap;

fn remove_whole_pages(set: &mut SpanSet, spans: &SpanSet) {
    spans.iter().for_each(|span| set.remove(Span::new(span.start.page_up(), span.end.page_down())));
}

impl Child {
    pub(super) fn dump(&mut self) -> Result<Capture, Failure> {
        self.tracker.stop().map_err(failed_to("open the tracked pages"))?;
        let mut touched: SpanSet = self.tracker.in_order().iter().copied().collect();
        let (mut absent, mut masked, mut kept) =
            (self.tracker.absent().clone(), self.masked.clone(), SpanSet::default());
        let gathered = self.crew.take().filter(|_| crew::is_at_work()).map(|crew| crew.gathered);
        if let Some(gathered) = &gathered {
            self.check_callers()?;
            kept = self.layout.tracked.iter().flat_map(|tracked| gathered.kept.within(tracked.mapped)).collect();
            masked.extend(gathered.team.runtime.iter());
            remove_whole_pages(&mut touched, &gathered.team.runtime);
            kept.iter().chain(gathered.team.runtime.iter()).for_each(|span| absent.remove(span.whole_pages()));
        }
        let working_set: SpanSet = touched.iter().flat_map(|span| absent.gaps(span)).collect();

        // An absent page is in memory afterwards only if the call really touched it, just like a fresh one.
        let mut watched = Watched { existing: SpanSet::default(), fresh: self.emulator.fresh.clone(), masked };
        for mapping in self.layout.mappings.iter().filter(|mapping| mapping.access.writable()) {
            for kept in self.tracker.released().gaps(mapping.span) {
                watched.existing.extend(working_set.within(kept));
                watched.fresh.extend(absent.within(kept));
            }
        }
        // A signal may grow the application's stack, or not: whole pages of dead stack are left out, not masked.
        [&mut watched.existing, &mut watched.fresh]
            .into_iter()
            .for_each(|set| remove_whole_pages(set, &watched.masked));
        let fingerprint = watched.fingerprint().map_err(failed_to("read the result"))?;
        let result = match gathered.is_some() || self.has_company {
            true => self.write_result(&watched).map_err(failed_to("write its result"))?,
            false => SpanSet::default(),
        };
        self.tracker.drop_copies();

        let originals = &self.tracker.originals;
        let always = self.layout.always_saved.iter().flat_map(|span| absent.gaps(span));
        let untouched = always.chain(kept.iter()).chain(self.layout.saved_whole.iter());
        let readable = untouched.flat_map(Span::pages).filter(|&page| originals.is_readable(page));
        let saved: SpanSet = working_set.iter().chain(readable).collect();
        let mut finder = Finder::new(&self.environment);
        let mut write = || {
            let file = self.create("pages")?;
            originals.each_piece(saved.iter(), |start, bytes| {
                finder.look_at(start, bytes);
                file.write(bytes)
            })
        };
        write().map_err(failed_to("write its pages"))?;

        let snapshot = Snapshot {
            entry: self.entry,
            kernel: self.kernel,
            features: Features::current(),
            mappings: self.layout.mappings_after(&touched),
            saved,
            absent,
            working_set,
            never_written: SpanSet::default(),
            calls: std::mem::take(&mut self.emulator.calls),
            watched,
            result: fingerprint,
        };
        let team = gathered.map(|one| Team { callers: self.callers.clone(), result: result.clone(), ..one.team });
        let answers = std::mem::take(&mut self.interview.answers);
        Ok(Capture { snapshot, team, result, answers, environment: finder.found })
    }

    fn create(&self, extension: &str) -> sys::Result<File> {
        File::create(&self.folder.path(&format!("{}.{extension}", self.name)))
    }

    /// Returns the pages that it wrote.
    fn write_result(&self, watched: &Watched) -> sys::Result<SpanSet> {
        let (pages, file) = (watched.pages()?, self.create("result")?);
        pages.iter().try_for_each(|span| file.write_memory(span))?;
        if self.has_company {
            let file = self.create("entry")?;
            pages.iter().flat_map(Span::pages).try_for_each(|page| match watched.existing.contains(page.start) {
                true => self.tracker.originals.each_piece([page].into_iter(), |_, bytes| file.write(bytes)),
                false => file.write(&[0; PAGE as usize]),
            })?;
        }
        Ok(pages)
    }

    /// A replay keeps each thread's calls in order, and not the order between threads.
    fn check_callers(&self) -> Result<(), Failure> {
        let mut by_thread = BTreeMap::<u32, Vec<_>>::new();
        self.callers
            .iter()
            .zip(&self.emulator.calls)
            .for_each(|(&thread, &call)| by_thread.entry(thread).or_default().push(call));
        let breaks = by_thread.values().filter(|calls| calls.iter().any(|one| matches!(one.call, Call::Break(_))));
        let changed: Vec<_> = by_thread.values().map(|own| calls::disturbed_by(self.kernel, own)).collect();
        let together: SpanSet = changed.iter().flat_map(SpanSet::iter).collect();
        if breaks.count() > 1 || together.bytes() < changed.iter().map(SpanSet::bytes).sum() {
            return Err(Failure::Other("its threads map and unmap the same addresses, in no fixed order".into()));
        }
        Ok(())
    }
}
