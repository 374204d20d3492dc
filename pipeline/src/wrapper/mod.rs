//! `cerec`, `cerec++` and `ceref`: add a few flags, and become clang or flang.
//!
//! Nothing passes through bitcode files or a second process, so whatever the compiler accepts, the wrapper does.

pub mod arguments;
mod by_hand;
mod fortran;
pub mod fusion;
pub mod linking;
mod mode;
mod stand_in;
mod tuned;
pub mod variables;

use crate::toolchain::Driver;
use anyhow::{Context, Result};
use arguments::Call;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::marks::{Around, Marks};
use cere_dumps_format::plan::{ADDED_LINE_TABLES, BUILD_FOLDER, BuildPlan, PLAN_FILE, TYPED_FLAGS, TYPED_SOURCES};
use mode::Mode;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::path::Path;
use std::process::Command;

/// In the build's folder: a link to the plugin, the files that were written, and the flags that were left out.
pub const PLUGIN: &str = "plugin.so";
pub const OUTPUTS: &str = "outputs";
pub const DROPPED: &str = "dropped";

/// A static executable cannot load our library, and a stripped one has lost its regions' labels.
const IN_THE_WAY: [&str; 8] =
    ["-static", "--static", "-static-pie", "-s", "-Wl,-s", "-Wl,--strip-all", "-Wl,-S", "-Wl,--strip-debug"];

pub fn run(driver: Driver, mut given: Vec<OsString>) -> Result<Infallible> {
    // `cere` has a plan of its own for each of its builds.
    let is_ours = std::env::var_os(BUILD_FOLDER).is_some();
    let mode = if is_ours { None } else { Mode::of_environment()? };
    if (is_ours || mode.is_some()) && Call::parse(&given).compiles() {
        add(&mut given, variables::flags()?);
    }
    if let Some(mode) = mode
        && let Some(code) = by_hand::run(&mode, driver, given.clone())?
    {
        std::process::exit(code);
    }
    let mut command = command(driver, given)?;
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

pub fn command(driver: Driver, given: Vec<OsString>) -> Result<Command> {
    command_in(driver, given, std::env::var_os(BUILD_FOLDER).as_deref().map(Path::new))
}

/// Ours go last, to win over `-g0` and to follow the objects; but what follows `--` is a file.
fn add(given: &mut Vec<OsString>, added: Vec<OsString>) {
    let end = given.iter().position(|word| word == "--").unwrap_or(given.len());
    given.splice(end..end, added);
}

/// `folder` holds the build's plan.
fn command_in(driver: Driver, mut given: Vec<OsString>, folder: Option<&Path>) -> Result<Command> {
    let fusion = fusion::Fusion::take(driver, &mut given)?;
    let call = Call::parse(&given);
    let driver = if driver == Driver::C && call.has_fortran() { Driver::Fortran } else { driver };
    let compiler = driver.path()?;
    let (mut command, mut added) = (Command::new(&compiler), Vec::<OsString>::new());
    let mut unwanted = Vec::new();
    if call.links() && driver != Driver::Fortran && fortran::needs_runtime(&call) {
        added.extend(crate::toolchain::fortran_runtime(&compiler));
    }
    if call.links()
        && (driver == Driver::Fortran || !added.is_empty())
        && fortran::asks_for_absent_gnu_runtime(&call, &compiler)
    {
        unwanted.push(fortran::GNU_RUNTIME);
    }

    if let Some(fusion) = fusion {
        added.extend(fusion.prepare(&call, &mut command)?);
    }
    if let Some(folder) = folder {
        command.env(BUILD_FOLDER, folder);
        let plan = BuildPlan::load(&folder.join(PLAN_FILE))?;
        // A hybrid is handed over to the user, so it is compiled and linked as the command says.
        let hybrid = if let BuildPlan::Hybrid(hybrid) = &plan { Some(hybrid) } else { None };
        let needs_plugin = hybrid.is_none_or(|hybrid| !hybrid.regions.is_empty() || !hybrid.comments.is_empty());
        if call.compiles() && needs_plugin {
            let mut plugin = OsString::from("-fpass-plugin=");
            plugin.push(folder.join(PLUGIN));
            added.push(plugin);
            if !call.has_line_tables {
                added.push("-gline-tables-only".into());
                command.env(ADDED_LINE_TABLES, "1");
            }
            if call.splits_debug_information && (hybrid.is_none() || !call.has_line_tables) {
                added.push("-gno-split-dwarf".into());
            }
            command.env(TYPED_SOURCES, call.sources().collect::<Vec<_>>().join(OsStr::new("\n")));
            command.env(TYPED_FLAGS, call.optimiser_flags().join(OsStr::new("\n")));
        }
        if call.links() && hybrid.is_none() {
            // Lazy binding would make the first call differ from the rest, and tie a dump to this processor's state size.
            // What is read-only after relocation, such as the table of a region's IR, goes into every dump.
            added.push("-Wl,-z,now,-z,relro".into());
            let dropped: Vec<_> = IN_THE_WAY.into_iter().filter(|flag| call.has_flag(flag)).collect();
            let is_trial = call.outputs().iter().any(|output| output.ends_with("conftest"));
            append(&folder.join(DROPPED), dropped.iter().filter(|_| !is_trial).map(OsStr::new))?;
            unwanted.extend(dropped);
        }
        if call.makes_executable()
            && let BuildPlan::Mark(Marks { around: Around::Markers(markers), .. }) = plan
        {
            added.extend(linking::markers(&markers)?);
        }
        let outputs: Vec<_> = call.outputs().into_iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        append(&folder.join(OUTPUTS), outputs.iter().map(|path| path.as_os_str()))?;
    }

    if !unwanted.is_empty() {
        given = call.words_without(&unwanted);
    }
    add(&mut given, added);
    command.args(given);
    Ok(command)
}

/// Adds entries that each end in a NUL, in one write, because compilers run in parallel.
pub fn append<'a>(path: &Path, entries: impl Iterator<Item = &'a OsStr>) -> Result<()> {
    let bytes: Vec<u8> = entries.flat_map(|entry| entry.as_bytes().iter().copied().chain([0])).collect();
    let written =
        std::fs::File::options().append(true).create(true).open(path).and_then(|mut file| file.write_all(&bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}
