//! `doctor`: tries what the other commands need.

use anyhow::{Context, Result, ensure};
use cere_dumps_format::plan::{BUILD_FOLDER, BuildPlan};
use cere_pipeline::toolchain::{Driver, LLVM_MAJOR};
use cere_pipeline::{machine, payloads, shell, table};
use cere_process::{Addr, sys};
use serde::Serialize;
use std::process::{Command, ExitCode, Stdio};

#[derive(Serialize)]
struct Check {
    name: String,
    /// `ok`, `warning` when something works less well, or `missing`.
    status: &'static str,
    /// What is wrong, and what mends it.
    advice: Option<String>,
}

fn check(name: &str, severity: &'static str, outcome: Result<()>) -> Check {
    let advice = outcome.err().map(|error| format!("{error:#}"));
    Check { name: name.into(), status: if advice.is_some() { severity } else { "ok" }, advice }
}

/// Compiles and links a small program through the wrapper, with the plugin loaded.
fn compiles(driver: Driver) -> Result<()> {
    let (compiler, run) =
        (driver.path()?, |command: &mut Command| shell::finish(command.stdout(Stdio::piped()).stderr(Stdio::piped())));
    let version = String::from_utf8_lossy(&run(Command::new(&compiler).arg("--version"))?.stdout).into_owned();
    ensure!(
        version.contains(&format!(" version {LLVM_MAJOR}.")),
        "{} is {:?}, and this cere needs version {LLVM_MAJOR}: set CERE_LLVM_BIN to that one's folder",
        compiler.display(),
        version.lines().next().unwrap_or_default()
    );
    let (file, text) = match driver {
        Driver::C => ("trial.c", "#include <stdio.h>\nint main(void) { return puts(\"\") < 0; }\n"),
        Driver::Cxx => ("trial.cpp", "#include <new>\nint main() { delete new int; }\n"),
        Driver::Fortran => ("trial.f90", "print *, 1\nend\n"),
    };
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    std::fs::write(folder.join(file), text)?;
    cere_pipeline::steps::build::prepare_folder(folder, &BuildPlan::Survey)?;
    let wrapper = payloads::wrappers_folder()?.join(driver.wrapper());
    let output = run(Command::new(wrapper).arg(file).current_dir(folder).env(BUILD_FOLDER, folder))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "cannot build a small program ({}): run `sudo apt-get install build-essential {}`; the plugin needs LLVM {LLVM_MAJOR}",
        said.lines().next().unwrap_or_default(),
        driver.package()
    );
    Ok(())
}

#[allow(unsafe_code)]
fn has_userfaultfd() -> Result<()> {
    // SAFETY: neither call takes memory, and the descriptor is closed at once.
    let opened = unsafe {
        let user_mode_only = sys::call(nix::libc::SYS_userfaultfd, [1]);
        user_mode_only
            .or_else(|_| sys::call(nix::libc::SYS_userfaultfd, []))
            .and_then(|file| sys::call(nix::libc::SYS_close, [file]))
    };
    opened.map(drop).ok().context(
        "denied, so captures use mprotect and take longer; in Docker, `--security-opt seccomp=unconfined` allows it",
    )
}

fn reads_own_memory() -> Result<()> {
    let (original, mut copy) = ([7u8], [0]);
    let copied = sys::peek(Addr::of(original.as_ptr()), &mut copy);
    copied.ok().context("denied, so nothing can be sampled or verified; in Docker, `--cap-add SYS_PTRACE` allows it")
}

fn has_seccomp() -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status")
        .context("cannot read /proc: run `sudo mount -t proc proc /proc`")?;
    ensure!(status.contains("Seccomp:"), "replays cannot be kept from files: boot a kernel with CONFIG_SECCOMP_FILTER");
    Ok(())
}

fn has_steady_clock() -> Result<()> {
    let steady = machine::cpu_field("flags").split(' ').any(|flag| flag == "constant_tsc");
    ensure!(
        steady,
        "it may follow the processor's frequency; in a virtual machine, pass the host's through (QEMU: `-cpu host`)"
    );
    Ok(())
}

pub fn doctor(json: bool) -> Result<ExitCode> {
    let checks = [
        check("cache folder", "missing", payloads::CAPTURE.unpack().map(drop)),
        check("C compiler", "missing", compiles(Driver::C)),
        check("C++ compiler", "warning", compiles(Driver::Cxx)),
        check("Fortran compiler", "warning", compiles(Driver::Fortran)),
        check("seccomp", "missing", has_seccomp()),
        check("process_vm_readv", "missing", reads_own_memory()),
        check("userfaultfd", "warning", has_userfaultfd()),
        check("time-stamp counter", "warning", has_steady_clock()),
    ];
    let ready = checks.iter().all(|check| check.status != "missing");
    table::print_result(json, &serde_json::json!({ "ready": ready, "llvm": LLVM_MAJOR, "checks": checks }), |_| {
        let row = |check: &Check| [check.name.clone(), check.status.into(), check.advice.clone().unwrap_or_default()];
        table::render(["check", "status", ""], checks.iter().map(row))
    })?;
    Ok(if ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
