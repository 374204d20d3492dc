//! A region whose outlining changes the program's results has no codelet.

use crate::sandbox::{Sandbox, marked, program, region_at};

fn check_both(sandbox: &Sandbox) -> [serde_json::Value; 2] {
    let lines = ["sum", "scramble"].map(|name| marked(&program("fast_math.c"), name));
    let [sum, scramble] = lines;
    let result =
        sandbox.json(&format!("cere check-matching --json --region 'fast_math.c:{sum};fast_math.c:{scramble}'"));
    lines.map(|line| region_at(&result, line).clone())
}

#[test]
fn only_the_region_whose_outlining_changes_a_result_is_refused() {
    let sandbox = Sandbox::with_program("fast_math.c", "");
    let [sum, scramble] = check_both(&sandbox);
    let reason = sum["reason"].as_str().unwrap_or_default();
    assert!(sum["status"] == "refused" && reason.contains("changes the program's results"), "{sum:#}");
    assert_eq!(scramble["verified"], true, "{scramble:#}");

    let runs = sandbox.outputs().len();
    sandbox.fails(&format!("cere export --region {} -o codelet", sum["name"]), 1, &["changes the program's results"]);
    assert_eq!(sandbox.outputs().len(), runs, "the finding is kept");
}

#[test]
fn a_printed_time_refuses_nothing() {
    let sandbox = Sandbox::with_program("fast_math.c", "");
    sandbox.configure("cerec -O2 fast_math.c -o app", "date +%s%N; ./app");
    for region in check_both(&sandbox) {
        assert_eq!(region["verified"], true, "{region:#}");
    }
}
