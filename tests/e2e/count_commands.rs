//! Uses the counting wrappers, `cere count` and the converters as users do: their options, their errors, and where
//! their reports go. `count.rs` checks the figures themselves.

use crate::count::{assert_lines, counts, function, sandbox, squeezed, with_wrappers};
use serde_json::Value;

#[test]
fn a_wrong_option_or_input_is_named_and_nothing_is_compiled() {
    let sandbox = sandbox(&["column.c"]);
    for (script, words) in [
        ("bf-clang -bf-by-function column.c", "bf-clang: unknown option -bf-by-function"),
        ("BF_OPTS=-O2 bf-flang column.c", "with BF_OPTS, unknown option -O2"),
        ("bf-g++ -bf-include=a -bf-exclude=b column.c", "cannot be combined"),
        ("echo -bf-merge-bb=2 > flags && bf-gcc @flags column.c", "-bf-merge-bb needs -bf-every-bb"),
        ("bf-mpicc -bf-nothing column.c", "unknown option -bf-nothing"),
        ("bf-inst -o both a.ll b.ll", "-o takes one input file"),
        ("cere count -bf-nothing", "unknown option -bf-nothing"),
        ("cere count -bf-static", "give them to bf-clang"),
        ("cere count column.c", "unexpected argument"),
        ("bf2cgrind", "Usage: bf2cgrind"),
    ] {
        sandbox.fails(&with_wrappers(script), 2, &[words]);
    }

    // `bf-inst` works in place, so it must not damage a file that is no IR.
    sandbox.fails(&with_wrappers("cp column.c kept && bf-inst column.c"), 1, &["column.c, which is unchanged"]);
    sandbox.ok("cmp column.c kept");
    sandbox.ok("test ! -e a.out");
}

#[test]
fn counting_can_be_shown_or_disabled_and_happens_once_however_a_program_is_built() {
    let sandbox = sandbox(&["column.c", "paths.c"]);
    let run = |script: &str| sandbox.ok(&with_wrappers(script));

    // Without counters there is no report, but the command that is shown still links the runtime.
    let done = run("bf-clang -bf-verbose -bf-disable=byfl paths.c && ./a.out");
    assert_eq!(done.stdout, "");
    assert!(done.stderr.contains("paths.c"), "{done:?}");
    assert!(done.stderr.contains("cere_count_runtime.o"), "{done:?}");

    // With everything disabled, the object is the one that `cerec` makes.
    run("bf-clang -O2 -c -bf-disable=dragonegg column.c -o off.o && cerec -O2 -c column.c && cmp off.o column.o");

    // Static counts take the place of counters.
    assert_eq!(run("bf-clang -bf-static column.c > /dev/null && ./a.out").stdout, "");

    // `column` has 100,000 flops, `dot` has 20,000, and `main` makes one comparison.
    for build in [
        "cerec -O2 -c -emit-llvm column.c && bf-inst column.bc && bf-inst column.bc && bf-clang -O2 column.bc",
        "bf-clang -O2 -static -Werror column.c",
        "bf-clang -O2 -flto=thin -x c - < column.c",
    ] {
        let report = counts(&sandbox, &format!("{build} && ./a.out"));
        assert_eq!(report["totals"]["flops"], 120_001, "{build}");
    }
}

#[test]
fn an_mpi_wrapper_is_told_to_call_ours() {
    const FAKE_MPICC: &str = r#"#!/bin/sh
test "$OMPI_CC" = "$MPICH_CC" && exec "$OMPI_CC" "$@" -lm
"#;
    let sandbox = sandbox(&["column.c"]);
    sandbox.write("../links/mpicc", FAKE_MPICC);
    let report = counts(&sandbox, "chmod +x ../links/mpicc && bf-mpicc -O2 -bf-by-func column.c && ./a.out");
    assert_eq!(function(&report, "dot")["flops"], 20_000);
}

/// Returns the line with the total flops of each report in a text.
fn flop_lines(text: &str) -> Vec<String> {
    squeezed(text).into_iter().filter(|line| line.ends_with(" flops")).collect()
}

/// In every mode, `manners.c` first does ten flops.
#[test]
fn the_report_goes_where_it_is_sent_and_never_into_the_programs_way() {
    const PLUGIN: &str = r"__thread volatile double own[9999];

void plug(void) {
  own[0] *= 3;
}
";
    let sandbox = sandbox(&["manners.c"]);
    let run = |script: &str| sandbox.ok(&with_wrappers(script));
    sandbox.write("plugin.c", PLUGIN);
    sandbox.write("hidden", "{ global: plug; local: *; };");
    run("bf-clang -O2 manners.c && bf-clang -O2 -shared -fPIC plugin.c -Wl,--version-script=hidden -o plugin.so");

    // The prefix is expanded as a shell would, and one that cannot be used gets a warning.
    let prefixed = run("RANK=3 BF_PREFIX='Rank ${RANK} `echo a; echo b`' ./a.out none").stdout;
    assert_eq!(flop_lines(&prefixed), ["Rank 3 a b BYFL_SUMMARY: 10 flops"]);
    assert!(run("BF_PREFIX='a|b' ./a.out none").stdout.contains("BYFL_WARNING: BF_PREFIX cannot be expanded"));
    assert!(run("BF_PREFIX=/absent/out ./a.out none").stderr.contains("cannot write /absent/out"));

    // A prefix may name a file, which gets the report of a child and then that of its parent.
    assert_eq!(run("echo old > out; BF_PREFIX=./out ./a.out fork").stdout, "");
    assert_eq!(flop_lines(&sandbox.read("out")), ["BYFL_SUMMARY: 5 flops", "BYFL_SUMMARY: 10 flops"]);

    // A library is loaded twice, for one flop each time. It adds to its host's report, or else makes its own.
    assert_eq!(flop_lines(&run("./a.out plugin").stdout), ["BYFL_SUMMARY: 12 flops"]);
    assert_eq!(flop_lines(&run("cerec manners.c -o host && ./host plugin").stdout), ["BYFL_SUMMARY: 1 flops"; 2]);

    // The program closes its standard output, and a file of its own takes that descriptor.
    assert_eq!(flop_lines(&run("./a.out reopen").stderr), ["BYFL_SUMMARY: 10 flops"]);
    assert_eq!(sandbox.read("data"), "mine");

    // Fifty million calls fit in no stack, so tail calls must stay jumps.
    run("./a.out deep");

    // The reader of the pipe has gone before the program ends, which must not cost the program its exit status.
    run("mkfifo gate && { ./a.out late < gate; echo $? > status; } | { exec <&-; : > gate; }");
    assert_eq!(sandbox.read("status"), "5\n");
}

#[test]
fn a_figure_that_only_some_files_measured_is_left_out() {
    const FIRST: &str = r"volatile int a;
void b(void);

int main(void) {
  a = 1;
  b();
}
";
    const SECOND: &str = r"volatile int c;

void b(void) {
  c = 1;
}
";
    let sandbox = sandbox(&[]);
    sandbox.write("a.c", FIRST);
    sandbox.write("b.c", SECOND);
    let script = "bf-clang -O2 -c -bf-types -bf-unique-bytes a.c && bf-clang -O2 -bf-types a.o b.c && ./a.out";
    let report = counts(&sandbox, script);
    assert_eq!(report["totals"]["bytes_stored"], 8);
    assert_eq!(report["totals"]["unique_bytes"], Value::Null);
    assert_eq!(report["types"][0]["count"], 2);
    assert!(report["warnings"][0].as_str().unwrap().contains("different -bf- options"));
}

#[test]
fn cere_count_sums_the_applications_processes_and_says_what_it_missed_or_why_it_failed() {
    let sandbox = sandbox(&["manners.c"]);
    sandbox.write("sub/names", "work\n");
    sandbox.ok(&with_wrappers("echo 'int other;' | cerec -c -x c - -o other.o"));
    sandbox.configure("cd sub && cerec -O2 ../manners.c ../other.o -o ../app", "./app fork && ./app none && echo mine");

    // Two runs do ten flops each and a child does five, each on its own double. Another child ends by `_exit`.
    let report = sandbox.json("cere count -bf-by-func -bf-include=@sub/names --json -bf-unique-bytes");
    assert_eq!(report["processes"], 3);
    assert_eq!(report["unreported_processes"], 1);
    let work = function(&report, "work");
    assert_eq!(work["flops"], 25);
    assert_eq!(work["invocations"], 3);
    assert_eq!(work["unique_bytes"], 3 * 8);
    assert!(report["warnings"].to_string().contains("../other.o"), "{report:#}");

    // `cere` prints the report, and the application's own output has none.
    assert_lines(&sandbox.ok("cere count").stdout, &["BYFL_SUMMARY: 25 flops"]);
    assert_eq!(sandbox.outputs(), ["mine\n"; 2]);

    // Other commands build again, without counters.
    sandbox.ok("cere regions --static");
    assert_eq!(sandbox.ok("./app none").stdout, "");

    // A build or a run that counts nothing is an error.
    sandbox.configure("true", "./app none");
    sandbox.fails("cere count", 1, &["the build compiled nothing"]);
    sandbox.configure("cerec manners.c", "true");
    sandbox.fails("cere count", 1, &["started no program that counts"]);

    // The command's own options are still read after a `-bf-` option.
    sandbox.fails("cere count -bf-types --help", 0, &["Usage: cere count"]);
    sandbox.fails("cere count -bf-types --region", 2, &["a value is required"]);
}

#[test]
fn the_tools_merge_and_convert_what_programs_print() {
    let sandbox = sandbox(&["paths.c"]);
    let run = |script: &str| sandbox.ok(&with_wrappers(script)).stdout;

    // The folder's name needs escaping in XML.
    run("mkdir 'a&b' runs && mv paths.c 'a&b' && bf-clang -O2 -bf-by-func -bf-call-stack 'a&b/paths.c' -o app");
    // Each argument takes the recursion one deeper, for one more flop. So these runs have 11, 12 and 16.
    run("./app > runs/one");
    run("(BF_PREFIX=x ./app 1; BF_PREFIX=y ./app 1 2 3 4 5) > runs/two");

    // `bfmerge` reads a folder or its standard input.
    let statistics = [
        "[SUM] BYFL_SUMMARY: 39 flops",
        "[MIN] BYFL_SUMMARY: 11 flops",
        "[MAX] BYFL_SUMMARY: 16 flops",
        "[MEDIAN] BYFL_SUMMARY: 12 flops",
        "[MAD] BYFL_SUMMARY: 1 flops",
        "[MEAN] BYFL_SUMMARY: 13 flops",
        "[STDEV] BYFL_SUMMARY: 2.1602 flops",
    ];
    assert_lines(&run("bfmerge runs"), &statistics);
    assert_lines(&run("cat runs/* | cere bfmerge --parse ' flops$'"), &statistics);

    // It merges a function's row too. The fifth figure is the flops, which under `deep` are 5, 6 and 10.
    let merged = sandbox.json(&with_wrappers("bfmerge runs/one runs/two --json --parse 'FUNC: .* leaf deep'"));
    let flops = &merged["lines"][0]["figures"][4];
    assert_eq!(flops["sum"], 21);
    assert_eq!(flops["min"], 5);
    assert_eq!(flops["max"], 10);

    // It refuses a file that is no report, and a report that was cut short.
    sandbox.fails(&with_wrappers("bfmerge runs/one app"), 1, &["app"]);
    let cut_in_a_pipe = "head -4 runs/one | cat - runs/two | bfmerge";
    sandbox.fails(&with_wrappers(cut_in_a_pipe), 1, &["line 2: this report has no summary"]);
    sandbox.fails(&with_wrappers("head -4 runs/one > cut && bfmerge cut runs/two"), 1, &["cut, line 2"]);

    // Valgrind's own viewer reads what `bf2cgrind` writes, and lists a recursive function once.
    let annotate = "callgrind_annotate --auto=no --show=flops --sort=flops --threshold=100 --show-percs=no";
    let exclusive = run(&format!("bf2cgrind app runs/one > profile && {annotate} profile"));
    assert_lines(&exclusive, &["11 PROGRAM TOTALS", "11 a&b/paths.c:leaf"]);
    let inclusive = run(&format!("{annotate} --inclusive=yes profile"));
    let callers = ["11 a&b/paths.c:main", "5 a&b/paths.c:deep", "3 a&b/paths.c:compare", "2 a&b/paths.c:left"];
    assert_lines(&inclusive, &callers);
    assert_eq!(inclusive.matches(":deep").count(), 1, "{inclusive}");

    // The database of `bf2hpctk` has the flops under each caller, and a copy of the source.
    let database = "hpctoolkit-app-database";
    let query = |xpath: &str| format!("xmllint --xpath '{xpath}' {database}/experiment.xml");
    run("bf2hpctk app runs/one");
    let flops_under_deep = query(r#"sum(//PF[@n=//Procedure[@n="deep"]/@i]//M[@n=//Metric[@n="Flops"]/@i]/@v)"#);
    assert_eq!(run(&flops_under_deep).trim(), "5");
    let name_of_copy = query("string(//File/@n)");
    run(&format!("cmp 'a&b/paths.c' \"{database}/$({name_of_copy})\""));
    sandbox.fails(&with_wrappers("grep SUMMARY runs/one | bf2hpctk app -"), 1, &["compile with -bf-by-func"]);
}
