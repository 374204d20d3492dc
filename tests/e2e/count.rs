//! Compiles the programs in `tests/programs/count` with counters, and compares the counts with figures that were worked
//! out on paper. The comments in those programs give the figures.

use crate::sandbox::{Sandbox, program};
use serde_json::{Value, json};

/// These options turn on every kind of measurement.
pub const EVERYTHING: &str = "-bf-by-func -bf-call-stack -bf-types -bf-inst-mix -bf-vectors -bf-mem-footprint \
                              -bf-reuse-dist -bf-strides -bf-data-structs -bf-inst-deps -bf-cache-model -bf-every-bb -bf-merge-bb=1000000";

/// Makes a sandbox that holds these files of `tests/programs/count`, and has the wrappers in `../links`.
pub fn sandbox(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ok("mkdir ../links && cere wrappers ../links");
    for name in names {
        sandbox.write(name, &program(&format!("count/{name}")));
    }
    sandbox
}

/// Returns a script that has the wrappers on its `PATH`.
pub fn with_wrappers(script: &str) -> String {
    format!("PATH=\"$HOME/links:$PATH\"; {script}")
}

/// Runs a script that ends by running a program that counts, and returns its report.
#[track_caller]
pub fn counts(sandbox: &Sandbox, script: &str) -> Value {
    sandbox.ok(&with_wrappers(&format!("export BF_JSON=report.json; {script}")));
    serde_json::from_str(&sandbox.read("report.json")).unwrap()
}

/// Returns a function's rows in a report. With `-bf-call-stack` there is one for each call path.
fn function_rows<'a>(report: &'a Value, name: &str) -> Vec<&'a Value> {
    report["functions"].as_array().unwrap().iter().filter(|row| row["demangled"] == name).collect()
}

/// Returns the only row that a function has in a report.
#[track_caller]
pub fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = function_rows(report, name);
    assert_eq!(found.len(), 1, "{name} in {:#}", report["functions"]);
    found[0]
}

/// Turns a list of objects into a table with these fields as its columns.
fn rows(objects: &Value, fields: &[&str]) -> Value {
    let row = |object: &Value| fields.iter().map(|field| object[field].clone()).collect::<Value>();
    objects.as_array().unwrap().iter().map(row).collect()
}

/// Returns the lines of a text with one space between their words, so that the widths of columns do not matter.
pub fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// Requires that a text has each of these lines, in any order and with any spacing.
#[track_caller]
pub fn assert_lines(text: &str, wanted: &[&str]) {
    let lines = squeezed(text);
    for wanted_line in wanted {
        assert!(lines.iter().any(|line| line == wanted_line), "no `{wanted_line}` in\n{text}");
    }
}

#[test]
fn a_column_and_a_dot_product_give_their_known_counts() {
    let sandbox = sandbox(&["column.c"]);
    let report = counts(&sandbox, "bf-clang -O2 -bf-by-func -bf-unique-bytes column.c && ./a.out");

    let column = function(&report, "column");
    assert_eq!(column["bytes_loaded"], 1_600_000);
    assert_eq!(column["bytes_stored"], 800_000);
    assert_eq!(column["flops"], 100_000);
    assert_eq!(column["unique_bytes"], 800_008);
    assert_eq!(column["invocations"], 1);

    let dot = function(&report, "dot");
    assert_eq!(dot["bytes_loaded"], 160_000);
    assert_eq!(dot["bytes_stored"], 0);
    assert_eq!(dot["flops"], 20_000);
    assert_eq!(dot["unique_bytes"], 16_000);
    assert_eq!(dot["invocations"], 10);

    // The two functions share no byte.
    assert_eq!(report["totals"]["unique_bytes"], 800_008 + 16_000);
}

/// Returns the figure that a `COUNTS` line of `rules.ll` gives for a field. Unless the line says otherwise, a function
/// is called once, returns once, and does nothing else.
fn stated_figure(counts_line: &str, field: &str) -> u64 {
    let prefix = format!("{field}=");
    match counts_line.split(' ').find_map(|pair| pair.strip_prefix(&prefix)) {
        Some(figure) => figure.parse().unwrap(),
        None if field == "invocations" || field == "other_branches" => 1,
        None => 0,
    }
}

const KINDS_OF_JUMPS: [&str; 7] =
    ["calls", "invokes", "returns", "removable_branches", "taken_branches", "switches", "indirect_branches"];

#[test]
fn each_kind_of_jump_is_counted() {
    let sandbox = sandbox(&["jumps.ll"]);
    let report = counts(&sandbox, "bf-inst jumps.ll && bf-clang++ jumps.ll && ./a.out");
    assert_eq!(KINDS_OF_JUMPS.map(|kind| report["totals"][kind].as_u64().unwrap()), [7, 1, 9, 1, 6, 2, 1]);
}

#[test]
fn every_rule_gives_the_figures_worked_out_on_paper() {
    let sandbox = sandbox(&["rules.ll"]);
    let source = program("count/rules.ll");
    // Each part starts with its figures, and goes on with `define void @NAME(`.
    let parts: Vec<_> = source.split("; COUNTS ").skip(1).collect();

    // The second build is optimised after it has its counters, which must change nothing.
    for options in [EVERYTHING, "-bf-by-func -bf-unique-bytes -O2"] {
        let script =
            format!("bf-inst {options} -bf-exclude=main rules.ll -o counted.ll && bf-clang counted.ll -lm && ./a.out");
        let report = counts(&sandbox, &script);
        for part in &parts {
            let counts_line = part.lines().next().unwrap();
            let name = part.split(['@', '(']).nth(1).unwrap();
            for (field, found) in function(&report, name).as_object().unwrap() {
                // `ops` is only the sum of other fields, and another test has the kinds of jumps.
                if found.is_u64() && field != "ops" && !KINDS_OF_JUMPS.contains(&field.as_str()) {
                    assert_eq!(*found, stated_figure(counts_line, field), "{field} of {name} with {options}");
                }
            }
        }
        assert_eq!(report["functions"].as_array().unwrap().len(), parts.len());
    }
}

#[test]
fn the_summary_has_the_manuals_lines_in_its_order() {
    let sandbox = sandbox(&["rules.ll"]);
    let options =
        "-bf-types -bf-inst-mix -bf-vectors -bf-mem-footprint -bf-every-bb -bf-include=vectors,atomics,masked";
    let script = format!("bf-inst {options} rules.ll && bf-clang rules.ll -lm && BF_BINOUT= ./a.out");
    assert_eq!(sandbox.ok(&with_wrappers(&script)).stdout, program("count/summary.txt"));
}

#[test]
fn types_cover_pointers_odd_widths_aggregates_and_blocks_of_memory() {
    let sandbox = sandbox(&["rules.ll"]);
    let script =
        "bf-clang -bf-types -bf-include=loads_and_stores,blocks_of_memory rules.ll -lm && ./a.out | cut -d: -f2";
    let lines = [
        "1 loads of 8-bit integers",
        "1 loads of oddly sized floating-point values",
        "1 loads of pointers",
        "1 loads of vectors of 64-bit floating-point values",
        "1 stores of oddly sized integers",
        "1 stores of vectors of pointers",
        "1 stores of oddly sized \"other\" values (not integers or FP values)",
        "40 bytes stored by 1 call to memset()",
        "23 bytes loaded and stored by 2 calls to memcpy() or memmove()",
    ];
    assert_lines(&sandbox.ok(&with_wrappers(script)).stdout, &lines);
}

#[test]
fn the_processors_own_intrinsics_count_as_loads_stores_and_flops() {
    let sandbox = sandbox(&["intrinsics.c"]);

    // `wide` needs AVX-512, so it is only compiled.
    let static_counts = sandbox.ok(&with_wrappers("bf-clang -O2 -c -bf-static -bf-include=wide intrinsics.c")).stdout;
    assert_lines(&static_counts, &["intrinsics.c: 2 loads, 1 stores, 32 flops, 0 cond_brs, 36 total_ops, 1 bblocks"]);

    // `lanes` runs, and only its active lanes count.
    sandbox.ok(&with_wrappers(&format!("bf-clang -O2 {EVERYTHING} intrinsics.c")));
    if std::arch::is_x86_feature_detected!("avx2") {
        let report = counts(&sandbox, "./a.out");
        let lanes = function(&report, "lanes");
        assert_eq!(lanes["bytes_loaded"], 5 * 8);
        assert_eq!(lanes["bytes_stored"], 3 * 8);
        assert_eq!(lanes["unique_bytes"], 7 * 8);
    }
}

/// The flops of each function in `exceptions.cpp`. The destructor runs for a hundred local guards and a global one.
const EXCEPTION_FLOPS: [(&str, u64); 7] = [
    ("risky(int, char)", 190),
    ("passes(int)", 190),
    ("cleans(int)", 90),
    ("Guard::~Guard()", 101),
    ("jumps(int)", 5),
    ("ends(int)", 1),
    ("main", 115),
];

#[test]
fn exceptions_longjmp_and_exit_count_only_what_ran() {
    let sandbox = sandbox(&["exceptions.cpp"]);
    for options in ["-O0 -bf-by-func", "-O2 -bf-by-func", &format!("-O2 {EVERYTHING}")] {
        // The program prints `sum 7` and calls `exit(7)`.
        let report = counts(&sandbox, &format!("bf-clang++ {options} exceptions.cpp && ./a.out > out; test $? = 7"));
        for (name, expected) in EXCEPTION_FLOPS {
            let flops: u64 = function_rows(&report, name).iter().map(|row| row["flops"].as_u64().unwrap()).sum();
            assert_eq!(flops, expected, "{name} with {options}");
        }
        let output = sandbox.read("out");
        assert!(output.starts_with("sum 7\nBYFL_INFO"), "{output}");
        assert_lines(
            &output,
            &["BYFL_CALLEE: 100 Yes risky(int, char) [_Z5riskyic]", "BYFL_CALLEE: 10 No __cxa_throw"],
        );
    }
}

#[test]
fn functions_are_chosen_by_mangled_or_demangled_name_or_from_a_file() {
    let sandbox = sandbox(&["exceptions.cpp"]);
    let flops_with = |option: &str| {
        let report = counts(&sandbox, &format!("bf-g++ -O2 '{option}' exceptions.cpp && ./a.out; test $? = 7"));
        report["totals"]["flops"].clone()
    };
    // The terms are the figures in `EXCEPTION_FLOPS`.
    assert_eq!(flops_with("-bf-include=risky(int,char), _Z5jumpsi"), 190 + 5);

    let all_flops: u64 = EXCEPTION_FLOPS.iter().map(|(_, flops)| flops).sum();
    sandbox.write("my list", "passes(int)\r\n_Z6cleansi\r\n");
    assert_eq!(flops_with("-bf-exclude=@my list,main"), all_flops - 190 - 90 - 115);

    assert_eq!(flops_with("-bf-include=absent"), 0);
}

#[test]
fn openmp_and_threads_that_end_or_never_do_lose_no_count() {
    // OpenMP makes 2,000 calls, fifty brief threads make two each, and an endless thread makes one.
    const CALLS: u64 = 2000 + 2 * 50 + 1;
    // Every call adds up the same array of doubles.
    const ELEMENTS: u64 = 4000;
    const ARRAY_BYTES: u64 = 8 * ELEMENTS;

    let sandbox = sandbox(&["threads.c"]);
    for (options, unique_bytes) in
        [("", Value::Null), ("-bf-unique-bytes", json!(ARRAY_BYTES)), ("-bf-mem-footprint", json!(ARRAY_BYTES))]
    {
        let script = format!("bf-clang -O2 -fopenmp -bf-by-func -bf-include=add_up {options} threads.c && ./a.out");
        let report = counts(&sandbox, &script);
        let add_up = function(&report, "add_up");
        assert_eq!(add_up["invocations"], CALLS, "{options}");
        assert_eq!(add_up["flops"], CALLS * ELEMENTS, "{options}");
        assert_eq!(add_up["bytes_loaded"], CALLS * ARRAY_BYTES, "{options}");
        assert_eq!(add_up["unique_bytes"], unique_bytes, "{options}");
        assert_eq!(report["totals"]["unique_bytes"], unique_bytes, "{options}");
    }
}

#[test]
fn fortran_is_counted_and_keeps_its_output_and_status() {
    let sandbox = sandbox(&["axpy.f90", "driver.f90"]);
    // The driver prints 21 and stops with status 3.
    let script = "export BF_OPTS='-bf-by-func -bf-unique-bytes' && bf-flang -O2 -c axpy.f90 && \
                  bf-gfortran -O2 driver.f90 axpy.o && ./a.out > out; test $? = 3";
    let report = counts(&sandbox, script);
    let axpy = function(&report, "axpy_");
    assert_eq!(axpy["invocations"], 7);
    assert_eq!(axpy["flops"], 14_000);
    assert_eq!(axpy["bytes_stored"], 56_000);
    assert_eq!(axpy["unique_bytes"], 16_000);
    assert_eq!(axpy["line"], 2);
    assert!(sandbox.read("out").starts_with("21\nBYFL_INFO"));
}

/// Returns a source in which the function `name` calls a private `helper` that often, for one flop each time.
fn source_with_private_helper(name: &str, calls: u32) -> String {
    format!(
        r"static volatile double x;

__attribute__((noinline)) static void helper(void) {{
  x *= 2;
}}

void {name}(void) {{
  for (int i = 0; i < {calls}; i++)
    helper();
}}
"
    )
}

#[test]
fn two_files_of_one_name_keep_their_private_functions_apart() {
    const MAIN: &str = r"void a(void);
void b(void);

int main(void) {
  a();
  b();
}
";
    let sandbox = sandbox(&[]);
    sandbox.write("a/util.c", &source_with_private_helper("a", 3));
    sandbox.write("b/util.c", &source_with_private_helper("b", 40));
    sandbox.write("main.c", MAIN);
    let script = "export BF_OPTS=-bf-by-func &&
                  (cd a && bf-gcc -O2 -c util.c) &&
                  (cd b && bf-gcc -O2 -fPIC -shared util.c -o libb.so) &&
                  bf-gcc main.c a/util.o b/libb.so -Wl,--gc-sections -fuse-ld=lld &&
                  ./a.out";
    let report = counts(&sandbox, script);
    let found = rows(&report["functions"], &["name", "flops"]);
    assert_eq!(found, json!([["a", 0], ["b", 0], ["helper", 3], ["helper", 40], ["main", 0]]));
    let second_helper = &report["functions"][3];
    assert!(second_helper["file"].as_str().unwrap().ends_with("/b/util.c"), "{second_helper}");
}

#[test]
fn a_block_may_run_more_than_two_to_the_32_times() {
    const ITERATIONS: u64 = (1 << 32) + 5;
    const SOURCE: &str = r"volatile char c;

int main(void) {
#pragma nounroll
  for (long i = 0; i < (1L << 32) + 5; i++)
    c;
}
";
    let sandbox = sandbox(&[]);
    sandbox.write("long.c", SOURCE);
    let report = counts(&sandbox, "bf-clang -O2 long.c && ./a.out");
    assert_eq!(report["totals"]["loads"], ITERATIONS);
    assert_eq!(report["totals"]["conditional_branches"], ITERATIONS);
}

#[test]
fn call_paths_pass_through_other_code_fold_recursion_and_respect_a_pause() {
    // Outside the pause, `leaf` runs 11 times on four doubles, and `main` touches one pointer.
    const FLOPS: u64 = 11;
    const UNIQUE_BYTES: u64 = 4 * 8 + 8;

    let sandbox = sandbox(&["paths.c"]);
    let report = counts(&sandbox, &format!("bf-clang -O2 -Werror {EVERYTHING} paths.c && ./a.out"));
    let columns = ["name", "callers", "invocations", "flops", "unique_bytes"];
    let expected = json!([
        ["compare", ["main"], 3, 0, 0],
        ["deep", ["main"], 5, 0, 0],
        ["leaf", ["compare", "main"], 3, 3, 8],
        ["leaf", ["deep", "main"], 5, 5, 8],
        ["leaf", ["left", "main"], 2, 2, 16],
        ["leaf", ["main"], 1, 1, 8],
        ["left", ["main"], 1, 0, 0],
        ["main", [], 1, 0, 8],
    ]);
    assert_eq!(rows(&report["functions"], &columns), expected);
    assert_eq!(report["totals"]["flops"], FLOPS);
    assert_eq!(report["totals"]["unique_bytes"], UNIQUE_BYTES);

    // All blocks are merged into one line, whose fifth column is the flops.
    assert_eq!(report["blocks"][0][4], FLOPS);

    // The pause also works without call paths.
    let report = counts(&sandbox, "bf-clang -O2 -bf-unique-bytes paths.c && ./a.out");
    assert_eq!(report["totals"]["flops"], FLOPS);
    assert_eq!(report["totals"]["unique_bytes"], UNIQUE_BYTES);
}

#[test]
fn strides_reuse_distances_and_merged_blocks_are_those_on_paper() {
    let sandbox = sandbox(&["walks.ll"]);
    let script = "bf-clang -bf-strides -bf-reuse-dist=loads -bf-every-bb -bf-merge-bb=4 walks.ll && ./a.out > out";
    let report = counts(&sandbox, script);

    // The bins are for strides of 0, 1, 2, 4, 8, 16, 32 and 64, for all others, and for those that go backward.
    let strides = json!([["load", [1, 2, 1, 0, 0, 0, 0, 0, 3, 1]], ["store", [7, 0, 0, 0, 0, 0, 0, 0, 0, 0]]]);
    assert_eq!(rows(&report["strides"], &["direction", "bins"]), strides);

    // Four bytes are reused at distance 3, four at 11, two at 1, and two at 11.
    assert_eq!(report["reuse_distance"], json!({ "reuses": 12, "median": 3, "median_absolute_deviation": 2 }));

    // The columns are bytes loaded, bytes stored, loads, stores, flops, flop bits, all operations and their bits.
    let four_touches = [16, 4, 4, 4, 0, 0, 12, 0];
    let main = [0, 0, 0, 0, 0, 0, 9, 32];
    assert_eq!(report["blocks"], json!([four_touches, four_touches, main]));

    // The text has the same figures as the JSON.
    let lines = ["BYFL_SUMMARY: 3 median reuse distance (+/- 2)", "BYFL_STRIDE: 1 2 1 0 0 0 0 0 3 1 load 4 touch#0 ?"];
    assert_lines(&sandbox.read("out"), &lines);

    // Each store after the first follows a load of four other bytes, and no other store.
    let report = counts(&sandbox, "bf-clang -bf-reuse-dist=stores walks.ll && ./a.out");
    assert_eq!(report["reuse_distance"]["reuses"], 7);
    assert_eq!(report["reuse_distance"]["median"], 0);
}

#[test]
fn accesses_of_any_alignment_are_followed_across_the_shadows_chunks() {
    const MEGABYTE: u32 = 1 << 20;
    // The widest read, of 16 bytes, goes this far past its offset.
    const OVERHANG: u32 = 15;

    let sandbox = sandbox(&["straddles.c"]);
    let report = counts(&sandbox, "bf-clang -O2 -bf-unique-bytes straddles.c && ./a.out");
    assert_eq!(report["totals"]["unique_bytes"], MEGABYTE + OVERHANG);

    // All but the first 15 bytes of the megabyte are read 1 + 2 x 25 times, so they make the footprint's first point.
    let most_read = MEGABYTE - OVERHANG;
    let report = counts(&sandbox, "bf-clang -O2 -bf-mem-footprint straddles.c && ./a.out");
    assert_eq!(rows(&report["footprint"], &["bytes"]), json!([[most_read], [MEGABYTE + OVERHANG]]));
    let share = report["footprint"][0]["percent"].as_f64().unwrap() / 100.0;
    assert_eq!((share * f64::from(MEGABYTE)).round(), f64::from(most_read));
}
