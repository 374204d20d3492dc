//! Opens a slice in gdb, with the edited units in the place of the captured ones.

use crate::compile::CompiledUnit;
use crate::forecast::SlicedRun;
use crate::forecast::binding::Process;
use anyhow::{Context, Result};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::Carried;
use cere_pipeline::payloads;
use cere_replay_protocol::{DEBUGGED_UNITS, DebuggedUnits, GDB_COMMANDS};
use object::{Object, ObjectSegment};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

/// Returns when the user has left gdb. It first stops at one of the `lines`.
pub fn open(run: &SlicedRun, position: usize, units: &[CompiledUnit], lines: BTreeSet<(PathBuf, u32)>) -> Result<()> {
    let member = &run.slices.members[position];
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("units");
    DebuggedUnits(Process::of(&run.slices, member).bind(units)).save(&file)?;

    let mut script = String::from("set confirm off\nset pagination off\nhandle SIGSYS nostop noprint pass\nrun\n");
    for (name, start) in &member.objects {
        let Ok(kept) = Carried::load(&run.files.object(name)) else { continue };
        let first_address =
            object::File::parse(&*kept.expanded()?)?.segments().next().map_or(0, |segment| segment.address());
        writeln!(script, "add-symbol-file {:?} -o {:#x}", kept.unpack(folder.path())?, start - first_address)?;
    }
    writeln!(script, "source {}", file.with_extension(GDB_COMMANDS).display())?;
    for (path, line) in lines {
        writeln!(script, "tbreak -source {:?} -line {line}", path.file_name().unwrap_or_default())?;
    }
    script += "continue\n";
    let script_file = folder.path().join("script");
    std::fs::write(&script_file, script)?;

    let mut gdb = Command::new("gdb");
    gdb.env(DEBUGGED_UNITS, &file)
        .arg("--quiet")
        .arg("--command")
        .arg(script_file)
        .arg("--args")
        .arg(payloads::loader()?);
    gdb.arg(format!("--worker={position}"))
        .arg(format!("--timeout={}", u32::MAX))
        .arg("--dumps")
        .arg(run.files.codelet());
    cere_pipeline::system::shell::in_foreground(&mut gdb).context("cannot start gdb: install it")
}
