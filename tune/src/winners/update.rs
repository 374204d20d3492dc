//! Adds one command's results to the file of winners.
//!
//! The file gathers the results of many commands, and users edit it. So a new result replaces a winner only if it is
//! better or disproves it. Before we leave out a row for any other reason, we keep a copy of the file.

use super::winner::{COLUMNS, HEADER, REQUIRED_COLUMNS, Winner};
use crate::{LOG_NAME, sheet};
use anyhow::{Context, Result};
use cere_console::log;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::source::Fingerprint;
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::system::files::{self, LineEnd};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// What one command found for one region.
#[derive(Default)]
pub struct Verdict {
    /// Messages call the region by this.
    pub label: String,
    /// The region's winner, or its default flags.
    pub row: Winner,
    /// The speed-up of its best variant, even if the regions inside it were preferred to that.
    pub best_speedup: Option<f64>,
    pub is_for_size: bool,
    pub tried: BTreeSet<Cells>,
    pub tolerance: Option<f64>,
    /// These identify the source as it is now.
    pub fingerprints: Vec<Fingerprint>,
}

/// What becomes of an earlier row.
#[derive(Debug, PartialEq)]
enum Fate {
    Stays,
    /// It has been beaten, or measured again.
    Superseded,
    /// It cannot stay for this reason, though no measurement speaks against it.
    Displaced(&'static str),
}

impl Verdict {
    fn fate_of(&self, earlier: &Winner) -> Fate {
        if !earlier.has_flags() {
            return Fate::Superseded;
        }
        let is_source_known = !earlier.verified.is_empty() && !self.fingerprints.is_empty();
        if is_source_known && !self.fingerprints.iter().any(|own| earlier.verified.contains(own)) {
            return Fate::Displaced("its source has changed");
        }
        if self.tried.contains(&earlier.cells) && self.tolerance >= earlier.tolerance && !self.is_for_size {
            // A row without a fingerprint does not say which tolerance it needs, so a failure now disproves nothing.
            return if earlier.verified.is_empty() {
                Fate::Displaced("it has been tried again")
            } else {
                Fate::Superseded
            };
        }
        let Some(new_speedup) = self.best_speedup else { return Fate::Stays };
        if self.is_for_size {
            return Fate::Displaced("a smaller variant takes its place");
        }
        match earlier.speedup() {
            None => Fate::Displaced("a measured winner takes its place"),
            Some(old_speedup) if new_speedup > old_speedup => Fate::Superseded,
            Some(_) => Fate::Stays,
        }
    }
}

/// Adds the verdicts to the file. With a project's `catalogue`, the rows of regions that are gone are left out.
pub fn update(path: &Path, catalogue: Option<&Catalogue>, verdicts: Vec<Verdict>) -> Result<()> {
    let mut rows = Vec::new();
    let mut left_out = Vec::new();
    let mut keeping_their_winner = BTreeSet::new();
    for earlier in read_earlier(path) {
        let earlier = match earlier {
            Ok(winner) => winner,
            Err(error) => {
                left_out.push(format!("{error:#}"));
                continue;
            }
        };
        let name = current_name(&earlier, catalogue);
        let verdict = verdicts.iter().find(|verdict| Some(&verdict.row.region) == name);
        let label = verdict.map_or(&earlier.region, |verdict| &verdict.label);
        let fate = match verdict {
            Some(verdict) => verdict.fate_of(&earlier),
            None if name.is_some() => Fate::Stays,
            None if earlier.has_flags() => Fate::Displaced("the program has no such region"),
            None => Fate::Superseded,
        };
        match fate {
            Fate::Stays => {
                if let Some(verdict) = verdict {
                    log::info(LOG_NAME, format_args!("{label} keeps its earlier winner: {}", describe(&earlier)));
                    keeping_their_winner.insert(verdict.row.region.clone());
                }
                rows.push(earlier);
            }
            Fate::Superseded => {}
            Fate::Displaced(reason) => left_out.push(format!("the earlier row of {label}: {reason}")),
        }
    }

    if has_other_columns(path) {
        left_out.push("the columns that were added to it".into());
    }
    if !left_out.is_empty() {
        let copy = keep_copy(path)?;
        for what in left_out {
            log::warn(LOG_NAME, format_args!("leaving out {what}. The file as it was is in {}", copy.display()));
        }
    }

    let new_rows = verdicts.into_iter().map(|verdict| verdict.row);
    rows.extend(new_rows.filter(|row| !keeping_their_winner.contains(&row.region)));
    files::write_csv(path, LineEnd::CrLf, HEADER, rows.into_iter().map(Winner::into_cells))
}

/// A file that cannot be read at all counts as one row that cannot.
fn read_earlier(path: &Path) -> Vec<Result<Winner>> {
    if !path.exists() {
        return Vec::new();
    }
    match sheet::read_each(path, COLUMNS, REQUIRED_COLUMNS) {
        Ok(rows) => rows.into_iter().map(|row| Winner::parse(path, row?)).collect(),
        Err(error) => vec![Err(error)],
    }
}

/// Returns `None` if the program has no such region. A `FILE:LINE` that fits several regions, or none, stays as the user
/// typed it.
fn current_name<'a>(row: &'a Winner, catalogue: Option<&'a Catalogue>) -> Option<&'a String> {
    let Some(catalogue) = catalogue else { return Some(&row.region) };
    match row.find_region(catalogue, &BTreeSet::new()) {
        Ok(region) => Some(&catalogue[region].name),
        Err(_) => row.file().is_some().then_some(&row.region),
    }
}

fn describe(winner: &Winner) -> String {
    let mut text = format!("{} {}", winner.cells.mid_end, winner.cells.back_end).trim().to_owned();
    if let Some(speedup) = winner.speedup() {
        text += &format!(", with a speed-up of {speedup:.3}");
    }
    if let Some(tolerance) = winner.tolerance {
        text += &format!(", under a tolerance of {tolerance:e}");
    }
    text
}

fn has_other_columns(path: &Path) -> bool {
    sheet::count_headings(path, &COLUMNS[..REQUIRED_COLUMNS]).is_ok_and(|headings| headings > COLUMNS.len())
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

    /// Makes the verdict of a command that tried one row.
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
        sheet::read(path, COLUMNS, REQUIRED_COLUMNS).unwrap().into_iter().map(parse).collect()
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
