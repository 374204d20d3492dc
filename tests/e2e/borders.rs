//! A variant keeps the calling convention at its border, and a function's own target.

use crate::sandbox::{Sandbox, marked, program};

/// Builds a hybrid in which the marked region has those flags.
fn hybrid(sandbox: &Sandbox, name: &str, flags: &str) -> String {
    let line = marked(&program("borders.c"), name);
    sandbox.write("best.csv", &format!("Region,Mid_end,Back_end\nborders.c:{line},{flags},\n"));
    "CERE_MODE='original --hybrid --hybrid-regions=best.csv' ../w/cerec -O2 -w -c borders.c".into()
}

fn with_wrappers() -> Sandbox {
    let sandbox = Sandbox::with_program("borders.c", "");
    sandbox.ok("cere wrappers ../w");
    sandbox
}

#[test]
fn flags_that_change_how_a_value_crosses_the_border_are_refused() {
    let sandbox = with_wrappers();
    for (name, flags, place) in [
        ("named", "-mavx2", "`repair`"),
        ("pointer", "-march=haswell", "through a pointer"),
        ("argument", "-mattr=+avx", "its caller"),
        ("returns", "-mavx", "its caller"),
        ("variadic", "-mno-sse", "`record`"),
        ("variadic", "-mstack-alignment=8", "whole program"),
        ("library", "-ffast-math -fveclib=libmvec -mllvm -force-vector-width=4", "_ZGV"),
    ] {
        sandbox.fails(&hybrid(&sandbox, name, flags), 1, &["calling convention", place]);
    }
    sandbox.ok(&format!("{} && objdump -d borders.o | grep -q 'vmulpd.*ymm'", hybrid(&sandbox, "inside", "-mavx2")));
    sandbox.ok(&hybrid(&sandbox, "named", "-O3 -msse4.2"));
}

#[test]
fn flags_that_change_the_layout_of_types_do_not_reach_a_variant() {
    let sandbox = with_wrappers();
    let code = |flags| sandbox.ok(&format!("{} && objdump -d borders.o", hybrid(&sandbox, "variadic", flags))).stdout;
    assert_eq!(code("-O2 -mlong-double-64 -fshort-enums -fpack-struct -mms-bitfields -mregparm=3"), code("-O2"));
    for flag in ["-fdefault-real-8", "-m32", "-mabi=ms"] {
        sandbox.fails(&hybrid(&sandbox, "variadic", flag), 1, &[flag.split('=').next().unwrap()]);
    }
}

#[test]
fn an_attribute_that_names_the_usual_processor_outlives_a_row_too() {
    let sandbox = with_wrappers();
    let source = "#include <stdio.h>\ndouble a[99];\n__attribute__((target(\"arch=x86-64\"))) void fold(void) {\n  \
                  for (int i = 0; i < 99; i++) a[i] = a[i] * a[i] - 1;\n  puts(\"done\");\n}\n";
    sandbox.write("usual.c", source);
    sandbox.write("best.csv", "Region,Mid_end,Back_end\nusual.c:4,-O3 -march=haswell,\n");
    sandbox.ok("CERE_MODE='original --hybrid --hybrid-regions=best.csv' ../w/cerec -O2 -c usual.c");
    let code = sandbox.ok("objdump -d usual.o").stdout;
    assert!(code.contains("<cere_") && !code.contains("vfm"), "{code}");
}

#[test]
fn a_function_keeps_its_own_target_under_a_rows_processor() {
    let sandbox = with_wrappers();
    for flags in ["-march=x86-64-v2", "-mno-avx"] {
        sandbox.ok(&format!("{} && objdump -d borders.o | grep -q 'vperm[dp]'", hybrid(&sandbox, "attribute", flags)));
    }
    let line = marked(&program("borders.c"), "cloned");
    sandbox.write(
        "best.csv",
        &format!("Region,Mid_end,Back_end\n__cere__borders_cloned_avx2_0_{line},-march=x86-64-v2,\n"),
    );
    sandbox.ok("CERE_MODE='original --hybrid --hybrid-regions=best.csv' ../w/cerec -O2 -w -c borders.c");
    sandbox.ok("objdump -d borders.o | sed -n '/<cere_.*>:/,/ret/p' | grep -q 'vpaddd.*ymm'");
}
