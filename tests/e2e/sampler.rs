//! What the profile says of time that the kernel's ticks do not see.

use crate::sandbox::{Sandbox, marked, program, region_at};

#[test]
fn time_between_ticks_is_charged_to_no_other_loop() {
    let sandbox = Sandbox::with_program("between_ticks.c", "800 1200");
    let done = sandbox.ok("cere profile --json");
    for command in ["profile", "regions"] {
        sandbox.fails(&format!("CERE_ALLOW_BUSY=0 cere {command}"), 1, &["the shares would be too low"]);
    }
    assert!(done.stderr.contains("the samples missed") && done.stderr.contains("may be too low"), "{done:#?}");
    let result = serde_json::from_str(&done.stdout).unwrap();
    let steady = region_at(&result, marked(&program("between_ticks.c"), "steady"));
    assert!((48.0..72.0).contains(&steady["coverage"].as_f64().unwrap()), "{result:#}");
}

#[test]
fn a_run_that_is_mostly_missed_has_no_profile_and_its_regions_can_be_named() {
    let sandbox = Sandbox::with_program("between_ticks.c", "600 60");
    sandbox.fails("CERE_ALLOW_BUSY=0 cere profile", 1, &["the samples missed", "idle cores", "--region"]);
    sandbox.ok(&format!(
        "CERE_ALLOW_BUSY=0 cere trace --region between_ticks.c:{}",
        marked(&program("between_ticks.c"), "steady")
    ));
}

/// The second loop does ten times the work of the first, and only the first is traced.
#[test]
fn the_time_after_the_last_traced_region_counts_even_if_no_exit_handler_runs() {
    let sandbox = Sandbox::new();
    let source = "#include <unistd.h>\nvolatile long sum;\nint main(void) {\n  \
                  for (long i = 0; i < 10000000; i++) sum = sum / 3 + i;\n  \
                  for (long i = 0; i < 100000000; i++) sum = sum / 3 + i;\n  _exit(0);\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    let traced = sandbox.json("cere trace --json --region main.c:4");
    assert!(traced["regions"][0]["coverage"].as_f64().unwrap() < 60.0, "{traced:#}");
}
