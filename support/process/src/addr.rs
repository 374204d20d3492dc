//! Addresses and ranges of addresses in the application.

use core::fmt;
use core::ops::{Add, Sub};
use serde::{Deserialize, Serialize};

/// The size of a page in bytes.
pub const PAGE: u64 = 4096;

/// An address that may belong to another program. Its arithmetic saturates, because a dump or a stack may hold any number.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Addr(pub u64);

impl Addr {
    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer as u64)
    }

    pub fn pointer<T>(self) -> *mut T {
        self.0 as *mut T
    }

    pub fn page_down(self) -> Self {
        Self(self.0 & !(PAGE - 1))
    }

    pub fn page_up(self) -> Self {
        (self + (PAGE - 1)).page_down()
    }
}

impl Add<u64> for Addr {
    type Output = Self;
    fn add(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

impl Sub<u64> for Addr {
    type Output = Self;
    fn sub(self, bytes: u64) -> Self {
        Self(self.0.saturating_sub(bytes))
    }
}

impl Sub for Addr {
    type Output = u64;
    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The addresses from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: Addr,
    pub end: Addr,
}

impl Span {
    pub const fn new(start: Addr, end: Addr) -> Self {
        Self { start, end }
    }

    pub fn at(start: Addr, bytes: u64) -> Self {
        Self::new(start, start + bytes)
    }

    pub fn page_of(address: Addr) -> Self {
        Self::at(address.page_down(), PAGE)
    }

    pub fn len(self) -> u64 {
        self.end - self.start
    }

    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn contains(self, address: Addr) -> bool {
        self.start <= address && address < self.end
    }

    /// Returns the part that both spans hold, if there is one.
    #[inline]
    pub fn overlap(self, other: Self) -> Option<Self> {
        let both = Self::new(self.start.max(other.start), self.end.min(other.end));
        (!both.is_empty()).then_some(both)
    }

    /// Widens the span to whole pages.
    pub fn whole_pages(self) -> Self {
        Self::new(self.start.page_down(), self.end.page_up())
    }

    /// Cuts the span into consecutive parts of at most `bytes`.
    pub fn pieces(self, bytes: u64) -> impl Iterator<Item = Self> {
        let starts = (self.start.0..self.end.0).step_by(bytes as usize).map(Addr);
        starts.map(move |start| Self::new(start, self.end.min(start + bytes)))
    }

    pub fn pages(self) -> impl Iterator<Item = Self> {
        self.pieces(PAGE)
    }
}
