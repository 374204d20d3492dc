//! Finds out which memory holds floating-point numbers after a call, from an object that reports its stores.
//!
//! Only the region's own IR reports. A function in another file, an atomic exchange or inline assembly may put an
//! integer where the region had put a number. So each mark keeps the bytes that were stored, and holds only while they
//! are there.
//!
//! The two hooks run on the application's stack and thread-local storage, and must neither wait nor panic.

use cere_process::{Addr, ForeignMemory, Lock, PAGE, Span, sys};
use std::collections::BTreeMap;

/// Memory is marked in aligned cells of this many bytes, which is the size of a `float`.
const CELL: u64 = 4;
const CELLS_PER_PAGE: usize = (PAGE / CELL) as usize;

/// What a cell was stored as.
#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    NoNumber,
    Float,
    LowerHalfOfDouble,
    UpperHalfOfDouble,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    part: Part,
    stored: [u8; CELL as usize],
}

/// The marks of each page that has had a number stored on it.
#[derive(Default)]
pub struct Floats(BTreeMap<Addr, Vec<Mark>>);

struct Recording {
    floats: Floats,
    memory: ForeignMemory,
}

static RECORDING: Lock<Option<Recording>> = Lock::new(None);

fn cell_of(address: Addr) -> Addr {
    Addr(address.0 / CELL * CELL)
}

fn position_in_page(cell: Addr) -> usize {
    (cell.0 % PAGE / CELL) as usize
}

impl Floats {
    fn get(&self, cell: Addr) -> Mark {
        self.0.get(&cell.page_down()).map_or_else(Mark::default, |marks| marks[position_in_page(cell)])
    }

    fn set(&mut self, cell: Addr, mark: Mark) {
        let page = cell.page_down();
        if mark.part != Part::NoNumber || self.0.contains_key(&page) {
            let marks = self.0.entry(page).or_insert_with(|| vec![Mark::default(); CELLS_PER_PAGE]);
            marks[position_in_page(cell)] = mark;
        }
    }

    /// Returns the number that the byte at `address` was last stored as a part of.
    pub fn around(&self, address: Addr) -> Option<Span> {
        let cell = cell_of(address);
        match self.get(cell).part {
            Part::Float => Some(Span::at(cell, CELL)),
            Part::LowerHalfOfDouble if self.get(cell + CELL).part == Part::UpperHalfOfDouble => {
                Some(Span::at(cell, 2 * CELL))
            }
            Part::UpperHalfOfDouble if self.get(cell - CELL).part == Part::LowerHalfOfDouble => {
                Some(Span::at(cell - CELL, 2 * CELL))
            }
            _ => None,
        }
    }

    /// Marks the cells of a write. `mark_at` says what lies at each offset in it. A cell that is written only in part,
    /// or by a write that is not aligned, holds no number.
    fn mark_write(&mut self, written: Span, backwards: bool, mark_at: impl Fn(&Self, u64) -> Mark) {
        let first = cell_of(written.start);
        let count = (written.end - first).div_ceil(CELL);
        for step in 0..count {
            let position = if backwards { count - 1 - step } else { step };
            let cell = first + CELL * position;
            let is_whole = first == written.start && cell + CELL <= written.end;
            let mark = if is_whole { mark_at(self, cell - first) } else { Mark::default() };
            self.set(cell, mark);
        }
    }
}

/// Starts recording what the hooks report.
pub fn start(memory: ForeignMemory) {
    RECORDING.try_with(|recording| *recording = Some(Recording { floats: Floats::default(), memory }));
}

pub fn on_store_address() -> Addr {
    Addr::of(on_store as *const ())
}

pub fn on_copy_address() -> Addr {
    Addr::of(on_copy as *const ())
}

/// The object calls this after each store. `width` is that of each floating-point number in it, or else zero.
extern "C" fn on_store(to: Addr, bytes: u64, width: u64) {
    RECORDING.try_with(|recording| {
        let Some(Recording { floats, memory }) = recording else { return };
        floats.mark_write(Span::at(to, bytes), false, |_, offset| {
            let part = match width {
                4 => Part::Float,
                8 if offset.is_multiple_of(8) => Part::LowerHalfOfDouble,
                8 => Part::UpperHalfOfDouble,
                _ => return Mark::default(),
            };
            Mark { part, stored: memory.bytes(to + offset) }
        });
    });
}

/// The object calls this for each `memcpy` and `memmove`, and the marks go along with the bytes.
extern "C" fn on_copy(to: Addr, from: Addr, bytes: u64) {
    if from != cell_of(from) {
        return;
    }
    RECORDING.try_with(|recording| {
        let Some(Recording { floats, .. }) = recording else { return };
        // The two ranges may overlap, and each mark must be read before it is replaced.
        let backwards = to > from;
        floats.mark_write(Span::at(to, bytes), backwards, |floats, offset| floats.get(from + offset));
    });
}

/// Ends the recording, and keeps the marks whose bytes are still there. The memory must be as the call has left it.
pub fn finish() -> Floats {
    let Some(Some(Recording { mut floats, .. })) = RECORDING.try_with(Option::take) else { return Floats::default() };
    let mut page_bytes = [0; PAGE as usize];
    floats.0.retain(|&page, marks| {
        // The region may have unmapped the page since.
        if sys::peek(page, &mut page_bytes).is_err() {
            return false;
        }
        let (cells, _) = page_bytes.as_chunks();
        for (mark, cell) in marks.iter_mut().zip(cells) {
            if mark.stored != *cell {
                *mark = Mark::default();
            }
        }
        true
    });
    floats
}
