//! Decides what becomes of each of the application's mappings.
//!
//! Data is tracked, so that the dump holds only the pages that the call touches. Code and constants that are as their file has them
//! are only listed. What the tracker cannot replace and no file holds is saved whole. Our own memory is left out.

use crate::arch::probe;
use crate::patching;
use crate::thread_state::ThreadState;
use cere_dumps_format::dump::{Mapping, Role};
use cere_process::maps::Area;
use cere_process::{Access, Addr, Span, SpanSet, arch, heap, sys};

/// The most that the stack may grow during a captured call, when its limit is higher.
const MAX_STACK_BYTES: u64 = 1 << 30;
/// The kernel keeps this much free below a stack.
const STACK_GAP: u64 = 1 << 20;
/// We do not know the bottom of a stack that the program made itself. This many bytes hold what the hook leaves there.
const HOOK_LEFTOVERS: u64 = 256;

/// An object's initialised data counts as small up to this size.
const MAX_SMALL_DATA: u64 = 128 << 10;
/// This much of the zeroed variables after small data counts as small too.
const SMALL_ZEROED: u64 = 64 << 10;
/// This much below the thread pointer holds our variables and the C library's, such as `errno`.
const THREAD_VARIABLES: u64 = 1024 + size_of::<ThreadState>() as u64;

/// A mapping whose pages are stored only if the call touches them.
pub struct Tracked {
    pub span: Span,
    /// The part that is mapped now. Only the stack's span is larger, by the room that it may grow into.
    pub mapped: Span,
    pub access: Access,
    /// The mapping is private and has no file, so a page that is not in memory has never been touched.
    pub is_anonymous: bool,
}

#[derive(Default)]
pub struct Layout {
    pub mappings: Vec<Mapping>,
    pub tracked: Vec<Tracked>,
    /// The read-only parts of loaded objects that no file holds as they are, such as relocated constants. It also has sealed
    /// read-only memory, which the tracker cannot replace.
    pub saved_whole: SpanSet,
    /// The small data of the loaded objects, and the thread's. It is saved even if it is not touched, because the same region may
    /// need it when it is compiled otherwise.
    pub small_data: SpanSet,
    /// The memory of devices, which the child must not touch.
    pub forbidden: Vec<Span>,
    main_stack: Option<MainStack>,
    /// The stack that the region runs on, if that is not the first thread's.
    thread_stack: Option<Span>,
    /// How far the main stack may grow.
    stack_room: u64,
}

#[derive(Clone, Copy)]
struct MainStack {
    /// Its position in `mappings`.
    position: usize,
    /// Its lowest address before the call.
    start: Addr,
}

impl Layout {
    /// `thread_stack` is the stack that the region runs on, if that is not the first thread's.
    pub fn of(areas: &[Area], thread_stack: Option<Span>) -> Self {
        // The room for the stack is mapped at once, and the region may need address space for other things too.
        let used: u64 = areas.iter().map(|area| area.span.len()).sum();
        let stack_room = MAX_STACK_BYTES.min(sys::limit(libc::RLIMIT_AS).saturating_sub(used) / 2);
        let mut layout = Self { thread_stack, stack_room, ..Self::default() };
        for area in areas {
            let is_of_kernel = area.name.starts_with(b"[vvar") || area.name == b"[vsyscall]";
            if !is_of_kernel && !heap::OWN.contains(area.span.start) {
                layout.add(area, is_of_object(area, areas));
            }
        }
        layout.find_small_data(areas);
        layout.label_thread_stack();
        layout
    }

    fn add(&mut self, area: &Area, is_of_object: bool) {
        if area.name == b"[vdso]" {
            self.saved_whole.insert(area.span);
            self.list(area, area.span, area.access, Role::Vdso);
        } else if !area.access.readable() && !area.access.writable() {
            self.list(area, area.span, Access::NONE, Role::Data);
        } else if area.device {
            self.forbidden.push(area.span);
            self.list(area, area.span, Access::NONE, Role::Data);
        } else if let Some(ours) = area.span.overlap(arch::own_object())
            && area.access != Access::READ
        {
            // Symbol look-ups read this library's read-only tables, and a replay needs nothing else of it. The kernel may have
            // merged its zeroed data with a neighbour's.
            self.track(area, Span::new(area.span.start, ours.start));
            self.list_own(area, ours);
            self.track(area, Span::new(ours.end, area.span.end));
        } else if area.access.writable() || area.shared || (!is_of_object && !area.sealed) {
            // A replay knows a thread's stack by its mapping, so that must start where the stack does.
            let bottom = self.thread_stack.map(|stack| stack.start).filter(|&bottom| area.span.contains(bottom));
            let cut = bottom.unwrap_or(area.span.start);
            self.track(area, Span::new(area.span.start, cut));
            self.track(area, Span::new(cut, area.span.end));
        } else if !is_of_object || area.modified || area.name.ends_with(b" (deleted)") {
            self.saved_whole.insert(area.span);
            self.list(area, area.span, area.access, Role::Data);
        } else {
            self.list(area, area.span, area.access, Role::Image { offset: area.offset, inode: area.inode });
        }
    }

    /// Patched probes are the exception, since they share a page of our code.
    fn list_own(&mut self, area: &Area, ours: Span) {
        let Some(shared) = ours.overlap(probe::shared_code()).filter(|_| patching::is_used()) else {
            return self.list(area, ours, Access::NONE, Role::Data);
        };
        self.saved_whole.insert(shared);
        let before = Span::new(ours.start, shared.start);
        let after = Span::new(shared.end, ours.end);
        for (span, access) in [(before, Access::NONE), (shared, area.access), (after, Access::NONE)] {
            if !span.is_empty() {
                self.list(area, span, access, Role::Data);
            }
        }
    }

    fn list(&mut self, area: &Area, span: Span, access: Access, role: Role) {
        self.mappings.push(Mapping { span, access, role, huge_pages: area.huge_pages, name: area.name.clone() });
    }

    fn track(&mut self, area: &Area, mapped: Span) {
        if mapped.is_empty() {
            return;
        }
        let mut span = mapped;
        if area.name == b"[stack]" {
            span.start = self.lowest_stack_address(mapped);
            self.main_stack = Some(MainStack { position: self.mappings.len(), start: mapped.start });
        }
        // The processor can read whatever it can write.
        let access = area.access.union(Access::READ);
        self.tracked.push(Tracked { span, mapped, access, is_anonymous: area.inode == 0 && !area.shared });
        self.list(area, span, access, Role::Data);
    }

    /// The empty memory that replaces the main stack does not grow by itself, so it starts as low as the stack could reach.
    fn lowest_stack_address(&self, mapped: Span) -> Addr {
        let limit = sys::limit(libc::RLIMIT_STACK).min(mapped.len() + self.stack_room);
        let floor = self.mappings.last().map_or(Addr(0), |below| below.span.end) + STACK_GAP;
        (mapped.end - limit).page_up().max(floor).min(mapped.start)
    }

    fn find_small_data(&mut self, areas: &[Area]) {
        for data in areas {
            if data.access.writable() && !data.shared && data.span.len() <= MAX_SMALL_DATA && is_of_object(data, areas)
            {
                // The object's zeroed variables follow, in a mapping without a name.
                let zeroed = areas.iter().find(|next| next.span.start == data.span.end && next.name.is_empty());
                let end = zeroed.unwrap_or(data).span.end.min(data.span.end + SMALL_ZEROED);
                self.add_small_data(Span::new(data.span.start, end));
            }
        }
        let thread_pointer = arch::thread_pointer();
        self.add_small_data(Span::new(thread_pointer - THREAD_VARIABLES, thread_pointer).whole_pages());
    }

    fn add_small_data(&mut self, span: Span) {
        self.small_data.extend(self.tracked.iter().filter_map(|tracked| tracked.mapped.overlap(span)));
    }

    fn label_thread_stack(&mut self) {
        if let Some(stack) = self.thread_stack
            && let Some(mapping) = self.mappings.iter_mut().find(|mapping| mapping.span.start == stack.start)
        {
            mapping.name = b"[stack]".into();
        }
    }

    /// Returns the name of the mapping at `address`, if it is memory of a device or of the kernel.
    pub fn forbidden_name(&self, address: Addr) -> Option<String> {
        let mapping = self.mappings.iter().find(|mapping| mapping.span.contains(address))?;
        self.forbidden.contains(&mapping.span).then(|| String::from_utf8_lossy(&mapping.name).into())
    }

    /// Returns the lowest address of the stack that `pointer` is in.
    pub fn stack_bottom(&self, pointer: Addr) -> Addr {
        let main = self.main_stack.map(|stack| self.mappings[stack.position].span);
        match main.filter(|span| span.contains(pointer)).or(self.thread_stack) {
            Some(stack) => stack.start,
            None => pointer - HOOK_LEFTOVERS,
        }
    }

    /// Returns the mappings, with a main stack that has grown only as far as the call took it.
    pub fn mappings_after(&self, touched: &SpanSet) -> Vec<Mapping> {
        let mut mappings = self.mappings.clone();
        if let Some(MainStack { position, start }) = self.main_stack {
            let span = &mut mappings[position].span;
            span.start = touched.within(*span).next().map_or(start, |lowest| lowest.start.min(start));
        }
        mappings
    }
}

/// Whether the area maps a file that is also mapped as code, and so is an executable or a library.
fn is_of_object(area: &Area, all: &[Area]) -> bool {
    area.inode != 0 && all.iter().any(|other| other.inode == area.inode && other.access.executable())
}
