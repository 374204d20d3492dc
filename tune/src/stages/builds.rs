//! Sets two tunings against each other, and builds only what the memo and the last few builds do not answer.

use super::memo::Memo;
use super::own_build::{Calls, OwnBuild};
use super::tuning::Tuning;
use crate::duel::{Arena, Duel, KeptBuild, Terms};
use anyhow::Result;
use cere_pipeline::Application;
use cere_pipeline::steps::slices::ensure_same_sources;
use std::collections::VecDeque;
use std::rc::Rc;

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
        if *of_file == Tuning::default() {
            return self.clone();
        }
        let mut tuning = self.tuning.clone();
        let new_flags = of_file.flags.common.iter().filter(|flag| !self.tuning.flags.common.contains(flag));
        tuning.flags.common.extend(new_flags.cloned());
        tuning.flags.c.extend(of_file.flags.c.clone());
        tuning.flags.fortran.extend(of_file.flags.fortran.clone());
        tuning.flags.files.extend(of_file.flags.files.clone());
        tuning.patches.extend(of_file.patches.clone());
        Self { tuning, name: format!("{}, {name}", self.name) }
    }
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

    /// A challenger that does not build or run has lost. That is not remembered, since the user may mend its cause.
    pub fn duel(&mut self, application: &mut Application, sides: [&Candidate; 2], terms: Terms) -> Result<Duel> {
        let [baseline, challenger] = sides.map(|side| &side.tuning);
        if baseline == challenger {
            return Ok(Duel::tie());
        }
        let question = format!("{baseline:?} {challenger:?} {terms:?}");
        // Nothing tells us when the inputs of another workload change, so its duels are always held again.
        if let Some(known) = self.memo.recall(&question).filter(|_| terms.workload.is_none()) {
            return Ok(known);
        }
        let baseline = self.build(application, sides[0])?;
        let challenger = self.build(application, sides[1]);
        // The kept builds are of the sources as they were, so the gain of an edit would go to the flags.
        ensure_same_sources(application)?;
        match challenger.and_then(|challenger| self.arena.duel(application, [&baseline, &challenger], terms)) {
            Ok(duel) => self.memo.keep(&question, &duel).map(|()| duel),
            Err(error) => Ok(Duel::failed(&error)),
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
