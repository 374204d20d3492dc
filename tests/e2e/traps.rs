//! There is one small program for each thing that breaks a naive outliner, capture or replay. Each runs under both ways
//! of tracking pages.
//!
//! A program states what it expects after each `REGION` marker: `verified N [within BYTES]` or `any N`, with its number
//! of invocations; or a status and some words of its reason. What is verified must also verify
//! as a variant. Every run, and a hybrid build, must print what the plain build prints.

use crate::checks::{assert_contains, assert_verified, integer, list, text};
use crate::sandbox::{Sandbox, markers, program, region_at};
use serde_json::Value;

fn check_program(name: &str, deny_userfaultfd: bool) {
    let source = program(name);
    let mut sandbox = Sandbox::with_program(name, "");
    sandbox.deny_userfaultfd = deny_userfaultfd;
    let places: Vec<_> = markers(&source).iter().map(|(line, _)| format!("{name}:{line}")).collect();
    // These tests are about results, so one warm-up state will do.
    let result = sandbox.json(&format!("cere check-matching --warmup WORKLOAD --json --region '{}'", places.join(";")));

    let mut verified = Vec::new();
    for (line, expectation) in markers(&source) {
        check_expectation(region_at(&result, line), expectation);
        if expectation.starts_with("verified") {
            verified.push(format!("{name}:{line}"));
        }
    }
    if !deny_userfaultfd && !verified.is_empty() && !source.contains("TOO SLOW FOR VARIANTS") {
        check_variants(&sandbox, &verified);
    }
    sandbox.assert_output_unchanged();
}

/// Holds the verdict on a region to the words after its marker.
fn check_expectation(region: &Value, expectation: &str) {
    let (status, rest) = expectation.split_once(' ').unwrap();
    if status == "verified" {
        assert_verified(region);
    }
    if let "verified" | "any" = status {
        let (invocations, bytes) = rest.split_once(" within ").unwrap_or((rest, "1000000000"));
        assert_eq!(region["invocations"].to_string(), invocations, "{region:#}");
        let limit: u64 = bytes.parse().unwrap();
        for representative in list(&region["representatives"]) {
            assert!(representative["dump_bytes"].as_u64() <= Some(limit), "{region:#}");
        }
    } else {
        assert_eq!(region["status"], status, "{region:#}");
        assert_eq!(region["verified"], false, "{region:#}");
        assert_contains(text(&region["reason"]), rest);
    }
}

/// Each region verifies when compiled otherwise, and the application runs with that code built in.
fn check_variants(sandbox: &Sandbox, places: &[String]) {
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n3,-O3 -march=native -ffp-contract=off,\n");
    let result = sandbox.json(&format!("cere flag --json --repetitions 1 --region '{}' flags.csv", places.join(";")));
    for region in list(&result["regions"]) {
        assert_eq!(region["variants"][0]["status"], "ok", "{region:#}");
        assert_eq!(region["variants"][1]["status"], "ok", "{region:#}");
    }
    let rows: String = places.iter().map(|place| format!("{place},-O3,\n")).collect();
    sandbox.write("regions.txt", &format!("Region,Mid_end,Back_end\n{rows}"));
    sandbox.ok("cere hybrid --runs 0 --regions-file regions.txt && ./app > ../runs/hybrid");
}

macro_rules! traps {
    ($($test:ident: $program:literal,)*) => {$(
        mod $test {
            #[test]
            fn with_userfaultfd() {
                super::check_program($program, false);
            }

            #[test]
            fn with_mprotect() {
                super::check_program($program, true);
            }
        }
    )*};
}

traps! {
    the_stack_may_grow: "stack_growth.c",
    realloc_keeps_untouched_pages: "realloc.c",
    discarded_pages_read_as_zeros: "discarded_pages.c",
    the_heap_may_grow_and_shrink: "heap_trim.c",
    advice_about_forks_is_undone_and_kept: "fork_advice.c",
    a_region_may_block_signals: "blocks_signals.c",
    a_shared_mapping_is_written_once: "shared_mapping.c",
    odd_mappings_refuse_only_what_touches_them: "odd_mappings.c",
    asking_the_kernel_is_no_input: "questions.c",
    a_mapped_file_is_captured: "mapped_file.c",
    input_and_output_happen_once: "reads_and_writes.c",
    a_recording_changes_nothing: "recorded_calls.c",
    the_program_sees_no_child: "no_sigchld.c",
    waiting_for_a_lock_is_refused: "held_lock.c",
    a_second_thread_counts_too: "other_thread.c",
    pages_may_outnumber_the_mapping_limit: "scattered_pages.c",
    a_vast_reservation_costs_nothing: "vast_reservation.c",
    thread_storage_and_rounding_are_restored: "thread_storage.c",
    padding_from_the_dead_stack_repeats: "padding.c",
    clocks_are_recorded: "clock.c",
    regions_nest: "nested.c",
    recursion_counts_outermost_entries: "recursion.c",
    arguments_that_alias_stay_so: "aliasing.c",
    what_cannot_move_is_refused: "unsafe_to_outline.c",
    a_region_that_never_returns_is_refused: "never_returns.c",
    a_forked_child_is_a_process_of_its_own: "forks.c",
    exceptions_reach_their_handlers: "exceptions.cpp",
    assembly_that_needs_a_constant_is_refused: "immediate.c",
    fortran_is_captured: "module_state.f90",
}

#[test]
fn a_spare_stands_in_for_a_representative_that_cannot_be_captured() {
    // Once the trace has chosen it, the representative is told to sleep. Folders spell its number in binary, since a file
    // would be an input.
    let source = r#"
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
          int noisy = 0;
          volatile long sum = 0;
          char name[20];
          for (int bit = 0; bit < 15; bit++) {
            sprintf(name, "../bit%d", bit);
            noisy |= !access(name, F_OK) << bit;
          }
          for (int call = 1; call <= 20000; call++)
            for (int i = 0; i < 2000; i++) { // REGION inner
              sum += i;
              if (call == noisy && i == 0)
                usleep(1);
            }
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let line = sandbox.line("main.c", "inner");
    let selection = sandbox.json(&format!("cere selectinv --json --region main.c:{line}"));
    let clusters = list(&selection["representatives"]);
    let largest = (0..clusters.len()).max_by_key(|&index| clusters[index]["members"].as_u64()).unwrap();
    let chosen = integer(&clusters[largest]["invocation"]);
    for bit in 0..15 {
        if chosen & (1 << bit) != 0 {
            sandbox.ok(&format!("mkdir ../bit{bit}"));
        }
    }
    let result = sandbox.json(&format!("cere check-matching --json --region main.c:{line}"));
    let region = region_at(&result, line);
    assert_verified(region);
    assert!(integer(&region["representatives"][largest]["invocation"]) > chosen, "{region:#}");
}
