//! `cere tune` searches for the best flags of a region. What the search gains is for `bench/` to say.

use crate::checks::{assert_contains, list, number};
use crate::hybrid::assert_winners_keep_results;
use crate::sandbox::Sandbox;
use crate::variants::{column, exported};
use serde_json::Value;

/// Returns how long the first trial took. A trial that is run again never takes exactly as long.
fn first_trial_seconds(result: &Value) -> &Value {
    &result["regions"][0]["variants"][0]["seconds"]
}

#[test]
fn a_search_that_is_killed_goes_on_with_all_that_it_had_measured() {
    let sandbox = exported("rounding.c", 9);
    let tune = "cere tune --json --codelet codelet --tolerance 1e-3 --budget";
    // The search is killed after four trials, and its journal is left with a torn entry.
    sandbox.ok(&format!(
        r#"{tune} 200 2> /dev/null &
        until [ "$(cat .cere/state/trials/* | grep -ao CERETRIA | wc -l)" -ge 4 ]; do sleep 0.05; done
        kill -KILL $!
        wait
        for journal in .cere/state/trials/*; do printf 'half an entry' >> $journal; done"#
    ));
    let kept = sandbox.json(&format!("{tune} 0.001"));
    let before = column(&kept, "mid_end");
    assert!(before.len() >= 3, "{kept:#}");
    assert_eq!(before[0], "-O3 -march=native", "{kept:#}");
    assert_eq!(sandbox.json(&format!("{tune} 0.001")), kept);

    // A larger budget adds trials after those that were kept.
    let spent: f64 = list(&kept["regions"][0]["variants"]).iter().filter_map(|one| one["seconds"].as_f64()).sum();
    let longer = sandbox.json(&format!("{tune} {}", 3.0 * spent + 2.0));
    let after = column(&longer, "mid_end");
    assert!(after.len() > before.len(), "{longer:#}");
    assert!(after.starts_with(&before), "{longer:#}");
    assert_eq!(first_trial_seconds(&longer), first_trial_seconds(&kept));

    // There need not be a winner, but a winner has been confirmed.
    let region = &longer["regions"][0];
    if let Some(best) = list(&region["variants"]).iter().find(|one| one["id"] == region["best_id"]) {
        assert_eq!(best["confirmed"], true, "{region:#}");
        assert!(number(&best["interval"][0]) > 1.0, "{region:#}");
    }

    let forced = sandbox.json(&format!("{tune} 0.001 --force"));
    assert_ne!(first_trial_seconds(&forced), first_trial_seconds(&kept));
}

#[test]
fn without_a_region_every_one_that_owns_time_is_tuned() {
    let sandbox = Sandbox::with_program("simulation.c", "1000");
    let result = sandbox.json("cere tune --json --regions-only --budget 1 --search random");
    let regions = list(&result["regions"]);
    for region in regions {
        // The loop over the time steps spends its time in other regions.
        assert_ne!(region["name"], "__cere__simulation_main_18");
        assert_eq!(region["variants"][0]["status"], "ok", "{region:#}");
    }
    assert_eq!(sandbox.read(".cere/flags/regions_flags.csv").lines().count(), regions.len() + 1);
    assert_eq!(sandbox.builds(), 3);
    // No slice can hold the hashing loop, so a winner there leaves the whole run's speed-up unknown.
    match result["prediction"]["reason"].as_str() {
        Some(reason) => assert_contains(reason, "slices see only"),
        None => assert!(number(&result["predicted_speedup"]) >= 1.0, "{result:#}"),
    }
    assert_winners_keep_results(&sandbox);
}
