//! What the programs see of their turns. The tests take a lock, because each one watches all children of this process.

use cere_turns::{Scripts, Timing};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn compare(folder: &Path, scripts: [&str; 2]) -> anyhow::Result<Timing> {
    let _alone = ONE_AT_A_TIME.lock();
    let in_folder = |shell: &mut Command| _ = shell.current_dir(folder);
    Scripts::new(scripts.map(|script| (script, in_folder))).compare(cere_turns::Precision::fine(2))
}

#[test]
fn programs_take_turns_even_in_a_session_of_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let script = |letter: &str| {
        format!("setsid -w sh -c 'i=0; while [ $i -lt 60000 ]; do echo {letter}; i=$((i + 1)); done' >> log")
    };
    let timing = compare(folder.path(), [&script("a"), &script("b")]).unwrap();
    assert_eq!(timing.why_no_turns, None);

    let log = std::fs::read_to_string(folder.path().join("log")).unwrap();
    let lines: Vec<_> = log.lines().collect();
    let stretches = lines.chunk_by(|a, b| a == b).count();
    let runs = lines.len() / 60000;
    // Whole runs would leave one stretch each, and programs that ran at once would leave thousands.
    assert!(stretches > 2 * runs && stretches < 200 * runs, "{stretches} stretches in {runs} runs");
}

#[test]
fn a_program_that_waits_is_timed_in_whole_runs() {
    let timing = compare(Path::new("."), ["sleep 0.1", "sleep 0.1"]).unwrap();
    assert!(timing.why_no_turns.unwrap().contains("waits"));
    assert!(timing.runs >= 4);
}

#[test]
fn programs_that_cannot_run_side_by_side_are_timed_in_whole_runs() {
    let folder = tempfile::tempdir().unwrap();
    let script = "exec 3> lock && flock -n 3 && i=0 && while [ $i -lt 100000 ]; do i=$((i + 1)); done";
    let timing = compare(folder.path(), [script, script]).unwrap();
    assert!(timing.why_no_turns.unwrap().contains("side by side"));
}

#[test]
fn a_program_that_fails_gets_no_time() {
    let error = compare(Path::new("."), ["true", "exit 7"]).err().unwrap();
    assert!(error.to_string().contains("exit 7"));
}
