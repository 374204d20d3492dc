//! Large dumps, millions of invocations, long runs and flat profiles.

use crate::checks::{assert_contains, assert_verified, list};
use crate::sandbox::{Sandbox, program, region_at};

fn with_source(name: &str, run: &str) -> Sandbox {
    Sandbox::with_file("main.c", &program(name), "cerec -O2 main.c -o app", run)
}

fn trace_entries(sandbox: &Sandbox) -> u64 {
    sandbox.ok("cat .cere/traces/*.bin | wc -c").stdout.trim().parse::<u64>().unwrap() / 16
}

#[test]
fn millions_of_invocations_are_sampled_unless_all_are_asked_for() {
    let sandbox = with_source("many_calls.c", "./app 4000000 0");
    let place = sandbox.place("main.c", "add");
    let traced = sandbox.json(&format!("cere trace --json --region {place}"));
    assert_eq!(traced["regions"][0]["invocations"], 4_000_000);
    assert!((120_000..=125_000).contains(&trace_entries(&sandbox)));

    let chosen = sandbox.json(&format!("cere selectinv --json --region {place}"));
    let members: u64 = list(&chosen["representatives"]).iter().map(|one| one["members"].as_u64().unwrap()).sum();
    assert!(members.abs_diff(4_000_000) < 10_000, "{members}");
    assert_verified(&sandbox.json(&format!("cere replay --json --region {place} --repetitions 1")));
    assert_verified(&sandbox.json(&format!("cere replay --json --region {place} --invocation 3999999")));

    sandbox.ok(&format!("cere trace --full --region {place}"));
    assert_eq!(trace_entries(&sandbox), 4_000_000);
}

#[test]
fn a_sample_that_misses_a_costly_invocation_gives_way_to_a_full_trace() {
    let sandbox = with_source("many_calls.c", "./app 1200000 2000000000");
    let done = sandbox.ok(&format!("cere trace --region {}", sandbox.place("main.c", "add")));
    assert_contains(&done.stderr, "misses much of its time");
    assert_eq!(trace_entries(&sandbox), 1_200_000);
}

#[test]
fn a_long_run_is_ended_early_and_leaves_its_files_whole() {
    let sandbox = with_source("long_run.c", "./app");
    let result = sandbox.json("cere extract --json --max-error 100");
    let relax = region_at(&result, sandbox.line("main.c", "relax"));
    assert_verified(relax);
    assert_eq!(relax["invocations"], 2400);
    assert_eq!(sandbox.read("result").lines().count(), 120);
    sandbox.ok("! ls scratch.*");
    // The census and the pairs have been undone, with the files that would count them.
    assert_eq!(sandbox.runs(), 3);
}

/// The shell ends well whatever becomes of the program. The helper bears no mark of the run. And only the second run, which is killed,
/// overwrites `notes`, so no earlier one has shown that.
#[test]
#[ignore = "it times for long: scripts/test --long"]
fn a_run_that_is_ended_in_the_background_is_undone_and_leaves_no_helper() {
    let run = "if env -i /bin/sh -c 'echo >> ../starts; [ $(wc -l < ../starts) = 2 ]'; then echo lost > notes; fi
        env -i /bin/sh -c '/bin/sleep 11; echo >> ../late' &
        ./app &
        wait";
    let sandbox = with_source("long_run.c", run);
    sandbox.write("notes", "mine");
    sandbox.ok("cere extract --max-error 100");
    assert_eq!(sandbox.read("result").lines().count(), 120);
    assert_eq!(sandbox.read("notes"), "mine");
    assert_eq!(sandbox.read("../late").len(), sandbox.runs());
}

/// A loop in `main` calls so many functions that none has a share worth a probe. It carries an array from one step to the next.
fn flat_program() -> String {
    let function = |number| {
        format!(
            "__attribute__((noinline)) double f{number}(double x) {{\n  for (int i = 0; i < 300; i++) x = x / {number}.5 + i;\n  return x;\n}}\n"
        )
    };
    let functions: String = (1..=400).map(function).collect();
    let calls: String = (1..=400).map(|number| format!("    x += f{number}(x) / 4000;\n")).collect();
    format!(
        "#include <stdio.h>\n{functions}int main(void) {{\n  double x = 1, earlier[4];\n  for (int step = 0; step < 1000; step++) {{\n{calls}\
         if (step >= 4) x = (x + earlier[step % 4]) / 3;\n    earlier[step % 4] = x;\n  }}\n  printf(\"%.17g\\n\", x);\n}}\n"
    )
}

#[test]
fn a_flat_profile_is_sliced_by_the_iterations_of_its_loop() {
    let sandbox = Sandbox::with_main(&flat_program());
    sandbox.ok("cere extract --max-error 100 && cere export --slices -o slices");
    let replayed = sandbox.json("./slices --json --repetitions 1");
    assert_verified(&replayed);
    assert!(replayed["application"]["shares"][0]["percent"].as_f64().unwrap() > 80.0, "{replayed:#}");

    let tried = |edit: &str| sandbox.json(&format!("sed -i '{edit}' main.c && (cere try --json || true)"));
    assert_eq!(tried(r"s|for .* x / 1.5 |_Pragma(\x22unroll 7\x22) &|")["status"], "ok");
    assert_eq!(tried("s|f7(x) / 4000|f7(x) / 4001|")["status"], "wrong-result");
}

#[test]
fn an_export_passes_large_blocks_on_but_none_with_another_dumps_pages() {
    let source = include_str!("../../bench/programs/sweep.c");
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 main.c -o app", "./app 40 40 3");
    sandbox.ok("cere capture --region main.c:6 --invocation 1,2");
    sandbox.ok("cere export --region main.c:6 --invocation 2 -o codelet");
    assert_verified(&sandbox.json("./codelet --json --repetitions 3"));
    let codelet = cere_dumps_format::codelet::Codelet::open(&sandbox.path("codelet")).unwrap();
    let dump = &codelet.index.members[0].dump;
    assert!(codelet.verbatim_pages(dump).count() > 9000);
    for (position, &block) in dump.blocks.iter().enumerate().filter(|(_, block)| !dump.names.blocks.contains(block)) {
        let slots = dump.pages.iter().filter(|page| page.block as usize == position).map(|page| page.slot);
        assert_eq!(codelet.pages_in(block), Some(std::collections::BTreeSet::from_iter(slots).len() as u64));
    }
}

#[test]
fn a_run_is_not_too_short_because_many_threads_share_its_time() {
    let source = r#"
        int main(void) {
        #pragma omp parallel num_threads(64) // REGION team
          for (volatile int round = 0; round < 12000000; round++) {}
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 -fopenmp main.c -o app", "./app");
    let profile = sandbox.json("CERE_ALLOW_BUSY=1 OMP_WAIT_POLICY=passive cere profile --json");
    assert_eq!(region_at(&profile, sandbox.line("main.c", "team"))["kind"], "openmp");
}

/// Each page that a clone has shared faults when the application next writes it.
#[test]
fn a_large_block_that_shares_its_mapping_with_the_threads_variables_stays_out_of_the_clone() {
    let sandbox = with_source("large_block.c", "./app");
    let region = sandbox.place("main.c", "mix");
    sandbox.ok(&format!("cere capture --region {region} --invocation 1"));
    let faults: u64 = sandbox.read("faults").trim().parse().unwrap();
    assert!(faults < 1000, "{faults} of 16,384 pages");
    assert_verified(&sandbox.json(&format!("cere replay --json --region {region} --invocation 1")));
}

/// The compiler warns of each file that it really compiles.
#[test]
fn the_census_compiles_only_the_units_that_hold_its_regions() {
    let main = format!("#warning hot\n{}", program("many_calls.c"));
    let build = "(cerec -O2 -c main.c && cerec -O2 -MD -MF cold.Tpo -c cold.c && mv cold.Tpo cold.Po) 2>> ../warnings && cerec *.o -o app";
    let sandbox = Sandbox::with_file("main.c", &main, build, "./app 50 200000000");
    sandbox.write("cold.c", "#warning cold\nint unused(int x) { return x + 1; }\n");
    sandbox.ok("cere extract --max-error 100");
    let compiled = |name: &str| sandbox.read("../warnings").matches(&format!("warning: {name}")).count();
    assert_eq!([compiled("hot"), compiled("cold")], [sandbox.builds(), sandbox.builds() - 1]);
}

#[test]
fn a_command_that_the_build_repeats_with_another_header_is_compiled_each_time() {
    let compile = "echo \"#define NAME $name\" > name.h && cerec -O2 -c cold.c && mv cold.o $name.o";
    let main = format!("int one(void), two(void), (*both[])(void) = {{one, two}};\n{}", program("many_calls.c"));
    let build = format!("for name in one two; do {compile}; done && cerec -O2 main.c one.o two.o -o app");
    let sandbox = Sandbox::with_file("main.c", &main, &build, "./app 50 200000000");
    sandbox.write("cold.c", "#include \"name.h\"\nint NAME(void) { return 1; }\n");
    let result = sandbox.json("cere extract --json --max-error 100");
    assert!(result["matched_coverage"].as_f64().unwrap() > 50.0, "{result:#}");
}

#[test]
fn a_large_program_keeps_its_own_advice_on_forks() {
    for advice in ["MADV_NORMAL", "MADV_WIPEONFORK", "MADV_DONTFORK"] {
        let build = format!("cerec -O2 -DADVICE={advice} main.c -o app");
        let sandbox = Sandbox::with_file("main.c", &program("large_advised.c"), &build, "./app");
        let region = sandbox.place("main.c", "add");
        sandbox.ok(&format!("cere capture --region {region} --invocation 2"));
        assert_verified(&sandbox.json(&format!("cere replay --json --region {region} --invocation 2")));
        sandbox.assert_output_unchanged();
    }
}
