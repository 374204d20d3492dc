//! What a build plan changes in a compiler's command, and what the wrapper reports back through the plan's folder.

use super::arguments::Call;
use super::linking;
use crate::toolchain::Driver;
use anyhow::{Context, Result};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::marks::{Around, Marks};
use cere_dumps_format::plan::{
    ADDED_LINE_TABLES, AddedFlags, BUILD_FOLDER, BuildPlan, PLAN_FILE, Role, SliceBuild, TYPED_FLAGS, TYPED_SOURCES,
};
use cere_dumps_format::region::digest;
use cere_dumps_format::unit::{self, COMMAND_KEY, HEADER_LIST};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The link to the plugin, in the plan's folder.
pub const PLUGIN: &str = "plugin.so";
/// The list of the files that the build wrote, in the plan's folder.
pub const OUTPUTS: &str = "outputs";
/// The list of the flags that the wrapper left out, in the plan's folder.
pub const DROPPED: &str = "dropped";

/// A static executable cannot load our library, and a stripped one has lost its regions' labels.
const STATIC_OR_STRIPPING_FLAGS: [&str; 8] =
    ["-static", "--static", "-static-pie", "-s", "-Wl,-s", "-Wl,--strip-all", "-Wl,-S", "-Wl,--strip-debug"];

/// flang lets no later `-g` raise one of these.
const DEBUG_LEVELS: [&str; 5] = ["-g0", "-g1", "-g2", "-g3", "-gline-tables-only"];

#[derive(Default)]
pub struct FlagChanges {
    pub added: Vec<OsString>,
    pub removed: Vec<&'static str>,
    /// This runs in the place of the compiler that was called.
    pub compiler: Option<PathBuf>,
}

/// Sets the variables of `command` for the plan in `folder`, and returns how its flags must change.
pub fn follow_plan(
    driver: Driver,
    call: &Call,
    folder: &Path,
    allows_plugin: bool,
    command: &mut Command,
) -> Result<FlagChanges> {
    command.env(BUILD_FOLDER, folder);
    let plan = BuildPlan::load(&folder.join(PLAN_FILE))?;
    let mut changes = FlagChanges::default();

    if call.compiles() && needs_plugin(&plan) {
        if allows_plugin {
            changes.added.push(plugin_flag(&folder.join(PLUGIN)));
        }
        if !call.has_line_tables {
            command.env(ADDED_LINE_TABLES, "1");
        }
        if matches!(&plan, BuildPlan::Slices(slices) if slices.describes_variables()) {
            changes.removed.extend(DEBUG_LEVELS.into_iter().filter(|flag| call.has_flag(flag)));
            changes.added.push("-g".into());
            // Otherwise a class is described only in the unit that holds its constructor.
            changes.added.extend((driver != Driver::Fortran).then(|| "-fstandalone-debug".into()));
        } else if !call.has_line_tables {
            changes.added.push("-gline-tables-only".into());
        }
        let keeps_debug_flags = plan.is_for_user() && call.has_line_tables;
        if call.splits_debug_information && !keeps_debug_flags {
            changes.added.push("-gno-split-dwarf".into());
        }
        let sources: Vec<_> = call.sources().collect();
        command.env(TYPED_SOURCES, sources.join(OsStr::new("\n")));
        command.env(TYPED_FLAGS, call.optimiser_flags().join(OsStr::new("\n")));
    }

    if call.compiles() && matches!(&plan, BuildPlan::Slices(SliceBuild { role: Role::Captured(_), .. })) {
        let key = record_command(driver.wrapper().into(), call, folder)?;
        command.env(COMMAND_KEY, key.to_string());
        command.env("CC_PRINT_HEADERS", "1").env(HEADER_LIST, folder.join(format!("{key:016x}.headers")));
    }

    if let BuildPlan::Flags(flags) = &plan
        && (call.compiles() || call.links())
    {
        record_command(driver.wrapper().into(), call, folder)?;
        add_tuned_flags(flags, driver, call, &mut changes);
    }

    if call.makes_executable()
        && let BuildPlan::Mark(Marks { around: Around::Markers(markers), .. }) = &plan
    {
        changes.added.extend(linking::markers(markers)?);
    }

    prepare_outputs(&plan, call, folder, &mut changes)?;
    Ok(changes)
}

/// Lists what the call writes. Unless the build is the user's own, it also makes a linked file fit to be captured.
pub(super) fn prepare_outputs(plan: &BuildPlan, call: &Call, folder: &Path, changes: &mut FlagChanges) -> Result<()> {
    if call.links() && !plan.is_for_user() {
        // Lazy binding would make the first call differ from the rest, and tie a dump to this processor's state size.
        // What is read-only after relocation, such as the table of a region's IR, goes into every dump.
        changes.added.push("-Wl,-z,now,-z,relro".into());
        let dropped: Vec<_> = STATIC_OR_STRIPPING_FLAGS.into_iter().filter(|flag| call.has_flag(flag)).collect();
        changes.removed.extend(&dropped);
        // The user need not hear of the flags that `configure` merely tries.
        let is_configure_test = call.outputs().iter().any(|output| output.ends_with("conftest"));
        let reported = if is_configure_test { &[] } else { dropped.as_slice() };
        append(&folder.join(DROPPED), reported.iter().map(OsStr::new))?;
    }

    let outputs: Vec<_> = call.outputs().into_iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    append(&folder.join(OUTPUTS), outputs.iter().map(|path| path.as_os_str()))?;
    Ok(())
}

pub(super) fn add_tuned_flags(flags: &AddedFlags, driver: Driver, call: &Call, changes: &mut FlagChanges) {
    let sources: Vec<_> = call.sources().flat_map(std::fs::canonicalize).collect();
    changes.added.extend(flags.of_command(driver == Driver::Fortran, &sources).into_iter().map(OsString::from));
    changes.compiler = flags.compiler_of(driver == Driver::Cxx, &sources).map(Path::to_owned);
}

/// Saves the command for whoever compiles its units again, and returns its key.
pub(super) fn record_command(compiler: OsString, call: &Call, folder: &Path) -> Result<u64> {
    let mut command =
        unit::Command { key: 0, compiler, folder: std::env::current_dir()?.into(), arguments: call.words_without(&[]) };
    command.key = digest(&command.seal());
    command.save(&command_file(folder, command.key))?;
    Ok(command.key)
}

/// Where the command with this key is saved, in the folder of a build for slices.
pub fn command_file(folder: &Path, key: u64) -> PathBuf {
    folder.join(format!("{key:016x}.command"))
}

fn needs_plugin(plan: &BuildPlan) -> bool {
    match plan {
        BuildPlan::Hybrid(hybrid) => !hybrid.regions.is_empty() || !hybrid.comments.is_empty(),
        BuildPlan::Flags(_) => false,
        _ => true,
    }
}

pub fn plugin_flag(plugin: &Path) -> OsString {
    let mut flag = OsString::from("-fpass-plugin=");
    flag.push(plugin);
    flag
}

/// Adds entries to a list, each ending in a NUL. It writes them all at once, because compilers run in parallel.
pub fn append<'a>(path: &Path, entries: impl Iterator<Item = &'a OsStr>) -> Result<()> {
    let mut bytes = Vec::new();
    for entry in entries {
        bytes.extend_from_slice(entry.as_bytes());
        bytes.push(0);
    }
    let file = File::options().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(&bytes)).with_context(|| format!("cannot write {}", path.display()))
}
