//! Each test plays a program that tells the ledger about its operations, and then looks at what is put back.

use crate::ledger::Fact;
use crate::{Access, Footprint, Ledger};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// A folder that holds the file `data`, and the operations of a program that tells the ledger about them.
struct Program {
    ledger: Ledger,
    folder: PathBuf,
    _root: tempfile::TempDir,
}

impl Program {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().canonicalize().unwrap();
        std::fs::create_dir(folder.join("ledger")).unwrap();
        std::fs::write(folder.join("data"), "old").unwrap();
        let ledger = Ledger::at(folder.join("ledger"));
        ledger.protect_inputs().unwrap();
        Self { ledger, folder, _root: root }
    }

    fn open(&self, name: &str, access: Access) -> PathBuf {
        let path = self.folder.join(name);
        self.ledger.before_opening(Path::new("/program"), &path, access).unwrap();
        path
    }

    fn read(&self, name: &str) {
        self.open(name, Access { reads: true, ..Access::default() });
    }

    fn write(&self, name: &str) {
        let access = Access { writes: true, truncates: true, creates: Some(0o644), ..Access::default() };
        std::fs::write(self.open(name, access), "new").unwrap();
    }

    fn append(&self, name: &str) {
        let path = self.open(name, Access { writes: true, appends: true, ..Access::default() });
        File::options().append(true).open(path).unwrap().write_all(b"+").unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.folder.join(name));
        self.ledger.before_renaming(&from, &to).unwrap();
        std::fs::rename(from, to).unwrap();
    }

    fn remove(&self, name: &str) {
        let path = self.folder.join(name);
        self.ledger.before_removing(&path).unwrap();
        std::fs::remove_file(path).unwrap();
    }

    fn link(&self, target: &str, name: &str) {
        let path = self.folder.join(name);
        std::os::unix::fs::symlink(target, &path).unwrap();
        self.ledger.note_made(&path).unwrap();
    }

    /// Makes a file that was there before the program started.
    fn given(&self, name: &str, content: &str) {
        let path = self.folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Reads `data` and rewrites it, so that the run is undone.
    fn change_an_input(&self) {
        self.read("data");
        self.write("data");
    }

    fn end(&self) -> Footprint {
        let footprint = self.ledger.footprint().unwrap();
        self.ledger.put_back().unwrap();
        footprint
    }

    fn content(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.folder.join(name)).ok()
    }

    fn paths(&self, names: &[&str]) -> BTreeSet<PathBuf> {
        names.iter().map(|name| self.folder.join(name)).collect()
    }
}

#[test]
fn a_file_that_is_emptied_before_it_is_read_is_an_output() {
    let program = Program::new();
    program.write("data");
    program.read("data");
    let footprint = program.end();
    assert!(footprint.read.is_empty());
    assert_eq!(footprint.written, program.paths(&["data"]));
    assert_eq!(program.content("data").unwrap(), "new");
}

#[test]
fn an_input_is_put_back_however_it_was_changed() {
    let changes: [fn(&Program); _] = [
        |program| program.write("data"),
        |program| program.append("data"),
        |program| program.rename("data", "backup"),
        |program| {
            program.append("data");
            program.write("data");
        },
        |program| {
            program.write("next");
            program.rename("next", "data");
        },
    ];
    for change in changes {
        let program = Program::new();
        program.read("data");
        change(&program);
        assert_eq!(program.end().changed_inputs, program.paths(&["data"]));
        assert_eq!(program.content("data").unwrap(), "old");
        assert_eq!(program.content("next"), None);
    }
}

#[test]
fn a_log_keeps_what_was_appended_unless_it_is_read() {
    for (is_read, left) in [(false, "old+"), (true, "old")] {
        let program = Program::new();
        program.append("data");
        if is_read {
            program.read("data");
        }
        assert_eq!(program.end().appended[&program.folder.join("data")], 3);
        assert_eq!(program.content("data").unwrap(), left);
    }
}

#[test]
fn a_file_that_was_looked_for_and_then_made_is_removed() {
    let program = Program::new();
    program.read("restart");
    program.write("restart");
    program.ledger.note_listed(&program.folder).unwrap();
    program.write("result");
    program.write("checkpoint.41");
    assert_eq!(program.end().changed_inputs, program.paths(&["restart", "checkpoint.41"]));
    assert_eq!(program.content("restart"), None);
    assert_eq!(program.content("result"), None);
}

#[test]
fn an_input_is_known_under_each_of_its_names() {
    let program = Program::new();
    std::os::unix::fs::symlink("data", program.folder.join("latest")).unwrap();
    std::fs::hard_link(program.folder.join("data"), program.folder.join("twin")).unwrap();
    program.read("latest");
    program.write("./ledger/../data");
    program.write("next");
    program.rename("next", "latest");
    program.end();
    assert_eq!(program.folder.join("latest").read_link().unwrap(), Path::new("data"));
    assert_eq!(program.content("twin").unwrap(), "old");
}

#[test]
fn a_file_that_is_opened_both_ways_and_read_is_put_back() {
    for (name, earlier) in [("data", Some("old")), ("missing", None)] {
        let program = Program::new();
        let path = program.open(name, Access { reads: true, writes: true, creates: Some(0o644), ..Access::default() });
        std::fs::read(&path).unwrap();
        std::fs::write(&path, "new").unwrap();
        program.end();
        assert_eq!(program.content(name).as_deref(), earlier);
    }
}

#[test]
fn a_renamed_folder_of_inputs_is_put_back() {
    let program = Program::new();
    std::fs::create_dir(program.folder.join("state")).unwrap();
    std::fs::write(program.folder.join("state/step"), "40").unwrap();
    program.rename("state", "state.old");
    program.end();
    assert_eq!(program.content("state/step").unwrap(), "40");
    assert!(!program.folder.join("state.old").exists());
}

#[test]
fn a_program_bears_the_cost_of_what_it_starts_and_not_of_its_launcher() {
    let program = Program::new();
    let names = ["/launcher", "/app", "/shell", "/tool"].map(Path::new);
    for (process, name) in (0..).zip(names) {
        program.ledger.note_started(process, name).unwrap();
        program.ledger.note_cost(name, 1 << process).unwrap();
    }
    for pair in names.windows(2) {
        program.ledger.note_parent(pair[0], pair[1]).unwrap();
    }
    assert_eq!(program.end().costs.under(|name| name == names[1]), crate::COST_UNIT * (2 + 4 + 8));
}

#[test]
fn a_numbered_file_that_is_removed_and_made_again_is_put_back() {
    let program = Program::new();
    program.given("step.1", "first");
    program.given("step.2", "second");
    // Another process of the command, such as its shell, has listed the folder.
    program.ledger.add(Fact::Listed, &program.folder).unwrap();
    program.read("step.1");
    program.remove("step.2");
    program.write("step.2");
    program.change_an_input();
    program.end();
    assert_eq!(program.content("step.2").as_deref(), Some("second"));
}

#[test]
fn undoing_a_rotation_leaves_a_hard_linked_backup_alone() {
    let program = Program::new();
    program.given("data.previous", "older");
    std::fs::hard_link(program.folder.join("data"), program.folder.join("backup")).unwrap();
    program.rename("data", "data.previous");
    program.write("data");
    program.end();
    assert_eq!(program.content("data").unwrap(), "old");
    assert_eq!(program.content("data.previous").unwrap(), "older");
    assert_eq!(program.content("backup").unwrap(), "old");
}

#[test]
fn a_folder_that_is_moved_and_replaced_by_a_link_gets_its_files_back() {
    let program = Program::new();
    program.given("state/step", "40");
    program.rename("state", "state.1");
    program.link("state.1", "state");
    program.change_an_input();
    program.end();
    assert_eq!(program.content("state/step").as_deref(), Some("40"));
    assert!(!program.folder.join("state.1").exists());
}

#[test]
fn undoing_a_run_removes_nothing_through_a_link_that_it_made() {
    let program = Program::new();
    program.given("archive/result", "precious");
    program.ledger.before_making_folder(&program.folder.join("out")).unwrap();
    std::fs::create_dir(program.folder.join("out")).unwrap();
    program.write("out/result");
    program.rename("out", "out.1");
    program.link("archive", "out");
    program.change_an_input();
    program.end();
    assert_eq!(program.content("archive/result").as_deref(), Some("precious"));
}

#[test]
fn a_next_checkpoint_is_undone_although_the_run_first_removes_its_name() {
    let program = Program::new();
    program.given("step.1", "first");
    program.ledger.add(Fact::Listed, &program.folder).unwrap();
    program.read("step.1");
    program.ledger.before_removing(&program.folder.join("step.2")).unwrap();
    program.write("step.2");
    program.end();
    assert_eq!(program.content("step.2"), None);
}
