//! An address space of the program's, and the memory that the translator adds to it: one arena for translated code,
//! and an area for each thread's counters.

use super::cache::Cache;
use super::program_code::{self, ProgramCode};
use super::remote_calls::RemoteCaller;
use super::shared_memory::{Placement, SharedMemory};
use super::tracee::Tracee;
use crate::arch::{CALL_GADGET, layout};
use anyhow::{Result, ensure};
use cere_process::{Addr, PAGE, Span};
use std::os::unix::fs::FileExt;

const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;
const DATA: i32 = libc::PROT_READ | libc::PROT_WRITE;
const GAP_BELOW_EXECUTABLE: u64 = 64 << 20;

pub struct AddressSpace {
    pub cache: Cache,
    /// The areas of threads that have ended, which new threads take over.
    pub spare_areas: Vec<SharedMemory>,
    /// The arena and all areas, which the program must leave alone.
    our_spans: Vec<Span>,
}

impl AddressSpace {
    fn new(tracee: Tracee, arena: SharedMemory, stops_at_markers: bool) -> Result<Self> {
        let our_spans = vec![arena.span];
        let cache = Cache::new(arena, ProgramCode::open(tracee)?, stops_at_markers);
        Ok(Self { cache, spare_areas: Vec::new(), our_spans })
    }

    /// Sets up the space of a thread that is about to run a program's first instruction, at `entry`.
    pub fn after_exec(tracee: Tracee, entry: Addr, stops_at_markers: bool) -> Result<Self> {
        // There is no arena to hold the gadget yet, so it takes the place of the program's first bytes for a moment.
        let mut displaced = [0; CALL_GADGET.len()];
        ProgramCode::open(tracee)?.memory.read_exact_at(&mut displaced, entry.0)?;
        let placement = arena_placement(tracee)?;
        tracee.poke(entry, CALL_GADGET)?;
        let arena = SharedMemory::map(&RemoteCaller::new(tracee, entry)?, layout::ARENA_BYTES, CODE, placement)?;
        tracee.poke(entry, displaced)?;
        Self::new(tracee, arena, stops_at_markers)
    }

    /// Sets up the space of a child that has a copy of this one. The two may change their code in different ways, so
    /// the child gets an empty arena of its own.
    pub fn after_fork(&self, child: Tracee, stops_at_markers: bool) -> Result<Self> {
        let placement = Placement::OverArena(self.cache.arena.span.start);
        let arena = SharedMemory::map(&self.caller(child)?, layout::ARENA_BYTES, CODE, placement)?;
        Self::new(child, arena, stops_at_markers)
    }

    fn caller(&self, tracee: Tracee) -> Result<RemoteCaller> {
        RemoteCaller::new(tracee, self.cache.address(layout::GADGET))
    }

    /// Returns an area for a new thread, with all counters at zero.
    pub fn take_area(&mut self, tracee: Tracee) -> Result<SharedMemory> {
        if let Some(area) = self.spare_areas.pop() {
            return Ok(area);
        }
        let area = SharedMemory::map(&self.caller(tracee)?, layout::AREA_BYTES, DATA, Placement::Anywhere)?;
        for (offset, bytes) in layout::area_constants() {
            area.write(offset, &bytes);
        }
        self.our_spans.push(area.span);
        Ok(area)
    }

    /// Drops the translations of `span`, which the program is about to map, protect or discard.
    pub fn release(&mut self, span: Span) -> Result<()> {
        if span.is_empty() {
            return Ok(());
        }
        let is_ours = self.our_spans.iter().any(|ours| ours.overlap(span).is_some());
        ensure!(!is_ours, "it maps over the translator's memory, at {:?}", span.start);
        self.cache.program.check_unchanged(span.start - PAGE..span.end)?;
        self.cache.forget(span, false)
    }
}

/// From just below the executable, translated code reaches the executable's data without a register. If the executable
/// is at a low address there is no room below it, but then its data can be reached from anywhere.
fn arena_placement(tracee: Tracee) -> Result<Placement> {
    let executable = program_code::mappings(tracee)?[0].span.start;
    let below = executable - (u64::from(layout::ARENA_BYTES) + GAP_BELOW_EXECUTABLE);
    Ok(if below.0 >> 32 == 0 { Placement::Anywhere } else { Placement::Near(below) })
}
