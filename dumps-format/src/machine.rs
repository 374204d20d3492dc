//! What a time must say of the machine that it was taken on.

use cere_process::arch::clock;
use std::time::Instant;

/// Measures the rate of the time-stamp counter.
pub struct Stopwatch(u64, Instant);

impl Stopwatch {
    /// A reading of both clocks counts only if nothing came between the two.
    pub fn start() -> Self {
        let once = |_| (clock(), Instant::now(), clock());
        let (ticks, time, _) =
            (0..8).map(once).min_by_key(|(before, _, after)| after - before).expect("there are readings");
        Self(ticks, time)
    }

    pub fn ticks_per_second(&self) -> u64 {
        let now = Self::start();
        ((now.0 - self.0) as f64 / (now.1 - self.1).as_secs_f64() / 1e4).round() as u64 * 10_000
    }
}

/// The value of a field of `/proc/cpuinfo`, for the first processor.
pub fn cpu_field(name: &str) -> String {
    use std::io::{BufRead, BufReader};
    let lines = std::fs::File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    let value =
        |line: String| line.split_once(':').filter(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().into());
    lines.map_while(Result::ok).find_map(value).unwrap_or_default()
}

/// The nanoseconds that threads have run, and have been ready without a core.
#[derive(Clone, Copy, Default)]
pub struct CoreTime {
    running: f64,
    waiting: f64,
}

impl CoreTime {
    /// From a thread's `schedstat`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(' ').map(|word| word.parse::<u64>().ok().map(|number| number as f64));
        Some(Self { running: numbers.next()??, waiting: numbers.next()?? })
    }

    /// Of the threads that it has now.
    pub fn of_process(id: u32) -> Self {
        let threads = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
        let texts = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        texts.filter_map(|text| Self::parse(&text)).fold(Self::default(), Self::plus)
    }

    pub fn plus(self, other: Self) -> Self {
        Self { running: self.running + other.running, waiting: self.waiting + other.waiting }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { running: self.running - earlier.running, waiting: self.waiting - earlier.waiting }
    }

    pub fn share_waiting(self) -> Option<f64> {
        (self.running > 0.0).then(|| self.waiting / (self.running + self.waiting))
    }
}
