//! A build that calls gcc, gfortran or clang by itself is followed as it is, and so are the calls into libraries.

use crate::checks::{assert_contains, assert_verified, list, region_named, text};
use crate::sandbox::{Sandbox, program};
use serde_json::{Value, json};

const EXTRACT: &str = "cere extract --json --runs 1 --max-error 100";

fn project(files: &[&str], build: &str, run: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in files {
        sandbox.write(name, &program(&format!("stock/{name}")));
    }
    sandbox.configure(build, run);
    sandbox
}

fn solver(build: &str) -> Sandbox {
    let sandbox = project(&["main.c", "solver.c", "solver.h"], build, "./app");
    sandbox
        .write("Makefile", "CFLAGS = -O2 -Werror\napp: main.o solver.o\n\t$(CC) $^ -o $@\nmain.o solver.o: solver.h\n");
    sandbox
}

/// Tries one edit of `file`, and takes it back.
#[track_caller]
fn try_edit(sandbox: &Sandbox, file: &str, edit: &str, status: &str) -> Value {
    let outcome = sandbox.json(&format!(
        "cp {file} ../kept && sed -i '{edit}' {file} && (cere try --json || true) && cp ../kept {file}"
    ));
    assert_eq!(outcome["status"], status, "{edit}: {outcome:#}");
    outcome
}

/// In so short a run, one stray sample can put a slice in the shell that starts the program. Nothing else may be amiss.
#[track_caller]
fn assert_timed(outcome: &Value) {
    let is_about_the_shell = |note: &Value| text(note).contains("runs another program");
    assert!(
        outcome["predicted_speedup"].is_f64() && list(&outcome["notes"]).iter().all(is_about_the_shell),
        "{outcome:#}"
    );
}

#[test]
fn edits_and_flags_are_judged_with_the_gcc_that_a_makefile_calls_by_its_path() {
    let sandbox = solver("make CC=/usr/bin/gcc");
    let result = sandbox.json(EXTRACT);
    let relax = region_named(&result, "relax");
    assert_verified(relax);
    assert_eq!((&relax["kind"], &relax["line"]), (&json!("function"), &json!(14)));

    let right = try_edit(&sandbox, "solver.c", "s|(one + other) / 2|one / 2 + other / 2|", "ok");
    assert_eq!((&right["functions"], &right["unexercised"]), (&json!(["mean"]), &json!([])));
    assert_timed(&right);
    let wrong = try_edit(&sandbox, "solver.c", "s|(uses & 3)|(uses \\& 7)|", "wrong-result");
    assert_contains(text(&wrong["reason"]), "heat.cell[");
    try_edit(&sandbox, "solver.c", "s|at % 100|at % 101|", "wrong-result");
    try_edit(&sandbox, "solver.c", "1i // This moves every line.", "unchanged");
    for (file, edit, reason) in
        [("solver.c", "s|calls = 7|calls = 8|", "`calls`"), ("solver.h", "s|  double cell|  int first; &|", "layout")]
    {
        assert_contains(text(&try_edit(&sandbox, file, edit, "needs-capture")["reason"]), reason);
    }

    sandbox.write(
        "flags.csv",
        "id,mid_end,back_end\nnone,-O0,\nbad,-fno-such-flag,\nrounds,-Ofast,-mfpmath=387\nlink,-lm,\nmacro,-DUNUSED,\n",
    );
    let flagged = sandbox.json("cere flag --json --region relax flags.csv");
    let statuses: Vec<_> =
        list(&flagged["regions"][0]["variants"]).iter().map(|variant| text(&variant["status"])).collect();
    assert_eq!(statuses, ["ok", "compile-error", "wrong-result", "inconclusive", "ok"], "{flagged:#}");
    assert_eq!(
        [&flagged["predictions"]["none"]["basis"], &flagged["predictions"]["macro"]["basis"]],
        ["slices", "runs"]
    );

    assert_contains(&sandbox.ok("cere explain --region relax").stdout, "not vectorized");
    sandbox.fails("cere check --region relax", 1, &["build with cerec"]);
}

#[test]
fn plain_clang_is_followed_in_a_command_that_also_links_code_for_fixed_addresses() {
    let sandbox = solver("../clang -O2 -fno-pie -no-pie -s main.c solver.c -o app");
    sandbox.ok(r#"cere wrappers ../plain && ln -s "$(../plain/cerec -print-prog-name=clang)" ../clang"#);
    assert_verified(region_named(&sandbox.json(EXTRACT), "relax"));
    let right = try_edit(&sandbox, "solver.c", "s|(one + other) / 2|one / 2 + other / 2|", "ok");
    assert_timed(&right);
    try_edit(&sandbox, "solver.c", "s|on_stack \\* also|on_stack + also|", "wrong-result");
}

#[test]
fn a_build_that_leaves_an_old_object_or_compiles_nothing_is_refused() {
    let sandbox = solver("make CC=gcc");
    sandbox.fails("make CC=gcc && cere extract", 1, &["compiled nothing", "--clean-cmd"]);
    sandbox.fails("rm main.o && cere extract", 1, &["did not compile", "solver.c", "--clean-cmd"]);
}

#[test]
fn an_edit_of_a_module_is_tried_with_gfortran_and_leaves_its_files_alone() {
    let sandbox = project(
        &["field.f90", "drive.f90"],
        "gfortran -O2 -c field.f90 && gfortran -O2 drive.f90 field.o -o app",
        "./app",
    );
    // The module's file of an earlier build is there already.
    sandbox.ok("gfortran -O2 -c field.f90");
    assert_verified(region_named(&sandbox.json(EXTRACT), "__field_MOD_relax"));
    sandbox.ok("cksum field.o field.mod app > ../sums");
    let right = try_edit(
        &sandbox,
        "field.f90",
        "s|weight \\* (cell(at - 1) + cell(at))|weight * cell(at - 1) + weight * cell(at)|",
        "ok",
    );
    assert_eq!(right["functions"], json!(["field::relax"]));
    try_edit(&sandbox, "field.f90", "s|total = 0|total = 1|", "wrong-result");
    let of_parameter = sandbox.json("cp field.f90 ../kept && sed -i 's|CELLS = 2|CELLS = 1|' field.f90 && (cere try --json || true) && cp ../kept field.f90");
    assert_eq!(of_parameter["unexercised"], json!(["MAIN__"]), "{of_parameter:#}");
    try_edit(&sandbox, "field.f90", "$a ! This is a comment.", "unchanged");
    sandbox.ok("cksum field.o field.mod app | cmp - ../sums");
}

#[test]
fn an_edit_that_reaches_only_a_submodule_is_tried_there() {
    let build =
        "gfortran -O2 -c parent.f90 && gfortran -O2 -c child.f90 && gfortran -O2 family.f90 parent.o child.o -o app";
    let sandbox = project(&["parent.f90", "child.f90", "family.f90"], build, "./app");
    sandbox.json(EXTRACT);
    try_edit(&sandbox, "parent.f90", "s|0.5d0|0.25d0|", "wrong-result");
    try_edit(&sandbox, "child.f90", "s|+ 1$|+ 1d0|", "unchanged");
}

#[test]
fn an_edit_of_what_is_caught_or_of_the_table_that_is_pointed_to_changes_the_result() {
    let sandbox = project(&["catcher.cpp"], "g++ -O2 catcher.cpp -o app", "LD_BIND_NOW=1 ./app");
    sandbox.json(EXTRACT);
    try_edit(&sandbox, "catcher.cpp", "s|catch (First &) { state|catch (Second \\&) { state|", "wrong-result");
    try_edit(&sandbox, "catcher.cpp", "s|= USUAL|= OTHER|", "wrong-result");
}

#[test]
fn a_parallel_region_in_main_replays_with_libgomps_threads() {
    let sandbox = project(
        &["parallel.c"],
        "gcc -O2 -fopenmp parallel.c -o app",
        "OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive ./app",
    );
    let result = sandbox.json(EXTRACT);
    let region = region_named(&result, "main.parallel");
    assert_verified(region);
    assert_eq!((&region["kind"], &region["invocations"], &region["line"]), (&json!("openmp"), &json!(40), &json!(10)));
    assert_contains(&sandbox.ok("cere export --region main.parallel -o codelet && ./codelet").stdout, "threads: 3");
    sandbox.fails("./codelet --threads 2", 4, &["OMP_NUM_THREADS=2"]);
    try_edit(&sandbox, "parallel.c", "s|at % 7|at % 7u|", "ok");
}

#[test]
fn a_librarys_function_is_a_region_of_a_wrapped_build_and_another_library_can_take_its_place() {
    let sandbox =
        project(&["caller.c", "library.c"], "cerec -O2 caller.c -o app -L. -lone '-Wl,-rpath,$ORIGIN'", "./app");
    sandbox.ok("gcc -O2 -shared -fPIC -DSCALE=0.1 library.c -o libone.so && gcc -O2 -shared -fPIC -DSCALE=0.1000000000001 library.c -o libnear.so");
    let result = sandbox.json(EXTRACT);
    let region = region_named(&result, "scramble");
    assert_verified(region);
    assert_eq!(region["invocations"], 800);

    sandbox.write("flags.csv", "id,mid_end,back_end\nnear,./libnear.so,\n");
    let exact = &sandbox.json("cere flag --json flags.csv")["predictions"]["near"];
    assert!(exact["speedup"].is_null() && text(&exact["reason"]).contains("results differ"), "{exact:#}");
    sandbox.ok("echo 'same,./libone.so,' >> flags.csv && gcc -shared -x c /dev/null -o libempty.so && echo 'empty,./libempty.so,' >> flags.csv");
    let predictions = &sandbox.json("cere flag --json --tolerance 1e-9 flags.csv")["predictions"];
    assert!(predictions["near"]["speedup"].is_f64(), "{predictions:#}");
    assert_contains(text(&predictions["same"]["reason"]), "already");
    assert_contains(text(&predictions["empty"]["reason"]), "has none of");
}
