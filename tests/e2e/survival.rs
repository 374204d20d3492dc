//! Kills, full disks and moves lose no finished step, and leave no process behind.

use crate::checks::{assert_lacks, assert_verified, list, text};
use crate::sandbox::{Sandbox, program};
use serde_json::Value;

/// Makes a project in that folder, which `make` builds and which has no clean command.
pub fn two_files(folder: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in ["Makefile", "first.c", "second.c"] {
        sandbox.write(&format!("{folder}/{file}"), &program(&format!("two_files/{file}")));
    }
    sandbox
}

#[track_caller]
pub fn assert_both_loops_verified(result: &Value) {
    let verified = list(&result["regions"]).iter().filter(|one| one["verified"] == true);
    let mut found: Vec<_> = verified.map(|one| (text(&one["name"]), one["invocations"].as_u64())).collect();
    found.sort();
    assert_eq!(found, [("__cere__first_main_7", Some(60)), ("__cere__second_hash_5", Some(60))], "{result:#}");
}

/// This script waits until none of the processes whose numbers are in `../children` is alive.
const ALL_END: &str = r#"
    for try in $(seq 200); do
      alive=
      for child in $(cat ../children); do
        grep -qs '^State:.[^Z]' /proc/$child/status && alive=$child
      done
      [ -z "$alive" ] && exit
      sleep 0.05
    done
    exit 1
"#;

#[test]
fn a_kill_inside_each_step_costs_only_that_step() {
    let sandbox = two_files(".");
    let steps = ["Build", "Profile", "Build", "Census", "Build", "Trace", "Capture", "Match"];
    // Noise decides how many runs the last step takes, so only the first of them is killed.
    let hook = format!(
        "echo >> ../calls
        calls=$(wc -l < ../calls)
        [ $((calls % 2)) = 0 ] || [ $((calls / 2)) -ge {} ] && exit
        echo $$ >> ../children
        kill -KILL $(cat ../cere)
        exec sleep 200",
        steps.len()
    );
    sandbox.write("../hook", &hook);
    // The hook runs unwatched, or its count of its calls would be put back as an input.
    sandbox.ok("cere configure --build-cmd 'make CC=cerec HOOK=\"sh ../hook\"' --run-cmd 'env -u LD_PRELOAD sh ../hook && ./app'");
    // Every second call of the hook kills, so each attempt gets one build or run further.
    let extract = "sh -c 'echo $$ > ../cere; exec cere extract --json'";
    for step in steps {
        let killed = sandbox.run(extract);
        assert_lacks(&killed.stderr, "ERROR");
        assert_ne!(killed.code, Some(0), "{killed:#?}");
        let last_begun = killed.stderr.lines().rfind(|line| line.starts_with("INFO"));
        assert!(last_begun.is_some_and(|line| line.contains(&format!(" {step} : "))), "{step}: {killed:#?}");
    }
    assert_both_loops_verified(&sandbox.json(extract));
    sandbox.ok("cere try");
    sandbox.ok(ALL_END);
}

#[test]
fn a_kill_between_any_two_files_leaves_nothing_damaged() {
    let sandbox = two_files(".");
    sandbox.ok("cere configure --build-cmd 'make CC=cerec' --run-cmd ./app");
    // Every file takes its name by a `rename`. Each attempt lives for a few more of them.
    let is_killed_at = |rename: u32, command: &str| {
        let done = sandbox.run(&format!(
            "strace -o /dev/null -e trace=/^rename -e inject=/^rename:signal=KILL:when={rename} cere {command}"
        ));
        assert!(!done.stderr.contains("ERROR"), "{done:#?}");
        assert!(!done.stderr.contains("damaged"), "{done:#?}");
        let status = sandbox.ok("cere status").stdout;
        assert!(!status.contains("damaged"), "rename {rename} of `{command}`:\n{status}");
        done.code != Some(0)
    };
    let first_survived =
        |step: usize, command: &str| (1..99).step_by(step).find(|&rename| !is_killed_at(rename, command));
    assert!(first_survived(2, "trace --region 'first.c:7;second.c:5'") > Some(4));
    assert!(first_survived(1, "trace --force --region second.c:5") > Some(4));
    assert!(first_survived(3, "capture --region 'first.c:7;second.c:5'") > Some(4));
    assert!(first_survived(1, "export --region second.c:5 -o codelet") > Some(1));
    for command in ["report", "instrument --region second.c:5", "capture --portable --region first.c:7"] {
        assert!(first_survived(2, command) > Some(1), "{command}");
    }
    assert_verified(&sandbox.json("./codelet --json --repetitions 1"));
    assert_verified(&sandbox.json("cere replay --json --region first.c:7 --repetitions 1"));
    let leftovers =
        sandbox.ok("cere clean > /dev/null; find .cere -name '.cere-*' -o -name tmp -type d ! -empty").stdout;
    assert_eq!(leftovers, "");
}

#[test]
fn children_that_leave_the_group_or_ignore_signals_end_with_cere() {
    let sandbox = Sandbox::new();
    sandbox.write("child", "trap '' TERM; echo $$ >> ../children; exec sleep 200");
    let start = "(setsid sh child &); timeout 200 sh child & until [ $(wc -l < ../children) = 2 ]; do sleep 0.02; done";
    sandbox.configure(&format!("{start}; touch ../ready; [ -e ../stay ] && wait"), "true");
    sandbox.ok(&format!(": > ../children; cere profile; {ALL_END}"));
    // Now the whole process group of cere is killed, as `timeout -s KILL` does. The next command waits for the children.
    sandbox.ok(
        "rm ../ready; touch ../stay; : > ../children; setsid cere profile & until [ -e ../ready ]; do sleep 0.02; done
        kill -KILL -$! && cere clean && for child in $(cat ../children); do [ ! -e /proc/$child ] || exit; done",
    );
}

#[test]
fn a_hangup_ends_cere_unless_it_runs_under_nohup() {
    let sandbox = Sandbox::new();
    sandbox.configure("kill -HUP $(cat ../cere); sleep $PAUSE; exit 7", "true");
    let script = "sh -c 'echo $$ > ../cere; exec cere profile'";
    sandbox.fails(&format!("PAUSE=200 {script}"), 130, &["interrupted"]);
    sandbox.fails(&format!("PAUSE=0.2 nohup {script}"), 1, &["exit status: 7"]);
}

#[test]
fn a_full_disk_is_named_at_every_step_and_keeps_what_was_there() {
    let sandbox = two_files("sources");
    // The script works on a small file system of its own.
    let script = r#"
        set -eu
        mkdir disk
        mount -t tmpfs -o size=64k none disk
        cp sources/* disk
        cd disk
        is_full() { ! "$@" 2> ../said && grep -q 'No space left on device' ../said || { cat ../said >&2; exit 1; }; }
        cere configure --build-cmd 'make CC=cerec' --run-cmd ./app
        for size in 64k 256k 1m; do
          mount --options-mode ignore -o remount,size=$size .
          is_full cere extract
        done

        mount --options-mode ignore -o remount,size=64m .
        cere extract --json
        cere export --region second.c:5 -o codelet
        kept() { cat cere.json codelet .cere/state/*/* .cere/traces/* .cere/dumps/*/*/dump .cere/blocks/* | cksum; }
        before=$(kept)

        cat /dev/zero > filling || true
        is_full cere configure --build-cmd other --run-cmd other
        is_full cere trace --force --region second.c:5
        is_full cere capture --force --region second.c:5
        is_full cere export --region first.c:7 -o codelet
        [ "$before" = "$(kept)" ]
        ./codelet --repetitions 1 >&2
        cere status >&2
        cere clean --region first.c:7 >&2
        echo there is room > note
    "#;
    sandbox.write("script", script);
    assert_both_loops_verified(&sandbox.json("unshare -rm sh script"));
}
