//! What each thread of the application holds for this library, in static thread-local storage.
//!
//! A preloaded library's storage lies at one distance from every thread's pointer, whoever made the thread and whenever
//! a probe's own library was loaded. So a probe needs only that distance, and one mask keeps all of this out of a result.

use crate::arch;
use crate::arch::probe::Call;
use cere_dumps_format::patch::MAX_PATCHES;
use cere_dumps_format::plan::MAX_REGIONS;
use cere_process::arch::thread_pointer;
use cere_process::threads::ParkingSpot;
use cere_process::{Addr, Span};
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64};

/// The most invocations that pass a probe between two calls of the hook.
pub const LONGEST_COUNTDOWN: i32 = i32::MAX;

/// The two words that a region's probe reads and writes.
#[repr(C)]
pub struct ProbeCell {
    /// How many more invocations pass without the hook.
    pub countdown: AtomicI32,
    /// This is not zero while the thread is in the region.
    pub inside: AtomicU32,
}

/// In a new thread every field is zero.
#[repr(C)]
pub struct ThreadState {
    /// This is set while the thread is on its hook stack, where a signal handler may find it, and once the thread is ending.
    pub busy: AtomicU64,
    /// The top of the stack that the hook works on.
    pub hook_stack: AtomicU64,
    /// In a sampled thread, this is the top of the stack that the sampler works on, and the start of the alternate signal stack.
    pub sampler_stack: AtomicU64,
    /// How far the thread's own stack reaches below the thread pointer, or zero if that is unknown.
    pub stack_depth: AtomicU64,
    /// The kernel's id for the thread, once it is enrolled.
    pub id: AtomicU64,
    /// A hash of which thread started which, down to this one. Unlike the id, it is the same from run to run.
    pub lineage: AtomicU64,
    /// How many threads this one has started.
    pub threads_started: AtomicU64,
    /// While the thread forks, these hold the two counts in the child's `ProcessKey`.
    pub child_program_count: AtomicU32,
    pub child_command_count: AtomicU32,
    /// How often the thread has called a function of MPI that communicates.
    pub mpi_calls: AtomicU64,
    /// How often it has called the OpenMP runtime to work with its team.
    pub team_calls: AtomicU64,
    /// The value of `mpi_calls` when it last set MPI's tripwires.
    pub mpi_calls_at_last_reset: AtomicU64,
    /// The id of the sampler's timer plus one, or zero if there is none.
    pub timer: AtomicU64,
    /// The largest `num_threads` clause that the thread has met since this was cleared.
    pub largest_num_threads: AtomicU32,
    /// Whether the OpenMP runtime started this thread.
    pub is_worker: AtomicBool,
    /// Whether this thread has had the runtime start others.
    pub is_leader: AtomicBool,
    /// Whether the thread is in an invocation whose system calls are recorded.
    pub is_recording: AtomicBool,
    /// The kernel reads this byte at each system call of such a thread, and sends `SIGSYS` instead if it is set.
    pub dispatches_calls: AtomicBool,
    pub was_sampled: AtomicBool,
    pub parking_spot: ParkingSpot,
    /// The module `probes` keeps the thread's counts here. It has no type, because that module lies far above this one.
    probes: AtomicPtr<()>,
    /// A run with patches has few regions, and keeps their [`Call`]s in place of the later cells. More storage would not fit in
    /// the smallest stacks that programs give their threads.
    pub cells: [ProbeCell; MAX_REGIONS],
}

arch::reserve_thread_storage!(size_of::<ThreadState>());

/// Turns an offset in [`ThreadState`] into one from the thread pointer, as machine code needs it.
pub fn from_thread_pointer(offset: usize) -> u64 {
    arch::thread_storage_offset().wrapping_add(offset as u64)
}

/// Returns how far a region's cell lies from the thread pointer.
pub fn cell_offset(region: usize) -> u64 {
    from_thread_pointer(offset_of!(ThreadState, cells) + region * size_of::<ProbeCell>())
}

/// Returns the same for the call of the patch with that number, if there is room for so many.
pub fn call_offset(patch: usize) -> Option<u64> {
    const { assert!(MAX_PATCHES * (size_of::<ProbeCell>() + size_of::<Call>()) <= MAX_REGIONS * size_of::<ProbeCell>()) };
    (patch < MAX_PATCHES).then(|| cell_offset(MAX_PATCHES).wrapping_add((patch * size_of::<Call>()) as u64))
}

impl ThreadState {
    pub fn current() -> &'static Self {
        let address = thread_pointer().0.wrapping_add(from_thread_pointer(0));
        // SAFETY: that much storage is reserved above, and zeros are valid in every field. Other threads reach it only through
        // the list in `threads`, which a thread leaves before it ends.
        unsafe { &*Addr(address).pointer() }
    }

    pub fn is_current(&self) -> bool {
        std::ptr::eq(self, Self::current())
    }

    pub fn span(&self) -> Span {
        Span::at(Addr::of(self), size_of::<Self>() as u64)
    }

    pub fn thread_pointer(&self) -> Addr {
        Addr(Addr::of(self).0.wrapping_sub(from_thread_pointer(0)))
    }

    /// From now on the thread makes its system calls itself. A record that is open ends here.
    pub fn stop_recording(&self) {
        self.is_recording.store(false, Relaxed);
        self.dispatches_calls.store(false, Relaxed);
    }

    pub fn probes(&self) -> *mut () {
        self.probes.load(Acquire)
    }

    /// # Safety
    /// `probes` must be null, or point for ever to the type that the module `probes` reads back.
    pub unsafe fn set_probes(&self, probes: *mut ()) {
        self.probes.store(probes, Release);
    }
}
