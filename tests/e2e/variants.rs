//! `cere flag` compiles a region once for each row of flags, and replays each of these variants. These tests check what
//! a row does, and which variants are rejected.

use crate::checks::{assert_contains, assert_ends_with, assert_starts_with};
use crate::sandbox::Sandbox;
use serde_json::Value;

/// On `rounding.c`, the first two rows are right, the third rounds differently, and the last does not compile.
pub const ROUNDING: &str = "id,mid_end,back_end\n0,-O2,-O2\n1,-O0,-O0\n2,-O3 -ffast-math,-O3\n3,-no-such-pass,-O2\n";

/// Makes a sandbox that holds the region's codelet as `codelet`, and neither sources nor `.cere`.
pub fn exported(program: &str, line: u32) -> Sandbox {
    let sandbox = Sandbox::with_program(program, "");
    sandbox.ok(&format!("cere export --region {program}:{line} -o codelet && rm -r .cere cere.json app {program}"));
    sandbox
}

/// Returns one field of each variant of the first region. A field that is no string reads as empty.
pub fn column<'a>(result: &'a Value, field: &str) -> Vec<&'a str> {
    let variants = result["regions"][0]["variants"].as_array().unwrap_or_else(|| panic!("{result:#}"));
    variants.iter().map(|one| one[field].as_str().unwrap_or("")).collect()
}

/// Tries each row, which has the cells `mid_end,back_end`, on the sandbox's codelet.
fn try_rows(sandbox: &Sandbox, options: &str, rows: &[&str]) -> Value {
    let rows: String = rows.iter().zip(0..).map(|(row, id)| format!("{id},{row}\n")).collect();
    sandbox.write("flags.csv", &format!("id,mid_end,back_end\n{rows}"));
    sandbox.json(&format!("cere flag --json --codelet codelet --repetitions 1 {options} flags.csv"))
}

#[test]
fn a_flag_that_changes_the_result_is_rejected_unless_it_is_tolerated() {
    let sandbox = Sandbox::with_program("rounding.c", "");
    sandbox.write("flags.csv", ROUNDING);
    let flag = |options| sandbox.json(&format!("cere flag --json --region rounding.c:9 {options} flags.csv"));
    let exact = flag("");
    assert_eq!(column(&exact, "status"), ["ok", "ok", "wrong-result", "compile-error"]);
    assert_eq!(column(&exact, "same_code_as"), ["-1", "", "", ""]);
    assert!(exact["regions"][0]["variants"][2]["speedup"].is_null(), "{exact:#}");
    assert_ne!(exact["regions"][0]["best_id"], "2");
    let rows = sandbox.read(".cere/flags/__cere__rounding_total_9.csv");
    assert_starts_with(&rows, "id,mid_end,back_end,cycles\r\n0,-O2,-O2,");
    assert_ends_with(&rows, "\n3,-no-such-pass,-O2,\r\n");
    let choices = sandbox.read(".cere/flags/regions_flags.csv");
    let header = "Region,Id,Mid_end,Back_end,Cycles,Original_cycles,Tolerance,Source\r\n";
    assert_starts_with(&choices, &format!("{header}__cere__rounding_total_9,"));

    let builds = sandbox.builds();
    assert_contains(column(&flag("--tolerance 1e-6"), "reason")[2], "a relative error of up to 1.6e-5");
    assert_eq!(column(&flag("--tolerance 1e-3"), "status"), ["ok", "ok", "ok", "compile-error"]);
    assert_eq!(flag(""), exact, "measurements are reused");
    assert_eq!(sandbox.builds(), builds, "nothing is built again");
}

#[test]
fn seeded_faults_in_the_ir_are_rows_and_the_rest_goes_on() {
    let sandbox = exported("mixed.c", 9);
    sandbox.fails(": > empty.ll && cere flag --codelet codelet --ir empty.ll", 1, &["empty.ll is empty"]);
    let ir = sandbox.ok("cere export --codelet codelet --ir").stdout;
    // This puts `code` just before the codelet's entry function returns.
    let in_entry = |code: &str| {
        let (before, body) = ir.split_at(ir.find("@cere_entry(").unwrap());
        before.to_owned() + &body.replacen("ret void", &format!("{code}\nret void"), 1)
    };
    // Each case has the edited IR, the options, and the status that every row must get.
    let cases = [
        (ir.clone(), "", "ok"),
        (ir.replace("1000003", "1000004"), "", "wrong-result"),
        (ir.replace("1000003", "1000004"), "--tolerance 0.1", "wrong-result"),
        (ir.replace("2.500000e-01", "0x3FD0000000100000"), "", "wrong-result"),
        (ir.replace("2.500000e-01", "0x3FD0000000100000"), "--tolerance 1e-9", "ok"),
        (ir.replace(", 512\n", ", 511\n"), "--tolerance 1e-9", "inconclusive"),
        (ir.replace("store double", "; store double"), "--tolerance 1e-30", "wrong-result"),
        (in_entry("store volatile i8 99, ptr getelementptr (i8, ptr @counts, i64 2047)"), "", "wrong-result"),
        (in_entry("store volatile i8 1, ptr inttoptr (i64 8 to ptr)"), "", "crash"),
        (in_entry("call void @abort()") + "declare void @abort()\n", "", "crash"),
        (
            in_entry("br label %spin\nspin:\ncall void asm sideeffect \"\", \"\"()\nbr label %spin\nnever:"),
            "",
            "timeout",
        ),
        (in_entry("call void @absent()") + "declare void @absent()\n", "", "compile-error"),
        (in_entry("nonsense"), "", "compile-error"),
    ];
    for (number, (edit, options, status)) in cases.into_iter().enumerate() {
        assert!(number == 0 || edit != ir, "case {number} changes nothing in\n{ir}");
        sandbox.write("edit.ll", &edit);
        let rows = if status == "timeout" { &["-O1,"][..] } else { &["-O1,", "-O0,"] };
        let result = try_rows(&sandbox, &format!("--ir edit.ll {options}"), rows);
        assert_eq!(column(&result, "status"), vec![status; rows.len()], "case {number}: {result:#}");
    }
    assert!(!sandbox.path(".cere/flags").exists(), "a hybrid could not build the edit");
}

#[test]
fn every_kind_of_flag_takes_effect() {
    let source = "
        float a[4096], b[4096];
        int main(void) {
          for (int call = 0; call < 9; call++)
            for (int i = 0; i < 4096; i++) // REGION inner
              a[i] = a[i] * 0.3f + i + b[i] / 3;
        }
    ";
    let sandbox = Sandbox::with_main(source);
    sandbox.ok(&format!("cere export --region {} -o codelet", sandbox.place("main.c", "inner")));
    let distinct = [
        "-O0,",
        "-O0,-O2",
        "-O2,-O0",
        "-Oz,",
        "-fno-vectorize,",
        "-mavx,",
        ",-mcpu=sandybridge -mattr=+avx2",
        "-force-vector-width=2,",
        "-mllvm -force-vector-interleave=8,",
        "\"-passes=function(sroa,instcombine)\",",
        "-loop-rotate -licm -basicaa,",
        "-falign-loops=64,",
        "-ffast-math,",
    ];
    let mut rows = distinct.to_vec();
    let mut same_code_as = vec![""; distinct.len()];
    // Two more rows give the code of row 5 and that of the application, whose id is -1.
    rows.extend(["-O2 -mavx,", ","]);
    same_code_as.extend(["5", "-1"]);
    let result = try_rows(&sandbox, "--tolerance 1e-3", &rows);
    assert_eq!(column(&result, "same_code_as"), same_code_as, "{result:#}");
    assert!(!column(&result, "status").contains(&"compile-error"), "{result:#}");

    if is_x86_feature_detected!("fma") {
        let result = try_rows(&sandbox, "", &["-march=native,", "-march=native -ffp-contract=off,"]);
        assert_eq!(column(&result, "status"), ["wrong-result", "ok"]);
    }
}

#[test]
fn every_old_pass_name_and_every_setting_of_the_search_compiles() {
    let sandbox = exported("mixed.c", 9);
    let space = cere_search::knobs::Space { has_tolerance: true, fuses: false };
    // Each row takes the next setting of every knob, until the knob with the most settings has shown them all.
    let most_settings = space.sizes().into_iter().max().unwrap();
    let mut rows = Vec::new();
    for turn in 0..most_settings {
        let settings: Vec<_> = space.sizes().iter().map(|size| turn % size).collect();
        let cells = space.cells(&settings);
        rows.push(format!("\"{}\",{}", cells.mid_end, cells.back_end));
    }
    rows.push(cere_search::flags::old_pass_names().map(|name| format!("-{name} ")).collect());
    let rows: Vec<_> = rows.iter().map(String::as_str).collect();
    let result = try_rows(&sandbox, "--tolerance 1e-6", &rows);
    assert!(column(&result, "status").iter().all(|status| *status == "ok"), "{result:#}");
}

#[test]
fn tuning_knows_branch_fusion_by_the_names_that_its_pass_has() {
    use cere_search::fusion::{FLAG, PASS, TECHNIQUE_VARIABLE, TECHNIQUES};
    assert_eq!(FLAG, cere_fuse::FLAG);
    assert_eq!(PASS, cere_fuse::PASS);
    assert_eq!(TECHNIQUE_VARIABLE, cere_fuse::TECHNIQUE);
    assert!(TECHNIQUES.into_iter().rev().eq(cere_fuse::Technique::ALL.map(|technique| technique.name())));
}

#[test]
fn a_flags_file_may_be_as_a_spreadsheet_saves_it() {
    let sandbox = exported("mixed.c", 9);
    let flag = |text: &str| {
        sandbox.write("flags.csv", text);
        sandbox.run("cere flag --json --codelet codelet --repetitions 1 flags.csv")
    };
    let clean = flag("id,mid_end,back_end\na,-O1,-O2\nb,-tbaa -gvn,\n");
    assert_contains(&clean.stderr, "no pass in today's LLVM: -tbaa");
    assert_contains(&clean.stdout, "\"ok\"");
    for text in [
        "\u{feff}ID, Mid_End ,BACK_END\r\n\r\n a , -O1 , -O2 \r\n,,\r\nb,\"-tbaa -gvn\",\r\n,,\r\n",
        "My flags,,,\rback end,id,mid end,note\r=-O2,a,'-O1,fast?\r,b,-tbaa -gvn\r",
    ] {
        assert_eq!(flag(text).stdout, clean.stdout, "{text}");
    }
    for (text, complaint) in [
        ("id;mid_end;back_end\na;-O1;-O2\n", "semicolons"),
        ("id\tmid_end\tback_end\na\t-O1\t-O2\n", "tabs"),
        ("a,-O1,-O2\n", "no header"),
        ("id,mid_end,back_end\n", "no row"),
        ("id,mid_end,back_end\na,-passes=sroa,gvn,-O2\n", "line 2: more cells"),
        ("id,mid_end,back_end\na,-O1,\na,-O2,\n", "line 3: an earlier row"),
        ("id,mid_end,back_end\na,#NAME?,\n", "formula"),
        ("id,mid_end,back_end\na,\"-O1,\nb,-O2,\n", "quote"),
    ] {
        let done = flag(text);
        assert_eq!(done.code, Some(1), "{text}: {done:?}");
        assert_contains(&done.stderr, complaint);
    }

    // A cell that a spreadsheet would take for a formula is written with a quote in front.
    flag("id,mid_end,back_end\n=1+1,-1+cmd|x,\n");
    assert_contains(&sandbox.read(".cere/flags/__cere__mixed_step_9.csv"), "\n'=1+1,'-1+cmd|x,");
}

#[test]
fn a_row_can_unroll_what_the_application_does_not_and_other_regions_keep_their_rows() {
    let source = r#"
        __attribute__((target_clones("avx2", "default"))) int chosen(int x) { return x + 1; }
        unsigned hash = 1;
        int main(int n, char **words) {
          for (int i = 0; i < 9999 * n; i++) // REGION hashes
            hash = hash * hash + i;
          for (int i = 0; i < 9999; i++) // REGION calls
            hash += chosen(i);
        }
    "#;
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O1 main.c -o app", "./app");
    sandbox.write(
        "flags.csv",
        "id,mid_end,back_end\n0,-O2 -fno-unroll-loops,\n1,-O2 -mllvm -unroll-count=8,\n2,-fsyntax-only,\n",
    );
    let flag = |region: &str| sandbox.json(&format!("cere flag --json --repetitions 1 --region {region} flags.csv"));
    let hashes = sandbox.place("main.c", "hashes");
    let first = flag(&hashes);
    let second = flag(&sandbox.place("main.c", "calls"));
    assert_eq!(column(&first, "status"), ["ok", "ok", "compile-error"], "{first:#}");
    assert_eq!(column(&second, "status"), ["ok", "ok", "compile-error"], "{second:#}");
    assert_eq!(column(&first, "same_code_as")[1], "");
    assert_eq!(sandbox.read(".cere/flags/regions_flags.csv").lines().count(), 3);
    sandbox.fails(
        &format!("echo edited > a.ll && cere export --region {hashes} --ir a.ll"),
        1,
        &["holds something else"],
    );
}
