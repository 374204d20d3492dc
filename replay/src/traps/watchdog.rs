//! Notices a call of the region that does not end.
//!
//! A timer cannot be set from inside the sandbox. So one timer ticks for the worker's whole life, and the watchdog
//! counts the ticks that fall within one call.

use cere_replay_protocol::Fault;
use std::time::Duration;

/// A team may hang at once with another number of threads, so its timer ticks this often.
const TEAM_INTERVAL: Duration = Duration::from_secs(1);

pub struct Watchdog {
    /// The time from one tick to the next.
    pub interval: Duration,
    /// The ticks during the present call. This is `None` between calls.
    ticks: Option<u64>,
    max_ticks: u64,
    advice: &'static str,
}

impl Watchdog {
    pub fn new(timeout: Duration, has_team: bool) -> Self {
        let interval = if has_team { TEAM_INTERVAL } else { timeout };
        let max_ticks = if has_team { timeout.as_secs() } else { 1 };
        Self { interval, ticks: None, max_ticks, advice: "raise TIMEOUT_SECONDS" }
    }

    /// Lowers a team's time limit, and blames a hang on its number of threads.
    pub fn expect_hangs(&mut self, seconds: u64) {
        self.max_ticks = self.max_ticks.min(seconds);
        self.advice = "it needs the application's number of threads";
    }

    pub fn start(&mut self) {
        self.ticks = Some(0);
    }

    pub fn stop(&mut self) {
        self.ticks = None;
    }

    /// Counts a tick, and returns a fault if the present call has taken too long.
    pub fn tick(&mut self) -> Option<Fault> {
        let ticks = self.ticks.as_mut()?;
        *ticks += 1;
        (*ticks > self.max_ticks).then(|| Fault::Failed(format!("a call did not end: {}", self.advice)))
    }
}
