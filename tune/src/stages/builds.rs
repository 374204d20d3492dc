//! Sets two tunings against each other, and builds only what the memo and the last few builds do not answer.

use super::ingredients::Pantry;
use super::memo::Memo;
use super::own_build::{Calls, OwnBuild};
use super::tuning::Tuning;
use super::{profile, settings};
use crate::duel::{Arena, Duel, KeptBuild, Terms};
use anyhow::Result;
use cere_pipeline::Application;
use cere_pipeline::steps::slices::ensure_same_sources;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

/// The best build so far and its challenger are kept, and the one before them.
const MOST_KEPT: usize = 3;

/// A tuning, with what messages call it.
#[derive(Clone)]
pub struct Candidate {
    pub tuning: Tuning,
    pub name: String,
}

impl Candidate {
    /// Adds the flags and the patch of a file.
    pub fn with(&self, of_file: &Tuning, name: &str) -> Self {
        let mut tuning = self.tuning.clone();
        settings::add(&mut tuning.flags.common, &of_file.flags.common);
        settings::add(&mut tuning.flags.c, &of_file.flags.c);
        settings::add(&mut tuning.flags.fortran, &of_file.flags.fortran);
        tuning.flags.files.extend(of_file.flags.files.clone());
        tuning.patches.extend(of_file.patches.clone());
        if tuning == self.tuning {
            return self.clone();
        }
        Self { tuning, name: format!("{}, {name}", self.name) }
    }

    /// Says why `more`, which is this with the winner of one more file, is not worth a build.
    pub fn why_not_extend(&self, more: &Self) -> Option<String> {
        if more.tuning == self.tuning {
            return Some("the build has those flags already".into());
        }
        let [old, new] = [self, more].map(|one| &one.tuning.flags);
        let lists = [(&old.common, &new.common), (&old.c, &new.c), (&old.fortran, &new.fortran)];
        let lost = lists.into_iter().find_map(|(old, new)| settings::first_lost(old, new))?;
        Some(format!("they would undo `{lost}`, which has already paid"))
    }
}

/// Why a duel is held. A build that was chosen for its time has been lucky, so no later purpose takes that time again.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Recipe,
    Search,
    WinnerOfSlices,
    WinnerOfBuilds,
    Finalist,
}

pub struct Workshop {
    pub arena: Arena,
    pub own: OwnBuild,
    pub memo: Memo,
    /// The one that was used last comes first.
    recent: VecDeque<(Tuning, Rc<KeptBuild>)>,
}

impl Workshop {
    pub fn new(arena: Arena, own: OwnBuild, memo: Memo) -> Self {
        Self { arena, own, memo, recent: VecDeque::new() }
    }

    /// Gives `pantry` a profile, by a training run unless the memo has one.
    pub fn train(&mut self, application: &mut Application, pantry: &mut Pantry) -> Result<()> {
        let path = self.memo.path(&format!("profile {:?}", pantry.family())).with_extension("profdata");
        if !path.exists() {
            profile::train(application, &mut self.arena, pantry, &path)?;
        }
        pantry.profile = Some(path);
        Ok(())
    }

    /// A challenger that does not build or run has lost. That is not remembered, since the user may mend its cause.
    pub fn duel(
        &mut self,
        application: &mut Application,
        purpose: Purpose,
        sides: [&Candidate; 2],
        terms: Terms,
    ) -> Result<Duel> {
        self.duel_and_cost(application, purpose, sides, terms).map(|(duel, _)| duel)
    }

    /// Also returns the seconds that the duel took when it was held, even if it is only remembered now.
    pub fn duel_and_cost(
        &mut self,
        application: &mut Application,
        purpose: Purpose,
        sides: [&Candidate; 2],
        terms: Terms,
    ) -> Result<(Duel, f64)> {
        let started = Instant::now();
        let [baseline, challenger] = sides.map(|side| &side.tuning);
        if baseline == challenger {
            return Ok((Duel::tie(), 0.0));
        }
        let question = format!("{purpose:?} {baseline:?} {challenger:?} {terms:?}");
        // Nothing tells us when the inputs of another workload change, so its duels are always held again.
        if let Some(known) = self.memo.recall(&question).filter(|_| terms.workload.is_none()) {
            return Ok(known);
        }
        let baseline = self.build(application, sides[0])?;
        let challenger = self.build(application, sides[1]);
        // The kept builds are of the sources as they were, so the gain of an edit would go to the flags.
        ensure_same_sources(application)?;
        let duel = challenger.and_then(|challenger| self.arena.duel(application, [&baseline, &challenger], terms));
        let seconds = started.elapsed().as_secs_f64();
        match duel {
            Ok(duel) => self.memo.keep(&question, &(&duel, seconds)).map(|()| (duel, seconds)),
            Err(error) => Ok((Duel::failed(&error), seconds)),
        }
    }

    fn build(
        &mut self,
        application: &mut Application,
        Candidate { tuning, name }: &Candidate,
    ) -> Result<Rc<KeptBuild>> {
        if *tuning == Tuning::default() {
            return Ok(self.arena.plain.clone());
        }
        let position = self.recent.iter().position(|(known, _)| known == tuning);
        let build = match position.and_then(|position| self.recent.remove(position)) {
            Some((_, known)) => known,
            None => {
                let flags = tuning.for_build(&application.context().project)?;
                let (build, commands) = self.arena.build(application, &flags, &format!("Building with {name}"), &[])?;
                self.own.ensure_compiles_hot_sources(&Calls::of(&commands))?;
                Rc::new(build)
            }
        };
        self.recent.push_front((tuning.clone(), build.clone()));
        self.recent.truncate(MOST_KEPT);
        Ok(build)
    }
}
