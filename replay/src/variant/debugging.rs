//! Runs a slice with recompiled units under gdb. [`cere_replay_protocol::DEBUGGED_UNITS`] describes the arrangement.

use super::SliceBench;
use crate::replay::Replay;
use crate::traps::{self, MemoryCalls};
use anyhow::Result;
use cere_dumps_format::envelope::Record;
use cere_process::arch::stop_in_debugger;
use cere_replay_protocol::{DebuggedUnits, GDB_COMMANDS};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

pub fn run(replay: &mut Replay, file: &Path) -> Result<()> {
    let DebuggedUnits(units) = DebuggedUnits::load(file)?;
    let mut bench = SliceBench::new(replay)?;
    let placed = bench.place(&units, 0)?;

    let mut commands = String::new();
    for (position, (unit, placed)) in units.iter().zip(&placed.placed).enumerate() {
        let object = file.with_file_name(format!("{position}.o"));
        std::fs::write(&object, &unit.bytes)?;
        write!(commands, "add-symbol-file {object:?}")?;
        let mut named = BTreeSet::new();
        for (name, start) in placed.sections(&unit.bytes)?.into_iter().filter(|(name, _)| named.insert(name.clone())) {
            write!(commands, " -s {name} {:#x}", start.0)?;
        }
        commands.push('\n');
    }
    std::fs::write(file.with_extension(GDB_COMMANDS), commands)?;
    stop_in_debugger();

    traps::allow(MemoryCalls::AnyWithNewPages);
    bench.run(&placed)?;
    println!("The slice has ended. `print` shows the memory that the edited code has left.");
    stop_in_debugger();
    Ok(())
}
