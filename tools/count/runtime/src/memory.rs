//! The runtime's own memory. It does not come from the program's `malloc`, because the program's addresses and counts
//! must not depend on us. Nothing here takes a lock, so a signal handler may use all of it.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

const ARENA_BYTES: usize = 8 << 20;
/// From this size up, an allocation is a mapping of its own, and is really freed.
const LARGE_BYTES: usize = 128 << 10;

/// Hands out small allocations one after the other from arenas, and never reuses them.
///
/// The kernel chooses the arenas' addresses, since a process can hold several copies of this allocator, and a
/// sanitizer too.
pub struct ArenaAllocator {
    /// This points to the newest arena's first word, which says how many of the bytes after it are used.
    newest_arena: AtomicPtr<AtomicUsize>,
}

impl ArenaAllocator {
    pub const fn new() -> Self {
        Self { newest_arena: AtomicPtr::new(null_mut()) }
    }

    /// Returns `None` if there is no arena yet, or if the newest is full.
    fn take_from_arena(&self, layout: Layout) -> Option<*mut u8> {
        let arena = self.newest_arena.load(SeqCst);
        // SAFETY: arenas are never unmapped.
        let used = unsafe { arena.as_ref() }?;
        let room = layout.size() + layout.align() - 1;
        let offset = size_of::<AtomicUsize>() + used.fetch_add(room, SeqCst);
        if offset + room > ARENA_BYTES {
            return None;
        }
        Some(arena.cast::<u8>().map_addr(|start| (start + offset).next_multiple_of(layout.align())))
    }
}

/// Maps zeros, or returns a null pointer.
fn map(bytes: usize) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    if start == libc::MAP_FAILED { null_mut() } else { start.cast() }
}

// SAFETY: each range is handed out once, by an atomic step, and has room to be aligned.
unsafe impl GlobalAlloc for ArenaAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= LARGE_BYTES {
            return map(layout.size());
        }
        loop {
            if let Some(start) = self.take_from_arena(layout) {
                return start;
            }
            let arena = map(ARENA_BYTES);
            if arena.is_null() {
                return null_mut();
            }
            self.newest_arena.store(arena.cast(), SeqCst);
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `alloc` has the same contract. It hands nothing out twice, so the memory is still zero.
        unsafe { self.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if layout.size() >= LARGE_BYTES {
            // SAFETY: the mapping was made for this allocation alone.
            unsafe { libc::munmap(start.cast(), layout.size()) };
        }
    }
}

pub type Words = &'static [AtomicU64];

/// Returns zeros that last as long as the process, and that take no memory until they are written.
pub fn leak_words(count: usize) -> Words {
    // SAFETY: zero is a valid integer.
    Box::leak(unsafe { Box::new_zeroed_slice(count).assume_init() })
}

/// Adds to a word that only this thread writes, which is cheaper than an atomic addition.
pub fn add_to_own(word: &AtomicU64, amount: u64) {
    word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// A list that grows at its front and frees nothing, so that it needs no lock. Zeroed memory is an empty list.
pub struct List<T> {
    first: AtomicPtr<Node<T>>,
}

struct Node<T> {
    item: T,
    next: *mut Node<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { first: AtomicPtr::default() }
    }
}

impl<T: 'static> List<T> {
    fn items_from(first: *mut Node<T>) -> impl Iterator<Item = &'static T> {
        // SAFETY: nodes are leaked, and never change once they are in a list.
        let follow = |node: *mut Node<T>| unsafe { node.as_ref() };
        std::iter::successors(follow(first), move |node| follow(node.next)).map(|node| &node.item)
    }

    pub fn items(&self) -> impl Iterator<Item = &'static T> + use<T> {
        Self::items_from(self.first.load(SeqCst))
    }

    /// Returns the wanted item, and makes it if it is missing. Of several threads that add the same item, all get the
    /// first one's.
    pub fn find_or_add(&self, is_wanted: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &'static T {
        loop {
            let first = self.first.load(SeqCst);
            if let Some(item) = Self::items_from(first).find(|item| is_wanted(item)) {
                return item;
            }
            let node = Box::leak(Box::new(Node { item: make(), next: first }));
            if self.first.compare_exchange(first, node, SeqCst, SeqCst).is_ok() {
                return &node.item;
            }
        }
    }

    pub fn clear(&self) {
        // An empty list may lie in a page that has never been written, and takes no memory.
        if !self.first.load(SeqCst).is_null() {
            self.first.store(null_mut(), SeqCst);
        }
    }
}
