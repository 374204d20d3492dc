//! `cere try` verifies and times an edit on the stored slices. How true its numbers are is for `bench/` to say. These tests check
//! what it calls right, what it calls wrong, and when it refuses to say.

use crate::checks::{assert_contains, number, text};
use crate::sandbox::{Sandbox, program};
use serde_json::{Value, json};

/// The regions' times do not matter here, so one warm-up state will do.
const EXTRACT: &str = "cere extract --warmup WORKLOAD";

/// A file, a text in it, and what takes that text's place.
type Edit<'a> = (&'a str, &'a str, &'a str);

fn extracted_model() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["main.cpp", "model.cpp", "model.h", "weigh.cpp", "Makefile"] {
        sandbox.write(name, &program(&format!("edits/{name}")));
    }
    sandbox.configure("make", "./app");
    sandbox.ok(EXTRACT);
    sandbox
}

/// Runs `action` with the edits in place, and then takes them back.
#[track_caller]
fn with_edits<T>(sandbox: &Sandbox, edits: &[Edit], action: impl FnOnce() -> T) -> T {
    let originals: Vec<_> = edits.iter().map(|&(file, ..)| (file, sandbox.read(file))).collect();
    for &(file, old, new) in edits {
        assert_contains(&sandbox.read(file), old);
        sandbox.write(file, &sandbox.read(file).replace(old, new));
    }
    let result = action();
    originals.iter().for_each(|(file, original)| sandbox.write(file, original));
    result
}

/// Requires the status, and the exit code that goes with it.
#[track_caller]
fn tried(sandbox: &Sandbox, edits: &[Edit], options: &str, status: &str) -> Value {
    let done = with_edits(sandbox, edits, || sandbox.run(&format!("cere try --json {options}")));
    let result = done.json();
    let code = match status {
        "ok" | "unchanged" => 0,
        "wrong-result" => 4,
        _ => 1,
    };
    assert_eq!((text(&result["status"]), done.code), (status, Some(code)), "{edits:?}\n{result:#}\n{}", done.stderr);
    // On a busy machine, there may be a reason in place of a prediction.
    if status == "ok" && result["reason"].is_null() {
        assert!(number(&result["interval"][0]) <= number(&result["predicted_speedup"]), "{result:#}");
    }
    result
}

#[track_caller]
fn assert_fails(sandbox: &Sandbox, edits: &[Edit], status: &str, words: &[&str]) {
    let result = tried(sandbox, edits, "", status);
    words.iter().for_each(|word| assert_contains(text(&result["reason"]), word));
}

#[test]
fn edits_that_keep_the_result_are_ok_and_need_no_build_or_run() {
    let sandbox = extracted_model();
    let before = (sandbox.builds(), sandbox.runs(), sandbox.ok("stat -c '%n %y' *.o app").stdout);
    tried(&sandbox, &[], "", "unchanged");
    let comment = tried(&sandbox, &[("weigh.cpp", "double weigh", "// A comment.\ndouble weigh")], "", "unchanged");
    assert_eq!((&comment["changed"], &comment["functions"]), (&json!(["weigh.cpp"]), &json!([])));

    // The line in the assert moves too, which is no change to its function.
    let with_tables = "static const long ones[2] = {1, 1};\nstatic std::vector<long> twos(3, 2);\nlong one(long step);\nstatic double scratch";
    let helpers = [
        ("model.cpp", "static double scratch", with_tables),
        ("model.cpp", "return sum;", "return sum * ones[step % 2] * (twos[step % 3] - one(step));"),
        ("model.cpp", "mean(", "average("),
        ("weigh.cpp", "double weigh", "long one(long step) { return step >= 0; }\ndouble weigh"),
    ];
    let result = tried(&sandbox, &helpers, "", "ok");
    assert_eq!(
        (&result["functions"], &result["unexercised"]),
        (&json!(["advance", "average", "count", "one"]), &json!([]))
    );

    let renamed = ["main.cpp", "model.cpp", "model.h"].map(|file| (file, "count(", "tally("));
    assert_eq!(tried(&sandbox, &renamed, "", "ok")["unexercised"], json!(["main"]));

    let format = tried(&sandbox, &[("main.cpp", "%.6g", "%.2g")], "", "ok");
    assert_eq!(format["unexercised"], json!(["main"]));

    let rare =
        tried(&sandbox, &[("model.cpp", "  return sum;", "  if (step < 0)\n    abort();\n  return sum;")], "", "ok");
    assert_eq!((&rare["unexercised"], &rare["unchecked_lines"]), (&json!([]), &json!(["model.cpp:37"])));

    tried(
        &sandbox,
        &[("model.cpp", "mean(std::vector<double> values)", "mean(const std::vector<double> &values)")],
        "",
        "ok",
    );
    tried(&sandbox, &[("model.cpp", "next;", "next;\n  next.reserve(900);")], "", "ok");
    let in_place = "  for (double &value : model.history)\n    value = value * 0.9 + 0.03;\n  if (0) for (double value : model.history)";
    let no_swap = [
        ("model.cpp", "  for (double value : model.history)", in_place),
        ("model.cpp", "model.history.swap(next);", ""),
    ];
    tried(&sandbox, &no_swap, "", "ok");
    let no_scratch = (
        "model.cpp",
        "scratch[model.particles[0].hits % 64]",
        "(0, table[slot(model.particles[0].hits % 64, 3)]) * scale",
    );
    tried(&sandbox, &[no_scratch], "--tolerance 1e-12", "ok");
    assert_eq!((sandbox.builds(), sandbox.runs(), sandbox.ok("stat -c '%n %y' *.o app").stdout), before);
}

#[test]
fn a_wrong_result_is_told_in_the_program_s_words_and_opens_in_gdb() {
    let sandbox = extracted_model();
    let hits = [("model.cpp", "particle.hits += 1;", "particle.hits += &particle == &model.particles[7] ? 2 : 1;")];
    assert_fails(&sandbox, &hits, "wrong-result", &["`model->particles[7].hits`", "in place of", "1 value differs"]);
    tried(&sandbox, &hits, "--tolerance 0.9", "wrong-result");
    tried(&sandbox, &hits, "--ignore 'model->particles'", "ok");

    let rounding = [("weigh.cpp", "value / 3", "value * 0.3333333333")];
    assert_fails(
        &sandbox,
        &rounding,
        "wrong-result",
        &["`model->particles[0].position[1]`", "2000 values", "up to 1.0e-10"],
    );
    tried(&sandbox, &rounding, "--tolerance 1e-11", "wrong-result");
    tried(&sandbox, &rounding, "--tolerance 1e-9", "ok");

    // These show only in a block that the slice has allocated, and in a register of `main`.
    let history = [(
        "model.cpp",
        "  model.history.swap(next);",
        "  next.reserve(900);\n  next[499] = -next[499];\n  model.history.swap(next);",
    )];
    assert_fails(&sandbox, &history, "wrong-result", &["values differ"]);
    assert_fails(
        &sandbox,
        &[("model.cpp", "return sum;", "return sum + (step % 7 == 3);")],
        "wrong-result",
        &["[stack]"],
    );
    let at_the_end = [("model.cpp", "return sum;", "return sum + (step == 15999);")];
    assert_fails(&sandbox, &at_the_end, "wrong-result", &["[stack]"]);
    assert_fails(&sandbox, &[("model.cpp", "return sum;", "return *(volatile long *)8;")], "wrong-result", &["0x8"]);

    let commands = "printf 'bt\\ncontinue\\nprint damping\\n' | cere try --debug";
    with_edits(&sandbox, &hits, || sandbox.fails(commands, 4, &["advance (model=", "model.cpp:23", "= 0.5"]));
    with_edits(&sandbox, &hits, || {
        sandbox.fails("cere try --markdown", 4, &["**Wrong result**: `` on a slice", "`model->particles[7].hits`"])
    });
}

#[test]
fn an_edit_that_the_captured_memory_does_not_fit_is_neither_right_nor_wrong() {
    let sandbox = extracted_model();
    let refused = |edits: &[Edit], word| assert_fails(&sandbox, edits, "needs-capture", &[word]);
    refused(&[("model.h", "float charge;\n  int hits;", "int hits;\n  float charge;")], "layout of `Particle`");
    refused(&[("main.cpp", "damping = 0.5", "damping = 0.25")], "initialiser of `damping`");
    refused(&[("model.cpp", "scale = 1.5", "scale = 2.5")], "initialiser of `scale`");
    refused(&[("main.cpp", "start = 0.1", "start = 0.2")], "initialiser of `start`");
    refused(&[("weigh.cpp", "return 1;", "return 2;")], "`hook` is weak");
    refused(&[("model.h", "row * 64 + column", "column * 64 + row")], "`main` also uses `slot`");
    refused(
        &[("main.cpp", "row + 0.01", "2 * row + 0.02"), ("model.cpp", "] * scale", "] * scale / 2 + 1")],
        "`main` has changed",
    );
    refused(&[("Makefile", "-O2", "-O3")], "Makefile has changed");
    refused(
        &[("model.cpp", "long count(long step) {", "long lost(long);\nlong count(long step) {\n  step = lost(step);")],
        "lost",
    );
    sandbox.fails("CXXFLAGS=-O3 cere try", 1, &["a variable such as CFLAGS"]);
    sandbox.fails("touch local.mk && cere try; code=$?; rm local.mk; exit $code", 1, &["local.mk is new"]);

    let broken = [("model.cpp", "sum += value;", "sum += valeu;")];
    tried(&sandbox, &broken, "", "compile-error");
    assert_contains(&with_edits(&sandbox, &broken, || sandbox.run("cere try")).stderr, "sum += valeu;");
}

#[test]
#[ignore = "it times for long: scripts/test --long"]
fn the_slices_serve_another_checkout_as_a_gate_and_while_files_are_watched() {
    let sandbox = extracted_model();
    sandbox.ok(
        "cere clean && mkdir -p ../ci/.cere && cp *.cpp *.h Makefile cere.json ../ci && cp -r .cere/slices ../ci/.cere",
    );
    sandbox.ok("rm -r .cere *.cpp *.h");
    assert_eq!(sandbox.json("cd ../ci && cere try --json")["status"], "unchanged");
    sandbox.ok("cd ../ci && sed -i 's/^  long sum = 0;/& for (volatile long i = 0; i < 100000; i = i + 1) sum += i \\/ (step + 200000);/' model.cpp");
    // On a busy machine, the unchanged code may take too long for anything to be timed against it.
    let gate = |options| {
        let attempts = std::iter::repeat_with(|| sandbox.run(&format!("cd ../ci && cere try {options}")));
        attempts.take(10).find(|done| !done.stdout.contains("times as long")).expect("the baseline is never timed")
    };
    let strict = gate("--max-slowdown 10");
    assert_eq!(strict.code, Some(3), "{strict:#?}");
    assert_contains(&strict.stdout, "Changed functions: count\n");
    assert_eq!(gate("--max-slowdown 100000 --region count").code, Some(0));

    sandbox.ok("cd ../ci && { cere try --watch > log 2>&1 & } && until grep -q Waiting log; do sleep 0.1; done; \
                echo broken >> weigh.cpp; until grep -q 'does not compile' log; do sleep 0.1; done; kill $!");
}

#[test]
fn a_loop_of_main_is_found_again_and_needs_only_what_the_old_one_was_given() {
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        #define STEPS 5000
        int main(int count, char **arguments) {
          int size = 20000 * count;
          double *from = calloc(size, 8);
          double *to = calloc(size, 8);
          static double far[1 << 20];
          for (int i = 0; i < size; i++)
            from[i] = far[i * 50] = i;
          for (int step = 0; step < STEPS; step++) {
            for (int i = 1; i < size; i++)
              to[i] = to[i - 1] * 0.5 + from[i];
            from[step % 64] += 1;
          }
          printf("%g %g\n", to[99], far[count]);
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    sandbox.ok(EXTRACT);
    let swapped = [(
        "main.c",
        "to[i] = to[i - 1] * 0.5 + from[i];",
        "{\n double add = from[i];\n to[i] = to[i - 1] * 0.5 + add;\n __asm__ volatile(\"nop\"); }",
    )];
    assert_eq!(tried(&sandbox, &swapped, "", "ok")["unexercised"], json!([]));
    let cut = ("main.c", "            from[step % 64] += 1;\n", "");
    assert_eq!(tried(&sandbox, &[cut], "", "ok")["unexercised"], json!(["main"]));
    assert_eq!(tried(&sandbox, &[("main.c", "STEPS 5000", "STEPS 9")], "", "ok")["unexercised"], json!(["main"]));
    assert_fails(&sandbox, &[("main.c", "* 0.5", "* 0.25")], "wrong-result", &["`to[", "values differ"]);
    assert_fails(
        &sandbox,
        &[("main.c", "+ from[i];", "+ from[i] + count - 1;")],
        "needs-capture",
        &["needs other values"],
    );
    assert_fails(
        &sandbox,
        &[("main.c", "+ from[i];", "+ far[i * 50];")],
        "needs-capture",
        &["only the memory that the old code used"],
    );
}

#[test]
fn an_edited_fortran_module_reaches_its_users_and_leaves_the_build_s_own_alone() {
    let module = "
        module grid
          real(8), parameter :: rate = 0.25d0
          real(8), allocatable :: heat(:, :)
          character(16) :: state
        end module
    ";
    let solver = "
        subroutine sweep()
          use grid
          do i = 1, 200
            do j = 0, 199
              include 'update.inc'
            end do
          end do
          state = 'SWEPT'
        end subroutine
    ";
    let main = "use grid\nallocate(heat(200, 0:199))\nheat = 1\ndo k = 1, 8000\ncall sweep()\nend do\nprint *, heat(3, 4)\nend\n";
    let sandbox = Sandbox::new();
    for (name, text) in [
        ("grid.f90", module),
        ("solver.f90", solver),
        ("main.f90", main),
        ("update.inc", "heat(i, j) = heat(i, j) + rate\n"),
    ] {
        sandbox.write(name, text);
    }
    sandbox.configure("ceref -O2 -c grid.f90 && ceref -O2 solver.f90 main.f90 grid.o -o app", "./app");
    sandbox.ok(EXTRACT);
    let interface = sandbox.read("grid.mod");

    let interchanged = [("solver.f90", "i = 1, 200", "J = 0, 199"), ("solver.f90", "j = 0, 199", "i = 1, 200")];
    assert_eq!(tried(&sandbox, &interchanged, "", "ok")["functions"], json!(["sweep_"]));
    assert_fails(
        &sandbox,
        &[("update.inc", "heat(i, j) =", "if (i /= 5) heat(i, j) =")],
        "wrong-result",
        &["`heat(5,0)`", "200 values"],
    );
    assert_fails(
        &sandbox,
        &[("solver.f90", "'SWEPT'", "'SWEPT'; state(2:2) = 'L'")],
        "wrong-result",
        &["`state(2)`: 76 in place of 87"],
    );
    assert_fails(&sandbox, &[("grid.f90", "0.25d0", "0.5d0")], "needs-capture", &["initialiser"]);
    assert_eq!(sandbox.read("grid.mod"), interface);
}

#[test]
#[ignore = "it times for long: scripts/test --long"]
fn openmp_pragmas_are_tried_with_the_team_and_a_race_is_a_wrong_result() {
    let source = r#"
        #include <omp.h>
        #include <stdio.h>
        static long cells[40000], squares[40000], total;
        __attribute__((noinline)) void step(void) {
          #pragma omp parallel for
          for (int i = 0; i < 40000; i++)
            cells[i] = cells[i] / 3 + i;
          // serial
          for (int i = 0; i < 40000; i++)
            squares[i] = cells[i] * cells[i] / 7;
          total += squares[9];
        }
        int main(void) {
          for (int time = 0; time < 2500; time++)
            step();
          printf("%ld\n", total);
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 -fopenmp main.c -o app", "OMP_NUM_THREADS=2 ./app");
    sandbox.ok(EXTRACT);
    let parallel = ("main.c", "// serial", "#pragma omp parallel for");
    assert_eq!(tried(&sandbox, &[parallel], "", "ok")["functions"], json!(["step"]));
    // A real race may or may not show, so this one is spelt out.
    let by_thread = ("main.c", "cells[i] / 7;", "cells[i] / 7 + omp_get_thread_num();");
    assert_fails(&sandbox, &[parallel, by_thread], "wrong-result", &["`squares[20000]`", "threads may race"]);
    // The variable is then only read, and a constant to the compiler.
    assert_fails(&sandbox, &[("main.c", "total += squares[9];", "")], "wrong-result", &["`total`"]);
}

#[test]
fn only_extract_changes_what_an_edit_is_held_against() {
    let sandbox = extracted_model();
    sandbox.ok("sed -i 's/hits += 1/hits += 2/' model.cpp");
    let region = sandbox.place("model.cpp", "divisions");
    assert_contains(&sandbox.ok(&format!("cere explain --region {region}")).stdout, "vectoriz");
    sandbox.fails("cere try", 4, &["Changed functions: advance\n"]);
    sandbox.fails("cere export --slices -o whole && cere try", 1, &["Run `cere extract`"]);
    assert_contains(&sandbox.ok(&format!("{EXTRACT} > /dev/null && cere try")).stdout, "Unchanged");
}
