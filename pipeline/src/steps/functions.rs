//! Finds the regions of a program that we have not built. They are the functions on the stacks of a sampled run.

use super::profile::{self, LOG_NAME, MIN_MILLISECONDS};
use super::samples::SampledStacks;
use crate::application::{BuildAndRun, Run};
use crate::catalogue::Region;
use crate::context::Context;
use crate::payloads;
use crate::records::{Functions, Profile, SampledFunction};
use anyhow::{Result, ensure};
use cere_console::log;
use cere_dumps_format::RegionId;
use cere_dumps_format::patch::Patch;
use cere_dumps_format::region::{Kind, Place, Site, digest, shortened};
use cere_functions::{Entry, Function, FunctionTable, Obstacle};
use cere_process::Addr;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The C library and the dynamic linker define these. Our probes run on their code, so their functions count as part of their callers.
const MARKS_OF_C_LIBRARY: [&str; 2] = ["gnu_get_libc_version", "_rtld_global"];
/// From this percentage on, the user is told of time that can have no region.
const NOTABLE_PERCENT: u64 = 10;

/// Samples a run, and adds the functions that it has been in. Those that are known keep their names.
pub fn sample(context: &Context, application: &mut impl BuildAndRun, functions: &mut Functions) -> Result<Run> {
    let run = profile::run_sampled(context, application)?;
    check_unwatched_time(&run)?;

    let own_libraries = payloads::root()?.canonicalize()?;
    for (file, addresses) in sampled_addresses(&run)? {
        let path = Path::new(OsStr::from_bytes(&file));
        if !path.starts_with(&own_libraries)
            && let Some(table) = FunctionTable::read(path)
            && !table.exports_any(&MARKS_OF_C_LIBRARY)
        {
            add_functions(&ProgramFile { path, table: &table }, &addresses, functions);
        }
    }
    Ok(run)
}

/// Returns the share of the samples whose stacks lack their callers. It is missing from the shares of those.
pub fn share_without_callers(context: &Context, profile: &Profile) -> Result<f64> {
    let Some(functions) = Functions::of(&context.project)? else { return Ok(0.0) };
    let hides_callers = |region| functions.by_region.get(region).is_some_and(|function| !function.shows_its_callers);
    Ok(profile.stacks.iter().filter(|stack| stack.regions.iter().any(hides_callers)).map(|stack| stack.share).sum())
}

/// Tells of the time in processes that our library was not loaded into, and fails if that is most of the run.
fn check_unwatched_time(run: &Run) -> Result<()> {
    let watched: f64 = run.processes.iter().map(|process| process.processor_milliseconds()).sum();
    let unwatched = run.processor_milliseconds - watched;
    let percent = (100.0 * unwatched / run.processor_milliseconds) as u64;
    if unwatched < MIN_MILLISECONDS as f64 || percent < NOTABLE_PERCENT {
        return Ok(());
    }
    let fact = format!(
        "cere cannot see {percent}% of the run's processor time. It cannot enter a program that is linked statically, is \
         set-user-ID, or is started without LD_PRELOAD"
    );
    ensure!(unwatched < watched, "{fact}. Link it dynamically, or run a copy without that mode");
    log::warn(LOG_NAME, format_args!("{fact}. All shares are of the rest"));
    Ok(())
}

/// Returns the addresses by their files, as those give them.
fn sampled_addresses(run: &Run) -> Result<BTreeMap<Vec<u8>, BTreeSet<u64>>> {
    let mut by_file = BTreeMap::<Vec<u8>, BTreeSet<u64>>::new();
    let mut all_milliseconds = 0;
    let mut in_no_file = 0;
    for process in &run.processes {
        let stacks = SampledStacks::of(process)?;
        for (heading, addresses) in stacks.iter() {
            all_milliseconds += heading.milliseconds;
            if addresses.first().is_some_and(|&running| stacks.object_at(Addr(running)).is_none()) {
                in_no_file += heading.milliseconds;
            }
            for address in addresses.iter().copied().map(Addr) {
                if let Some(object) = stacks.object_at(address) {
                    by_file.entry(object.path.clone()).or_default().insert(address - object.bias);
                }
            }
        }
    }
    let percent = 100 * in_no_file / all_milliseconds.max(1);
    if percent >= NOTABLE_PERCENT {
        let fact = format!("{percent}% of the run is in code that no file holds, such as a JIT compiler writes");
        log::warn(LOG_NAME, format_args!("{fact}. That code has no regions"));
    }
    Ok(by_file)
}

/// An executable or a library.
struct ProgramFile<'a> {
    path: &'a Path,
    table: &'a FunctionTable,
}

fn add_functions(file: &ProgramFile, addresses: &BTreeSet<u64>, functions: &mut Functions) {
    let table = file.table;
    let starts = addresses.iter().filter_map(|&address| Some(table.function_at(address)?.start)).collect();
    let line_tables = addr2line::Loader::new(&table.debug_file).ok();
    let mut names: BTreeSet<_> = functions.by_region.values().map(|known| known.region.name.clone()).collect();
    for (start, entry) in table.entries(&starts) {
        let Some(function) = table.function_at(start).filter(|function| !table.is_table_of_stubs(function)) else {
            continue;
        };
        functions.by_region.entry(file.id_of(function)).or_insert_with(|| {
            let mut sampled = file.describe(function, entry, line_tables.as_ref());
            let name = sampled.region.name.clone();
            let mut namesakes = 0;
            while !names.insert(sampled.region.name.clone()) {
                namesakes += 1;
                sampled.region.name = format!("{name}.{namesakes}");
            }
            sampled
        });
    }
}

impl ProgramFile<'_> {
    fn id_of(&self, function: &Function) -> RegionId {
        RegionId(digest(&[self.path.as_os_str().as_bytes(), &function.start.to_le_bytes()].concat()))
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
        let name = region_name(&symbol);
        let place = Place { kind: Kind::Function, file: source, function: symbol, line, column: 0, repeat: 0 };
        let refusal = entry.as_ref().err().map(Obstacle::to_string);
        let site = Site { place, end_line, name_line: line, parent: None, refusal };

        let file = self.path.as_os_str().as_bytes().to_vec();
        let patch = |(Entry { original, moved }, offset)| Patch {
            file: file.clone(),
            offset,
            original,
            moved: moved.code,
            distances: moved.distances,
        };
        SampledFunction {
            region: Region { name, unit: self.path.to_string_lossy().into(), site },
            code: function.start..function.end,
            shows_its_callers: function.shows_its_callers(),
            patch: entry.ok().zip(self.table.offset_of(function.start)).map(patch),
            file,
        }
    }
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
