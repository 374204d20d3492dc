//! Which memory holds floating-point numbers after a call, as told by an object that reports its stores.
//!
//! Only the region's own IR reports. A function in another file, an atomic exchange or inline assembly may put an integer
//! where the region had put a number. So each mark keeps the bytes that were stored, and holds only while they are there.
//! The two hooks run on the application's thread storage, so they use no thread-local variable and never panic.

use super::hooks::with;
use cere_process::{Addr, ForeignMemory, PAGE, Span, sys};
use std::collections::BTreeMap;
use std::sync::Mutex;

const QUADS_A_PAGE: usize = PAGE as usize / 4;

static FLOATS: Mutex<Option<(Floats, ForeignMemory)>> = Mutex::new(None);

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    NoNumber,
    Float,
    LowerHalf,
    UpperHalf,
}

/// What four bytes were stored as, and their value then.
type Mark = (Part, [u8; 4]);

#[derive(Default)]
pub struct Floats(BTreeMap<Addr, Vec<Mark>>);

fn position(address: Addr) -> usize {
    (address.0 % PAGE / 4) as usize
}

impl Floats {
    fn get(&self, address: Addr) -> Mark {
        self.0.get(&address.page_down()).map_or_else(Mark::default, |marks| marks[position(address)])
    }

    fn set(&mut self, address: Addr, mark: Mark) {
        if mark.0 != Part::NoNumber || self.0.contains_key(&address.page_down()) {
            let marks = self.0.entry(address.page_down()).or_insert_with(|| vec![Mark::default(); QUADS_A_PAGE]);
            marks[position(address)] = mark;
        }
    }

    /// The number that the byte at `address` was last stored as a part of.
    pub fn around(&self, address: Addr) -> Option<Span> {
        let quad = Addr(address.0 & !3);
        match [quad - 4, quad, quad + 4].map(|at| self.get(at).0) {
            [_, Part::Float, _] => Some(Span::at(quad, 4)),
            [_, Part::LowerHalf, Part::UpperHalf] => Some(Span::at(quad, 8)),
            [Part::LowerHalf, Part::UpperHalf, _] => Some(Span::at(quad - 4, 8)),
            _ => None,
        }
    }

    /// `mark` says what lies at each offset. A write that is not aligned to four bytes counts as no number.
    fn write(&mut self, to: Addr, bytes: u64, backwards: bool, mark: impl Fn(&Self, u64) -> Mark) {
        let first = to.0 & !3;
        let count = (to.0 + bytes - first).div_ceil(4);
        for step in 0..count {
            let quad = Addr(first + 4 * if backwards { count - 1 - step } else { step });
            let is_whole = to.0.is_multiple_of(4) && quad + 4 <= to + bytes;
            self.set(quad, if is_whole { mark(self, quad - to) } else { Mark::default() });
        }
    }
}

/// Before the call that reports.
pub fn start(memory: ForeignMemory) {
    with(&FLOATS, |state| *state = Some((Floats::default(), memory)));
}

pub fn on_store() -> Addr {
    extern "C" fn hook(to: Addr, bytes: u64, width: u64) {
        with(&FLOATS, |state| {
            let Some((floats, memory)) = state else { return };
            floats.write(to, bytes, false, |_, offset| {
                let part = match (width, offset % 8) {
                    (4, _) => Part::Float,
                    (8, 0) => Part::LowerHalf,
                    (8, _) => Part::UpperHalf,
                    _ => return Mark::default(),
                };
                (part, memory.bytes(to + offset))
            });
        });
    }
    Addr::of(hook as *const ())
}

pub fn on_copy() -> Addr {
    extern "C" fn hook(to: Addr, from: Addr, bytes: u64) {
        with(&FLOATS, |state| {
            let Some((floats, _)) = state.as_mut().filter(|_| from.0.is_multiple_of(4)) else { return };
            // The two may overlap, and each mark must be read before it is replaced.
            floats.write(to, bytes, to > from, |floats, offset| floats.get(from + offset));
        });
    }
    Addr::of(hook as *const ())
}

/// Straight after the call that reports.
pub fn finish() -> Floats {
    let Some((mut floats, _)) = with(&FLOATS, Option::take).flatten() else { return Floats::default() };
    let mut now = [0; PAGE as usize];
    floats.0.retain(|&page, marks| {
        // The region may have unmapped the page since.
        let is_there = sys::peek(page, &mut now).is_ok();
        for (mark, now) in marks.iter_mut().zip(now.as_chunks::<4>().0) {
            if mark.1 != *now {
                *mark = Mark::default();
            }
        }
        is_there
    });
    floats
}
