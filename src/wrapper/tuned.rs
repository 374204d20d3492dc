//! Gives the winners' flags to a build that `CERE_MODE` steers, and notices when a region has lost its flags.
//!
//! A compiler sees one unit, and most rows are for other units. So a row whose region has moved or was renamed would
//! simply find no taker. We catch that in two places. A unit that has the row's function, and no region at the row's
//! line, fails at once. Otherwise each object says in its `.comment` section which rows it has taken, and which rows
//! seem meant for it and were not taken. The linker gathers those lines, and we read them in what it has linked.
//!
//! A row names its region either by its full name or as `FILE:LINE`.

use super::mode::{Level, check_name, is_called};
use anyhow::{Context, Result, bail, ensure};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::Hybrid;
use cere_dumps_format::region::{Kind, digest, name_prefix, name_safe};
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::wrapper::arguments::Call;
use cere_tune::winners::{self, Winner};
use object::{Object, ObjectSection};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const TAKEN: &str = "tuned";
const MISSED: &str = "not tuned";
const ADVICE: &str = "If it has moved or was renamed, tune it again, or correct its row: `cere regions --static` lists the \
    names. If the row is for another file of the same name, name its region as FOLDER/FILE:LINE";

/// The table of each tuned region's flags.
pub struct Winners {
    path: PathBuf,
    rows: Vec<Winner>,
}

impl Winners {
    pub fn read(path: &Path) -> Result<Self> {
        let rows = winners::read(path)?;
        for row in &rows {
            if row.file().is_none() {
                check_name(&row.region).with_context(|| winners::place(path, row.line))?;
            }
        }
        Ok(Self { path: path.into(), rows })
    }

    /// Names a row in a message, by the text that the user will find in the table.
    fn describe(&self, row: &Winner) -> String {
        format!("{}: {}", winners::place(&self.path, row.line), row.region)
    }

    /// Makes the plan for one call of the compiler. `catalogue` holds the regions of the sources that it compiles.
    pub fn plan(&self, call: &Call, catalogue: &Catalogue, level: Level) -> Result<Hybrid> {
        let mut plan = Hybrid { cere: std::env::current_exe()?, regions: BTreeMap::new(), comments: Vec::new() };
        // A function that holds several tuned regions gets the flags of the one that gains most.
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by(|a, b| b.speedup().unwrap_or(0.0).total_cmp(&a.speedup().unwrap_or(0.0)));

        let mut regions_with_a_row = BTreeSet::new();
        for row in rows {
            let regions = regions_of(row, catalogue).with_context(|| self.describe(row))?;
            if regions.is_empty() {
                plan.comments.extend(self.comment_on_unused_row(row, call, catalogue)?);
                continue;
            }
            plan.comments.push(comment(TAKEN, row));
            for region in regions {
                ensure!(regions_with_a_row.insert(region), "{} has another row too", self.describe(row));
                let tuned = match level {
                    Level::Loop => region,
                    Level::Function => enclosing_function(region, catalogue).unwrap_or(region),
                };
                let tuning = plan.regions.entry(tuned).or_insert_with(|| row.tuning());
                if tuning.cells != row.cells {
                    eprintln!("cere: warning: {} gets the flags of another region of its function", self.describe(row));
                }
            }
        }
        Ok(plan)
    }

    /// Judges a row that fits no region of these sources. Returns a comment if the link must look into it.
    fn comment_on_unused_row(&self, row: &Winner, call: &Call, catalogue: &Catalogue) -> Result<Option<String>> {
        if has_function_of(row, catalogue) {
            bail!("{} is not in its function any more, so it would lose its flags. {ADVICE}", self.describe(row));
        }
        if !seems_meant_for(row, call, catalogue) {
            return Ok(None);
        }
        if !call.links() {
            eprintln!("cere: warning: {} is not in this source, and so gets no flags here", self.describe(row));
        }
        Ok(Some(comment(MISSED, row)))
    }

    /// Checks that no row has lost its region, after `call` has linked a program or a library.
    pub fn check_linked(&self, call: &Call) -> Result<()> {
        let mut comments = BTreeSet::new();
        for path in call.outputs().into_iter().chain(shared_libraries(call)) {
            comments.extend(comments_in(&path).unwrap_or_default());
        }
        for row in &self.rows {
            if comments.contains(&comment(TAKEN, row)) {
                continue;
            }
            if comments.contains(&comment(MISSED, row)) {
                bail!("{} is not in its source any more, so it would lose its flags. {ADVICE}", self.describe(row));
            }
            if call.makes_executable() {
                eprintln!(
                    "cere: warning: {} has its flags nowhere in {}. Unless it belongs to another program, compile \
                     everything again under CERE_MODE, and check its name",
                    self.describe(row),
                    call.outputs()[0].display()
                );
            }
        }
        Ok(())
    }
}

/// Returns the line by which an object's `.comment` section tells what became of a row.
fn comment(state: &str, row: &Winner) -> String {
    format!("cere: {state} {:016x}", digest(row.region.as_bytes()))
}

/// Returns `None` for a file without that section, and for one that is no ELF file, such as `/dev/null`.
fn comments_in(path: &Path) -> Option<Vec<String>> {
    let bytes = std::fs::read(path).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let section = file.section_by_name(".comment")?;
    let text = String::from_utf8_lossy(section.data().ok()?);
    Some(text.split('\0').map(String::from).collect())
}

/// Returns the shared libraries that the command names by their path, or may find in its `-L` folders.
fn shared_libraries(call: &Call) -> Vec<PathBuf> {
    let mut libraries = call.library_candidates("so");
    for input in call.linker_inputs() {
        if input.to_string_lossy().contains(".so") {
            libraries.push(input.to_owned());
        }
    }
    libraries
}

/// Returns the regions of `catalogue` that the row names.
fn regions_of(row: &Winner, catalogue: &Catalogue) -> Result<Vec<RegionId>> {
    if row.file().is_none() {
        let named = catalogue.iter().filter(|(_, region)| is_called(region, &row.region));
        return Ok(named.map(|(id, _)| id).collect());
    }
    let line: Option<u32> = row.region.rsplit(':').next().and_then(|line| line.parse().ok());
    let has_region_at_line = catalogue.iter().any(|(_, region)| {
        let site = &region.site;
        names_file(row, &site.place.file) && (line == Some(site.place.line) || line == Some(site.name_line))
    });
    if !has_region_at_line {
        return Ok(Vec::new());
    }
    Ok(vec![row.find_region(catalogue, &BTreeSet::new())?])
}

/// Whether the row's `FILE:LINE` is in the file with this absolute path.
fn names_file(row: &Winner, absolute: &str) -> bool {
    let Some(file) = row.file() else { return false };
    let absolute = Path::new(absolute);
    absolute.ends_with(file) || file.canonicalize().is_ok_and(|file| file == absolute)
}

/// Returns the function that holds `region`, unless that function cannot be outlined.
fn enclosing_function(region: RegionId, catalogue: &Catalogue) -> Option<RegionId> {
    let mut current = region;
    while catalogue[current].site.place.kind != Kind::Function {
        current = catalogue[current].site.parent?;
    }
    catalogue[current].site.refusal.is_none().then_some(current)
}

fn without_line(name: &str) -> &str {
    name.rsplit_once('_').map_or(name, |(start, _)| start)
}

/// Whether these sources certainly hold the function that the row's region was in.
fn has_function_of(row: &Winner, catalogue: &Catalogue) -> bool {
    catalogue.iter().any(|(_, region)| match row.file() {
        None => without_line(&region.name) == without_line(&row.region),
        // A header proves nothing, since another unit may use other functions of it.
        Some(_) => region.site.place.file == region.unit && names_file(row, &region.unit),
    })
}

/// Whether the row's name tells of one of these sources, or else of a function and a line that one of them has.
fn seems_meant_for(row: &Winner, call: &Call, catalogue: &Catalogue) -> bool {
    if row.file().is_some() {
        return catalogue.iter().any(|(_, region)| names_file(row, &region.site.place.file));
    }
    let has_function_and_line = catalogue.iter().any(|(_, region)| {
        let site = &region.site;
        row.region.ends_with(&format!("_{}_{}", name_safe(&site.place.function), site.name_line))
    });
    has_function_and_line || call.sources().any(|source| is_named_after(&row.region, Path::new(source)))
}

/// Whether a region's name starts with that of `source`, and with no better fit in the same folder.
///
/// `__cere__main_util_sum_9` is named after `main.c`, unless a `main_util.c` or a folder `main` stands beside that.
fn is_named_after(name: &str, source: &Path) -> bool {
    let Some(own_length) = matching_prefix_length(name, source) else { return false };
    let folder = source.parent().unwrap_or(Path::new(""));
    let Ok(entries) = std::fs::read_dir(Path::new(".").join(folder)) else { return true };
    for entry in entries.flatten() {
        let neighbour = folder.join(entry.file_name());
        if let Some(length) = matching_prefix_length(name, &neighbour)
            && (length > own_length || neighbour.is_dir())
        {
            return false;
        }
    }
    true
}

/// Returns the length of the prefix that regions of `path` have, if `name` starts with it.
fn matching_prefix_length(name: &str, path: &Path) -> Option<usize> {
    let prefix = name_prefix(&path.to_string_lossy());
    name.starts_with(&prefix).then_some(prefix.len())
}
