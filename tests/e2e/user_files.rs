//! No command overwrites or removes a file of the user's, and the user's commands do not remove ours.

use crate::checks::assert_lacks;
use crate::sandbox::Sandbox;

const MINE: &str = "region,population\nnorth,1200\n";

/// Requires that `command` leaves a file of the user's called `name` alone, and that it replaces its own file of that name.
#[track_caller]
fn assert_spared(sandbox: &Sandbox, name: &str, command: &str) {
    sandbox.write(name, MINE);
    sandbox.fails(command, 1, &[name, "remove it"]);
    assert_eq!(sandbox.read(name), MINE, "{command}");
    sandbox.ok(&format!("rm {name} && {command} && test -s {name} && {command}"));
}

#[test]
fn a_command_replaces_its_own_output_and_no_other_file() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.write("small.c", "int main(void) { return 0; }\n");
    sandbox.ok("cere wrappers ../tools && ../tools/cerec -c -emit-llvm small.c");
    sandbox.ok("../tools/bf-clang -bf-by-func -g small.c -o counted && ./counted > printed");
    for (name, command) in [
        ("regions.csv", "cere regions --static"),
        ("flops.txt", "cere flops -o flops.txt -- true"),
        ("flops.json", "cere flops --json -o flops.json -- true"),
        ("man/cere.1", "cere manpages man"),
        ("sizes/results.csv", "cere size small.c -o sizes"),
        ("sizes/absolute-reduction.svg", "cere size small.c -o sizes"),
        ("other.bc", "../tools/bf-inst small.bc -o other.bc"),
        ("database/experiment.xml", "cere bf2hpctk counted printed -o database"),
        ("cere.json", "cere configure --build-cmd make --run-cmd ./app"),
    ] {
        assert_spared(&sandbox, name, command);
    }
}

#[test]
fn freq_spares_the_files_whose_names_it_would_take() {
    let sandbox = Sandbox::new();
    let source = r#"
        extern "C" __global__ void a(int *p, int n) {
          if (threadIdx.x < n)
            *p = 1;
        }
        int main() { a<<<1, 4>>>(0, 2); }
    "#;
    sandbox.write("k.cu", source);
    assert_spared(&sandbox, "a.out", "cere freq --run k.cu --dot graph --emit-llvm ir");
    for name in ["graph", "ir"] {
        assert_spared(&sandbox, name, "cere freq k.cu --grid 1 --block 4 --arg n=2 --dot graph --emit-llvm ir");
    }
}

#[test]
fn a_log_a_link_and_a_table_of_the_user_s_keep_their_names() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.write("cere.log", MINE);
    sandbox.write("main.csv", MINE);
    sandbox.ok("cere regions --static && cere wrappers ../tools");
    sandbox.ok("CERE_MODE='original --instrument' ../tools/cerec simulation.c -o timed && ./timed 9");
    assert_eq!(sandbox.read("cere.log"), MINE);
    assert_eq!(sandbox.read("main.csv"), MINE);
    sandbox.fails("mkdir bin && ln -s /bin/true bin/cerec && cere wrappers bin", 1, &["link to another program"]);
    sandbox.write(".cere/notes/today", MINE);
    sandbox.ok("cere clean --all && test -s .cere/notes/today && test ! -e .cere/state/survey");
}

#[test]
fn export_replaces_a_codelet_even_a_damaged_one_and_no_other_program() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    let export = "cere export --region tree -o solver";
    sandbox.fails(&format!("cp /bin/ls solver && {export}"), 1, &["solver exists, and is no codelet"]);
    sandbox.ok(&format!("cmp /bin/ls solver && rm solver && {export} && {export}"));
    sandbox.ok(&format!("truncate -s -100 solver && {export} && truncate -s 1000 solver && {export} && ./solver"));
}

#[test]
fn clean_keeps_what_another_shell_can_use() {
    let sandbox = Sandbox::with_program("simulation.c", "$STEPS");
    let first_shell = "export CFLAGS=-O2 STEPS=9;";
    sandbox.ok(&format!("{first_shell} cere capture --region tree"));
    let runs = sandbox.runs();
    let status = sandbox.json("cere status --json");
    assert_eq!(status["build"], "stale", "{status:#}");
    assert_eq!(status["freeable_bytes"], 0, "{status:#}");
    sandbox.ok("cere clean && CFLAGS=-O2 STEPS=8 cere clean");
    sandbox.ok(&format!("{first_shell} cere export --region tree -o codelet"));
    assert_eq!(sandbox.runs(), runs);
}

#[test]
fn a_clean_command_that_sweeps_the_whole_folder_leaves_our_files() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    let sweep = "find . -mindepth 1 ! -name simulation.c -delete";
    sandbox.ok(&format!(
        "cere configure --build-cmd 'cerec -O2 simulation.c -o app' --run-cmd './app 9' --clean-cmd '{sweep}'"
    ));
    sandbox.ok("cere capture --region tree && touch litter");
    let second = sandbox.ok("cere capture --region main_19");
    assert_lacks(&second.stderr, "WARNING");
    assert!(!sandbox.path("litter").exists());
    assert_lacks(&sandbox.ok("cere replay --region tree").stderr, "Capturing");
}

#[test]
fn a_clean_command_that_fails_leaves_no_object_of_an_earlier_build() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok(
        "cere configure --clean-cmd false --run-cmd './app 9' --build-cmd 'test -e app || cerec simulation.c -o app'",
    );
    assert_eq!(sandbox.json("cere trace --json --region tree")["regions"][0]["invocations"], 9);
}
