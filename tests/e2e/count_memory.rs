//! Counts by data structure, by phase and by cache, and reads the binary output with its converters.

use crate::checks::{assert_contains, assert_lacks, list, text};
use crate::count::{EVERYTHING, assert_lines, counts, sandbox, with_wrappers};
use crate::sandbox::Sandbox;
use serde_json::{Value, json};

#[track_caller]
fn structure<'a>(report: &'a Value, words: &str) -> &'a Value {
    let all = &report["data_structures"];
    list(all)
        .iter()
        .find(|row| text(&row["description"]).contains(words))
        .unwrap_or_else(|| panic!("{words} in {all:#}"))
}

fn assert_structures_add_up(report: &Value) {
    for field in ["bytes_loaded", "bytes_stored", "loads", "stores"] {
        let sum: u64 = list(&report["data_structures"]).iter().map(|row| row[field].as_u64().unwrap()).sum();
        assert_eq!(sum, report["totals"][field], "{field}");
    }
}

#[test]
fn each_kind_of_data_structure_gets_its_own_accesses() {
    let sandbox = sandbox(&["structures.cpp"]);
    for level in ["-O0", "-O2"] {
        let report = counts(&sandbox, &format!("bf-clang++ {level} -bf-data-structs structures.cpp && ./a.out"));
        assert_structures_add_up(&report);
        for (storage, words, allocations, most_words) in [
            ("static", 10, 1, 10),
            ("stack", 20, 1, 20),
            ("stack", 30, 1, 30),
            ("heap", 120, 3, 40),
            ("heap", 50, 2, 50),
            ("heap", 60, 1, 60),
            ("heap", 70, 1, 70),
            ("heap", 80, 1, 80),
            ("unknown", 2, 0, 0),
        ] {
            let wanted = json!([storage, 8 * words, words, allocations, 8 * most_words]);
            let is_it = |row: &Value| {
                let life = &row["life"];
                json!([row["storage"], row["bytes_loaded"], row["stores"], life["allocations"], life["most_bytes"]])
                    == wanted
            };
            assert!(list(&report["data_structures"]).iter().any(is_it), "{level} {wanted} in {report:#}");
        }
        assert_eq!(structure(&report, "Variable table declared at")["line"], 9);
        assert_eq!(structure(&report, "Variable second allocated in on_stack()")["loads"], 30);
        assert_eq!(structure(&report, "with tag \"=halo\" allocated in main")["line"], 45);
    }
}

#[test]
fn an_allocatable_array_of_fortran_is_a_data_structure() {
    let sandbox = sandbox(&[]);
    let source = "real(8), allocatable, volatile :: grid(:, :)\nallocate(grid(0:9, 7))\ndo i = 1, 7\n  grid(3, i) = i\nend do\nend\n";
    sandbox.write("grid.f90", source);
    let report = counts(&sandbox, "bf-flang -O0 -bf-data-structs grid.f90 && ./a.out");
    let heap = list(&report["data_structures"]).iter().find(|row| row["storage"] == "heap").unwrap();
    assert_eq!(json!([heap["bytes_stored"], heap["life"]["most_bytes"], heap["line"]]), json!([56, 560, 2]));
}

#[test]
fn phases_and_caches_give_their_known_counts() {
    let sandbox = sandbox(&["phases.c"]);
    let options = "-O2 -pthread -bf-include=read_words -bf-cache-model -bf-inst-deps phases.c";
    let report = counts(&sandbox, &format!("bf-clang {options} -bf-every-bb && ./a.out > printed"));
    let categories = &report["categories"];
    assert_eq!(json!([categories["first"]["loads"], categories["second"]["loads"]]), json!([1000, 300]));
    assert_eq!((categories.as_object().unwrap().len(), &report["totals"]["loads"]), (2, &json!(1428)));
    let printed = sandbox.read("printed");
    assert_lines(
        &printed,
        &["BYFL_SUMMARY(second): 2400 bytes (2400 loaded + 0 stored)", "BYFL_DEPS: 1428 Load(GetElementPtr)"],
    );

    // The main thread touches 125 lines, and the other 64 of those. Each line of the second phase lies under all the others.
    let caches = &report["caches"];
    assert_eq!(json!([caches["private"]["cold_misses"], caches["shared"]["cold_misses"]]), json!([125 + 64, 125]));
    assert_eq!(caches["private"]["by_depth"][0], json!({ "1": 875 + 262, "64": 64, "125": 38 }));
    assert_eq!(caches["remote_shared"]["by_depth"][7], json!({ "1": 64 }));
    let levels = "bf-parse-cache-dump private-cache.dump shared-cache.dump --sizes 2048 4096 8192 --ways 2 4 8";
    let misses = |more: &str| sandbox.ok(&with_wrappers(&format!("{levels} {more}"))).stdout;
    assert_eq!([misses(""), misses("--shared-llc")], ["1428\t291\t227\t189\n", "1428\t291\t227\t125\n"]);
    assert_contains(
        &sandbox.ok("cat printed printed | cere bfmerge").stdout,
        "2856 cache lines accessed (due to 2856 aligned + 0 misaligned memory ops; line size = 64 bytes)",
    );

    let without_blocks = counts(&sandbox, &format!("bf-clang {options} && ./a.out"));
    assert_contains(&without_blocks["warnings"].to_string(), "bf_categorize_counters has no effect");
}

#[test]
fn the_binary_output_has_the_reports_figures_in_every_format() {
    let sandbox = sandbox(&["structures.cpp"]);
    let run = |script: &str| sandbox.ok(&with_wrappers(script)).stdout;
    let build = format!("bf-clang++ -O2 -bf-plugin=any.so {EVERYTHING} -bf-merge-bb=1 structures.cpp -lbyfl -o app");
    let report = counts(&sandbox, &format!("{build} && TOKEN=secret ./app"));
    let totals = &report["totals"];
    let flat = run("bfbin2csv --flat-output app.byfl");
    assert_lines(&flat, &[&format!("\"Program\",1,\"Bytes loaded\",{}", totals["bytes_loaded"])]);
    assert_contains(&flat, "\"Tag\",\"'=halo\"");
    assert_lacks(&flat, "secret");

    // The blocks count their branches one by one, and the functions derive theirs.
    let taken = "Conditional branch operations (taken)";
    let script = format!(
        r#"import sqlite3, h5py
database = sqlite3.connect("app.db")
for table in ["Basic blocks", "Functions", "Program"]:
    print(*database.execute(f'select sum("{taken}") from "{{table}}"').fetchone(), h5py.File("app.h5")[table]["{taken}"].sum())"#
    );
    sandbox.write("sums.py", &script);
    let twice = "for again in 1 2; do bfbin2sqlite3 app.byfl && bfbin2hdf5 app.byfl && bfbin2csv app.byfl -o app.csv || exit; done";
    let sums = run(&format!("PATH=/usr/bin:$PATH; {twice}; python3 sums.py"));
    assert_eq!(sums, format!("{0} {0}\n", totals["taken_branches"]).repeat(3));
    assert_ne!(totals["taken_branches"], 0);

    run(
        "bfbin2xmlss app.byfl app.xml && bfbin2hpctk app.byfl && xmllint --noout app.xml hpctoolkit-app-database/experiment.xml",
    );
    let annotated =
        run("bfbin2cgrind app.byfl app.cgrind && callgrind_annotate --show=ld_ops --sort=ld_ops app.cgrind");
    assert_contains(&annotated, "structures.cpp:use(long volatile*, long)");
    assert_eq!(run("bfbin2csv -TC -i 'Command line' app.byfl"), "\"./app\"\n");
    assert_eq!(
        run("mkfifo pipe; BF_BINOUT=pipe ./app > /dev/null & bfbin2csv -TC -i 'Command line' pipe"),
        "\"./app\"\n"
    );

    sandbox.fails(&with_wrappers("head -c 900 app.byfl > cut; bfbin2csv cut"), 1, &["cut short"]);
    sandbox.fails(&with_wrappers("bfbin2sqlite3 structures.cpp"), 1, &["no binary output"]);
    for tool in ["bfbin2csv", "bfbin2xmlss", "bfbin2cgrind", "bfbin2sqlite3", "bfbin2hdf5"] {
        sandbox.fails(&with_wrappers(&format!("{tool} app.byfl -o structures.cpp")), 1, &["did not write it"]);
    }
    assert_contains(&sandbox.ok("BF_BINOUT=structures.cpp ./app").stderr, "another kind of file");
    sandbox.ok("grep -q byfl.h structures.cpp && rm app.byfl && BF_BINOUT= ./app && test ! -e app.byfl");
}

#[test]
fn a_plain_compiler_links_what_bf_inst_has_made_and_a_child_has_its_own_file() {
    let sandbox = sandbox(&[]);
    sandbox.write("main.c", "int fork(void), wait(int *);\nint main(void) { return fork() && wait(0) < 0; }\n");
    let script =
        "clang-22 -c -emit-llvm main.c && bf-inst main.bc && clang-22 main.bc -L\"$(bf-inst --print-libdir)\" -lbyfl";
    sandbox.ok(&with_wrappers(&format!("{script} && ./a.out && bfbin2csv a.out.byfl && bfbin2csv a.out.[0-9]*.byfl")));
}

const GATHER: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    static volatile int order[8192];
    __attribute__((noinline)) static void gather(volatile double *to, volatile double **rows) {
    #pragma nounroll
      for (int i = 0; i < 8192; i++) // REGION gather
        to[i] = rows[i % 4][order[i]];
    }
    int main(void) {
      volatile double *to = malloc(65536), **rows = malloc(32);
      for (int row = 0; row < 4; row++) rows[row] = calloc(8192, 8);
      for (int i = 0; i < 8192; i++) order[i] = i * 37 % 8192;
      for (int step = 0; step < 50000; step++) gather(to, rows);
      printf("%g\n", to[5]);
    }
"#;

#[test]
fn a_codelet_tells_the_traffic_and_the_strides_of_each_data_structure() {
    let sandbox = Sandbox::with_main(GATHER);
    let region = sandbox.place("main.c", "gather");
    sandbox.ok("cere extract --max-error 100");
    let report = sandbox.json(&format!("cere count --json --region {region} -bf-data-structs -bf-strides"));
    assert_structures_add_up(&report);
    let per_call = |value: &Value| value.as_u64().unwrap() as f64 / 50_000.0;
    let order = structure(&report, "Variable order");
    assert_eq!([per_call(&order["bytes_loaded"]), per_call(&order["strides"][1])], [32768.0, 8191.0]);
    assert_eq!(per_call(&structure(&report, "Variable to")["bytes_stored"]), 65536.0);
    assert_eq!(per_call(&structure(&report, "Variable rows[]")["strides"][8]), 8191.0);
    assert_eq!(list(&report["strides"]).len(), 4);

    let traffic = &sandbox.json(&format!("cere explain --json --region {region}"))["traffic"];
    assert_eq!(traffic["bytes_per_invocation"], 28 * 8192);
    let rows = list(&traffic["data_structures"]).iter().find(|row| row["name"] == "rows[]").unwrap();
    assert_eq!(json!([rows["percent"], rows["strides"]["other"]]), json!([28.6, 100.0]));
}

/// The loop's results are computed under conditions, so the optimiser could not move their stores out of it.
const SEARCH: &str = r#"
#include <stdio.h>
int values[8192];
__attribute__((noinline)) long search(int wanted) {
  long sum = 0;
  int i = 0, last = 0;
  while (i < 8192) { // REGION search
    last = values[i++];
    if (last == wanted) return sum * last + i;
    sum += last;
    if (sum < 0) return sum ^ i;
  }
  return sum;
}
int main(int argc, char **argv) {
  long total = 0;
  for (int i = 0; i < 8192; i++) values[i] = i * argc;
  for (int call = 0; call < 50000; call++) total += search(-1 - call);
  printf("%ld\n", total);
}
"#;

#[test]
fn an_outlined_loop_stores_its_results_only_as_it_ends() {
    let sandbox = Sandbox::with_main(SEARCH);
    let region = sandbox.place("main.c", "search");
    let totals = &sandbox.json(&format!("cere count --json --region {region}"))["totals"];
    assert_eq!(totals["loads"], 50_000 * 8192);
    assert!(totals["stores"].as_u64().unwrap() <= 50_000, "{totals}");
}

#[test]
fn what_the_optimiser_copies_or_replaces_counts_as_in_the_source() {
    let sandbox = sandbox(&["copies.cpp"]);
    let report = counts(&sandbox, "bf-clang++ -O2 -bf-data-structs copies.cpp && ./a.out");
    assert_eq!(structure(&report, "copies.cpp:23")["bytes_stored"], 40);
    assert_eq!(structure(&report, "Variable kept allocated")["bytes_stored"], 908);
    assert_lacks(&report.to_string(), "Variable __");

    // Each rank of an MPI job has files of its own.
    let report = counts(&sandbox, "bf-clang++ -O2 -bf-cache-model -bf-include=copy copies.cpp && PMI_RANK=3 ./a.out");
    assert_eq!(json!([report["totals"]["memcpy_calls"], report["caches"]["private"]["cold_misses"]]), json!([1, 200]));
    sandbox.ok("test -s a.out.rank3.byfl && test -s private-cache.rank3.dump && test ! -e private-cache.dump");
}

#[test]
fn what_a_signal_handler_hides_from_the_counting_is_told() {
    let sandbox = sandbox(&["interrupted.c"]);
    let report = counts(&sandbox, "bf-clang -bf-data-structs -bf-cache-model -bf-every-bb interrupted.c && ./a.out");
    assert_contains(&report["warnings"].to_string(), "Signal handlers have interrupted the counting");
    let report = counts(&sandbox, "./a.out jump");
    assert_contains(&report["warnings"].to_string(), "has not returned to the counting");
    assert_eq!(json!([report["data_structures"], report["caches"]]), json!([null, null]));
}
