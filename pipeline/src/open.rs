//! The ways into the library: each turns a project into the [`Context`] that the steps read.

use crate::application::Application;
use crate::application::inputs::{ChangedMeanwhile, RunInputs};
use crate::application::survey::{self, Survey};
use crate::context::Context;
use crate::options::{Options, Reuse};
use crate::project::Project;
use crate::records::{Functions, Traces};
use crate::steps::{functions, profile, trace};
use crate::store::Basis;
use anyhow::Result;
use cere_console::log;
use cere_dumps_format::RegionId;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Surveys the project by a plain build, unless `reuse` allows the stored survey and nothing has changed since.
pub fn open(project: Project, options: Options, reuse: Reuse) -> Result<(Context, Application)> {
    let mut application = surveyed(project, options, reuse)?;
    if application.inputs().may_be_edited(&application.context().project, &application.survey().inputs) {
        application = learn_inputs(application)?;
    }
    Ok((application.context().clone(), application))
}

/// As [`open`], for the project that the working folder's `cere.json` describes.
pub fn open_configured(options: Options) -> Result<(Context, Application)> {
    open(Project::open_configured()?, options, Reuse::Allowed)
}

/// As [`open`], for a command that reports on the whole run. Results of version 0.1 do not say which files their run read,
/// so one run always checks them. In a wrapped build, only this makes regions of the calls into libraries, since that takes a run.
pub fn open_with_known_inputs(project: Project, options: Options, reuse: Reuse) -> Result<(Context, Application)> {
    let mut application = surveyed(project, options, reuse)?;
    if application.inputs().are_of_version_1() {
        application = learn_inputs(application)?;
    } else if application.context().is_wrapped && lacks_library_calls(application.context(), reuse)? {
        sample(&mut application)?;
    }
    Ok((application.context().clone(), application))
}

/// Whether the calls into libraries are yet to be found. Regions that were chosen without those stay as they are.
fn lacks_library_calls(context: &Context, reuse: Reuse) -> Result<bool> {
    let has_list =
        Functions::slot(context.store()).load()?.is_some_and(|list| list.origin.rests_on(context.basis_of_all_ranks()));
    let has_choice = !context.examined_regions()?.is_empty();
    Ok(!reuse.is_allowed() || profile::known(context)?.is_none() || !(has_list || has_choice))
}

/// Opens the project with the region that `text` names traced, on whichever processor.
pub fn open_traced(project: Project, options: Options, text: &str) -> Result<(Context, Application, RegionId, Traces)> {
    let (context, mut application) = open(project, Options { any_processor: true, ..options }, Reuse::Allowed)?;
    let region = context.find_region(text)?;
    let traces = trace::trace_or_refuse(&context, &mut application, &[region].into(), Reuse::Allowed)?;
    Ok((context, application, region, traces))
}

/// A project as it was last surveyed.
pub struct LastKnown {
    pub context: Context,
    /// A sentence on what has changed since.
    pub change: Option<String>,
    /// The files that the surveyed build read and that are as they were, without symbolic links.
    pub unchanged_sources: BTreeSet<PathBuf>,
}

/// Neither builds nor runs. Returns `None` if the project has never been surveyed.
pub fn open_last_known(project: Project, options: Options) -> Result<Option<LastKnown>> {
    let Some(survey) = Survey::slot(&project.store).load()? else { return Ok(None) };
    let change = survey.first_change(&project).map(|change| format!("The results are stale: {change}."));
    let inputs = RunInputs::settle(&project, RunInputs::recall(&project)?, &survey)?;
    let unchanged_sources = survey.inputs.unchanged().flat_map(Path::canonicalize).collect();
    let functions = Functions::slot(&project.store).load()?.filter(|functions| functions.survey == survey.id);
    let context = context_of(project, &survey, functions, Options { any_processor: true, ..options }, inputs.basis)?;
    Ok(Some(LastKnown { context, change, unchanged_sources }))
}

fn context_of(
    project: Project,
    survey: &Survey,
    functions: Option<Functions>,
    options: Options,
    basis: Basis,
) -> Result<Context> {
    let mut context = Context::new(project, survey.catalogue.clone(), options, basis)?;
    context.is_wrapped = survey.is_wrapped();
    if let Some(functions) = functions {
        context.add_functions(functions);
    }
    Ok(context)
}

fn surveyed(project: Project, options: Options, reuse: Reuse) -> Result<Application> {
    // This comes before any build, which may rewrite files that the run command names.
    let known_inputs = RunInputs::recall(&project)?;
    let survey = if project.config.has_build() { survey::survey(&project, reuse)? } else { Survey::without_build() };
    let stored = Functions::slot(&project.store).load()?;
    // Another run may find other functions, so no result outlives the list that names all of its regions.
    let has_list = |inputs: &RunInputs| stored.as_ref().is_some_and(|stored| stored.origin.rests_on(inputs.basis));
    let known_inputs = known_inputs.filter(|inputs| survey.is_wrapped() || has_list(inputs));
    let inputs = RunInputs::settle(&project, known_inputs, &survey)?;
    let basis = inputs.basis;
    let known = stored.filter(|stored| stored.origin.rests_on(basis));
    let origin = known.as_ref().map(|known| known.origin.clone());
    let context = context_of(project, &survey, known, options, basis)?;
    let has_regions =
        context.is_wrapped || (reuse.is_allowed() && origin.is_some_and(|origin| context.can_reuse(&origin, basis)));
    let mut application = Application::new(context, survey, inputs);
    if !has_regions {
        sample(&mut application)?;
    }
    Ok(application)
}

/// Only a run can show which functions there are in code that the plugin has not seen. That run is the profile too.
fn sample(application: &mut Application) -> Result<()> {
    let context = application.context().clone();
    let run = profile::run_sampled(&context, application)?;
    application.adopt(functions::find(&context, application.survey(), &run)?)?;
    if !context.project.config.has_build() {
        Survey::slot(context.store()).save(application.survey())?;
    }
    profile::keep(application.context(), &run).map(drop)
}

/// Results of version 0.1 do not say which files the run read. One watched run tells, and they stay only if none of
/// those files has changed since.
fn learn_inputs(mut application: Application) -> Result<Application> {
    let context = application.context().clone();
    let Err(error) = profile::sample(&context, &mut application) else { return Ok(application) };
    let ChangedMeanwhile(path) = error.downcast()?;
    log::info("Profile", format_args!("{} has changed since the earlier results were measured", path.display()));
    surveyed(context.project, context.options, Reuse::Allowed)
}
