//! Gives the winners' flags to a build that `CERE_MODE` steers, and notices when a region has lost its flags.
//!
//! A compiler sees one unit, and most rows are for other units. So a row whose region has moved or was renamed would
//! simply find no taker. We catch that in two places. A unit that has the row's function, and no region at the row's
//! line, fails at once. Otherwise each object says in its `.comment` section which rows it has taken, and which rows
//! seem meant for it and were not taken. The linker gathers those lines, and we read them in what it has linked.

use super::arguments::Call;
use super::by_hand::is_called;
use super::mode::{Level, check_name};
use crate::catalogue::Catalogue;
use crate::tuning::winners::{self, Winner};
use anyhow::{Context, Result, bail};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::Hybrid;
use cere_dumps_format::region::{Kind, digest, name_prefix, name_safe};
use object::{Object, ObjectSection};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const TAKEN: &str = "tuned";
const MISSED: &str = "not tuned";
const ADVICE: &str = "If it has moved or was renamed, tune it again, or correct its row: `cere regions --static` lists the \
    names. If the row is for another file of the same name, name its region as FOLDER/FILE:LINE";

pub struct Winners {
    path: PathBuf,
    rows: Vec<Winner>,
}

impl Winners {
    pub fn read(path: &Path) -> Result<Self> {
        let rows = winners::read(path)?;
        for row in rows.iter().filter(|row| row.file().is_none()) {
            check_name(&row.region).with_context(|| winners::place(path, row.line))?;
        }
        Ok(Self { path: path.into(), rows })
    }

    fn about(&self, row: &Winner) -> String {
        format!("{}: {}", winners::place(&self.path, row.line), row.region)
    }

    /// `catalogue` holds the regions of the sources that `call` compiles.
    pub fn plan(&self, call: &Call, catalogue: &Catalogue, level: Level) -> Result<Hybrid> {
        let mut plan = Hybrid { cere: std::env::current_exe()?, regions: BTreeMap::new(), comments: Vec::new() };
        let mut named = BTreeSet::new();
        let mut rows: Vec<_> = self.rows.iter().collect();
        // A function that holds several tuned regions gets the flags of the one that gains most.
        rows.sort_by(|a, b| b.speedup().unwrap_or(0.0).total_cmp(&a.speedup().unwrap_or(0.0)));
        for row in rows {
            let regions = regions_of(row, catalogue).with_context(|| self.about(row))?;
            if !regions.is_empty() {
                plan.comments.push(comment(TAKEN, row));
            } else if has_function_of(row, catalogue) {
                bail!("{} is not in its function any more, so it would lose its flags. {ADVICE}", self.about(row));
            } else if seems_meant_for(row, call, catalogue) {
                plan.comments.push(comment(MISSED, row));
                if !call.links() {
                    eprintln!("cere: warning: {} is not in this source, and so gets no flags here", self.about(row));
                }
            }
            for region in regions {
                if !named.insert(region) {
                    bail!("{} has another row too", self.about(row));
                }
                let whole = if level == Level::Function { function_of(region, catalogue) } else { None };
                if plan.regions.entry(whole.unwrap_or(region)).or_insert_with(|| row.tuning()).cells != row.cells {
                    eprintln!("cere: warning: {} gets the flags of another region of its function", self.about(row));
                }
            }
        }
        Ok(plan)
    }

    /// After `call` has linked a program or a library.
    pub fn check_linked(&self, call: &Call) -> Result<()> {
        let mut comments: BTreeSet<_> = call.outputs().iter().flat_map(|output| comments_in(output)).collect();
        comments.extend(shared_libraries(call).flat_map(|library| comments_in(&library)));
        for row in self.rows.iter().filter(|row| !comments.contains(&comment(TAKEN, row))) {
            if comments.contains(&comment(MISSED, row)) {
                bail!("{} is not in its source any more, so it would lose its flags. {ADVICE}", self.about(row));
            }
            if call.makes_executable() {
                eprintln!(
                    "cere: warning: {} has its flags nowhere in {}. Unless it belongs to another program, compile \
                     everything again under CERE_MODE, and check its name",
                    self.about(row),
                    call.outputs()[0].display()
                );
            }
        }
        Ok(())
    }
}

fn comment(state: &str, row: &Winner) -> String {
    format!("cere: {state} {:016x}", digest(row.region.as_bytes()))
}

/// What is no ELF file, such as `/dev/null`, has none.
fn comments_in(path: &Path) -> Vec<String> {
    let read = || {
        let bytes = std::fs::read(path).ok()?;
        let file = object::File::parse(&*bytes).ok()?;
        let text = String::from_utf8_lossy(file.section_by_name(".comment")?.data().ok()?);
        Some(text.split('\0').map(String::from).collect())
    };
    read().unwrap_or_default()
}

/// Those that the command names by their path, or finds in its `-L` folders.
fn shared_libraries(call: &Call) -> impl Iterator<Item = PathBuf> {
    let by_path = call.linker_inputs().filter(|path| path.to_string_lossy().contains(".so")).map(Path::to_owned);
    let in_folders = call
        .library_folders
        .iter()
        .flat_map(|folder| call.libraries.iter().map(move |name| folder.join(format!("lib{}.so", name.display()))));
    by_path.chain(in_folders)
}

fn regions_of(row: &Winner, catalogue: &Catalogue) -> Result<Vec<RegionId>> {
    if row.file().is_none() {
        return Ok(catalogue.iter().filter(|(_, region)| is_called(region, &row.region)).map(|(id, _)| id).collect());
    }
    let line = row.region.rsplit(':').next().and_then(|line| line.parse().ok());
    let is_at_line = catalogue.iter().any(|(_, region)| {
        is_in_file(row, &region.site.place.file)
            && [region.site.place.line, region.site.name_line].map(Some).contains(&line)
    });
    if is_at_line { Ok(vec![row.find_region(catalogue, &BTreeSet::new())?]) } else { Ok(Vec::new()) }
}

fn is_in_file(row: &Winner, absolute: &str) -> bool {
    let absolute = Path::new(absolute);
    row.file().is_some_and(|file| absolute.ends_with(file) || file.canonicalize().is_ok_and(|file| file == absolute))
}

fn function_of(region: RegionId, catalogue: &Catalogue) -> Option<RegionId> {
    let mut outwards = std::iter::successors(Some(region), |&inner| catalogue[inner].site.parent);
    let function = outwards.find(|&outer| catalogue[outer].site.place.kind == Kind::Function);
    function.filter(|&function| catalogue[function].site.refusal.is_none())
}

fn without_line(name: &str) -> &str {
    name.rsplit_once('_').map_or(name, |(start, _)| start)
}

fn has_function_of(row: &Winner, catalogue: &Catalogue) -> bool {
    catalogue.iter().any(|(_, region)| match row.file() {
        None => without_line(&region.name) == without_line(&row.region),
        // Another unit may use other functions of a header.
        Some(_) => region.site.place.file == region.unit && is_in_file(row, &region.unit),
    })
}

/// Whether the row's name tells of one of these sources, or else of a function and a line that one of them has.
fn seems_meant_for(row: &Winner, call: &Call, catalogue: &Catalogue) -> bool {
    if row.file().is_some() {
        return catalogue.iter().any(|(_, region)| is_in_file(row, &region.site.place.file));
    }
    let has_function_and_line = catalogue.iter().any(|(_, region)| {
        let site = &region.site;
        row.region.ends_with(&format!("_{}_{}", name_safe(&site.place.function), site.name_line))
    });
    has_function_and_line || call.sources().any(|source| is_named_after(&row.region, Path::new(source)))
}

/// `__cere__main_util_sum_9` is named after `main.c`, unless a `main_util.c` or a folder `main` stands beside that.
fn is_named_after(name: &str, source: &Path) -> bool {
    let fit = |path: &Path| Some(name_prefix(&path.to_string_lossy())).filter(|prefix| name.starts_with(prefix));
    let Some(own) = fit(source) else { return false };
    let folder = source.parent().unwrap_or(Path::new(""));
    let mut neighbours = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    !neighbours.any(|entry| {
        let path = folder.join(entry.file_name());
        fit(&path).is_some_and(|prefix| prefix.len() > own.len() || path.is_dir())
    })
}
