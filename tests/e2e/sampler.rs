//! The sampler sees a program only at the kernel's ticks. These tests check that time which it misses, or which comes
//! after the last traced region, makes no region's share too large.

use crate::checks::{assert_contains, number, text};
use crate::sandbox::{Sandbox, region_at};

#[test]
fn time_between_ticks_is_charged_to_no_other_loop() {
    // The loop `steady` gets 1200 of 2000 parts of the time, which is 60 %. The rest hides between the ticks.
    let sandbox = Sandbox::with_program("between_ticks.c", "800 1200");
    let done = sandbox.ok("cere profile --json");
    assert_contains(&done.stderr, "the samples missed");
    assert_contains(&done.stderr, "may be too low");
    let result = done.json();
    let steady = region_at(&result, sandbox.line("between_ticks.c", "steady"));
    assert!((48.0..72.0).contains(&number(&steady["coverage"])), "{result:#}");

    // Only a user who allows a busy machine gets such a profile.
    for command in ["profile", "regions"] {
        sandbox.fails(&format!("CERE_ALLOW_BUSY=0 cere {command}"), 1, &["the shares would be too low"]);
    }
}

#[test]
fn a_run_that_is_mostly_missed_has_no_profile_and_its_regions_can_be_named() {
    let sandbox = Sandbox::with_program("between_ticks.c", "600 60");
    sandbox.fails("CERE_ALLOW_BUSY=0 cere profile", 1, &["the samples missed", "idle cores", "--region"]);
    let steady = sandbox.place("between_ticks.c", "steady");
    sandbox.ok(&format!("CERE_ALLOW_BUSY=0 cere trace --region {steady}"));
}

#[test]
fn the_time_after_the_last_traced_region_counts_even_if_no_exit_handler_runs() {
    let source = r#"
        #include <unistd.h>
        volatile long sum;
        int main(void) {
          for (long i = 0; i < 10000000; i++) // REGION first
            sum = sum / 3 + i;
          for (long i = 0; i < 100000000; i++)
            sum = sum / 3 + i;
          _exit(0);
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let traced = sandbox.json(&format!("cere trace --json --region {}", sandbox.place("main.c", "first")));
    // The first loop does an eleventh of the work. If the second were lost, the first would have nearly all the time.
    assert!(number(&traced["regions"][0]["coverage"]) < 60.0, "{traced:#}");
}

#[test]
fn a_function_that_ends_in_a_tail_call_keeps_the_time_of_that_call() {
    let source = r#"
        volatile long sum;
        __attribute__((noinline)) void work(long count) {
          for (long i = 0; i < count; i++)
            sum = sum / 3 + i;
        }
        __attribute__((noinline)) void step(long count) {
          sum = 0;
          work(count);
        }
        int main(void) {
          for (int call = 0; call < 100; call++)
            step(1000000);
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    sandbox.write("flags.csv", "id,mid_end,back_end\n1,-O1,\n");
    let result = sandbox.json("cere flag --json --repetitions 1 --region main_work_4 flags.csv");
    // The steps of slices are the outermost function that is short enough.
    assert_contains(text(&result["predictions"]["1"]["slices"][0]["region"]), "_step_");
}
