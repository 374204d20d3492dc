//! `cere freq --run`.

use crate::freq::sandbox_with;
use serde_json::{Value, json};

const SCALE: &str = "_Z5scalelfPf";

#[test]
fn each_launch_of_the_host_program_is_counted_into_cudasaps_files() {
    let sandbox = sandbox_with(&["host.cu"]);
    let done = sandbox.ok("cere freq --run host.cu --json -- 3");
    assert!(
        done.stderr.contains("the kernels do not run") && done.stderr.contains("the result is 3"),
        "{}",
        done.stderr
    );
    let run: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!((&run["kernels_ran"], &run["exit_code"]), (&json!(false), &json!(1)));
    let launches = [0, 1, 2]
        .map(|index| &run["kernels"][index])
        .map(|one| json!([one["launches"], one["status"], one["lines"]["13"]]));
    assert_eq!(launches, [json!([1, "exact", 200]), json!([2, "exact", 120]), json!([1, "data-dependent", null])]);

    assert_eq!(sandbox.read("host_param.out"), "_Z4clipPf,4294967297,1,4294967328,1,\n");
    assert!(
        sandbox.read("host_param_all.out").starts_with(&format!("{SCALE},8589934595,1,4294967360,1,[0]-5,[1]99.5,\n"))
    );
    assert_eq!(sandbox.read("kernel_exceptions.out"), "_Z4clipPf\n");
    assert!(sandbox.read("block_id.out").starts_with(&format!("{SCALE}\n0 entry\n1 if.then\n")));
    let frequencies = sandbox.read("block_freq.txt");
    let fields: Vec<_> = frequencies.lines().nth(2).unwrap().split(',').collect();
    assert_eq!(fields[..10].join(","), format!("{SCALE},1,3,2,1,64,1,1,[first]40,[limit]99.5"));
    assert_eq!(fields[13..], ["384", "304", "120", "304", "384"]);
    let index = "((bix mul bdx) add tix)";
    let (outer, inner) = (format!("({index} >= first)"), format!("(sitofp({index}) < limit)"));
    assert!(
        sandbox
            .read(&format!("{SCALE}_cfg.out"))
            .starts_with(&format!("[0]first;[1]limit;\n\n1;0;{outer}\n4;0;!{outer}\n2;1;{inner}\n"))
    );
    assert!(sandbox.read(&format!("{SCALE}.out")).contains(&format!("\n2;1;({outer} && {inner})\n")));
}

#[test]
fn a_program_of_several_files_gets_formulas_and_its_impossible_launch_is_named() {
    let sandbox = sandbox_with(&[]);
    for (name, step) in [("one", 1), ("two", 2)] {
        let kernel =
            format!("static __global__ void same(int n, int *v) {{ for (int i = 0; i < n; i += {step}) v[i] = 0; }}");
        sandbox.write(
            &format!("{name}.cu"),
            &format!("{kernel}\nextern \"C\" void {name}(int threads) {{ same<<<1, threads>>>(10, 0); }}"),
        );
    }
    sandbox.write(
        "main.c",
        "#include <cuda_runtime.h>\nvoid one(int), two(int);\nint main() { one(1); two(1); two(MANY); }",
    );
    let done = sandbox.run("SOLVE_NUMERIC=0 cere freq --run main.c one.cu two.cu -D MANY=2000 --json");
    assert!(done.code == Some(1) && done.stderr.contains("the block's x is 2000"), "{done:?}");
    let run: Value = serde_json::from_str(&done.stdout).unwrap();
    let body = |launch: usize| ["count", "formula"].map(|key| run["kernels"][launch]["blocks"][2][key].clone());
    assert_eq!([body(0), body(1)], [[json!(10), json!("n")], [json!(5), json!("((n + 1) / 2)")]]);
    assert_eq!(run["kernels"][2]["status"], "refused");
    assert!(sandbox.read("_ZL4sameiPi_cfg.out").contains(";1;{0,add,1},n,0\n"));
}
