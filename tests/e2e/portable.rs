//! `capture --portable`. `stored.rs` has what a codelet says on a processor that is too old for it.

use crate::flops::skipped_without;
use crate::sandbox::Sandbox;

#[test]
fn a_portable_capture_holds_library_routines_without_new_instructions() {
    if skipped_without(&["avx2", "fma"], "capture --portable") {
        return;
    }
    let sandbox = Sandbox::new();
    let source = "#include <math.h>\ndouble x[100];\nint main(void) {\n  for (int call = 0; call < 1; call++)\n    \
                  for (int i = 0; i < 100; i++) x[i] = exp(x[i] + 0.3);\n  return x[5] < 0;\n}\n";
    sandbox.write("main.c", source);
    sandbox.configure("cerec -O1 $ARCH main.c -o app -lm", "./app; printenv GLIBC_TUNABLES; true");
    let fused = || sandbox.json("cere flops --json --region main.c:5")["sum"]["fma_instructions"].as_u64().unwrap();
    assert!(fused() >= 100);
    let done = sandbox.ok("cere capture --portable --region main.c:5");
    assert!(!done.stderr.contains("WARNING"), "{}", done.stderr);
    assert_eq!(fused(), 0);
    for command in ["flops", "replay", "check-matching"] {
        let warned = sandbox.ok(&format!("cere clean && cere {command} --region main.c:5")).stderr;
        assert_eq!(warned.matches("was captured with --portable").count(), 1, "{warned}");
    }
    let undone = sandbox.ok("cere capture --region main.c:5 && cere replay --region main.c:5").stderr;
    assert!(!undone.contains("--portable") && fused() >= 100, "{undone}");
    sandbox.ok("GLIBC_TUNABLES=glibc.malloc.arena_max=1 cere capture --portable --region main.c:5");
    assert!(sandbox.outputs().iter().any(|output| output.starts_with("glibc.malloc.arena_max=1:glibc.cpu.hwcaps=")));
    sandbox.fails("ARCH=-mavx2 cere capture --portable --region main.c:5", 0, &["is not portable", "avx2"]);
}
