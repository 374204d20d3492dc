//! `hybrid`: whose code gets the flags, and what is said of the result.

use crate::sandbox::Sandbox;
use serde_json::Value;

const HYBRID: &str = "cere hybrid --json --runs 2 --regions-file regions.csv";
/// Succeeds if the program in place holds tuned code.
const IS_TUNED: &str = "nm app libmain.so 2> /dev/null | grep -q 'cere_[0-9a-f]\\{16\\}_'";

/// Runs `hybrid` on one that has the plain results. Whether it is kept then depends on its time, which no test may assume.
#[track_caller]
fn right_hybrid(sandbox: &Sandbox) -> Value {
    let done = sandbox.run(HYBRID);
    let result: Value = serde_json::from_str(&done.stdout).expect(&done.stderr);
    let is_slower = result["interval"][1].as_f64() < Some(0.97);
    assert_eq!(done.code, Some(if result["kept"] == true { 0 } else { 3 }), "{done:?}");
    assert!(result["kept"] == true || is_slower || result["interval"][1] == 0.97, "{result:#}");
    assert_eq!(result["kept"], sandbox.run(IS_TUNED).code == Some(0), "{result:#}");
    result
}

const TWO_LOOPS: &str = "#include <stdio.h>\nstatic int a[4096], b[4096];\n__attribute__((noinline)) void work(int n) {\n  \
    for (int i = 0; i < 4096; i++) a[i] += n;\n  for (int i = 0; i < 4096; i++) b[i] ^= n + a[i];\n}\n\
    int main(void) {\n  for (int call = 0; call < 99; call++) work(call);\n  printf(\"%d\\n\", b[9]);\n}\n";

fn two_loops(build: &str, run: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", TWO_LOOPS);
    // The sandbox keeps the standard output to itself.
    sandbox.configure(build, &format!("{run} | sed 'w /dev/stderr'"));
    sandbox.write("regions.csv", "Region,Id,Mid_end,Back_end,Cycles,Original_cycles\nmain.c:4,7,-O3 -mavx2,,500,1000\nmain.c:5,-1,default,default,9,9\n");
    sandbox
}

#[test]
fn the_flags_reach_the_loop_or_its_function_and_nothing_else() {
    let sandbox = two_loops("cerec -O2 -c main.c && cerec main.o -o app", "./app");
    for (level, second_loop_too) in [("loop", false), ("function", true)] {
        sandbox.ok(&format!("cere hybrid --runs 0 --regions-file regions.csv --extraction-lvl {level}"));
        let code = sandbox.ok("objdump -d main.o").stdout;
        let is_wide = |instruction: &str| code.lines().any(|line| line.contains(instruction) && line.contains("ymm"));
        assert!(is_wide("vpaddd") && is_wide("vpxor") == second_loop_too && !code.contains("__cere_switch"), "{code}");
    }
}

#[test]
fn a_hybrid_links_in_every_way_and_is_timed_beside_the_prediction() {
    for (build, run) in [
        ("cerec -O2 -no-pie -fno-pic main.c -o app", "./app"),
        ("cerec -O2 -g -flto=thin -fuse-ld=lld main.c -o app", "./app"),
        ("cerec -O0 -fPIC -shared main.c -o libmain.so && cerec -L. -lmain -o app", "LD_LIBRARY_PATH=. ./app"),
        ("cerec -O2 -masm=intel main.c -o built && cp built app", "./app"),
    ] {
        let sandbox = two_loops(build, run);
        sandbox.ok("sed -i 's/ -mavx2//' regions.csv && printf 'id,mid_end,back_end\\n1,-O1,\\n' > flags.csv");
        assert_eq!(
            sandbox.json("cere flag --json --region main.c:4 flags.csv")["regions"][0]["variants"][0]["status"],
            "ok"
        );
        let result = right_hybrid(&sandbox);
        let predicted = result["predicted_speedup"].as_f64().unwrap();
        assert!(
            predicted > 1.0 && predicted < 2.0 && result["measured_speedup"].as_f64() > Some(0.0),
            "{build}: {result:#}"
        );
        assert!(
            result["same_output"] == true && result["regions"].as_array().unwrap().len() == 1,
            "{build}: {result:#}"
        );
        sandbox.assert_output_unchanged();
    }
}

#[test]
fn objects_that_a_clean_leaves_and_a_time_with_few_digits_mislead_nothing() {
    let sandbox = two_loops("true", "true");
    // A made-up time: the same in every plain run, and another when the program is tuned or is being slowed down.
    sandbox.write("clock.c", "#include <stdio.h>\n#include <stdlib.h>\n#include <time.h>\n\
        __attribute__((destructor)) static void report(void) {\n  long lost = 0, before = clock(), now;\n  \
        while ((now = clock()) < 100000) {\n    lost += now - before > 6000, before = now;\n    for (volatile int i = 0; i < 100000; i++);\n  }\n  \
        printf(\"Time: %s\\n\", lost > 3 ? \"0.3\" : system(\"nm app | grep -q 'cere_[0-9a-f]*_[0-9a-f]*$'\") ? \"0.1\" : \"0.0\");\n}\n");
    let build = "(test -e clock.o || cerec -O2 -c clock.c) && cerec -O2 main.c clock.o -o app";
    sandbox.ok(&format!("sed -i 's/ -mavx2//' regions.csv && cere configure --build-cmd \"{build}\" --clean-cmd 'rm -f app' --run-cmd ./app"));
    let result = right_hybrid(&sandbox);
    assert!(result["same_output"] == true && result["words_passed_over"] == 1, "{result:#}");
    assert!(
        sandbox.read(".cere/logs/hybrid.log").contains("0.0") && sandbox.read(".cere/logs/plain.log").contains("0.1")
    );
}

/// Compensated summation, which `-ffast-math` breaks. `columns` and `cells` follow the three that every file has.
fn summation(build: &str, run: &str, (columns, cells): (&str, &str)) -> Sandbox {
    let sandbox = Sandbox::with_program("rounding.c", "");
    sandbox.write("regions.csv", &format!("Region,Back_end,Mid_end{columns}\nrounding.c:9,,{cells}\n"));
    sandbox.ok(&shlex::try_join(["cere", "configure", "--build-cmd", build, "--run-cmd", run]).unwrap());
    sandbox
}

const BUILD: &str = "cerec -O2 rounding.c -o app";
const RIGHT: (&str, &str) = ("", "-O3");
const WRONG: (&str, &str) = ("", "-O3 -ffast-math");

#[test]
fn another_result_fails_the_hybrid_wherever_it_is_written_and_leaves_the_plain_program() {
    for run in [
        "echo $(./app)/$(date +%N)",
        "sh hidden.sh",
        "./app >> log",
        "(date +%N; ./app) > result.$$",
        "./app | gzip > packed",
        "./app; echo finished > /dev/stderr",
    ] {
        let sandbox = summation("cerec -O2 rounding.c -o built && cp built app", run, WRONG);
        sandbox.write("hidden.sh", "mkdir -p results && ./app > results/energy && echo done");
        sandbox.fails(HYBRID, 4, &[r#""same_output":false"#, r#""kept":false"#, "They differ in"]);
        sandbox.fails(IS_TUNED, 1, &[]);
        sandbox.ok("! test -e log || test \"$(sort -u log)\" = \"$(./app)\"");
    }
}

#[test]
fn what_a_static_program_writes_or_appends_is_compared() {
    let sandbox = summation("cerec -O2 -static rounding.c redirect.c -o app", "./app", WRONG);
    let source =
        "#include <stdio.h>\n__attribute__((constructor)) void redirect(void) { freopen(\"sum\", \"MODE\", stdout); }";
    for mode in ["w", "a"] {
        sandbox.write("redirect.c", &source.replace("MODE", mode));
        sandbox.fails(HYBRID, 4, &["They differ in sum"]);
    }
}

#[test]
fn a_file_that_a_static_program_names_anew_in_each_run_is_compared() {
    let sandbox = summation("cerec -O2 -static rounding.c redirect.c -o app", "./app", WRONG);
    let source = "#include <stdio.h>\n#include <unistd.h>\n__attribute__((constructor)) void redirect(void) {\n  \
                  char name[30];\n  sprintf(name, \"out.%d\", getpid());\n  freopen(name, \"w\", stdout);\n}\n";
    sandbox.write("redirect.c", source);
    sandbox.fails(HYBRID, 4, &["They differ in out."]);
}

#[test]
fn a_run_that_does_not_use_the_hybrid_proves_nothing() {
    let sandbox = summation(&format!("{BUILD} && (test -e installed || cp app installed)"), "./installed", WRONG);
    sandbox.fails(HYBRID, 1, &["runs no file that the tuned regions are in"]);
}

#[test]
fn a_message_that_cuts_into_the_output_at_a_changing_place_is_no_difference() {
    let run = "./app > sum; cut=$(($$ % 9 + 1)); head -c $cut sum; echo checkpoint >&2; tail -c +$((cut + 1)) sum";
    let result = right_hybrid(&summation(BUILD, run, RIGHT));
    assert!(result["same_output"] == true && result["words_passed_over"] == 0, "{result:#}");
}

#[test]
fn times_excuse_themselves_and_are_no_evidence() {
    let with_result = right_hybrid(&summation(BUILD, "echo $(./app)/$(date +%N) >> log; date +%N > stamp", RIGHT));
    assert!(with_result["same_output"] == true && with_result["words_passed_over"] == 2, "{with_result:#}");
    let without = right_hybrid(&summation(BUILD, "./app > /dev/null; echo Time: $(date +%N)", RIGHT));
    assert!(without["same_output"].is_null(), "{without:#}");

    let in_script = summation(BUILD, "sh run.sh", RIGHT);
    in_script.write("run.sh", "./app > /dev/null; echo Solver 2.1 has finished");
    assert!(right_hybrid(&in_script)["same_output"].is_null());
}

#[test]
fn a_winner_is_compared_within_the_tolerance_that_it_carries() {
    let result = right_hybrid(&summation(BUILD, "./app", (",Tolerance", "-O3 -ffast-math,1e-3")));
    assert!(result["same_output"] == true && result["tolerance"] == 1e-3, "{result:#}");
    summation(BUILD, "./app", (",Tolerance", "-O3 -ffast-math,1e-9")).fails(HYBRID, 4, &["They differ in"]);
}

/// The run command stands in for a hybrid that misbehaves, which does not depend on the processor.
#[test]
fn a_hybrid_that_crashes_or_does_not_build_or_is_slower_leaves_the_plain_program() {
    let if_tuned = |action: &str| format!("if {IS_TUNED}; then {action}; fi");
    for (build, run, code, words) in [
        (BUILD.into(), format!("./app; {}", if_tuned("kill -SEGV $$")), 1, "hybrid build was ended by SIGSEGV"),
        (format!("{BUILD} && {}", if_tuned("false")), "./app".into(), 1, "plain program is in its place"),
        (BUILD.into(), format!("./app; {}", if_tuned("sleep 1")), 3, "slower"),
    ] {
        let sandbox = summation(&build, &run, RIGHT);
        sandbox.fails(HYBRID, code, &[words]);
        sandbox.ok(&format!("./app && ! ({IS_TUNED})"));
    }
}

#[test]
fn an_interruption_while_the_hybrid_is_unchecked_leaves_the_plain_program() {
    let run = format!("./app; if {IS_TUNED}; then touch ../reached; sleep 100; fi");
    let sandbox = summation(BUILD, &run, WRONG);
    let script = format!("{HYBRID} & while ! test -e ../reached; do sleep 0.05; done; kill $!; wait $!");
    sandbox.fails(&script, 130, &["interrupted"]);
    sandbox.ok(&format!("./app && ! ({IS_TUNED})"));
}

#[test]
fn builds_that_take_turns_each_have_their_own_files_and_the_user_s_are_kept() {
    // Each run checks that nobody else has changed its file, or its program, while it computed.
    let run = "echo $$ > ../owner && before=$(cksum < app) && for i in 1 2 3; do ./app; done && \
               test $(cat ../owner) = $$ && test \"$before\" = \"$(cksum < app)\" && \
               step=$(cat checkpoint) && echo $((step + 1)) > checkpoint && echo run >> log";
    let sandbox = summation(BUILD, run, RIGHT);
    sandbox.ok("echo 41 > checkpoint && echo earlier > log");
    let result = right_hybrid(&sandbox);
    let why_no_turns = result["why_no_turns"].as_str().unwrap_or_default();
    assert!(result["same_output"] == true && !why_no_turns.contains("side by side"), "{result:#}");
    assert_eq!(sandbox.read("checkpoint"), "41\n");
    assert_eq!(sandbox.read("log"), "earlier\n");
}

#[test]
fn a_row_must_name_a_whole_region_and_known_flags() {
    let sandbox = Sandbox::with_program("rounding.c", "");
    for (row, words) in [
        ("rounding.c:9,-fno-such-flag,", "-fno-such-flag"),
        ("rounding.c:77,-O3,", "line 2: no region is called"),
        ("rounding_total_9,-O3,", "Give a full name"),
    ] {
        sandbox.write("regions.csv", &format!("Region,Mid_end,Back_end\n{row}\n"));
        sandbox.fails(HYBRID, 1, &[words]);
    }
}
