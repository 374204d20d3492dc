//! What a capture and a replay both need of an OpenMP runtime: a heap of its own, and a way onto its threads.
//!
//! The runtime's bookkeeping differs from call to call, and must never be rolled back under its running threads. So in a
//! capture run we give the runtime our own `malloc`, which serves from [`ARENA`]. A dump holds the arena as it was, and the
//! loader goes on using it. That makes the layout in this module part of the dump's format.

use crate::sys::{Errno, Result};
use crate::{Access, Addr, Lock, PAGE, Span, raw};
use core::ffi::c_char;
use core::mem::transmute;
use serde::{Deserialize, Serialize};

pub const ARENA: Span = Span::new(Addr(0x3700_0000_0000), Addr(0x3701_0000_0000));

/// Each block follows a header of this size, which holds its size class. The two together take `1 << class` bytes. The header's
/// second word is zero, unless the block is an aligned part of another one. It is then the distance from that one.
const HEADER: u64 = 16;
const CLASSES: usize = 32;
/// The arena is mapped in steps of this size as it fills. All of it at once would not fit under a usual `ulimit -v`.
const GROWTH: u64 = 1 << 20;
const NULL: Addr = Addr(0);

/// The allocator's state, which lies in the arena's first page. If it is all zeros, the arena is empty.
#[repr(C)]
struct State {
    /// The bytes after the first page that have been handed out at some time.
    used: u64,
    /// The last freed block of each class. Its first word leads to the one before.
    freed: [Addr; CLASSES],
}

/// An allocator like C's. A value of this type proves that the used part of [`ARENA`] is mapped.
#[derive(Clone, Copy)]
pub struct Arena(());

impl Arena {
    pub fn create() -> Result<Self> {
        map(Span::at(ARENA.start, GROWTH))?;
        Ok(Self(()))
    }

    /// # Safety
    /// [`Self::create`] must have succeeded in this process, or in the one whose dump it has restored.
    pub unsafe fn existing() -> Self {
        Self(())
    }

    fn with_state<T>(self, action: impl FnOnce(&mut State) -> T) -> T {
        // SAFETY: the first page is mapped, and holds nothing else.
        unsafe { &*ARENA.start.pointer::<Lock<State>>() }.with(action)
    }

    /// Returns the part that is in use, which is empty until the runtime has started.
    pub fn used(self) -> Span {
        let used = self.with_state(|state| state.used);
        Span::at(ARENA.start, if used == 0 { 0 } else { PAGE + used })
    }

    /// Makes the runtime's copies of the address in `slot` lead to `function`. Its pools for tasks keep such copies of
    /// `malloc` and `free`.
    ///
    /// # Safety
    /// `slot` must be a readable word that holds a function's address, and `function` must be fit to stand in for that one.
    /// No other thread may be using the arena.
    pub unsafe fn redirect(self, slot: Addr, function: Addr) {
        // SAFETY: the caller promises that the slot is readable.
        let old = unsafe { slot.pointer::<Addr>().read() };
        let used = self.used();
        for address in (used.start.0 + PAGE..used.end.0).step_by(size_of::<Addr>()) {
            // SAFETY: the word is aligned and lies in the mapped part, which no other thread is using.
            let word = unsafe { &mut *Addr(address).pointer::<Addr>() };
            if *word == old {
                *word = function;
            }
        }
    }

    /// Returns null when the arena is full.
    pub fn allocate(self, bytes: u64) -> Addr {
        let class = (bytes.clamp(8, ARENA.len()) + HEADER).next_power_of_two().ilog2() as usize;
        if class >= CLASSES {
            return NULL;
        }
        self.with_state(|state| state.reuse(class).or_else(|| state.cut(class)).unwrap_or(NULL))
    }

    /// The block must not be resized.
    pub fn allocate_aligned(self, alignment: u64, bytes: u64) -> Addr {
        let whole = self.allocate(bytes.saturating_add(alignment).saturating_add(HEADER));
        if whole == NULL {
            return NULL;
        }
        let block = Addr((whole.0 + HEADER).next_multiple_of(alignment.max(HEADER)));
        // SAFETY: the word lies in the block that has just been allocated.
        unsafe { (block - 8).pointer::<u64>().write(block - whole) };
        block
    }

    pub fn allocate_zeroed(self, count: u64, each: u64) -> Addr {
        let bytes = count.saturating_mul(each);
        let block = self.allocate(bytes);
        if block != NULL {
            // SAFETY: the block is that long, and nobody else has it yet.
            unsafe { block.pointer::<u8>().write_bytes(0, bytes as usize) };
        }
        block
    }

    /// # Safety
    /// `block` must be null, or a block of this arena that has not been freed.
    pub unsafe fn resize(self, block: Addr, bytes: u64) -> Addr {
        let moved = self.allocate(bytes);
        if block != NULL && moved != NULL {
            // SAFETY: both blocks are live, they differ, and each has room for the bytes that are kept.
            unsafe {
                let kept = bytes.min((1 << class_of(block)) - HEADER);
                moved.pointer::<u8>().copy_from_nonoverlapping(block.pointer(), kept as usize);
                self.free(block);
            }
        }
        moved
    }

    /// Returns false, and does nothing, if the block is from another allocator.
    ///
    /// # Safety
    /// If `block` lies in the arena, it must be a block that has not been freed, and it must not be used again.
    pub unsafe fn free(self, block: Addr) -> bool {
        if !ARENA.contains(block) {
            return false;
        }
        // SAFETY: the caller promises a live block, which has a header.
        let block = block - unsafe { (block - 8).pointer::<u64>().read() };
        // SAFETY: that is a live block too.
        let class = unsafe { class_of(block) };
        self.with_state(|state| {
            // SAFETY: the caller gives up the block, and every block has room for a word.
            unsafe { block.pointer::<Addr>().write(state.freed[class]) };
            state.freed[class] = block;
        });
        true
    }
}

impl State {
    fn reuse(&mut self, class: usize) -> Option<Addr> {
        let block = self.freed[class];
        if block == NULL {
            return None;
        }
        // SAFETY: `free` has put the block on the list, with the link in its first word.
        self.freed[class] = unsafe { block.pointer::<Addr>().read() };
        Some(block)
    }

    /// Cuts a new block from the end of the used part.
    fn cut(&mut self, class: usize) -> Option<Addr> {
        if !self.make_room(1 << class) {
            return None;
        }
        let header = ARENA.start + PAGE + self.used;
        self.used += 1 << class;
        // SAFETY: the header is aligned, and lies in mapped memory that has never been handed out.
        unsafe { header.pointer::<usize>().write(class) };
        Some(header + HEADER)
    }

    fn make_room(&self, bytes: u64) -> bool {
        let mapped_end = |used: u64| ARENA.start + (PAGE + used).next_multiple_of(GROWTH);
        let added = Span::new(mapped_end(self.used), mapped_end(self.used + bytes));
        // A dump of version 2 has the whole arena mapped.
        added.end <= ARENA.end && (added.is_empty() || matches!(map(added), Ok(()) | Err(Errno::EEXIST)))
    }
}

fn map(part: Span) -> Result<()> {
    raw::occupy(part, Access::READ_WRITE)?;
    // SAFETY: this advice discards nothing.
    let _ = unsafe { raw::advise(part, libc::MADV_NOHUGEPAGE) };
    Ok(())
}

/// # Safety
/// `block` must be a block of the arena.
unsafe fn class_of(block: Addr) -> usize {
    // SAFETY: `State::cut` has written the header.
    unsafe { (block - HEADER).pointer::<usize>().read() }
}

/// The runtime's `ident_t`, which describes a place in the source.
#[repr(C)]
struct SourceLocation {
    flags: [i32; 4],
    text: *const c_char,
}

// SAFETY: it points to a constant.
unsafe impl Sync for SourceLocation {}

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// The functions by which a runtime starts a parallel region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fork {
    /// These are `__kmpc_fork_call`, and `__kmpc_push_num_threads`, which a `num_threads` clause calls before it.
    Llvm { fork_call: Addr, clause: Addr },
    /// These are libgomp's `GOMP_parallel` and `omp_get_thread_num`.
    Gnu { parallel: Addr, thread_number: Addr },
}

impl Fork {
    /// Runs `work` in a parallel region, and gives it each thread's number.
    ///
    /// # Safety
    /// The functions must be the runtime's, and this thread's storage must be that of the runtime's C library.
    pub unsafe fn in_parallel(self, work: Work) {
        type LlvmTask = extern "C" fn(&i32, &i32, &Work);
        type ForkCall = unsafe extern "C" fn(&SourceLocation, i32, LlvmTask, ...);
        type GnuJob<'a> = (extern "C" fn() -> i32, Work<'a>);
        type Parallel = unsafe extern "C" fn(extern "C" fn(&GnuJob), &GnuJob, u32, u32);
        static LOCATION: SourceLocation =
            SourceLocation { flags: [0, 2, 0, 0], text: c";unknown;unknown;0;0;;".as_ptr() };
        extern "C" fn llvm_task(_global_number: &i32, number: &i32, work: &Work) {
            work(*number as usize);
        }
        extern "C" fn gnu_task((thread_number, work): &GnuJob) {
            work(thread_number() as usize);
        }
        // SAFETY: the caller vouches for the functions. Each returns only when every thread has finished with `work`.
        unsafe {
            match self {
                Self::Llvm { fork_call, .. } => {
                    transmute::<u64, ForkCall>(fork_call.0)(&LOCATION, 1, llvm_task, &raw const work)
                }
                Self::Gnu { parallel, thread_number } => {
                    let job = (transmute::<u64, extern "C" fn() -> i32>(thread_number.0), work);
                    transmute::<u64, Parallel>(parallel.0)(gnu_task, &job, 0, 0);
                }
            }
        }
    }

    pub fn clause(self) -> Option<Addr> {
        if let Self::Llvm { clause, .. } = self { Some(clause) } else { None }
    }

    pub fn is_gnu(self) -> bool {
        matches!(self, Self::Gnu { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ForeignMemory;

    #[test]
    fn the_arena_reuses_what_is_freed_and_keeps_what_is_resized() {
        // SAFETY: the test changes only blocks that it has allocated.
        let memory = unsafe { ForeignMemory::claim(&[]) };
        let arena = Arena::create().unwrap();
        assert!(arena.used().is_empty());
        let first = arena.allocate(100);
        let second = arena.allocate(100);
        assert!(second - first >= 100 && first.0.is_multiple_of(16));

        memory.fill(Span::at(first, 100), 7);
        // SAFETY: the block is live.
        let larger = unsafe { arena.resize(first, 5000) };
        assert!(memory.holds(larger, &[7; 100]));
        assert!(arena.used().contains(larger + 4999));
        assert_eq!(arena.allocate_zeroed(9, 10), first);
        assert!(memory.holds(first, &[0; 90]));
        // SAFETY: the address is outside the arena.
        assert!(!unsafe { arena.free(Addr(4096)) });

        memory.fill(Span::at(arena.allocate(3 * GROWTH), 3 * GROWTH), 1);
        assert_eq!(arena.allocate(u64::MAX), NULL);
        assert_eq!(arena.allocate_zeroed(1 << 40, 1 << 40), NULL);
    }
}
