//! OpenMP parallel regions: captured with their threads, and replayed with those or with others.

use crate::sandbox::{Sandbox, marked, program};
use serde_json::Value;

/// Holds a program of `tests/programs/parallel`, configured to run with that many threads.
fn with_threads(name: &str, threads: u32) -> Sandbox {
    let (sandbox, source) = (Sandbox::new(), program(&format!("parallel/{name}")));
    sandbox.write(name, &source);
    let wrapper = [(".cpp", "cerec++"), (".f90", "ceref")].into_iter().find(|kind| name.ends_with(kind.0));
    let build = format!("{} -O2 -fopenmp {name} -o app -lm", wrapper.map_or("cerec", |kind| kind.1));
    // Tests run side by side, so idle threads must leave their cores soon.
    sandbox.configure(&build, &format!("KMP_BLOCKTIME=1 OMP_NUM_THREADS={threads} ./app"));
    sandbox
}

/// The verdict on each region that is marked with one of `names`.
fn verdicts<const N: usize>(sandbox: &Sandbox, file: &str, names: [&str; N]) -> [Value; N] {
    let lines = names.map(|name| marked(&sandbox.read(file), name));
    let places = lines.map(|line| format!("{file}:{line}")).join(";");
    let result = sandbox.json(&format!("cere check-matching --json --warmup WORKLOAD --region '{places}'"));
    lines.map(|line| crate::sandbox::region_at(&result, line).clone())
}

fn place(sandbox: &Sandbox, file: &str, name: &str) -> String {
    format!("{file}:{}", marked(&sandbox.read(file), name))
}

fn verified_counts(report: &Value) -> Vec<u64> {
    let rows = report["parallel"]["scaling"].as_array().unwrap().iter();
    rows.filter(|row| row["verified"] == true && row["speedup"].is_f64())
        .map(|row| row["threads"].as_u64().unwrap())
        .collect()
}

fn every_construct_replays(threads: u32, deny_userfaultfd: bool) {
    let mut sandbox = with_threads("constructs.c", threads);
    sandbox.deny_userfaultfd = deny_userfaultfd;
    let names = ["static", "dynamic", "guided", "critical", "tasks", "threadprivate", "clauses"];
    for (name, region) in names.into_iter().zip(verdicts(&sandbox, "constructs.c", names)) {
        assert!(region["verified"] == true && region["kind"] == "openmp" && region["invocations"] == 12, "{region:#}");
        assert_eq!(region["threads"], if name == "clauses" { 3 } else { threads }, "{region:#}");
        let [double, float] = ["double", "float"].map(|kind| region["tolerance"][kind].as_f64().unwrap_or(0.0));
        match (name, threads) {
            ("dynamic", 2) => assert_eq!((double, float), (1e-8, 0.0)),
            ("guided", 2) => assert_eq!(float, 1e-3),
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
fn so_it_does_when_captured_with_one_thread() {
    every_construct_replays(1, false);
}

#[test]
fn so_it_does_without_userfaultfd() {
    every_construct_replays(2, true);
}

#[test]
fn fortran_keeps_each_threads_own_variables_and_tunes() {
    let sandbox = with_threads("team.f90", 2);
    for region in verdicts(&sandbox, "team.f90", ["threadprivate", "reduction"]) {
        assert!(region["verified"] == true && region["kind"] == "openmp" && region["threads"] == 2, "{region:#}");
    }
    let [own, shared] = ["threadprivate", "reduction"].map(|name| place(&sandbox, "team.f90", name));
    assert_eq!(
        verified_counts(&sandbox.json(&format!("cere replay --json --threads 1,3 --region {shared}"))),
        [1, 2, 3]
    );
    // Each thread multiplies by its own factor.
    sandbox.fails(&format!("cere replay --threads 1 --region {own}"), 4, &["with 1 thread", "other bytes"]);
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n");
    let result = sandbox.json(&format!("cere flag --json --repetitions 1 --region '{own};{shared}' flags.csv"));
    assert!(result["regions"].as_array().unwrap().iter().all(|one| one["variants"][0]["status"] == "ok"), "{result:#}");
    sandbox.assert_output_unchanged();
}

#[test]
fn threads_may_allocate_and_throw() {
    let sandbox = with_threads("team.cpp", 2);
    let region = place(&sandbox, "team.cpp", "allocates");
    assert_eq!(sandbox.json(&format!("cere replay --json --invocation 5 --region {region}"))["verified"], true);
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
        let region = place(&sandbox, "temporaries.c", name);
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
        let report: Value = serde_json::from_str(&done.stdout).expect(&done.stderr);
        assert!(done.code == Some(4) && report["reason"].as_str().unwrap().contains(cause), "{report:#}");
        assert!(report["parallel"]["scaling"][1]["unverified_speedup"].is_null(), "{report:#}");
    }
    let region = place(&sandbox, "temporaries.c", "large");
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n1,-O2 -ffast-math,\n");
    let result = sandbox.json(&format!("cere flag --json --repetitions 1 --threads 2 --region {region} flags.csv"));
    let tuned = &result["regions"][0];
    assert!(tuned["threads"] == 2 && tuned["variants"][0]["status"] == "ok", "{result:#}");
    assert_eq!(tuned["variants"][1]["status"], "wrong-result");
    assert!(result["predicted_speedup"].is_null() && result["predicted_speedups"]["0"].is_null(), "{result:#}");
    sandbox.assert_output_unchanged();

    // With a busy loop on the only core, a thread waits for half of its time or more.
    sandbox.ok(&format!("cere export --region {region} -o codelet"));
    let crowded = "core=$(sed -n 's/Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
        taskset -c $core sh -c 'while :; do :; done' & trap 'kill $!' EXIT
        taskset -c $core ./codelet --repetitions 99999 --budget 200";
    assert!(sandbox.ok(crowded).stdout.contains("other programs kept the threads from their cores"));
    let bound = sandbox.json("OMP_PROC_BIND=primary OMP_PLACES=threads ./codelet --json --threads 2 --repetitions 1");
    assert_eq!(bound["parallel"]["cores"], 1, "{bound:#}");
}

#[test]
fn what_cannot_be_replayed_faithfully_gets_a_reason_and_no_time() {
    let sandbox = with_threads("unfaithful.c", 2);
    let [clock, prints, partial, waits] = verdicts(&sandbox, "unfaithful.c", ["clock", "prints", "partial", "waits"]);
    for (region, status, cause) in [(clock, "mismatch", "different bytes"), (prints, "io", "`write`")] {
        let has_cause = region["reason"].as_str().unwrap().contains(cause);
        assert!(has_cause && region["status"] == status && region["predicted_cycles"].is_null(), "{region:#}");
    }
    for (region, cause) in [(partial, "other bytes"), (waits, "needs the application's number of threads")] {
        assert_eq!(region["verified"], true, "{region:#}");
        let done = sandbox.run(&format!("cere replay --json --invocation 3 --threads 1 --region {}", region["name"]));
        let report: Value = serde_json::from_str(&done.stdout).expect(&done.stderr);
        assert!(done.code == Some(4) && report["reason"].as_str().unwrap().contains(cause), "{report:#}");
        assert!(report["predicted_cycles"].is_null() && verified_counts(&report) == [2], "{report:#}");
        // Two partial sums differ, and the rest is right.
        assert_eq!(
            report["parallel"]["scaling"][0]["unverified_speedup"].is_f64(),
            cause == "other bytes",
            "{report:#}"
        );
    }
}

#[test]
fn scale_counts_a_result_with_a_few_other_words_as_unverified_and_predicts_nothing_from_a_wrong_one() {
    let sandbox = with_threads("by_thread.c", 1);
    let predict = |step: u32| {
        let result = sandbox.json(&format!(
            "cere configure --build-cmd 'cerec -O2 -fopenmp -DSTEP={step} by_thread.c -o app' \
             --run-cmd 'OMP_NUM_THREADS=1 ./app' >&2 && cere scale --json --threads 2"
        ));
        (result["predictions"][0].clone(), result["regions"][0].clone())
    };
    let (whole, region) = predict(0);
    let row = &region["parallel"]["scaling"][1];
    assert!(row["verified"] == false && row["reason"].as_str().unwrap().contains("in only 1 of the"), "{region:#}");
    assert!(
        whole["speedup"].is_f64() && whole["unverified"] == region["coverage"] && whole["unpredicted"] == 0.0,
        "{whole:#}"
    );
    let (whole, region) = predict(1);
    assert!(
        whole["speedup"].is_null() && whole["cycles"].is_null() && whole["speedup_if_unchanged"] == 1.0,
        "{whole:#}"
    );
    assert_eq!(whole["unpredicted"], region["coverage"]);
}

#[test]
fn a_loop_inside_a_parallel_region_is_counted_on_every_thread() {
    let sandbox = with_threads("inside.c", 2);
    let result = sandbox.json("cere extract --json --warmup WORKLOAD");
    let at = |name| crate::sandbox::region_at(&result, marked(&sandbox.read("inside.c"), name));
    let ([called, meets], whole) = (verdicts(&sandbox, "inside.c", ["called", "meets"]), at("whole"));
    let is_inner = |one: &Value| one["kind"] == "loop" && one["verified"] == true;
    assert!(result["regions"].as_array().unwrap().iter().any(is_inner), "{result:#}");
    assert!(whole["verified"] == true && whole["kind"] == "openmp" && whole["invocations"] == 1, "{whole:#}");
    assert!(called["verified"] == true && called["invocations"] == 24_000 && called["threads"].is_null(), "{called:#}");
    assert!([&called, whole].iter().all(|one| one["coverage"].as_f64() <= Some(100.0)));
    assert!(meets["verified"] == false && meets["reason"].as_str().unwrap().contains("another thread"), "{meets:#}");
    sandbox.assert_output_unchanged();
}

#[test]
fn a_variant_must_be_right_on_one_thread_and_with_the_team() {
    let sandbox = with_threads("constructs.c", 2);
    let [sum, own] = ["dynamic", "threadprivate"].map(|name| place(&sandbox, "constructs.c", name));
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n1,-O3 -ffast-math,\n");
    let result =
        sandbox.json(&format!("cere flag --json --repetitions 1 --threads 1,3 --region '{sum};{own}' flags.csv"));
    let statuses = |place: &str| {
        let regions = result["regions"].as_array().unwrap();
        let region =
            regions.iter().find(|one| one["name"].as_str().unwrap().ends_with(&place.replace("constructs.c:", "_")));
        assert!(region.is_some_and(|one| one["threads"] != 2 && one["threads_speedup"].is_f64()), "{result:#}");
        [0, 1].map(|row| region.unwrap()["variants"][row]["status"].clone())
    };
    // The other rounding is far below what the order of the threads is allowed.
    assert_eq!(
        (statuses(&sum), statuses(&own)),
        (["ok", "wrong-result"].map(Value::from), ["ok", "ok"].map(Value::from))
    );

    // This edit is wrong only where there is a second thread.
    let edit = "sed -i 's/\\(call void @__kmpc_for_static_init_4([^,]*, [^,]*\\), i32 34/\\1, i32 92/' edit.ll";
    sandbox.ok(&format!("cere export --region {own} --ir edit.ll && {edit} && grep -q 'i32 92' edit.ll"));
    let edited = sandbox.json(&format!("cere flag --json --repetitions 1 --region {own} --ir edit.ll"));
    assert!(
        edited["regions"][0]["variants"][0]["reason"].as_str().unwrap().contains("all of its threads"),
        "{edited:#}"
    );

    sandbox.write("regions.csv", &format!("Region,Mid_end,Back_end\n{sum},-O3,\n{own},-O1,\n"));
    sandbox.ok("cere hybrid --runs 0 --regions-file regions.csv && OMP_NUM_THREADS=2 ./app > ../runs/hybrid");
    sandbox.assert_output_unchanged();
}

#[test]
fn scale_predicts_the_application_from_its_regions() {
    let sandbox = with_threads("library.c", 1);
    sandbox.ok("printf 'int main(void) { for (int call = 0; call < 3000; call++) stir(); }' >> library.c");
    let result = sandbox.json("cere scale --json --threads 1,2");
    let (region, [one, two]) = (&result["regions"][0], [0, 1].map(|row| &result["predictions"][row]));
    let (share, speedup) = (region["coverage"].as_f64().unwrap() / 100.0, &region["parallel"]["scaling"][1]["speedup"]);
    let expected = result["app_cycles"].as_f64().unwrap() * (1.0 - share + share / speedup.as_f64().unwrap());
    assert!((two["cycles"].as_f64().unwrap() / expected - 1.0).abs() < 1e-3 && two["unpredicted"] == 0.0, "{result:#}");
    let in_region = share / speedup.as_f64().unwrap();
    let noise = region["parallel"]["scaling"][1]["noise"].as_f64().unwrap() * in_region / (1.0 - share + in_region);
    assert!(one["noise"] == 0.0 && (two["noise"].as_f64().unwrap() - noise).abs() < 0.01, "{result:#}");
    assert!(result["captured_threads"] == 1 && one["cycles"] == result["app_cycles"], "{result:#}");

    // A worker shows where its threads are bound for as long as it replays.
    sandbox.ok(&format!("cere export --region {} -o codelet", region["name"]));
    let core = sandbox.ok("sed -n 's/Cpus_allowed_list:.*[^0-9]//p' /proc/self/status").stdout;
    let watch = format!(
        "OMP_PLACES='{{{0}}}' ./codelet --threads 3 --repetitions 9999999 & trap 'kill $!' EXIT
         until for worker in $(cat /proc/$!/task/$!/children); do
           cat /proc/$worker/task/*/status | grep -c 'Cpus_allowed_list:.{0}$'; done | grep -q 3; do kill -0 $! || exit 9; sleep 0.1; done",
        core.trim()
    );
    sandbox.ok(&watch);
    sandbox.fails("OMP_PROC_BIND=near ./codelet", 1, &["OMP_PROC_BIND is `near`"]);
}

#[test]
fn the_first_thread_to_touch_each_page_is_recorded() {
    let sandbox = with_threads("first_touch.c", 2);
    let region = place(&sandbox, "first_touch.c", "adds");
    sandbox.ok(&format!("cere capture --region {region} --invocation 4 && ! ls .cere/dumps/*/4/firsttouch.map"));
    sandbox.ok(&format!("CERE_FIRSTTOUCH=TRUE cere capture --region {region} --invocation 4"));
    let map = sandbox.ok("cat .cere/dumps/*/4/firsttouch.map").stdout;
    let pages = map.lines().filter_map(|line| u64::from_str_radix(line.strip_suffix(" 1")?, 16).ok());
    let by_second: Vec<_> = pages.collect();
    assert!(by_second.len() == 32 && by_second[31] - by_second[0] == 31 * 4096 && map.lines().count() >= 128, "{map}");
    let report = sandbox.json(&format!("cere replay --json --invocation 4 --threads 1,4 --region {region}"));
    assert_eq!(verified_counts(&report), [1, 2, 4]);
    sandbox.assert_output_unchanged();
}

#[test]
fn the_threads_of_the_environment_count_and_other_tools_know_a_parallel_region() {
    let sandbox = with_threads("first_touch.c", 2);
    sandbox.configure("cerec -O2 -g -fopenmp first_touch.c -o app", "KMP_BLOCKTIME=1 ./app");
    let region = format!("--region {}", place(&sandbox, "first_touch.c", "adds"));
    for threads in [1, 2] {
        let report = sandbox.json(&format!("OMP_NUM_THREADS={threads} cere replay --json --repetitions 1 {region}"));
        assert_eq!(report["parallel"]["captured_threads"], threads);
    }
    let cere = "OMP_NUM_THREADS=2 cere";
    sandbox.fails(&format!("{cere} check {region}"), 1, &["is a parallel region", "check a loop inside it"]);
    let said = sandbox.ok(&format!("{cere} export {region} -o codelet && gdb -batch -nx -ex run ./codelet")).stdout;
    assert!(said.contains(": verified") && !said.contains("SIGSEGV"), "{said}");
    // The runtime starts in the first parallel region, and reads files then.
    assert_eq!(sandbox.json(&format!("{cere} io-checker --json --region first_touch.c:10"))["regions"][0]["io"], false);
}

#[test]
fn what_threads_leave_in_freed_memory_is_no_result() {
    let sandbox = with_threads("scratch.cpp", 2);
    let [frees, keeps] = ["frees", "keeps"].map(|name| format!("--region {}", place(&sandbox, "scratch.cpp", name)));
    assert_eq!(sandbox.json(&format!("cere replay --json --invocation 5 --repetitions 3 {frees}"))["verified"], true);
    sandbox.fails(&format!("cere replay --invocation 5 {keeps}"), 1, &["different bytes"]);
}

#[test]
fn scale_counts_a_region_whole_whatever_else_is_traced_and_leaves_a_clause_alone() {
    let sandbox = with_threads("two_teams.c", 2);
    let [outer, free, inner, fixed] =
        ["outer", "free", "inner", "fixed"].map(|name| place(&sandbox, "two_teams.c", name));
    let traced = sandbox.json(&format!("cere trace --json --region '{outer};{free};{inner};{fixed}'"));
    let scaled = sandbox.ok("cere scale --json --threads 2,1");
    let result: serde_json::Value = serde_json::from_str(&scaled.stdout).unwrap();
    let regions = result["regions"].as_array().unwrap();
    for region in regions {
        let whole = traced["regions"].as_array().unwrap().iter().find(|one| one["name"] == region["name"]).unwrap();
        assert!(
            (region["coverage"].as_f64().unwrap() - whole["coverage"].as_f64().unwrap()).abs() < 0.02,
            "{region:#} for {whole:#}\n{}",
            scaled.stderr
        );
    }
    let left_out = regions.iter().find(|one| one["reason"].is_string()).unwrap();
    assert!(regions.len() == 2 && left_out["parallel"]["captured_threads"] == 1, "{result:#}");
    let same = &result["predictions"][0];
    assert!(result["captured_threads"] == 2 && same["speedup"] == 1.0, "{result:#}");
    assert_eq!(same["unpredicted"], left_out["coverage"]);
}
