//! An address space, and the memory that the translator adds to it.

use super::cache::Cache;
use super::shared::{Placement, Shared};
use super::text::{self, Text};
use super::tracee::{Proxy, Tracee};
use crate::arch::{CALL_GADGET, layout};
use anyhow::{Result, ensure};
use cere_process::{Addr, PAGE, Span};
use std::os::unix::fs::FileExt;

const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;

pub struct Space {
    pub cache: Cache,
    /// The areas of threads that have ended.
    pub spare: Vec<Shared>,
    ours: Vec<Span>,
}

impl Space {
    fn new(tracee: Tracee, arena: Shared, markers: bool) -> Result<Self> {
        Ok(Self { ours: vec![arena.span], cache: Cache::new(arena, Text::open(tracee)?, markers), spare: Vec::new() })
    }

    /// For a thread that is about to run a program's first instruction, at `entry`.
    pub fn after_exec(tracee: Tracee, entry: Addr, markers: bool) -> Result<Self> {
        let mut displaced = [0; CALL_GADGET.len()];
        Text::open(tracee)?.memory.read_exact_at(&mut displaced, entry.0)?;
        // Just below the executable, translated code reaches its data directly. At a low address it does so from
        // anywhere, and there is no room below.
        let below = text::mappings(tracee)?[0].span.start - (u64::from(layout::ARENA_BYTES) + (64 << 20));
        let placement = if below.0 >> 32 == 0 { Placement::Anywhere } else { Placement::Near(below) };
        tracee.poke(entry, CALL_GADGET)?;
        let arena = Shared::map(&Proxy::new(tracee, entry)?, layout::ARENA_BYTES, CODE, placement)?;
        tracee.poke(entry, displaced)?;
        Self::new(tracee, arena, markers)
    }

    /// For a child that has a copy of this space. The two will change their code apart, so it starts afresh.
    pub fn for_copy(&self, child: Tracee, markers: bool) -> Result<Self> {
        let placement = Placement::Over(self.cache.arena.span.start);
        Self::new(child, Shared::map(&self.proxy(child)?, layout::ARENA_BYTES, CODE, placement)?, markers)
    }

    fn proxy(&self, tracee: Tracee) -> Result<Proxy> {
        Proxy::new(tracee, self.cache.address(layout::GADGET))
    }

    /// An area for a new thread, with all counters at zero.
    pub fn area(&mut self, tracee: Tracee) -> Result<Shared> {
        if let Some(area) = self.spare.pop() {
            return Ok(area);
        }
        let area = Shared::map(
            &self.proxy(tracee)?,
            layout::AREA_BYTES,
            libc::PROT_READ | libc::PROT_WRITE,
            Placement::Anywhere,
        )?;
        layout::area_constants().for_each(|(offset, bytes)| area.write(offset, &bytes));
        self.ours.push(area.span);
        Ok(area)
    }

    /// The program is about to map, protect or discard `span`.
    pub fn release(&mut self, span: Span) -> Result<()> {
        if span.is_empty() {
            return Ok(());
        }
        let is_ours = self.ours.iter().any(|ours| ours.overlap(span).is_some());
        ensure!(!is_ours, "it maps over the translator's memory, at {:?}", span.start);
        self.cache.text.verify(span.start - PAGE..span.end)?;
        self.cache.forget(span, false)
    }
}
