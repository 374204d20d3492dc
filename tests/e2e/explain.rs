//! `cere explain` says why a region is slow, and `cere inspect` says what its codelet holds.

use crate::checks::{assert_contains, assert_lacks, assert_near, list, number, text};
use crate::sandbox::Sandbox;
use serde_json::{Value, json};

const SOURCE: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    static double chain[4096], salaries[4096], untouched[1 << 16];
    __attribute__((noinline)) static void recur(void) {
      for (int i = 1; i < 4096; i++) // REGION chain
        chain[i] = chain[i - 1] / 3 + 1; /* <b> */
    }
    __attribute__((noinline)) static void scale(void) {
      for (int i = 0; i < 4096; i++) // REGION wide
        salaries[i] = salaries[i] / 1.5 + 1;
    }
    int main(int count, char **arguments) {
      untouched[count << 15] = 1;
      for (int step = 0; step < 15000; step++) { // REGION steps
        recur();
        for (int again = 0; again < 4; again++)
          scale();
      }
      printf("%g\n", chain[9] + salaries[9] + untouched[count]);
    }
"#;

fn line_with<'a>(lines: &'a Value, source: &str) -> &'a Value {
    list(lines)
        .iter()
        .find(|line| text(&line["text"]).contains(source))
        .unwrap_or_else(|| panic!("{source} in {lines:#}"))
}

#[test]
fn a_loop_is_explained_beside_its_lines_and_its_codelet_is_listed() {
    let sandbox = Sandbox::with_main(SOURCE);
    sandbox.ok("TOKEN=unread cere extract");
    let explain = |marker| sandbox.json(&format!("cere explain --json --region {}", sandbox.place("main.c", marker)));

    let chain = explain("chain");
    assert_near(list(&chain["lines"]).iter().map(|line| number(&line["percent"])).sum(), 100.0, 0.1);
    assert_contains(&line_with(&chain["lines"], "REGION chain")["remarks"].to_string(), "not vectorized");
    assert_eq!(chain["hottest_loop"]["vector_bits"], json!(null));
    assert!(number(&chain["hottest_loop"]["cycles_per_iteration"]) > 1.0, "{chain:#}");

    let wide = explain("wide");
    assert_contains(&line_with(&wide["lines"], "REGION wide")["remarks"].to_string(), "vectorized loop");
    assert_eq!(wide["hottest_loop"]["vector_bits"], 128);
    line_with(&explain("steps")["called_lines"], "REGION chain");

    // The report explains the other hot regions by itself.
    let counts = (sandbox.builds(), sandbox.runs());
    let page = sandbox.ok("cere report -o page.html > /dev/null && cat page.html").stdout;
    assert_eq!((sandbox.builds(), sandbox.runs()), counts);
    for words in ["In what it calls", "uses 128-bit vectors", "llvm-mca expects", "roofline"] {
        assert_contains(&page, words);
    }
    assert_lacks(&page, "/* <b> */");

    sandbox.ok(&format!(
        "TOKEN=unread cere export --region {} -o codelet && chmod -x codelet",
        sandbox.place("main.c", "wide")
    ));
    let held = sandbox.json("cere inspect --json codelet");
    assert_eq!((&held["region"], &held["environment"], &held["has_ir"]), (&wide["region"], &json!([]), &json!(true)));
    assert_eq!(held["variables"]["salaries"], 4096 * 8);
    assert!(held["variables"]["untouched"].as_u64().unwrap_or(0) < 8 << 15, "{held:#}");
    assert_eq!(held["files"][text(&held["program"])]["is_whole"], true, "{held:#}");
    assert_contains(&sandbox.ok("cere inspect codelet").stdout, "libc.so");
    sandbox.fails("cere inspect app", 1, &["give a codelet"]);
}
