//! Makes regions of the functions in one executable or library, and of its calls that start parallel regions.

use super::stacks::ParallelCalls;
use crate::catalogue::Region;
use crate::records::{SampledFunction, SliceUnit};
use cere_dumps_format::RegionId;
use cere_dumps_format::patch::{MovedStart, Patch};
use cere_dumps_format::region::{Kind, Place, Site, digest, shortened};
use cere_dwarf::DebugFile;
use cere_functions::{Entry, Function, FunctionTable, Obstacle};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Leads from each source and header of a build with stock compilers to the source of a unit that holds it.
pub struct UnitSources(BTreeMap<PathBuf, PathBuf>);

impl UnitSources {
    pub fn of(units: &[SliceUnit]) -> Self {
        let sources: Vec<_> =
            units.iter().filter_map(|unit| Some((unit, unit.source().canonicalize().ok()?))).collect();
        let mut all = BTreeMap::from_iter(sources.iter().map(|(_, source)| (source.clone(), source.clone())));
        for (unit, source) in sources {
            for header in unit.facts.headers.iter().flat_map(std::fs::canonicalize) {
                all.entry(header).or_insert(source.clone());
            }
        }
        Self(all)
    }
}

/// An executable or a library.
pub struct ProgramFile<'a> {
    pub path: &'a Path,
    pub sources: &'a UnitSources,
    pub table: &'a FunctionTable,
}

impl ProgramFile<'_> {
    /// Describes the functions around the `addresses`, and the parallel regions that the `calls` start.
    pub fn regions(&self, addresses: &BTreeSet<u64>, calls: &ParallelCalls) -> Vec<(RegionId, SampledFunction)> {
        let table = self.table;
        let line_tables = addr2line::Loader::new(&table.debug_file).ok();
        let starts = addresses.iter().filter_map(|&address| Some(table.function_at(address)?.start)).collect();
        let mut by_start = BTreeMap::new();
        for (start, entry) in table.entries(&starts) {
            if let Some(function) = table.function_at(start).filter(|function| !table.is_table_of_stubs(function)) {
                by_start.insert(start, self.describe(function, entry, line_tables.as_ref()));
            }
        }
        self.start_at_headings(&mut by_start);
        let mut all = Vec::new();
        for (&last_byte, &body) in calls {
            let Some((id, region)) = self.parallel_region(last_byte, body, &by_start) else { continue };
            let body = table.function_at(body).and_then(|function| by_start.get_mut(&function.start));
            body.into_iter().for_each(|body| body.region.site.parent = Some(id));
            all.push((id, region));
        }
        by_start.into_iter().map(|(start, function)| (self.id_of(start), function)).chain(all).collect()
    }

    /// A function's first instruction may already be that of a later line than its heading.
    fn start_at_headings(&self, functions: &mut BTreeMap<u64, SampledFunction>) {
        let with_lines: BTreeSet<_> = functions
            .iter()
            .filter(|(_, function)| function.region.site.place.line > 0)
            .map(|(&start, _)| start)
            .collect();
        if with_lines.is_empty() {
            return;
        }
        let bytes = std::fs::read(&self.table.debug_file).unwrap_or_default();
        for (start, line) in DebugFile::parse(&bytes).and_then(|file| file.first_lines(&with_lines)).unwrap_or_default()
        {
            if let Some(site) = functions.get_mut(&start).map(|function| &mut function.region.site) {
                site.place.line = site.place.line.min(line);
                site.name_line = site.place.line;
            }
        }
    }

    /// The region is the call, and has the lines of its body.
    fn parallel_region(
        &self,
        last_byte: u64,
        body: u64,
        functions: &BTreeMap<u64, SampledFunction>,
    ) -> Option<(RegionId, SampledFunction)> {
        let around = |address| functions.get(&self.table.function_at(address)?.start);
        let host = around(last_byte)?;
        let (start, entry) = self.table.call_before(last_byte + 1)?;
        let mut parallel = around(body)?.clone();
        let region = &mut parallel.region;
        // The body is named after the function that it is written in, which may have been inlined into another.
        if let Some((written_in, _)) = region.site.place.function.split_once("._omp_fn.").or(region
            .site
            .place
            .function
            .split_once(".omp_outlined"))
        {
            region.site.place.function = written_in.into();
        }
        region.name = shortened(region_name(&region.site.place.function) + ".parallel");
        region.site.place.kind = Kind::OpenMp;
        region.site.parent = Some(self.id_of(host.code.start));
        region.site.refusal = None;
        parallel.code = start..last_byte + 1;
        parallel.patch = Some(Patch {
            file: host.file.clone(),
            offset: self.table.offset_of(start)?,
            is_call: true,
            start: moved_start(entry),
        });
        Some((self.id_of(last_byte), parallel))
    }

    fn id_of(&self, address: u64) -> RegionId {
        RegionId(digest(&[self.path.as_os_str().as_bytes(), &address.to_le_bytes()].concat()))
    }

    fn describe(
        &self,
        function: &Function,
        entry: Result<Entry, Obstacle>,
        line_tables: Option<&addr2line::Loader>,
    ) -> SampledFunction {
        let by_address = || format!("{}+{:#x}", self.path.file_name().unwrap_or_default().display(), function.start);
        let symbol = function.name.clone().unwrap_or_else(by_address);
        let (source, line, end_line) = line_tables.and_then(|tables| lines_of(function, tables)).unwrap_or_default();
        let source = Path::new(&source).canonicalize().unwrap_or(source.into());
        let unit = self.sources.0.get(&source).map_or(self.path, PathBuf::as_path).to_string_lossy().into();
        let source = source.to_string_lossy().into();
        let name = region_name(&symbol);
        let place = Place { kind: Kind::Function, file: source, function: symbol, line, column: 0, repeat: 0 };
        let refusal = entry.as_ref().err().map(Obstacle::to_string);
        let site = Site { place, end_line, name_line: line, parent: None, refusal };

        let file = self.path.as_os_str().as_bytes().to_vec();
        let patch = |(entry, offset)| Patch { file: file.clone(), offset, is_call: false, start: moved_start(entry) };
        SampledFunction {
            region: Region { name, unit, site },
            code: function.start..function.end,
            shows_its_callers: function.shows_its_callers(),
            patch: entry.ok().zip(self.table.offset_of(function.start)).map(patch),
            file,
        }
    }
}

pub fn moved_start(Entry { original, moved }: Entry) -> MovedStart {
    MovedStart { original, moved: moved.code, distances: moved.distances }
}

/// A name is also that of a folder, and needs no quotes in a shell. Rust's symbols have a hash that changes with each build.
fn region_name(symbol: &str) -> String {
    let name = cere_symbols::demangle_rust(symbol).map_or(symbol.into(), |path| path.replace("::", "."));
    let is_safe = |position, letter: char| letter.is_ascii_alphanumeric() || (position > 0 && ".+-".contains(letter));
    shortened(
        name.char_indices().map(|(position, letter)| if is_safe(position, letter) { letter } else { '_' }).collect(),
    )
}

/// Returns the function's source file, and its first and last line there. What it has inlined counts by the line of the call.
fn lines_of(function: &Function, tables: &addr2line::Loader) -> Option<(String, u32, u32)> {
    let own_line = |address| {
        let mut frames = tables.find_frames(address).ok()?;
        let location = std::iter::from_fn(|| frames.next().ok()?).last()?.location?;
        Some((location.file?, location.line.filter(|&line| line > 0)?))
    };
    let rows = tables.find_location_range(function.start, function.end).ok()?;
    let lines: Vec<_> = rows.filter_map(|(address, ..)| own_line(address)).collect();
    let &(file, _) = lines.first()?;
    let in_file = || lines.iter().filter(|(other, _)| *other == file).map(|&(_, line)| line);
    Some((file.into(), in_file().min()?, in_file().max()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_holds_the_symbol_and_is_safe_as_a_folder_and_in_a_shell() {
        assert_eq!(region_name("solve._omp_fn.0"), "solve._omp_fn.0");
        assert_eq!(region_name("libz.so.1+0x5a30"), "libz.so.1+0x5a30");
        assert_eq!(region_name("_ZN4grep4line17h0123456789abcdefE"), "grep.line");
        assert_eq!(region_name("../a $b;"), "_._a__b_");
        assert!(region_name(&"x".repeat(900)).len() <= 200);
    }
}
