//! The counters' figures, against those worked out on paper.

use crate::sandbox::{Sandbox, program};
use serde_json::{Value, json};

pub const EVERYTHING: &str = "-bf-by-func -bf-call-stack -bf-types -bf-inst-mix -bf-vectors -bf-mem-footprint -bf-reuse-dist \
                              -bf-strides -bf-every-bb -bf-merge-bb=1000000";

/// Has the wrappers on `PATH`, and these files of `tests/programs/count`.
pub fn sandbox(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ok("mkdir ../links && cere wrappers ../links");
    names.iter().for_each(|name| sandbox.write(name, &program(&format!("count/{name}"))));
    sandbox
}

pub fn with_wrappers(script: &str) -> String {
    format!("PATH=\"$HOME/links:$PATH\"; {script}")
}

/// Runs a script that ends by running a program that counts, and returns its report.
#[track_caller]
pub fn counts(sandbox: &Sandbox, script: &str) -> Value {
    sandbox.ok(&with_wrappers(&format!("export BF_JSON=report.json; {script}")));
    serde_json::from_str(&sandbox.read("report.json")).unwrap()
}

#[track_caller]
pub fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found: Vec<_> = report["functions"].as_array().unwrap().iter().filter(|one| one["demangled"] == name).collect();
    assert_eq!(found.len(), 1, "{name} in {:#}", report["functions"]);
    found[0]
}

/// Those fields of an object.
pub fn pick<const N: usize>(object: &Value, fields: [&str; N]) -> Value {
    fields.map(|field| object[field].clone()).into_iter().collect()
}

pub fn rows<const N: usize>(table: &Value, fields: [&str; N]) -> Value {
    table.as_array().unwrap().iter().map(|row| pick(row, fields)).collect()
}

/// The lines, with one space between words.
pub fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
pub fn assert_lines(text: &str, wanted: &[&str]) {
    wanted.iter().for_each(|line| assert!(squeezed(text).iter().any(|one| one == line), "no `{line}` in\n{text}"));
}

#[test]
fn a_column_and_a_dot_product_give_their_known_counts() {
    let sandbox = sandbox(&["column.c"]);
    let report = counts(&sandbox, "bf-clang -O2 -bf-by-func -bf-unique-bytes column.c && ./a.out");
    let fields = ["bytes_loaded", "bytes_stored", "flops", "unique_bytes", "invocations"];
    assert_eq!(pick(function(&report, "column"), fields), json!([1_600_000, 800_000, 100_000, 800_008, 1]));
    assert_eq!(pick(function(&report, "dot"), fields), json!([160_000, 0, 20_000, 16_000, 10]));
    assert_eq!(report["totals"]["unique_bytes"], 816_008);
}

#[test]
fn every_rule_gives_the_figures_worked_out_on_paper() {
    let (sandbox, source) = (sandbox(&["rules.ll"]), program("count/rules.ll"));
    // The second is optimised after it has its counters, which must change nothing.
    for options in [EVERYTHING, "-bf-by-func -bf-unique-bytes -O2"] {
        let script =
            format!("bf-inst {options} -bf-exclude=main rules.ll -o counted.ll && bf-clang counted.ll -lm && ./a.out");
        let (report, mut checked) = (counts(&sandbox, &script), 0);
        for part in source.split("; COUNTS ").skip(1) {
            let name = part.split(['@', '(']).nth(1).unwrap();
            let stated = format!("invocations=1 other_branches=1 {}", part.lines().next().unwrap());
            for (field, found) in
                function(&report, name).as_object().unwrap().iter().filter(|one| one.1.is_u64() && one.0 != "ops")
            {
                let value = stated.rsplit(' ').find_map(|pair| pair.strip_prefix(&format!("{field}=")));
                assert_eq!(found.to_string(), value.unwrap_or("0"), "{field} of {name} with {options}");
            }
            checked += 1;
        }
        assert_eq!(report["functions"].as_array().unwrap().len(), checked);
    }
}

#[test]
fn the_summary_has_the_manuals_lines_in_its_order() {
    let sandbox = sandbox(&["rules.ll"]);
    let options =
        "-bf-types -bf-inst-mix -bf-vectors -bf-mem-footprint -bf-every-bb -bf-include=vectors,atomics,masked";
    let text =
        sandbox.ok(&with_wrappers(&format!("bf-inst {options} rules.ll && bf-clang rules.ll -lm && ./a.out"))).stdout;
    assert_eq!(text, program("count/summary.txt"));
}

#[test]
fn types_cover_pointers_odd_widths_and_aggregates() {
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
fn the_processors_own_masked_intrinsics_move_bytes() {
    let sandbox = sandbox(&["intrinsics.c"]);
    let statically = sandbox.ok(&with_wrappers("bf-clang -O2 -c -bf-static -bf-include=wide intrinsics.c"));
    assert_lines(
        &statically.stdout,
        &["intrinsics.c: 2 loads, 1 stores, 32 flops, 0 cond_brs, 36 total_ops, 1 bblocks"],
    );
    sandbox.ok(&with_wrappers(&format!("bf-clang -O2 {EVERYTHING} intrinsics.c")));
    if std::arch::is_x86_feature_detected!("avx2") {
        let report = counts(&sandbox, "./a.out");
        assert_eq!(
            pick(function(&report, "lanes"), ["bytes_loaded", "bytes_stored", "unique_bytes"]),
            json!([40, 24, 56])
        );
    }
}

#[test]
fn exceptions_longjmp_and_exit_count_only_what_ran() {
    let sandbox = sandbox(&["exceptions.cpp"]);
    for options in ["-O0 -bf-by-func", "-O2 -bf-by-func", &format!("-O2 {EVERYTHING}")] {
        let report = counts(&sandbox, &format!("bf-clang++ {options} exceptions.cpp && ./a.out > out; test $? = 7"));
        let flops = |name: &str| {
            let all = report["functions"].as_array().unwrap().iter();
            all.filter(|one| one["demangled"] == name).map(|one| one["flops"].as_u64().unwrap()).sum::<u64>()
        };
        let names =
            ["risky(int, char)", "passes(int)", "cleans(int)", "Guard::~Guard()", "jumps(int)", "ends(int)", "main"];
        assert_eq!(names.map(flops), [190, 190, 90, 101, 5, 1, 115], "{options}");
        assert!(sandbox.read("out").starts_with("sum 7\nBYFL_INFO"));
        assert_lines(
            &sandbox.read("out"),
            &["BYFL_CALLEE: 100 Yes risky(int, char) [_Z5riskyic]", "BYFL_CALLEE: 10 No __cxa_throw"],
        );
    }
}

#[test]
fn functions_are_chosen_by_mangled_or_demangled_name_or_from_a_file() {
    let sandbox = sandbox(&["exceptions.cpp"]);
    sandbox.write("my list", "passes(int)\r\n_Z6cleansi\r\n");
    let flops = |option: &str| {
        counts(&sandbox, &format!("bf-g++ -O2 '{option}' exceptions.cpp && ./a.out; test $? = 7"))["totals"]["flops"]
            .clone()
    };
    assert_eq!(flops("-bf-include=risky(int,char), _Z5jumpsi"), 195);
    assert_eq!(flops("-bf-exclude=@my list,main"), 692 - 190 - 90 - 115);
    assert_eq!(flops("-bf-include=absent"), 0);
}

#[test]
fn openmp_and_threads_that_end_or_never_do_lose_no_count() {
    let sandbox = sandbox(&["threads.c"]);
    for options in ["", "-bf-unique-bytes", "-bf-mem-footprint"] {
        let script = format!("bf-clang -O2 -fopenmp -bf-by-func -bf-include=add_up {options} threads.c && ./a.out");
        let report = counts(&sandbox, &script);
        let unique = (!options.is_empty()).then_some(32_000);
        let fields = ["invocations", "flops", "bytes_loaded", "unique_bytes"];
        assert_eq!(pick(function(&report, "add_up"), fields), json!([2101, 2101 * 4000, 2101 * 32_000, unique]));
        assert_eq!(report["totals"]["unique_bytes"], json!(unique));
    }
}

#[test]
fn fortran_is_counted_and_keeps_its_output_and_status() {
    let sandbox = sandbox(&["axpy.f90", "driver.f90"]);
    let script = "export BF_OPTS='-bf-by-func -bf-unique-bytes' && bf-flang -O2 -c axpy.f90 && \
                  bf-gfortran -O2 driver.f90 axpy.o && ./a.out > out; test $? = 3";
    let report = counts(&sandbox, script);
    let fields = ["invocations", "flops", "bytes_stored", "unique_bytes", "line"];
    assert_eq!(pick(function(&report, "axpy_"), fields), json!([7, 14_000, 56_000, 16_000, 2]));
    assert!(sandbox.read("out").starts_with("21\nBYFL_INFO"));
}

#[test]
fn two_files_of_one_name_keep_their_private_functions_apart() {
    let sandbox = sandbox(&[]);
    for (folder, turns) in [("a", 3), ("b", 40)] {
        let helper = "__attribute__((noinline)) static void helper(void)";
        let source = format!(
            "static volatile double x; {helper} {{ x *= 2; }} void {folder}(void) {{ for (int i = 0; i < {turns}; i++) helper(); }}"
        );
        sandbox.write(&format!("{folder}/util.c"), &source);
    }
    sandbox.write("main.c", "void a(void), b(void); int main(void) { a(); b(); }");
    let script = "export BF_OPTS=-bf-by-func && (cd a && bf-gcc -O2 -c util.c) && (cd b && bf-gcc -O2 -fPIC -shared util.c -o libb.so) && \
                  bf-gcc main.c a/util.o b/libb.so -Wl,--gc-sections -fuse-ld=lld && ./a.out";
    let report = counts(&sandbox, script);
    let found = rows(&report["functions"], ["name", "flops"]);
    assert_eq!(found, json!([["a", 0], ["b", 0], ["helper", 3], ["helper", 40], ["main", 0]]));
    assert!(report["functions"][3]["file"].as_str().unwrap().ends_with("/b/util.c"));
}

#[test]
fn a_block_may_run_more_than_two_to_the_32_times() {
    let sandbox = sandbox(&[]);
    sandbox.write(
        "long.c",
        "volatile char c;\nint main(void) {\n#pragma nounroll\nfor (long i = 0; i < (1L << 32) + 5; i++) c; }",
    );
    let report = counts(&sandbox, "bf-clang -O2 long.c && ./a.out");
    assert_eq!(pick(&report["totals"], ["loads", "conditional_branches"]), json!([(1u64 << 32) + 5, (1u64 << 32) + 5]));
}

#[test]
fn call_paths_pass_through_other_code_fold_recursion_and_respect_a_pause() {
    let sandbox = sandbox(&["paths.c"]);
    let report = counts(&sandbox, &format!("bf-clang -O2 -Werror {EVERYTHING} paths.c && ./a.out"));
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
    assert_eq!(rows(&report["functions"], ["name", "callers", "invocations", "flops", "unique_bytes"]), expected);
    assert_eq!(pick(&report["totals"], ["flops", "unique_bytes"]), json!([11, 40]));
    assert_eq!(report["blocks"][0][4], 11);
    let report = counts(&sandbox, "bf-clang -O2 -bf-unique-bytes paths.c && ./a.out");
    assert_eq!(pick(&report["totals"], ["flops", "unique_bytes"]), json!([11, 40]));
}

#[test]
fn strides_reuse_distances_and_merged_blocks_are_those_on_paper() {
    let sandbox = sandbox(&["walks.ll"]);
    let script = "bf-clang -bf-strides -bf-reuse-dist=loads -bf-every-bb -bf-merge-bb=4 walks.ll && ./a.out > out";
    let report = counts(&sandbox, script);
    let expected = json!([["load", [1, 2, 1, 0, 0, 0, 0, 0, 3, 1]], ["store", [7, 0, 0, 0, 0, 0, 0, 0, 0, 0]]]);
    assert_eq!(rows(&report["strides"], ["direction", "bins"]), expected);
    // Four bytes at distance 3, four at 11, two at 1, and two at 11.
    assert_eq!(report["reuse_distance"], json!({ "reuses": 12, "median": 3, "median_absolute_deviation": 2 }));
    assert_eq!(
        report["blocks"],
        json!([[16, 4, 4, 4, 0, 0, 12, 0], [16, 4, 4, 4, 0, 0, 12, 0], [0, 0, 0, 0, 0, 0, 9, 32]])
    );
    let lines = ["BYFL_SUMMARY: 3 median reuse distance (+/- 2)", "BYFL_STRIDE: 1 2 1 0 0 0 0 0 3 1 load 4 touch#0 ?"];
    assert_lines(&sandbox.read("out"), &lines);
    // Each store after the first follows a load of four other bytes, and no other store.
    let report = counts(&sandbox, "bf-clang -bf-reuse-dist=stores walks.ll && ./a.out");
    assert_eq!(pick(&report["reuse_distance"], ["reuses", "median"]), json!([7, 0]));
}

#[test]
fn accesses_of_any_alignment_are_followed_across_the_shadows_chunks() {
    let sandbox = sandbox(&["straddles.c"]);
    let report = counts(&sandbox, "bf-clang -O2 -bf-unique-bytes straddles.c && ./a.out");
    assert_eq!(report["totals"]["unique_bytes"], (1 << 20) + 15);
    // All but the first 15 bytes of the megabyte are read 1 + 2 x 25 times.
    let report = counts(&sandbox, "bf-clang -O2 -bf-mem-footprint straddles.c && ./a.out");
    assert_eq!(rows(&report["footprint"], ["bytes"]), json!([[(1 << 20) - 15], [(1 << 20) + 15]]));
    let share = report["footprint"][0]["percent"].as_f64().unwrap() / 100.0;
    assert_eq!((share * f64::from(1 << 20)).round(), f64::from((1 << 20) - 15));
}
