//! Finds the hot files, and lets the profile and the compiler's remarks propose moves for them.

use super::own_build::OwnBuild;
use super::tuning::words;
use crate::compile::Compiler;
use crate::explain::remarks::Remarks;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::AddedFlags;
use cere_dumps_format::region::Kind;
use cere_pipeline::Application;
use cere_pipeline::records::{SliceUnit, Slices};
use cere_search::climb::Slot;
use cere_search::moves::{Cue, FLAGS, PRAGMAS};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A file, or a loop, needs this share of the run to itself. Below that no move could gain enough to be seen.
const LEAST_SHARE: f64 = 0.03;
/// A flag that a region's own winner has is tried as if its cue covered this many times as much of the run.
const WEIGHT_OF_A_WINNER: f64 = 2.0;

pub struct HotFile<'a> {
    /// The path is absolute, and has no symbolic links.
    pub source: PathBuf,
    /// A build may compile one source several times.
    pub units: Vec<&'a SliceUnit>,
    /// Each of its regions has the share of the run that lies in no region inside it.
    pub regions: BTreeMap<RegionId, f64>,
    /// Why it cannot have flags of its own.
    pub obstacle: Option<String>,
    /// Its text, if a patch may change that.
    pub text: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Step {
    Flag(&'static str),
    /// The loop that starts on this line gets a pragma.
    Pragma(u32, &'static str),
}

pub struct Proposal {
    pub slot: Slot,
    pub step: Step,
    promise: f64,
}

impl HotFile<'_> {
    pub fn share(&self) -> f64 {
        self.regions.values().sum()
    }

    pub fn is_fortran(&self) -> bool {
        self.units[0].call().has_fortran()
    }
}

/// The hottest file comes first.
pub fn hot_files<'a>(application: &Application, slices: &'a Slices, own: &OwnBuild) -> Vec<HotFile<'a>> {
    let mut own_shares = BTreeMap::<RegionId, f64>::new();
    for stack in &slices.stacks {
        if let Some(&innermost) = stack.regions.last() {
            *own_shares.entry(innermost).or_default() += stack.share;
        }
    }
    let mut units_of = BTreeMap::<PathBuf, Vec<_>>::new();
    for unit in &slices.units {
        if let Ok(source) = unit.source().canonicalize() {
            units_of.entry(source).or_default().push(unit);
        }
    }

    let folder = &application.context().project.folder;
    let mut files = Vec::new();
    for (source, units) in units_of {
        let held = units.iter().flat_map(|unit| unit.facts.regions.keys());
        let regions = held.filter_map(|&region| Some((region, *own_shares.get(&region)?))).collect();
        let mut file = HotFile { obstacle: None, text: None, source, units, regions };
        if file.share() >= LEAST_SHARE {
            file.obstacle = own.why_not_alone(folder, &file.source);
            let is_generated = application.built_files().any(|path| path == file.source);
            if file.source.starts_with(folder) && !is_generated && !file.is_fortran() {
                file.text = std::fs::read_to_string(&file.source).ok();
            }
            files.push(file);
        }
    }
    files.sort_by(|one, other| other.share().total_cmp(&one.share()));
    files
}

pub struct Proposer<'a> {
    pub slices: &'a Slices,
    pub compiler: &'a Compiler,
    /// The flags that every variant starts from.
    pub recipe: &'a AddedFlags,
    /// The flags of the regions' own winners.
    pub winners: &'a BTreeMap<RegionId, String>,
}

impl Proposer<'_> {
    /// The most promising proposal comes first.
    pub fn propose(&self, files: &[HotFile]) -> Vec<Proposal> {
        let mut remarks = Remarks::new(self.slices, None, self.compiler);
        remarks.added_flags = self.recipe.common.clone();
        let open = || files.iter().enumerate().filter(|(_, file)| file.obstacle.is_none());
        remarks
            .compile_units_of(open().flat_map(|(_, file)| file.regions.keys()).map(|&id| &self.slices.catalogue[id]));

        let mut proposals = Vec::new();
        for (position, file) in open() {
            let cues = file.regions.keys().map(|&region| (region, self.cues(region, &remarks))).collect();
            proposals.extend(self.flags(position, file, &cues));
            proposals.extend(self.pragmas(position, file, &cues));
        }
        proposals.sort_by(|one, other| other.promise.total_cmp(&one.promise));
        proposals
    }

    fn cues(&self, region: RegionId, remarks: &Remarks) -> BTreeSet<Cue> {
        let catalogue = &self.slices.catalogue;
        let site = &catalogue[region].site;
        let mut cues = BTreeSet::from([Cue::AnyCode]);
        let on_line = |line| remarks.on(Path::new(&site.place.file), line, true).into_iter();
        let said: BTreeSet<_> =
            (site.place.line..=site.end_line).flat_map(on_line).filter_map(|text| Cue::of_remark(&text)).collect();
        if site.place.kind == Kind::Function {
            // The loops of a function are regions of their own.
            cues.extend(said.get(&Cue::CostlyCall));
        } else {
            cues.insert(Cue::Loop);
            cues.extend(said);
            if site.parent.is_some_and(|parent| catalogue[parent].kind() == Kind::Loop) {
                cues.insert(Cue::InnerLoop);
            }
        }
        cues
    }

    fn flags(&self, position: usize, file: &HotFile, cues: &BTreeMap<RegionId, BTreeSet<Cue>>) -> Vec<Proposal> {
        let mut proposals = Vec::new();
        for one in &FLAGS {
            let cued = file.regions.iter().filter(|(region, _)| cues[region].contains(&one.cue));
            let share: f64 = cued.map(|(_, share)| share).sum();
            let has_flag = |winner: &String| words(one.text).all(|word| words(winner).any(|other| other == word));
            let has_won = file.regions.keys().filter_map(|region| self.winners.get(region)).any(has_flag);
            if share >= LEAST_SHARE {
                let promise = share * one.cue.weight() * if has_won { WEIGHT_OF_A_WINNER } else { 1.0 };
                proposals.push(Proposal {
                    slot: Slot { file: position, knob: one.knob.into() },
                    step: Step::Flag(one.text),
                    promise,
                });
            }
        }
        proposals
    }

    /// Where a file has one hot loop, a flag does the same as a pragma, and needs no patch.
    fn pragmas(&self, position: usize, file: &HotFile, cues: &BTreeMap<RegionId, BTreeSet<Cue>>) -> Vec<Proposal> {
        let Some(text) = &file.text else { return Vec::new() };
        let is_hot_loop = |region: &RegionId| file.regions[region] >= LEAST_SHARE && cues[region].contains(&Cue::Loop);
        let loops: Vec<_> = file.regions.keys().copied().filter(is_hot_loop).collect();
        let mut proposals = Vec::new();
        for region in loops.iter().filter(|_| loops.len() > 1) {
            let place = &self.slices.catalogue[*region].site.place;
            if Path::new(&place.file) != file.source || !can_take_pragma(text, place.line, place.column) {
                continue;
            }
            proposals.extend(PRAGMAS.iter().filter(|one| cues[region].contains(&one.cue)).map(|one| Proposal {
                slot: Slot { file: position, knob: format!("{} {}", place.line, one.knob) },
                step: Step::Pragma(place.line, one.text),
                promise: file.regions[region] * one.cue.weight(),
            }));
        }
        proposals
    }
}

/// Whether a loop starts its line, and the line before is no directive and no part of a macro.
fn can_take_pragma(text: &str, line: u32, column: u32) -> bool {
    let mut lines = text.lines().skip((line as usize).saturating_sub(2));
    let before = lines.next().unwrap_or_default().trim();
    let own = lines.next().unwrap_or_default();
    let statement = own.trim_start();
    let first_word = statement.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next();
    own.len() - statement.len() + 1 == column as usize
        && first_word.is_some_and(|word| ["for", "while", "do"].contains(&word))
        && !before.starts_with('#')
        && !before.ends_with('\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loop_that_starts_its_line_outside_directives_takes_a_pragma() {
        assert!(can_take_pragma("{\n\tfor(;;) for(;;)", 2, 2));
        assert!(!can_take_pragma("{\n\tfor(;;) for(;;)", 2, 10));
        assert!(!can_take_pragma("{\nfor_each(x)", 2, 1));
        assert!(!can_take_pragma("#pragma omp for\nfor(;;)", 2, 1));
        assert!(!can_take_pragma("  x; \\\nfor(;;)", 2, 1));
    }
}
