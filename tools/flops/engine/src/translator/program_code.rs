//! Reads the program's executable memory, page by page, and notices when that changes.

use super::tracee::Tracee;
use crate::arch::LONGEST_INSTRUCTION;
use crate::symbols::{Object, Place};
use anyhow::{Context, Result, ensure};
use cere_process::maps::{self, Area};
use cere_process::{Addr, PAGE, Span};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeBounds;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// A copy of one page of code.
pub struct Page {
    /// If the next page is executable, its first bytes follow, for an instruction that lies across the two.
    bytes: Vec<u8>,
    /// A store can change the page, here or through another mapping.
    pub is_volatile: bool,
    place: Place,
}

impl Page {
    pub fn bytes_from(&self, address: Addr) -> &[u8] {
        &self.bytes[(address - address.page_down()) as usize..]
    }

    /// Returns where in its file an address on this page is.
    pub fn place_of(&self, address: Addr) -> Place {
        self.place.plus(address - address.page_down())
    }
}

struct ExecutableMapping {
    area: Area,
    object: Rc<Object>,
}

impl ExecutableMapping {
    fn is_volatile(&self) -> bool {
        self.area.access.writable() || self.area.shared
    }
}

pub struct ProgramCode {
    /// The process's `/proc/PID/mem`.
    pub memory: File,
    /// This is emptied when the mappings may have changed, and filled again when an address is not found.
    mappings: Vec<ExecutableMapping>,
    /// The pages that are not volatile, as they were when they were translated.
    pages: BTreeMap<Addr, Rc<Page>>,
}

/// Returns all of the process's mappings, of which there is at least one.
pub fn mappings(tracee: Tracee) -> Result<Vec<Area>> {
    let text = std::fs::read(tracee.proc_path("maps")).context("cannot read its mappings")?;
    let areas = maps::parse(&text);
    ensure!(!areas.is_empty(), "it has no mappings");
    Ok(areas)
}

impl ProgramCode {
    pub fn open(tracee: Tracee) -> Result<Self> {
        let path = tracee.proc_path("mem");
        let memory = File::options().read(true).write(true).open(path).context("cannot open its memory")?;
        Ok(Self { memory, mappings: Vec::new(), pages: BTreeMap::new() })
    }

    /// Returns the page around `address`, or `None` if that is not executable.
    pub fn page(&mut self, tracee: Tracee, address: Addr) -> Result<Option<Rc<Page>>> {
        let start = address.page_down();
        if let Some(page) = self.pages.get(&start) {
            return Ok(Some(page.clone()));
        }
        if self.mapping_at(start).is_none() {
            self.read_mappings(tracee)?;
        }
        let Some(mapping) = self.mapping_at(start) else { return Ok(None) };
        let page = Rc::new(self.read_page(start, mapping)?);
        if !page.is_volatile {
            self.pages.insert(start, page.clone());
        }
        Ok(Some(page))
    }

    fn mapping_at(&self, address: Addr) -> Option<&ExecutableMapping> {
        let index = self.mappings.partition_point(|mapping| mapping.area.span.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.area.span.contains(address))
    }

    fn read_mappings(&mut self, tracee: Tracee) -> Result<()> {
        let areas = mappings(tracee)?;
        self.mappings.clear();
        for area in areas {
            if i32::from(area.access.0) & libc::PROT_EXEC != 0 {
                let object = Rc::new(Object { name: area.name.clone(), inode: area.inode });
                self.mappings.push(ExecutableMapping { area, object });
            }
        }
        Ok(())
    }

    fn read_page(&self, start: Addr, mapping: &ExecutableMapping) -> Result<Page> {
        let ExecutableMapping { area, object } = mapping;
        let next = self.mapping_at(start + PAGE);
        let is_volatile = mapping.is_volatile() || next.is_some_and(ExecutableMapping::is_volatile);
        // The translation of a volatile block reads the original each time, to see whether it has changed.
        ensure!(!is_volatile || area.access.readable(), "the code at {start:?} can change, and cannot be read");

        let overhang = if next.is_some() { LONGEST_INSTRUCTION } else { 0 };
        let mut bytes = vec![0; PAGE as usize + overhang];
        let length = self.memory.read_at(&mut bytes, start.0).unwrap_or(0);
        ensure!(length >= PAGE as usize, "the code at {start:?} cannot be read");
        bytes.truncate(length);
        let place = Place { object: object.clone(), offset: area.offset + (start - area.span.start) };
        Ok(Page { bytes, is_volatile, place })
    }

    /// Drops what is known of `span`, which the program has mapped or protected anew.
    pub fn forget(&mut self, span: Span, is_executable: bool) {
        if is_executable || self.mappings.iter().any(|mapping| mapping.area.span.overlap(span).is_some()) {
            self.mappings.clear();
        }
        self.pages.extract_if(span.start..span.end, |_, _| true).for_each(drop);
    }

    /// Fails if read-only code has been changed behind the translator's back, as through `/proc/self/mem` or its file.
    /// The program would then have run stale translations.
    pub fn check_unchanged(&self, addresses: impl RangeBounds<Addr>) -> Result<()> {
        let mut now = [0; PAGE as usize];
        for (start, page) in self.pages.range(addresses) {
            if self.memory.read_exact_at(&mut now, start.0).is_ok() {
                ensure!(page.bytes.starts_with(&now), "its read-only code at {} was changed while it ran", page.place);
            }
        }
        Ok(())
    }
}
