//! Writes what `tune` has confirmed as files for a build that has no `cere`, and confirms those files in turn.
//!
//! They are first written to a scratch folder. The user's own build command builds from them there, and that build is held against the
//! plain one. Only if it has the same results and is no slower do they go to the user's folder.

mod check;
mod cmake;
mod launcher;
mod make;
mod outcome;
mod shipment;
mod summary;

pub use outcome::Outcome;

use crate::duel::{Arena, Terms};
use crate::stages::own_build::{OwnBuild, shipped_name};
use crate::stages::signature::{SIGNATURE, ensure_build_reads_no_shipped_file};
use crate::stages::{Confirmed, ProfileFiles, Tuning};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::Application;
use cere_pipeline::application::results::Comparer;
use cere_pipeline::steps::slices::ensure_same_sources;
use cere_pipeline::system::machine::cpu_field;
use cere_pipeline::system::{files, overwrite};
use cere_pipeline::toolchain::Family;
use check::Check;
use shipment::{CMAKE_FILE, LAUNCHER_FILE, MAKE_FILE, PATCH_FILE, PROFILE_FILE, SUMMARY_FILE, Shipment, TEXT_FILES};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn ship(application: &mut Application, destination: &Path) -> Result<Outcome> {
    let project = application.context().project.clone();
    let confirmed = Confirmed::slot(&project.store).load()?;
    let Confirmed {
        mut tuning,
        profile,
        hot_sources,
        compiler,
        speedup,
        may_round_differently,
        tolerance,
        check_command,
    } = confirmed.context(
        "there is nothing to ship yet: run `cere tune` first, to its end and without --region or --regions-only",
    )?;
    ensure_build_reads_no_shipped_file(application)?;
    ensure_may_write(destination)?;

    let scratch = project.store.scratch()?;
    let folder = scratch.path();
    let shipment = Shipment::of(&project.folder, &tuning, Family::of(&compiler))?;
    std::fs::write(folder.join(MAKE_FILE), make::fragment(&shipment, make::USUAL))?;
    std::fs::write(folder.join(CMAKE_FILE), cmake::script(&shipment))?;
    if let Some(launcher) = launcher::script(&shipment)? {
        std::fs::write(folder.join(LAUNCHER_FILE), launcher)?;
    }
    if let Some(path) = &mut tuning.profile {
        *path = folder.join(PROFILE_FILE);
        profile.write(path)?;
    }
    if shipment.has_patch {
        let patches: String = tuning.patches.values().map(String::as_str).collect();
        std::fs::write(folder.join(PATCH_FILE), format!("{SIGNATURE}\n{patches}"))?;
    }

    let tolerance = tolerance.unwrap_or(0.0);
    let widest_tolerance = Comparer::tolerance_of_printed(&application.context().catalogue, tolerance);
    let mut outcome = Outcome {
        tuned_speedup: speedup,
        may_round_differently,
        check_command,
        tolerance: (widest_tolerance > 0.0).then_some(widest_tolerance),
        processor: processor(),
        compiler: compiler_version(&compiler)?,
        ..Outcome::default()
    };
    if tuning != Tuning::default() {
        let mut arena = Arena::new(application, tolerance)?;
        let hot_sources = hot_sources.iter().flat_map(|source| project.folder.join(source).canonicalize());
        let own = OwnBuild::of(hot_sources.collect(), &arena.commands)?;
        let checked = confirm(
            application,
            Check { arena: &mut arena, own: &own, tuning: &tuning, folder },
            &shipment,
            &mut outcome,
        );
        Arena::leave_plain(application)?;
        checked.context("nothing is shipped")?;
    }
    if outcome.lost_duel().is_none() {
        std::fs::write(folder.join(SUMMARY_FILE), summary::text(&outcome, &shipment, &project.config.run_cmd))?;
        outcome.files = deliver(folder, destination)?;
    }
    Ok(outcome)
}

fn confirm(application: &mut Application, mut check: Check, shipment: &Shipment, outcome: &mut Outcome) -> Result<()> {
    let build = match check.build(application, shipment)? {
        Ok(build) => build,
        Err(source) => {
            let project = &application.context().project;
            let name = shipped_name(&project.folder, &source);
            outcome.files_unused = Some(format!(
                "neither {MAKE_FILE} nor {CMAKE_FILE} decides the flags of the command that compiles {}",
                name.display()
            ));
            let flags = check.tuning.for_build(project)?;
            check.arena.build(application, &flags, "Building with the shipped flags", &[])?.0
        }
    };
    ensure_same_sources(application)?;
    let plain = check.arena.plain.clone();
    ensure!(!build.is_same_program(&plain), "the flags no longer change the program. Run `cere tune` again");
    outcome.measured = Some(check.arena.duel(application, [&plain, &build], Terms::fine(None))?);
    if let Some(command) = outcome.check_command.as_deref().filter(|_| outcome.lost_duel().is_none()) {
        outcome.check = Some(check.arena.duel(application, [&plain, &build], Terms::fine(Some(command)))?);
    }
    Ok(())
}

/// A virtual machine may give several generations of processors one name, so the numbers follow it.
fn processor() -> String {
    let [name, family, model] = ["model name", "cpu family", "model"].map(cpu_field);
    format!("{name} (family {family}, model {model})")
}

fn compiler_version(compiler: &Path) -> Result<String> {
    let output = Command::new(compiler).arg("--version").output()?;
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().into())
}

/// A profile has no room for our signature, so it counts as ours beside a fragment of ours.
fn ensure_may_write(destination: &Path) -> Result<()> {
    let advice = "name another folder with -o";
    ensure!(destination.is_dir() || !destination.exists(), "{} is no folder: {advice}", destination.display());
    for name in TEXT_FILES {
        overwrite::check_signature(&destination.join(name), advice, SIGNATURE)?;
    }
    let profile = destination.join(PROFILE_FILE);
    ensure!(
        !profile.exists() || destination.join(MAKE_FILE).exists(),
        "{} is not ours to replace: {advice}",
        profile.display()
    );
    Ok(())
}

/// Also removes what an earlier shipment had and this one has not.
fn deliver(scratch: &Path, destination: &Path) -> Result<Vec<PathBuf>> {
    let mut written = Vec::new();
    for name in TEXT_FILES {
        let path = destination.join(name);
        if scratch.join(name).exists() {
            let bytes = std::fs::read(scratch.join(name))?;
            write_atomically(&path, 0o666, |file| file.write_all(&bytes))?;
            written.push(path);
        } else {
            files::remove_if_there(&path)?;
        }
    }
    let profile = scratch.join(PROFILE_FILE);
    let content = if profile.exists() { ProfileFiles::read(&profile)? } else { ProfileFiles::default() };
    content.write(&destination.join(PROFILE_FILE))?;
    written.extend(profile.exists().then(|| destination.join(PROFILE_FILE)));
    Ok(written)
}
