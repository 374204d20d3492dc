//! Learns which pages a call touches, and keeps what they held before it.
//!
//! Every data mapping is replaced by empty memory. The first touch of a page faults, and the handler copies it from the
//! [`Originals`]. Those are never written, so they are the state at entry; and a shared mapping is written by the
//! application alone. Faults come from userfaultfd or, where that is denied, from `PROT_NONE`.

use super::failed_to;
use super::layout::{Layout, Tracked};
use super::originals::Originals;
use cere_dumps_format::dump::Failure;
use cere_process::sys::{self, Errno, File};
use cere_process::{Access, Addr, ForeignMemory, PAGE, Span, SpanSet, arch};
use std::os::fd::{AsRawFd, FromRawFd};
use userfaultfd::Uffd;

/// After a run of touched pages, a fault also brings in a quarter as many again, up to this many.
const MAX_AHEAD: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Untouched,
    Open,
    /// Touched, and protected again to stay under the kernel's limit on mappings.
    Closed,
}

struct Hidden {
    span: Span,
    access: Access,
    anonymous: bool,
    /// Zero for untouched, and otherwise the epoch in which the page was last opened. A vast reservation costs nothing
    /// here, because zero pages are mapped lazily.
    opened_in: Vec<u32>,
}

impl Hidden {
    fn of(&Tracked { span, access, anonymous, .. }: &Tracked) -> Self {
        Self { span, access, anonymous, opened_in: vec![0; (span.len() / PAGE) as usize] }
    }

    fn slots(&self, part: Span) -> std::ops::Range<usize> {
        ((part.start - self.span.start) / PAGE) as usize..((part.end - self.span.start) / PAGE) as usize
    }
}

pub struct Tracker {
    memory: ForeignMemory,
    pub originals: Originals,
    /// Holds what one fault brings in, on its way from the originals.
    buffer: Vec<u8>,
    faults: Option<Uffd>,
    hidden: Vec<Hidden>,
    /// Goes up each time that all pages are closed.
    epoch: u32,
    in_order: Vec<Span>,
    absent: SpanSet,
    /// What the call has unmapped or replaced, and so is tracked no longer.
    released: SpanSet,
    bytes: u64,
    max_bytes: u64,
    reads_ahead: bool,
    has_threads: bool,
    /// Writes to a page that is still protected, so that no other thread sees it half filled.
    back_door: Option<File>,
}

impl Tracker {
    /// Returns in a new process.
    pub fn start(memory: ForeignMemory, layout: &Layout, max_bytes: u64, reads_ahead: bool) -> Result<Self, Failure> {
        let thread = arch::thread_pointer();
        let replaced = layout.tracked.iter().map(|tracked| tracked.mapped).chain(layout.forbidden.iter().copied());
        let originals = Originals::leave_behind(memory, replaced).map_err(failed_to("set the memory aside"))?;
        let mut tracker = Self {
            memory,
            originals,
            buffer: vec![0; ((2 * MAX_AHEAD + 1) * PAGE) as usize],
            faults: None,
            hidden: layout.tracked.iter().map(Hidden::of).collect(),
            epoch: 1,
            in_order: Vec::new(),
            absent: SpanSet::default(),
            released: SpanSet::default(),
            bytes: 0,
            max_bytes,
            reads_ahead,
            has_threads: false,
            back_door: None,
        };

        let faults = open_userfaultfd();
        let mut spans = layout.forbidden.iter();
        spans.try_for_each(|&span| memory.replace(span, Access::NONE)).map_err(failed_to("hide device memory"))?;
        tracker
            .hidden
            .iter()
            .try_for_each(|hidden| stand_in(memory, hidden, faults.is_none()))
            .map_err(failed_to("map memory"))?;
        // The C library's `ioctl` reads the stack guard from the thread's control block.
        tracker.load(Span::at(thread, 64))?;
        if let Some(faults) = &faults {
            for hidden in &tracker.hidden {
                let registered = faults.register(hidden.span.start.pointer(), hidden.span.len() as usize);
                registered.map_err(|error| Failure::Other(format!("userfaultfd refused a mapping: {error}")))?;
            }
        }
        tracker.faults = faults;
        Ok(tracker)
    }

    /// From now on, several threads may fault at once.
    pub fn expect_threads(&mut self) -> sys::Result<()> {
        self.has_threads = true;
        self.back_door = self.faults.is_none().then(|| File::open(b"/proc/self/mem", libc::O_WRONLY)).transpose()?;
        Ok(())
    }

    /// The descriptor that the tracker needs `ioctl` on.
    pub fn control(&self) -> Option<i32> {
        self.faults.as_ref().map(Uffd::as_raw_fd)
    }

    /// The touched pages, by first touch.
    pub fn in_order(&self) -> &[Span] {
        &self.in_order
    }

    pub fn absent(&self) -> &SpanSet {
        &self.absent
    }

    pub fn released(&self) -> &SpanSet {
        &self.released
    }

    pub fn release(&mut self, span: Span) {
        self.released.insert(span);
    }

    fn position(&self, address: Addr) -> Option<usize> {
        let index = self.hidden.partition_point(|hidden| hidden.span.end <= address);
        self.hidden.get(index)?.span.contains(address).then_some(index)
    }

    fn state(&self, index: usize, page: Span) -> Option<Page> {
        let hidden = &self.hidden[index];
        let tracked = hidden.span.contains(page.start) && !self.released.contains(page.start);
        tracked.then(|| match hidden.opened_in[hidden.slots(page).start] {
            0 => Page::Untouched,
            epoch if epoch == self.epoch => Page::Open,
            _ => Page::Closed,
        })
    }

    /// Handles a fault. False when it is the program's own.
    pub fn fault(&mut self, address: Addr) -> Result<bool, Failure> {
        let page = Span::page_of(address);
        let Some(index) = self.position(address) else { return Ok(false) };
        let state = match self.state(index, page) {
            // Another thread has just opened it. A write to a page that is only for reading ends at the timeout.
            Some(Page::Open) => return Ok(self.has_threads),
            Some(state) => state,
            None => return Ok(false),
        };
        let run = |step: i64, wanted: Page, most: u64| {
            let neighbour =
                |distance: u64| Span::page_of(Addr(page.start.0.wrapping_add_signed(step * (distance * PAGE) as i64)));
            (1..=most).take_while(|&distance| self.state(index, neighbour(distance)) == Some(wanted)).count() as u64
        };
        let most = if self.reads_ahead { 4 * MAX_AHEAD } else { 0 };
        let ahead = |step: i64| PAGE * run(step, state, run(-step, Page::Open, most) / 4);
        let with_neighbours = Span::new(page.start - ahead(-1), page.end + ahead(1));
        // A neighbour may be a guard page, or lie past the end of its file.
        if state == Page::Closed || self.fetch(index, with_neighbours).is_ok() {
            self.open(index, with_neighbours, state)?;
        } else {
            self.open_one(index, page, state)?;
        }
        Ok(true)
    }

    /// Makes the tracked pages of `span` accessible, for the handler's own use.
    pub fn load(&mut self, span: Span) -> Result<(), Failure> {
        let epoch = self.epoch;
        for page in span.whole_pages().pages() {
            if let Some(index) = self.position(page.start)
                && let Some(state @ (Page::Untouched | Page::Closed)) = self.state(index, page)
            {
                self.open_one(index, page, state)?;
            }
        }
        if self.epoch == epoch { Ok(()) } else { self.load(span) }
    }

    /// Reads untouched pages into the buffer.
    fn fetch(&mut self, index: usize, part: Span) -> sys::Result<()> {
        let bytes = &mut self.buffer[..part.len() as usize];
        if !self.hidden[index].anonymous {
            return self.originals.read(part.start, bytes);
        }
        self.absent.extend(self.originals.read_anonymous(part, bytes)?);
        Ok(())
    }

    fn open_one(&mut self, index: usize, page: Span, state: Page) -> Result<(), Failure> {
        if state == Page::Untouched && self.fetch(index, page).is_err() {
            return Err(Failure::Other(format!(
                "it touches a page at {:?} that cannot be copied: a guard page, secret memory, or one past the end of its file",
                page.start
            )));
        }
        self.open(index, page, state)
    }

    /// Untouched pages must be in the buffer.
    fn open(&mut self, index: usize, part: Span, state: Page) -> Result<(), Failure> {
        let memory = self.memory;
        let access = self.hidden[index].access;
        let original = Span::at(Addr::of(self.buffer.as_ptr()), part.len());
        if state == Page::Untouched {
            self.bytes += part.len();
            if self.bytes > self.max_bytes {
                return Err(Failure::TooLarge { limit: self.max_bytes });
            }
            self.in_order.push(part);
        }
        if let Some(faults) = &self.faults {
            // SAFETY: the kernel only reads the buffer, and the application's range holds no Rust value.
            let copied =
                unsafe { faults.copy(original.start.pointer(), part.start.pointer(), part.len() as usize, false) };
            copied.map_err(|error| Failure::Other(format!("userfaultfd could not copy a page: {error}")))?;
        } else {
            let mut unprotect = || {
                if let Some(back_door) = self.back_door.as_ref().filter(|_| state == Page::Untouched) {
                    back_door.write_memory_at(part.start.0, original)?;
                    return self.protect(part, access);
                }
                self.protect(part, Access(access.0 | Access::READ_WRITE.0))?;
                if state == Page::Untouched {
                    memory.write(part.start, &self.buffer[..part.len() as usize]);
                }
                if access.writable() { Ok(()) } else { self.protect(part, access) }
            };
            unprotect().map_err(failed_to("change a page's protection"))?;
        }
        let slots = self.hidden[index].slots(part);
        self.hidden[index].opened_in[slots].fill(self.epoch);
        Ok(())
    }

    /// Each open page among closed ones is a mapping of its own. At `vm.max_map_count`, closing all merges them again.
    fn protect(&mut self, part: Span, access: Access) -> sys::Result<()> {
        match self.memory.protect(part, access) {
            Err(Errno::ENOMEM) => {
                self.epoch += 1;
                self.protect_all(|_| Access::NONE)?;
                self.memory.protect(part, access)
            }
            done => done,
        }
    }

    fn protect_all(&self, access: impl Fn(&Hidden) -> Access) -> sys::Result<()> {
        self.hidden.iter().try_for_each(|hidden| {
            self.released.gaps(hidden.span).into_iter().try_for_each(|kept| self.memory.protect(kept, access(hidden)))
        })
    }

    /// Frees the call's own copies, whose memory then serves for writing the dump. No tracked page may be read again.
    pub fn drop_copies(&self) {
        for hidden in &self.hidden {
            let _ = self.memory.advise(hidden.span, libc::MADV_DONTNEED);
        }
    }

    /// Leaves every touched page readable.
    pub fn stop(&mut self) -> sys::Result<()> {
        self.protect_all(|hidden| hidden.access)
    }
}

/// Puts empty memory where a mapping was.
fn stand_in(memory: ForeignMemory, hidden: &Hidden, protected: bool) -> sys::Result<()> {
    memory.replace(hidden.span, if protected { Access::READ_WRITE } else { hidden.access })?;
    // A huge page would bring in its neighbours unseen. Kernels without them reject the advice.
    let _ = memory.advise(hidden.span, libc::MADV_NOHUGEPAGE);
    if protected {
        // Pieces of a mapping merge again only if it was written once before it was split.
        memory.write(hidden.span.start, &[0]);
        memory.protect(hidden.span, Access::NONE)?;
    }
    Ok(())
}

/// A descriptor whose faults arrive as `SIGBUS`. The crate's own builder prefers `/dev/userfaultfd`, which needs root.
fn open_userfaultfd() -> Option<Uffd> {
    const USER_MODE_ONLY: u64 = 1;
    const FEATURE_SIGBUS: u64 = 1 << 7;
    const UFFDIO_API: u64 = 0xc018_aa3f;
    let mut handshake: [u64; 3] = [0xaa, FEATURE_SIGBUS, 0];
    // SAFETY: the kernel writes only `handshake`, and the new descriptor has no other owner.
    unsafe {
        let descriptor = match sys::call(libc::SYS_userfaultfd, [USER_MODE_ONLY]) {
            Err(Errno::EINVAL) => sys::call(libc::SYS_userfaultfd, []),
            opened => opened,
        };
        let descriptor = descriptor.ok()?;
        sys::call(libc::SYS_ioctl, [descriptor, UFFDIO_API, handshake.as_mut_ptr() as u64]).ok()?;
        Some(Uffd::from_raw_fd(descriptor as i32))
    }
}
