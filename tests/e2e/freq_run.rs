//! Checks `cere freq --run`, which runs a host program against a stand-in for CUDA, counts each launch that the program
//! makes, and writes the files that CUDAsap would.

use crate::freq::sandbox_with;
use crate::sandbox::Sandbox;
use serde_json::Value;

/// These are the symbols of the two kernels in `host.cu`.
const SCALE: &str = "_Z5scalelfPf";
const CLIP: &str = "_Z4clipPf";

// With the argument 3, `host.cu` launches `scale` on a grid of 3 x 2 blocks of 64 threads: once with `first` = -5, and
// twice with 40. A thread's index comes from x alone, so each index from 0 to 191 occurs in both rows of the grid. The
// threads store if their index is at least `first` and below 99.5.
const ROWS: u64 = 2;
const THREADS: u64 = ROWS * 192;
const STORES_FROM_START: u64 = ROWS * 100;
const THREADS_FROM_40: u64 = ROWS * (192 - 40);
const STORES_FROM_40: u64 = ROWS * (100 - 40);

#[test]
fn each_launch_of_the_host_program_is_counted_into_cudasaps_files() {
    let sandbox = sandbox_with(&["host.cu"]);
    let done = sandbox.ok("cere freq --run host.cu --json -- 3");

    // No kernel runs, so the program gets back the 3 that it sent, finds that wrong, and exits with 1.
    assert!(done.stderr.contains("the kernels do not run"), "{}", done.stderr);
    assert!(done.stderr.contains("the result is 3"), "{}", done.stderr);
    let result: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(result["kernels_ran"], false);
    assert_eq!(result["exit_code"], 1);

    equal_launches_share_a_report(&result["kernels"]);
    the_files_list_the_launches(&sandbox);
    the_files_have_the_blocks_and_their_counts(&sandbox);
    the_files_have_the_conditions(&sandbox);
}

fn equal_launches_share_a_report(reports: &Value) {
    const STORE_IN_SCALE: &str = "13";
    const STORE_IN_CLIP: &str = "19";

    let from_start = &reports[0];
    assert_eq!(from_start["launches"], 1);
    assert_eq!(from_start["status"], "exact");
    assert_eq!(from_start["lines"][STORE_IN_SCALE], STORES_FROM_START);

    let from_40 = &reports[1];
    assert_eq!(from_40["launches"], 2);
    assert_eq!(from_40["status"], "exact");
    assert_eq!(from_40["lines"][STORE_IN_SCALE], STORES_FROM_40);

    // The store in `clip` depends on data, so its line is listed without a count.
    let clip = &reports[2];
    assert_eq!(clip["launches"], 1);
    assert_eq!(clip["status"], "data-dependent");
    assert_eq!(clip["lines"].get(STORE_IN_CLIP), Some(&Value::Null));
    assert_eq!(clip["lines"].get(STORE_IN_SCALE), None);
}

/// Writes the shape of a grid or a block as CUDAsap does, with x and y in one number.
fn packed_shape(x: u64, y: u64, z: u64) -> String {
    format!("{},{z}", x + (y << 32))
}

fn the_files_list_the_launches(sandbox: &Sandbox) {
    let last_launch = format!("{CLIP},{},{},\n", packed_shape(1, 1, 1), packed_shape(32, 1, 1));
    assert_eq!(sandbox.read("host_param.out"), last_launch);

    // Arguments are named by their positions here.
    let first_launch = format!("{SCALE},{},{},[0]-5,[1]99.5,\n", packed_shape(3, 2, 1), packed_shape(64, 1, 1));
    let all_launches = sandbox.read("host_param_all.out");
    assert!(all_launches.starts_with(&first_launch), "{all_launches}");

    assert_eq!(sandbox.read("kernel_exceptions.out"), format!("{CLIP}\n"));
}

fn the_files_have_the_blocks_and_their_counts(sandbox: &Sandbox) {
    assert!(sandbox.read("block_id.out").starts_with(&format!("{SCALE}\n0 entry\n1 if.then\n")));

    // A line has ten fields for the launch, three for the times of the analysis, and one for each block.
    let frequencies = sandbox.read("block_freq.txt");
    let third_launch: Vec<_> = frequencies.lines().nth(2).unwrap().split(',').collect();
    let grid = "3,2,1";
    let block = "64,1,1";
    assert_eq!(third_launch[..10].join(","), format!("{SCALE},1,{grid},{block},[first]40,[limit]99.5"));

    // The blocks are the entry, the body of each `if`, and the ends of the inner and the outer one.
    let counts = [THREADS, THREADS_FROM_40, STORES_FROM_40, THREADS_FROM_40, THREADS];
    assert_eq!(third_launch[13..], counts.map(|count| count.to_string()));
}

/// Each edge is a line `DESTINATION;SOURCE;CONDITION`.
fn the_files_have_the_conditions(sandbox: &Sandbox) {
    let index = "((bix mul bdx) add tix)";
    let outer = format!("({index} >= first)");
    let inner = format!("(sitofp({index}) < limit)");

    // The empty line would list the induction variables.
    let start = format!(
        "[0]first;[1]limit;

1;0;{outer}
4;0;!{outer}
2;1;{inner}
"
    );
    let graph = sandbox.read(&format!("{SCALE}_cfg.out"));
    assert!(graph.starts_with(&start), "{graph}");

    let joined_graph = sandbox.read(&format!("{SCALE}.out"));
    assert!(joined_graph.contains(&format!("\n2;1;({outer} && {inner})\n")), "{joined_graph}");
}

/// Returns a file whose function `name` launches a private kernel. That has the same symbol in every such file.
fn source_with_private_kernel(name: &str, step: u32) -> String {
    format!(
        r#"static __global__ void same(int n, int *v) {{
  for (int i = 0; i < n; i += {step})
    v[i] = 0;
}}

extern "C" void {name}(int threads) {{
  same<<<1, threads>>>(10, 0);
}}
"#
    )
}

#[test]
fn a_program_of_several_files_gets_formulas_and_its_impossible_launch_is_named() {
    const MAIN: &str = r"#include <cuda_runtime.h>

void one(int threads);
void two(int threads);

int main() {
  one(1);
  two(1);
  two(MANY);
}
";
    const LOOP_BODY: usize = 2;

    let sandbox = sandbox_with(&[]);
    sandbox.write("one.cu", &source_with_private_kernel("one", 1));
    sandbox.write("two.cu", &source_with_private_kernel("two", 2));
    sandbox.write("main.c", MAIN);
    let done = sandbox.run("SOLVE_NUMERIC=0 cere freq --run main.c one.cu two.cu -D MANY=2000 --json");

    // No GPU has blocks of 2,000 threads.
    assert_eq!(done.code, Some(1), "{done:?}");
    assert!(done.stderr.contains("the block's x is 2000"), "{done:?}");
    let result: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(result["kernels"][2]["status"], "refused");

    // The other launches are still counted, each with the kernel of its own file.
    let in_steps_of_one = &result["kernels"][0]["blocks"][LOOP_BODY];
    assert_eq!(in_steps_of_one["count"], 10);
    assert_eq!(in_steps_of_one["formula"], "n");
    let in_steps_of_two = &result["kernels"][1]["blocks"][LOOP_BODY];
    assert_eq!(in_steps_of_two["count"], 5);
    assert_eq!(in_steps_of_two["formula"], "((n + 1) / 2)");

    // CUDAsap's graph describes the first kernel's loop, which starts at 0, adds 1, and ends at `n`.
    assert!(sandbox.read("_ZL4sameiPi_cfg.out").contains(";1;{0,add,1},n,0\n"));
}
