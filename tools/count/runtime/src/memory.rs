//! The runtime's own memory. It does not come from the program's `malloc`, because the program's addresses and counts
//! must not depend on us. Nothing here waits for a lock, so a signal handler may use all of it.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

const ARENA_BYTES: usize = 8 << 20;
/// From this size up, an allocation is a mapping of its own, and is really freed.
const LARGE_BYTES: usize = 128 << 10;

/// Blocks of up to so many grains are used again. The maps of the data structures change all the time, and consist of those.
const REUSED_GRAINS: usize = 64;
const GRAIN_BYTES: usize = 16;

/// Hands out small allocations one after the other from arenas, and reuses only the smallest.
///
/// The kernel chooses the arenas' addresses, since a process can hold several copies of this allocator, and a
/// sanitizer too.
pub struct ArenaAllocator {
    /// This points to the newest arena's first word, which says how many of the bytes after it are used.
    newest_arena: AtomicPtr<AtomicUsize>,
    /// For each size, this has the address of a free block, or zero. Each such block starts with the address of the next.
    free_blocks: [Mutex<usize>; REUSED_GRAINS],
}

impl ArenaAllocator {
    pub const fn new() -> Self {
        Self { newest_arena: AtomicPtr::new(null_mut()), free_blocks: [const { Mutex::new(0) }; _] }
    }

    /// Returns the list for a block that can be used again, with the layout that all blocks of that list have.
    fn free_list(&self, layout: Layout) -> Option<(&Mutex<usize>, Layout)> {
        let grains = layout.size().div_ceil(GRAIN_BYTES);
        let list = self.free_blocks.get(grains - 1).filter(|_| layout.align() <= GRAIN_BYTES)?;
        Some((list, Layout::from_size_align(grains * GRAIN_BYTES, GRAIN_BYTES).ok()?))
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

// SAFETY: a new range is handed out by an atomic step and has room to be aligned, and a free one by the holder of its list.
unsafe impl GlobalAlloc for ArenaAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some((list, _)) = self.free_list(layout)
            && let Ok(mut first) = list.try_lock()
            && *first != 0
        {
            let block = *first as *mut usize;
            // SAFETY: `dealloc` has written the next block's address there.
            *first = unsafe { block.read() };
            return block.cast();
        }
        // SAFETY: that has the same contract.
        unsafe { self.alloc_zeroed(layout) }
    }

    /// This takes only memory that has never been used, and is still zero.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= LARGE_BYTES {
            return map(layout.size());
        }
        let layout = self.free_list(layout).map_or(layout, |(_, common)| common);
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

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if layout.size() >= LARGE_BYTES {
            // SAFETY: the mapping was made for this allocation alone.
            unsafe { libc::munmap(start.cast(), layout.size()) };
        } else if let Some((list, _)) = self.free_list(layout)
            && let Ok(mut first) = list.try_lock()
        {
            // SAFETY: the block is ours again, and has at least one aligned grain.
            unsafe { start.cast::<usize>().write(*first) };
            *first = start as usize;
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
