//! `cere compare` takes the reports of the same codelets from two machines, and predicts the application's speedup.

use crate::checks::{integer, list, number};
use crate::sandbox::Sandbox;
use serde_json::{Value, json};

#[test]
fn two_machines_are_compared_in_seconds_and_nested_regions_count_once() {
    let sandbox = Sandbox::with_program("nested.c", "");
    sandbox.ok("cere trace --region 'nested.c:8;nested.c:18'");
    sandbox.ok("cere export --region nested.c:8 -o inner && cere export --region nested.c:18 -o outer");
    sandbox.ok("./inner --json > a.json && ./outer --json >> a.json");
    let replays: Vec<Value> = sandbox.read("a.json").lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    // The other machine's counter runs at half the rate, and its inner region takes three times the cycles.
    let mut other = replays.clone();
    for replay in &mut other {
        replay["tsc_hz"] = json!(integer(&replay["tsc_hz"]) / 2);
    }
    other[0]["predicted_cycles"] = json!(integer(&replays[0]["predicted_cycles"]) * 3);
    sandbox.write("b.json", &json!(other).to_string());
    let result = sandbox.json("cere compare --json a.json b.json");
    let mut speedups: Vec<_> = list(&result["regions"]).iter().map(|one| number(&one["speedup"])).collect();
    speedups.sort_by(f64::total_cmp);
    assert_eq!(speedups, [0.1667, 0.5], "{result:#}");
    assert_eq!(result["predicted_speedup"], 0.5, "{result:#}");
    assert!(result["coverage"].as_f64() <= Some(100.0), "{result:#}");

    // Files that cannot be compared are refused with the reason.
    other[0]["invocations"][0]["invocation"] = json!(99_999);
    sandbox.write("b.json", &json!(other).to_string());
    sandbox.fails("cere compare a.json b.json", 1, &["different invocations"]);
    sandbox.fails("sed 's/tsc_hz/old/' a.json > b.json && cere compare a.json b.json", 1, &["how fast", "export"]);
    sandbox.fails("./inner > b.json && cere compare a.json b.json", 1, &["--json"]);
    sandbox.fails("cere flag --codelet a.json --ir a.json", 1, &["as `cere export` wrote it"]);
}
