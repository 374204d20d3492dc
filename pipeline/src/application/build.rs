//! Runs the user's clean and build commands once, under a plan, with the wrappers on `PATH`.
//!
//! The plan lies in a scratch folder that a variable names. There the wrappers and the plugin find it, and there they leave
//! the regions that they have seen and the list of the files that they have written.

use super::products;
use super::variables::Variables;
use super::watch;
use crate::project::Project;
use crate::records::{Refusals, SliceUnit};
use crate::store::{RecordName, Slot, Store};
use crate::system::stamps::Stamps;
use crate::system::{files, shell};
use crate::toolchain::Driver;
use crate::{payloads, wrapper};
use anyhow::{Result, ensure};
use cere_console::log::{self, Progress};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::Carried;
use cere_dumps_format::plan::{BUILD_FOLDER, BuildPlan, PLAN_FILE};
use cere_dumps_format::region::Unit;
use cere_dumps_format::unit::{self, UnitFacts, saved_file};
use cere_dumps_format::{RegionId, record};
use cere_footprint::{COMPILER_WATCHER_VARIABLE, Footprint};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::SystemTime;
use tempfile::TempDir;

pub(super) const LOG_NAME: &str = "Build";

/// What stands in the build folder now.
#[derive(Serialize, Deserialize)]
pub struct LastBuild {
    /// It is `None` while a build is under way, and after one that failed.
    pub(super) survey_id: Option<u64>,
    /// The hash of the plugin and the libraries that it was made for.
    pub(super) payloads: String,
    pub(super) plan: BuildPlan,
    /// Whether it serves only for exactly its own regions, as a census's build does.
    pub(super) is_single_purpose: bool,
    pub(super) products: Stamps,
    pub(super) refused: Refusals,
}
record!(LastBuild, b"CEREBILT", "build record");

impl LastBuild {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::LastBuild)
    }

    pub(super) fn finished(survey_id: u64, plan: BuildPlan, products: Stamps) -> Self {
        Self { survey_id: Some(survey_id), payloads: payloads::HASH.into(), ..Self::unfinished(plan, products) }
    }

    fn unfinished(plan: BuildPlan, products: Stamps) -> Self {
        let refused = Refusals::new();
        Self { survey_id: None, payloads: String::new(), plan, is_single_purpose: false, products, refused }
    }

    /// The files that the wrappers wrote in the last build, as it left them.
    pub fn products(store: &Store) -> Result<Stamps> {
        Ok(Self::slot(store).load()?.map(|build| build.products).unwrap_or_default())
    }

    /// Records `products` as they are now, after we have moved them about.
    pub fn stamp_again(store: &Store, products: Vec<PathBuf>) -> Result<()> {
        let slot = Self::slot(store);
        let Some(build) = slot.load()? else { return Ok(()) };
        slot.save(&Self { products: Stamps::of(products), ..build })
    }

    pub(super) fn outlined_regions(&self) -> BTreeSet<RegionId> {
        let planned = self.plan.traceable().into_iter().chain(self.steps()).flatten();
        planned.copied().filter(|region| !self.refused.contains_key(region)).collect()
    }

    /// Whether it can serve in place of a new build that outlines the `wanted` regions, and has these `steps` if any are needed.
    pub(super) fn serves(
        &self,
        wanted: &BTreeSet<RegionId>,
        steps: Option<&BTreeSet<RegionId>>,
        unwelcome: &BTreeSet<RegionId>,
    ) -> bool {
        let Some(held) = self.plan.traceable() else { return false };
        let has_regions = held == wanted || (!self.is_single_purpose && held.is_superset(wanted));
        let has_steps = steps.is_none() || self.steps() == steps;
        has_regions && has_steps && self.outlined_regions().is_disjoint(unwelcome)
    }

    /// The regions that give steps, if slices can be captured from it.
    fn steps(&self) -> Option<&BTreeSet<RegionId>> {
        if let BuildPlan::Slices(plan) = &self.plan { Some(&plan.steps) } else { None }
    }
}

/// What a build has shown.
pub struct Outcome {
    /// The source files that the plugin has seen, with their regions.
    pub(super) units: Vec<Unit>,
    /// The folder in which the wrappers and the plugin have left their files.
    scratch: TempDir,
    /// What the build read or looked for, and did not write.
    pub(super) inputs: Vec<PathBuf>,
    /// The files that it asked about without reading or writing them, as `make` does with what is up to date.
    pub(super) passed_over: BTreeSet<PathBuf>,
    pub(super) variables: Variables,
    /// Every file that the build wrote and left, without symbolic links.
    pub(super) made: BTreeSet<OsString>,
    /// Those of them that the wrappers wrote.
    pub products: Stamps,
}

/// What a build with more flags has done.
pub struct Built {
    /// Every file that it wrote and left, without symbolic links.
    pub made: Vec<PathBuf>,
    /// The compilers' commands, without the added flags.
    pub commands: Vec<unit::Command>,
}

/// Returns the variable with which a build hands its stock compilers to [`wrapper::stock`].
pub fn compiler_watcher() -> Result<(&'static str, OsString)> {
    Ok((COMPILER_WATCHER_VARIABLE, std::env::current_exe()?.into()))
}

/// Lays out what the wrappers and the plugin look for.
pub fn prepare_folder(folder: &Path, plan: &BuildPlan) -> Result<()> {
    plan.save(&folder.join(PLAN_FILE))?;
    Ok(std::os::unix::fs::symlink(payloads::PLUGIN.unpack()?, folder.join(wrapper::PLUGIN))?)
}

/// Cleans and builds, with `variables` added to the commands' environment. `activity` tells the user what for.
pub fn build_with(
    project: &Project,
    plan: &BuildPlan,
    activity: &str,
    variables: &[(&str, &OsStr)],
) -> Result<Outcome> {
    project.config.ensure_build()?;
    let _progress = Progress::start(LOG_NAME, activity);
    let scratch = project.store.scratch()?;
    let folder = scratch.path();
    prepare_folder(folder, plan)?;
    let record = LastBuild::slot(&project.store);
    let earlier_products = LastBuild::products(&project.store)?;
    record.save(&LastBuild::unfinished(plan.clone(), earlier_products.clone()))?;
    clean(project, &earlier_products, variables)?;

    products::start_list(project, folder)?;
    // This is the time by the clock of the disk, which may be a server's.
    let started = folder.metadata()?.modified()?;
    let text = &project.config.build_cmd;
    let log = project.store.log("build");
    let mut command = script(project, text, variables)?;
    // A cached object would come without its probes.
    command.env(BUILD_FOLDER, folder).env("CCACHE_DISABLE", "1");
    let (status, footprint) = run_logged(project, &mut command, &log)?;
    let products = Stamps::of(files::read_paths(&folder.join(wrapper::OUTPUTS)));
    record.save(&LastBuild::unfinished(plan.clone(), products.clone()))?;
    products::close_list(project)?;
    ensure!(status.success(), "the build command `{text}` failed ({status}); {}. {}", advice(plan), shell::tail(&log));

    if *plan == BuildPlan::Survey {
        for flag in files::read_paths(&folder.join(wrapper::DROPPED)) {
            let flag = flag.display();
            log::warn(
                LOG_NAME,
                format_args!("linking without {flag}: cere needs a dynamic executable with its line tables"),
            );
        }
    }
    let unit_files = files::files_ending_in(folder, "unit")?;
    let written = footprint.written.iter().filter(|path| path.is_file()).cloned();
    let made = written.chain(products.unchanged().flat_map(Path::canonicalize));
    Ok(Outcome {
        units: unit_files.iter().map(|path| Unit::load(path)).collect::<Result<_, _>>()?,
        inputs: inputs(&footprint, started),
        passed_over: &(&footprint.found - &footprint.written) - &footprint.read,
        variables: variables_of(text, &footprint)?,
        made: made.map(OsString::from).collect(),
        products,
        scratch,
    })
}

impl Outcome {
    /// Returns the compilers' commands as the user's build gave them, if the plan has had them recorded.
    pub(super) fn commands(&self) -> Result<Vec<unit::Command>> {
        let paths = files::files_ending_in(self.scratch.path(), "command")?;
        paths.iter().map(|path| Ok(Record::load(path)?)).collect()
    }

    /// Returns the units in the order in which they were compiled, and keeps their saved forms where `place_of` says.
    pub(super) fn slice_units(&self, place_of: impl Fn(u64) -> PathBuf) -> Result<Vec<SliceUnit>> {
        let folder = self.scratch.path();
        let read = |path: PathBuf| {
            let facts = UnitFacts::load(&path)?;
            let command = Record::load(&wrapper::command_file(folder, facts.command))?;
            let saved = std::fs::read(folder.join(saved_file(facts.key)))?;
            Carried::new(b"saved.bc", &saved)?.save(&place_of(facts.key))?;
            Ok(SliceUnit { facts, command })
        };
        let mut paths = files::files_ending_in(folder, "facts")?;
        paths.sort_by_cached_key(|path| files::modified(path));
        paths.into_iter().map(read).collect()
    }
}

fn script(project: &Project, text: &str, variables: &[(&str, &OsStr)]) -> Result<Command> {
    let mut search_path = vec![payloads::wrappers_folder()?];
    search_path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let mut command = shell::script(text, &project.build_folder);
    command.env("PATH", std::env::join_paths(search_path)?).envs(variables.iter().copied());
    Ok(command)
}

fn run_logged(project: &Project, command: &mut Command, log: &Path) -> Result<(ExitStatus, Footprint)> {
    watch::observe(project, command, |command| shell::logged(command, log))
}

/// An object of an earlier build of ours must not stay: it may hold probes, or other flags.
fn clean(project: &Project, earlier_products: &Stamps, variables: &[(&str, &OsStr)]) -> Result<()> {
    let text = &project.config.clean_cmd;
    if text.trim().is_empty() {
        // This is enough to make `make` compile again, and it is nothing that we did not write ourselves.
        return products::remove(project, earlier_products);
    }
    let log = project.store.log("clean");
    let (status, _) = run_logged(project, &mut script(project, text, variables)?, &log)?;
    // A failure is no error, since before the first build there may be no makefile yet.
    if !status.success() {
        products::remove(project, earlier_products)?;
        log::warn(LOG_NAME, format_args!("the clean command `{text}` failed ({status}). {}", shell::tail(&log)));
    }
    Ok(())
}

/// What to do when the build fails under `plan`.
fn advice(plan: &BuildPlan) -> &'static str {
    match plan {
        BuildPlan::Survey => "mend it and try again",
        BuildPlan::Outline(_) => {
            "it worked before the regions were outlined, so check that it can run twice, or name other regions"
        }
        BuildPlan::Hybrid(_) | BuildPlan::EarlierHybrid(..) => "check that it can run twice, and each region's flags",
        BuildPlan::Slices(_) => "it worked before it was prepared for slices",
        BuildPlan::Flags(_) => "it worked with its own flags",
        BuildPlan::Mark(_) => "check that it can run twice, and that the timing library defines the four markers",
    }
}

/// What a build read or looked for, and did not write. A file's time also shows the writes of tools that cannot be watched.
fn inputs(footprint: &Footprint, started: SystemTime) -> Vec<PathBuf> {
    let opened = footprint.opened_by.iter().map(|(_, path)| path);
    // The system's own tools differ between the nodes of a cluster.
    let tools = footprint.loaded_by.iter().map(|(_, path)| path).filter(|path| !files::is_of_system(path));
    let mut inputs: BTreeSet<_> = opened.chain(tools).chain(&footprint.absent).cloned().collect();
    inputs.retain(|path| {
        let is_written = footprint.written.contains(path.canonicalize().as_ref().unwrap_or(path));
        let is_recent = files::modified(path).is_some_and(|time| (started..=SystemTime::now()).contains(&time));
        !is_written && !is_recent && !path.starts_with("/run/user")
    });
    inputs.into_iter().collect()
}

/// What the compilers and the wrappers read is source code, in which a word names no variable.
fn variables_of(command: &str, footprint: &Footprint) -> Result<Variables> {
    let mut compilers: Vec<_> =
        Driver::ALL.iter().flat_map(|driver| driver.path()).flat_map(|path| path.canonicalize()).collect();
    compilers.push(std::env::current_exe()?);
    // These are the front ends that gcc's drivers start.
    let is_of_gcc = |program: &Path| ["cc1", "cc1plus", "f951"].iter().any(|name| program.ends_with(name));
    Ok(Variables::of(command, footprint, |program| !is_of_gcc(program) && compilers.iter().all(|one| one != program)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use cere_dumps_format::plan::{Role, SliceBuild};

    fn regions(numbers: &[u64]) -> BTreeSet<RegionId> {
        numbers.iter().copied().map(RegionId).collect()
    }

    #[test]
    fn a_build_serves_if_it_has_the_regions_and_the_very_steps_and_nothing_unwelcome() {
        let role = Role::Captured(regions(&[1, 2]));
        let plan = SliceBuild { steps: regions(&[3]), hot: regions(&[]), role, captured: None };
        let build = LastBuild::finished(1, BuildPlan::Slices(plan), Stamps::default());
        let none = regions(&[]);
        assert!(build.serves(&regions(&[1]), None, &none));
        assert!(build.serves(&regions(&[1]), Some(&regions(&[3])), &none));
        assert!(!build.serves(&regions(&[1]), Some(&regions(&[2, 3])), &none));
        assert!(!build.serves(&regions(&[3]), None, &none));
        assert!(!build.serves(&regions(&[1]), None, &regions(&[3])));

        let for_census = LastBuild { is_single_purpose: true, ..build };
        assert!(for_census.serves(&regions(&[1, 2]), None, &none));
        assert!(!for_census.serves(&regions(&[1]), None, &none));
    }
}
