//! Counts under keys, and their sums.

use std::collections::BTreeMap;

/// How often each value occurred.
pub type Histogram = BTreeMap<u64, u64>;

/// Adds each count to the sum under its key.
pub fn add_all<K: Ord>(sums: &mut BTreeMap<K, u64>, counts: impl IntoIterator<Item = (K, u64)>) {
    for (key, count) in counts {
        *sums.entry(key).or_default() += count;
    }
}
