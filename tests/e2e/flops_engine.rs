//! Programs behave under the translator as they do without it, and their counts stay exact.

use crate::flops::{built, counted, numbers, skipped_without};
use crate::sandbox::Sandbox;
use serde_json::Value;

/// Each thread's double-precision operations.
fn doubles(report: &Value) -> Vec<u64> {
    report["threads"].as_array().unwrap().iter().map(|thread| numbers(thread, ["double/total"])[0]).collect()
}

#[test]
fn input_output_environment_and_status_pass_through() {
    let sandbox = Sandbox::new();
    let script =
        "sh -c 'cat; env; ls /proc/self/fd; grep -E \"^Sig(Blk|Ign)\" /proc/self/status; echo oops >&2; exit 42'";
    let [native, translated] =
        ["", "cere flops -o counts --"].map(|prefix| sandbox.run(&format!("echo in | {prefix} {script}")));
    assert_eq!((translated.code, &translated.stdout, translated.stderr.as_str()), (Some(42), &native.stdout, "oops\n"));
    assert!(sandbox.ok("cere flops echo first").stdout.starts_with("first\nVersion: 1.1\n"));
}

#[test]
fn handlers_exceptions_and_job_control_see_what_they_would_natively() {
    let sandbox = built("faults.cpp", "");
    let native = sandbox.ok("./faults").stdout;
    assert!(native.contains("at ud2: 1 1") && native.ends_with("unwound\nstopped 1\ncontinued to 7\n"), "{native}");
    assert_eq!(counted(&sandbox, "./faults").0, native);
}

#[test]
fn signals_at_any_instruction_change_neither_results_nor_counts() {
    if skipped_without(&["avx"], "the storm of signals") {
        return;
    }
    let sandbox = built("storm.c", "-shared -fPIC && mv storm storm.so && clang-22 ./storm.so -o storm");
    let fields = ["instructions", "bytes_read", "bytes_written", "flops"];
    let [(calm_output, calm), (output, stormy)] =
        ["", "on"].map(|storm| counted(&sandbox, &format!("--markers ./storm {storm}")));
    let (checksum, signals) = output.trim().split_once(' ').unwrap();
    let (signals, [instructions, read, written, flops]) =
        (signals.parse::<u64>().unwrap(), numbers(&calm["sum"], fields));
    assert!(signals > 20 && flops == 20_000_000, "{signals} {flops}");
    assert_eq!([sandbox.ok("./storm").stdout, calm_output], [0; 2].map(|_| format!("{checksum} 0\n")));
    assert_eq!(
        numbers(&stormy["sum"], fields),
        [instructions + 4 * signals, read + 16 * signals, written + 8 * signals, flops]
    );
}

#[test]
fn every_thread_process_and_library_has_its_exact_count() {
    let libraries = "&& clang-22 -O2 -shared -DWORK=1000 family.c -o even.so && clang-22 -O2 -shared -DWORK=2000 family.c -o odd.so";
    let sandbox = built("family.c", libraries);
    let of = |arguments| doubles(&counted(&sandbox, arguments).1);
    assert_eq!(of("./family threads")[1..], Vec::from_iter((0..24).map(|thread| 1_000_000 * (thread % 8 + 1))));
    assert_eq!(of("./family processes"), [1, 310, 300, 320]);
    assert_eq!(of("./family libraries"), [6000]);
    // The shell ends first.
    assert_eq!(of("sh -c '(while kill -0 $$; do :; done; exec ./family again) &'"), [0, 300]);

    assert_eq!(of("--markers ./family sections"), [70, 0]);
    let all = of("--markers --all-threads ./family sections");
    // The last two of the other thread's race with the second section.
    assert!(all[0] == 70 && (500..=502).contains(&all[1]), "{all:?}");
    assert_eq!(of("--markers --start-marker 111 --stop-marker 0x222 ./family sections"), [4, 0]);
}

#[test]
fn counts_up_to_a_crash_or_a_kill_are_printed() {
    let sandbox = built("family.c", "");
    let terminate = "& until [ -e ready ]; do sleep 0.05; done; kill $!; wait $!";
    for (how, signal, flops) in [("crash", 11, 101), ("kill", 9, 100), (&format!("wait {terminate}"), 15, 100)] {
        let done = sandbox.ok(&format!("cere flops --json ./family {how}; echo $? > status"));
        let report: Value = serde_json::from_str(&done.stdout).unwrap();
        assert_eq!(numbers(&report, ["signal", "sum/double/total"]), [signal, flops], "{how}");
        assert_eq!(sandbox.read("status"), format!("{}\n", 128 + signal));
    }
}

#[test]
fn code_that_changes_is_translated_again() {
    let sandbox = built("generated.c", "");
    for how in ["writable", "flipped", "shared", "itself"] {
        assert_eq!(doubles(&counted(&sandbox, &format!("./generated {how}")).1), [60], "{how}");
    }
    for how in ["hidden", "hidden-unmapped", "hidden-replaced"] {
        sandbox.fails(&format!("cere flops ./generated {how}"), 1, &["read-only code", "was changed"]);
    }
}

#[test]
fn what_cannot_be_followed_is_an_error_and_has_no_counts() {
    let sandbox = built("unfollowable.c", "");
    assert_eq!(doubles(&counted(&sandbox, "./unfollowable none").1), [0]);
    for (what, words) in [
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
        let done = sandbox.run(&format!("cere flops sh -c './unfollowable {what}; echo went on'"));
        let is_named = done.stderr.contains(words) && done.stderr.contains("/unfollowable, so there are no counts");
        assert!(done.code == Some(1) && done.stdout.is_empty() && is_named, "{what}: {done:?}");
    }
    for limit in ["-v 400000", "-f 1000"] {
        sandbox.fails(&format!("ulimit {limit}; cere flops true"), 1, &["ulimit"]);
    }
}
