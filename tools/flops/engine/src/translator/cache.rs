//! Keeps the translations of one address space, and the links between them.
//!
//! Other threads keep running in the arena while one is stopped for a new block, so nothing there may be overwritten
//! or moved. The arena therefore only grows, and a thread can always finish the block that it is in. New code is
//! written in full before anything points at it.
//!
//! Translations reach each other through *links*. While a link's target has no translation, the link leads to a *stub*,
//! which calls the tracer. To drop a translation, we point its links back at its stub. A block may also fall through
//! into the next without a link, but only on one page of the program's, and pages are always dropped whole.

use super::program_code::{Page, ProgramCode};
use super::shared_memory::SharedMemory;
use super::tracee::Tracee;
use crate::arch::{Assembler, Block, BlockDecoder, Exit, Link, Obstacle, State, StateMark, layout, table_index};
use crate::symbols::Place;
use anyhow::{Result, bail, ensure};
use cere_instructions::Cost;
use cere_process::{Addr, PAGE, Span};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, Release};

/// How many blocks are translated at one trap, most of them ahead of need. A trap costs as much as about ten blocks.
const BLOCKS_PER_BATCH: usize = 32;

/// What one tick of a counter stands for.
pub struct CounterMeaning {
    /// Where the counter's block starts.
    pub place: Place,
    pub costs: Box<[Cost]>,
}

/// Says where a thread must go to run the program from some address.
pub enum Destination {
    Translated(Addr),
    /// Fetching the instruction faults at this address.
    Fault(Addr),
}

struct Translation {
    offset: u32,
    /// The bytes that it was made from, if the program can change them without a system call.
    volatile_bytes: Option<Box<[u8]>>,
}

/// Names one translation of a block, since a block that was dropped may have been translated again.
#[derive(Clone, Copy)]
struct TranslationId {
    start: Addr,
    offset: u32,
}

struct IncomingLink {
    offset: u32,
    /// The translation that the link leaves. The link of an entry has none.
    source: Option<TranslationId>,
}

/// What leads to one address of the program's, whether or not that has a translation.
#[derive(Default)]
struct Target {
    links: Vec<IncomingLink>,
    stub: Option<u32>,
    has_entry: bool,
}

/// A word of the table of indirect branches, and the entry that it is to name. Both are offsets in the arena.
struct TableUpdate {
    word: u32,
    entry: u32,
}

/// Code that is not in the arena yet.
struct Batch {
    code: Assembler,
    /// The addresses of the blocks that have been translated.
    blocks: Vec<Addr>,
    /// For each of the code's links, the translation that it leaves.
    link_sources: Vec<Option<TranslationId>>,
    table_updates: Vec<TableUpdate>,
    /// Addresses that the program is likely to reach next.
    ahead: VecDeque<Addr>,
}

impl Batch {
    fn new(code: Assembler) -> Self {
        Self { code, blocks: Vec::new(), link_sources: Vec::new(), table_updates: Vec::new(), ahead: VecDeque::new() }
    }

    fn has_room(&self) -> bool {
        self.blocks.len() < BLOCKS_PER_BATCH
    }

    /// Records the source of the links that have been written since the last call.
    fn attribute_new_links(&mut self, source: Option<TranslationId>) {
        self.link_sources.resize(self.code.links.len(), source);
    }
}

pub struct Cache {
    pub arena: SharedMemory,
    pub program: ProgramCode,
    /// This is indexed by the number of a counter.
    pub counter_meanings: Vec<CounterMeaning>,
    decoder: BlockDecoder,
    /// The offset at which the arena's free part starts.
    end: u32,
    marks: Vec<StateMark>,
    translations: BTreeMap<Addr, Translation>,
    targets: HashMap<Addr, Target>,
}

impl Cache {
    pub fn new(arena: SharedMemory, program: ProgramCode, stops_at_markers: bool) -> Self {
        let mut code = Assembler::new(arena.span.start, 0);
        code.routines();
        arena.write(0, &code.bytes);
        Self {
            arena,
            program,
            counter_meanings: Vec::new(),
            decoder: BlockDecoder::new(stops_at_markers),
            end: layout::CODE,
            marks: code.marks,
            translations: BTreeMap::new(),
            targets: HashMap::new(),
        }
    }

    /// Returns the address at which the program has this offset of the arena.
    pub fn address(&self, offset: u32) -> Addr {
        self.arena.span.start + offset.into()
    }

    /// Returns the program's state when a thread is at `pc`, or `None` if that is outside the arena.
    pub fn state(&self, pc: Addr) -> Option<State> {
        if !self.arena.span.contains(pc) {
            return None;
        }
        let offset = (pc - self.arena.span.start) as u32;
        let first_later_mark = self.marks.partition_point(|mark| mark.offset <= offset);
        Some(self.marks[first_later_mark - 1].state)
    }

    /// Returns where a thread must go to run the program from `pc`, and translates that block if need be.
    pub fn destination(&mut self, tracee: Tracee, pc: Addr) -> Result<Destination> {
        let known = self.translations.get(&pc);
        if let Some(&Translation { offset, volatile_bytes: None }) = known {
            return Ok(Destination::Translated(self.address(offset)));
        }
        let Some(page) = self.program.page(tracee, pc)? else { return Ok(Destination::Fault(pc)) };
        let bytes = page.bytes_from(pc);
        if let Some(Translation { offset, volatile_bytes: Some(old_bytes) }) = known {
            if bytes.starts_with(old_bytes) {
                return Ok(Destination::Translated(self.address(*offset)));
            }
            self.drop_translations(Span::at(pc, 1))?;
        }
        match self.decoder.decode(pc, bytes, page.is_volatile) {
            Ok(block) => self.translate(tracee, block, &page)?,
            Err(Obstacle::Truncated) => return Ok(Destination::Fault(pc.page_down() + PAGE)),
            Err(Obstacle::Unfollowable(reason)) => bail!("at {}, {reason}", page.place_of(pc)),
        }
        Ok(Destination::Translated(self.address(self.translations[&pc].offset)))
    }

    /// Lets indirect branches find `target` from now on, without a trap.
    pub fn allow_indirect_branches_to(&mut self, target: Addr) -> Result<()> {
        let mut batch = Batch::new(self.assembler());
        self.add_entry(&mut batch, target);
        self.install(batch)
    }

    /// Drops what is known of `span`, which the program has mapped or protected anew.
    pub fn forget(&mut self, span: Span, is_executable: bool) -> Result<()> {
        // An instruction on the page before may reach into it.
        let span = Span::new(span.start - PAGE, span.end).whole_pages();
        self.program.forget(span, is_executable);
        self.drop_translations(span)
    }

    fn assembler(&self) -> Assembler {
        Assembler::new(self.arena.span.start, self.end)
    }

    /// Translates `first`, and the blocks that lie a few direct branches on from it.
    fn translate(&mut self, tracee: Tracee, first: Block, page: &Page) -> Result<()> {
        let mut batch = Batch::new(self.assembler());
        self.add_consecutive_blocks(&mut batch, first, page);
        while batch.has_room()
            && let Some(next) = batch.ahead.pop_front()
        {
            // The program may never get there, so an obstacle is no error yet.
            if !self.translations.contains_key(&next)
                && let Ok(Some(page)) = self.program.page(tracee, next)
                && let Ok(block) = self.decoder.decode(next, page.bytes_from(next), page.is_volatile)
            {
                self.add_consecutive_blocks(&mut batch, block, &page);
            }
        }
        ensure!(
            self.counter_meanings.len() <= layout::MOST_COUNTERS as usize,
            "it has run more than {} blocks of code",
            layout::MOST_COUNTERS
        );
        self.install(batch)
    }

    /// Translates `block`, and the blocks that directly follow it on its page.
    fn add_consecutive_blocks<'a>(&mut self, batch: &mut Batch, mut block: Block<'a>, page: &'a Page) {
        loop {
            let id = TranslationId { start: block.start, offset: batch.code.offset() };
            let exit = self.add_block(batch, &block, page);
            let following = match exit {
                Exit::FallsThrough(next) | Exit::ReturnsTo(next) => self.following_block(batch, id.start, next, page),
                Exit::Closed => None,
            };
            if let Exit::FallsThrough(next) = exit
                && following.is_none()
            {
                batch.code.leave(next);
                batch.ahead.push_back(next);
            }
            batch.attribute_new_links(Some(id));
            // The return is an indirect branch, and this saves it a trap.
            if let Exit::ReturnsTo(next) = exit {
                self.add_entry(batch, next);
                batch.ahead.push_back(next);
            }
            let Some(following) = following else { return };
            block = following;
        }
    }

    fn add_block(&mut self, batch: &mut Batch, block: &Block, page: &Page) -> Exit {
        let offset = batch.code.offset();
        let exit = batch.code.block(block, self.counter_meanings.len() as u32);
        for costs in block.counter_costs() {
            self.counter_meanings.push(CounterMeaning { place: page.place_of(block.start), costs });
        }
        let volatile_bytes = page.is_volatile.then(|| block.bytes.into());
        self.translations.insert(block.start, Translation { offset, volatile_bytes });
        batch.blocks.push(block.start);
        batch.ahead.extend(block.branch_target());
        exit
    }

    /// Decodes the block at `next`, if it may lie directly after the block at `start`.
    fn following_block<'a>(&mut self, batch: &Batch, start: Addr, next: Addr, page: &'a Page) -> Option<Block<'a>> {
        let is_dropped_together = !page.is_volatile && next.page_down() == start.page_down();
        if !is_dropped_together || self.translations.contains_key(&next) || !batch.has_room() {
            return None;
        }
        self.decoder.decode(next, page.bytes_from(next), false).ok()
    }

    /// Puts an entry for `target` at the front of its chain, unless it has one.
    fn add_entry(&mut self, batch: &mut Batch, target: Addr) {
        let known = self.targets.entry(target).or_default();
        if known.has_entry {
            return;
        }
        known.has_entry = true;
        let word = layout::TABLE + 4 * table_index(target);
        let next_entry = match batch.table_updates.iter().rfind(|update| update.word == word) {
            Some(pending) => pending.entry,
            None => self.arena.half_word(word).load(Relaxed),
        };
        batch.table_updates.push(TableUpdate { word, entry: batch.code.offset() });
        batch.code.entry(target, next_entry);
        batch.attribute_new_links(None);
    }

    /// Completes the new code in the arena, and only then lets running threads reach it.
    fn install(&mut self, batch: Batch) -> Result<()> {
        let Batch { mut code, blocks, link_sources, table_updates, .. } = batch;
        let links: Vec<Link> = std::mem::take(&mut code.links);
        let destinations: Vec<_> = links.iter().map(|link| self.translation_or_stub(&mut code, link.target)).collect();
        self.append(code)?;
        for (link, destination) in links.iter().zip(destinations) {
            self.arena.point_link(link.offset, destination);
        }

        for start in blocks {
            let Some(target) = self.targets.get(&start) else { continue };
            for waiting in &target.links {
                self.arena.point_link(waiting.offset, self.translations[&start].offset);
            }
        }
        for (link, source) in links.into_iter().zip(link_sources) {
            self.targets.entry(link.target).or_default().links.push(IncomingLink { offset: link.offset, source });
        }
        for TableUpdate { word, entry } in table_updates {
            self.arena.half_word(word).store(entry, Release);
        }
        Ok(())
    }

    /// Returns the offset that links to `target` must lead to. If that is a stub which is missing, it goes into `code`.
    fn translation_or_stub(&mut self, code: &mut Assembler, target: Addr) -> u32 {
        if let Some(translation) = self.translations.get(&target) {
            return translation.offset;
        }
        *self.targets.entry(target).or_default().stub.get_or_insert_with(|| {
            let offset = code.offset();
            code.stub(target);
            offset
        })
    }

    fn append(&mut self, code: Assembler) -> Result<()> {
        ensure!(code.offset() <= layout::ARENA_BYTES, "its translation has outgrown {} MiB", layout::ARENA_BYTES >> 20);
        self.arena.write(self.end, &code.bytes);
        self.end = code.offset();
        self.marks.extend(code.marks);
        Ok(())
    }

    /// Drops the translations of the blocks that start in `span`.
    fn drop_translations(&mut self, span: Span) -> Result<()> {
        let dropped: Vec<_> =
            self.translations.extract_if(span.start..span.end, |_, _| true).map(|(start, _)| start).collect();
        let mut stubs = self.assembler();
        let mut redirections = Vec::new();
        for start in dropped {
            let mut links = std::mem::take(&mut self.targets.entry(start).or_default().links);
            for link in &links {
                redirections.push((link.offset, self.translation_or_stub(&mut stubs, start)));
            }
            // The links that leave dropped blocks can stay with the stub for good.
            links.retain(|link| link.source.is_none_or(|source| self.is_current(source)));
            self.targets.entry(start).or_default().links = links;
        }
        self.append(stubs)?;
        for (link, stub) in redirections {
            self.arena.point_link(link, stub);
        }
        Ok(())
    }

    fn is_current(&self, id: TranslationId) -> bool {
        self.translations.get(&id.start).is_some_and(|translation| translation.offset == id.offset)
    }
}
