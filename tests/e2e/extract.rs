//! `cere extract` does the whole job, from the first build to the selection of codelets. These tests run it on whole
//! programs.

use crate::checks::{assert_contains, assert_near, assert_verified, list, number, text};
use crate::sandbox::{Sandbox, program, region_at, repository};
use serde_json::json;

#[test]
fn the_hot_regions_are_chosen_judged_and_selected_in_three_builds_and_five_runs() {
    let sandbox = Sandbox::with_program("simulation.c", "1000");
    let result = sandbox.json("cere extract --json --max-error 100");
    assert!(sandbox.builds() <= 3);
    assert!(sandbox.runs() <= 5);

    // Three regions can be replayed, and one makes a system call that cannot be recorded.
    for (marker, kind, invocations) in [("mixing", "loop", 1000), ("tree", "function", 1000), ("hashing", "loop", 2000)]
    {
        let region = region_at(&result, sandbox.line("simulation.c", marker));
        assert_eq!(region["kind"], kind, "{region:#}");
        assert_eq!(region["invocations"], invocations, "{region:#}");
        assert_verified(region);
        assert_eq!(region["status"], "matching", "{region:#}");
        assert_eq!(region["selected"], true, "{region:#}");
        let predicted = number(&region["predicted_cycles"]);
        let real = number(&region["invivo_cycles"]);
        let error = 100.0 * (predicted - real).abs() / predicted.max(real);
        assert_near(number(&region["error"]), error, 0.01);
    }
    let printing = region_at(&result, sandbox.line("simulation.c", "printing"));
    assert_eq!(printing["status"], "io", "{printing:#}");
    assert_eq!(printing["reason"], "it makes the system call `umask`, which cannot be recorded");
    let regions = list(&result["regions"]);
    assert_eq!(regions.len(), 4, "neither the time-step loop nor the short one: {result:#}");

    // The totals follow from the figures of the selected regions, apart from rounding.
    let selected: Vec<_> = regions.iter().filter(|region| region["selected"] == true).collect();
    let coverage: f64 = selected.iter().map(|region| number(&region["coverage"])).sum();
    assert_near(number(&result["matched_coverage"]), coverage, 0.05);
    assert!(coverage <= 100.0, "{result:#}");
    let representatives = selected.iter().flat_map(|region| list(&region["representatives"]));
    let replayed_cycles: f64 = representatives.map(|one| number(&one["cycles"])).sum();
    assert_near(number(&result["replay_gain"]), number(&result["app_cycles"]) / replayed_cycles, 0.01);

    // Later commands give the same verdicts without building again.
    let builds = sandbox.builds();
    sandbox.fails("cere extract --strict", 3, &["simulation.c:19", "io ", "it makes the system call `umask`"]);
    sandbox.fails("cere export --region simulation.c:22 -o codelet", 1, &["no verified codelet", "`umask`"]);
    assert_eq!(sandbox.builds(), builds);
    sandbox.assert_output_unchanged();
}

#[test]
fn an_unruly_program_in_a_script_and_a_pipeline_notices_nothing() {
    let sandbox = Sandbox::with_program("unruly.c", "");
    sandbox.write("run.sh", "cd \"$(dirname \"$0\")\" && ./app \"$(mktemp -u)\" | tr 1 2 && ./app\n");
    sandbox.configure("cerec -O2 unruly.c -o app", "sh run.sh | cat");
    let result = sandbox.json("cere extract --json");
    let region = region_at(&result, sandbox.line("unruly.c", ""));
    assert_verified(region);
    // The script runs the program twice, and the invocations of both processes count.
    assert_eq!(region["invocations"], 16000, "{result:#}");
    assert_verified(&sandbox.json("cere replay --json --region stir --invocation 12345"));
    sandbox.assert_output_unchanged();
}

#[test]
fn a_refused_loop_is_listed_and_its_function_taken_in_a_cmake_project() {
    let source = r#"
        #include <cstdio>
        [[gnu::noinline]] long step(long x) {
          if (x == 0)
            throw 1;
          return x * 5 % 1000003;
        }
        [[gnu::noinline]] long walk(long x) { // REGION function
          for (int i = 0; i < 100000; i++) // REGION loop
            try {
              x = step(x);
            } catch (int) {
              x = 1;
            }
          return x;
        }
        int main() {
          long sum = 0;
          for (int i = 0; i < 600; i++)
            sum += walk(i);
          std::printf("%ld\n", sum);
        }
    "#;
    let cmake_lists = "
        cmake_minimum_required(VERSION 3.16)
        project(walk CXX)
        add_executable(app walk.cpp)
    ";
    let sandbox = Sandbox::new();
    sandbox.write("walk.cpp", source);
    sandbox.write("CMakeLists.txt", cmake_lists);
    let build = "cmake -B b -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_CXX_COMPILER=cerec++ && cmake --build b";
    let result =
        sandbox.json(&format!("cere extract --json --build-cmd '{build}' --clean-cmd 'rm -rf b' --run-cmd b/app"));

    let function = region_at(&result, sandbox.line("walk.cpp", "function"));
    assert_eq!(function["kind"], "function", "{result:#}");
    assert_verified(function);
    assert_eq!(function["invocations"], 600, "{result:#}");

    let refused_loop = region_at(&result, sandbox.line("walk.cpp", "loop"));
    assert_eq!(refused_loop["status"], "refused", "{result:#}");
    assert_contains(text(&refused_loop["reason"]), "catch");
}

#[test]
fn the_example_gives_a_codelet_that_needs_nothing_else() {
    // The folder's name needs quoting, and the project has no clean command.
    let sandbox = Sandbox::new();
    for file in ["Makefile", "heat.c"] {
        let contents = std::fs::read_to_string(repository().join("examples/heat").join(file)).unwrap();
        sandbox.write(&format!("it's é/{file}"), &contents);
    }
    let table = sandbox.ok("cd it* && cere extract --build-cmd 'make CC=cerec' --run-cmd ./heat").stdout;
    let mut rows = table.lines().filter(|row| row.contains("__cere__heat_diffuse_"));
    assert!(rows.any(|row| row.contains(" yes ")), "{table}");
    sandbox.ok("cd it* && cere export --region diffuse -o ../../codelet");

    let report = sandbox.json("rm -rf it* ../.cache && env -i ../codelet --json --repetitions 3");
    assert_verified(&report);
    let invocations = list(&report["invocations"]);
    let weighted_cycles: f64 = invocations.iter().map(|one| number(&one["weight"]) * number(&one["cycles"])).sum();
    assert_near(weighted_cycles / number(&report["predicted_cycles"]), 1.0, 1e-6);
    for invocation in invocations {
        assert_eq!(invocation["repetitions"], 3);
    }
}

#[test]
fn a_run_that_is_too_short_lists_no_regions() {
    let done = Sandbox::with_program("simulation.c", "1").ok("cere extract --json");
    assert_contains(&done.stderr, "too short");
    assert_eq!(done.json()["regions"], json!([]));
}

#[test]
fn a_region_that_writes_only_now_and_then_has_a_codelet() {
    let source = r#"
        #include <stdio.h>
        int main(void) {
          volatile long sum = 0;
          for (int call = 0; call < 3000; call++)
            for (int i = 0; i < 100000; i++) { // REGION writes
              sum += i;
              if (i == 7 && call % 5 == 0)
                fputs("x", stderr);
            }
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let line = sandbox.line("main.c", "writes");
    let result = sandbox.json("cere extract --json");
    assert_verified(region_at(&result, line));
    sandbox.ok(&format!("cere export --region main.c:{line} -o codelet && ./codelet --repetitions 1"));
}

#[test]
fn a_waiting_parent_and_a_cancelled_thread_hide_no_time() {
    let source = r#"
        #include <pthread.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void *idle(void *nothing) {
          pause();
          return nothing;
        }
        int main(void) {
          if (fork())
            return wait(0) < 0;
          pthread_t thread;
          volatile long sum = 0;
          pthread_create(&thread, 0, idle, 0);
          pthread_cancel(thread);
          pthread_join(thread, 0);
          for (int call = 0; call < 3000; call++)
            for (int i = 0; i < 100000; i++) // REGION works
              sum += i;
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 -pthread main.c -o app", "./app");
    let result = sandbox.json("cere extract --json");
    let region = region_at(&result, sandbox.line("main.c", "works"));
    assert_verified(region);
    // If the waiting counted as work, the loop would have half of the time at most.
    assert!(number(&region["coverage"]) > 60.0, "{result:#}");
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
    assert_contains(&done.stdout, "./codelet replays");
    assert_contains(&done.stdout, "(main.c:");
}
