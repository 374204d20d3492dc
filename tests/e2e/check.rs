//! `cere check` compares a region's machine code in the plain build with its code after outlining.

use crate::sandbox::Sandbox;

#[test]
fn check_sees_when_outlining_changes_the_code() {
    // Once `scale` is inlined, each call has a constant stride, and the first is vectorised.
    let source = "
        float a[4000];
        static inline void scale(int n, int stride) {
          for (int i = 0; i < n; i++) // REGION scales
            a[i * stride] /= 3;
        }
        unsigned long hash;
        int main(int n, char **words) {
          scale(n * 1000, 1);
          scale(n * 1000, 3);
          for (int i = 0; i < n * 4000; i++) // REGION hashes
            hash = (hash ^ (long)a[i]) * 1099511628211u;
        }
    ";
    let build = "cerec -O2 -fno-unroll-loops -mllvm -enable-mem-access-versioning=0 main.c -o app";
    let sandbox = Sandbox::with_file("main.c", source, build, "./app");

    let hashes = sandbox.place("main.c", "hashes");
    let same = sandbox.json(&format!("cere check --json --region {hashes} --strict --path . --max-error 0"));
    assert_eq!(same["matching"], true, "{same:#}");
    assert_eq!(same["original"]["mix"], same["replay"]["mix"]);
    assert_eq!(same["replay"]["mix"]["convert"], 1, "{same:#}");
    assert_eq!(same["replay"]["mix"]["branch"], 1, "{same:#}");

    let scales = sandbox.place("main.c", "scales");
    let changed = sandbox.json(&format!("cere check --json --region {scales}"));
    assert_eq!(changed["matching"], false, "{changed:#}");
    assert_eq!(changed["copies"], 2, "{changed:#}");
    assert_eq!(changed["replay"]["mix"]["divide"], 1, "{changed:#}");
    let difference = ["Assembly not matching: Original lines = ", "divps", "divss", " | "];
    sandbox.fails(&format!("cere check --region {scales} --diff-asm --strict"), 3, &difference);
}

#[test]
fn check_leaves_out_a_region_inside_a_function_that_both_sides_call() {
    let source = "
        double x[999];
        __attribute__((noinline)) void f(void) {
          for (int i = 0; i < 999; i++) // REGION inner
            x[i] = x[i] / 3 + i;
        }
        int main(int n, char **words) {
          for (int call = 0; call < 99 * n; call++) // REGION outer
            f();
        }
    ";
    let sandbox = Sandbox::with_main(source);
    let inner = sandbox.place("main.c", "inner");
    let outer = sandbox.place("main.c", "outer");
    sandbox.ok(&format!("cere capture --region '{inner};{outer}'"));
    let result = sandbox.json(&format!("cere check --json --region {outer}"));
    assert_eq!(result["matching"], true, "{result:#}");
    assert!(result["replay"]["mix"]["divide"].is_null(), "{result:#}");
}
