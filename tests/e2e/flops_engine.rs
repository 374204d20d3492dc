//! `cere flops` runs a program by translating its machine code. These tests check that programs behave under the
//! translator as they do without it, and that their counts stay exact.

use crate::flops::{built, number, output_and_report, skipped_without};
use crate::sandbox::Sandbox;
use libc::{SIGKILL, SIGSEGV, SIGTERM};

/// Runs `cere flops`, and returns each thread's double-precision operations, in the order in which the threads started.
#[track_caller]
fn doubles_by_thread(sandbox: &Sandbox, arguments: &str) -> Vec<u64> {
    let (_, report) = output_and_report(sandbox, arguments);
    report["threads"].as_array().unwrap().iter().map(|thread| number(&thread["double"]["total"])).collect()
}

#[test]
fn input_output_environment_and_status_pass_through() {
    let sandbox = Sandbox::new();
    let command =
        r#"sh -c 'cat; env; ls /proc/self/fd; grep -E "^Sig(Blk|Ign)" /proc/self/status; echo oops >&2; exit 42'"#;
    let native = sandbox.run(&format!("echo in | {command}"));
    let translated = sandbox.run(&format!("echo in | cere flops -o counts -- {command}"));
    assert_eq!(translated.code, Some(42));
    assert_eq!(translated.stdout, native.stdout);
    assert_eq!(translated.stderr, "oops\n");

    // Without `-o`, the counts follow the program's output.
    assert!(sandbox.ok("cere flops echo first").stdout.starts_with("first\nVersion: 1.1\n"));
}

#[test]
fn handlers_exceptions_and_job_control_see_what_they_would_natively() {
    let sandbox = built("faults.cpp", "");
    let native = sandbox.ok("./faults").stdout;
    assert!(native.contains("at ud2: 1 1"), "{native}");
    assert!(native.ends_with("unwound\nstopped 1\ncontinued to 7\n"), "{native}");

    let (translated, _) = output_and_report(&sandbox, "./faults");
    assert_eq!(translated, native);
}

#[test]
fn signals_at_any_instruction_change_no_result_and_add_only_their_handlers_counts() {
    if skipped_without(&["avx"], "the storm of signals") {
        return;
    }
    let sandbox = built("storm.c", "-shared -fPIC");
    sandbox.ok("mv storm storm.so && clang-22 ./storm.so -o storm");
    let (calm_output, calm) = output_and_report(&sandbox, "--markers ./storm");
    let (stormy_output, stormy) = output_and_report(&sandbox, "--markers ./storm on");

    // The program prints a checksum of its registers, and the number of signals that it got.
    let (checksum, signals) = stormy_output.trim().split_once(' ').unwrap();
    let signals: u64 = signals.parse().unwrap();
    assert!(signals > 20, "{signals} signals are no storm");
    let without_signals = format!("{checksum} 0\n");
    assert_eq!(sandbox.ok("./storm").stdout, without_signals);
    assert_eq!(calm_output, without_signals);

    // Each of ten million rounds adds a pair of doubles.
    assert_eq!(calm["sum"]["flops"], 20_000_000);

    // The handler increments a `long` and returns, and the C library takes two more instructions to leave it.
    for (field, each_signal) in [("instructions", 4), ("bytes_read", 16), ("bytes_written", 8), ("flops", 0)] {
        assert_eq!(stormy["sum"][field], number(&calm["sum"][field]) + each_signal * signals, "{field}");
    }
}

/// The figures are the arguments of `work` in `family.c`.
#[test]
fn every_thread_process_library_and_section_has_its_exact_count() {
    let sandbox = built("family.c", "");
    sandbox.ok("clang-22 -O2 -shared -DWORK=1000 family.c -o even.so");
    sandbox.ok("clang-22 -O2 -shared -DWORK=2000 family.c -o odd.so");
    let doubles = |arguments| doubles_by_thread(&sandbox, arguments);

    // The main thread starts three rounds of eight workers, which do one to eight million operations.
    let one_round: Vec<u64> = (1..=8).map(|millions| millions * 1_000_000).collect();
    assert_eq!(doubles("./family threads")[1..], one_round.repeat(3));

    // A forked child, a spawned child and a second thread each end by running `./family again`, which does 300.
    assert_eq!(doubles("./family processes"), [1, 10 + 300, 300, 20 + 300]);

    // The two libraries are loaded in turn at one address, twice each.
    assert_eq!(doubles("./family libraries"), [2 * (1000 + 2000)]);

    // A process that outlives the command is counted too.
    assert_eq!(doubles("sh -c '(while kill -0 $$; do :; done; exec ./family again) &'"), [0, 300]);

    // A marker switches only the thread that meets it, unless `--all-threads` is given.
    assert_eq!(doubles("--markers ./family sections"), [30 + 40, 0]);
    let all_threads = doubles("--markers --all-threads ./family sections");
    assert_eq!(all_threads[0], 30 + 40);
    // The other thread's last two operations race with the second section.
    assert!((500..=502).contains(&all_threads[1]), "{all_threads:?}");
    assert_eq!(doubles("--markers --start-marker 111 --stop-marker 0x222 ./family sections"), [4, 0]);
}

#[test]
fn counts_up_to_a_crash_or_a_kill_are_printed() {
    let sandbox = built("family.c", "");
    let terminated_while_waiting = "wait & until [ -e ready ]; do sleep 0.05; done; kill $!; wait $!";
    // Each mode does 100 operations, and the crash comes after one more.
    for (mode, signal, flops) in
        [("crash", SIGSEGV, 101), ("kill", SIGKILL, 100), (terminated_while_waiting, SIGTERM, 100)]
    {
        let report = sandbox.json(&format!("cere flops --json ./family {mode}; echo $? > status"));
        assert_eq!(report["signal"], signal, "{mode}");
        assert_eq!(report["sum"]["double"]["total"], flops, "{mode}");
        // This is how a shell shows that `cere` ended by the same signal.
        assert_eq!(sandbox.read("status"), format!("{}\n", 128 + signal));
    }
}

#[test]
fn code_that_changes_is_translated_again_and_a_hidden_change_is_an_error() {
    let sandbox = built("generated.c", "");
    // The code has one, then two, then three additions, and each version runs ten times.
    for how in ["writable", "flipped", "shared", "itself"] {
        assert_eq!(doubles_by_thread(&sandbox, &format!("./generated {how}")), [10 * (1 + 2 + 3)], "{how}");
    }
    for how in ["hidden", "hidden-unmapped", "hidden-replaced"] {
        sandbox.fails(&format!("cere flops ./generated {how}"), 1, &["read-only code", "was changed"]);
    }
}

#[test]
fn what_cannot_be_followed_is_an_error_and_has_no_counts() {
    let sandbox = built("unfollowable.c", "");
    // The program itself can be counted, so each error below is due to its mode.
    assert_eq!(doubles_by_thread(&sandbox, "./unfollowable none"), [0]);

    for (mode, cause) in [
        ("gs", "`mov` uses the GS segment"),
        ("base", "it uses the GS segment"),
        ("far", "`retf` is no ordinary"),
        ("int", "32-bit system call"),
        ("apx", "no known instruction starts with d5 18"),
        ("step", "single-steps"),
        ("ptrace", "ptrace"),
        ("untraced", "cannot be traced"),
        ("munmap", "the translator's memory"),
    ] {
        let done = sandbox.run(&format!("cere flops sh -c './unfollowable {mode}; echo went on'"));
        assert_eq!(done.code, Some(1), "{mode}: {done:?}");
        assert_eq!(done.stdout, "", "{mode}: {done:?}");
        assert!(done.stderr.contains(cause), "{mode}: {done:?}");
        assert!(done.stderr.contains("/unfollowable, so there are no counts"), "{mode}: {done:?}");
    }

    // These limits on address space and on file size leave no room for the translator's memory.
    for limit in ["-v 400000", "-f 1000"] {
        sandbox.fails(&format!("ulimit {limit}; cere flops true"), 1, &["ulimit"]);
    }
}
