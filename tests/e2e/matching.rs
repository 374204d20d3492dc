//! Paired matching and the selectors. How close the times come is for `bench/` to say.

use crate::sandbox::{Sandbox, region_at};
use serde_json::Value;

#[test]
fn every_error_comes_with_its_noise_and_more_runs_give_more_pairs() {
    let sandbox = Sandbox::with_program("simulation.c", "300");
    let matched = |options: &str| {
        region_at(&sandbox.json(&format!("cere check-matching --json --region main_19 {options}")), 19).clone()
    };
    let once = matched("");
    assert!(once["noise"].as_f64() > Some(0.0) && once["pairs"].as_u64() >= Some(5), "{once:#}");
    let mut tried: Vec<_> = once["tried"].as_object().unwrap().keys().map(String::as_str).collect();
    tried.sort_unstable();
    assert_eq!(
        tried.join(" "),
        "DISTANT DISTANT_SCRUBBED EVICTED HALF_DISTANT HALF_EVICTED MOSTLY_DISTANT SCRUBBED WORKLOAD"
    );
    let runs = sandbox.outputs().len();

    let strict = matched("--max-error 0");
    assert_eq!((&strict["error"], sandbox.outputs().len()), (&once["error"], runs), "the pairs are reused");
    let reason = strict["reason"].as_str().unwrap_or_default();
    assert!(strict["status"] == "mismatch" && reason.contains("(tried WORKLOAD "), "{strict:#}");

    let [error, noise] = ["error", "noise"].map(|field| once[field].as_f64().unwrap());
    let status_within = |limit: f64| matched(&format!("--max-error {}", limit.min(100.0)))["status"].clone();
    assert_eq!(status_within(error + noise / 2.0), "mismatch", "the noise counts");

    assert!(matched("--runs 3")["pairs"].as_u64() > once["pairs"].as_u64());
    assert_eq!(sandbox.outputs().len(), runs + 3);
    sandbox.assert_output_unchanged();
}

#[test]
fn a_codelet_replays_in_the_state_that_matched() {
    let sandbox = Sandbox::with_program("simulation.c", "30");
    let result = sandbox
        .json("cere check-matching --json --region tree --warmup evicted && cere export --region tree -o codelet");
    assert_eq!(region_at(&result, 12)["warmup"], "EVICTED");
    for (command, state) in
        [("./codelet", "EVICTED"), ("cere replay --region tree", "EVICTED"), ("./codelet --warmup cold", "COLD")]
    {
        assert_eq!(sandbox.json(&format!("{command} --json"))["warmup"], state);
    }
}

#[test]
fn a_program_that_ends_early_in_the_matching_run_gets_no_noise_figure() {
    let sandbox = Sandbox::new();
    let source = "#include <unistd.h>\nint main(void) {\n  volatile int sum = 0;\n  for (int call = 0; call < 50 && access(\"stop\", 0); call++)\n    \
                  for (int i = 0; i < 9999; i++) sum++;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    let result = sandbox.json(
        "cere capture --region main.c:5 > /dev/null && mkdir stop && cere check-matching --json --region main.c:5",
    );
    let region = region_at(&result, 5);
    assert!(region["verified"] == true && region["noise"].is_null() && region["pairs"] == 0, "{region:#}");
    assert_eq!(region["status"], "mismatch");
}

/// One pair's noise is never within a limit this small, so the region stays undecided or is found to be off.
#[test]
fn a_region_with_few_invocations_takes_further_runs_while_it_is_undecided() {
    let sandbox = Sandbox::new();
    let source = "volatile long sum;\nint main(void) {\n  for (long i = 0; i < 3000000; i++) sum = sum / 3 + i;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    sandbox.ok("cere capture --region main.c:3");
    let before = sandbox.outputs().len();
    let result = sandbox.json("cere check-matching --json --max-error 0.01 --region main.c:3");
    let region = region_at(&result, 3);
    let [error, noise] = ["error", "noise"].map(|field| region[field].as_f64().unwrap());
    let runs = sandbox.outputs().len() - before;
    assert_eq!(region["pairs"], runs);
    assert!(runs == 5 || error - noise > -0.01, "{runs} runs for {region:#}");
}

#[test]
fn the_selectors_share_their_measurements_and_log_as_cere_does() {
    let sandbox = Sandbox::with_program("simulation.c", "1000");
    for (command, thresholds) in [("select-max-cov", "0,0\r\n100,"), ("select-ilp", "0,0\r\n5,")] {
        let done = sandbox.ok(&format!("cere {command} --json --max-error 100"));
        let result: Value = serde_json::from_str(&done.stdout).unwrap();
        let (_, listed) = done.stderr.split_once("Solved with coverage >= ").expect(&done.stderr);
        let names: Vec<_> = listed.lines().filter_map(|line| line.strip_prefix("> ")?.split(' ').next()).collect();
        let selected = result["regions"].as_array().unwrap().iter().filter(|region| region["selected"] == true);
        assert_eq!(names, selected.map(|region| region["name"].as_str().unwrap()).collect::<Vec<_>>());
        assert!(names.len() == 3 && !names.contains(&"__cere__simulation_main_18"), "{names:?}");
        let table = sandbox.read(".cere/report/table_error.csv");
        assert!(
            table.starts_with(&format!("Error,Exec Time\r\n{thresholds}")) && table.lines().count() == 22,
            "{table}"
        );
    }
    assert!(sandbox.builds() <= 3 && sandbox.outputs().len() <= 5);
    assert!(sandbox.ok("cere select-ilp --min-coverage 100").stderr.contains("Solution impossible"));
}

/// The program does a hundred times the work while a file exists, which stands in for other code or another job.
#[test]
fn runs_that_are_far_apart_are_not_taken_for_alike() {
    let sandbox = Sandbox::new();
    let source = "#include <unistd.h>\nvolatile long sum;\nint main(void) {\n  long count = access(\"../slow\", F_OK) ? 20000 : 2000000;\n  \
                  for (int call = 0; call < 60; call++)\n    for (long i = 0; i < count; i++) sum = sum / 3 + i;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    let matched = sandbox
        .json("mkdir ../slow && cere profile >&2 && rmdir ../slow && cere check-matching --json --region main.c:6");
    let region = region_at(&matched, 6);
    let reason = region["reason"].as_str().unwrap_or_default();
    assert!(region["status"] == "mismatch" && reason.starts_with("outlined, it takes 0."), "{region:#}");
    sandbox.ok("cere report && grep -q 'Its cycles and its share are in doubt' project.html");

    let warns = |before: &str| {
        sandbox
            .ok(&format!("{before} && cere replay --repetitions 3 --region main.c:6"))
            .stderr
            .contains("do not trust")
    };
    assert!(warns("cere clean --all && mkdir ../slow && cere trace --region main.c:6 && rmdir ../slow"));
    assert!(!warns("cere check-matching --max-error 100 --region main.c:6"));
}
