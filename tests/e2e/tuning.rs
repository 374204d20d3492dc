//! `tune` and `compare`. What the search gains is for `bench/` to say.

use crate::sandbox::Sandbox;
use crate::variants::{column, exported};
use serde_json::{Value, json};

#[test]
fn a_search_that_is_killed_goes_on_with_all_that_it_had_measured() {
    let sandbox = exported("rounding.c", 9);
    let tune = "cere tune --json --codelet codelet --tolerance 1e-3 --budget";
    sandbox.ok(&format!(
        "{tune} 200 2> /dev/null & until [ \"$(cat .cere/state/trials/* | grep -ao CERETRIA | wc -l)\" -ge 4 ]; do sleep 0.05; done
         kill -KILL $!; wait; for journal in .cere/state/trials/*; do printf 'half an entry' >> $journal; done"
    ));
    let kept = sandbox.json(&format!("{tune} 0.001"));
    let (before, seconds) =
        (column(&kept, "mid_end"), |result: &Value| result["regions"][0]["variants"][0]["seconds"].clone());
    assert!(before.len() >= 3 && before[0] == "-O3 -march=native", "{kept:#}");
    assert_eq!(sandbox.json(&format!("{tune} 0.001")), kept);

    let spent: f64 =
        kept["regions"][0]["variants"].as_array().unwrap().iter().filter_map(|one| one["seconds"].as_f64()).sum();
    let longer = sandbox.json(&format!("{tune} {}", 3.0 * spent + 2.0));
    let after = column(&longer, "mid_end");
    assert!(
        after.len() > before.len() && after.starts_with(&before) && seconds(&longer) == seconds(&kept),
        "{longer:#}"
    );
    let region = &longer["regions"][0];
    let best = region["variants"].as_array().unwrap().iter().find(|one| one["id"] == region["best_id"]);
    assert!(
        best.is_none_or(|best| best["confirmed"] == true && best["interval"][0].as_f64() > Some(1.0)),
        "{region:#}"
    );
    assert_ne!(seconds(&sandbox.json(&format!("{tune} 0.001 --force"))), seconds(&kept));
}

#[test]
fn without_a_region_every_one_that_owns_time_is_tuned() {
    let sandbox = Sandbox::with_program("simulation.c", "1000");
    let result = sandbox.json("cere tune --json --budget 1 --search random");
    let regions = result["regions"].as_array().unwrap();
    assert!(
        regions
            .iter()
            .all(|region| region["name"] != "__cere__simulation_main_18" && region["variants"][0]["status"] == "ok")
    );
    assert_eq!(sandbox.read(".cere/flags/regions_flags.csv").lines().count(), regions.len() + 1);
    assert!(sandbox.builds() <= 3 && result["predicted_speedup"].as_f64() >= Some(1.0), "{result:#}");
    sandbox.ok("cere hybrid --runs 1 --regions-file .cere/flags/regions_flags.csv");
    sandbox.assert_output_unchanged();
}

#[test]
fn two_machines_are_compared_in_seconds_and_nested_regions_count_once() {
    let sandbox = Sandbox::with_program("nested.c", "");
    sandbox.ok("cere trace --region 'nested.c:8;nested.c:18' && cere export --region nested.c:8 -o inner &&
                cere export --region nested.c:18 -o outer && ./inner --json > a.json && ./outer --json >> a.json");
    let replays: Vec<Value> = sandbox.read("a.json").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    // A counter at half the rate, and the inner region alone takes three times the cycles.
    let mut other = replays.clone();
    other.iter_mut().for_each(|replay| replay["tsc_hz"] = json!(replay["tsc_hz"].as_u64().unwrap() / 2));
    other[0]["predicted_cycles"] = json!(replays[0]["predicted_cycles"].as_u64().unwrap() * 3);
    sandbox.write("b.json", &json!(other).to_string());
    let result = sandbox.json("cere compare --json a.json b.json");
    let mut speedups: Vec<_> =
        result["regions"].as_array().unwrap().iter().map(|one| one["speedup"].as_f64().unwrap()).collect();
    speedups.sort_by(f64::total_cmp);
    assert!(
        speedups == [0.1667, 0.5] && result["predicted_speedup"] == 0.5 && result["coverage"].as_f64() <= Some(100.0),
        "{result:#}"
    );

    other[0]["invocations"][0]["invocation"] = json!(99_999);
    sandbox.write("b.json", &json!(other).to_string());
    sandbox.fails("cere compare a.json b.json", 1, &["different invocations"]);
    sandbox.fails("sed 's/tsc_hz/old/' a.json > b.json && cere compare a.json b.json", 1, &["how fast", "export"]);
    sandbox.fails("./inner > b.json && cere compare a.json b.json", 1, &["--json"]);
    sandbox.fails("cere flag --codelet a.json --ir a.json", 1, &["as `cere export` wrote it"]);
}
