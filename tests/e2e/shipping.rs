//! `cere tune` works in stages, and `cere ship` writes the result for a build that has no `cere`.
//!
//! The program's own build is not optimised, so that any recipe is many times as fast.

use crate::checks::{assert_contains, assert_lacks, list, text};
use crate::sandbox::{Sandbox, program};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::OtherCompiler;
use cere_pipeline::toolchain::Driver;
use cere_tune::stages::{Confirmed, ProfileFiles, Tuning};
use std::os::unix::fs::PermissionsExt;

/// The library is two makes deep, and the top makefile overrides its flags.
const MAKEFILES: [(&str, &str); 3] = [
    (
        "Makefile",
        "CFLAGS = -O0 -Werror\napp: main.o\n\t$(MAKE) -C lib CFLAGS='$(CFLAGS)'\n\t$(CC) $(LDFLAGS) main.o lib/hot/mix.o -o $@\n",
    ),
    ("lib/Makefile", "all:\n\t$(MAKE) -C hot\n"),
    ("lib/hot/Makefile", "mix.o: mix.c\n"),
];
const CLEAN: &str = "rm -rf app main.o lib/hot/mix.o build";
/// A shell, make and CMake would each take some of these letters for their own.
const ELSEWHERE: &str = r#"'../else $where'\''s #1'"#;
const PRAGMA: &str = "#pragma clang loop unroll(disable)";

fn project(build: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", &program("shipping/main.c"));
    sandbox.write("lib/hot/mix.c", &program("shipping/mix.c"));
    for (name, text) in MAKEFILES {
        sandbox.write(name, text);
    }
    let lists = "cmake_minimum_required(VERSION 3.19)\nproject(app C)\nadd_subdirectory(lib)\n\
                 add_executable(app main.c)\ntarget_link_libraries(app mix)\n";
    sandbox.write("CMakeLists.txt", lists);
    sandbox.write("lib/CMakeLists.txt", "add_library(mix hot/mix.c)\n");
    sandbox.configure(&format!("{CLEAN} && {build}"), "./app");
    sandbox
}

/// Runs `build` in a copy of the project, with a plain clang as `$CC`, and returns what it has printed.
fn build_elsewhere(sandbox: &Sandbox, build: &str) -> String {
    let done = sandbox.ok(&format!(
        "cere wrappers ../plain && export CC=$(../plain/cerec -print-prog-name=clang) && rm -rf {ELSEWHERE} && cp -r . {ELSEWHERE} &&
         cd {ELSEWHERE} && rm -r .cere && {CLEAN} && export PATH=/usr/bin:/bin && {build}"
    ));
    assert_eq!(sandbox.ok(&format!("{ELSEWHERE}/app")).stdout, sandbox.ok("./app").stdout);
    done.stdout + &done.stderr
}

#[track_caller]
fn line_with<'a>(log: &'a str, words: &[&str]) -> &'a str {
    log.lines()
        .find(|line| words.iter().all(|word| line.contains(word)))
        .unwrap_or_else(|| panic!("{words:?} in {log}"))
}

/// Stores a result of `tune` that has all that a build can get, since no search is sure to find that.
fn pretend_tuned(sandbox: &Sandbox, check_command: Option<&str>) {
    sandbox.ok(
        r#"cere profile && cere wrappers ../plain && ../plain/cerec -O2 -fprofile-generate main.c lib/hot/mix.c -o ../counting &&
           LLVM_PROFILE_FILE=../counts ../counting && "$(../plain/cerec -print-prog-name=llvm-profdata)" merge -o ../profile ../counts"#,
    );
    let mut tuning = Tuning { profile: Some("profile".into()), ..Tuning::default() };
    tuning.flags.common = ["-O2", "-Qunused-arguments", "-Wno-error=backend-plugin"].map(String::from).into();
    tuning.flags.c = vec!["-O3".into()];
    tuning.flags.files.insert("lib/hot/mix.c".into(), vec!["-fno-vectorize".into()]);
    let patch = format!(
        "--- a/lib/hot/mix.c\n+++ b/lib/hot/mix.c\n@@ -6,2 +6,3 @@\n   unsigned sum = 0;\n+  {PRAGMA}\n   \
         for (int index = 0; index < count; index++) {{\n"
    );
    tuning.patches.insert("lib/hot/mix.c".into(), patch);
    let profile = ProfileFiles::read(&sandbox.path("../profile")).unwrap();
    store(sandbox, tuning, profile, check_command);
}

fn store(sandbox: &Sandbox, tuning: Tuning, profile: ProfileFiles, check_command: Option<&str>) {
    let check_command = check_command.map(String::from);
    let path = sandbox.path(".cere/state/confirmed");
    Confirmed {
        tuning,
        profile,
        compiler: Driver::C.path().unwrap(),
        hot_sources: vec!["lib/hot/mix.c".into()],
        speedup: 2.0,
        may_round_differently: false,
        tolerance: None,
        check_command,
    }
    .save(&path)
    .unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
}

#[test]
#[ignore = "it times for long: scripts/test --long"]
fn a_killed_search_goes_on_and_what_it_ships_builds_elsewhere() {
    let sandbox = project("make CC=cerec");
    pretend_tuned(&sandbox, None);
    let tune = "cere tune --json --same-compiler --budget 1 --target x86-64 --check-cmd './app | tail -n 1'";
    for (log, sign) in [("../killed", "over the best so far"), ("../killed-on-slices", "for lib/hot/mix.c on slices")] {
        sandbox.ok(&format!(
            "{tune} 2> {log} & until grep -qs '{sign}' {log}; do kill -0 $!; sleep 0.05; done
             kill -KILL $! && wait"
        ));
        sandbox.fails("cere ship -o tuning", 1, &["run `cere tune` first"]);
    }
    let stages = &sandbox.json(tune)["stages"];
    let first = &stages["recipes"][0];
    let has_all = |trial: &&serde_json::Value| text(&trial["recipe"]).ends_with("a profile, -flto=thin");
    assert!(list(&stages["recipes"]).iter().find(has_all).unwrap()["reason"].is_null(), "{stages:#}");
    assert_contains(&sandbox.read("../killed"), &format!("gives {:.3}", first["speedup"].as_f64().unwrap()));
    let level = list(&stages["recipe"]).iter().find(|part| part["flags"] == "-O3");
    assert!(level.is_some_and(|level| level["interval"].is_array()), "{stages:#}");
    assert_eq!(stages["files"][0]["file"], "lib/hot/mix.c", "{stages:#}");
    let winner = list(&stages["finalists"]).last().unwrap();
    assert_eq!([&winner["confirmed"], &winner["same_output"], &winner["check"]["same_output"]], [true; 3]);

    let shipped = sandbox.json("cere ship --json -o 'tu $ning'");
    assert_eq!(shipped["measured"]["same_output"], true, "{shipped:#}");
    assert!(shipped["files_unused"].is_null(), "{shipped:#}");
    assert_contains(&sandbox.read("tu $ning/tuning.md"), text(&shipped["compiler"]));
    // The edit changes the shape of a function, which then no longer fits a profile.
    let edit = "sed -i 's/unsigned sum = 0;/& if (count < 0) return 0;/' lib/hot/mix.c";
    let log = build_elsewhere(&sandbox, &format!("{edit} && make -f Makefile -f 'tu $ning/tuning.mk'"));
    line_with(&log, &["-O0 -Werror -O3", "mix.c"]);

    sandbox.ok("cere report");
    assert_contains(&sandbox.read("project.html"), "Confirmed, over the plain build");
}

#[test]
#[ignore = "it times for long: scripts/test --long"]
fn whole_builds_search_a_file_that_slices_cannot_time() {
    let sandbox = project("make CC=cerec");
    sandbox.ok("sed -i 's/^unsigned mix/__attribute__((weak)) &/' lib/hot/mix.c");
    let stages = &sandbox.json("cere tune --json --same-compiler --budget 6 --target x86-64")["stages"];
    let file = &stages["files"][0];
    assert_contains(text(&file["reason"]), "`mix` in mix.c is weak");
    assert!(file["by_whole_builds"] == true && file["trials"].as_u64() > Some(0), "{stages:#}");
    sandbox.ok("cere report");
    assert_contains(&sandbox.read("project.html"), "The slices have timed no variant of lib/hot/mix.c");
}

#[test]
fn make_and_cmake_give_a_file_its_own_flags_and_its_pragma() {
    let cmake = r#"cmake -S . -B build "$@" && cmake --build build --verbose && cp build/app ."#;
    let sandbox = project(&format!("export CC=cerec && {cmake}"));
    pretend_tuned(&sandbox, None);
    let shipped = sandbox.json("cere ship --json -o tuning");
    assert!(shipped["files_unused"].is_null(), "{shipped:#}");
    assert_lacks(&sandbox.read("lib/hot/mix.c"), PRAGMA);

    // CMake's own makefiles cannot lie under a `$`, so its sources are reached by a plain link.
    let with_cmake = format!(
        r#"ln -sfn "$PWD" ~/link && set -- "-DCMAKE_PROJECT_INCLUDE=$PWD/tuning/tuning.cmake" && cd ~/link && {cmake}"#
    );
    for build in ["make -f Makefile -f tuning/tuning.mk", &with_cmake] {
        let log = build_elsewhere(
            &sandbox,
            &format!("patch -p1 < tuning/tuning.patch && grep pragma lib/hot/mix.c && {build}"),
        );
        assert_contains(&log, PRAGMA);
        line_with(&log, &["-O2", "-fno-vectorize", "-fprofile-use=", "mix.c"]);
        assert_lacks(line_with(&log, &["-O2", "main.c"]), "-fno-vectorize");
    }
}

#[test]
fn a_rule_that_compiles_and_links_keeps_the_flags_and_one_that_undoes_them_is_named() {
    let sandbox = project("make CC=cerec");
    let rule = "app: lib/hot/mix.c main.c\n\t$(CC) $(CFLAGS) $^ -o $@ $(LDFLAGS)";
    sandbox.write("Makefile", rule);
    pretend_tuned(&sandbox, None);
    let shipped = sandbox.json("cere ship --json -o tuning");
    assert!(shipped["files_unused"].is_null(), "{shipped:#}");

    sandbox.write("Makefile", &format!("{rule} -O0"));
    pretend_tuned(&sandbox, None);
    assert_contains(text(&sandbox.json("cere ship --json -o tuning")["files_unused"]), "lib/hot/mix.c");
}

#[test]
fn nothing_is_shipped_that_has_other_results_or_would_replace_a_file_of_the_user() {
    let sandbox = project("make CC=cerec");
    pretend_tuned(&sandbox, Some("./app argument"));
    sandbox.write("mine/tuning.mk", "# Mine\n");
    sandbox.fails("cere ship -o mine", 1, &["tuning.mk", "name another folder"]);
    assert_eq!(sandbox.read("mine/tuning.mk"), "# Mine\n");

    sandbox.fails("cere ship -o tuning", 4, &["under --check-cmd: none, since its results differ"]);
    assert!(!sandbox.path("tuning").exists());
    assert_eq!(sandbox.ok("./app argument").stdout, sandbox.ok("./app").stdout);
}

#[test]
fn a_shipment_is_checked_after_an_edit_and_beside_an_earlier_one_but_not_on_top_of_it() {
    let sandbox = project("make CC=cerec");
    pretend_tuned(&sandbox, None);
    sandbox.write("tuning.mk", "# Written by cere ship.\n");
    sandbox.ok("echo '// Edited.' >> main.c");
    let shipped = sandbox.json("cere ship --json -o .");
    assert!(shipped["files_unused"].is_null(), "{shipped:#}");

    sandbox.configure(&format!("{CLEAN} && make -f Makefile -f tuning.mk CC=cerec"), "./app");
    sandbox.fails("cere ship -o .", 1, &["the build already reads", "tuning.mk"]);

    sandbox.configure("cerec main.c lib/hot/mix.c -o app", "./app");
    let shipped = sandbox.json("cere ship --json -o .");
    assert_contains(text(&shipped["files_unused"]), "lib/hot/mix.c");
    assert_eq!(shipped["measured"]["same_output"], true, "{shipped:#}");
}

#[test]
fn a_build_with_gcc_gets_gccs_recipe_and_is_tried_with_clang() {
    let sandbox = project("make CC=gcc");
    let stages = &sandbox.json("cere tune --json --budget 2 --target x86-64")["stages"];
    let has_all = |trial: &&serde_json::Value| text(&trial["recipe"]).ends_with("a profile, -flto=auto");
    assert!(list(&stages["recipes"]).iter().find(has_all).unwrap()["reason"].is_null(), "{stages:#}");
    assert!(
        stages["files"][0]["trials"].as_u64() > Some(0) && stages["files"][0]["by_whole_builds"] == false,
        "{stages:#}"
    );
    let subjects: Vec<_> =
        list(&stages["compilers"]).iter().map(|trial| (trial["file"].as_str(), trial["speedup"].is_f64())).collect();
    assert_eq!(subjects, [(Some("lib/hot/mix.c"), true), (None, true)], "{stages:#}");
    let shipped = sandbox.json("cere ship --json -o tuning");
    assert!(shipped["files_unused"].is_null() && shipped["measured"]["same_output"] == true, "{shipped:#}");
}

#[test]
fn make_and_cmake_give_one_file_or_all_to_the_other_compiler() {
    let cmake = r#"cmake -S . -B build "$@" && cmake --build build && cp build/app ."#;
    let sandbox = project("make CC=cerec");
    sandbox.ok("cere profile");
    for (only, makers) in [(vec![], ["GCC", "GCC"]), (vec!["lib/hot/mix.c".into()], ["GCC", "clang"])] {
        let mut tuning = Tuning::default();
        // Only clang knows the second flag.
        let common = if only.is_empty() { &["-O2"][..] } else { &["-O2", "-Qunused-arguments"] };
        tuning.flags.common = common.iter().map(|&flag| flag.into()).collect();
        tuning.flags.files.insert("lib/hot/mix.c".into(), vec!["-O2".into(), "-ftracer".into()]);
        tuning.flags.other_compiler = Some(OtherCompiler {
            c: "/usr/bin/gcc".into(),
            cxx: "/usr/bin/g++".into(),
            only: only.into_iter().collect(),
        });
        store(&sandbox, tuning, ProfileFiles::default(), None);
        let shipped = sandbox.json("cere ship --json -o tuning");
        assert!(shipped["files_unused"].is_null(), "{shipped:#}");
        let with_cmake = format!(
            r#"ln -sfn "$PWD" ~/link && set -- "-DCMAKE_PROJECT_INCLUDE=$HOME/link/tuning/tuning.cmake" && cd ~/link && {cmake}"#
        );
        for build in ["make -f Makefile -f tuning/tuning.mk", &with_cmake] {
            let show = "for name in mix main; do echo $name $(readelf -p .comment $(find . -name \"$name*.o\")); done";
            let log = build_elsewhere(&sandbox, &format!("{build} && {show}"));
            line_with(&log, &["mix String dump", makers[0]]);
            line_with(&log, &["main String dump", makers[1]]);
        }
    }
}
