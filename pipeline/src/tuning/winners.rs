//! The file of winning flags, which `tune` and `flag` write and which a hybrid build reads.
//!
//! A row names one region and its flags. A row that we wrote also says under which tolerance the flags were verified,
//! and on which source. A row without those cells, as a user writes it, is exact and holds for any source.
//!
//! The file gathers the results of many commands, and users edit it. So a new result replaces a winner only if it is
//! better or disproves it, and before we leave out a row for any other reason we keep a copy of the file.

use super::MODULE;
use super::compile::Compiler;
use super::report::DEFAULT_ID;
use crate::catalogue::Catalogue;
use crate::files::{self, LineEnd};
use crate::{log, sheet};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{Cells, Tuning};
use cere_dumps_format::replay::fraction;
use cere_dumps_format::source::Fingerprint;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Under `.cere`.
pub const FILE: &str = "flags/regions_flags.csv";
const HEADER: &str = "Region,Id,Mid_end,Back_end,Cycles,Original_cycles,Tolerance,Source";
/// The three that every file must have come first.
const COLUMNS: [&str; 8] = ["Region", "Mid_end", "Back_end", "Id", "Cycles", "Original_cycles", "Tolerance", "Source"];
const DEFAULT_FLAGS: &str = "default";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Winner {
    /// In the file that it was read from.
    pub line: u64,
    /// A full name, or `FILE:LINE`.
    pub region: String,
    pub id: String,
    pub cells: Cells,
    pub cycles: Option<f64>,
    pub original_cycles: Option<f64>,
    /// The relative error that its floating-point results were allowed.
    pub tolerance: Option<f64>,
    /// The sources that it was verified on, if those are known.
    pub verified: Vec<Fingerprint>,
}

impl Winner {
    pub fn keeping_default_flags(region: String, cycles: Option<f64>) -> Self {
        let cells = Cells { mid_end: DEFAULT_FLAGS.into(), back_end: DEFAULT_FLAGS.into() };
        Self { region, id: DEFAULT_ID.into(), cells, cycles, original_cycles: cycles, ..Self::default() }
    }

    /// Flags that were typed over the default row have not been timed.
    pub fn speedup(&self) -> Option<f64> {
        // A spreadsheet may write the id as -1.0.
        let is_default = self.id.parse::<f64>().ok() == DEFAULT_ID.parse().ok();
        (!is_default).then_some(self.original_cycles? / self.cycles?)
    }

    pub fn tuning(&self) -> Tuning {
        Tuning { cells: self.cells.clone(), verified: self.verified.clone() }
    }

    /// The file of a row that names its region as `FILE:LINE`.
    pub fn file(&self) -> Option<&Path> {
        let (file, line) = self.region.rsplit_once(':')?;
        line.parse::<u32>().is_ok().then_some(Path::new(file))
    }

    /// Where `FILE:LINE` fits several regions, one that is `preferred` wins.
    pub fn find_region(&self, catalogue: &Catalogue, preferred: &BTreeSet<RegionId>) -> Result<RegionId> {
        let region = catalogue.find(&self.region, preferred)?;
        let name = &catalogue[region].name;
        ensure!(
            self.file().is_some() || *name == self.region,
            "no region is called `{}`. Give a full name, such as {name}, or FILE:LINE",
            self.region
        );
        Ok(region)
    }

    fn has_flags(&self) -> bool {
        let Cells { mid_end, back_end } = &self.cells;
        mid_end.split_whitespace().chain(back_end.split_whitespace()).any(|word| word != DEFAULT_FLAGS)
    }

    fn parse(path: &Path, (line, cells): sheet::Row<8>) -> Result<Self> {
        let [region, mid_end, back_end, id, cycles, original_cycles, tolerance, source] = cells;
        let place = place(path, line);
        let parse_cycles = |text: &str| {
            let number = text.parse::<f64>().ok().filter(|value| value.is_normal() && *value > 0.0);
            if number.is_none() && !text.is_empty() {
                log::warn(
                    MODULE,
                    format_args!("{place}: `{text}` is no plain number of cycles, so nothing is predicted"),
                );
            }
            number
        };
        ensure!(!region.is_empty(), "{place}: the row names no region");
        let allowed = if tolerance.is_empty() { Ok(0.0) } else { fraction(&tolerance) };
        let allowed = allowed.map_err(|advice| anyhow!("{place}: `{tolerance}` is no tolerance: {advice}"))?;
        let verified: Option<_> = source.split_whitespace().map(Fingerprint::parse).collect();
        let verified =
            verified.with_context(|| format!("{place}: `{source}` under Source is not what cere wrote there"))?;
        Ok(Self {
            line,
            region,
            id,
            cells: Cells { mid_end, back_end },
            cycles: parse_cycles(&cycles),
            original_cycles: parse_cycles(&original_cycles),
            tolerance: (allowed > 0.0).then_some(allowed),
            verified,
        })
    }

    /// In the order of [`HEADER`].
    fn into_cells(self) -> Vec<String> {
        let number = |value: Option<f64>| value.map(|value| format!("{value:?}")).unwrap_or_default();
        let source: BTreeSet<_> = self.verified.iter().map(Fingerprint::to_string).collect();
        vec![
            self.region,
            self.id,
            self.cells.mid_end,
            self.cells.back_end,
            number(self.cycles),
            number(self.original_cycles),
            number(self.tolerance),
            Vec::from_iter(source).join(" "),
        ]
    }
}

pub fn place(path: &Path, line: u64) -> String {
    format!("{}, line {line}", path.display())
}

/// The rows that give their region other flags than the application's.
pub fn read(path: &Path) -> Result<Vec<Winner>> {
    let compiler = Compiler::find()?;
    let mut winners = Vec::new();
    for row in sheet::read(path, COLUMNS, 3)? {
        let winner = Winner::parse(path, row)?;
        let flags =
            compiler.parse(&winner.cells).map_err(anyhow::Error::msg).with_context(|| place(path, winner.line))?;
        if flags != Default::default() {
            winners.push(winner);
        }
    }
    Ok(winners)
}

/// As [`read`], by the region that each row names.
pub fn of_regions(
    path: &Path,
    catalogue: &Catalogue,
    preferred: &BTreeSet<RegionId>,
) -> Result<BTreeMap<RegionId, Winner>> {
    let mut winners = BTreeMap::new();
    for winner in read(path)? {
        let place = place(path, winner.line);
        let region = winner.find_region(catalogue, preferred).with_context(|| place.clone())?;
        if winners.insert(region, winner).is_some() {
            bail!("{place}: an earlier row has this region too");
        }
    }
    Ok(winners)
}

/// The relative error within which a program that holds all of these must give its results.
pub fn widest_tolerance<'a>(winners: impl IntoIterator<Item = &'a Winner>) -> Option<f64> {
    winners.into_iter().filter_map(|winner| winner.tolerance).reduce(f64::max)
}

/// What one command found for one region.
#[derive(Default)]
pub struct Verdict {
    /// Its winner, or the default flags.
    pub row: Winner,
    /// Of its best variant, even if the regions inside it were preferred to that.
    pub best_speedup: Option<f64>,
    pub is_for_size: bool,
    pub tried: BTreeSet<Cells>,
    pub tolerance: Option<f64>,
    /// Of the source as it is now.
    pub fingerprints: Vec<Fingerprint>,
}

#[derive(Debug, PartialEq)]
enum Fate {
    Stays,
    /// It has been beaten, or measured again.
    Superseded,
    /// It cannot stay, though no measurement speaks against it.
    Displaced(&'static str),
}

impl Verdict {
    fn fate_of(&self, earlier: &Winner) -> Fate {
        let is_source_known = !earlier.verified.is_empty() && !self.fingerprints.is_empty();
        if !earlier.has_flags() {
            Fate::Superseded
        } else if is_source_known && !self.fingerprints.iter().any(|own| earlier.verified.contains(own)) {
            Fate::Displaced("its source has changed")
        } else if self.tried.contains(&earlier.cells) && self.tolerance >= earlier.tolerance && !self.is_for_size {
            // A row without a fingerprint does not say which tolerance it needs, so a failure now disproves nothing.
            if earlier.verified.is_empty() { Fate::Displaced("it has been tried again") } else { Fate::Superseded }
        } else {
            match (self.best_speedup, earlier.speedup()) {
                (None, _) => Fate::Stays,
                _ if self.is_for_size => Fate::Displaced("a smaller variant takes its place"),
                (Some(_), None) => Fate::Displaced("a measured winner takes its place"),
                (Some(new), Some(old)) if new > old => Fate::Superseded,
                _ => Fate::Stays,
            }
        }
    }
}

/// Adds a command's results to the file. With a `catalogue`, the rows of regions that are gone are left out.
pub fn update(path: &Path, catalogue: Option<&Catalogue>, verdicts: Vec<Verdict>) -> Result<()> {
    let mut verdicts: Vec<_> = verdicts.into_iter().map(|verdict| (verdict, true)).collect();
    let earlier = if path.exists() { sheet::read_each(path, COLUMNS, 3) } else { Ok(Vec::new()) };
    let mut rows = Vec::new();
    let mut left_out = Vec::new();
    for row in earlier.unwrap_or_else(|error| vec![Err(error)]) {
        let winner = match row.and_then(|row| Winner::parse(path, row)) {
            Ok(winner) => winner,
            Err(error) => {
                left_out.push(format!("{error:#}"));
                continue;
            }
        };
        let name = catalogue.map_or(Some(&winner.region), |catalogue| current_name(&winner, catalogue));
        let verdict = verdicts.iter_mut().find(|(verdict, _)| Some(&verdict.row.region) == name);
        let fate = match &verdict {
            Some((verdict, _)) => verdict.fate_of(&winner),
            None if name.is_some() => Fate::Stays,
            None if winner.has_flags() => Fate::Displaced("the program has no such region"),
            None => Fate::Superseded,
        };
        match fate {
            Fate::Stays => {
                if let Some((_, is_written)) = verdict {
                    *is_written = false;
                    log::info(
                        MODULE,
                        format_args!("{} keeps its earlier winner: {}", winner.region, describe(&winner)),
                    );
                }
                rows.push(winner);
            }
            Fate::Superseded => {}
            Fate::Displaced(reason) => left_out.push(format!("the earlier row of {}: {reason}", winner.region)),
        }
    }
    if path.exists() && has_other_columns(path) {
        left_out.push("the columns that were added to it".into());
    }
    if !left_out.is_empty() {
        let copy = keep_copy(path)?;
        for reason in left_out {
            log::warn(MODULE, format_args!("leaving out {reason}. The file as it was is in {}", copy.display()));
        }
    }
    rows.extend(verdicts.into_iter().filter(|(_, is_written)| *is_written).map(|(verdict, _)| verdict.row));
    files::write_csv(path, LineEnd::CrLf, HEADER, rows.into_iter().map(Winner::into_cells))
}

/// `None` if the program has no such region. A `FILE:LINE` that fits several regions, or none, stays as the user typed it.
fn current_name<'a>(winner: &'a Winner, catalogue: &'a Catalogue) -> Option<&'a String> {
    match winner.find_region(catalogue, &BTreeSet::new()) {
        Ok(region) => Some(&catalogue[region].name),
        Err(_) => winner.file().map(|_| &winner.region),
    }
}

fn describe(winner: &Winner) -> String {
    let mut text = format!("{} {}", winner.cells.mid_end, winner.cells.back_end).trim().to_owned();
    text.extend(winner.speedup().map(|speedup| format!(", with a speed-up of {speedup:.3}")));
    text.extend(winner.tolerance.map(|tolerance| format!(", under a tolerance of {tolerance:e}")));
    text
}

fn has_other_columns(path: &Path) -> bool {
    sheet::headings(path, &COLUMNS[..3]).is_ok_and(|headings| headings > COLUMNS.len())
}

fn keep_copy(path: &Path) -> Result<PathBuf> {
    let mut names = (1u64..).map(|number| path.with_extension(format!("before-{number}.csv")));
    let copy = names.find(|name| !name.exists()).context("no name is left for a copy")?;
    std::fs::copy(path, &copy).with_context(|| format!("cannot keep a copy of {}", path.display()))?;
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: Fingerprint = Fingerprint { function: 0xabc, position: 1 };

    fn cells(flags: &str) -> Cells {
        Cells { mid_end: flags.into(), back_end: String::new() }
    }

    fn winner(region: &str, flags: &str, speedup: f64) -> Winner {
        Winner {
            region: region.into(),
            id: "7".into(),
            cells: cells(flags),
            cycles: Some(1000.0),
            original_cycles: Some(1000.0 * speedup),
            verified: vec![SOURCE],
            ..Winner::default()
        }
    }

    /// Of a command that tried one row.
    fn verdict(region: &str, flags: &str, speedup: Option<f64>) -> Verdict {
        let default = Winner::keeping_default_flags(region.into(), None);
        Verdict {
            row: speedup.map_or(default, |speedup| winner(region, flags, speedup)),
            best_speedup: speedup,
            tried: [cells(flags)].into(),
            fingerprints: vec![SOURCE],
            ..Verdict::default()
        }
    }

    fn rows(path: &Path) -> Vec<Winner> {
        let parse = |row| Winner { line: 0, ..Winner::parse(path, row).unwrap() };
        sheet::read(path, COLUMNS, 3).unwrap().into_iter().map(parse).collect()
    }

    #[test]
    fn a_winner_gives_way_only_to_a_better_one_or_to_a_new_measurement_of_itself() {
        let earlier = winner("a", "-O3", 1.5);
        assert_eq!(verdict("a", "-O0", None).fate_of(&earlier), Fate::Stays);
        assert_eq!(verdict("a", "-O2", Some(1.2)).fate_of(&earlier), Fate::Stays);
        assert_eq!(verdict("a", "-O2", Some(1.6)).fate_of(&earlier), Fate::Superseded);
        assert_eq!(verdict("a", "-O3", None).fate_of(&earlier), Fate::Superseded);

        let tolerant = Winner { tolerance: Some(1e-9), ..earlier.clone() };
        assert_eq!(verdict("a", "-O3", None).fate_of(&tolerant), Fate::Stays);
        let edited = Verdict { fingerprints: vec![Fingerprint { function: 1, ..SOURCE }], ..verdict("a", "-O0", None) };
        assert!(matches!(edited.fate_of(&earlier), Fate::Displaced(_)));
    }

    #[test]
    fn an_unreadable_row_costs_no_other_and_stays_in_a_copy() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("regions_flags.csv");
        let tolerant = Winner { tolerance: Some(1e-9), ..winner("a", "-passes=x,y", 1.5) };
        update(&path, None, vec![Verdict { row: tolerant.clone(), ..Verdict::default() }]).unwrap();
        let spoilt = std::fs::read_to_string(&path).unwrap().replace("Source\r\n", "Source\r\nb,1,\"-O3,,\r\n");
        std::fs::write(&path, &spoilt).unwrap();

        update(&path, None, vec![verdict("c", "-O2", Some(1.25))]).unwrap();
        assert_eq!(rows(&path), [tolerant, winner("c", "-O2", 1.25)]);
        assert_eq!(std::fs::read_to_string(folder.path().join("regions_flags.before-1.csv")).unwrap(), spoilt);
    }

    #[test]
    fn a_file_without_tolerances_and_sources_is_exact_and_holds_for_any_source() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "Region,Id,Mid_end,Back_end,Cycles,Original_cycles\r\na,7,-O3,,1000.0,1500.0\r\n")
            .unwrap();
        assert_eq!(rows(file.path()), [Winner { verified: Vec::new(), ..winner("a", "-O3", 1.5) }]);
    }
}
