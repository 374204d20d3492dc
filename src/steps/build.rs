//! Builds the application under a plan, with the wrappers on `PATH`.

pub mod grounds;

use super::{Steps, key_of};
use crate::catalogue::Catalogue;
use crate::log::{self, Progress};
use crate::project::{Project, files_ending_in};
use crate::stamps::Stamps;
use crate::toolchain::Driver;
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

const MODULE: &str = "Build";
/// What makefiles and compilers read without its being written in any command.
const IMPLICIT_VARIABLES: &str =
    "$CC $CXX $FC $F77 $CPPFLAGS $CFLAGS $CXXFLAGS $FFLAGS $FCFLAGS $LDFLAGS $LDLIBS $LIBS $CPATH $LIBRARY_PATH";

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The same for the same commands and inputs.
    pub id: u64,
    pub(super) key: u64,
    pub inputs: Stamps,
    /// What the build looked for and did not find, such as a header that would hide another.
    absent: Vec<OsString>,
    /// The source files beside those that were compiled, which a wildcard would take.
    neighbours: BTreeSet<OsString>,
    pub build_seconds: f64,
    pub catalogue: Catalogue,
}
record!(Survey, b"CERESURV", "survey");

fn neighbours(catalogue: &Catalogue) -> BTreeSet<OsString> {
    let kinds: BTreeSet<_> = catalogue
        .iter()
        .map(|(_, region)| Path::new(&region.unit))
        .map(|unit| (unit.parent(), unit.extension()))
        .collect();
    let of_kind = |(folder, extension): (Option<&Path>, _)| {
        let files = folder.and_then(|folder| std::fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        files.map(|entry| entry.path()).filter(move |path| path.extension() == extension)
    };
    kinds.into_iter().flat_map(of_kind).map(OsString::from).collect()
}

impl Survey {
    pub(super) fn first_change(&self) -> Option<PathBuf> {
        let appeared = || self.absent.iter().map(PathBuf::from).find(|path| path.is_file());
        let added = || neighbours(&self.catalogue).difference(&self.neighbours).next().map(PathBuf::from);
        self.inputs.first_changed().map(Path::to_owned).or_else(appeared).or_else(added)
    }
}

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
    pub products: Stamps,
}

pub(super) fn key(project: &Project) -> u64 {
    let compilers = Driver::ALL
        .map(|driver| driver.path().ok().map(|path| (path.metadata().and_then(|file| file.modified()).ok(), path)));
    let (config, setting) = (&project.config, format!("{compilers:?}{:?}", project.build_folder));
    let setting = setting + &wrapper::variables::setting();
    key_of(&[config.build_cmd.clone(), config.clean_cmd.clone(), IMPLICIT_VARIABLES.into(), setting])
}

/// The application's loops and functions, from the plain build.
pub fn survey(project: &Project, afresh: bool) -> Result<Survey> {
    let key = key(project);
    if let Some(known) = project.recall::<Survey>("survey")?.filter(|_| !afresh) {
        match known.first_change() {
            None if known.key == key => return Ok(known),
            None => log::info(MODULE, "The commands, the flags or the compiler have changed"),
            Some(path) => log::info(MODULE, format_args!("{} has changed", path.display())),
        }
    }
    let started = std::time::Instant::now();
    let Outcome { mut units, inputs, products } = build(project, &BuildPlan::Survey, "Building the plain application")?;
    let build_seconds = started.elapsed().as_secs_f64();
    // The programs by which `configure` and CMake try the compiler.
    let is_trial = |path: &str| {
        ["/conftest.", "/CMakeScratch/", "/CMakeTmp/", "CompilerId", "CompilerABI"]
            .iter()
            .any(|mark| path.contains(mark))
    };
    units.retain(|unit| !is_trial(&unit.absolute_path));
    if units.is_empty() {
        bail!(
            "the build compiled nothing with cerec, cerec++ or ceref. Name them as its compilers, as in `make CC=cerec` or \
             `cmake -DCMAKE_C_COMPILER=cerec`, and give a --clean-cmd that removes what is already built. {}",
            shell::tail(&project.path("logs/build.log"))
        );
    }
    let absent = inputs.iter().filter(|path| !path.exists()).map(OsString::from).collect();
    // A source counts even if the build touches it.
    let inputs = Stamps::of(inputs.into_iter().chain(units.iter().map(|unit| unit.absolute_path.clone().into())));
    let catalogue = Catalogue::of(units);
    let sites: Vec<_> = catalogue.iter().map(|(id, _)| id).collect();
    let survey = Survey {
        id: key_of(&[format!("{key} {} {sites:?}", inputs.digest())]),
        key,
        inputs,
        absent,
        neighbours: neighbours(&catalogue),
        build_seconds,
        catalogue,
    };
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
    /// Whether the build or the run reads `file`, or the build makes it.
    pub fn belongs_to_application(&self, file: &Path) -> Result<bool> {
        let is_product = self.project.recall::<Built>("built")?.is_some_and(|built| built.products.includes(file));
        Ok(is_product || self.sources.includes(file) || self.inputs.files.includes(file))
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
        self.inputs.forget_outputs(&self.project)?;
        let outcome = build(&self.project, plan, what);
        self.inputs.forget_outputs(&self.project)?;
        outcome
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
        if let Some(Built { plan: BuildPlan::Outline(held), for_census: was_census, refused, .. }) = self.built()?
            && (held == *wanted || (!was_census && held.is_superset(wanted)))
        {
            return Ok(refused);
        }
        let planned: BTreeSet<_> = if for_census { wanted.clone() } else { wanted | &self.known_choice()? };
        let what = format!(
            "Building with {} outlined",
            log::count(planned.len(), if for_census { "candidate" } else { "region" })
        );
        let plan = BuildPlan::Outline(planned.clone());
        let Outcome { units, products, .. } = self.rebuild(&plan, &what)?;
        let refused = self.refusals(&planned, units)?;
        note_built(&self.project, self.survey_id, plan, for_census, products, refused.clone())?;
        Ok(refused)
    }

    /// Builds with each region's own flags, and returns what the compilers wrote. With no regions, that is the plain build.
    pub(super) fn build_hybrid(
        &mut self,
        regions: &BTreeMap<RegionId, impl Clone + Into<Tuning>>,
    ) -> Result<Vec<PathBuf>> {
        let what = match regions.len() {
            0 => "Building the plain application".into(),
            count => format!("Building with {} tuned", log::count(count, "region")),
        };
        let tunings = regions.iter().map(|(&region, tuning)| (region, tuning.clone().into())).collect();
        let plan = BuildPlan::Hybrid(Hybrid { cere: std::env::current_exe()?, regions: tunings, comments: Vec::new() });
        let Outcome { units, products, .. } = self.rebuild(&plan, &what)?;
        if let Some((&region, reason)) = self.refusals(&regions.keys().copied().collect(), units)?.first_key_value() {
            bail!("{} cannot have flags of its own: {reason}", self.catalogue[region].name);
        }
        Ok(products.unchanged().map(Path::to_owned).collect())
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
    let (folder, reads) = (scratch.path(), scratch.path().join("reads"));
    prepare_folder(folder, plan)?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let search_path =
        std::env::join_paths([payloads::wrappers_folder()?].into_iter().chain(std::env::split_paths(&search_path)))?;
    let script = |text: &str| {
        let mut command = shell::script(text, &project.build_folder);
        command.env("PATH", &search_path).envs(variables.iter().copied());
        command
    };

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
    } else if let status = shell::logged(&mut script(clean), &project.path("logs/clean.log"))?
        && !status.success()
    {
        // Before the first build there may be no makefile yet. Whether everything was compiled again is checked later.
        log::warn(
            MODULE,
            format_args!(
                "the clean command `{clean}` failed ({status}). {}",
                shell::tail(&project.path("logs/clean.log"))
            ),
        );
    }

    std::fs::write(&reads, "")?;
    crate::products::start_list(project, folder)?;
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let started = modified(&reads);
    let (mut command, log) = (script(&project.config.build_cmd), project.path("logs/build.log"));
    command.env(BUILD_FOLDER, folder).env("CERE_READS_LIST", &reads).env("LD_PRELOAD", payloads::READS.preload()?);
    // A cached object would come without its probes.
    let status = shell::logged(command.env("CCACHE_DISABLE", "1"), &log)?;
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
    let own_files = [project.path(""), project.folder.join("cere.log")];
    let is_input = |path: &PathBuf| {
        let is_volatile = ["/proc", "/sys", "/dev", "/run"]
            .map(Path::new)
            .into_iter()
            .chain(own_files.iter().map(PathBuf::as_path))
            .any(|root| path.starts_with(root));
        !is_volatile && (modified(path) < started || modified(path) > Some(std::time::SystemTime::now()))
    };
    let units = files_ending_in(folder, "unit")?.iter().map(|path| Unit::load(path)).collect::<Result<_, _>>()?;
    Ok(Outcome { units, inputs: files::read_paths(&reads).into_iter().filter(is_input).collect(), products })
}
