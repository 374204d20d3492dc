//! `count --region` and `flops --region`, against counts worked out on paper.

use crate::sandbox::Sandbox;

#[test]
fn a_region_is_counted_in_its_ir_and_on_the_machine() {
    let sandbox = Sandbox::new();
    let source = "#include <stdlib.h>\ndouble x[8000], y[8000];\nvoid far(double *);\n\
        __attribute__((noinline)) static double twice(double a) { return a + a; }\nint main(void) {\n  \
        for (int call = 0; call < 300; call++)\n    for (int i = 0; i < 8000; i++) y[i] = 3 * x[i] + twice(y[i]);\n  \
        for (int call = 0; call < 10; call++)\n    \
        for (int i = 0; i < 100; i++) { double *big = malloc(64 << 20); *big = 1; far(big); free(big); }\n}\n";
    sandbox.write("main.c", source);
    sandbox.write("far.c", "void far(double *value) { *value *= 1.5; }\n");
    sandbox.configure("cerec -O2 main.c far.c -o app", "./app");
    sandbox.ok("cere capture --region 'main.c:7;main.c:9'");
    let (elements, runs) = (300 * 8000, (sandbox.builds(), sandbox.outputs().len()));

    let counted = sandbox.json("cere count -bf-by-func --region main.c:7 --json");
    let figures = ["flops", "bytes_loaded", "bytes_stored"].map(|field| counted["totals"][field].as_u64());
    assert_eq!(figures, [3, 16, 8].map(|each| Some(each * elements)), "{counted:#}");
    let twice = counted["functions"].as_array().unwrap().iter().find(|one| one["name"] == "twice");
    assert!(twice.unwrap()["invocations"] == elements && counted["complete"] == true && counted["invocations"] == 300);
    assert!(counted["warnings"][0].as_str().unwrap().contains("of 300 invocations: an estimate"));
    assert!(sandbox.ok("cere count --region main.c:7").stdout.contains("BYFL_SUMMARY:"));
    sandbox.fails("cere count --region main.c:7 -bf-unique-bytes", 2, &["add up"]);

    let machine = sandbox.json("cere flops --json --region main.c:7");
    assert!(machine["sum"]["double"]["total"] == 3 * elements && machine["ir_flops"] == 3 * elements, "{machine:#}");
    let rate = 3.0 * elements as f64 / machine["seconds"].as_f64().unwrap() / 1e9;
    assert!((machine["gflops"].as_f64().unwrap() / rate - 1.0).abs() < 1e-9);
    assert!(sandbox.ok("cere flops --breakdown --region main.c:7").stdout.contains("FLOPs in the IR: 7200000"));

    // This one maps memory, and calls into another file.
    let partial = sandbox.json("cere count --json --region main.c:9");
    assert!(
        partial["complete"] == false && partial["warnings"][0].as_str().unwrap().contains("1000 of far"),
        "{partial:#}"
    );
    let machine = sandbox.json("cere flops --json --region main.c:9");
    assert!(machine["sum"]["flops"] == 1000 && machine["ir_flops"].is_null(), "{machine:#}");
    assert_eq!((sandbox.builds(), sandbox.outputs().len()), runs);
}
