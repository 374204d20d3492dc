//! Programs and machines that differ from the usual ones: in their stacks, limits, linker, MPI, pages or glibc.

use crate::sandbox::{Sandbox, marked, program, region_at, repository};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

/// Holds a file of `tests/programs` as `main.c`.
fn holding(name: &str, build: &str, run: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", &program(name));
    sandbox.configure(build, run);
    sandbox
}

fn line(sandbox: &Sandbox, marker: &str) -> usize {
    marked(&sandbox.read("main.c"), marker)
}

/// The verdict on each marked region. `before` is shell text in front of the command.
fn verdicts<const N: usize>(sandbox: &Sandbox, before: &str, markers: [&str; N]) -> [Value; N] {
    let lines = markers.map(|marker| line(sandbox, marker));
    let places = lines.map(|line| format!("main.c:{line}")).join(";");
    let result = sandbox.json(&format!("{before} cere check-matching --json --warmup WORKLOAD --region '{places}'"));
    lines.map(|line| region_at(&result, line).clone())
}

#[test]
fn a_program_on_small_stacks_is_sampled_and_captured_and_keeps_its_alternate_stack() {
    let sandbox = Sandbox::with_program("small_stacks.c", "");
    let line = marked(&program("small_stacks.c"), "stirs");
    let profile = sandbox.json("cere profile --json");
    assert!(region_at(&profile, line)["coverage"].as_f64() > Some(80.0), "{profile:#}");
    for invocation in [100, 12_100] {
        sandbox.ok(&format!("cere replay --repetitions 1 --region small_stacks.c:{line} --invocation {invocation}"));
    }
    sandbox.assert_output_unchanged();
    assert!(sandbox.outputs()[0].contains("had none: 1, on its own: 1"));
}

#[test]
fn a_program_that_fills_most_of_its_address_space_is_captured_whatever_the_stack_limit() {
    for stack in ["8192", "\"$(ulimit -H -s)\""] {
        let run = "KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 ./app";
        let sandbox = holding("most_of_the_space.c", "cerec -O2 -fopenmp main.c -o app", run);
        let limits = format!("ulimit -v 1900000; ulimit -s {stack};");
        let regions = verdicts(&sandbox, &limits, ["serial", "parallel"]);
        assert!(regions.iter().all(|region| region["verified"] == true), "{regions:#?}");
        sandbox.ok(&format!("{limits} cere replay --repetitions 1 --threads 3 --region {}", regions[1]["name"]));
    }
}

#[test]
fn the_profile_of_a_small_program_from_lld_names_the_loop_that_runs() {
    let sandbox = Sandbox::new();
    let source = "volatile unsigned cells[4096];\n\
        void never(void) { for (int i = 0; i < 9; i++) __asm__ volatile(\".fill 5000, 1, 0x90\"); }\n\
        __attribute__((noinline)) void stir(void) { for (int i = 1; i < 4096; i++) cells[i] = cells[i - 1] % i + 9; }\n\
        int main(void) {\n  for (int call = 0; call < 15000; call++) stir();\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 -fuse-ld=lld main.c -o app", "./app");
    let profile = sandbox.json("cere profile --json");
    let share_at = |line: u64| {
        let here = profile["regions"].as_array().unwrap().iter().filter(|region| region["line"] == line);
        here.map(|region| region["coverage"].as_f64().unwrap()).fold(0.0, f64::max)
    };
    assert!(share_at(3) > 90.0 && share_at(2) == 0.0, "{profile:#}");
}

const EXCHANGE: &str = "#include <mpi.h>\nunsigned exchange(unsigned own) {\n  unsigned sum;\n  \
                        MPI_Allreduce(&own, &sum, 1, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);\n  return sum;\n}\n";

fn only_calls_of_mpi_communicate(build: &str) {
    let build = format!("export MPICH_CC=cerec; {build}");
    let sandbox = holding("parallel/rare_message.c", &build, "LD_LIBRARY_PATH=. mpiexec.mpich -n 1 ./app");
    sandbox.write("exchange.c", EXCHANGE);
    let [always, indirectly, never] = verdicts(&sandbox, "", ["always", "indirectly", "never"]);
    for (region, function) in [(always, "`MPI_Barrier`"), (indirectly, "`MPI_Allreduce`")] {
        assert!(region["status"] == "io" && region["reason"].as_str().unwrap().contains(function), "{region:#}");
    }
    assert_eq!(never["verified"], true, "{never:#}");
    // No representative need be the invocation that communicates, so only counting in the application is sure to find it.
    let places = ["once", "never"].map(|marker| format!("main.c:{}", line(&sandbox, marker))).join(";");
    let findings = sandbox.json(&format!("cere io-checker --json --region '{places}'"));
    let with_io: Vec<_> = findings["regions"].as_array().unwrap().iter().filter(|one| one["io"] == true).collect();
    let name = format!("__cere__main_main_{}", line(&sandbox, "once"));
    assert!(with_io.len() == 1 && with_io[0]["name"] == name, "{findings:#}");
    sandbox.assert_output_unchanged();
}

#[test]
fn a_call_of_mpi_is_seen_through_a_library_with_mpi_in_its_name() {
    only_calls_of_mpi_communicate(
        "mpicc.mpich -O2 -shared -fPIC exchange.c -o libcompiled.so && mpicc.mpich -O2 main.c -L. -lcompiled -o app",
    );
}

#[test]
fn a_call_of_a_statically_linked_mpi_is_seen() {
    only_calls_of_mpi_communicate(
        "mpicc.mpich -O2 main.c exchange.c -l:libmpich.a -l:libhwloc.so.15 -l:libucp.so.0 -l:libucs.so.0 -lm \
         -Wl,--as-needed -o app",
    );
}

#[test]
fn the_ranks_of_mvapich_and_cray_are_told_apart() {
    let variables = ["MV2_COMM_WORLD_RANK", "MVP_COMM_WORLD_RANK", "PALS_RANKID", "ALPS_APP_PE"];
    let run: Vec<_> = variables.iter().zip(1..).map(|(name, rank)| format!("{name}={rank} ./app")).collect();
    let sandbox = holding("huge_pages.c", "cerec -O2 main.c -o app", &format!("PMI_RANK=0 ./app; {}", run.join("; ")));
    sandbox.ok(&format!("cere trace --region main.c:{}", line(&sandbox, "reads")));
    for rank in 0..=variables.len() {
        assert_eq!(sandbox.ok(&format!("cat .cere/traces/*.rank{rank}.bin | wc -c")).stdout.trim(), "48");
    }
}

#[test]
fn a_replay_gets_its_huge_pages_on_an_older_kernel_or_gives_no_time() {
    let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if !setting.contains("[always]") && !setting.contains("[madvise]") {
        return eprintln!("skipped: this machine has no transparent huge pages");
    }
    let sandbox = holding("huge_pages.c", "cerec -O2 main.c -o app", "./app");
    sandbox.ok(&format!("cere export --region main.c:{} -o codelet", line(&sandbox, "reads")));
    sandbox.ok("cc main.c -o as-if && ./as-if no-collapse ./codelet");
    sandbox.fails("./as-if no-huge-pages ./codelet", 1, &["huge pages", "CERE_SMALL_PAGES"]);
    sandbox.ok("CERE_SMALL_PAGES=1 ./as-if no-huge-pages ./codelet");

    // Without randomisation, the worker's libraries lie on the application's, so it has to start again.
    sandbox.ok(&format!("rm -r .cere && setarch -R cere export --region main.c:{} -o fixed", line(&sandbox, "reads")));
    sandbox.ok("CERE_SMALL_PAGES=1 setarch -R ./as-if no-huge-pages ./fixed");
}

#[test]
fn a_region_that_uses_amx_tiles_is_verified() {
    if !std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("amx_int8") {
        return eprintln!("skipped: this processor has no AMX");
    }
    let sandbox = Sandbox::with_program("amx.c", "");
    let line = marked(&program("amx.c"), "multiplies");
    let report = sandbox.json(&format!("cere replay --json --repetitions 2 --region amx.c:{line} --invocation 2"));
    assert_eq!(report["verified"], true, "{report:#}");
    sandbox.assert_output_unchanged();
}

fn threads_are_verified_with_the_glibc_of(release: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("glibc-{release}"));
    assert!(
        Command::new(repository().join("scripts/fetch-glibc")).arg(release).arg(&folder).status().unwrap().success()
    );
    let link = "-Wl,--dynamic-linker=$HOME/glibc/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,$HOME/glibc";
    let build = format!("cerec -O2 -fopenmp main.c -o app {link}");
    let sandbox = holding("parallel/wandering.c", &build, "KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 ./app");
    assert!(Command::new("cp").arg("-r").arg(folder).arg(sandbox.path("../glibc")).status().unwrap().success());

    let [clock, steady @ ..] = verdicts(&sandbox, "", ["clock", "moves", "scratch", "thread"]);
    assert!(steady.iter().all(|region| region["verified"] == true), "{steady:#?}");
    assert!(clock["verified"] == false && clock["reason"].as_str().unwrap().contains("different bytes"), "{clock:#}");
    sandbox.ok(&format!("cere replay --repetitions 1 --threads 1,3 --region {}", steady[1]["name"]));
    sandbox.write("flags.csv", "id,mid_end,back_end\n0,-O0,\n");
    let tried = sandbox.json(&format!("cere flag --json --repetitions 1 --region {} flags.csv", steady[2]["name"]));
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
    let sandbox = Sandbox::new();
    let source = "#include <unistd.h>\nvolatile int sum;\nint main(void) {\n  \
                  int calls = access(\"../longer\", F_OK) == 0 ? 60 : 30;\n  for (int call = 0; call < calls; call++)\n    \
                  for (int i = 0; i < 1000 * calls; i++) sum += i;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    sandbox.ok("cere trace --region main.c:6 && mkdir ../longer");
    sandbox.fails("cere replay --region main.c:6", 1, &["ran 30 times, and then 60", "check-matching"]);
    sandbox.ok("cere replay --region main.c:6 --invocation 3");
}
