//! These tests use programs and machines that differ from the usual ones in their stacks, limits, linker, pages,
//! processor or glibc.

use crate::checks::{assert_contains, assert_verified, list, number, text};
use crate::sandbox::{Sandbox, program, region_at, repository};
use std::path::Path;
use std::process::Command;

#[test]
fn a_program_on_small_stacks_is_sampled_and_captured_and_keeps_its_alternate_stack() {
    let sandbox = Sandbox::with_program("small_stacks.c", "");
    let line = sandbox.line("small_stacks.c", "stirs");
    let profile = sandbox.json("cere profile --json");
    assert!(number(&region_at(&profile, line)["coverage"]) > 80.0, "{profile:#}");
    for invocation in [100, 12_100] {
        sandbox.ok(&format!("cere replay --repetitions 1 --region small_stacks.c:{line} --invocation {invocation}"));
    }
    sandbox.assert_output_unchanged();
    assert_contains(&sandbox.outputs()[0], "had none: 1, on its own: 1");
}

#[test]
fn a_program_that_fills_most_of_its_address_space_is_captured_whatever_the_stack_limit() {
    for stack in ["8192", "\"$(ulimit -H -s)\""] {
        let build = "cerec -O2 -fopenmp main.c -o app";
        let run = "KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 ./app";
        let sandbox = Sandbox::with_file("main.c", &program("most_of_the_space.c"), build, run);
        let limits = format!("ulimit -v 1900000; ulimit -s {stack};");
        let [serial, parallel] = sandbox.verdicts_after(&limits, "main.c", ["serial", "parallel"]);
        assert_verified(&serial);
        assert_verified(&parallel);
        sandbox.ok(&format!("{limits} cere replay --repetitions 1 --threads 3 --region {}", parallel["name"]));
    }
}

#[test]
fn the_profile_of_a_small_program_from_lld_names_the_loop_that_runs() {
    // Each function shares a line with its loop, so it does not matter which of the two the profile lists.
    let source = r#"
        volatile unsigned cells[4096];
        void never(void) { for (int i = 0; i < 9; i++) __asm__ volatile(".fill 5000, 1, 0x90"); } // REGION never
        __attribute__((noinline)) void stir(void) { for (int i = 1; i < 4096; i++) cells[i] = cells[i - 1] % i + 9; } // REGION stirs
        int main(void) {
          for (int call = 0; call < 15000; call++)
            stir();
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O2 -fuse-ld=lld main.c -o app", "./app");
    let profile = sandbox.json("cere profile --json");
    let share_of = |marker: &str| {
        let line = sandbox.line("main.c", marker);
        let on_line = list(&profile["regions"]).iter().filter(|region| region["line"] == line);
        on_line.map(|region| number(&region["coverage"])).fold(0.0, f64::max)
    };
    assert!(share_of("stirs") > 90.0, "{profile:#}");
    assert_eq!(share_of("never"), 0.0, "{profile:#}");
}

#[test]
fn a_replay_gets_its_huge_pages_on_an_older_kernel_or_gives_no_time() {
    let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if !setting.contains("[always]") && !setting.contains("[madvise]") {
        eprintln!("skipped: this machine has no transparent huge pages");
        return;
    }
    let sandbox = Sandbox::with_main(&program("huge_pages.c"));
    let region = sandbox.place("main.c", "reads");
    sandbox.ok(&format!("cere export --region {region} -o codelet"));
    // Given arguments, the same program runs a command as if the kernel lacked a feature.
    sandbox.ok("cc main.c -o as-if && ./as-if no-collapse ./codelet");
    sandbox.fails("./as-if no-huge-pages ./codelet", 1, &["huge pages", "CERE_SMALL_PAGES"]);
    sandbox.ok("CERE_SMALL_PAGES=1 ./as-if no-huge-pages ./codelet");

    // Without randomisation, the worker's libraries lie on the application's, so it has to start again.
    sandbox.ok(&format!("rm -r .cere && setarch -R cere export --region {region} -o fixed"));
    sandbox.ok("CERE_SMALL_PAGES=1 setarch -R ./as-if no-huge-pages ./fixed");
}

#[test]
fn a_region_that_uses_amx_tiles_is_verified() {
    if !std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("amx_int8") {
        eprintln!("skipped: this processor has no AMX");
        return;
    }
    let sandbox = Sandbox::with_program("amx.c", "");
    let region = sandbox.place("amx.c", "multiplies");
    assert_verified(&sandbox.json(&format!("cere replay --json --repetitions 2 --region {region} --invocation 2")));
    sandbox.assert_output_unchanged();
}

fn threads_are_verified_with_the_glibc_of(release: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("glibc-{release}"));
    let fetched = Command::new(repository().join("scripts/fetch-glibc")).arg(release).arg(&folder).status();
    assert!(fetched.unwrap().success());
    let link = "-Wl,--dynamic-linker=$HOME/glibc/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,$HOME/glibc";
    let build = format!("cerec -O2 -fopenmp main.c -o app {link}");
    let run = "KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 ./app";
    let sandbox = Sandbox::with_file("main.c", &program("parallel/wandering.c"), &build, run);
    let copied = Command::new("cp").arg("-r").arg(folder).arg(sandbox.path("../glibc")).status();
    assert!(copied.unwrap().success());

    let [clock, moves, scratch, thread] = sandbox.verdicts("main.c", ["clock", "moves", "scratch", "thread"]);
    assert_verified(&moves);
    assert_verified(&scratch);
    assert_verified(&thread);
    assert_eq!(clock["verified"], false, "{clock:#}");
    assert_contains(text(&clock["reason"]), "different bytes");
    sandbox.ok(&format!("cere replay --repetitions 1 --threads 1,3 --region {}", scratch["name"]));
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n");
    let tried = sandbox.json(&format!("cere flag --json --repetitions 1 --region {} flags.csv", thread["name"]));
    assert_eq!(tried["regions"][0]["variants"][0]["status"], "ok", "{tried:#}");
}

#[test]
fn threads_are_verified_with_glibc_2_41() {
    threads_are_verified_with_the_glibc_of("trixie");
}

#[test]
fn threads_are_verified_with_the_newest_glibc() {
    threads_are_verified_with_the_glibc_of("sid");
}

#[test]
fn a_region_whose_count_changes_between_runs_gets_no_unchecked_prediction() {
    let source = r#"
        #include <unistd.h>
        volatile int sum;
        int main(void) {
          int calls = access("../longer", F_OK) == 0 ? 60 : 30;
          for (int call = 0; call < calls; call++)
            for (int i = 0; i < 1000 * calls; i++) // REGION inner
              sum += i;
        }
    "#;
    let sandbox = Sandbox::with_main(source);
    let region = sandbox.place("main.c", "inner");
    sandbox.ok(&format!("cere trace --region {region} && mkdir ../longer"));
    sandbox.fails(&format!("cere replay --region {region}"), 1, &["ran 30 times, and then 60", "check-matching"]);
    sandbox.ok(&format!("cere replay --region {region} --invocation 3"));
}
