//! The test program contains this library, so its own calls are watched. Each test starts it again with a ledger, to play the
//! program.

use cere_footprint::{Footprint, LEDGER_VARIABLE, Ledger};
use std::process::Command;
use tempfile::TempDir;

/// Runs `program` in a new process, in a folder that holds `files`, and then undoes the run. Returns `None` in that process.
fn watch(files: &[&str], program: fn()) -> Option<(TempDir, Footprint)> {
    let variable = LEDGER_VARIABLE.to_str().unwrap();
    if std::env::var_os(variable).is_some() {
        program();
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    for name in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "old").unwrap();
    }
    let ledger_folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::at(ledger_folder.path());
    ledger.protect_inputs().unwrap();

    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    let output = command.current_dir(&folder).env(variable, ledger_folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let footprint = ledger.footprint().unwrap();
    ledger.put_back().unwrap();
    Some((folder, footprint))
}

#[test]
fn a_program_that_writes_over_its_environment_is_still_watched() {
    let program = || {
        let value = crate::environment::value_of(LEDGER_VARIABLE.to_bytes());
        // SAFETY: the value is a writable C string, and no other thread is reading it.
        unsafe { value.write_bytes(0, libc::strlen(value)) };
        std::fs::read("checkpoint").unwrap();
        std::fs::write("checkpoint", "new").unwrap();
    };
    let Some((folder, footprint)) = watch(&["checkpoint"], program) else { return };
    assert_eq!(std::fs::read_to_string(folder.path().join("checkpoint")).unwrap(), "old");
    assert_eq!(footprint.changed_inputs.len(), 1);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_link_that_is_pointed_at_each_file_in_turn_gives_all_of_them_away() {
    let program = || {
        for case in ["first", "second"] {
            std::os::unix::fs::symlink(case, "case").unwrap();
            std::os::unix::fs::symlink(format!("{case}/output"), "fort.20").unwrap();
            std::fs::write("fort.20", std::fs::read("case/input").unwrap()).unwrap();
            std::fs::remove_file("case").unwrap();
            std::fs::remove_file("fort.20").unwrap();
        }
    };
    let Some((folder, footprint)) = watch(&["first/input", "second/input"], program) else { return };
    let second = folder.path().canonicalize().unwrap().join("second");
    assert!(footprint.read.contains(&second.join("input")), "{:?}", footprint.read);
    assert!(footprint.written.contains(&second.join("output")), "{:?}", footprint.written);
}
