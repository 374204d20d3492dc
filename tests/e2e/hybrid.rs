//! `cere hybrid` builds the application with other flags for some regions. These tests check which code gets the flags,
//! and that a hybrid stays in place only if it computes the same results and is not slower.

use crate::checks::{assert_contains, assert_lacks, list, number};
use crate::sandbox::Sandbox;
use serde_json::Value;

const HYBRID: &str = "cere hybrid --json --runs 2 --regions-file regions.csv";
/// This command succeeds if the program in place holds tuned code.
const IS_TUNED: &str = "nm app libmain.so 2> /dev/null | grep -q 'cere_[0-9a-f]\\{16\\}_'";
/// A hybrid is dropped as slower if the whole interval of its speedup is below this. The JSON has it rounded.
const SLOWER_BELOW: f64 = 0.97;

/// Runs a `cere hybrid --json` whose hybrid has the plain program's results. Whether it is kept then depends on its time,
/// which no test may assume, so this checks that the exit code agrees with the verdict.
#[track_caller]
fn judged_by_time(sandbox: &Sandbox, command: &str) -> Value {
    let done = sandbox.run(command);
    let result = done.json();
    if result["kept"] == true {
        assert_eq!(done.code, Some(0), "{done:?}");
    } else {
        assert_eq!(done.code, Some(3), "{done:?}");
        assert!(number(&result["interval"][1]) <= SLOWER_BELOW, "{result:#}");
    }
    result
}

/// Also checks that the program in place agrees with the verdict.
#[track_caller]
fn right_hybrid(sandbox: &Sandbox) -> Value {
    let result = judged_by_time(sandbox, HYBRID);
    let is_tuned = sandbox.run(IS_TUNED).code == Some(0);
    assert_eq!(result["kept"], is_tuned, "{result:#}");
    result
}

/// Requires that the winners of `tune` leave the program's results as they are, whatever their speed.
#[track_caller]
pub fn assert_winners_keep_results(sandbox: &Sandbox) {
    let hybrid = "cere hybrid --json --regions-file .cere/flags/regions_flags.csv";
    if judged_by_time(sandbox, &format!("{hybrid} --runs 1"))["kept"] == false {
        sandbox.ok(&format!("{hybrid} --runs 0"));
    }
    sandbox.assert_output_unchanged();
}

#[track_caller]
fn assert_plain_program_is_in_place(sandbox: &Sandbox) {
    sandbox.ok("./app");
    sandbox.ok(&format!("! ({IS_TUNED})"));
}

const TWO_LOOPS: &str = r#"
    #include <stdio.h>
    static int a[4096], b[4096];
    __attribute__((noinline)) void work(int n) {
      for (int i = 0; i < 4096; i++) // REGION adds
        a[i] += n;
      for (int i = 0; i < 4096; i++) // REGION xors
        b[i] ^= n + a[i];
    }
    int main(void) {
      for (int call = 0; call < 99; call++)
        work(call);
      printf("%d\n", b[9]);
    }
"#;

/// Makes a project whose `regions.csv` gives `flags` to the first loop, and claims that they halve its time.
fn two_loops(build: &str, run: &str, flags: &str) -> Sandbox {
    // The sandbox keeps the standard output to itself, so `cere` gets a copy to compare.
    let sandbox = Sandbox::with_file("main.c", TWO_LOOPS, build, &format!("{run} | sed 'w /dev/stderr'"));
    let adds = sandbox.place("main.c", "adds");
    let xors = sandbox.place("main.c", "xors");
    let winners = format!(
        "Region,Id,Mid_end,Back_end,Cycles,Original_cycles\n\
         {adds},7,{flags},,500,1000\n\
         {xors},-1,default,default,9,9\n"
    );
    sandbox.write("regions.csv", &winners);
    sandbox
}

#[test]
fn the_flags_reach_the_loop_or_its_function_and_nothing_else() {
    let sandbox = two_loops("cerec -O2 -c main.c && cerec main.o -o app", "./app", "-O3 -mavx2");
    for (level, reaches_second_loop) in [("loop", false), ("function", true)] {
        sandbox.ok(&format!("cere hybrid --runs 0 --regions-file regions.csv --extraction-lvl {level}"));
        let code = sandbox.ok("objdump -d main.o").stdout;
        let uses_avx2 = |instruction: &str| code.lines().any(|line| line.contains(instruction) && line.contains("ymm"));
        assert!(uses_avx2("vpaddd"), "{code}");
        assert_eq!(uses_avx2("vpxor"), reaches_second_loop, "{code}");
        assert_lacks(&code, "__cere_switch");
    }
}

#[test]
#[ignore = "it times for long: scripts/test --long"]
fn a_hybrid_links_in_every_way_and_is_timed_beside_the_prediction() {
    for (build, run) in [
        ("cerec -O2 -no-pie -fno-pic main.c -o app", "./app"),
        ("cerec -O2 -g -flto=thin -fuse-ld=lld main.c -o app", "./app"),
        ("cerec -O0 -fPIC -shared main.c -o libmain.so && cerec -L. -lmain -o app", "LD_LIBRARY_PATH=. ./app"),
        ("cerec -O2 -masm=intel main.c -o built && cp built app", "./app"),
    ] {
        let sandbox = two_loops(build, run, "-O3");
        sandbox.write("flags.csv", "id,mid_end,back_end\n1,-O1,\n");
        let tried = sandbox.json(&format!("cere flag --json --region {} flags.csv", sandbox.place("main.c", "adds")));
        assert_eq!(tried["regions"][0]["variants"][0]["status"], "ok");

        let result = right_hybrid(&sandbox);
        assert!(number(&result["measured_speedup"]) > 0.0, "{build}: {result:#}");
        assert_eq!(result["same_output"], true, "{build}: {result:#}");
        assert_eq!(list(&result["regions"]).len(), 1, "{build}: {result:#}");
        sandbox.assert_output_unchanged();
    }
}

#[test]
fn objects_that_a_clean_leaves_and_a_time_with_few_digits_mislead_nothing() {
    // This prints a made-up time. It is the same in every plain run, and another when the program is tuned or is being
    // slowed down.
    let clock = r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include <time.h>
        __attribute__((destructor)) static void report(void) {
          long paused = 0;
          long before = clock();
          long now;
          while ((now = clock()) < 100000) {
            paused += now - before > 2000 ? now - before : 0;
            before = now;
            for (volatile int i = 0; i < 100000; i++)
              ;
          }
          const char *seconds = "0.1";
          if (paused > 20000)
            seconds = "0.3";
          else if (system("nm app | grep -q 'cere_[0-9a-f]*_[0-9a-f]*$'") == 0)
            seconds = "0.0";
          printf("Time: %s\n", seconds);
        }
    "#;
    let sandbox = two_loops("true", "true", "-O3");
    sandbox.write("clock.c", clock);
    let build = "(test -e clock.o || cerec -O2 -c clock.c) && cerec -O2 main.c clock.o -o app";
    sandbox.ok(&format!("cere configure --build-cmd '{build}' --clean-cmd 'rm -f app' --run-cmd ./app"));
    let result = right_hybrid(&sandbox);
    assert_eq!(result["same_output"], true, "{result:#}");
    assert_eq!(result["words_passed_over"], 1, "{result:#}");
    assert_contains(&sandbox.read(".cere/logs/hybrid.log"), "0.0");
    assert_contains(&sandbox.read(".cere/logs/plain.log"), "0.1");
}

const BUILD: &str = "cerec -O2 rounding.c -o app";
const STATIC_BUILD: &str = "cerec -O2 -static rounding.c redirect.c -o app";
const RIGHT_FLAGS: &str = "-O3";
const WRONG_FLAGS: &str = "-O3 -ffast-math";

/// Makes a project that gives `flags` to a compensated summation, which `-ffast-math` breaks.
fn summation(build: &str, run: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::with_program("rounding.c", "");
    sandbox.write("regions.csv", &format!("Region,Back_end,Mid_end\nrounding.c:9,,{flags}\n"));
    // `Sandbox::configure` would redirect the output, which is what these tests have `cere` compare.
    sandbox.ok(&shlex::try_join(["cere", "configure", "--build-cmd", build, "--run-cmd", run]).unwrap());
    sandbox
}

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
        let sandbox = summation("cerec -O2 rounding.c -o built && cp built app", run, WRONG_FLAGS);
        sandbox.write("hidden.sh", "mkdir -p results && ./app > results/energy && echo done");
        sandbox.fails(HYBRID, 4, &[r#""same_output":false"#, r#""kept":false"#, "They differ in"]);
        sandbox.fails(IS_TUNED, 1, &[]);
        // No wrong result stays in the user's log.
        sandbox.ok("! test -e log || test \"$(sort -u log)\" = \"$(./app)\"");
    }
}

#[test]
fn what_a_static_program_writes_or_appends_is_compared() {
    let source = r#"
        #include <stdio.h>
        __attribute__((constructor)) void redirect(void) {
          freopen("sum", "MODE", stdout);
        }
    "#;
    let sandbox = summation(STATIC_BUILD, "./app", WRONG_FLAGS);
    for mode in ["w", "a"] {
        sandbox.write("redirect.c", &source.replace("MODE", mode));
        sandbox.fails(HYBRID, 4, &["They differ in sum"]);
    }
}

#[test]
fn a_file_that_a_static_program_names_anew_in_each_run_is_compared() {
    let source = r#"
        #include <stdio.h>
        #include <unistd.h>
        __attribute__((constructor)) void redirect(void) {
          char name[30];
          sprintf(name, "out.%d", getpid());
          freopen(name, "w", stdout);
        }
    "#;
    let sandbox = summation(STATIC_BUILD, "./app", WRONG_FLAGS);
    sandbox.write("redirect.c", source);
    sandbox.fails(HYBRID, 4, &["They differ in out."]);
}

#[test]
fn a_run_that_does_not_use_the_hybrid_proves_nothing() {
    let sandbox = summation(&format!("{BUILD} && (test -e installed || cp app installed)"), "./installed", WRONG_FLAGS);
    sandbox.fails(HYBRID, 1, &["runs no file that the tuning has changed"]);
}

#[test]
fn a_message_that_cuts_into_the_output_at_a_changing_place_is_no_difference() {
    let run = "./app > sum; cut=$(($$ % 9 + 1)); head -c $cut sum; echo checkpoint >&2; tail -c +$((cut + 1)) sum";
    let result = right_hybrid(&summation(BUILD, run, RIGHT_FLAGS));
    assert_eq!(result["same_output"], true, "{result:#}");
    assert_eq!(result["words_passed_over"], 0, "{result:#}");
}

#[test]
fn printed_times_are_passed_over_and_output_without_a_result_proves_nothing() {
    let run = "echo $(./app)/$(date +%N) >> log; date +%N > stamp";
    let with_result = right_hybrid(&summation(BUILD, run, RIGHT_FLAGS));
    assert_eq!(with_result["same_output"], true, "{with_result:#}");
    assert_eq!(with_result["words_passed_over"], 2, "{with_result:#}");

    let only_time = right_hybrid(&summation(BUILD, "./app > /dev/null; echo Time: $(date +%N)", RIGHT_FLAGS));
    assert!(only_time["same_output"].is_null(), "{only_time:#}");

    // A number that stands in the run's script is no result of the program.
    let sandbox = summation(BUILD, "sh run.sh", RIGHT_FLAGS);
    sandbox.write("run.sh", "./app > /dev/null; echo Solver 2.1 has finished");
    assert!(right_hybrid(&sandbox)["same_output"].is_null());
}

#[test]
fn a_winner_is_compared_within_the_tolerance_that_it_carries() {
    let with_tolerance = |tolerance: &str| {
        let sandbox = summation(BUILD, "./app", WRONG_FLAGS);
        sandbox.write(
            "regions.csv",
            &format!("Region,Back_end,Mid_end,Tolerance\nrounding.c:9,,{WRONG_FLAGS},{tolerance}\n"),
        );
        sandbox
    };
    let result = right_hybrid(&with_tolerance("1e-3"));
    assert_eq!(result["same_output"], true, "{result:#}");
    assert_eq!(result["tolerance"], 1e-3, "{result:#}");
    with_tolerance("1e-9").fails(HYBRID, 4, &["They differ in"]);
}

/// The commands misbehave in the hybrid's place, so that the test does not depend on the processor.
#[test]
#[ignore = "it times for long: scripts/test --long"]
fn a_hybrid_that_crashes_or_does_not_build_or_is_slower_leaves_the_plain_program() {
    let if_tuned = |action: &str| format!("if {IS_TUNED}; then {action}; fi");
    for (build, run, code, words) in [
        (BUILD.into(), format!("./app; {}", if_tuned("kill -SEGV $$")), 1, "hybrid build was ended by SIGSEGV"),
        (format!("{BUILD} && {}", if_tuned("false")), "./app".into(), 1, "plain program is in its place"),
        (BUILD.into(), format!("./app; {}", if_tuned("sleep 1")), 3, "slower"),
    ] {
        let sandbox = summation(&build, &run, RIGHT_FLAGS);
        sandbox.fails(HYBRID, code, &[words]);
        assert_plain_program_is_in_place(&sandbox);
    }
}

#[test]
fn an_interruption_while_the_hybrid_is_unchecked_leaves_the_plain_program() {
    let run = format!("./app; if {IS_TUNED}; then touch ../reached; sleep 100; fi");
    let sandbox = summation(BUILD, &run, WRONG_FLAGS);
    let script = format!("{HYBRID} & while ! test -e ../reached; do sleep 0.05; done; kill $!; wait $!");
    sandbox.fails(&script, 130, &["interrupted"]);
    assert_plain_program_is_in_place(&sandbox);
}

#[test]
fn builds_that_take_turns_each_have_their_own_files_and_the_user_s_are_kept() {
    // Each run checks that nobody else has changed its file, or its program, while it computed.
    let run = "echo $$ > ../owner && before=$(cksum < app) && for i in 1 2 3; do ./app; done && \
               test $(cat ../owner) = $$ && test \"$before\" = \"$(cksum < app)\" && \
               step=$(cat checkpoint) && echo $((step + 1)) > checkpoint && echo run >> log";
    let sandbox = summation(BUILD, run, RIGHT_FLAGS);
    sandbox.ok("echo 41 > checkpoint && echo earlier > log");
    let result = right_hybrid(&sandbox);
    assert_eq!(result["same_output"], true, "{result:#}");
    assert_lacks(result["why_no_turns"].as_str().unwrap_or_default(), "side by side");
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
