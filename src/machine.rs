//! What times depend on.

use cere_process::arch::clock;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Ticks of the time-stamp counter in a second.
pub static TSC_HZ: LazyLock<u64> = LazyLock::new(|| {
    // A reading of both clocks counts only if nothing came between the two.
    let reading = || {
        let once = |_| (clock(), Instant::now(), clock());
        let (ticks, time, _) =
            (0..8).map(once).min_by_key(|(before, _, after)| after - before).expect("there are readings");
        (ticks, time)
    };
    let first = reading();
    std::thread::sleep(Duration::from_millis(10));
    let last = reading();
    ((last.0 - first.0) as f64 / (last.1 - first.1).as_secs_f64() / 1e4).round() as u64 * 10_000
});

/// The value of a field of `/proc/cpuinfo`, for the first processor.
pub fn cpu_field(name: &str) -> String {
    let text = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned()).unwrap_or_default()
}

pub static CPU: LazyLock<String> =
    LazyLock::new(|| ["model name", "cpu family", "model", "cache size"].map(cpu_field).join(" / "));
