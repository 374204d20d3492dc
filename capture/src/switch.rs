//! Access to what a compiled unit announces in the application's memory.
//!
//! A unit has one switch for each of its regions. The region's probe does nothing until we arm that switch.

use crate::arch::HookFrame;
use crate::thread_state;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{Announcement, Switch};
use cere_process::Addr;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub struct Unit<'a> {
    pub switches: &'a [SwitchRef],
    /// The address and the size of each of the unit's variables that only the OpenMP runtime writes.
    pub runtime_words: &'a [[u64; 2]],
}

impl<'a> Unit<'a> {
    /// # Safety
    /// The lists and the switches must stay mapped for as long as the result is used.
    pub unsafe fn of(announcement: &'a Announcement) -> Self {
        // SAFETY: the caller promises that both lists stay.
        unsafe { Self { switches: list(announcement.switches), runtime_words: list(announcement.runtime_words) } }
    }
}

/// # Safety
/// `length` values of `T` must lie at `start` for as long as the result is used.
unsafe fn list<'a, T>([start, length]: [u64; 2]) -> &'a [T] {
    // An empty list may have any address.
    if length == 0 {
        return &[];
    }
    // SAFETY: the caller vouches for the list.
    unsafe { std::slice::from_raw_parts(start as *const T, length as usize) }
}

/// The address of a [`Switch`] in a unit that is loaded.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SwitchRef(Addr);

impl SwitchRef {
    /// Returns the switch of the region that has called the hook.
    pub fn of(frame: &HookFrame) -> Self {
        Self(frame.switch)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the address comes from `Unit::of` or from the unit's own probe, and a switch consists of aligned words.
        unsafe { AtomicU64::from_ptr((self.0 + offset as u64).pointer()) }
    }

    pub fn region(self) -> RegionId {
        RegionId(self.word(offset_of!(Switch, region)).load(Relaxed))
    }

    /// Returns the region's position in the plan, once the switch is armed.
    pub fn index(self) -> usize {
        self.word(offset_of!(Switch, index)).load(Relaxed) as usize
    }

    /// Returns the address that the probe calls, once the switch is armed.
    pub fn hook(self) -> Addr {
        Addr(self.word(offset_of!(Switch, hook)).load(Relaxed))
    }

    /// Returns the sizes in bytes of the floating-point types that the region stores, combined by a bitwise or.
    pub fn number_sizes(self) -> u64 {
        self.word(offset_of!(Switch, number_sizes)).load(Relaxed)
    }

    /// Makes the probe count, and call `hook`. `index` is the region's position in the plan.
    ///
    /// # Safety
    /// `hook` must be a function with the signature that probes call.
    pub unsafe fn arm(self, index: usize, hook: Addr) {
        self.word(offset_of!(Switch, hook)).store(hook.0, Relaxed);
        self.word(offset_of!(Switch, index)).store(index as u64, Relaxed);
        // The probe looks at this word first, so it is written last.
        self.word(offset_of!(Switch, cell)).store(thread_state::cell_offset(index), SeqCst);
    }

    /// Returns the region's position in the plan, if the switch was armed.
    pub fn disarm(self) -> Option<usize> {
        let cell = self.word(offset_of!(Switch, cell)).swap(0, SeqCst);
        (cell != 0).then(|| self.index())
    }
}
