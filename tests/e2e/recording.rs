//! A region's input and output are replayed from a record. `traps.rs` checks that many such regions verify.

use crate::checks::assert_contains;
use crate::sandbox::Sandbox;
use crate::variants::column;

const CONVERTER: &str = r#"
    #include <stdio.h>
    int main(void) {
      FILE *in = fopen("numbers", "r"), *out = fopen("table", "w");
      setvbuf(out, 0, _IONBF, 0);
      for (int call = 0; call < 5; call++)
        for (int row = 0; row < 2000; row++) { // REGION rows
          double number;
          if (fscanf(in, "%lf", &number) == 1)
            fprintf(out, "%.17g\n", number / 3);
        }
    }
"#;

fn exported_converter() -> Sandbox {
    let sandbox = Sandbox::with_main(CONVERTER);
    sandbox.ok(&format!("seq 10000 > numbers && cere export --region {} -o codelet", sandbox.place("main.c", "rows")));
    assert_eq!(sandbox.read("table").lines().count(), 10_000);
    sandbox
}

#[test]
fn a_codelet_that_reads_and_writes_needs_no_file_and_touches_none() {
    let sandbox = exported_converter();
    let replay = "rm numbers table && ./codelet --json --repetitions 2 3> third 4> fourth";
    assert_eq!(sandbox.json(replay)["verified"], true);
    assert!(!sandbox.path("table").exists());
    assert_eq!(sandbox.read("third") + &sandbox.read("fourth"), "");
    sandbox.fails("./codelet --marked --worker=0", 1, &["has no sandbox"]);
}

#[test]
fn a_variant_that_writes_other_digits_is_wrong_although_it_leaves_the_same_memory() {
    let sandbox = exported_converter();
    sandbox.write("flags.csv", "id,mid_end,back_end\n1,-O0,\n2,-ffast-math,\n");
    let result = sandbox.json("cere flag --json --codelet codelet --repetitions 1 flags.csv");
    assert_eq!(column(&result, "status"), ["ok", "wrong-result"]);
    assert_contains(column(&result, "reason")[1], "gave other bytes to `write`");
}
