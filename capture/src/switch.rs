//! Access to the switches in the application's memory.

use cere_dumps_format::RegionId;
use cere_dumps_format::plan::Switch;
use cere_process::{Addr, Span};
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct SwitchRef(Addr);

macro_rules! words {
    ($($name:ident),*) => {$(
        pub fn $name(&self) -> &AtomicU64 {
            self.word(offset_of!(Switch, $name))
        }
    )*};
}

impl SwitchRef {
    /// # Safety
    /// `table` holds `count` switches, which stay mapped for as long as the results are used.
    pub unsafe fn all(table: *const *mut Switch, count: usize) -> impl Iterator<Item = Self> {
        // SAFETY: the caller's promise.
        (0..count).map(move |index| Self(Addr::of(unsafe { *table.add(index) })))
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: by the promise given to `all`; a switch consists of aligned words.
        unsafe { AtomicU64::from_ptr((self.0 + offset as u64).pointer()) }
    }

    words!(armed, countdown, enabled, hook, index, stranger);

    pub fn region(self) -> RegionId {
        RegionId(self.word(offset_of!(Switch, region)).load(Relaxed))
    }

    pub fn span(self) -> Span {
        Span::at(self.0, size_of::<Switch>() as u64)
    }
}
