//! A tolerance excuses floating-point numbers, and nothing else.

use crate::sandbox::{Sandbox, marked, program};
use crate::variants::column;
use serde_json::Value;

#[test]
fn other_threads_may_round_differently_and_may_not_change_an_integer_or_half_a_double() {
    let source = program("parallel/integers.c");
    let sandbox = Sandbox::new();
    sandbox.write("main.c", &source);
    sandbox.configure("cerec -O2 -fopenmp main.c -o app", "KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 ./app");
    for (name, is_right) in [("int", false), ("long", false), ("above", false), ("half", false), ("solver", true)] {
        sandbox.ok(&format!("cere export --region main.c:{} --invocation 2 -o {name}", marked(&source, name)));
        for options in ["", "--tolerance 0.01"] {
            let done = sandbox.run(&format!("./{name} --json --repetitions 1 --threads 1,3 {options}"));
            let report: Value = serde_json::from_str(&done.stdout).expect(&done.stderr);
            let rows = report["parallel"]["scaling"].as_array().unwrap();
            let verified: Vec<_> = rows.iter().map(|row| row["verified"] == true).collect();
            assert_eq!(verified, [is_right, true, is_right], "{name} {options}: {report:#}");
        }
    }
}

#[test]
fn an_integer_that_another_file_stores_over_a_number_must_be_equal_in_a_variant() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "#include <stdio.h>\nvoid tag(void *cell, int value);\nfloat cells[64];\nint main(int count, char **) {\n  \
         for (int i = 0; i < 64; i++) {\n    cells[i] = 1.0f / (i + count);\n    tag(&cells[i], 1000000000);\n  }\n  \
         printf(\"%g\\n\", cells[3]);\n}\n",
    );
    sandbox.write("tag.c", "void tag(void *cell, int value) { __builtin_memcpy(cell, &value, 4); }\n");
    sandbox.configure("cerec -O2 -w main.c tag.c -o app", "./app");
    sandbox.ok("cere export --region main.c:5 --ir edit.ll && sed -i s/1000000000/1000000001/ edit.ll");
    let result = sandbox.json("cere flag --json --repetitions 1 --tolerance 1e-3 --region main.c:5 --ir edit.ll");
    assert_eq!(column(&result, "status"), ["wrong-result"], "{result:#}");
}

#[test]
fn no_speedup_is_given_where_another_program_took_the_threads_core() {
    let sandbox = Sandbox::new();
    let source = program("parallel/integers.c");
    sandbox.write("main.c", &source);
    sandbox.configure("cerec -O2 -fopenmp main.c -o app", "KMP_BLOCKTIME=1 OMP_NUM_THREADS=1 ./app");
    sandbox.ok(&format!("cere export --region main.c:{} --invocation 2 -o codelet", marked(&source, "solver")));
    let report = sandbox.json(
        "core=$(sed -n 's/Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
         taskset -c $core sh -c 'while :; do :; done' & trap 'kill $!' EXIT
         CERE_ALLOW_BUSY=0 taskset -c $core ./codelet --json --threads 2 --repetitions 99999 --budget 500",
    );
    let row = &report["parallel"]["scaling"][1];
    assert!(row["verified"] == true && row["speedup"].is_null() && row["application_cycles"].is_null(), "{report:#}");
}

#[test]
fn a_block_that_outgrows_glibcs_threshold_with_fewer_threads_is_not_mapped_in_every_call() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "#include <omp.h>\n#include <stdlib.h>\nint main(void) {\n  for (int call = 0; call < 9; call++) {\n\
         #pragma omp parallel\n    {\n      char *volatile block = malloc(200000 / omp_get_num_threads());\n      \
         block[0] = 1;\n      free(block);\n    }\n  }\n}\n",
    );
    sandbox.configure("cerec -O2 -fopenmp main.c -o app", "KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 ./app");
    sandbox.ok("cere export --region main.c:5 --invocation 5 -o codelet");
    sandbox.ok("strace -f -e trace=munmap -o calls ./codelet --threads 1 --repetitions 60");
    let unmapped = sandbox.read("calls").matches(", 200704)").count();
    assert!((1..20).contains(&unmapped), "{unmapped}");
}
