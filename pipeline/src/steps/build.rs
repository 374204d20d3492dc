//! Builds the application under a plan, with the wrappers on `PATH`.

pub mod grounds;
mod survey;

use super::Steps;
use crate::log::{self, Progress};
use crate::project::{Project, files_ending_in};
use crate::stamps::Stamps;
use crate::toolchain::Driver;
use crate::variables::Variables;
use crate::watch::{self, Footprint};
use crate::{files, payloads, shell, wrapper};
use anyhow::{Result, bail, ensure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{BUILD_FOLDER, BuildPlan, Hybrid, PLAN_FILE, Tuning};
use cere_dumps_format::region::Unit;
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
pub use survey::Survey;

const MODULE: &str = "Build";

/// What stands in the build folder now.
#[derive(Serialize, Deserialize)]
struct Built {
    /// `None` while a build is under way, or after one that failed.
    survey_id: Option<u64>,
    payloads: String,
    plan: BuildPlan,
    /// Its many probes slow the program, so it serves for nothing else.
    for_census: bool,
    products: Stamps,
    refused: Refusals,
}
record!(Built, b"CEREBILT", "build record");

/// The planned regions that were not outlined, and why.
pub type Refusals = BTreeMap<RegionId, String>;

pub struct Outcome {
    units: Vec<Unit>,
    /// What the build read or looked for, and did not write.
    inputs: Vec<PathBuf>,
    variables: Variables,
    /// Every file that the build wrote and left.
    made: BTreeSet<OsString>,
    /// Those of them that the wrappers wrote.
    pub products: Stamps,
}

/// The application's loops and functions, from the plain build.
pub fn survey(project: &Project, afresh: bool) -> Result<Survey> {
    if let Some(known) = project.recall::<Survey>("survey")?.filter(|_| !afresh) {
        match known.first_change(project) {
            None => return Ok(known),
            Some(change) => log::info(MODULE, format_args!("Starting again, since {change}")),
        }
    }
    let started = std::time::Instant::now();
    let mut outcome = build(project, &BuildPlan::Survey, "Building the plain application")?;
    let build_seconds = started.elapsed().as_secs_f64();
    // The programs by which `configure` and CMake try the compiler.
    let is_trial = |path: &str| {
        ["/conftest.", "/CMakeScratch/", "/CMakeTmp/", "CompilerId", "CompilerABI"]
            .iter()
            .any(|mark| path.contains(mark))
    };
    outcome.units.retain(|unit| !is_trial(&unit.absolute_path));
    if outcome.units.is_empty() {
        bail!(
            "the build compiled nothing with cerec, cerec++ or ceref. Name them as its compilers, as in `make CC=cerec` or \
             `cmake -DCMAKE_C_COMPILER=cerec`, and give a --clean-cmd that removes what is already built. {}",
            shell::tail(&project.path("logs/build.log"))
        );
    }
    let products = outcome.products.clone();
    let survey = Survey::of(project, outcome, build_seconds);
    project.remember("survey", &survey)?;
    note_built(project, survey.id, BuildPlan::Survey, false, products, Refusals::new())?;
    Ok(survey)
}

fn note_built(
    project: &Project,
    survey: u64,
    plan: BuildPlan,
    for_census: bool,
    products: Stamps,
    refused: Refusals,
) -> Result<()> {
    let payloads = payloads::HASH.into();
    project.remember("built", &Built { survey_id: Some(survey), payloads, plan, for_census, products, refused })
}

impl Steps {
    /// Whether the build or the run reads or writes `file`.
    pub fn belongs_to_application(&self, file: &Path) -> Result<bool> {
        let is_product = self.project.recall::<Built>("built")?.is_some_and(|built| built.products.includes(file));
        let is_made = file.canonicalize().is_ok_and(|file| self.made_by_build.contains(file.as_os_str()));
        Ok(is_product || is_made || self.sources.includes(file) || self.inputs.includes(file))
    }

    fn built(&self) -> Result<Option<Built>> {
        let intact = |built: &Built| {
            built.survey_id == Some(self.survey_id)
                && built.payloads == payloads::HASH
                && built.products.first_changed().is_none()
        };
        Ok(self.project.recall("built")?.filter(intact))
    }

    fn rebuild(&mut self, plan: &BuildPlan, what: &str) -> Result<Outcome> {
        // Beforehand too, or after a kill the executable would look like an input that has changed.
        self.inputs
            .files
            .forget(&self.project.recall::<Built>("built")?.map(|built| built.products).unwrap_or_default());
        self.inputs.save(&self.project)?;
        let outcome = build(&self.project, plan, what)?;
        if let Some(mut survey) = self.project.recall::<Survey>("survey")?
            && survey.complete(&outcome)
        {
            self.project.remember("survey", &survey)?;
        }
        self.made_by_build.extend(outcome.made.iter().cloned());
        self.inputs.forget_products(&self.project, &self.made_by_build)?;
        Ok(outcome)
    }

    pub fn build_plain(&mut self) -> Result<()> {
        if self.built()?.is_none_or(|built| built.plan != BuildPlan::Survey) {
            let products = self.rebuild(&BuildPlan::Survey, "Building the plain application")?.products;
            note_built(&self.project, self.survey_id, BuildPlan::Survey, false, products, Refusals::new())?;
        }
        Ok(())
    }

    /// Makes sure that `wanted` are outlined. One build serves every region, so a new one takes the chosen ones too.
    pub fn build_outlined(&mut self, wanted: &BTreeSet<RegionId>, for_census: bool) -> Result<Refusals> {
        let faults = self.outlining_faults()?;
        let harmful = BTreeSet::from_iter(faults.keys().copied());
        let wanted = wanted - &harmful;
        let serves = |held: &BTreeSet<_>, was_census: bool| {
            *held == wanted || (!was_census && held.is_superset(&wanted) && held.is_disjoint(&harmful))
        };
        let mut refused = match self.built()? {
            Some(Built { plan: BuildPlan::Outline(held), for_census, refused, .. }) if serves(&held, for_census) => {
                refused
            }
            _ if for_census => self.build_with_only(wanted)?,
            _ => self.outline(&(&wanted | &self.known_choice()?) - &harmful, false)?,
        };
        refused.extend(faults);
        Ok(refused)
    }

    /// Such a build serves for no other set of regions.
    pub(super) fn build_with_only(&mut self, candidates: BTreeSet<RegionId>) -> Result<Refusals> {
        self.outline(candidates, true)
    }

    fn outline(&mut self, planned: BTreeSet<RegionId>, for_census: bool) -> Result<Refusals> {
        let noun = if for_census { "candidate" } else { "region" };
        let what = format!("Building with {} outlined", log::count(planned.len(), noun));
        let plan = BuildPlan::Outline(planned.clone());
        let Outcome { units, products, .. } = self.rebuild(&plan, &what)?;
        let refused = self.refusals(&planned, units)?;
        note_built(&self.project, self.survey_id, plan, for_census, products, refused.clone())?;
        Ok(refused)
    }

    /// The regions that the last build outlined.
    pub(super) fn outlined_regions(&self) -> Result<BTreeSet<RegionId>> {
        let Some(Built { plan: BuildPlan::Outline(planned), refused, .. }) = self.project.recall("built")? else {
            return Ok(BTreeSet::new());
        };
        Ok(planned.into_iter().filter(|region| !refused.contains_key(region)).collect())
    }

    /// Builds with each region's own flags, and returns every file that the build made. With no regions, that is the plain
    /// build.
    pub(super) fn build_hybrid(&mut self, regions: &BTreeMap<RegionId, Tuning>) -> Result<Vec<PathBuf>> {
        let what = match regions.len() {
            0 => "Building the plain application".into(),
            count => format!("Building with {} tuned", log::count(count, "region")),
        };
        let hybrid = Hybrid { cere: std::env::current_exe()?, regions: regions.clone(), comments: Vec::new() };
        let Outcome { units, made, .. } = self.rebuild(&BuildPlan::Hybrid(hybrid), &what)?;
        if let Some((&region, reason)) = self.refusals(&regions.keys().copied().collect(), units)?.first_key_value() {
            bail!("{} cannot have flags of its own: {reason}", self.catalogue[region].name);
        }
        Ok(made.into_iter().map(PathBuf::from).collect())
    }

    /// What the wrappers wrote in the last build, as far as it is still as they left it.
    pub(super) fn recorded_products(&self) -> Result<Vec<PathBuf>> {
        let products = self.project.recall::<Built>("built")?.map(|built| built.products).unwrap_or_default();
        Ok(products.unchanged().map(Path::to_owned).collect())
    }

    /// Records the last build's products as they are now, after we have moved them about.
    pub(super) fn stamp_products_again(&self, products: Vec<PathBuf>) -> Result<()> {
        let Some(built) = self.project.recall::<Built>("built")? else { return Ok(()) };
        self.project.remember("built", &Built { products: Stamps::of(products), ..built })
    }

    pub fn build_marked(&mut self, marks: &cere_dumps_format::marks::Marks) -> Result<Refusals> {
        let what = format!("Building with markers around {}", log::count(marks.regions.len(), "region"));
        let units = self.rebuild(&BuildPlan::Mark(marks.clone()), &what)?.units;
        self.refusals(&marks.regions.keys().copied().collect(), units)
    }

    fn refusals(&self, planned: &BTreeSet<RegionId>, units: Vec<Unit>) -> Result<Refusals> {
        let sites: Vec<_> =
            units.into_iter().flat_map(|unit| unit.sites).map(|site| (site.place.id(), site.refusal)).collect();
        if let Some(&missing) = planned.iter().find(|&&region| sites.iter().all(|site| site.0 != region)) {
            let file = &self.catalogue[missing].unit;
            bail!(
                "the build did not compile {file} again as before: give a --clean-cmd that removes all that the build makes"
            );
        }
        Ok(sites.into_iter().filter_map(|(region, refusal)| Some((region, refusal?))).collect())
    }
}

/// Lays out what the wrappers and the plugin look for.
pub fn prepare_folder(folder: &Path, plan: &BuildPlan) -> Result<()> {
    plan.save(&folder.join(PLAN_FILE))?;
    Ok(std::os::unix::fs::symlink(payloads::PLUGIN.unpack()?, folder.join(wrapper::PLUGIN))?)
}

fn build(project: &Project, plan: &BuildPlan, what: &str) -> Result<Outcome> {
    build_with(project, plan, what, &[])
}

pub fn build_with(project: &Project, plan: &BuildPlan, what: &str, variables: &[(&str, &OsStr)]) -> Result<Outcome> {
    let _progress = Progress::start(MODULE, what);
    let scratch = project.scratch()?;
    let folder = scratch.path();
    prepare_folder(folder, plan)?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let search_path =
        std::env::join_paths([payloads::wrappers_folder()?].into_iter().chain(std::env::split_paths(&search_path)))?;
    let script = |text: &str| {
        let mut command = shell::script(text, &project.build_folder);
        command.env("PATH", &search_path).envs(variables.iter().copied());
        command
    };

    let run_logged =
        |command: &mut Command, log: &Path| watch::observe(project, command, |command| shell::logged(command, log));

    let earlier = project.recall::<Built>("built")?.map(|built| built.products).unwrap_or_default();
    let unfinished = |products| Built {
        survey_id: None,
        payloads: String::new(),
        plan: plan.clone(),
        for_census: false,
        products,
        refused: Refusals::new(),
    };
    project.remember("built", &unfinished(earlier.clone()))?;
    let clean = &project.config.clean_cmd;
    if clean.trim().is_empty() {
        // Enough to make `make` compile again, and nothing that we did not write ourselves.
        crate::products::remove(project, &earlier)?;
    } else if let (status, _) = run_logged(&mut script(clean), &project.path("logs/clean.log"))?
        && !status.success()
    {
        // Before the first build there may be no makefile yet. An object of an earlier build of ours must not stay, though:
        // it may hold probes, or other flags.
        crate::products::remove(project, &earlier)?;
        log::warn(
            MODULE,
            format_args!(
                "the clean command `{clean}` failed ({status}). {}",
                shell::tail(&project.path("logs/clean.log"))
            ),
        );
    }

    crate::products::start_list(project, folder)?;
    // By the clock of the disk, which may be a server's.
    let started = folder.metadata()?.modified()?;
    let mut command = script(&project.config.build_cmd);
    let log = project.path("logs/build.log");
    // A cached object would come without its probes.
    command.env(BUILD_FOLDER, folder).env("CCACHE_DISABLE", "1");
    let (status, footprint) = run_logged(&mut command, &log)?;
    let products = Stamps::of(files::read_paths(&folder.join(wrapper::OUTPUTS)));
    project.remember("built", &unfinished(products.clone()))?;
    crate::products::close_list(project)?;
    let advice = match plan {
        BuildPlan::Survey => "mend it and try again",
        BuildPlan::Outline(_) => {
            "it worked before the regions were outlined, so check that it can run twice, or name other regions"
        }
        BuildPlan::Hybrid(_) | BuildPlan::EarlierHybrid(..) => "check that it can run twice, and each region's flags",
        BuildPlan::Mark(_) => "check that it can run twice, and that the timing library defines the four markers",
    };
    ensure!(
        status.success(),
        "the build command `{}` failed ({status}); {advice}. {}",
        project.config.build_cmd,
        shell::tail(&log)
    );

    for flag in files::read_paths(&folder.join(wrapper::DROPPED)).iter().filter(|_| *plan == BuildPlan::Survey) {
        log::warn(
            MODULE,
            format_args!("linking without {}: cere needs a dynamic executable with its line tables", flag.display()),
        );
    }
    let units = files_ending_in(folder, "unit")?.iter().map(|path| Unit::load(path)).collect::<Result<_, _>>()?;
    let compilers: Vec<_> =
        Driver::ALL.iter().flat_map(|driver| driver.path()).flat_map(|path| path.canonicalize()).collect();
    let itself = std::env::current_exe()?;
    let takes_scripts = |program: &Path| program != itself && !compilers.iter().any(|compiler| compiler == program);
    let variables = Variables::of(&project.config.build_cmd, &footprint, takes_scripts);
    let resolved_products = products.unchanged().flat_map(Path::canonicalize);
    let made = footprint.written.iter().filter(|path| path.is_file()).cloned().chain(resolved_products);
    Ok(Outcome {
        units,
        inputs: inputs(&footprint, started),
        variables,
        made: made.map(OsString::from).collect(),
        products,
    })
}

/// What a build read or looked for, and did not write. A file's time also shows the writes of tools that cannot be watched.
fn inputs(footprint: &Footprint, started: SystemTime) -> Vec<PathBuf> {
    let opened = footprint.opened_by.iter().map(|(_, path)| path);
    // The system's own tools differ between the nodes of a cluster.
    let tools = footprint.loaded_by.iter().map(|(_, path)| path).filter(|path| !files::is_of_system(path));
    let mut inputs: BTreeSet<_> = opened.chain(tools).chain(&footprint.absent).cloned().collect();
    inputs.retain(|path| {
        let modified = path.metadata().and_then(|file| file.modified()).ok();
        let is_written = footprint.written.contains(path.canonicalize().as_ref().unwrap_or(path));
        let is_recent = modified.is_some_and(|time| (started..=SystemTime::now()).contains(&time));
        !is_written && !is_recent && !path.starts_with("/run/user")
    });
    inputs.into_iter().collect()
}
