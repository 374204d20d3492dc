//! `count --region` and `flops --region` count a region's operations by replaying its dumps. The expected counts here
//! are worked out from the source.

use crate::checks::{assert_contains, assert_near, list, number, text};
use crate::sandbox::Sandbox;

const SOURCE: &str = r#"
    #include <stdlib.h>
    double x[8000], y[8000];
    void far(double *);
    __attribute__((noinline)) static double twice(double a) {
      return a + a;
    }
    int main(void) {
      for (int call = 0; call < 300; call++)
        for (int i = 0; i < 8000; i++) // REGION computes
          y[i] = 3 * x[i] + twice(y[i]);
      for (int call = 0; call < 10; call++)
        for (int i = 0; i < 100; i++) { // REGION allocates
          double *big = malloc(64 << 20);
          *big = 1;
          far(big);
          free(big);
        }
    }
"#;

const FAR: &str = r#"
    void far(double *value) {
      *value *= 1.5;
    }
"#;

#[test]
fn a_region_is_counted_in_its_ir_and_on_the_machine() {
    let sandbox = Sandbox::with_file("main.c", SOURCE, "cerec -O2 main.c far.c -o app", "./app");
    sandbox.write("far.c", FAR);
    let computes = sandbox.place("main.c", "computes");
    let allocates = sandbox.place("main.c", "allocates");
    sandbox.ok(&format!("cere capture --region '{computes};{allocates}'"));
    let builds = sandbox.builds();
    let runs = sandbox.runs();

    // Each element takes one multiplication and two additions. It loads two doubles, and stores one.
    let elements: u64 = 300 * 8000;
    let flops = 3 * elements;
    let in_ir = sandbox.json(&format!("cere count -bf-by-func --region {computes} --json"));
    assert_eq!(in_ir["totals"]["flops"], flops, "{in_ir:#}");
    assert_eq!(in_ir["totals"]["bytes_loaded"], 16 * elements, "{in_ir:#}");
    assert_eq!(in_ir["totals"]["bytes_stored"], 8 * elements, "{in_ir:#}");
    let twice = list(&in_ir["functions"]).iter().find(|function| function["name"] == "twice").unwrap();
    assert_eq!(twice["invocations"], elements);
    assert_eq!(in_ir["complete"], true);
    assert_eq!(in_ir["invocations"], 300);
    assert_contains(text(&in_ir["warnings"][0]), "of 300 invocations: an estimate");
    assert_contains(&sandbox.ok(&format!("cere count --region {computes}")).stdout, "BYFL_SUMMARY:");
    sandbox.fails(&format!("cere count --region {computes} -bf-unique-bytes"), 2, &["add up"]);

    let on_machine = sandbox.json(&format!("cere flops --json --region {computes}"));
    assert_eq!(on_machine["sum"]["double"]["total"], flops, "{on_machine:#}");
    assert_eq!(on_machine["ir_flops"], flops, "{on_machine:#}");
    let gflops = flops as f64 / number(&on_machine["seconds"]) / 1e9;
    assert_near(number(&on_machine["gflops"]) / gflops, 1.0, 1e-9);
    let breakdown = sandbox.ok(&format!("cere flops --breakdown --region {computes}")).stdout;
    assert_contains(&breakdown, &format!("FLOPs in the IR: {flops}"));

    // The other loop maps memory, and makes 1000 calls into a file whose IR the region lacks.
    let in_ir = sandbox.json(&format!("cere count --json --region {allocates}"));
    assert_eq!(in_ir["complete"], false, "{in_ir:#}");
    assert_contains(text(&in_ir["warnings"][0]), "1000 of far");
    let on_machine = sandbox.json(&format!("cere flops --json --region {allocates}"));
    assert_eq!(on_machine["sum"]["flops"], 1000, "{on_machine:#}");
    assert!(on_machine["ir_flops"].is_null(), "{on_machine:#}");

    // All of that came from the dumps.
    assert_eq!(sandbox.builds(), builds);
    assert_eq!(sandbox.runs(), runs);
}
