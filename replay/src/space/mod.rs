//! The application's address space, rebuilt in this process.
//!
//! Every mapping of the application is reserved at its own address without any access, and only the dump's pages are
//! then *opened*. So a replay that strays from the captured call faults, and never reads zeros in place of the
//! application's data.
//!
//! Between calls, the memory is reset to its state at entry. The first call shows which pages the application's code
//! changes, and later resets write only those back. A reset also undoes what the call mapped and unmapped, and empties
//! the pages that the application's call was the first to touch, since their page faults are part of the region's time.

mod backup;
mod frames;
pub mod huge_pages;
pub mod vdso;

use crate::difference::{Judge, NameFinder};
use crate::own_file;
use anyhow::{Context, Result, anyhow};
use backup::{Backup, Extent};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::{Dump, Mapping, Role, Snapshot};
use cere_process::sys::{self, Errno};
use cere_process::{Access, Addr, ForeignMemory, PAGE, Span, SpanSet, calls, heap, maps};
use cere_variables::Map;

/// The most runs of pages that are opened. Each costs two of the 65,530 mappings that the kernel allows a process.
const MAX_RUNS: usize = 25_000;
/// Unoptimised code needs more stack than the application's did, so stacks get this much more.
pub const EXTRA_STACK: u64 = 64 << 20;
const EVERYWHERE: Span = Span::new(Addr(0), Addr(u64::MAX));

pub struct Space {
    snapshot: &'static Snapshot,
    memory: ForeignMemory,
    /// The pages that have the access that they had in the application.
    open: SpanSet,
    /// The pages outside the dump that are open all the same, to stay under [`MAX_RUNS`]. If one becomes resident, the
    /// call has strayed.
    bridges: SpanSet,
    /// The pages that the region maps, unmaps or protects.
    remapped: SpanSet,
    /// The memory of the OpenMP runtime, which is never reset.
    runtime: SpanSet,
    /// The pages that are no part of the result, although they were the application's.
    overlooked: SpanSet,
    /// The bytes that a variant may leave otherwise than the application's code.
    pub masked: SpanSet,
    backup: Backup,
    names: NameFinder,
    has_extra_stack: bool,
    pub vdso: Vec<vdso::Redirection>,
}

fn layout_error(errno: Errno) -> anyhow::Error {
    anyhow!("cannot lay out the program's memory: {errno}")
}

/// Claims the right to change all memory but the loader's, and unmaps the stack that this process started on. Also
/// returns where this kernel's vDSO is.
fn clear_the_way() -> Result<(ForeignMemory, Option<Span>)> {
    let areas = maps::read().map_err(anyhow::Error::msg).context("cannot read /proc/self/maps")?;
    let named = |name: &[u8]| areas.iter().find(|area| area.name == name).map(|area| area.span);
    let first_stack = named(b"[stack]");
    let mut in_use: SpanSet = areas.iter().map(|area| area.span).filter(|&span| Some(span) != first_stack).collect();
    // `ForeignMemory` knows by itself which parts of this range hold Rust values.
    in_use.remove(heap::OWN);
    // SAFETY: The list has every mapping of the loader but the first stack, which nothing refers to any more.
    let memory = unsafe { ForeignMemory::claim(Vec::leak(in_use.iter().collect())) };
    if let Some(stack) = first_stack {
        memory.unmap(stack).map_err(layout_error)?;
    }
    Ok((memory, named(b"[vdso]")))
}

/// Reserves `spans` without access. Returns false if something of this process is in the way.
fn reserve(memory: ForeignMemory, spans: &SpanSet) -> Result<bool> {
    for span in spans.iter() {
        match memory.occupy(span, Access::NONE) {
            Ok(()) => {}
            Err(Errno::EEXIST) => return Ok(false),
            Err(errno) => return Err(layout_error(errno)),
        }
        // Kernels without huge pages reject this advice.
        let _ = memory.advise(span, libc::MADV_NOHUGEPAGE);
    }
    Ok(true)
}

/// Returns the smallest gaps between open runs whose opening brings the number of runs down to [`MAX_RUNS`].
fn bridges_between(open: &SpanSet, snapshot: &Snapshot) -> SpanSet {
    let excess = open.span_count().saturating_sub(MAX_RUNS);
    if excess == 0 {
        return SpanSet::new();
    }
    let mut gaps = Vec::new();
    for Mapping { span, .. } in &snapshot.mappings {
        let is_between_runs = |gap: &Span| gap.start > span.start && gap.end < span.end;
        gaps.extend(open.gaps(*span).into_iter().filter(is_between_runs));
    }
    gaps.sort_by_key(|gap| gap.len());
    gaps.into_iter().take(excess).collect()
}

impl Space {
    /// Rebuilds the dump's address space. Returns `None` if something of this process is in the way.
    ///
    /// This process must have left the stack that it started on, since that is unmapped here.
    pub fn restore(codelet: &'static Codelet, dump: &'static Dump) -> Result<Option<Self>> {
        let snapshot = &dump.snapshot;
        let (memory, live_vdso) = clear_the_way()?;
        let remapped = calls::disturbed_by(snapshot.kernel, &snapshot.calls);
        let reserved: SpanSet = snapshot.mappings.iter().map(|mapping| mapping.span).chain(remapped.iter()).collect();
        if !reserve(memory, &reserved)? {
            return Ok(None);
        }

        let stored: SpanSet = snapshot.saved.iter().chain(snapshot.images().map(|image| image.span)).collect();
        let runtime = dump.team.as_ref().map(|team| team.runtime.clone()).unwrap_or_default();
        let mut open = stored.clone();
        open.extend(snapshot.absent.iter());
        open.extend(runtime.iter().map(Span::whole_pages));
        let bridges = bridges_between(&open, snapshot);
        open.extend(bridges.iter());
        let mut space = Self {
            snapshot,
            memory,
            open,
            bridges,
            remapped,
            runtime,
            overlooked: SpanSet::new(),
            masked: snapshot.watched.masked.clone(),
            backup: Backup::default(),
            names: NameFinder::default(),
            has_extra_stack: false,
            vdso: Vec::new(),
        };

        space.make_writable(&reserved)?;
        frames::populate(memory, &stored, &snapshot.working_set).map_err(layout_error)?;
        codelet
            .unpack(dump, EVERYWHERE, |page, bytes| memory.write(page.start, bytes))
            .map_err(own_file::unreadable)?;
        if let Some(captured) = snapshot.mappings.iter().find(|mapping| mapping.role == Role::Vdso) {
            space.vdso = vdso::redirect(memory, captured.span, live_vdso);
        }
        space.backup = Backup::take(memory, codelet, dump, space.pages_to_back_up(&stored), &space.runtime);
        space.restore_access(&reserved)?;
        space.names = NameFinder::of(codelet, dump)?;
        Ok(Some(space))
    }

    /// Returns those of the `stored` pages that a call can change. Pages that were never written need no copy, since a
    /// reset empties them.
    fn pages_to_back_up(&self, stored: &SpanSet) -> SpanSet {
        let written: SpanSet = stored.iter().flat_map(|span| self.snapshot.never_written.gaps(span)).collect();
        let changeable = self.writable_mappings().chain(self.remapped.iter());
        changeable.flat_map(|span| written.within(span)).collect()
    }

    fn writable_mappings(&self) -> impl Iterator<Item = Span> {
        self.snapshot.mappings.iter().filter(|mapping| mapping.access.writable()).map(|mapping| mapping.span)
    }

    fn make_writable(&self, area: &SpanSet) -> Result<()> {
        self.protect(area, |_| Access::READ_WRITE)
    }

    fn restore_access(&self, area: &SpanSet) -> Result<()> {
        self.protect(area, |mapping| mapping.access)
    }

    /// Sets the access of the open pages in `area`.
    fn protect(&self, area: &SpanSet, access: impl Fn(&Mapping) -> Access) -> Result<()> {
        for mapping in &self.snapshot.mappings {
            for run in area.within(mapping.span).flat_map(|part| self.open.within(part)) {
                self.memory.protect(run, access(mapping)).map_err(layout_error)?;
            }
        }
        Ok(())
    }

    pub fn memory(&self) -> ForeignMemory {
        self.memory
    }

    pub fn snapshot(&self) -> &'static Snapshot {
        self.snapshot
    }

    /// Returns a judge that allows no difference.
    pub fn judge(&self) -> Judge<'_> {
        Judge::exact(self.snapshot, &self.names, &self.bridges)
    }

    /// Follows the program's pointers as they are now, from the arguments that the call starts with.
    pub fn names_now(&self) -> Map<'static> {
        self.names.map(None, &|_| None, &self.bridges)
    }

    /// Returns the pages that a call can write to at some time.
    pub fn writable(&self) -> SpanSet {
        self.writable_at_entry().iter().chain(self.remapped.iter()).collect()
    }

    /// Returns the pages that can be written before the call has mapped or unmapped anything.
    pub fn writable_at_entry(&self) -> SpanSet {
        let open = self.writable_mappings().flat_map(|span| self.open.within(span));
        open.flat_map(|run| self.bridges.gaps(run)).collect()
    }

    /// Returns the plain data that the call uses, and that it neither maps nor unmaps.
    pub fn steady_data(&self) -> SpanSet {
        let mappings = self.snapshot.mappings.iter().filter(|mapping| mapping.access == Access::READ_WRITE);
        let used = mappings.flat_map(|mapping| self.snapshot.working_set.within(mapping.span));
        used.flat_map(|run| self.remapped.gaps(run)).collect()
    }

    /// Returns what a writable page held at entry.
    pub fn at_entry(&self, page: Span) -> &[u8] {
        self.backup.page(page).unwrap_or(&[0; PAGE as usize])
    }

    /// Moves a page to new physical memory, near the calling thread. The page must be as it was at entry.
    pub fn renew(&self, page: Span) {
        let has_own_frame = !self.snapshot.never_written.contains(page.start)
            && self.writable_mappings().any(|span| span.contains(page.start));
        if has_own_frame && self.memory.advise(page, libc::MADV_DONTNEED).is_ok() {
            self.memory.write(page.start, self.at_entry(page));
        }
    }

    /// Changes stored bytes, even on a page that the application could only read.
    pub fn overwrite(&self, start: Addr, bytes: &[u8]) -> Result<()> {
        let pages = Span::at(start, bytes.len() as u64).whole_pages();
        let read_only = self.snapshot.mappings.iter().filter(|mapping| !mapping.access.writable());
        let read_only: SpanSet = read_only.filter_map(|mapping| mapping.span.overlap(pages)).collect();
        self.make_writable(&read_only)?;
        self.memory.write(start, bytes);
        self.restore_access(&read_only)
    }

    /// Opens the stack below the region's, and extends it. That part of the stack is *dead*: nothing reads it before
    /// writing it. Returns the dead stack as far as the captured call used it, and `margin` bytes beyond.
    pub fn deepen_stack(&mut self, margin: u64) -> Result<Span> {
        let snapshot = self.snapshot;
        let top = snapshot.entry.stack;
        let stack = snapshot.mapping_at(top).filter(|mapping| mapping.name == b"[stack]");
        let Some(stack) = stack else {
            // The program has made this stack itself, so we do not know where it ends.
            return Ok(Span::at(top, 0));
        };
        let dead = Span::new(stack.span.start, top.page_up());
        self.memory.protect(dead, Access::READ_WRITE).map_err(layout_error)?;
        self.bridges.remove(dead);
        let extra = Span::new(dead.start - EXTRA_STACK, dead.start);
        self.has_extra_stack |= self.memory.occupy(extra, Access::READ_WRITE).is_ok();
        let bottom = if self.has_extra_stack { extra.start } else { dead.start };

        let used = snapshot.working_set.within(dead).chain(snapshot.absent.within(dead));
        let deepest_used = used.map(|run| run.start).min().unwrap_or(top);
        Ok(Span::new((deepest_used - margin).max(bottom), top))
    }

    /// Returns every page that the call which has just ended may have written, apart from the dead stack.
    pub fn result_pages(&self) -> Result<SpanSet> {
        let watched = &self.snapshot.watched;
        let mut pages = watched.pages().map_err(layout_error)?;
        pages.extend(self.backup.spans().flat_map(|span| self.remapped.gaps(span)));
        for mask in self.masked.iter() {
            pages.remove(Span::new(mask.start.page_up(), mask.end.page_down()));
        }
        for span in self.overlooked.iter() {
            pages.remove(span);
        }
        Ok(pages)
    }

    /// From now on, calls allocate elsewhere. So neither what the application's call mapped nor the allocator's own
    /// data is part of the result.
    pub fn overlook_heaps(&mut self, allocator_data: &SpanSet) {
        self.overlooked = self.remapped.iter().chain(allocator_data.iter()).collect();
    }

    pub fn overlooks(&self, address: Addr) -> bool {
        self.overlooked.contains(address)
    }

    /// Fails if a call has touched one of the bridges, which are open only to spare mappings.
    pub fn check_bridges(&self) -> Result<(), String> {
        let mut touched = None;
        for span in self.bridges.iter().flat_map(|bridge| self.remapped.gaps(bridge)) {
            let _ = sys::residency(span, |page, is_resident| {
                if is_resident && touched.is_none() {
                    touched = Some(page.start);
                }
            });
        }
        match touched {
            Some(page) => Err(format!("touched {}, which the captured call did not", self.snapshot.describe(page))),
            None => Ok(()),
        }
    }

    /// Fails, and says how, if a serial call has left other memory than the application's own call did.
    pub fn check_result(&self) -> Result<(), String> {
        self.check_bridges()?;
        let found = self.snapshot.watched.fingerprint();
        let found = found.map_err(|errno| format!("left memory that cannot be read back: {errno}"))?;
        let pages = found.differences(&self.snapshot.result);
        let written = pages.first().map(|&page| self.written_on(page)).unwrap_or_default();
        self.judge().describe_pages(&pages, &written).map_or(Ok(()), Err)
    }

    /// Lists the bytes of the result on a page that are not as they were at entry.
    fn written_on(&self, page: Span) -> Vec<Addr> {
        let mut now = [0; PAGE as usize];
        // A page that the call has left unmapped counts as zeros.
        let _ = sys::peek(page.start, &mut now);
        let before = self.at_entry(page);
        self.masked.blot(page, before, &mut now);
        (0..now.len())
            .filter(|&offset| now[offset] != before[offset])
            .map(|offset| page.start + offset as u64)
            .collect()
    }

    /// Learns which pages the application's code changes, and provides huge pages. Those open more than the dump's
    /// pages, so this must follow a verified call, which has shown that the region stays within the dump.
    pub fn prepare_for_timing(&mut self) -> Result<()> {
        self.backup.learn_changing(self.memory, &self.remapped);
        let candidates = huge_pages::candidates(self.snapshot, &self.remapped);
        for candidate in &candidates {
            self.bridges.remove(candidate.span);
            self.memory.protect(candidate.span, candidate.access).map_err(layout_error)?;
        }
        huge_pages::provide(self.memory, &candidates, &self.runtime)
    }

    /// Brings the [neighbours](frames::neighbours) of the dump's pages into memory. This is only for timing the
    /// application's own code, which is known not to stray into them.
    pub fn add_neighbouring_pages(&mut self) {
        let is_taken = |page: Span| {
            let is_in_dump = self.open.contains(page.start) && !self.bridges.contains(page.start);
            is_in_dump || self.remapped.contains(page.start)
        };
        for page in frames::neighbours(self.snapshot, is_taken) {
            if self.memory.protect(page, Access::READ_WRITE).is_ok() {
                self.bridges.remove(page);
                self.memory.write(page.start, &[0]);
            }
        }
    }

    /// Goes back to the state at entry, after code that writes only what the application's does.
    pub fn reset(&self) -> Result<()> {
        self.reset_to_entry(Extent::Changing)
    }

    /// Goes back to the state at entry, after code that may have written anywhere.
    pub fn reset_whole(&self) -> Result<()> {
        self.reset_to_entry(Extent::All)
    }

    /// Puts only `pages` back to their state at entry.
    pub fn reset_within(&self, pages: &SpanSet) {
        self.backup.put_back_within(self.memory, Extent::All, pages);
    }

    /// Repeats the last reset's writes that lie in `pages`, which moves those lines into the calling thread's cache.
    pub fn rewrite(&self, pages: &SpanSet) {
        self.backup.put_back_within(self.memory, Extent::Changing, pages);
    }

    fn reset_to_entry(&self, extent: Extent) -> Result<()> {
        for span in self.remapped.iter() {
            self.memory.replace(span, Access::NONE).map_err(layout_error)?;
        }
        self.make_writable(&self.remapped)?;
        self.backup.put_back(self.memory, extent);
        self.restore_access(&self.remapped)?;

        for span in self.snapshot.absent.iter().chain(self.snapshot.never_written.iter()) {
            self.memory.advise(span, libc::MADV_DONTNEED).map_err(layout_error)?;
        }
        // Reading an empty page maps the kernel's one page of zeros, as the application had it.
        for span in self.snapshot.never_written.iter() {
            if self.memory.advise(span, libc::MADV_POPULATE_READ).is_err() {
                self.memory.touch(span);
            }
        }
        Ok(())
    }
}
