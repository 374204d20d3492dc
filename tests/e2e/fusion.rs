//! Checks that branch fusion makes code smaller and changes no result. It is used through the wrappers' flag, as a pass
//! of `opt`, by `cere size`, and in tuning for size. The programs are in `tests/programs/fusion`.

use crate::fusion_twins::{FUNCTIONS, random_program};
use crate::hybrid::assert_winners_keep_results;
use crate::sandbox::{Sandbox, program};
use crate::variants::column;
use serde_json::Value;

const LLVM: &str = cere_pipeline::toolchain::BUILT_LLVM_BIN;
/// With this setting the plugin makes every fusion that it can, even if the code grows.
const REGARDLESS: &str = "CERE_FUSION_REGARDLESS=1";

/// Makes a sandbox that holds these files from `tests/programs/fusion`, with the wrappers beside them.
fn sandbox_with(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in names {
        sandbox.write(name, &program(&format!("fusion/{name}")));
    }
    sandbox.ok("cere wrappers .");
    sandbox
}

/// Returns the size of a symbol according to `nm`, which does not depend on our own measuring.
fn symbol_bytes(sandbox: &Sandbox, file: &str, symbol: &str) -> u64 {
    let said = sandbox.ok(&format!("nm -P -t d {file} | awk '$1 == \"{symbol}\" {{ print $4 }}'")).stdout;
    said.trim().parse().unwrap_or_else(|_| panic!("{file} has no {symbol}"))
}

/// Returns the size of `feedback`, the function in `cipher.c` whose two loops can be fused.
fn feedback_bytes(sandbox: &Sandbox, file: &str) -> u64 {
    symbol_bytes(sandbox, file, "feedback")
}

/// Requires that a program prints the same with and without fusion, and returns the number of fusions. That is 0 if the
/// program is too slow to compare. `arguments` are the wrapper, the source, the technique and any flags.
fn checked_fusions(sandbox: &Sandbox, variables: &str, arguments: &str) -> u32 {
    let verdict = sandbox.ok(&format!("{variables} sh differ.sh ./{arguments}")).stdout;
    verdict.trim().strip_prefix("same ").map_or(0, |count| count.parse().unwrap())
}

#[test]
fn programs_with_near_twin_branches_print_the_same_when_fused() {
    let sandbox = sandbox_with(&["differ.sh"]);
    for (seed, wrapper, file, technique, flags, variables) in [
        (1, "cerec++", "twins.cpp", "hybrid", "-g", REGARDLESS),
        (2, "cerec", "twins.c", "seme", "", REGARDLESS),
        (3, "cerec++", "twins.cpp", "cfm", "", REGARDLESS),
        (4, "cerec", "twins.c", "hybrid", "-O2", REGARDLESS),
        (10, "cerec", "twins.c", "hybrid", "", ""),
    ] {
        let throws = file.ends_with(".cpp");
        sandbox.write(file, &random_program(seed, throws));
        let fusions = checked_fusions(&sandbox, variables, &format!("{wrapper} {file} {technique} {flags}"));
        assert!(fusions >= 3, "seed {seed} has only {fusions} fusions");
    }
}

#[test]
fn csmith_programs_print_the_same_when_fused() {
    let sandbox = sandbox_with(&["differ.sh"]);
    let mut fused_programs = 0;
    for seed in 1..=4 {
        sandbox.ok(&format!("csmith --max-funcs 3 --max-block-depth 4 --no-argc --seed {seed} > random.c"));
        // Without `static`, the optimiser cannot fold most of the program away.
        if checked_fusions(&sandbox, REGARDLESS, "cerec random.c hybrid -I/usr/include/csmith -Dstatic=") > 0 {
            fused_programs += 1;
        }
    }
    assert!(fused_programs >= 2, "only {fused_programs} programs were fused and compared");
}

#[test]
fn the_pass_for_opt_merges_only_what_is_safe_and_takes_a_technique() {
    let sandbox = sandbox_with(&["hazards.ll", "cipher.c"]);
    let print_plugin_path = r#"./cerec --branch-fusion -### -c cipher.c 2>&1 | grep -o '/[^"=]*libcere_pass.so'"#;
    let opt = format!("{LLVM}/opt -load-pass-plugin \"$({print_plugin_path})\"");

    // The `CHECK` lines of `hazards.ll` say what may be merged, and which flags and attributes may stay.
    sandbox.ok(&format!("{REGARDLESS} {opt} -passes=branch-fusion -S hazards.ll | {LLVM}/FileCheck hazards.ll"));

    // The technique is the pass's parameter.
    sandbox.ok("./cerec -Oz -S -emit-llvm cipher.c");
    let remarks =
        sandbox.ok(&format!("{opt} '-passes=branch-fusion<seme>' -pass-remarks=branch-fusion cipher.ll -o /dev/null"));
    assert!(remarks.stderr.contains("(seme;"), "{remarks:?}");
    let with_unknown_technique = format!("{opt} '-passes=branch-fusion<both>' cipher.ll -o /dev/null");
    sandbox.fails(&with_unknown_technique, 1, &["`both` is no technique"]);
}

#[test]
fn the_flag_is_checked_its_remarks_say_what_was_really_saved_and_debug_information_changes_no_code() {
    let sandbox = sandbox_with(&["cipher.c"]);

    // The technique `none` changes nothing, and an unknown one is an error.
    sandbox.ok("./cerec -Oz -c cipher.c");
    sandbox.ok("./cerec -Oz --branch-fusion=none -c cipher.c -o none.o && cmp cipher.o none.o");
    sandbox.fails("./cerec --branch-fusion=yes -c cipher.c", 1, &["`yes` is no technique", "hybrid, seme, cfm"]);

    // The flag may be in a response file, and the last one counts. The branch is on line 11.
    sandbox.write("flags", "-Oz --branch-fusion=none --branch-fusion -Werror");
    let remarks = sandbox.ok("./cerec @flags -Rpass=branch-fusion -c cipher.c -o fused.o").stderr;
    let plain = feedback_bytes(&sandbox, "cipher.o");
    let fused = feedback_bytes(&sandbox, "fused.o");
    let saving = format!("feedback shrinks by {} bytes, to {fused}", plain - fused);
    assert!(remarks.contains("cipher.c:11:"), "{remarks}");
    assert!(remarks.contains(&saving), "{saving}\n{remarks}");

    // The machine code is the same with `-g`.
    sandbox.ok("./cerec @flags -g -c cipher.c -o debug.o");
    sandbox.ok("objcopy -Obinary -j.text fused.o fused && objcopy -Obinary -j.text debug.o debug");
    sandbox.ok("cmp fused debug");

    // A profile makes the code generator favour size in a function that never ran, and the remark must allow for that.
    sandbox.write("profile", "main:100000:1\n 1: 100000\n");
    let guided = "-O2 -gline-tables-only -fprofile-sample-use=profile -fprofile-sample-accurate";
    let remarks = sandbox.ok(&format!("./cerec {guided} --branch-fusion -Rpass=branch-fusion -c cipher.c")).stderr;
    assert!(remarks.contains(&format!(", to {} ", feedback_bytes(&sandbox, "cipher.o"))), "{remarks}");
}

#[test]
fn a_fusion_that_the_code_generator_makes_no_smaller_is_not_kept() {
    // The program of this seed has a fusion that looks promising but makes the code larger.
    const SEED: u64 = 8;
    let sandbox = sandbox_with(&[]);
    sandbox.write("twins.c", &random_program(SEED, false));
    let remarks = sandbox.ok("./cerec -w -Oz --branch-fusion -Rpass-missed=branch-fusion -c twins.c -o fused.o").stderr;
    sandbox.ok("./cerec -w -Oz -c twins.c -o plain.o");
    sandbox.ok(&format!("{REGARDLESS} ./cerec -w -Oz --branch-fusion -c twins.c -o regardless.o"));

    let some_function_grows = |file| {
        let mut functions = (0..FUNCTIONS).map(|number| format!("f{number}"));
        functions.any(|name| symbol_bytes(&sandbox, file, &name) > symbol_bytes(&sandbox, "plain.o", &name))
    };
    assert!(remarks.contains("did not fuse"), "{remarks}");
    assert!(some_function_grows("regardless.o"), "{remarks}");
    assert!(!some_function_grows("fused.o"), "{remarks}");
}

#[test]
fn fusion_works_with_function_merging_and_in_lld_but_in_no_other_linker() {
    let sandbox = sandbox_with(&["cipher.c", "main.c"]);
    let expected = sandbox.ok("./cerec -Oz cipher.c main.c -o plain && ./plain").stdout;
    assert!(expected.starts_with("the plain text "), "{expected}");
    let plain = feedback_bytes(&sandbox, "plain");

    for flags in ["-flto -Xclang -fmerge-functions", "-flto=thin", "-Xclang -fmerge-functions"] {
        let build = format!("./cerec -w -Oz --branch-fusion {flags}");
        let output = sandbox.ok(&format!("{build} -c cipher.c && {build} main.c cipher.o -o fused && ./fused")).stdout;
        assert_eq!(output, expected, "{flags}");
        let fused = feedback_bytes(&sandbox, "fused");
        assert!(10 * fused < 9 * plain, "{flags} should save over a tenth of {plain} bytes, but leaves {fused}");
    }

    sandbox.fails("./cerec -Oz -flto -fuse-ld=gold --branch-fusion main.c cipher.c", 1, &["only lld", "-fuse-ld=gold"]);
}

#[test]
fn a_cache_of_thin_lto_tells_the_techniques_apart() {
    let sandbox = sandbox_with(&["cipher.c", "main.c"]);
    let build = "./cerec -w -Oz -flto=thin";
    sandbox.ok(&format!("{build} --branch-fusion -c cipher.c main.c"));
    let bytes_when_linked_with = |technique: &str| {
        sandbox.ok(&format!("{build} --branch-fusion={technique} cipher.o main.o -Wl,--thinlto-cache-dir=cache"));
        feedback_bytes(&sandbox, "a.out")
    };
    let plain = bytes_when_linked_with("none");
    let fused = bytes_when_linked_with("hybrid");
    assert!(fused < plain, "{fused} against {plain}");
}

#[test]
fn fusion_raises_no_floating_point_exception_and_keeps_the_stack_small() {
    let sandbox = sandbox_with(&["costs.c"]);
    let build = "./cerec -Oz -fstack-usage costs.c -lm -o app";
    // The program traps on a division by zero, so running it shows that the division in `mean` kept its guard.
    let run_and_measure_frame = |technique: &str, variables: &str| {
        sandbox.ok(&format!("{variables} {build} --branch-fusion={technique} && ./app"));
        sandbox.ok("awk '/:walk/ { print $2 }' *.su").stdout.trim().parse::<u32>().unwrap()
    };
    let plain = run_and_measure_frame("none", "");
    let fused = run_and_measure_frame("hybrid", "");
    let regardless = run_and_measure_frame("hybrid", REGARDLESS);

    // Fusing `walk` would keep its buffers of 4,096 bytes from sharing their space, so that fusion must be dropped.
    assert!(fused < plain + 1024, "{fused} against {plain}");
    assert!(regardless > plain + 4000, "{regardless} against {plain}");

    // The guard was really at stake, since `mean` is fused.
    let remarks = sandbox.ok(&format!("{build} --branch-fusion -Rpass=branch-fusion")).stderr;
    assert!(remarks.contains("mean shrinks"), "{remarks}");
}

#[test]
fn fortran_is_fused_at_a_level_for_size() {
    let sandbox = sandbox_with(&["sweep.f90"]);
    let output_with = |technique| {
        sandbox.ok(&format!("./ceref -Oz --branch-fusion={technique} sweep.f90 -o {technique} && ./{technique}")).stdout
    };
    assert_eq!(output_with("none"), output_with("hybrid"));
    assert!(symbol_bytes(&sandbox, "hybrid", "sweep_") < symbol_bytes(&sandbox, "none", "sweep_"));
}

/// Returns the size that `cere size` gives for a program or a function.
fn text_bytes(sizes: &Value, technique: &str) -> u64 {
    sizes["text_bytes"][technique].as_u64().unwrap_or_else(|| panic!("{sizes:#}"))
}

#[test]
fn size_compares_the_techniques_on_files_and_draws_what_they_did() {
    let sandbox = sandbox_with(&["cipher.c", "substring.c"]);
    // The new name needs escaping in XML, and a spreadsheet would take it for a formula.
    let result = sandbox.json("mv substring.c '=a<&.c' && cere size --json --graphs -o out cipher.c '=a<&.c'");
    let substring = &result["programs"][0];
    let cipher = &result["programs"][1];
    let feedback = &cipher["functions"][0];

    // The sizes are those of objects that are compiled by hand.
    sandbox.ok("./cerec -Oz -c cipher.c && ./cerec -Oz --branch-fusion -c cipher.c -o fused.o");
    let plain = feedback_bytes(&sandbox, "cipher.o");
    let fused = feedback_bytes(&sandbox, "fused.o");
    assert_eq!(text_bytes(cipher, "none"), plain);
    assert_eq!(text_bytes(cipher, "hybrid"), fused);
    assert_eq!(text_bytes(feedback, "hybrid"), fused);

    // `cfm` shrinks the cipher, `seme` does better on the other file, and there `hybrid` follows it.
    assert!(text_bytes(cipher, "cfm") < plain, "{result:#}");
    assert!(text_bytes(substring, "seme") < text_bytes(substring, "cfm"), "{result:#}");
    assert_eq!(text_bytes(substring, "hybrid"), text_bytes(substring, "seme"));

    // The tables have the same sizes, and the instructions, which are the indented lines of the IR.
    let instructions = sandbox.ok("./cerec -Oz -S -emit-llvm cipher.c -o - | grep -c '^  '").stdout;
    let rows = sandbox.read("out/results.csv");
    assert!(rows.contains(&format!("\ncipher.c,none,{plain},{},0,0.00\n", instructions.trim())), "{rows}");
    assert!(rows.contains("\n'=a<&.c,seme,"), "{rows}");
    assert!(sandbox.read("out/functions.csv").contains("\ncipher.c,feedback,cfm,"));

    // The charts are well formed and show the saving. The graphs show that two calls became one.
    sandbox.ok("xmllint --noout out/absolute-reduction.svg out/percentage-reduction.svg");
    assert!(sandbox.read("out/absolute-reduction.svg").contains(&format!(">{}<", plain - fused)));
    let graph = |technique: &str| sandbox.read(feedback["graphs"][technique].as_str().unwrap());
    assert_eq!(graph("none").matches("@encipher").count(), 2);
    assert_eq!(graph("hybrid").matches("@encipher").count(), 1);

    // A function that is split over sections counts in full. This run asks for no graphs, so the old ones go.
    let split = sandbox.json("cere size --json -o out cipher.c -- -fbasic-block-sections=all");
    assert!(text_bytes(&split["programs"][0], "none") >= plain, "{split:#}");
    assert_eq!(sandbox.ok("ls out/graphs").stdout, "");

    // What cannot be measured is an error.
    sandbox.fails("cere size absent.c", 1, &["absent.c is no file"]);
    sandbox.fails("cere size cipher.o", 1, &["no source file"]);
    sandbox.fails("cere size cipher.c -- -flto", 1, &["needs a link"]);
    sandbox.fails("cere size cipher.c --technique best", 2, &["`best` is no technique"]);
}

#[test]
fn an_application_is_sized_and_its_codelet_is_tuned_for_size() {
    const FLAGS_FILE: &str = r"id,mid_end,back_end
a,-Oz,
b,-Oz --branch-fusion,
c,-Oz -passes=default<Oz>,
d,-Oz -passes=default<Oz> --branch-fusion=cfm,
e,--branch-fusion=all,
";
    let sandbox = sandbox_with(&["cipher.c", "main.c"]);
    sandbox.configure("cerec -O2 -c cipher.c && cerec -O2 main.c cipher.o -o app", "./app long");

    // `cere size` lists the executable and not its object, and leaves its last build in place.
    let sizes = sandbox.json("cere size --json --technique hybrid -- -Oz");
    assert_eq!(sizes["programs"].as_array().unwrap().len(), 1, "{sizes:#}");
    let app = &sizes["programs"][0];
    assert_eq!(app["name"], "app");
    assert_eq!(app["functions"][0]["name"], "feedback");
    assert_eq!(text_bytes(&app["functions"][0], "hybrid"), feedback_bytes(&sandbox, "app"));
    assert!(text_bytes(app, "hybrid") < text_bytes(app, "none"), "{app:#}");

    // In a flags file, fusion shrinks the region both after a level and after a list of passes.
    sandbox.write("flags.csv", FLAGS_FILE);
    let result = sandbox.json("cere flag --json --region cipher.c:8 --repetitions 1 flags.csv");
    assert_eq!(column(&result, "status"), ["ok", "ok", "ok", "ok", "compile-error"]);
    let bytes_of_row = |row: usize| result["regions"][0]["variants"][row]["text_bytes"].as_u64().unwrap();
    let fused_at_oz = bytes_of_row(1);
    assert!(fused_at_oz < bytes_of_row(0), "{result:#}");
    assert!(bytes_of_row(3) < bytes_of_row(2), "{result:#}");

    // With any slowdown allowed, tuning picks its smallest variant, which is fused.
    let tuned = sandbox.json("cere tune --json --region cipher.c:8 --objective size --max-slowdown 10000");
    let region = &tuned["regions"][0];
    let best = &region["variants"][0];
    assert_eq!(best["id"], region["best_id"], "{tuned:#}");
    assert_eq!(best["confirmed"], true, "{tuned:#}");
    assert_eq!(region["selected"], true, "{tuned:#}");
    assert!(best["text_bytes"].as_u64().unwrap() <= fused_at_oz, "{tuned:#}");
    assert!(fused_at_oz < region["default_text_bytes"].as_u64().unwrap(), "{tuned:#}");
    assert!(sandbox.read(".cere/flags/regions_flags.csv").contains("--branch-fusion"));

    // The application still prints the same with that variant built in.
    assert_winners_keep_results(&sandbox);

    // A slowdown is only ever traded for size.
    sandbox.fails("cere tune --max-slowdown 5", 1, &["--objective size"]);
}
