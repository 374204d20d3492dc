//! What the profile says of time that the kernel's ticks do not see.

use crate::sandbox::{Sandbox, marked, program, region_at};

#[test]
fn time_between_ticks_is_charged_to_no_other_loop() {
    let done = Sandbox::with_program("between_ticks.c", "800 1200").ok("cere profile --json");
    assert!(done.stderr.contains("the samples missed") && done.stderr.contains("may be too low"), "{done:#?}");
    let result = serde_json::from_str(&done.stdout).unwrap();
    let steady = region_at(&result, marked(&program("between_ticks.c"), "steady"));
    assert!((48.0..72.0).contains(&steady["coverage"].as_f64().unwrap()), "{result:#}");
}

#[test]
fn a_run_that_is_mostly_missed_has_no_profile_and_its_regions_can_be_named() {
    let sandbox = Sandbox::with_program("between_ticks.c", "600 60");
    sandbox.fails("cere profile", 1, &["the samples missed", "idle cores", "--region"]);
    sandbox.ok(&format!("cere trace --region between_ticks.c:{}", marked(&program("between_ticks.c"), "steady")));
}
