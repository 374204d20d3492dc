//! Threads, shared libraries, MPI ranks, and programs that end badly or never.

use crate::sandbox::{Sandbox, marked, program, region_at};

const MPIRUN: &str = "mpirun.openmpi --oversubscribe --mca mpi_yield_when_idle 1 --mca btl self,vader -n 2";

fn holding(name: &str, build: &str, run: &str) -> (Sandbox, impl Fn(&str) -> usize + use<>) {
    let (sandbox, source) = (Sandbox::new(), program(&format!("parallel/{name}")));
    sandbox.write(name, &source);
    sandbox.configure(build, run);
    (sandbox, move |marker: &str| marked(&source, marker))
}

#[test]
fn a_loop_that_several_threads_run_at_once_is_found_counted_and_captured() {
    let (sandbox, line) = holding("threads.cpp", "cerec++ -O2 -pthread threads.cpp -o app", "./app");
    let result = sandbox.json("cere extract --json --warmup WORKLOAD");
    let region = region_at(&result, line("shared"));
    assert!(region["verified"] == true && region["invocations"] == 15_000, "{result:#}");
    assert!(result["matched_coverage"].as_f64() <= Some(100.0) && region["coverage"].as_f64() <= Some(100.0));
    // The middle of each thread's invocations.
    sandbox.ok(&format!("cere capture --region {} --invocation 2500,7500,12500", region["name"]));
    sandbox.assert_output_unchanged();
    assert!(sandbox.outputs()[0].contains("woken 0 times"));
}

#[test]
fn a_thread_that_waits_takes_no_share_from_one_that_computes() {
    let (sandbox, line) = holding("waits.c", "cerec -O2 -pthread waits.c -o app", "./app");
    let places = format!("waits.c:{};waits.c:{}", line("works"), line("waits"));
    let [traced, sampled] = [&format!("trace --region '{places}'"), "profile"]
        .map(|command| sandbox.json(&format!("cere {command} --json")));
    let works = region_at(&sampled, line("works"));
    let own = traced["regions"].as_array().unwrap().iter().find(|one| one["name"] == works["name"]).unwrap();
    assert!((own["coverage"].as_f64().unwrap() - works["coverage"].as_f64().unwrap()).abs() < 0.1, "{traced:#}");
}

#[test]
fn regions_are_found_in_libraries_that_are_linked_or_loaded_by_python() {
    let python = "python3 -c 'import ctypes; stir = ctypes.CDLL(\"./libstir.so\").stir; print(max(stir() for _ in range(2000)))'";
    let linked = "&& echo 'unsigned stir(void); int main(void) { for (int i = 0; i < 2000; i++) stir(); }' > main.c && \
                  cc main.c -L. -lstir -o app";
    for (flags, then, run, marker) in [
        ("", linked, "LD_LIBRARY_PATH=. ./app; echo $?", "loop"),
        ("", "", python, "loop"),
        ("-fopenmp", "", &format!("KMP_BLOCKTIME=1 OMP_NUM_THREADS=2 {python}"), "parallel"),
    ] {
        let (sandbox, line) =
            holding("library.c", &format!("cerec -O2 {flags} -fPIC -shared library.c -o libstir.so {then}"), run);
        let result = sandbox.json("cere extract --json --warmup WORKLOAD");
        let region = region_at(&result, line(marker));
        assert!(region["verified"] == true && region["invocations"] == 2000, "{run}: {result:#}");
        let threads = if flags.is_empty() { "1" } else { "1,3" };
        sandbox.assert_output_unchanged();
        sandbox.ok(&format!(
            "cere export --region {} -o codelet && rm libstir.so && ./codelet --threads {threads}",
            region["name"]
        ));
    }
}

#[test]
fn a_run_that_goes_on_in_another_process_is_whole_and_one_that_dies_is_not() {
    let (sandbox, line) = holding("endings.c", "cerec -O2 endings.c -o app", "./app $ENDING");
    let region = format!("--region endings.c:{}", line("works"));
    for (ending, signal) in [("crash", "SIGSEGV"), ("kill", "SIGKILL")] {
        sandbox.fails(&format!("ENDING={ending} cere trace {region}"), 1, &[signal, "--stop-early"]);
    }
    sandbox.ok(&format!(
        "export ENDING=crash; cere capture --stop-early --invocation 9 {region} && cere replay --invocation 9 {region}"
    ));
    for (ending, invocations) in [("daemon", 50), ("exec", 100)] {
        let done = sandbox.ok(&format!(
            "ENDING={ending} cere check-matching --json --warmup WORKLOAD --region endings.c:{}",
            line("works")
        ));
        let region = &serde_json::from_str::<serde_json::Value>(&done.stdout).unwrap()["regions"][0];
        assert!(region["verified"] == true && region["invocations"] == invocations, "{ending}: {region:#}");
        assert!(!done.stderr.contains("was ended by"), "{}", done.stderr);
        assert!(!done.stderr.contains("not repeatable"), "{}", done.stderr);
    }
}

#[test]
fn a_parent_that_waits_and_runs_no_exit_handlers_takes_no_share() {
    let (sandbox, line) = holding("endings.c", "cerec -O2 endings.c -o app", "./app parent");
    let traced = sandbox.json(&format!("cere trace --json --region endings.c:{}", line("works")));
    assert!(traced["regions"][0]["coverage"].as_f64() > Some(60.0), "{traced:#}");
}

#[test]
fn children_are_numbered_in_the_order_of_their_forks() {
    let (sandbox, line) = holding("siblings.c", "cerec -O2 siblings.c -o app", "./app");
    let region = format!("--region siblings.c:{}", line("works"));
    sandbox.ok(&format!("cere trace {region} && mkdir ../other"));
    let done = sandbox.ok(&format!("cere capture {region} --invocation 1,2,3,4"));
    assert!(!done.stderr.contains("not repeatable"), "{}", done.stderr);
}

#[test]
fn a_pool_that_shares_its_jobs_out_otherwise_is_named_as_the_cause() {
    let (sandbox, line) = holding("pool.c", "cerec -O2 -pthread pool.c -o app", "./app");
    let region = format!("--region pool.c:{}", line("job"));
    sandbox.ok(&format!("cere trace {region}"));
    let done = sandbox
        .ok(&format!("mkdir ../other && cere capture {region} --invocation 2 && cere replay {region} --invocation 2"));
    assert!(done.stderr.contains("ran 30 times on one thread, and then 28"), "{}", done.stderr);
    sandbox.fails(&format!("cere replay {region} --invocation 30"), 1, &["did not reach", "one worker"]);
}

#[test]
fn a_capture_can_stop_a_program_that_never_ends() {
    let (sandbox, line) = holding("endings.c", "cerec -O2 endings.c -o app", "./app $ENDING; touch ended");
    let region = format!("--region endings.c:{}", line("works"));
    sandbox.ok(&format!("ENDING=never cere capture --stop-early {region} --invocation 700,9 && test ! -e ended"));
    assert_eq!(sandbox.json(&format!("ENDING=never cere replay --json {region} --invocation 700"))["verified"], true);
    sandbox.ok(&format!("ENDING=never cere export {region} --invocation 9 -o codelet && ./codelet"));

    sandbox.configure("cerec -O2 endings.c -o app", "timeout 0.5 ./app never; touch ended");
    sandbox.ok(&format!(
        "cere trace {region} && rm ended && cere capture --stop-early {region} --invocation 2 && test ! -e ended"
    ));
}

#[test]
fn each_mpi_rank_is_traced_and_one_is_captured() {
    let (sandbox, line) =
        holding("ranks.c", "OMPI_CC=cerec mpicc.openmpi -O2 ranks.c -o app", &format!("{MPIRUN} ./app"));
    let result = sandbox.json("cere extract --json --warmup WORKLOAD");
    let computes = region_at(&result, line("computes"));
    assert!(computes["verified"] == true && computes["invocations"] == 3000, "{result:#}");
    assert!(region_at(&result, line("second"))["reason"].as_str().unwrap().contains("`--rank 1`"), "{result:#}");
    // Rank 0 spends nothing in that loop, though the two ranks together spend much.
    assert!(result["rank"] == 0 && region_at(&result, line("second"))["coverage"] == 0.0, "{result:#}");
    assert!(sandbox.ok("cere profile").stdout.contains("Added up, the 2 ranks take"));
    sandbox.ok("cere report && grep -q 'Times and shares are those of rank 0' project.html && cere clean");
    for rank in 0..2 {
        let trace = sandbox.path(&format!(".cere/traces/{}.rank{rank}.bin", computes["name"].as_str().unwrap()));
        assert_eq!(trace.metadata().unwrap().len(), 16 * 3000);
    }

    let places =
        ["computes", "second", "local", "exchanges"].map(|marker| format!("ranks.c:{}", line(marker))).join(";");
    let result = sandbox.json(&format!("cere check-matching --rank 1 --json --warmup WORKLOAD --region '{places}'"));
    assert!(
        ["computes", "second", "local"].iter().all(|marker| region_at(&result, line(marker))["verified"] == true),
        "{result:#}"
    );
    let exchanges = region_at(&result, line("exchanges"));
    assert!(
        exchanges["status"] == "io" && exchanges["reason"].as_str().unwrap().contains("`MPI_Allreduce`"),
        "{exchanges:#}"
    );
    let again = sandbox.ok(&format!("cere check-matching --warmup WORKLOAD --region '{places}'")).stderr;
    assert!(!again.contains("Capturing"), "{again}");
    sandbox.fails(&format!("cere trace --rank 2 --region '{places}'"), 1, &["no rank 2", "ranks 0 to 1"]);
    sandbox.fails("cere profile --rank 2", 1, &["no rank 2"]);
    let (runs, status) = (sandbox.outputs().len(), sandbox.json("cere clean >&2 && cere status --json"));
    assert!(status["reason"].is_null() && status["profile"] == "done", "{status:#}");
    let said = sandbox.ok(&format!("cere profile && cere replay --region ranks.c:{}", line("second"))).stderr;
    assert!(said.contains("Using rank 1") && sandbox.outputs().len() == runs, "{said}");
    sandbox.assert_output_unchanged();
}

#[test]
fn srun_gives_each_task_its_rank() {
    let (sandbox, line) = holding("endings.c", "cerec -O2 endings.c -o app", "srun -p open -N 2 -n 2 ./app well");
    sandbox.write("with_slurm.sh", &program("with_slurm.sh"));
    let command = format!("cere check-matching --rank 1 --json --warmup WORKLOAD --region endings.c:{}", line("works"));
    let result = sandbox.json(&format!("sh with_slurm.sh '{command}'"));
    assert!(result["regions"][0]["verified"] == true && result["regions"][0]["invocations"] == 50, "{result:#}");
    sandbox.ok("ls .cere/traces/*.rank0.bin .cere/traces/*.rank1.bin");
}
