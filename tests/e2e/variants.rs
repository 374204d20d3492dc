//! `flag`: what a row of flags does, and which variants are rejected.

use crate::sandbox::Sandbox;
use serde_json::Value;

pub const ROUNDING: &str = "id,mid_end,back_end\n0,-O2,-O2\n1,-O0,-O0\n2,-O3 -ffast-math,-O3\n3,-no-such-pass,-O2\n";

/// Holds `codelet`, and neither sources nor `.cere`.
pub fn exported(program: &str, line: u32) -> Sandbox {
    let sandbox = Sandbox::with_program(program, "");
    sandbox.ok(&format!("cere export --region {program}:{line} -o codelet && rm -r .cere cere.json app {program}"));
    sandbox
}

pub fn column<'a>(result: &'a Value, field: &str) -> Vec<&'a str> {
    let variants = result["regions"][0]["variants"].as_array().unwrap_or_else(|| panic!("{result:#}"));
    variants.iter().map(|one| one[field].as_str().unwrap_or("")).collect()
}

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
    assert!(exact["regions"][0]["variants"][2]["speedup"].is_null() && exact["regions"][0]["best_id"] != "2");
    let rows = sandbox.read(".cere/flags/__cere__rounding_total_9.csv");
    assert!(
        rows.starts_with("id,mid_end,back_end,cycles\r\n0,-O2,-O2,") && rows.ends_with("\n3,-no-such-pass,-O2,\r\n"),
        "{rows}"
    );
    let choices = sandbox.read(".cere/flags/regions_flags.csv");
    assert!(choices.starts_with(
        "Region,Id,Mid_end,Back_end,Cycles,Original_cycles,Tolerance,Source\r\n__cere__rounding_total_9,"
    ));

    let builds = sandbox.builds();
    assert!(column(&flag("--tolerance 1e-6"), "reason")[2].contains("a relative error of 1.6e-5"));
    assert_eq!(column(&flag("--tolerance 1e-3"), "status"), ["ok", "ok", "ok", "compile-error"]);
    assert_eq!((flag(""), sandbox.builds()), (exact, builds), "measurements are reused, and nothing is built again");
}

#[test]
fn seeded_faults_in_the_ir_are_rows_and_the_rest_goes_on() {
    let sandbox = exported("mixed.c", 9);
    let ir = sandbox.ok("cere export --codelet codelet --ir").stdout;
    let in_entry = |code: &str| {
        let (before, body) = ir.split_at(ir.find("@cere_entry(").unwrap());
        before.to_owned() + &body.replacen("ret void", &format!("{code}\nret void"), 1)
    };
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
    let sandbox = Sandbox::new();
    let source = "float a[4096], b[4096];\nint main(void) {\n  for (int call = 0; call < 9; call++)\n    \
                  for (int i = 0; i < 4096; i++) a[i] = a[i] * 0.3f + i + b[i] / 3;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O2 main.c -o app", "./app");
    sandbox.ok("cere export --region main.c:4 -o codelet");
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
    let result = try_rows(&sandbox, "--tolerance 1e-3", &[&distinct[..], &["-O2 -mavx,", ","]].concat());
    assert_eq!(column(&result, "same_code_as"), [&[""; 13][..], &["5", "-1"]].concat(), "{result:#}");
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
    let row = |turn: u8| {
        let cells = space.cells(&space.sizes().iter().map(|size| turn % size).collect::<Vec<_>>());
        format!("\"{}\",{}", cells.mid_end, cells.back_end)
    };
    let mut rows: Vec<_> = (0..space.sizes().into_iter().max().unwrap()).map(row).collect();
    rows.push(cere_search::flags::old_pass_names().map(|name| format!("-{name} ")).collect());
    let result = try_rows(&sandbox, "--tolerance 1e-6", &rows.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(column(&result, "status").iter().all(|status| *status == "ok"), "{result:#}");
}

#[test]
fn tuning_knows_branch_fusion_by_the_names_that_its_pass_has() {
    use cere_search::fusion::{FLAG, PASS, TECHNIQUE_VARIABLE, TECHNIQUES};
    assert_eq!([FLAG, PASS, TECHNIQUE_VARIABLE], [cere_fuse::FLAG, cere_fuse::PASS, cere_fuse::TECHNIQUE]);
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
    assert!(clean.stderr.contains("no pass in today's LLVM: -tbaa") && clean.stdout.contains("\"ok\""), "{clean:?}");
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
        assert!(done.code == Some(1) && done.stderr.contains(complaint), "{text}: {done:?}");
    }
    flag("id,mid_end,back_end\n=1+1,-1+cmd|x,\n");
    assert!(sandbox.read(".cere/flags/__cere__mixed_step_9.csv").contains("\n'=1+1,'-1+cmd|x,"));
}

#[test]
fn a_row_can_unroll_what_the_application_does_not_and_other_regions_keep_their_rows() {
    let sandbox = Sandbox::new();
    let source = "__attribute__((target_clones(\"avx2\", \"default\"))) int chosen(int x) { return x + 1; }\n\
        unsigned hash = 1;\nint main(int n, char **words) {\n  for (int i = 0; i < 9999 * n; i++) hash = hash * hash + i;\n  \
        for (int i = 0; i < 9999; i++) hash += chosen(i);\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O1 main.c -o app", "./app");
    sandbox.write(
        "flags.csv",
        "id,mid_end,back_end\n0,-O2 -fno-unroll-loops,\n1,-O2 -mllvm -unroll-count=8,\n2,-fsyntax-only,\n",
    );
    let flag = |line: u32| sandbox.json(&format!("cere flag --json --repetitions 1 --region main.c:{line} flags.csv"));
    let (first, second) = (flag(4), flag(5));
    assert!(
        [&first, &second].iter().all(|one| column(one, "status") == ["ok", "ok", "compile-error"]),
        "{first:#}{second:#}"
    );
    assert_eq!(column(&first, "same_code_as")[1], "");
    assert_eq!(sandbox.read(".cere/flags/regions_flags.csv").lines().count(), 3);
    sandbox.fails("echo edited > a.ll && cere export --region main.c:4 --ir a.ll", 1, &["holds something else"]);
}
