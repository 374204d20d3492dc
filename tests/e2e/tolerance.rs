//! A tolerance excuses floating-point numbers, and nothing else.

use crate::checks::{assert_verified, list};
use crate::sandbox::{Sandbox, program};
use crate::variants::column;

fn with_threads(source: &str, threads: u32) -> Sandbox {
    let run = format!("KMP_BLOCKTIME=1 OMP_NUM_THREADS={threads} ./app");
    Sandbox::with_file("main.c", source, "cerec -O2 -fopenmp main.c -o app", &run)
}

#[test]
fn other_threads_may_round_differently_and_may_not_change_an_integer_or_half_a_double() {
    let sandbox = with_threads(&program("parallel/integers.c"), 2);
    for (name, is_right) in [("int", false), ("long", false), ("above", false), ("half", false), ("solver", true)] {
        let region = sandbox.place("main.c", name);
        sandbox.ok(&format!("cere export --region {region} --invocation 2 -o {name}"));
        for options in ["", "--tolerance 0.01"] {
            let report = sandbox.run(&format!("./{name} --json --repetitions 1 --threads 1,3 {options}")).json();
            // The rows are for one, two and three threads. Two is the application's own number, so it is always right.
            let rows = list(&report["parallel"]["scaling"]);
            let verified: Vec<_> = rows.iter().map(|row| row["verified"] == true).collect();
            assert_eq!(verified, [is_right, true, is_right], "{name} {options}: {report:#}");
        }
    }
}

#[test]
fn an_integer_that_another_file_stores_over_a_number_must_be_equal_in_a_variant() {
    let source = r#"
        #include <stdio.h>
        void tag(void *cell, int value);
        float cells[64];
        int main(int count, char **) {
          for (int i = 0; i < 64; i++) { // REGION tags
            cells[i] = 1.0f / (i + count);
            tag(&cells[i], 1000000000);
          }
          printf("%g\n", cells[3]);
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 -w main.c tag.c -o app", "./app");
    sandbox.write("tag.c", "void tag(void *cell, int value) { __builtin_memcpy(cell, &value, 4); }\n");
    let region = sandbox.place("main.c", "tags");
    sandbox.ok(&format!("cere export --region {region} --ir edit.ll && sed -i s/1000000000/1000000001/ edit.ll"));
    let result =
        sandbox.json(&format!("cere flag --json --repetitions 1 --tolerance 1e-3 --region {region} --ir edit.ll"));
    assert_eq!(column(&result, "status"), ["wrong-result"], "{result:#}");
}

#[test]
fn no_speedup_is_given_where_another_program_took_the_threads_core() {
    let sandbox = with_threads(&program("parallel/integers.c"), 1);
    let region = sandbox.place("main.c", "solver");
    sandbox.ok(&format!("cere export --region {region} --invocation 2 -o codelet"));
    // The codelet shares one core with a busy loop.
    let report = sandbox.json(
        "core=$(sed -n 's/Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
         taskset -c $core sh -c 'while :; do :; done' & trap 'kill $!' EXIT
         CERE_ALLOW_BUSY=0 taskset -c $core ./codelet --json --threads 2 --repetitions 99999 --budget 500",
    );
    let row = &report["parallel"]["scaling"][1];
    assert_verified(row);
    assert!(row["speedup"].is_null(), "{report:#}");
    assert!(row["application_cycles"].is_null(), "{report:#}");
}

#[test]
fn a_block_that_outgrows_glibcs_threshold_with_fewer_threads_is_not_mapped_in_every_call() {
    let source = "
        #include <omp.h>
        #include <stdlib.h>
        int main(void) {
          for (int call = 0; call < 9; call++) {
            #pragma omp parallel // REGION allocates
            {
              char *volatile block = malloc(200000 / omp_get_num_threads());
              block[0] = 1;
              free(block);
            }
          }
        }
    ";
    let sandbox = with_threads(source, 2);
    let region = sandbox.place("main.c", "allocates");
    sandbox.ok(&format!("cere export --region {region} --invocation 5 -o codelet"));
    sandbox.ok("strace -f -e trace=munmap -o calls ./codelet --threads 1 --repetitions 60");
    // The block's 200,000 bytes take 200,704 in whole pages.
    let unmapped = sandbox.read("calls").matches(", 200704)").count();
    assert!((1..20).contains(&unmapped), "{unmapped}");
}
