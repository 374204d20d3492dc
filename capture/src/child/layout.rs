//! Decides what becomes of each of the application's mappings.

use cere_dumps_format::dump::{Mapping, Role};
use cere_process::maps::Area;
use cere_process::{Access, Addr, Span, SpanSet, heap, sys};

/// The most that the stack may grow during a captured call, when its limit is higher.
const MAX_STACK_BYTES: u64 = 1 << 30;
/// The kernel keeps this much free below a stack.
const STACK_GAP: u64 = 1 << 20;
/// On a stack that the program made itself, the bottom is unknown. This much holds what the hook leaves there.
const HOOK_LEFTOVERS: u64 = 256;

const MAX_SMALL_DATA: u64 = 128 << 10;
const SMALL_ZEROED: u64 = 64 << 10;
/// Enough for the C library's, such as `errno`, and ours.
const THREAD_VARIABLES: u64 = 1024 + size_of::<crate::local::Local>() as u64;

/// A mapping whose pages are stored only if the call touches them.
pub struct Tracked {
    pub span: Span,
    /// The part that is mapped now. Only the stack has more: the room that it may grow into.
    pub mapped: Span,
    pub access: Access,
    /// Private and without a file, so that a page which is not in memory has never been touched.
    pub anonymous: bool,
}

#[derive(Default)]
pub struct Layout {
    pub mappings: Vec<Mapping>,
    pub tracked: Vec<Tracked>,
    /// Read-only parts of loaded objects that no file holds as they are, such as relocated constants, and sealed
    /// read-only memory, which the tracker cannot replace.
    pub saved_whole: SpanSet,
    /// Small data of the loaded objects, and the thread's. The same region compiled otherwise may need it.
    pub always_saved: SpanSet,
    /// Device memory, which the child must not touch.
    pub forbidden: Vec<Span>,
    /// The main stack's position in `mappings`, and its present start.
    stack: Option<(usize, Addr)>,
    /// The region's stack, where that is another thread's.
    thread_stack: Option<Span>,
    /// How far the main stack may grow.
    stack_room: u64,
}

impl Layout {
    /// `thread_stack` is the stack that the region runs on, where that is not the first thread's.
    pub fn of(areas: &[Area], thread_stack: Option<Span>) -> Self {
        // The room for the stack is mapped at once, and the region may need address space for other things too.
        let used: u64 = areas.iter().map(|area| area.span.len()).sum();
        let stack_room = MAX_STACK_BYTES.min(sys::limit(libc::RLIMIT_AS).saturating_sub(used) / 2);
        let mut layout = Self { thread_stack, stack_room, ..Self::default() };
        let library = crate::arch::own_object();
        let is_object = |file: &Area| areas.iter().any(|area| area.inode == file.inode && area.access.executable());
        let is_kernels = |area: &Area| area.name.starts_with(b"[vvar") || area.name == b"[vsyscall]";
        for area in areas.iter().filter(|area| !heap::OWN.contains(area.span.start) && !is_kernels(area)) {
            let is_code_or_constants = area.inode != 0 && is_object(area);
            if area.name == b"[vdso]" {
                layout.saved_whole.insert(area.span);
                layout.list(area, area.span, area.access, Role::Vdso);
            } else if !area.access.readable() && !area.access.writable() {
                layout.list(area, area.span, Access::NONE, Role::Data);
            } else if area.device {
                layout.forbidden.push(area.span);
                layout.list(area, area.span, Access::NONE, Role::Data);
            } else if let Some(ours) = area.span.overlap(library).filter(|_| area.access != Access::READ) {
                // Symbol look-ups read this library's tables, and a replay needs nothing else of it. The kernel may
                // have merged its zeroed data with a neighbour's.
                layout.track(area, Span::new(area.span.start, ours.start));
                layout.list(area, ours, Access::NONE, Role::Data);
                layout.track(area, Span::new(ours.end, area.span.end));
            } else if area.access.writable() || area.shared || (!is_code_or_constants && !area.sealed) {
                // A replay tells a thread's stack by its mapping, so that must start where the stack does.
                let bottom = thread_stack.map(|stack| stack.start).filter(|&bottom| area.span.contains(bottom));
                let cut = bottom.unwrap_or(area.span.start);
                layout.track(area, Span::new(area.span.start, cut));
                layout.track(area, Span::new(cut, area.span.end));
            } else if !is_code_or_constants || area.modified || area.name.ends_with(b" (deleted)") {
                layout.saved_whole.insert(area.span);
                layout.list(area, area.span, area.access, Role::Data);
            } else {
                layout.list(area, area.span, area.access, Role::Image { offset: area.offset, inode: area.inode });
            }
        }
        let is_small_data = |area: &&Area| area.inode != 0 && area.access.writable() && !area.shared && is_object(area);
        for data in areas.iter().filter(is_small_data).filter(|area| area.span.len() <= MAX_SMALL_DATA) {
            // Its zeroed variables follow, in a mapping without a name.
            let zeroed = areas.iter().find(|next| next.span.start == data.span.end && next.name.is_empty());
            layout.always_save(Span::new(
                data.span.start,
                zeroed.unwrap_or(data).span.end.min(data.span.end + SMALL_ZEROED),
            ));
        }
        let thread = cere_process::arch::thread_pointer();
        layout.always_save(Span::new(thread - THREAD_VARIABLES, thread).whole_pages());
        let is_thread_stack =
            |mapping: &&mut Mapping| thread_stack.is_some_and(|stack| stack.start == mapping.span.start);
        if let Some(mapping) = layout.mappings.iter_mut().find(is_thread_stack) {
            mapping.name = b"[stack]".into();
        }
        layout
    }

    fn always_save(&mut self, span: Span) {
        self.always_saved.extend(self.tracked.iter().filter_map(|tracked| tracked.mapped.overlap(span)));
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
            let limit = sys::limit(libc::RLIMIT_STACK).min(mapped.len() + self.stack_room);
            let floor = self.mappings.last().map_or(Addr(0), |below| below.span.end) + STACK_GAP;
            span.start = (mapped.end - limit).page_up().max(floor).min(mapped.start);
            self.stack = Some((self.mappings.len(), mapped.start));
        }
        // The processor can read whatever it can write.
        let access = Access(area.access.0 | Access::READ.0);
        self.tracked.push(Tracked { span, mapped, access, anonymous: area.inode == 0 && !area.shared });
        self.list(area, span, access, Role::Data);
    }

    /// The name of the device's or the kernel's memory at `address`.
    pub fn forbidden_name(&self, address: Addr) -> Option<String> {
        let mapping = self.mappings.iter().find(|mapping| mapping.span.contains(address))?;
        self.forbidden.contains(&mapping.span).then(|| String::from_utf8_lossy(&mapping.name).into())
    }

    /// The lowest address of the stack that `pointer` is in.
    pub fn stack_bottom(&self, pointer: Addr) -> Addr {
        let main = self.stack.map(|(index, _)| self.mappings[index].span).filter(|span| span.contains(pointer));
        main.or(self.thread_stack).map_or(pointer - HOOK_LEFTOVERS, |span| span.start)
    }

    /// The mappings, with a stack that has grown only as far as the call took it.
    pub fn mappings_after(&self, touched: &SpanSet) -> Vec<Mapping> {
        let mut mappings = self.mappings.clone();
        if let Some((index, start)) = self.stack {
            let span = &mut mappings[index].span;
            span.start = touched.within(*span).next().map_or(start, |lowest| lowest.start.min(start));
        }
        mappings
    }
}
