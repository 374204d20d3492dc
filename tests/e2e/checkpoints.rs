//! Some programs change their own input, as a simulation does when it writes a checkpoint and later restarts from it.
//! Every run under `cere` must start from the user's files, and must leave them as they were.

use crate::checks::assert_contains;
use crate::inputs::Source::{Measured, Reused};
use crate::inputs::{after, project};

/// This body of `calls` prints the step in the file `restart`, and replaces that file with one for the next step.
const ADVANCE: &str = r#"
    long step = in("restart");
    printf("%ld\n", step);
    FILE *next = fopen("next", "w");
    fprintf(next, "%ld", step + 1);
    fclose(next);
    rename("next", "restart");
    return step + 1;
"#;

#[test]
fn every_run_starts_from_the_user_s_checkpoint_and_leaves_it() {
    let sandbox = project(ADVANCE, "./app");
    assert_eq!(after(&sandbox, "true"), (1, Measured));
    sandbox.ok("test ! -e restart && rm ../runs/* && printf 40 > restart && touch -d 2020-01-01 restart");
    let first = sandbox.ok("cere trace --region main.c:3");
    assert_contains(&first.stderr, "The run changes its own input, restart.");
    sandbox.ok("cere capture --region main.c:3 --invocation 41 && cere instrument --region main.c:3 && cere count");
    let outputs = sandbox.outputs();
    assert!(outputs.len() >= 4, "{outputs:?}");
    assert!(outputs.iter().all(|output| output == "40\n"), "{outputs:?}");
    // The file has both its old contents and its old date.
    assert_eq!(sandbox.ok("cat restart; date -r restart +%Y").stdout, "402020\n");
    assert_eq!(after(&sandbox, "true"), (41, Reused));
    assert_eq!(after(&sandbox, "printf 50 > restart"), (51, Measured));
}

#[test]
fn a_series_of_checkpoints_does_not_grow() {
    let sandbox = project(
        r#"long step = in("/dev/stdin");
        char name[32];
        sprintf(name, "step.%ld", step + 1);
        fprintf(fopen(name, "w"), "%ld", step + 1);
        return step;"#,
        "cat $(ls | grep ^step | tail -1) | ./app",
    );
    assert_eq!(after(&sandbox, "echo 40 > step.40"), (40, Measured));
    assert_eq!(sandbox.ok("cere capture --region main.c:3 >&2; echo step*").stdout, "step.40\n");
    assert_eq!(after(&sandbox, "true"), (40, Reused));
    assert_eq!(after(&sandbox, "echo 41 > step.41"), (41, Measured));
}

#[test]
fn a_checkpoint_is_put_back_when_cere_is_killed_during_the_run() {
    let sandbox = project(ADVANCE, "./app; kill -$(cat ../signal) $CERE_PROCESS; sleep 200");
    for signal in ["TERM", "KILL"] {
        sandbox.write("restart", "40");
        sandbox.write("../signal", signal);
        // The process that puts the file back holds standard error open, so `run` waits until it has done so.
        let killed = sandbox.run("sh -c 'CERE_PROCESS=$$ exec cere profile'");
        assert_ne!(killed.code, Some(0));
        assert_eq!(sandbox.read("restart"), "40", "{signal}");
    }
    assert_eq!(sandbox.outputs(), ["40\n"; 2]);
}

#[test]
fn after_a_power_cut_neither_version_of_a_checkpoint_is_lost() {
    // A copy that is made during the run is what a power cut would leave.
    let sandbox = project(ADVANCE, "./app; env -u LD_PRELOAD cp -a . ../snapshot");
    sandbox.ok("printf 40 > restart; cere profile; rm -r .cere; mv ../snapshot/.cere .; printf 90 > restart");
    let done = sandbox.ok("cere clean --all");
    assert_contains(&done.stderr, "restart.before-cere");
    assert_eq!(sandbox.ok("cat restart restart.before-cere").stdout, "9040");
}

#[test]
fn a_run_that_changes_its_input_is_undone_as_a_whole() {
    let sandbox = project(
        r#"return in("state/step");"#,
        "./app && echo 41 >> trajectory && rm -r older && mv state state.40 && mkdir -p state plots/41 && \
         echo 41 > state/step && echo new > plots/41/a && echo new > next && mv next statistics",
    );
    sandbox.ok("mkdir -m 700 state older older/empty; echo 40 | tee state/step trajectory older/step statistics");
    let describe_files =
        "stat -c '%n %a' state* older older/*; grep -r . state* older trajectory statistics; test ! -e plots";
    let before = sandbox.ok(describe_files).stdout;
    // The run that captures is not watched, so it is undone from what the earlier runs were seen to change.
    sandbox.ok("cere capture --region main.c:3");
    assert_eq!(sandbox.ok(describe_files).stdout, before);
    assert_eq!(after(&sandbox, "true"), (40, Reused));
}

#[test]
fn a_log_that_the_run_makes_by_appending_and_then_reads_is_an_input_from_the_start() {
    let sandbox = project(r#"puts("done"); return 5;"#, "./app >> all.log; cat all.log");
    sandbox.ok("cere capture --region main.c:3");
    for output in sandbox.outputs() {
        assert_eq!(output, "done\n");
    }
}
