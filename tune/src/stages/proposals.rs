//! Finds the hot files, and lets the profile and the compiler's remarks propose moves for them.

use super::own_build::OwnBuild;
use super::tuning::words;
use crate::compile::Compiler;
use crate::explain::remarks::Remarks;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::AddedFlags;
use cere_dumps_format::region::Kind;
use cere_pipeline::Application;
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::records::{SliceUnit, Slices};
use cere_pipeline::toolchain::Family;
use cere_search::climb::{Prospect, Slot};
use cere_search::moves::{Cue, GNU_FLAGS, HIGHEST_LEVEL, LLVM_FLAGS, Move, PRAGMAS};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A file, or a loop, needs this share of the run to itself. Below that no move could gain enough to be seen.
const LEAST_SHARE: f64 = 0.03;
/// That a region's own winner has a flag says as much as a remark does. See [`Cue::weight`].
const WEIGHT_OF_A_WINNER: f64 = 3.0;

pub struct HotFile<'a> {
    /// The path is absolute, and has no symbolic links.
    pub source: PathBuf,
    /// A build may compile one source several times.
    pub units: Vec<&'a SliceUnit>,
    /// Each of its regions has the share of the run that lies in no region inside it.
    pub regions: BTreeMap<RegionId, f64>,
    /// Why it cannot have flags of its own.
    pub why_not_alone: Option<String>,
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

    pub fn family(&self) -> Family {
        self.units[0].family()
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
        let mut file = HotFile { why_not_alone: None, text: None, source, units, regions };
        if file.share() >= LEAST_SHARE {
            file.why_not_alone = own.why_not_alone(folder, &file.source);
            let is_generated = application.built_files().any(|path| path == file.source);
            if file.source.starts_with(folder)
                && !is_generated
                && !file.is_fortran()
                && application.context().is_wrapped
            {
                file.text = std::fs::read_to_string(&file.source).ok();
            }
            files.push(file);
        }
    }
    files.sort_by(|one, other| other.share().total_cmp(&one.share()));
    files
}

/// Lists the loops that lie in another loop, or that hold one.
pub fn loops_in_nests(catalogue: &Catalogue) -> BTreeSet<RegionId> {
    let is_loop = |id: &RegionId| catalogue.get(*id).is_some_and(|region| region.kind() == Kind::Loop);
    let with_parents = catalogue.iter().filter_map(|(id, region)| Some([id, region.site.parent?]));
    with_parents.filter(|pair| pair.iter().all(is_loop)).flatten().collect()
}

pub struct Proposer<'a> {
    pub slices: &'a Slices,
    pub compiler: &'a Compiler,
    /// The flags that every variant starts from.
    pub recipe: &'a AddedFlags,
    pub lacks_highest_level: bool,
    pub nests: BTreeSet<RegionId>,
    /// The flags of the regions' own winners.
    pub winners: &'a BTreeMap<RegionId, String>,
}

impl Proposer<'_> {
    /// The most promising proposal comes first.
    pub fn propose(&self, files: &[HotFile]) -> Vec<Proposal> {
        let mut remarks = Remarks::new(self.slices, None, self.compiler);
        remarks.added_flags = self.recipe.common.clone();
        let regions = files.iter().flat_map(|file| file.regions.keys());
        remarks.compile_units_of(regions.map(|&id| &self.slices.catalogue[id]));

        let mut proposals = Vec::new();
        for (position, file) in files.iter().enumerate() {
            let cues = file.regions.keys().map(|&region| (region, self.cues(region, &remarks))).collect();
            proposals.extend(self.flags(position, file, &cues));
            proposals.extend(self.pragmas(position, file, &cues));
        }
        proposals.sort_by(|one, other| other.promise.total_cmp(&one.promise));
        proposals
    }

    fn cues(&self, region: RegionId, remarks: &Remarks) -> BTreeSet<Cue> {
        let site = &self.slices.catalogue[region].site;
        let mut cues = BTreeSet::from([Cue::AnyCode]);
        let on_line = |line| remarks.on(Path::new(&site.place.file), line, true).into_iter();
        let said: BTreeSet<_> =
            (site.place.line..=site.end_line).flat_map(on_line).filter_map(|text| Cue::of_remark(&text)).collect();
        if self.slices.units.iter().any(|unit| unit.facts.stock.is_some()) {
            // A stock compiler's loops are no regions, so their function stands for them.
            cues.insert(Cue::Loop);
            cues.extend(said);
        } else if site.place.kind == Kind::Function {
            // The loops of a function are regions of their own.
            cues.extend(said.get(&Cue::CostlyCall));
        } else {
            cues.insert(Cue::Loop);
            cues.extend(said);
            if self.nests.contains(&region) {
                cues.insert(Cue::Nest);
            }
        }
        cues
    }

    /// A cue can be missing where a flag pays, as when the loop is inlined from elsewhere. So a flag without one only comes last.
    fn flags(&self, position: usize, file: &HotFile, cues: &BTreeMap<RegionId, BTreeSet<Cue>>) -> Vec<Proposal> {
        let propose = |one: &Move| {
            let has_flag = |winner: &String| words(one.text).all(|word| words(winner).any(|other| other == word));
            let promise_in = |(region, share): (&RegionId, &f64)| {
                let by_cue = if cues[region].contains(&one.cue) { one.cue.weight() } else { 0.0 };
                let by_winner = if self.winners.get(region).is_some_and(has_flag) { WEIGHT_OF_A_WINNER } else { 0.0 };
                share * (by_cue + by_winner)
            };
            let promise = file.regions.iter().map(promise_in).sum();
            let prospect = if self.lacks_highest_level && one.text == HIGHEST_LEVEL {
                Prospect::Groundwork
            } else if promise > 0.0 {
                Prospect::Suggested
            } else {
                Prospect::LongShot
            };
            let slot = Slot { file: position, knob: one.knob.into(), prospect };
            Proposal { slot, step: Step::Flag(one.text), promise }
        };
        let moves = if file.family() == Family::Gnu { &GNU_FLAGS[..] } else { &LLVM_FLAGS };
        moves.iter().map(propose).collect()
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
                slot: Slot {
                    file: position,
                    knob: format!("{} {}", place.line, one.knob),
                    prospect: Prospect::Suggested,
                },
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
    use cere_dumps_format::region::{Place, Site, Unit};

    fn site(kind: Kind, line: u32, parent: Option<&Site>) -> Site {
        let place = Place { kind, file: "/a.c".into(), function: "f".into(), line, column: 1, repeat: 0 };
        Site { place, end_line: line, name_line: line, parent: parent.map(|site| site.place.id()), refusal: None }
    }

    #[test]
    fn both_loops_of_a_nest_count_and_a_single_loop_does_not() {
        let function = site(Kind::Function, 1, None);
        let single = site(Kind::Loop, 2, Some(&function));
        let outer = site(Kind::Loop, 3, Some(&function));
        let inner = site(Kind::Loop, 4, Some(&outer));
        let nest = BTreeSet::from([outer.place.id(), inner.place.id()]);
        let unit = Unit { sites: vec![function, single, outer, inner], ..Unit::default() };
        assert_eq!(loops_in_nests(&Catalogue::of(vec![unit])), nest);
    }

    #[test]
    fn only_a_loop_that_starts_its_line_outside_directives_takes_a_pragma() {
        assert!(can_take_pragma("{\n\tfor(;;) for(;;)", 2, 2));
        assert!(!can_take_pragma("{\n\tfor(;;) for(;;)", 2, 10));
        assert!(!can_take_pragma("{\nfor_each(x)", 2, 1));
        assert!(!can_take_pragma("#pragma omp for\nfor(;;)", 2, 1));
        assert!(!can_take_pragma("  x; \\\nfor(;;)", 2, 1));
    }
}
