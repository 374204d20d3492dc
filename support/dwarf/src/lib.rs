//! Reads the debug information of an object, an executable or a library.
//!
//! | Method of [`DebugFile`] | What it gives |
//! |---|---|
//! | [`DebugFile::lines`] | The line of source that each stretch of code comes from |
//! | [`DebugFile::frames`] | The functions that are inlined at a place |
//! | [`DebugFile::signatures`] | Where each function has its arguments and its result |
//! | [`DebugFile::layouts`] | How each named type and each variable is laid out, to compare two versions of a unit |
//! | [`DebugFile::add_variables`] | The variables with their types, to name the bytes of a process |
#![forbid(unsafe_code)]

mod entries;
mod layouts;
mod signatures;
mod variables;

pub use layouts::Layouts;
pub use signatures::Signature;
pub use variables::Locals;

use anyhow::Result;
use gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

const LOADED_KINDS: [SectionKind; 3] = [SectionKind::Text, SectionKind::Data, SectionKind::UninitializedData];
/// An object's code and variables have no addresses yet. So each section is given one, which is its index shifted by this many bits.
const SECTION_SHIFT: u32 = 32;

/// Returns the index of the section that such an address is in, and the offset.
fn place_in_object(address: u64) -> (usize, u64) {
    ((address >> SECTION_SHIFT) as usize, u64::from(address as u32))
}

pub struct DebugFile<'a> {
    file: object::File<'a>,
    sections: DwarfSections<Vec<u8>>,
}

/// For each file and line, the places in an object where its code starts. Each is a section's index and an offset.
pub type Lines = BTreeMap<PathBuf, BTreeMap<u32, Vec<(u32, u32)>>>;

/// A function that a place in the code belongs to, with the line that it is at.
pub struct Frame {
    pub function: String,
    pub file: PathBuf,
    pub line: u32,
}

/// Returns a section's bytes with its relocations applied. A section that is missing is empty.
fn relocated(file: &object::File, name: &str) -> Result<Vec<u8>> {
    let Some(section) = file.section_by_name(name) else { return Ok(Vec::new()) };
    let mut bytes = section.uncompressed_data()?.into_owned();
    for (offset, relocation) in section.relocations().filter(|_| file.kind() == object::ObjectKind::Relocatable) {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = file.symbol_by_index(index)?;
        let is_loaded =
            |&index: &_| file.section_by_index(index).is_ok_and(|target| LOADED_KINDS.contains(&target.kind()));
        let start = symbol.section_index().filter(is_loaded).map_or(0, |index| (index.0 as u64) << SECTION_SHIFT);
        let value = (start + symbol.address()).wrapping_add_signed(relocation.addend()).to_le_bytes();
        let length = usize::from(relocation.size() / 8);
        if let Some(place) = bytes.get_mut(offset as usize..offset as usize + length) {
            place.copy_from_slice(&value[..length]);
        }
    }
    Ok(bytes)
}

impl<'a> DebugFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = object::File::parse(bytes)?;
        let sections = DwarfSections::load(|section| relocated(&file, section.name()))?;
        Ok(Self { file, sections })
    }

    fn each_unit(&self, mut visit: impl FnMut(gimli::UnitRef<Reader>) -> Result<()>) -> Result<()> {
        let dwarf = self.sections.borrow(|section| EndianSlice::new(section, LittleEndian));
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            visit(dwarf.unit(header)?.unit_ref(&dwarf))?;
        }
        Ok(())
    }

    /// Returns the line of the first row at each of the `addresses` in a linked file. gcc has several rows at a function's start,
    /// of which only this is of its heading.
    pub fn first_lines(&self, addresses: &BTreeSet<u64>) -> Result<BTreeMap<u64, u32>> {
        let mut lines = BTreeMap::new();
        self.each_unit(|unit| {
            let Some(mut rows) = unit.line_program.clone().map(gimli::IncompleteLineProgram::rows) else {
                return Ok(());
            };
            while let Some((_, row)) = rows.next_row()? {
                if let Some(line) = row.line().filter(|_| addresses.contains(&row.address()) && !row.end_sequence()) {
                    lines.entry(row.address()).or_insert(line.get() as u32);
                }
            }
            Ok(())
        })?;
        Ok(lines)
    }

    /// Returns the frames at each of the `places` in an object, outermost first. All but that one are inlined.
    pub fn frames(&self, places: impl Iterator<Item = (u32, u32)>) -> Result<Vec<Vec<Frame>>> {
        let context =
            addr2line::Context::from_dwarf(self.sections.borrow(|section| EndianSlice::new(section, LittleEndian)))?;
        let mut all = Vec::new();
        for (section, offset) in places {
            let mut found =
                context.find_frames(u64::from(section) << SECTION_SHIFT | u64::from(offset)).skip_all_loads()?;
            let mut frames = Vec::new();
            while let Some(frame) = found.next()? {
                let function =
                    frame.function.map(|name| name.raw_name().map(String::from)).transpose()?.unwrap_or_default();
                let (file, line) = frame.location.and_then(|at| at.file.zip(at.line)).unwrap_or_default();
                frames.insert(0, Frame { function, file: file.into(), line });
            }
            all.push(frames);
        }
        Ok(all)
    }

    /// The file must be an object that has not been linked.
    pub fn lines(&self) -> Result<Lines> {
        let mut lines = Lines::new();
        self.each_unit(|unit| {
            let Some(program) = unit.line_program.clone() else { return Ok(()) };
            let mut by_index = BTreeMap::<u64, Vec<_>>::new();
            let mut rows = program.rows();
            while let Some((_, row)) = rows.next_row()? {
                if let Some(line) = row.line().filter(|_| !row.end_sequence()) {
                    let place = ((row.address() >> SECTION_SHIFT) as u32, row.address() as u32);
                    by_index.entry(row.file_index()).or_default().push((line.get() as u32, place));
                }
            }
            for (index, starts) in by_index {
                let Some(file) = rows.header().file(index) else { continue };
                let folder = file.directory(rows.header()).map(|folder| unit.attr_string(folder)).transpose()?;
                let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name())?)];
                let path: PathBuf = parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect();
                let of_file = lines.entry(path).or_default();
                for (line, place) in starts {
                    of_file.entry(line).or_default().push(place);
                }
            }
            Ok(())
        })?;
        Ok(lines)
    }
}
