//! A region that is compiled with other flags must still fit the code around it. These tests check that it keeps the
//! calling convention, the layout of types, and any target that its function asks for.

use crate::checks::{assert_contains, assert_lacks};
use crate::sandbox::Sandbox;

/// This command compiles a file, and gives the regions in `best.csv` their flags.
const COMPILE: &str = "CERE_MODE='original --hybrid --hybrid-regions=best.csv' ../w/cerec -O2";

fn with_wrappers() -> Sandbox {
    let sandbox = Sandbox::with_program("borders.c", "");
    sandbox.ok("cere wrappers ../w");
    sandbox
}

fn set_flags(sandbox: &Sandbox, region: &str, flags: &str) {
    sandbox.write("best.csv", &format!("Region,Mid_end,Back_end\n{region},{flags},\n"));
}

/// Gives the marked region these flags, and returns the command that compiles `borders.c` with them.
fn hybrid(sandbox: &Sandbox, marker: &str, flags: &str) -> String {
    set_flags(sandbox, &sandbox.place("borders.c", marker), flags);
    format!("{COMPILE} -w -c borders.c")
}

#[test]
fn flags_are_refused_only_if_they_change_how_a_value_crosses_the_border() {
    let sandbox = with_wrappers();
    for (marker, flags, border) in [
        ("named", "-mavx2", "`repair`"),
        ("pointer", "-march=haswell", "through a pointer"),
        ("argument", "-mattr=+avx", "its caller"),
        ("returns", "-mavx", "its caller"),
        ("variadic", "-mno-sse", "`record`"),
        ("variadic", "-mstack-alignment=8", "whole program"),
        ("library", "-ffast-math -fveclib=libmvec -mllvm -force-vector-width=4", "_ZGV"),
    ] {
        sandbox.fails(&hybrid(&sandbox, marker, flags), 1, &["calling convention", border]);
    }

    // Wide vectors are allowed if they stay inside the region, and so are flags that widen nothing.
    sandbox.ok(&hybrid(&sandbox, "inside", "-mavx2"));
    sandbox.ok("objdump -d borders.o | grep -q 'vmulpd.*ymm'");
    sandbox.ok(&hybrid(&sandbox, "named", "-O3 -msse4.2"));
}

#[test]
fn flags_that_change_the_layout_of_types_do_not_reach_a_variant() {
    let sandbox = with_wrappers();
    let code_with = |flags| {
        sandbox.ok(&hybrid(&sandbox, "variadic", flags));
        sandbox.ok("objdump -d borders.o").stdout
    };
    let ignored_flags = "-O2 -mlong-double-64 -fshort-enums -fpack-struct -mms-bitfields -mregparm=3";
    assert_eq!(code_with(ignored_flags), code_with("-O2"));

    for refused_flag in ["-fdefault-real-8", "-m32", "-mabi=ms"] {
        let name = refused_flag.split('=').next().unwrap();
        sandbox.fails(&hybrid(&sandbox, "variadic", refused_flag), 1, &[name]);
    }
}

#[test]
fn a_function_keeps_its_own_target_even_if_that_is_the_default_processor() {
    let source = r#"
        #include <stdio.h>
        double a[99];
        __attribute__((target("arch=x86-64"))) void fold(void) {
          for (int i = 0; i < 99; i++) // REGION fold
            a[i] = a[i] * a[i] - 1;
          puts("done");
        }
    "#;
    let sandbox = with_wrappers();
    sandbox.write("usual.c", source);
    set_flags(&sandbox, &sandbox.place("usual.c", "fold"), "-O3 -march=haswell");
    sandbox.ok(&format!("{COMPILE} -c usual.c"));

    // The region was outlined, but it has none of Haswell's fused multiplications.
    let code = sandbox.ok("objdump -d usual.o").stdout;
    assert_contains(&code, "<cere_");
    assert_lacks(&code, "vfm");
}

#[test]
fn a_function_keeps_its_own_target_under_a_rows_processor() {
    let sandbox = with_wrappers();
    for flags in ["-march=x86-64-v2", "-mno-avx"] {
        sandbox.ok(&hybrid(&sandbox, "attribute", flags));
        sandbox.ok("objdump -d borders.o | grep -q 'vperm[dp]'");
    }

    // The clones of a function share their lines, so the AVX2 clone needs its full name.
    let line = sandbox.line("borders.c", "cloned");
    set_flags(&sandbox, &format!("__cere__borders_cloned_avx2_0_{line}"), "-march=x86-64-v2");
    sandbox.ok(&format!("{COMPILE} -w -c borders.c"));
    sandbox.ok("objdump -d borders.o | sed -n '/<cere_.*>:/,/ret/p' | grep -q 'vpaddd.*ymm'");
}
