//! `capture --portable` makes glibc choose routines that older processors can run. `stored.rs` tests what a codelet
//! says on a processor that is too old for it.

use crate::checks::{assert_lacks, integer};
use crate::flops::skipped_without;
use crate::sandbox::Sandbox;

#[test]
fn a_portable_capture_holds_library_routines_without_new_instructions() {
    if skipped_without(&["avx2", "fma"], "capture --portable") {
        return;
    }
    let source = r#"
        #include <math.h>
        double x[100];
        int main(void) {
          for (int call = 0; call < 1; call++)
            for (int i = 0; i < 100; i++) // REGION exp
              x[i] = exp(x[i] + 0.3);
          return x[5] < 0;
        }
    "#;
    let run = "./app; printenv GLIBC_TUNABLES; true";
    let sandbox = Sandbox::with_file("main.c", source, "cerec -O1 $ARCH main.c -o app -lm", run);
    let region = sandbox.place("main.c", "exp");
    let fma_instructions = || {
        let result = sandbox.json(&format!("cere flops --json --region {region}"));
        integer(&result["sum"]["fma_instructions"])
    };

    // On this processor, each of the 100 calls of `exp` uses FMA, unless the capture is portable.
    assert!(fma_instructions() >= 100);
    assert_lacks(&sandbox.ok(&format!("cere capture --portable --region {region}")).stderr, "WARNING");
    assert_eq!(fma_instructions(), 0);

    // Such a dump does not time the application's own routines, so each command that uses it warns once.
    for command in ["flops", "replay", "check-matching"] {
        let log = sandbox.ok(&format!("cere clean && cere {command} --region {region}")).stderr;
        assert_eq!(log.matches("was captured with --portable").count(), 1, "{log}");
    }

    // A capture without the option replaces the dump.
    let log = sandbox.ok(&format!("cere capture --region {region} && cere replay --region {region}")).stderr;
    assert_lacks(&log, "--portable");
    assert!(fma_instructions() >= 100);

    // The user's own tunables are kept.
    sandbox.ok(&format!("GLIBC_TUNABLES=glibc.malloc.arena_max=1 cere capture --portable --region {region}"));
    assert!(sandbox.outputs().iter().any(|output| output.starts_with("glibc.malloc.arena_max=1:glibc.cpu.hwcaps=")));

    // The option cannot take new instructions out of the program's own code, and warns of them.
    sandbox.fails(&format!("ARCH=-mavx2 cere capture --portable --region {region}"), 0, &["is not portable", "avx2"]);
}
