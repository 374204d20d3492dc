//! A stored result is reused only while the sources, flags and data that made it are unchanged. `inputs.rs` tests the
//! less obvious ways in which a run can depend on something.

use crate::checks::integer;
use crate::sandbox::Sandbox;

#[test]
fn a_result_is_reused_only_while_what_made_it_is_unchanged() {
    // Each digit of the number of calls comes from another place.
    let source = r#"
        #include <stdio.h>
        #include "count.h"
        int main(void) {
          int more;
          volatile int sum = scanf("%d", &more);
          for (int call = 0; call < HEADER + FLAG + VARIABLE + more; call++)
            for (int i = 0; i < 99; i++) // REGION inner
              sum++;
        }
    "#;
    let sandbox = Sandbox::new();
    sandbox.write("main.c", source);
    sandbox.write("count.h", "#define HEADER 1");
    sandbox.write("Makefile", "include flags.mk\napp: main.c\n\t$(CC) $(FLAGS) $(CFLAGS) main.c -o app\n");
    sandbox.write("flags.mk", "FLAGS=-DFLAG=10");
    sandbox.write("input", "100");
    sandbox.configure("make CC=cerec", "./app <input");
    let region = sandbox.place("main.c", "inner");

    // A new trace takes a plain build and run too, to compare its results with.
    const MEASURED: usize = 2;
    const REUSED: usize = 0;
    for (change, invocations, builds_and_runs) in [
        ("true", 1111, MEASURED),
        ("touch main.c input notes", 1111, REUSED),
        ("echo 200 > input", 1211, MEASURED),
        ("echo '#define HEADER 2' > count.h", 1212, MEASURED),
        ("echo FLAGS=-DFLAG=20 > flags.mk", 1222, MEASURED),
        ("CFLAGS=-DVARIABLE=2000", 2222, MEASURED),
    ] {
        let builds_before = sandbox.builds();
        let runs_before = sandbox.runs();
        let result =
            sandbox.json(&format!("export CFLAGS=-DVARIABLE=1000; {change}; cere trace --json --region {region}"));
        assert_eq!(integer(&result["regions"][0]["invocations"]), invocations, "{change}");
        assert_eq!(sandbox.builds() - builds_before, builds_and_runs, "{change}");
        assert_eq!(sandbox.runs() - runs_before, builds_and_runs, "{change}");
    }

    // If the executable is gone, it is built again.
    sandbox.ok(&format!("rm app && CFLAGS=-DVARIABLE=2000 cere capture --region {region} --invocation 2222"));
}

#[test]
fn files_that_appear_or_are_named_indirectly_count_as_changes() {
    // The loop is entered COUNT times, and once more for each byte of input.
    let source = r#"
        #include <stdio.h>
        #include <count.h>
        int main(void) {
          volatile int sum = 0;
          for (int call = 0; call < COUNT || getchar() != EOF; call++)
            for (int i = 0; i < 99; i++) // REGION inner
              sum++;
        }
    "#;
    let sandbox = Sandbox::new();
    sandbox.write("main.c", source);
    sandbox.write("second/count.h", "#define COUNT 10");
    sandbox.write("data/a.txt", "a");
    sandbox.write("b", "b");
    sandbox.configure(
        "touch main.c && cerec -Ifirst -Isecond *.c -o app",
        "cat data/*.txt $HOME/project/b optional 2> /dev/null | ./app",
    );
    let region = sandbox.place("main.c", "inner");
    let invocations_after = |change: &str| {
        let result = sandbox.json(&format!("{change}; cere trace --json --region {region}"));
        integer(&result["regions"][0]["invocations"])
    };
    assert_eq!(invocations_after("mkdir first"), 12);
    assert_eq!(invocations_after("printf c > data/c.txt"), 13);
    assert_eq!(invocations_after("printf bb > b"), 14);
    assert_eq!(invocations_after("printf o > optional"), 15);
    assert_eq!(invocations_after("echo '#define COUNT 20' > first/count.h"), 25);
    assert_eq!(invocations_after("sed -i 's/call = 0/call = -100/' main.c"), 125);
    sandbox.fails(
        &format!("echo broken > extra.c; cere trace --region {region}"),
        1,
        &["extra.c has changed", "the build command"],
    );
}
