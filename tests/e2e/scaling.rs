//! `cere scale` replays a program's parallel regions with other numbers of threads, and predicts from those replays how
//! long the whole program would take.

use crate::checks::{assert_contains, assert_near, list, number, region_named, text};
use crate::openmp::with_threads;
use serde_json::Value;

/// The percentage of the run in the regions or the slices that the first prediction is from.
fn replayed_coverage(result: &Value) -> f64 {
    let basis = text(&result["predictions"][0]["basis"]);
    list(&result[basis]).iter().map(|one| number(&one["coverage"])).sum()
}

#[test]
#[ignore = "it times for long: scripts/test --long"]
fn scale_counts_a_result_with_a_few_other_words_as_unverified_and_predicts_nothing_from_a_wrong_one() {
    let sandbox = with_threads("by_thread.c", 1);
    let scale_with_step = |step: u32| {
        let build = format!("cerec -O2 -fopenmp -DSTEP={step} by_thread.c -o app");
        sandbox.ok(&format!("cere configure --build-cmd '{build}' --run-cmd 'OMP_NUM_THREADS=1 ./app'"));
        sandbox.json("cere scale --json --threads 2")
    };

    // With a step of 0, a second thread changes one word of the result.
    let result = scale_with_step(0);
    let region = &result["regions"][0];
    let two_threads = &region["parallel"]["scaling"][1];
    assert_eq!(two_threads["verified"], false, "{region:#}");
    assert_contains(text(&two_threads["reason"]), "at `entries`: ");
    assert_contains(text(&two_threads["reason"]), "1 value differs, in only 1 of the");
    let prediction = &result["predictions"][0];
    assert!(prediction["speedup"].is_f64(), "{prediction:#}");
    assert_near(number(&prediction["unverified"]), replayed_coverage(&result), 0.1);
    // The regions leave nothing unpredicted, and slices are preferred only while they leave at most five points more.
    assert!(number(&prediction["unpredicted"]) <= 5.0, "{prediction:#}");

    // With a step of 1, it makes the result wrong.
    let result = scale_with_step(1);
    let prediction = &result["predictions"][0];
    assert!(prediction["speedup"].is_null(), "{prediction:#}");
    assert!(prediction["cycles"].is_null(), "{prediction:#}");
    assert_eq!(prediction["speedup_if_unchanged"], 1.0, "{prediction:#}");
    assert!(number(&prediction["unpredicted"]) > replayed_coverage(&result) - 0.1, "{result:#}");
}

#[test]
fn scale_predicts_the_application_from_its_slices() {
    let sandbox = with_threads("library.c", 1);
    sandbox.ok("printf 'int main(void) { for (int call = 0; call < 3000; call++) stir(); }' >> library.c");
    let result = sandbox.json("cere scale --json --threads 1,2");
    let region = &result["regions"][0];

    // The prediction for the captured number of threads is the measurement itself.
    let one_thread = &result["predictions"][0];
    assert_eq!(result["captured_threads"], 1, "{result:#}");
    assert_eq!(one_thread["cycles"], result["app_cycles"], "{result:#}");
    assert_eq!(one_thread["noise"], 0.0, "{result:#}");

    // The prediction for two threads follows Amdahl's law. These times are fractions of the measured run.
    let two_threads = &result["predictions"][1];
    // On a busy machine, the slices may stand for less of the run than the regions do, which are then taken instead.
    assert!(!list(&result["slices"]).is_empty(), "{result:#}");
    let mut total_time = 1.0;
    let mut noise = 0.0f64;
    for slice in list(&result[text(&two_threads["basis"])]) {
        let replay = &slice["parallel"]["scaling"][1];
        let share = number(&slice["coverage"]) / 100.0;
        let slice_time = share / number(&replay["speedup"]);
        total_time += slice_time - share;
        noise = noise.hypot(slice_time * number(&replay["noise"]));
    }
    assert_near(number(&two_threads["cycles"]) / number(&result["app_cycles"]) / total_time, 1.0, 1e-3);
    assert_near(number(&two_threads["noise"]), noise / total_time, 0.01);
    assert_eq!(region["parallel"]["scaling"][1]["verified"], true, "{region:#}");

    // A worker shows where its threads are bound for as long as it replays. The script waits to see all three on one core.
    sandbox.ok(&format!("cere export --region {} -o codelet", region["name"]));
    let core = sandbox.ok("sed -n 's/Cpus_allowed_list:.*[^0-9]//p' /proc/self/status").stdout;
    let watch = format!(
        "OMP_PLACES='{{{0}}}' ./codelet --threads 3 --repetitions 9999999 & trap 'kill $!' EXIT
         count_bound_threads() {{
           for worker in $(cat /proc/$!/task/$!/children); do
             cat /proc/$worker/task/*/status | grep -c 'Cpus_allowed_list:.{0}$'
           done
         }}
         until count_bound_threads | grep -q 3; do
           kill -0 $! || exit 9
           sleep 0.1
         done",
        core.trim()
    );
    sandbox.ok(&watch);
    sandbox.fails("OMP_PROC_BIND=near ./codelet", 1, &["OMP_PROC_BIND is `near`"]);
}

#[test]
#[ignore = "it times for long: scripts/test --long"]
fn scale_counts_a_region_whole_whatever_else_is_traced_and_leaves_a_clause_alone() {
    let sandbox = with_threads("two_teams.c", 2);
    let places = sandbox.places("two_teams.c", &["outer", "free", "inner", "fixed"]);
    let traced = sandbox.json(&format!("cere trace --json --region '{places}'"));
    let scaled = sandbox.ok("cere scale --json --threads 2,1");
    let result = scaled.json();
    let regions = list(&result["regions"]);
    assert_eq!(regions.len(), 2, "{result:#}");
    for region in regions {
        let whole = region_named(&traced, text(&region["name"]));
        let difference = number(&region["coverage"]) - number(&whole["coverage"]);
        assert!(difference.abs() < 0.02, "{region:#} for {whole:#}\n{}", scaled.stderr);
    }

    // One region's clause fixes its number of threads, so it is left out of the prediction.
    let left_out = regions.iter().find(|one| one["reason"].is_string()).unwrap();
    assert_eq!(left_out["parallel"]["captured_threads"], 1, "{result:#}");
    assert_eq!(result["captured_threads"], 2, "{result:#}");
    let two_threads = &result["predictions"][0];
    assert_eq!(two_threads["speedup"], 1.0, "{result:#}");
    // Every slice holds that region, so the regions' own codelets see more.
    assert_eq!(two_threads["basis"], "regions", "{result:#}");
    assert_eq!(two_threads["unpredicted"], left_out["coverage"]);
}
