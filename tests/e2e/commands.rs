//! CERE's commands and files, step by step, and when a result is reused.

use crate::sandbox::Sandbox;
use std::os::unix::fs::PermissionsExt;

const REGION: &str = "__cere__simulation_main_19";
const CYCLES_HEADER: &str = "Codelet Name,Call Count,CPU_CLK_UNHALTED_CORE\n";

#[test]
fn the_tutorial_s_steps_write_cere_s_files() {
    let sandbox = Sandbox::with_program("simulation.c", "400");
    sandbox.ok("cere profile --app && cere profile --regions && cere regions --estimate-cycles");
    assert!(sandbox.read(".cere/profile/app_cycles.csv").starts_with(&format!("{CYCLES_HEADER}main,1,")));
    let regions = sandbox.read("regions.csv");
    assert!(regions.starts_with(
        "Region Name,File Name,Original Location,Function Name,Line,Coverage (self),Coverage,Cycles Estimation\r\n"
    ));
    assert!(
        regions.lines().nth(1).unwrap().starts_with("__cere__simulation_main_18,")
            && regions.contains("simulation.c,main,19,"),
        "{regions}"
    );

    sandbox.ok(&format!("cere trace --region={REGION} && cere selectinv --region={REGION} --dump-clusters"));
    let bytes = std::fs::read(sandbox.path(&format!(".cere/traces/{REGION}.bin"))).unwrap();
    let trace: Vec<_> = bytes.as_chunks().0.iter().map(|&word| f64::from_ne_bytes(word)).collect();
    let total: f64 = trace.iter().step_by(2).sum();
    assert_eq!((trace.len(), trace[1], trace[799]), (800, 1.0, 400.0));
    assert_eq!(sandbox.read(&format!(".cere/traces/{REGION}.csv")), format!("{CYCLES_HEADER}{REGION},400,{total}\n"));
    assert_eq!(sandbox.ok(&format!("cere trace --region {REGION} --read 7")).stdout, format!("{}\n", trace[12]));

    let chosen = sandbox.read(&format!(".cere/traces/{REGION}.invocations"));
    let chosen: Vec<Vec<f64>> =
        chosen.lines().map(|line| line.split(' ').map(|word| word.parse().unwrap()).collect()).collect();
    assert!((chosen.iter().map(|row| row[1] * row[2]).sum::<f64>() / total - 1.0).abs() < 1e-9);
    let members =
        |row: &Vec<f64>| sandbox.read(&format!(".cere/traces/{REGION}_cluster{}.invocations", row[0])).lines().count();
    assert_eq!(chosen.iter().map(members).sum::<usize>(), 400);

    let first = chosen[0][0];
    sandbox.ok(&format!("cere capture --region={REGION} && cere capture --region={REGION}"));
    for invocation in [1.0, first] {
        let dump = sandbox.path(&format!(".cere/dumps/{REGION}/{invocation}/dump"));
        assert_eq!(dump.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let replayed = sandbox.ok(&format!("cere replay --region={REGION} --static --plugin-instr -lcere_rdtsc"));
    let predicted = sandbox.read(&format!(".cere/replays/{REGION}"));
    assert!(
        replayed.stderr.contains(&format!("Replay : Overall predicted cycles = {predicted}"))
            && sandbox.read("cere.log") == replayed.stderr
    );
    assert!(
        sandbox
            .read(&format!(".cere/replays/{REGION}_{first}.csv"))
            .starts_with(&format!("{CYCLES_HEADER}{REGION},10,"))
    );
    assert_eq!((sandbox.builds(), sandbox.outputs().len()), (2, 3));

    let check = format!("cere check-matching --region={REGION} --max-error 100 --dump-clusters");
    let matched = sandbox.ok(&format!("rm .cere/traces/*_cluster* && {check}")).stderr;
    assert_eq!(chosen.iter().map(members).sum::<usize>(), 400);
    assert!(
        matched.contains(" : MATCHING: In vitro = ")
            && matched.contains(&format!("Invocation {first}: In vitro cycles = ")),
        "{matched}"
    );
    assert!(
        sandbox
            .read(".cere/replays/matching_error.csv")
            .starts_with(&format!("Codelet Name,Invivo,Invitro,Error,Exec Time\r\n{REGION},"))
    );
    assert_eq!(sandbox.read(".cere/replays/invocations_error.csv").lines().count(), 1 + chosen.len());
    assert!(sandbox.ok("cere check-matching --region simulation.c:22").stderr.contains("NOT MATCHING: "));
    assert_eq!(sandbox.read(".cere/replays/invalid_regions"), "__cere__simulation_main_22 IO not replayable\n");
}

#[test]
fn several_regions_take_one_list_of_invocations_each() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok("cere capture --region 'main_19;tree' --invocation '1,2;5'");
    assert_eq!(
        sandbox.ok("cd .cere/dumps && echo */*").stdout,
        format!("{REGION}/1 {REGION}/2 __cere__simulation_tree_12/5\n")
    );
    assert_eq!(sandbox.outputs().len(), 3, "a plain run, a traced one, and one for all dumps");
}

#[test]
fn a_list_of_regions_may_come_from_an_editor_or_a_spreadsheet() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    for text in [
        format!("\u{feff}# hot\r\n\r\n  {REGION} \r\ntree # too"),
        format!("region name;Line\n\"{REGION}\";20\n;\nsimulation.c:12;12\n"),
    ] {
        sandbox.write("list", &text);
        assert_eq!(sandbox.json("cere trace --json --regions-file list")["regions"].as_array().unwrap().len(), 2);
    }
    sandbox.write("list", "tree\nshrub\n");
    sandbox.fails("cere trace --regions-file list", 1, &["list, line 2", "`shrub`"]);
}

#[test]
fn a_result_is_reused_only_while_what_made_it_is_unchanged() {
    let sandbox = Sandbox::new();
    let source = "#include <stdio.h>\n#include \"count.h\"\nint main(void) {\n  int more; volatile int sum = scanf(\"%d\", &more);\n  \
                  for (int call = 0; call < HEADER + FLAG + VARIABLE + more; call++)\n    for (int i = 0; i < 99; i++) sum++;\n}\n";
    let makefile = "include flags.mk\napp: main.c\n\t$(CC) $(FLAGS) $(CFLAGS) main.c -o app\n";
    for (name, text) in [
        ("main.c", source),
        ("count.h", "#define HEADER 1"),
        ("Makefile", makefile),
        ("flags.mk", "FLAGS=-DFLAG=10"),
        ("input", "100"),
    ] {
        sandbox.write(name, text);
    }
    sandbox.configure("make CC=cerec", "./app <input");
    let after = |change: &str| {
        let before = (sandbox.builds(), sandbox.outputs().len());
        let result =
            sandbox.json(&format!("export CFLAGS=-DVARIABLE=1000; {change}; cere trace --json --region main.c:6"));
        (
            result["regions"][0]["invocations"].as_u64().unwrap(),
            sandbox.builds() - before.0,
            sandbox.outputs().len() - before.1,
        )
    };
    // A new trace takes a plain run too, to compare its results with.
    assert_eq!(after("true"), (1111, 2, 2));
    assert_eq!(after("touch main.c input notes"), (1111, 0, 0));
    assert_eq!(after("echo 200 > input"), (1211, 2, 2));
    assert_eq!(after("echo '#define HEADER 2' > count.h"), (1212, 2, 2));
    assert_eq!(after("echo FLAGS=-DFLAG=20 > flags.mk"), (1222, 2, 2));
    assert_eq!(after("CFLAGS=-DVARIABLE=2000"), (2222, 2, 2));
    // The executable is gone, and only the build is repeated.
    sandbox.ok("rm app && CFLAGS=-DVARIABLE=2000 cere capture --region main.c:6 --invocation 2222");
}

#[test]
fn files_that_appear_or_are_named_indirectly_count_as_changes() {
    let sandbox = Sandbox::new();
    let source = "#include <stdio.h>\n#include <count.h>\nint main(void) {\n  volatile int sum = 0;\n  \
                  for (int call = 0; call < COUNT || getchar() != EOF; call++)\n    for (int i = 0; i < 99; i++) sum++;\n}\n";
    [("main.c", source), ("second/count.h", "#define COUNT 10"), ("data/a.txt", "a"), ("b", "b")]
        .iter()
        .for_each(|(name, text)| sandbox.write(name, text));
    sandbox.configure(
        "touch main.c && cerec -Ifirst -Isecond *.c -o app",
        "cat data/*.txt $HOME/project/b optional 2> /dev/null | ./app",
    );
    let after = |change: &str| {
        sandbox.json(&format!("{change}; cere trace --json --region main.c:6"))["regions"][0]["invocations"].clone()
    };
    assert_eq!(after("mkdir first"), 12);
    assert_eq!(after("printf c > data/c.txt"), 13);
    assert_eq!(after("printf bb > b"), 14);
    assert_eq!(after("printf o > optional"), 15);
    assert_eq!(after("echo '#define COUNT 20' > first/count.h"), 25);
    assert_eq!(after("sed -i 's/call = 0/call = -100/' main.c"), 125);
    sandbox.fails(
        "echo broken > extra.c; cere trace --region main.c:6",
        1,
        &["extra.c has changed", "the build command"],
    );
}

#[test]
fn doctor_names_what_is_missing_and_its_remedy() {
    let mut sandbox = Sandbox::new();
    assert_eq!(sandbox.json("cere doctor --json")["ready"], true);
    sandbox.deny_userfaultfd = true;
    sandbox.fails(
        "CERE_LLVM_BIN=/nowhere cere doctor",
        1,
        &["apt-get install clang-", "apt-get install flang-", "captures use mprotect"],
    );
}

#[test]
fn every_option_of_cere_is_accepted() {
    let sandbox = Sandbox::new();
    for line in [
        "profile --app --regions -f",
        "regions --static",
        "regions --estimate-cycles",
        "trace --region a;b --norun --force",
        "trace --regions-file list -r 3 -f",
        "selectinv --region a --dump-clusters -f",
        "capture --region a;b --invocation 1,2;5 --norun -f",
        "replay --region a --invocation 2 --invitro-callcount 3 --plugin-instr=-lx --static --noinstrumentation --norun -f",
        "check-matching --regions-file list --dump-clusters --max-error 15.0 -f",
        "check-matching --region a --max_error=9",
        "select-max-cov --max-error 15.0 --min-coverage 1.0 -f",
        "select-ilp --max-error 15 --min-coverage 1.0 -f",
        "instrument --region a --plugin-instr -lx --invocation 0 --norun -f",
        "instrument --regions-file list",
        "flag flags.csv --region a --invitro-callcount 10 -f",
        "hybrid --regions-file list --extraction-lvl function --instrumentation",
        "check --region a --max-error 15.0 --path . --diff-asm",
        "io-checker --regions-file list --invocation 1 -f",
    ] {
        let words = shlex::try_join(line.split(' ')).unwrap();
        sandbox.fails(
            &format!("printf 'id,mid_end,back_end\\n1,-O2,\\n' > flags.csv; cere {words}"),
            1,
            &["has no cere.json"],
        );
    }
    sandbox.ok("cere --version && cere configure --build-cmd b --run-cmd r --clean-cmd c --multiple-trace --omp --regions-infos i");
}

#[test]
fn the_table_of_regions_goes_where_configure_says() {
    let sandbox = Sandbox::with_program("simulation.c", "9");
    sandbox.ok(
        "cere configure --build-cmd 'cerec -O2 simulation.c -o app -lm' --run-cmd './app 9' --regions-infos own.csv",
    );
    sandbox.ok("cere regions --static && test ! -e regions.csv");
    assert!(sandbox.read("own.csv").contains(REGION));
}
