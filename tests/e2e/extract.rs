//! The whole job.

use crate::sandbox::{Sandbox, markers, program, region_at, repository};
use serde_json::Value;

fn marked<'a>(result: &'a Value, source: &str, marker: &str) -> &'a Value {
    region_at(result, markers(source).into_iter().find(|found| found.1 == marker).unwrap().0)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn regions_are_chosen_by_the_rule_in_three_builds_and_five_runs() {
    let (sandbox, source) = (Sandbox::with_program("simulation.c", "1000"), program("simulation.c"));
    let result = sandbox.json("cere extract --json --max-error 100");
    assert!(sandbox.builds() <= 3 && sandbox.outputs().len() <= 5);

    for (marker, kind, invocations) in [("mixing", "loop", 1000), ("tree", "function", 1000), ("hashing", "loop", 2000)]
    {
        let region = marked(&result, &source, marker);
        assert!(region["kind"] == kind && region["invocations"] == invocations, "{region:#}");
        assert!(
            region["verified"] == true && region["status"] == "matching" && region["selected"] == true,
            "{region:#}"
        );
        let (predicted, real) = (number(&region["predicted_cycles"]), number(&region["invivo_cycles"]));
        assert!(
            (100.0 * (predicted - real).abs() / predicted.max(real) - number(&region["error"])).abs() < 0.01,
            "{region:#}"
        );
    }
    let printing = marked(&result, &source, "printing");
    assert!(printing["status"] == "io" && printing["reason"] == "it makes the system call `write`", "{printing:#}");

    let regions = result["regions"].as_array().unwrap();
    assert_eq!(regions.len(), 4, "neither the time-step loop nor the short one: {result:#}");
    let selected = || regions.iter().filter(|region| region["selected"] == true);
    let coverage: f64 = selected().map(|region| number(&region["coverage"])).sum();
    assert!((coverage - number(&result["matched_coverage"])).abs() < 0.05 && coverage <= 100.0, "{result:#}");
    let replayed: f64 = selected()
        .flat_map(|region| region["representatives"].as_array().unwrap())
        .map(|one| number(&one["cycles"]))
        .sum();
    assert!((number(&result["app_cycles"]) / replayed - number(&result["replay_gain"])).abs() < 0.01);

    let builds = sandbox.builds();
    sandbox.fails("cere extract --strict", 3, &["simulation.c:19", "io ", "it makes the system call `write`"]);
    sandbox.fails("cere export --region simulation.c:22 -o codelet", 1, &["no verified codelet", "`write`"]);
    assert_eq!(sandbox.builds(), builds);
    sandbox.assert_output_unchanged();
}

#[test]
fn an_unruly_program_in_a_script_and_a_pipeline_notices_nothing() {
    let sandbox = Sandbox::with_program("unruly.c", "");
    sandbox.write("run.sh", "cd \"$(dirname \"$0\")\" && ./app \"$(mktemp -u)\" | tr 1 2 && ./app\n");
    sandbox.configure("cerec -O2 unruly.c -o app", "sh run.sh | cat");
    let result = sandbox.json("cere extract --json");
    let region = marked(&result, &program("unruly.c"), "");
    assert!(region["verified"] == true && region["invocations"] == 16000, "{result:#}");
    assert_eq!(sandbox.json("cere replay --json --region stir --invocation 12345")["verified"], true);
    sandbox.assert_output_unchanged();
}

#[test]
fn a_refused_loop_is_listed_and_its_function_taken_in_a_cmake_project() {
    let sandbox = Sandbox::new();
    let source = "#include <cstdio>\n[[gnu::noinline]] long step(long x) { if (x == 0) throw 1; return x * 5 % 1000003; }\n\
                  [[gnu::noinline]] long walk(long x) {\n  for (int i = 0; i < 100000; i++) try { x = step(x); } catch (int) { x = 1; }\n  return x;\n}\n\
                  int main() { long sum = 0; for (int i = 0; i < 600; i++) sum += walk(i); std::printf(\"%ld\\n\", sum); }\n";
    sandbox.write("walk.cpp", source);
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(walk CXX)\nadd_executable(app walk.cpp)\n",
    );
    let build = "cmake -B b -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_CXX_COMPILER=cerec++ && cmake --build b";
    let result =
        sandbox.json(&format!("cere extract --json --build-cmd '{build}' --clean-cmd 'rm -rf b' --run-cmd b/app"));
    let (function, inner) = (region_at(&result, 3), region_at(&result, 4));
    assert!(
        function["kind"] == "function" && function["verified"] == true && function["invocations"] == 600,
        "{result:#}"
    );
    assert!(inner["status"] == "refused" && inner["reason"].as_str().unwrap().contains("catch"), "{result:#}");
}

#[test]
fn the_example_gives_a_codelet_that_needs_nothing_else() {
    let sandbox = Sandbox::new();
    for file in ["Makefile", "heat.c"] {
        sandbox.write(
            &format!("it's é/{file}"),
            &std::fs::read_to_string(repository().join("examples/heat").join(file)).unwrap(),
        );
    }
    // With no clean command, and in a folder whose name needs quoting.
    let done = sandbox.ok("cd it* && cere extract --build-cmd 'make CC=cerec' --run-cmd ./heat && cere export --region diffuse -o ../../codelet");
    assert!(
        done.stdout.lines().any(|line| line.contains(" yes ") && line.contains("__cere__heat_diffuse_")),
        "{}",
        done.stdout
    );
    let alone = sandbox.json("rm -rf it* ../.cache && env -i ../codelet --json --repetitions 3");
    let invocations = alone["invocations"].as_array().unwrap();
    let weighted: f64 = invocations.iter().map(|one| number(&one["weight"]) * number(&one["cycles"])).sum();
    assert!(
        alone["verified"] == true && (weighted / number(&alone["predicted_cycles"]) - 1.0).abs() < 1e-6,
        "{alone:#}"
    );
    assert!(invocations.iter().all(|one| one["repetitions"] == 3));
}

#[test]
fn a_run_that_is_too_short_lists_no_regions() {
    let done = Sandbox::with_program("simulation.c", "1").ok("cere extract --json");
    assert!(done.stderr.contains("too short"), "{}", done.stderr);
    assert_eq!(serde_json::from_str::<Value>(&done.stdout).unwrap()["regions"], serde_json::json!([]));
}

#[test]
fn a_region_that_writes_only_now_and_then_is_io() {
    let sandbox = Sandbox::new();
    let source = "#include <stdio.h>\nint main(void) {\n  volatile long sum = 0;\n  for (int call = 0; call < 3000; call++)\n    \
                  for (int i = 0; i < 100000; i++) if ((sum += i, i == 7) && call % 5 == 0) fputs(\"x\", stderr);\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    assert_eq!(region_at(&sandbox.json("cere extract --json"), 5)["status"], "io");
    sandbox.fails("cere export --region main.c:5 -o codelet", 1, &["no verified codelet", "`write`"]);
}

#[test]
fn a_waiting_parent_and_a_cancelled_thread_hide_no_time() {
    let sandbox = Sandbox::new();
    let source = "#include <pthread.h>\n#include <sys/wait.h>\n#include <unistd.h>\nvoid *idle(void *no) { pause(); return no; }\n\
                  int main(void) {\n  if (fork()) return wait(0) < 0;\n  pthread_t thread; volatile long sum = 0;\n  \
                  pthread_create(&thread, 0, idle, 0), pthread_cancel(thread), pthread_join(thread, 0);\n  \
                  for (int call = 0; call < 3000; call++)\n    for (int i = 0; i < 100000; i++) sum += i;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 -pthread main.c -o app", "./app");
    let result = sandbox.json("cere extract --json");
    assert!(
        region_at(&result, 10)["verified"] == true && number(&region_at(&result, 10)["coverage"]) > 60.0,
        "{result:#}"
    );
}

/// Cargo builds the example beside `cere` when it builds the workspace's tests.
#[test]
fn a_program_extracts_a_codelet_through_the_library_alone() {
    let sandbox = Sandbox::new();
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_cere")).with_file_name("examples/extract");
    let copied = std::process::Command::new("cp").arg(example).arg(sandbox.path("../bin/example")).status();
    assert!(copied.unwrap().success());
    std::fs::remove_file(sandbox.path("../bin/cere")).unwrap();

    sandbox.write("main.c", &program("simulation.c"));
    let done = sandbox.ok("example 'cerec -O2 main.c -o app' './app 1000' && ./codelet");
    assert!(done.stdout.contains("./codelet replays") && done.stdout.contains("(main.c:"), "{done:#?}");
}
