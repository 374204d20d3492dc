//! An OpenMP parallel region is captured with its threads, and can be replayed with as many threads or with another
//! number. `scaling.rs` tests the predictions that are made from such replays.

use crate::checks::{assert_contains, assert_lacks, assert_verified, integer, list, text};
use crate::sandbox::{Sandbox, region_at};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::source::ENTRY;
use cere_process::{Addr, Span};
use serde_json::Value;
use std::path::Path;

/// Makes a sandbox that holds a program of `tests/programs/parallel`, and is configured to run it with that many threads.
pub fn with_threads(name: &str, threads: u32) -> Sandbox {
    let wrapper = match name.rsplit_once('.') {
        Some((_, "cpp")) => "cerec++",
        Some((_, "f90")) => "ceref",
        _ => "cerec",
    };
    let build = format!("{wrapper} -O2 -fopenmp {name} -o app -lm");
    // Tests run side by side, so idle threads must leave their cores soon.
    let run = format!("KMP_BLOCKTIME=1 OMP_NUM_THREADS={threads} ./app");
    Sandbox::with_parallel_program(name, &build, &run)
}

/// Returns the numbers of threads with which a replay was verified and has a speedup.
fn verified_counts(report: &Value) -> Vec<u64> {
    let rows = list(&report["parallel"]["scaling"]);
    let verified = rows.iter().filter(|row| row["verified"] == true && row["speedup"].is_f64());
    verified.map(|row| integer(&row["threads"])).collect()
}

fn every_construct_replays(threads: u32, deny_userfaultfd: bool) {
    let mut sandbox = with_threads("constructs.c", threads);
    sandbox.deny_userfaultfd = deny_userfaultfd;
    let names = ["static", "dynamic", "guided", "critical", "tasks", "threadprivate", "clauses"];
    for (name, region) in names.into_iter().zip(sandbox.verdicts("constructs.c", names)) {
        assert_verified(&region);
        assert_eq!(region["kind"], "openmp", "{region:#}");
        assert_eq!(region["invocations"], 12, "{region:#}");
        // The region with clauses asks for three threads itself.
        assert_eq!(region["threads"], if name == "clauses" { 3 } else { threads }, "{region:#}");
        let tolerance = |kind: &str| region["tolerance"][kind].as_f64().unwrap_or(0.0);
        match (name, threads) {
            ("dynamic", 2) => {
                assert_eq!(tolerance("double"), 1e-8);
                assert_eq!(tolerance("float"), 0.0);
            }
            ("guided", 2) => assert_eq!(tolerance("float"), 1e-3),
            ("critical" | "tasks", _) | ("dynamic", 1) => assert!(region["tolerance"].is_null(), "{region:#}"),
            _ => {}
        }
        if !deny_userfaultfd {
            let command = format!("cere replay --json --repetitions 2 --threads 1,2,5 --region {}", region["name"]);
            let expected: &[u64] = if name == "clauses" { &[1, 2, 3, 5] } else { &[1, 2, 5] };
            assert_eq!(verified_counts(&sandbox.json(&command)), expected, "{name}");
        }
    }
    sandbox.assert_output_unchanged();
}

#[test]
fn every_construct_replays_with_the_applications_threads_and_with_others() {
    every_construct_replays(2, false);
}

#[test]
fn every_construct_replays_when_captured_with_one_thread() {
    every_construct_replays(1, false);
}

#[test]
fn every_construct_replays_when_captured_without_userfaultfd() {
    every_construct_replays(2, true);
}

#[test]
fn fortran_keeps_each_threads_own_variables_and_tunes() {
    let sandbox = with_threads("team.f90", 2);
    for region in sandbox.verdicts("team.f90", ["threadprivate", "reduction"]) {
        assert_verified(&region);
        assert_eq!(region["kind"], "openmp", "{region:#}");
        assert_eq!(region["threads"], 2, "{region:#}");
    }
    let own = sandbox.place("team.f90", "threadprivate");
    let shared = sandbox.place("team.f90", "reduction");
    let report = sandbox.json(&format!("cere replay --json --threads 1,3 --region {shared}"));
    assert_eq!(verified_counts(&report), [1, 2, 3]);
    // Each thread multiplies by its own factor.
    sandbox.fails(&format!("cere replay --threads 1 --region {own}"), 4, &["with 1 thread", "other bytes"]);
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n");
    let result = sandbox.json(&format!("cere flag --json --repetitions 1 --region '{own};{shared}' flags.csv"));
    for region in list(&result["regions"]) {
        assert_eq!(region["variants"][0]["status"], "ok", "{region:#}");
    }
    sandbox.assert_output_unchanged();
}

#[test]
fn threads_may_allocate_and_throw() {
    let sandbox = with_threads("team.cpp", 2);
    let region = sandbox.place("team.cpp", "allocates");
    assert_verified(&sandbox.json(&format!("cere replay --json --invocation 5 --region {region}")));
    // Past eight threads, glibc would count the cores.
    let report =
        sandbox.json(&format!("cere replay --json --repetitions 3 --invocation 5 --threads 1,3,12 --region {region}"));
    assert_eq!(verified_counts(&report), [1, 2, 3, 12]);
    sandbox.assert_output_unchanged();
}

#[test]
fn threads_that_the_application_lacked_get_heaps_for_scratch_and_for_nothing_else() {
    let sandbox = with_threads("temporaries.c", 1);
    let replay = |name| {
        let region = sandbox.place("temporaries.c", name);
        format!("cere replay --json --invocation 3 --repetitions 6 --threads 2,3 --region {region}")
    };
    for name in ["large", "single"] {
        assert_eq!(verified_counts(&sandbox.json(&replay(name))), [1, 2, 3], "{name}");
    }
    for (name, cause) in [
        ("by_thread", "other bytes"),
        ("keeps", "keeps memory"),
        ("privately", "keeps memory"),
        ("unset", "for each thread"),
    ] {
        let done = sandbox.run(&replay(name));
        let report = done.json();
        assert_eq!(done.code, Some(4), "{report:#}");
        assert_contains(text(&report["reason"]), cause);
        assert!(report["parallel"]["scaling"][1]["unverified_speedup"].is_null(), "{report:#}");
    }

    // Variants can be tried on the added threads too, but they then predict nothing for the application.
    let region = sandbox.place("temporaries.c", "large");
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n1,-O2 -ffast-math,\n");
    let result = sandbox.json(&format!("cere flag --json --repetitions 1 --threads 2 --region {region} flags.csv"));
    let tuned = &result["regions"][0];
    assert_eq!(tuned["threads"], 2, "{result:#}");
    assert_eq!(tuned["variants"][0]["status"], "ok", "{result:#}");
    assert_eq!(tuned["variants"][1]["status"], "wrong-result");
    assert!(result["predicted_speedup"].is_null(), "{result:#}");
    assert!(result["predicted_speedups"]["0"].is_null(), "{result:#}");
    sandbox.assert_output_unchanged();

    // With a busy loop on the only core, a thread waits for half of its time or more.
    sandbox.ok(&format!("cere export --region {region} -o codelet"));
    let crowded = "core=$(sed -n 's/Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
        taskset -c $core sh -c 'while :; do :; done' & trap 'kill $!' EXIT
        taskset -c $core ./codelet --repetitions 99999 --budget 200";
    assert_contains(&sandbox.ok(crowded).stdout, "other programs kept the threads from their cores");
    let bound = sandbox.json("OMP_PROC_BIND=primary OMP_PLACES=threads ./codelet --json --threads 2 --repetitions 1");
    assert_eq!(bound["parallel"]["cores"], 1, "{bound:#}");
}

#[test]
fn what_cannot_be_replayed_faithfully_gets_a_reason_and_no_time() {
    let sandbox = with_threads("unfaithful.c", 2);
    let [clock, prints, partial, waits] = sandbox.verdicts("unfaithful.c", ["clock", "prints", "partial", "waits"]);
    for (region, status, cause) in [(clock, "mismatch", "different bytes"), (prints, "io", "`write`")] {
        assert_eq!(region["status"], status, "{region:#}");
        assert_contains(text(&region["reason"]), cause);
        assert!(region["predicted_cycles"].is_null(), "{region:#}");
    }

    // The other two regions are faithful only with the application's number of threads.
    for (region, cause) in [(partial, "other bytes"), (waits, "needs the application's number of threads")] {
        assert_verified(&region);
        let done = sandbox.run(&format!("cere replay --json --invocation 3 --threads 1 --region {}", region["name"]));
        let report = done.json();
        assert_eq!(done.code, Some(4), "{report:#}");
        assert_contains(text(&report["reason"]), cause);
        assert!(report["predicted_cycles"].is_null(), "{report:#}");
        assert_eq!(verified_counts(&report), [2], "{report:#}");
        // Where only two partial sums differ and the rest is right, the speedup is still given as unverified.
        let has_unverified_speedup = report["parallel"]["scaling"][0]["unverified_speedup"].is_f64();
        assert_eq!(has_unverified_speedup, cause == "other bytes", "{report:#}");
    }
}

#[test]
fn a_wrong_result_with_other_threads_is_told_in_the_programs_words() {
    let sandbox = with_threads("local_heap.c", 1);
    let region = sandbox.place("local_heap.c", "filling");
    sandbox.ok(&format!("cere extract && cere export --region {region} -o codelet"));
    let words = "at `cells[100].weight`: 1.0 in place of 0.5. 29900 values differ, by a relative error of up to 5.0e-1";
    sandbox.fails(&format!("cere replay --region {region} --threads 2"), 4, &[words]);
    sandbox.fails("./codelet --threads 2", 4, &[words]);
    assert_contains(&sandbox.json("cere scale --json --threads 2")["slices"].to_string(), words);

    sandbox.ok("cere export --slices -o slices.codelet");
    let done = sandbox.run("./slices.codelet --threads 2");
    assert_contains(&done.stdout, "in place of");
    assert_lacks(&done.stdout, "cells");
    sandbox.ok("chmod a+r codelet slices.codelet");
    assert!(holds_ir(&sandbox.path("codelet")));
    assert!(!holds_ir(&sandbox.path("slices.codelet")));
}

/// Searches all memory of a codelet's first dump for the name that every region's IR has.
fn holds_ir(path: &Path) -> bool {
    let codelet = Codelet::open(path).unwrap();
    let mut memory = Vec::new();
    let everywhere = Span::new(Addr(0), Addr(u64::MAX));
    codelet.unpack(&codelet.index.members[0].dump, everywhere, |_, bytes| memory.extend_from_slice(bytes)).unwrap();
    memory.windows(ENTRY.len()).any(|bytes| bytes == ENTRY.as_bytes())
}

#[test]
fn a_loop_inside_a_parallel_region_is_counted_on_every_thread() {
    let sandbox = with_threads("inside.c", 2);
    let result = sandbox.json("cere extract --json --warmup WORKLOAD");
    let [called, meets] = sandbox.verdicts("inside.c", ["called", "meets"]);

    let is_verified_loop = |region: &Value| region["kind"] == "loop" && region["verified"] == true;
    assert!(list(&result["regions"]).iter().any(is_verified_loop), "{result:#}");

    let whole = region_at(&result, sandbox.line("inside.c", "whole"));
    assert_verified(whole);
    assert_eq!(whole["kind"], "openmp", "{whole:#}");
    assert_eq!(whole["invocations"], 1, "{whole:#}");
    assert!(whole["coverage"].as_f64() <= Some(100.0), "{whole:#}");

    assert_verified(&called);
    assert_eq!(called["invocations"], 24_000, "{called:#}");
    assert!(called["threads"].is_null(), "{called:#}");
    assert!(called["coverage"].as_f64() <= Some(100.0), "{called:#}");

    assert_eq!(meets["verified"], false, "{meets:#}");
    assert_contains(text(&meets["reason"]), "another thread");
    sandbox.assert_output_unchanged();
}

#[test]
fn a_variant_must_be_right_on_one_thread_and_with_the_team() {
    let sandbox = with_threads("constructs.c", 2);
    let sum = sandbox.place("constructs.c", "dynamic");
    let own = sandbox.place("constructs.c", "threadprivate");
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n1,-O3 -ffast-math,\n");
    let result =
        sandbox.json(&format!("cere flag --json --repetitions 1 --threads 1,3 --region '{sum};{own}' flags.csv"));
    // In the sum, -ffast-math is rejected though it rounds by far less than the order of the threads is allowed to.
    for (marker, fast_math_status) in [("dynamic", "wrong-result"), ("threadprivate", "ok")] {
        let suffix = format!("_{}", sandbox.line("constructs.c", marker));
        let region = list(&result["regions"]).iter().find(|one| text(&one["name"]).ends_with(&suffix)).unwrap();
        assert_ne!(region["threads"], 2, "{region:#}");
        assert!(region["threads_speedup"].is_f64(), "{region:#}");
        assert_eq!(region["variants"][0]["status"], "ok", "{region:#}");
        assert_eq!(region["variants"][1]["status"], fast_math_status, "{region:#}");
    }

    // This edit is wrong only where there is a second thread.
    let edit = "sed -i 's/\\(call void @__kmpc_for_static_init_4([^,]*, [^,]*\\), i32 34/\\1, i32 92/' edit.ll";
    sandbox.ok(&format!("cere export --region {own} --ir edit.ll && {edit} && grep -q 'i32 92' edit.ll"));
    let edited = sandbox.json(&format!("cere flag --json --repetitions 1 --region {own} --ir edit.ll"));
    assert_contains(text(&edited["regions"][0]["variants"][0]["reason"]), "all of its threads");

    sandbox.write("regions.csv", &format!("Region,Mid_end,Back_end\n{sum},-O3,\n{own},-O1,\n"));
    sandbox.ok("cere hybrid --runs 0 --regions-file regions.csv && OMP_NUM_THREADS=2 ./app > ../runs/hybrid");
    sandbox.assert_output_unchanged();
}

#[test]
fn the_first_thread_to_touch_each_page_is_recorded() {
    let sandbox = with_threads("first_touch.c", 2);
    let region = sandbox.place("first_touch.c", "adds");
    sandbox.ok(&format!("cere capture --region {region} --invocation 4 && ! ls .cere/dumps/*/4/firsttouch.map"));
    sandbox.ok(&format!("CERE_FIRSTTOUCH=TRUE cere capture --region {region} --invocation 4"));

    // Each line of the map has a page's address and a thread's number. The second thread has 32 adjacent pages.
    let map = sandbox.ok("cat .cere/dumps/*/4/firsttouch.map").stdout;
    assert!(map.lines().count() >= 128, "{map}");
    let addresses = map.lines().filter_map(|line| line.strip_suffix(" 1"));
    let second_thread_pages: Vec<_> = addresses.filter_map(|address| u64::from_str_radix(address, 16).ok()).collect();
    assert_eq!(second_thread_pages.len(), 32, "{map}");
    assert_eq!(second_thread_pages[31] - second_thread_pages[0], 31 * 4096, "{map}");

    let report = sandbox.json(&format!("cere replay --json --invocation 4 --threads 1,4 --region {region}"));
    assert_eq!(verified_counts(&report), [1, 2, 4]);
    sandbox.assert_output_unchanged();
}

#[test]
fn the_threads_of_the_environment_count_and_other_tools_know_a_parallel_region() {
    let sandbox = with_threads("first_touch.c", 2);
    sandbox.configure("cerec -O2 -g -fopenmp first_touch.c -o app", "KMP_BLOCKTIME=1 ./app");
    let region = format!("--region {}", sandbox.place("first_touch.c", "adds"));
    for threads in [1, 2] {
        let report = sandbox.json(&format!("OMP_NUM_THREADS={threads} cere replay --json --repetitions 1 {region}"));
        assert_eq!(report["parallel"]["captured_threads"], threads);
    }
    let cere = "OMP_NUM_THREADS=2 cere";
    sandbox.fails(&format!("{cere} check {region}"), 1, &["is a parallel region", "check a loop inside it"]);
    let said = sandbox.ok(&format!("{cere} export {region} -o codelet && gdb -batch -nx -ex run ./codelet")).stdout;
    assert_contains(&said, ": verified");
    assert_lacks(&said, "SIGSEGV");
    // The runtime starts in the first parallel region, and reads files then.
    let findings = sandbox.json(&format!("{cere} io-checker --json --region first_touch.c:10"));
    assert_eq!(findings["regions"][0]["io"], false);
}

#[test]
fn what_threads_leave_in_freed_memory_is_no_result() {
    let sandbox = with_threads("scratch.cpp", 2);
    let frees = sandbox.place("scratch.cpp", "frees");
    let keeps = sandbox.place("scratch.cpp", "keeps");
    assert_verified(&sandbox.json(&format!("cere replay --json --invocation 5 --repetitions 3 --region {frees}")));
    sandbox.fails(&format!("cere replay --invocation 5 --region {keeps}"), 1, &["different bytes"]);
}
