//! The facts about this machine that times depend on.

pub use cere_machine::cpu_field;

use cere_machine::Stopwatch;
use std::sync::LazyLock;
use std::time::Duration;

/// How often the time-stamp counter ticks in a second. All of our cycles are such ticks.
pub static TSC_HZ: LazyLock<u64> = LazyLock::new(|| {
    let stopwatch = Stopwatch::start();
    std::thread::sleep(Duration::from_millis(10));
    stopwatch.ticks_per_second()
});

/// A text that is the same for two processors if their times can be compared.
pub static CPU: LazyLock<String> =
    LazyLock::new(|| ["model name", "cpu family", "model", "cache size"].map(cpu_field).join(" / "));

/// Returns the part of such a text that people know the processor by.
pub fn model_name(processor: &str) -> &str {
    processor.split(" / ").next().unwrap_or_default()
}
