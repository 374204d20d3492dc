//! The facts about the machine that a time depends on: the clock's rate, the processor, and how busy the cores are.

use cere_process::arch::clock;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Instant;

/// Measures the rate of the time-stamp counter, by reading it together with the system's clock at two moments.
pub struct Stopwatch {
    ticks: u64,
    time: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        // An interrupt between the two clocks would spoil a reading, so we take the quickest of several.
        let read_both = |_| {
            let reading = Self { ticks: clock(), time: Instant::now() };
            (clock() - reading.ticks, reading)
        };
        let (_, quickest) = (0..8).map(read_both).min_by_key(|&(duration, _)| duration).expect("there are readings");
        quickest
    }

    /// Returns the rate since the start, rounded to 10 kHz.
    pub fn ticks_per_second(&self) -> u64 {
        let now = Self::start();
        let rate = (now.ticks - self.ticks) as f64 / (now.time - self.time).as_secs_f64();
        (rate / 1e4).round() as u64 * 10_000
    }
}

/// Returns a field of `/proc/cpuinfo` for the first processor, or an empty string if there is no such field.
pub fn cpu_field(name: &str) -> String {
    let Ok(file) = File::open("/proc/cpuinfo") else { return String::new() };
    for line in BufReader::new(file).lines().map_while(Result::ok) {
        if let Some((key, value)) = line.split_once(':')
            && key.trim() == name
        {
            return value.trim().into();
        }
    }
    String::new()
}

/// The nanoseconds in which threads have run, and those in which they were ready to run and had no core.
#[derive(Clone, Copy, Default)]
pub struct CoreTime {
    running: f64,
    waiting: f64,
}

impl CoreTime {
    /// Parses the text of a thread's `schedstat` file.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let running: u64 = words.next()?.parse().ok()?;
        let waiting: u64 = words.next()?.parse().ok()?;
        Some(Self { running: running as f64, waiting: waiting as f64 })
    }

    /// Sums over the threads that the process has now.
    pub fn of_process(id: u32) -> Self {
        let Ok(threads) = std::fs::read_dir(format!("/proc/{id}/task")) else { return Self::default() };
        let texts =
            threads.flatten().filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        texts.filter_map(|text| Self::parse(&text)).fold(Self::default(), Self::plus)
    }

    pub fn plus(self, other: Self) -> Self {
        Self { running: self.running + other.running, waiting: self.waiting + other.waiting }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { running: self.running - earlier.running, waiting: self.waiting - earlier.waiting }
    }

    /// Returns the fraction of the time that was spent waiting, or `None` if Linux has recorded no time.
    pub fn share_waiting(self) -> Option<f64> {
        (self.running > 0.0).then(|| self.waiting / (self.running + self.waiting))
    }
}
