//! Captures one process that was started by hand: the executable of a `CERE_MODE=dump` build.

use super::build::Survey;
use super::capture::{Captures, collect, save_dump};
use super::objects::Keeper;
use crate::config::Config;
use crate::options::DEFAULT_MAX_DUMP_BYTES;
use crate::project::{Project, working_folder};
use crate::{log, payloads};
use anyhow::{Context, Result, bail, ensure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::marks::tag;
use cere_dumps_format::plan::{CapturePlan, PLAN_FILE, RUN_FOLDER, RunPlan, Target, Task, TracedCommands, mpi_rank};
use cere_dumps_format::store::Packer;
use cere_dumps_format::{Invocation, RegionId};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const MODULE: &str = "Capture";
/// No trace has told how long an invocation takes.
const TIMEOUT_SECONDS: u64 = 3600;

#[derive(clap::Args)]
pub struct Process {
    region: String,
    #[arg(long, value_delimiter = ',')]
    invocation: Vec<Invocation>,
    executable: PathBuf,
    /// With the program's own name first.
    #[arg(last = true, required = true)]
    arguments: Vec<OsString>,
}

/// The regions that the build has tagged with `name`, in the executable and the libraries that it is linked with.
fn tagged(executable: &Path, name: &str) -> Result<BTreeSet<RegionId>> {
    // As `ldd` does: the dynamic linker lists them, and starts nothing.
    let listed = Command::new(executable).env("LD_TRACE_LOADED_OBJECTS", "1").output();
    let listed =
        String::from_utf8_lossy(&listed.with_context(|| executable.display().to_string())?.stdout).into_owned();
    let libraries = listed.lines().filter_map(|line| line.rsplit_once(" (")?.0.rsplit(" => ").next());
    let tag = tag(name);
    let in_file = |bytes: Vec<u8>| {
        let id =
            |at: usize| u64::from_str_radix(str::from_utf8(bytes.get(at + tag.len()..)?.get(..16)?).ok()?, 16).ok();
        memchr::memmem::find_iter(&bytes, &tag).filter_map(id).map(RegionId).collect::<Vec<_>>()
    };
    let files = libraries.map(|path| Path::new(path.trim())).chain([executable]);
    Ok(files.filter_map(|path| std::fs::read(path).ok()).flat_map(in_file).collect())
}

#[allow(unsafe_code)]
fn end_with_us(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?)) }
}

/// Exits as the process did, unless it succeeded and the capture did not.
pub fn capture(Process { region: name, invocation, executable, arguments }: Process) -> Result<ExitCode> {
    let (regions, folder) = (Vec::from_iter(tagged(&executable, &name)?), working_folder()?);
    ensure!(regions.len() <= 1, "{} loops of this program are called {name}: use `cere capture`", regions.len());
    if regions.is_empty() {
        // A build may run tools of its own, which were linked in the same way.
        let program = executable.display();
        log::warn(
            MODULE,
            format_args!(
                "{program} holds no region {name}, so nothing is captured. Check the name, and \
            that the build compiled everything; a region behind `dlopen` needs `cere capture`"
            ),
        );
    }
    let invocations = BTreeSet::from_iter(invocation);
    let target = |region, invocation| Target {
        region,
        process: None,
        invocation,
        spare_for: None,
        timeout_seconds: TIMEOUT_SECONDS,
    };
    let targets: Vec<_> =
        regions.iter().flat_map(|&one| invocations.iter().map(move |&number| target(one, number))).collect();
    let plan = CapturePlan {
        targets: targets.clone(),
        traced: TracedCommands(BTreeSet::new()),
        max_dump_bytes: DEFAULT_MAX_DUMP_BYTES,
        rank: 0,
        first_touch: Vec::new(),
        // Nothing here says which kind it is, and OpenMP's threads may as well start a little early.
        parallel: regions.iter().copied().collect(),
    };
    let scratch = tempfile::tempdir()?;
    RunPlan { regions, task: Task::Capture(plan) }.save(&scratch.path().join(PLAN_FILE))?;
    let mut command = Command::new(&executable);
    command.arg0(&arguments[0]).args(&arguments[1..]).env(RUN_FOLDER, scratch.path());
    let status = end_with_us(&mut command).env("LD_PRELOAD", payloads::CAPTURE.preload()?).status()?;

    if !targets.is_empty() && mpi_rank().is_none_or(|rank| rank == 0) {
        let project = Project::open(folder, Config::new(String::new(), String::new()))?;
        save(&project, &name, &targets, scratch.path())?;
    }
    Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
}

fn save(project: &Project, name: &str, targets: &[Target], run: &Path) -> Result<()> {
    // These dumps are not of the configured run, so `cere` must not take them for its own.
    let catalogue = project.recall::<Survey>("survey")?.map(|survey| survey.catalogue).unwrap_or_default();
    for (region, _) in catalogue.iter().filter(|(_, region)| region.name == name) {
        for record in ["", "-untraced"].map(|end| format!("captures/{region}{end}")) {
            if let Some(mut captures) = project.recall::<Captures>(&record)? {
                captures.disown(targets.iter().map(|target| target.invocation));
                project.remember(&record, &captures)?;
            }
        }
    }
    let (store, mut failures) = (project.store(), Vec::new());
    let (mut packer, mut keeper) = (Packer::new(&store), Keeper::default());
    for (position, Target { invocation, .. }) in targets.iter().enumerate() {
        let path = project.dump_path(name, *invocation);
        match collect(run, position, &mut packer)? {
            Some(Ok(dump)) => {
                save_dump(&dump, &mut keeper, &path, false)?;
                log::info(MODULE, format_args!("Saved {}", path.display()));
            }
            Some(Err(failure)) => failures.push(format!("invocation {invocation}: {failure}")),
            None => failures.push(format!("invocation {invocation}: the run did not reach it")),
        }
    }
    if !failures.is_empty() {
        bail!("{name} cannot be captured: {}", failures.join("; "));
    }
    Ok(())
}
