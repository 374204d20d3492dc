//! Tries gcc against clang: for each hot file of C, and for the whole program.
//!
//! Only real builds can time that. Two compilers name and lay out a unit's private parts differently, so one's object does not fit
//! the memory that the other's has run in.

use super::Stages;
use super::builds::{Candidate, Purpose};
use super::ingredients::Pantry;
use super::outcome::CompilerTrial;
use crate::LOG_NAME;
use crate::duel::{Duel, Terms};
use anyhow::Result;
use cere_console::log;
use cere_dumps_format::plan::OtherCompiler;
use cere_pipeline::Application;
use cere_search::climb::LEAST_GAIN;
use cere_search::recipes::{Ingredient, Recipe};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

fn name_of(compiler: &Path) -> String {
    compiler.file_name().unwrap_or_default().display().to_string()
}

impl Stages {
    /// Returns `best` with the other compiler wherever that pays, unless it pays nowhere.
    pub(super) fn try_other_compiler(
        &mut self,
        application: &mut Application,
        best: &Candidate,
    ) -> Result<Option<Candidate>> {
        let Some([c, cxx]) = self.pantry.family().rivals().filter(|_| !self.wishes.keeps_compiler) else {
            return Ok(None);
        };
        let other = OtherCompiler { c, cxx, only: BTreeSet::new() };
        let own = &self.workshop.own;
        let pantry = Pantry::new(own, Some(other.clone()), self.wishes.target.as_deref(), self.tolerance.is_some());
        let mut pantry = match pantry {
            Ok(pantry) => pantry,
            Err(error) => {
                self.note(&other.c, None, Duel::failed(&error));
                return Ok(None);
            }
        };
        // The other compiler may gain from a higher level where the build's own does not.
        let mut recipe = &self.recipe | &[Ingredient::Level].into();
        if recipe.contains(&Ingredient::ThinLto) {
            recipe.insert(Ingredient::FullLto);
        }
        recipe.retain(|ingredient| pantry.available.contains(ingredient));

        let folder = application.context().project.folder.clone();
        let mut sources: Vec<_> = self.outcome.files.iter().map(|file| PathBuf::from(&file.file)).collect();
        sources.retain(|source| own.can_change_compiler_of(&folder, &folder.join(source)));
        // The link of a program with Fortran in it needs the runtime of its own compiler.
        let can_change_all = !own.has_fortran();

        let mut winner = best.clone();
        for source in sources {
            let challenger = with_file(&winner, &source, &other, &pantry, &recipe);
            if self.pays(application, [&winner, &challenger], &other.c, Some(&source))? {
                winner = challenger;
            }
        }
        if can_change_all {
            if recipe.contains(&Ingredient::Profile) && self.workshop.train(application, &mut pantry).is_err() {
                recipe.remove(&Ingredient::Profile);
            }
            let name = format!("{} with {}", name_of(&other.c), pantry.describe(&recipe));
            let challenger = Candidate { tuning: pantry.tuning(&recipe), name };
            if self.pays(application, [&winner, &challenger], &other.c, None)? {
                winner = challenger;
            }
        }
        Ok((winner.tuning != best.tuning).then_some(winner))
    }

    /// A challenger that looks faster in a rough duel must win a fine one too.
    fn pays(
        &mut self,
        application: &mut Application,
        sides: [&Candidate; 2],
        compiler: &Path,
        source: Option<&Path>,
    ) -> Result<bool> {
        let gains = |duel: &Duel| duel.usable_speedup() >= Some(LEAST_GAIN);
        let mut duel = self.workshop.duel(application, Purpose::Recipe, sides, Terms::ROUGH)?;
        if gains(&duel) {
            duel = self.workshop.duel(application, Purpose::WinnerOfBuilds, sides, Terms::fine(None))?;
        }
        let is_kept = gains(&duel) && duel.is_right_and_faster();
        self.note(compiler, source, duel).kept = is_kept;
        Ok(is_kept)
    }

    fn note(&mut self, compiler: &Path, source: Option<&Path>, duel: Duel) -> &mut CompilerTrial {
        let file = source.map(|source| source.display().to_string());
        let trial = CompilerTrial { compiler: name_of(compiler), file, kept: false, duel };
        log::info(LOG_NAME, format_args!("{trial}"));
        self.outcome.compilers.push_mut(trial)
    }
}

/// The file leaves the profile and the link-time optimisation of the others, since neither compiler reads the other's.
fn with_file(best: &Candidate, source: &Path, other: &OtherCompiler, pantry: &Pantry, recipe: &Recipe) -> Candidate {
    let of_one_file = recipe - &[Ingredient::Profile, Ingredient::ThinLto, Ingredient::FullLto].into();
    let mut tuning = best.tuning.clone();
    tuning.flags.other_compiler.get_or_insert(other.clone()).only.insert(source.into());
    tuning.flags.files.insert(source.into(), pantry.tuning(&of_one_file).flags.of_command(false, &[]));
    tuning.patches.remove(source);
    Candidate { tuning, name: format!("{}, {} for {}", best.name, name_of(&other.c), source.display()) }
}
