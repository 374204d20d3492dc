//! Tunes the whole application, with nothing that a stock compiler lacks.
//!
//! The rival is the recipe that any engineer tries first: the processor's own instructions, link-time optimisation and a profile.
//! Those act across files, so only real builds can time them. What is left to gain lies in single files and loops. There are far too
//! many of those changes to build each, so slices time them. That gives four stages:
//!
//! 1. Real builds choose the best recipe.
//! 2. Slices find flags for each hot file, and pragmas for its loops, on top of that recipe.
//! 3. Real builds add the files' winners to the recipe one by one, and keep those that pay there too. Slices cannot tell that,
//!    because they have no profile and no link. They also try the other of gcc and clang.
//! 4. A real build holds the result against the user's own build.
//!
//! Nothing is recommended that the last stage has not seen to be faster, with the same results.

mod builds;
mod compilers;
mod confirmed;
mod features;
mod ingredients;
mod memo;
mod on_builds;
mod on_slices;
pub mod outcome;
pub(crate) mod own_build;
mod profile;
mod proposals;
mod route;
mod searched;
pub(crate) mod settings;
pub(crate) mod signature;
mod spelling;
mod tuning;

pub use crate::duel::Duel;
pub use confirmed::Confirmed;
pub use profile::ProfileFiles;
pub use tuning::Tuning;

use crate::LOG_NAME;
use crate::compile::Compiler;
use crate::duel::{Arena, Terms};
use crate::forecast::AnswerQuestions;
use anyhow::{Context as _, Result};
use builds::{Candidate, Purpose, Workshop};
use cere_console::log;
use cere_dumps_format::RegionId;
use cere_pipeline::records::Slices;
use cere_pipeline::steps::findings::{self, Topic};
use cere_pipeline::{Application, Reuse};
use cere_search::climb::LEAST_GAIN;
use cere_search::recipes::{self, Ingredient, Recipe};
use ingredients::Pantry;
use memo::Memo;
use on_builds::BuildTimer;
use on_slices::SliceTimer;
use outcome::{Finalist, FinalistKind, Gain, Outcome, RecipeTrial};
use own_build::OwnBuild;
use proposals::Proposer;
use route::Route;
use searched::Searched;
use spelling::Spelling;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// A rough duel has one run for the results, and two of each build in turns.
const RUNS_OF_A_ROUGH_DUEL: usize = 5;

const UNLIKE_THE_RECIPE: &str = "slices lack the recipe's profile and its link-time optimisation";

/// What the user asks of the stages.
#[derive(Clone, Default, PartialEq)]
pub struct Wishes {
    /// The processor to tune for, as `-march` names it. The default is this one.
    pub target: Option<String>,
    /// A second run command, under which the result must be right and no slower.
    pub check_command: Option<String>,
    /// Whether whole builds and runs time the files' flags, in place of slices.
    pub uses_whole_builds: bool,
    /// Otherwise gcc is tried against clang.
    pub keeps_compiler: bool,
}

/// Where the files' variants are timed, and for how long.
pub(crate) struct FileBench<'a> {
    pub slices: &'a Slices,
    pub compiler: &'a Compiler,
    pub forecaster: &'a mut dyn AnswerQuestions,
    pub width: usize,
    pub seconds: f64,
    /// The flags of the regions' own winners.
    pub winners: BTreeMap<RegionId, String>,
}

pub(crate) struct Stages {
    workshop: Workshop,
    pantry: Pantry,
    tolerance: Option<f64>,
    wishes: Wishes,
    recipe: Recipe,
    /// The files' winners, by their positions in the outcome. Each is spelled once for each route.
    of_files: Vec<(usize, Vec<Tuning>)>,
    outcome: Outcome,
}

impl Stages {
    /// Makes and runs the plain build, and says how long the stages will take beyond the budget. `conditions` says what else
    /// the times depend on.
    pub fn start(
        application: &mut Application,
        wishes: &Wishes,
        conditions: &str,
        tolerance: Option<f64>,
        reuse: Reuse,
    ) -> Result<Self> {
        let context = application.context().clone();
        signature::ensure_build_reads_no_shipped_file(application)?;
        let mut arena = Arena::new(application, tolerance.unwrap_or(0.0))?;
        let own = OwnBuild::of(own_build::hot_sources(&context)?, &arena.commands)?;
        let pantry = Pantry::new(&own, None, wishes.target.as_deref(), tolerance.is_some())?;
        let run_seconds = arena.run_seconds(application, None)?;
        let mut check_seconds = 0.0;
        if let Some(command) = &wishes.check_command {
            check_seconds = arena.run_seconds(application, Some(command)).context("--check-cmd does not work")?;
        }

        // Each ingredient has a duel to come in, and about half of them one to go again. There are two more for a profile with
        // link-time optimisation, one for a tolerance and one at the end. We allow for two files that gain, with two routes each.
        // Another compiler is tried on those and on the whole program.
        let duels = pantry.available.len() * 3 / 2 + if wishes.keeps_compiler { 8 } else { 11 };
        let runs = (duels + 2) * RUNS_OF_A_ROUGH_DUEL;
        // One more build is for the training run, and the plain one is made again up to three times.
        let builds = duels + 4;
        let seconds = builds as f64 * arena.build_seconds
            + runs as f64 * run_seconds
            + 2.0 * RUNS_OF_A_ROUGH_DUEL as f64 * check_seconds;
        let minutes = log::count((seconds / 60.0).ceil() as usize, "minute");
        log::info(
            LOG_NAME,
            format_args!(
                "Beyond the budget, the whole program needs about {builds} builds and {runs} runs, or {minutes}. --regions-only needs none"
            ),
        );

        // If this search does not finish, `ship` must not take an earlier one's result for it.
        Confirmed::slot(context.store()).remove()?;
        let memo = Memo::open(&context, &format!("{conditions} {:?} {tolerance:?}", wishes.target), reuse)?;
        Ok(Self {
            workshop: Workshop::new(arena, own, memo),
            pantry,
            tolerance,
            wishes: wishes.clone(),
            recipe: Recipe::new(),
            of_files: Vec::new(),
            outcome: Outcome::default(),
        })
    }

    fn candidate(&self, recipe: &Recipe) -> Candidate {
        Candidate { tuning: self.pantry.tuning(recipe), name: self.pantry.describe(recipe) }
    }

    pub fn choose_recipe(&mut self, application: &mut Application) -> Result<()> {
        self.train(application);
        let available = self.pantry.available.clone();
        let mut last_losses = BTreeMap::new();
        let gains = recipes::choose(&available, |best, other| {
            let duel = self.try_recipe(application, best, other)?;
            last_losses.insert(best - other, duel.clone());
            anyhow::Ok(duel.usable_speedup())
        })?;
        self.recipe = gains.keys().copied().collect();
        for (ingredient, speedup) in gains {
            // The search ends by leaving each ingredient out, so the last duel without it has given its gain.
            let loss = last_losses.remove(&[ingredient].into()).filter(|_| speedup.is_some());
            let Duel { speedup, interval, .. } = loss.unwrap_or_default().reversed();
            self.outcome.recipe.push(Gain { flags: self.pantry.name(ingredient), speedup, interval });
        }

        if self.tolerance.is_none() {
            let sides = [&self.recipe, &(&self.recipe | &[Ingredient::FastMath].into())].map(|one| self.candidate(one));
            let terms = Terms { times_other_results: true, ..Terms::ROUGH };
            self.outcome.with_tolerance =
                Some(self.workshop.duel(application, Purpose::Recipe, sides.each_ref(), terms)?);
        }
        // A unit can be compiled alone only after a whole build, which makes its modules and headers.
        Arena::leave_plain(application)
    }

    /// The stages go on without a profile if there can be none.
    fn train(&mut self, application: &mut Application) {
        if !self.pantry.available.contains(&Ingredient::Profile) {
            return;
        }
        if let Err(error) = self.workshop.train(application, &mut self.pantry) {
            self.pantry.available.remove(&Ingredient::Profile);
            let [recipe, baseline] =
                [&[Ingredient::Profile].into(), &Recipe::new()].map(|one| self.pantry.describe(one));
            let change = format!("with {recipe}");
            self.outcome.recipes.push(RecipeTrial { recipe, baseline, change, duel: Duel::failed(&error) });
        }
    }

    fn try_recipe(&mut self, application: &mut Application, best: &Recipe, other: &Recipe) -> Result<Duel> {
        let [baseline, challenger] = [best, other].map(|recipe| self.candidate(recipe));
        if baseline.tuning == challenger.tuning {
            return Ok(Duel::tie());
        }
        let known = |[baseline, challenger]: [&Candidate; 2]| {
            let is_same = |trial: &&RecipeTrial| trial.baseline == baseline.name && trial.recipe == challenger.name;
            self.outcome.recipes.iter().find(is_same).map(|trial| trial.duel.clone())
        };
        let reverse = known([&challenger, &baseline]).map(Duel::reversed);
        if let Some(duel) = known([&baseline, &challenger]).or(reverse) {
            return Ok(duel);
        }
        let mut duel = self.workshop.duel(application, Purpose::Recipe, [&baseline, &challenger], Terms::ROUGH)?;
        let may_round_differently = !(other - best).is_disjoint(&[Ingredient::Fusing, Ingredient::FastMath].into());
        if may_round_differently
            && duel.same_output.is_none()
            && duel.usable_speedup().is_some_and(|speedup| speedup != 1.0)
        {
            duel.reason = Some("it may round differently, and the run shows no computed result to compare".into());
        }
        let speedup = duel.usable_speedup();
        let verdict =
            speedup.map_or("cannot be used".into(), |speedup| format!("gives {speedup:.3} over the best so far"));
        let change = self.pantry.describe_change(best, other);
        log::info(LOG_NAME, format_args!("The build {change} {verdict}"));
        let trial = RecipeTrial { recipe: challenger.name, baseline: baseline.name, change, duel: duel.clone() };
        self.outcome.recipes.push(trial);
        Ok(duel)
    }

    /// The error in `bench` says why there are no slices.
    pub fn search_files(&mut self, application: &mut Application, bench: Result<FileBench, String>) -> Result<()> {
        let FileBench { slices, compiler, forecaster, width, seconds, winners } = match bench {
            Ok(bench) => bench,
            Err(reason) => {
                self.outcome.no_files = Some(reason);
                return Ok(());
            }
        };
        let recipe = &self.pantry.flags_for_slices(&self.recipe);
        let files = &proposals::hot_files(application, slices, &self.workshop.own);
        let nests = proposals::loops_in_nests(&application.context().catalogue);
        let lacks_highest_level = (&self.pantry.available - &self.recipe).contains(&Ingredient::Level);
        let proposals =
            &Proposer { slices, compiler, recipe, lacks_highest_level, nests, winners: &winners }.propose(files);
        let project = &application.context().project.clone();
        let spelling = &Spelling { project, files, proposals };
        let has_lto = self.has_lto();
        let mut searched = Searched::default();
        let mut unsearched = BTreeSet::from_iter(0..files.len());
        let mut seconds_left = seconds;
        if !self.wishes.uses_whole_builds {
            let mut timer = SliceTimer::new(spelling, &self.workshop.memo, forecaster, width, recipe, seconds);
            searched = timer.search(&unsearched)?;
            unsearched.retain(|file| timer.has_given_up(*file));
            seconds_left = timer.unused_seconds();
        }

        // Whole builds get the files that the slices have not searched, and the time that they have not used.
        let recipe = self.candidate(&self.recipe);
        let workshop = &mut self.workshop;
        let timer = BuildTimer { spelling, workshop, application, recipe, has_lto, seconds_left, timed: Vec::new() };
        searched.add(timer.search(&unsearched)?);
        self.outcome.files = searched.outcomes.into_values().collect();

        for (file, gains) in searched.winners {
            let moves = gains.into_keys().collect();
            let routes = Route::all(&files[file], has_lto).into_iter();
            self.of_files.push((file, routes.map(|route| spelling.tuning(file, &moves, route)).collect()));
        }
        if has_lto || self.recipe.contains(&Ingredient::Profile) {
            for prediction in self.outcome.files.iter_mut().filter_map(|file| file.prediction.as_mut()) {
                prediction.reason.get_or_insert(UNLIKE_THE_RECIPE.into());
            }
        }
        Ok(())
    }

    /// Holds the finalists against the user's own build, and keeps the first that wins for `ship`.
    pub fn confirm(mut self, application: &mut Application) -> Result<Outcome> {
        let plain = self.candidate(&Recipe::new());
        let folder = &application.context().project.folder;
        let from_folder = |source: &PathBuf| source.strip_prefix(folder).unwrap_or(source).to_owned();
        let mut confirmed = Confirmed {
            tuning: Tuning::default(),
            profile: ProfileFiles::default(),
            compiler: self.pantry.compiler.clone(),
            hot_sources: self.workshop.own.hot_sources.iter().map(from_folder).collect(),
            speedup: 1.0,
            may_round_differently: false,
            tolerance: self.tolerance,
            check_command: self.wishes.check_command.clone(),
        };
        for (kind, candidate) in self.finalists(application)? {
            let finalist = self.judge(application, &plain, &candidate, kind)?;
            let speedup = finalist.duel.speedup.filter(|_| finalist.confirmed);
            self.outcome.finalists.push(finalist);
            if let Some(speedup) = speedup {
                confirmed.profile = candidate
                    .tuning
                    .profile
                    .as_ref()
                    .map(|path| ProfileFiles::read(path))
                    .transpose()?
                    .unwrap_or_default();
                confirmed.may_round_differently =
                    self.workshop.own.may_reorder_sums() || self.pantry.may_round_differently(&candidate.tuning);
                if let Some(other) = candidate.tuning.flags.compiler_of(false, &[]) {
                    confirmed.compiler = other.into();
                    self.outcome.files.iter_mut().for_each(|file| file.kept = false);
                }
                confirmed.tuning = candidate.tuning;
                confirmed.speedup = speedup;
                break;
            }
            self.outcome.compilers.iter_mut().for_each(|trial| trial.kept = false);
            if kind != FinalistKind::OtherCompiler {
                self.outcome.files.iter_mut().for_each(|file| file.kept = false);
            }
        }
        self.outcome.speedup = confirmed.speedup;
        Confirmed::slot(application.context().store()).save(&confirmed)?;
        findings::keep(application.context(), Topic::Stages, None, &self.outcome)?;
        Ok(self.outcome)
    }

    fn has_lto(&self) -> bool {
        self.workshop.own.has_flag_like("-flto")
            || !self.recipe.is_disjoint(&[Ingredient::ThinLto, Ingredient::FullLto].into())
    }

    /// No finalist is the same as another, or as the plain build.
    fn finalists(&mut self, application: &mut Application) -> Result<Vec<(FinalistKind, Candidate)>> {
        let for_any_input = &self.recipe - &[Ingredient::Profile, Ingredient::Fusing, Ingredient::FastMath].into();
        let recipe = self.candidate(&self.recipe);
        let with_files = self.add_files(application)?;
        let with_other_compiler = self.try_other_compiler(application, &with_files)?;
        let mut finalists =
            Vec::from_iter(with_other_compiler.map(|candidate| (FinalistKind::OtherCompiler, candidate)));
        if with_files.tuning != recipe.tuning {
            finalists.push((FinalistKind::WithFiles, with_files));
        }
        finalists.push((FinalistKind::Recipe, recipe));
        if for_any_input != self.recipe {
            finalists.push((FinalistKind::ForAnyInput, self.candidate(&for_any_input)));
        }
        finalists.retain(|(_, candidate)| candidate.tuning != Tuning::default());
        Ok(finalists)
    }

    fn add_files(&mut self, application: &mut Application) -> Result<Candidate> {
        let mut best = self.candidate(&self.recipe);
        let purpose = if self.wishes.uses_whole_builds { Purpose::WinnerOfBuilds } else { Purpose::WinnerOfSlices };
        for (position, spellings) in &self.of_files {
            let file = &mut self.outcome.files[*position];
            let pays = |duel: &Duel| duel.is_right_and_faster() && duel.speedup >= Some(LEAST_GAIN);
            let merit = |duel: &Duel| (pays(duel), duel.usable_speedup());
            let without = best.clone();
            for spelling in spellings {
                let with = without.with(spelling, &format!("flags for {}", file.file));
                let duel = match without.why_not_extend(&with) {
                    Some(reason) => Duel { reason: Some(reason), ..Duel::default() },
                    None => self.workshop.duel(application, purpose, [&without, &with], Terms::fine(None))?,
                };
                if file.measured.as_ref().is_some_and(|earlier| merit(earlier) >= merit(&duel)) {
                    continue;
                }
                file.kept = pays(&duel);
                file.measured = Some(duel);
                if file.kept {
                    best = with;
                }
            }
        }
        Ok(best)
    }

    fn judge(
        &mut self,
        application: &mut Application,
        plain: &Candidate,
        candidate: &Candidate,
        kind: FinalistKind,
    ) -> Result<Finalist> {
        let duel = self.workshop.duel(application, Purpose::Finalist, [plain, candidate], Terms::fine(None))?;
        let mut confirmed = duel.is_right_and_faster();
        let mut check = None;
        if let Some(command) = self.wishes.check_command.as_deref().filter(|_| confirmed) {
            let second =
                self.workshop.duel(application, Purpose::Finalist, [plain, candidate], Terms::fine(Some(command)))?;
            confirmed = second.is_right_and_no_slower();
            check = Some(second);
        }
        Ok(Finalist { name: candidate.name.clone(), confirmed, kind, duel, check })
    }
}
