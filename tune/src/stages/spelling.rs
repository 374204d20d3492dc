//! Spells a file's moves as flags and as a patch.

use super::outcome::{FileOutcome, Gain};
use super::proposals::{HotFile, Proposal, Step};
use super::route::Route;
use super::tuning::{Tuning, words};
use crate::rounded;
use cere_pipeline::project::Project;
use cere_search::climb::{Moves, Slot, Winners};
use cere_search::moves::KEEPS_ORDER;
use std::path::Path;

/// The search knows files and moves by their positions in these lists.
pub struct Spelling<'a> {
    pub project: &'a Project,
    pub files: &'a [HotFile<'a>],
    pub proposals: &'a [Proposal],
}

impl Spelling<'_> {
    pub fn slots(&self) -> Vec<Slot> {
        self.proposals.iter().map(|proposal| proposal.slot.clone()).collect()
    }

    pub fn name(&self, file: usize) -> &Path {
        let source = &self.files[file].source;
        source.strip_prefix(&self.project.folder).unwrap_or(source)
    }

    pub fn flags(&self, moves: &Moves) -> Vec<String> {
        let mut texts: Vec<_> = moves
            .iter()
            .map(|&one| match self.proposals[one].step {
                Step::Flag(text) => text,
                Step::Pragma(..) => KEEPS_ORDER,
            })
            .collect();
        // A level sets other flags, so it goes first.
        texts.sort_by_key(|&text| (!text.starts_with("-O"), text));
        texts.dedup();
        texts.into_iter().flat_map(words).collect()
    }

    pub fn patch(&self, file: usize, moves: &Moves) -> Option<String> {
        let text = self.files[file].text.as_ref()?;
        let mut patched = String::new();
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            for &one in moves {
                if let Step::Pragma(at, pragma) = self.proposals[one].step
                    && at == number
                {
                    let indent = &line[..line.len() - line.trim_start().len()];
                    let ending = if line.ends_with("\r\n") { "\r\n" } else { "\n" };
                    patched += &format!("{indent}#pragma clang loop {pragma}{ending}");
                }
            }
            patched += line;
        }
        (patched != *text).then(|| unified_diff(self.name(file), text, &patched))
    }

    /// Returns what the moves add to a build.
    pub fn tuning(&self, file: usize, moves: &Moves, route: Route) -> Tuning {
        let mut tuning = Tuning::default();
        if !moves.is_empty() {
            let name = self.name(file).to_owned();
            tuning.flags = route.flags(&name, self.files[file].family(), self.flags(moves));
            tuning.patches.extend(self.patch(file, moves).map(|patch| (name, patch)));
        }
        tuning
    }

    fn describe_move(&self, one: usize) -> String {
        match self.proposals[one].step {
            Step::Flag(text) => text.into(),
            Step::Pragma(line, pragma) => format!("#pragma clang loop {pragma} at line {line}"),
        }
    }

    pub fn describe(&self, file: usize, moves: &Moves) -> String {
        let texts: Vec<_> = moves.iter().map(|&one| self.describe_move(one)).collect();
        format!("{} for {}", texts.join(" "), self.name(file).display())
    }

    /// Returns what is known of a file whatever has timed its moves.
    pub fn outcome(&self, file: usize, winners: &Winners) -> FileOutcome {
        let gain = |(&one, &speedup): (&usize, &f64)| Gain {
            flags: self.describe_move(one),
            speedup: Some(rounded(speedup)),
            interval: None,
        };
        FileOutcome {
            file: self.name(file).display().to_string(),
            coverage: rounded(100.0 * self.files[file].share()),
            gains: winners.get(&file).into_iter().flatten().map(gain).collect(),
            shared: self.files[file].why_not_alone.clone(),
            ..FileOutcome::default()
        }
    }
}

fn unified_diff(name: &Path, old_text: &str, new_text: &str) -> String {
    let [old_name, new_name] = ["a", "b"].map(|side| format!("{side}/{}", name.display()));
    let mut options = diffy::DiffOptions::new();
    options.set_original_filename(old_name).set_modified_filename(new_name);
    // Without a tab after each of the two names, `patch` would end it at its first space.
    options.create_patch(old_text, new_text).to_string().replacen('\n', "\t\n", 2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn patch_finds_a_source_whatever_its_name_and_its_line_ends() {
        let folder = tempfile::tempdir().unwrap();
        for (name, ending) in [("my $file.c", "\n"), ("a \"b\".c", "\n"), ("dos.c", "\r\n")] {
            let [old_text, new_text] = ["a\nc\n", "a\nb\nc\n"].map(|text| text.replace('\n', ending));
            let diff = unified_diff(Path::new(name), &old_text, &new_text);
            assert_eq!(diffy::apply(&old_text, &diffy::Patch::from_str(&diff).unwrap()).unwrap(), new_text);

            std::fs::write(folder.path().join(name), old_text).unwrap();
            std::fs::write(folder.path().join("diff"), diff).unwrap();
            let patched =
                Command::new("patch").args(["-p1", "-f", "-i", "diff"]).current_dir(&folder).output().unwrap();
            assert!(patched.status.success(), "{name}: {patched:?}");
            assert_eq!(std::fs::read_to_string(folder.path().join(name)).unwrap(), new_text);
        }
    }
}
