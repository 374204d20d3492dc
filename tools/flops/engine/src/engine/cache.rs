//! The translations of one address space.
//!
//! The arena only grows, so a thread can always finish the block that it is in. Translations reach each other through
//! links, which lead to a stub while their target has none; dropping one is pointing its links back there. Only a
//! block on the same page as the one before it may follow that without a link, and pages are dropped whole.

use super::shared::Shared;
use super::text::{Page, Text};
use super::tracee::Tracee;
use crate::arch::{Assembler, Block, Exit, Mark, Obstacle, Reader, State, layout, table_index};
use crate::symbols::Place;
use crate::tally::Cost;
use anyhow::{Result, bail, ensure};
use cere_process::{Addr, PAGE, Span};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, Release};

/// How many blocks are translated ahead of need at a trap, which costs as much as about ten.
const BATCH: usize = 32;

/// What one tick of a counter stands for.
pub struct Meter {
    pub place: Place,
    pub costs: Box<[Cost]>,
}

struct Translation {
    offset: u32,
    /// What it was made from, if that can change unannounced.
    volatile_bytes: Option<Box<[u8]>>,
}

/// A link's place, and the block that it leaves: its address and its translation's offset. An entry's link has none.
struct Incoming {
    offset: u32,
    from: Option<(Addr, u32)>,
}

#[derive(Default)]
struct Target {
    links: Vec<Incoming>,
    stub: Option<u32>,
    has_entry: bool,
}

pub enum Destination {
    Translated(Addr),
    /// Fetching the instruction faults at this address.
    Fault(Addr),
}

pub struct Cache {
    pub arena: Shared,
    pub text: Text,
    pub meters: Vec<Meter>,
    reader: Reader,
    end: u32,
    marks: Vec<Mark>,
    translations: BTreeMap<Addr, Translation>,
    targets: HashMap<Addr, Target>,
}

impl Cache {
    pub fn new(arena: Shared, text: Text, markers: bool) -> Self {
        let mut code = Assembler::new(arena.span.start, 0);
        code.routines();
        arena.write(0, &code.bytes);
        let (meters, translations, targets) = Default::default();
        Self {
            arena,
            text,
            meters,
            reader: Reader::new(markers),
            end: layout::CODE,
            marks: code.marks,
            translations,
            targets,
        }
    }

    pub fn address(&self, offset: u32) -> Addr {
        self.arena.span.start + offset.into()
    }

    /// The program's state when a thread is at `pc`, if that is in the arena.
    pub fn state(&self, pc: Addr) -> Option<State> {
        let offset = self.arena.span.contains(pc).then(|| (pc - self.arena.span.start) as u32)?;
        Some(self.marks[self.marks.partition_point(|mark| mark.offset <= offset) - 1].state)
    }

    /// Where a thread goes to run the program from `pc`.
    pub fn destination(&mut self, tracee: Tracee, pc: Addr) -> Result<Destination> {
        let known = self.translations.get(&pc);
        if let Some(&Translation { offset, volatile_bytes: None }) = known {
            return Ok(Destination::Translated(self.address(offset)));
        }
        let Some(page) = self.text.page(tracee, pc)? else { return Ok(Destination::Fault(pc)) };
        let bytes = page.from(pc);
        if let Some(Translation { offset, volatile_bytes: Some(old) }) = known {
            if bytes.starts_with(old) {
                return Ok(Destination::Translated(self.address(*offset)));
            }
            self.drop_translations(Span::at(pc, 1))?;
        }
        match self.reader.read(pc, bytes, page.volatile) {
            Ok(block) => self.translate(tracee, block, &page)?,
            Err(Obstacle::Cut) => return Ok(Destination::Fault(pc.page_down() + PAGE)),
            Err(Obstacle::Unfollowable(why)) => bail!("at {}, {why}", page.place.plus(pc - pc.page_down())),
        }
        Ok(Destination::Translated(self.address(self.translations[&pc].offset)))
    }

    fn assembler(&self) -> Assembler {
        Assembler::new(self.arena.span.start, self.end)
    }

    fn batch(&self) -> Batch {
        Batch {
            code: self.assembler(),
            made: Vec::new(),
            sources: Vec::new(),
            entries: Vec::new(),
            ahead: VecDeque::new(),
        }
    }

    /// Translates `first`, and what lies a few direct branches on from it.
    fn translate(&mut self, tracee: Tracee, first: Block, page: &Page) -> Result<()> {
        let mut batch = self.batch();
        self.run_of_blocks(&mut batch, first, page);
        while let Some(next) = batch.ahead.pop_front().filter(|_| batch.made.len() < BATCH) {
            if self.translations.contains_key(&next) {
                continue;
            }
            // The program may never get there, so an obstacle is no error yet.
            if let Ok(Some(page)) = self.text.page(tracee, next)
                && let Ok(block) = self.reader.read(next, page.from(next), page.volatile)
            {
                self.run_of_blocks(&mut batch, block, &page);
            }
        }
        ensure!(
            self.meters.len() <= layout::MOST_COUNTERS as usize,
            "it has run more than {} blocks of code",
            layout::MOST_COUNTERS
        );
        self.install(batch)
    }

    /// Translates `block`, and those that run on from it on its page.
    fn run_of_blocks<'a>(&mut self, batch: &mut Batch, mut block: Block<'a>, page: &'a Page) {
        loop {
            let (start, offset) = (block.start, batch.code.offset());
            let exit = batch.code.block(&block, self.meters.len() as u32);
            let place = page.place.plus(start - start.page_down());
            self.meters.extend(block.counters().map(|costs| Meter { place: place.clone(), costs }));
            self.translations
                .insert(start, Translation { offset, volatile_bytes: page.volatile.then(|| block.bytes.into()) });
            batch.made.push(start);
            batch.ahead.extend(block.branch_target());

            let following = match exit {
                Exit::RunsOn(next) | Exit::Returns(next)
                    if !page.volatile
                        && next.page_down() == start.page_down()
                        && !self.translations.contains_key(&next)
                        && batch.made.len() < BATCH =>
                {
                    self.reader.read(next, page.from(next), false).ok()
                }
                _ => None,
            };
            if let (Exit::RunsOn(next), None) = (exit, &following) {
                batch.code.leave(next);
                batch.ahead.push_back(next);
            }
            batch.sources.resize(batch.code.links.len(), Some((start, offset)));
            if let Exit::Returns(next) = exit {
                self.add_entry(batch, next);
                batch.ahead.push_back(next);
            }
            let Some(following) = following else { return };
            block = following;
        }
    }

    fn add_entry(&mut self, batch: &mut Batch, target: Addr) {
        if std::mem::replace(&mut self.targets.entry(target).or_default().has_entry, true) {
            return;
        }
        let word = layout::TABLE + 4 * table_index(target);
        let pending = batch.entries.iter().rfind(|(other, _)| *other == word);
        let next = pending.map_or_else(|| self.arena.half_word(word).load(Relaxed), |&(_, offset)| offset);
        batch.entries.push((word, batch.code.offset()));
        batch.code.entry(target, next);
        batch.sources.resize(batch.code.links.len(), None);
    }

    /// Lets indirect branches find `target` from now on.
    pub fn admit(&mut self, target: Addr) -> Result<()> {
        let mut batch = self.batch();
        self.add_entry(&mut batch, target);
        self.install(batch)
    }

    /// Completes new code, and only then lets running threads reach it.
    fn install(&mut self, Batch { mut code, made, sources, entries, .. }: Batch) -> Result<()> {
        let links = std::mem::take(&mut code.links);
        let destinations: Vec<_> = links.iter().map(|link| self.translation_or_stub(&mut code, link.target)).collect();
        self.append(code)?;
        links.iter().zip(destinations).for_each(|(link, destination)| self.arena.point_link(link.offset, destination));
        for start in made {
            let waiting = self.targets.get(&start).into_iter().flat_map(|target| &target.links);
            waiting.for_each(|link| self.arena.point_link(link.offset, self.translations[&start].offset));
        }
        for (link, from) in links.into_iter().zip(sources) {
            self.targets.entry(link.target).or_default().links.push(Incoming { offset: link.offset, from });
        }
        entries.into_iter().for_each(|(word, offset)| self.arena.half_word(word).store(offset, Release));
        Ok(())
    }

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

    /// `span` has been mapped or protected anew.
    pub fn forget(&mut self, span: Span, is_executable: bool) -> Result<()> {
        // An instruction on the page before may reach into it.
        let span = Span::new(span.start - PAGE, span.end).whole_pages();
        self.text.forget(span, is_executable);
        self.drop_translations(span)
    }

    fn drop_translations(&mut self, starting_in: Span) -> Result<()> {
        let dropped: Vec<_> = self
            .translations
            .extract_if(starting_in.start..starting_in.end, |_, _| true)
            .map(|(start, _)| start)
            .collect();
        let (mut code, mut changes) = (self.assembler(), Vec::new());
        for start in dropped {
            let mut links =
                self.targets.get_mut(&start).map(|target| std::mem::take(&mut target.links)).unwrap_or_default();
            changes.extend(links.iter().map(|link| (link.offset, self.translation_or_stub(&mut code, start))));
            // The links of dropped blocks can stay with the stub for good.
            let is_current = |(source, offset)| self.translations.get(&source).is_some_and(|now| now.offset == offset);
            links.retain(|link| link.from.is_none_or(is_current));
            self.targets.entry(start).or_default().links = links;
        }
        self.append(code)?;
        changes.into_iter().for_each(|(link, stub)| self.arena.point_link(link, stub));
        Ok(())
    }
}

/// Code that is not in the arena yet.
struct Batch {
    code: Assembler,
    made: Vec<Addr>,
    /// For each of the code's links, the block that it leaves.
    sources: Vec<Option<(Addr, u32)>>,
    /// Words of the table, and the entries that they are to name.
    entries: Vec<(u32, u32)>,
    /// Targets that may be translated too.
    ahead: VecDeque<Addr>,
}
