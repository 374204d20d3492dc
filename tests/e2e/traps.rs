//! One small program for each thing that breaks a naive outliner, capture or replay, under both page trackers.
//!
//! A program states what it expects after each `REGION` marker: `verified N [within BYTES]` or `any N`, with its number
//! of invocations; or a status and some words of its reason. What is verified must also verify
//! as a variant. Every run, and a hybrid build, must print what the plain build prints.

use crate::sandbox::{Sandbox, markers, program, region_at};

fn holds(name: &str, deny_userfaultfd: bool) {
    let (mut sandbox, source) = (Sandbox::with_program(name, ""), program(name));
    sandbox.deny_userfaultfd = deny_userfaultfd;
    let places: Vec<_> = markers(&source).iter().map(|(line, _)| format!("{name}:{line}")).collect();
    let result = sandbox.json(&format!("cere check-matching --json --region '{}'", places.join(";")));

    for (line, expectation) in markers(&source) {
        let (region, (status, rest)) = (region_at(&result, line), expectation.split_once(' ').unwrap());
        if let "verified" | "any" = status {
            let (invocations, bytes) = rest.split_once(" within ").unwrap_or((rest, "1000000000"));
            assert!(status == "any" || region["verified"] == true, "{region:#}");
            assert_eq!(region["invocations"].to_string(), invocations, "{region:#}");
            let is_small = |one: &serde_json::Value| one["dump_bytes"].as_u64() <= bytes.parse().ok();
            assert!(region["representatives"].as_array().unwrap().iter().all(is_small), "{region:#}");
        } else {
            assert!(region["status"] == status && region["verified"] == false, "{region:#}");
            assert!(region["reason"].as_str().unwrap().contains(rest), "{region:#}");
        }
    }
    let verified = markers(&source).into_iter().filter(|(_, expectation)| expectation.starts_with("verified"));
    let verified: Vec<_> = verified.map(|(line, _)| format!("{name}:{line}")).collect();
    if !deny_userfaultfd && !verified.is_empty() && !source.contains("TOO SLOW FOR VARIANTS") {
        variants_hold(&sandbox, &verified);
    }
    sandbox.assert_output_unchanged();
}

/// Each region verifies when compiled otherwise, and the application runs with that code built in.
fn variants_hold(sandbox: &Sandbox, places: &[String]) {
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n3,-O3 -march=native -ffp-contract=off,\n");
    let result = sandbox.json(&format!("cere flag --json --repetitions 1 --region '{}' flags.csv", places.join(";")));
    for region in result["regions"].as_array().unwrap() {
        assert!([0, 1].iter().all(|row| region["variants"][row]["status"] == "ok"), "{region:#}");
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
                super::holds($program, false);
            }

            #[test]
            fn with_mprotect() {
                super::holds($program, true);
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
    the_program_sees_no_child: "no_sigchld.c",
    waiting_for_a_lock_is_refused: "held_lock.c",
    a_second_thread_counts_too: "other_thread.c",
    pages_may_outnumber_the_mapping_limit: "scattered_pages.c",
    a_vast_reservation_costs_nothing: "vast_reservation.c",
    thread_storage_and_rounding_are_restored: "thread_storage.c",
    padding_from_the_dead_stack_repeats: "padding.c",
    the_clock_may_be_read_but_not_stored: "clock.c",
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
fn a_spare_stands_in_for_a_representative_that_does_io() {
    let sandbox = Sandbox::new();
    // Once the trace has chosen it, the representative is told to print. Folders spell its number, since a file would be an input.
    let source = r#"#include <stdio.h>
        #include <unistd.h>
        int main(void) { int noisy = 0; volatile long sum = 0; char name[20];
          for (int bit = 0; bit < 15; bit++) sprintf(name, "../bit%d", bit), noisy |= !access(name, F_OK) << bit;
          for (int call = 1; call <= 20000; call++)
            for (int i = 0; i < 2000; i++) { sum += i; if (call == noisy && i == 0) fputs("x", stderr); }
        }"#;
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    let clusters = sandbox.json("cere selectinv --json --region main.c:6")["representatives"].take();
    let (largest, chosen) =
        clusters.as_array().unwrap().iter().enumerate().max_by_key(|(_, one)| one["members"].as_u64()).unwrap();
    let chosen = &chosen["invocation"];
    for bit in (0..15).filter(|bit| chosen.as_u64().unwrap() >> bit & 1 == 1) {
        sandbox.ok(&format!("mkdir ../bit{bit}"));
    }
    let result = sandbox.json("cere check-matching --json --region main.c:6");
    let region = region_at(&result, 6);
    assert!(
        region["verified"] == true && region["representatives"][largest]["invocation"].as_u64() > chosen.as_u64(),
        "{region:#}"
    );
}

#[test]
fn what_is_proved_of_a_pointer_reaches_the_outlined_loop() {
    let sandbox = Sandbox::new();
    let source = "void scale(double *restrict to, const double from[static 8], unsigned char n) {\n\
                    int count = n; for (int i = 0; i < count; i++) to[i] = 2 * from[i];\n}\nint main(void) {}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 -S -emit-llvm main.c", "true");
    sandbox.ok("cere trace --norun --region main.c:2");
    let code = sandbox.read("main.ll");
    let body = code
        .lines()
        .find(|line| line.starts_with("define internal") && line.contains("range(i32 0, 256)"))
        .expect(&code);
    assert!(
        body.matches("noalias").count() == 1 && body.contains("align 8 captures(none) dereferenceable(64)"),
        "{body}"
    );
}

#[test]
fn a_constant_argument_reaches_the_outlined_loop() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "unsigned all[999];\nstatic void wrap(unsigned m) {\n  for (int i = 0; i < 999; i++) all[i] %= m;\n}\nvoid f(void) { wrap(1024); }\n");
    sandbox.configure("cerec -O2 -S -emit-llvm main.c", "true");
    sandbox.ok("cere trace --norun --region main.c:3");
    assert!(sandbox.read("main.ll").contains("__cere_switch") && !sandbox.read("main.ll").contains("urem"));
}

#[test]
fn the_version_of_a_fortran_loop_that_usually_runs_has_the_plain_name() {
    let sandbox = Sandbox::new();
    let source = "program p\n  real :: a(999) = 1\n  call s(a)\n  print *, a(9)\ncontains\n  subroutine s(x)\n    real :: x(:)\n    \
                  do i = 1, size(x)\n      x(i) = x(i) + i\n    end do\n  end subroutine\nend\n";
    sandbox.write("a.f90", source);
    sandbox.configure("ceref -O3 a.f90 -o app", "./app");
    assert_eq!(sandbox.json("cere trace --json --region __cere__a__QFPs_8")["regions"][0]["invocations"], 1);
}
