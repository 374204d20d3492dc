//! Stands in for the runtime of Byfl's counters, for a variant that has them and one thread.

use crate::libraries::{read, word_at};
use anyhow::{Context, Result};
use cere_count::abi::{ATTACH, ATTACHMENT, Attachment, ObjectEntry, UnitEntry};
use cere_dumps_format::trial::Finding;
use cere_process::{Addr, heap};
use std::mem::offset_of;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

/// More than any region's IR has.
const SLOT_BYTES: u64 = 64 << 20;

static SLOTS: AtomicU64 = AtomicU64::new(0);
static OBJECT: AtomicPtr<ObjectEntry> = AtomicPtr::new(std::ptr::null_mut());

extern "C" fn attach(object: &ObjectEntry, attachment: &mut Attachment) {
    attachment.distance = (SLOTS.load(Relaxed) as usize).wrapping_sub(object.slots);
    OBJECT.store(std::ptr::from_ref(object).cast_mut(), Relaxed);
}

/// Starts from zero. Returns the runtime's names with their addresses; constructors never run, so theirs are null.
pub fn start() -> Result<Vec<(String, Addr)>> {
    let fresh = |bytes| heap::pages(bytes).map(|span| span.start).map_err(anyhow::Error::msg);
    SLOTS.store(fresh(SLOT_BYTES)?.0, Relaxed);
    let (attach, variable) = (Addr::of(attach as *const ()), fresh(size_of::<Attachment>() as u64)?);
    let unused = ["__cere_count_load_1", "__cere_count_unload_1"].map(|name| (name, Addr(0)));
    Ok([(ATTACH, attach), (ATTACHMENT, variable)]
        .into_iter()
        .chain(unused)
        .map(|(name, at)| (name.into(), at))
        .collect())
}

/// While the variant that has run is still in place.
pub fn collect() -> Result<Finding> {
    let collect = || {
        let field = |start: Addr, offset: usize| word_at(start + offset as u64);
        let object = Addr::of(OBJECT.load(Relaxed));
        let unit = field(object, offset_of!(ObjectEntry, units))?;
        let table = read(
            field(unit, offset_of!(UnitEntry, table))?,
            field(unit, offset_of!(UnitEntry, table_bytes))?.0 as usize,
        )?;
        let bytes = field(object, offset_of!(ObjectEntry, slots_end))? - field(object, offset_of!(ObjectEntry, slots))?;
        Some(Finding::Counted { table, slots: read(Addr(SLOTS.load(Relaxed)), bytes as usize / 8)? })
    };
    collect().context("no function that has counters ran")
}
