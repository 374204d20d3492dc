//! Branch fusion: the wrappers' flag, the pass for `opt`, `size`, and tuning for size.

use crate::fusion_twins::random_program;
use crate::sandbox::{Sandbox, program};
use crate::variants::column;
use serde_json::Value;

const LLVM: &str = cere_pipeline::toolchain::BUILT_LLVM_BIN;
const REGARDLESS: &str = "CERE_FUSION_REGARDLESS=1";

/// With the wrappers beside them.
fn holding(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    names.iter().for_each(|name| sandbox.write(name, &program(&format!("fusion/{name}"))));
    sandbox.ok("cere wrappers .");
    sandbox
}

/// As binutils see it.
fn bytes(sandbox: &Sandbox, file: &str, symbol: &str) -> u64 {
    let said = sandbox.ok(&format!("nm -P -t d {file} | awk '$1 == \"{symbol}\" {{ print $4 }}'")).stdout;
    said.trim().parse().unwrap_or_else(|_| panic!("{file} has no {symbol}"))
}

/// The number of fusions in a program that prints the same with and without them.
fn differ(sandbox: &Sandbox, variables: &str, arguments: &str) -> u32 {
    let verdict = sandbox.ok(&format!("{variables} sh differ.sh ./{arguments}")).stdout;
    verdict.trim().strip_prefix("same ").map_or(0, |count| count.parse().unwrap())
}

#[test]
fn programs_with_near_twin_branches_print_the_same_when_fused() {
    let sandbox = holding(&["differ.sh"]);
    for (seed, technique, flags, variables) in [
        (1, "hybrid", "-g", REGARDLESS),
        (2, "seme", "", REGARDLESS),
        (3, "cfm", "", REGARDLESS),
        (4, "hybrid", "-O2", REGARDLESS),
        (10, "hybrid", "", ""),
    ] {
        let (wrapper, file) = if seed % 2 == 1 { ("cerec++", "twins.cpp") } else { ("cerec", "twins.c") };
        sandbox.write(file, &random_program(seed, seed % 2 == 1));
        assert!(differ(&sandbox, variables, &format!("{wrapper} {file} {technique} {flags}")) >= 3, "seed {seed}");
    }
}

#[test]
fn csmith_programs_print_the_same_when_fused() {
    let sandbox = holding(&["differ.sh"]);
    let is_fused = |seed: &u32| {
        sandbox.ok(&format!("csmith --max-funcs 3 --max-block-depth 4 --no-argc --seed {seed} > random.c"));
        differ(&sandbox, REGARDLESS, "cerec random.c hybrid -I/usr/include/csmith -Dstatic=") > 0
    };
    assert!((1..=4).filter(is_fused).count() >= 2);
}

#[test]
fn the_named_pass_merges_only_what_may_be_and_keeps_only_shared_claims() {
    let sandbox = holding(&["hazards.ll", "cipher.c"]);
    let opt = format!(
        "{LLVM}/opt -load-pass-plugin \"$(./cerec --branch-fusion -### -c cipher.c 2>&1 | grep -o '/[^\"=]*libcere_pass.so')\""
    );
    sandbox.ok(&format!("{REGARDLESS} {opt} -passes=branch-fusion -S hazards.ll | {LLVM}/FileCheck hazards.ll"));
    sandbox.ok("./cerec -Oz -S -emit-llvm cipher.c");
    let remarks =
        sandbox.ok(&format!("{opt} '-passes=branch-fusion<seme>' -pass-remarks=branch-fusion cipher.ll -o /dev/null"));
    assert!(remarks.stderr.contains("(seme;"), "{remarks:?}");
    sandbox.fails(
        &format!("{opt} '-passes=branch-fusion<both>' cipher.ll -o /dev/null"),
        1,
        &["`both` is no technique"],
    );
}

#[test]
fn a_remark_says_what_was_really_saved_and_debug_information_changes_no_code() {
    let sandbox = holding(&["cipher.c"]);
    sandbox.write("flags", "-Oz --branch-fusion=none --branch-fusion -Werror");
    let remarks = sandbox.ok("./cerec @flags -Rpass=branch-fusion -c cipher.c -o fused.o").stderr;
    sandbox
        .ok("./cerec -Oz -c cipher.c && ./cerec -Oz --branch-fusion=none -c cipher.c -o none.o && cmp cipher.o none.o");
    let [plain, fused] = ["cipher.o", "fused.o"].map(|file| bytes(&sandbox, file, "feedback"));
    let saving = format!("feedback shrinks by {} bytes, to {fused}", plain - fused);
    assert!(remarks.contains("cipher.c:11:") && remarks.contains(&saving), "{saving}\n{remarks}");
    sandbox.ok("./cerec @flags -g -c cipher.c -o debug.o && for one in fused debug; do objcopy -Obinary -j.text $one.o $one; done");
    sandbox.ok("cmp fused debug");
    // A profile makes the code generator favour size in a function that never ran.
    sandbox.write("profile", "main:100000:1\n 1: 100000\n");
    let guided = "-O2 -gline-tables-only -fprofile-sample-use=profile -fprofile-sample-accurate";
    let remarks = sandbox.ok(&format!("./cerec {guided} --branch-fusion -Rpass=branch-fusion -c cipher.c")).stderr;
    assert!(remarks.contains(&format!(", to {} ", bytes(&sandbox, "cipher.o", "feedback"))), "{remarks}");
    sandbox.fails("./cerec --branch-fusion=yes -c cipher.c", 1, &["`yes` is no technique", "hybrid, seme, cfm"]);
}

#[test]
fn a_fusion_that_the_code_generator_makes_no_smaller_is_not_kept() {
    let sandbox = holding(&[]);
    sandbox.write("twins.c", &random_program(8, false));
    let remarks = sandbox.ok("./cerec -w -Oz --branch-fusion -Rpass-missed=branch-fusion -c twins.c -o fused.o").stderr;
    sandbox
        .ok(&format!("./cerec -w -Oz -c twins.c && {REGARDLESS} ./cerec -w -Oz --branch-fusion -c twins.c -o all.o"));
    let grows =
        |file| (0..4).any(|n| bytes(&sandbox, file, &format!("f{n}")) > bytes(&sandbox, "twins.o", &format!("f{n}")));
    assert!(remarks.contains("did not fuse") && grows("all.o") && !grows("fused.o"), "{remarks}");
}

#[test]
fn fusion_works_in_the_linker_and_with_function_merging() {
    let sandbox = holding(&["cipher.c", "main.c"]);
    let expected = sandbox.ok("./cerec -Oz cipher.c main.c -o plain && ./plain").stdout;
    assert!(expected.starts_with("the plain text "));
    for flags in ["-flto -Xclang -fmerge-functions", "-flto=thin", "-Xclang -fmerge-functions"] {
        let build = format!("./cerec -w -Oz --branch-fusion {flags}");
        let said = sandbox.ok(&format!("{build} -c cipher.c && {build} main.c cipher.o -o fused && ./fused")).stdout;
        assert!(
            said == expected && 10 * bytes(&sandbox, "fused", "feedback") < 9 * bytes(&sandbox, "plain", "feedback"),
            "{flags}"
        );
    }
    sandbox.fails("./cerec -Oz -flto -fuse-ld=gold --branch-fusion main.c cipher.c", 1, &["only lld", "-fuse-ld=gold"]);
}

#[test]
fn a_cache_of_thin_lto_tells_the_techniques_apart() {
    let sandbox = holding(&["cipher.c", "main.c"]);
    let build = "./cerec -w -Oz -flto=thin";
    sandbox.ok(&format!("{build} --branch-fusion -c cipher.c main.c"));
    let [none, hybrid] = ["none", "hybrid"].map(|technique| {
        sandbox.ok(&format!("{build} --branch-fusion={technique} cipher.o main.o -Wl,--thinlto-cache-dir=cache"));
        bytes(&sandbox, "a.out", "feedback")
    });
    assert!(hybrid < none);
}

#[test]
fn fusion_raises_no_floating_point_exception_and_keeps_the_stack_small() {
    let sandbox = holding(&["costs.c"]);
    let build = "./cerec -Oz -fstack-usage costs.c -lm -o app";
    let frame = |technique: &str, variables: &str| {
        sandbox.ok(&format!("{variables} {build} --branch-fusion={technique} && ./app"));
        sandbox.ok("awk '/:walk/ { print $2 }' *.su").stdout.trim().parse::<u32>().unwrap()
    };
    let [plain, fused, regardless] = [frame("none", ""), frame("hybrid", ""), frame("hybrid", REGARDLESS)];
    assert!(fused < plain + 1024 && regardless > plain + 4000, "{plain} {fused} {regardless}");
    let remarks = sandbox.ok(&format!("{build} --branch-fusion -Rpass=branch-fusion")).stderr;
    assert!(remarks.contains("mean shrinks"), "{remarks}");
}

#[test]
fn fortran_is_fused_at_a_level_for_size() {
    let sandbox = holding(&["sweep.f90"]);
    let run = |technique| {
        sandbox.ok(&format!("./ceref -Oz --branch-fusion={technique} sweep.f90 -o {technique} && ./{technique}")).stdout
    };
    assert_eq!(run("none"), run("hybrid"));
    assert!(bytes(&sandbox, "hybrid", "sweep_") < bytes(&sandbox, "none", "sweep_"));
}

fn text(sizes: &Value, technique: &str) -> u64 {
    sizes["text_bytes"][technique].as_u64().unwrap_or_else(|| panic!("{sizes:#}"))
}

#[test]
fn size_compares_the_techniques_on_files_and_draws_what_they_did() {
    let sandbox = holding(&["cipher.c", "substring.c"]);
    let result = sandbox.json("mv substring.c '=a<&.c' && cere size --json --graphs -o out cipher.c '=a<&.c'");
    let [substring, cipher] = [0, 1].map(|index| &result["programs"][index]);
    sandbox.ok("./cerec -Oz -c cipher.c && ./cerec -Oz --branch-fusion -c cipher.c -o fused.o");
    let [plain, fused] = ["cipher.o", "fused.o"].map(|file| bytes(&sandbox, file, "feedback"));
    assert_eq!(
        [text(cipher, "none"), text(cipher, "hybrid"), text(&cipher["functions"][0], "hybrid")],
        [plain, fused, fused]
    );
    assert!(text(cipher, "cfm") < plain && text(substring, "seme") < text(substring, "cfm"), "{result:#}");
    assert_eq!(text(substring, "hybrid"), text(substring, "seme"));

    let counted = sandbox.ok("./cerec -Oz -S -emit-llvm cipher.c -o - | grep -c '^  '").stdout;
    let rows = sandbox.read("out/results.csv");
    assert!(rows.contains(&format!("\ncipher.c,none,{plain},{},0,0.00\n", counted.trim())), "{rows}");
    assert!(rows.contains("\n'=a<&.c,seme,") && sandbox.read("out/functions.csv").contains("\ncipher.c,feedback,cfm,"));
    sandbox.ok("xmllint --noout out/absolute-reduction.svg out/percentage-reduction.svg");
    assert!(sandbox.read("out/absolute-reduction.svg").contains(&format!(">{}<", plain - fused)));
    let calls = |technique: &str| {
        sandbox.read(cipher["functions"][0]["graphs"][technique].as_str().unwrap()).matches("@encipher").count()
    };
    assert_eq!([calls("none"), calls("hybrid")], [2, 1]);

    let pieces = sandbox.json("cere size --json -o out cipher.c -- -fbasic-block-sections=all");
    assert!(text(&pieces["programs"][0], "none") >= plain, "{pieces:#}");
    assert_eq!(sandbox.ok("ls out/graphs").stdout, "");

    sandbox.fails("cere size absent.c", 1, &["absent.c is no file"]);
    sandbox.fails("cere size cipher.o", 1, &["no source file"]);
    sandbox.fails("cere size cipher.c -- -flto", 1, &["needs a link"]);
    sandbox.fails("cere size cipher.c --technique best", 2, &["`best` is no technique"]);
}

#[test]
fn an_application_is_sized_and_its_codelet_is_tuned_for_size() {
    let sandbox = holding(&["cipher.c", "main.c"]);
    sandbox.configure("cerec -O2 -c cipher.c && cerec -O2 main.c cipher.o -o app", "./app long");
    let app = &sandbox.json("cere size --json --technique hybrid -- -Oz")["programs"];
    assert!(
        app.as_array().unwrap().len() == 1 && app[0]["name"] == "app" && app[0]["functions"][0]["name"] == "feedback"
    );
    assert_eq!(text(&app[0]["functions"][0], "hybrid"), bytes(&sandbox, "app", "feedback"));
    assert!(text(&app[0], "hybrid") < text(&app[0], "none"));

    let pipeline = "-Oz -passes=default<Oz>";
    let rows = format!(
        "id,mid_end,back_end\na,-Oz,\nb,-Oz --branch-fusion,\nc,{pipeline},\nd,{pipeline} --branch-fusion=cfm,\n"
    );
    sandbox.write("flags.csv", &(rows + "e,--branch-fusion=all,\n"));
    let result = sandbox.json("cere flag --json --region cipher.c:8 --repetitions 1 flags.csv");
    assert_eq!(column(&result, "status"), ["ok", "ok", "ok", "ok", "compile-error"]);
    let size = |index: usize| result["regions"][0]["variants"][index]["text_bytes"].as_u64().unwrap();
    assert!(size(1) < size(0) && size(3) < size(2), "{result:#}");

    let tuned = sandbox.json("cere tune --json --region cipher.c:8 --objective size --max-slowdown 10000");
    let (region, best) = (&tuned["regions"][0], &tuned["regions"][0]["variants"][0]);
    assert!(best["id"] == region["best_id"] && best["confirmed"] == true && region["selected"] == true, "{tuned:#}");
    assert!(
        best["text_bytes"].as_u64().unwrap() <= size(1) && size(1) < region["default_text_bytes"].as_u64().unwrap()
    );
    assert!(sandbox.read(".cere/flags/regions_flags.csv").contains("--branch-fusion"));
    sandbox.ok("cere hybrid --runs 1 --regions-file .cere/flags/regions_flags.csv");
    sandbox.assert_output_unchanged();
    sandbox.fails("cere tune --max-slowdown 5", 1, &["--objective size"]);
}
