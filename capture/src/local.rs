//! What each thread of the application holds for this library, in static thread-local storage.
//!
//! A preloaded library's storage lies at one distance from every thread's pointer, whoever made the thread and whenever
//! a probe's own library was loaded. So a probe needs only that distance, and one mask keeps all of this out of a result.

use crate::arch;
use crate::probes::Probes;
use cere_dumps_format::plan::MAX_REGIONS;
use cere_process::threads::Berth;
use cere_process::{Addr, Lock, Span, sys};
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64};

/// The most invocations that pass a probe between two calls of the hook.
pub const LONGEST_COUNTDOWN: i32 = i32::MAX;

/// A region's probe reads and writes these.
#[repr(C)]
pub struct Cell {
    pub countdown: AtomicI32,
    pub inside: AtomicU32,
}

/// All zeros in a new thread.
#[repr(C)]
pub struct Local {
    /// Set while the hook is on its own stack, where a signal handler may find it, and once the thread is ending.
    pub busy: AtomicU64,
    /// The top of that stack.
    pub stack: AtomicU64,
    /// In a sampled thread: the top of the stack on which the sampler works, and the start of the one for its signal's frame.
    pub handler_stack: AtomicU64,
    /// How far below the thread pointer its own stack reaches, or zero where that is unknown.
    pub stack_depth: AtomicU64,
    /// The kernel's id, once the thread is enrolled.
    pub id: AtomicU64,
    /// Which thread started which, down to this one. It is the same from run to run.
    pub lineage: AtomicU64,
    pub children: AtomicU64,
    /// While it forks: the two counts of the child's key.
    pub heir: [AtomicU32; 2],
    /// How often it has called MPI, and the OpenMP runtime to work with its team.
    pub messages: AtomicU64,
    pub team_calls: AtomicU64,
    /// The first of those two when it last set MPI's tripwires.
    pub messages_at_last_setting: AtomicU64,
    /// The sampler's timer plus one.
    pub timer: AtomicU64,
    /// The largest `num_threads` since this was cleared.
    pub clause: AtomicU32,
    /// Whether the OpenMP runtime started it, and whether it has had the runtime start others.
    pub is_worker: AtomicBool,
    pub is_leader: AtomicBool,
    pub was_sampled: AtomicBool,
    pub berth: Berth,
    probes: AtomicPtr<Lock<Option<Probes>>>,
    pub cells: [Cell; MAX_REGIONS],
}

/// How far a region's cell lies from the thread pointer.
pub fn cell_offset(region: usize) -> u64 {
    offset(offset_of!(Local, cells) + region * size_of::<Cell>())
}

pub fn offset(field: usize) -> u64 {
    arch::local_offset().wrapping_add(field as u64)
}

impl Local {
    pub fn current() -> &'static Self {
        let address = cere_process::arch::thread_pointer().0.wrapping_add(offset(0));
        // SAFETY: `arch` reserves that much storage, whose zeros are valid. Other threads reach it only through the list
        // in `threads`, which a thread leaves before it ends.
        unsafe { &*Addr(address).pointer() }
    }

    pub fn span(&self) -> Span {
        Span::at(Addr::of(self), size_of::<Self>() as u64)
    }

    pub fn thread_pointer(&self) -> Addr {
        Addr(Addr::of(self).0.wrapping_sub(offset(0)))
    }

    fn probes(&self) -> Option<&Lock<Option<Probes>>> {
        // SAFETY: null, or a box that is never freed.
        unsafe { self.probes.load(Acquire).as_ref() }
    }

    /// For the thread itself.
    pub fn with_probes(&self, start: impl FnOnce() -> Option<Probes>, action: impl FnOnce(&mut Probes)) {
        if self.probes().is_none()
            && let Some(probes) = start()
        {
            self.probes.store(Box::into_raw(Box::new(Lock::new(Some(probes)))), Release);
        }
        if let Some(lock) = self.probes() {
            lock.with(|probes| probes.as_mut().map(action));
        }
    }

    /// For any thread. It gives up on one that stays in the hook, which may be the caller itself, under a signal handler.
    pub fn try_with_probes(&self, action: impl Fn(&mut Probes)) {
        for _ in 0..1000 {
            if self.probes().is_none_or(|lock| lock.try_with(|probes| probes.as_mut().map(&action)).is_some()) {
                return;
            }
            sys::give_way();
        }
    }

    pub fn take_probes(&self) -> Option<Probes> {
        let probes = self.probes().and_then(|lock| lock.try_with(Option::take)).flatten();
        self.probes.store(std::ptr::null_mut(), Release);
        probes
    }
}
