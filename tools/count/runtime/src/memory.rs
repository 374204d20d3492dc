//! Memory that does not come from the program's `malloc`, whose addresses and counts must not depend on us.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};

const ARENA: usize = 8 << 20;
/// From this size up, an allocation is a mapping of its own, and is really freed.
const LARGE: usize = 128 << 10;

/// Takes no lock, so a signal handler may use it. The kernel chooses the addresses, since a process can hold several
/// copies of it, and a sanitizer too. It points to the newest arena's first word, which says how much is used.
pub struct Arenas(AtomicPtr<AtomicUsize>);

impl Arenas {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }
}

fn map(bytes: usize) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    if start == libc::MAP_FAILED { null_mut() } else { start.cast() }
}

// SAFETY: each range is handed out once, by an atomic step, and has room to be aligned.
unsafe impl GlobalAlloc for Arenas {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= LARGE {
            return map(layout.size());
        }
        let room = layout.size() + layout.align() - 1;
        loop {
            let arena = self.0.load(SeqCst);
            // SAFETY: arenas are never unmapped.
            let offset = unsafe { arena.as_ref() }.map(|used| size_of_val(used) + used.fetch_add(room, SeqCst));
            if let Some(offset) = offset.filter(|offset| offset + room <= ARENA) {
                return arena.cast::<u8>().map_addr(|start| (start + offset).next_multiple_of(layout.align()));
            }
            match map(ARENA) {
                fresh if fresh.is_null() => return fresh,
                fresh => self.0.store(fresh.cast(), SeqCst),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract. Nothing is handed out twice, so it is still zero.
        unsafe { self.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if layout.size() >= LARGE {
            // SAFETY: the mapping was made for this allocation alone.
            unsafe { libc::munmap(start.cast(), layout.size()) };
        }
    }
}

pub type Words = &'static [AtomicU64];

/// Zeros that last as long as the process, and take no memory until they are written.
pub fn words(count: usize) -> Words {
    // SAFETY: zero is a valid integer.
    Box::leak(unsafe { Box::new_zeroed_slice(count).assume_init() })
}

/// Adds to a word that only this thread writes.
pub fn add_own(word: &AtomicU64, more: u64) {
    use std::sync::atomic::Ordering::Relaxed;
    word.store(word.load(Relaxed).wrapping_add(more), Relaxed);
}

/// Grows at its front and frees nothing, so it needs no lock. All zeros is an empty one.
pub struct List<T>(AtomicPtr<Link<T>>);

struct Link<T> {
    item: T,
    next: *mut Link<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(AtomicPtr::default())
    }
}

impl<T: 'static> List<T> {
    fn items_from(first: *mut Link<T>) -> impl Iterator<Item = &'static T> {
        // SAFETY: links are leaked, and never change once they are in a list.
        let follow = |link: *mut Link<T>| unsafe { link.as_ref() };
        std::iter::successors(follow(first), move |link| follow(link.next)).map(|link| &link.item)
    }

    pub fn items(&self) -> impl Iterator<Item = &'static T> + use<T> {
        Self::items_from(self.0.load(SeqCst))
    }

    /// Of several threads that add the same item, all get the first one's.
    pub fn find_or_add(&self, is_it: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &'static T {
        loop {
            let next = self.0.load(SeqCst);
            if let Some(item) = Self::items_from(next).find(|item| is_it(item)) {
                return item;
            }
            let link = Box::leak(Box::new(Link { item: make(), next }));
            if self.0.compare_exchange(next, link, SeqCst, SeqCst).is_ok() {
                return &link.item;
            }
        }
    }

    pub fn clear(&self) {
        if !self.0.load(SeqCst).is_null() {
            self.0.store(null_mut(), SeqCst);
        }
    }
}
