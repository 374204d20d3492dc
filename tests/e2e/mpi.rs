//! In an MPI program, `cere` traces every rank and captures one of them. A region that calls MPI cannot be replayed.

use crate::checks::{assert_contains, assert_lacks, assert_verified, list, text};
use crate::processes::with_endings;
use crate::sandbox::{Sandbox, program, region_at};

const MPIRUN: &str = "mpirun.openmpi --oversubscribe --mca mpi_yield_when_idle 1 --mca btl self,vader -n 2";

#[test]
fn each_mpi_rank_is_traced_and_one_is_captured() {
    let build = "OMPI_CC=cerec mpicc.openmpi -O2 ranks.c -o app";
    let sandbox = Sandbox::with_parallel_program("ranks.c", build, &format!("{MPIRUN} ./app"));
    check_the_default_rank(&sandbox);
    check_a_chosen_rank(&sandbox);
    check_that_the_chosen_rank_is_remembered(&sandbox);
    sandbox.assert_output_unchanged();
}

fn check_the_default_rank(sandbox: &Sandbox) {
    let result = sandbox.json("cere extract --json --warmup WORKLOAD");
    assert_eq!(result["rank"], 0, "{result:#}");
    let computes = region_at(&result, sandbox.line("ranks.c", "computes"));
    assert_verified(computes);
    assert_eq!(computes["invocations"], 3000, "{result:#}");

    // Rank 0 spends nothing in this loop, though the two ranks together spend much.
    let second = region_at(&result, sandbox.line("ranks.c", "second"));
    assert_contains(text(&second["reason"]), "`--rank 1`");
    assert_eq!(second["coverage"], 0.0, "{result:#}");

    assert_contains(&sandbox.ok("cere profile").stdout, "Added up, the 2 ranks take");
    sandbox.ok("cere report && grep -q 'Times and shares are those of rank 0' project.html && cere clean");
    // Each rank has a trace, with 16 bytes for each invocation.
    for rank in 0..2 {
        let trace = sandbox.path(&format!(".cere/traces/{}.rank{rank}.bin", text(&computes["name"])));
        assert_eq!(trace.metadata().unwrap().len(), 16 * 3000);
    }
}

fn check_a_chosen_rank(sandbox: &Sandbox) {
    let places = sandbox.places("ranks.c", &["computes", "second", "local", "exchanges"]);
    let result = sandbox.json(&format!("cere check-matching --rank 1 --json --warmup WORKLOAD --region '{places}'"));
    for marker in ["computes", "second", "local"] {
        assert_verified(region_at(&result, sandbox.line("ranks.c", marker)));
    }
    let exchanges = region_at(&result, sandbox.line("ranks.c", "exchanges"));
    assert_eq!(exchanges["status"], "io", "{exchanges:#}");
    assert_contains(text(&exchanges["reason"]), "`MPI_Allreduce`");

    let again = sandbox.ok(&format!("cere check-matching --warmup WORKLOAD --region '{places}'")).stderr;
    assert_lacks(&again, "Capturing");
    sandbox.fails(&format!("cere trace --rank 2 --region '{places}'"), 1, &["no rank 2", "ranks 0 to 1"]);
    sandbox.fails("cere profile --rank 2", 1, &["no rank 2"]);
}

fn check_that_the_chosen_rank_is_remembered(sandbox: &Sandbox) {
    let runs = sandbox.runs();
    let status = sandbox.json("cere clean >&2 && cere status --json");
    assert!(status["reason"].is_null(), "{status:#}");
    assert_eq!(status["profile"], "done", "{status:#}");
    let region = sandbox.place("ranks.c", "second");
    let said = sandbox.ok(&format!("cere profile && cere replay --region {region}")).stderr;
    assert_contains(&said, "Using rank 1");
    assert_eq!(sandbox.runs(), runs, "{said}");
}

#[test]
fn srun_gives_each_task_its_rank() {
    let (sandbox, region) = with_endings("srun -p open -N 2 -n 2 ./app well");
    sandbox.write("with_slurm.sh", &program("with_slurm.sh"));
    let command = format!("cere check-matching --rank 1 --json --warmup WORKLOAD --region {region}");
    let result = sandbox.json(&format!("sh with_slurm.sh '{command}'"));
    assert_verified(&result["regions"][0]);
    assert_eq!(result["regions"][0]["invocations"], 50, "{result:#}");
    sandbox.ok("ls .cere/traces/*.rank0.bin .cere/traces/*.rank1.bin");
}

#[test]
fn the_ranks_of_mvapich_and_cray_are_told_apart() {
    let variables = ["MV2_COMM_WORLD_RANK", "MVP_COMM_WORLD_RANK", "PALS_RANKID", "ALPS_APP_PE"];
    let mut run = String::from("PMI_RANK=0 ./app");
    for (name, rank) in variables.iter().zip(1..) {
        run += &format!("; {name}={rank} ./app");
    }
    let sandbox = Sandbox::with_file("main.c", &program("huge_pages.c"), "cerec -O2 main.c -o app", &run);
    sandbox.ok(&format!("cere trace --region {}", sandbox.place("main.c", "reads")));
    for rank in 0..=variables.len() {
        assert_eq!(sandbox.ok(&format!("cat .cere/traces/*.rank{rank}.bin | wc -c")).stdout.trim(), "48");
    }
}

const EXCHANGE: &str = "
    #include <mpi.h>
    unsigned exchange(unsigned own) {
      unsigned sum;
      MPI_Allreduce(&own, &sum, 1, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
      return sum;
    }
";

fn only_calls_of_mpi_communicate(build: &str) {
    let build = format!("export MPICH_CC=cerec; {build}");
    let run = "LD_LIBRARY_PATH=. mpiexec.mpich -n 1 ./app";
    let sandbox = Sandbox::with_file("main.c", &program("parallel/rare_message.c"), &build, run);
    sandbox.write("exchange.c", EXCHANGE);
    let [always, indirectly, never] = sandbox.verdicts("main.c", ["always", "indirectly", "never"]);
    for (region, function) in [(always, "`MPI_Barrier`"), (indirectly, "`MPI_Allreduce`")] {
        assert_eq!(region["status"], "io", "{region:#}");
        assert_contains(text(&region["reason"]), function);
    }
    assert_verified(&never);

    // The invocation that communicates may not be a representative, so only a count in the application is sure to find it.
    let places = sandbox.places("main.c", &["once", "never"]);
    let findings = sandbox.json(&format!("cere io-checker --json --region '{places}'"));
    let with_io: Vec<_> = list(&findings["regions"]).iter().filter(|one| one["io"] == true).collect();
    assert_eq!(with_io.len(), 1, "{findings:#}");
    assert_eq!(with_io[0]["name"], format!("__cere__main_main_{}", sandbox.line("main.c", "once")));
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
