//! `cere freq` against kernels that really run, a thread at a time, on this processor.
//!
//! Blocks are checked against the device's IR with a counter in each block, and lines against gcc's coverage.

use crate::freq::sandbox_with;
use crate::freq_random::random_program;
use crate::sandbox::Sandbox;
use serde_json::Value;
use std::collections::BTreeMap;

/// The IR for this processor, calling `hit` with its number at the end of each of a kernel's blocks.
fn with_counters(ir: &str) -> String {
    let (mut block, mut lines) = (None, Vec::new());
    for line in ir.lines().filter(|line| !line.starts_with("target ")) {
        if line.starts_with("define ") {
            block = line.contains(" ptx_kernel ").then_some(0);
        }
        let is_last = ["  br ", "  ret ", "  switch ", "  unreachable"].iter().any(|start| line.starts_with(start));
        if let Some(number) = block.as_mut().filter(|_| is_last) {
            lines.push(format!("  call void @hit(i32 {number})"));
            *number += 1;
        }
        lines.push(line.replace(" ptx_kernel ", " ").replace("@llvm.nvvm.", "@cpu.").replace("\"target-", "\"unused-"));
    }
    lines.join("\n") + "\ndeclare void @hit(i32)\n"
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The launches of `main.cu` as enumeration and as closed forms count them, both checked against the oracles.
fn checked_launches(sandbox: &Sandbox, time_limit: f32) -> Vec<(Value, Value)> {
    let command = "cere freq --run main.cu --no-toolkit --json --method";
    let enumerated = sandbox.json(&format!("{command} enumeration --time-limit 200 --emit-llvm device.ll"));
    let closed = sandbox.run(&format!("{command} closed-form --time-limit {time_limit}"));
    let closed: Value = serde_json::from_str(&closed.stdout).unwrap_or_else(|_| panic!("{closed:?}"));

    std::fs::write(sandbox.path("counted.ll"), with_counters(&sandbox.read("device.ll"))).unwrap();
    let ran = sandbox.ok(
        "g++ -w -fwrapv --coverage -x c++ -c main.cu && g++ --coverage main.o -o lines && ./lines > /dev/null &&
         gcov --json-format --stdout main.o > lines.json && clang-22 -w -fPIE -c counted.ll &&
         g++ --coverage -Wl,--allow-multiple-definition counted.o main.o -o blocks && ./blocks",
    );
    let launches: Vec<_> =
        items(&enumerated["kernels"]).iter().cloned().zip(items(&closed["kernels"]).to_vec()).collect();
    assert_eq!(launches.len(), ran.stdout.lines().count());
    for ((enumerated, closed), hits) in launches.iter().zip(ran.stdout.lines()) {
        let (name, hits): (_, Vec<u64>) = (&enumerated["name"], serde_json::from_str(hits).unwrap());
        let hits: BTreeMap<_, _> = hits[1..].chunks(2).map(|pair| (pair[0], pair[1])).collect();
        for (block, id) in items(&enumerated["blocks"]).iter().zip(0..) {
            let is_unknown = block["count"].is_null() && enumerated["status"] == "data-dependent";
            assert!(
                is_unknown || block["count"] == hits.get(&id).copied().unwrap_or(0),
                "{name}: {block} against {hits:?}"
            );
        }
        if closed["status"] != "refused" {
            assert_eq!(
                (&closed["blocks"], &closed["status"]),
                (&enumerated["blocks"], &enumerated["status"]),
                "{name}"
            );
            let branches = items(&closed["branches"]).iter().zip(items(&enumerated["branches"]));
            branches
                .filter(|(own, _)| !own["warps"].is_null())
                .for_each(|(own, other)| assert_eq!(own, other, "{name}"));
        }
    }
    check_lines(sandbox, items(&enumerated["kernels"]));
    launches
}

fn check_lines(sandbox: &Sandbox, launches: &[Value]) {
    let mut totals = BTreeMap::<(String, u64), Option<u64>>::new();
    for file in launches.iter().flat_map(|launch| [launch].into_iter().chain(items(&launch["other_files"]))) {
        let name = file["file"].as_str().unwrap().rsplit('/').next().unwrap();
        for (line, count) in file["lines"].as_object().unwrap() {
            let total = totals.entry((name.into(), line.parse().unwrap())).or_insert(Some(0));
            *total = total.zip(count.as_u64()).map(|(total, count)| total + count);
        }
    }
    let (coverage, mut compared): (Value, _) = (serde_json::from_str(&sandbox.read("lines.json")).unwrap(), 0);
    for file in items(&coverage["files"]).iter().filter(|file| file["file"].as_str().unwrap().contains(".cu")) {
        let (name, mut covered) = (file["file"].as_str().unwrap(), BTreeMap::<u64, u64>::new());
        for line in items(&file["lines"]) {
            *covered.entry(line["line_number"].as_u64().unwrap()).or_default() += line["count"].as_u64().unwrap();
        }
        // Compilers agree on how often a plain assignment to memory runs, but not on lines that hold several blocks.
        for (text, line) in sandbox.read(name).lines().zip(1..) {
            let is_store =
                text.trim_start().split_once('[').is_some_and(|(array, _)| array.chars().all(char::is_alphabetic));
            if let Some(&count) = covered.get(&line).filter(|_| is_store && !text.contains('?')) {
                let ours = totals.get(&(name.into(), line)).copied().unwrap_or(Some(0));
                assert!(ours.is_none_or(|ours| ours == count), "{name}:{line}: {ours:?} against {count}: {text}");
                compared += usize::from(ours.is_some());
            }
        }
    }
    assert!(compared > 50, "only {compared} lines were compared");
}

#[test]
fn kernels_of_well_known_shapes_run_as_often_as_counted() {
    let parts = ["harness.h", "shapes.cu", "linear_algebra.cuh", "applications.cuh", "idioms.cuh", "semantics.cuh"];
    let sandbox = sandbox_with(&parts);
    sandbox.ok("mv shapes.cu main.cu");
    let launches = checked_launches(&sandbox, 2.0);
    let names: std::collections::BTreeSet<_> =
        launches.iter().map(|launch| launch.0["name"].as_str().unwrap()).collect();
    assert!(names.len() >= 40, "{names:?}");
    for (enumerated, closed) in &launches {
        let name = enumerated["name"].as_str().unwrap();
        assert_eq!(enumerated["status"], if name.ends_with("_data") { "data-dependent" } else { "exact" }, "{name}");
        let has_warps = |branch: &Value| {
            branch["warps"].is_null()
                == items(&enumerated["branches"])
                    .iter()
                    .any(|same| same["block"] == branch["block"] && same["warps"].is_null())
        };
        let is_closed = closed["status"] != "refused" && items(&closed["branches"]).iter().all(has_warps);
        assert!(is_closed || name.ends_with("_stepped"), "{name}: {} {}", closed["reason"], closed["notes"]);
    }
}

/// `CERE_TEST_SEED` tries other kernels.
#[test]
fn random_kernels_run_as_often_as_counted() {
    let sandbox = sandbox_with(&["harness.h"]);
    let seed = std::env::var("CERE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    std::fs::write(sandbox.path("main.cu"), random_program(seed, 100)).unwrap();
    let launches = checked_launches(&sandbox, 0.25);
    let with_status = |status: &str| launches.iter().filter(|launch| launch.1["status"] == status).count();
    assert!(with_status("exact") > 40 && with_status("data-dependent") > 3, "{} are exact", with_status("exact"));
}
