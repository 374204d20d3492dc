//! A result describes the program as it stands, so every file and variable that the build or the run depends on is an
//! input. These tests change one thing at a time, and see whether `cere` measures again.

use crate::checks::{assert_contains, assert_lacks, assert_verified, integer, region_named};
use crate::sandbox::Sandbox;
use Source::{Measured, Reused};
use cere_dumps_format::envelope::{Record, decode};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// The loop on line 3 is entered as many times as `calls` says, so a trace shows which input the run has seen.
const MAIN: &str = "\
long calls(void); volatile int sum;
int main(void) { for (long call = calls(); call; call--)
  for (int i = 0; i < 99; i++) sum++; }
";

/// This text comes before `calls` in its file. `in` returns the number in a file, or 0 if there is no such file.
const PRELUDE: &str = r#"
    #include <dlfcn.h>
    #include <fcntl.h>
    #include <glob.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/mman.h>
    #include <sys/stat.h>
    #include <unistd.h>
    #include <wordexp.h>
    static long in(const char *name) {
      long n = 0;
      FILE *f = fopen(name, "r");
      if (f)
        fscanf(f, "%ld", &n);
      return n;
    }
"#;

/// Makes a project of `MAIN`, in which the function `calls` has this body.
pub fn project(body: &str, run: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", MAIN);
    sandbox.write("calls.c", &format!("{PRELUDE}\nlong calls(void) {{ {body} }}\n"));
    sandbox.configure("cerec -O2 main.c calls.c -o app", run);
    sandbox
}

/// A result comes either from a new run of the program or from the store.
#[derive(Debug, PartialEq)]
pub enum Source {
    Measured,
    Reused,
}

/// Runs the shell text `change` and traces the loop. Returns its number of invocations, and where that came from.
#[track_caller]
pub fn after(sandbox: &Sandbox, change: &str) -> (u64, Source) {
    let runs_before = sandbox.runs();
    let result = sandbox.json(&format!("{change}; cere trace --json --region main.c:3"));
    let source = if sandbox.runs() > runs_before { Measured } else { Reused };
    (integer(&result["regions"][0]["invocations"]), source)
}

#[test]
fn every_file_that_the_run_reads_or_looks_for_is_an_input() {
    let sandbox = project(
        r#"char *mapped = mmap(0, 1, PROT_READ, MAP_SHARED, openat(open("data", O_DIRECTORY), "mapped", O_RDWR), 0);
        long (*plugged)(void) = dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged");
        glob_t parts = {0};
        glob("data/*.part", 0, 0, &parts);
        return in("deck") + in("optional") + atol(mapped) + plugged() + parts.gl_pathc + 1000 * !access("long", F_OK);"#,
        "./app",
    );
    let plugin = |calls| format!("echo 'long plugged(void) {{ return {calls}; }}' | cc -shared -xc - -o plugin.so");
    let start = "mkdir data; echo 1 > small; echo 5 > large; ln -s small deck; echo 10 > data/mapped";
    assert_eq!(after(&sandbox, &format!("{start}; {}", plugin(100))), (111, Measured));
    assert_eq!(after(&sandbox, "touch small notes"), (111, Reused));
    assert_eq!(after(&sandbox, "echo 2 > small"), (112, Measured));
    assert_eq!(after(&sandbox, "ln -sf large deck"), (115, Measured));
    assert_eq!(after(&sandbox, "echo 20 > data/mapped"), (125, Measured));
    assert_eq!(after(&sandbox, &plugin(200)), (225, Measured));
    assert_eq!(after(&sandbox, "echo 2 > optional"), (227, Measured));
    assert_eq!(after(&sandbox, "touch data/a.part"), (228, Measured));
    assert_eq!(after(&sandbox, "touch long"), (1228, Measured));
    assert_eq!(after(&sandbox, "rm long"), (228, Measured));
}

#[test]
fn results_of_one_input_do_not_come_back_for_another() {
    let sandbox = project(r#"return in("deck");"#, "./app");
    assert_eq!(after(&sandbox, "echo 3 > deck"), (3, Measured));
    assert_eq!(after(&sandbox, "echo 4 > deck; rm .cere/state/inputs"), (4, Measured));
}

#[test]
fn a_file_that_the_run_empties_before_reading_it_is_no_input() {
    let sandbox = project(
        r#"fclose(fopen("scratch", "w+"));
        int work = open("work", O_RDWR | O_CREAT, 0644);
        ftruncate(work, 0);
        write(work, "7", 1);
        return in("scratch") + in("work");"#,
        "rm -f result; ./app; echo done > new; mv new result",
    );
    assert_eq!(after(&sandbox, "echo 1 > scratch; echo 100 > work"), (7, Measured));
    assert_eq!(sandbox.ok("cat scratch work result").stdout, "7done\n");
    assert_eq!(after(&sandbox, "echo 2 | tee scratch work result > /dev/null"), (7, Reused));
}

#[test]
fn fortran_s_inputs_are_told_from_its_outputs_though_it_opens_both_alike() {
    let sandbox = project("long steps(void); return steps();", "./app");
    let steps = "
        integer(8) function steps() bind(c)
          open(10, file='deck')
          read(10, *) steps
          close(10)
          open(11, file='result')
          write(11, '(i0)') steps
          close(11)
        end
    ";
    sandbox.write("steps.f90", steps);
    sandbox.configure("ceref -c steps.f90 && cerec -O2 main.c calls.c steps.o -o app", "./app");
    assert_eq!(after(&sandbox, "echo 3 > deck"), (3, Measured));
    assert_eq!(sandbox.read("result"), "3\n");
    assert_eq!(after(&sandbox, "echo other > result; export TERM=vt100 COLUMNS=70"), (3, Reused));
    assert_eq!(after(&sandbox, "echo 4 > deck"), (4, Measured));
    assert_eq!(after(&sandbox, "echo other > result"), (4, Reused));
}

#[test]
fn a_variable_counts_if_it_is_asked_for_or_named_and_its_value_is_not_stored() {
    // The comment in the source and the `trap` in the script mention variables without using them.
    let sandbox = project(
        r#"/* WINDOWID */ return SCALE * in("/dev/stdin") + (getenv("ASKED") ? atol(getenv("ASKED")) : 0);"#,
        "sh run",
    );
    sandbox.write("Makefile", "include rules.mk\napp: main.c\n\tcerec -O2 -DSCALE=$(FACTOR) main.c calls.c -o app\n");
    sandbox.write("rules.mk", "FACTOR ?= 1\n");
    sandbox.write("run", "trap exit TERM; echo ${STEPS:-1} | ./app");
    sandbox.configure("make", "sh run");
    assert_eq!(after(&sandbox, "true"), (1, Measured));
    let terminal = "export TERM=vt100 WINDOWID=7 SSH_TTY=/dev/pts/9 COLUMNS=70 DISPLAY=:1 SHLVL=4 PATH=$PATH:/opt/bin";
    assert_eq!(after(&sandbox, terminal), (1, Reused));
    assert_eq!(after(&sandbox, "export STEPS=3"), (3, Measured));
    assert_eq!(after(&sandbox, "export STEPS=3 FACTOR=2"), (6, Measured));
    assert_eq!(after(&sandbox, "export STEPS=3 FACTOR=2 ASKED=10hunter2"), (16, Measured));
    sandbox.ok("! grep -r hunter2 .cere cere.log cere.json");
    assert_contains(&sandbox.ok("STEPS=3 FACTOR=2 cere status").stdout, "the variable ASKED has changed");
    assert_eq!(after(&sandbox, "export STEPS=3 FACTOR=2"), (6, Measured));
}

#[test]
fn a_program_that_path_leads_to_is_an_input() {
    let sandbox = project(r#"return in("/dev/stdin");"#, "steps | ./app");
    for (folder, steps) in [("few", 2), ("many", 9)] {
        sandbox.write(&format!("{folder}/steps"), &format!("#!/bin/sh\necho {steps}\n"));
    }
    assert_eq!(after(&sandbox, "chmod +x */steps; PATH=$PWD/few:$PATH"), (2, Measured));
    assert_eq!(after(&sandbox, "PATH=$PWD/many:$PWD/few:$PATH"), (9, Measured));
}

#[test]
fn a_run_that_reads_standard_input_is_told_how_to_give_it_a_file() {
    let sandbox = project(r#"long n = 1; if (scanf("%ld", &n) != 1 && getenv("STRICT")) exit(2); return n;"#, "./app");
    let advice = ["reads standard input", "./app < input.txt"];
    sandbox.fails("STRICT=1 cere trace --region main.c:3", 1, &advice);
    sandbox.fails("echo 5 > deck; cere trace --region main.c:3 < deck", 1, &advice);
    sandbox.fails("cere trace --region main.c:3", 0, &advice);
    sandbox.configure("cerec -O2 main.c calls.c -o app", "./app < deck");
    assert_lacks(&sandbox.ok("cere trace --region main.c:3 < deck").stderr, "standard input");
}

#[test]
fn a_run_that_crashes_is_not_kept_even_if_its_command_hides_the_crash() {
    // The driver starts the program in the way that its argument names, and ignores how the program ends.
    let driver = r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(int count, char **words) {
          if (*words[1] == 's')
            system("exec ./app");
          else if (*words[1] == 'p')
            pclose(popen("exec ./app", "w"));
          else if (fork())
            wait(0);
          else
            execl("./app", "app", NULL);
        }
    "#;
    for run in ["./app", "./app | cat", "./app-of system", "./app-of popen", "./app-of fork"] {
        let sandbox = project(r#"if (in("../crash")) atexit(abort); return 5;"#, run);
        sandbox.write("../driver.c", driver);
        sandbox.ok("cc ../driver.c -o app-of");
        sandbox.fails("echo 1 > ../crash; cere trace --region main.c:3", 1, &["SIGABRT", "not the whole run"]);
        assert_eq!(sandbox.json("cere status --json")["regions"], serde_json::json!([]));
    }
}

#[test]
fn another_cere_makes_nothing_stale() {
    let sandbox = project("return 5;", "./app");
    sandbox.ok("cere capture --region main.c:3");
    let builds = sandbox.builds();
    let runs = sandbox.runs();
    // One more byte at its end makes the executable another one.
    let upgrade = "mkdir ../new && cp ../bin/cere ../new && echo >> ../new/cere && rm -r ../.cache";
    sandbox.ok(&format!("{upgrade} && PATH=$HOME/new:$PATH && cere export --region main.c:3 -o codelet"));
    assert_eq!(sandbox.builds(), builds);
    assert_eq!(sandbox.runs(), runs);
}

/// The loop does a hundred times the work while the folder `../slow` exists. A folder is no input, so `cere` cannot
/// know why one run differs from another.
pub const SOMETIMES_SLOW: &str = r#"
    #include <unistd.h>
    volatile long sum;
    int main(void) {
      long count = access("../slow", F_OK) ? 20000 : 2000000;
      for (int call = 0; call < 60; call++)
        for (long i = 0; i < count; i++) // REGION inner
          sum = sum / 3 + i;
    }
"#;

#[test]
fn a_replay_of_other_work_than_was_traced_predicts_nothing() {
    let sandbox = Sandbox::with_main(SOMETIMES_SLOW);
    let region = sandbox.place("main.c", "inner");
    sandbox.ok(&format!("mkdir ../slow && cere trace --region {region} && rmdir ../slow"));
    let replayed = sandbox.json(&format!("cere replay --json --region {region}"));
    assert_verified(&replayed);
    assert!(replayed["predicted_cycles"].is_null(), "{replayed:#}");
    sandbox.fails(&format!("cere export --region {region} -o codelet"), 1, &["far from the region's traced time"]);
    sandbox.ok(&format!("test ! -e codelet && cere export --region {region} --invocation 1 -o codelet"));
}

#[test]
fn what_a_shell_s_text_names_and_the_length_of_a_file_are_inputs() {
    let sandbox = project(
        r#"long steps = 0;
        fscanf(popen("echo $((STEPS))", "r"), "%ld", &steps);
        wordexp_t deck;
        wordexp("$CASE.deck", &deck, 0);
        struct stat mesh;
        stat("mesh", &mesh);
        return steps + in(deck.we_wordv[0]) + mesh.st_size;"#,
        "./app",
    );
    sandbox.ok("echo 10 > a.deck; echo 20 > b.deck; touch mesh");
    assert_eq!(after(&sandbox, "export STEPS=1 CASE=a"), (11, Measured));
    assert_eq!(after(&sandbox, "export STEPS=1 CASE=a OTHER=1"), (11, Reused));
    assert_eq!(after(&sandbox, "export STEPS=2 CASE=a"), (12, Measured));
    assert_eq!(after(&sandbox, "export STEPS=2 CASE=b"), (22, Measured));
    assert_eq!(after(&sandbox, "export STEPS=2 CASE=b; printf 123 > mesh"), (25, Measured));
}

#[test]
fn the_openmp_runtime_s_variables_count_except_those_of_places() {
    let sandbox = project("int kmp_get_blocktime(void); return kmp_get_blocktime();", "./app");
    sandbox.configure("cerec -O2 -fopenmp main.c calls.c -o app", "./app");
    assert_eq!(after(&sandbox, "export KMP_BLOCKTIME=3"), (3, Measured));
    assert_eq!(after(&sandbox, "export KMP_BLOCKTIME=3 OMP_PLACES=cores"), (3, Reused));
    assert_eq!(after(&sandbox, "export KMP_BLOCKTIME=4"), (4, Measured));
}

#[test]
fn a_program_that_writes_many_files_is_measured_without_being_watched() {
    // The loop is entered once in a run whose files are watched, and twice in any other.
    let sandbox = project(
        r#"for (int i = 0; i < 500; i++) {
          char name[32];
          sprintf(name, "frame%d", i);
          fclose(fopen(name, "w"));
        }
        return getenv("CERE_LEDGER") ? 1 : 2;"#,
        "./app",
    );
    assert_eq!(after(&sandbox, "true"), (2, Measured));
}

/// Version 0.1 stored the list of inputs in this form.
#[derive(Serialize, Deserialize)]
struct InputsOfVersion1 {
    basis: u64,
    key: u64,
    files_read: Vec<(OsString, Stamp)>,
    files_named: Vec<OsString>,
    has_run: bool,
}
type Stamp = ((i64, i64), Option<[u8; 32]>);
cere_dumps_format::record!(InputsOfVersion1, b"CEREINPT", "list of inputs");

/// Leaves the list of inputs as version 0.1 wrote it, without the files that the run read.
fn forget_what_was_read(sandbox: &Sandbox) {
    const HEADER_BYTES: usize = 52;
    let path = sandbox.path(".cere/state/inputs");
    let bytes = std::fs::read(&path).unwrap();
    // Later versions only add fields at the end.
    let decoded = (HEADER_BYTES..bytes.len()).find_map(|end| decode(&bytes[HEADER_BYTES..end]).ok());
    let mut inputs: InputsOfVersion1 = decoded.unwrap();
    inputs.files_read.clear();
    std::fs::write(path, inputs.seal()).unwrap();
}

#[test]
fn extract_learns_the_inputs_of_an_earlier_release_s_results_before_it_reports_them() {
    let sandbox = project(r#"return in("deck");"#, "./app");
    let kernel = "
        void kernel(void) {
          static volatile double x;
          for (int i = 0; i < 20000; i++) // REGION kernel
            x = x / 3 + i;
        }
    ";
    let main = "
        long calls(void);
        void kernel(void);
        int main(void) {
          for (long n = calls(); n; n--)
            kernel();
        }
    ";
    sandbox.write("kernel.c", kernel);
    sandbox.write("main.c", main);
    sandbox.configure("cerec -O2 main.c kernel.c calls.c -o app", "./app");
    let line = sandbox.line("kernel.c", "kernel");
    let invocations = || {
        let result = sandbox.json("cere extract --json");
        let region = region_named(&result, &format!("__cere__kernel_kernel_{line}"));
        integer(&region["invocations"])
    };
    sandbox.write("deck", "2000");
    assert_eq!(invocations(), 2000);

    forget_what_was_read(&sandbox);
    let runs = sandbox.runs();
    sandbox.ok(&format!("cere status && cere replay --region kernel.c:{line}"));
    assert_eq!(sandbox.runs(), runs);
    sandbox.write("deck", "2500");
    assert_eq!(invocations(), 2500);
}

#[test]
fn an_edit_shows_beside_an_earlier_release_s_results_and_another_file_costs_no_run() {
    // The second edit makes a new file, as many editors do.
    for edit in ["echo 30 > deck", "sed -i s/20/30/ deck"] {
        let sandbox = project(r#"return in("deck");"#, "./app");
        assert_eq!(after(&sandbox, "echo 20 > deck"), (20, Measured));
        forget_what_was_read(&sandbox);
        assert_eq!(after(&sandbox, "sleep 0.1; echo 1 > answer.json"), (20, Reused));
        assert_eq!(after(&sandbox, edit), (30, Measured), "{edit}");
    }
}

/// The OpenMP runtime opens /dev/shm, where every other OpenMP program on the machine has a file.
#[test]
fn other_files_in_a_folder_that_everyone_writes_to_make_nothing_stale() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok("mkdir -m 1777 ../public");
    sandbox.configure("cerec -O2 simulation.c -o app", "ls ../public > /dev/null; ./app 9");
    sandbox.ok("cere trace --region tree");
    let runs = sandbox.runs();
    sandbox.ok("touch ../public/another && cere trace --region tree");
    assert_eq!(sandbox.runs(), runs);
}
