//! `cere freq` for one launch.

use crate::sandbox::{Sandbox, program};
use serde_json::{Value, json};

/// Holds these files from `tests/programs/freq`.
pub fn sandbox_with(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    names.iter().for_each(|name| sandbox.write(name, &program(&format!("freq/{name}"))));
    sandbox
}

/// Holds `odd.ll`, the device's IR for `odd.cu`, which is quicker to read than the source with its headers.
fn odd_kernels() -> Sandbox {
    let sandbox = sandbox_with(&["odd.cu"]);
    sandbox.ok("cere freq odd.cu --no-toolkit --kernel lanes --grid 1 --block 1 --emit-llvm odd.ll");
    sandbox
}

fn kernel(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.json(&format!("cere freq --json {arguments}"))["kernels"][0].clone()
}

fn line_of(name: &str, text: &str) -> String {
    (program(&format!("freq/{name}")).lines().position(|line| line.contains(text)).unwrap() + 1).to_string()
}

#[test]
fn the_known_kernels_give_their_stated_counts() {
    let (sandbox, mut counted, mut checked) = (sandbox_with(&["known.cu"]), Value::Null, 0);
    for (line, number) in program("freq/known.cu").lines().zip(1..) {
        if let Some(launch) = line.strip_prefix("// --kernel") {
            counted = kernel(&sandbox, &format!("known.cu --kernel {}", launch.split('(').next().unwrap()));
        } else if let Some((_, count)) = line.split_once("// COUNT ") {
            assert_eq!(
                (counted["lines"][number.to_string()].to_string().as_str(), &counted["status"]),
                (count, &json!("exact"))
            );
            checked += 1;
        }
    }
    assert_eq!(checked, 4);
    assert_eq!(
        (&counted["status"], &counted["reason"]),
        (&json!("data-dependent"), &json!("the branch at line 29 depends on a value in memory"))
    );
    assert_eq!(counted["lines"], json!({"29": 32, "30": null, "31": 32}));
    assert_eq!((&counted["bytes_loaded"], &counted["bytes_stored"]), (&json!(128), &Value::Null));
}

#[test]
fn a_triangle_over_two_billion_threads_has_a_closed_form() {
    let launch = "known.cu --kernel triangle --grid 2097152 --block 1024 --arg n=2e9 --method closed-form";
    let (counted, n) = (kernel(&sandbox_with(&["known.cu"]), launch), 2_000_000_000u64);
    assert_eq!((&counted["lines"]["21"], &counted["lines"]["23"]), (&json!(n * (n + 1) / 2), &json!(n * n / 4)));
    // In each warp 31 lanes leave the loop before the last.
    assert_eq!(counted["branches"][1]["divergent_warps"], n / 32 * 31);
}

#[test]
fn the_listing_and_the_graph_show_the_counts_however_the_file_was_saved() {
    let sandbox = sandbox_with(&["known.cu"]);
    sandbox.ok(r#"{ printf '\357\273\277'; sed 's/$/\r/' known.cu; } > './-a "b".cu'"#);
    let listing =
        sandbox.ok(r#"cere freq './-a "b".cu' --kernel saxpy --grid 4 --block 256 --arg n=1000 --dot g.dot"#).stdout;
    for row in [
        " 1024       3.1%     6    if (i < n)\n",
        " 1000                7      y[i] = a * x[i] + y[i]; // COUNT 1000\n",
    ] {
        assert!(listing.contains(row), "{listing}");
    }
    let graph = sandbox.read("g.dot");
    assert!(
        graph.contains(r#"k0b1 [label="1 if.then, line 7\n1000"];"#) && graph.matches(" -> ").count() == 3,
        "{graph}"
    );
    sandbox.fails("cere freq known.cu --grid 1 --block 1 --dot ./known.cu", 1, &["did not write it"]);
}

#[test]
fn flops_bytes_and_warps_follow_from_the_counts() {
    let sandbox = odd_kernels();
    let work = kernel(&sandbox, "odd.cu --no-toolkit --kernel work --grid 1 --block 64");
    let each_thread = |total: &Value| total.as_u64().unwrap() as f64 / 64.0;
    assert_eq!(["flops", "double_flops", "math_calls"].map(|key| each_thread(&work[key])), [6.0, 2.0, 2.0]);
    let bytes = |space: &str| ["loaded", "stored"].map(|way| each_thread(&work["bytes_by_space"][space][way]));
    assert_eq!(
        ["global", "shared", "constant", "other"].map(bytes),
        [[36.0, 12.0], [4.0, 4.0], [4.0, 0.0], [0.0, 4.0]]
    );
    assert_eq!(work["notes"], json!(["flops and bytes leave out what happens inside: vprintf"]));

    assert_eq!(work["other_files"], json!([]));
    assert_eq!(kernel(&sandbox, "odd.ll --kernel work --grid 1 --block 64")["other_files"], json!([]));

    // Two rows make a warp. The loop's test is reached 2, 4, 6 and 8 times, and one row leaves it first.
    for method in ["closed-form", "enumeration"] {
        let lanes = kernel(&sandbox, &format!("odd.ll --kernel lanes --grid 1000 --block 16,8 --method {method}"));
        let warps = [0, 1, 2]
            .map(|branch| ["warps", "divergent_warps"].map(|key| lanes["branches"][branch][key].as_u64().unwrap()));
        assert_eq!(warps, [[4000, 4000], [4000, 0], [20000, 4000]], "{method}");
    }
}

#[test]
fn kernels_and_arguments_are_named_as_in_the_source() {
    let sandbox = odd_kernels();
    let names = |wanted: &str| {
        let all = sandbox.json(&format!("cere freq odd.ll --grid 1 --block 32 --json --kernel '{wanted}'"));
        all["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| (one["name"].clone(), one["blocks"][1]["count"].clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(names("fill<double,9>"), [(json!("grid::fill<double, 9>"), json!(9))]);
    assert_eq!(names("grid::fill").len(), 2);
    let ranged = "odd.cu --kernel ranged --grid 1 --block 2 --arg range.first=-10 --arg range.last=1000 --arg step=200";
    let line = line_of("odd.cu", "optional[i]");
    assert_eq!(kernel(&sandbox, &format!("{ranged} --arg optional=1"))["lines"][&line], 12);
    assert_eq!(kernel(&sandbox, &format!("{ranged} --arg optional=null"))["lines"][&line], 0);
    let checked = kernel(&sandbox, "odd.ll --kernel checked --grid 2 --block 32 --arg n=20");
    assert_eq!(checked["lines"][(line_of("odd.cu", "assert(").parse::<u32>().unwrap() + 1).to_string()], 40);
    assert!(checked["notes"][0].as_str().unwrap().contains("fail an assertion"));
}

#[test]
fn a_line_keeps_its_count_when_data_only_chooses_among_its_parts() {
    let counted = kernel(&sandbox_with(&["odd.cu"]), "odd.cu --kernel one_liners --grid 1 --block 7");
    let lines = ["v[1] > 0", "while (v[4])"].map(|text| counted["lines"].get(line_of("odd.cu", text)));
    assert_eq!(lines, [Some(&json!(7)), Some(&Value::Null)]);
}

#[test]
fn optimised_bitcode_is_counted_as_it_stands() {
    let sandbox = sandbox_with(&["known.cu"]);
    sandbox.ok("cere freq known.cu --no-toolkit --kernel clip --grid 1 --block 1 --emit-llvm plain.ll &&
         clang-22 -w --target=nvptx64-nvidia-cuda -nogpulib -Xclang -target-feature -Xclang +ptx88 -O3 -c -emit-llvm plain.ll -o fast.bc");
    let counted = kernel(&sandbox, "fast.bc --kernel triangle --grid 2 --block 64 --arg n=100");
    assert_eq!((&counted["status"], &counted["flops"]), (&json!("exact"), &json!(5050 + 2500)));
    sandbox.fails(
        "echo 'int main() {}' | clang-22 -x c -S -emit-llvm - -o host.ll && cere freq host.ll --grid 1 --block 1",
        1,
        &["has no kernel"],
    );
}

#[test]
fn what_cannot_be_counted_is_an_error_that_names_its_cause() {
    let sandbox = odd_kernels();
    let at = |text| format!("(line {})", line_of("odd.cu", text));
    let cases: [(&str, &[&str]); 13] = [
        ("--kernel fil", &["no kernel fil", "grid::fill<float, 5>", "recursive"]),
        ("--kernel ranged --arg step=1", &["--arg range.first=VALUE --arg range.last=VALUE --arg optional=VALUE"]),
        ("--kernel ranged --arg stride=1", &["no argument stride", "range.first, range.last, step"]),
        ("--kernel ranged --arg step=256", &["from 0 to 255"]),
        ("--kernel divide --arg by=1 --arg by=2", &["given twice"]),
        ("--kernel divide --arg by=7", &["thread [7, 0, 0]", "division by zero", &at("100 /")]),
        ("--kernel recursive", &["recursion"]),
        ("--kernel leaving", &["assembly that ends the thread", &at("asm volatile")]),
        ("--kernel tangled --arg n=3", &["into the middle of a loop"]),
        ("--kernel endless --arg n=7 --time-limit 0.5", &["would take too long", "--time-limit"]),
        ("--kernel scrambled --grid 2000000000", &["would take too long", "not linear", "64000000000 threads"]),
        ("--kernel lanes --grid 1,65536", &["the grid's y is 65536"]),
        ("--kernel lanes --grid 0", &["the grid's x is 0"]),
    ];
    for (arguments, words) in cases {
        let grid = if arguments.contains("--grid") { "" } else { "--grid 1" };
        sandbox.fails(&format!("cere freq odd.ll --block 32 {grid} {arguments}"), 1, words);
    }
    sandbox.fails("cere freq odd.ll --grid 1 --block 32,33", 1, &["1056 threads"]);
    sandbox.fails("cere freq odd.ll --grid 1x2 --block 32", 2, &["one to three whole numbers"]);
    sandbox.fails("cere freq absent.cu --grid 1 --block 1", 1, &["cannot read absent.cu"]);
    sandbox.fails(
        "echo 'oops' > bad.cu; cere freq bad.cu --grid 1 --block 1",
        1,
        &["could not compile bad.cu", "oops"],
    );
    sandbox.fails("cere freq odd.cu --grid 1 --block 1 --cuda-path .", 1, &["is no CUDA toolkit"]);
}

#[test]
fn enumeration_counts_the_same_on_several_cores_and_skips_axes_that_no_branch_mentions() {
    let sandbox = odd_kernels();
    let expected = (0..300 * 64u32).filter(|i| (i * i).count_ones() > 16).count() as u64 * 65535 * 65535;
    for sequential in [0, 1] {
        let launch = "--kernel scrambled --grid 300,65535,65535 --block 64 --method enumeration --json";
        let counted = sandbox.json(&format!("SEQUENTIAL={sequential} cere freq odd.ll {launch}"));
        assert_eq!(counted["kernels"][0]["blocks"][1]["count"], expected);
    }
    sandbox.fails("SEQUENTIAL=no cere freq odd.ll --grid 1 --block 1", 1, &["set it to 0 or 1"]);
}

#[test]
fn a_formula_gives_the_count_for_any_argument() {
    let sandbox = sandbox_with(&["known.cu"]);
    sandbox.ok("cere freq known.cu --no-toolkit --kernel clip --grid 1 --block 1 --emit-llvm known.ll");
    let strided = kernel(&sandbox, "known.ll --kernel strided --grid 65535 --block 1024 --symbolic");
    assert_eq!([1, 2].map(|block| &strided["blocks"][block]["formula"]), [&json!("n + 67107840"), &json!("n")]);
    let launch = "known.ll --grid 3 --block 50";
    let open = sandbox.json(&format!("SOLVE_NUMERIC=0 cere freq --json {launch}"));
    for n in [0, 1, 2, 49, 77, 150, 151, 1001] {
        let given = sandbox.json(&format!("cere freq --json {launch} --arg n={n} --method enumeration"));
        let blocks = |all: &Value| {
            (0..3).flat_map(|kernel| all["kernels"][kernel]["blocks"].as_array().unwrap().clone()).collect::<Vec<_>>()
        };
        let script: String =
            blocks(&open).iter().map(|block| format!("echo $(({}));", block["formula"].as_str().unwrap())).collect();
        let counts: String = blocks(&given).iter().map(|block| format!("{}\n", block["count"])).collect();
        assert_eq!(sandbox.ok(&format!("n={n}; {script}")).stdout, counts, "{script}");
    }
}

#[test]
fn what_cannot_be_known_gets_no_number() {
    let sandbox = Sandbox::new();
    let source = "__global__ void unset(int *y) { int k; if (threadIdx.x < 4) k = 1; if (k == 1) y[0] = 1; }\n\
        __global__ void maths(float *y) { sincosf(__fdividef(y[0], y[1]) + __fmaf_rz(y[0], y[1], y[2]), y + 1, y + 2); }\n";
    sandbox.write("a.cu", source);
    let launch = "--no-toolkit --grid 1 --block 32";
    sandbox.fails(&format!("cere freq a.cu --kernel unset {launch}"), 1, &["undefined"]);
    let maths = kernel(&sandbox, &format!("a.cu --kernel maths {launch} --emit-llvm a.ll"));
    assert!(maths["flops"] == 4 * 32 && maths["notes"].to_string().contains("sincos"), "{maths:#}");
    sandbox.ok("sed -i 's/isOptimized: false/isOptimized: true/' a.ll");
    let optimised = kernel(&sandbox, &format!("a.ll --kernel maths {launch}"));
    assert!(maths["lines"]["2"] == 32 && optimised["lines"] == json!({}) && optimised["blocks"][0]["count"] == 32);
}
