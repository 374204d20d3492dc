//! Dumps can be large. These tests check that they share their pages, and that `cere clean` frees those that are no
//! longer needed.

use crate::sandbox::Sandbox;

#[test]
fn clean_frees_the_dumps_and_the_codelet_of_a_former_trace() {
    // The last invocation is long, so it is a cluster of its own and is always captured. Its number is 9 less the
    // number of files in `../marks`.
    let source = r#"
        #include <stdlib.h>
        volatile long sum;
        int main(int count, char **words) {
          for (int call = 9 - atoi(words[1]); call; call--)
            for (long i = call == 1 ? 30000000 : 100000; i; i--) // REGION inner
              sum += i;
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 main.c -o app", "sh run");
    sandbox.write("run", "./app $(ls ../marks | wc -l)");
    let region = sandbox.place("main.c", "inner");
    let add_mark_and_capture = |mark: &str| {
        sandbox.ok(&format!("mkdir -p ../marks && touch ../marks/{mark}"));
        sandbox.ok(&format!("cere trace -f --region {region} && cere capture --region {region} && cere clean"));
    };

    // A current codelet is kept.
    add_mark_and_capture("a");
    sandbox.ok(&format!("cere replay --norun --region {region} && cere clean"));
    sandbox.ok("ls .cere/replays/*.codelet");

    // After an edit it is freed.
    sandbox.ok("echo >> main.c");
    add_mark_and_capture("b");
    sandbox.ok("ls .cere/dumps/*/7");
    sandbox.ok("! ls .cere/replays/*.codelet");

    // A new trace of the same source frees the dumps of the former one.
    add_mark_and_capture("c");
    sandbox.ok("ls .cere/dumps/*/6");
    sandbox.ok("! ls .cere/dumps/*/7");
}

#[test]
fn dumps_share_the_pages_that_they_have_in_common() {
    // Every invocation reads the same table, whose random numbers do not compress.
    const TABLE_BYTES: u64 = 2_000_000;
    let source = r#"
        unsigned table[500000];
        unsigned seed = 1;
        int main(void) {
          for (int i = 0; i < 500000; i++)
            table[i] = seed = seed * 1664525 + 1;
          for (int call = 0; call < 9; call++)
            for (int i = 0; i < 500000; i++) // REGION reads
              seed += table[i];
          return !seed;
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let region = sandbox.place("main.c", "reads");
    let bytes_after_capturing = |invocations: &str| -> u64 {
        sandbox.ok(&format!("cere capture -f --region {region} --invocation {invocations}"));
        sandbox.ok("cat .cere/blocks/* | wc -c").stdout.trim().parse().unwrap()
    };
    let one_dump = bytes_after_capturing("1");
    assert!(one_dump > TABLE_BYTES, "{one_dump}");
    let six_dumps = bytes_after_capturing("1,2,3,4,5,6");
    assert!(six_dumps < one_dump + TABLE_BYTES / 10, "{six_dumps} against {one_dump}");
}
