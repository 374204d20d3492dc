//! `status` and `clean`, on one project as it is damaged, copied, moved and edited.

use crate::sandbox::Sandbox;
use crate::survival::{assert_both_loops_verified, two_files};
use serde_json::Value;

const FOLDER: &str = "it's \"é\" $HOME: a\\b";
const ENTER: &str = "cd it* &&";

/// The trace, capture and matching of the loop in that file.
#[track_caller]
fn states(status: &Value, file: &str) -> String {
    let regions = status["regions"].as_array().unwrap();
    let region = regions.iter().find(|one| one["name"].as_str().unwrap().contains(file)).unwrap();
    ["trace", "capture", "matching"].map(|step| region[step].as_str().unwrap()).join(" ")
}

fn status(sandbox: &Sandbox, change: &str) -> Value {
    sandbox.json(&format!("{ENTER} {{ {change}; }} >&2 && cere status --json"))
}

#[test]
fn a_project_in_an_awkward_folder_is_told_apart_from_its_stale_and_damaged_parts() {
    let sandbox = two_files(FOLDER);
    sandbox.fails("cere status", 1, &["has no cere.json"]);
    let new = status(&sandbox, "cere configure --build-cmd 'make CC=cerec' --run-cmd ./app");
    assert!(new["build"] == "missing" && new["bytes"] == 0 && !sandbox.path(FOLDER).join(".cere").exists(), "{new:#}");
    assert_both_loops_verified(&sandbox.json(&format!("{ENTER} cere extract --json")));

    all_is_done_and_counted(&sandbox);
    a_newer_record_is_left_alone(&sandbox);
    a_copy_leaves_the_original_alone_and_a_move_can_be_undone(&sandbox);
    damage_is_found_and_cleaned_away(&sandbox);
    an_edit_makes_everything_stale(&sandbox);
}

fn all_is_done_and_counted(sandbox: &Sandbox) {
    let listing = format!("{ENTER} find .cere -type f -printf '%s %i %T@ %p\\n'");
    let (before, done) = (sandbox.ok(&listing).stdout, status(sandbox, "cere clean"));
    assert!(["build", "profile", "choice"].iter().all(|step| done[step] == "done"), "{done:#}");
    assert_eq!(["first", "second"].map(|file| states(&done, file)), ["done done done"; 2]);
    let number = |line: &str, at| line.split(' ').nth(at).unwrap().parse::<u64>().unwrap();
    let by_inode: std::collections::BTreeMap<_, _> =
        before.lines().map(|line| (number(line, 1), number(line, 0))).collect();
    let bytes: u64 = by_inode.values().sum();
    assert!(done["bytes"] == bytes && done["freeable_bytes"] == 0 && done["reason"].is_null(), "{done:#}");
    let others = |listing: &str| listing.lines().filter(|line| !line.ends_with("/lock")).collect::<String>();
    assert_eq!(others(&before), others(&sandbox.ok(&listing).stdout));
}

fn a_newer_record_is_left_alone(sandbox: &Sandbox) {
    for (files, command) in [("state/traces/*", "extract"), ("dumps/*first*/*/dump", "replay --region first.c:7")] {
        let save = format!(
            "{ENTER} cp -a .cere ../whole && for file in .cere/{files}; do
            printf '\\177' | dd of=$file bs=1 seek=11 conv=notrunc; done && cat .cere/{files} > ../newer"
        );
        sandbox.ok(&save);
        for command in [command, "status", "clean"] {
            sandbox.fails(&format!("{ENTER} cere {command}"), 1, &["has format version", "use a newer cere"]);
        }
        sandbox.ok(&format!("{ENTER} cat .cere/{files} | cmp - ../newer && rm -r .cere && mv ../whole .cere"));
    }
}

fn a_copy_leaves_the_original_alone_and_a_move_can_be_undone(sandbox: &Sandbox) {
    let copied =
        sandbox.ok("cp -a it* copy && cd copy && cere status && cere replay --region second.c:5 --repetitions 1");
    assert!(copied.stdout.contains(&format!("stale: the project was in {}", sandbox.path(FOLDER).display())));
    sandbox.ok(&format!("{ENTER} test -e app -a -e first.o -a -e second.o"));

    let moved = sandbox.json("mv it* moved && cd moved && cere status --json");
    assert_eq!(states(&moved, "first"), "stale stale stale");
    std::fs::rename(sandbox.path("moved"), sandbox.path(FOLDER)).unwrap();
    assert_eq!(states(&status(sandbox, "true"), "first"), "done done done");
}

fn damage_is_found_and_cleaned_away(sandbox: &Sandbox) {
    let damaged = status(sandbox, "truncate -s -1 .cere/traces/*first*.bin .cere/dumps/*first*/*/dump");
    assert_eq!(["first", "second"].map(|file| states(&damaged, file)), ["damaged damaged done", "done done done"]);
    let [tried, freed] = ["--dry-run", ""].map(|option| sandbox.json(&format!("{ENTER} cere clean --json {option}")));
    assert!(tried["files"] == freed["files"] && freed["freed_bytes"] == damaged["freeable_bytes"], "{freed:#}");
    assert!(freed["files"].as_array().unwrap().iter().any(|file| file.as_str().unwrap().contains("blocks")));
    assert_eq!(status(sandbox, "true")["bytes"], freed["bytes"]);

    let replay = |region| sandbox.ok(&format!("{ENTER} cere replay --repetitions 1 --region {region}")).stderr;
    assert!(!replay("second.c:5").contains("Capturing") && replay("first.c:7").contains("Capturing"));
    assert_eq!(states(&status(sandbox, "cere clean --region hash"), "second"), "done missing missing");
    assert!(!replay("first.c:7").contains("Capturing"));
}

fn an_edit_makes_everything_stale(sandbox: &Sandbox) {
    let stale = status(sandbox, "echo >> second.c; echo mine > .cere/notes");
    assert!(stale["reason"].as_str().unwrap().ends_with("second.c has changed") && stale["profile"] == "stale");
    let cleaned = status(sandbox, "cere clean");
    assert!(cleaned["parts"]["dumps"].is_null() && cleaned["parts"]["notes"] == 5, "{cleaned:#}");
    assert_eq!(status(sandbox, "cere clean --all")["build"], "missing");
    // The objects are still known for the wrappers' own, so both files are compiled again.
    let loops = sandbox.ok(&format!("{ENTER} cere regions --static")).stdout;
    assert!(loops.contains("first_main_7") && loops.contains("second_hash_5"), "{loops}");
}
