//! Bad input gets one message that names the cause and the next step, and loses nothing.

use crate::sandbox::Sandbox;

#[test]
fn commands_that_fail_are_explained_and_keep_earlier_results() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok("cere capture --region tree");
    let (config, runs) = (sandbox.read("cere.json"), sandbox.outputs().len());
    sandbox.fails(
        "cere extract --build-cmd 'cerec absent.c'",
        1,
        &["the build command `cerec absent.c` failed", "no such file"],
    );
    sandbox.fails(
        "cere extract --build-cmd 'cc simulation.c -o other'",
        1,
        &["compiled nothing with cerec", "make CC=cerec"],
    );
    sandbox.fails("cere extract --run-cmd 'echo no input; exit 7'", 1, &["exit status: 7", "    no input"]);
    sandbox.fails("cere extract --run-cmd 'sleep 0'", 1, &["started no program that the wrappers compiled"]);
    assert_eq!(sandbox.read("cere.json"), config);
    sandbox.ok("cere replay --region tree");
    assert_eq!(sandbox.outputs().len(), runs);
}

#[test]
fn a_build_that_does_not_compile_again_is_noticed() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok("cere configure --clean-cmd true --run-cmd './app 9' --build-cmd 'cerec -c -xc /dev/null; test -e app || cerec simulation.c -o app'");
    sandbox.fails("cere trace --region tree", 1, &["did not compile", "simulation.c again", "--clean-cmd"]);
}

#[test]
fn unknown_regions_and_invocations_are_named_with_what_exists() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.fails(
        "cere trace --region __cere__simulaton_tree_12",
        1,
        &["no region is called", "nearest are:\n    __cere__simulation_tree_12 "],
    );
    sandbox.fails("cere trace --region main_2", 1, &["fits 2 regions", "__cere__simulation_main_22"]);
    sandbox.fails("cere trace --region simulation.c:999", 1, &["no region is called"]);
    for command in ["capture --invocation 3,10", "replay --invocation 10", "trace --read 10"] {
        sandbox.fails(&format!("cere {command} --region tree"), 1, &["no invocation 10", "from 1 to 9"]);
    }
    sandbox.fails("cere capture --region tree --invocation 0", 2, &["numbered from 1"]);
    for kept in ["./app", "simulation.c", "cere.json"] {
        sandbox.fails(&format!("cere export --region tree -o {kept}"), 1, &["is no codelet"]);
    }
    sandbox.fails("cere trace", 2, &["--region"]);
    sandbox.fails("cere export --region tree -o /dev/null", 1, &["no regular file"]);
}

#[test]
fn a_dump_past_the_limit_is_refused_until_the_limit_is_raised() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.fails(
        "cere export --region main_19 -o codelet --max-dump-bytes 100000",
        1,
        &["more than 100000 bytes", "--max-dump-bytes"],
    );
    sandbox.ok("cere export --region main_19 -o codelet");
}

#[test]
fn damaged_dumps_and_traces_are_named_with_the_command_that_mends_them() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    let (replay, mend) = (
        "cere replay --region tree --invocation 4",
        "cere capture --force --region __cere__simulation_tree_12 --invocation 4",
    );
    sandbox.ok(replay);
    for (damage, complaint) in [
        ("truncate -s -9 .cere/dumps/*/4/dump", "cut short"),
        ("for block in .cere/blocks/*; do printf spoilt | dd of=$block bs=1 seek=30 conv=notrunc; done", "checksum"),
        ("rm .cere/blocks/*", "No such file"),
    ] {
        sandbox.ok(damage);
        sandbox.fails(replay, 1, &[complaint, mend]);
        sandbox.ok(&format!("{mend} && {replay}"));
    }
    sandbox.ok(&format!("truncate -s 100 .cere/dumps/*/4/dump && {} && {replay}", mend.replace("--force", "")));
    sandbox.fails(
        "truncate -s 32 .cere/traces/*.bin; cere trace --region tree --read 1",
        1,
        &["cut short", "cere trace --force"],
    );
}

#[test]
fn clean_frees_the_dumps_and_the_codelet_of_a_former_trace() {
    let sandbox = Sandbox::new();
    // The last invocation is a cluster of its own, and each mark takes one invocation away.
    let source = "#include <stdlib.h>\nvolatile long sum;\nint main(int count, char **words) {\n  \
                  for (int call = 9 - atoi(words[1]); call; call--)\n    for (long i = call == 1 ? 30000000 : 100000; i; i--) sum += i;\n}\n";
    sandbox.write("main.c", source);
    sandbox.write("run", "./app $(ls ../marks | wc -l)");
    sandbox.configure("cerec -O2 main.c -o app", "sh run");
    let mark = |name: &str| {
        let steps = "cere trace -f --region main.c:5 && cere capture --region main.c:5 && cere clean";
        format!("mkdir -p ../marks && touch ../marks/{name} && {steps}")
    };
    sandbox.ok(&format!(
        "{} && cere replay --norun --region main.c:5 && cere clean && ls .cere/replays/*.codelet",
        mark("a")
    ));
    sandbox.ok(&format!("echo >> main.c && {} && ls .cere/dumps/*/7 && ! ls .cere/replays/*.codelet", mark("b")));
    sandbox.ok(&format!("{} && ls .cere/dumps/*/6 && ! ls .cere/dumps/*/7", mark("c")));
}

#[test]
fn dumps_share_the_pages_that_they_have_in_common() {
    let sandbox = Sandbox::new();
    let source = "unsigned table[500000], seed = 1;\nint main(void) {\n  for (int i = 0; i < 500000; i++) table[i] = seed = seed * 1664525 + 1;\n  \
                  for (int call = 0; call < 9; call++)\n    for (int i = 0; i < 500000; i++) seed += table[i];\n  return !seed;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    let stored = |list: &str| -> u64 {
        sandbox
            .ok(&format!(
                "cere capture -f --region main.c:5 --invocation {list} > /dev/null && cat .cere/blocks/* | wc -c"
            ))
            .stdout
            .trim()
            .parse()
            .unwrap()
    };
    let one = stored("1");
    assert!(one > 2_000_000 && stored("1,2,3,4,5,6") < one + 200_000);
}

#[test]
fn a_missing_or_broken_configuration_is_explained() {
    let sandbox = Sandbox::new();
    sandbox.fails("cere profile", 1, &["has no cere.json", "cere configure"]);
    sandbox.write("cere.json", "\u{feff}{\"build_cmd\": \"make\",\n \"run_cmd\" \"./app\"}");
    sandbox.fails("cere extract", 1, &["cere.json is not valid", "line 2"]);
    sandbox.write("cere.json", r#"{"build_cmd": "CERE_MODE=dump cerec a.c", "run_cmd": "./app", "clean-cmd": "true"}"#);
    sandbox.fails("cere extract", 1, &["the key \"clean-cmd\"", "no such file or directory: 'a.c'"]);
}

#[test]
fn a_second_command_is_turned_away_and_an_interrupted_one_leaves_no_child() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.configure("echo $$ > ../builder; exec sleep 200", "true");
    let script = "cere profile & first=$!; until [ -s ../builder ]; do sleep 0.1; done; cere status; cere clean & second=$!; \
                  cere configure --build-cmd a --run-cmd b & cere regions; wait $! $second; kill $first; wait $first; echo status $?; \
                  ! grep -qs '^State:.[RS]' /proc/$(cat ../builder)/status && exit 9";
    let done = sandbox.run(script);
    assert!(done.code == Some(9) && done.stdout.contains("is at work.\nstatus 130"), "{done:#?}");
    assert_eq!(done.stderr.matches("another cere command is at work").count(), 3, "{done:#?}");
}

#[test]
fn text_without_an_end_is_refused() {
    Sandbox::new().fails("cere compare /dev/zero /dev/zero", 1, &["/dev/zero is past the limit of 256 MiB"]);
}

#[test]
fn a_folder_with_a_line_break_in_its_name_is_refused() {
    Sandbox::new().fails("mkdir 'a\nb' && cd a?b && cere extract", 1, &["a\\nb", "line break"]);
}
