//! The application's address space, rebuilt in this process.
//!
//! Every mapping is reserved at its own address without access, and only the dump's pages are opened: a replay that
//! strays from the captured call faults, and never reads zeros. After the first call it is known which pages change,
//! and a reset writes only those back.

use crate::{frames, huge_pages};
use anyhow::{Context, Result, anyhow};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::{Dump, Mapping, Role, Snapshot};
use cere_process::calls;
use cere_process::sys::{self, Errno};
use cere_process::{Access, Addr, ForeignMemory, PAGE, Span, SpanSet, maps};

/// Each open run costs two of the kernel's 65,530 mappings.
const MAX_RUNS: usize = 25_000;
/// Unoptimised code needs more stack than the application's did.
pub const EXTRA_STACK: u64 = 64 << 20;
const EVERYWHERE: Span = Span::new(Addr(0), Addr(u64::MAX));

pub struct Space {
    snapshot: &'static Snapshot,
    memory: ForeignMemory,
    open: SpanSet,
    /// Pages outside the dump that are open all the same, to stay under [`MAX_RUNS`]. None may become resident.
    bridges: SpanSet,
    /// What the region maps and unmaps.
    disturbed: SpanSet,
    /// What belongs to the OpenMP runtime, and is never reset.
    runtime: SpanSet,
    /// Pages that are no result, though they were the application's.
    overlooked: SpanSet,
    /// The entry bytes of what a call may change, and where in `backup` each run starts.
    backup: Vec<u8>,
    exposed: Vec<(Span, usize)>,
    /// The part of that which the application's code does change.
    changing: Vec<(Span, usize)>,
    is_deepened: bool,
}

fn layout_error(errno: Errno) -> anyhow::Error {
    anyhow!("cannot lay out the program's memory: {errno}")
}

impl Space {
    /// `None` when something of this process is in the way. This process must have left its first stack.
    pub fn restore(codelet: &Codelet, dump: &'static Dump) -> Result<Option<Self>> {
        let snapshot = &dump.snapshot;
        // SAFETY: used on our abandoned stack, on addresses that `occupy` has shown to be free, and for mere advice.
        let memory = unsafe { ForeignMemory::claim(&[]) };
        let own = maps::read().map_err(anyhow::Error::msg).context("cannot read /proc/self/maps")?;
        let named = |name: &[u8]| own.iter().find(|area| area.name == name).map(|area| area.span);
        named(b"[stack]").into_iter().try_for_each(|stack| memory.unmap(stack)).map_err(layout_error)?;

        let disturbed = calls::disturbed_by(snapshot.kernel, &snapshot.calls);
        let needed: SpanSet = snapshot.mappings.iter().map(|mapping| mapping.span).chain(disturbed.iter()).collect();
        for span in needed.iter() {
            match memory.occupy(span, Access::NONE) {
                Err(Errno::EEXIST) => return Ok(None),
                occupied => occupied.map_err(layout_error)?,
            }
            // Kernels without huge pages reject the advice.
            let _ = memory.advise(span, libc::MADV_NOHUGEPAGE);
        }

        let stored: SpanSet = snapshot.saved.iter().chain(snapshot.images().map(|image| image.span)).collect();
        let runtime = dump.team.as_ref().map(|team| team.runtime.clone()).unwrap_or_default();
        let mut open: SpanSet =
            stored.iter().chain(snapshot.absent.iter()).chain(runtime.iter().map(Span::whole_pages)).collect();
        let bridges = bridges_between(&open, snapshot);
        open.extend(bridges.iter());
        let (overlooked, backup, exposed, changing, is_deepened) = Default::default();
        let mut space = Self {
            snapshot,
            memory,
            open,
            bridges,
            disturbed,
            runtime,
            overlooked,
            backup,
            exposed,
            changing,
            is_deepened,
        };
        space.protect(&needed, |_| Access::READ_WRITE)?;
        frames::populate(memory, &stored, &snapshot.working_set).map_err(layout_error)?;
        codelet.unpack(dump, EVERYWHERE, |page, bytes| memory.write(page.start, bytes)).map_err(crate::unreadable)?;
        if let Some(captured) = snapshot.mappings.iter().find(|mapping| mapping.role == Role::Vdso) {
            crate::vdso::redirect(memory, captured.span, named(b"[vdso]"));
        }

        let stored: SpanSet = stored.iter().flat_map(|span| snapshot.never_written.gaps(span)).collect();
        let writable = snapshot.mappings.iter().filter(|mapping| mapping.access.writable()).map(|mapping| mapping.span);
        let mut exposed: SpanSet =
            writable.chain(space.disturbed.iter()).flat_map(|span| stored.within(span)).collect();
        space.runtime.iter().for_each(|span| exposed.remove(Span::new(span.start.page_up(), span.end.page_down())));
        space.backup.reserve_exact(exposed.bytes() as usize);
        let _ = memory
            .advise(Span::at(Addr::of(space.backup.as_ptr()), exposed.bytes()).whole_pages(), libc::MADV_HUGEPAGE);
        for span in exposed.iter() {
            space.exposed.push((span, space.backup.len()));
            memory.append_to(span, &mut space.backup);
        }
        space.protect(&needed, |access| access)?;
        Ok(Some(space))
    }

    pub fn memory(&self) -> ForeignMemory {
        self.memory
    }

    pub fn snapshot(&self) -> &'static Snapshot {
        self.snapshot
    }

    /// What a call can write to at some time.
    pub fn writable(&self) -> SpanSet {
        let mappings = self.snapshot.mappings.iter().filter(|mapping| mapping.access.writable());
        let open = mappings.flat_map(|mapping| self.open.within(mapping.span));
        open.flat_map(|run| self.bridges.gaps(run)).chain(self.disturbed.iter()).collect()
    }

    /// The plain data that the call uses, and that it neither maps nor unmaps.
    pub fn steady_data(&self) -> SpanSet {
        let mappings = self.snapshot.mappings.iter().filter(|mapping| mapping.access == Access::READ_WRITE);
        let used = mappings.flat_map(|mapping| self.snapshot.working_set.within(mapping.span));
        used.flat_map(|run| self.disturbed.gaps(run)).collect()
    }

    /// Gives a page at its entry state a new frame, near the calling thread.
    pub fn renew(&self, page: Span) {
        let is_writable = |one: &Mapping| one.access.writable() && one.span.contains(page.start);
        let is_kept =
            !self.snapshot.never_written.contains(page.start) && self.snapshot.mappings.iter().any(is_writable);
        if is_kept && self.memory.advise(page, libc::MADV_DONTNEED).is_ok() {
            self.memory.write(page.start, self.at_entry(page));
        }
    }

    /// Changes stored bytes, even on a page that the application could only read.
    pub fn overwrite(&self, start: Addr, bytes: &[u8]) -> Result<()> {
        let pages = Span::at(start, bytes.len() as u64).whole_pages();
        let read_only = self.snapshot.mappings.iter().filter(|mapping| !mapping.access.writable());
        let read_only: SpanSet = read_only.filter_map(|mapping| mapping.span.overlap(pages)).collect();
        self.protect(&read_only, |_| Access::READ_WRITE)?;
        self.memory.write(start, bytes);
        self.protect(&read_only, |access| access)
    }

    /// After a reset: writes the same bytes again, where they lie in `pages` and the call changes them.
    pub fn rewrite(&self, pages: &SpanSet) {
        self.put_back_within(&self.changing, pages);
    }

    /// Puts `pages` alone back to their state at entry.
    pub fn reset_within(&self, pages: &SpanSet) {
        self.put_back_within(&self.exposed, pages);
    }

    fn put_back_within(&self, runs: &[(Span, usize)], pages: &SpanSet) {
        for &(run, offset) in runs {
            pages.within(run).for_each(|part| self.put_back(part, offset + (part.start - run.start) as usize));
        }
    }

    fn put_back(&self, run: Span, offset: usize) {
        let mut start = run.start;
        for kept in self.runtime.within(run).chain([Span::at(run.end, 0)]) {
            self.memory
                .write(start, &self.backup[offset + (start - run.start) as usize..][..(kept.start - start) as usize]);
            start = kept.end;
        }
    }

    /// After a call: every page that it may have written, the dead stack aside.
    pub fn result_pages(&self) -> Result<SpanSet> {
        let watched = &self.snapshot.watched;
        let mut pages = watched.pages().map_err(layout_error)?;
        pages.extend(self.exposed.iter().flat_map(|&(run, _)| self.disturbed.gaps(run)));
        watched.masked.iter().for_each(|mask| pages.remove(Span::new(mask.start.page_up(), mask.end.page_down())));
        self.overlooked.iter().for_each(|span| pages.remove(span));
        Ok(pages)
    }

    /// For calls that allocate elsewhere: what the application's call mapped is no result, nor is the allocator's data.
    pub fn overlook_heaps(&mut self, allocator_data: &SpanSet) {
        self.overlooked = self.disturbed.iter().chain(allocator_data.iter()).collect();
    }

    pub fn overlooks(&self, address: Addr) -> bool {
        self.overlooked.contains(address)
    }

    /// What a writable page held at entry.
    pub fn at_entry(&self, page: Span) -> &[u8] {
        let run = self.exposed.get(self.exposed.partition_point(|(run, _)| run.end <= page.start));
        run.filter(|(run, _)| run.contains(page.start)).map_or(&[0; PAGE as usize], |&(run, offset)| {
            &self.backup[offset + (page.start - run.start) as usize..][..PAGE as usize]
        })
    }

    /// Opens the stack below the call's. Returns the dead stack, as far as the call used it and `margin` beyond.
    pub fn deepen_stack(&mut self, margin: u64) -> Result<Span> {
        let top = self.snapshot.entry.stack;
        let Some(stack) = self.snapshot.mappings.iter().find(|one| one.name == b"[stack]" && one.span.contains(top))
        else {
            // On a stack that the program made itself, the bottom is unknown.
            return Ok(Span::at(top, 0));
        };
        let dead = Span::new(stack.span.start, top.page_up());
        self.memory.protect(dead, Access::READ_WRITE).map_err(layout_error)?;
        self.bridges.remove(dead);
        let below = Span::new(dead.start - EXTRA_STACK, dead.start);
        self.is_deepened |= self.memory.occupy(below, Access::READ_WRITE).is_ok();
        let bottom = if self.is_deepened { below.start } else { dead.start };
        let used =
            self.snapshot.working_set.within(dead).chain(self.snapshot.absent.within(dead)).map(|run| run.start).min();
        Ok(Span::new((used.unwrap_or(top) - margin).max(bottom), top))
    }

    /// Sets the access of the open pages in `area`, given each one's original.
    fn protect(&self, area: &SpanSet, access: impl Fn(Access) -> Access) -> Result<()> {
        for mapping in &self.snapshot.mappings {
            let mut runs = area.within(mapping.span).flat_map(|part| self.open.within(part));
            runs.try_for_each(|run| self.memory.protect(run, access(mapping.access))).map_err(layout_error)?;
        }
        Ok(())
    }

    /// After a call: whether it has touched a page that is open only to spare a mapping.
    pub fn strayed(&self) -> Option<String> {
        let mut strayed = None;
        for span in self.bridges.iter().flat_map(|bridge| self.disturbed.gaps(bridge)) {
            let _ = sys::residency(span, |page, resident| strayed = strayed.or(resident.then_some(page.start)));
        }
        strayed.map(|address| format!("touched {}, which the captured call did not", self.snapshot.describe(address)))
    }

    /// After a call: how memory differs from what the application's own call left.
    pub fn wrong_result(&self) -> Option<String> {
        if let Some(how) = self.strayed() {
            return Some(how);
        }
        match self.snapshot.watched.fingerprint().map(|own| own.difference(&self.snapshot.result)) {
            Ok(page) => page.map(|page| {
                format!("left other bytes than the application near {}", self.snapshot.describe(page.start))
            }),
            Err(errno) => Some(format!("left memory that cannot be read back: {errno}")),
        }
    }

    /// After the first call, which has shown that the region stays within the dump.
    pub fn prepare_for_timing(&mut self) -> Result<()> {
        let mut changed: Vec<(Span, usize)> = Vec::new();
        for &(run, offset) in &self.exposed {
            for page in run.pages() {
                let at = offset + (page.start - run.start) as usize;
                if self.disturbed.contains(page.start)
                    || !self.memory.holds(page.start, &self.backup[at..][..page.len() as usize])
                {
                    match changed.last_mut() {
                        Some((last, _)) if last.end == page.start => last.end = page.end,
                        _ => changed.push((page, at)),
                    }
                }
            }
        }
        self.changing = changed;

        let candidates = huge_pages::candidates(self.snapshot, &self.disturbed);
        for &(huge, access) in &candidates {
            self.bridges.remove(huge);
            self.memory.protect(huge, access).map_err(layout_error)?;
        }
        huge_pages::provide(self.memory, &candidates, &self.runtime)
    }

    /// For timing the application's own code, which is known not to stray into these pages.
    pub fn add_neighbours(&mut self) {
        let is_open = |page: Span| self.open.contains(page.start) && !self.bridges.contains(page.start);
        for page in frames::neighbours(self.snapshot, |page| is_open(page) || self.disturbed.contains(page.start)) {
            if self.memory.protect(page, Access::READ_WRITE).is_ok() {
                self.bridges.remove(page);
                self.memory.write(page.start, &[0]);
            }
        }
    }

    /// Back to the state at entry. Absent pages become absent again: their faults are part of the region's time.
    pub fn reset(&self) -> Result<()> {
        self.write_back(&self.changing)
    }

    /// The same after code that may have written anywhere.
    pub fn reset_whole(&self) -> Result<()> {
        self.write_back(&self.exposed)
    }

    fn write_back(&self, runs: &[(Span, usize)]) -> Result<()> {
        self.disturbed.iter().try_for_each(|span| self.memory.replace(span, Access::NONE)).map_err(layout_error)?;
        self.protect(&self.disturbed, |_| Access::READ_WRITE)?;
        runs.iter().for_each(|&(run, offset)| self.put_back(run, offset));
        self.protect(&self.disturbed, |access| access)?;
        let mut empty = self.snapshot.absent.iter().chain(self.snapshot.never_written.iter());
        empty.try_for_each(|span| self.memory.advise(span, libc::MADV_DONTNEED)).map_err(layout_error)?;
        for span in self.snapshot.never_written.iter() {
            self.memory.advise(span, libc::MADV_POPULATE_READ).unwrap_or_else(|_| self.memory.touch(span));
        }
        Ok(())
    }
}

/// The smallest gaps whose opening brings the runs down to [`MAX_RUNS`].
fn bridges_between(open: &SpanSet, snapshot: &Snapshot) -> SpanSet {
    let excess = open.span_count().saturating_sub(MAX_RUNS);
    if excess == 0 {
        return SpanSet::default();
    }
    let inner_gaps = |within: Span| {
        open.gaps(within).into_iter().filter(move |gap| gap.start > within.start && gap.end < within.end)
    };
    let mut gaps: Vec<_> = snapshot.mappings.iter().flat_map(|mapping| inner_gaps(mapping.span)).collect();
    gaps.sort_by_key(|gap| gap.len());
    gaps.into_iter().take(excess).collect()
}
