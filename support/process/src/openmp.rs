//! What capturing and replaying both need of LLVM's OpenMP runtime: a heap of its own, and a way onto its threads.
//!
//! The runtime's bookkeeping differs from call to call and must never be rolled back under its running threads. So in a
//! capture run its `malloc` is ours, and serves from [`ARENA`]. A dump holds the arena as it was, and the loader goes on
//! with it: the layout here is part of the dump's format.

use crate::lock::Lock;
use crate::sys::{Errno, Result};
use crate::{Access, Addr, ForeignMemory, PAGE, Span};
use core::ffi::c_char;

pub const ARENA: Span = Span::new(Addr(0x3700_0000_0000), Addr(0x3701_0000_0000));

/// Before each block stands its size class: the block and this header take two to that power bytes.
const HEADER: u64 = 16;
const CLASSES: usize = 32;
/// The arena is mapped in steps of this size as it fills. All of it at once would not fit under a usual `ulimit -v`.
const GROWTH: u64 = 1 << 20;

/// In the arena's first page. All zeros is an empty arena.
#[repr(C)]
struct Books {
    used: u64,
    /// Each class's last freed block, whose first word leads to the one before.
    freed: [Addr; CLASSES],
}

/// Proof that the used part of [`ARENA`] is mapped.
#[derive(Clone, Copy)]
pub struct Arena(ForeignMemory);

impl Arena {
    pub fn create() -> Result<Self> {
        // SAFETY: nothing is used unless it has just been mapped.
        let arena = unsafe { Self::existing() };
        arena.map(Span::at(ARENA.start, GROWTH))?;
        Ok(arena)
    }

    fn map(self, part: Span) -> Result<()> {
        self.0.occupy(part, Access::READ_WRITE)?;
        let _ = self.0.advise(part, libc::MADV_NOHUGEPAGE);
        Ok(())
    }

    /// Makes room for `more` bytes after those that are `used`. False when there is none.
    fn grow(self, used: u64, more: u64) -> bool {
        let mapped_for = |bytes: u64| ARENA.start + (PAGE + bytes).next_multiple_of(GROWTH);
        let added = Span::new(mapped_for(used), mapped_for(used + more));
        // A dump of version 2 has the whole arena mapped.
        added.end <= ARENA.end && (added.is_empty() || matches!(self.map(added), Ok(()) | Err(Errno::EEXIST)))
    }

    /// # Safety
    /// [`Self::create`] has worked in this process, or in the one whose dump it has restored.
    pub unsafe fn existing() -> Self {
        // SAFETY: the caller's promise. Blocks are the runtime's, and no Rust value's.
        Self(unsafe { ForeignMemory::claim() })
    }

    fn books<T>(self, action: impl FnOnce(&mut Books) -> T) -> T {
        // SAFETY: the first page is mapped, and holds nothing else.
        unsafe { &*ARENA.start.pointer::<Lock<Books>>() }.with(action)
    }

    fn word(self, at: Addr) -> u64 {
        self.0.read(Span::at(at, 8), |bytes| bytes.try_into().map_or(0, u64::from_ne_bytes))
    }

    /// Empty until the runtime has started.
    pub fn used(self) -> Span {
        Span::at(ARENA.start, self.books(|books| if books.used == 0 { 0 } else { PAGE + books.used }))
    }

    /// Makes the runtime's copies of the address in `slot` lead to `function`. Its pools for tasks keep `malloc` and `free` so.
    pub fn redirect(self, slot: Addr, function: Addr) {
        let (old, used) = (self.word(slot), self.used());
        let words = (used.start.0 + PAGE..used.end.0).step_by(8).map(Addr);
        words.filter(|&at| self.word(at) == old).for_each(|at| self.0.write(at, &function.0.to_ne_bytes()));
    }

    /// Null when the arena is full.
    pub fn allocate(self, bytes: u64) -> Addr {
        let class = (bytes.min(ARENA.len()).max(8) + HEADER).next_power_of_two().ilog2() as usize;
        self.books(|books| match books.freed.get(class).copied() {
            Some(Addr(0)) if self.grow(books.used, 1 << class) => {
                let header = ARENA.start + PAGE + books.used;
                books.used += 1 << class;
                self.0.write(header, &class.to_ne_bytes());
                header + HEADER
            }
            Some(Addr(0)) | None => Addr(0),
            Some(block) => {
                books.freed[class] = Addr(self.word(block));
                block
            }
        })
    }

    pub fn allocate_zeroed(self, count: u64, each: u64) -> Addr {
        let (block, bytes) = (self.allocate(count.saturating_mul(each)), count.saturating_mul(each));
        if block.0 != 0 {
            self.0.fill(Span::at(block, bytes), 0);
        }
        block
    }

    /// `block` is null or from this arena.
    pub fn resize(self, block: Addr, bytes: u64) -> Addr {
        let moved = self.allocate(bytes);
        if block.0 != 0 && moved.0 != 0 {
            self.0.copy(Span::at(block, bytes.min((1 << self.word(block - HEADER)) - HEADER)), moved);
            self.free(block);
        }
        moved
    }

    /// Leaves a block from elsewhere alone, and returns false.
    pub fn free(self, block: Addr) -> bool {
        if ARENA.contains(block) {
            let class = self.word(block - HEADER) as usize;
            self.books(|books| {
                self.0.write(block, &core::mem::replace(&mut books.freed[class], block).0.to_ne_bytes())
            });
        }
        ARENA.contains(block)
    }
}

/// The runtime's `ident_t`.
#[repr(C)]
struct Place([i32; 4], *const c_char);

// SAFETY: it points to a constant.
unsafe impl Sync for Place {}

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// Runs `work` in a parallel region, with each thread's number.
///
/// # Safety
/// `fork_call` is the runtime's `__kmpc_fork_call`, and this thread's storage is of the C library that it uses.
pub unsafe fn in_parallel(fork_call: Addr, work: Work) {
    type Task = extern "C" fn(&i32, &i32, &Work);
    extern "C" fn task(_global_number: &i32, number: &i32, work: &Work) {
        work(*number as usize);
    }
    static PLACE: Place = Place([0, 2, 0, 0], c";unknown;unknown;0;0;;".as_ptr());
    // SAFETY: the caller's promise. The call returns only when every thread has done with `work`.
    unsafe {
        let fork_call = core::mem::transmute::<u64, unsafe extern "C" fn(&Place, i32, Task, ...)>(fork_call.0);
        fork_call(&PLACE, 1, task, &raw const work);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arena_reuses_what_is_freed_and_keeps_what_is_resized() {
        let arena = Arena::create().unwrap();
        assert!(arena.used().is_empty());
        let (first, second) = (arena.allocate(100), arena.allocate(100));
        assert!(second - first >= 100 && first.0.is_multiple_of(16));
        arena.0.fill(Span::at(first, 100), 7);
        let larger = arena.resize(first, 5000);
        assert_eq!(arena.0.read(Span::at(larger, 100), <[u8]>::to_vec), [7; 100]);
        assert_eq!((arena.allocate_zeroed(9, 10), arena.word(first + 80)), (first, 0));
        assert!(arena.used().contains(larger + 4999) && !arena.free(Addr(4096)));
        arena.0.fill(Span::at(arena.allocate(3 * GROWTH), 3 * GROWTH), 1);
        assert_eq!([arena.allocate(u64::MAX), arena.allocate_zeroed(1 << 40, 1 << 40)], [Addr(0); 2]);
    }
}
