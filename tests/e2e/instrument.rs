//! `instrument`, `check` and `io-checker`.

use crate::sandbox::{Sandbox, program};
use serde_json::json;

const TREE: &str = "__cere__simulation_tree_12";
const PRINTING: &str = "__cere__simulation_main_22";
const HASHING: &str = "__cere__simulation_main_24";

#[test]
fn a_timing_library_is_called_around_each_outermost_entry() {
    let sandbox = Sandbox::with_program("simulation.c", "2");
    sandbox.write("timer.c", &program("timing_library.c"));
    sandbox.ok("cc -c timer.c && ar rcs libtimer.a timer.o");
    let result = sandbox.json("cere instrument --json --region 'tree;main_22;main_24' --plugin-instr '-L . -ltimer'");
    let pair = |name: &str, inside: &str, numbers: &str| {
        format!("start {name} 1 {numbers}\n{inside}stop {name} 1 {numbers}\n")
    };
    let step = pair(TREE, "", "0 0") + &pair(PRINTING, &pair(HASHING, "", "0 0").repeat(2), "0 0");
    assert_eq!(sandbox.read("notes"), format!("init 4096\n{step}{step}close\n"));
    assert_eq!(result["regions"][1], json!({ "name": HASHING, "invocations": 4, "measured": 4, "cycles": null }));

    sandbox.ok("cere instrument --region tree --plugin-instr timer.o --invocation 2 --norun -f && rm notes");
    assert!(sandbox.ok("./app 2").stdout.ends_with("\nmeasured 1\n") && sandbox.outputs().len() == 1);
    assert_eq!(sandbox.read("notes"), format!("init 4096\n{}{}close\n", pair(TREE, "", "2 1"), pair(TREE, "", "2 2")));
    sandbox.fails("cere instrument --region tree --plugin-instr -lm", 1, &["defines the four markers", "cere_marker"]);
    sandbox.fails("cere instrument --region tree --plugin-instr absent.o", 1, &["absent.o, which does not exist"]);
}

#[test]
fn the_built_in_timer_sums_processes_and_gives_no_time_that_is_incomplete() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cpp", "volatile int sum; void add(bool last) { if (sum++, last) throw 1; }\nvoid kernel(int n) {\n  for (int i = 0; i < 900; i++) add(i == n);\n}\n");
    let main = "#include <cstdlib>\n#include <unistd.h>\nvoid kernel(int);\nint main() {\n  \
                for (int i = 0; i < 3; i++) try { kernel(getenv(\"THROW\") ? 5 : -1); } catch (int) {}\n  if (getenv(\"QUIT\")) _exit(0);\n}\n";
    sandbox.write("main.cpp", main);
    let build =
        "cerec++ -O2 -fPIC -shared -Wl,--no-undefined k.cpp -o libk.so && cerec++ -O2 main.cpp ./libk.so -o app";
    sandbox.configure(build, "./app && ./app");
    let (name, instrument) = ("__cere__k__Z6kerneli_3", "cere instrument --json --region k.cpp:3");
    let region = &sandbox.json(&format!("CERE_TRACE=1 {instrument}"))["regions"][0];
    let bytes = std::fs::read(sandbox.path(&format!("{name}.bin"))).unwrap();
    let (cycles, numbers): (Vec<_>, Vec<_>) =
        bytes.as_chunks().0.as_chunks().0.iter().map(|&[a, b]| (f64::from_ne_bytes(a), f64::from_ne_bytes(b))).unzip();
    let total = cycles.iter().sum::<f64>() as u64;
    assert!(
        numbers == [1.0, 2.0, 3.0, 1.0, 2.0, 3.0] && region["cycles"] == total && region["invocations"] == 6,
        "{region}"
    );
    assert_eq!(
        sandbox.read(&format!("{name}.csv")),
        format!("Codelet Name,Call Count,CPU_CLK_UNHALTED_CORE\n{name},6,{total}\n")
    );

    assert!(sandbox.ok("THROW=1 ./app").stderr.contains("has no time"));
    sandbox.fails(&format!("THROW=1 {instrument}"), 1, &["never returned"]);
    sandbox.fails(&format!("QUIT=1 {instrument}"), 1, &["its figures are lost"]);
    sandbox.fails(&format!("{instrument} --invocation 4"), 1, &["no such invocation"]);
    assert!(!sandbox.path(&format!("{name}.csv")).exists());
}

#[test]
fn check_sees_when_outlining_changes_the_code() {
    let sandbox = Sandbox::new();
    // Inlined, each call has a stride that is a constant, and the first is vectorised.
    let source = "float a[4000];\nstatic inline void scale(int n, int stride) {\n  for (int i = 0; i < n; i++) a[i * stride] /= 3;\n}\n\
                  unsigned long hash;\nint main(int n, char **words) {\n  scale(n * 1000, 1), scale(n * 1000, 3);\n  \
                  for (int i = 0; i < n * 4000; i++) hash = (hash ^ (long)a[i]) * 1099511628211u;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 -fno-unroll-loops -mllvm -enable-mem-access-versioning=0 main.c -o app", "./app");
    let same = sandbox.json("cere check --json --region main.c:8 --strict --path . --max-error 0");
    assert!(same["matching"] == true && same["original"]["mix"] == same["replay"]["mix"], "{same:#}");
    assert!(same["replay"]["mix"]["convert"] == 1 && same["replay"]["mix"]["branch"] == 1, "{same:#}");

    let other = sandbox.json("cere check --json --region main.c:3");
    assert!(other["matching"] == false && other["copies"] == 2 && other["replay"]["mix"]["divide"] == 1, "{other:#}");
    sandbox.fails(
        "cere check --region main.c:3 --diff-asm --strict",
        3,
        &["Assembly not matching: Original lines = ", "divps", "divss", " | "],
    );
}

#[test]
fn check_leaves_out_a_region_inside_a_function_that_both_sides_call() {
    let sandbox = Sandbox::new();
    let source = "double x[999];\n__attribute__((noinline)) void f(void) {\n  for (int i = 0; i < 999; i++) x[i] = x[i] / 3 + i;\n}\n\
                  int main(int n, char **words) {\n  for (int call = 0; call < 99 * n; call++) f();\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    let outer = sandbox.json("cere capture --region 'main.c:3;main.c:6' >&2 && cere check --json --region main.c:6");
    assert!(outer["matching"] == true && outer["replay"]["mix"]["divide"].is_null(), "{outer:#}");
}

#[test]
fn io_checker_finds_output_that_only_some_invocations_do() {
    let sandbox = Sandbox::new();
    let source = "#include <unistd.h>\nvolatile int sum;\nint main(void) {\n  for (int call = 1; call <= 40; call++) {\n    \
                  for (int i = 0; i < 9000; i++) if (sum++, call == 7 && !i) write(1, \"x\", 1);\n    for (int i = 0; i < 900; i++) sum++;\n  }\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    let answers = |options: &str| {
        let result = sandbox.json(&format!("cere io-checker --json --region 'main.c:5;main.c:6' {options}"));
        [0, 1].map(|index| result["regions"][index]["io"].as_bool())
    };
    assert_eq!(answers("--invocation 6 --strict"), [Some(false); 2]);
    assert_eq!(answers(""), [Some(true), Some(false)]);
    assert_eq!(sandbox.read(".cere/replays/invalid_regions"), "__cere__main_main_5 IO not replayable\n");
    sandbox.ok("cere report && grep -q 'It has no codelet: [^.]*<code>write' project.html");
    sandbox.fails(
        "cere io-checker --region main.c:5 --invocation 7 --strict",
        3,
        &["invocation 7: it makes the system call `write`"],
    );
    assert_eq!(answers("--invocation 6 --force --max-dump-bytes 1"), [None; 2]);
}
