//! `cere instrument` puts calls of a timing library around regions. The library is either the user's or our own.

use crate::checks::{assert_contains, assert_ends_with};
use crate::sandbox::{CYCLES_HEADER, Sandbox, program};
use serde_json::json;

const TREE: &str = "__cere__simulation_tree_12";
const PRINTING: &str = "__cere__simulation_main_22";
const HASHING: &str = "__cere__simulation_main_24";

/// Returns what `timing_library.c` notes for one entry into a region. `numbers` are the last two arguments of the
/// markers, and `inside` is what the regions within this one note.
fn entry(name: &str, inside: &str, numbers: &str) -> String {
    format!("start {name} 1 {numbers}\n{inside}stop {name} 1 {numbers}\n")
}

#[test]
fn a_timing_library_is_called_around_each_outermost_entry() {
    let sandbox = Sandbox::with_program("simulation.c", "2");
    sandbox.write("timer.c", &program("timing_library.c"));
    sandbox.ok("cc -c timer.c && ar rcs libtimer.a timer.o");
    let result = sandbox.json("cere instrument --json --region 'tree;main_22;main_24' --plugin-instr '-L . -ltimer'");
    let printing = entry(PRINTING, &entry(HASHING, "", "0 0").repeat(2), "0 0");
    let step = entry(TREE, "", "0 0") + &printing;
    assert_eq!(sandbox.read("notes"), format!("init 4096\n{step}{step}close\n"));
    assert_eq!(result["regions"][1], json!({ "name": HASHING, "invocations": 4, "measured": 4, "cycles": null }));

    sandbox.ok("cere instrument --region tree --plugin-instr timer.o --invocation 2 --norun -f && rm notes");
    assert_ends_with(&sandbox.ok("./app 2").stdout, "\nmeasured 1\n");
    assert_eq!(sandbox.runs(), 1);
    let first = entry(TREE, "", "2 1");
    let second = entry(TREE, "", "2 2");
    assert_eq!(sandbox.read("notes"), format!("init 4096\n{first}{second}close\n"));

    sandbox.fails("cere instrument --region tree --plugin-instr -lm", 1, &["defines the four markers", "cere_marker"]);
    sandbox.fails("cere instrument --region tree --plugin-instr absent.o", 1, &["absent.o, which does not exist"]);
}

#[test]
fn the_built_in_timer_sums_processes_and_gives_no_time_that_is_incomplete() {
    let kernel = "
        volatile int sum;
        void add(bool last) {
          sum++;
          if (last)
            throw 1;
        }
        void kernel(int n) {
          for (int i = 0; i < 900; i++) // REGION adds
            add(i == n);
        }
    ";
    let main = r#"
        #include <cstdlib>
        #include <unistd.h>
        void kernel(int);
        int main() {
          for (int i = 0; i < 3; i++)
            try {
              kernel(getenv("THROW") ? 5 : -1);
            } catch (int) {
            }
          if (getenv("QUIT"))
            _exit(0);
        }
    "#;
    let sandbox = Sandbox::new();
    sandbox.write("k.cpp", kernel);
    sandbox.write("main.cpp", main);
    let build =
        "cerec++ -O2 -fPIC -shared -Wl,--no-undefined k.cpp -o libk.so && cerec++ -O2 main.cpp ./libk.so -o app";
    sandbox.configure(build, "./app && ./app");
    let line = sandbox.line("k.cpp", "adds");
    let name = format!("__cere__k__Z6kerneli_{line}");
    let instrument = format!("cere instrument --json --region k.cpp:{line}");
    let region = &sandbox.json(&format!("CERE_TRACE=1 {instrument}"))["regions"][0];

    // A trace has two doubles for each invocation: its cycles, and its number.
    let bytes = std::fs::read(sandbox.path(&format!("{name}.bin"))).unwrap();
    let doubles: Vec<_> = bytes.as_chunks().0.iter().map(|&word| f64::from_ne_bytes(word)).collect();
    let (cycles, numbers): (Vec<f64>, Vec<f64>) = doubles.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
    let total = cycles.iter().sum::<f64>() as u64;
    assert_eq!(numbers, [1.0, 2.0, 3.0, 1.0, 2.0, 3.0]);
    assert_eq!(region["cycles"], total, "{region}");
    assert_eq!(region["invocations"], 6, "{region}");
    assert_eq!(sandbox.read(&format!("{name}.csv")), format!("{CYCLES_HEADER}{name},6,{total}\n"));

    assert_contains(&sandbox.ok("THROW=1 ./app").stderr, "has no time");
    sandbox.fails(&format!("THROW=1 {instrument}"), 1, &["never returned"]);
    sandbox.fails(&format!("QUIT=1 {instrument}"), 1, &["its figures are lost"]);
    sandbox.fails(&format!("{instrument} --invocation 4"), 1, &["no such invocation"]);
    assert!(!sandbox.path(&format!("{name}.csv")).exists());
}
