//! The program's executable memory.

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

pub struct Page {
    /// With the start of the next page if that is executable, for an instruction that lies across the two.
    bytes: Vec<u8>,
    /// A store can change it, here or through another mapping.
    pub volatile: bool,
    pub place: Place,
}

impl Page {
    /// The bytes from `address` on.
    pub fn from(&self, address: Addr) -> &[u8] {
        &self.bytes[(address - address.page_down()) as usize..]
    }
}

pub struct Text {
    pub memory: File,
    /// The executable mappings, or none if they may have changed.
    areas: Vec<(Area, Rc<Object>)>,
    /// The pages that are not volatile, as they were translated.
    pages: BTreeMap<Addr, Rc<Page>>,
}

pub fn mappings(tracee: Tracee) -> Result<Vec<Area>> {
    let areas = maps::parse(&std::fs::read(tracee.proc_path("maps")).context("cannot read its mappings")?);
    ensure!(!areas.is_empty(), "it has no mappings");
    Ok(areas)
}

impl Text {
    pub fn open(tracee: Tracee) -> Result<Self> {
        let memory = File::options().read(true).write(true).open(tracee.proc_path("mem"));
        Ok(Self { memory: memory.context("cannot open its memory")?, areas: Vec::new(), pages: BTreeMap::new() })
    }

    fn area(&self, address: Addr) -> Option<&(Area, Rc<Object>)> {
        let index = self.areas.partition_point(|(area, _)| area.span.end <= address);
        self.areas.get(index).filter(|(area, _)| area.span.contains(address))
    }

    fn survey(&mut self, tracee: Tracee) -> Result<()> {
        let executable = mappings(tracee)?.into_iter().filter(|area| i32::from(area.access.0) & libc::PROT_EXEC != 0);
        let with_object = |area: Area| {
            let object = Rc::new(Object { name: area.name.clone(), inode: area.inode });
            (area, object)
        };
        self.areas = executable.map(with_object).collect();
        Ok(())
    }

    /// The page around `address`, unless that is not executable.
    pub fn page(&mut self, tracee: Tracee, address: Addr) -> Result<Option<Rc<Page>>> {
        let start = address.page_down();
        if let Some(page) = self.pages.get(&start) {
            return Ok(Some(page.clone()));
        }
        if self.area(start).is_none() {
            self.survey(tracee)?;
        }
        let Some(page) = self.read(start)?.map(Rc::new) else { return Ok(None) };
        if !page.volatile {
            self.pages.insert(start, page.clone());
        }
        Ok(Some(page))
    }

    fn read(&self, start: Addr) -> Result<Option<Page>> {
        let Some((area, object)) = self.area(start) else { return Ok(None) };
        let next = self.area(start + PAGE).map(|(next, _)| next);
        let volatile = [area].into_iter().chain(next).any(|one| one.access.writable() || one.shared);
        ensure!(!volatile || area.access.readable(), "the code at {start:?} can change, and cannot be read");
        let mut bytes = vec![0; PAGE as usize + next.map_or(0, |_| LONGEST_INSTRUCTION)];
        let length = self.memory.read_at(&mut bytes, start.0).unwrap_or(0);
        ensure!(length >= PAGE as usize, "the code at {start:?} cannot be read");
        bytes.truncate(length);
        let place = Place { object: object.clone(), offset: area.offset + (start - area.span.start) };
        Ok(Some(Page { bytes, volatile, place }))
    }

    /// `span` has been mapped or protected anew.
    pub fn forget(&mut self, span: Span, is_executable: bool) {
        if is_executable || self.areas.iter().any(|(area, _)| area.span.overlap(span).is_some()) {
            self.areas.clear();
        }
        self.pages.extract_if(span.start..span.end, |_, _| true).for_each(drop);
    }

    /// Fails if read-only code has been changed behind the translator's back, as through `/proc/self/mem` or its file.
    pub fn verify(&self, within: impl RangeBounds<Addr>) -> Result<()> {
        let mut now = [0; PAGE as usize];
        for (start, page) in self.pages.range(within) {
            let is_same = self.memory.read_exact_at(&mut now, start.0).is_err() || page.bytes.starts_with(&now);
            ensure!(is_same, "its read-only code at {} was changed while it ran", page.place);
        }
        Ok(())
    }
}
