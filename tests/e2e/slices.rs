//! `cere flag` predicts the application's speed-up by running whole files, compiled again, on slices of the run. How true those
//! numbers are is for `bench/` to say. These tests check which code runs, and what is refused.

use crate::checks::{assert_contains, assert_verified, integer, list, number, text};
use crate::sandbox::{Sandbox, program};
use crate::secrets::contents;
use crate::variants::column;
use serde_json::{Value, json};

pub fn with_files(names: &[&str], build: &str, run: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in names {
        sandbox.write(name, &program(&format!("slices/{name}")));
    }
    sandbox.configure(build, run);
    sandbox
}

/// Each row's flags are also its id.
fn try_rows(sandbox: &Sandbox, options: &str, rows: &[&str]) -> Value {
    let rows: String = rows.iter().map(|row| format!("{row},{row},\n")).collect();
    sandbox.write("flags.csv", &format!("id,mid_end,back_end\n{rows}"));
    sandbox.json(&format!("cere flag --json --repetitions 1 {options} flags.csv"))
}

#[track_caller]
fn assert_timed_on_slices(result: &Value, row: &str) {
    let prediction = &result["predictions"][row];
    assert_eq!(prediction["basis"], "slices", "{prediction:#}");
    assert_eq!(prediction["speedup"], result["predicted_speedups"][row]);
    assert!(number(&prediction["interval"][0]) < number(&prediction["interval"][1]), "{prediction:#}");
}

#[track_caller]
fn assert_refused(result: &Value, row: &str, reason: &str) {
    assert!(result["predicted_speedups"][row].is_null(), "{:#}", result["predictions"][row]);
    assert_contains(text(&result["predictions"][row]["reason"]), reason);
}

#[test]
fn a_file_that_is_compiled_again_runs_wherever_the_old_one_did_and_on_its_variables() {
    let sandbox = with_files(&["main.cpp", "other.c", "Makefile"], "make", "./app");
    let region = format!("--region {}", sandbox.place("main.cpp", "rounds"));
    let rows = ["-msse4.1", "-DCALLBACK_DIFFERS", "-DSTACK_DIFFERS", "-DOTHER_FILE_DIFFERS", "-DSTART=2", "-DSTART=)"];
    let result = try_rows(&sandbox, &region, &rows);
    assert_timed_on_slices(&result, "-msse4.1");
    assert_contains(column(&result, "reason")[0], "which lines of source");
    assert_eq!(column(&result, "status")[..2], ["ok", "inconclusive"]);
    assert_refused(&result, "-DCALLBACK_DIFFERS", "other bytes");
    assert_refused(&result, "-DSTACK_DIFFERS", "`on_stack[0]`");
    assert_refused(&result, "-DSTART=2", "first value of `_ZL4seed`");
    assert_refused(&result, "-DSTART=)", "error: expected expression");
    // A row is only for the files of the regions that are named.
    assert_eq!(result["predicted_speedups"]["-DOTHER_FILE_DIFFERS"], 1.0);

    // More rows need no build and no run, and leave the build's files alone.
    let state = || (sandbox.builds(), sandbox.runs(), sandbox.ok("stat -c '%n %y' *.o *.d app").stdout);
    let before = state();
    assert_timed_on_slices(&try_rows(&sandbox, &region, &["-O1"]), "-O1");
    assert_eq!(state(), before);

    assert_refused(&try_rows(&sandbox, "", &["-DOTHER_FILE_DIFFERS"]), "-DOTHER_FILE_DIFFERS", "other bytes");
    sandbox.assert_output_unchanged();
}

#[test]
fn a_fortran_module_in_a_shared_library_is_compiled_again_and_its_interface_stays() {
    let build = "ceref -O2 -fPIC -shared heat.f90 -o libheat.so && ceref -O2 driver.f90 -L. -lheat -o app";
    let sandbox = with_files(&["heat.f90", "driver.f90"], build, "LD_LIBRARY_PATH=. ./app");
    let region = format!("--region {}", sandbox.place("heat.f90", "cells"));
    assert_timed_on_slices(&try_rows(&sandbox, &region, &["-O0"]), "-O0");

    let interface = || sandbox.ok("rm -f field.mod; ls").stdout;
    let files = interface();
    try_rows(&sandbox, &region, &["-O1"]);
    assert_eq!(sandbox.ok("ls").stdout, files);
}

#[test]
fn under_link_time_optimisation_there_is_no_prediction() {
    let sandbox = with_files(&["main.cpp", "other.c", "Makefile"], "make MORE='-flto -fuse-ld=lld'", "./app");
    let result = try_rows(&sandbox, &format!("--region {}", sandbox.place("main.cpp", "rounds")), &["-O1"]);
    let prediction = &result["predictions"]["-O1"];
    assert!(prediction["speedup"].is_null(), "{prediction:#}");
    assert_contains(text(&prediction["reason"]), "-flto");
}

#[test]
fn exported_slices_stand_for_the_application_on_another_machine_and_hold_no_unread_secret() {
    let sandbox = with_files(&["main.cpp", "other.c", "Makefile"], "make", "./app");
    sandbox.ok("TOKEN=never-read-by-the-program cere export --slices -o whole");
    let holds_token = |file| memchr::memmem::find(&contents(&sandbox, file), b"never-read-by-the").is_some();
    assert!(holds_token(".cere/slices/codelet") && !holds_token("whole"));
    let region = sandbox.place("main.cpp", "rounds");
    sandbox.ok(&format!("cere export --region {region} -o part && rm -r .cere app *.o"));
    let slices = sandbox.json("./whole --json");
    let part = sandbox.json("./part --json");
    assert_verified(&slices);
    let weights: Vec<_> = list(&slices["invocations"]).iter().map(|slice| number(&slice["weight"])).collect();
    assert!(weights.len() > 1 && !weights.contains(&1.0), "{slices:#}");

    // On the other machine, the slices take twice the time and the region's own codelet takes the same.
    let mut slower = slices.clone();
    slower["predicted_cycles"] = json!(2 * integer(&slices["predicted_cycles"]));
    sandbox.write("a.json", &json!([slices, part]).to_string());
    sandbox.write("b.json", &json!([slower, part]).to_string());
    let compared = sandbox.json("cere compare --json a.json b.json");
    assert_eq!(compared["predicted_speedup"], 0.5, "{compared:#}");
    assert!((50.0..=100.0).contains(&number(&compared["coverage"])), "{compared:#}");
}

#[test]
fn slices_of_an_openmp_program_are_timed_with_its_team() {
    let sandbox = with_files(&["waves.c"], "cerec -O2 -fopenmp waves.c -o app", "OMP_NUM_THREADS=2 ./app");
    let region = format!("--region {}", sandbox.place("waves.c", "spreading"));
    let result = try_rows(&sandbox, &region, &["-O1", "-DDAMPING=0.5"]);
    assert_timed_on_slices(&result, "-O1");
    assert!(result["predicted_speedups"]["-DDAMPING=0.5"].is_null(), "{result:#}");

    let replayed = sandbox.json(
        "export CERE_ALLOW_BUSY=1 && cere export --slices -o whole && ./whole --json --repetitions 1 --threads 1",
    );
    assert_verified(&replayed);
    assert_eq!(replayed["parallel"]["captured_threads"], 2, "{replayed:#}");
}

#[test]
fn rare_steps_that_take_much_of_the_time_get_slices() {
    let source = r#"
        #ifndef RARE
        #define RARE 3
        #endif
        volatile long sum;
        __attribute__((noinline)) void step(int time) {
          for (long i = 0; i < 100000; i++) // REGION usual
            sum = sum / 3 + i;
          if (time == 0)
            for (long i = 0; i < 20000000; i++)
              sum = sum / RARE + i;
        }
        int main(int count, char **arguments) {
          for (int time = 0; count == 1 && time < 200; time++)
            step(time);
        }
    "#;
    // A second process, which takes no steps, must not hide the rare one.
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 main.c -o app", "./app && ./app idle");
    let region = format!("--region {}", sandbox.place("main.c", "usual"));
    // Only the rare step computes something else with this row.
    assert_refused(&try_rows(&sandbox, &region, &["-DRARE=5"]), "-DRARE=5", "other bytes");
}

#[test]
fn long_steps_get_slices_though_their_function_is_mostly_called_briefly_inside_other_steps() {
    let source = r#"
        #ifndef LONG
        #define LONG 3
        #endif
        volatile long sum;
        __attribute__((noinline)) void multiply(long count) {
          for (long i = 0; i < count; i++) // REGION product
            sum = sum / (count > 1000 ? LONG : 3) + i;
        }
        __attribute__((noinline)) void factor(void) {
          for (int call = 0; call < 1000; call++)
            multiply(200);
        }
        int main(void) {
          for (int block = 0; block < 30; block++) {
            factor();
            multiply(2000000);
          }
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let region = format!("--region {}", sandbox.place("main.c", "product"));
    assert_refused(&try_rows(&sandbox, &region, &["-DLONG=5"]), "-DLONG=5", "other bytes");
}

/// Returns the share of the run that the project's slices stand for, as a change to `main.c` shows it.
#[track_caller]
fn seen_by_slices(sandbox: &Sandbox) -> f64 {
    let result = try_rows(sandbox, "", &["-O1"]);
    assert_timed_on_slices(&result, "-O1");
    100.0 - number(&result["predictions"]["-O1"]["unseen"])
}

#[test]
fn slices_and_invocations_that_overlap_are_captured_in_one_run_though_both_print() {
    let source = r#"
        #include <unistd.h>
        static long only_written;
        static volatile long sum;
        __attribute__((noinline)) void step(void) {
          for (long i = 0; i < 180000; i++) // REGION inside
            only_written = sum = sum / 3 + i;
          write(1, ".", 1);
        }
        int main(void) {
          for (int block = 0; block < 30; block++)
            for (int time = 0; time < 8; time++) { // REGION around
              step();
              for (long i = 0; i < 18000; i++)
                sum = sum / 5 + i;
            }
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let extracted = sandbox.json("cere extract --json");
    assert!(list(&extracted["regions"]).len() > 1, "{extracted:#}");
    list(&extracted["regions"]).iter().for_each(assert_verified);
    assert_eq!(sandbox.builds(), 3);
    let runs = sandbox.runs();
    assert!(seen_by_slices(&sandbox) > 50.0);
    assert_eq!((sandbox.builds(), sandbox.runs()), (3, runs));
}

#[test]
fn a_build_that_fails_only_for_slices_still_gives_the_regions() {
    // The build for slices gives a private variable another name.
    let source = r#"
        __attribute__((used)) static volatile long sum;
        __attribute__((noinline)) void step(void) {
          for (long i = 0; i < 300000; i++)
            sum = sum / 3 + i;
        }
        int main(void) {
          __asm__ volatile("incq sum(%rip)");
          for (int time = 0; time < 200; time++)
            step();
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let extracted = sandbox.ok("cere extract --warmup WORKLOAD --json");
    assert_contains(&extracted.stderr, "`cere try` cannot work");
    assert_verified(&extracted.json()["regions"][0]);
    sandbox.fails("cere try", 1, &["their build failed", "--force"]);
}
