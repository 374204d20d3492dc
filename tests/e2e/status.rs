//! This test runs `cere status` and `cere clean` on one project as it is damaged, copied, moved and edited.

use crate::checks::{assert_contains, assert_ends_with, assert_lacks, list, text};
use crate::sandbox::Sandbox;
use crate::survival::{assert_both_loops_verified, two_files};
use serde_json::Value;
use std::collections::BTreeMap;

const FOLDER: &str = "it's \"é\" $HOME: a\\b";
const ENTER: &str = "cd it* &&";

/// Returns the states of the trace, the capture and the matching of the loop in that file.
#[track_caller]
fn states(status: &Value, file: &str) -> String {
    let region = list(&status["regions"]).iter().find(|one| text(&one["name"]).contains(file)).unwrap();
    ["trace", "capture", "matching"].map(|step| text(&region[step])).join(" ")
}

/// Runs the shell text `change` in the project's folder, and returns the status after it.
fn status(sandbox: &Sandbox, change: &str) -> Value {
    sandbox.json(&format!("{ENTER} {{ {change}; }} >&2 && cere status --json"))
}

#[test]
fn a_project_in_an_awkward_folder_is_told_apart_from_its_stale_and_damaged_parts() {
    let sandbox = two_files(FOLDER);
    sandbox.fails("cere status", 1, &["has no cere.json"]);
    let new = status(&sandbox, "cere configure --build-cmd 'make CC=cerec' --run-cmd ./app");
    assert_eq!(new["build"], "missing", "{new:#}");
    assert_eq!(new["bytes"], 0, "{new:#}");
    assert!(!sandbox.path(FOLDER).join(".cere").exists());
    assert_both_loops_verified(&sandbox.json(&format!("{ENTER} cere extract --json")));

    all_is_done_and_counted(&sandbox);
    a_newer_record_is_left_alone(&sandbox);
    a_copy_leaves_the_original_alone_and_a_move_can_be_undone(&sandbox);
    damage_is_found_and_cleaned_away(&sandbox);
    an_edit_makes_everything_stale(&sandbox);
}

fn all_is_done_and_counted(sandbox: &Sandbox) {
    // Each line has a file's size, inode, time and name.
    let listing = format!("{ENTER} find .cere -type f -printf '%s %i %T@ %p\\n'");
    let before = sandbox.ok(&listing).stdout;
    let done = status(sandbox, "cere clean");
    for step in ["build", "profile", "choice"] {
        assert_eq!(done[step], "done", "{done:#}");
    }
    assert_eq!(states(&done, "first"), "done done done");
    assert_eq!(states(&done, "second"), "done done done");
    assert!(done["reason"].is_null(), "{done:#}");

    // A file with several names counts once.
    let mut size_by_inode = BTreeMap::new();
    for line in before.lines() {
        let mut fields = line.split(' ');
        let size: u64 = fields.next().unwrap().parse().unwrap();
        let inode = fields.next().unwrap();
        size_by_inode.insert(inode, size);
    }
    assert_eq!(done["bytes"], size_by_inode.values().sum::<u64>(), "{done:#}");
    assert_eq!(done["freeable_bytes"], 0, "{done:#}");

    // Neither command has touched any file but the lock.
    let without_lock = |listing: &str| listing.lines().filter(|line| !line.ends_with("/lock")).collect::<String>();
    assert_eq!(without_lock(&before), without_lock(&sandbox.ok(&listing).stdout));
}

fn a_newer_record_is_left_alone(sandbox: &Sandbox) {
    for (files, command) in [("state/traces/*", "extract"), ("dumps/*first*/*/dump", "replay --region first.c:7")] {
        // Byte 11 of a record is the highest byte of its format version.
        let raise_version = format!(
            "{ENTER} cp -a .cere ../whole && for file in .cere/{files}; do
            printf '\\177' | dd of=$file bs=1 seek=11 conv=notrunc; done && cat .cere/{files} > ../newer"
        );
        sandbox.ok(&raise_version);
        for command in [command, "status", "clean"] {
            sandbox.fails(&format!("{ENTER} cere {command}"), 1, &["has format version", "use a newer cere"]);
        }
        sandbox.ok(&format!("{ENTER} cat .cere/{files} | cmp - ../newer && rm -r .cere && mv ../whole .cere"));
    }
}

fn a_copy_leaves_the_original_alone_and_a_move_can_be_undone(sandbox: &Sandbox) {
    let copied =
        sandbox.ok("cp -a it* copy && cd copy && cere status && cere replay --region second.c:5 --repetitions 1");
    assert_contains(&copied.stdout, &format!("stale: the project was in {}", sandbox.path(FOLDER).display()));
    sandbox.ok(&format!("{ENTER} test -e app -a -e first.o -a -e second.o"));

    let moved = sandbox.json("mv it* moved && cd moved && cere status --json");
    assert_eq!(states(&moved, "first"), "stale stale stale");
    std::fs::rename(sandbox.path("moved"), sandbox.path(FOLDER)).unwrap();
    assert_eq!(states(&status(sandbox, "true"), "first"), "done done done");
}

fn damage_is_found_and_cleaned_away(sandbox: &Sandbox) {
    let damaged = status(sandbox, "truncate -s -1 .cere/traces/*first*.bin .cere/dumps/*first*/*/dump");
    assert_eq!(states(&damaged, "first"), "damaged damaged done");
    assert_eq!(states(&damaged, "second"), "done done done");

    let dry_run = sandbox.json(&format!("{ENTER} cere clean --json --dry-run"));
    let freed = sandbox.json(&format!("{ENTER} cere clean --json"));
    assert_eq!(dry_run["files"], freed["files"]);
    assert_eq!(freed["freed_bytes"], damaged["freeable_bytes"], "{freed:#}");
    assert!(list(&freed["files"]).iter().any(|file| text(file).contains("blocks")), "{freed:#}");
    assert_eq!(status(sandbox, "true")["bytes"], freed["bytes"]);

    // Only the damaged region is captured again, and cleaning one region spares the other.
    let replay = |region| sandbox.ok(&format!("{ENTER} cere replay --repetitions 1 --region {region}")).stderr;
    assert_lacks(&replay("second.c:5"), "Capturing");
    assert_contains(&replay("first.c:7"), "Capturing");
    assert_eq!(states(&status(sandbox, "cere clean --region hash"), "second"), "done missing missing");
    assert_lacks(&replay("first.c:7"), "Capturing");
}

fn an_edit_makes_everything_stale(sandbox: &Sandbox) {
    let stale = status(sandbox, "echo >> second.c; echo mine > .cere/notes");
    assert_ends_with(text(&stale["reason"]), "second.c has changed");
    assert_eq!(stale["profile"], "stale", "{stale:#}");
    let cleaned = status(sandbox, "cere clean");
    assert!(cleaned["parts"]["dumps"].is_null(), "{cleaned:#}");
    assert_eq!(cleaned["parts"]["notes"], 5, "{cleaned:#}");
    assert_eq!(status(sandbox, "cere clean --all")["build"], "missing");
    // The objects are still recognised as the wrappers' own, so both files are compiled again.
    let loops = sandbox.ok(&format!("{ENTER} cere regions --static")).stdout;
    assert_contains(&loops, "first_main_7");
    assert_contains(&loops, "second_hash_5");
}
