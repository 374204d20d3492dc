//! Outlining moves a region into a function of its own. That must not hide from the optimiser what it knew, and a region
//! is refused if it changes the program's results.

use crate::checks::{assert_contains, assert_lacks, assert_verified, text};
use crate::sandbox::{Sandbox, region_at};
use serde_json::Value;

/// Returns the verdicts on the loops `sum` and `scramble` of `fast_math.c`.
fn check_both(sandbox: &Sandbox) -> [Value; 2] {
    let sum = sandbox.line("fast_math.c", "sum");
    let scramble = sandbox.line("fast_math.c", "scramble");
    let result =
        sandbox.json(&format!("cere check-matching --json --region 'fast_math.c:{sum};fast_math.c:{scramble}'"));
    [sum, scramble].map(|line| region_at(&result, line).clone())
}

#[test]
fn only_the_region_whose_outlining_changes_a_result_is_refused() {
    let sandbox = Sandbox::with_program("fast_math.c", "");
    let [sum, scramble] = check_both(&sandbox);
    assert_eq!(sum["status"], "refused", "{sum:#}");
    assert_contains(text(&sum["reason"]), "changes the program's results");
    assert_verified(&scramble);

    let runs = sandbox.runs();
    sandbox.fails(&format!("cere export --region {} -o codelet", sum["name"]), 1, &["changes the program's results"]);
    assert_eq!(sandbox.runs(), runs, "the finding is kept");
}

#[test]
fn a_printed_time_refuses_nothing() {
    let sandbox = Sandbox::with_program("fast_math.c", "");
    sandbox.configure("cerec -O2 fast_math.c -o app", "date +%s%N; ./app");
    for region in check_both(&sandbox) {
        assert_verified(&region);
    }
}

/// Returns the optimised IR of `source`, with the loop that is marked `outlined` in a function of its own.
fn outlined_ir(source: &str) -> String {
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 -S -emit-llvm main.c", "true");
    sandbox.ok(&format!("cere trace --norun --region {}", sandbox.place("main.c", "outlined")));
    sandbox.read("main.ll")
}

#[test]
fn what_is_proved_of_a_pointer_reaches_the_outlined_loop() {
    let source = r#"
        void scale(double *restrict to, const double from[static 8], unsigned char n) {
          int count = n;
          for (int i = 0; i < count; i++) // REGION outlined
            to[i] = 2 * from[i];
        }
        int main(void) {}
    "#;
    let ir = outlined_ir(source);
    // The outlined function knows that `count` came from one byte, that `to` has no alias, and how long `from` is.
    let mut signatures = ir.lines().filter(|line| line.starts_with("define internal"));
    let signature = signatures.find(|line| line.contains("range(i32 0, 256)")).expect(&ir);
    assert_eq!(signature.matches("noalias").count(), 1, "{signature}");
    assert_contains(signature, "align 8 captures(none) dereferenceable(64)");
}

#[test]
fn a_constant_argument_reaches_the_outlined_loop() {
    let source = r#"
        unsigned all[999];
        static void wrap(unsigned m) {
          for (int i = 0; i < 999; i++) // REGION outlined
            all[i] %= m;
        }
        void f(void) {
          wrap(1024);
        }
    "#;
    let ir = outlined_ir(source);
    assert_contains(&ir, "__cere_switch");
    // The remainder by 1024 has become a mask.
    assert_lacks(&ir, "urem");
}

/// Flang makes two versions of a loop over an array of assumed shape: one for contiguous arrays, and one for the rest.
#[test]
fn the_version_of_a_fortran_loop_that_usually_runs_has_the_plain_name() {
    let source = "
        program p
          real :: a(999) = 1
          call s(a)
          print *, a(9)
        contains
          subroutine s(x)
            real :: x(:)
            do i = 1, size(x) ! REGION adds
              x(i) = x(i) + i
            end do
          end subroutine
        end
    ";
    let sandbox = Sandbox::with_file("a.f90", source, "ceref -O3 a.f90 -o app", "./app");
    let line = sandbox.line("a.f90", "adds");
    let result = sandbox.json(&format!("cere trace --json --region __cere__a__QFPs_{line}"));
    assert_eq!(result["regions"][0]["invocations"], 1);
}
