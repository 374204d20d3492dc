//! Compares `cere freq` with kernels that really run on this processor, a thread at a time, through `harness.h`.
//!
//! Blocks are checked against the device's IR with a counter in each block, and lines against gcc's coverage.

use crate::freq::sandbox_with;
use crate::freq_random::random_program;
use crate::sandbox::Sandbox;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The reports of both methods on one launch.
struct Launch {
    enumerated: Value,
    closed_form: Value,
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Turns the device's IR into IR for this processor, in which each block of a kernel ends by calling `hit` with its
/// number.
fn with_counters(ir: &str) -> String {
    let mut lines = Vec::new();
    let mut is_in_kernel = false;
    let mut block = 0;
    for line in ir.lines().filter(|line| !line.starts_with("target ")) {
        if line.starts_with("define ") {
            is_in_kernel = line.contains(" ptx_kernel ");
            block = 0;
        }
        let ends_block = ["  br ", "  ret ", "  switch ", "  unreachable"].iter().any(|start| line.starts_with(start));
        if is_in_kernel && ends_block {
            lines.push(format!("  call void @hit(i32 {block})"));
            block += 1;
        }
        // `harness.h` provides the GPU's intrinsics under names that start with `cpu.`.
        lines.push(line.replace(" ptx_kernel ", " ").replace("@llvm.nvvm.", "@cpu.").replace("\"target-", "\"unused-"));
    }
    lines.join("\n") + "\ndeclare void @hit(i32)\n"
}

/// Counts the launches of `main.cu` by both methods, and checks the counts against real runs. The closed form gets
/// `time_limit` seconds for each launch.
fn checked_launches(sandbox: &Sandbox, time_limit: f32) -> Vec<Launch> {
    let command = "cere freq --run main.cu --no-toolkit --json --method";
    let enumerated = sandbox.json(&format!("{command} enumeration --time-limit 200 --emit-llvm device.ll"));
    // The closed form may refuse some launches, and then the command fails after printing all its reports.
    let done = sandbox.run(&format!("{command} closed-form --time-limit {time_limit}"));
    let closed_form: Value = serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
    let mut launches = Vec::new();
    for (enumerated, closed_form) in items(&enumerated["kernels"]).iter().zip(items(&closed_form["kernels"])) {
        launches.push(Launch { enumerated: enumerated.clone(), closed_form: closed_form.clone() });
    }

    // The source is compiled as C++ and run, for the coverage of its lines.
    sandbox.ok("g++ -w -fwrapv --coverage -x c++ -c main.cu && g++ --coverage main.o -o lines && ./lines > /dev/null");
    let coverage = sandbox.json("gcov --json-format --stdout main.o");

    // It is run again with the kernels that count their blocks, which win because they come first in the link.
    std::fs::write(sandbox.path("counted.ll"), with_counters(&sandbox.read("device.ll"))).unwrap();
    sandbox.ok("clang-22 -w -fPIE -c counted.ll");
    sandbox.ok("g++ --coverage -Wl,--allow-multiple-definition counted.o main.o -o blocks");
    let printed_hits = sandbox.ok("./blocks").stdout;

    assert_eq!(launches.len(), printed_hits.lines().count());
    for (launch, line) in launches.iter().zip(printed_hits.lines()) {
        check_blocks(&launch.enumerated, &hits_by_block(line));
        if launch.closed_form["status"] != "refused" {
            check_methods_agree(launch);
        }
    }
    check_lines(sandbox, items(&enumerated["kernels"]), &coverage);
    launches
}

/// Reads the line that `harness.h` prints for a launch, which is `[0,BLOCK,HITS,BLOCK,HITS,…]`.
fn hits_by_block(line: &str) -> BTreeMap<u64, u64> {
    let numbers: Vec<u64> = serde_json::from_str(line).unwrap();
    numbers[1..].chunks(2).map(|pair| (pair[0], pair[1])).collect()
}

fn check_blocks(report: &Value, hits: &BTreeMap<u64, u64>) {
    for (block, id) in items(&report["blocks"]).iter().zip(0..) {
        let depends_on_data = block["count"].is_null() && report["status"] == "data-dependent";
        if !depends_on_data {
            let really_ran = hits.get(&id).copied().unwrap_or(0);
            assert_eq!(block["count"], really_ran, "{}: {block} against {hits:?}", report["name"]);
        }
    }
}

fn check_methods_agree(Launch { enumerated, closed_form }: &Launch) {
    let name = &enumerated["name"];
    assert_eq!(closed_form["blocks"], enumerated["blocks"], "{name}");
    assert_eq!(closed_form["status"], enumerated["status"], "{name}");
    for (closed_branch, enumerated_branch) in items(&closed_form["branches"]).iter().zip(items(&enumerated["branches"]))
    {
        // The closed form may have run out of time for a branch's warps.
        if !closed_branch["warps"].is_null() {
            assert_eq!(closed_branch, enumerated_branch, "{name}");
        }
    }
}

/// Sums each line's counts over all launches, by file name and line number. A line has no sum if it has no count in
/// some launch.
fn our_line_counts(reports: &[Value]) -> BTreeMap<(String, u64), Option<u64>> {
    let mut sums = BTreeMap::new();
    for report in reports {
        // A report has the `file` and the `lines` of the kernel's own file.
        for file in std::iter::once(report).chain(items(&report["other_files"])) {
            let name = file["file"].as_str().unwrap().rsplit('/').next().unwrap();
            for (line, count) in file["lines"].as_object().unwrap() {
                let sum = sums.entry((name.to_owned(), line.parse().unwrap())).or_insert(Some(0));
                *sum = match (*sum, count.as_u64()) {
                    (Some(so_far), Some(count)) => Some(so_far + count),
                    _ => None,
                };
            }
        }
    }
    sums
}

/// Sums gcov's counts for each line of a file. A line of a template is listed once for each instance.
fn gcov_line_counts(file: &Value) -> BTreeMap<u64, u64> {
    let mut sums = BTreeMap::new();
    for line in items(&file["lines"]) {
        *sums.entry(line["line_number"].as_u64().unwrap()).or_default() += line["count"].as_u64().unwrap();
    }
    sums
}

/// Compilers agree on how often a plain assignment to an array runs, but not on lines that hold several blocks.
fn is_plain_store(line: &str) -> bool {
    let Some((array, _)) = line.trim_start().split_once('[') else { return false };
    array.chars().all(char::is_alphabetic) && !line.contains('?')
}

fn check_lines(sandbox: &Sandbox, reports: &[Value], coverage: &Value) {
    let our_counts = our_line_counts(reports);
    let mut compared = 0;
    for file in items(&coverage["files"]) {
        let name = file["file"].as_str().unwrap();
        if !name.contains(".cu") {
            continue;
        }
        let gcov_counts = gcov_line_counts(file);
        for (text, line) in sandbox.read(name).lines().zip(1..) {
            // A line that no report lists never ran.
            let ours = our_counts.get(&(name.to_owned(), line)).copied().unwrap_or(Some(0));
            if is_plain_store(text)
                && let Some(ours) = ours
                && let Some(&theirs) = gcov_counts.get(&line)
            {
                assert_eq!(ours, theirs, "{name}:{line}: {text}");
                compared += 1;
            }
        }
    }
    assert!(compared > 50, "only {compared} lines were compared");
}

/// Says whether the closed form counted a launch, with the warps of just those branches that enumeration has them for.
fn has_whole_closed_form(Launch { enumerated, closed_form }: &Launch) -> bool {
    if closed_form["status"] == "refused" {
        return false;
    }
    items(&closed_form["branches"]).iter().all(|branch| {
        let enumeration_lacks_warps = items(&enumerated["branches"])
            .iter()
            .any(|other| other["block"] == branch["block"] && other["warps"].is_null());
        branch["warps"].is_null() == enumeration_lacks_warps
    })
}

#[test]
fn kernels_of_well_known_shapes_run_as_often_as_counted() {
    let parts = ["harness.h", "shapes.cu", "linear_algebra.cuh", "applications.cuh", "idioms.cuh", "semantics.cuh"];
    let sandbox = sandbox_with(&parts);
    sandbox.ok("mv shapes.cu main.cu");
    let launches = checked_launches(&sandbox, 2.0);
    let names: BTreeSet<_> = launches.iter().map(|launch| launch.enumerated["name"].as_str().unwrap()).collect();
    assert!(names.len() >= 40, "{names:?}");

    // A kernel's name ends in `_data` if it branches on data, and in `_stepped` if it may need enumeration.
    for launch in &launches {
        let name = launch.enumerated["name"].as_str().unwrap();
        let status = if name.ends_with("_data") { "data-dependent" } else { "exact" };
        assert_eq!(launch.enumerated["status"], status, "{name}");
        if !name.ends_with("_stepped") {
            let closed_form = &launch.closed_form;
            assert!(has_whole_closed_form(launch), "{name}: {} {}", closed_form["reason"], closed_form["notes"]);
        }
    }
}

/// Set `CERE_TEST_SEED` to try other kernels.
#[test]
fn random_kernels_run_as_often_as_counted() {
    const KERNELS: usize = 100;
    let sandbox = sandbox_with(&["harness.h"]);
    let seed = std::env::var("CERE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    std::fs::write(sandbox.path("main.cu"), random_program(seed, KERNELS)).unwrap();
    let launches = checked_launches(&sandbox, 0.25);

    // The closed form would escape the checks if it refused most of the kernels.
    let count_with = |status: &str| launches.iter().filter(|launch| launch.closed_form["status"] == status).count();
    let exact = count_with("exact");
    let data_dependent = count_with("data-dependent");
    assert!(exact > 40, "only {exact} are exact");
    assert!(data_dependent > 3, "only {data_dependent} depend on data");
}
